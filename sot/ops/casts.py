"""Conversions between dtypes, and between Python numbers, NumPy scalars and arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array, type_of
from sot.ir.sizes import Expr
from sot.ir.types import BOOL, DTYPES, FLOAT, SCALAR_TYPES, ArrayType, DType, ScalarType
from sot.ops import elementwise as ew
from sot.ops.arguments import as_dtype, as_size, is_constant, is_python_number, need_array, need_flag, need_operand
from sot.ops.layout import copy_order, iteration_order
from sot.ops.primitives import Convert, Load, Map, Semantics, dtype_of
from sot.ops.registry import NotNative, implements
from sot.utils.errors import raises

_EXACT_AS_FLOAT = 2**53
_INEXACT = "an integer is too large to be a float exactly"
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def element_of(g: Builder, operand: Operand) -> Operand:
    """The scalar in a 0-d array; anything else as it is."""
    if isinstance(operand, Value) and is_array(operand) and operand.array.rank == 0:
        return g.value(Load(), [operand], SCALAR_TYPES[operand.array.dtype.type])
    return operand


def only_element(g: Builder, operand: Operand) -> Operand:
    if not is_array(operand):
        return operand
    kind = need_array(operand).array
    for size in kind.shape:
        g.require_equal(size, 1, "the array has more than one element")
    return g.value(Load(), [operand, *[0] * kind.rank], SCALAR_TYPES[kind.dtype.type])


def require_exact_as_float(g: Builder, operand: Operand) -> None:
    if isinstance(operand, int) and abs(operand) > _EXACT_AS_FLOAT:
        raise NotNative(_INEXACT)
    if isinstance(operand, Expr):
        for margin in (_EXACT_AS_FLOAT - operand, _EXACT_AS_FLOAT + operand):
            g.require(margin, _INEXACT)


def check_fits(g: Builder, operand: Operand, dtype: DType) -> None:
    """A Python number that NumPy would reject, or warn about, as a `dtype` is left to NumPy."""
    if not is_python_number(operand):
        return
    if dtype.char in "fF":
        require_exact_as_float(g, operand)  # Some of NumPy's functions round it twice, and some once.
    if isinstance(operand, Expr) and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        failure = f"a Python integer does not fit {dtype}"
        if limits.min > sizes.INT64_MIN:
            g.require(operand - limits.min, failure)
        if limits.max < sizes.INT64_MAX:
            g.require(limits.max - operand, failure)
    elif is_constant(operand):
        constant_of(operand, dtype)


def constant_of(number: Any, dtype: DType) -> np.generic:
    try:
        with np.errstate(all="raise", under="ignore"):
            converted: np.generic = dtype.type(number)
            return converted
    except (OverflowError, FloatingPointError, TypeError, ValueError):
        raise NotNative(f"{number!r} does not fit {dtype}") from None


def cast(g: Builder, operand: Operand, dtype: DType, order: Sequence[int] | None = None) -> Operand:
    """An array or NumPy scalar of this dtype. An array is laid out as by a ufunc, or else copied in this `order`."""
    kind = type_of(operand)
    given = dtype_of(operand)
    if given.kind == "c" and dtype.kind not in "cb":
        raise NotNative("NumPy warns when it drops an imaginary part")
    if isinstance(kind, ArrayType):
        if order is None and given.char == dtype.char:
            return operand
        layout = iteration_order([operand], kind.rank) if order is None else order
        return g.value(Convert(given, dtype), [operand], ArrayType.dense(dtype, kind.shape, layout))
    if kind == SCALAR_TYPES[dtype.type]:
        return operand
    check_fits(g, operand, dtype)
    if is_constant(operand):
        return constant_of(operand, dtype)
    return g.value(Convert(given, dtype), [operand], SCALAR_TYPES[dtype.type])


def cast_for_store(g: Builder, operand: Operand, dtype: DType) -> Operand:
    """A scalar is stored through a Python int, which unlike a cast must fit."""
    given = dtype_of(operand)
    if not is_array(operand) and dtype.kind in "iu" and given.kind != "c" and not np.can_cast(given, dtype):
        operand = to_python(g, operand, int)
    return cast(g, operand, dtype)


def _truncate(g: Builder, number: Operand) -> Expr:
    doubles = (DTYPES["d"],) * 2
    magnitude = g.value(Map(ew.ABSOLUTE, doubles[:1], Semantics.PYTHON), [number], FLOAT)
    fits = g.value(Map(ew.LESS, doubles, Semantics.PYTHON), [magnitude, 2.0**63], BOOL)
    g.check(fits, "the float is not a 64-bit integer")
    convert = Convert(dtype_of(number), DTYPES["l"], is_checked=True)
    return g.integer(convert, [number], sizes.INT64_MIN, sizes.INT64_MAX)


def to_python(g: Builder, operand: Operand, cls: type) -> Operand:
    """A scalar as a Python number of this type. Only a real number may become an int or a float."""
    if is_constant(operand):
        try:
            number: Operand = cls(operand)
        except (OverflowError, ValueError) as error:
            raise raises(str(error)) from None
        return number
    if type_of(operand) == ScalarType(cls):
        return operand
    if cls is int and dtype_of(operand).kind == "f":
        return _truncate(g, operand)
    if cls is int:
        return as_size(g, to_python(g, operand, bool) if dtype_of(operand).kind == "b" else operand)
    return g.value(Convert(dtype_of(operand), np.dtype(cls)), [operand], ScalarType(cls))


def truth(g: Builder, operand: Operand) -> Value | bool:
    if isinstance(operand, Expr):
        return g.compare(operand, "!=", 0)
    found = to_python(g, only_element(g, operand), bool)
    assert isinstance(found, Value | bool) and type_of(found) == BOOL
    return found


@implements("item")
def item(g: Builder, a: Any) -> Operand:
    return to_python(g, only_element(g, need_operand(a)), _PYTHON_TYPES[dtype_of(a).kind])


@implements("astype")
def astype(g: Builder, a: Any, dtype: Any, order: Any = "K", *, copy: Any = True) -> Operand:
    wanted = as_dtype(dtype)
    if not is_array(a) and order == "K":
        return cast(g, need_operand(a), wanted)
    kind = need_array(a).array
    if not need_flag(copy) and kind.dtype == wanted:
        if order != "K":
            raise NotNative("whether astype copies depends on the layout")
        return need_array(a)
    return cast(g, a, wanted, copy_order(kind, order, kind.rank))


def _scalar_constructor(dtype: DType) -> None:
    @implements(dtype.type)
    def construct(g: Builder, value: Any = 0, /) -> Operand:
        return cast(g, element_of(g, need_operand(value)), dtype)


for _dtype in DTYPES.values():
    _scalar_constructor(_dtype)


def check_casting(given: DType, wanted: DType) -> None:
    if not np.can_cast(given, wanted, "same_kind"):
        raise raises(f"{given} cannot be cast to {wanted}")
