"""The chains as numba kernels. They work in odds, not log odds, to avoid exp and log in each step.

A job is one sequence. Gradients are with respect to the log odds, and each job writes its own
rows of them. P is the hidden size, padded to a multiple of `LANES`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sklearn_isa._backends.numba.counters import claim_jobs, is_cancelled
from sklearn_isa._backends.numba.float_parts import get_exponent, get_mantissa
from sklearn_isa._backends.numba.jit import inline_subroutine, kernel, subroutine
from sklearn_isa._backends.numba.simd import LANES, add_to, flush_to_zero, load, store
from sklearn_isa._backends.numba.steps import fill_matrix

# The rows of a thread's (N_SCRATCH_ROWS, P) scratch array, in the forward and backward recursions.
N_SCRATCH_ROWS = 3
_MESSAGE, _MANTISSA, _EXPONENT = range(N_SCRATCH_ROWS)
_NEXT_ON, _ON, _BOTH_ON = range(N_SCRATCH_ROWS)
# A class with a smaller gradient, relative to the largest, would be lost in float32 rounding.
_MIN_RELATIVE_GRADIENT = 1e-8


class Chains(NamedTuple):
    """B sequences, and the exponentials of the arguments of `compute_log_partition`."""

    bounds: np.ndarray  # (B + 1,): sequence i has frames bounds[i] to bounds[i + 1]
    inputs: np.ndarray  # (N, P)
    offsets: np.ndarray  # (K, P)
    coupling: np.ndarray  # (1, P)


@inline_subroutine
def _filter_step(chains: Chains, scratch: np.ndarray, t: int, k: int, j: int) -> Any:
    """Return the odds that the units from ``j`` are on at frame ``t`` in class ``k``.

    Also update the message: the factor by which they multiply the next frame's odds.
    """
    odds = load(chains.inputs, t, j) * load(chains.offsets, k, j) * load(scratch, _MESSAGE, j)
    off = 1 / (1 + odds)
    store(scratch, _MESSAGE, j, off + odds * off * load(chains.coupling, 0, j))
    return odds


@subroutine
def _compute_log_product(scratch: np.ndarray) -> float:
    """Return the log of the product of ``mantissa * 2 ** exponent`` over all units."""
    total = 0.0
    for j in range(0, scratch.shape[1], LANES):
        product, exponent = 1.0, 0.0
        for lane in range(j, j + LANES):
            product *= scratch[_MANTISSA, lane]
            exponent += scratch[_EXPONENT, lane]
        total += math.log(product) + exponent * math.log(2)
    return total


@kernel
def forward(control: np.ndarray, chains: Chains, scratch: np.ndarray, scores: np.ndarray) -> None:
    """Write the (B, K) log partition functions to ``scores``."""
    for job in claim_jobs(control, len(scores)):
        for k in range(scores.shape[1]):
            if is_cancelled(control):
                return
            fill_matrix(scratch[:_EXPONENT], 1.0)
            fill_matrix(scratch[_EXPONENT:], 0.0)
            for t in range(chains.bounds[job], chains.bounds[job + 1]):
                for j in range(0, scratch.shape[1], LANES):
                    odds = _filter_step(chains, scratch, t, k, j)
                    product = load(scratch, _MANTISSA, j) * (1 + odds)
                    store(scratch, _MANTISSA, j, get_mantissa(product))
                    add_to(scratch, _EXPONENT, j, get_exponent(product))
            scores[job, k] = _compute_log_product(scratch)


@kernel
def backward(
    control: np.ndarray,
    chains: Chains,
    scratch: np.ndarray,
    d_scores: np.ndarray,
    tape: np.ndarray,
    d_inputs: np.ndarray,
    d_offsets: np.ndarray,
    d_coupling: np.ndarray,
) -> None:
    """Sum the posterior probabilities of being on and of staying on, weighted by ``d_scores``.

    ``d_scores`` is (B, K), and ``tape`` is (N, P) scratch space. The outputs start at zero:
    ``d_inputs`` (N, P), ``d_offsets`` (B, K, P) and ``d_coupling`` (B, P).
    """
    for job in claim_jobs(control, len(d_scores)):
        start, stop, max_gradient = chains.bounds[job], chains.bounds[job + 1], 0.0
        for d_score in d_scores[job]:
            max_gradient = max(max_gradient, abs(d_score))
        for k in range(d_scores.shape[1]):
            d_score = d_scores[job, k]
            if abs(d_score) <= _MIN_RELATIVE_GRADIENT * max_gradient:
                continue
            if is_cancelled(control):
                return
            # Recomputing the forward recursion keeps the tape at one class's size, and in cache.
            fill_matrix(scratch, 1.0)
            for t in range(start, stop):
                for j in range(0, scratch.shape[1], LANES):
                    store(tape, t, j, _filter_step(chains, scratch, t, k, j))
            fill_matrix(scratch, 0.0)
            for t in range(stop - 1, start - 1, -1):
                for j in range(0, scratch.shape[1], LANES):
                    odds, next_on = load(tape, t, j), load(scratch, _NEXT_ON, j)
                    off = 1 / (1 + odds)
                    filtered_on = odds * off
                    coupled = filtered_on * load(chains.coupling, 0, j)
                    both_on = next_on * flush_to_zero(coupled / (off + coupled))
                    on = flush_to_zero(both_on + (1 - next_on) * filtered_on)
                    store(scratch, _NEXT_ON, j, on)
                    add_to(d_inputs, t, j, d_score * on)
                    add_to(scratch, _ON, j, on)
                    add_to(scratch, _BOTH_ON, j, both_on)
            for j in range(0, scratch.shape[1], LANES):
                store(d_offsets[job], k, j, d_score * load(scratch, _ON, j))
                add_to(d_coupling, job, j, d_score * load(scratch, _BOTH_ON, j))
