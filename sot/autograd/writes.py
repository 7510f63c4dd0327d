"""Replaces the library calls that write to an array of floats by assignments, which have a derivative."""

from __future__ import annotations

import operator
from contextlib import suppress

import numpy as np

from sot.autograd.emitter import Emitter
from sot.autograd.library import filled, has_rule
from sot.autograd.movers import MOVERS, moved
from sot.ir.graph import Block, Jump, Label, Node, Operand, Region, is_array, nodes, type_of
from sot.ir.types import ObjectType
from sot.ops import dispatch, ufuncs
from sot.ops import elementwise as ew
from sot.ops.arguments import shape_of
from sot.ops.idioms import rows_and_columns
from sot.ops.primitives import Call, Unbox, array_operand, dtype_of
from sot.ops.registry import NotNative
from sot.passes.editing import splice
from sot.utils.errors import BreakGraphError


def _moved_in(g: Emitter, node: Node, op: Call) -> Operand:
    target, given = array_operand(node), node.operands
    if op.function is np.fill_diagonal and target.array.rank == 2 and len(op.arguments) == 2 and not op.keywords:
        value = filled(op.arguments[1], given.__getitem__)
        if not isinstance(value, list | tuple) and not shape_of(value):
            on_diagonal = g.map(ew.EQUAL, rows_and_columns(g, *target.array.shape), np.dtype(int), np.dtype(bool))
            return g.map(ew.WHERE, [on_diagonal, value, target], target.array.dtype)
    parts = given.__getitem__, given.__getitem__, lambda index: shape_of(given[index])
    return moved(g, op, MOVERS[op.function], parts, target.array, keeps_constants=True)


def _write(g: Emitter, node: Node, op: Call) -> None:
    """Raises BreakGraphError if the call has to stay."""
    target = array_operand(node, op.written[0])
    args, pairs = filled((op.arguments, op.keywords), node.operands.__getitem__)
    keywords = dict(pairs)
    if op.function in MOVERS and not node.result:
        g.assign(target, _moved_in(g, node, op))
        return
    if op.function in (operator.imatmul, np.ndarray.sort):
        function = operator.matmul if op.function is operator.imatmul else np.sort
    elif keywords.pop("out", None) is target and has_rule(op.function):
        function = op.function
    else:
        raise NotNative("there is no rule for this write")
    mask = keywords.pop("where", True) if isinstance(function, np.ufunc) else True
    result = dispatch.call(g, function, args, keywords)
    ufuncs.write_result(g, target, result if mask is True else ufuncs.where(g, mask, result, target))


def expand_writes(g: Emitter, region: Region) -> None:
    changes: dict[Node, Region] = {}
    for node in nodes(region):
        op, call = node.op, array_operand(node).node if isinstance(node.op, Unbox) else None
        if call and call in changes and node.result:
            # The call returned its target. As a parameter, that keeps the type that the trace gave it.
            node.result.node, label = None, Label([node.result])
            changes[node] = [Block(label, [Jump(label, [call.operands[call.op.writes[0]]])])]
        if not (isinstance(op, Call) and len(op.written) == 1 and is_array(target := node.operands[op.written[0]])):
            continue
        if dtype_of(target).kind == "f" and not any(isinstance(type_of(each), ObjectType) for each in node.operands):
            g.location = node.location
            with suppress(BreakGraphError), g.into([]) as written:
                _write(g, node, op)
                changes[node] = written
    splice(region, changes)
