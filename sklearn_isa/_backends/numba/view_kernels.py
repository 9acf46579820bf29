"""Computes a view's frames from the input values, for any range of steps. See `_model/views.py`."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_isa._backends.numba import simd
from sklearn_isa._backends.numba.counters import claim_jobs, is_cancelled
from sklearn_isa._backends.numba.jit import inline_subroutine, kernel, subroutine
from sklearn_isa._backends.numba.layout import aligned_zeros, pad_to_lanes
from sklearn_isa._backends.numba.simd import LANES, fma, load, maximum, minimum, store, widen
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._model.views import MAX_STANDARD_SCORE, ViewConfigArrays, Views

_MEAN, _INVERSE_SCALE, _STD_EPSILON = range(3)
_OFFSET, _SCALE = range(2)
_DIFFERENCED, _CENTERED, _NORMALIZED, _PIECES = map(
    ViewConfigArrays._fields.index, ("differenced", "centred", "normalised", "pieces")
)
_CHUNK_STEPS = 256


class SequenceBatch(NamedTuple):
    """B sequences in an (N, C) float32 or float64 array, which the caller must keep alive."""

    addresses: np.ndarray  # (B,): of each sequence's first value
    strides: tuple[int, int, int]  # in bytes: between frames, between channels, and the itemsize
    n_frames: np.ndarray  # (B,)
    lengths: np.ndarray  # (V, B): the step count in each view
    indices: np.ndarray  # (B,): in the original order

    @classmethod
    def from_ragged(cls, sequences: Ragged, views: Views, indices: np.ndarray) -> Self:
        values, n_frames = sequences.values, sequences.lengths[indices]
        addresses = values.ctypes.data + sequences.starts[indices] * values.strides[0]
        channel_stride = values.strides[1] if values.shape[1] > 1 else values.itemsize
        strides = values.strides[0], channel_stride, values.itemsize
        return cls(addresses, strides, n_frames, views.compute_lengths(n_frames), indices)


class PackedViews(NamedTuple):
    """`Views` as arrays that a kernel can read."""

    config: np.ndarray  # (V, fields of `ViewConfigArrays`)
    scaling: np.ndarray  # (3, padded C) float64: mean, inverse scale and std_epsilon
    tables: np.ndarray  # (V, 3 * n_pieces, padded C): knot, value and slope of each piece
    n_channels: int
    soft_clip_threshold: float

    @classmethod
    def from_views(cls, views: Views) -> Self:
        n_channels, padded = views.n_channels, pad_to_lanes(views.n_channels)
        scaling = aligned_zeros(3, padded, dtype=np.float64)
        scaling[_STD_EPSILON] = 1
        scaling[:, :n_channels] = views.means, views.inverse_scales, views.std_epsilon
        by_piece = views.tables.swapaxes(1, 2).reshape(len(views), -1, n_channels)
        tables = aligned_zeros(*by_piece.shape[:2], padded)
        # The padding repeats the channels, so that a vector can contain several frames.
        tables[:] = by_piece[:, :, np.arange(padded) % n_channels]
        config = np.stack(views.config, axis=1)
        return cls(config, scaling, tables, n_channels, float(views.soft_clip_threshold))


class Span(NamedTuple):
    """One sequence of a `SequenceBatch`, in one view."""

    address: int
    strides: tuple[int, int, int]
    n_frames: int
    length: int


@inline_subroutine
def get_span(batch: SequenceBatch, view: int, i: int) -> Span:
    return Span(batch.addresses[i], batch.strides, batch.n_frames[i], batch.lengths[view, i])


@inline_subroutine
def _load_standardized(views: PackedViews, sequence: Span, frame: int, j: int) -> Any:
    """Return channels ``j`` to ``j + LANES`` of a frame, standardized and clipped, in float64."""
    frame_stride, channel_stride, itemsize = sequence.strides
    address = sequence.address + frame * frame_stride + j * channel_stride
    values = simd.load_strided(address, channel_stride, itemsize, min(views.n_channels - j, LANES))
    values = (values - load(views.scaling, _MEAN, j)) * load(views.scaling, _INVERSE_SCALE, j)
    return minimum(maximum(values, -MAX_STANDARD_SCORE), MAX_STANDARD_SCORE)


@inline_subroutine
def _average_frames(views: PackedViews, sequence: Span, step: int, j: int) -> Any:
    """Return the weighted mean of the standardized frames that ``step`` of the view overlaps."""
    n_frames, length = sequence.n_frames, sequence.length
    if length == n_frames:
        return _load_standardized(views, sequence, step, j)
    # Positions are integers up to n_frames * length: a frame spans `length`, a step `n_frames`.
    position, end, total = step * n_frames, (step + 1) * n_frames, widen(simd.broadcast(0.0))
    frame = int(np.intp(np.uintp(position) // np.uintp(length)))
    while position < end:
        stop = min((frame + 1) * length, end)
        total = fma(_load_standardized(views, sequence, frame, j), stop - position, total)
        position, frame = stop, frame + 1
    return total * (1 / n_frames)


@subroutine
def fit_normalization(views: PackedViews, view: int, sequence: Span, affine: np.ndarray) -> None:
    """Write the sequence's offset and scale in this view to the (2, padded C) ``affine``."""
    config = views.config[view]
    for j in range(0, views.n_channels, LANES):
        shift = mean = square = widen(simd.broadcast(0.0))
        for step in range(sequence.length if config[_CENTERED] or config[_NORMALIZED] else 0):
            values = _average_frames(views, sequence, step, j)
            if step == 0:  # shifting by the first frame avoids cancellation
                shift = values
            mean, square = mean + (values - shift), fma(values - shift, values - shift, square)
        mean, factor = mean * (1 / sequence.length), widen(simd.broadcast(1.0))
        if config[_NORMALIZED]:
            variance = maximum(square * (1 / sequence.length) - mean * mean, 0.0)
            factor = 1.0 / (simd.sqrt(variance) + load(views.scaling, _STD_EPSILON, j))
        store(affine, _OFFSET, j, (shift + mean) * config[_CENTERED])
        store(affine, _SCALE, j, factor)


@inline_subroutine
def _apply_table(x: Any, table: np.ndarray, n_pieces: int, j: int) -> Any:
    """Apply the piecewise linear (3 * n_pieces, padded C) ``table`` to the channels from ``j``.

    The search is linear and branch-free, because a binary search mispredicts its branches.
    """
    x = minimum(maximum(x, -MAX_STANDARD_SCORE), MAX_STANDARD_SCORE)
    knot, value, slope = load(table, 0, j), load(table, 1, j), load(table, 2, j)
    for piece in range(3, 3 * n_pieces, 3):
        next_knot = load(table, piece, j)
        knot = simd.if_greater(x, next_knot, next_knot, knot)
        value = simd.if_greater(x, next_knot, load(table, piece + 1, j), value)
        slope = simd.if_greater(x, next_knot, load(table, piece + 2, j), slope)
    return (x - knot) * slope + value


@subroutine
def compute_frames(
    views: PackedViews, view: int, sequence: Span, affine: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Write the view's frames from step ``first`` on to the contiguous (n_steps, C) ``out``."""
    n_channels, table, threshold = views.n_channels, views.tables[view], views.soft_clip_threshold
    differenced, n_pieces = views.config[view, _DIFFERENCED], views.config[view, _PIECES]
    max_magnitude = simd.broadcast(0.0)
    # With few channels, the table is applied in a second pass, to several frames per vector.
    frames_per_vector = max(LANES // n_channels, 1) if n_pieces > 1 else 1
    for j in range(0, n_channels, LANES):
        width = min(n_channels - j, LANES)
        offset, factor = load(affine, _OFFSET, j), load(affine, _SCALE, j)
        for row in range(-differenced, len(out)):
            values = _average_frames(views, sequence, max(first + row, 0), j)
            if row >= 0:
                frame = simd.narrow((values - offset) * factor)
                if frames_per_vector == 1:
                    frame = _apply_table(frame, table, n_pieces, j)
                    max_magnitude = maximum(max_magnitude, simd.absolute(frame))
                simd.store_masked(out, row, j, width, frame)
            if differenced:
                offset = values
    for row in range(0, len(out) if frames_per_vector > 1 else 0, frames_per_vector):
        count = n_channels * min(frames_per_vector, len(out) - row)
        frame = _apply_table(simd.load_masked(out, row, 0, count), table, n_pieces, 0)
        max_magnitude = maximum(max_magnitude, simd.absolute(frame))
        simd.store_masked(out, row, 0, count, frame)
    if simd.sum_lanes(simd.if_greater(max_magnitude, threshold, 1.0, 0.0)):
        for row in range(len(out)):
            for j in range(n_channels):
                excess = abs(out[row, j]) - threshold
                if excess > 0:
                    out[row, j] = math.copysign(threshold + math.log1p(excess), out[row, j])


@kernel
def apply_views(
    control: np.ndarray,
    batch: SequenceBatch,
    views: PackedViews,
    offsets: np.ndarray,
    affine: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the frames of B sequences in V views to the (N, C) ``out``, at (V, B) row ``offsets``.

    A job is one view of up to 16 sequences. ``affine`` is scratch space for `fit_normalization`.
    """
    n_views, n_sequences = offsets.shape
    for job in claim_jobs(control, n_views * -(-n_sequences // LANES)):
        group, view = divmod(job, n_views)
        for i in range(group * LANES, min((group + 1) * LANES, n_sequences)):
            sequence = get_span(batch, view, i)
            frames = out[offsets[view, i] : offsets[view, i] + sequence.length]
            fit_normalization(views, view, sequence, affine)
            for first in range(0, len(frames), _CHUNK_STEPS):
                if is_cancelled(control):
                    return
                compute_frames(views, view, sequence, affine, first, frames[first:][:_CHUNK_STEPS])
