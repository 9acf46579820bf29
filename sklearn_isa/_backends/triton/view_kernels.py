"""Computes views' frames from values, and windows from frames, as in `reference_views.py`."""

# Triton interprets argument annotations as its own types.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from sklearn_isa._backends import interface
from sklearn_isa._backends.triton.launch import kernel
from sklearn_isa._backends.triton.steps import and_scalar, tanh
from sklearn_isa._model.stop_feature import STOP_FEATURES
from sklearn_isa._model.views import MAX_STANDARD_SCORE, ViewConfigArrays

TILE_ELEMENTS = tl.constexpr(256)
_MAX_SCORE = tl.constexpr(MAX_STANDARD_SCORE)
_TANH, _EXP = (tl.constexpr(STOP_FEATURES.index(name)) for name in ("tanh", "exp"))
_START, _LENGTH, _FIRST, _COUNT, _LAG, _TAPS = (
    tl.constexpr(getattr(interface, name))
    for name in ("START", "LENGTH", "FIRST", "COUNT", "LAG", "TAPS")
)
# The argument `config` is (V, N_CONFIG_FIELDS), with the fields of `ViewConfigArrays`.
N_CONFIG_FIELDS = tl.constexpr(len(ViewConfigArrays._fields))
_DIFFERENCED, _CENTERED, _NORMALIZED, _PIECES, LAG, TAPS = (
    tl.constexpr(ViewConfigArrays._fields.index(name))
    for name in ("differenced", "centred", "normalised", "pieces", "lag", "taps")
)


@triton.jit
def compute_stop_value(stop_feature, gamma, step, length):
    """Return the stop feature at ``step``. ``stop_feature`` is an index in `STOP_FEATURES`."""
    value = (step + 1).to(tl.float32) / length.to(tl.float32)
    if stop_feature == _TANH:
        value = tanh(gamma * value) + (1 - tanh(gamma))
    elif stop_feature == _EXP:
        value = tl.exp(gamma * (value - 1))
    return value


@triton.jit
def _average_frames(sequence, steps):
    """Return the float64 mean of the standardized frames in each of the (n, 1) ``steps``."""
    values, n_channels, is_channel, mean, inverse_scale, n_frames, length = sequence
    # Positions are integers: a frame spans `length` of them, and a step `n_frames`.
    begin = steps * n_frames
    end, frame = begin + n_frames, begin // length
    sums = tl.zeros((steps.shape[0], mean.shape[1]), tl.float64)
    for _ in range((n_frames // length + 2 * (n_frames % length != 0).to(tl.int64)).to(tl.int32)):
        overlap = tl.minimum((frame + 1) * length, end) - tl.maximum(frame * length, begin)
        mask = (overlap > 0) & (steps < length) & is_channel
        x = (tl.load(values + frame * n_channels, mask, 0.0).to(tl.float64) - mean) * inverse_scale
        x = tl.minimum(tl.maximum(x, -_MAX_SCORE), _MAX_SCORE)
        sums += tl.where(mask, x * (overlap.to(tl.float64) / n_frames.to(tl.float64)), 0.0)
        frame += 1
    return sums


@kernel
def apply_views(
    values,
    bounds,
    lengths,
    row_offsets,
    config,
    scaling,
    tables,
    frames,
    n_sequences,
    n_channels,
    n_pieces,
    threshold,
    first,
    stop,
    CHANNELS: tl.constexpr,
):
    """Write the frames that steps ``first`` to ``stop`` need, to rows ``row_offsets + step``.

    A program computes CHANNELS channels of one sequence in one view. ``values`` and ``frames`` are
    (N, C), ``bounds`` is (B + 1,), ``lengths`` and ``row_offsets`` are (V, B), ``scaling`` is (3,
    C), and ``tables`` is (V, 3, n_pieces, C).
    """
    STEPS: tl.constexpr = TILE_ELEMENTS // CHANNELS
    job = tl.program_id(0)
    view, row = job // n_sequences, job % n_sequences
    config += view * N_CONFIG_FIELDS
    channels = (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    is_channel, tile = channels < n_channels, tl.arange(0, STEPS).to(tl.int64)[:, None]
    mean = tl.load(scaling + channels, is_channel, 0.0)
    inverse_scale = tl.load(scaling + n_channels + channels, is_channel, 0.0)
    start, length = tl.load(bounds + row), tl.load(lengths + job)
    n_frames = tl.load(bounds + row + 1) - start
    columns = values + start * n_channels + channels
    sequence = (columns, n_channels, is_channel, mean, inverse_scale, n_frames, length)

    center = tl.zeros((1, CHANNELS), tl.float64)
    scale = center + 1
    centered, normalized = tl.load(config + _CENTERED) != 0, tl.load(config + _NORMALIZED) != 0
    if centered | normalized:
        shift = _average_frames(sequence, tl.zeros((1, 1), tl.int64))  # avoids cancellation
        sums = tl.zeros((STEPS, CHANNELS), tl.float64)
        squares = sums
        for begin in range(0, length.to(tl.int32), STEPS):
            shifted = _average_frames(sequence, begin + tile) - shift
            shifted = tl.where(begin + tile < length, shifted, 0)
            sums += shifted
            squares += shifted * shifted
        mean_shift = tl.sum(sums, 0)[None, :] / length.to(tl.float64)
        variance = tl.sum(squares, 0)[None, :] / length.to(tl.float64) - mean_shift * mean_shift
        std_epsilon = tl.load(scaling + 2 * n_channels + channels, is_channel, 1.0)
        center = tl.where(centered, shift + mean_shift, center)
        scale = tl.where(normalized, tl.sqrt(tl.maximum(variance, 0.0)) + std_epsilon, scale)

    knots = tables + view.to(tl.int64) * 3 * n_pieces * n_channels + channels
    n_used, end = tl.load(config + _PIECES).to(tl.int32), tl.minimum(length, stop).to(tl.int32)
    earliest = tl.maximum(first - (tl.load(config + TAPS) - 1) * tl.load(config + LAG), 0)
    frames += tl.load(row_offsets + job) * n_channels
    for begin in range(earliest.to(tl.int32), end, STEPS):
        steps = begin + tile
        averages = _average_frames(sequence, steps)
        if tl.load(config + _DIFFERENCED) != 0:
            averages -= _average_frames(sequence, tl.maximum(steps - 1, 0))
        x = tl.minimum(tl.maximum((averages - center) / scale, -_MAX_SCORE), _MAX_SCORE)
        x = x.to(tl.float32)

        piece, span = tl.zeros((STEPS, CHANNELS), tl.int32), n_used
        while span > 1:  # binary search
            trial = piece + span // 2
            piece = tl.where(x > tl.load(knots + trial * n_channels, is_channel, 0.0), trial, piece)
            span -= span // 2
        knot = knots + piece * n_channels
        x -= tl.load(knot, is_channel, 0.0)
        x *= tl.load(knot + 2 * n_pieces * n_channels, is_channel, 0.0)
        x += tl.load(knot + n_pieces * n_channels, is_channel, 0.0)
        soft_clipped = threshold + tl.log(1 + tl.maximum(tl.abs(x) - threshold, 0.0))
        x = tl.where(tl.abs(x) > threshold, tl.where(x < 0, -soft_clipped, soft_clipped), x)
        tl.store(frames + steps * n_channels + channels, x, (steps < end) & is_channel)


@kernel
def gather_inputs(frames, windows, out, T, n_channels, n_inputs, stop_feature, gamma, ahead):
    """Fill (V, B, T, I) ``out`` with the targets ``ahead`` steps later; for -1, the inputs."""
    window = tl.program_id(0).to(tl.int64)
    windows += window * (_TAPS + 1)
    first, length = tl.load(windows + _FIRST), tl.load(windows + _LENGTH)
    elements = tl.program_id(1) * 4 * TILE_ELEMENTS + tl.arange(0, 4 * TILE_ELEMENTS)
    step, column = first + elements // n_inputs + tl.maximum(ahead, 0), elements % n_inputs
    is_stop = and_scalar(stop_feature != 0, column == n_channels)
    column -= and_scalar(stop_feature != 0, column >= n_channels).to(tl.int32)
    tap = column // n_channels
    source = step + tap * tl.where(ahead < 0, -tl.load(windows + _LAG), 1)
    is_valid = (source >= 0) & (source < first + tl.load(windows + _COUNT))
    is_valid &= tap < tl.load(windows + _TAPS)
    rows = tl.load(windows + _START) + source
    x = tl.load(frames + rows * n_channels + column % n_channels, is_valid, 0.0)
    step, length = tl.minimum(step, length - 1), tl.maximum(length, 1)
    x = tl.where(is_stop, compute_stop_value(stop_feature, gamma, step, length), x)
    x = tl.where(is_valid, x, tl.where(ahead < 0, 0.0, float("nan")))
    tl.store(out + window * T * n_inputs + elements, x, elements < T * n_inputs)
