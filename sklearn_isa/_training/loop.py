"""One training run: its number of epochs, its validation split, its callbacks and its result."""

from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from skorch.history import History

from sklearn_isa._training.batches import BatchFactory, BatchLoader, TrainingSet
from sklearn_isa._training.callbacks import (
    OneCycleSchedule,
    ProgressCallback,
    ResumeSchedule,
    copy_callbacks,
    needs_validation_loss,
)
from sklearn_isa._training.config import TrainingConfig, UpdateBudget
from sklearn_isa._training.net import Network, SequenceNet
from sklearn_isa._training.optimizers import OPTIMIZERS, export_state, import_state
from sklearn_isa._utils.progress import ProgressBar

_EARLY_STOPPING_PATIENCE = 5
_MIN_AUTO_EPOCHS = 10  # so that a large data set also has a loss curve
# A constant learning rate never decays, so it must be lower than the peak of a schedule.
_PARTIAL_FIT_LR_FACTOR = 0.5


class TrainingResult(NamedTuple):
    weights: dict[str, np.ndarray]
    net: SequenceNet
    history: list[dict[str, Any]]
    optimizer_state: dict[str, Any]


def train_network(
    module: Network,
    data: TrainingSet,
    make_batch: BatchFactory,
    config: TrainingConfig,
    budget: UpdateBudget,
) -> TrainingResult:
    """Train ``module`` in place. ``budget`` applies if ``config.max_epochs`` is "auto"."""
    callbacks = copy_callbacks(config.callbacks, config.is_partial_fit)
    if config.early_stopping and not config.is_partial_fit:
        stopper = EarlyStopping(patience=_EARLY_STOPPING_PATIENCE, load_best=True)
        callbacks.append(("validation_stop", stopper))
    needs_validation = any(needs_validation_loss(callback) for _, callback in callbacks)
    training, validation = _make_loaders(data, make_batch, config, needs_validation)
    if config.is_partial_fit:
        n_epochs = int(config.max_epochs != 0)
    elif config.max_epochs == "auto":
        n_updates = int(budget.n_passes * -(-data.sample_counts.sum() // config.batch_size))
        n_updates = max(min(n_updates, budget.max_updates), budget.min_updates)
        n_epochs = max(-(-n_updates // training.n_batches), _MIN_AUTO_EPOCHS)
        training.n_batches = -(-n_updates // n_epochs)
    else:
        n_epochs = int(config.max_epochs)

    n_updates = n_epochs * training.n_batches
    if schedulers := [callback for _, callback in callbacks if isinstance(callback, LRScheduler)]:
        callbacks.append(("resume_schedule", ResumeSchedule(schedulers)))
    elif not config.is_partial_fit:
        callbacks.insert(0, ("one_cycle", OneCycleSchedule(n_updates)))
    with ProgressBar(total=n_updates, disable=not config.verbose, unit="update") as bar:
        net = SequenceNet(
            module,
            criterion=torch.nn.Identity,
            optimizer=OPTIMIZERS[config.optimizer],
            lr=config.lr * (_PARTIAL_FIT_LR_FACTOR if config.is_partial_fit else 1),
            max_epochs=n_epochs,
            batch_size=config.batch_size,
            train_split=None,
            callbacks=[("progress", ProgressCallback(bar)), *callbacks],
            device=data.backend.device,
            verbose=config.verbose,
        ).initialize()
        import_state(net.optimizer_, module, config.optimizer_state.get(config.optimizer, {}))
        net.history = History({**epoch, "batches": []} for epoch in config.history)
        if n_epochs:
            net.partial_fit((training, validation))
    # A callback may have stopped the fit before an epoch's first update.
    history = [_keep_scalars(epoch) for epoch in net.history if "train_loss" in epoch]
    optimizer_state = {config.optimizer: export_state(net.optimizer_, module)}
    return TrainingResult(module.export_weights(), net, history, optimizer_state)


def _keep_scalars(epoch: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of a history row that can be stored as plain Python values."""
    return {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in epoch.items()
        if isinstance(value, int | float | str | np.generic)
    }


def _make_loaders(
    data: TrainingSet, make_batch: BatchFactory, config: TrainingConfig, needs_validation: bool
) -> tuple[BatchLoader, BatchLoader | None]:
    """Return the training loader and the validation loader. No sequence has chunks in both."""
    rng = np.random.default_rng([config.seed, len(config.history) + 1])
    n_sequences = len(data.sequences)
    is_held_out = np.zeros(n_sequences, bool)
    if needs_validation:
        if n_sequences < 2:
            raise ValueError("A validation loss needs 2 or more sequences, got n_samples=1.")
        n_held_out = np.clip(round(n_sequences * config.validation_fraction), 1, n_sequences - 1)
        is_held_out = rng.permutation(n_sequences) < n_held_out

    def make_loader(is_selected: np.ndarray, training: bool) -> BatchLoader:
        chunk_indices = np.flatnonzero(is_selected[data.chunks.sequence_indices])
        seed = int(rng.integers(2**63))
        return BatchLoader(data, make_batch, chunk_indices, config.batch_size, seed, training)

    training = make_loader(~is_held_out, True)
    return training, make_loader(is_held_out, False) if needs_validation else None
