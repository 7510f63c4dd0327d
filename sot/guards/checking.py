"""Each guard check in Python and in words. guards/steps.c has the same checks, and the strict check compares them."""

from __future__ import annotations

import enum
import itertools
import re
import reprlib
from collections.abc import Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from sot import native
from sot.guards.records import ANY, Kind, Step

_PRINTABLE = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype)
_SAME_TYPE = "give it the same type every time: convert an argument, or start a variable with the type it ends with"
_MAKE_ONCE = "make it once, outside the repeated call, and use that same object every time"
_SAME_MEMORY = "always pass separate arrays and objects, or always the same one"
BECOMES_VARIABLE = "nothing to change if this stops: an int or a size is a variable from its second value on"


class Miss(NamedTuple):
    """Why an entry does not apply."""

    reason: str
    hint: str


def _is_equal(value: Any, expected: Any) -> bool:
    return value is expected or (type(value) is type(expected) and bool(value == expected))


def _array_difference(array: Any, dtype: np.dtype[Any], numbers: Sequence[int]) -> Miss | None:
    writeable, smallest, largest, *geometry = numbers
    rank = len(geometry) // 2
    if type(array) is not np.ndarray:
        return Miss(f"expected an array, got {show(array)}", _SAME_TYPE)
    if array.dtype is not dtype and (array.dtype.num != dtype.num or not array.dtype.isnative or array.dtype.metadata):
        return Miss(f"expected dtype {dtype}, got {array.dtype}", "convert the array to one dtype before the call")
    if array.ndim != rank:
        return Miss(f"expected {rank} dimensions, got {array.ndim}", "reshape the array to one rank before the call")
    for axis, (wanted, size) in enumerate(zip(geometry, array.shape, strict=False)):
        if not (smallest <= size <= largest if wanted == ANY else size == wanted):
            expected = f"a size from {smallest}" if wanted == ANY else f"size {wanted}"
            return Miss(f"expected {expected} along axis {axis}, got {size}", BECOMES_VARIABLE)
    is_laid_out = all(wanted in (ANY, stride) for wanted, stride in zip(geometry[rank:], array.strides, strict=True))
    if not (is_laid_out and array.flags.aligned):
        wanted_strides = _tuple(geometry[rank:])
        actual = f"{array.strides}{', unaligned' * (not array.flags.aligned)}"
        return Miss(f"expected strides {wanted_strides}, got {actual}", "pass np.ascontiguousarray() of the array")
    if native.is_writeable(array) != writeable:
        return Miss(f"expected a {'writeable' if writeable else 'read-only'} array", "copy a read-only array first")
    return None


def _are_disjoint(written_count: int, arrays: list[Any]) -> bool:
    pairs = itertools.combinations(enumerate(arrays), 2)
    return not any(index < written_count and np.may_share_memory(a, b) for (index, a), (_, b) in pairs)


def holds(step: Step, registers: Sequence[Any]) -> bool:
    subject, (first, *numbers) = step.subject, step.numbers
    if step.kind is Kind.FAULT_POLICY:
        return native.fault_policy() & first == numbers[0]
    if step.kind is Kind.ARE_DISJOINT:
        return _are_disjoint(first, [registers[each] for each in numbers])
    value = registers[first]
    match step.kind:
        case Kind.HAS_TYPE:
            return type(value) is subject
        case Kind.IS_OBJECT:
            return (value is subject) == numbers[0]
        case Kind.EQUALS:
            return _is_equal(value, subject)
        case Kind.IN_RANGE:
            return (type(value) is int and numbers[0] <= value <= numbers[1]) == numbers[2]
        case Kind.HAS_LENGTH:
            return len(value) == numbers[0]
        case Kind.HAS_KEYS:
            return len(value) == len(subject) and all(map(_is_equal, dict.keys(value), subject))
        case Kind.IS_ARRAY:
            return _array_difference(value, subject, numbers) is None
    assert step.kind is Kind.ARE_SAME, step
    return (value is registers[numbers[0]]) == numbers[1]


def show(value: Any) -> str:
    """Names an object without running any of the user's code."""
    cls = type(value)
    if value is native.UNBOUND:
        return "nothing"
    if cls is int and value.bit_length() > 64:
        return f"an int of {value.bit_length()} bits"
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value._name_}"
    if issubclass(cls, _PRINTABLE) and cls.__module__.partition(".")[0] in ("builtins", "numpy"):
        return str(value) if issubclass(cls, np.dtype) else reprlib.repr(value)
    if cls is tuple:
        return f"({', '.join(map(show, value[:6]))}{', ...' * (len(value) > 6)}{',' * (len(value) == 1)})"
    if cls is CodeType:
        return f"the code of {value.co_qualname} (line {value.co_firstlineno})"
    if issubclass(cls, type) or cls in (FunctionType, BuiltinFunctionType, ModuleType, np.ufunc, type(np.sum)):
        return f"{'class' if issubclass(cls, type) else 'module' if cls is ModuleType else 'function'} {value.__name__}"
    return f"an object of type {cls.__name__}"


def _tuple(numbers: Sequence[int]) -> str:
    return f"({', '.join('?' if each == ANY else str(each) for each in numbers)}{',' * (len(numbers) == 1)})"


def _name(names: Sequence[str], register: int) -> str:
    name = re.sub(r"^.*?\.__globals__\['(\w+)'\]", r"\1", names[register])  # A global that the code also writes.
    owner = "the function" if name.startswith(".__") or not register else "<intermediate value>"
    return name if name[:1].isidentifier() else owner + name


def describe(step: Step, names: Sequence[str]) -> str:
    """What a check demands."""
    subject, (first, *numbers) = step.subject, step.numbers
    if step.kind is Kind.FAULT_POLICY:
        return "np.errstate and the warning filters treat faults as they did"
    if step.kind is Kind.ARE_DISJOINT:
        arrays = [_name(names, each) for each in numbers]
        return f"no two of {', '.join(arrays)} overlap, if one is {' or '.join(arrays[:first])}"
    name = _name(names, first)
    match step.kind:
        case Kind.HAS_TYPE:
            return f"{name} has type {subject.__name__}"
        case Kind.IS_OBJECT if subject is native.UNBOUND:
            return f"{name} {'does not exist' if numbers[0] else 'exists'}"
        case Kind.IS_OBJECT:
            return f"{name} is {'not ' * (not numbers[0])}{show(subject)}"
        case Kind.EQUALS:
            return f"{name} == {show(subject)}"
        case Kind.IN_RANGE:
            return f"{name} is {'not ' * (not numbers[2])}an int of at most {numbers[1].bit_length() + 1} bits"
        case Kind.HAS_LENGTH:
            return f"len({name}) == {numbers[0]}"
        case Kind.HAS_KEYS:
            return f"{name} has the keys {show(subject)}"
        case Kind.IS_ARRAY:
            geometry = numbers[3:]
            shape, strides = geometry[: len(geometry) // 2], geometry[len(geometry) // 2 :]
            return f"{name} is an array of {subject} with shape {_tuple(shape)} and strides {_tuple(strides)}"
    return f"{name} is {'not ' * (not numbers[1])}{_name(names, numbers[0])}"


def explain_failure(step: Step, registers: Sequence[Any], names: Sequence[str]) -> Miss:
    """For a check that does not hold."""
    kind, subject = step.kind, step.subject
    if kind in (Kind.FAULT_POLICY, Kind.ARE_DISJOINT, Kind.ARE_SAME):
        hint = "call it under the same np.errstate every time" if kind is Kind.FAULT_POLICY else _SAME_MEMORY
        return Miss(f"it is no longer true that {describe(step, names)}", hint)
    value, name = registers[step.numbers[0]], _name(names, step.numbers[0])
    if kind is Kind.IS_ARRAY and (difference := _array_difference(value, subject, step.numbers[1:])):
        return Miss(f"{name}: {difference.reason}", difference.hint)
    if kind is Kind.HAS_TYPE and type(value).__name__ == subject.__name__:
        return Miss(f"{name}: its class {subject.__name__} was defined anew", "define the class once, in the module")
    if kind is Kind.HAS_TYPE:
        return Miss(f"{name}: expected type {subject.__name__}, got {type(value).__name__}", _SAME_TYPE)
    if kind is Kind.HAS_LENGTH:
        hint = "pass an array in place of a tuple or list whose length changes"
        return Miss(f"{name}: expected length {step.numbers[1]}, got {len(value)}", hint)
    if kind is Kind.HAS_KEYS:
        hint = "keep the dict's keys the same, or pass only the values that the function needs"
        return Miss(f"{name}: expected the keys {show(subject)}, got {show(tuple(dict.keys(value)))}", hint)
    if kind is Kind.IN_RANGE or (kind is Kind.IS_OBJECT and not step.numbers[1]):
        return Miss(f"it is no longer true that {describe(step, names)}: it is {show(value)}", _SAME_TYPE)
    if kind is Kind.IS_OBJECT and show(value) == show(subject):
        return Miss(f"{name}: {show(value)} was made anew", _MAKE_ONCE)
    if type(value) is int and type(subject) is int:
        hint = BECOMES_VARIABLE
    elif type(value) is type(subject) or kind is Kind.IS_OBJECT:
        hint = "each value has its own translation; if there are many, keep this one out of the function"
    else:
        hint = _SAME_TYPE
    return Miss(f"{name}: expected {show(subject)}, got {show(value)}", hint)
