"""Python's builtin functions, and np.errstate."""

from __future__ import annotations

import abc
import enum
import functools
import itertools
import math
import operator
import typing
import weakref
from collections.abc import Callable
from types import GeneratorType, UnionType
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.executor import attributes, calls, containers, generators, iteration, numpy_source, operators, polyfills, text
from sot.executor.handlers import HANDLERS, handles
from sot.executor.paths import references
from sot.executor.values import (
    CONTENTS,
    DICT_VIEWS,
    Deferred,
    ErrorState,
    Function,
    Generator,
    NamedTuple,
    Object,
    Partial,
    Range,
    Super,
)
from sot.frontend.instructions import contains
from sot.guards.records import Kind
from sot.ir import sizes
from sot.ir.graph import NO_FAULTS, is_operand, type_of
from sot.ir.sizes import Size
from sot.ir.types import INT, SCALAR_TYPES
from sot.native import UNBOUND
from sot.ops import numbers
from sot.ops.arguments import as_size
from sot.ops.faults import ERRSTATE_KEYS
from sot.utils.errors import raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_PLACEHOLDER = getattr(functools, "_PlaceholderType", None)
_SEQUENCES = (list, tuple, range, str)
_VIEW_CLASSES: tuple[type, ...] = tuple(type(view({})) for view in DICT_VIEWS)
_ITERABLES = (*_SEQUENCES, dict, zip, enumerate, reversed, GeneratorType)


class _Registrations:
    """Its length counts the calls of `ABCMeta.register`, so a guard can watch them without running Python."""

    __len__: Any = staticmethod(abc.get_cache_token)


_REGISTRATIONS = _Registrations()


def _name(ex: Executor, value: Any) -> str:
    name = text.specialised(ex, ex.resolve(value))
    if not isinstance(name, str):
        raise unsupported("the name of an attribute is not a constant")
    return name


HANDLERS |= {
    len: lambda ex, value, /: operators.length(ex, value),
    bool: lambda ex, value=False, /: operators.merged_truth(ex, value),
    operator.truth: lambda ex, value, /: operators.truth(ex, value),
    operator.not_: lambda ex, value, /: numbers.negate(ex.g, operators.truth(ex, value)),
    operator.is_: lambda ex, first, second, /: operators.identical(ex, first, second),
    operator.is_not: lambda ex, first, second, /: numbers.negate(ex.g, operators.identical(ex, first, second)),
    operator.getitem: lambda ex, container, key, /: operators.getitem(ex, container, key),
    operator.setitem: lambda ex, container, key, value, /: operators.setitem(ex, container, key, value),
    operator.delitem: lambda ex, container, key, /: containers.delete_item(ex, ex.resolve(container), key),
    contains: lambda ex, item, container, /: operators.contains(ex, item, container),
    type: lambda ex, value, /: attributes.class_of(ex, value),
    str: lambda ex, value="", /: text.formatted(ex, str, [value]),
    typing.cast: lambda ex, kind, value, /: value,
    repr: lambda ex, value, /: text.formatted(ex, repr, [value]),
    format: lambda ex, value, spec="", /: text.formatted(ex, format, [value, spec]),
    setattr: lambda ex, owner, name, value, /: attributes.store(ex, owner, _name(ex, name), value),
    object.__init__: lambda ex, owner, /: None,
}


HANDLERS |= numpy_source.HANDLERS


@handles(callable)
def _callable(ex: Executor, value: Any, /) -> bool:
    return attributes.class_attribute(ex, attributes.class_of(ex, value), "__call__") is not UNBOUND


@handles(functools.partial)
def _partial(ex: Executor, function: Any, /, *args: Any, **kwargs: Any) -> Partial:
    if not _callable(ex, function):
        raise raises("partial needs a callable")
    if _PLACEHOLDER and any(attributes.class_of(ex, each) is _PLACEHOLDER for each in (*args, *kwargs.values())):
        raise unsupported("a partial with a placeholder")
    return Partial(function, args, tuple(kwargs.items()))


@handles(slice)
def _slice(ex: Executor, first: Any, second: Any = UNBOUND, step: Any = None, /) -> slice:
    return slice(first) if second is UNBOUND else slice(first, second, step)


def _iterable(ex: Executor, value: Any, classes: tuple[type, ...] = _ITERABLES) -> Any:
    """An iterator that is made late, at an exit, must not be one that could fail to be made."""
    cls = attributes.class_of(ex, value)
    if cls is np.ndarray:
        operators.length(ex, value)
    elif cls not in classes and not (classes is _ITERABLES and isinstance(ex.resolve(value), Deferred | NamedTuple)):
        raise unsupported(f"iterating over {attributes.describe(ex, value)}")
    ex.has_dated_iterators |= cls is dict or cls in _VIEW_CLASSES or (cls is list and classes is _SEQUENCES)
    return value


def _side_by_side(ex: Executor, iterables: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each gets a position of its own, which is wrong for an iterator that is given twice."""
    iterators = [each for each in references(iterables, {}) if isinstance(each, Deferred | Generator)]
    if len(set(iterators)) < len(iterators):
        raise unsupported("one iterator is consumed twice over")
    return tuple(_iterable(ex, each) for each in iterables)


def _count(ex: Executor, iterable: Any) -> Size:
    source = ex.resolve(iterable)
    if isinstance(source, Deferred) and source.function in (reversed, enumerate):
        return _count(ex, source.args[0])
    return operators.length(ex, source)


@handles(zip)
def _zip(ex: Executor, /, *iterables: Any, strict: Any = False) -> Deferred:
    deferred = Deferred(zip, _side_by_side(ex, iterables))
    if ex.resolve(strict) is not False:
        for first, second in itertools.pairwise(_count(ex, each) for each in iterables):
            ex.g.require_equal(first, second, "the arguments of zip differ in length")
    return deferred


@handles(enumerate)
def _enumerate(ex: Executor, /, iterable: Any, start: Any = 0) -> Deferred:
    function = polyfills.LAZY_ENUMERATE if generators.is_lazy(ex.resolve(iterable)) else enumerate
    return Deferred(function, (_iterable(ex, iterable), as_size(ex.g, ex.resolve(start))))


@handles(reversed)
def _reversed(ex: Executor, sequence: Any, /) -> Deferred:
    return Deferred(reversed, (_iterable(ex, sequence, _SEQUENCES),))


@handles(iter)
def _iter(ex: Executor, iterable: Any, /) -> Any:
    source = ex.resolve(iterable)
    return source if generators.is_lazy(source) else Deferred(iter, (_iterable(ex, source, _SEQUENCES),))


@handles(next)
def _next(ex: Executor, iterator: Any, default: Any = UNBOUND, /) -> Any:
    """Only of an iterator that is dropped afterwards."""
    if not generators.is_lazy(ex.resolve(iterator)):
        raise unsupported(f"next of {attributes.describe(ex, iterator)}")
    found = _fold_items(ex, iterator, () if default is UNBOUND else (default,), lambda _, item: (item,), stops=True)
    return calls.call(ex, calls.polyfill(ex, polyfills.first), [found])


@handles(str.join)
def _join(ex: Executor, separator: Any, iterable: Any, /) -> Any:
    parts = [ex.resolve(part) for item in iteration.unpack(ex, iterable) for part in (separator, item)]
    if not (parts and all(map(text.is_string, parts))):
        raise unsupported("joining nothing, or something that is not a string")
    return text.formatted(ex, text.join, parts[1:])


@handles(map)
def _map(ex: Executor, function: Any, first: Any, /, *others: Any) -> Deferred:
    return Deferred(map, (function, *_side_by_side(ex, (first, *others))))


@handles(filter)
def _filter(ex: Executor, function: Any, iterable: Any, /) -> Deferred:
    return Deferred(filter, (function, _iterable(ex, iterable)))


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
    if cls in SCALAR_TYPES or cls in (str, tuple, list, dict, type(None), np.ndarray):
        return any(_name(ex, name) in vars(base) for base in cls.__mro__)
    return attributes.find(ex, owner, _name(ex, name)) is not UNBOUND


def _classes(ex: Executor, classinfo: Any) -> tuple[type, ...]:
    value: Any = ex.resolve(classinfo)
    if isinstance(value, Object) and value.origin and type(value.origin.value) is UnionType:
        value = ex.inputs.field(value.origin, "__args__")
    value = value.__args__ if isinstance(value, UnionType) else value
    if isinstance(value, tuple):
        return tuple(cls for part in value for cls in _classes(ex, part))
    if not isinstance(value, type) or type(value) not in (type, abc.ABCMeta, enum.EnumMeta):
        raise unsupported("the class has its own instance check")
    return (value,)


@handles(isinstance)
def _isinstance(ex: Executor, value: Any, classinfo: Any, /) -> bool:
    cls = attributes.class_of(ex, value)
    lookup = None if attributes.is_builtin(cls) else attributes.class_attribute(ex, cls, "__getattribute__")
    if cls in weakref.ProxyTypes or isinstance(lookup, Function) or not attributes.inherits(ex, cls, "__class__"):
        raise unsupported(f"{cls.__name__} overrides __class__")
    return _issubclass(ex, cls, classinfo)


@handles(issubclass)
def _issubclass(ex: Executor, cls: Any, classinfo: Any, /) -> bool:
    if not isinstance(cls := ex.resolve(cls), type):
        raise unsupported("issubclass of something that is not a class")
    attributes.bases_of(ex, cls)
    classes = _classes(ex, classinfo)
    if issubclass(cls, classes):
        return True
    if any(isinstance(each, abc.ABCMeta) for each in classes):
        ex.guards.add(Kind.HAS_LENGTH, None, ex.guards.constant(_REGISTRATIONS).register, len(_REGISTRATIONS))
    return False


@handles(super)
def _super(ex: Executor, after: Any = UNBOUND, receiver: Any = UNBOUND, /) -> Super:
    code, variables = ex.flow.code, ex.path.variables
    if after is UNBOUND and "__class__" in code.co_freevars and code.co_argcount:
        after = containers.content(ex, ex.resolve(variables[ex.flow.names.index("__class__")]), CONTENTS)
        in_cell = code.co_varnames[0] in code.co_cellvars
        receiver = containers.content(ex, ex.resolve(variables[0]), CONTENTS) if in_cell else variables[0]
    if receiver is UNBOUND or not isinstance(after := ex.resolve(after), type):
        raise unsupported("this form of super")
    attributes.class_behind(ex, proxy := Super(after, receiver))
    return proxy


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


def _fold_items(
    ex: Executor, iterable: Any, state: Any, step: Callable[[Any, Any], Any], *held: Any, stops: bool = False
) -> Any:
    holder = Object(object)
    ex.store(holder, CONTENTS, state)

    def take(item: Any) -> bool:
        ex.store(holder, CONTENTS, step(ex.path.heap[holder, CONTENTS], item))
        return stops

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


@handles(functools.reduce)
def _reduce(ex: Executor, function: Any, iterable: Any, initial: Any = UNBOUND, /) -> Any:
    step, start = calls.polyfill(ex, polyfills.reduce), () if initial is UNBOUND else (initial,)
    state = _fold_items(ex, iterable, start, lambda *args: calls.call(ex, step, [function, *args]), function)
    return calls.call(ex, calls.polyfill(ex, polyfills.first), [state])


def _extreme(is_better: Any, ex: Executor, first: Any, /, *others: Any, key: Any = None, default: Any = UNBOUND) -> Any:
    values = [ex.resolve(each) for each in (first, *others)]
    if others and default is not UNBOUND:
        raise raises("a default needs an iterable")
    if others and key is None and numbers.can_choose_among(values):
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


HANDLERS |= {min: functools.partial(_extreme, operator.lt), max: functools.partial(_extreme, operator.gt)}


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


HANDLERS |= {any: functools.partial(_search, True), all: functools.partial(_search, False)}


@handles(divmod)
def _divmod(ex: Executor, left: Any, right: Any, /) -> tuple[Any, Any]:
    if not (is_operand(ex.resolve(left)) and is_operand(ex.resolve(right))):
        raise unsupported("divmod of something that is not a number")
    return operators.apply(ex, operator.floordiv, [left, right]), operators.apply(ex, operator.mod, [left, right])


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
