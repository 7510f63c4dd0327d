"""Shapes, and the views that rearrange axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array, type_of
from sot.ir.sizes import Size
from sot.ir.types import SCALAR_TYPES, ArrayType, DType
from sot.ops import elementwise as ew
from sot.ops.arguments import (
    as_axes,
    as_axis,
    as_sizes,
    is_constant,
    is_python_number,
    need_array,
    need_operand,
    shape_of,
)
from sot.ops.creation import array, as_array, as_operand, empty
from sot.ops.indexing import Span, assign, whole, window
from sot.ops.layout import broadcast_to, stretch
from sot.ops.primitives import Map, Reinterpret, Semantics, Transpose, dtype_of
from sot.ops.registry import NotNative, attribute, implements


@attribute("shape")
@implements(np.shape)
def shape(g: Builder, a: Any) -> tuple[Size, ...]:
    return shape_of(as_operand(g, a))


@attribute("ndim")
@implements(np.ndim)
def ndim(g: Builder, a: Any) -> int:
    return len(shape(g, a))


@attribute("size")
@implements(np.size)
def size(g: Builder, a: Any, axis: Any = None) -> Size:
    extents = shape(g, a)
    return sizes.product(extents) if axis is None else extents[as_axis(g, axis, len(extents))]


@attribute("dtype")
def dtype(g: Builder, a: Operand) -> DType:
    return dtype_of(a)


@attribute("itemsize")
def itemsize(g: Builder, a: Operand) -> int:
    return dtype_of(a).itemsize


@attribute("nbytes")
def nbytes(g: Builder, a: Operand) -> Size:
    return size(g, a) * itemsize(g, a)


def _part(g: Builder, a: Any, name: str) -> Operand:
    given = dtype_of(need_operand(a))
    if is_constant(a):
        constant: Operand = getattr(a, name)
        return constant
    if given.kind != "c":
        if name == "imag" or type_of(a) == SCALAR_TYPES[bool]:
            raise NotNative("the part is a new object")
        return need_operand(a)
    part = np.finfo(given).dtype
    if is_array(a):
        return g.value(Reinterpret(name, part.itemsize * (name == "imag")), [a], replace(a.array, dtype=part))
    function = ew.REAL_PART if name == "real" else ew.IMAG_PART
    return g.value(
        Map(function, (given,), Semantics.SCALAR), [a], SCALAR_TYPES[float if is_python_number(a) else part.type]
    )


@attribute("real")
@implements(np.real)
def real(g: Builder, val: Any) -> Operand:
    return _part(g, val, "real")


@attribute("imag")
@implements(np.imag)
def imag(g: Builder, val: Any) -> Operand:
    return _part(g, val, "imag")


def permute(g: Builder, a: Value, permutation: Sequence[int]) -> Value:
    kind = a.array
    new_shape, strides = (tuple(each[axis] for axis in permutation) for each in (kind.shape, kind.strides))
    return g.value(Transpose(tuple(permutation)), [a], replace(kind, shape=new_shape, strides=strides))


@implements(np.transpose)
def transpose(g: Builder, a: Any, axes: Any = None) -> Value:
    rank = need_array(a).array.rank
    permutation = range(rank)[::-1] if axes is None else as_axes(g, tuple(as_sizes(g, axes)), rank)
    if len(permutation) != rank:
        raise NotNative("the axes do not match the array")
    return permute(g, a, permutation)


@attribute("T")
def transposed(g: Builder, a: Operand) -> Operand:
    return transpose(g, a) if is_array(a) else a


@implements("transpose")
def transpose_method(g: Builder, a: Any, *axes: Any) -> Value:
    return transpose(g, a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, "swapaxes")
def swapaxes(g: Builder, a: Any, axis1: Any, axis2: Any, /) -> Value:
    permutation = list(range(need_array(a).array.rank))
    first, second = (as_axis(g, axis, len(permutation)) for axis in (axis1, axis2))
    permutation[first], permutation[second] = second, first
    return permute(g, a, permutation)


@implements(np.expand_dims)
def expand_dims(g: Builder, a: Any, axis: Any) -> Value:
    items = whole(need_array(a))
    added = tuple(as_sizes(g, axis))
    for place in sorted(as_axes(g, added, len(items) + len(added))):
        items.insert(place, None)
    return window(g, a, items)


@implements(np.squeeze, "squeeze")
def squeeze(g: Builder, a: Any, axis: Any = None) -> Value:
    own = need_array(a).array.shape
    is_one = {each: g.decide_equal(own[each], 1) for each in as_axes(g, axis, len(own))}
    if None in is_one.values() or (axis is not None and not all(is_one.values())):
        raise NotNative("a size may not be 1")
    if not any(is_one.values()):
        return need_array(a)
    return window(g, a, [0 if is_one.get(each) else item for each, item in enumerate(whole(a))])


@implements(np.flip)
def flip(g: Builder, m: Any, axis: Any = None) -> Value:
    own = need_array(m).array.shape
    if not own:
        raise NotNative("flipping a 0-d array gives a scalar")
    flipped = as_axes(g, axis, len(own))
    return window(g, m, [Span(n - 1, n, -1) if each in flipped else Span(0, n) for each, n in enumerate(own)])


@implements(np.broadcast_to)
def broadcast_view(g: Builder, array: Any, shape: Any) -> Value:
    wanted = as_sizes(g, shape)
    for each in wanted:
        g.require(each, "a size is negative")
    return stretch(g, need_array(broadcast_to(g, as_array(g, array), wanted)), wanted)


def _complete_shape(g: Builder, total: Size, wanted: list[Size]) -> list[Size]:
    if wanted.count(-1) == 1:
        known = sizes.product(each for each in wanted if each != -1)
        if not all(each == -1 or g.can_expect(each - 1) for each in wanted):
            raise NotNative("the missing size is ambiguous")
        missing = sizes.exact_quotient(total, known)
        if missing is None:
            missing = total // g.constant(known, "a size next to -1")
        wanted = [missing if each == -1 else each for each in wanted]
    if not all(g.can_expect(each) for each in wanted):
        raise NotNative("a size may be negative")
    g.require_equal(sizes.product(wanted), total, "the new shape has another size")
    return wanted


def _strides_without_copying(g: Builder, kind: ArrayType, wanted: list[Size]) -> tuple[Size, ...] | None:
    """There are some if each new axis lies within one evenly spaced run of the old ones."""
    if not all(size == 1 or g.can_assume(size - 2) for size in (*kind.shape, *wanted)):
        raise NotNative("whether reshape copies depends on the sizes")
    runs: list[tuple[Size, Size]] = []  # Of (length, stride), the innermost last.
    for size, stride in ((size, stride) for size, stride in zip(kind.shape, kind.strides, strict=True) if size != 1):
        joins = bool(runs) and _are_equal(g, runs[-1][1], size * stride)
        runs.append((runs.pop()[0] * size if joins else size, stride))
    strides: list[Size] = []
    covered: Size = 1
    for size in reversed(wanted):
        if size != 1 and _are_equal(g, covered, runs[-1][0]):
            covered = 1
            runs.pop()
        strides.insert(0, runs[-1][1] * covered)
        covered *= size
    return tuple(strides) if len(runs) == 1 else None


def _are_equal(g: Builder, first: Size, second: Size) -> bool:
    if (equal := g.decide_equal(first, second)) is None and g.host.failed_guesses():
        raise NotNative("whether reshape copies depends on the strides")
    if equal is None:
        g.check(g.compare(first, "!=", second), "two sizes happen to be equal", speculative=True)
    return bool(equal)


@implements(np.reshape)
def reshape(g: Builder, a: Any, /, shape: Any) -> Value:
    kind = need_array(a).array
    wanted = _complete_shape(g, kind.size, as_sizes(g, shape))
    if [each for each in wanted if each != 1] == [each for each in kind.shape if each != 1]:
        trimmed = window(g, a, [0 if each == 1 else Span(0, each) for each in kind.shape])
        return window(g, trimmed, [None if each == 1 else Span(0, each) for each in wanted])
    dense = ArrayType.dense(kind.dtype, wanted)
    strides = dense.strides if kind.is_dense() else _strides_without_copying(g, kind, wanted)
    if strides is None:
        return g.value(Reinterpret(), [array(g, a, order="C")], dense)
    return g.value(Reinterpret(), [a], replace(dense, strides=strides, writeable=kind.writeable))


@implements("reshape")
def reshape_method(g: Builder, a: Any, *shape: Any) -> Value:
    if not shape:
        raise NotNative("the shape is missing")
    return reshape(g, a, shape[0] if len(shape) == 1 else shape)


def _copy_of_scattered(g: Builder, a: Value) -> Value:
    kind = a.array
    axes = zip(kind.shape, kind.strides, ArrayType.dense(kind.dtype, kind.shape).strides, strict=True)
    is_settled = all(size == 1 or g.can_assume(size - 2) for size in kind.shape)
    if not (is_settled and any(size != 1 and g.decide_equal(*strides) is False for size, *strides in axes)):
        raise NotNative("whether ravel copies depends on the sizes")
    return flatten(g, a)


@implements(np.ravel, "ravel")
def ravel(g: Builder, a: Any) -> Value:
    if not need_array(a).array.is_dense():
        return _copy_of_scattered(g, a)
    return reshape(g, a, a.array.size)


@implements("flatten")
def flatten(g: Builder, a: Any) -> Value:
    kind = need_array(a).array
    if kind.rank == 1:
        return array(g, a, order="C")
    result = empty(g, kind.size, kind.dtype)
    with g.initialising():
        assign(g, reshape(g, result, kind.shape), a)
    return result


def _at_least(rank: int, function: Any) -> None:
    @implements(function)
    def at_least(g: Builder, a: Any, /) -> Value:
        given = as_array(g, a)
        missing = rank - given.array.rank
        return window(g, given, [*[None] * missing, *whole(given)]) if missing > 0 else given


_at_least(1, np.atleast_1d)
_at_least(2, np.atleast_2d)
