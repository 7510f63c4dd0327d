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

from sot.executor import attributes, calls
from sot.executor.values import CONTENTS, Items, Object, RealList, Union, Unread, is_constant
from sot.guards.records import Kind
from sot.ir import sizes
from sot.ir.builder import NotConstant
from sot.ir.graph import Value, is_operand, type_of
from sot.ir.sizes import Expr, Size
from sot.ir.types import ArrayType, Type
from sot.native import UNBOUND
from sot.ops import indexing, library, numbers
from sot.ops.arguments import as_size, is_number
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

MAX_LIST = 256
_MAX_INPUT_LIST = 16
_PLAIN_TYPES = (bool, int, float, complex, str, bytes, type(None), type, np.generic, np.dtype, np.ndarray, enum.Enum)


def is_a(value: Any, cls: type) -> bool:
    return isinstance(value, Object) and value.cls is cls


def is_plain_data(value: Any) -> bool:
    return (
        all(map(is_plain_data, value)) if type(value) in (tuple, list, frozenset) else isinstance(value, _PLAIN_TYPES)
    )


def is_text_or_int(ex: Executor, value: Any) -> bool:
    """Such a value may be a constant. Reading any other in order to find out would only add guards."""
    return attributes.class_of(ex, value) in (str, int, bool, type(None)) or (is_number(value) and is_constant(value))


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
        if len(real) > _MAX_INPUT_LIST or len(lengths) > 1:
            ex.original_lists[owner] = _real_input(ex, owner)
        else:
            ex.guards.add(Kind.HAS_LENGTH, None, origin.register, len(real))
            items = (ex.inputs.unread(ex.guards.load(Kind.ITEM, origin, index)) for index in range(len(real)))
            ex.original_lists[owner] = Items(tuple(items), origin, is_modified=False)
    return ex.original_lists[owner]


def _real_input(ex: Executor, owner: Object) -> RealList:
    assert owner.origin
    real = owner.origin.value
    return RealList(ex.inputs.real(owner.origin), library.type_of_example(real[-1]) if real else None)


def content(ex: Executor, owner: Object, key: Any) -> Any:
    if (owner, key) in ex.path.heap:
        return ex.path.heap[owner, key]
    return original_content(ex, owner, key) if owner.origin else UNBOUND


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


def item_type(ex: Executor, item: Any) -> Type | None:
    item = ex.inputs.read(item.origin) if isinstance(item, Unread) else item
    return type_of(item) if is_operand(item) else None


def _storable(ex: Executor, item: Any) -> Any:
    """What can be put in a real list without copying a mutable object."""
    item = ex.resolve(item)
    if type(item) is tuple:
        return tuple(_storable(ex, part) for part in item)
    if isinstance(item, Object) and item.origin:
        return ex.inputs.real(item.origin)
    if is_a(item, list) and isinstance(contents := content(ex, item, CONTENTS), RealList):
        return contents.value
    if is_operand(item) or item is None or isinstance(item, str):
        return item
    raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"a list of varying length holds {attributes.describe(ex, item)}")


def make_real(ex: Executor, contents: Items | RealList) -> RealList:
    if isinstance(contents, RealList):
        return contents
    if any(isinstance(each, Union) or is_a(each, list) for each in contents.values):
        raise BreakGraphError(
            Reason.UNSUPPORTED_VALUE, "a list of varying length holds lists, or values of varying type"
        )
    item = item_type(ex, contents.values[-1]) if contents.values else None
    if contents.origin is None:
        return RealList(library.call_returning_list(ex.g, list, _storable(ex, contents.values)), item)
    real = ex.inputs.real(contents.origin)
    if contents.is_modified:
        library.call_on_list(ex.g, operator.setitem, real, slice(None), _storable(ex, contents.values))
    return RealList(real, item)


def change_real(ex: Executor, owner: Object, function: Any, *arguments: Any, item: Any = None) -> None:
    untouched = owner.origin and (owner, CONTENTS) not in ex.path.heap
    if untouched and owner not in ex.original_lists:
        ex.original_lists[owner] = _real_input(ex, owner)
    stored = _storable(ex, arguments)
    contents = make_real(ex, content(ex, owner, CONTENTS))
    library.call_on_list(ex.g, function, contents.value, *stored)
    ex.store(owner, CONTENTS, RealList(contents.value, item_type(ex, item) or contents.item))


def known_items(ex: Executor, owner: Object) -> list[Any]:
    contents = content(ex, owner, CONTENTS)
    if not isinstance(contents, Items):
        raise BreakGraphError(Reason.DATA_DEPENDENT, "the length of a list is only known at run time")
    return list(contents.values)


def set_items(ex: Executor, owner: Object, items: Iterable[Any]) -> None:
    ex.store(owner, CONTENTS, Items(tuple(items), owner.origin))


def append(ex: Executor, owner: Object, item: Any) -> None:
    """A list that the caller owns grows in place, so that its length needs no guard."""
    if isinstance(ex.path.heap.get((owner, CONTENTS)), Items):
        set_items(ex, owner, [*known_items(ex, owner), item])
    else:
        change_real(ex, owner, list.append, item, item=ex.resolve(item))


def list_length(ex: Executor, owner: Object) -> Size:
    contents = content(ex, owner, CONTENTS)
    return len(contents.values) if isinstance(contents, Items) else library.length(ex.g, contents.value)


def constant_index(ex: Executor, index: Any) -> Any:
    index = calls.export(ex, index)
    if isinstance(index, slice):
        return slice(
            *(part if part is None else constant_index(ex, part) for part in (index.start, index.stop, index.step))
        )
    return ex.g.constant(as_size(ex.g, index), "an index into a list or tuple")


def sequence_item(ex: Executor, items: Sequence[Any], index: Any) -> Any:
    index = ex.resolve(index)
    if isinstance(index, Value | Expr) and 1 < len(items) <= _MAX_INPUT_LIST:
        position = as_size(ex.g, index)
        values = [ex.resolve(each) for each in items]
        if all(map(is_number, values)) and len(set(map(type_of, values))) == 1 and isinstance(position, Expr):
            position, chosen = indexing.resolve_index(ex.g, position, len(values)), values[0]
            for place, value in enumerate(values[1:], 1):
                chosen = numbers.choose(ex.g, ex.g.compare(position, "==", place), value, chosen)
            return chosen
        index = position
    return calls.fold(operator.getitem, [items, constant_index(ex, index)])


def real_item(ex: Executor, contents: RealList, position: Size) -> Any:
    if contents.item is None or ex.failed_guesses() > 1:
        raise BreakGraphError(
            Reason.DATA_DEPENDENT, "the items of a long or growing list are not alike numbers or arrays"
        )
    kind = contents.item
    shape: list[Size | None] = []
    if isinstance(kind, ArrayType) and not ex.failed_guesses():
        shape = [size if isinstance(size, int) else None for size in kind.shape]
    return library.unbox(ex.g, [contents.value, position], kind, shape)


def list_item(ex: Executor, owner: Object, index: Any) -> Any:
    contents, index = content(ex, owner, CONTENTS), ex.resolve(index)
    if isinstance(contents, Items):
        try:
            found = sequence_item(ex, contents.values, index)
        except NotConstant as error:
            if contents.is_modified or len({type(each) for each in owner.origin.value}) > 1:  # type: ignore[union-attr]
                raise
            ex.request_unrolling(error.size)
            contents = _real_input(ex, owner)
        else:
            return new_list(ex, found) if isinstance(index, slice) else found
    if isinstance(index, slice):
        part = library.call_returning_list(ex.g, operator.getitem, contents.value, calls.export(ex, index))
        return with_contents(ex, list, RealList(part, contents.item))
    return real_item(ex, contents, as_size(ex.g, index))


def set_list_item(ex: Executor, owner: Object, index: Any, value: Any) -> None:
    index = calls.export(ex, index)
    if isinstance(index, slice):
        raise unsupported("assigning to a slice of a list")
    position = as_size(ex.g, index)
    if isinstance(content(ex, owner, CONTENTS), Items):
        if sizes.hint(position) is not None:
            items = known_items(ex, owner)
            calls.fold(operator.setitem, [items, constant_index(ex, position), value])
            set_items(ex, owner, items)
            return
        assert isinstance(position, Expr)
        ex.request_unrolling(position)
    change_real(ex, owner, operator.setitem, position, value, item=ex.resolve(value))


def constant_key(ex: Executor, key: Any) -> Any:
    key = calls.export(ex, key)
    if isinstance(key, tuple):
        return tuple(constant_key(ex, part) for part in key)
    if isinstance(key, Expr):
        return ex.g.constant(key, "a key")
    if not (is_constant(key) and (key is None or isinstance(key, str | bytes | int | float | type | enum.Enum))):
        raise BreakGraphError(Reason.DATA_DEPENDENT, "a key is not a constant")
    return key


def new_dict(ex: Executor, pairs: Iterable[tuple[Any, Any]]) -> Object:
    made = Object(dict)
    for key, value in pairs:
        ex.store(made, constant_key(ex, key), value)
    return made


def dict_value(ex: Executor, owner: Object, key: Any) -> Any:
    """UNBOUND if the key is missing."""
    return present(ex, content(ex, owner, constant_key(ex, key)))


def dict_items(ex: Executor, owner: Any) -> dict[Any, Any]:
    if not is_a(owner, dict):
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"{attributes.describe(ex, owner)} is not a plain dict")
    keys = tuple(owner.origin.value) if owner.origin else ()
    if owner.origin:
        if len(keys) > MAX_LIST or not all(type(key) in (str, int) for key in keys):
            raise unsupported("the dict is large, or its keys are neither strings nor ints")
        ex.guards.add(Kind.HAS_KEYS, keys, owner.origin.register)
    written = (key for each, key in ex.path.heap if each is owner)
    items = {key: dict_value(ex, owner, key) for key in (*keys, *written)}
    return {key: value for key, value in items.items() if value is not UNBOUND}


def delete_item(ex: Executor, owner: Any, key: Any) -> None:
    if is_a(owner, list):
        items = known_items(ex, owner)
        calls.fold(operator.delitem, [items, constant_index(ex, key)])
        set_items(ex, owner, items)
    elif is_a(owner, dict) and not owner.origin:
        if dict_value(ex, owner, key) is UNBOUND:
            raise raises("the key is missing")
        slot = (owner, constant_key(ex, key))
        ex.path.heap = {each: value for each, value in ex.path.heap.items() if each != slot}
    else:
        raise unsupported(f"deleting an item of {attributes.describe(ex, owner)}")


def new_set(ex: Executor, members: Iterable[Any]) -> Object:
    """Members are kept in the order in which they came, which decides the order of the real set."""
    return with_contents(ex, set, tuple(dict.fromkeys(constant_key(ex, member) for member in members)))


def set_members(ex: Executor, owner: Object) -> tuple[Any, ...]:
    if owner.origin:
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"{attributes.describe(ex, owner)} is not traced")
    members: tuple[Any, ...] = tuple(constant_key(ex, each) for each in ex.resolve(content(ex, owner, CONTENTS)))
    return members
