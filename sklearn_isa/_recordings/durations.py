"""How long the training labels last, which sets the window size and the smoothing."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sklearn_isa._recordings.labels import UNLABELED, StepLabels

DEFAULT_SIZE = 64
_MIN_SIZE, _MAX_SIZE = 4, 1024
# Below 1, because a longer window adds ever less information, and still blurs the boundaries.
_SIZE_EXPONENT = 0.8
_MAX_SAMPLED_STEPS = 50_000


class LabelRuns(NamedTuple):
    """The runs of one label, in order. Unlabeled steps belong to the run before them."""

    codes: np.ndarray
    durations: np.ndarray
    recording_indices: np.ndarray


def find_label_runs(codes: np.ndarray, offsets: np.ndarray) -> LabelRuns:
    bounds = np.union1d(np.flatnonzero(codes[1:] != codes[:-1]) + 1, offsets)
    is_labeled = codes[bounds[:-1]] != UNLABELED
    starts, stops = bounds[:-1][is_labeled], bounds[1:][is_labeled]
    indices = offsets.searchsorted(starts, "right") - 1
    # A piece lasts until the next labeled piece of its recording.
    continues = indices[1:] == indices[:-1]
    stops[:-1][continues] = starts[1:][continues]
    firsts = np.flatnonzero(np.r_[True, ~continues | (np.diff(codes[starts]) != 0)])
    return LabelRuns(
        codes[starts[firsts]], np.add.reduceat(stops - starts, firsts), indices[firsts]
    )


def estimate_class_duration(runs: LabelRuns) -> float:
    """Return the geometric mean, over the classes, of the median duration of a run."""
    medians = []
    for code in np.unique(runs.codes):
        durations = runs.durations[runs.codes == code]
        # Runs of a single step are usually labeling errors.
        medians.append(np.median(durations[durations > 1]) if durations.max() > 1 else 1)
    return float(np.exp(np.mean(np.log(medians))))


def estimate_target_duration(labels: StepLabels, offsets: np.ndarray) -> float:
    """Return the lag at which the autocorrelation of numeric targets falls to one half."""
    codes, targets = labels.codes, labels.values.reshape(len(labels.values), -1).astype(float)
    steps = np.flatnonzero(codes != UNLABELED)
    steps = steps[:: len(steps) // _MAX_SAMPLED_STEPS + 1]
    variances = targets[codes[steps]].var(axis=0) + np.finfo(float).tiny
    stops, lag = offsets[offsets.searchsorted(steps, "right")], 1
    while (is_inside := steps + lag < stops).any():
        current, later = codes[steps[is_inside]], codes[steps[is_inside] + lag]
        differences = (targets[later] - targets[current])[later != UNLABELED]
        if len(differences) and np.mean(differences**2 / variances) >= 1:
            break
        lag += lag // 4 + 1
    return min(lag, float(np.median(np.diff(offsets))))


def choose_size(duration: float, stride: Any) -> int:
    """Return the window size for labels that last ``duration`` steps, at least ``stride``."""
    size = min(max(round(duration**_SIZE_EXPONENT), _MIN_SIZE), _MAX_SIZE)
    return max(size, int(stride)) if isinstance(stride, Integral) else size
