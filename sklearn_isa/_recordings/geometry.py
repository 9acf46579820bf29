"""The positions of outages and windows, and the steps that each window's result covers.

Steps are numbered through the concatenated recordings. A *span* is a range of steps that no window
crosses: a recording, or its part between two outages.
"""

from itertools import starmap
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_isa._utils.parameters import check_count


class Spans(NamedTuple):
    """Disjoint ranges of steps in increasing order. Each field has shape (n_spans,)."""

    starts: np.ndarray
    stops: np.ndarray
    origins: np.ndarray  # the first step of the span's recording
    is_outage: np.ndarray

    def select(self, mask: np.ndarray) -> Self:
        return type(self)(*(field[mask] for field in self))


class WindowGrid(NamedTuple):
    """The windows of some spans. Each field has shape (n_windows,)."""

    starts: np.ndarray
    stops: np.ndarray
    first_steps: np.ndarray  # a window's result applies from this step to the next window's
    is_outage: np.ndarray


class StepFunction(NamedTuple):
    """A result for every step: ``values[i]`` applies from ``first_steps[i]`` to the next one."""

    first_steps: np.ndarray
    values: np.ndarray
    is_outage: np.ndarray

    def find_indices(self, steps: np.ndarray) -> np.ndarray:
        """Return the index into ``values`` for each step."""
        return self.first_steps.searchsorted(steps.astype(self.first_steps.dtype), "right") - 1


def find_runs(mask: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and stops of the runs of True, split at the recordings' ``offsets``."""
    bounds = np.union1d(np.flatnonzero(mask[1:] != mask[:-1]) + 1, offsets)
    is_true = mask[bounds[:-1]]
    return bounds[:-1][is_true], bounds[1:][is_true]


def find_spans(
    is_missing: np.ndarray, offsets: np.ndarray, max_gap: int | None, causal: bool
) -> Spans:
    """Divide all steps into spans. An outage is a run of more than ``max_gap`` missing steps.

    If ``causal``, the outage starts after ``max_gap`` steps, which is when it becomes known.
    """
    starts = stops = offsets[:0]
    if max_gap is not None:
        starts, stops = find_runs(is_missing, offsets)
        is_long = stops - starts > max_gap
        starts, stops = starts[is_long] + causal * max_gap, stops[is_long]
    bounds = np.unique(np.concatenate([offsets, starts, stops]))
    origins = offsets[offsets.searchsorted(bounds[:-1], "right") - 1]
    return Spans(bounds[:-1], bounds[1:], origins, np.isin(bounds[:-1], starts))


class WindowGeometry(NamedTuple):
    size: int
    stride: int
    causal: bool

    @classmethod
    def from_parameters(cls, size: int, stride: Any, causal: bool) -> Self:
        stride = max(size // 4, 1) if stride == "auto" else stride
        check_count("stride", stride, high=size)
        return cls(size, int(stride), causal)

    def compute_grid(self, spans: Spans) -> WindowGrid:
        """Return a window every ``stride`` steps of each span, and one for each outage."""
        stops, first_steps = zip(
            *starmap(self._compute_span_grid, zip(*spans, strict=True)), strict=True
        )
        counts, all_stops = list(map(len, stops)), np.concatenate(stops)
        starts = np.maximum(all_stops - self.size, spans.starts.repeat(counts))
        is_outage = spans.is_outage.repeat(counts)
        return WindowGrid(starts, all_stops, np.concatenate(first_steps), is_outage)

    def _compute_span_grid(
        self, start: int, stop: int, origin: int, is_outage: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the stops and the first steps of one span's windows."""
        size, stride, causal = self
        if is_outage:
            return np.array([start + 1]), np.array([start])
        if causal:
            # One window ends at step size - 1, so a stream's last `size` frames are a window.
            first_end = start + 1 + (origin + size - 2 - start) % stride
            ends = np.append(start, np.arange(first_end, stop, stride))
            return ends + 1, ends
        stops = np.append(np.arange(start + size, stop, stride), stop)
        centers = stops - 1 - (size - 1) // 2
        return stops, np.append(start, (centers[:-1] + centers[1:]) // 2 + 1)

    def locate_windows(self, steps: np.ndarray, spans: Spans) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop of the window centered on each step, or ending at it."""
        indices = spans.starts.searchsorted(steps, "right") - 1
        low, high, stops = spans.starts[indices], spans.stops[indices], steps + 1
        if not self.causal:
            stops = np.minimum(np.maximum(stops + (self.size - 1) // 2, low + self.size), high)
        return np.maximum(stops - self.size, low), stops
