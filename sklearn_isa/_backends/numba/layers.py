"""Padding of a weight matrix for the training kernel, and reduction of its padded gradients."""

from typing import NamedTuple, Self

import numpy as np

from sklearn_isa._backends.numba.jit import subroutine
from sklearn_isa._backends.numba.layout import aligned_zeros, pad_to_lanes, pad_to_odd_vectors
from sklearn_isa._backends.numba.matmul import transposed_matmul_add
from sklearn_isa._backends.numba.simd import (
    LANES,
    load,
    load_masked,
    maximum,
    minimum,
    store,
    store_masked,
)

_IDENTITY = np.eye(LANES, dtype=np.float32)


class Layer(NamedTuple):
    """One thread's padded copy of one view's weight matrix, and the gradients of all threads.

    The first ``hidden_size`` rows, and each block of ``block_width`` columns, are padded to a
    multiple of `LANES`. A copy per thread avoids cache coherence traffic between cores.
    """

    hidden_size: int
    block_width: int  # the columns of one gate, or all the columns of an output layer
    weights: np.ndarray  # (padded rows, padded columns); no rows if the layer is unused
    transposed: np.ndarray  # the transpose of the leading rows, whose inputs need gradients
    gradients: np.ndarray  # (V, n_shards, padded rows, padded columns)

    @classmethod
    def allocate_for_shape(
        cls, shape: tuple[int, ...], hidden_size: int, block: int, n_transposed: int, n_shards: int
    ) -> Self:
        """Allocate for (V, rows, columns) weights. ``n_shards`` is 0 without a backward pass."""
        n_rows, width = shape[1] + -hidden_size % LANES, shape[2] // block * pad_to_lanes(block)
        depth = block if shape[2] == block else width
        weights = aligned_zeros(n_rows, pad_to_odd_vectors(width))
        transposed = aligned_zeros(depth if n_shards else 0, pad_to_odd_vectors(n_transposed))
        gradients = aligned_zeros(shape[0], n_shards, n_rows, width)
        return cls(hidden_size, block, weights, transposed, gradients)

    def copy_for_thread(self) -> Self:
        """Return a layer with its own weight buffers, which shares ``gradients``."""
        weights, transposed = (aligned_zeros(*a.shape) for a in (self.weights, self.transposed))
        return self._replace(weights=weights, transposed=transposed)


UNUSED_LAYER = Layer(0, 1, aligned_zeros(0, 0), aligned_zeros(0, 0), aligned_zeros(0, 0, 0, 0))


@subroutine
def load_layer(layer: Layer, weights: np.ndarray, scale: float) -> None:
    """Pad and transpose a view's matrix. ``scale`` multiplies the rows after the hidden ones."""
    hidden_size, width, padded, transposed, _ = layer
    padding, padded_width = -hidden_size % LANES, width + -width % LANES
    for row in range(len(weights)):
        padded_row, factor = (row + padding, scale) if row >= hidden_size else (row, 1.0)
        for block in range(weights.shape[1] // width):
            for j in range(0, width, LANES):
                values = load_masked(weights, row, block * width + j, width - j)
                store(padded, padded_row, block * padded_width + j, values * factor)
    # A product with the identity transposes a block several times faster than scalar copies.
    for i in range(0, min(len(padded), transposed.shape[1]) if len(transposed) else 0, LANES):
        identity = _IDENTITY[: len(padded) - i]
        transposed_matmul_add(transposed[:, i : i + LANES], padded[i:], identity, None, None)


@subroutine
def reduce_gradients(
    layer: Layer, shards: np.ndarray, rows: range, scale: float, limit: float, out: np.ndarray
) -> None:
    """Sum ``rows`` of the (n_shards, padded rows, padded columns) gradients into unpadded ``out``.

    The summation order is fixed, so the result does not depend on the thread count. ``scale`` is
    that of `load_layer`, and each element is clipped to ``[-limit, limit]``.
    """
    hidden_size, width = layer.hidden_size, layer.block_width
    padding, padded_width = -hidden_size % LANES, width + -width % LANES
    for row in rows:
        padded_row, factor = (row + padding, scale) if row >= hidden_size else (row, 1.0)
        terms = shards[:, padded_row]
        for block in range(out.shape[1] // width):
            for j in range(0, width, LANES):
                total = load(terms, 0, block * padded_width + j)
                for shard in range(1, len(terms)):
                    total = total + load(terms, shard, block * padded_width + j)
                clipped = minimum(limit, maximum(-limit, total * factor))
                store_masked(out, row, block * width + j, width - j, clipped)
