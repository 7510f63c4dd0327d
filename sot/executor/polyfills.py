"""Builtins written in Python, for the executor to inline. They run for real only inside a rebuilt generator."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_COMPENSATES = sys.version_info >= (3, 12)


def items_of(iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:  # noqa: UP028 - `yield from` is not traced.
        yield item


def listed(vector: Any) -> list[Any]:
    """`tolist`, in steps that have derivatives."""
    return [element.item() for element in vector]


def mapped(function: Callable[..., Any], *iterables: Iterable[Any]) -> Iterator[Any]:
    if len(iterables) == 1:
        for item in iterables[0]:
            yield function(item)
    else:
        for items in zip(*iterables):  # noqa: B905
            yield function(*items)


def filtered(predicate: Callable[[Any], Any] | None, iterable: Iterable[Any]) -> Iterator[Any]:
    for item in iterable:
        if item if predicate is None else predicate(item):
            yield item


def enumerated(iterable: Iterable[Any], index: int) -> Iterator[Any]:
    for item in iterable:
        yield index, item
        index += 1


LAZY_ENUMERATE = functools.partial(enumerate)  # Of something lazy, which a cursor cannot index.
LAZY: dict[Any, Any] = {iter: items_of, map: mapped, filter: filtered, LAZY_ENUMERATE: enumerated}


def add_to_sum(state: tuple[Any, Any], item: Any) -> tuple[Any, Any]:
    """From 3.12, `sum` carries the rounding errors of Python floats in a second term."""
    total, error = state
    if not _COMPENSATES or error is None:
        return total + item, None
    if type(total) is float and type(item) is float:
        new = total + item
        return new, error + ((total - new) + item if abs(total) >= abs(item) else (item - new) + total)
    if type(total) in (int, float) and type(item) in (int, bool, float):
        return total + item, error
    return finish_sum(state) + item, None


def finish_sum(state: tuple[Any, Any]) -> Any:
    total, error = state
    return total + error if type(total) is float and error and math.isfinite(error) else total


def keep_extreme(state: Any, item: Any, key: Any, is_better: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    rank = item if key is None else key(item)
    return (item, rank) if state is None or is_better(rank, state[1]) else state


def finish_extreme(state: Any, default: tuple[Any, ...]) -> Any:
    return default[0] if state is None else state[0]


def reduce(function: Callable[[Any, Any], Any], state: tuple[Any, ...], item: Any) -> tuple[Any]:
    return (function(state[0], item) if state else item,)


def truth(value: Any) -> bool:
    return True if value else False  # noqa: SIM210 - this stands for bool.


def first(items: tuple[Any, ...]) -> Any:
    return items[0]


def contains(item: Any, items: Iterable[Any]) -> bool:
    for each in items:  # noqa: SIM110 - a generator would cost a second frame.
        if each == item:
            return True
    return False


def item_or(mapping: dict[Any, Any], key: Any, default: Any) -> Any:
    return mapping[key] if key in mapping else default  # noqa: SIM401 - this stands for get.


def is_between(item: int, start: int, stop: int) -> bool:
    return bool(start <= item < stop)


def sequences_equal(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    for left, right in zip(first, second):  # noqa: B905, SIM110
        if not left == right:  # noqa: SIM201 - it is __eq__ that Python asks.
            return False
    return True


def forwarder(target: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function for a callable that is not one."""

    def forward(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    return forward
