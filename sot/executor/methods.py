"""The constructors and methods of lists, sets, dicts, named tuples and dataclasses."""

from __future__ import annotations

import collections
import copy
import dataclasses
import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import attributes, calls, containers, fetching, iteration, operators, polyfills, realising
from sot.executor.handlers import HANDLERS, handles
from sot.executor.inputs import is_plain_data
from sot.executor.values import CONTENTS, DICT_VIEWS, Deferred, Items, NamedTuple, Object, RealList
from sot.frontend.instructions import merge_keywords, merge_mapping
from sot.ir.graph import is_array
from sot.ir.types import BOOL, INT, ScalarType
from sot.native import UNBOUND
from sot.ops import library
from sot.ops.arguments import is_number
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_AnyNamedTuple = collections.namedtuple("_AnyNamedTuple", ())


def _receiver(ex: Executor, value: Any, cls: type) -> Object:
    value = ex.resolve(value)
    if not containers.is_a(value, cls):
        raise unsupported(f"{attributes.describe(ex, value)} is not a plain {cls.__name__}")
    assert isinstance(value, Object)
    return value


HANDLERS |= {
    list: lambda ex, iterable=(), /: _copy_list(ex, iterable),
    list.copy: lambda ex, owner, /: _copy_list(ex, _receiver(ex, owner, list)),
    list.append: lambda ex, owner, item, /: containers.append(ex, _receiver(ex, owner, list), item),
    set: lambda ex, iterable=(), /: containers.new_set(ex, iteration.unpack(ex, iterable)),
}


for _view in DICT_VIEWS:
    HANDLERS[_view] = partial(lambda view, ex, owner, /: Deferred(view, (_receiver(ex, owner, dict),)), _view)


def _copy_list(ex: Executor, iterable: Any) -> Object:
    source = ex.resolve(iterable)
    if containers.is_a(source, list) and isinstance(contents := containers.content(ex, source, CONTENTS), RealList):
        copied = library.call_returning_list(ex.g, list, contents.value)
        return containers.with_contents(ex, list, RealList(copied, contents.item))
    return containers.new_list(ex, source) if type(source) is tuple else iteration.collect(ex, source)


@handles(list.extend)
def _extend(ex: Executor, owner: Any, iterable: Any, /) -> None:
    target, source = _receiver(ex, owner, list), ex.resolve(iterable)
    if containers.is_a(source, list) and isinstance(containers.content(ex, source, CONTENTS), RealList):
        realising.change_real(ex, target, list.extend, source)
        return
    items = iteration.unpack(ex, source)
    if isinstance(ex.path.heap.get((target, CONTENTS)), Items):
        containers.set_items(ex, target, containers.known_items(ex, target) + items)
    else:
        realising.change_real(ex, target, list.extend, tuple(items), item=items[-1] if items else None)


def _on_real_list(ex: Executor, method: Any, target: Object, places: tuple[Any, ...], items: tuple[Any, ...]) -> Any:
    popped = containers.list_item(ex, target, (*places, -1)[0]) if method is list.pop else None
    realising.change_real(ex, target, method, *places, *items, item=ex.resolve(items[0]) if items else None)
    return popped


def _on_known_items(method: Any, positions: int) -> None:
    @handles(method)
    def handler(ex: Executor, owner: Any, /, *args: Any) -> Any:
        target = _receiver(ex, owner, list)
        if containers.is_real(ex, target):
            return _on_real_list(ex, method, target, calls.export(ex, args[:positions]), args[positions:])
        items = containers.known_items(ex, target)
        indices = [containers.constant_index(ex, each) for each in args[:positions]]
        result = calls.fold(method, [items, *indices, *args[positions:]])
        containers.set_items(ex, target, items)
        return result


for _method, _positions in ((list.pop, 1), (list.insert, 1), (list.reverse, 0), (list.clear, 0)):
    _on_known_items(_method, _positions)


def _comparable(ex: Executor, owner: Any, *wanted: Any) -> Object:
    """A list that Python can search or sort without running the user's code."""
    target = _receiver(ex, owner, list)
    contents = containers.content(ex, target, CONTENTS)
    items = contents.values if isinstance(contents, Items) else ()
    guesses = [fetching.guess_for(ex, ex.resolve(each)) for each in (*wanted, *items)]
    guesses += [contents.item] if isinstance(contents, RealList) and contents.item else []
    if not all(map(containers.as_one_type, guesses)) or not guesses:
        raise unsupported("searching or sorting a list of anything but numbers and arrays")
    return target


def _search(method: Any, kind: ScalarType, ex: Executor, owner: Any, item: Any, /) -> Any:
    if (known := calls.fold_if_constant(ex, method, [owner, item])) is not UNBOUND:
        return known
    contents = containers.content(ex, _comparable(ex, owner, item), CONTENTS)
    if method is not list.index:  # A NaN is found by its identity, which a graph does not keep.
        operators.require_reflexive(ex, [item])
    items = contents.value if isinstance(contents, RealList) else list(realising.storable(ex, contents.values))
    return library.unbox(ex.g, [library.call_returning_list(ex.g, method, items, realising.storable(ex, item))], kind)


HANDLERS |= {
    method: partial(_search, method, kind)
    for method, kind in ((list.index, INT), (list.count, INT), (list.__contains__, BOOL))
}


@handles(list.remove)
def _remove(ex: Executor, owner: Any, item: Any, /) -> None:
    position = _search(list.index, INT, ex, owner, item)
    if isinstance(position, int):
        containers.delete_item(ex, ex.resolve(owner), position)
    else:
        realising.change_real(ex, ex.resolve(owner), operator.delitem, position)


@handles(sorted)
def _sorted(ex: Executor, iterable: Any, /, *, reverse: Any = False) -> Any:
    copied = _copy_list(ex, iterable)
    if (known := calls.fold_if_constant(ex, sorted, [copied], {"reverse": reverse})) is not UNBOUND:
        return known
    contents = realising.keep_real(ex, _comparable(ex, copied))
    ordered = library.call_returning_list(ex.g, sorted, contents.value, reverse=calls.export(ex, reverse))
    return containers.with_contents(ex, list, RealList(ordered, contents.item))


@handles(list.sort)
def _sort(ex: Executor, owner: Any, /, *, reverse: Any = False) -> None:
    target = _receiver(ex, owner, list)
    ordered = _sorted(ex, target, reverse=reverse)
    if containers.is_real(ex, ordered):
        realising.change_real(ex, target, operator.setitem, slice(None), ordered)
    else:
        containers.set_items(ex, target, containers.known_items(ex, ordered))


@handles(set.update)
def _update_set(ex: Executor, owner: Any, iterable: Any, /) -> None:
    target, source = _receiver(ex, owner, set), ex.resolve(iterable)
    added = source if isinstance(source, frozenset) else iteration.unpack(ex, source)
    members = (*containers.set_members(ex, target), *(containers.constant_key(ex, each) for each in added))
    ex.store(target, CONTENTS, tuple(dict.fromkeys(members)))


@handles(set.add)
def _add(ex: Executor, owner: Any, member: Any, /) -> None:
    if _receiver(ex, owner, set).origin and fetching.numbers_in(ex, member) is not None:
        fetching.change(ex, ex.resolve(owner), set.add, member)
    else:
        _update_set(ex, owner, (member,))


@handles(dict.update)
def _update(ex: Executor, owner: Any, other: Any = (), /, **more: Any) -> None:
    target, source = _receiver(ex, owner, dict), ex.resolve(other)
    if isinstance(source, Object) and source.cls is not list:
        pairs: list[Any] = list(containers.dict_items(ex, source).items())
    else:
        pairs = [iteration.unpack(ex, pair, 2) for pair in iteration.unpack(ex, source)]
    for pair in (*pairs, *more.items()):
        if len(pair) != 2:
            raise raises("an item is not a pair")
        operators.setitem(ex, target, *pair)


@handles(dict)
def _dict(ex: Executor, source: Any = (), /, **more: Any) -> Object:
    made = containers.new_dict(ex, ())
    _update(ex, made, source, **more)
    return made


@handles(dict.copy)
def _copy_dict(ex: Executor, owner: Any, /) -> Object:
    return _dict(ex, _receiver(ex, owner, dict))


@handles(merge_mapping)
def _merge_mapping(ex: Executor, owner: Any, more: Any, /) -> None:
    if not containers.is_a(ex.resolve(more), dict):
        raise unsupported("`**` of something that is not a dict")
    _update(ex, owner, more)


@handles(merge_keywords)
def _merge_keywords(ex: Executor, owner: Any, more: Any, /) -> None:
    if containers.dict_items(ex, ex.resolve(owner)).keys() & containers.dict_items(ex, ex.resolve(more)).keys():
        raise raises("a keyword is repeated")
    _update(ex, owner, more)


@handles(dict.get)
def _get(ex: Executor, owner: Any, key: Any, default: Any = None, /) -> Any:
    if fetching.takes_any_key(ex, _receiver(ex, owner, dict), key):
        return calls.call(ex, calls.polyfill(ex, polyfills.item_or), [owner, key, default])
    value = containers.dict_value(ex, _receiver(ex, owner, dict), key)
    return default if value is UNBOUND else value


@handles(dict.setdefault)
def _setdefault(ex: Executor, owner: Any, key: Any, default: Any = None, /) -> Any:
    value = _get(ex, owner, key, default)
    operators.setitem(ex, owner, key, value)
    return value


@handles(dict.pop)
def _pop(ex: Executor, owner: Any, key: Any, default: Any = UNBOUND, /) -> Any:
    if fetching.takes_any_key(ex, _receiver(ex, owner, dict), key):
        value = fetching.load_any(ex, ex.resolve(owner), key)  # Where the key is missing, CPython takes over.
    else:
        value = _get(ex, owner, key, UNBOUND)
    if value is UNBOUND and default is not UNBOUND:
        return default
    containers.delete_item(ex, ex.resolve(owner), key)
    return value


def _copied(is_deep: bool, ex: Executor, x: Any) -> Any:
    value = ex.resolve(x)
    if is_array(value):
        return calls.call_library(ex, np.copy, [value])
    if is_number(value) or is_plain_data(value):
        return value
    if containers.is_a(value, list) and (
        not is_deep or fetching.numbers_in(ex, tuple(containers.known_items(ex, value)))
    ):
        return _copy_list(ex, value)
    if containers.is_a(value, dict) and not is_deep:
        return _copy_dict(ex, value)
    raise BreakGraphError(Reason.UNKNOWN_CALL, f"a copy of {attributes.describe(ex, value)}")


HANDLERS |= {copy.copy: partial(_copied, False), copy.deepcopy: partial(_copied, True)}


@handles(_AnyNamedTuple._replace.__code__)
def _replace_fields(ex: Executor, owner: Any, /, **changes: Any) -> NamedTuple:
    fields = _named_items(ex, owner)
    if not changes.keys() <= fields.keys():
        raise raises("a field is unknown")
    return NamedTuple(attributes.class_of(ex, owner), tuple((fields | changes).values()))


@handles(_AnyNamedTuple._asdict.__code__)
def _as_dict(ex: Executor, owner: Any, /) -> Object:
    return containers.new_dict(ex, _named_items(ex, owner).items())


def _named_items(ex: Executor, owner: Any) -> dict[str, Any]:
    record = ex.resolve(owner)
    if not isinstance(record, NamedTuple) or attributes.special_method(ex, record, "__iter__"):
        raise unsupported(f"{attributes.describe(ex, record)} is not a plain named tuple")
    return dict(zip(calls.export(ex, attributes.load(ex, record, "_fields")), record.items, strict=True))


@handles(dataclasses.replace)
def _replace(ex: Executor, owner: Any, /, **changes: Any) -> Any:
    cls: Any = attributes.class_of(ex, owner)
    fields = dataclasses.fields(cls) if hasattr(cls, "__dataclass_fields__") else ()
    if not fields or not all(each.init for each in fields) or len(fields) < len(cls.__dataclass_fields__):
        raise unsupported("replacing in something that is not a plain dataclass")
    kept = {each.name: attributes.load(ex, owner, each.name) for each in fields if each.name not in changes}
    return calls.call(ex, cls, [], changes | kept)
