"""Reducing a training set to distinct examples in an order that depends only on their values.

A copy of a held-out example among the training examples would make validation optimistic. Merging
copies also makes a weight equal to repetition, and the model independent of the order of X.
"""

from hashlib import blake2b

import numpy as np

from sklearn_isa._input.ragged import iter_slices_by_cost
from sklearn_isa._input.validation import Sequences

_MAX_BATCH_ELEMENTS = 2**20


def merge_duplicates(
    sequences: Sequences, targets: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the distinct examples of positive weight, and their total weights.

    ``targets`` is numeric, with shape (n_sequences, n_targets).
    """
    keys = np.column_stack([_compute_sort_keys(sequences), targets])
    indices = np.flatnonzero(sample_weight)
    indices = indices[np.lexsort(keys[indices].T[::-1])]
    is_first = np.r_[True, (keys[indices[1:]] != keys[indices[:-1]]).any(axis=1)]
    return indices[is_first], np.add.reduceat(sample_weight[indices], np.flatnonzero(is_first))


def _compute_sort_keys(sequences: Sequences) -> np.ndarray:
    """Return float64 keys (n_sequences, 7) that are equal only for equal sequences.

    Three values of the first channel come before a 128-bit hash, so that rounding or a change of
    units does not reorder the sequences, and with that change every random draw.
    """
    keys = np.empty((len(sequences), 7))
    for batch in iter_slices_by_cost(sequences.lengths * sequences.n_channels, _MAX_BATCH_ELEMENTS):
        ragged = sequences.take(batch)
        values = np.add(ragged.values, 0.0, dtype=np.float64, order="C")  # -0.0 becomes 0.0
        values[np.isnan(values)] = np.inf  # NaN has many bit patterns, and is unequal to itself
        starts, stops = ragged.starts, ragged.lengths.cumsum()
        keys[batch, :3] = values[np.column_stack([(starts + stops) // 2, starts, stops - 1]), 0]
        digests = b"".join(
            blake2b(values[start:stop].data, digest_size=16).digest()
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
        )
        keys[batch, 3:] = np.frombuffer(digests, "<u4").reshape(-1, 4)
    return keys
