"""Captures an update in a CUDA graph, because launching its kernels takes longer than they run."""

from collections.abc import Callable
from functools import cache
from threading import Lock, get_ident
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from sklearn_isa._backends.interface import Batch
from sklearn_isa._backends.torch_utils import has_hooks
from sklearn_isa._utils.warning import warn

Update = Callable[[Any], dict[str, Tensor]]

_N_WARMUP_UPDATES = 3  # eager updates on a frame cache before a capture
_STEP_MULTIPLE = 16
_CAPTURE_LOCK = Lock()  # torch allows one capture at a time


@cache
def _get_capture_stream(device: torch.device, thread: int) -> torch.cuda.Stream:
    # cuBLAS keeps one workspace per stream, which two live graphs must not share.
    return torch.cuda.Stream(device)


class _CapturedUpdate:
    """An update on a static batch. Smaller batches are padded with empty windows."""

    def __init__(
        self, update: Update, module: Any, batch: Batch, n_windows: int, max_length: int
    ) -> None:
        shape, noise = (len(batch.views), n_windows), batch.noise
        self.weights = module.weights
        self.batch = batch._replace(
            windows=batch.windows.new_zeros(*shape, batch.windows.shape[2]),
            max_length=max_length,
            sample_weight=batch.sample_weight.new_zeros(shape),
            noise=None if noise is None else noise.new_zeros(*shape, max_length, noise.shape[3]),
        )
        self.graph = torch.cuda.CUDAGraph()
        # New leaf tensors on the same memory. If a callback has kept a function of the old ones,
        # their gradients are bound to a stream that is not captured.
        leaves = {n: Parameter(w.detach(), w.requires_grad) for n, w in self.weights.items()}
        with (
            _CAPTURE_LOCK,
            torch.cuda.stream(_get_capture_stream(batch.frames.device, get_ident())),
        ):
            torch.cuda.empty_cache()  # a capture cannot reuse or free earlier graphs' memory
            self.graph.capture_begin(capture_error_mode="thread_local")  # other threads run
            try:
                module.weights = leaves
                losses = update(self.batch)
                self.names, self.losses = list(losses), torch.stack(list(losses.values()))
            finally:
                module.weights = self.weights
                self.graph.capture_end()
        self.gradients = [leaf.grad for leaf in leaves.values()]

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        static, n_windows = self.batch, batch.sample_weight.shape[1]
        if n_windows == static.sample_weight.shape[1]:
            static.windows.copy_(batch.windows)
            static.sample_weight.copy_(batch.sample_weight)
        else:
            static.windows.zero_()[:, :n_windows] = batch.windows
            static.sample_weight.zero_()[:, :n_windows] = batch.sample_weight
        if static.noise is not None and batch.noise is not None:
            static.noise[:, :n_windows, : batch.max_length] = batch.noise
        self.graph.replay()
        for weight, gradient in zip(self.weights.values(), self.gradients, strict=True):
            weight.grad = gradient
        # The caller keeps the losses, and the next replay overwrites these.
        return dict(zip(self.names, self.losses.clone().unbind(), strict=True))


class GraphedUpdate:
    """Equivalent to ``update``. The optimizer is not captured, so callbacks can modify it."""

    def __init__(self, update: Update, module: Any) -> None:
        self.update, self.module = update, module
        self.graph: _CapturedUpdate | None = None
        self._frames: Tensor | None = None
        self._failed = False
        self._settings: list[Any] = []
        self._n_updates, self._shape = 0, (0, 0)  # the static batch's windows and steps

    def __call__(self, batch: Any) -> dict[str, Tensor]:
        module, weights = self.module, self.module.weights.values()
        if not isinstance(batch, Batch) or has_hooks(module):
            return self.update(batch)
        # A graph depends on the frame cache, and on anything that a callback could modify.
        settings: list[Any] = [(weight.data_ptr(), weight.requires_grad) for weight in weights]
        settings += [batch.noise is None, getattr(module, "alpha", None)]
        if batch.frames is not self._frames or settings != self._settings:
            self.graph, self._frames, self._settings = None, batch.frames, settings
            self._n_updates = 0
        n_windows, max_length = batch.sample_weight.shape[1], batch.max_length
        if n_windows > self._shape[0] or max_length > self._shape[1]:
            self.graph, max_length = None, max_length + -max_length % _STEP_MULTIPLE
            self._shape = max(self._shape[0], n_windows), max(self._shape[1], max_length)

        self._n_updates += 1
        if self._failed or self._n_updates <= _N_WARMUP_UPDATES:  # these also compile the kernels
            return self.update(batch)
        if self.graph is None:
            try:
                self.graph = _CapturedUpdate(self.update, module, batch, *self._shape)
            except RuntimeError as error:  # a graph is an optimization, so the fit continues
                warn(f"Training continues without a CUDA graph, which is slower: {error}")
                self._failed = True
                return self.update(batch)
        return self.graph(batch)
