"""Writes the recipe that turns a symbolic state back into Python objects."""

from __future__ import annotations

import functools
import operator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, Protocol

import numpy as np

from sot import native
from sot.executor.inputs import Inputs
from sot.executor.paths import Frame, Heap, contents_by_object, references
from sot.executor.values import (
    CONTENTS,
    TWIN,
    Cursor,
    Deferred,
    ErrorState,
    Fetched,
    Function,
    Generator,
    Items,
    Method,
    NamedTuple,
    Object,
    Partial,
    Range,
    RealList,
    Super,
    Suspended,
    Text,
    Union,
    Unread,
    Zipped,
    is_constant,
)
from sot.frontend.flow import Flow
from sot.frontend.resume import Callee, build_resume_code
from sot.ir import recipes
from sot.ir.aliasing import root_of
from sot.ir.graph import Location, Snapshot, Value, is_array
from sot.ir.recipes import Boxed, Call, Constant, Recipe, Register, Select, Sequence, Tuple
from sot.ir.sizes import Expr
from sot.ops.faults import errstate_ignoring


class Sites(Protocol):
    """Where the executor finds decoded code, and the points at which CPython or a later graph takes over."""

    @property
    def backend(self) -> str: ...

    def flow(self, code: CodeType) -> Flow: ...

    def point(self, code: CodeType, position: int, depth: int, callee: Callee | None) -> native.Point: ...


def _empty_closure(code: CodeType) -> tuple[CellType, ...]:
    """For a function that gets its real cells later."""
    return tuple(CellType() for _ in code.co_freevars)


def _make_function(
    owner: FunctionType, code: CodeType, defaults: Any, keyword_defaults: Any, annotations: Any, closure: Any
) -> FunctionType:
    function = FunctionType(code, owner.__globals__, None, defaults, closure or _empty_closure(code))
    function.__kwdefaults__ = keyword_defaults
    if isinstance(annotations, tuple):
        function.__annotations__ = dict(zip(annotations[::2], annotations[1::2], strict=True))
    elif annotations is not None:
        function.__annotate__ = annotations  # type: ignore[attr-defined]
    return function


def _start_generator(function: FunctionType, args: tuple[Any, ...], kwargs: tuple[tuple[str, Any], ...]) -> Any:
    return function(*args, **dict(kwargs))


def _make_partial(function: Any, args: tuple[Any, ...], kwargs: tuple[tuple[str, Any], ...]) -> Any:
    return functools.partial(function, *args, **dict(kwargs))


@functools.lru_cache
def _generator_code(flow: Flow, position: int, depth: int) -> CodeType:
    return build_resume_code(flow, position, depth, {}, None)


def _resume_generator(flow: Flow, position: int, point: native.Point, owner: FunctionType, *slots: Any) -> Any:
    code = _generator_code(flow, position, point.stack_depth)
    function = FunctionType(code, owner.__globals__, closure=_empty_closure(code))
    return function(native.Continuation(point, True, owner, *slots))


def _attempt(function: Any, *args: Any) -> Any:
    """Every alternative of a union is made, and those not chosen have arbitrary parts, which may not fit."""
    try:
        return function(*args)
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError):
        return None


def _twin_or(twin: Any, new: Any) -> Any:
    return new if twin is native.UNBOUND else twin


def _entered(state: np.errstate) -> np.errstate:
    state.__enter__()
    return state


def _bind(function: Any, receiver: Any) -> Any:
    return function.__get__(receiver, type(receiver))


def _store_item_or_delete(owner: dict[Any, Any], key: Any, value: Any) -> None:
    if value is native.UNBOUND:
        owner.pop(key, None)
    else:
        owner[key] = value


def _store_attribute_if_bound(owner: Any, name: str, value: Any) -> None:
    if value is not native.UNBOUND:
        (setattr if issubclass(type(owner), type) else object.__setattr__)(owner, name, value)


def _may_be_unbound(value: Any) -> bool:
    if isinstance(value, Union):
        return any(map(_may_be_unbound, value.alternatives))
    return (value.origin.value if isinstance(value, Unread) else value) is native.UNBOUND


class Rebuilder:
    def __init__(self, inputs: Inputs, sites: Sites, heap: Heap) -> None:
        self._inputs, self._sites = inputs, sites
        self._contents = contents_by_object(heap)
        self._made: dict[int, tuple[Any, Recipe]] = {}
        self._is_optional = False  # Within an alternative of a union.
        self._unfilled = [(owner, False) for owner in self._contents if owner.origin]

    def returning(self, result: Any, location: Location) -> Snapshot:
        return self._finish(self._recipe(result), location, is_return=True)

    def continuing(self, frames: tuple[Frame, ...], *, interpret: bool, is_break: bool = False) -> Snapshot:
        """Each frame goes on in CPython, with its callee on its stack. Without `interpret` guards are tried first."""
        exposed = self._exposed(frames) if is_break else set()
        saved = [self._saved(frame, interpret or frame.callee is not None, exposed) for frame in frames]
        # Where the innermost frame waits for a callee, it is a library call that has failed.
        continuation: tuple[Recipe, ...] = (Constant(native.Failure()),) if frames[-1].callee else ()
        for parts in reversed(saved):
            continuation = (Call(native.Continuation, (*parts, *continuation)),)
        return self._finish(continuation[0], frames[-1].location, is_return=False)

    def _exposed(self, frames: tuple[Frame, ...]) -> set[int]:
        """The ids of the objects that CPython gets hold of. It may keep only a weak reference or an address."""
        roots: list[Any] = [owner for owner in self._contents if owner.origin]
        for frame in frames:
            live = frame.flow.live[frame.position]
            roots += [*frame.stack, *(value for index, value in enumerate(frame.variables) if live >> index & 1)]
        reached = list(references(roots, self._contents))
        arrays = [value for value in reached if is_array(value)]
        objects = [value for value in reached if isinstance(value, Object | Function | Generator | Partial)]
        return set(map(id, (*arrays, *map(root_of, arrays), *objects)))

    def _saved(self, frame: Frame, interpret: bool, exposed: set[int]) -> list[Recipe]:
        live = frame.flow.live[frame.position]
        # A dead variable still keeps its object alive, which the program can notice. A dead number cannot.
        variables = [
            value
            if live >> index & 1 or id(value) in exposed or (isinstance(value, Unread | Object) and value.origin)
            else native.UNBOUND
            for index, value in enumerate(frame.variables)
        ]
        point = self._sites.point(frame.flow.code, frame.position, len(frame.stack) + bool(frame.callee), frame.callee)
        owner = Register(frame.function.owner.register)
        needs_closure = frame.position == 0 and frame.flow.code.co_freevars
        function = self._recipe(frame.function) if needs_closure else owner
        return [Constant(point), Constant(interpret), function, *map(self._recipe, (*variables, *frame.stack))]

    def _finish(self, result: Recipe, location: Location, *, is_return: bool) -> Snapshot:
        writes: list[Recipe] = []
        while self._unfilled:
            # What an object refers to is filled first, because an iterator may be made over it.
            owner, self._is_optional = self._unfilled.pop(0)
            writes[:0] = self._fill(owner)
        recipe = Sequence((*writes, result)) if writes else result
        return Snapshot(recipe, recipes.operands(recipe), location, is_return)

    def _fill(self, owner: Object) -> list[Recipe]:
        writes: list[Recipe] = []
        for key, value in self._contents.get(owner, {}).items():
            if key is TWIN or isinstance(value, RealList) or (isinstance(value, Items) and not value.is_modified):
                continue
            if owner.cls is list:
                writes.append(self._call(operator.setitem, owner, slice(None), value.values))
            elif owner.cls is set:
                writes.append(self._call(set.update, owner, value))
            elif owner.cls is dict:
                store = _store_item_or_delete if _may_be_unbound(value) else operator.setitem
                writes.append(self._call(store, owner, key, value))
            else:
                is_plain = issubclass(owner.cls, type) or owner.cls.__setattr__ is object.__setattr__
                name = "cell_contents" if owner.cls is CellType else key
                store_field = setattr if is_plain and not _may_be_unbound(value) else _store_attribute_if_bound
                writes.append(self._call(store_field, owner, name, value))
        return writes

    def _call(self, function: Any, *arguments: Any) -> Call:
        parts = tuple(map(self._recipe, arguments))
        return Call(_attempt, (Constant(function), *parts)) if self._is_optional else Call(function, parts)

    def _select(self, union: Union) -> Recipe:
        if self._is_optional:
            return self._call(operator.getitem, union.alternatives, union.tag)
        self._is_optional = True
        alternatives = tuple(map(self._recipe, union.alternatives))
        self._is_optional = False
        return Select((self._recipe(union.tag), *alternatives))

    def _recipe(self, value: Any) -> Recipe:
        if id(value) not in self._made:
            self._made[id(value)] = value, self._make(value)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> Recipe:
        origin = self._inputs.tuples.get(id(value)) or (
            value.origin if isinstance(value, Unread | Object | Function) else None
        )
        if origin:
            return Register(origin.register)
        if is_constant(value):
            return Constant(value)
        match value:
            case Value() | Expr():
                return Boxed(value)
            case NamedTuple():
                return self._call(tuple.__new__, value.cls, value.items)
            case tuple():
                return Tuple(tuple(map(self._recipe, value)))
            case slice() | Range():
                return self._call(slice if isinstance(value, slice) else range, value.start, value.stop, value.step)
            case Union():
                return self._select(value)
            case Fetched():
                return Boxed(value.real)
            case Object():
                return self._new_object(value)
            case Function():
                parts = (value.code, value.defaults, value.keyword_defaults, value.annotations, value.closure)
                return self._call(_make_function, Unread(value.owner), *parts)
            case Generator():
                return self._call(_start_generator, value.function, value.args, value.kwargs)
            case Method():
                return self._call(
                    _bind if isinstance(value.function, type(list.append)) else MethodType,
                    value.function,
                    value.receiver,
                )
            case Partial():
                return self._call(_make_partial, *value.split()[1])
            case Suspended():
                point = self._sites.point(value.code, value.position, len(value.stack), None)
                place = (self._sites.flow(value.code), value.position, point)
                return self._call(_resume_generator, *place, Unread(value.owner), *value.variables, *value.stack)
            case Super():
                return self._call(super, value.after, value.receiver)
            case Cursor():
                return self._call(native.Cursor, *value.split()[1])
            case Zipped():
                return self._call(native.Cursor, value.parts)
            case Deferred() | Text():
                return self._call(value.function, *value.args)
        assert isinstance(value, ErrorState), value
        state = self._call(errstate_ignoring, value.muted)
        return state if value.previous is None else Call(_entered, (state,))

    def _new_object(self, value: Object) -> Recipe:
        fields = self._contents.get(value, {})
        contents, twin = fields.get(CONTENTS), fields.get(TWIN)
        if isinstance(contents, RealList):
            return Boxed(contents.value)
        if isinstance(twin, Value):
            return Boxed(twin)
        self._unfilled.append((value, self._is_optional))
        is_container = value.cls in (list, dict, set, CellType)
        new = self._call(value.cls) if is_container else self._call(value.cls.__new__, value.cls)
        return Call(_twin_or, (self._recipe(twin), new)) if isinstance(twin, Union) else new
