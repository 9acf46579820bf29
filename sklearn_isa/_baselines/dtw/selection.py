"""A subset of the sequences of a `Ragged`, in any order, without a copy of the values."""

from typing import NamedTuple, Self

import numpy as np

from sklearn_isa._input.ragged import Ragged


class SequenceSubset(NamedTuple):
    values: np.ndarray  # (n_frames, n_channels), float64, without NaN
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_ragged(cls, ragged: Ragged, indices: slice | np.ndarray = slice(None)) -> Self:
        values = np.ascontiguousarray(ragged.values, dtype=np.float64).view()
        # Always read-only, so that a memory-mapped model does not need a second compilation.
        values.flags.writeable = False
        return cls(values, np.array(ragged.starts[indices]), np.array(ragged.lengths[indices]))

    def take_subset(self, indices: slice | np.ndarray) -> Self:
        return self._replace(starts=self.starts[indices], lengths=self.lengths[indices])
