"""The reference implementation of the chains: plain torch in log odds, for any device and dtype."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus
from torch.utils.checkpoint import checkpoint

from sklearn_isa._backends.torch_utils import to_device
from sklearn_isa._input.ragged import compute_offsets, compute_step_indices

# Gradient checkpointing stores one state per chunk of this many steps, and recomputes the rest.
_CHUNK_STEPS = 32


def compute_log_partition(
    input_terms: Tensor, lengths: np.ndarray, offsets: Tensor, coupling: Tensor
) -> Tensor:
    """Return the float64 (B, K) log of the sum of exp(energy) over all paths of H binary units.

    In class k, a unit that is on at step t adds ``input_terms[t] + offsets[k]`` to the
    energy, plus ``coupling`` if it was also on at step t - 1. These have shapes (N, H), (K, H) and
    (H,). The N frames are those of B concatenated sequences with the given ``lengths``.
    """
    # Reorder the frames by time step, longest sequence first, as in a PackedSequence.
    rank = np.argsort(np.argsort(-lengths, kind="stable"))
    n_active = len(lengths) - np.bincount(lengths).cumsum()[:-1]
    indices = compute_offsets(n_active)[compute_step_indices(lengths)] + rank.repeat(lengths)
    packed = torch.empty_like(input_terms)
    packed = packed.index_copy(0, to_device(indices, input_terms.device), input_terms)
    steps = packed.split(n_active.tolist())
    scores = input_terms.new_zeros(len(lengths), len(offsets), dtype=torch.float64)
    message = input_terms.new_zeros(len(lengths), 1, 1)
    for first in range(0, len(steps), _CHUNK_STEPS):
        arguments = scores, message, offsets, coupling, *steps[first : first + _CHUNK_STEPS]
        if torch.is_grad_enabled():
            scores, message = checkpoint(
                _run_forward_steps, *arguments, use_reentrant=False, preserve_rng_state=False
            )
        else:
            scores, message = _run_forward_steps(*arguments)
    return scores[to_device(rank, input_terms.device)]


def _run_forward_steps(
    scores: Tensor, message: Tensor, offsets: Tensor, coupling: Tensor, *steps: Tensor
) -> tuple[Tensor, Tensor]:
    """Run the forward algorithm on (n_active, H) input terms, updating the (B, K) ``scores``.

    ``message`` (n_active, K, H) is what the previous steps add to each unit's log odds.
    """
    for input_term in steps:
        log_odds = input_term[:, None] + offsets + message[: len(input_term)]
        log_total = softplus(log_odds)
        message = softplus(log_odds + coupling) - log_total
        n_finished = len(scores) - len(input_term)
        scores = scores + pad(log_total.sum(2, dtype=scores.dtype), (0, 0, 0, n_finished))
    return scores, message
