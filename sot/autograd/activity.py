"""Which values are active: they depend on an argument that is differentiated, and a result depends on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sot.autograd import library, partials
from sot.autograd.errors import GradientError, no_derivative
from sot.autograd.markers import Custom, Detach, Hook
from sot.autograd.regions import free_values
from sot.autograd.sharing import Sharing, owner_of
from sot.ir.aliasing import Aliasing
from sot.ir.graph import Graph, Jump, Loop, Node, Operand, Region, Value, is_array, nodes, statements
from sot.ir.types import ObjectType
from sot.ops import elementwise as ew
from sot.ops.primitives import Call, Map, Unbox, dtype_of
from sot.utils.errors import Reason


def _names(operands: Iterable[Operand | None]) -> list[Value]:
    """Of those that can have a derivative."""
    values = (each for each in operands if isinstance(each, Value))
    return [owner_of(each) for each in values if isinstance(each.type, ObjectType) or dtype_of(each).kind in "fc"]


def influences(node: Node) -> Sequence[Operand]:
    """The operands with which what a node makes or writes moves."""
    op, operands = node.op, node.operands
    match op:
        case Detach() | Hook():
            return ()
        case Custom():
            return operands[1 : 1 + len(op.rule.results)]
        case Map() if (row := partials.row_of(op.function.function)) and not any(row.formulas):
            return ()
        case Call():
            return library.influences(node)
    return operands


def _closure(starts: Iterable[Value], edges: dict[Value, list[Value]]) -> set[Value]:
    found, pending = set(starts), list(starts)
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _through_containers(region: Region) -> list[tuple[Value, Value]]:
    """A write to an object, or to an array that was fetched from one, may be seen through whatever else holds it."""
    fetched = library.fetched_arrays(region)
    writes = [(node, each) for node in nodes(region) for each in _names(node.operands[i] for i in node.op.writes)]
    if not fetched and all(is_array(target) for _, target in writes):
        return []
    aliasing = Aliasing(Graph("", [], [], region))
    outer = [each for each in free_values(region) if isinstance(each.type, ObjectType)]
    flows = []
    for node, target in writes:
        holders = aliasing.sources(target)
        if not is_array(target):
            holders = frozenset(each for each in holders if not is_array(each))
        if target in fetched or not is_array(target):
            is_log = isinstance(node.op, Call) and node.op.function is list.append and target in outer
            flows += [(target, each) for each in (*holders, *(() if is_log or holders.isdisjoint(outer) else outer))]
    return flows


class Activity:
    """With `by_reference`, derivatives are passed along by jumps as the arrays are, and so share memory as they do."""

    def __init__(
        self, region: Region, inputs: Sequence[Value], outputs: Sequence[Operand], *, by_reference: bool
    ) -> None:
        self.sharing = Sharing(region, library.viewed_by)
        hazards = list(self.sharing.hazards)
        flows = [(hazard.written, hazard.read) for hazard in hazards if _names([hazard.read])]
        flows += _through_containers(region)
        for statement in statements(region):
            if isinstance(statement, Node):
                targets = _names([statement.result, *(statement.operands[index] for index in statement.op.writes)])
                flows += [(source, target) for source in _names(influences(statement)) for target in targets]
                if by_reference and hazards and statement.op.is_view:
                    flows += [(target, source) for source in _names(statement.operands) for target in targets]
            elif isinstance(statement, Jump | Loop):
                for parameter, argument in zip(statement.label.parameters, statement.arguments, strict=True):
                    for source in _names([argument]):
                        flows.append((source, parameter))
                        flows += [(parameter, source)] if by_reference and hazards and is_array(source) else []
        onward, back = defaultdict(list), defaultdict(list)
        for source, target in flows:
            onward[source].append(target)
            back[target].append(source)
        self._varied = _closure(_names(inputs), onward)
        self._useful = _closure(_names(outputs), back)
        self.names = self._varied & self._useful
        self.hazards = [each for each in hazards if each.read in self.names]
        for hazard in self.hazards:
            if any(each.node and library.viewed_by(each.node) for each in hazard):
                write = next(iter(self.sharing.changes[hazard.written]))
                detail = "an array is changed here that may share memory with the result of a library call"
                raise GradientError(Reason.SHARED_MEMORY, detail, *write.location[:2])
        self.nodes = {node: None for node in nodes(region) if self._is_active(node)}
        for node in self.nodes:
            self._check(node)
        for node in nodes(region):
            if isinstance(node.op, Custom) and self._useful.intersection([node.result]):
                self._check_custom(node, node.op)
            if isinstance(node.op, Detach) and node.op.reader and (writes := self.sharing.changes.get(node.result)):  # type: ignore[arg-type]
                detail = f"{node.op.reader} has a custom rule, and changes its argument in place"
                raise GradientError(Reason.NO_DERIVATIVE, detail, *next(iter(writes)).location[:2])

    def __contains__(self, operand: Any) -> bool:
        return isinstance(operand, Value) and owner_of(operand) in self.names

    def _is_active(self, node: Node) -> bool:
        written = node.operands[:1] if isinstance(node.op, Hook) else [node.operands[index] for index in node.op.writes]
        return node.result in self or any(each in self for each in written)

    def is_varied(self, node: Node) -> bool:
        return not self._varied.isdisjoint(_names([node.result, *node.operands]))

    @property
    def has_selections(self) -> bool:
        return any(isinstance(node.op, Map) and node.op.function is ew.WHERE for node in self.nodes)

    def _check(self, node: Node) -> None:
        involved = [each for each in (node.result, *node.operands) if each in self]
        if any(not isinstance(each.type, ObjectType) and dtype_of(each).kind == "c" for each in involved):  # type: ignore[union-attr, arg-type]
            raise no_derivative("complex arithmetic", node.location)
        if isinstance(node.op, Call) and node.op.writes:
            raise no_derivative(f"this use of {library.name_of(node.op)}", node.location)
        if isinstance(node.op, Unbox):
            library.refuse_list_items(node)

    def _check_custom(self, node: Node, op: Custom) -> None:
        if self._varied.intersection(_names(node.operands[:1])):
            detail = f"{op.name} has a custom rule, and reads a differentiated value that is not among its arguments"
            raise GradientError(Reason.NO_DERIVATIVE, detail, *node.location[:2])
