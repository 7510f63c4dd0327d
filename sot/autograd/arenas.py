"""Lets reverse mode through arrays that share memory in a way that is only known at run time.

The elements of all of them are put in one vector, and beside each array goes that of its elements' positions. A read
becomes a gather and a write a scatter, of which the derivatives are known. The arrays themselves are kept up to date
for the caller. This is slow, so it is done only for arrays that need it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sot.autograd.columns import Stack
from sot.autograd.emitter import Emitter, dense_like, order_of
from sot.autograd.markers import Hook
from sot.autograd.mirroring import Mirror
from sot.autograd.regions import free_values, passed_together
from sot.autograd.variables import promote_variables
from sot.ir.aliasing import root_of
from sot.ir.graph import Node, Operand, Region, Value, is_array
from sot.ir.types import DTYPES, ArrayType, DType
from sot.ops import elementwise as ew
from sot.ops.arguments import as_size
from sot.ops.creation import count
from sot.ops.indexing import load, window
from sot.ops.movement import Gather, Scatter
from sot.ops.primitives import Load, Store, array_operand

_INDEX = DTYPES["l"]


class _Mover(Mirror):
    def __init__(self, g: Emitter, roots: set[Value]) -> None:
        super().__init__(g)
        self._roots = roots
        self._arenas: dict[DType, Stack] = {}
        self.prelude: Region = []

    def is_chosen(self, operand: Any) -> bool:
        return is_array(operand) and root_of(operand) in self._roots

    def companion_type(self, operand: Operand) -> ArrayType:
        assert isinstance(operand, Value)
        return ArrayType.dense(_INDEX, operand.array.shape, order_of(operand.array))

    def _arena(self, array: Value) -> Stack:
        dtype = array.array.dtype
        if dtype not in self._arenas:
            self._arenas[dtype] = Stack(dtype, "arena")
            with self.g.into(self.prelude):
                self._arenas[dtype].clear(self.g)
        return self._arenas[dtype]

    def move_in(self, root: Value) -> None:
        g, kind = self.g, self.companion_type(root)
        start = self._arena(root).push(g, root, dense_like(root.array))
        self.companions[root] = g.laid_over(g.map(ew.ADD, [count(g, kind.size), start], _INDEX), kind)

    def _positions(self, array: Value) -> Value:
        positions: Value = self.companion(array)
        return positions if array.array.rank else window(self.g, positions, [None])

    def _elements(self, array: Value) -> Value:
        g, positions = self.g, self._positions(array)
        kind = dense_like(array.array) if array.array.rank else ArrayType.dense(array.array.dtype, [1])
        found = g.value(Gather(), [self._arena(array).elements.get(g), positions], kind)
        return found if array.array.rank else window(g, found, [0])

    def _element(self, node: Node) -> None:
        g, array, is_store = self.g, array_operand(node), isinstance(node.op, Store)
        position = as_size(g, load(g, self.companion(array), node.operands[1 + is_store :]))
        operands = [self._arena(array).elements.get(g), *node.operands[1 : 1 + is_store], position]
        g.region.extend([node] * is_store)
        g.emit(node.op, operands, node.result)

    def rewrite(self, node: Node) -> None:
        g, operands = self.g, node.operands
        if isinstance(node.op, Load | Store) and self.is_chosen(operands[0]):
            self._element(node)
            return
        if not node.op.is_view:
            node.operands = tuple(
                self._elements(each) if is_array(each) and self.is_chosen(each) else each for each in operands
            )
        g.region.append(node)
        for index in (0,) if isinstance(node.op, Hook) else node.op.writes:
            if is_array(target := operands[index]) and self.is_chosen(target):
                changed = array_operand(node, index)
                values = g.spread(changed, self._positions(target).array) if not target.array.rank else changed
                g.emit(Scatter(), [self._arena(target).elements.get(g), values, self._positions(target)], None)
                if node.op.writes:
                    g.assign(target, changed)
        if node.result and node.result in self._roots:
            self.move_in(node.result)


def move_to_arenas(g: Emitter, region: Region, arrays: Sequence[Value]) -> None:
    """For these arrays, and all that may stand in for them."""
    groups = passed_together(region)
    roots = {root for array in arrays for root in groups.get(root_of(array), [root_of(array)])}
    mover, outer = _Mover(g, roots), dict.fromkeys(root_of(each) for each in free_values(region))
    with g.into([]) as moving:
        for root in filter(roots.__contains__, outer):
            mover.move_in(root)
    mover.region(region)
    region[:0] = [*mover.prelude, *moving]
    promote_variables(region)
