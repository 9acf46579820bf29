"""Numba types for SIMD vectors of 16 floats, which LLVM maps to the host's vector registers.

All lanes execute the same instructions, so a sequence's result does not depend on its index in a
batch. An auto-vectorized loop does not guarantee that. Loads and stores have no bounds checks.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from sklearn_isa._backends.numba.jit import cgutils, intrinsic

LANES = 16
VECTOR_IR = ir.VectorType(ir.FloatType(), LANES)
INT_VECTOR_IR = ir.VectorType(ir.IntType(32), LANES)

# Minimax fit of (2^f - 1) / f on [-1/2, 1/2], highest power first: relative error 5e-7.
_EXP2_COEFFICIENTS = (0.00133335357, 0.00966624519, 0.0555050022, 0.240223513, 0.693147144)
_MAX_EXPONENT = 30.0  # beyond 2^30 and 2^-30, float32 cannot tell a gate from 0 or 1
# Adding this rounds to an integer n, and leaves the exponent bits of 2^n in the lowest bits.
_ROUNDING_BIAS = 1.5 * 2**23 + 127


class Vector(types.Type):
    """The numba type of `LANES` floats of one dtype."""

    def __init__(self, dtype: Any, llvm_type: Any) -> None:
        super().__init__(name=f"{dtype}x{LANES}")
        self.dtype, self.llvm_type = dtype, llvm_type

    def __reduce__(self) -> str:
        return "vector" if self.dtype == types.float32 else "double_vector"


vector = Vector(types.float32, VECTOR_IR)
double_vector = Vector(types.float64, ir.VectorType(ir.DoubleType(), LANES))
_VECTOR_BY_DTYPE = {vector_type.dtype: vector_type for vector_type in (vector, double_vector)}
_LANE_INDICES = INT_VECTOR_IR(list(range(LANES)))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INT_VECTOR_IR(None))


def _emit_call(builder: Any, name: str, vector_type: Any, return_type: Any, *operands: Any) -> Any:
    """Call the LLVM intrinsic ``name``, whose ``{}`` is replaced by the vector type's suffix."""
    function_type = ir.FunctionType(return_type, [operand.type for operand in operands])
    name = name.format(f"v{LANES}f{32 if vector_type == VECTOR_IR else 64}")
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, operands)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _emit_call(builder, "fmuladd.{}", a.type, a.type, a, b, c)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)  # propagates a NaN in b


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _emit_lane_minimum(builder: Any, x: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = INT_VECTOR_IR([lane ^ distance for lane in range(LANES)])
        x = _emit_minimum(builder, x, builder.shuffle_vector(x, x, partners))
    return x


def _emit_if_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _emit_zero_if_nan(builder: Any, x: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", x, x), x, x.type(None))


def _emit_exp(builder: Any, x: Any, rate: float) -> tuple[Any, Any]:
    """Return p and q such that exp(rate * x) = p + p q, where p is a power of two."""
    rate /= math.log(2)
    x = _emit_maximum(builder, VECTOR_IR(-_MAX_EXPONENT / abs(rate)), x)
    x = _emit_minimum(builder, VECTOR_IR(_MAX_EXPONENT / abs(rate)), x)
    rounded = emit_fma(builder, x, VECTOR_IR(rate), VECTOR_IR(_ROUNDING_BIAS))
    minus_integer = builder.fsub(VECTOR_IR(_ROUNDING_BIAS), rounded)
    fraction = emit_fma(builder, x, VECTOR_IR(rate), minus_integer)
    polynomial = VECTOR_IR(_EXP2_COEFFICIENTS[0])
    for coefficient in _EXP2_COEFFICIENTS[1:]:
        polynomial = emit_fma(builder, polynomial, fraction, VECTOR_IR(coefficient))
    bits = builder.shl(builder.bitcast(rounded, INT_VECTOR_IR), INT_VECTOR_IR(23))
    return builder.bitcast(bits, VECTOR_IR), builder.fmul(polynomial, fraction)


def _emit_tanh(builder: Any, x: Any) -> Any:
    p, q = _emit_exp(builder, x, 2)
    minus_one = emit_fma(builder, p, q, builder.fsub(p, VECTOR_IR(1)))  # exact near 0
    return builder.fdiv(minus_one, builder.fadd(minus_one, VECTOR_IR(2)))


def _emit_sigmoid(builder: Any, x: Any) -> Any:
    p, q = _emit_exp(builder, x, -1)
    plus_one = emit_fma(builder, p, q, builder.fadd(p, VECTOR_IR(1)))
    return builder.fdiv(VECTOR_IR(1), plus_one)


def _emit_flush_to_zero(builder: Any, x: Any) -> Any:
    return builder.fsub(builder.fadd(x, VECTOR_IR(1e-15)), VECTOR_IR(1e-15))


def _emit_lanewise(
    emit: Callable[..., Any], context: Any, builder: Any, signature: Any, values: Any
) -> Any:
    """Emit an operation on vectors, broadcasting each scalar operand to all lanes."""
    result = signature.return_type
    operands = [
        value
        if operand_type == result
        else emit_broadcast(builder, context.cast(builder, value, operand_type, result.dtype))
        for operand_type, value in zip(signature.args, values, strict=True)
    ]
    return emit(builder, *operands)


def _type_lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Return the signature and the code generator of an operation on vectors."""
    result = next((operand for operand in operands if isinstance(operand, Vector)), vector)
    return result(*operands), partial(_emit_lanewise, emit)


def make_unary_op(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: _type_lanewise(emit, a))


def _make_binary_op(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: _type_lanewise(emit, a, b))


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Overload an arithmetic operator for a vector and a vector or a scalar."""

    def infer_type(a: Any, b: Any) -> Any:
        return next((operand for operand in (a, b) if isinstance(operand, Vector)), None)

    type_callable(symbol)(lambda typing_context: infer_type)
    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(symbol, *operands)(partial(_emit_lanewise, emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
broadcast = make_unary_op(lambda builder, a: a)
tanh = make_unary_op(_emit_tanh)
sigmoid = make_unary_op(_emit_sigmoid)
# Rounds values far below 1e-15 to zero, so that a decaying value never becomes denormal and slow.
flush_to_zero = make_unary_op(_emit_flush_to_zero)
maximum = _make_binary_op(_emit_maximum)
minimum = _make_binary_op(_emit_minimum)
lane_minimum = make_unary_op(_emit_lane_minimum)  # the minimum of the lanes, in every lane
absolute = make_unary_op(lambda builder, a: _emit_call(builder, "fabs.{}", a.type, a.type, a))
sqrt = make_unary_op(lambda builder, a: _emit_call(builder, "sqrt.{}", a.type, a.type, a))
zero_if_nan = make_unary_op(_emit_zero_if_nan)
fma = intrinsic(lambda _, a, b, c: _type_lanewise(emit_fma, a, b, c))  # a * b + c
# if_greater(a, b, c, d) is np.where(a > b, c, d).
if_greater = intrinsic(lambda _, a, b, c, d: _type_lanewise(_emit_if_greater, a, b, c, d))


def _make_conversion(source: Vector, target: Vector, emit: Callable[..., Any]) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, values[0], target.llvm_type)

    return intrinsic(lambda _, a: (target(source), emit_code))


widen = _make_conversion(vector, double_vector, ir.IRBuilder.fpext)  # float32 to float64
narrow = _make_conversion(double_vector, vector, ir.IRBuilder.fptrunc)


@intrinsic
def sum_lanes(typing_context: Any, a: Any) -> Any:
    """Return the sum of the lanes, in an unspecified order."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = ir.FloatType()(0)
        call = _emit_call(builder, "vector.reduce.fadd.{}", VECTOR_IR, zero.type, zero, values[0])
        call.fastmath.add("reassoc")
        return call

    return types.float32(vector), emit_code


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a vector pointer to ``matrix[row, column]``, given those three arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    row_start = builder.mul(values[1], builder.extract_value(matrix.strides, 0))
    row = cgutils.pointer_add(builder, matrix.data, row_start)
    vector_type = _VECTOR_BY_DTYPE[signature.args[0].dtype].llvm_type
    return builder.bitcast(builder.gep(row, [values[2]]), vector_type.as_pointer())


def _emit_mask(builder: Any, count: Any) -> Any:
    """Return a mask that selects the first ``count`` lanes."""
    return builder.icmp_signed("<", _LANE_INDICES, emit_broadcast(builder, count))


def _emit_load_masked(builder: Any, pointer: Any, vector_type: Any, count: Any) -> Any:
    operands = pointer, ir.IntType(32)(1), _emit_mask(builder, count), vector_type(None)
    return _emit_call(builder, "masked.load.{}.p0", vector_type, vector_type, *operands)


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return ``matrix[row, column : column + LANES]``."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_pointer(context, builder, signature, values), align=4)

    return _VECTOR_BY_DTYPE[matrix.dtype](matrix, types.intp, types.intp), emit_code


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Set ``matrix[row, column : column + LANES] = value``."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _emit_pointer(context, builder, signature, values), align=4)

    return types.void(matrix, types.intp, types.intp, _VECTOR_BY_DTYPE[matrix.dtype]), emit_code


@intrinsic
def add_to(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Compute ``matrix[row, column : column + LANES] += value``."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, values)
        builder.store(builder.fadd(builder.load(pointer, align=4), values[3]), pointer, align=4)

    return types.void(matrix, types.intp, types.intp, _VECTOR_BY_DTYPE[matrix.dtype]), emit_code


@intrinsic
def load_masked(typing_context: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """Load the first ``count`` lanes. The other lanes are zero."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, values)
        return _emit_load_masked(builder, pointer, VECTOR_IR, values[3])

    return vector(matrix, types.intp, types.intp, types.int32), emit_code


@intrinsic
def store_masked(typing_context: Any, matrix: Any, row: Any, column: Any, n: Any, a: Any) -> Any:
    """Store only the first ``n`` lanes of ``a``."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, values)
        arguments = values[4], pointer, ir.IntType(32)(1), _emit_mask(builder, values[3])
        _emit_call(builder, "masked.store.{}.p0", VECTOR_IR, ir.VoidType(), *arguments)

    return types.void(matrix, types.intp, types.intp, types.int32, vector), emit_code


@intrinsic
def load_strided(typing_context: Any, address: Any, stride: Any, itemsize: Any, count: Any) -> Any:
    """Load ``count`` float32 or float64 values, ``stride`` bytes apart, as a float64 vector.

    Passing the input array by address avoids one compilation for each dtype and memory layout.
    """

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, stride, itemsize, count = values
        out = cgutils.alloca_once(builder, double_vector.llvm_type)

        def emit_load(vector_type: Any) -> Any:
            lanes = cgutils.alloca_once_value(builder, vector_type(None))
            with builder.if_else(builder.icmp_signed("==", stride, itemsize)) as branches:
                with branches[0]:
                    pointer = builder.inttoptr(address, vector_type.as_pointer())
                    builder.store(_emit_load_masked(builder, pointer, vector_type, count), lanes)
                with branches[1], cgutils.for_range(builder, builder.sext(count, stride.type)) as i:
                    location = builder.add(address, builder.mul(i.index, stride))
                    pointer = builder.inttoptr(location, vector_type.element.as_pointer())
                    item = builder.load(pointer, align=1)
                    builder.store(builder.insert_element(builder.load(lanes), item, i.index), lanes)
            return builder.load(lanes)

        with builder.if_else(builder.icmp_signed("==", itemsize, stride.type(4))) as branches:
            with branches[0]:
                builder.store(builder.fpext(emit_load(VECTOR_IR), double_vector.llvm_type), out)
            with branches[1]:
                builder.store(emit_load(double_vector.llvm_type), out)
        return builder.load(out)

    return double_vector(types.intp, types.intp, types.intp, types.int32), emit_code
