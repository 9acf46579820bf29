"""The built-in skorch callbacks, and the preparation of the user's."""

import dis
import math
import traceback
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import (
    BatchScoring,
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    InputShapeSetter,
    LRScheduler,
)
from skorch.history import History
from torch.optim.lr_scheduler import ReduceLROnPlateau

from sklearn_isa._training.callback_params import name_callbacks
from sklearn_isa._utils.progress import ProgressBar

_WARMUP_FRACTION = 0.1
_BATCH_EVENTS = ("on_batch_begin", "on_grad_computed", "on_batch_end")
_UNSUPPORTED_CALLBACKS = {
    BatchScoring | EpochScoring: "scoring callbacks need y_pred, and the net only computes losses",
    InputShapeSetter: "the estimator sizes its network itself",
}


def copy_callbacks(callbacks: Any, is_partial_fit: bool) -> list[tuple[str, Callback]]:
    """Validate the ``callbacks`` parameter, and return named shallow copies for one fit."""
    copies = []
    for name, callback in name_callbacks(callbacks).items():
        if callback is None or (is_partial_fit and isinstance(callback, EarlyStopping)):
            continue
        if not isinstance(callback, Callback):
            raise TypeError(f"callbacks must contain skorch callbacks, got {callback!r}.")
        for unsupported_type, reason in _UNSUPPORTED_CALLBACKS.items():
            if isinstance(callback, unsupported_type):
                raise ValueError(f"callbacks cannot contain {type(callback).__name__}: {reason}.")
        callback = _copy_callback(callback)
        if is_partial_fit and isinstance(callback, Checkpoint):
            callback.load_best = False  # an earlier call's checkpoint would undo this call
        copies.append((name, callback))
    return copies


def _copy_callback(callback: Callback) -> Callback:
    """Copy a callback and those that it contains, such as the checkpoint of ``LoadInitState``.

    A deep copy would fail on the writers and runs that loggers hold.
    """
    duplicate = object.__new__(type(callback))
    for name, value in vars(callback).items():
        if isinstance(value, Callback):
            value = _copy_callback(value)
            value.initialize()
        setattr(duplicate, name, value)
    return duplicate


def needs_validation_loss(callback: Callback) -> bool:
    """Return whether a callback may read a validation loss. Any callable ``monitor`` may."""
    monitor = getattr(callback, "monitor", None)
    return callable(monitor) or "valid_" in str(monitor)


def observes_batches(callback: Callback) -> bool:
    """Return whether a callback must see each batch end before the next one begins."""
    return not isinstance(callback, OneCycleSchedule | ProgressCallback) and any(
        getattr(getattr(callback, event), "__func__", None) is not getattr(Callback, event)
        for event in _BATCH_EVENTS
    )


def is_stop_request(interrupt: KeyboardInterrupt) -> bool:
    """Return whether a callback raised ``interrupt`` to stop training, as opposed to Ctrl-C.

    A signal arrives between instructions or inside a C function, but never at a ``raise``.
    """
    frames = [frame for frame, _ in traceback.walk_tb(interrupt.__traceback__)]
    innermost: Any = interrupt.__traceback__
    while innermost.tb_next:
        innermost = innermost.tb_next
    opcode = innermost.tb_frame.f_code.co_code[innermost.tb_lasti]
    is_in_callback = any(frame.f_code is NeuralNet.notify.__code__ for frame in frames)
    return is_in_callback and dis.opname[opcode] == "RAISE_VARARGS"


class OneCycleSchedule(Callback):
    """Raise the learning rate linearly to ``net.lr``, then lower it linearly to zero.

    The schedule ends as soon as another callback sets the learning rate.
    """

    def __init__(self, n_updates: int) -> None:
        self.n_updates = n_updates

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.update_count_ = 0
        # The record is kept in the group, so that a restored optimizer state stays on schedule.
        # It starts just below `net.lr`, so that setting that very value counts as a change.
        for group in net.optimizer_.param_groups:
            group["lr"] = group["scheduled_lr"] = math.nextafter(net.lr, 0)

    def on_batch_begin(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        if not training:
            return
        progress = (self.update_count_ + 0.5) / self.n_updates
        factor = min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))
        for group in net.optimizer_.param_groups:
            if group["lr"] == group.get("scheduled_lr", group["lr"]):
                group["lr"] = group["scheduled_lr"] = net.lr * factor
        self.update_count_ += 1


class ResumeSchedule(Callback):
    """Restart the user's schedulers, and replay the epochs of earlier ``partial_fit`` calls."""

    def __init__(self, schedulers: list[LRScheduler]) -> None:
        self.schedulers = schedulers
        for callback in schedulers:
            if callback.policy not in (ReduceLROnPlateau, "ReduceLROnPlateau"):
                vars(callback).setdefault("last_epoch", -1)

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        net.optimizer_.step()  # changes nothing, but torch warns if a scheduler steps first
        history, net.history = net.history, History()
        for epoch in history:
            net.history.append(epoch)  # a callable monitor reads the last epoch
            for callback in self.schedulers:
                _replay_last_epoch(net, callback)


def _replay_last_epoch(net: NeuralNet, callback: LRScheduler) -> None:
    scheduler, epoch = callback.lr_scheduler_, net.history[-1]
    if not isinstance(scheduler, ReduceLROnPlateau):
        for _ in range(epoch["train_batch_count"] if callback.step_every == "batch" else 1):
            scheduler.step()
    elif callable(callback.monitor):
        if callback.step_every == "epoch":  # earlier calls' batches are not recorded
            scheduler.step(callback.monitor(net))
    elif callback.monitor in epoch:
        scheduler.step(epoch[callback.monitor])


class ProgressCallback(Callback):
    """Advance one progress bar through the whole fit."""

    def __init__(self, bar: ProgressBar) -> None:
        self.bar = bar

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, ()  # ``Checkpoint(f_pickle=...)`` cannot pickle the bar's stream

    def on_batch_end(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        self.bar.update(training)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        epoch = net.history[-1]
        losses = {key: epoch[key] for key in ("train_loss", "valid_loss") if key in epoch}
        self.bar.set_postfix(losses, refresh=False)
