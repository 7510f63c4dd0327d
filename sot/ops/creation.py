"""Functions that make arrays."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array
from sot.ir.sizes import Expr, Size
from sot.ir.types import DTYPES, ArrayType, DType
from sot.ops.arguments import as_dtype, as_sizes, is_python_number, need_array, need_operand, shape_of
from sot.ops.casts import cast, cast_for_store, element_of
from sot.ops.indexing import assign, whole, window
from sot.ops.layout import copy_order
from sot.ops.primitives import Allocate, Count, Fill, Store, dtype_of
from sot.ops.registry import NotNative, implements

_MAX_LITERAL = 256  # elements


def new_type(g: Builder, shape: Any, dtype: DType, order: Any = "C") -> ArrayType:
    dimensions = as_sizes(g, shape)
    bytes_needed: Size = dtype.itemsize
    for size in dimensions:
        g.require(size, "a size is negative")
        if not sizes.fits_int64(bytes_needed * size):
            # Step by step, so that the product never leaves 64 bits.
            g.require(2**31 - size, "the array is too large")
            g.require(2**32 - 1 - bytes_needed, "the array is too large")
        bytes_needed = bytes_needed * (1 if size == 0 else size)  # NumPy limits empty arrays too.
    return ArrayType.dense(dtype, dimensions, copy_order(None, order, len(dimensions)))


def _type_like(g: Builder, model: Any, dtype: Any, order: Any, shape: Any) -> ArrayType:
    kind = need_array(as_array(g, model)).array
    if shape is not None:
        raise NotNative("a model with another shape")
    return ArrayType.dense(as_dtype(dtype, kind.dtype), kind.shape, copy_order(kind, order, kind.rank))


def fill(g: Builder, kind: ArrayType, value: Any) -> Value:
    scalar = element_of(g, need_operand(value))
    if is_array(scalar):
        raise NotNative("the fill value is an array")
    return g.value(Fill(), [cast(g, scalar, kind.dtype)], kind)


@implements(np.empty)
def empty(g: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Value:
    return g.value(Allocate(), [], new_type(g, shape, as_dtype(dtype), order))


@implements(np.ndarray)
def ndarray(g: Builder, shape: Any, dtype: Any = None) -> Value:
    return empty(g, shape, dtype)


@implements(np.zeros)
def zeros(g: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Value:
    return g.value(Allocate(zeroed=True), [], new_type(g, shape, as_dtype(dtype), order))


@implements(np.ones)
def ones(g: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Value:
    return fill(g, new_type(g, shape, as_dtype(dtype), order), 1)


@implements(np.full)
def full(g: Builder, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Value:
    return fill(g, new_type(g, shape, as_dtype(dtype, dtype_of(need_operand(fill_value))), order), fill_value)


@implements(np.empty_like)
def empty_like(g: Builder, prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Value:
    return g.value(Allocate(), [], _type_like(g, prototype, dtype, order, shape))


@implements(np.zeros_like)
def zeros_like(g: Builder, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Value:
    return g.value(Allocate(zeroed=True), [], _type_like(g, a, dtype, order, shape))


@implements(np.ones_like)
def ones_like(g: Builder, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Value:
    return fill(g, _type_like(g, a, dtype, order, shape), 1)


@implements(np.full_like)
def full_like(g: Builder, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Value:
    return fill(g, _type_like(g, a, dtype, order, shape), fill_value)


def count(g: Builder, length: Size) -> Value:
    return g.value(Count(), [], new_type(g, length, DTYPES["l"]))


def _literal_leaves(g: Builder, literal: Any) -> tuple[tuple[int, ...], list[Operand]]:
    """The shape of nested lists, and the arrays or numbers at their ends."""
    if not isinstance(literal, list | tuple):
        return (), [element_of(g, need_operand(literal))]
    parts = [_literal_leaves(g, part) for part in literal]
    leaves = [leaf for _, own in parts for leaf in own]
    if len({shape for shape, _ in parts}) != 1 or len(leaves) > _MAX_LITERAL:
        raise NotNative("the lists are empty, ragged or long")
    return (len(parts), *parts[0][0]), leaves


def _from_literal(g: Builder, literal: Any, dtype: Any, order: Any) -> Value:
    outer, leaves = _literal_leaves(g, literal)
    inner = shape_of(leaves[0])
    if any(len(shape_of(leaf)) != len(inner) for leaf in leaves):
        raise NotNative("the lists are ragged")
    for leaf in leaves:
        for size, wanted in zip(shape_of(leaf), inner, strict=True):
            g.require_equal(size, wanted, "the lists are ragged")
    if any(type(leaf) is int and not sizes.fits_int64(leaf) for leaf in leaves):
        raise NotNative("an integer does not fit 64 bits")
    element = as_dtype(dtype, as_dtype(np.result_type(*dict.fromkeys(map(dtype_of, leaves)))))
    result = empty(g, (*outer, *inner), element, "C" if order in ("K", "A") else order)
    converted = [cast_for_store(g, leaf, element) for leaf in leaves]
    with g.initialising():
        for index, leaf in zip(itertools.product(*map(range, outer)), converted, strict=True):
            if inner:
                assign(g, window(g, result, [*index, *whole(result)[len(outer) :]]), leaf)
            else:
                g.emit(Store(), [result, leaf, *index], None)
    return result


@implements(np.array)
def array(g: Builder, object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K") -> Value:
    if copy is None:
        return as_array(g, object, dtype, order)
    if copy is not True:
        raise NotNative("NumPy raises if it has to copy")
    if not is_array(object):
        return _from_literal(g, object, dtype, order)
    kind = need_array(object).array
    return need_array(cast(g, object, as_dtype(dtype, kind.dtype), copy_order(kind, order, kind.rank)))


@implements(np.asarray, np.asanyarray)
def as_array(g: Builder, a: Any, dtype: Any = None, order: Any = None) -> Value:
    if order not in (None, "K") and not (order == "C" and (not is_array(a) or a.array.is_dense())):
        raise NotNative("whether it copies depends on the layout")
    if is_array(a) and as_dtype(dtype, dtype_of(a)).char == dtype_of(a).char:
        return need_array(a)
    if is_array(a) and as_dtype(dtype) == dtype_of(a):
        raise NotNative("the dtypes are equal but not the same")
    return array(g, a, dtype)


def as_operand(g: Builder, argument: Any) -> Operand:
    """What a ufunc makes of an argument."""
    if type(argument) is int and not sizes.fits_int64(argument) and argument not in range(2**64):
        raise NotNative("an integer does not fit 64 bits")
    return as_array(g, argument) if isinstance(argument, list | tuple) else need_operand(argument)


@implements(np.copy)
def copy(g: Builder, a: Any, order: Any = "K") -> Value:
    return array(g, a, order=order)


@implements("copy")
def copy_method(g: Builder, a: Any, order: Any = "C") -> Operand:
    if order not in ("C", "F", "A", "K"):
        raise NotNative("the order is not supported")
    return array(g, a, order=order) if is_array(a) else need_operand(a)


@implements(np.ascontiguousarray)
def ascontiguousarray(g: Builder, a: Any, dtype: Any = None) -> Value:
    kind = need_array(a).array
    if kind.rank and kind.is_dense():
        return as_array(g, a, dtype)
    if not kind.rank or any(isinstance(size, Expr) or size == 0 for size in kind.shape):
        raise NotNative("whether it copies depends on the sizes")
    return array(g, a, dtype, order="C")


@implements(np.isscalar)
def isscalar(g: Builder, element: Any) -> bool:
    if isinstance(element, list | tuple) or element is None or is_array(element):
        return False
    return isinstance(element, str) or is_python_number(element) or need_operand(element) is element
