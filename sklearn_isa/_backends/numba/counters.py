"""Atomic counters, by which threads claim jobs, wait for each other and are cancelled."""

import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types

from sklearn_isa._backends.numba.jit import inline_subroutine, intrinsic, subroutine

# The entries of the int64 array `control`, which is the first argument of a threaded kernel.
NEXT_JOB, CANCELLED = range(2)
_MAX_SPIN_COUNT = 2**13  # a few milliseconds

# Kernels call it by name, because an address would be invalid in a cached kernel.
if sys.platform == "win32":
    _system_call = ctypes.windll.kernel32.SwitchToThread
else:
    _system_call = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("sklearn_isa_yield", ctypes.cast(_system_call, ctypes.c_void_p).value)
_yield_cpu = types.ExternalFunction("sklearn_isa_yield", types.intc())


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a pointer to ``counters[index]``, given the arguments ``(counters, index)``."""
    counters = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(counters.data, [values[1]])


@intrinsic
def atomic_increment(typing_context: Any, counters: Any, index: Any) -> Any:
    """Return ``counters[index]`` and increment it, with acquire-release ordering."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, values)
        return builder.atomic_rmw("add", pointer, pointer.type.pointee(1), "acq_rel")

    return types.int64(counters, types.intp), emit_code


@intrinsic
def _atomic_load(typing_context: Any, counters: Any, index: Any) -> Any:
    """Return ``counters[index]``, with acquire ordering."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_emit_pointer(context, builder, signature, values), "acquire", 8)

    return types.int64(counters, types.intp), emit_code


@inline_subroutine
def is_cancelled(control: np.ndarray) -> bool:
    return _atomic_load(control, CANCELLED) != 0


@subroutine
def claim_jobs(counters: np.ndarray, n_jobs: int) -> Iterator[int]:
    """Yield the job indices that no other thread has claimed from ``counters[NEXT_JOB]``."""
    job = atomic_increment(counters, NEXT_JOB)
    while job < n_jobs:
        yield job
        job = atomic_increment(counters, NEXT_JOB)


@subroutine
def wait_until_count(counters: np.ndarray, index: int, count: int) -> bool:
    """Spin until ``counters[index] >= count``, yielding the core. Return False on timeout."""
    for _ in range(_MAX_SPIN_COUNT):
        if _atomic_load(counters, index) >= count:
            return True
        _yield_cpu()
    return False
