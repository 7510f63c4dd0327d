"""The common form of the values that one variable has on several paths.

A form only ever widens. Once every path fits, it is instantiated as parameters of the block where they meet.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sot.executor import containers, fetching
from sot.executor.values import Cursor, Items, RealList, Union, Unread, Zipped, children, split, unsplit
from sot.ir import sizes
from sot.ir.graph import Operand, Value, is_array, is_operand, operand_key, type_of, values_in
from sot.ir.sizes import INT64_MAX, INT64_MIN, Expr, Size, Symbol
from sot.ir.types import INT, ArrayType, ObjectType, Type
from sot.ops.library import fresh_array
from sot.utils.errors import BreakGraphError, Reason

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_MAX_ALTERNATIVES = 6
ABSENT = object()  # On this path the value is never read.


@dataclass(frozen=True)
class Same:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and _identical(self.value, other.value)


@dataclass(frozen=True)
class Parameter:
    """A scalar or an object."""

    type: Type
    lowest: int = 0
    highest: int = 0


@dataclass(frozen=True)
class Array:
    example: ArrayType
    shape: tuple[Size | None, ...]  # None where it varies.
    is_dense: bool
    strides: tuple[Size | None, ...]


@dataclass(frozen=True)
class Parts:
    kind: tuple[Any, ...]
    parts: tuple[Form, ...]


@dataclass(frozen=True)
class Growing:
    """A list whose length differs."""

    item: Type | None
    known: Value | None  # The list itself, if it is the same one on every path.


@dataclass(frozen=True)
class Either:
    alternatives: tuple[tuple[Any, Form], ...]  # Each with its key.


Form = Same | Parameter | Array | Parts | Growing | Either


def _identical(first: Any, second: Any) -> bool:
    """Containers are taken apart and rebuilt wherever paths meet, so they count by their parts."""
    if first is second:
        return True
    if is_operand(first) and is_operand(second):
        return bool(operand_key(first) == operand_key(second))
    if isinstance(first, RealList) and isinstance(second, RealList):
        return first.value is second.value and (first.item is not None or second.item is None)
    mine, theirs = _split(first), _split(second)
    return bool(mine and theirs and mine[0] == theirs[0] and all(map(_identical, mine[1], theirs[1])))


def _layout(kind: ArrayType) -> tuple[int, ...]:
    return tuple(range(kind.rank)) if kind.is_dense() else kind.order


def _split(value: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    if isinstance(value, Items):
        return (Items, value.origin, len(value.values)), value.values
    return split(value)


def _key(value: Any) -> Any:
    """Values with equal keys share a form without a tag."""
    if is_array(value):
        kind = value.array
        return kind.dtype.char, _layout(kind), kind.writeable, tuple(size == 1 for size in kind.shape if kind.rank > 1)
    if is_operand(value) and (type(value) is not int or sizes.fits_int64(value)):
        return type_of(value)
    if isinstance(value, Items | RealList):
        return list
    parts = split(value)
    return parts[0] if parts else (type(value), value) if isinstance(value, str | bytes | int) else id(value)


def _is_visible_everywhere(value: Any) -> bool:
    if isinstance(value, Value | Expr):
        return all(each.register is not None for each in values_in(value))
    if isinstance(value, Union | RealList):
        return isinstance(value, RealList) and _is_visible_everywhere(value.value)
    return all(map(_is_visible_everywhere, children(value)))


def _unlike_iterators() -> BreakGraphError:
    """The paths then go on apart, each with a loop of its own."""
    return BreakGraphError(Reason.CONTROL_FLOW, "what a loop runs over depends on the path")


class Joiner:
    def __init__(self, ex: Executor, *, is_loop: bool) -> None:
        self.ex, self.is_loop = ex, is_loop
        self.made_list_grow = False

    def open(self, value: Any) -> Form:
        """One step wider than `Same`."""
        if isinstance(value, Unread):
            return self.open(self.ex.inputs.read(value.origin))
        if isinstance(value, Union):
            return self._join_each(Either(()), value)
        if is_array(value):
            kind = value.array
            return Array(kind, kind.shape, kind.is_dense(_layout(kind)), kind.strides)
        if isinstance(value, RealList):
            return Growing(value.item, value.value)
        if _key(value) == INT:
            low, high = sizes.interval(value)
            return (
                Parameter(INT, 0 if low >= 0 else INT64_MIN, INT64_MAX) if self.is_loop else Parameter(INT, low, high)
            )
        if is_operand(value) and type(value) is not int:
            return Parameter(type_of(value))
        parts = _split(value)
        return Parts(parts[0], tuple(map(Same, parts[1]))) if parts else Same(value)

    def detach(self, form: Form) -> Form:
        """For what only some paths supply: nothing in it may refer to a value that the others lack."""
        match form:
            case Same(value) if not _is_visible_everywhere(value):
                opened = self.open(value)
                if isinstance(opened, Same):
                    raise BreakGraphError(Reason.CONTROL_FLOW, "a function or generator is made on one path only")
                return self.detach(opened)
            case Array():
                shape, strides = (
                    tuple(size if _is_visible_everywhere(size) else None for size in each)
                    for each in (form.shape, form.strides)
                )
                return replace(form, shape=shape, strides=strides)
            case Parts():
                return Parts(form.kind, tuple(map(self.detach, form.parts)))
            case Growing(known=known) if known and not _is_visible_everywhere(known):
                return replace(form, known=None)
        return form

    def join(self, form: Form, value: Any) -> Form:
        if value is ABSENT:
            return self.detach(form)
        if isinstance(form, Same):
            if _identical(form.value, value):
                return form
            if isinstance(form.value, Unread):
                return self.join(Same(self.ex.inputs.read(form.value.origin)), value)
        if isinstance(value, Unread):
            return self.join(form, self.ex.inputs.read(value.origin))
        if isinstance(form, Same) and isinstance(form.value, Union):
            form = self.open(form.value)
        if isinstance(value, Union):
            return self._join_each(self._tagged(form), value)
        if not isinstance(form, Either) and self._key_of(form) == _key(value):
            return self._widen(form, value)
        if isinstance(value, Cursor | Zipped):
            raise _unlike_iterators()
        alternatives = dict(self._tagged(form).alternatives)
        key = _key(value)
        alternatives[key] = self.detach(self.join(alternatives[key], value) if key in alternatives else Same(value))
        if len(alternatives) > _MAX_ALTERNATIVES:
            raise BreakGraphError(Reason.DATA_DEPENDENT, "a variable takes too many types")
        return Either(tuple(alternatives.items()))

    def _join_each(self, form: Form, union: Union) -> Form:
        if len(set(map(_key, union.alternatives))) < len(union.alternatives):
            raise BreakGraphError(Reason.CONTROL_FLOW, "which object a variable shares depends on the path")
        for alternative in union.alternatives:
            form = self.join(form, alternative)
        return form

    def _tagged(self, form: Form) -> Either:
        return form if isinstance(form, Either) else Either(((self._key_of(form), self.detach(form)),))

    def _key_of(self, form: Form) -> Any:
        match form:
            case Same():
                return _key(form.value)
            case Parameter():
                return form.type
            case Array():
                return _key(Value(form.example))
            case Parts() if form.kind[0] is not Items:
                return form.kind
        return list

    def _widen(self, form: Form, value: Any) -> Form:
        form = self.open(form.value) if isinstance(form, Same) else form
        match form, self.open(value):
            case Parameter(), Parameter() as other:
                return Parameter(form.type, min(form.lowest, other.lowest), max(form.highest, other.highest))
            case Array(), Array() as other:
                shape, strides = (
                    tuple(mine if mine == theirs else None for mine, theirs in zip(*pair, strict=True))
                    for pair in ((form.shape, other.shape), (form.strides, other.strides))
                )
                return Array(form.example, shape, form.is_dense and other.is_dense, strides)
            case Parts(), Parts() as other if form.kind == other.kind:
                values = [part.value for part in other.parts if isinstance(part, Same)]
                parts = tuple(map(self.join, form.parts, values))
                if form.kind[0] is Cursor and isinstance(parts[0], Either):
                    raise _unlike_iterators()
                return Parts(form.kind, parts)
            case Same(), _:
                return form
            case _, other:
                self.made_list_grow |= isinstance(form, Parts) and isinstance(other, Parts)
                first, second = self._growing(form), self._growing(other)
                return Growing(
                    fetching.better_guess(first.item, second.item), first.known if first.known is second.known else None
                )
        raise AssertionError(form)

    def _growing(self, form: Form) -> Growing:
        if isinstance(form, Growing):
            return form
        assert isinstance(form, Parts)
        origin, last = form.kind[1], form.parts[-1] if form.parts else None
        item = fetching.guess_for(self.ex, last.value) if isinstance(last, Same) else None
        return Growing(item, origin and self.ex.inputs.real(origin))

    def instantiate(self, form: Form, parameters: list[Value], name: str) -> Any:
        """A value of this form, made of new parameters."""
        match form:
            case Same():
                return form.value
            case Parameter():
                parameters.append(value := Value(form.type, name))
                if form.type == INT:
                    value.symbol = Symbol(value, lowest=form.lowest, highest=form.highest)
                return value.operand
            case Array():
                order = _layout(form.example) if form.is_dense else None
                parameters.append(value := fresh_array(form.example, form.shape, order, name))
                if not form.is_dense:
                    strides = (
                        own if known is None else known
                        for own, known in zip(value.array.strides, form.strides, strict=True)
                    )
                    value.type = replace(value.array, strides=tuple(strides))
                return value
            case Parts():
                parts = [self.instantiate(part, parameters, name) for part in form.parts]
                return Items(tuple(parts), form.kind[1]) if form.kind[0] is Items else unsplit(form.kind, parts)
            case Growing():
                return RealList(
                    form.known or self.instantiate(Parameter(ObjectType(list)), parameters, name), form.item
                )
        tag = self.instantiate(Parameter(INT, 0, len(form.alternatives) - 1), parameters, f"{name}_kind")
        return Union(tag, tuple(self.instantiate(each, parameters, name) for _, each in form.alternatives))

    def arguments(self, form: Form, value: Any) -> Iterator[Operand | None]:
        """What a path passes for the parameters of a form that it fits."""
        if isinstance(form, Same):
            return
        value = self.ex.inputs.read(value.origin) if isinstance(value, Unread) else value
        match form:
            case Parameter() | Array():
                yield None if value is ABSENT else value
            case Parts():
                parts = _split(value)
                for index, part in enumerate(form.parts):
                    yield from self.arguments(part, parts[1][index] if parts else ABSENT)
            case Growing():
                real = None if value is ABSENT else containers.make_real(self.ex, value).value
                if not form.known:
                    yield real
            case Either():
                given = () if value is ABSENT else value.alternatives if isinstance(value, Union) else (value,)
                given = tuple(self.ex.inputs.read(each.origin) if isinstance(each, Unread) else each for each in given)
                keys = [key for key, _ in form.alternatives]
                yield self._tag(value, [keys.index(_key(each)) for each in given])
                by_key = {_key(each): each for each in given}
                for key, alternative in form.alternatives:
                    yield from self.arguments(alternative, by_key.get(key, ABSENT))

    def _tag(self, value: Any, places: list[int]) -> Size | None:
        """Renumbers a union's tag, as a sum of steps."""
        if not isinstance(value, Union):
            return places[0] if places else None
        if places == list(range(len(places))):
            return value.tag
        tag: Size = places[0]
        for old in range(1, len(places)):
            tag = tag + (places[old] - places[old - 1]) * sizes.minimum(sizes.maximum(value.tag - old + 1, 0), 1)
        return tag
