"""Chooses the `for` loops whose iterations threads share."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeGuard

from sot.backends.llvm.footprints import has_independent_iterations
from sot.backends.llvm.frame import Frame
from sot.backends.llvm.nest_builder import iteration_shape
from sot.backends.llvm.tasks import Written, plan_undoing, was_given_up
from sot.ir import sizes
from sot.ir.graph import Block, Exit, If, Jump, Loop, Node, Region, Statement, is_array, statements
from sot.ops.linalg import Factorise
from sot.ops.primitives import Allocate, Map, MatrixProduct, array_operand

WORTH_A_TASK = 30_000  # nanoseconds
_FEWEST_TRIPS = 8
_TRIPS_OF_A_WHILE = 20
_CHUNK_TO_INVARIANTS = 4  # Each chunk computes the cached invariants anew, so it must take this much longer.
_LARGEST_MATRIX = 48 * 48  # Beyond it BLAS brings threads of its own.


class SharedLoop(NamedTuple):
    written: list[Written]
    grain: int  # The fewest iterations that make a chunk.


def trips_of(loop: Loop) -> int:
    return max(sizes.estimate(loop.counter.stop - loop.counter.first), 1) if loop.counter else _TRIPS_OF_A_WHILE


def _node_time(node: Node) -> float:
    op = node.op
    cost = op.function.cost if isinstance(op, Map) else 1
    if op.is_view or isinstance(op, Allocate):
        return 0
    if isinstance(op, MatrixProduct | Factorise):
        return 100 + math.pow(max(sizes.estimate(array_operand(node).array.size), 0), 1.5) / 8
    if not (op.makes_loops or is_array(node.result)):
        return 0.2 + cost / 4
    shape = iteration_shape(node) if node.op.writes or not op.makes_loops else array_operand(node).array.shape
    return 2 + max(sizes.estimate(sizes.product(shape)), 0) * (1 + cost) / 30


def _is_cached(statement: Statement) -> TypeGuard[Block]:
    return isinstance(statement, Block) and statement.runs_once


def nanoseconds_for(region: Region) -> float:
    """A rough guess, for one thread, without cached invariants."""
    total = 0.0
    for statement in region:
        if isinstance(statement, Node):
            total += _node_time(statement)
        elif isinstance(statement, If | Block | Loop) and not _is_cached(statement):
            repeats = trips_of(statement) if isinstance(statement, Loop) else 0.5 if isinstance(statement, If) else 1
            total += repeats * (0.5 + nanoseconds_for(statement.body))
    return total


def _needs_one_thread(node: Node) -> bool:
    if isinstance(node.op, MatrixProduct | Factorise):
        matrices = (each.array.shape[-2:] for each in node.operands if is_array(each))
        return any(sizes.estimate(sizes.product(shape)) > _LARGEST_MATRIX for shape in matrices)
    return node.op.is_opaque or (node.op.has_effect and not node.op.writes)


def _runs_to_its_end(loop: Loop) -> bool:
    inside = list(statements([loop]))
    labels = {each.label for each in inside if isinstance(each, Block | Loop)}
    return not any(
        (isinstance(each, Exit) and not each.snapshot.is_doomed)
        or (isinstance(each, Jump) and each.label not in labels)
        or (isinstance(each, Node) and _needs_one_thread(each))
        for each in inside
    )


def plan_sharing(frame: Frame, loop: Loop) -> SharedLoop | None:
    if loop.carries_values or not loop.counter or was_given_up(frame, loop):
        return None
    time, trips = nanoseconds_for([loop]), trips_of(loop)
    invariants = sum(nanoseconds_for(each.body) for each in statements(loop.body) if _is_cached(each))
    chunk_time = max(WORTH_A_TASK / 8, _CHUNK_TO_INVARIANTS * invariants)
    if time < max(WORTH_A_TASK, 2 * chunk_time) or trips < _FEWEST_TRIPS or not _runs_to_its_end(loop):
        return None
    if not has_independent_iterations(loop, frame.graph, frame.aliasing):
        return None
    written = plan_undoing(frame, [loop], time)
    return None if written is None else SharedLoop(written, int(trips * chunk_time / time) + 1)
