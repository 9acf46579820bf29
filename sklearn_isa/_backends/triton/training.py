"""Connects the training kernels to autograd."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_isa._backends.triton import training_kernels as kernels
from sklearn_isa._backends.triton.launch import launch_lstm


def _compute_weight_gradient(inputs: Tensor, deltas: Tensor) -> Tensor:
    """Return the (V, K, M) gradient from (V, B, T, K) inputs and (V, B, T, M) deltas."""
    # One product per window: a single product with so small a result would underuse the GPU.
    return (inputs.mT @ deltas).sum(1)


class Recurrence(torch.autograd.Function):
    """Returns the kernel's (V, B, T + 1, width) ``outputs``, which are 0 past ``lengths``."""

    @staticmethod
    def forward(
        ctx: Any, lengths: Tensor, max_length: int, input_terms: Tensor, *weights: Tensor | None
    ) -> Tensor:
        """``weights`` are the kernel's ``recurrent``, ``feedback`` and ``dense_weights``."""
        lengths, is_decoder = lengths.contiguous(), weights[1] is not None
        hidden_size = input_terms.shape[-1] // (4 + is_decoder)
        inputs = [None if tensor is None else tensor.float() for tensor in (input_terms, *weights)]
        shape, width = lengths.shape, 2 * hidden_size + 1 if is_decoder else hidden_size
        outputs = input_terms.new_zeros(*shape, max_length + 1, width, dtype=torch.float32)
        tape = outputs.new_empty(*shape, max_length, 5 * hidden_size)
        arguments = lengths, *inputs, outputs, tape, shape[1], max_length
        launch_lstm(kernels.forward, lengths.numel(), *arguments, hidden_size=hidden_size)
        ctx.save_for_backward(lengths, outputs, tape, *weights)
        return outputs.to(input_terms.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        lengths, outputs, tape, *weights = ctx.saved_tensors
        hidden_size, is_decoder = weights[0].shape[1], weights[1] is not None
        deltas = tape.new_zeros(*tape.shape[:3], (4 + is_decoder) * hidden_size)
        transposed = (None if w is None else w[:, :hidden_size].mT for w in weights)
        arguments = lengths, *transposed, outputs, tape, d_outputs, deltas, *tape.shape[1:3]
        launch_lstm(kernels.backward, lengths.numel(), *arguments, hidden_size=hidden_size)
        products = _compute_weight_gradient(outputs[:, :, :-1], deltas)
        if not is_decoder:
            return None, None, deltas, products, None, None
        hidden = outputs[..., 1:, :hidden_size]
        d_recurrent = products[:, :hidden_size, :-hidden_size]
        d_dense = _compute_weight_gradient(hidden, deltas[..., -hidden_size:])
        return None, None, deltas.sum(2), d_recurrent, products[:, hidden_size:], d_dense
