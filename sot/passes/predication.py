"""Computes on the elements that a mask selects where they lie, instead of packing them first.

`a[m] = f(a[m], b[m])` becomes `a[...] = where(m, f(a, b), a)`, and `f(a[m]).sum()` a sum over the whole array. An
element that is not selected must not warn, so it enters arithmetic as a quiet NaN.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from sot.ir.graph import Graph, Node, Op, Operand, Region, Value, is_array, nodes, regions
from sot.ir.types import DTYPES, ArrayType, DType
from sot.ops import elementwise as ew
from sot.ops.movement import Compress, Expand
from sot.ops.primitives import Assign, Convert, Map, Reduce, array_operand, dtype_of
from sot.ops.reductions import identity
from sot.passes.editing import operands_of, users

_KEEPS_NAN = (ew.ADD, ew.SUBTRACT, ew.MULTIPLY, ew.DIVIDE, ew.SQRT, ew.SQUARE, ew.NEGATIVE, ew.RECIPROCAL)


def _is_cheap_and_quiet(node: Node) -> bool:
    """Whether running it on every element costs little, and on a NaN raises nothing."""
    op = node.op
    if isinstance(op, Map):
        is_quiet = not op.may_fault or (op.inputs[-1].kind in "fc" and not op.narrows and op.function in _KEEPS_NAN)
        return is_quiet and op.function.formula(op.inputs, False) is not None
    return isinstance(op, Convert) and not op.may_fault


def _packed_tree(value: Value, recent: set[Node]) -> list[Node] | None:
    """The nodes that compute a vector from selections, operands first."""
    found: dict[Node, None] = {}

    def visit(operand: Operand) -> bool:
        node = operand.node if isinstance(operand, Value) and is_array(operand) else None
        if node is None or node in found:
            return node is not None or not is_array(operand)
        is_fit = node in recent and (
            isinstance(node.op, Compress) or (_is_cheap_and_quiet(node) and all(map(visit, node.operands)))
        )
        found[node] = None
        return is_fit

    return list(found) if visit(value) else None


class _Rewriter:
    def __init__(self, root: Node, mask: Value, model: ArrayType) -> None:
        self.root, self.mask, self.model = root, mask, model
        self.nodes: list[Node] = []
        self.whole: dict[Operand, Value] = {}
        self.quiet: set[Value] = set()  # NaN wherever the mask is false.

    def add(self, like: Node, op: Op, operands: tuple[Operand, ...], dtype: DType) -> Value:
        result = Value(ArrayType.dense(dtype, self.model.shape, self.model.order))
        result.node = replace(like, op=op, operands=operands, result=result, snapshot=self.root.snapshot)
        self.nodes.append(result.node)
        return result

    def masked(self, like: Node, value: Value, otherwise: Operand, dtype: DType) -> Value:
        return self.add(like, Map(ew.WHERE, (DTYPES["?"], dtype, dtype)), (self.mask, value, otherwise), dtype)

    def _quieted(self, node: Node, operand: Operand, dtype: DType) -> Operand:
        if (
            not isinstance(operand, Value)
            or not is_array(operand)
            or (operand in self.quiet and operand.array.dtype.kind == dtype.kind)
        ):
            return operand
        return self.masked(node, operand, dtype.type(complex(np.nan, np.nan) if dtype.kind == "c" else np.nan), dtype)

    def unpack(self, node: Node) -> Value:
        assert node.result
        op = node.op
        if isinstance(op, Compress):
            return self.whole.setdefault(node.result, array_operand(node, 1))
        operands = tuple(self.whole[each] if is_array(each) else each for each in node.operands)
        if isinstance(op, Map) and op.may_fault:
            operands = tuple(self._quieted(node, *pair) for pair in zip(operands, op.inputs, strict=True))
        result = self.whole[node.result] = self.add(node, op, operands, dtype_of(node.result))
        self.quiet |= {result} if op.may_fault else set()
        return result


def _rewrite(root: Node, recent: set[Node], uses: Counter[object]) -> tuple[list[Node], list[Node]] | None:
    """The nodes that replace `root`, and those that it no longer needs."""
    op = root.op
    packed = array_operand(root, 2 if isinstance(op, Expand) else 0)
    tree = _packed_tree(packed, recent) or []
    masks = {array_operand(node) for node in tree if isinstance(node.op, Compress)}
    if isinstance(op, Expand):
        copy = array_operand(root, 1).node
        assert copy
        masks.add(array_operand(copy))
    inner: Counter[object] = Counter(
        operand for node in (*tree, root) for operand in node.operands if is_array(operand)
    )
    if (
        not tree
        or len(masks) != 1
        or any(node.op.may_fault and uses[node.result] != inner[node.result] for node in tree)
    ):
        return None
    model = array_operand(root) if isinstance(op, Expand) else array_operand(tree[0], 1)
    rewriter = _Rewriter(root, masks.pop(), model.array)
    *_, value = map(rewriter.unpack, tree)
    if isinstance(op, Reduce):
        terms = rewriter.masked(root, value, identity(op.function, op.dtype), op.dtype)
        root.op, root.operands = replace(op, axes=tuple(range(model.array.rank))), (terms,)
    else:
        root.op, root.operands = Assign(), (model, rewriter.masked(root, value, model, model.array.dtype))
    return rewriter.nodes, [node for node in tree if node.op.may_fault]


def _predicate(region: Region, uses: Counter[object]) -> None:
    recent: set[Node] = set()  # Since the last write or branch.
    for statement in list(region):
        is_root = isinstance(statement, Node) and (
            isinstance(statement.op, Expand) or (isinstance(statement.op, Reduce) and not is_array(statement.result))
        )
        if isinstance(statement, Node) and is_root and (change := _rewrite(statement, recent, uses)):
            place = region.index(statement)
            region[place:place] = change[0]
            region[:] = [each for each in region if each not in change[1]]
        if isinstance(statement, Node) and not statement.op.has_effect:
            recent.add(statement)
        else:
            recent.clear()


def predicate_masks(graph: Graph) -> None:
    if any(isinstance(node.op, Compress) for node in nodes(graph.body)):
        operands = (each for user in users(graph.body) for each in operands_of(user))
        uses: Counter[object] = Counter(filter(is_array, operands))
        for region in regions(graph.body):
            _predicate(region, uses)
