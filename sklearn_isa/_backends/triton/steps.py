"""One LSTM step of one sequence, for kernels in which a program runs the whole time loop.

Products are plain float32 sums, so they never use TF32, and sequences are independent. Each block
of H hidden units is padded to ``BLOCK`` with zero weights, so the padding stays zero.
"""

# Triton interprets argument annotations as its own types.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

import triton
import triton.language as tl

_MAX_REGISTER_UNITS = tl.constexpr(64)  # the weights of more units do not fit in registers


@triton.jit
def unpad_index(indices, H, BLOCK: tl.constexpr):
    """Return the memory offsets of padded indices, and a mask that is False for the padding."""
    return indices // BLOCK * H + indices % BLOCK, indices % BLOCK < H


@triton.jit
def and_scalar(condition, mask):
    """Return ``condition & mask`` for a scalar condition; the interpreter's ``&`` fails on it."""
    return tl.where(condition, mask, False)


@triton.jit
def _load_tile(matrix, rows, COLUMNS: tl.constexpr, BLOCK: tl.constexpr):
    """Load padded ``rows`` of a matrix that is given as ``(pointer, stride, H)``."""
    pointer, stride, H = matrix
    row, is_row = unpad_index(rows, H, BLOCK)
    column, is_column = unpad_index(tl.arange(0, COLUMNS), H, BLOCK)
    mask = is_row[:, None] & is_column[None, :]
    return tl.load(pointer + row[:, None] * stride + column[None, :], mask, 0.0)


@triton.jit
def load_matrix(pointer, stride, H, ROWS: tl.constexpr, COLUMNS: tl.constexpr, BLOCK: tl.constexpr):
    """Return the ``matrix`` for `vector_matmul`: its values if they fit in registers.

    Otherwise return its pointer, stride and size, to be loaded in every product.
    """
    if BLOCK <= _MAX_REGISTER_UNITS:
        matrix = _load_tile((pointer, stride, H), tl.arange(0, ROWS), COLUMNS, BLOCK)
    else:
        matrix = (pointer, stride, H)
    return matrix


@triton.jit
def vector_matmul(vector, matrix, COLUMNS: tl.constexpr, BLOCK: tl.constexpr):
    """Return ``vector @ matrix``, of length COLUMNS."""
    if BLOCK <= _MAX_REGISTER_UNITS:
        products = vector[:, None] * matrix
    else:
        ROWS: tl.constexpr = 64 * BLOCK // COLUMNS
        CHUNKS: tl.constexpr = vector.shape[0] // ROWS
        chunks = tl.reshape(vector, (CHUNKS, ROWS))
        products = tl.zeros((ROWS, COLUMNS), tl.float32)
        for chunk_index in range(CHUNKS):
            # Registers cannot be sliced.
            chunk = tl.sum(tl.where(tl.arange(0, CHUNKS)[:, None] == chunk_index, chunks, 0.0), 0)
            rows = chunk_index * ROWS + tl.arange(0, ROWS)
            products += chunk[:, None] * _load_tile(matrix, rows, COLUMNS, BLOCK)
    return tl.sum(products, 0)


@triton.jit
def tanh(x):
    decay, square = tl.exp(-2 * tl.abs(x)), tl.minimum(tl.abs(x), 1.0) * tl.minimum(tl.abs(x), 1.0)
    # Near zero, 1 - decay cancels.
    series = 1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(square < 0.09, x * series, tl.where(x < 0, decay - 1, 1 - decay) / (1 + decay))


@triton.jit
def step_lstm(gates, cell, BLOCK: tl.constexpr):
    """Return the next hidden state, cell state and gate activations from pre-activations."""
    decay = tl.exp(-tl.abs(gates))
    sigmoid = tl.where(gates < 0, decay, 1.0) / (1 + decay)
    activations = tl.where(tl.arange(0, 4 * BLOCK) // BLOCK == 2, tanh(gates), sigmoid)
    even, odd = tl.split(tl.permute(tl.reshape(activations, (2, 2, BLOCK)), (2, 0, 1)))
    input_gate, candidate = tl.split(even)
    forget_gate, output_gate = tl.split(odd)
    cell = forget_gate * cell + input_gate * candidate
    return output_gate * tanh(cell), cell, activations
