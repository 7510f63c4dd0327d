"""The shapes and memory orders that NumPy gives to results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array
from sot.ir.sizes import Size
from sot.ir.types import ArrayType
from sot.ops.arguments import need_array, shape_of
from sot.ops.primitives import Broadcast
from sot.ops.registry import NotNative
from sot.utils.errors import raises

_MISMATCH = "the shapes cannot be broadcast together"


def _either(g: Builder, first: Size, second: Size) -> None:
    """Checks that one of two sizes is zero."""
    distances = (sizes.maximum(size, -size) for size in (first, second))
    g.check(g.compare(sizes.minimum(*distances), "==", 0), _MISMATCH)


def _common_size(g: Builder, left: Size, right: Size) -> tuple[Size, bool]:
    """The broadcast size, and whether both operands are known to have it."""
    if left == right or 1 in (left, right):
        return (right if left == 1 else left), left == right
    equal = g.decide_equal(left, right)
    if equal is None and not g.host.failed_guesses():
        g.require_equal(left, right, _MISMATCH, speculative=True)
        equal = True
    if equal:
        return (right if isinstance(right, int) else left), True
    ones = [g.decide_equal(size, 1) for size in (left, right)]
    if True in ones:
        return (right if ones[0] else left), False
    if equal is False and ones == [False, False]:
        raise raises(_MISMATCH)
    common = sizes.maximum(left, right) if ones[0] is None and ones[1] is None else left if ones[1] is None else right
    for size in (left, right):
        _either(g, size - common, size - 1)
    return common, False


def stretch(g: Builder, array: Value, shape: Sequence[Size]) -> Value:
    """A read-only view. Each of the array's sizes is 1 or the one wanted."""
    kind = array.array
    first = len(shape) - kind.rank
    steps = [
        0 if size == 1 else Broadcast.step(size, wanted) for size, wanted in zip(kind.shape, shape[first:], strict=True)
    ]
    strides = (0,) * first + tuple(stride * step for stride, step in zip(kind.strides, steps, strict=True))
    return g.value(Broadcast(), [array], replace(kind, shape=tuple(shape), strides=strides, writeable=False))


def broadcast(g: Builder, operands: Sequence[Operand]) -> tuple[tuple[Size, ...], list[Operand]]:
    """The common shape, and operands in which every size that is not the constant 1 equals the common one."""
    shapes = [shape_of(operand) for operand in operands]
    shape: list[Size] = [1] * max(map(len, shapes))
    is_certain = True
    for own in shapes:
        for axis, size in enumerate(own, len(shape) - len(own)):
            is_plain = 1 in (shape[axis], size)
            shape[axis], agreed = _common_size(g, shape[axis], size)
            is_certain &= agreed or is_plain
    if is_certain:
        return tuple(shape), list(operands)
    return tuple(shape), [stretch(g, need_array(each), shape) if is_array(each) else each for each in operands]


def broadcast_to(g: Builder, operand: Operand, shape: Sequence[Size]) -> Operand:
    """Like `broadcast`, but only `operand` may stretch."""
    own = shape_of(operand)
    if len(own) > len(shape):
        raise raises(_MISMATCH)
    is_certain = True
    for size, wanted in zip(own, shape[len(shape) - len(own) :], strict=True):
        if size == 1 or (equal := g.decide_equal(size, wanted)):
            continue
        if equal is None and not g.host.failed_guesses():
            g.require_equal(size, wanted, _MISMATCH, speculative=True)
            continue
        if equal is False:
            g.require_equal(size, 1, _MISMATCH)
        else:
            _either(g, size - wanted, size - 1)
        is_certain = False
    return operand if is_certain else stretch(g, need_array(operand), shape)


def iteration_order(operands: Sequence[Operand], rank: int) -> list[int]:
    """The order of a ufunc's result, outermost axis first: by stride, and C order where operands disagree."""
    strides = []
    for operand in operands:
        if is_array(operand):
            kind = need_array(operand).array
            own = [
                0 if size == 1 else abs(sizes.estimate(stride))
                for size, stride in zip(kind.shape, kind.strides, strict=True)
            ]
            strides.append([0] * (rank - kind.rank) + own)
    inner_first: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inner_first)
        for index in reversed(range(len(inner_first))):
            other = inner_first[index]
            votes = [each[other] > each[axis] for each in strides if each[other] and each[axis]]
            if votes and not all(votes):
                break
            place = index if votes else place
        inner_first.insert(place, axis)
    return inner_first[::-1]


def copy_order(kind: ArrayType | None, order: Any, rank: int) -> Sequence[int]:
    """The axis order that "C", "F", "A" or "K" asks for in a copy of an array of this type."""
    c_order = range(rank)
    letter = order.upper() if isinstance(order, str) else order
    if letter in ("C", "F"):
        return c_order if letter == "C" else c_order[::-1]
    if letter not in ("A", "K") or kind is None:
        raise NotNative("the order is not supported")
    if kind.is_dense():
        return c_order
    if kind.is_dense(c_order[::-1]):
        return c_order[::-1]
    return kind.order if letter == "K" else c_order
