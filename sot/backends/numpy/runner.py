"""Runs the printed graph. It returns a plan's number and then the registers that this plan reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot import native
from sot.backends.notes import Notes
from sot.backends.numpy.source import SourceWriter
from sot.backends.plans import PlanWriter, Step, frequent_exit_handlers
from sot.ir.graph import Graph, Node, Operand, Snapshot, Value
from sot.ir.sizes import INT64_MAX, INT64_MIN
from sot.ir.types import INT, ArrayType
from sot.ops.faults import errstate_ignoring
from sot.ops.primitives import Unbox
from sot.ops.spelling import NAMESPACE, dtype_source, function_source


def _has_layout(array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    steps = zip(shape, strides, array.strides, strict=True)
    return array.shape == shape and (not array.size or all(size == 1 or a == b for size, a, b in steps))


def _is_array(candidate: Any, dtype: type, rank: int, writeable: bool) -> bool:
    is_alike = type(candidate) is np.ndarray and candidate.dtype.type is dtype and candidate.ndim == rank
    return is_alike and native.is_writeable(candidate) == writeable


def _keep_failure(error: BaseException) -> None:
    assert error.__traceback__
    native.keep_failure(error.with_traceback(error.__traceback__.tb_next))


class _Runnable(SourceWriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.plans: dict[Snapshot, native.Plan] = {}
        self._exits: dict[Snapshot, str] = {}

    def exit_statement(self, snapshot: Snapshot) -> str:
        if snapshot not in self._exits:
            outputs: list[Operand] = []

            def box(plan: PlanWriter, operand: Operand) -> int:
                outputs.append(operand)
                return plan.add(Step.REGISTER, None, len(self.graph.register_names) + len(outputs) - 1)

            self.plans[snapshot] = PlanWriter(box).finish(snapshot.recipe)
            self._exits[snapshot] = f"return ({len(self.plans) - 1}, *inputs, {self.names(outputs)})"
        return self._exits[snapshot]

    def statement(self, node: Node, text: str) -> None:
        snapshot, result = node.snapshot, node.result
        if not snapshot:
            self.write(text)
            return
        muting = f"with _ignoring({node.muted.value}): " if node.muted else ""
        self.nested("try:", lambda: self.write(muting + text))
        keeping = "_keep_failure(_error); " if snapshot.raises else ""
        self.nested("except Exception as _error:", lambda: self.write(keeping + self.exit_statement(snapshot)))
        if result and isinstance(node.op, Unbox):
            self.exit_if(f"not ({self._conforms(result)})", node)
        if result and result.type == INT:
            self.exit_if(f"not {INT64_MIN} <= {self.name(result)} <= {INT64_MAX}", node)

    def _conforms(self, value: Value) -> str:
        name, kind = self.name(value), value.type
        if not isinstance(kind, ArrayType):
            return f"type({name}) is {function_source(kind.cls)}"
        layout = ", ".join(f"({self.names(sizes)}{',' * bool(sizes)})" for sizes in (kind.shape, kind.strides))
        is_alike = f"_is_array({name}, {dtype_source(kind.dtype)}, {kind.rank}, {kind.writeable})"
        return f"{is_alike} and _has_layout({name}, {layout})"


def compile_graph(graph: Graph, notes: Notes | None = None) -> native.Program:
    writer = _Runnable(graph)
    for value in graph.inputs:
        writer.write(f"{writer.name(value)} = inputs[{value.register}]")
    for size, relation in graph.preconditions:
        writer.write(f"if not {writer.name(size)} {relation} 0: return None")
    source = writer.function("run", "*inputs")
    made: dict[str, Any] = {}
    helpers = {
        "_ignoring": errstate_ignoring,
        "_keep_failure": _keep_failure,
        "_is_array": _is_array,
        "_has_layout": _has_layout,
    }
    exec(compile(source, f"<graph of {graph.name}>", "exec"), {**NAMESPACE, **helpers}, made)
    program = native.Program(0, made["run"], tuple(writer.plans.values()), len(graph.register_names), 0, None)
    program.on_frequent_exit = frequent_exit_handlers(writer.plans)
    if notes:
        notes.plans = writer.plans
    return program
