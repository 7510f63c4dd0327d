"""Emits the nodes that are not loop nests."""

from __future__ import annotations

import operator
from copy import copy
from typing import Any

from sot.backends.llvm import launch, memory
from sot.backends.llvm.assignment import run_assignment
from sot.backends.llvm.boxing import RECORD, Boxer
from sot.backends.llvm.draws import run_draw
from sot.backends.llvm.frame import OFFSETS, RUN, Frame, Reference
from sot.backends.llvm.gufuncs import run_gufunc
from sot.backends.llvm.lanes import BOOL, WORD, Vector
from sot.backends.llvm.loop_order import arrange
from sot.backends.llvm.nest_builder import build_nest, byte_offset, is_nest
from sot.backends.llvm.nests import Nest
from sot.backends.llvm.searching import run_search
from sot.backends.llvm.stores import try_storing_number
from sot.backends.llvm.text import COLD
from sot.backends.llvm.ufunc_loops import call_inner_loop
from sot.backends.plans import call_recipe
from sot.ir.aliasing import root_of
from sot.ir.graph import Check, CheckIndex, Compare, Node, Value, is_array, nodes
from sot.ir.sizes import Expr
from sot.ir.types import ArrayType, ScalarType
from sot.ops.draws import Draw
from sot.ops.linalg import Factorise
from sot.ops.movement import Search
from sot.ops.primitives import (
    Allocate,
    Assign,
    Call,
    CheckedArithmetic,
    Convert,
    Length,
    Load,
    Map,
    MatrixProduct,
    Same,
    Store,
    Unbox,
    array_operand,
    dtype_of,
    size_operands,
)

PREDICATES = {">=": "sge", "==": "eq", "!=": "ne"}
_CALL_FUEL = 2000


def run_nest(frame: Frame, nest: Nest) -> None:
    """Its target already has memory."""
    nest = arrange(nest)
    target, node = nest.target, nest.node
    if isinstance(node.op, Assign):
        run_assignment(frame, nest)
    elif target and target.root:
        launch.Launch(frame, nest, frame.address(target.root, target.offset)).run({target} & set(nest.reads))
    else:
        assert node.result
        frame.numbers[node.result] = launch.Launch(frame, nest, None).run(set())


class NodeEmitter:
    def __init__(self, frame: Frame, boxer: Boxer) -> None:
        self.frame, self.code, self.boxer = frame, frame.code, boxer
        self.predicate: Vector | None = None  # Set for nodes that run whether or not their branch is taken.
        # Arrays that may share memory get one class, and LLVM is told that different classes never do.
        self._classes: list[set[Value]] = []
        for node in nodes(frame.graph.body):
            if isinstance(node.op, Load | Store):
                sources = set(frame.aliasing.sources(node.operands[0]))
                met = [each for each in self._classes if each & sources]
                self._classes = [each for each in self._classes if each not in met] + [sources.union(*met)]

    def for_task(self, task: Frame) -> NodeEmitter:
        emitter = copy(self)
        emitter.frame, emitter.code = task, task.code
        return emitter

    def emit(self, node: Node) -> None:
        frame, op, result = self.frame, node.op, node.result
        if op.is_view and result:
            frame.name_view(result)
        if op.is_view or frame.fusion.is_deferred(result):
            return
        if op.has_effect or op.is_opaque:
            frame.check_faults()
        match op:
            case Allocate():
                launch.allocate_result(frame, node, zeroed=op.zeroed)
            case MatrixProduct() | Factorise():
                run_gufunc(frame, node)
            case Draw():
                run_draw(frame, node)
            case Search():
                run_search(frame, node)
            case Call():
                self._call(node)
            case Unbox():
                self._unbox(node)
            case _ if is_nest(node):
                frame.check_faults()
                if is_array(result):
                    launch.allocate_result(frame, node)
                run_nest(frame, build_nest(node, frame.fusion.is_deferred))
            case _:
                frame.watch(node)
                number = self._scalar(node)
                if result:
                    frame.numbers[result] = number

    def _scalar(self, node: Node) -> Any:
        frame, code, op, operands = self.frame, self.code, node.op, node.operands
        match op:
            case Map():
                return self._map(node, op)
            case Convert():
                return (
                    frame.number(operands[0]).astype(op.wanted)
                    if op.is_checked
                    else frame.number(operands[0], op.wanted)
                )
            case Compare():
                return Vector(
                    code, BOOL, 1, code.compare(PREDICATES[op.relation], *map(frame.size, size_operands(node, 0)))
                )
            case Same():
                first, second = (frame.references[array_operand(node, index)].address for index in (0, 1))
                return Vector(code, BOOL, 1, code.value(f"icmp eq ptr {first}, {second}"))
            case Check():
                return frame.exit_if(frame.number(operands[0]).name, node, truth=not op.truth)
            case CheckIndex():
                return self._check_index(node)
            case CheckedArithmetic():
                return self._checked(node, op.operation)
            case Load():
                return memory.load(code, self._element(node, 1), dtype_of(operands[0]), tag=self._tag(node))
            case Store():
                value = frame.number(operands[1], dtype_of(operands[0]))
                return memory.store(code, self._element(node, 2), value, tag=self._tag(node))
        assert isinstance(op, Length), op
        sequence = frame.references[array_operand(node)].address
        return Vector(code, WORD, 1, code.load("i64", sequence, OFFSETS["length"]))

    def _map(self, node: Node, op: Map) -> Any:
        code = self.code
        operands = [self.frame.number(each, dtype) for each, dtype in zip(node.operands, op.inputs, strict=True)]
        if formula := op.function.formula(op.inputs, True):
            return formula(*operands)
        assert node.result
        dtype = dtype_of(node.result)
        if op.may_fault:
            self.frame.check_faults()
            code.call("i64", "sot_take_faults")
        places = [code.slot("[2 x i64]") for _ in range(len(operands) + 1)]
        for place, operand in zip(places, operands, strict=False):
            memory.store(code, place, operand)
        loop = op.function.inner_loop(op.inputs, dtype)
        assert loop
        call_inner_loop(code, loop, places, [1], [each.itemsize for each in (*op.inputs, dtype)])
        if op.may_fault:
            self.frame.check_faults(read_flags=True)  # Such a loop can fault on its way to a finite result.
        return memory.load(code, places[-1], dtype)

    def _checked(self, node: Node, operation: str) -> Vector:
        left, right = map(self.frame.number, node.operands)
        overflows = left.overflows(operation, right).name
        if not self.predicate:
            self.frame.exit_if(overflows, node)
        else:
            with self.code.when(overflows, COLD):
                self.code.do('call void asm sideeffect "", ""() memory(inaccessiblemem: readwrite)')  # Keeps it cold.
                self.frame.exit_if(self.predicate.name, node)
        result: Vector = left.made_by(f"{operation} {'' if self.predicate else 'nsw '}{left}, {right.name}")
        return result

    def _check_index(self, node: Node) -> Vector | None:
        code = self.code
        index, size = map(self.frame.size, size_operands(node, 0))
        is_outside = code.compare("uge", index, size)
        if not node.result:
            self.frame.exit_if(is_outside, node)
            return None
        position = code.slot("i64")
        code.store(f"i64 {index}", position)
        with code.when(is_outside, COLD):
            from_end = code.add(index, size)
            self.frame.exit_if(code.compare("uge", from_end, size), node)
            code.store(f"i64 {from_end}", position)
        return Vector(code, WORD, 1, code.load("i64", position))

    def _element(self, node: Node, first_index: int) -> str:
        array = array_operand(node)
        offset = sum(map(operator.mul, size_operands(node, first_index), array.array.strides))
        return self.frame.address(root_of(array), byte_offset(array) + offset)

    def _tag(self, node: Node) -> str:
        module, root = self.frame.module, root_of(array_operand(node))
        number = next(index for index, members in enumerate(self._classes) if root in members)
        tree = module.metadata('!{!"arrays"}')
        kind = module.metadata(f'!{{!"class{number}", {tree}, i64 0}}')
        return f", !tbaa {module.metadata(f'!{{{kind}, {kind}, i64 0}}')}"

    def _call(self, node: Node) -> None:
        frame, code = self.frame, self.code
        if try_storing_number(frame, node):
            return
        plan = frame.table_index(self.boxer.plan(call_recipe(node)))
        holder = code.call("ptr", "sot_call", RUN, plan, f"ptr {RECORD}", f"i64 {int(node.op.is_unrepeatable)}")
        frame.exit_if_null(holder, node)
        frame.burn(_CALL_FUEL)
        if node.result:
            frame.define(node.result, Reference(holder, code.load("ptr", holder, OFFSETS["holder.object"])))
        else:
            code.call("void", "sot_release", RUN, f"ptr {holder}")

    def _unbox(self, node: Node) -> None:
        frame, code, value = self.frame, self.code, node.result
        assert value
        kind = value.type
        holder, pointer, _ = frame.references[array_operand(node)]
        for index in size_operands(node, 1):
            pointer = code.call("ptr", "sot_item", RUN, f"ptr {pointer}", f"i64 {frame.size(index)}")
        assert isinstance(node.op, Unbox)
        if node.op.field is not None:
            pointer = code.call("ptr", "sot_field", RUN, f"ptr {pointer}", frame.table_index(node.op.field))
        expected = (kind.dtype, kind.rank, kind.writeable) if isinstance(kind, ArrayType) else kind.cls
        conforms = code.call("i64", "sot_conforms", RUN, f"ptr {pointer}", frame.table_index(expected))
        frame.exit_if(code.compare("eq", conforms, 0), node)
        if not isinstance(kind, ScalarType) and (len(node.operands) > 1 or node.op.field is not None):
            holder = code.call("ptr", "sot_keep", RUN, f"ptr {pointer}")
            frame.exit_if_null(holder, node)
        elif not isinstance(kind, ScalarType):
            code.call("void", "sot_retain", f"ptr {holder}")
        frame.unbox(value, pointer, holder)
        if isinstance(kind, ArrayType):
            self._check_geometry(node, value)

    def _check_geometry(self, node: Node, value: Value) -> None:
        frame, kind = self.frame, value.array

        def actual(part: str, axis: int) -> Vector:
            return Vector(self.code, WORD, 1, str(frame.geometry[value, part, axis]))

        def expected(size: int | Expr) -> Any:
            return frame.number(size, WORD)

        fits = expected(0).equals(0)
        for axis, (size, stride) in enumerate(zip(kind.shape, kind.strides, strict=True)):
            is_moot = expected(kind.size).equals(0) | expected(size).equals(1)
            fits &= actual("shape", axis).equals(expected(size)) & (
                is_moot | actual("strides", axis).equals(expected(stride))
            )
        frame.exit_if(fits.name, node, truth=False)
