"""Shapelet features on the CPU. `reference.py` defines what this computes."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_isa._backends.numba.counters import claim_jobs, is_cancelled
from sklearn_isa._backends.numba.jit import inline_subroutine, kernel, subroutine
from sklearn_isa._backends.numba.simd import (
    LANES,
    broadcast,
    fma,
    if_greater,
    lane_minimum,
    load,
    maximum,
    minimum,
    narrow,
    sqrt,
    store,
)
from sklearn_isa._backends.numba.threads import count_threads, run_kernel
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._shapelets.groups import (
    DIFFERENCE,
    GROUP_SIZE,
    MAX_GROUP_CHANNELS,
    MAX_POINT_MAGNITUDE,
    POOLINGS,
    RAW,
    STANDARDIZED,
    STD_EPSILON,
    TIE_TOLERANCE,
    VALUE,
    ShapeletGroups,
)

_JOBS_PER_THREAD = 4
_GAIN, _NORM = range(2)


class _Scratch(NamedTuple):
    """The buffers of one thread, for one sequence and one group at a time."""

    prefix_sums: np.ndarray  # (MAX_GROUP_CHANNELS, length + 1) float64
    prefix_keys: np.ndarray  # (MAX_GROUP_CHANNELS, 3): sequence, channel and signal of each row
    points: np.ndarray  # (MAX_GROUP_CHANNELS, n_points) float32, zero-padded
    # (2, n_subsequences) float32. The squared distance of subsequence x to shapelet s is
    # |s|^2 + terms[_NORM] + terms[_GAIN] * (x . s). A centered s makes centering x unnecessary.
    terms: np.ndarray


def compute_features_numba(groups: ShapeletGroups, ragged: Ragged) -> np.ndarray:
    """Return float32 features (n_sequences, groups.feature_count) of standardized input."""
    sequence_count = len(ragged.lengths)
    features = np.empty((sequence_count, groups.feature_count), np.float32)
    # Numba would compile again for the read-only arrays of a memory-mapped model.
    groups = ShapeletGroups(*(each if each.flags.writeable else np.array(each) for each in groups))
    starts, thread_count = ragged.starts, count_threads()
    max_span = (groups.point_counts * groups.dilations).max()
    capacity = int(ragged.lengths.max() + max_span) + 2 * LANES

    min_job_count = _JOBS_PER_THREAD * thread_count
    job_size = min(max(groups.group_count * sequence_count // min_job_count, 1), groups.group_count)

    def make_arguments(thread_index: int) -> tuple[Any, ...]:
        scratch = _Scratch(
            np.empty((MAX_GROUP_CHANNELS, capacity)),
            np.full((MAX_GROUP_CHANNELS, 3), -1),
            np.empty((MAX_GROUP_CHANNELS, capacity), np.float32),
            np.empty((2, capacity), np.float32),
        )
        return *ragged, starts, groups, job_size, scratch, features

    job_count = sequence_count * -(-groups.group_count // job_size)
    cost = len(ragged.values) * groups.shapelets.size
    run_kernel(_run_jobs, make_arguments, n_threads=thread_count, n_jobs=job_count, cost=cost)
    return features


@subroutine
def _fill_prefix_sums(values: np.ndarray, channel: int, signal: int, sums: np.ndarray) -> None:
    total, previous = 0.0, np.float64(values[0, channel])
    sums[0] = 0
    for step in range(len(values)):
        value = np.float64(values[step, channel])
        if signal == VALUE:
            total += value
        elif signal == DIFFERENCE:
            total += value - previous
        else:
            total += np.sqrt(abs(value - previous))
        sums[step + 1], previous = total, value


@subroutine
def _fill_points(
    scratch: _Scratch, row: int, length: int, first_step: int, count: int, width: int, gain: float
) -> None:
    """Write at least ``count`` scaled and clipped points to a row of ``scratch.points``."""
    sums, points = scratch.prefix_sums, scratch.points
    for index in range(0, count, LANES):
        step = first_step + index
        if step >= 0 and step + width + LANES - 1 <= length:
            scaled = narrow((load(sums, row, step + width) - load(sums, row, step)) * gain)
        elif step >= length or step + width + LANES - 1 <= 0:
            scaled = broadcast(0.0)
        else:
            for lane in range(LANES):
                upper = np.uint64(min(max(step + lane + width, 0), length))
                lower = np.uint64(min(max(step + lane, 0), length))
                points[row, np.uint64(index + lane)] = (sums[row, upper] - sums[row, lower]) * gain
            scaled = load(points, row, index)
        clipped = minimum(maximum(scaled, -MAX_POINT_MAGNITUDE), MAX_POINT_MAGNITUDE)
        store(points, row, index, clipped)


@inline_subroutine
def _fill_terms(scratch: _Scratch, groups: ShapeletGroups, group: int, count: int) -> None:
    """Write ``scratch.terms`` for at least ``count`` subsequences, one in each lane."""
    point_count, dilation = groups.point_counts[group], groups.dilations[group]
    channel_count, normalization = groups.channel_counts[group], groups.normalizations[group]
    for index in range(0, count, LANES):
        squares = broadcast(0.0)
        for row in range(channel_count):
            mean = broadcast(0.0)
            if normalization != RAW:
                for point in range(point_count):
                    mean = mean + load(scratch.points, row, index + point * dilation)
                mean = mean * (1 / point_count)
            for point in range(point_count):
                deviation = load(scratch.points, row, index + point * dilation) - mean
                squares = fma(deviation, deviation, squares)
        gain = broadcast(1.0)
        if normalization == STANDARDIZED:
            gain = 1.0 / (sqrt(squares * (1 / (point_count * channel_count))) + STD_EPSILON)
        store(scratch.terms, _GAIN, index, gain * -2.0)
        store(scratch.terms, _NORM, index, squares * gain * gain)


@inline_subroutine
def _accumulate_distances(
    pooled: Any, products: Any, norms: Any, thresholds: Any, terms: np.ndarray, index: int
) -> Any:
    """Add one subsequence to the three `POOLINGS`, given its dot products with the shapelets."""
    column = np.uint64(index)
    distances = fma(products, terms[_GAIN, column], norms + terms[_NORM, column])
    return (
        minimum(distances, pooled[0]),
        pooled[1] + maximum(thresholds - distances, 0.0),
        pooled[2] + if_greater(distances, lane_minimum(distances) + TIE_TOLERANCE, 0.0, 1.0),
    )


@inline_subroutine
def _pool_distances(scratch: _Scratch, groups: ShapeletGroups, group: int, count: int) -> Any:
    """Return the three `POOLINGS` over ``count`` subsequences, with one shapelet in each lane."""
    point_count, dilation = groups.point_counts[group], groups.dilations[group]
    channel_count, shapelets = groups.channel_counts[group], groups.shapelets[group]
    points, terms, thresholds = scratch.points, scratch.terms, load(groups.thresholds, group, 0)
    zeros = norms = broadcast(0.0)
    for row in range(channel_count * point_count):
        norms = fma(load(shapelets, row, 0), load(shapelets, row, 0), norms)
    pooled = broadcast(np.inf), zeros, zeros
    for index in range(0, count, 4):  # four independent sums hide the latency of fma
        first = second = third = fourth = zeros
        for row in range(channel_count):
            for point in range(point_count):
                weights = load(shapelets, row * point_count + point, 0)
                # Unsigned indices spare numba's check for negative ones.
                column = np.uint64(index + point * dilation)
                first = fma(weights, points[row, column], first)
                second = fma(weights, points[row, column + np.uint64(1)], second)
                third = fma(weights, points[row, column + np.uint64(2)], third)
                fourth = fma(weights, points[row, column + np.uint64(3)], fourth)
        pooled = _accumulate_distances(pooled, first, norms, thresholds, terms, index)
        if index + 1 < count:
            pooled = _accumulate_distances(pooled, second, norms, thresholds, terms, index + 1)
        if index + 2 < count:
            pooled = _accumulate_distances(pooled, third, norms, thresholds, terms, index + 2)
        if index + 3 < count:
            pooled = _accumulate_distances(pooled, fourth, norms, thresholds, terms, index + 3)
    return maximum(pooled[0], 0.0), pooled[1] * (1 / count), pooled[2] * (1 / count)


@kernel
def _run_jobs(
    control: np.ndarray,
    values: np.ndarray,
    lengths: np.ndarray,
    starts: np.ndarray,
    groups: ShapeletGroups,
    job_size: int,
    scratch: _Scratch,
    features: np.ndarray,
) -> None:
    """Claim jobs until none is left. A job is one sequence and up to ``job_size`` groups."""
    group_count = len(groups.signals)
    jobs_per_sequence = -(-group_count // job_size)
    for job in claim_jobs(control, len(lengths) * jobs_per_sequence):
        sequence, first = job // jobs_per_sequence, job % jobs_per_sequence * job_size
        length = lengths[sequence]
        frames = values[starts[sequence] : starts[sequence] + length]
        for group in range(first, min(first + job_size, group_count)):
            if is_cancelled(control):
                return
            signal, width = groups.signals[group], groups.widths[group]
            extent = (groups.point_counts[group] - 1) * groups.dilations[group]
            # As in `locate_subsequences`.
            count = length if groups.is_padded[group] else max(length - extent - width + 1, 1)
            first_step = -((count + extent + width - 1 - length) // 2)
            for row in range(groups.channel_counts[group]):
                channel, key = groups.channels[group, row], scratch.prefix_keys[row]
                if key[0] != sequence or key[1] != channel or key[2] != signal:
                    key[0], key[1], key[2] = sequence, channel, signal
                    _fill_prefix_sums(frames, channel, signal, scratch.prefix_sums[row])
                gain = groups.inverse_scales[group, row] / width
                point_count = -(-count // LANES) * LANES + extent
                _fill_points(scratch, row, length, first_step, point_count, width, gain)
            _fill_terms(scratch, groups, group, count)
            pooled = _pool_distances(scratch, groups, group, count)
            for pooling in range(len(POOLINGS)):
                column = (pooling * group_count + group) * GROUP_SIZE
                store(features, sequence, column, sqrt(pooled[pooling]))
