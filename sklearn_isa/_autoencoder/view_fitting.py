"""The views' data-dependent parameters: quantile tables, stride and decoded window length."""

from dataclasses import replace

import numpy as np

from sklearn_isa._backends import Backend
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.ragged import Ragged
from sklearn_isa._model.quantiles import ROUNDING_TOLERANCE, fit_quantile_table
from sklearn_isa._model.views import (
    DECODED_WINDOW,
    MAX_STANDARD_SCORE,
    WINDOW,
    Views,
    find_decoded_view,
)

_MAX_TABLE_FRAMES, _MAX_TABLE_ELEMENTS = 2**14, 2**21
_RELATIVE_STD_EPSILON = 1e-3  # of the median sequence's standard deviation
_MIN_STRIDED_LENGTH, _MIN_PATH_FRACTION, _N_STRIDE_SAMPLES = 32, 0.8, 4096
_N_OUTLINE_SEQUENCES, _N_OUTLINE_STEPS, _MAX_RESIDUAL_FRACTION = 32, 12, 0.4


def fit_views(views: Views, sample: Ragged, backend: Backend, rng: np.random.Generator) -> Views:
    """Return ``views`` with their parameters fitted on an imputed ``sample``."""
    if views.config.normalised.any():
        stds = np.array([x.std(axis=0, dtype=float) for x in sample.split()]) * views.inverse_scales
        medians = np.ma.median(np.ma.masked_less_equal(stds, ROUNDING_TOLERANCE), axis=0).filled(1)
        views = replace(views, std_epsilon=_RELATIVE_STD_EPSILON * medians)
    if any(view.uses_fitted_stride for view in views.parsed_names):
        views = replace(views, stride=choose_stride(sample, rng))
    if not _can_decode_full_sequence(views, sample):
        views = replace(views, decoded_window=WINDOW)
    unclipped, tables = replace(views, soft_clip_threshold=MAX_STANDARD_SCORE), views.tables.copy()
    max_frames = min(_MAX_TABLE_FRAMES, _MAX_TABLE_ELEMENTS // views.n_channels)
    for index, view in enumerate(views.parsed_names):
        if view.transform.table:
            frames = backend.apply_views(unclipped.take([index]), sample)
            selection = rng.choice(len(frames), min(max_frames, len(frames)), replace=False)
            values = frames[to_device(selection, backend.device)].cpu().numpy()
            tables[index] = fit_quantile_table(values, view.transform.table == "gaussian")
    return replace(views, tables=tables)


def _can_decode_full_sequence(views: Views, sample: Ragged) -> bool:
    """Return whether one code can represent a sequence. If not, windows are decoded instead."""
    length, decoded_view = np.median(sample.lengths), find_decoded_view(views.names)
    has_lag = decoded_view is not None and views.parsed_names[decoded_view].lag
    if not (has_lag and 2 * WINDOW < length <= DECODED_WINDOW):
        return bool(length <= DECODED_WINDOW)
    # A view with a lag gets a short fit, in which the decoder learns only a coarse outline. So
    # the variance that a piecewise constant outline leaves unexplained must be small.
    total = residual = 0.0
    threshold = views.soft_clip_threshold
    for x in sample.split()[:: len(sample.lengths) // _N_OUTLINE_SEQUENCES + 1]:
        scaled = ((x - views.means) * views.inverse_scales).clip(-threshold, threshold)
        segments = np.array_split(scaled, min(_N_OUTLINE_STEPS, len(x)))
        total += len(x) * scaled.var(axis=0).sum()
        residual += sum(len(segment) * segment.var(axis=0).sum() for segment in segments)
    return residual <= _MAX_RESIDUAL_FRACTION * total


def choose_stride(sample: Ragged, rng: np.random.Generator) -> int:
    """Return the largest stride that keeps most of every channel's total variation.

    The encoder then sees oversampled data at about its natural rate.
    """
    (values, lengths), stride = sample, 1
    max_stride = np.median(lengths) // _MIN_STRIDED_LENGTH
    while (candidate := max(stride + 1, stride * 5 // 4)) <= max_stride:
        indices = rng.choice(np.flatnonzero(lengths > candidate), _N_STRIDE_SAMPLES)
        steps = sample.starts[indices] + rng.integers(lengths[indices] - candidate)
        variation, strided_variation = (
            np.abs(values[steps + lag] - values[steps].astype(float)).sum(axis=0)
            for lag in (1, candidate)
        )
        if (strided_variation < _MIN_PATH_FRACTION * candidate * variation).any():
            break
        stride = candidate
    return stride
