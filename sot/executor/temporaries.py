"""`y += b` on an array that was only just computed is `y = y + b`, which needs no write and so fuses."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot.executor.paths import contents_by_object, references
from sot.ir.aliasing import root_of
from sot.ir.graph import Value, is_array, is_operand
from sot.ops import ufuncs
from sot.ops.movement import Compress, Gather
from sot.ops.primitives import Convert, Fill, Map
from sot.ops.registry import NotNative

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_LOOK_BACK = 200  # nodes


def _is_private(ex: Executor, array: Value) -> bool:
    """Whether nothing but the frame's own variables could see a write to it."""
    recent = ex.g.block.nodes[-_LOOK_BACK:]
    if not (
        array.node and isinstance(array.node.op, Map | Convert | Fill | Gather | Compress) and array.node in recent
    ):
        return False
    for node in recent[recent.index(array.node) :]:
        if (node.op.has_effect or node.op.is_opaque) and any(_is_part_of(each, array) for each in node.operands):
            return False
    contents = contents_by_object(ex.path.heap)
    others = [each for each in ex.path.variables if each is not array]
    return not any(
        _is_part_of(each, array) for each in references([*others, *ex.path.stack, *ex.pinned(), *contents], contents)
    )


def _is_part_of(value: Any, array: Value) -> bool:
    return is_array(value) and root_of(value) is array


def update(ex: Executor, function: Any, target: Any, other: Any) -> Value | None:
    """The array's new value, which replaces it in the frame. None if it has to be written in place."""
    if function not in ufuncs.OPERATORS or not (is_array(target) and is_operand(other) and _is_private(ex, target)):
        return None
    try:
        updated = ufuncs.apply_operator(ex.g, function, target, other)
    except NotNative:
        return None
    if updated.type != target.type or updated.array.dtype.char != target.array.dtype.char:
        assert updated.node
        ex.g.block.nodes.remove(updated.node)
        return None
    ex.path.variables[:] = [updated if each is target else each for each in ex.path.variables]
    return updated
