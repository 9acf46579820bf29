"""The base class of the estimators that train a network. It imports torch only to train."""

from __future__ import annotations

__lazy_modules__ = ["sklearn_isa._training.loop"]

from typing import Any, Self

import numpy as np

from sklearn_isa._backends import BACKENDS, Backend, choose_backend
from sklearn_isa._base.estimator import SequenceEstimator, make_read_only
from sklearn_isa._input.validation import Sequences
from sklearn_isa._training.callback_params import get_callback_params, set_callback_params
from sklearn_isa._training.config import TrainingConfig
from sklearn_isa._training.loop import TrainingResult
from sklearn_isa._utils.parameters import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    is_auto,
    make_random_state,
)

MAX_HIDDEN_SIZE = 4096
# Below either threshold, a GPU's latency outweighs its speed. Parallelism is the total number of
# steps divided by the length of the longest sequence.
_MIN_GPU_STEPS, _MIN_GPU_PARALLELISM = 4000, 16


class NetworkEstimator(SequenceEstimator):
    hidden_size: int
    max_epochs: int | str
    batch_size: int
    lr: float | str
    optimizer: str
    early_stopping: bool
    validation_fraction: float
    callbacks: list[Any] | None
    device: str
    backend: str
    random_state: Any
    verbose: int | bool
    channels_first: bool
    store_optimizer: bool

    # (lr, hidden size): lr="auto" is this lr up to this size, and falls as 1 / size beyond it.
    _auto_lr: tuple[float, int]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        return params | get_callback_params(self.callbacks) if deep else params

    def set_params(self, **params: Any) -> Self:
        nested = {key: params.pop(key) for key in list(params) if key.startswith("callbacks__")}
        if nested:
            callbacks = params.get("callbacks", self.callbacks)
            params["callbacks"] = set_callback_params(callbacks, nested)
        return super().set_params(**params)

    @property
    def channel_scales_(self) -> np.ndarray:
        return make_read_only(self._channels.scales)

    def _validate_hyperparameters(self) -> dict[str, Any]:
        """Check all parameters, and return the structural ones, which a fit fixes."""
        check_count("hidden_size", self.hidden_size, high=MAX_HIDDEN_SIZE)
        check_count("batch_size", self.batch_size)
        if not is_auto("max_epochs", self.max_epochs):
            check_count("max_epochs", self.max_epochs, low=0)
        if not is_auto("lr", self.lr):
            check_number("lr", self.lr, closed=False)
        check_number("validation_fraction", self.validation_fraction, high=1, closed=False)
        check_choice("optimizer", self.optimizer, ("adamw", "rmsprop"))
        check_choice("backend", self.backend, BACKENDS)
        for name in ("early_stopping", "channels_first", "store_optimizer"):
            check_flag(name, getattr(self, name))
        return {"hidden_size": int(self.hidden_size)}

    def _prepare_fit(
        self, X: Any, y: Any, reset: bool, is_partial_fit: bool
    ) -> tuple[Sequences, Backend, TrainingConfig]:
        """Validate the parameters and X. ``reset`` discards the state of earlier training."""
        structure = self._validate_hyperparameters()
        backend = choose_backend(self.device, self.backend, fitting=True)
        if reset:
            self._structure = structure
            self._seed = int(make_random_state(self.random_state).randint(2**31))
            self.history_: list[dict[str, Any]] = []
            self._optimizer_state: dict[str, Any] = {}
        for name, value in structure.items():
            if value != self._structure[name]:
                raise ValueError(
                    f"partial_fit cannot change {name}: expected {self._structure[name]!r} (the "
                    f"fitted value), got {value!r}. Call fit to train a new model."
                )
        # A step moves every weight by about lr, so it moves a gate by lr times the hidden size.
        base_lr, base_size = self._auto_lr
        auto_lr = base_lr * min(base_size / self.hidden_size, 1)
        config = TrainingConfig(
            max_epochs=self.max_epochs,
            batch_size=int(self.batch_size),
            lr=float(auto_lr if self.lr == "auto" else self.lr),
            optimizer=self.optimizer,
            early_stopping=self.early_stopping,
            validation_fraction=self.validation_fraction,
            callbacks=self.callbacks,
            verbose=int(self.verbose),
            seed=self._seed,
            is_partial_fit=is_partial_fit,
            history=self.history_,
            optimizer_state=self._optimizer_state,
        )
        return self._validate_sequences(X, y, reset, training=True), backend, config

    def _store_result(self, result: TrainingResult) -> None:
        _, self._net, self.history_, self._optimizer_state = result
        self.n_iter_ = len(self.history_)

    def _choose_inference_backend(self, lengths: np.ndarray) -> Backend:
        is_small = lengths.sum() < max(_MIN_GPU_STEPS, _MIN_GPU_PARALLELISM * lengths.max())
        return choose_backend(self.device, self.backend, False, is_small)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_net", None)
        if not self.store_optimizer and "_optimizer_state" in state:
            state["_optimizer_state"] = {}
        return state
