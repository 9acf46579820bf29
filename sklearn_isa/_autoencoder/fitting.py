"""Initialization and training of an `AutoencoderState`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from sklearn_isa._autoencoder.calibration import get_max_chunk_length, sample_chunks
from sklearn_isa._autoencoder.decoding import ViewDecoder
from sklearn_isa._autoencoder.loss import Autoencoder
from sklearn_isa._autoencoder.view_fitting import fit_views
from sklearn_isa._backends import Backend
from sklearn_isa._input.ragged import Windows
from sklearn_isa._input.scaling import ChannelStatistics
from sklearn_isa._input.validation import Sequences
from sklearn_isa._model.state import AutoencoderState
from sklearn_isa._model.views import DECODED_WINDOW, Views, find_decoded_view
from sklearn_isa._model.weights import get_weight_shapes, init_weights
from sklearn_isa._training.batches import TrainingSet, take_windows
from sklearn_isa._training.config import TrainingConfig, UpdateBudget
from sklearn_isa._training.loop import TrainingResult, train_network
from sklearn_isa._training.memory import check_training_memory
from sklearn_isa._utils.warning import warn

# The budget of max_epochs="auto", which the trained views share.
_N_PASSES, _MIN_UPDATES, _MAX_UPDATES = 24, 900, 4800
_MAX_RELATIVE_ERROR = 0.98  # of the error of predicting the mean; above it, nothing was learned
_N_CHECKED_SEQUENCES, _MAX_CHECKED_STEPS = 32, 4 * DECODED_WINDOW


def init_state(
    structure: dict[str, Any],
    channels: ChannelStatistics,
    sequences: Sequences,
    backend: Backend,
    config: TrainingConfig,
) -> AutoencoderState:
    """Return an untrained state with fitted views, for the estimator's structural parameters."""
    rng, hidden_size = np.random.default_rng(config.seed), structure["hidden_size"]
    stop_params = {name: structure[name] for name in ("stop_feature", "gamma")}
    views = Views.from_statistics(structure["views"], channels, **stop_params)
    n_weights = sum(rows * columns for rows, columns in get_weight_shapes(views, hidden_size))
    n_trained, window = len(views.trained_indices), int(views.config.window.max())
    n_steps = n_trained * min(int(sequences.lengths.max()), window)
    check_training_memory(
        backend,
        {"hidden_size": hidden_size, "batch_size": config.batch_size},
        n_weights=len(views) * n_weights,
        n_trained_weights=n_trained * n_weights,
        n_activations=n_steps * (20 * hidden_size + 4 * views.n_inputs),
        n_windows=int(np.ceil(sequences.lengths / window).sum()),
    )
    weights = init_weights(rng, views, hidden_size)
    views = fit_views(views, sample_chunks(sequences, views.means, rng), backend, rng)
    thresholds = np.zeros((len(views), 2, 4 * hidden_size), np.float32)
    return AutoencoderState(views, structure["pooling"], structure["alpha"], weights, thresholds)


def train_state(
    state: AutoencoderState,
    sequences: Sequences,
    backend: Backend,
    config: TrainingConfig,
    noise: float,
) -> tuple[AutoencoderState, TrainingResult]:
    """Return a copy of ``state`` with trained weights, and the record of the training."""
    module = Autoencoder(state, backend, noise)
    n_views, max_length = len(module.views), get_max_chunk_length(sequences.n_channels)
    data = TrainingSet(
        sequences, module.views, backend, max_length, DECODED_WINDOW, config.batch_size
    )
    min_updates = _MIN_UPDATES // min(n_views, 3)
    budget = UpdateBudget(_N_PASSES / n_views, min_updates, _MAX_UPDATES // n_views)
    result = train_network(module, data, module.make_batch, config, budget)
    weights = {name: np.array(array) for name, array in state.weights.items()}
    for name, array in result.weights.items():
        weights[name][state.views.trained_indices] = array
    max_length = max(state.max_length, int(sequences.lengths.max()))
    return replace(state, weights=weights, max_length=max_length), result


@torch.no_grad()
def warn_if_not_converged(state: AutoencoderState, sequences: Sequences, backend: Backend) -> None:
    """Warn if the model predicts the start of some sequences no better than the channel means."""
    indices = np.unique(np.linspace(0, len(sequences) - 1, _N_CHECKED_SEQUENCES).astype(int))
    max_steps = min(_MAX_CHECKED_STEPS, 2**17 // sequences.n_channels)
    prefixes = Windows(indices, 0 * indices, sequences.lengths[indices].clip(max=max_steps))
    sample = take_windows(sequences, prefixes)
    view = find_decoded_view(state.views.names) or state.views.trained_indices[0]
    decoder = ViewDecoder(state, view, backend)
    errors, baseline = (decoder.compute_errors(sample, flag).sum(1) for flag in (False, True))
    ratios = errors[baseline > 1e-6] / baseline[baseline > 1e-6]
    if len(ratios) and np.median(ratios) > _MAX_RELATIVE_ERROR:  # one outlier would sway a mean
        warn(
            "The autoencoder learned no more than the channel means. Raise max_epochs, change "
            "lr, or check that the steps of X are in order and contain more than noise.",
            ConvergenceWarning,
        )
