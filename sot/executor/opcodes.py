"""One handler for each step of the instruction set."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CellType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sot.executor import (
    assertions,
    attributes,
    builtins,
    calls,
    containers,
    generators,
    iteration,
    methods,
    operators,
    text,
)
from sot.executor.inputs import is_plain_data
from sot.executor.paths import RETURNED
from sot.executor.values import CONTENTS, Cursor, Deferred, Function, Method, Object, Super, Suspended, Unread, Zipped
from sot.frontend.instructions import Action
from sot.guards.records import Kind
from sot.native import UNBOUND
from sot.ops.dispatch import IN_PLACE
from sot.utils.errors import BreakGraphError, Reason, raises, unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

Handler = Callable[["Executor", Any], None]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[Action, Handler] = {}
# In the order in which they leave the stack.
_FUNCTION_PARTS = {
    0x10: "annotations",
    0x08: "closure",
    0x04: "annotations",
    0x02: "keyword_defaults",
    0x01: "defaults",
}


def handles(handler: H) -> H:
    HANDLERS[Action[handler.__name__.strip("_").upper()]] = handler
    return handler


def _push(ex: Executor, *values: Any) -> None:
    ex.path.stack.extend(values)


def _take(ex: Executor, count: int) -> list[Any]:
    stack = ex.path.stack
    taken = stack[len(stack) - count :]
    del stack[len(stack) - count :]
    return taken


def _bound(ex: Executor, value: Any, name: str) -> Any:
    value = containers.present(ex, value)
    if value is UNBOUND:
        raise raises(f"{name} is not bound")
    return value


@handles
def load_const(ex: Executor, value: Any) -> None:
    _push(ex, value)


@handles
def load_fast(ex: Executor, index: int) -> None:
    _push(ex, _bound(ex, ex.path.variables[index], ex.flow.names[index]))


@handles
def store_fast(ex: Executor, index: int) -> None:
    value = ex.path.variables[index] = ex.path.stack.pop()
    ex.check_keepable(value)
    calls.suggest_name(value, ex.flow.names[index])


@handles
def delete_fast(ex: Executor, index: int) -> None:
    value = _bound(ex, ex.path.variables[index], ex.flow.names[index])
    origin = value.origin if isinstance(value, Unread | Object) else None
    if origin and not (is_plain_data(origin.value) or type(origin.value) is np.ndarray):
        raise unsupported("deleting an object may run its finalizer")
    ex.path.variables[index] = UNBOUND


@handles
def take_fast(ex: Executor, index: int) -> None:
    _push(ex, ex.path.variables[index])
    ex.path.variables[index] = UNBOUND


@handles
def load_global(ex: Executor, name: str) -> None:
    owner = ex.activation.function.owner
    for (written, key), value in ex.path.heap.items():
        if key == name and written.cls is dict and written.origin and written is _globals(ex):
            _push(ex, _bound(ex, value, name))
            return
    _push(ex, _bound(ex, ex.inputs.unread(ex.guards.load(Kind.GLOBAL, owner, name)), name))


def _globals(ex: Executor) -> Any:
    return ex.inputs.field(ex.activation.function.owner, "__globals__")


@handles
def store_global(ex: Executor, name: str) -> None:
    ex.store(_globals(ex), name, ex.path.stack.pop())


@handles
def import_(ex: Executor, name: str) -> None:
    """Only of a module that is loaded already."""
    level, members = (ex.resolve(each) for each in _take(ex, 2))
    modules = ex.guards.constant(sys.modules)
    whole, first = (ex.inputs.read(ex.guards.load(Kind.ITEM, modules, each)) for each in (name, name.partition(".")[0]))
    if level or not isinstance(whole, ModuleType) or not isinstance(first, ModuleType):
        raise unsupported(f"the first or a relative import of {name}")
    for member in members or ():
        attributes.load(ex, whole, member)  # One that is missing may be a submodule, which CPython has to import.
    _push(ex, whole if members else first)


@handles
def make_cell(ex: Executor, index: int) -> None:
    cell = Object(CellType)
    ex.store(cell, CONTENTS, ex.path.variables[index])
    ex.path.variables[index] = cell


@handles
def copy_free_vars(ex: Executor, count: int) -> None:
    function = ex.activation.function
    cells = function.closure
    if function.origin:
        names = function.code.co_freevars
        cells = [
            ex.inputs.unread(ex.guards.load(Kind.CLOSURE, function.origin, index, names[index]))
            for index in range(count)
        ]
    ex.path.variables[-count:] = cells


@handles
def load_deref(ex: Executor, index: int) -> None:
    cell = ex.resolve(ex.path.variables[index])
    _push(ex, _bound(ex, containers.content(ex, cell, CONTENTS), ex.flow.names[index]))


@handles
def store_deref(ex: Executor, index: int) -> None:
    ex.store(ex.resolve(ex.path.variables[index]), CONTENTS, ex.path.stack.pop())


@handles
def load_attr(ex: Executor, name: str) -> None:
    _push(ex, attributes.load(ex, ex.path.stack.pop(), name, resumable=True))


@handles
def store_attr(ex: Executor, name: str) -> None:
    value, owner = _take(ex, 2)
    attributes.store(ex, owner, name, value, resumable=True)


@handles
def load_super_attr(ex: Executor, name: str) -> None:
    function, after, receiver = _take(ex, 3)
    if ex.resolve(function) is not super:
        raise unsupported("the name super is rebound")
    _push(ex, attributes.load(ex, Super(ex.resolve(after), receiver), name))


@handles
def load_special(ex: Executor, name: str) -> None:
    _push(ex, attributes.context_method(ex, ex.resolve(ex.path.stack.pop()), name))


@handles
def split_method(ex: Executor, _: None) -> None:
    """As CPython does, which shows in the messages of its errors."""
    for each in ex.path.stack[-2:]:
        if isinstance(each, Method):
            ex.path.stack[-2:] = each.function, each.receiver


@handles
def pop(ex: Executor, _: None) -> None:
    ex.path.stack.pop()


@handles
def copy(ex: Executor, depth: int) -> None:
    _push(ex, ex.path.stack[-depth])


@handles
def swap(ex: Executor, depth: int) -> None:
    stack = ex.path.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@handles
def apply(ex: Executor, argument: tuple[Any, int]) -> None:
    function, count = argument
    operands = _take(ex, count)
    if function is operator.getitem:
        result = operators.getitem(ex, *operands, resumable=True)
    elif function in IN_PLACE:
        result = operators.apply(ex, function, operands, resumable=True)
    else:
        result = calls.call(ex, function, operands)
    _push(ex, result)


@handles
def store_item(ex: Executor, _: None) -> None:
    value, container, key = _take(ex, 3)
    operators.setitem(ex, container, key, value, resumable=True)


@handles
def delete_item(ex: Executor, _: None) -> None:
    container, key = _take(ex, 2)
    containers.delete_item(ex, ex.resolve(container), key)


@handles
def build_tuple(ex: Executor, count: int) -> None:
    _push(ex, tuple(_take(ex, count)))


@handles
def build_list(ex: Executor, count: int) -> None:
    _push(ex, containers.new_list(ex, _take(ex, count)))


@handles
def build_set(ex: Executor, count: int) -> None:
    _push(ex, containers.new_set(ex, _take(ex, count)))


@handles
def build_map(ex: Executor, count: int) -> None:
    flat = _take(ex, 2 * count)
    _push(ex, containers.new_dict(ex, zip(flat[::2], flat[1::2], strict=True)))


@handles
def build_const_key_map(ex: Executor, count: int) -> None:
    *values, keys = _take(ex, count + 1)
    _push(ex, containers.new_dict(ex, zip(ex.resolve(keys), values, strict=True)))


@handles
def build_string(ex: Executor, count: int) -> None:
    _push(ex, text.formatted(ex, text.join, _take(ex, count)))


@handles
def format_(ex: Executor, argument: tuple[Any, bool]) -> None:
    conversion, has_spec = argument
    value, *spec = _take(ex, 1 + has_spec)
    value = text.formatted(ex, conversion, [value]) if conversion else value
    _push(ex, text.formatted(ex, format, [value, *(spec or [""])]))


@handles
def grow(ex: Executor, argument: tuple[Any, int, int]) -> None:
    method, count, depth = argument
    operands = _take(ex, count)
    calls.call(ex, method, [ex.path.stack[-depth], *operands])


@handles
def unpack(ex: Executor, argument: tuple[int, int | None]) -> None:
    before, after = argument
    items = iteration.unpack(ex, ex.path.stack.pop(), before if after is None else None)
    if len(items) < before + (after or 0) or (after is None and len(items) > before):
        raise raises("the number of values to unpack is wrong")
    if after is not None:
        end = len(items) - after
        items = [*items[:before], containers.new_list(ex, items[before:end]), *items[end:]]
    _push(ex, *reversed(items))


@handles
def match_kind(ex: Executor, type_flag: int) -> None:
    _push(ex, bool(attributes.class_of(ex, ex.path.stack[-1]).__flags__ & type_flag))


@handles
def match_keys(ex: Executor, _: None) -> None:
    subject, keys = (ex.resolve(each) for each in ex.path.stack[-2:])
    if not containers.is_a(subject, dict):
        raise unsupported("a mapping pattern on something that is not a dict")
    values = tuple(containers.dict_value(ex, subject, key) for key in keys)
    if len({containers.constant_key(ex, key) for key in keys}) < len(keys):
        raise raises("a mapping pattern repeats a key")
    _push(ex, None if any(value is UNBOUND for value in values) else values)


@handles
def match_class(ex: Executor, count: int) -> None:
    subject, cls, names = _take(ex, 3)
    cls = ex.resolve(cls)
    if not isinstance(cls, type):
        raise raises("a class pattern needs a class")
    if not calls.call(ex, isinstance, [subject, cls]):
        _push(ex, None)
    elif count == 1 and not names and cls in (bool, bytes, dict, float, int, list, set, str, tuple):
        _push(ex, (subject,))
    else:
        declared = ex.resolve(attributes.load(ex, cls, "__match_args__")) if count else ()
        positional = tuple(map(ex.resolve, declared)) if type(declared) is tuple else ()
        wanted = (*positional[:count], *ex.resolve(names))
        if len(positional) < count or any(type(name) is not str for name in wanted) or len(set(wanted)) < len(wanted):
            raise raises("the class pattern is malformed")
        _push(ex, tuple(attributes.load(ex, subject, name) for name in wanted))


def _callable(ex: Executor) -> tuple[Any, list[Any]]:
    """A callable takes two slots: itself and an empty one in either order, or a function and its receiver."""
    slots = [ex.inputs.if_present(each.origin) if isinstance(each, Unread) else each for each in _take(ex, 2)]
    function, *receiver = (each for each in slots if each is not UNBOUND)
    return function, receiver


@handles
def call(ex: Executor, argument: tuple[int, tuple[str, ...] | None]) -> None:
    count, names = argument
    keywords = calls.export(ex, ex.path.stack.pop()) if names is None else names
    values = _take(ex, count)
    function, receiver = _callable(ex)
    split = count - len(keywords)
    kwargs = dict(zip(keywords, values[split:], strict=True))
    _push(ex, calls.call(ex, function, [*receiver, *values[:split]], kwargs, resumable=True))


@handles
def call_starred(ex: Executor, _: None) -> None:
    args, keywords = _take(ex, 2)
    function, receiver = _callable(ex)
    keywords = ex.resolve(keywords)
    kwargs = {} if keywords is UNBOUND else containers.dict_items(ex, keywords)
    if not all(isinstance(key, str) for key in kwargs):
        raise raises("keywords must be strings")
    _push(ex, calls.call(ex, function, [*receiver, *iteration.unpack(ex, args)], kwargs, resumable=True))


@handles
def make_function(ex: Executor, _: None) -> None:
    _push(ex, Function(ex.resolve(ex.path.stack.pop()), ex.activation.function.owner))


@handles
def set_function_parts(ex: Executor, flags: int) -> None:
    function = ex.resolve(ex.path.stack.pop())
    if function.origin:
        raise unsupported("the function was made by CPython")
    parts = {name: ex.path.stack.pop() for flag, name in _FUNCTION_PARTS.items() if flags & flag}
    if "closure" in parts:
        parts["closure"] = ex.resolve(parts["closure"])
    _push(ex, replace(function, **parts))


@handles
def get_iter(ex: Executor, _: None) -> None:
    source = ex.resolve(ex.path.stack.pop())
    if isinstance(source, Object) and (method := attributes.special_method(ex, source, "__iter__")):
        source = ex.resolve(calls.call(ex, method, []))
        if not generators.is_lazy(source):
            raise unsupported("__iter__ returns neither a generator nor the iterator of a sequence")
    if isinstance(source, Deferred) and source.function is iter:
        iteration.check_unshared(ex, source)
        source = source.args[0]
    elif generators.is_lazy(source):
        source = generators.start(ex, source)
    _push(ex, source if isinstance(source, Suspended) else iteration.cursor_over(ex, source))


@handles
def for_iter(ex: Executor, _: None) -> None:
    is_due, position, ex.path.has_item = ex.path.has_item, ex.path.position, False
    cursor = ex.resolve(ex.path.stack.pop())
    if isinstance(cursor, Suspended):
        going, done = generators.step(ex, cursor)
    elif isinstance(cursor, Cursor | Zipped):
        going, done = ex.split(is_due or iteration.has_next(ex, cursor))
        if going:
            ex.switch_to(going)
            item = iteration.current(ex, cursor)
            going = ex.path
            _push(ex, iteration.advanced(cursor, 1), item)
    else:
        raise BreakGraphError(Reason.ITERATOR, f"a loop over {attributes.describe(ex, cursor)}")
    ex.go_on((going, position + 1), (done, ex.flow.instructions[position].target))


@handles
def jump(ex: Executor, _: None) -> None:
    ex.go_on((ex.path, ex.flow.instructions[ex.path.position].target))


@handles
def branch(ex: Executor, argument: tuple[bool, bool]) -> None:
    jumps_if, keeps = argument
    value, position = ex.path.stack.pop(), ex.path.position
    paths = ex.split(operators.truth(ex, value))
    jumping, staying = paths if jumps_if else paths[::-1]
    if jumping and keeps:
        jumping.stack.append(value)
    ex.go_on((jumping, ex.flow.instructions[position].target), (staying, position + 1))


@handles
def return_(ex: Executor, _: None) -> None:
    ex.path.stack, ex.path.returned_from = ex.path.stack[-1:], ex.location
    ex.go_on((ex.path, RETURNED))


@handles
def yield_(ex: Executor, _: None) -> None:
    consumer, position = ex.activation.consumer, ex.path.position
    assert consumer
    stops = consumer(ex.path.stack.pop())
    if stops is not False and ex.flow.cleans_up(position):
        raise unsupported("a generator is abandoned inside a try or with block")
    stopping, going = ex.split(stops)
    if going:
        going.stack.append(None)
    if stopping:
        stopping.stack = [None]
    ex.go_on((stopping, RETURNED), (going, position + 1))


@handles
def suspend(ex: Executor, _: None) -> None:
    _push(ex, generators.suspend(ex))
    return_(ex, None)


@handles
def restore(ex: Executor, _: None) -> None:
    _push(ex, *ex.path.variables.pop())


@handles
def finish(ex: Executor, _: None) -> None:
    _push(ex, None)
    return_(ex, None)


@handles
def raise_(ex: Executor, _: None) -> None:
    raise raises("a raise statement")


@handles
def refuse(ex: Executor, name: str) -> None:
    raise BreakGraphError(Reason.UNSUPPORTED_SYNTAX, f"the instruction {name}")


assert HANDLERS.keys() == set(Action)
__all__ = ["HANDLERS", "assertions", "builtins", "methods"]  # Importing the modules registers their handlers.
