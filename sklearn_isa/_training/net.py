"""The skorch net that trains the autoencoder and the two baseline classifiers."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EpochTimer
from torch.optim import Optimizer

from sklearn_isa._backends import Backend
from sklearn_isa._training.batches import BatchLoader
from sklearn_isa._training.callbacks import is_stop_request, observes_batches

GRADIENT_CLIP_VALUE = 5.0


class Network(torch.nn.Module):
    """A module that is built from named numpy arrays, and maps a batch to named losses."""

    def __init__(self, weights: dict[str, np.ndarray], backend: Backend) -> None:
        super().__init__()
        self.backend = backend
        # Also kept in a dict, because `named_parameters` is too slow to call on every update.
        self.weights: dict[str, torch.Tensor] = {}
        for name, array in weights.items():
            parameter = torch.nn.Parameter(torch.tensor(array, device=backend.device))
            self.register_parameter(name, parameter)
            self.weights[name] = parameter

    def export_weights(self) -> dict[str, np.ndarray]:
        return {name: weight.numpy(force=True).copy() for name, weight in self.weights.items()}

    def set_gradients(self, batch: Any) -> dict[str, torch.Tensor]:
        """Return the losses, and set each weight's ``grad`` to the clipped gradient of "loss"."""
        losses = self(batch)
        losses["loss"].backward()
        torch.nn.utils.clip_grad_value_(self.weights.values(), GRADIENT_CLIP_VALUE)
        return {name: loss.detach() for name, loss in losses.items()}

    def fuse_updates(
        self, batches: Iterable[Any], optimizer: Optimizer
    ) -> Iterator[dict[str, float]] | None:
        """As `Backend.fuse_updates`, but with named losses."""
        return None


class SequenceNet(NeuralNet):
    """The net of a `Network`. Its X is a pair: the training and the validation `BatchLoader`."""

    def with_predict_methods(self, **methods: Callable[[Any], np.ndarray]) -> Self:
        """Return a shallow copy whose ``predict`` and ``predict_proba`` are the given functions."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = self.__dict__ | methods
        return duplicate

    def predict_proba(self, X: Any) -> np.ndarray:
        raise ValueError(
            "This net cannot predict: an autoencoder has no probabilities, and no net predicts "
            "while it trains, so scoring callbacks do not apply."
        )

    predict = predict_proba

    def __getstate__(self) -> dict[str, Any]:
        """Support ``Checkpoint(f_pickle=...)``. Torch refuses to load skorch's own format."""
        return {name: value for name, value in vars(self).items() if name != "_update"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state

    def get_default_callbacks(self) -> list[tuple[str, Callback]]:
        return [("epoch_timer", EpochTimer())]

    def get_split_datasets(self, X: Any, y: None = None) -> tuple[BatchLoader, BatchLoader | None]:
        return X

    def get_iterator(self, dataset: BatchLoader, training: bool = False) -> BatchLoader:
        return dataset

    def partial_fit(self, X: Any, y: None = None, classes: None = None) -> Self:
        """Train as skorch does, but propagate Ctrl-C, which skorch treats as early stopping."""
        self.notify("on_train_begin", X=X, y=y)
        module = self.module_
        self._update = module.backend.accelerate_update(module.set_gradients, module)
        try:
            self.fit_loop(X, y)
        except torch.OutOfMemoryError as error:
            raise torch.OutOfMemoryError(
                f"The GPU ran out of memory with batch_size={self.batch_size}. "
                "Lower batch_size or hidden_size, or set device='cpu'."
            ) from error
        except KeyboardInterrupt as interrupt:
            if not is_stop_request(interrupt):
                raise
        finally:
            del self._update
            module.backend.release_buffers()
        self.notify("on_train_end", X=X, y=y)
        self._check_not_diverged(all(weight.isfinite().all() for weight in module.parameters()))
        return self

    def train_step(self, batch: Any) -> dict[str, torch.Tensor]:
        """As skorch's, but the backend takes the optimizer's step."""
        self.optimizer_.zero_grad()
        losses = self._update(batch)
        parameters = list(self.module_.weights.items())
        self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        self.module_.backend.step_optimizer(self.optimizer_)
        return losses

    def validation_step(self, batch: Any) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            return self.module_(batch)

    def run_single_epoch(
        self, iterator: BatchLoader | None, training: bool, prefix: str, step_fn: Callable[..., Any]
    ) -> None:
        """Record the losses as skorch does, but synchronize with a GPU only once per epoch."""
        if iterator is None:
            return
        self.module_.train(training)
        records = self.history[-1]["batches"]
        pending: deque[tuple[Any, dict[str, Any]]] = deque()  # fused updates read batches ahead

        def begin_batches() -> Iterator[Any]:
            for batch, batch_size in iterator:
                self.notify("on_batch_begin", batch=batch, training=training)
                records[-1][f"{prefix}_batch_size"] = batch_size
                pending.append((batch, records[-1]))
                yield batch

        # In the loop below, `batch` would keep an old frame cache alive while the next one loads.
        def end_batch(losses: dict[str, Any]) -> None:
            batch, record = pending.popleft()
            for name, loss in losses.items():
                record[f"{prefix}_{name}"] = loss.item() if getattr(loss, "is_cpu", False) else loss
            self.notify("on_batch_end", batch=batch, training=training, **losses)

        batches, fused_losses = begin_batches(), None
        if training and not any(observes_batches(callback) for _, callback in self.callbacks_):
            fused_losses = self.module_.fuse_updates(batches, self.optimizer_)
        try:
            for losses in fused_losses or map(step_fn, batches):
                end_batch(losses)
        finally:  # a callback may stop the fit within an epoch
            if finished := [record for record in records if f"{prefix}_loss" in record]:
                self._record_epoch(prefix, finished)

    def _record_epoch(self, prefix: str, records: list[dict[str, Any]]) -> None:
        """Convert the losses in the batch records to floats, and record their weighted means."""
        sizes = [record[f"{prefix}_batch_size"] for record in records]
        for key in [key for key in records[0] if key.startswith(prefix) and key.endswith("loss")]:
            losses = [record[key] for record in records]
            if isinstance(losses[0], torch.Tensor):
                losses = torch.stack(losses).tolist()
            self._check_not_diverged(all(map(math.isfinite, losses)))
            for record, loss in zip(records, losses, strict=True):
                record[key] = loss
            total = sum(loss * size for loss, size in zip(losses, sizes, strict=True))
            self.history.record(key, total / sum(sizes))
        *earlier_losses, loss = (epoch.get(f"{prefix}_loss", math.inf) for epoch in self.history)
        self.history.record(f"{prefix}_loss_best", loss < min(earlier_losses, default=math.inf))
        self.history.record(f"{prefix}_batch_count", len(records))

    def _check_not_diverged(self, is_finite: bool) -> None:
        if not is_finite:
            raise ValueError(
                f"Training diverged in epoch {len(self.history)}: the loss or the weights became "
                f"non-finite. Lower the learning rate (lr={self.lr:g})."
            )
