"""The recurrences of training, with one program per window. Torch computes the other products.

``input_terms`` is the encoder's inputs times their weights, (V, B, T, 4H), or the decoder's code
terms, (V, B, 5H). The decoder's output is linear in its dense layer, so that layer is fed back
instead, through ``feedback`` (V, H + 1, 5H). Neither loop therefore depends on the channel count.
``recurrent`` is (V, H, 4H), and ``dense_weights`` (V, H, H) maps the hidden state to the dense
layer. For an encoder, ``feedback`` and ``dense_weights`` are None.

Row t + 1 of ``outputs`` is the hidden state after step t and, for a decoder, the dense layer and a
one. Row t of ``tape`` is the gate activations and the previous cell state.
"""

# Triton interprets argument annotations as its own types.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from sklearn_isa._backends.triton.launch import kernel
from sklearn_isa._backends.triton.steps import (
    and_scalar,
    load_matrix,
    step_lstm,
    tanh,
    unpad_index,
    vector_matmul,
)


@kernel
def forward(
    lengths,
    input_terms,
    recurrent,
    feedback,
    dense_weights,
    outputs,
    tape,
    n_windows,
    max_length,
    H,
    BLOCK: tl.constexpr,
):
    """Fill ``outputs`` and ``tape`` for each window's ``lengths`` steps."""
    window = tl.program_id(0).to(tl.int64)
    view, count = window // n_windows, tl.load(lengths + window).to(tl.int32)
    units, is_unit = unpad_index(tl.arange(0, BLOCK), H, BLOCK)
    columns, is_gate = unpad_index(tl.arange(0, 4 * BLOCK), H, BLOCK)
    to_gates = load_matrix(recurrent + view * H * 4 * H, 4 * H, H, BLOCK, 4 * BLOCK, BLOCK)
    if feedback is None:
        width = H
        input_terms += window * max_length * 4 * H
    else:
        width = 2 * H + 1
        input_terms += window * 5 * H
        feedback += view * (H + 1) * 5 * H
        dense_to_gates = load_matrix(feedback, 5 * H, H, BLOCK, 4 * BLOCK, BLOCK)
        dense_to_dense = load_matrix(feedback + 4 * H, 5 * H, H, BLOCK, BLOCK, BLOCK)
        to_dense = load_matrix(dense_weights + view * H * H, H, H, BLOCK, BLOCK, BLOCK)
        # The first step has no previous output, so only later steps add the output's bias.
        dense_term = tl.load(input_terms + 4 * H + units, is_unit, 0.0)
        later_dense_term = dense_term + tl.load(feedback + (5 * H + 4) * H + units, is_unit, 0.0)
    term = tl.load(input_terms + columns, is_gate, 0.0)
    if feedback is not None:
        later_term = term + tl.load(feedback + 5 * H * H + columns, is_gate, 0.0)
    outputs += window * (max_length + 1) * width
    tape += window * max_length * 5 * H
    hidden = tl.zeros((BLOCK,), tl.float32)
    cell, dense = hidden, hidden

    while count > 0:  # in a `for` loop, every thread would compute every unit
        count -= 1
        gates = term
        if feedback is None:  # prefetch the next step's term
            input_terms += 4 * H
            term = tl.load(input_terms + columns, and_scalar(count > 0, is_gate), 0.0)
        else:
            gates += vector_matmul(dense, dense_to_gates, 4 * BLOCK, BLOCK)
            dense = dense_term + vector_matmul(dense, dense_to_dense, BLOCK, BLOCK)
            term, dense_term = later_term, later_dense_term
        gates += vector_matmul(hidden, to_gates, 4 * BLOCK, BLOCK)
        tl.store(tape + 4 * H + units, cell, is_unit)
        hidden, cell, activations = step_lstm(gates, cell, BLOCK)
        tl.store(tape + columns, activations, is_gate)
        tape += 5 * H
        outputs += width
        tl.store(outputs + units, hidden, is_unit)
        if feedback is not None:
            dense += vector_matmul(hidden, to_dense, BLOCK, BLOCK)
            dense = tl.where(dense < 0, 0.0, dense)
            tl.store(outputs + H + units, dense, is_unit)
            tl.store(outputs + 2 * H, 1.0)


@triton.jit
def _load_step(tape, outputs, d_outputs, row, H, mask, IS_DECODER: tl.constexpr):
    """Load the saved values and output gradients of step ``row``; zeros if ``row`` is -1."""
    width = 2 * H + 1 if IS_DECODER else H
    tape += row.to(tl.int64) * 5 * H
    next_row = (row.to(tl.int64) + 1) * width
    mask = and_scalar(row >= 0, mask)
    return (
        tl.load(tape, mask, 0.0),
        tl.load(tape + H, mask, 0.0),
        tl.load(tape + 2 * H, mask, 0.0),
        tl.load(tape + 3 * H, mask, 0.0),
        tl.load(tape + 4 * H, mask, 0.0),
        tl.load(d_outputs + next_row, mask, 0.0),
        tl.load(outputs + next_row + H, mask & IS_DECODER, 0.0),
        tl.load(d_outputs + next_row + H, mask & IS_DECODER, 0.0),
    )


@kernel
def backward(
    lengths,
    recurrent,
    feedback,
    dense_weights,
    outputs,
    tape,
    d_outputs,
    deltas,
    n_windows,
    max_length,
    H,
    BLOCK: tl.constexpr,
):
    """Fill ``deltas`` (V, B, T, 4H or 5H): the gradients of the gates, then of the dense layer.

    The three weight matrices are transposed.
    """
    IS_DECODER: tl.constexpr = feedback is not None
    window = tl.program_id(0).to(tl.int64)
    view, count = window // n_windows, tl.load(lengths + window).to(tl.int32)
    units, is_unit = unpad_index(tl.arange(0, BLOCK), H, BLOCK)
    columns, is_gate = unpad_index(tl.arange(0, 4 * BLOCK), H, BLOCK)
    from_gates = load_matrix(recurrent + view * 4 * H * H, H, H, 4 * BLOCK, BLOCK, BLOCK)
    width, n_deltas = H, 4 * H
    if IS_DECODER:
        width, n_deltas = 2 * H + 1, 5 * H
        feedback += view * 5 * H * H
        dense_from_gates = load_matrix(feedback, H, H, 4 * BLOCK, BLOCK, BLOCK)
        dense_from_dense = load_matrix(feedback + 4 * H * H, H, H, BLOCK, BLOCK, BLOCK)
        from_dense = load_matrix(dense_weights + view * H * H, H, H, BLOCK, BLOCK, BLOCK)
    rows = window * (max_length + 1) * width + units
    tapes = tape + window * max_length * 5 * H + units
    states, d_states = outputs + rows, d_outputs + rows
    deltas += (window * max_length + count) * n_deltas

    d_hidden = tl.zeros((BLOCK,), tl.float32)
    d_cell, d_dense = d_hidden, d_hidden
    saved = _load_step(tapes, states, d_states, count - 1, H, is_unit, IS_DECODER)
    for i in range(count):
        input_gate, forget_gate, candidate, output_gate, cell, d_out, dense, d_dense_out = saved
        row = count - 2 - i
        saved = _load_step(tapes, states, d_states, row, H, is_unit, IS_DECODER)
        deltas -= n_deltas
        d_hidden += d_out
        if IS_DECODER:
            d_dense = tl.where(dense > 0, d_dense + d_dense_out, 0.0)
            tl.store(deltas + 4 * H + units, d_dense, is_unit)
            d_hidden += vector_matmul(d_dense, from_dense, BLOCK, BLOCK)
            d_dense = vector_matmul(d_dense, dense_from_dense, BLOCK, BLOCK)

        cell_tanh = tanh(forget_gate * cell + input_gate * candidate)
        d_cell += d_hidden * output_gate * (1 - cell_tanh * cell_tanh)
        even = tl.join(
            d_cell * candidate * input_gate * (1 - input_gate),
            d_cell * input_gate * (1 - candidate * candidate),
        )
        odd = tl.join(
            d_cell * cell * forget_gate * (1 - forget_gate),
            d_hidden * cell_tanh * output_gate * (1 - output_gate),
        )
        d_gates = tl.reshape(tl.permute(tl.join(even, odd), (1, 2, 0)), (4 * BLOCK,))
        tl.store(deltas + columns, d_gates, is_gate)
        d_hidden, d_cell = vector_matmul(d_gates, from_gates, BLOCK, BLOCK), d_cell * forget_gate
        if IS_DECODER:
            d_dense += vector_matmul(d_gates, dense_from_gates, BLOCK, BLOCK)
