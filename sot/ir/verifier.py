"""Checks the invariants that passes and back ends rely on."""

from __future__ import annotations

from collections.abc import Iterable

from sot.ir.graph import (
    Block,
    Exit,
    Graph,
    If,
    Jump,
    Label,
    Loop,
    Node,
    Operand,
    Region,
    Value,
    direct_operands,
    geometry_values,
    snapshot_of,
    type_of,
    values_in,
)
from sot.ir.types import ArrayType
from sot.utils.errors import InnerError


class _Verifier:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.arrivals: dict[Label, list[set[Value]]] = {}

    def expect(self, condition: object, problem: str) -> None:
        if not condition:
            raise InnerError(f"invalid graph: {problem}\n{self.graph}")

    def use(self, operands: Iterable[Operand], defined: set[Value]) -> None:
        for operand in operands:
            for value in values_in(operand):
                self.expect(value in defined, f"{value} is used where it is not defined")

    def pass_arguments(self, label: Label, arguments: list[Operand | None]) -> None:
        self.expect(len(arguments) == len(label.parameters), "a jump has the wrong number of arguments")
        for parameter, argument in zip(label.parameters, arguments, strict=True):
            given, wanted = type_of(parameter if argument is None else argument), parameter.type
            if isinstance(given, ArrayType) and isinstance(wanted, ArrayType):
                self.expect((given.dtype, given.rank) == (wanted.dtype, wanted.rank), f"{parameter} is given {given}")
            else:
                self.expect(given == wanted, f"{parameter} is given {given}")

    def region(self, region: Region, defined: set[Value]) -> None:
        for index, statement in enumerate(region):
            ends = isinstance(statement, Jump | Exit) or (isinstance(statement, Loop) and not statement.counter)
            self.expect(ends == (index == len(region) - 1), "a region must end, and only at its last statement")
            self.use(direct_operands(statement), defined)
            match statement:
                case Node(result=result):
                    self.expect(result not in defined, f"{result} is defined twice")
                    self.expect(statement.snapshot or not statement.op.is_check, f"{statement.op} has no snapshot")
                    self.use(geometry_values(result), defined)
                case Jump(label=label):
                    self.expect(label in self.arrivals, "a jump leaves a block that it is not in")
                    self.pass_arguments(label, statement.arguments)
                    self.arrivals[label].append(defined)
                case If():
                    self.region(statement.body, set(defined))
                case Block(label=label):
                    arrivals = self.enclose(label, statement.body, defined)
                    self.expect(arrivals, "nothing jumps to the end of a block")
                    defined = set.intersection(*arrivals) | set(label.parameters)
                case Loop(label=label, counter=counter):
                    self.pass_arguments(label, statement.arguments)
                    defined = defined | {*label.parameters, *([counter.index] if counter else [])}
                    self.enclose(label, statement.body, defined)
            if snapshot := snapshot_of(statement):
                self.use(snapshot.operands, defined)
            if isinstance(statement, Node) and statement.result:
                defined.add(statement.result)

    def enclose(self, label: Label, body: Region, defined: set[Value]) -> list[set[Value]]:
        self.arrivals[label] = []
        self.region(body, set(defined))
        return self.arrivals.pop(label)


def verify(graph: Graph) -> None:
    verifier = _Verifier(graph)
    verifier.use((size for size, _ in graph.preconditions), set(graph.inputs))
    verifier.region(graph.body, set(graph.inputs))
