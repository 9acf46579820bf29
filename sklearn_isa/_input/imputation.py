"""Interpolation of missing values."""

import numpy as np

from sklearn_isa._input.ragged import Ragged

_CHUNK_ELEMENTS = 2**15
_MIN_FLOAT32_ELEMENTS = 2**23  # such a sequence is always alone in its CPU batch
_MAX_MAGNITUDE_PER_CHANGE = 20  # float32 rounding then changes features by less than 1e-5


def fill_missing(ragged: Ragged, channel_means: np.ndarray) -> Ragged:
    """Interpolate each gap linearly within its sequence, and repeat the nearest value at the ends.

    A channel that is all NaN in a sequence takes its training mean. Without NaN, ``ragged``
    itself is returned, and otherwise a copy.
    """
    if not np.isnan(ragged.values.min(initial=0)):
        return ragged
    # Elements are indexed by channel and then by time. A segment is one channel of one sequence.
    frame_count, size, previous = len(ragged.values), ragged.values.size, -1
    bounds = np.append(np.arange(0, size, frame_count)[:, None] + ragged.starts, size)
    is_valid = np.append(~np.isnan(ragged.values.T), True)
    values = np.array(ragged.values, dtype=_choose_dtype(ragged), order="C")
    elements = values.T.flat
    for start in range(0, size, _CHUNK_ELEMENTS):
        stop = min(start + _CHUNK_ELEMENTS, size)
        (valid,), (missing,) = is_valid[start:stop].nonzero(), (~is_valid[start:stop]).nonzero()
        valid = np.concatenate([[previous], start + valid, [stop + is_valid[stop:].argmax()]])
        ranks, missing = missing - np.arange(len(missing)), start + missing
        left, right, previous = valid[ranks], valid[ranks + 1], valid[-2]
        segments = bounds.searchsorted(missing, "right")
        before = np.where(left >= bounds[segments - 1], elements[left], np.float64("nan"))
        after = np.where(right < bounds[segments], elements[right % size], before)
        after = np.where(np.isnan(after), channel_means[missing // frame_count], after)
        before = np.where(np.isnan(before), after, before)
        elements[missing] = before + (after - before) / (right - left) * (missing - left)
    return Ragged(values, ragged.lengths)


def _choose_dtype(ragged: Ragged) -> type | np.dtype:
    """Return float64, unless one long sequence can stay float32 with negligible rounding."""
    values, stride = ragged.values, len(ragged.values) // 1000 + 1
    if len(ragged.lengths) > 1 or values.size < _MIN_FLOAT32_ELEMENTS:
        return np.float64
    changes = np.abs(values[1::stride] - values[:-1:stride].astype(float))
    magnitudes = np.nansum(np.abs(values[1::stride]) * np.sign(changes), axis=0)
    is_precise = magnitudes <= _MAX_MAGNITUDE_PER_CHANGE * np.nansum(changes, axis=0)
    return values.dtype if (is_precise & ~np.isnan(changes).all(axis=0)).all() else np.float64
