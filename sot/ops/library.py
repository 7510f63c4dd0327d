"""Keeps a pure library function in the graph as a call into Python.

Its result's type is a guess, made by calling it on stand-ins and checked at run time. A guess that keeps
failing is made looser, and then given up.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot import native
from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import Operand, Value, is_array, is_operand
from sot.ir.sizes import Expr, Size, Symbol
from sot.ir.types import DTYPES, SCALAR_TYPES, ArrayType, ObjectType, ScalarType, Type, is_supported
from sot.ops.primitives import Call, Length, Slot, Unbox
from sot.ops.purity import Behaviour, is_random_stream
from sot.utils.errors import BreakGraphError, Reason, unsupported

_LARGEST_EXACT_STAND_IN = 1 << 14  # elements
_SMALL_SIZE = 12
_STAND_IN_ITEMS = 7


@dataclass(frozen=True)
class GrowingList:
    """A real list as an argument, with the type that its items are thought to have."""

    value: Value
    item: Type | None


@dataclass(frozen=True)
class Record:
    """A tuple subclass or list that a call returned, beside the values of its items."""

    value: Value
    cls: type
    items: tuple[Any, ...]


@dataclass(frozen=True)
class Stream:
    """A random generator that a call made."""

    value: Value
    cls: type


@dataclass(frozen=True)
class Pending:
    """The result of a call that must not be repeated. It is unboxed once a snapshot holds it."""

    value: Value
    unbox: Callable[[], Any]


def fresh_array(kind: ArrayType, shape: Sequence[Size | None], order: Sequence[int] | None, name: str = "") -> Value:
    """An array value that supplies the sizes given as None. Without an `order`, it supplies its strides too."""
    value = Value(kind, name)
    own_shape = [
        Symbol(
            value, "shape", axis, lowest=0, highest=sizes.MAX_SIZE, estimate=max(2, sizes.estimate(kind.shape[axis]))
        )
        if size is None
        else size
        for axis, size in enumerate(shape)
    ]
    value.type = ArrayType.dense(
        kind.dtype, [each.expr if isinstance(each, Symbol) else each for each in own_shape], order
    )
    strides = value.type.strides
    if order is None:
        strides = tuple(
            Symbol(
                value, "strides", axis, lowest=-sizes.MAX_SIZE, highest=sizes.MAX_SIZE, estimate=sizes.estimate(stride)
            ).expr
            for axis, stride in enumerate(kind.strides)
        )
    value.type = replace(value.type, strides=strides, writeable=kind.writeable)
    return value


def type_of_example(example: Any) -> Type | None:
    if type(example) is np.ndarray and is_supported(example.dtype) and example.flags.aligned:
        strides = example.strides if example.size else ArrayType.dense(example.dtype, [2] * example.ndim).strides
        return ArrayType(DTYPES[example.dtype.char], example.shape, strides, native.is_writeable(example))
    return SCALAR_TYPES.get(type(example))


def unbox(
    g: Builder, source: Sequence[Operand], kind: Type, shape: Sequence[Size | None] = (), field: str | None = None
) -> Value | Expr:
    """Speculates that an object, or one of its items, has this type and the order of these strides."""
    if not isinstance(kind, ArrayType):
        value = Value(kind)
        g.emit(Unbox(field), source, value, speculative=True)
        return value.operand
    order = range(kind.rank) if kind.is_dense() or 0 in kind.shape else kind.order
    is_dense = (kind.is_dense(order) or 0 in kind.shape) and not (kind.rank == 1 and g.host.failed_guesses())
    value = fresh_array(kind, shape or [None] * kind.rank, order if is_dense else None)
    g.emit(Unbox(field), source, value, speculative=True)
    if not is_dense and kind.rank > 1:
        spans = [stride if sizes.estimate(stride) >= 0 else -stride for stride in value.array.strides]
        for outer, inner in zip(order, [*order[1:], None], strict=True):
            gap = spans[outer] - (0 if inner is None else spans[inner])
            g.check(g.compare(gap, ">=", 0), "the layout changed", speculative=True)
    return value


class _Arguments:
    """Splits arguments into a template and operands, and makes stand-ins for them."""

    def __init__(self) -> None:
        self.operands: list[Operand] = []
        self.items: dict[Value, Type | None] = {}
        self.stand_in_sizes: dict[Size, int] = {}
        self.literals = {1}  # With the ints among the arguments.

    def template(self, part: Any) -> Any:
        if type(part) is int:
            self.literals.add(part)
        if isinstance(part, GrowingList):
            self.items[part.value] = part.item
            part = part.value
        if isinstance(part, Value | Expr):
            self.operands.append(part)
            return Slot(len(self.operands) - 1)
        if type(part) in (tuple, list):
            return type(part)(map(self.template, part))
        if isinstance(part, slice):
            return slice(*map(self.template, (part.start, part.stop, part.step)))
        if (
            is_operand(part)
            or part is None
            or part is Ellipsis
            or isinstance(part, str | np.dtype)
            or _is_dtype_like(part)
        ):
            return part
        if callable(part) and not isinstance(part, type):
            raise BreakGraphError(Reason.NUMPY_API, "a function is passed to a library call")
        raise BreakGraphError(Reason.UNSUPPORTED_VALUE, f"an argument of type {type(part).__name__}")

    @property
    def is_large(self) -> bool:
        arrays = (operand for operand in self.operands if isinstance(operand, Value) and is_array(operand))
        return any(sizes.estimate(array.array.size) > _LARGEST_EXACT_STAND_IN for array in arrays)

    def _size(self, size: Size, shrink: bool) -> int:
        if size not in self.stand_in_sizes:
            wanted = sizes.estimate(size)
            taken = {sizes.estimate(other): own for other, own in self.stand_in_sizes.items()}
            if shrink and wanted > _SMALL_SIZE:
                wanted = taken.get(wanted, _SMALL_SIZE + 1 + len(taken))
            self.stand_in_sizes[size] = wanted if isinstance(size, int) else max(wanted, 2 * (sizes.hint(size) is None))
        return self.stand_in_sizes[size]

    def _stand_in(self, kind: Type | None, shrink: bool) -> Any:
        if isinstance(kind, ScalarType):
            return kind.cls(0.5 if kind.dtype.kind in "fc" else 1)
        if not isinstance(kind, ArrayType):
            return np.random.default_rng(0) if kind and kind.cls is np.random.Generator else np.random.RandomState(0)
        shape = [self._size(size, shrink) for size in kind.shape]
        order = range(kind.rank) if kind.is_dense() else kind.order
        spacing = 1 if kind.is_dense(order) else 2
        memory = np.empty(math.prod(shape) * spacing, kind.dtype)[::spacing]
        array = memory.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        # Positive definite, valid as probabilities, and valid as indices.
        array[...] = 1 / max([1, *shape[-1:]]) if kind.dtype.kind in "fc" else kind.dtype.kind == "b"
        if kind.rank >= 2 and shape[-1] == shape[-2] and kind.dtype.kind != "b":
            array += np.eye(shape[-1], dtype=kind.dtype)
        array.flags.writeable = kind.writeable
        return array

    def stand_ins(self, part: Any, shrink: bool) -> Any:
        if isinstance(part, Slot):
            operand = self.operands[part.position]
            if isinstance(operand, Expr):
                return (
                    self._size(operand, shrink)
                    if sizes.hint(operand) is not None or operand in self.stand_in_sizes
                    else 1
                )
            assert isinstance(operand, Value)
            if operand in self.items:
                return [self._stand_in(self.items[operand] or SCALAR_TYPES[float], shrink)] * _STAND_IN_ITEMS
            return self._stand_in(operand.type, shrink)
        if type(part) in (tuple, list):
            return type(part)(self.stand_ins(each, shrink) for each in part)
        if isinstance(part, slice):
            return slice(*self.stand_ins((part.start, part.stop, part.step), shrink))
        return part

    def guess_shape(self, example: Sequence[int], shrunk: bool) -> list[Size | None]:
        """Sizes are expected to follow the arguments' where the stand-ins show a clear match."""
        symbolic = any(isinstance(size, Expr) for size in self.stand_in_sizes)
        if not (shrunk or symbolic or self.items or any(isinstance(each, Expr) for each in self.operands)):
            return list(example)
        has_unknown_int = any(isinstance(each, Expr) and each not in self.stand_in_sizes for each in self.operands)
        guesses: list[Size | None] = []
        for size in example:
            matches = [known for known, stand_in in self.stand_in_sizes.items() if stand_in == size]
            is_list_length = self.items and size == _STAND_IN_ITEMS
            matches += [size] * (not matches and size in self.literals and not has_unknown_int)
            guesses.append(matches[0] if len(matches) == 1 and not is_list_length and not self.items else None)
        return guesses


def _is_dtype_like(part: Any) -> bool:
    return isinstance(part, type) and (part in SCALAR_TYPES or issubclass(part, np.generic))


def _try_on_stand_ins(behaviour: Behaviour, op: Call, arguments: _Arguments) -> tuple[Any, bool]:
    failure: Exception | None = None
    for shrink in (True, False) if arguments.is_large else (False,):
        arguments.stand_in_sizes = {}
        positional, keywords = arguments.stand_ins((op.arguments, op.keywords), shrink)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                example = behaviour.stand_in(*positional, **dict(keywords))
        except Exception as error:  # The library's verdict on the arguments, whatever its type.
            failure = error
            continue
        if type(example) is list and any(example is each for each in (*positional, *dict(keywords).values())):
            raise unsupported(f"{behaviour.name} returns the list that it is given")
        return example, shrink
    raise unsupported(f"the result of {behaviour.name} is unknown, because a trial call raised {failure!r}")


def unbox_object(g: Builder, source: Sequence[Operand], cls: type, field: str | None = None) -> Value:
    value = unbox(g, source, ObjectType(cls), (), field)
    assert isinstance(value, Value)
    return value


def _unboxer(g: Builder, example: Any, guess: Callable[[Sequence[int]], Sequence[Size | None]]) -> Callable[..., Any]:
    """Checks now that results like `example` are supported, and returns what unboxes one."""
    if isinstance(example, tuple):
        parts = [_unboxer(g, part, guess) for part in example]

        def unbox_items(*source: Operand) -> Any:
            value = unbox_object(g, source, type(example))
            g.check(g.compare(length(g, value), "==", len(parts)), "the result has another length", speculative=True)
            items = tuple(part(value, index) for index, part in enumerate(parts))
            return items if type(example) is tuple else Record(value, type(example), items)

        return unbox_items
    if type(example) is list:
        item = type_of_example(example[0]) if example else None
        return lambda *source: GrowingList(unbox_object(g, source, list), item)
    if is_random_stream(type(example)):
        return lambda *source: Stream(unbox_object(g, source, type(example)), type(example))
    kind = type_of_example(example)
    if kind is None:
        raise BreakGraphError(
            Reason.RESULT_TYPE, f"a result of type {getattr(example, 'dtype', type(example).__name__)}"
        )
    return lambda *source: unbox(g, source, kind, guess(example.shape) if isinstance(kind, ArrayType) else ())


def length(g: Builder, sequence: Value) -> Expr:
    return g.integer(Length(), [sequence], 0, sizes.MAX_SIZE)


def call_library(g: Builder, behaviour: Behaviour, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    failures = g.host.failed_guesses()
    if failures > 1:
        raise BreakGraphError(Reason.RESULT_TYPE, f"the type that {behaviour.name} returns keeps changing")
    arguments = _Arguments()
    positional = arguments.template(tuple(args))
    keywords = tuple((key, arguments.template(part)) for key, part in kwargs.items())
    targets = behaviour.written(positional, dict(keywords))
    written = tuple(target.position for target in targets if isinstance(target, Slot))
    if len(written) < len(targets) or any(each in arguments.items for each in (arguments.operands[i] for i in written)):
        raise unsupported(f"{behaviour.name} writes to something that is not an array")
    is_fresh = behaviour.is_fresh and not written and "copy" not in kwargs
    op = Call(behaviour.function, positional, keywords, written, behaviour.is_ordered, is_fresh)
    returns_nothing = behaviour.name in ("setitem", "at") and len(args) >= 2
    example, shrunk = (None, False) if returns_nothing else _try_on_stand_ins(behaviour, op, arguments)
    if example is None:
        g.emit(op, arguments.operands, None)
        return None

    has_free_sizes = failures or behaviour.sizes_depend_on_data(arguments.operands)
    unboxer = _unboxer(g, example, lambda shape: () if has_free_sizes else arguments.guess_shape(shape, shrunk))
    result = g.value(op, arguments.operands, ObjectType())
    return Pending(result, lambda: unboxer(result)) if op.has_effect else unboxer(result)


def call_on_list(g: Builder, function: Any, target: Value, *others: Any) -> None:
    """Changes a real list."""
    arguments = _Arguments()
    g.emit(
        Call(function, arguments.template((target, *others)), written=(0,), is_all_or_nothing=True),
        arguments.operands,
        None,
    )


def _plain_call(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], **traits: Any
) -> tuple[Call, list[Operand]]:
    arguments = _Arguments()
    positional = arguments.template(args)
    keywords = tuple((key, arguments.template(part)) for key, part in kwargs.items())
    return Call(function, positional, keywords, **traits), arguments.operands


def call_for_effect(g: Builder, function: Any, /, *args: Any, **kwargs: Any) -> None:
    g.emit(*_plain_call(function, args, kwargs, is_ordered=True), None)


def call_returning_text(g: Builder, function: Any, *args: Any) -> Value:
    return g.value(*_plain_call(function, args, {}), ObjectType(str))


def call_returning_list(g: Builder, function: Any, *args: Any, **kwargs: Any) -> Value:
    return g.value(*_plain_call(function, args, kwargs), ObjectType(list))
