"""Selects one of the three implementations of `Backend`: torch, numba or Triton."""

__lazy_modules__ = [
    "sklearn_isa._backends.reference",
    "sklearn_isa._backends.numba.backend",
    "sklearn_isa._backends.torch_utils",
    "sklearn_isa._backends.triton.backend",
    "sklearn_isa._backends.triton.check",
    "torch",
]

import re
from importlib.util import find_spec
from typing import Any

import torch

from sklearn_isa._backends.interface import Backend
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._backends.reference import TorchBackend
from sklearn_isa._backends.torch_utils import get_cuda_error
from sklearn_isa._backends.triton.backend import TritonBackend
from sklearn_isa._backends.triton.check import get_kernel_error
from sklearn_isa._utils.process import is_forked_child
from sklearn_isa._utils.warning import warn

BACKENDS = ("auto", "torch", "numba", "triton")
_DEVICE_TYPE_BY_BACKEND = {"numba": "cpu", "triton": "cuda"}
_reported_errors: set[str] = set()


def _resolve_device(device: Any, fitting: bool) -> str:
    """Return ``device`` if it is usable, else "cpu". A fit raises for an explicit device."""
    name = "cuda" if device == "auto" else str(device)
    if not re.fullmatch(r"(cpu|cuda)(:\d+)?", name):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {device!r}.")
    if name.startswith("cpu"):
        return name
    # Unlike `is_available`, `device_count` does not initialize the CUDA driver.
    has_gpu = find_spec("torch") is not None and torch.cuda.device_count() > 0
    error = get_cuda_error(name) if has_gpu else "no GPU was found"
    if error is None:
        return name
    message = f"device={device!r} cannot use CUDA: {error.rstrip('.')}."
    if fitting and device != "auto":
        raise ValueError(f"{message} Set device='auto' or 'cpu'.")
    if device != "auto" or (has_gpu and not is_forked_child()):
        warn(f"{message} Using the CPU.")
    return "cpu"


def choose_backend(device: Any, backend: str, fitting: bool, small: bool = False) -> Backend:
    """Return the backend for one call. ``small`` means that a GPU's latency would dominate.

    When ``fitting``, an unusable ``device`` or a ``backend`` for another device type raises
    ValueError. Otherwise a usable one is substituted.
    """
    prefers_cpu = device == "auto" and (backend == "numba" or (small and backend != "triton"))
    device = "cpu" if prefers_cpu else _resolve_device(device, fitting)
    device_type = device.partition(":")[0]
    if (expected := _DEVICE_TYPE_BY_BACKEND.get(backend, device_type)) != device_type:
        if fitting:
            raise ValueError(f"backend={backend!r} needs device={expected!r}, got {device!r}.")
        backend = "auto"

    if device_type == "cpu" and (backend != "torch" or not find_spec("torch")):
        return NumbaBackend()
    if backend != "torch" and _can_use_triton(device, required=backend == "triton"):
        return TritonBackend(device)
    return TorchBackend(device)


def _can_use_triton(device: str, required: bool) -> bool:
    """Check the Triton kernels. On failure, raise if ``required``, and otherwise warn once."""
    if (error := get_kernel_error(device)) is None:
        return True
    message = f"The Triton kernels cannot be used: {error}."
    if required:
        raise RuntimeError(f"{message} Set backend='auto' or 'torch'.")
    if error not in _reported_errors:
        _reported_errors.add(error)
        warn(f"{message} Using backend='torch', which is much slower.")
    return False
