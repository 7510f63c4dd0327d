"""The calls that a graph was traced from. Patterns match these, so they see `np.mean` and not its primitives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from sot.ir.aliasing import root_of
from sot.ir.builder import Builder
from sot.ir.graph import Node, Snapshot, Value
from sot.ops.dispatch import IN_PLACE
from sot.ops.library import Record
from sot.ops.primitives import Map, Transpose, array_operand
from sot.passes.forms import canonical, is_mirrored, named_arguments


def items_of(result: Any) -> tuple[Any, ...] | None:
    """The parts of a call's result, if it has several."""
    return result.items if isinstance(result, Record) else tuple(result) if type(result) in (tuple, list) else None


class Operation:
    """A pure call, and the nodes that it became."""

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, nodes: list[Node]
    ) -> None:
        self.function, self._spelling, self.nodes = canonical(function), (function, args, kwargs), nodes
        self.is_mirrored, items = is_mirrored(function), items_of(result)
        self.results: dict[int | None, Any] = {None: result} if items is None else dict(enumerate(items))
        self.snapshot: Snapshot | None = nodes[-1].snapshot
        self.passes: tuple[str, ...] = ()  # Those that were asked for where it was called.
        self.is_in_helper = False  # Of a replacement, rather than in the replacement itself.
        self.made_by: object = None  # The rule that it came from.
        self.generation = 0  # How many rewrites have led to it from the program's own calls.

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return named_arguments(*self._spelling)

    @staticmethod
    def of(node: Node) -> Operation | None:
        """The call that a primitive amounts to."""
        if isinstance(node.op, Map):
            return Operation(node.op.function.function, node.operands, {}, node.result, [node])
        if isinstance(node.op, Transpose):
            return Operation(np.transpose, (node.operands[0], node.op.permutation), {}, node.result, [node])
        return None


def _is_pure(nodes: list[Node]) -> bool:
    """A composite may write to the array that it is making."""
    own = {node.result for node in nodes}
    return all(
        not node.op.has_effect
        or (not node.op.is_opaque and all(root_of(array_operand(node, index)) in own for index in node.op.writes))
        for node in nodes
    )


class CallLog:
    """Collects operations while a graph is built, for as long as some pass is asked for."""

    def __init__(self, passes: tuple[str, ...] = ()) -> None:
        self.passes = self.all_passes = passes
        self.operations: list[Operation] = []
        self.is_in_helper: Callable[[], bool] = bool

    @contextmanager
    def adding(self, passes: Sequence[str]) -> Iterator[None]:
        """For the calls of an inlined function that has passes of its own."""
        outer = self.passes
        self.passes, self.all_passes = (tuple(dict.fromkeys((*each, *passes))) for each in (outer, self.all_passes))
        try:
            yield
        finally:
            self.passes = outer

    def record(
        self, g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], emit: Callable[[], Any]
    ) -> Any:
        """Returns `emit()`, which adds the call to the graph."""
        if not self.passes:
            return emit()
        block, start, before = g.block, len(g.block.nodes), g.host.snapshot()
        result = emit()
        nodes = block.nodes[start:] if g.block is block else []
        if nodes and _is_pure(nodes):
            found = [Operation(IN_PLACE.get(function, function), args, kwargs, result, nodes)]
        elif function in IN_PLACE or isinstance(function, np.ufunc):  # The arithmetic of `a += b` is pure.
            maps = (node for node in nodes if isinstance(node.op, Map) and not node.op.alias)
            found = list(filter(None, map(Operation.of, maps)))
        else:
            found = []
        for operation in found:
            operation.snapshot, operation.passes, operation.is_in_helper = before, self.passes, self.is_in_helper()
            made = {node.result for node in operation.nodes}
            if all(isinstance(each, Value) and each in made for each in operation.results.values()):
                self.operations.append(operation)
        return result
