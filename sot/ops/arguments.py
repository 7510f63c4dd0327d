"""Reads the arguments of rules as operands, sizes, axes and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array, is_operand, type_of
from sot.ir.sizes import Expr, Size
from sot.ir.types import DTYPES, ArrayType, DType, ScalarType, is_supported
from sot.ops.primitives import Convert, dtype_of
from sot.ops.registry import NotNative
from sot.utils.errors import raises

_MAX_RANK = 64


def is_number(candidate: Any) -> bool:
    return is_operand(candidate) and isinstance(type_of(candidate), ScalarType)


def is_python_number(candidate: Any) -> bool:
    kind = type_of(candidate) if is_operand(candidate) else None
    return isinstance(kind, ScalarType) and kind.is_python


def is_integer(candidate: Any) -> bool:
    return is_number(candidate) and dtype_of(candidate).kind in "iu"


def is_constant(candidate: Any) -> bool:
    return not isinstance(candidate, Value | Expr)


def shape_of(operand: Operand) -> tuple[Size, ...]:
    kind = type_of(operand)
    return kind.shape if isinstance(kind, ArrayType) else ()


def need_array(candidate: Any) -> Value:
    if not is_array(candidate):
        raise NotNative("the argument is not an array")
    assert isinstance(candidate, Value)
    return candidate


def need_operand(candidate: Any) -> Operand:
    if not (is_array(candidate) or is_number(candidate)):
        raise NotNative("the argument is neither an array nor a number")
    operand: Operand = candidate
    return operand


def need_flag(candidate: Any) -> bool:
    if type(candidate) not in (bool, int):
        raise NotNative("an option is not a constant")
    return bool(candidate)


def as_size(g: Builder, candidate: Any) -> Size:
    """What `operator.index` gives."""
    if not (is_integer(candidate) or (is_python_number(candidate) and dtype_of(candidate).kind == "b")):
        raise NotNative("an integer is needed")
    if isinstance(candidate, Expr):
        return candidate
    if not isinstance(candidate, Value):
        if not sizes.fits_int64(int(candidate)):
            raise NotNative("an integer does not fit 64 bits")
        return int(candidate)
    dtype = dtype_of(candidate)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    convert = Convert(dtype, DTYPES["l"])
    if high <= sizes.INT64_MAX:
        return g.integer(convert, [candidate], low, high)
    size = g.integer(convert, [candidate], sizes.INT64_MIN, sizes.INT64_MAX)
    g.require(size, "an integer does not fit 64 bits")
    g.require(sizes.INT64_MAX - size, "an integer does not fit 64 bits")
    return size


def check_rank(rank: int) -> None:
    if rank > _MAX_RANK:
        raise NotNative("there are too many dimensions")


def as_sizes(g: Builder, candidate: Any) -> list[Size]:
    items = candidate if isinstance(candidate, tuple | list) else [candidate]
    if not all(map(is_integer, items)):
        raise NotNative("sizes must be integers")
    check_rank(len(items))
    return [as_size(g, item) for item in items]


def as_axis(g: Builder, candidate: Any, rank: int) -> int:
    (axis,) = as_axes(g, (candidate,), rank)
    return axis


def as_axes(g: Builder, candidate: Any, rank: int) -> tuple[int, ...]:
    if candidate is None:
        return tuple(range(rank))
    if isinstance(candidate, list):
        raise NotNative("only some functions take a list of axes")
    axes = [g.constant(size, "an axis") for size in as_sizes(g, candidate)]
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise NotNative("an axis is out of range or repeated")
    return tuple(axis % rank for axis in axes)


def as_dtype(candidate: Any, default: DType | None = None) -> DType:
    if candidate is None and default is not None:
        return default
    if not (candidate is None or isinstance(candidate, type | str | np.dtype)):
        raise NotNative("the dtype is not a constant")
    try:
        dtype = np.dtype(candidate)
    except (TypeError, ValueError, SyntaxError) as error:
        raise raises(str(error)) from None
    if not is_supported(dtype):
        raise NotNative(f"the dtype {dtype} is not supported")
    return DTYPES[dtype.char]
