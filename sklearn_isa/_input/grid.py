"""Inference of each sequence's sampling interval and lost rows from the intervals between times.

A *gap* is an interval of two or more steps. Gaps that recur are the sampling schedule (rounded
times, packets, weekends) and count as one step. Isolated gaps are lost rows. Arrays of intervals
are concatenated over the sequences, and sequence ``j`` has ``counts[j]`` of them.
"""

from functools import partial

import numpy as np

from sklearn_isa._input.ragged import compute_offsets

_SIGNIFICANCE_LEVEL = 0.001  # probability of finding a grid or a schedule in random times
_MIN_GAP_COUNT = 6  # fewer gaps are a schedule only if they are strictly periodic
_DAY = 86400


def infer_step_increments(
    intervals: np.ndarray, counts: np.ndarray, start_times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps in each interval, and each sequence's step duration, NaN if ambiguous."""
    increments, periods = _fit_grid(intervals, counts)
    if (is_rounded := _Gaps(increments, increments == 2, counts).is_recurrent).any():
        # One step lasts either one or two units of the times' resolution.
        periods = np.where(is_rounded, _get_means(intervals, increments <= 2, counts), periods)
        rescaled = np.where(increments <= 2, 1, np.rint(intervals / periods.repeat(counts)))
        increments = np.where(is_rounded.repeat(counts), rescaled, increments)
    schedules, min_length = np.full(len(counts), np.inf), 3.0
    while (is_gap := increments >= min_length).any():
        gaps, min_length = _Gaps(increments, is_gap, counts), 2 * min_length
        if start_times.dtype.kind == "M":
            gaps.is_recurrent |= gaps.find_calendar_breaks(start_times, periods)
        schedules = np.where(gaps.is_recurrent & np.isinf(schedules), gaps.medians, schedules)
    gaps = _Gaps(increments, increments > 1, counts)
    increments[gaps.indices] = gaps.remove_schedules(schedules)
    is_ambiguous = (gaps.counts >= _MIN_GAP_COUNT) & (gaps.missing_counts > counts / 3 + 10)
    return increments, np.where(is_ambiguous & np.isinf(schedules), np.nan, periods)


def _fit_grid(intervals: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intervals in whole steps (1 for irregular times), and each sequence's step."""
    # The lower quartile is one step unless most rows are lost. The mean near it removes jitter.
    periods, offsets = _compute_quantiles(intervals, counts, 0.25), compute_offsets(counts)
    ratios = intervals / periods.repeat(counts)
    for _ in range(2):
        periods = _get_means(intervals, (ratios > 0.45) & (ratios < 1.55), counts)
        ratios = intervals / periods.repeat(counts)
    increments = np.rint(ratios)
    # For irregular times the n residuals are uniform on (-1/2, 1/2), and a root mean square of r
    # has a probability of at most (4.13 r)^n, the volume of a ball.
    jitters = np.sqrt(np.add.reduceat((ratios - increments.clip(1)) ** 2, offsets) / counts)
    is_regular = (4.13 * jitters).clip(max=1) ** np.maximum(counts - 1, 1) <= _SIGNIFICANCE_LEVEL
    # A delayed row leaves a long interval and a short one, but no row is lost.
    increments[np.setdiff1d(np.flatnonzero(increments == 0), offsets) - 1] -= 1
    min_ratios = np.where(is_regular, 1 + 3.5 * jitters, np.inf).repeat(counts)
    increments[(increments < 1) | (ratios < min_ratios)] = 1
    return increments, np.where(is_regular, periods, np.add.reduceat(intervals, offsets) / counts)


class _Gaps:
    """The intervals that a mask selects, and statistics of them with one value per sequence."""

    def __init__(self, increments: np.ndarray, mask: np.ndarray, counts: np.ndarray) -> None:
        self.indices, self._row_counts = np.flatnonzero(mask), counts + 1
        self._lengths, rows = increments[self.indices], self._row_counts
        self._sequences = counts.cumsum().searchsorted(self.indices, "right")
        self._sum = partial(np.bincount, self._sequences, minlength=len(counts))
        self.counts = self._sum()
        self.medians = _compute_quantiles(self._lengths, self.counts, 0.5)
        self.missing_counts = missing = self.counts * (self.medians - 1)  # one outage counts once

        # The rows between gaps. The first and last runs may be truncated, and then do not count.
        runs = np.diff(np.sort(np.r_[0, rows.cumsum(), self.indices + self._sequences + 1]))
        offsets, mask = compute_offsets(self.counts + 1), np.ones(len(runs), dtype=bool)
        edges = np.array([offsets, offsets + self.counts])
        mask[edges] = runs[edges] * (self.counts - 1) >= rows - runs[edges].sum(axis=0)
        self._max_runs = np.maximum.reduceat(runs, offsets)
        run_counts = np.add.reduceat(mask, offsets)
        means = _get_means(runs, mask, self.counts + 1)
        variances = _get_means(runs**2, mask, self.counts + 1) - means**2
        # Random loss gives geometric runs, whose variance is mean * (mean - 1), and at no rate
        # makes more than a quarter of the intervals two steps long.
        dispersions = (variances + 1 / 12) / (means * (means - 1) + 1e-9)
        is_even = (1.52 * dispersions**0.5).clip(max=1) ** (run_counts - 1) <= _SIGNIFICANCE_LEVEL
        is_frequent = missing > np.where(self.medians == 2, rows / 3 + 4, rows)
        min_counts = np.where((self.medians > 2) & (missing >= rows / 4), 2, 4)
        is_periodic = (run_counts > 1) & (variances <= 0.25) & (self.counts >= min_counts)
        self.is_recurrent = is_periodic | (is_even | is_frequent) & (self.counts >= _MIN_GAP_COUNT)

    def find_calendar_breaks(self, start_times: np.ndarray, periods: np.ndarray) -> np.ndarray:
        """Return whether most gaps are nights or weekends, which need not recur to be scheduled."""
        step = periods[self._sequences]
        gap, run = self._lengths * step, (self._max_runs[self._sequences] - 1) * step
        is_night = (run < 0.75 * _DAY) & ((run + gap + step / 2) % _DAY < step)
        midpoints = (start_times[self.indices] + (gap / 2).astype("m8[s]")).astype("M8[D]")
        is_weekend = ~np.is_busday(midpoints) & (abs(gap / _DAY - 2.6) < 0.6) & (run < 5 * _DAY)
        return self._sum(is_night | is_weekend) > self.counts / 2

    def remove_schedules(self, schedules: np.ndarray) -> np.ndarray:
        """Return the steps in each gap, given each sequence's scheduled gap length or inf."""
        lengths, scheduled = self._lengths, schedules[self._sequences]
        is_scheduled, is_outage = lengths > np.sqrt(scheduled), lengths > 1.75 * scheduled
        steps = np.where(is_scheduled, 1, lengths)
        # An outage loses rows at the sequence's usual density. Frequent or very long ones are
        # scheduled too, such as the weekends among trading hours.
        totals = [self._row_counts - 1 + self._sum(n * ~is_outage - 1) for n in (steps, lengths)]
        lost = np.rint((lengths - scheduled).clip(0) * np.divide(*totals)[self._sequences])
        is_rare = self._sum(is_outage) <= self._sum(is_scheduled) / 10
        is_rare &= self._sum(lost * is_outage) < self._row_counts / 2
        steps += lost * (is_outage & is_rare[self._sequences])
        # Lost rows cannot be told from scheduled gaps whose lengths vary.
        varies = self._sum(abs(lengths / scheduled - 1) < 0.1) < self._sum(is_scheduled) * 2 / 3
        return np.where(varies[self._sequences], 1, steps)


def _get_means(values: np.ndarray, mask: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mean of each sequence's ``counts[j]`` consecutive values, within the mask."""
    sum_segments = partial(np.add.reduceat, indices=compute_offsets(counts))
    return sum_segments(values * mask) / sum_segments(mask, dtype=np.int32)


def _compute_quantiles(values: np.ndarray, counts: np.ndarray, quantile: float) -> np.ndarray:
    """Return a quantile of each sequence's positive values, which is arbitrary if it has none."""
    # Positive floats sort like their bit patterns, so one sort of integers orders every sequence.
    keys = (np.arange(len(counts)) << 32).repeat(counts) | values.astype("f4").view("i4")
    ranks = compute_offsets(counts) + ((counts - 1) * quantile).astype(int)
    return np.append(np.sort(keys), 0)[ranks].astype("i4").view("f4").astype(float)
