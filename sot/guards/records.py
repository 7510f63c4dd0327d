"""Guards as data: where a value came from, and what was assumed about it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sot import native


class Kind(enum.IntEnum):
    """Numbered as in guards/steps.h."""

    CONSTANT = 0
    GLOBAL = enum.auto()
    ATTRIBUTE = enum.auto()
    CLASS_ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    CELL = enum.auto()
    CLOSURE = enum.auto()
    HAS_TYPE = enum.auto()
    IS_OBJECT = enum.auto()
    EQUALS = enum.auto()
    IN_RANGE = enum.auto()
    HAS_LENGTH = enum.auto()
    HAS_KEYS = enum.auto()
    IS_ARRAY = enum.auto()
    ARE_SAME = enum.auto()
    ARE_DISJOINT = enum.auto()
    FAULT_POLICY = enum.auto()
    ENTRY = enum.auto()


ANY = -(2**63)  # A size or stride that IS_ARRAY does not compare.

_BY_IDENTITY = (Kind.CONSTANT, Kind.HAS_TYPE, Kind.IS_OBJECT)
_SPELLINGS = {Kind.GLOBAL: "{1}", Kind.ATTRIBUTE: "{0}.{1}", Kind.CLASS_ATTRIBUTE: "{0}.{1}", Kind.ITEM: "{0}[{1!r}]"}


@dataclass(eq=False, slots=True)
class Origin:
    """A path from the frame to an object, such as `model.layers[0].w`."""

    register: int
    value: Any  # What it led to in the traced call.
    text: str
    path: tuple[Any, ...]  # The same in every translation of the same entry point.


def _value_key(value: Any) -> Any:
    """Tells apart what Python equates, such as 1, 1.0 and True."""
    return type(value), tuple(map(_value_key, value)) if type(value) is tuple else value


@dataclass(frozen=True, slots=True)
class Step:
    kind: Kind
    subject: Any
    numbers: tuple[int, ...]

    @property
    def is_load(self) -> bool:
        return self.kind < Kind.HAS_TYPE

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for steps that do the same."""
        return self.kind, id(self.subject) if self.kind in _BY_IDENTITY else _value_key(self.subject), self.numbers


class GuardSet:
    """The loads and checks of one translation, in the order in which the trace needed them."""

    def __init__(self, function: Any, slots: Sequence[Any], names: tuple[str, ...]) -> None:
        self.roots = [
            Origin(register, value, name, (register,))
            for register, (value, name) in enumerate(zip((function, *slots), ("", *names), strict=False))
        ]
        self.origins = list(self.roots)
        self._steps: dict[tuple[Any, ...], Step] = {}
        self._loaded: dict[tuple[Any, ...], Origin] = {}
        self._typed: set[int] = set()

    def load(self, kind: Kind, parent: Origin, subject: Any = None, text: str = "") -> Origin:
        step = Step(kind, subject, (parent.register,))
        key = step.key
        if key not in self._loaded:
            text = text or _SPELLINGS.get(kind, "{0}").format(parent.text, subject)
            value = native.load(kind, subject, parent.value)
            self._loaded[key] = Origin(len(self.origins), value, text, (*parent.path, *key[:2]))
            self._steps[key] = step
            self.origins.append(self._loaded[key])
        return self._loaded[key]

    def constant(self, value: Any) -> Origin:
        return self.load(Kind.CONSTANT, self.roots[0], value, getattr(value, "__name__", "constant"))

    def add(self, kind: Kind, subject: Any, *numbers: int) -> None:
        step = Step(kind, subject, numbers)
        self._steps.setdefault(step.key, step)

    def check(self, origin: Origin, kind: Kind, subject: Any = None, *numbers: int) -> None:
        """A check that settles the type of the object."""
        self._typed.add(origin.register)
        self.add(kind, subject, origin.register, *numbers)

    def check_type(self, origin: Origin) -> type:
        if origin.register not in self._typed:
            self.check(origin, Kind.HAS_TYPE, type(origin.value))
        return type(origin.value)

    def check_whether_is(self, origin: Origin, other: Any) -> bool:
        same = origin.value is other
        if same:
            self._typed.add(origin.register)
        self.add(Kind.IS_OBJECT, other, origin.register, same)
        return same

    def check_whether_same(self, first: Origin, second: Origin) -> bool:
        same = first.value is second.value
        self.add(Kind.ARE_SAME, None, first.register, second.register, same)
        return same

    def _is_implied(self, step: Step) -> bool:
        is_presence = step.kind is Kind.IS_OBJECT and step.subject is native.UNBOUND and not step.numbers[1]
        return is_presence and step.numbers[0] in self._typed

    def steps(self) -> list[Step]:
        return [step for step in self._steps.values() if not self._is_implied(step)]
