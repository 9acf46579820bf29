"""Torch helpers. This is the only module that uses torch's private API."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from sklearn_isa._utils.process import get_openmp_libraries, is_forked_child

# MKL is linked into torch statically, where threadpoolctl cannot find it.
_set_local_mkl_threads = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)
_usable_devices: set[tuple[int, str]] = set()  # (process id, device)


def get_cuda_error(device: str) -> str | None:
    """Return why this process cannot compute on a CUDA device, or None if it can.

    Only success is cached, because a full GPU may be usable later.
    """
    if (os.getpid(), device) not in _usable_devices:
        try:
            torch.ones(1, device=device).sum().item()
        except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            return str(error).partition("\n")[0]
        _usable_devices.add((os.getpid(), device))
    return None


def to_device(array: np.ndarray, device: str | torch.device) -> torch.Tensor:
    """Return the array as a tensor that must not be modified: on the CPU it may share memory."""
    if not (array.flags.writeable and array.flags.c_contiguous) or min(array.strides) < 0:
        array = np.array(array, order="C")
    return torch.from_numpy(array).to(device, non_blocking=True)


def has_hooks(module: Any) -> bool:
    """Return whether a `Network` or its weights have hooks, which fused updates would skip."""
    on_module = module._forward_pre_hooks, module._forward_hooks, module._backward_hooks
    on_weights = (
        w._backward_hooks or w._post_accumulate_grad_hooks for w in module.weights.values()
    )
    return any(on_module) or any(on_weights)


def has_step_hooks(optimizer: Any) -> bool:
    """Return whether ``optimizer.step`` has hooks or is wrapped, as by most schedulers."""
    hooks = optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks
    return any(hooks) or "step" in vars(optimizer)


@contextmanager
def reset_torch_modes(device: str, training: bool, one_thread: bool = False) -> Iterator[None]:
    """Disable the caller's inference mode, autocast and default device, on this thread only."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.set_grad_enabled(training))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if not torch.empty(0).is_cpu:  # only if needed, as this mode slows every call down
            stack.enter_context(torch.device("cpu"))
        if device.startswith("cuda"):
            stack.enter_context(torch.cuda.device(device))
        # A forked child would wait forever for the OpenMP workers of its parent.
        if one_thread or is_forked_child():
            torch.get_num_threads()  # torch's first call on a thread would undo the limits
            for library in get_openmp_libraries():
                stack.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(1)
            if _set_local_mkl_threads:
                stack.callback(_set_local_mkl_threads, _set_local_mkl_threads(1))
        yield
