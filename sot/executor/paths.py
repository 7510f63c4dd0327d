"""The state of one path through the traced code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sot.executor.values import Function, Object, Union, children
from sot.frontend.flow import Flow
from sot.frontend.instructions import Action
from sot.frontend.resume import Callee
from sot.ir.builder import BasicBlock
from sot.ir.graph import NO_FAULTS, Fault, Location, Snapshot

# Contents of objects that the trace made, and writes to the others that wait for an exit. Never changed in place.
Heap: TypeAlias = Mapping[tuple[Object, Any], Any]

RETURNED = -1  # The position of a path that has left its frame, with the result on its stack.


class Fork(Exception):
    """An instruction needs to know which alternative a union holds."""

    def __init__(self, union: Union) -> None:
        self.union = union


class Retrace(Exception):
    """The trace has learnt something that it should have known from the start."""


@dataclass(frozen=True, slots=True)
class Frame:
    function: Function
    flow: Flow
    position: int
    variables: tuple[Any, ...]
    stack: tuple[Any, ...]
    callee: Callee | None = None  # Set while it waits for an inlined call.

    @property
    def is_doomed(self) -> bool:
        """Whether every way on leads straight to a `raise`."""
        pending, seen = [self.position], {self.position}
        while pending:
            position = pending.pop()
            following = self.flow.successors(position)
            returns = not following and self.flow.instructions[position].action is not Action.RAISE
            if returns or position in self.flow.loops:
                return False
            pending += set(following) - seen
            seen.update(following)
        return True

    @property
    def location(self) -> Location:
        line = self.flow.instructions[self.position].line
        return Location(self.flow.code.co_filename, line, self.function.owner.value.__globals__)


@dataclass(eq=False, slots=True)
class Checkpoint:
    """A state from which CPython can redo everything that the path has done since."""

    frames: tuple[Frame, ...]
    heap: Heap
    snapshot: Snapshot | None = None  # Made when first needed.


@dataclass(eq=False)
class Path:
    position: int
    variables: list[Any]
    stack: list[Any]
    block: BasicBlock
    heap: Heap = field(default_factory=dict)
    narrowed: Mapping[Union, int] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    is_stale: bool = True  # An effect or a merge has come since the checkpoint.
    muted: Fault = NO_FAULTS
    branch_count: int = 0  # How many run-time decisions lead here.
    has_item: bool = False  # The loop's counter has already decided that FOR_ITER goes on.
    returned_from: Location | None = None

    def copy(self, **changes: Any) -> Path:
        copied = object.__new__(Path)  # Every instruction makes one, and `replace` takes several times as long.
        vars(copied).update(vars(self) | {"variables": list(self.variables), "stack": list(self.stack)} | changes)
        return copied


def contents_by_object(heap: Heap) -> dict[Object, dict[Any, Any]]:
    grouped: dict[Object, dict[Any, Any]] = {}
    for (owner, key), value in heap.items():
        grouped.setdefault(owner, {})[key] = value
    return grouped


def references(roots: Iterable[Any], contents: Mapping[Object, Mapping[Any, Any]]) -> Iterator[Any]:
    """Every value that the roots lead to, once for each reference to it."""
    pending, visited = list(roots), set()
    while pending:
        value = pending.pop()
        yield value
        if not isinstance(value, Object):
            pending += children(value)
        elif value not in visited:
            visited.add(value)
            pending += contents.get(value, {}).values()
