"""Library functions that only move elements. Called on the elements' numbers, they tell where each one goes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.autograd.emitter import Emitter
from sot.ir import sizes
from sot.ir.graph import Operand, Value, is_operand
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, ArrayType, DType, ObjectType
from sot.ops import elementwise as ew
from sot.ops.arguments import shape_of
from sot.ops.creation import count
from sot.ops.indexing import Span, window
from sot.ops.movement import Gather
from sot.ops.primitives import Call, Slot, Unbox, dtype_of
from sot.ops.registry import NotNative

_INDEX = DTYPES["l"]

# The arguments that hold elements, by position and by name.
_GROUPS: list[tuple[Sequence[Any], tuple[int | str, ...]]] = [
    (
        (
            operator.getitem, np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.copy,
            np.reshape, np.ravel, np.resize, np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze,
            np.matrix_transpose, np.expand_dims, np.broadcast_to, np.atleast_1d, np.atleast_2d, np.atleast_3d,
            np.take, np.take_along_axis, np.delete, np.diagflat, np.tril, np.triu, np.repeat, np.tile, np.roll,
            np.rot90, np.flip, np.fliplr, np.flipud, np.concatenate, np.stack, np.hstack, np.vstack, np.dstack,
            np.column_stack, np.block, np.fft.fftshift, np.fft.ifftshift, np.ndarray.reshape, np.ndarray.ravel,
            np.ndarray.flatten, np.ndarray.copy, np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze,
            np.ndarray.take, np.ndarray.repeat, np.ndarray.compress, np.ndarray.conj, np.ndarray.conjugate,
        ),
        (0,),
    ),
    ((np.compress, np.extract, np.choose, np.ndarray.choose), (1,)),
    ([np.full], (1, "fill_value")),
    ([np.where, np.select], (1, 2, "default")),
    ([np.append, "scipy.linalg.toeplitz"], (0, 1, "values", "r")),
    ([np.insert], (0, 2, "values")),
    ([np.pad], (0, "constant_values")),
    ([np.meshgrid, "scipy.linalg.block_diag"], tuple(range(32))),
    # These write to their first argument.
    ((operator.setitem, np.put, np.ndarray.put, np.putmask, np.place, np.put_along_axis), (0, 2)),
    ((np.copyto, np.fill_diagonal, np.ndarray.fill), (0, 1)),
]  # fmt: skip
MOVERS = {function: holders for functions, holders in _GROUPS for function in functions}
_OPTIONS = frozenset[Any]({
    "axis", "axes", "axis1", "axis2", "source", "destination", "start", "shape", "newshape", "ndmin", "k", "shift",
    "reps", "repeats", "indices", "obj", "pad_width", "mode", "wrap", "where", "order", "copy", "dtype", "casting",
    "indexing", "sparse",
})  # fmt: skip
_MOVING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def where_elements_go(function: Any, place: tuple[int, ...], /, *args: Any, **kwargs: Any) -> Any:
    """What the graph calls. A function that returns nothing has changed its first argument."""
    result = function(*args, **kwargs)
    for index in place:
        result = result[index]
    return np.array(args[0] if result is None else result, np.intp, order="C")


def _check_form(op: Call, holders: Sequence[int | str]) -> None:
    options = dict[Any, Any]([*enumerate(op.arguments), *op.keywords])
    texts = [each.lower() for each in options.values() if isinstance(each, str)]
    is_pad = op.function is np.pad
    is_unknown = not _OPTIONS.union(holders).issuperset(dict(op.keywords))
    if is_unknown or (is_pad and (not set(texts) <= set(_MOVING_PADS))) or {"a", "k"}.intersection(texts):
        raise NotNative("this form does more than move elements")


def moved(
    g: Emitter,
    op: Call,
    holders: Sequence[int | str],
    arguments: tuple[Callable[[int], Operand | None], Callable[[int], Operand], Callable[[int], Sequence[Size]]],
    kind: ArrayType,
    place: tuple[int, ...] = (),
    *,
    keeps_constants: bool = False,
) -> Value:
    """The call on other elements. `arguments` give an operand's elements (None for zeros), value and shape."""
    _check_form(op, holders)
    elements, value, shape = arguments
    operands: list[Operand] = []
    pool: list[tuple[Size, Operand]] = []
    total: Size = 1  # Number 0 is a zero.

    def numbered(source: Operand | None, own: Sequence[Size]) -> Operand:
        nonlocal total
        if source is None:
            return g.zeros(ArrayType.dense(_INDEX, own)) if own else 0
        start, total = total, total + sizes.product(own)
        pool.append((start, source))
        return g.reshaped(g.map(ew.ADD, [count(g, sizes.product(own)), start], _INDEX), own) if own else start

    def translated(part: Any, holds_elements: bool) -> Any:
        if type(part) in (tuple, list):
            return type(part)(translated(each, holds_elements) for each in part)
        if isinstance(part, slice):
            return slice(*translated((part.start, part.stop, part.step), False))
        given = value(part.position) if isinstance(part, Slot) and not holds_elements else part
        if not holds_elements and is_operand(given) and dtype_of(given).kind in "fc":
            raise NotNative("a number that is not an element would be taken for a position")
        if isinstance(part, Slot):
            operands.append(numbered(elements(part.position), shape(part.position)) if holds_elements else given)
        elif holds_elements:
            operands.append(numbered(part if keeps_constants else None, ()))
        else:
            return _INDEX if isinstance(part, type | np.dtype) else part
        return Slot(len(operands) - 1)

    positional = [translated(part, index in holders) for index, part in enumerate(op.arguments)]
    keywords = tuple(
        (key, translated(part, key in holders)) for key, part in op.keywords if key not in ("dtype", "casting")
    )
    call = Call(where_elements_go, (op.function, place, *positional), keywords, is_fresh=True)
    numbers = g.value(Unbox(), [g.value(call, operands, ObjectType())], ArrayType.dense(_INDEX, kind.shape))
    numbers = numbers if kind.rank else window(g, numbers, [None])
    found = g.value(
        Gather(), [_joined(g, pool, total, kind.dtype), numbers], ArrayType.dense(kind.dtype, numbers.array.shape)
    )
    return found if kind.rank else window(g, found, [0])


def _joined(g: Emitter, parts: list[tuple[Size, Operand]], length: Size, dtype: DType) -> Value:
    pool = g.allocate(ArrayType.dense(dtype, [length]), zeroed=True)
    for start, part in parts:
        shape = shape_of(part)
        g.assign(g.reshaped(window(g, pool, [Span(start, sizes.product(shape))]), shape), g.converted(part, dtype))
    return pool
