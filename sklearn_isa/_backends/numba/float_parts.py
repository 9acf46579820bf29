"""Splits positive floats into ``mantissa * 2 ** exponent``, to keep long products in range."""

from typing import Any

from sklearn_isa._backends.numba.simd import INT_VECTOR_IR, VECTOR_IR, make_unary_op

_FRACTION_BITS = 23
_EXPONENT_BIAS = 127


def _emit_mantissa(builder: Any, x: Any) -> Any:
    fraction = builder.and_(builder.bitcast(x, INT_VECTOR_IR), INT_VECTOR_IR(2**_FRACTION_BITS - 1))
    bits = builder.or_(fraction, INT_VECTOR_IR(_EXPONENT_BIAS << _FRACTION_BITS))
    return builder.bitcast(bits, VECTOR_IR)


def _emit_exponent(builder: Any, x: Any) -> Any:
    biased = builder.lshr(builder.bitcast(x, INT_VECTOR_IR), INT_VECTOR_IR(_FRACTION_BITS))
    return builder.sitofp(builder.sub(biased, INT_VECTOR_IR(_EXPONENT_BIAS)), VECTOR_IR)


get_mantissa = make_unary_op(_emit_mantissa)  # in [1, 2)
get_exponent = make_unary_op(_emit_exponent)
