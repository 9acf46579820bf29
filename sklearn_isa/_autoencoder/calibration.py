"""What is fitted after training: the gates' thresholds and the output scaling."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_isa._autoencoder.features import compute_features
from sklearn_isa._backends import Backend
from sklearn_isa._backends.reference import unroll_lstm
from sklearn_isa._backends.reference_views import gather_inputs
from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._base.features import MIN_STD, fit_output_scaling
from sklearn_isa._input.imputation import fill_missing
from sklearn_isa._input.ragged import Ragged, Windows, iter_slices_by_cost, split_into_windows
from sklearn_isa._input.validation import Sequences
from sklearn_isa._model.state import UNSCALED_POOLINGS, AutoencoderState
from sklearn_isa._model.views import DECODED_WINDOW
from sklearn_isa._training.batches import FrameCache, take_windows

_MAX_SAMPLE_SEQUENCES, _MAX_SAMPLE_ELEMENTS = 1024, 2**24
_N_THRESHOLD_WINDOWS, _MAX_THRESHOLD_STEPS = 32, 128
_RAMP_WIDTH = 0.2  # in standard deviations of the gate
_N_AVERAGED_CALLS = 20  # `partial_fit` scales the output by about this many of its latest calls


def get_max_chunk_length(n_channels: int) -> int:
    """Return the maximum number of steps that train as one sequence."""
    return max(2**18 // n_channels, DECODED_WINDOW)


def sample_chunks(
    sequences: Sequences,
    means: np.ndarray,
    rng: np.random.Generator,
    max_count: int = _MAX_SAMPLE_SEQUENCES,
) -> Ragged:
    """Return random training chunks of bounded total size, with missing values imputed."""
    chunks = split_into_windows(sequences.lengths, get_max_chunk_length(len(means)))
    indices = rng.permutation(len(chunks.lengths))[:max_count]
    max_steps = _MAX_SAMPLE_ELEMENTS // len(means)
    indices = indices[next(iter_slices_by_cost(chunks.lengths[indices], max_steps))]
    return fill_missing(take_windows(sequences, chunks.take(np.sort(indices))), means)


def calibrate_state(
    state: AutoencoderState,
    previous: AutoencoderState,
    n_previous: int,
    sequences: Sequences,
    backend: Backend,
    scale_output: bool,
    seed: int,
) -> AutoencoderState:
    """Return the trained ``state`` with its thresholds and output scaling fitted.

    ``previous`` is the state before this training, which ``n_previous`` sequences had calibrated.
    """
    rng = np.random.default_rng(seed)
    if "gates" in state.pooling:
        sample = sample_chunks(sequences, state.views.means, rng, _N_THRESHOLD_WINDOWS)
        thresholds = fit_thresholds(state, sample, backend, rng)
        if n_previous:  # training moves the gates, so the previous thresholds get little weight
            total_count = len(sequences) + _N_THRESHOLD_WINDOWS
            thresholds += (previous.thresholds - thresholds) * _N_THRESHOLD_WINDOWS / total_count
        state = replace(state, thresholds=thresholds)
    if not (scale_output and set(state.pooling) - set(UNSCALED_POOLINGS)):
        return state
    subset = sequences.select(np.sort(rng.permutation(len(sequences))[:_MAX_SAMPLE_SEQUENCES]))
    features = compute_features(state.without_output_scaling, subset, backend)
    if previous.output_scaling is None:
        return replace(state, output_scaling=fit_output_scaling(features))
    previous_features = compute_features(previous.without_output_scaling, subset, backend)
    n_previous = min(n_previous, _N_AVERAGED_CALLS * len(subset))
    scaling = update_output_scaling(
        previous.output_scaling, n_previous, previous_features, features
    )
    return replace(state, output_scaling=scaling)


@torch.no_grad()
def fit_thresholds(
    state: AutoencoderState, sample: Ragged, backend: Backend, rng: np.random.Generator
) -> np.ndarray:
    """Return the (V, 2, 4H) thresholds. Each gate's is another quantile of its values."""
    views = state.views
    element_counts = views.compute_lengths(sample.lengths).sum(0) * views.n_channels
    kept_lengths = sample.lengths[
        next(iter_slices_by_cost(element_counts, 4 * _MAX_SAMPLE_ELEMENTS))
    ]
    cache = FrameCache(views, Ragged(sample.values[: kept_lengths.sum()], kept_lengths), backend)
    indices = np.resize(np.arange(len(kept_lengths)), _N_THRESHOLD_WINDOWS)
    sequence_lengths = cache.lengths[:, indices]
    max_steps = max(_MAX_SAMPLE_ELEMENTS // (sequence_lengths.size * views.n_inputs), 8)
    lengths = np.minimum(sequence_lengths, min(_MAX_THRESHOLD_STEPS, max_steps))
    windows = Windows(indices, rng.integers(sequence_lengths - lengths + 1), lengths)
    inputs = gather_inputs(cache.make_batch(windows))
    encoder = to_device(state.weights["encoder"], backend.device)
    gates = torch.stack([gates for gates, _, _ in unroll_lstm(inputs, encoder)], 2)
    steps = to_device(rng.integers(lengths[..., None], size=(*lengths.shape, 32)), backend.device)
    sampled = gates.take_along_dim(steps[..., None], 2).flatten(1, 2).mT.contiguous()
    values = np.sort(sampled.cpu().numpy())  # (V, 4H, n_samples)
    # Multiples of the golden ratio cover [0, 1) evenly, for any number of gates.
    gate_indices = np.arange(values.shape[1])
    quantiles = (gate_indices + 1) * (3 - 5**0.5) / 2 % 1
    thresholds = values[:, gate_indices, (quantiles * values.shape[2]).astype(int)]
    return np.stack([thresholds, 1 / (_RAMP_WIDTH * (values.std(axis=2) + MIN_STD))], axis=1)


def update_output_scaling(
    scaling: np.ndarray, n_previous: int, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Add new sequences to ``scaling``, given their features before and after training on them."""
    new_means, fraction = after.mean(axis=0), len(after) / (len(after) + n_previous)
    means_before, factors_before = fit_output_scaling(before)
    # The previous sequences are not available, so assume that they shifted and scaled alike.
    means = scaling[0] + new_means - means_before
    stds = 0.5 / scaling[1] * factors_before / fit_output_scaling(after)[1]
    # A mixture's variance is that within its components plus that between them.
    within = (1 - fraction) * stds**2 + fraction * (after.var(axis=0) + MIN_STD**2)
    variances = within + fraction * (1 - fraction) * (new_means - means) ** 2
    return np.stack([means + fraction * (new_means - means), 0.5 / np.sqrt(variances)])
