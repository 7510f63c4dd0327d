"""Lists, dicts, sets and cells.

A short list is followed item by item. One that is long, or whose length varies, is a real list that the graph
reads and changes in place. Keys of dicts and members of sets must be constants.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Sequence
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import attributes, calls, fetching, iteration, realising, text
from sot.executor.inputs import MAX_UNPACKED, is_plain_data
from sot.executor.paths import references
from sot.executor.values import CONTENTS, TWIN, Items, ListOf, Object, RealList, Union, Unread, is_constant
from sot.guards.records import Kind, Origin
from sot.ir import sizes
from sot.ir.builder import NotConstant
from sot.ir.graph import Value
from sot.ir.sizes import Expr, Size
from sot.ir.types import ArrayType, ScalarType, Type
from sot.native import UNBOUND
from sot.ops import indexing, library, numbers
from sot.ops.arguments import as_size
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

MAX_LIST = 256
_MAX_INPUT_LIST = 16
_ROW_STAND_IN = 5  # The length of a list within a list, in a trial call.
_MAX_KEY_SETS = 8


def is_a(value: Any, cls: type) -> bool:
    return isinstance(value, Object) and value.cls is cls


def original_content(ex: Executor, owner: Object, key: Any) -> Any:
    """What an input held when the frame was entered."""
    origin = owner.origin
    assert origin
    if owner.cls is not list:
        kind = {dict: Kind.ITEM, CellType: Kind.CELL}.get(owner.cls, Kind.ATTRIBUTE)
        return ex.inputs.unread(ex.guards.load(kind, origin, None if kind is Kind.CELL else key))
    if owner not in ex.original_lists:
        real = origin.value
        lengths = set(ex.inputs.seen(origin, "length", len(real)))
        limit = _MAX_INPUT_LIST if real and _is_numeric(real[-1]) else MAX_UNPACKED
        if len(real) > limit or len(lengths) > 1 or fetching.stays_real(ex, origin):
            ex.original_lists[owner] = real_input(ex, owner)
        else:
            ex.guards.add(Kind.HAS_LENGTH, None, origin.register, len(real))
            items = (ex.inputs.unread(ex.guards.load(Kind.ITEM, origin, index)) for index in range(len(real)))
            ex.original_lists[owner] = Items(tuple(items), origin, is_modified=False)
    return ex.original_lists[owner]


def long_tuple_item(ex: Executor, origin: Origin, index: Size) -> Any:
    if isinstance(index, int) and -len(origin.value) <= index < len(origin.value):
        return ex.inputs.unread(ex.guards.load(Kind.ITEM, origin, index))
    return real_item(ex, RealList(ex.inputs.real(origin), fetching.guess_for_items(ex, origin)), index)


def _is_numeric(item: Any) -> bool:
    return all(map(library.type_of_example, item if type(item) is tuple and item else [item]))


def real_input(ex: Executor, owner: Object) -> RealList:
    assert owner.origin
    return RealList(ex.inputs.real(owner.origin), fetching.guess_for_items(ex, owner.origin))


def content(ex: Executor, owner: Object, key: Any) -> Any:
    if (owner, TWIN) in ex.path.heap:
        ex.fetches.cached.add((owner.cls, key))
    if (owner, key) in ex.path.heap:
        return ex.path.heap[owner, key]
    if fetching.is_in_place(ex, owner):
        return fetching.list_contents(ex, owner) if owner.cls is list else fetching.load_field(ex, owner, key)
    if not owner.origin:
        return UNBOUND
    ex.inputs.note_access(owner, key, writes=False)
    return original_content(ex, owner, key)


def present(ex: Executor, value: Any) -> Any:
    """Settles whether a value is there at all, but nothing else about it."""
    if isinstance(value, Unread):
        return ex.inputs.if_present(value.origin)
    return (
        ex.resolve(value) if isinstance(value, Union) and any(each is UNBOUND for each in value.alternatives) else value
    )


def with_contents(ex: Executor, cls: type, contents: Any) -> Object:
    made = Object(cls)
    ex.store(made, CONTENTS, contents)
    return made


def new_list(ex: Executor, items: Iterable[Any]) -> Object:
    return with_contents(ex, list, Items(tuple(items)))


def as_one_type(guess: Any) -> Type | None:
    """What NumPy would take an item for."""
    if not isinstance(guess, tuple | ListOf):
        return guess if isinstance(guess, ScalarType | ArrayType) else None
    guesses = guess if isinstance(guess, tuple) else (guess.item,) * _ROW_STAND_IN
    parts = [part for part in map(as_one_type, guesses) if isinstance(part, ScalarType | ArrayType)]
    if len(parts) < len(guesses):
        return None
    inner = parts[0].shape if isinstance(parts[0], ArrayType) else ()
    return ArrayType.dense(np.result_type(*(part.dtype for part in parts)), (len(parts), *inner))


def fields_of(ex: Executor, owner: Object) -> dict[Any, Any]:
    return {key: value for (each, key), value in ex.path.heap.items() if each is owner}


def make_real(ex: Executor, contents: Items | RealList) -> RealList:
    """For paths that meet, when it is too late to fork or to change the heap."""
    for each in references([contents], {}) if isinstance(contents, Items) and contents.is_modified else ():
        value = each.origin.value if isinstance(each, Unread) else None
        is_shared = type(each) is Object and (each.cls is list or not each.origin)
        if is_shared or isinstance(each, Union) or type(value) is list:
            raise BreakGraphError(
                Reason.UNSUPPORTED_VALUE, "a list of varying length holds shared objects, or values of varying type"
            )
    return realising.as_real(ex, contents)


def _presence(value: Any) -> Size:
    """1 or 0."""
    if not isinstance(value, Union):
        return int(value is not UNBOUND)
    places = (place for place, each in enumerate(value.alternatives) if each is UNBOUND)
    distances = (sizes.maximum(value.tag - place, place - value.tag) for place in places)
    return sizes.minimum(next(distances, 1), 1)


def _check_order(ex: Executor, owner: Object, key: Any) -> None:
    """A key that only some paths have added has its place already. It must not come after a later one."""
    is_present = _presence(ex.path.heap.get((owner, key)))
    if is_present == 1:
        return
    fields = fields_of(ex, owner)
    for later in list(fields)[list(fields).index(key) + 1 :]:
        if later is not TWIN and not (owner.origin and present(ex, original_content(ex, owner, later)) is not UNBOUND):
            ex.g.check(ex.g.compare(is_present, ">=", _presence(fields[later])), "keys are added in another order")


def store_field(ex: Executor, owner: Object, key: Any, value: Any) -> None:
    """Sets an attribute of an instance or an item of a dict."""
    if fetching.is_in_place(ex, owner):
        fetching.store_field(ex, owner, key, value)
        return
    _check_order(ex, owner, key)
    if owner.origin:
        ex.inputs.note_access(owner, key, writes=True)
    realising.write_through(ex, owner, key, value)
    ex.store(owner, key, value)


def is_real(ex: Executor, owner: Object) -> bool:
    return isinstance(content(ex, owner, CONTENTS), RealList)


def known_items(ex: Executor, owner: Object) -> list[Any]:
    contents = content(ex, owner, CONTENTS)
    if not isinstance(contents, Items):
        raise BreakGraphError(Reason.DYNAMIC_SHAPE, "the length of a list is only known at run time")
    return list(contents.values)


def set_items(ex: Executor, owner: Object, items: Iterable[Any]) -> None:
    ex.store(owner, CONTENTS, Items(tuple(items), owner.origin))


def append(ex: Executor, owner: Object, item: Any) -> None:
    """A list that the caller owns grows in place, so that its length needs no guard."""
    if isinstance(ex.path.heap.get((owner, CONTENTS)), Items):
        set_items(ex, owner, [*known_items(ex, owner), item])
    else:
        realising.change_real(ex, owner, list.append, item, item=ex.resolve(item))


def list_length(ex: Executor, owner: Object) -> Size:
    contents = content(ex, owner, CONTENTS)
    return len(contents.values) if isinstance(contents, Items) else library.length(ex.g, contents.value)


def constant_index(ex: Executor, index: Any) -> Any:
    index = calls.export(ex, index)
    if isinstance(index, slice):
        return slice(
            *(part if part is None else constant_index(ex, part) for part in (index.start, index.stop, index.step))
        )
    return ex.g.constant(as_size(ex.g, index), "an index into a list, tuple or string")


def sequence_item(ex: Executor, items: Sequence[Any], index: Any) -> Any:
    index = ex.resolve(index)
    if isinstance(index, Value | Expr) and 1 < len(items) <= _MAX_INPUT_LIST:
        position = as_size(ex.g, index)
        values = [ex.resolve(each) for each in items]
        if numbers.can_choose_among(values) and isinstance(position, Expr):
            position, chosen = indexing.resolve_index(ex.g, position, len(values)), values[0]
            for place, value in enumerate(values[1:], 1):
                chosen = numbers.choose(ex.g, ex.g.compare(position, "==", place), value, chosen)
            return chosen
        index = position
    return calls.fold(operator.getitem, [items, constant_index(ex, index)])


def real_item(ex: Executor, contents: RealList, position: Size) -> Any:
    return fetching.unbox(ex, [contents.value, position], contents.item)


def list_item(ex: Executor, owner: Object, index: Any) -> Any:
    contents, index = content(ex, owner, CONTENTS), ex.resolve(index)
    if isinstance(contents, Items):
        try:
            found = sequence_item(ex, contents.values, index)
        except NotConstant as error:
            if len({attributes.class_of(ex, each) for each in contents.values}) > 1:
                raise
            ex.request_unrolling(error.size)
            if owner.origin:
                fetching.keep_real_if_alike(ex, owner.origin)
                raise
            contents = realising.keep_real(ex, owner)
        else:
            return new_list(ex, found) if isinstance(index, slice) else found
    if isinstance(index, slice):
        part = library.call_returning_list(ex.g, operator.getitem, contents.value, calls.export(ex, index))
        return with_contents(ex, list, RealList(part, contents.item))
    return real_item(ex, contents, as_size(ex.g, index))


def _set_slice(ex: Executor, owner: Object, index: slice, source: Any) -> None:
    if is_a(source, list) and is_real(ex, source):
        realising.change_real(ex, owner, operator.setitem, index, source)
        return
    new = tuple(iteration.unpack(ex, source))
    if is_real(ex, owner) or not is_constant(index):
        realising.change_real(ex, owner, operator.setitem, index, new, item=ex.resolve(new[-1]) if new else None)
    else:
        calls.fold(operator.setitem, [items := known_items(ex, owner), index, new])
        set_items(ex, owner, items)


def set_list_item(ex: Executor, owner: Object, index: Any, value: Any) -> None:
    index = calls.export(ex, index)
    if isinstance(index, slice):
        _set_slice(ex, owner, index, ex.resolve(value))
        return
    position = as_size(ex.g, index)
    if isinstance(content(ex, owner, CONTENTS), Items):
        if sizes.hint(position) is not None:
            items = known_items(ex, owner)
            calls.fold(operator.setitem, [items, constant_index(ex, position), value])
            set_items(ex, owner, items)
            return
        assert isinstance(position, Expr)
        ex.request_unrolling(position)
    realising.change_real(ex, owner, operator.setitem, position, value, item=ex.resolve(value))


def constant_key(ex: Executor, key: Any) -> Any:
    key = text.specialised(ex, ex.resolve(key))
    if not is_plain_data(key):
        raise BreakGraphError(Reason.VALUE_NEEDED, "a key is not a constant")
    return key


def new_dict(ex: Executor, pairs: Iterable[tuple[Any, Any]]) -> Object:
    made = Object(dict)
    for key, value in pairs:
        ex.store(made, constant_key(ex, key), value)
    return made


def dict_value(ex: Executor, owner: Object, key: Any) -> Any:
    """UNBOUND if the key is missing."""
    return present(ex, content(ex, owner, constant_key(ex, key)))


def set_dict_value(ex: Executor, owner: Object, key: Any, value: Any) -> None:
    if fetching.takes_any_key(ex, owner, key):
        fetching.store_any(ex, owner, key, value)
        return
    key = constant_key(ex, key)
    if (owner, key) in ex.inputs.deleted:
        raise unsupported("a key is put back, which moves it to the end of its dict")
    store_field(ex, owner, key, value)


def _is_guardable(key: Any) -> bool:
    return type(key) in (str, int) or (isinstance(key, enum.Enum) and is_plain_data(key))


def dict_items(ex: Executor, owner: Any) -> dict[Any, Any]:
    if not is_a(owner, dict):
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"{attributes.describe(ex, owner)} is not a plain dict")
    if fetching.is_in_place(ex, owner):
        raise BreakGraphError(Reason.DATA_DEPENDENT, "the keys of a dict are only known at run time")
    keys = tuple(owner.origin.value) if owner.origin else ()
    if owner.origin:
        key_sets = len(set(ex.inputs.seen(owner.origin, "keys", hash(tuple(filter(_is_guardable, keys))))))
        if key_sets > (_MAX_KEY_SETS if all(type(key) is str for key in keys) else 2):
            fetching.keep_real(ex, owner.origin)
        if len(keys) > MAX_LIST or not all(map(_is_guardable, keys)):
            raise unsupported("the dict is large, or its keys are not strings, ints or enum members")
        ex.guards.add(Kind.HAS_KEYS, keys, owner.origin.register)
    written = (key for key in fields_of(ex, owner) if key is not TWIN)
    items = {key: dict_value(ex, owner, key) for key in (*keys, *written)}
    return {key: value for key, value in items.items() if value is not UNBOUND}


def delete_item(ex: Executor, owner: Any, key: Any) -> None:
    if is_a(owner, list) and is_real(ex, owner):
        realising.change_real(ex, owner, operator.delitem, calls.export(ex, key))
    elif is_a(owner, list):
        items = known_items(ex, owner)
        calls.fold(operator.delitem, [items, constant_index(ex, key)])
        set_items(ex, owner, items)
    elif is_a(owner, dict) and fetching.takes_any_key(ex, owner, key):
        fetching.change(ex, owner, operator.delitem, key)
    elif is_a(owner, dict) and realising.twin_of(ex, owner) is UNBOUND and not fetching.is_in_place(ex, owner):
        if dict_value(ex, owner, key) is UNBOUND:
            raise raises("the key is missing")
        slot = (owner, constant_key(ex, key))
        if owner.origin:
            ex.inputs.deleted.add(slot)
            ex.store(*slot, UNBOUND)
        else:
            ex.path.heap = {each: value for each, value in ex.path.heap.items() if each != slot}
    else:
        raise unsupported(f"deleting an item of {attributes.describe(ex, owner)}")


def new_set(ex: Executor, members: Iterable[Any]) -> Object:
    """Members are kept in the order in which they came, which decides the order of the real set."""
    return with_contents(ex, set, tuple(dict.fromkeys(constant_key(ex, member) for member in members)))


def set_members(ex: Executor, owner: Object) -> tuple[Any, ...]:
    if owner.origin:
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"the members of {attributes.describe(ex, owner)}")
    members: tuple[Any, ...] = tuple(constant_key(ex, each) for each in ex.resolve(content(ex, owner, CONTENTS)))
    return members
