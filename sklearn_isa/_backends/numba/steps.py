"""One LSTM time step for a few sequences, shared by the feature and training kernels."""

import math
from typing import NamedTuple, Self

import numpy as np

from sklearn_isa._backends.numba import simd
from sklearn_isa._backends.numba.jit import inline_subroutine, subroutine
from sklearn_isa._backends.numba.simd import LANES, load, sigmoid, store, tanh
from sklearn_isa._model.stop_feature import STOP_FEATURES
from sklearn_isa._model.views import Views

_TANH, _EXP = STOP_FEATURES.index("tanh"), STOP_FEATURES.index("exp")


class InputConfig(NamedTuple):
    """A step's inputs: a frame, the stop feature, and ``n_taps - 1`` lagged frames."""

    n_channels: int
    n_taps: int
    stop_feature: int  # index in STOP_FEATURES; 0 means none
    gamma: float

    @classmethod
    def from_views(cls, views: Views) -> Self:
        stop_feature = STOP_FEATURES.index(views.stop_feature)
        return cls(views.n_channels, views.n_taps, stop_feature, float(views.gamma))


@inline_subroutine
def drop_lagged_inputs(config: InputConfig) -> InputConfig:
    return InputConfig(config.n_channels, 1, config.stop_feature, config.gamma)


@subroutine
def fill_matrix(matrix: np.ndarray, value: float) -> None:
    """Set all elements of a matrix whose width is a multiple of `LANES`."""
    for row in range(matrix.shape[0]):
        for j in range(0, matrix.shape[1], LANES):
            store(matrix, row, j, simd.broadcast(value))


@inline_subroutine
def count_active(lengths: np.ndarray, step: int) -> int:
    """Return how many of the ``lengths``, sorted in descending order, exceed ``step``."""
    n_active = len(lengths)
    while n_active and lengths[n_active - 1] <= step:
        n_active -= 1
    return n_active


@inline_subroutine
def write_step_inputs(
    out: np.ndarray,
    row: int,
    column: int,
    config: InputConfig,
    frames: np.ndarray,
    frame_index: int,
    progress: float,
    lag: int,
    n_valid_taps: int,
    fill_value: float,
) -> int:
    """Write one step's inputs to ``out[row, column:]``, and return the next free column.

    ``frames`` is (N, C). Tap k is frame ``frame_index - k * lag`` if ``k < n_valid_taps``, and
    ``fill_value`` otherwise. ``progress`` is t / T, the argument of the stop feature.
    """
    n_channels = config.n_channels
    for j in range(0, n_channels, LANES):
        store(out, row, column + j, simd.load_masked(frames, frame_index, j, n_channels - j))
    column += n_channels
    if config.stop_feature:
        if config.stop_feature == _TANH:
            progress = math.tanh(config.gamma * progress) + (1 - math.tanh(config.gamma))
        elif config.stop_feature == _EXP:
            progress = math.exp(config.gamma * (progress - 1))
        out[np.uintp(row), np.uintp(column)] = progress
        column += 1
    # Unsigned indices skip numba's check for negative ones.
    for channel in range(n_channels if config.n_taps > 1 else 0):
        for tap in range(1, config.n_taps):
            value = np.float32(fill_value)
            if tap < n_valid_taps:
                value = frames[np.uintp(frame_index - tap * lag), np.uintp(channel)]
            out[np.uintp(row), np.uintp(column + (tap - 1) * n_channels + channel)] = value
    return column + (config.n_taps - 1) * n_channels


@inline_subroutine
def step_lstm_cell(
    gates: np.ndarray, old_cells: np.ndarray, cells: np.ndarray, hidden: np.ndarray, n_units: int
) -> None:
    """Apply the activations to the (B, 4P) ``gates`` in place; write ``cells`` and ``hidden``.

    The other arrays are (B, P), and all may have extra columns.
    """
    # Short loops, so that the processor overlaps their long chains of dependent instructions.
    for row in range(len(gates)):
        for j in range(0, n_units, LANES):
            store(gates, row, j, sigmoid(load(gates, row, j)))
            store(gates, row, n_units + j, sigmoid(load(gates, row, n_units + j)))
            store(gates, row, 2 * n_units + j, tanh(load(gates, row, 2 * n_units + j)))
            store(gates, row, 3 * n_units + j, sigmoid(load(gates, row, 3 * n_units + j)))
    for row in range(len(gates)):
        for j in range(0, n_units, LANES):
            retained = load(gates, row, n_units + j) * load(old_cells, row, j)
            added = load(gates, row, j) * load(gates, row, 2 * n_units + j)
            cell = simd.flush_to_zero(retained + added)
            store(cells, row, j, cell)
            store(hidden, row, j, load(gates, row, 3 * n_units + j) * tanh(cell))
