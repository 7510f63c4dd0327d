"""Calls of ufuncs, and the operators that stand for them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array, is_operand, type_of
from sot.ir.types import BOOL, DTYPES, SCALAR_TYPES, ArrayType, DType, ScalarType, is_supported
from sot.ops import elementwise as ew
from sot.ops.arguments import as_dtype, is_constant, is_number, is_python_number, need_array, need_operand, shape_of
from sot.ops.casts import cast, check_casting, check_fits, element_of
from sot.ops.creation import as_operand, fill
from sot.ops.indexing import assign
from sot.ops.layout import broadcast, broadcast_to, iteration_order
from sot.ops.primitives import Map, Semantics, dtype_of
from sot.ops.purity import has_quiet_loops
from sot.ops.quirks import POWER_LOOP_TAKES_SHORTCUTS
from sot.ops.registry import NotNative, implements
from sot.utils.errors import raises

OPERATORS: dict[Any, ew.Elementwise] = {
    operator.add: ew.ADD, operator.sub: ew.SUBTRACT, operator.mul: ew.MULTIPLY, operator.truediv: ew.DIVIDE,
    operator.floordiv: ew.FLOOR_DIVIDE, operator.mod: ew.REMAINDER, operator.pow: ew.POWER,
    operator.and_: ew.BITWISE_AND, operator.or_: ew.BITWISE_OR, operator.xor: ew.BITWISE_XOR,
    operator.lshift: ew.LEFT_SHIFT, operator.rshift: ew.RIGHT_SHIFT,
    operator.lt: ew.LESS, operator.le: ew.LESS_EQUAL, operator.gt: ew.GREATER, operator.ge: ew.GREATER_EQUAL,
    operator.eq: ew.EQUAL, operator.ne: ew.NOT_EQUAL,
    operator.neg: ew.NEGATIVE, operator.pos: ew.POSITIVE, operator.invert: ew.INVERT, operator.abs: ew.ABSOLUTE,
}  # fmt: skip

_ORDERINGS = (ew.LESS, ew.LESS_EQUAL, ew.GREATER, ew.GREATER_EQUAL)
_COMPARISONS = (*_ORDERINGS, ew.EQUAL, ew.NOT_EQUAL)
_LARGEST_UNROLLED_POWER = 4  # Beyond it, repeated rounding could exceed the allowed error.


def _promotion_key(operand: Operand) -> Any:
    """NumPy treats a Python int, float or complex as weak: it takes on the other operand's precision."""
    kind = type_of(operand)
    return kind.cls if isinstance(kind, ScalarType) and kind.is_python and kind != BOOL else dtype_of(operand)


def _resolve(
    ufunc: np.ufunc, operands: Sequence[Operand], dtype: DType | None = None
) -> tuple[tuple[DType, ...], DType]:
    keys = [_promotion_key(operand) for operand in operands]
    if all(map(is_python_number, operands)):
        keys = [dtype_of(operand) for operand in operands]
    try:
        options: dict[str, Any] = {} if dtype is None else {"signature": (*[None] * len(keys), dtype)}
        *inputs, output = ufunc.resolve_dtypes((*keys, None), **options)
    except TypeError as error:
        raise NotNative(str(error)) from None
    if not all(map(is_supported, (*inputs, output))):
        raise NotNative(f"{ufunc.__name__} would work in an unsupported dtype")
    return tuple(DTYPES[each.char] for each in inputs), DTYPES[output.char]


def emit_map(
    g: Builder,
    function: ew.Elementwise,
    operands: Sequence[Operand],
    inputs: tuple[DType, ...],
    output: DType,
    semantics: Semantics = Semantics.UFUNC,
    alias: str = "",
) -> Value:
    operands = [element_of(g, operand) for operand in operands]
    shape, operands = broadcast(g, operands)
    semantics = Semantics.UFUNC if shape else semantics
    if not function.formula(inputs, not shape):
        # NumPy's integer loops report errors through Python, which a bare call would lose.
        is_safe = inputs[0].kind in "fc" or function.function in (np.gcd, np.lcm)
        if not (is_safe and function.inner_loop(inputs, output)):
            raise NotNative(f"{function.name} has no loop that native code can call")
    narrows = False
    for operand, dtype in zip(operands, inputs, strict=True):
        check_fits(g, operand, dtype)
        narrows |= not is_constant(operand) and ew.conversion_faults(dtype_of(operand), dtype)
    kind = ArrayType.dense(output, shape, iteration_order(operands, len(shape))) if shape else SCALAR_TYPES[output.type]
    return g.value(Map(function, inputs, semantics, narrows, alias), operands, kind)


def apply(
    g: Builder, ufunc: np.ufunc, *arguments: Any, semantics: Semantics = Semantics.UFUNC, alias: str = ""
) -> Value:
    function = ew.lookup(ufunc)
    operands = [as_operand(g, argument) for argument in arguments]
    if function in _COMPARISONS and all(dtype_of(operand).kind in "iu" for operand in operands):
        # A Python int may lie outside the other operand's range, and NumPy still answers.
        operands = [_widen_for_comparison(g, operand) for operand in operands]
    inputs, output = _resolve(ufunc, operands)
    divisor = operands[-1]
    is_binary_power = type(divisor) is int and divisor > 0 and divisor.bit_count() == 1
    if function in (ew.FLOOR_DIVIDE, ew.REMAINDER) and output.kind in "iu" and is_binary_power:
        assert isinstance(divisor, int)
        check_fits(g, divisor, output)
        cheap = (
            (ew.RIGHT_SHIFT, divisor.bit_length() - 1) if function is ew.FLOOR_DIVIDE else (ew.BITWISE_AND, divisor - 1)
        )
        return emit_map(g, cheap[0], [operands[0], cheap[1]], inputs, output, semantics)
    if function is ew.POWER and is_constant(operands[1]):
        cheaper = _small_power(g, operands[0], operands[1], output, semantics)
        if cheaper is not None:
            return cheaper
    elif function is ew.POWER and semantics is Semantics.UFUNC and not any(map(shape_of, operands)):
        raise NotNative("the ufunc takes a square root for an exponent of 0.5, which the C library's pow does not")
    return emit_map(g, function, operands, inputs, output, semantics, alias)


def _widen_for_comparison(g: Builder, operand: Operand) -> Operand:
    is_small = type(operand) is int and 0 <= operand <= 127
    return cast(g, operand, DTYPES["l"]) if is_python_number(operand) and not is_small else operand


def _small_power(g: Builder, base: Operand, exponent: Any, dtype: DType, semantics: Semantics) -> Value | None:
    """The shortcuts that NumPy takes itself, and small whole powers as products."""
    if isinstance(exponent, complex | np.complexfloating) or is_python_number(base):
        return None
    shortcuts = {2: ew.SQUARE, 0.5: ew.SQRT, -1: ew.RECIPROCAL} if dtype.kind == "f" else {2: ew.SQUARE}
    if exponent == 0.5 and not POWER_LOOP_TAKES_SHORTCUTS:
        return None
    if exponent in shortcuts and (semantics is Semantics.UFUNC or (exponent == 2 and dtype.kind == "f")):
        if dtype.kind == "c" and type(exponent) is not int:
            return None
        return emit_map(g, shortcuts[exponent], [cast(g, base, dtype)], (dtype,), dtype)
    if exponent not in range(2, _LARGEST_UNROLLED_POWER + 1) or dtype.kind == "c":
        return None
    base = result = cast(g, base, dtype)
    for _ in range(int(exponent) - 1):
        result = emit_map(g, ew.MULTIPLY, [result, base], (dtype, dtype), dtype, alias="power")
    assert isinstance(result, Value)
    return result


def write_result(g: Builder, out: Any, result: Operand) -> Value:
    target = need_array(out)
    check_casting(dtype_of(result), target.array.dtype)
    assign(g, target, broadcast_to(g, result, target.array.shape))
    return target


def call_ufunc(g: Builder, ufunc: np.ufunc, /, *arguments: Any, out: Any = None, dtype: Any = None) -> Value:
    if ufunc.signature or ufunc.nout != 1 or len(arguments) not in (ufunc.nin, ufunc.nin + (out is None)):
        raise NotNative(f"{ufunc.__name__} is not elementwise with one result")
    if not has_quiet_loops(ufunc):
        raise NotNative(f"{ufunc.__name__} may report errors through Python")
    operands = [as_operand(g, argument) for argument in arguments[: ufunc.nin]]
    out = arguments[ufunc.nin] if len(arguments) > ufunc.nin else out
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if dtype is not None:
        inputs, _ = _resolve(ufunc, operands, as_dtype(dtype))
        operands = [cast(g, operand, each) for operand, each in zip(operands, inputs, strict=True)]
    result = apply(g, ufunc, *operands)
    return result if out is None else write_result(g, out, result)


def _is_numpy_number(candidate: Any) -> bool:
    return is_number(candidate) and not is_python_number(candidate)


def apply_operator(g: Builder, function: Any, *arguments: Any) -> Value:
    has_sequence = any(isinstance(each, tuple | list) for each in arguments)
    is_arithmetic = function in (operator.sub, operator.truediv) and any(map(_is_numpy_number, arguments))
    if has_sequence and not (is_arithmetic or any(map(is_array, arguments))):
        raise NotNative("a NumPy scalar may repeat a sequence")
    operands = [as_operand(g, argument) for argument in arguments]
    elementwise = OPERATORS[function]
    semantics = Semantics.UFUNC if any(map(is_array, operands)) else Semantics.SCALAR
    kinds = [dtype_of(operand).kind for operand in operands]
    if elementwise is ew.POWER and kinds[0] == "b":
        raise NotNative("the dtype of a boolean's power depends on the exponent's value")
    if elementwise is ew.POWER and kinds[0] == "c" and is_array(operands[0]) and _may_be_root_or_inverse(operands[1]):
        raise NotNative("** calls sqrt or reciprocal, whose special values are not power's")
    if elementwise is ew.POWER and is_array(operands[0]) and not (POWER_LOOP_TAKES_SHORTCUTS or shape_of(operands[1])):
        if type(operands[1]) not in (int, float):
            raise NotNative("the result depends on the exponent's value")
        if operands[1] == 0.5 and kinds[0] == "f":
            return apply(g, np.sqrt, operands[0])
    if elementwise in _ORDERINGS and "c" in kinds and semantics is Semantics.SCALAR:
        raise NotNative("complex scalars order NaNs in their own way")
    if type_of(operands[0]) == SCALAR_TYPES[complex] and type_of(operands[-1]) == SCALAR_TYPES[np.float64]:
        raise NotNative("Python's complex handles np.float64 itself, as a float")
    return apply(g, elementwise.function, *operands, semantics=semantics)


def _may_be_root_or_inverse(exponent: Operand) -> bool:
    return is_python_number(exponent) and (not is_constant(exponent) or exponent in (0.5, -1))


def apply_in_place(g: Builder, function: Any, target: Value, other: Any) -> Value:
    if not target.array.writeable:
        raise raises("the array is read-only")
    return write_result(g, target, apply_operator(g, function, target, other))


def common_dtype(*operands: Operand) -> DType:
    examples = [key(0) if isinstance(key, type) else key for key in map(_promotion_key, operands)]
    return as_dtype(np.result_type(*examples))


@implements(np.where)
def where(g: Builder, condition: Any, x: Any, y: Any, /) -> Value:
    operands = [as_operand(g, need_operand(condition)), as_operand(g, x), as_operand(g, y)]
    dtype = common_dtype(*operands[1:])
    result = emit_map(g, ew.WHERE, operands, (DTYPES["?"], dtype, dtype), dtype)
    return result if is_array(result) else fill(g, ArrayType.dense(dtype, ()), result)


@implements(np.result_type)
def result_type(g: Builder, *arrays_and_dtypes: Any) -> DType:
    if not arrays_and_dtypes or any(type(each) is int and not sizes.fits_int64(each) for each in arrays_and_dtypes):
        raise NotNative("there is no argument, or a huge integer")
    return common_dtype(*(each if is_operand(each) else as_dtype(each).type(0) for each in arrays_and_dtypes))
