"""Iteration. Whatever a `for` loop can capture is a cursor: a position in a range of indices into a source."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sot.executor import attributes, calls, containers, operators, polyfills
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
from sot.ir import sizes
from sot.ir.graph import Value, is_array
from sot.ir.sizes import Expr, Size
from sot.ops import indexing, numbers
from sot.ops.arguments import as_size
from sot.utils.errors import BreakGraphError, Reason, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

TO_THE_END = -1
ENDLESS = 2**62


def _arithmetic(ex: Executor, function: Any, left: Size, right: Size) -> Any:
    return (
        function(left, right)
        if isinstance(left, int) and isinstance(right, int)
        else numbers.apply_operator(ex.g, function, left, right)
    )


def range_length(ex: Executor, span: Range) -> Size:
    step = span.step
    if isinstance(step, Expr) and not (ex.g.can_assume(step - 1) or ex.g.can_assume(-step - 1)):
        ex.g.require(step - 1, "the sign of a range's step is only known at run time")
    is_rising = ex.g.knows(step - 1)
    low, high = (span.start, span.stop) if is_rising else (span.stop, span.start)
    distance, stride = _arithmetic(ex, operator.sub, high, low), step if is_rising else -step
    count: Size = _arithmetic(ex, operator.floordiv, _arithmetic(ex, operator.add, distance, stride - 1), stride)
    if not sizes.fits_int64(count) or not all(sizes.fits_int64(each) for each in (low, high) if isinstance(each, int)):
        raise unsupported("the range does not fit 64 bits")
    return sizes.maximum(count, 0)


def _check_unshared(ex: Executor, value: Any) -> None:
    """An iterator is consumed in the open only if nothing else could see that."""
    contents = contents_by_object(ex.path.heap)
    live = ex.flow.live[ex.path.position + 1]
    roots = [each for index, each in enumerate(ex.path.variables) if live >> index & 1]
    roots += [*ex.path.stack, *(owner for owner in contents if owner.origin)]
    roots += [
        each
        for frame in ex.callers
        for each in (*frame.variables, *frame.stack)
        if frame.function.owner.value.__globals__ is not vars(polyfills)
    ]
    if any(each is value for each in references(roots, contents)):
        raise unsupported("an iterator is kept in a variable while it is consumed")


def _over_deferred(ex: Executor, deferred: Deferred) -> Cursor | Zipped:
    function, args = deferred.function, deferred.args
    if function in DICT_VIEWS:
        items = containers.dict_items(ex, ex.resolve(args[0]))
        return _over_items(tuple(function(items)))
    _check_unshared(ex, deferred)
    if function is zip:
        return Zipped(tuple(cursor_over(ex, arg) for arg in args))
    inner = cursor_over(ex, args[0])
    if function is enumerate:
        return Zipped((Cursor(None, as_size(ex.g, ex.resolve(args[1])), 1, ENDLESS, 0), inner))
    if not isinstance(inner, Cursor) or (isinstance(ex.resolve(args[0]), Deferred | Cursor)):
        raise unsupported("this cannot be reversed natively")
    count = _count(ex, inner)
    return Cursor(inner.source, inner.start + inner.step * (count - 1), -inner.step, count, 0)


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
        case Object() if iterable.cls is dict:
            return _over_items(tuple(containers.dict_items(ex, iterable)))
        case Value() if is_array(iterable) and iterable.array.rank:
            return Cursor(iterable, 0, 1, iterable.array.shape[0], 0)
    raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"a loop over {attributes.describe(ex, iterable)}")


def _cursors(cursor: Cursor | Zipped) -> list[Cursor]:
    return [cursor] if isinstance(cursor, Cursor) else [each for part in cursor.parts for each in _cursors(part)]


def _count(ex: Executor, cursor: Cursor) -> Size:
    return containers.list_length(ex, cursor.source) if cursor.count == TO_THE_END else cursor.count


def _list_contents(ex: Executor, cursor: Cursor) -> Any:
    return containers.content(ex, cursor.source, CONTENTS) if containers.is_a(cursor.source, list) else None


def needs_constant_position(ex: Executor, cursor: Cursor | Zipped) -> bool:
    """Whether the items may be unlike each other."""
    return any(
        isinstance(each.source, tuple) or isinstance(_list_contents(ex, each), Items) for each in _cursors(cursor)
    )


def remaining(ex: Executor, cursor: Cursor | Zipped) -> Size | None:
    """How many items are left, or None if a list may yet change that."""
    parts = _cursors(cursor)
    if not all(isinstance(_list_contents(ex, each), Items | None) for each in parts):
        return None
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


def current(ex: Executor, cursor: Cursor | Zipped) -> Any:
    if isinstance(cursor, Zipped):
        return tuple(current(ex, part) for part in cursor.parts)
    index = cursor.start + cursor.step * cursor.position
    if cursor.source is None:
        return index
    if is_array(cursor.source):
        return indexing.item_at(ex.g, cursor.source, indexing.resolve_index(ex.g, index, cursor.source.array.shape[0]))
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
        _check_unshared(ex, source)
    elif isinstance(source, Deferred) and source.function in polyfills.LAZY:
        _check_unshared(ex, source)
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
        raise BreakGraphError(Reason.DATA_DEPENDENT, "the length of a list is only known at run time")
    if expected is not None:
        ex.g.require_equal(count, expected, "the number of values to unpack is wrong")
    total = ex.g.constant(count, "the number of items") if expected is None else expected
    if total > containers.MAX_LIST:
        raise unsupported("too many items to follow one by one")
    return [current(ex, advanced(cursor, place)) for place in range(total)]
