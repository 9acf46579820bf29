"""Forward and backward passes of the encoder, atomistic head and decoder, for a group of windows.

One thread runs both passes of a group, while its tapes are still in the CPU cache. A tape is a
matrix of activations. It starts with one row of zeros per window, as the initial state. Each step
then appends one row per active window. ``rows`` and ``previous`` are the rows of two consecutive
steps, ``cols`` is the `TapeLayout`, and a ``d_`` prefix denotes the gradient of the loss.
"""

from typing import NamedTuple, Self

import numpy as np

from sklearn_isa._backends.interface import COUNT, FIRST, LAG, LENGTH, START, TAPS
from sklearn_isa._backends.numba import simd, steps
from sklearn_isa._backends.numba.counters import is_cancelled
from sklearn_isa._backends.numba.jit import inline_subroutine, subroutine
from sklearn_isa._backends.numba.layers import Layer
from sklearn_isa._backends.numba.layout import pad_to_lanes, pad_to_odd_vectors
from sklearn_isa._backends.numba.matmul import matmul_add, transposed_matmul_add
from sklearn_isa._backends.numba.simd import LANES, add_to, flush_to_zero, load, store
from sklearn_isa._backends.numba.steps import InputConfig, count_active, fill_matrix

# Weight gradients are accumulated per this many tape rows: an efficient product, still in cache.
_MIN_GRADIENT_ROWS = 64
_HOLISTIC, _ATOMISTIC = range(2)


class TapeLayout(NamedTuple):
    """The column offsets in a row of a tape, whose first 4P columns are the gates.

    The backward pass overwrites the gates with their gradients.
    """

    n_units: int  # P, the padded hidden size
    n_outputs: int  # the padded width of a prediction
    cell: int
    inputs: int  # the previous hidden state, then the inputs and a one, or the previous output
    hidden: int  # followed by a one (encoder) or by the previous output (decoder)
    dense: int  # the ReLU layer between the LSTM and the output, followed by a one
    d_dense: int
    output: int
    d_output: int
    width: int

    @classmethod
    def from_sizes(cls, hidden_size: int, n_outputs: int) -> Self:
        units, outputs = pad_to_lanes(hidden_size), pad_to_lanes(n_outputs)
        inputs = units + pad_to_lanes(n_outputs + 1)
        widths = [4 * units, units, inputs, units + outputs, units + LANES, units, outputs, outputs]
        *offsets, end = np.cumsum(widths).tolist()
        return cls._make([units, outputs, *offsets, pad_to_odd_vectors(end)])


class Subnetwork(NamedTuple):
    """The encoder with the atomistic head, or the decoder."""

    layout: TapeLayout
    gates: Layer
    dense: Layer
    output: Layer


class BatchArrays(NamedTuple):
    """The arrays of a `Batch`, and the kernel's outputs. An unused array is empty."""

    inputs: InputConfig = InputConfig(0, 0, 0, 0.0)
    frames: np.ndarray = np.empty((0, 0), np.float32)
    targets: np.ndarray = np.empty((0, 0), np.float32)
    windows: np.ndarray = np.empty((0, 0, 0), np.int64)
    noise: np.ndarray = np.empty((0, 0, 0, 0), np.float32)
    column_weights: np.ndarray = np.empty((0, 0, 0), np.float32)
    sample_weight: np.ndarray = np.empty((0, 0), np.float32)
    alpha: float = 0.0
    errors: np.ndarray = np.empty((0, 0, 0))  # (V, B, 2), for the two loss terms
    codes: np.ndarray = np.empty((0, 0, 0), np.float32)  # (V, B, P): the last hidden states
    code_gradients: np.ndarray = np.empty((0, 0, 0), np.float32)  # (V, B, P), of an external loss
    decoded: np.ndarray = np.empty((0, 0, 0, 0), np.float32)  # (V, B, T, O)


class WindowGroup(NamedTuple):
    """Windows of one view and one shard that run in lockstep, sorted by descending length."""

    view_index: int  # numba reserves the name "view"
    shard: int
    indices: np.ndarray  # of the windows in the batch
    lengths: np.ndarray
    backward: bool
    is_first_in_shard: bool
    control: np.ndarray


class ThreadBuffers(NamedTuple):
    """One thread's layers, in the order of `WEIGHT_NAMES`, and its encoder and decoder tapes."""

    layers: tuple[Layer, ...]
    layouts: tuple[TapeLayout, TapeLayout]
    tapes: tuple[np.ndarray, np.ndarray]
    scratch: np.ndarray  # (2, SHARD, 7P + n_outputs): a group's codes, and its `carry`
    lengths: np.ndarray  # (SHARD,): backs `WindowGroup.lengths`


@inline_subroutine
def _copy_columns(
    target: np.ndarray, start: int, source: np.ndarray, source_start: int, width: int
) -> None:
    """Copy ``width`` columns of ``source`` to ``target[:, start:]``."""
    for row in range(len(target)):
        for j in range(0, width, LANES):
            store(target, row, start + j, load(source, row, source_start + j))


@inline_subroutine
def _add_columns(
    target: np.ndarray, start: int, source: np.ndarray, source_start: int, width: int
) -> None:
    """Add ``width`` columns of ``source`` to ``target[:, start:]``."""
    for row in range(len(target)):
        for j in range(0, width, LANES):
            add_to(target, row, start + j, load(source, row, source_start + j))


@subroutine
def _write_inputs(
    rows: np.ndarray, column: int, data: BatchArrays, group: WindowGroup, step: int
) -> None:
    """Write each window's inputs at ``step``, with noise and a one, from ``column`` on."""
    for row in range(len(rows)):
        window = data.windows[group.view_index, group.indices[row]]
        step_index, lag, taps = window[FIRST] + step, window[LAG], window[TAPS]
        n_taps = taps if step_index >= (taps - 1) * lag else step_index // lag + 1
        frame, progress = window[START] + step_index, (step_index + 1) / window[LENGTH]
        end = steps.write_step_inputs(
            rows, row, column, data.inputs, data.frames, frame, progress, lag, n_taps, 0
        )
        if len(data.noise):
            noise = data.noise[group.view_index, group.indices[row]]
            for j in range(0, end - column, LANES):
                add_to(rows, row, column + j, simd.load_masked(noise, step, j, end - column - j))
        rows[row, end] = 1.0


@inline_subroutine
def _step_lstm(rows: np.ndarray, previous: np.ndarray, cols: TapeLayout) -> None:
    cells, hidden = rows[:, cols.cell :], rows[:, cols.hidden :]
    steps.step_lstm_cell(rows, previous[:, cols.cell :], cells, hidden, cols.n_units)


@subroutine
def _apply_output_layer(rows: np.ndarray, weights: np.ndarray, cols: TapeLayout) -> None:
    """Apply ReLU to the dense layer in place, and multiply it by the output ``weights``."""
    for row in range(len(rows)):
        for j in range(cols.dense, cols.dense + cols.n_units, LANES):
            store(rows, row, j, simd.maximum(0.0, load(rows, row, j)))
        rows[row, cols.dense + cols.n_units] = 1.0
    matmul_add(rows[:, cols.output : cols.d_output], rows[:, cols.dense :], weights, None, None)


@subroutine
def _compute_loss(
    rows: np.ndarray, cols: TapeLayout, data: BatchArrays, group: WindowGroup, step: int, term: int
) -> None:
    """Add one step's squared errors to ``data.errors``, and write ``d_output`` to the tape.

    The holistic ``term`` (0) predicts the frame at ``step``, and the atomistic one (1) the frames
    after it. The targets are first written to the ``d_output`` columns, with NaN where missing.
    """
    view, target_step, column = group.view_index, step + term, cols.d_output
    column_weights, inputs = data.column_weights[view], data.inputs
    if term == _HOLISTIC:
        inputs = steps.drop_lagged_inputs(inputs)
    for row in range(len(rows)):
        window = data.windows[view, group.indices[row]]
        t, n_taps = window[FIRST] + target_step, min(window[TAPS], window[COUNT] - target_step)
        if n_taps:
            frame, progress = window[START] + t, (t + 1) / window[LENGTH]
            steps.write_step_inputs(
                rows, row, column, inputs, data.targets, frame, progress, -1, n_taps, np.nan
            )
    for row in range(len(rows)):
        index, squared_error = group.indices[row], simd.broadcast(0.0)
        sample_weight = np.float64(data.sample_weight[view, index])
        weight = sample_weight * (1 - data.alpha if term else data.alpha)
        for j in range(0, cols.n_outputs, LANES):
            error = simd.broadcast(0.0)
            if target_step < group.lengths[row]:
                error = load(rows, row, cols.output + j) - load(rows, row, column + j)
                error = simd.zero_if_nan(error)
            count = column_weights.shape[1] - j
            weighted = error * simd.load_masked(column_weights, term, j, count)
            squared_error = simd.fma(error, weighted, squared_error)
            store(rows, row, column + j, weighted * (2 * weight))
        data.errors[view, index, term] += sample_weight * simd.sum_lanes(squared_error)


@subroutine
def _run_encoder(
    encoder: Subnetwork, tape: np.ndarray, data: BatchArrays, group: WindowGroup
) -> None:
    """Run the encoder and, if it has weights, the atomistic head. Write ``data.codes``."""
    cols, view, lengths = encoder.layout, group.view_index, group.lengths
    previous, offset = tape[: len(lengths)], len(lengths)
    fill_matrix(previous, 0.0)
    for step in range(lengths[0]):
        if is_cancelled(group.control):
            return
        rows = tape[offset : offset + count_active(lengths, step)]
        _copy_columns(rows, cols.inputs, previous, cols.hidden, cols.n_units)
        _write_inputs(rows, cols.inputs + cols.n_units, data, group, step)
        first_row = 0 if step else cols.n_units  # the initial hidden state is zero
        inputs = rows[:, cols.inputs + first_row :]
        gates, next_rows = encoder.gates.weights[first_row:], tape[offset + len(rows) :]
        matmul_add(rows[:, : cols.cell], inputs, gates, None, next_rows)
        _step_lstm(rows, previous, cols)
        if len(encoder.dense.weights):
            for row in range(len(rows)):
                rows[row, cols.hidden + cols.n_units] = 1.0
            dense = rows[:, cols.dense : cols.dense + cols.n_units]
            matmul_add(dense, rows[:, cols.hidden :], encoder.dense.weights, None, None)
            _apply_output_layer(rows, encoder.output.weights, cols)
            _compute_loss(rows, cols, data, group, step, _ATOMISTIC)
        for row in range(count_active(lengths, step + 1), len(rows)):
            code = data.codes[view, group.indices[row] :][:1]
            _copy_columns(code, 0, rows[row:], cols.hidden, cols.n_units)
        # Without a backward pass, the tape alternates between two blocks of rows.
        previous, offset = rows, offset + len(rows) if group.backward else len(lengths) * (step % 2)


@subroutine
def _run_decoder(
    decoder: Subnetwork, tape: np.ndarray, terms: np.ndarray, data: BatchArrays, group: WindowGroup
) -> None:
    """Run the decoder, and write either ``data.decoded`` or the holistic loss.

    ``terms`` is (n_windows, 5P): what the code adds to the gates and to the dense layer.
    """
    cols, view, lengths = decoder.layout, group.view_index, group.lengths
    n_units = cols.n_units
    previous, offset = tape[: len(lengths)], len(lengths)
    fill_matrix(previous, 0.0)
    for step in range(lengths[0]):
        if is_cancelled(group.control):
            return
        rows = tape[offset : offset + count_active(lengths, step)]
        _copy_columns(rows, cols.inputs, previous, cols.hidden, n_units)
        _copy_columns(rows, cols.inputs + n_units, previous, cols.output, cols.n_outputs)
        first_row = 0 if step else len(decoder.gates.weights)
        gates, next_rows = decoder.gates.weights[first_row:], tape[offset + len(rows) :]
        matmul_add(rows[:, : cols.cell], rows[:, cols.inputs :], gates, terms, next_rows)
        _step_lstm(rows, previous, cols)
        _copy_columns(rows, cols.hidden + n_units, previous, cols.output, cols.n_outputs)
        dense, bias = rows[:, cols.dense : cols.dense + n_units], terms[:, 4 * n_units :]
        matmul_add(dense, rows[:, cols.hidden :], decoder.dense.weights, bias, None)
        _apply_output_layer(rows, decoder.output.weights, cols)
        if len(data.decoded):
            for row in range(len(rows)):
                out = data.decoded[view, group.indices[row]]
                for j in range(0, cols.n_outputs, LANES):
                    output = load(rows, row, cols.output + j)
                    simd.store_masked(out, step, j, out.shape[1] - j, output)
        else:
            _compute_loss(rows, cols, data, group, step, _HOLISTIC)
        previous, offset = rows, offset + len(rows) if group.backward else len(lengths) * (step % 2)


@inline_subroutine
def _add_gradient(
    layer: Layer, group: WindowGroup, inputs: np.ndarray, d_outputs: np.ndarray, reset: bool
) -> None:
    """Add ``inputs.T @ d_outputs`` to the shard's gradient.

    ``reset`` marks a group's first call, which overwrites the gradient in a shard's first group.
    """
    gradient = layer.gradients[group.view_index, group.shard]
    previous = gradient[: 0 if reset and group.is_first_in_shard else len(gradient)]
    transposed_matmul_add(gradient, inputs, d_outputs, previous, None)


@subroutine
def _add_weight_gradients(
    network: Subnetwork, group: WindowGroup, rows: np.ndarray, reset: bool
) -> None:
    """Accumulate the weight gradients of each layer from some ``rows`` of the tape."""
    cols, gates, dense, output = network
    _add_gradient(gates, group, rows[:, cols.inputs :], rows, reset)
    if len(dense.weights):
        _add_gradient(dense, group, rows[:, cols.hidden :], rows[:, cols.d_dense :], reset)
        _add_gradient(output, group, rows[:, cols.dense :], rows[:, cols.d_output :], reset)


@subroutine
def _backpropagate_cell(
    rows: np.ndarray, previous: np.ndarray, carry: np.ndarray, cols: TapeLayout
) -> None:
    """Overwrite the gates with the gradients of their pre-activations.

    ``carry`` starts with P columns of ``d_cell``, which is updated, and P of ``d_hidden``.
    """
    n_units = cols.n_units
    for row in range(len(rows)):
        for j in range(0, n_units, LANES):
            input_gate, forget_gate = load(rows, row, j), load(rows, row, n_units + j)
            candidate = load(rows, row, 2 * n_units + j)
            output_gate = load(rows, row, 3 * n_units + j)
            cell_tanh = load(rows, row, cols.hidden + j) / output_gate  # a gate is never 0
            # A sigmoid s has the derivative s (1 - s), and a tanh t has 1 - t^2.
            d_cell_tanh = flush_to_zero(load(carry, row, n_units + j)) * output_gate
            d_cell = load(carry, row, j) + d_cell_tanh * (1.0 - cell_tanh * cell_tanh)
            d_cell = flush_to_zero(d_cell)
            d_candidate, d_previous = d_cell * input_gate, d_cell * forget_gate
            previous_cell = load(previous, row, cols.cell + j)
            store(rows, row, j, d_candidate * candidate * (1.0 - input_gate))
            store(rows, row, n_units + j, d_previous * previous_cell * (1.0 - forget_gate))
            store(rows, row, 2 * n_units + j, d_candidate * (1.0 - candidate * candidate))
            store(rows, row, 3 * n_units + j, d_cell_tanh * cell_tanh * (1.0 - output_gate))
            store(carry, row, j, d_previous)


@subroutine
def _backpropagate_time(
    network: Subnetwork, tape: np.ndarray, carry: np.ndarray, group: WindowGroup, is_decoder: bool
) -> None:
    """Run backpropagation through time on a tape, and accumulate the weight gradients.

    ``carry`` has a row per window. Its columns are the gradients of the cell state (P), of the
    hidden state (P) and, in the decoder, of the previous output and of the code terms (5P).
    """
    cols, lengths, n_units = network.layout, group.lengths, network.layout.n_units
    terms_start = 2 * n_units + cols.n_outputs * is_decoder
    offset = pending_end = end = len(lengths) + lengths.sum()
    for step in range(lengths[0] - 1, -1, -1):
        if is_cancelled(group.control):
            return
        count = count_active(lengths, step)
        offset -= count
        rows, d_inputs = tape[offset : offset + count], carry[:count, n_units:terms_start]
        if len(network.dense.weights):
            if is_decoder:
                _add_columns(rows, cols.d_output, d_inputs, n_units, cols.n_outputs)
                fill_matrix(d_inputs[:, n_units:], 0.0)
            d_dense = rows[:, cols.d_dense : cols.output]
            matmul_add(d_dense, rows[:, cols.d_output :], network.output.transposed, None, None)
            for row in range(count):
                for j in range(0, n_units, LANES):
                    dense = load(rows, row, cols.dense + j)
                    store(d_dense, row, j, simd.if_greater(dense, 0.0, load(d_dense, row, j), 0.0))
            matmul_add(d_inputs, d_dense, network.dense.transposed, d_inputs, None)
        previous = tape[offset - count_active(lengths, step - 1) :]
        _backpropagate_cell(rows, previous, carry, cols)
        if step:
            fill_matrix(d_inputs[:, :n_units], 0.0)
            matmul_add(d_inputs, rows, network.gates.transposed, d_inputs, previous)
        if is_decoder:
            _add_columns(carry[:count], terms_start, rows, 0, 4 * n_units)
            _add_columns(carry[:count], terms_start + 4 * n_units, rows, cols.d_dense, n_units)
        if step and pending_end - offset >= _MIN_GRADIENT_ROWS:
            _add_weight_gradients(network, group, tape[offset:pending_end], pending_end == end)
            pending_end = offset
    _add_weight_gradients(network, group, tape[offset:pending_end], pending_end == end)


@inline_subroutine
def run_group(buffers: ThreadBuffers, data: BatchArrays, group: WindowGroup) -> None:
    """Run the forward pass of the layers that have weights, and the backward pass if requested."""
    layers, layouts, tapes, scratch, _ = buffers
    encoder = Subnetwork(layouts[0], layers[0], layers[1], layers[2])
    code, decoder = layers[3], Subnetwork(layouts[1], layers[4], layers[5], layers[6])
    view, indices, n_units = group.view_index, group.indices, encoder.layout.n_units
    codes, carry = scratch[0, : len(indices)], scratch[1, : len(indices)]
    if len(encoder.gates.weights):
        _run_encoder(encoder, tapes[0], data, group)
    if len(code.weights):
        for row in range(len(indices)):
            _copy_columns(codes[row : row + 1], 0, data.codes[view, indices[row] :], 0, n_units)
            codes[row, n_units] = 1.0
        matmul_add(carry[:, : 5 * n_units], codes, code.weights, None, None)
        _run_decoder(decoder, tapes[1], carry, data, group)
    if not group.backward:
        return
    fill_matrix(carry, 0.0)
    if len(code.weights):
        _backpropagate_time(decoder, tapes[1], carry, group, True)
        d_terms = carry[:, 2 * n_units + decoder.layout.n_outputs :]
        _add_gradient(code, group, codes, d_terms, True)
        matmul_add(carry[:, n_units : 2 * n_units], d_terms, code.transposed, None, None)
        fill_matrix(carry[:, :n_units], 0.0)
    for row in range(len(indices) if len(data.code_gradients) else 0):
        d_code = data.code_gradients[view, indices[row] :]
        _copy_columns(carry[row : row + 1], n_units, d_code, 0, n_units)
    _backpropagate_time(encoder, tapes[0], carry, group, False)
