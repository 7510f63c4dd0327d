"""Python's builtins and the methods of its containers. A handler has the signature of what it stands for."""

from __future__ import annotations

import abc
import enum
import inspect
import math
import operator
from collections.abc import Callable
from functools import cache, partial
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sot.executor import attributes, calls, containers, iteration, operators, polyfills
from sot.executor.values import (
    CONTENTS,
    DICT_VIEWS,
    Deferred,
    ErrorState,
    NamedTuple,
    Object,
    Range,
    RealList,
    Super,
    is_constant,
)
from sot.frontend.instructions import contains, merge_keywords
from sot.ir import sizes
from sot.ir.graph import NO_FAULTS, is_operand, type_of
from sot.ir.sizes import Expr
from sot.ir.types import INT
from sot.native import UNBOUND
from sot.ops import library, numbers
from sot.ops.arguments import as_size, is_number
from sot.ops.faults import ERRSTATE_KEYS
from sot.utils.errors import raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

H = TypeVar("H", bound=Callable[..., Any])

HANDLERS: dict[Any, Callable[..., Any]] = {}
signature = cache(inspect.signature)


def handles(*functions: Any) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _receiver(ex: Executor, value: Any, cls: type) -> Object:
    value = ex.resolve(value)
    if not containers.is_a(value, cls):
        raise unsupported(f"{attributes.describe(ex, value)} is not a plain {cls.__name__}")
    assert isinstance(value, Object)
    return value


def _name(ex: Executor, value: Any) -> str:
    name = ex.resolve(value)
    if not isinstance(name, str):
        raise unsupported("the name of an attribute is not a constant")
    return name


HANDLERS |= {
    len: lambda ex, value, /: operators.length(ex, value),
    bool: lambda ex, value=False, /: operators.truth(ex, value),
    operator.truth: lambda ex, value, /: operators.truth(ex, value),
    operator.not_: lambda ex, value, /: numbers.negate(ex.g, operators.truth(ex, value)),
    operator.is_: lambda ex, first, second, /: operators.identical(ex, first, second),
    operator.is_not: lambda ex, first, second, /: numbers.negate(ex.g, operators.identical(ex, first, second)),
    operator.getitem: lambda ex, container, key, /: operators.getitem(ex, container, key),
    operator.setitem: lambda ex, container, key, value, /: operators.setitem(ex, container, key, value),
    contains: lambda ex, item, container, /: operators.contains(ex, item, container),
    slice: lambda ex, first, *others: slice(first, *others[:2]),
    type: lambda ex, value, /: attributes.class_of(ex, value),
    callable: lambda ex, value, /: any("__call__" in vars(base) for base in attributes.class_of(ex, value).__mro__),
    setattr: lambda ex, owner, name, value, /: attributes.store(ex, owner, _name(ex, name), value),
    object.__init__: lambda ex, owner, /: None,
    zip: lambda ex, *iterables: Deferred(zip, iterables),
    enumerate: lambda ex, iterable, start=0: Deferred(enumerate, (iterable, start)),
    reversed: lambda ex, sequence, /: Deferred(reversed, (sequence,)),
    map: lambda ex, function, first, /, *others: Deferred(map, (function, first, *others)),
    filter: lambda ex, function, iterable, /: Deferred(filter, (function, iterable)),
    list: lambda ex, iterable=(), /: _copy_list(ex, iterable),
    list.copy: lambda ex, owner, /: _copy_list(ex, _receiver(ex, owner, list)),
    list.append: lambda ex, owner, item, /: containers.append(ex, _receiver(ex, owner, list), item),
    set: lambda ex, iterable=(), /: containers.new_set(ex, iteration.unpack(ex, iterable)),
    set.add: lambda ex, owner, member, /: _update_set(ex, owner, (member,)),
    dict.copy: lambda ex, owner, /: _dict(ex, _receiver(ex, owner, dict)),
}


def _checked_iterables(function: Any, first: int) -> None:
    """An iterator that is made late, at an exit, must not be one that could fail to be made."""
    make = HANDLERS[function]

    def handler(ex: Executor, *args: Any, **kwargs: Any) -> Any:
        try:
            deferred = make(ex, *args, **kwargs)
        except TypeError:
            raise unsupported(f"this form of {function.__name__}") from None
        for each in deferred.args[first : 1 if function is enumerate else None]:
            cls = attributes.class_of(ex, each)
            is_array = cls is np.ndarray and isinstance(operators.length(ex, each), int | Expr)
            allowed = (
                (list, tuple, range, str)
                if function is reversed
                else (list, tuple, range, str, dict, zip, enumerate, reversed)
            )
            if not (
                is_array
                or cls in allowed
                or (function is not reversed and isinstance(ex.resolve(each), Deferred | NamedTuple))
            ):
                raise unsupported(f"{function.__name__} of {attributes.describe(ex, each)}")
        if function is enumerate:
            as_size(ex.g, ex.resolve(deferred.args[1]))
        return deferred

    HANDLERS[function] = handler


for _function, _first in ((zip, 0), (enumerate, 0), (reversed, 0), (map, 1), (filter, 1)):
    _checked_iterables(_function, _first)
for _view in DICT_VIEWS:
    HANDLERS[_view] = partial(lambda view, ex, owner, /: Deferred(view, (_receiver(ex, owner, dict),)), _view)


@handles(object.__setattr__)
def _object_setattr(ex: Executor, owner: Any, name: Any, value: Any, /) -> None:
    attributes.store_directly(ex, ex.resolve(owner), _name(ex, name), value, None)


@handles(getattr)
def _getattr(ex: Executor, owner: Any, name: Any, default: Any = UNBOUND, /) -> Any:
    found = attributes.find(ex, owner, _name(ex, name))
    if found is UNBOUND and default is UNBOUND:
        raise raises(f"there is no attribute {name}")
    return default if found is UNBOUND else found


@handles(hasattr)
def _hasattr(ex: Executor, owner: Any, name: Any, /) -> bool:
    cls = attributes.class_of(ex, owner)
    if cls in (int, float, complex, bool, str, tuple, list, dict, type(None), np.ndarray) or issubclass(cls, np.number):
        return any(_name(ex, name) in vars(base) for base in cls.__mro__)
    return attributes.find(ex, owner, _name(ex, name)) is not UNBOUND


def _classes(ex: Executor, classinfo: Any) -> tuple[type, ...]:
    value = ex.resolve(classinfo)
    if isinstance(value, Object) and value.origin and isinstance(value.origin.value, UnionType):
        value = ex.inputs.field(value.origin, "__args__")
    value = value.__args__ if isinstance(value, UnionType) else value
    if type(value) is tuple:
        return tuple(cls for part in value for cls in _classes(ex, part))
    if type(value) not in (type, abc.ABCMeta, enum.EnumMeta):
        raise unsupported("the class has its own instance check")
    return (value,)


@handles(isinstance)
def _isinstance(ex: Executor, value: Any, classinfo: Any, /) -> bool:
    cls = attributes.class_of(ex, value)
    if not attributes.inherits(ex, cls, "__class__"):
        raise unsupported(f"{cls.__name__} overrides __class__")
    return issubclass(cls, _classes(ex, classinfo))


@handles(issubclass)
def _issubclass(ex: Executor, cls: Any, classinfo: Any, /) -> bool:
    return bool(calls.fold(issubclass, [calls.export(ex, cls), _classes(ex, classinfo)]))


@handles(super)
def _super(ex: Executor, after: Any = UNBOUND, receiver: Any = UNBOUND, /) -> Super:
    code, variables = ex.flow.code, ex.path.variables
    if after is UNBOUND and "__class__" in code.co_freevars and code.co_argcount:
        after = containers.content(ex, ex.resolve(variables[ex.flow.names.index("__class__")]), CONTENTS)
        in_cell = code.co_varnames[0] in code.co_cellvars
        receiver = containers.content(ex, ex.resolve(variables[0]), CONTENTS) if in_cell else variables[0]
    if receiver is UNBOUND or not isinstance(after := ex.resolve(after), type):
        raise unsupported("this form of super")
    return Super(after, receiver)


@handles(range)
def _range(ex: Executor, first: Any, second: Any = UNBOUND, step: Any = 1, /) -> Range:
    bounds = (0, first, step) if second is UNBOUND else (first, second, step)
    span = Range(*(as_size(ex.g, ex.resolve(bound)) for bound in bounds))
    ex.g.check(ex.g.compare(span.step, "!=", 0), "the step of a range is zero")
    return span


@handles(tuple)
def _tuple(ex: Executor, iterable: Any = (), /) -> tuple[Any, ...]:
    source = ex.resolve(iterable)
    return source if type(source) is tuple else tuple(iteration.unpack(ex, source))


def _copy_list(ex: Executor, iterable: Any) -> Object:
    source = ex.resolve(iterable)
    if containers.is_a(source, list) and isinstance(contents := containers.content(ex, source, CONTENTS), RealList):
        copy = library.call_returning_list(ex.g, list, contents.value)
        return containers.with_contents(ex, list, RealList(copy, contents.item))
    return containers.new_list(ex, source) if type(source) is tuple else iteration.collect(ex, source)


@handles(list.extend)
def _extend(ex: Executor, owner: Any, iterable: Any, /) -> None:
    target, items = _receiver(ex, owner, list), iteration.unpack(ex, iterable)
    if isinstance(ex.path.heap.get((target, CONTENTS)), containers.Items):
        containers.set_items(ex, target, containers.known_items(ex, target) + items)
    else:
        containers.change_real(ex, target, list.extend, tuple(items))


def _on_known_items(method: Any, positions: int) -> None:
    @handles(method)
    def handler(ex: Executor, owner: Any, /, *args: Any) -> Any:
        target = _receiver(ex, owner, list)
        items = containers.known_items(ex, target)
        indices = [containers.constant_index(ex, each) for each in args[:positions]]
        result = calls.fold(method, [items, *indices, *args[positions:]])
        containers.set_items(ex, target, items)
        return result


for _method, _positions in ((list.pop, 1), (list.insert, 1), (list.reverse, 0), (list.clear, 0)):
    _on_known_items(_method, _positions)


@handles(set.update)
def _update_set(ex: Executor, owner: Any, iterable: Any, /) -> None:
    target, source = _receiver(ex, owner, set), ex.resolve(iterable)
    added = source if isinstance(source, frozenset) else iteration.unpack(ex, source)
    members = (*containers.set_members(ex, target), *(containers.constant_key(ex, each) for each in added))
    ex.store(target, CONTENTS, tuple(dict.fromkeys(members)))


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


@handles(merge_keywords)
def _merge_keywords(ex: Executor, owner: Any, more: Any, /) -> None:
    if containers.dict_items(ex, ex.resolve(owner)).keys() & containers.dict_items(ex, ex.resolve(more)).keys():
        raise raises("a keyword is repeated")
    _update(ex, owner, more)


@handles(dict.get)
def _get(ex: Executor, owner: Any, key: Any, default: Any = None, /) -> Any:
    value = containers.dict_value(ex, _receiver(ex, owner, dict), key)
    return default if value is UNBOUND else value


@handles(dict.setdefault)
def _setdefault(ex: Executor, owner: Any, key: Any, default: Any = None, /) -> Any:
    value = _get(ex, owner, key, default)
    operators.setitem(ex, owner, key, value)
    return value


@handles(dict.pop)
def _pop(ex: Executor, owner: Any, key: Any, default: Any = UNBOUND, /) -> Any:
    value = _get(ex, owner, key, UNBOUND)
    if value is UNBOUND and default is not UNBOUND:
        return default
    containers.delete_item(ex, ex.resolve(owner), key)
    return value


def _fold_items(ex: Executor, iterable: Any, state: Any, step: Callable[[Any, Any], Any], *held: Any) -> Any:
    holder = Object(object)
    ex.store(holder, CONTENTS, state)

    def take(item: Any) -> bool:
        ex.store(holder, CONTENTS, step(ex.path.heap[holder, CONTENTS], item))
        return False

    iteration.consume(ex, iterable, take, holder, *held)
    return ex.path.heap[holder, CONTENTS]


@handles(sum)
def _sum(ex: Executor, iterable: Any, /, start: Any = 0) -> Any:
    if attributes.class_of(ex, start) in (str, bytes):
        raise raises("sum() cannot add strings")
    add, finish = (calls.polyfill(ex, each) for each in (polyfills.add_to_sum, polyfills.finish_sum))
    return calls.call(ex, finish, [_fold_items(ex, iterable, (start, 0.0), lambda *args: calls.call(ex, add, args))])


@handles(math.prod)
def _prod(ex: Executor, iterable: Any, /, *, start: Any = 1) -> Any:
    return _fold_items(ex, iterable, start, lambda *args: operators.apply(ex, operator.mul, args))


def _extreme(is_better: Any, ex: Executor, first: Any, /, *others: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    values = [ex.resolve(each) for each in (first, *others)]
    if others and default is not UNBOUND:
        raise raises("a default needs an iterable")
    if others and key is None and all(map(is_number, values)) and len(set(map(type_of, values))) == 1:
        best = values[0]
        for value in values[1:]:
            if type_of(best) == INT:
                best = (sizes.minimum if is_better is operator.lt else sizes.maximum)(best, value)
            else:
                best = numbers.choose(
                    ex.g, operators.truth(ex, operators.apply(ex, is_better, [value, best])), value, best
                )
        return best
    keep = calls.polyfill(ex, polyfills.keep_extreme)
    items = tuple(values) if others else values[0]
    state = _fold_items(ex, items, None, lambda *args: calls.call(ex, keep, [*args, key, is_better]), key, default)
    return calls.call(
        ex, calls.polyfill(ex, polyfills.finish_extreme), [state, () if default is UNBOUND else (default,)]
    )


HANDLERS |= {min: partial(_extreme, operator.lt), max: partial(_extreme, operator.gt)}


def _search(wanted: bool, ex: Executor, iterable: Any, /) -> Any:
    """`any` looks for a true item and `all` for a false one."""
    holder = Object(object)
    ex.store(holder, CONTENTS, not wanted)

    def take(item: Any) -> Any:
        is_true = operators.truth(ex, item)
        ex.store(holder, CONTENTS, is_true)
        return is_true if wanted else numbers.negate(ex.g, is_true)

    iteration.consume(ex, iterable, take, holder)
    return ex.path.heap[holder, CONTENTS]


HANDLERS |= {any: partial(_search, True), all: partial(_search, False)}


@handles(divmod)
def _divmod(ex: Executor, left: Any, right: Any, /) -> tuple[Any, Any]:
    if not (is_operand(ex.resolve(left)) and is_operand(ex.resolve(right))):
        raise unsupported("divmod of something that is not a number")
    return operators.apply(ex, operator.floordiv, [left, right]), operators.apply(ex, operator.mod, [left, right])


@handles(sorted)
def _sorted(ex: Executor, iterable: Any, /, *, reverse: Any = False) -> Object:
    items = calls.export(ex, (tuple(iteration.unpack(ex, iterable)), reverse))
    if not is_constant(items):
        raise unsupported("sorting run-time values")
    return containers.new_list(ex, calls.fold(sorted, [items[0]], {"reverse": items[1]}))


@handles(np.errstate)
def _errstate(ex: Executor, **modes: Any) -> ErrorState:
    muted = NO_FAULTS
    for key, mode in modes.items():
        if ex.resolve(mode) != "ignore" or key not in ("all", *ERRSTATE_KEYS):
            raise unsupported("an np.errstate that does more than ignore")
        for fault in ERRSTATE_KEYS.values() if key == "all" else [ERRSTATE_KEYS[key]]:
            muted |= fault
    return ErrorState(muted)


@handles(np.errstate.__enter__)
def _enter_errstate(ex: Executor, state: Any, /) -> None:
    if not isinstance(state, ErrorState):
        raise unsupported("an np.errstate that CPython made")
    ex.g.muted = ex.path.muted = ex.path.muted | state.muted


@handles(np.errstate.__exit__)
def _exit_errstate(ex: Executor, state: Any, /, *error: Any) -> None:
    if not isinstance(state, ErrorState) or state.previous is None:
        raise unsupported("an np.errstate that CPython entered")
    ex.g.muted = ex.path.muted = state.previous
