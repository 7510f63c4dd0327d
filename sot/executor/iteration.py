"""Iteration. Whatever a `for` loop can capture is a cursor: a position in a range of indices into a source."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import attributes, calls, containers, fetching, operators, polyfills
from sot.executor.handlers import handles
from sot.executor.paths import contents_by_object, references
from sot.executor.values import (
    CONTENTS,
    DICT_VIEWS,
    Cursor,
    Deferred,
    Generator,
    Items,
    NamedTuple,
    Object,
    Range,
    Zipped,
)
from sot.executor.walks import DictWalk, Grid, item_of_view
from sot.ir import sizes
from sot.ir.graph import Value, is_array
from sot.ir.sizes import Expr, Size
from sot.ops import indexing, numbers
from sot.ops.arguments import as_size
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

TO_THE_END = -1
ENDLESS = 2**62
_MAX_COUNT_STEP = 1024  # No program lives to see such a count leave 64 bits.
_MAX_AXES = 32


def _arithmetic(ex: Executor, function: Any, left: Size, right: Size) -> Any:
    return (
        function(left, right)
        if isinstance(left, int) and isinstance(right, int)
        else numbers.apply_operator(ex.g, function, left, right)
    )


def range_length(ex: Executor, span: Range) -> Size:
    step = span.step
    if isinstance(step, Expr) and not (ex.g.can_assume(step - 1) or ex.g.can_assume(-step - 1)):
        surplus = _arithmetic(ex, operator.floordiv, _arithmetic(ex, operator.sub, span.start, span.stop), step)
        count: Size = _arithmetic(ex, operator.sub, 0, surplus)
    else:
        low, high, stride = (span.start, span.stop, step) if ex.g.knows(step - 1) else (span.stop, span.start, -step)
        distance = _arithmetic(ex, operator.add, _arithmetic(ex, operator.sub, high, low), stride - 1)
        count = _arithmetic(ex, operator.floordiv, distance, stride)
    constants = (each for each in (span.start, span.stop, step) if isinstance(each, int))
    if not all(map(sizes.fits_int64, (count, *constants))):
        raise unsupported("the range does not fit 64 bits")
    return sizes.maximum(count, 0)


def _live(variables: Sequence[Any], mask: int) -> list[Any]:
    return [each for index, each in enumerate(variables) if mask >> index & 1]


def check_unshared(ex: Executor, value: Any) -> None:
    """An iterator is consumed in the open only if nothing else could see that."""
    contents = contents_by_object(ex.path.heap)
    roots = _live(ex.path.variables, ex.flow.live[ex.path.position + 1])
    roots += [*ex.path.stack, *(owner for owner in contents if owner.origin)]
    roots += [
        each
        for frame in ex.callers
        for each in (*_live(frame.variables, frame.flow.live[frame.position]), *frame.stack)
        if frame.function.owner.value.__globals__ is not vars(polyfills)
    ]
    if any(each is value for each in references(roots, contents)):
        raise unsupported("an iterator is kept in a variable while it is consumed")


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Cursor | Zipped) or (isinstance(value, Deferred) and value.function not in DICT_VIEWS)


def _over_deferred(ex: Executor, deferred: Deferred) -> Cursor | Zipped:
    function, args = deferred.function, deferred.args
    if function in DICT_VIEWS:
        return _over_dict(ex, function, ex.resolve(args[0]))
    check_unshared(ex, deferred)
    if function is zip:
        iterators = [each for each in references(map(ex.resolve, args), {}) if _is_iterator(each)]
        if len(set(iterators)) < len(iterators):
            raise unsupported("an iterator is zipped with itself")
        return Zipped(tuple(cursor_over(ex, arg) for arg in args))
    if function is itertools.count:
        return _counting_from(ex, args[0], args[1], (ENDLESS - 1) // abs(args[1]))
    if function is np.ndindex:
        return _over_grid(ex, tuple(Range(0, length, 1) for length in args))
    if function is itertools.product:
        is_grid = all(isinstance(each, Range) for each in args)
        return _over_grid(ex, args) if is_grid else _over_items(tuple(itertools.product(*args)))
    if function not in (enumerate, reversed):
        raise BreakGraphError(Reason.ITERATOR, f"a loop over {attributes.describe(ex, deferred)}")
    inner = cursor_over(ex, args[0])
    if function is enumerate:
        return Zipped((_counting_from(ex, as_size(ex.g, ex.resolve(args[1])), 1, ENDLESS), inner))
    if not isinstance(inner, Cursor) or (isinstance(ex.resolve(args[0]), Deferred | Cursor)):
        raise unsupported("this cannot be reversed natively")
    count = _count(ex, inner)
    return Cursor(inner.source, inner.start + inner.step * (count - 1), -inner.step, count, 0)


def _over_dict(ex: Executor, view: Any, mapping: Any) -> Cursor:
    keys = tuple(containers.dict_items(ex, mapping))
    return Cursor(Deferred(DictWalk, (view, mapping, keys)), 0, 1, TO_THE_END, 0)


def _over_grid(ex: Executor, axes: tuple[Range, ...]) -> Cursor:
    count: Size = 1
    for axis in axes:
        count = _arithmetic(ex, operator.mul, count, range_length(ex, axis))
    if not sizes.fits_int64(count):
        raise unsupported("the product does not fit 64 bits")
    return Cursor(Deferred(Grid, (axes,)), 0, 1, count, 0)


def _counting_from(ex: Executor, start: Size, step: int, count: int) -> Cursor:
    for margin in (ENDLESS - 1 - start, ENDLESS + start):
        ex.g.require(margin, "the count may leave 64 bits")
    return Cursor(None, start, step, count, 0)


def _over_items(items: tuple[Any, ...]) -> Cursor:
    return Cursor(items, 0, 1, len(items), 0)


def cursor_over(ex: Executor, iterable: Any) -> Cursor | Zipped:
    iterable = ex.resolve(iterable)
    match iterable:
        case Cursor() | Zipped():
            return iterable
        case Range():
            return Cursor(None, iterable.start, iterable.step, range_length(ex, iterable), 0)
        case NamedTuple() if not attributes.special_method(ex, iterable, "__iter__"):
            return _over_items(iterable.items)
        case tuple() | str() | bytes():
            return _over_items(tuple(iterable))
        case Deferred():
            return _over_deferred(ex, iterable)
        case Object() if iterable.cls is list:
            return Cursor(iterable, 0, 1, TO_THE_END, 0)
        case Object(origin=origin) if origin and iterable.cls is tuple:
            return Cursor(iterable, 0, 1, len(origin.value), 0)
        case Object() if iterable.cls is dict:
            return _over_dict(ex, dict.keys, iterable)
        case Value() if is_array(iterable) and iterable.array.rank:
            return Cursor(iterable, 0, 1, iterable.array.shape[0], 0)
    raise BreakGraphError(Reason.ITERATOR, f"a loop over {attributes.describe(ex, iterable)}")


def _cursors(cursor: Cursor | Zipped) -> list[Cursor]:
    return [cursor] if isinstance(cursor, Cursor) else [each for part in cursor.parts for each in _cursors(part)]


def _walk(ex: Executor, cursor: Cursor, cls: type[DictWalk | Grid]) -> list[Any] | None:
    """The fields of the cursor's source if it has this class, whether the trace or an exit made it."""
    source = cursor.source
    if isinstance(source, Deferred) and source.function is cls:
        return list(source.args)
    if containers.is_a(source, cls):
        return [ex.inputs.field(source.origin, field.name) for field in fields(cls)]
    return None


def _count(ex: Executor, cursor: Cursor) -> Size:
    if walk := _walk(ex, cursor, DictWalk):
        _, mapping, keys = walk
        if tuple(containers.dict_items(ex, mapping)) != calls.export(ex, keys):
            raise raises("a dict changes its keys during iteration")
        return len(keys)
    return containers.list_length(ex, cursor.source) if cursor.count == TO_THE_END else cursor.count


def _list_contents(ex: Executor, cursor: Cursor) -> Any:
    return containers.content(ex, cursor.source, CONTENTS) if containers.is_a(cursor.source, list) else None


def needs_constant_position(ex: Executor, cursor: Cursor | Zipped) -> bool:
    """Whether the items may be unlike each other."""
    return any(
        isinstance(each.source, tuple) or isinstance(_list_contents(ex, each), Items) or _walk(ex, each, DictWalk)
        for each in _cursors(cursor)
    )


def fetch_alike_items(ex: Executor, cursor: Any) -> None:
    """Starts the trace again if the loop walks an input list whose items could be fetched one by one."""
    for each in _cursors(cursor):
        contents = _list_contents(ex, each)
        if isinstance(contents, Items) and contents.origin:
            fetching.keep_real_if_alike(ex, contents.origin)


def is_open_ended(ex: Executor, cursor: Cursor | Zipped) -> bool:
    """Whether it walks a list whose length is only known at run time."""
    return not all(isinstance(_list_contents(ex, each), Items | None) for each in _cursors(cursor))


def remaining(ex: Executor, cursor: Cursor | Zipped) -> Size | None:
    """How many items are left, or None if a list may yet change that."""
    if is_open_ended(ex, cursor):
        return None
    parts = _cursors(cursor)
    counts = [_count(ex, each) - each.position for each in parts if each.count != ENDLESS or each.source is not None]
    least = counts[0] if counts else 0
    if needs_constant_position(ex, cursor) and all(sizes.hint(count) is not None for count in counts):
        return min(ex.g.constant(count, "the length of a loop over unlike items") for count in counts)
    for count in counts[1:]:
        least = ex.g.minimum(least, count)
    return least


def has_next(ex: Executor, cursor: Cursor | Zipped) -> Value | bool:
    left = remaining(ex, cursor)
    if left is None:
        left = sizes.INT64_MAX
        for each in _cursors(cursor):
            left = sizes.minimum(left, _count(ex, each) - each.position)
            if each.count != TO_THE_END and containers.is_a(each.source, list):
                left = sizes.minimum(
                    left, containers.list_length(ex, each.source) - each.start - each.step * each.position
                )
    return ex.g.compare(left, ">=", 1)


def _grid_point(ex: Executor, axes: list[Range], place: Size) -> tuple[Size, ...]:
    offsets: list[Size] = []
    for axis in reversed(axes[1:]):
        length = range_length(ex, axis)
        ex.g.require(length - 1, "the grid is empty")
        offsets.insert(0, _arithmetic(ex, operator.mod, place, length))
        place = _arithmetic(ex, operator.floordiv, place, length)
    return tuple(axis.start + axis.step * offset for axis, offset in zip(axes, (place, *offsets), strict=False))


def current(ex: Executor, cursor: Cursor | Zipped) -> Any:
    if isinstance(cursor, Zipped):
        return tuple(current(ex, part) for part in cursor.parts)
    index = cursor.start + cursor.step * cursor.position
    if cursor.source is None:
        return index
    if is_array(cursor.source):
        return indexing.item_at(ex.g, cursor.source, indexing.resolve_index(ex.g, index, cursor.source.array.shape[0]))
    if walk := _walk(ex, cursor, DictWalk):
        view, mapping, keys = walk
        key = ex.resolve(keys[ex.g.constant(index, "the position in a dict")])
        return item_of_view(view, key, containers.dict_value(ex, mapping, key))
    if walk := _walk(ex, cursor, Grid):
        return _grid_point(ex, [ex.resolve(axis) for axis in walk[0]], index)
    if containers.is_a(cursor.source, tuple):
        return containers.real_item(ex, containers.real_input(ex, cursor.source), index)
    return operators.getitem(ex, cursor.source, index)


def advanced(cursor: Cursor | Zipped, distance: Size) -> Cursor | Zipped:
    if isinstance(cursor, Zipped):
        return Zipped(tuple(advanced(part, distance) for part in cursor.parts))
    return replace(cursor, position=cursor.position + distance)


def rewound(cursor: Cursor | Zipped, start: Any) -> Cursor | Zipped:
    if isinstance(cursor, Zipped):
        return Zipped(tuple(map(rewound, cursor.parts, start.parts)))
    return replace(cursor, position=start.position)


def consume(ex: Executor, iterable: Any, consumer: Callable[[Any], Value | bool], *held: Any) -> None:
    """Gives each item to `consumer` until it answers true. It may be called for many iterations at once, so it must
    keep its state in the heap, in objects that are `held`."""
    source = ex.resolve(iterable)
    if isinstance(source, Generator):
        check_unshared(ex, source)
    elif isinstance(source, Deferred) and source.function in polyfills.LAZY:
        check_unshared(ex, source)
        source = Generator(calls.polyfill(ex, polyfills.LAZY[source.function]), source.args, ())
    else:
        source = Generator(calls.polyfill(ex, polyfills.items_of), (cursor_over(ex, source),), ())
    calls.inline(ex, source.function, source.args, dict(source.kwargs), None, consumer, held)


def collect(ex: Executor, iterable: Any) -> Object:
    """`list(iterable)`."""
    made = containers.new_list(ex, ())

    def add(item: Any) -> bool:
        with ex.g.initialising():
            containers.append(ex, made, item)
        return False

    consume(ex, iterable, add, made)
    return made


def unpack(ex: Executor, iterable: Any, expected: int | None = None) -> list[Any]:
    """All the items, of which there must be a fixed number."""
    source = ex.resolve(iterable)
    if type(source) is tuple:
        return list(source)
    if isinstance(source, Generator) or (isinstance(source, Deferred) and source.function in polyfills.LAZY):
        source = collect(ex, source)
    cursor = cursor_over(ex, source)
    count = remaining(ex, cursor)
    if count is None and isinstance(cursor, Cursor):
        count = _count(ex, cursor)
    if count is None:
        raise BreakGraphError(Reason.DYNAMIC_SHAPE, "the length of a list is only known at run time")
    if expected is not None:
        ex.g.require_equal(count, expected, "the number of values to unpack is wrong")
    total = ex.g.constant(count, "the number of items") if expected is None else expected
    if total > containers.MAX_LIST:
        raise unsupported("too many items to follow one by one")
    return [current(ex, advanced(cursor, place)) for place in range(total)]


@handles(itertools.count)
def _endless_count(ex: Executor, /, start: Any = 0, step: Any = 1) -> Deferred:
    if not all(attributes.class_of(ex, each) is int for each in (start, step)):
        raise unsupported("counting with anything but ints")
    stride = ex.g.constant(as_size(ex.g, ex.resolve(step)), "the step of a count")
    if not 0 < abs(stride) <= _MAX_COUNT_STEP:
        raise unsupported("the step of a count is zero or huge")
    return Deferred(itertools.count, (as_size(ex.g, ex.resolve(start)), stride))


@handles(itertools.product)
def _product(ex: Executor, /, *iterables: Any, repeat: Any = 1) -> Deferred:
    times = ex.g.constant(as_size(ex.g, ex.resolve(repeat)), "the number of repeats")
    if not 0 <= times <= _MAX_AXES:
        raise unsupported("this number of repeats")
    factors = [ex.resolve(each) for each in iterables]
    if not all(isinstance(each, Range) for each in factors):
        if not all(isinstance(each, Range | tuple) or containers.is_a(each, list) for each in factors):
            raise unsupported("a product of anything but ranges, tuples and lists")
        factors = [tuple(unpack(ex, each)) for each in factors]
        if math.prod(map(len, factors)) ** times > containers.MAX_LIST:
            raise unsupported("too many items to follow one by one")
    return Deferred(itertools.product, tuple(factors * times))


@handles(np.ndindex)
def _ndindex(ex: Executor, /, *shape: Any) -> Deferred:
    is_packed = len(shape) == 1 and type(ex.resolve(shape[0])) is tuple
    lengths = [ex.resolve(each) for each in (ex.resolve(shape[0]) if is_packed else shape)]
    if not all(type(each) in (int, Expr) for each in lengths):
        raise unsupported("a shape of anything but ints")
    for length in lengths:
        ex.g.require(length, "a size is negative")
    return Deferred(np.ndindex, tuple(lengths))
