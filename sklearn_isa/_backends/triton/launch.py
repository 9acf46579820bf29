"""Declares and launches Triton kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
from torch import Tensor


def kernel(function: Callable[..., None]) -> Any:
    """Compile once per value of the ``tl.constexpr`` arguments, without specializing on the others.

    No pointer is then known to be aligned, so loads are not vectorized. Each thread therefore owns
    one column of weights, and a product needs no communication between threads.
    """
    parameters = inspect.signature(function).parameters.values()
    unannotated = [p.name for p in parameters if p.annotation is p.empty]
    return triton.jit(function, do_not_specialize=unannotated)


def launch_kernel(
    function: Any, grid: tuple[int, ...], *arguments: Any, num_warps: int = 4
) -> None:
    """Launch a kernel. Strided input tensors are copied; output tensors must be contiguous."""
    function[grid](
        *(a.contiguous() if isinstance(a, Tensor) else a for a in arguments),
        num_warps=num_warps,
        num_stages=1,
        enable_fp_fusion=True,  # Triton 3.9 warns unless this is stated
    )


def launch_lstm(function: Any, n_programs: int, *arguments: Any, hidden_size: int) -> None:
    """Launch one thread per gate and unit, appending the arguments H and BLOCK."""
    block = max(32, triton.next_power_of_2(hidden_size))
    launch_kernel(function, (n_programs,), *arguments, hidden_size, block, num_warps=block // 8)
