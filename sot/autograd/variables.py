"""Mutable variables for derivative code, and their promotion to the parameters of blocks and loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sot.autograd.emitter import Emitter, order_of
from sot.ir.graph import Block, If, Jump, Label, Loop, Node, Op, Operand, Region, Value, nodes, operand_key
from sot.ir.sizes import Size
from sot.ir.types import ArrayType, ScalarType, Type
from sot.ops.library import fresh_array
from sot.ops.primitives import Allocate
from sot.passes.editing import Substitution, splice


class Variable:
    """An array's sizes are taken to vary, apart from those that `is_fixed` knows to be visible everywhere."""

    def __init__(self, kind: Type, name: str = "", is_fixed: Callable[[Size], bool] = lambda size: False) -> None:
        self.kind, self.name = kind, name
        shape = kind.shape if isinstance(kind, ArrayType) else ()
        self._shape = [size if isinstance(size, int) or is_fixed(size) else None for size in shape]

    def new_value(self) -> Value:
        kind = self.kind
        if isinstance(kind, ArrayType):
            return fresh_array(kind, self._shape, order_of(kind) if kind.is_dense(order_of(kind)) else None, self.name)
        return Value(kind, self.name)

    def set(self, g: Emitter, operand: Operand | None) -> None:
        g.emit(_Set(self), [] if operand is None else [operand], None)

    def get(self, g: Emitter, like: Value | None = None) -> Any:
        """`like` is a new value with a more exact type."""
        value = like or self.new_value()
        g.emit(_Get(self), [], value)
        return value.operand


@dataclass(frozen=True)
class _Set(Op):
    variable: Variable


@dataclass(frozen=True)
class _Get(Op):
    variable: Variable


def is_read(value: Value) -> bool:
    """Whether it only stands for a variable, so that promotion will replace it."""
    return bool(value.node and isinstance(value.node.op, _Get))


_State = dict[Variable, Any]


def absent(kind: Type) -> Operand | None:
    """What is passed for a parameter that will not be read. A number may still be copied."""
    return kind.cls(0) if isinstance(kind, ScalarType) else None


class _Promoter:
    def __init__(self) -> None:
        self.substitution = Substitution()
        self._arrivals: defaultdict[Label, list[tuple[Jump | Loop, _State]]] = defaultdict(list)

    def region(self, region: Region, state: _State) -> None:
        for statement in region:
            match statement:
                case Node(op=_Set(variable=variable), operands=operands):
                    state[variable] = self.substitution.operand(operands[0]) if operands else None
                case Node(op=_Get(variable=variable)):
                    self._read(statement, variable, state)
                case Jump():
                    self._arrivals[statement.label].append((statement, state))
                case If():
                    self.region(statement.body, dict(state))
                case Block(label=label):
                    self.region(statement.body, dict(state))
                    state = self._merge(label)
                case Loop():
                    state = self._loop(statement, state)

    def _read(self, node: Node, variable: Variable, state: _State) -> None:
        assert node.result
        held = state.get(variable)
        if held is None and isinstance(variable.kind, ArrayType):
            # Only on paths that never run, such as the way back from a loop that cannot end.
            node.op, node.result.type = Allocate(), ArrayType.dense(variable.kind.dtype, [0] * variable.kind.rank)
        else:
            self.substitution.values[node.result] = absent(variable.kind) if held is None else held

    def _add_parameter(self, label: Label, variable: Variable) -> Operand:
        label.parameters.append(parameter := variable.new_value())
        return parameter.operand

    def _pass(self, label: Label, variables: Collection[Variable]) -> None:
        for jump, state in self._arrivals.pop(label):
            jump.arguments += [absent(each.kind) if state.get(each) is None else state[each] for each in variables]

    def _merge(self, label: Label) -> _State:
        states = [state for _, state in self._arrivals[label]]
        merged: _State = {variable: held for state in states for variable, held in state.items()}
        differing = [each for each in merged if len({operand_key(state.get(each)) for state in states}) > 1]  # type: ignore[arg-type]
        self._pass(label, differing)
        return merged | {variable: self._add_parameter(label, variable) for variable in differing}

    def _loop(self, loop: Loop, state: _State) -> _State:
        changed = {node.op.variable: None for node in nodes(loop.body) if isinstance(node.op, _Set)}
        self._arrivals[loop.label].append((loop, state))
        inside = state | {variable: self._add_parameter(loop.label, variable) for variable in changed}
        self.region(loop.body, dict(inside))
        self._pass(loop.label, changed)
        return inside


def promote_variables(region: Region) -> None:
    promoter = _Promoter()
    promoter.region(region, {})
    splice(region, {node: [] for node in nodes(region) if isinstance(node.op, _Get | _Set)})
    promoter.substitution.apply(region)
