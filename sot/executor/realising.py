"""Makes objects while the graph runs, because a real list is to hold them.

A list is changed only in place from then on. A dict or an instance is still followed in the heap, and each write is
also made to its real twin.
"""

from __future__ import annotations

import functools
import operator
from types import CellType
from typing import TYPE_CHECKING, Any

from sot.executor import attributes, containers, fetching, merging
from sot.executor.paths import contents_by_object, references
from sot.executor.values import CONTENTS, TWIN, Fetched, Items, NamedTuple, Object, RealList, Text
from sot.ir.graph import Value, is_operand
from sot.native import UNBOUND
from sot.ops import library
from sot.utils.errors import BreakGraphError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor


def _new_instance(cls: type[object], fields: tuple[tuple[str, Any], ...]) -> Any:
    instance: Any = cls.__new__(cls)
    for name, value in fields:
        object.__setattr__(instance, name, value)
    return instance


@functools.cache
def _maker(cls: type) -> Any:
    return functools.partial(tuple.__new__ if issubclass(cls, tuple) else _new_instance, cls)


def _made_now(ex: Executor, cls: type, fields: dict[Any, Any]) -> Value:
    if cls is list:
        return as_real(ex, fields[CONTENTS]).value
    if cls in (set, CellType):
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"a list of varying length holds a {cls.__name__}")
    bound = {key: value for key, value in fields.items() if containers.present(ex, value) is not UNBOUND}
    if TWIN in bound:
        twin: Value = ex.resolve(bound[TWIN])
        return twin
    return library.call_returning_list(ex.g, dict if cls is dict else _maker(cls), storable(ex, tuple(bound.items())))


def storable(ex: Executor, item: Any) -> Any:
    """What can be put in a real list. New objects in it become real, and are changed in place from then on."""
    item = ex.resolve(item)
    match item:
        case tuple():
            return tuple(storable(ex, part) for part in item)
        case slice():
            return slice(*storable(ex, (item.start, item.stop, item.step)))
        case NamedTuple():
            return library.call_returning_list(ex.g, _maker(item.cls), storable(ex, item.items))
        case Text():
            return library.call_returning_list(ex.g, item.function, *storable(ex, item.args))
        case merging.Packed():
            return _made_now(ex, item.cls, dict(zip(item.keys, item.values, strict=True)))
        case Fetched():
            return item.real
        case Object() if item.cls is list:
            return keep_real(ex, item).value
        case Object(origin=origin) if origin:
            return ex.inputs.real(origin)
        case Object():
            _check_acyclic(ex, item)
            twin = _made_now(ex, item.cls, containers.fields_of(ex, item))
            ex.store(item, TWIN, twin)
            return twin
    if is_operand(item) or item is None or type(item) is str:
        return item
    raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"a list of varying length holds {attributes.describe(ex, item)}")


def _check_acyclic(ex: Executor, owner: Object) -> None:
    contents = contents_by_object(ex.path.heap)
    if any(each is owner for each in references(contents.get(owner, {}).values(), contents)):
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, "an object in a list of varying length refers to itself")


def as_real(ex: Executor, contents: Items | RealList) -> RealList:
    if isinstance(contents, RealList):
        return contents
    item = fetching.guess_for(ex, contents.values[-1]) if contents.values else None
    if contents.origin is None:
        return RealList(library.call_returning_list(ex.g, list, storable(ex, contents.values)), item)
    real = ex.inputs.real(contents.origin)
    if contents.is_modified:
        library.call_on_list(ex.g, operator.setitem, real, slice(None), storable(ex, contents.values))
    return RealList(real, item)


def keep_real(ex: Executor, owner: Object) -> RealList:
    """From here on the list is changed in place."""
    if isinstance(owner, Fetched):
        return fetching.list_contents(ex, owner)
    if owner.origin and (owner, CONTENTS) not in ex.path.heap and owner not in ex.original_lists:
        ex.original_lists[owner] = containers.real_input(ex, owner)
    _check_acyclic(ex, owner)
    known = containers.content(ex, owner, CONTENTS)
    if (contents := as_real(ex, known)) is not known:
        ex.store(owner, CONTENTS, contents)
    return contents


def change_real(ex: Executor, owner: Object, function: Any, *arguments: Any, item: Any = None) -> None:
    guess, stored = fetching.guess_for(ex, item) if item is not None else None, storable(ex, arguments)
    contents = keep_real(ex, owner)
    library.call_on_list(ex.g, function, contents.value, *stored)
    if isinstance(owner, Fetched):
        fetching.note_write(ex, owner, CONTENTS, guess)
    elif (guess := fetching.better_guess(guess, contents.item)) != contents.item:
        ex.store(owner, CONTENTS, RealList(contents.value, guess))
    elif owner.origin:
        ex.written_objects.add(owner)


def fields_if_new(ex: Executor, value: Any) -> dict[Any, Any] | None:
    if isinstance(value, merging.Packed):
        return dict(zip(value.keys, value.values, strict=True))
    return containers.fields_of(ex, value) if isinstance(value, Object) else None


def twin_of(ex: Executor, owner: Object) -> Any:
    return ex.resolve(ex.path.heap.get((owner, TWIN), UNBOUND))


def write_through(ex: Executor, owner: Object, key: Any, value: Any) -> None:
    if (twin := twin_of(ex, owner)) is not UNBOUND:
        store = operator.setitem if owner.cls is dict else object.__setattr__
        library.call_on_list(ex.g, store, twin, *storable(ex, (key, value)))
