"""Distance matrices, computed in blocks of rows."""

__lazy_modules__ = ["sklearn_isa._baselines.dtw.pairs"]  # tslearn takes seconds to import

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from joblib import effective_n_jobs

from sklearn_isa._baselines.dtw.pairs import compute_distances
from sklearn_isa._baselines.dtw.selection import SequenceSubset
from sklearn_isa._input.ragged import Ragged, iter_slices_by_cost
from sklearn_isa._utils.progress import ProgressBar

# tslearn's band mask takes one byte per element of a pair's cost matrix.
_MAX_COST_MATRIX_ELEMENTS = 20_000**2

_MAX_BLOCK_TERMS = 2**29  # cost matrix elements times channels: under a second per block
_MAX_BLOCK_ELEMENTS = 2**18  # of a block's input, and of its output


def check_pair_size(lengths: np.ndarray, max_prototype_length: int) -> None:
    """Raise ValueError if the longest pair's cost matrix would exceed the memory limit."""
    index = lengths.argmax()
    if int(lengths[index]) * int(max_prototype_length) > _MAX_COST_MATRIX_ELEMENTS:
        raise ValueError(
            f"Sequence {index} has {lengths[index]:,} steps, so comparing it with one of "
            f"{max_prototype_length:,} takes a cost matrix too large for memory: the limit is "
            f"{_MAX_COST_MATRIX_ELEMENTS:,} elements. Downsample the sequences or split them "
            "into windows."
        )


@dataclass(frozen=True)
class PairwiseDTW:
    """Computes DTW distance matrices with a Sakoe-Chiba ``radius``, on ``n_jobs`` threads."""

    radius: int | None
    n_jobs: int | None
    verbose: bool

    def compute_cdist(
        self, take: Callable[[np.ndarray], Ragged], lengths: np.ndarray, prototypes: Ragged
    ) -> np.ndarray:
        """Return the (n_sequences, n_prototypes) distances.

        ``take(indices)`` loads sequences, so that only one block of them is in memory at a time.
        """
        check_pair_size(lengths, prototypes.lengths.max())
        row_order, column_order = lengths.argsort(), prototypes.lengths.argsort()
        columns = SequenceSubset.from_ragged(prototypes, column_order)
        out = np.empty((len(lengths), len(prototypes.lengths)))

        def fill_block(row_slice: slice) -> int:
            rows = row_order[row_slice]
            block = self._compute_block(SequenceSubset.from_ragged(take(rows)), columns)
            out[rows[:, None], column_order] = block
            return block.size

        self._fill_blocks(fill_block, lengths[row_order], prototypes, n_pairs=out.size)
        return out

    def compute_pdist(self, prototypes: Ragged) -> np.ndarray:
        """Return the symmetric (n_prototypes, n_prototypes) distances, computing each pair once."""
        check_pair_size(prototypes.lengths, prototypes.lengths.max())
        order = prototypes.lengths.argsort()
        columns = SequenceSubset.from_ragged(prototypes, order)
        out = np.empty((len(order), len(order)))

        def fill_block(row_slice: slice) -> int:
            rows, previous = order[row_slice], order[: row_slice.start]
            queries = columns.take_subset(row_slice)
            triangle = np.triu(self._compute_block(queries, None), 1)
            out[rows[:, None], rows] = triangle + triangle.T
            if len(previous):
                block = self._compute_block(queries, columns.take_subset(slice(row_slice.start)))
                out[rows[:, None], previous] = out[previous, rows[:, None]] = block
            return len(rows) * (len(rows) - 1) // 2 + len(rows) * len(previous)

        self._fill_blocks(fill_block, columns.lengths, prototypes, (out.size - len(out)) // 2)
        return out

    def _compute_block(
        self, queries: SequenceSubset, prototypes: SequenceSubset | None
    ) -> np.ndarray:
        return compute_distances(queries, prototypes, self.radius, effective_n_jobs(self.n_jobs))

    def _fill_blocks(
        self, fill: Callable[[slice], int], lengths: np.ndarray, prototypes: Ragged, n_pairs: int
    ) -> None:
        """Call ``fill``, which returns its pair count, on consecutive slices of rows."""
        n_terms = _MAX_BLOCK_TERMS * effective_n_jobs(self.n_jobs)
        n_frames, n_channels = prototypes.values.shape
        max_steps = min(n_terms // n_frames, _MAX_BLOCK_ELEMENTS) // n_channels
        min_cost = max_steps * len(prototypes.lengths) // _MAX_BLOCK_ELEMENTS
        with ProgressBar(
            total=n_pairs, unit="pair", unit_scale=True, disable=not self.verbose
        ) as bar:
            for block in iter_slices_by_cost(np.maximum(lengths, min_cost), max_steps):
                bar.update(fill(block))
