"""Scores HULM's hidden chains, with the numba kernels or the reference implementation."""

import numpy as np
import torch
from torch import Tensor

from sklearn_isa._backends import Backend
from sklearn_isa._backends.numba.backend import NumbaBackend
from sklearn_isa._baselines.hulm.numba_backend import LogPartition
from sklearn_isa._baselines.hulm.reference import compute_log_partition

# Beyond these log odds, a unit's probability is 0 or 1 to float32 precision.
_SATURATED_LOG_ODDS = 20.0
# The kernels compute odds of up to exp(2 * bound + _SATURATED_LOG_ODDS); float32 ends at exp(88).
_MAX_KERNEL_LOG_ODDS = 30.0


def compute_chain_scores(
    input_terms: Tensor, lengths: np.ndarray, offsets: Tensor, coupling: Tensor, backend: Backend
) -> Tensor:
    """Return the (B, K) result of `compute_log_partition`, centered over the classes."""
    with torch.no_grad():
        bound = offsets.abs().max() + 2 * coupling.abs().max()  # a step has two neighbors
    # An input term that saturates a unit in every class adds the same amount to every score.
    input_terms = input_terms.clamp(-bound - _SATURATED_LOG_ODDS, bound + _SATURATED_LOG_ODDS)
    if isinstance(backend, NumbaBackend) and bound <= _MAX_KERNEL_LOG_ODDS:
        log_odds = input_terms, offsets, coupling[None]
        scores = LogPartition.apply(lengths, backend.n_threads, *log_odds)
    else:
        scores = compute_log_partition(input_terms, lengths, offsets, coupling)
    return scores - scores.mean(1, keepdim=True)
