"""Conversions between dtypes, and between Python numbers, NumPy scalars and arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array, type_of
from sot.ir.sizes import Expr
from sot.ir.types import BOOL, DTYPES, SCALAR_TYPES, ArrayType, DType, ScalarType
from sot.ops.arguments import as_dtype, as_size, is_constant, is_python_number, need_array, need_flag, need_operand
from sot.ops.layout import copy_order
from sot.ops.primitives import Convert, Load, dtype_of
from sot.ops.registry import NotNative, implements
from sot.utils.errors import raises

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


def check_fits(g: Builder, operand: Operand, dtype: DType) -> None:
    """A Python number that NumPy would reject, or warn about, as a `dtype` is left to NumPy."""
    if not is_python_number(operand):
        return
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
    """An array or NumPy scalar of this dtype. With an `order`, an array is copied in any case."""
    kind = type_of(operand)
    given = dtype_of(operand)
    if given.kind == "c" and dtype.kind not in "cb":
        raise NotNative("NumPy warns when it drops an imaginary part")
    if isinstance(kind, ArrayType):
        if order is None and given.char == dtype.char:
            return operand
        layout = copy_order(kind, "K", kind.rank) if order is None else order
        return g.value(Convert(given, dtype), [operand], ArrayType.dense(dtype, kind.shape, layout))
    if kind == SCALAR_TYPES[dtype.type]:
        return operand
    if is_constant(operand):
        return constant_of(operand, dtype)
    check_fits(g, operand, dtype)
    return g.value(Convert(given, dtype), [operand], SCALAR_TYPES[dtype.type])


def cast_for_store(g: Builder, operand: Operand, dtype: DType) -> Operand:
    """A scalar is stored through a Python int, which unlike a cast must fit."""
    if not is_array(operand) and dtype.kind in "iu" and dtype_of(operand).kind in "iu":
        operand = (
            operand if np.can_cast(dtype_of(operand), dtype) and not is_python_number(operand) else _as_int(g, operand)
        )
    return cast(g, operand, dtype)


def _as_int(g: Builder, operand: Any) -> Operand:
    return int(operand) if is_constant(operand) else as_size(g, operand)


def to_python(g: Builder, operand: Operand, cls: type) -> Operand:
    """A scalar as a Python number of a type that is at least as wide in kind."""
    if is_constant(operand):
        number: Operand = cls(operand)
        return number
    if type_of(operand) == ScalarType(cls):
        return operand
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
    if not is_array(a):
        return cast(g, need_operand(a), wanted)
    kind = need_array(a).array
    if not need_flag(copy) and kind.dtype == wanted:
        if order != "K":
            raise NotNative("whether astype copies depends on the layout")
        return need_array(a)
    return cast(g, a, wanted, copy_order(kind, order, kind.rank))


def _scalar_constructor(dtype: DType) -> None:
    @implements(dtype.type)
    def construct(g: Builder, value: Any = 0) -> Operand:
        return cast(g, element_of(g, need_operand(value)), dtype)


for _dtype in DTYPES.values():
    _scalar_constructor(_dtype)


def check_casting(given: DType, wanted: DType) -> None:
    if not np.can_cast(given, wanted, "same_kind"):
        raise raises(f"{given} cannot be cast to {wanted}")
