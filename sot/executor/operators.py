"""Operators, on whatever kind of value they meet."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import attributes, calls, containers, fetching, iteration, polyfills, realising, temporaries, text
from sot.executor.values import (
    CONTENTS,
    DICT_VIEWS,
    Deferred,
    Function,
    Items,
    NamedTuple,
    Object,
    Range,
    RealList,
    Symbolic,
    Text,
    Union,
    Unread,
    is_constant,
)
from sot.frontend.resume import Callee
from sot.ir.aliasing import is_fresh
from sot.ir.graph import Value, is_array, is_operand, type_of
from sot.ir.sizes import Size
from sot.ir.types import BOOL
from sot.native import UNBOUND
from sot.ops import casts, indexing, joining, library, numbers
from sot.ops.arguments import as_size, is_integer, is_number, is_python_number
from sot.ops.dispatch import IN_PLACE
from sot.ops.ufuncs import OPERATORS
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_MAX_REPEATS = 16  # A longer `[number] * n` is a real list.
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
SPECIAL_METHODS = {function: function.__name__.rstrip("_") for function in (*OPERATORS, *IN_PLACE, operator.matmul)}
SPECIAL_METHODS |= {abs: "abs", pow: "pow"}
UNARY = (abs, operator.abs, operator.neg, operator.pos, operator.invert)
# These never warn on constants, so folding them needs no change of the warning filters.
QUIET = {*SPECIAL_METHODS, operator.getitem, operator.setitem, operator.delitem, format} - {operator.invert}


def _unsupported_operands(ex: Executor, name: str, operands: Sequence[Any]) -> BreakGraphError:
    culprit = next((each for each in operands if isinstance(each, Symbolic)), operands[0])
    return BreakGraphError(Reason.UNSUPPORTED_VALUE, f"{attributes.describe(ex, culprit)} is an operand of {name}")


def _is_users(value: Any) -> bool:
    return isinstance(value, Object | NamedTuple) and value.cls not in (list, dict, set, CellType)


def _is_given_set(value: Any) -> bool:
    return containers.is_a(value, set) and value.origin is not None


def _kind_for_equality(ex: Executor, value: Any) -> type | None:
    """Builtin values of different kinds are never equal."""
    cls = attributes.class_of(ex, value)
    return float if is_python_number(value) else cls if cls in (type(None), str, dict, list, tuple) else None


def _declines(ex: Executor, result: Any) -> bool:
    if isinstance(result, Union) and not any(_declines(ex, each) for each in result.alternatives):
        return False
    return ex.resolve(result) is NotImplemented


def _unequal(ex: Executor, first: Object, second: Any) -> Value | bool:
    """`object.__ne__`."""
    method = attributes.special_method(ex, first, "__eq__")
    equal = calls.call(ex, method, [second]) if method else NotImplemented
    if _declines(ex, equal):
        raise _unsupported_operands(ex, "!=", [first])
    return numbers.negate(ex.g, merged_truth(ex, equal))


def _by_special_methods(ex: Executor, function: Any, operands: list[Any], resumable: bool) -> Any:
    """Python's protocol, as far as it runs through methods written in Python. UNBOUND if none applies."""
    name = SPECIAL_METHODS[function]
    plain = SPECIAL_METHODS[IN_PLACE.get(function, function)]
    attempts = [(f"__{each}__", operands) for each in dict.fromkeys((name, plain))]
    if len(operands) == 2:
        left, right = (attributes.class_of(ex, each) for each in operands)
        if left is not right and issubclass(right, left):
            raise _unsupported_operands(ex, name, operands)
        if left is not right or plain in _MIRRORED:
            attempts.append((f"__{_MIRRORED.get(plain, 'r' + plain)}__", operands[::-1]))
    for method_name, (receiver, *others) in attempts:
        method = attributes.special_method(ex, receiver, method_name) if _is_users(receiver) else None
        if method:
            # A resumed frame could not try the next method, so this one must never answer NotImplemented.
            is_final = isinstance(method.function, Function) and ex.sites.flow(method.function.code).returns_receiver
            result = calls.call(ex, method, others, resumable=resumable and is_final)
            if not _declines(ex, result):
                return result
        elif isinstance(receiver, NamedTuple):
            return UNBOUND
        elif _is_users(receiver):
            if not attributes.inherits(ex, receiver.cls, method_name):
                raise _unsupported_operands(ex, name, operands)
            if method_name == "__ne__" and not attributes.inherits(ex, receiver.cls, "__eq__"):
                return _unequal(ex, receiver, *others)
        elif not (is_python_number(receiver) or (plain in ("eq", "ne") and _kind_for_equality(ex, receiver))):
            raise _unsupported_operands(ex, name, operands)
    if function in (operator.eq, operator.ne):
        return identical(ex, *operands) == (function is operator.eq)
    raise _unsupported_operands(ex, name, operands)


def _is_sequence(value: Any) -> bool:
    return type(value) is tuple or containers.is_a(value, list)


def require_reflexive(ex: Executor, items: Sequence[Any]) -> None:
    """Containers compare by identity first, which differs from == for NaN, arrays and objects."""
    for each in items:
        if issubclass(attributes.class_of(ex, each), (int, str, np.integer, type(None), type)):
            continue
        item = ex.resolve(each)
        if type(item) is tuple:
            require_reflexive(ex, item)
        elif is_number(item):
            ex.g.check(truth(ex, apply(ex, operator.eq, [item, item])), "NaN is compared by identity")
        elif not is_constant(item):
            raise unsupported("comparing containers of arrays or objects")


def _on_sequences(ex: Executor, function: Any, left: Any, right: Any) -> Any:
    plain = IN_PLACE.get(function, function)
    if plain is operator.mul and not _is_sequence(left):
        left, right, function = right, left, plain
    is_list = containers.is_a(left, list)
    if function is operator.iadd and is_list and not is_array(right):
        calls.call(ex, list.extend, [left, right])
        return left
    alike = _is_sequence(left) and _is_sequence(right) and is_list == containers.is_a(right, list)
    if plain in (operator.eq, operator.ne):
        if alike:
            require_reflexive(ex, iteration.unpack(ex, left))
        equal = alike and calls.call(ex, calls.polyfill(ex, polyfills.sequences_equal), [left, right])
        return equal if plain is operator.eq else numbers.negate(ex.g, equal)
    if plain is operator.add and alike and is_list and any(containers.is_real(ex, each) for each in (left, right)):
        joined = calls.call(ex, list, [left])
        realising.keep_real(ex, joined)
        with ex.g.initialising():
            calls.call(ex, list.extend, [joined, right])
        return joined
    if plain is operator.add and alike:
        items = iteration.unpack(ex, left) + iteration.unpack(ex, right)
    elif function is operator.mul and is_integer(right):
        items, right = iteration.unpack(ex, left), as_size(ex.g, right)
        is_long = is_list and len(items) == 1 and not (isinstance(right, int) and right <= _MAX_REPEATS)
        if is_long and (is_operand(item := ex.resolve(items[0])) or item is None):
            repeated = library.call_returning_list(ex.g, operator.mul, [item], right)
            return containers.with_contents(ex, list, RealList(repeated, fetching.guess_for(ex, item)))
        count = ex.g.constant(right, "the number of repeats")
        if count * len(items) > containers.MAX_LIST:
            raise unsupported("too many items to follow one by one")
        items *= count
    else:
        raise _unsupported_operands(ex, SPECIAL_METHODS[function], [left, right])
    return containers.new_list(ex, items) if is_list else tuple(items)


def _on_text(ex: Executor, function: Any, left: Any, right: Any) -> Any:
    plain = IN_PLACE.get(function, function)
    if plain is operator.add and text.is_string(left) and text.is_string(right):
        return text.formatted(ex, text.join, [left, right])
    if plain is operator.mod and isinstance(left, str):
        return text.formatted(ex, plain, [left, right])
    if (result := calls.fold_if_constant(ex, plain, [left, right])) is UNBOUND:
        raise _unsupported_operands(ex, SPECIAL_METHODS[function], [left, right])
    return result


def apply(ex: Executor, function: Any, args: Sequence[Any], *, resumable: bool = False) -> Any:
    function = {abs: operator.abs, pow: operator.pow}.get(function, function)
    operands = [ex.resolve(arg) for arg in args]
    is_binary = len(operands) == 2
    if function in (operator.eq, operator.ne):
        kinds = {_kind_for_equality(ex, each) for each in operands}
        if len(kinds) == 2 and None not in kinds:
            return function is operator.ne
    has_instance = any(_is_users(each) and not text.is_string(each) for each in operands)
    if is_binary and any(map(text.is_string, operands)) and not (has_instance or containers.is_a(operands[0], list)):
        return _on_text(ex, function, *operands)
    if any(map(_is_users, operands)):
        result = _by_special_methods(ex, function, operands, resumable)
        if result is not UNBOUND:
            return result
        return apply(ex, function, [each.items if isinstance(each, NamedTuple) else each for each in operands])
    has_numpy = any(is_operand(each) and not is_python_number(each) for each in operands)
    if has_numpy and function is operator.iadd and containers.is_a(operands[0], list):
        raise unsupported("adding an array to a list in place")
    if is_binary and any(map(_is_sequence, operands)) and not all(map(is_constant, operands)):
        repeats = IN_PLACE.get(function, function) is operator.mul and any(map(is_number, operands))
        if repeats or not has_numpy:
            return _on_sequences(ex, function, *operands)
    if not has_numpy and any(isinstance(each, Range | bytes) for each in operands):
        raise _unsupported_operands(ex, SPECIAL_METHODS[function], operands)
    plain = IN_PLACE.get(function)
    updated = plain and ex.log.record(ex.g, plain, operands, {}, lambda: temporaries.update(ex, plain, *operands))
    return updated or calls.call_library(ex, function, operands)


def length(ex: Executor, value: Any) -> Size:
    value = ex.resolve(value)
    if _is_users(value) and (method := attributes.special_method(ex, value, "__len__")):
        size = as_size(ex.g, ex.resolve(calls.call(ex, method, [])))
        ex.g.require(size, "a length is negative")
        return size
    match value:
        case NamedTuple():
            return len(value.items)
        case tuple() | str() | bytes() | frozenset():
            return len(value)
        case Range():
            return iteration.range_length(ex, value)
        case Deferred() if value.function in DICT_VIEWS:
            return length(ex, value.args[0])
        case Value() if is_array(value) and value.array.rank:
            return value.array.shape[0]
        case Object(origin=origin) if origin and value.cls is tuple:
            return len(origin.value)
        case Object() if value.cls is list:
            return containers.list_length(ex, value)
        case Object() if value.cls in (dict, set) and (fetching.is_in_place(ex, value) or _is_given_set(value)):
            return fetching.length(ex, value)
        case Object() if value.cls in (dict, set):
            return len(containers.dict_items(ex, value) if value.cls is dict else containers.set_members(ex, value))
    raise _unsupported_operands(ex, "len", [value])


def truth(ex: Executor, value: Any) -> Value | bool:
    value = ex.resolve(value)
    if is_operand(value):
        return casts.truth(ex.g, value)
    if _is_users(value):
        if method := attributes.special_method(ex, value, "__bool__"):
            result = ex.resolve(calls.call(ex, method, []))
            if not (is_operand(result) and type_of(result) == BOOL):
                raise raises("__bool__ does not return a bool")
            return casts.truth(ex.g, result)
        if not attributes.inherits(ex, value.cls, "__bool__"):
            raise _unsupported_operands(ex, "a truth test", [value])
        if attributes.inherits(ex, value.cls, "__len__"):
            return True
    if isinstance(value, Object | NamedTuple | Range | Text | tuple) or (
        isinstance(value, Deferred) and value.function in DICT_VIEWS
    ):
        return ex.g.compare(length(ex, value), "!=", 0)
    if isinstance(value, type) and type(value) is not type:
        raise _unsupported_operands(ex, "a truth test", [value])
    return bool(value)


def merged_truth(ex: Executor, value: Any) -> Value | bool:
    """For a union that the current instruction may have made, so that it is too late to fork."""
    is_open = isinstance(value, Union) and value not in ex.path.narrowed
    return truth(ex, calls.call(ex, calls.polyfill(ex, polyfills.truth), [value]) if is_open else value)


def _is_distinct_array(ex: Executor, first: Value, second: Value) -> bool:
    origins = [ex.inputs.values.get(each) for each in (first, second)]
    if origins[0] and origins[1]:
        return not ex.guards.check_whether_same(origins[0], origins[1])
    return all(
        origin or is_fresh(each) or (each.node and each.node.op.is_view)
        for each, origin in zip((first, second), origins, strict=True)
    )


def identical(ex: Executor, first: Any, second: Any) -> Value | bool:
    for unread, other in ((first, second), (second, first)):
        if isinstance(unread, Unread) and other is None:
            return ex.guards.check_whether_is(unread.origin, None)
    if isinstance(first, Unread) and isinstance(second, Unread):
        return first is second or ex.guards.check_whether_same(first.origin, second.origin)
    first, second = ex.resolve(first), ex.resolve(second)
    cls = attributes.class_of(ex, first)
    if first is second or cls is not attributes.class_of(ex, second):
        return first is second
    if cls is bool:
        return truth(ex, apply(ex, operator.eq, [first, second]))
    if isinstance(first, Object) and isinstance(second, Object):
        return fetching.are_same(ex, first, second)
    if isinstance(first, Object | Function) and isinstance(second, Object | Function):
        return bool(first.origin and second.origin and ex.guards.check_whether_same(first.origin, second.origin))
    if is_array(first) and is_array(second) and _is_distinct_array(ex, first, second):
        return False
    if (
        is_constant(first)
        and is_constant(second)
        and not (isinstance(first, int | float | str | bytes | tuple) and first == second)
    ):
        return False
    raise unsupported("the identity of these values is not tracked")


def contains(ex: Executor, item: Any, container: Any) -> Any:
    container = ex.resolve(container)
    if _is_users(container) and (method := attributes.special_method(ex, container, "__contains__")):
        return merged_truth(ex, calls.call(ex, method, [item]))
    if isinstance(container, Deferred) and container.function is dict.keys:
        container = ex.resolve(container.args[0])
    is_dict = containers.is_a(container, dict)
    if fetching.takes_any_key(ex, container, item) if is_dict else _is_given_set(container):
        return fetching.contains(ex, container, item)
    if is_dict:
        return containers.dict_value(ex, container, item) is not UNBOUND
    if containers.is_a(container, list) and containers.is_real(ex, container):
        return calls.call(ex, list.__contains__, [container, item])
    if isinstance(container, Range) and container.step == 1 and is_integer(item := ex.resolve(item)):
        return calls.call(ex, calls.polyfill(ex, polyfills.is_between), [item, container.start, container.stop])
    if isinstance(container, frozenset) or containers.is_a(container, set):
        container = tuple(container) if isinstance(container, frozenset) else containers.set_members(ex, container)
        if not (is_number(ex.resolve(item)) or is_constant(ex.resolve(item))):
            raise unsupported("the item may not be hashable")
    if isinstance(container, str | bytes) and is_constant(item := ex.resolve(item)):
        return calls.fold(operator.contains, [container, item])
    is_followed = type(container) is tuple or (
        containers.is_a(container, list) and isinstance(containers.content(ex, container, CONTENTS), Items)
    )
    if not is_followed:
        raise _unsupported_operands(ex, "in", [container])
    if not (is_constant(container) and all(each == each for each in container)):
        require_reflexive(ex, [item])
    return calls.call(ex, calls.polyfill(ex, polyfills.contains), [item, container])


def getitem(ex: Executor, container: Any, key: Any, *, resumable: bool = False) -> Any:
    container = ex.resolve(container)
    if _is_users(container) and (method := attributes.special_method(ex, container, "__getitem__")):
        return calls.call(ex, method, [key], resumable=resumable)
    match container:
        case NamedTuple():
            return containers.sequence_item(ex, container.items, key)
        case tuple() | str() | bytes():
            return containers.sequence_item(ex, container, key)
        case Range() if is_integer(key := ex.resolve(key)):
            position = indexing.resolve_index(ex.g, as_size(ex.g, key), iteration.range_length(ex, container))
            return container.start + container.step * position
        case Object(origin=origin) if origin and container.cls is tuple:
            return containers.long_tuple_item(ex, origin, as_size(ex.g, ex.resolve(key)))
        case Object() if container.cls is list:
            return containers.list_item(ex, container, key)
        case Object() if container.cls is dict and fetching.takes_any_key(ex, container, key):
            return fetching.load_any(ex, container, key)
        case Object(origin=origin) if origin and (join := joining.by_index_object(origin.value)):
            ex.guards.check_whether_is(origin, origin.value)
            return calls.call_library(ex, join, key if type(key := ex.resolve(key)) is tuple else [key])
        case Object() if container.cls is dict:
            if (value := containers.dict_value(ex, container, key)) is UNBOUND:
                raise raises("the key is missing")
            return value
        case Value():
            return calls.call_library(ex, operator.getitem, [container, key])
    raise _unsupported_operands(ex, "[]", [container])


def setitem(ex: Executor, container: Any, key: Any, value: Any, *, resumable: bool = False) -> None:
    container = ex.resolve(container)
    if _is_users(container) and (method := attributes.special_method(ex, container, "__setitem__")):
        calls.invoke(ex, method, [key, value], {}, Callee.RESULT_IS_DROPPED if resumable else None)
    elif containers.is_a(container, list):
        containers.set_list_item(ex, container, key, value)
    elif containers.is_a(container, dict):
        containers.set_dict_value(ex, container, key, value)
    elif is_array(container):
        calls.call_library(ex, operator.setitem, [container, key, value])
    else:
        raise _unsupported_operands(ex, "[] =", [container])
