"""Memory layout for the kernels: aligned to cache lines, and padded to multiples of `LANES`.

Throughout the kernels, ``n_units`` (P in shapes) is the padded ``hidden_size``. The padding units
have zero weights, so their states stay zero.
"""

import math
from typing import Any

import numpy as np

from sklearn_isa._backends.numba.simd import LANES


def pad_to_lanes(count: int) -> int:
    """Round up to a multiple of `LANES`."""
    return count + -count % LANES


def pad_to_odd_vectors(count: int) -> int:
    """Round up to an odd multiple of `LANES`: this row stride avoids cache set conflicts."""
    return pad_to_lanes(count) | LANES


def aligned_zeros(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that are aligned to a 64-byte cache line, which numpy does not guarantee."""
    size = math.prod(shape)
    buffer = np.zeros(size + LANES, dtype)
    offset = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[offset : offset + size].reshape(shape)


def pad_units(array: np.ndarray, hidden_size: int) -> np.ndarray:
    """Zero-pad each block of H columns, from shape (..., k * H) to (..., k * P)."""
    *leading_shape, width = array.shape
    out = aligned_zeros(*leading_shape, width // hidden_size, pad_to_lanes(hidden_size))
    out[..., :hidden_size] = array.reshape(*leading_shape, -1, hidden_size)
    return out.reshape(*leading_shape, -1)
