"""Reverse mode: goes through a region backwards, and transposes what each statement does to small changes.

A branch is decided again by its saved condition, a loop runs its iterations in the opposite order, and a jump hands
back the cotangents of its label's parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sot.autograd import linearised, transposes
from sot.autograd.activity import Activity
from sot.autograd.adjoints import Adjoints
from sot.autograd.arenas import move_to_arenas
from sot.autograd.emitter import Emitter, derivative_type, order_of
from sot.autograd.markers import Custom, Hook, Outputs, Pullback
from sot.autograd.regions import Renaming, close_scopes, copied_region, free_values, leaves_by_jump, redirect_exits
from sot.autograd.sharing import owner_of
from sot.autograd.survey import Survey
from sot.autograd.tape import Advice, Tape
from sot.autograd.terms import Dual
from sot.autograd.variables import Variable
from sot.ir.graph import Block, If, Jump, Loop, Node, Operand, Region, Statement, Value, is_array, nodes
from sot.ir.types import ArrayType, Type
from sot.ops.library import fresh_array
from sot.ops.primitives import Convert, array_operand
from sot.passes.editing import splice


def run_rule(
    g: Emitter, rule: Pullback, cotangent: Operand, captured: Sequence[Operand], output: Operand | None
) -> list[Operand | None]:
    """Emits a copy of a traced rule."""
    renaming = Renaming()
    renaming.values = dict(zip(rule.captured, captured, strict=True))
    renaming.values |= {} if output is None else {rule.output: output}
    kind = rule.cotangent.type
    renaming.values[rule.cotangent] = g.copy(cotangent, renaming.array(kind) if isinstance(kind, ArrayType) else kind)
    body = copied_region(rule.body, renaming)
    redirect_exits(body, g, keeps_faults=False)
    g.region.extend(body)
    return list(map(renaming.operand, rule.results))


class Sweep:
    def __init__(self, g: Emitter, survey: Survey, activity: Activity, advice: Advice) -> None:
        self.g, self._survey, self.activity = g, survey, activity
        self.tape = Tape(g, survey, activity.sharing, advice)
        self.adjoints = Adjoints(g, self.tape)
        self._passed: dict[Value, Variable] = {}  # The cotangent of each parameter.

    def _variable(self, value: Value) -> Variable:
        return Variable(derivative_type(value), f"d_{value.name}" if value.name else "", self._survey.is_global)

    def _passed_for(self, parameter: Value) -> Variable:
        return self._passed.get(parameter) or self._passed.setdefault(parameter, self._variable(parameter))

    def _receive(self, variable: Variable, value: Value) -> None:
        """Moves a variable's contents into the cotangent of a value."""
        if not isinstance(variable.kind, ArrayType):
            self.adjoints.add(value, variable.get(self.g))
            return
        shape = [size if self._survey.is_global(size) else None for size in value.array.shape]
        self.adjoints.give(value, variable.get(self.g, fresh_array(variable.kind, shape, order_of(variable.kind))))
        variable.set(self.g, None)

    def _matters(self, region: Region) -> bool:
        jumps = leaves_by_jump(region)
        return any(node in self.activity.nodes or self.tape.is_undone(node) for node in nodes(region)) or any(
            argument in self.activity for jump in jumps for argument in jump.arguments
        )

    def _active_names(self, region: Region) -> list[Value]:
        return list({owner_of(value): None for value in free_values(region) if value in self.activity})

    def region(self, region: Region) -> None:
        fork = next((index for index, each in enumerate(region[:-1]) if leaves_by_jump([each])), len(region))
        if fork < len(region):
            self._fork(region[fork], region[fork + 1 :])
        for statement in reversed(region[:fork]):
            self.tape.current = statement
            if isinstance(statement, Node):
                self._node(statement)
            elif isinstance(statement, Jump):
                self._jump(statement)
            elif isinstance(statement, Block):
                self._arrive(statement)
                self._block(statement)
            elif isinstance(statement, Loop):
                self._loop(statement)

    def _fork(self, statement: Statement, rest: Region) -> None:
        """Reverses a statement that may leave its region, and what follows it."""
        self.tape.current = statement
        if isinstance(statement, If):
            if self._matters([statement, *rest]):
                arms = [partial(self.region, statement.body), partial(self.region, rest)]
                names = self._active_names([statement, *rest])
                self._either(self.tape.value(statement.condition), arms[:: 1 if statement.truth else -1], names)
            return
        assert isinstance(statement, Block)

        def go_on() -> None:
            self.region(rest)
            self._arrive(statement)

        if (
            self._matters(rest)
            or any(each in self.activity for each in statement.label.parameters)
            or self._carries(statement)
        ):
            names = [each for each in self._active_names(rest) if each not in statement.label.parameters]
            self._either(self.tape.was_reached(statement), [go_on, lambda: None], names)
        self._block(statement)

    def _carries(self, block: Block) -> bool:
        loop = _counted_loop(block)
        return bool(loop and any(each in self.activity for each in loop.label.parameters))

    def _either(self, condition: Value, arms: Sequence[Callable[[], None]], names: Sequence[Value]) -> None:
        """An array that has a cotangent already is added to in place. For the others, each arm makes one."""
        outer = self.adjoints
        shared = {name: outer.memory(name) for name in names if is_array(name) and outer.has(name)}
        made = {name: self._variable(name) for name in names if name not in shared}

        def emit(arm: Callable[[], None]) -> None:
            with self.tape.scope():
                self._begin(shared)
                arm()
                self._end(shared)
                for name, variable in made.items():
                    variable.set(self.g, self.adjoints.take_own(name))

        self.g.either(condition, *(partial(emit, arm) for arm in arms))
        self.adjoints = outer
        for name, variable in made.items():
            self._receive(variable, name)

    def _begin(self, shared: dict[Value, Value]) -> None:
        self.adjoints = Adjoints(self.g, self.tape)
        for name, memory in shared.items():
            self.adjoints.give(name, memory)

    def _end(self, shared: dict[Value, Value]) -> None:
        for name in shared:
            self.adjoints.memory(name)

    def _arrive(self, block: Block) -> None:
        own, loop = block.label.parameters, _counted_loop(block)
        for parameter, name in zip(loop.label.parameters if loop else own, own, strict=False):
            if parameter in self.activity:
                self._passed_for(parameter).set(self.g, self.adjoints.take_own(name))

    def _block(self, block: Block) -> None:
        self.region(block.body[:1] if _counted_loop(block) else block.body)

    def _jump(self, jump: Jump | Loop) -> None:
        for parameter, argument in zip(jump.label.parameters, jump.arguments, strict=True):
            if parameter in self.activity and isinstance(argument, Value) and argument in self.activity:
                self._receive(self._passed_for(parameter), argument)

    def _loop(self, loop: Loop) -> None:
        g, outer = self.g, self.adjoints
        carried = [each for each in loop.label.parameters if each in self.activity]
        if not (carried or self._matters([loop])):
            return
        names = [each for each in self._active_names(loop.body) if each not in carried]
        shared = {name: outer.memory(name) for name in names if is_array(name)}
        totals = {name: self._variable(name) for name in names if name not in shared}
        for name, variable in totals.items():
            variable.set(g, g.zeros(derivative_type(name)))
        with self.tape.reversing(loop):
            self._begin(shared)
            self.region(loop.body)
            self._end(shared)
            for parameter in sorted(carried, key=self.adjoints.only_clears):
                self._passed_for(parameter).set(g, self.adjoints.take_own(parameter))
            for name, variable in totals.items():
                self.adjoints.add(name, variable.get(g))
                variable.set(g, self.adjoints.take_own(name))
        self.adjoints, self.tape.current = outer, loop
        for name, variable in totals.items():
            self._receive(variable, name)
        self._jump(loop)

    def _node(self, node: Node) -> None:
        op, result = node.op, node.result
        self.g.location = node.location
        if self.tape.is_undone(node):
            self.tape.undo(node)
        if (
            node not in self.activity.nodes
            or linearised.is_plumbing(node)
            or (result and owner_of(result) is not result)
        ):
            return
        if isinstance(op, Hook):
            self._hook(node, op.rule)
        elif op.writes:
            transposes.transpose_write(self, node)
        elif (
            result
            and is_array(result)
            and result.array.rank
            and type(op) is Convert
            and op.given == op.wanted
            and self.adjoints.has_memory(result)
        ):
            if node.operands[0] in self.activity:
                self.adjoints.give(array_operand(node), self.adjoints.take_own(result))
        elif result and (cotangent := self.adjoints.take(result)) is not None:
            if isinstance(op, Custom):
                self._custom(node, op.rule, cotangent)
            elif not any(each in self.activity for each in linearised.inputs_of(node)):
                return
            elif not transposes.transpose(self, node, cotangent):
                self._through_linearisation(node, cotangent)

    def _run(self, node: Node, rule: Pullback, cotangent: Operand) -> list[Operand | None]:
        captured = [self.tape.value(each) for each in node.operands[len(node.operands) - len(rule.captured) :]]
        output = self.tape.value(node.result) if node.result and rule.reads_output else None
        return run_rule(self.g, rule, cotangent, captured, output)

    def _add_copy(self, value: Value, term: Operand, indices: Any = None) -> None:
        kind = self.tape.kind(value) if is_array(value) else derivative_type(value)
        self.adjoints.add(value, self.g.copy(term, kind))

    def _custom(self, node: Node, rule: Pullback, cotangent: Operand) -> None:
        for argument, term in zip(node.operands[1:], self._run(node, rule, cotangent), strict=False):
            if term is not None and isinstance(argument, Value) and argument in self.activity:
                self._add_copy(argument, term)

    def _hook(self, node: Node, rule: Pullback) -> None:
        value = array_operand(node)
        cotangent = self.adjoints.overwrite(value) if is_array(value) else self.adjoints.take(value)
        (changed,) = self._run(node, rule, 0.0 if cotangent is None else cotangent)
        assert changed is not None
        self._add_copy(value, changed)

    def _through_linearisation(self, node: Node, cotangent: Operand) -> None:
        """Transposes the code that forward mode would run."""
        g, outer = self.g, self.g.region
        tangents: dict[Value, Value] = {}

        def primal(operand: Operand) -> Any:
            with g.into(outer):
                return self.tape.value(operand)

        def kind(operand: Operand) -> Type:
            with g.into(outer):
                return self.tape.kind(operand) if is_array(operand) else derivative_type(operand)

        def dual(operand: Operand) -> Dual:
            is_active = isinstance(operand, Value) and operand in self.activity and operand is not node.result
            tangent = tangents.setdefault(operand, Value(kind(operand))) if is_active else None  # type: ignore[arg-type]
            return Dual(g, kind(operand), partial(primal, operand), tangent)

        with g.into([]) as region:
            g.emit(Outputs(), [linearised.linearise(g, node, dual)], None)
        terms = pull_back(g, region, list(tangents.values()), [cotangent], is_linear=True)
        for value, term in zip(tangents, terms, strict=True):
            if term is not None:
                self.adjoints.add(value, term)


def _counted_loop(block: Block) -> Loop | None:
    first = block.body[0]
    return first if isinstance(first, Loop) and first.counter else None


def pull_back(
    g: Emitter, region: Region, inputs: Sequence[Value], seeds: Sequence[Operand | None], *, is_linear: bool = False
) -> list[Operand | None]:
    """Emits a region and then its backward pass, and returns the cotangents of the inputs. None stands for zero.

    The region ends with `Outputs`, each of which has a seed or None. If it `is_linear` in its inputs, these need no
    values, and what depends on them is left out.
    """
    closing, location = region[-1], g.location
    assert isinstance(closing, Node)

    def seeded() -> list[tuple[Operand, Operand]]:
        return [(output, seed) for output, seed in zip(closing.operands, seeds, strict=True) if seed is not None]

    def analyse() -> Activity:
        close_scopes(region)
        return Activity(region, inputs, [output for output, _ in seeded()], by_reference=False)

    activity = analyse()
    if activity.hazards:
        move_to_arenas(g, region, [name for hazard in activity.hazards for name in hazard])
        activity = analyse()
    g.has_selections |= activity.has_selections and not is_linear
    survey = Survey(region)

    def sweep(advice: Advice) -> tuple[Tape, Region, list[Operand | None]]:
        run = Sweep(g, survey, activity, advice)
        with g.into([]) as backward:
            for output, seed in seeded():
                if isinstance(output, Value) and output in activity:
                    run.adjoints.add(output, seed)
            run.region(region[:-1])
            return run.tape, backward, [run.adjoints.take(each) for each in inputs]

    tape, backward, cotangents = sweep(Advice())
    if advice := tape.advice():
        tape, backward, cotangents = sweep(advice)
    g.location = location
    tape.columns.insert_saves(region)
    if is_linear:
        splice(region, {node: [] for node in nodes(region) if node is not closing and activity.is_varied(node)})
    g.region.extend([*region[:-1], *tape.prelude, *backward])
    return cotangents
