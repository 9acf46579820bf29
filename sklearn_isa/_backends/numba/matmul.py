"""Small float32 matrix products, tiled so that the accumulators stay in registers.

BLAS would need a process-wide thread limit, repacks its operands on every call, and rounds a row
differently alone and in a batch. Here each element is one chain of multiply-adds in index order.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types

from sklearn_isa._backends.numba.jit import cgutils, has_avx512, intrinsic, make_library
from sklearn_isa._backends.numba.simd import LANES, VECTOR_IR, emit_broadcast, emit_fma

_MIN_ACCUMULATORS_TO_PREFETCH = 6  # smaller tiles are limited by loads
_INDEX = ir.IntType(64)
_FLOAT_POINTER = ir.FloatType().as_pointer()


class _MatmulEmitter:
    """Emits the body of the LLVM function that `matmul_add` calls. Strides are in floats."""

    def __init__(self, function: Any, n_accumulators: int, tile_rows: int) -> None:
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self.out, self.a, self.b, self.c, prefetch, self.has_c = function.args[:6]
        self.out_stride, self.a_stride, self.a_step, self.b_stride = function.args[6:10]
        self.c_stride, self.prefetch_step, n_rows, self.n_columns, self.depth = function.args[10:]
        self.prefetch = cgutils.alloca_once_value(builder, prefetch)
        self.n_accumulators = n_accumulators

        remainder = builder.srem(n_rows, _INDEX(tile_rows))
        n_tiled_rows = builder.sub(n_rows, remainder)
        self._emit_rows(_INDEX(0), n_tiled_rows, tile_rows)
        for height in range(1, tile_rows):
            with builder.if_then(builder.icmp_signed("==", remainder, _INDEX(height))):
                self._emit_rows(n_tiled_rows, n_rows, height)
        builder.ret_void()

    @contextmanager
    def _emit_loop(self, start: Any, stop: Any, step: int) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, start, stop, _INDEX(step)) as (index, _):
            yield index

    def _emit_rows(self, first_row: Any, stop_row: Any, height: int) -> None:
        """Cover the rows with the widest tiles that fit in registers, then with single vectors."""
        max_width = next(width for width in (4, 2, 1) if width * height <= self.n_accumulators)
        start = _INDEX(0)
        for width in sorted({max_width, 1}, reverse=True):
            remainder = self.builder.srem(self.n_columns, _INDEX(width * LANES))
            stop = self.builder.sub(self.n_columns, remainder)
            with (
                self._emit_loop(start, stop, width * LANES) as column,
                self._emit_loop(first_row, stop_row, height) as row,
            ):
                self._emit_tile(row, column, height, width)
            start = stop

    def _emit_pointer(
        self, data: Any, row: Any, stride: Any, column: Any, vector_index: int
    ) -> Any:
        builder = self.builder
        start = builder.gep(data, [builder.add(builder.mul(row, stride), column)])
        return builder.gep(builder.bitcast(start, VECTOR_IR.as_pointer()), [_INDEX(vector_index)])

    def _emit_tile(self, row: Any, column: Any, height: int, width: int) -> None:
        """Compute ``height`` rows by ``width`` vectors of ``out``, from ``(row, column)``."""
        builder = self.builder
        rows = [builder.add(row, _INDEX(i)) for i in range(height)]
        positions = list(product(range(height), range(width)))
        sums = {cell: cgutils.alloca_once_value(builder, VECTOR_IR(None)) for cell in positions}
        with builder.if_then(self.has_c):
            for i, j in positions:
                c = self._emit_pointer(self.c, rows[i], self.c_stride, column, j)
                builder.store(builder.load(c, align=4), sums[i, j])
        with self._emit_loop(_INDEX(0), self.depth, 1) as k:
            if len(positions) >= _MIN_ACCUMULATORS_TO_PREFETCH:
                self._emit_prefetch()
            b = [
                builder.load(self._emit_pointer(self.b, k, self.b_stride, column, j), align=4)
                for j in range(width)
            ]
            for i in range(height):
                row_offset = builder.mul(rows[i], self.a_stride)
                offset = builder.add(row_offset, builder.mul(k, self.a_step))
                a = emit_broadcast(builder, builder.load(builder.gep(self.a, [offset])))
                for j in range(width):
                    builder.store(emit_fma(builder, a, b[j], builder.load(sums[i, j])), sums[i, j])
        for i, j in positions:
            out = self._emit_pointer(self.out, rows[i], self.out_stride, column, j)
            builder.store(builder.load(sums[i, j]), out, align=4)

    def _emit_prefetch(self) -> None:
        """Prefetch one cache line, and advance the prefetch pointer."""
        builder, flag = self.builder, ir.IntType(32)
        address = builder.load(self.prefetch)
        function_type = ir.FunctionType(ir.VoidType(), [_FLOAT_POINTER, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])  # read, into L2, data
        builder.store(builder.gep(address, [self.prefetch_step]), self.prefetch)


@cache
def _make_matmul_library() -> Any:
    # One vector is one of 32 registers with AVX-512, and two of 16 with AVX2.
    n_accumulators, tile_rows = (24, 8) if has_avx512() else (6, 6)
    module = ir.Module("matmul")
    function = _declare_matmul(module)
    function.attributes.add("noinline")
    function.attributes.add("optsize")  # unrolling its loops only lengthens compilation
    _MatmulEmitter(function, n_accumulators, tile_rows)
    return make_library(module)


def _declare_matmul(module: Any) -> Any:
    argument_types = [_FLOAT_POINTER] * 5 + [ir.IntType(1)] + [_INDEX] * 9
    function_type = ir.FunctionType(ir.VoidType(), argument_types)
    return cgutils.get_or_insert_function(module, function_type, "sklearn_isa_matmul")


def _make_matmul(transpose_a: bool) -> Any:
    """Return an intrinsic that unpacks its arrays and calls the function of `_MatmulEmitter`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        has_c, has_prefetch = (argument != types.none for argument in signature.args[3:])
        out, a, b, c, prefetch = (
            context.make_array(signature.args[i])(context, builder, values[i])
            for i in (0, 1, 2, 3 * has_c, 4 * has_prefetch)  # `out` replaces an argument of None
        )
        (out_stride, _), a_strides, (b_stride, _), (c_stride, _) = (
            [builder.ashr(stride, _INDEX(2)) for stride in cgutils.unpack_tuple(builder, x.strides)]
            for x in (out, a, b, c)
        )
        n_c_rows = builder.extract_value(c.shape, 0) if has_c else _INDEX(0)
        arguments = [x.data for x in (out, a, b, c, prefetch)]
        arguments += builder.icmp_signed("!=", n_c_rows, _INDEX(0)), out_stride
        arguments += reversed(a_strides) if transpose_a else a_strides
        arguments += b_stride, c_stride, _INDEX(LANES * has_prefetch)
        arguments += *cgutils.unpack_tuple(builder, out.shape), builder.extract_value(b.shape, 0)
        context.add_linking_libs([_make_matmul_library()])
        builder.call(_declare_matmul(builder.module), arguments)

    def infer_type(typing_context: Any, out: Any, a: Any, b: Any, c: Any, prefetch: Any) -> Any:
        return types.void(out, a, b, c, prefetch), emit_code

    return intrinsic(infer_type)


# Both take (out, a, b, c, prefetch), without bounds checks. `out` is (M, N), and `b` has K rows.
# These set the size of the product, so `a`, `b` and `c` may have extra columns. N is a multiple of
# LANES, and the rows of `out`, `b` and `c` are contiguous. A `c` that is None or has no rows is
# zero. `prefetch` is None, or an array to prefetch into the CPU cache during the product.
matmul_add = _make_matmul(transpose_a=False)  # out = a @ b + c
transposed_matmul_add = _make_matmul(transpose_a=True)  # out = a.T @ b + c
