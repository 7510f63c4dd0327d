"""Emits `argmax` and `argmin` of long rows, as calls of NumPy's loop."""

from __future__ import annotations

from sot import native
from sot.backends.llvm import launch, memory
from sot.backends.llvm.frame import Frame
from sot.backends.llvm.lanes import WORD
from sot.ir import sizes
from sot.ir.graph import Node, is_array
from sot.ops.movement import Search
from sot.ops.primitives import array_operand


def run_search(frame: Frame, node: Node) -> None:
    frame.check_faults()
    code, source, result = frame.code, array_operand(node), node.result
    assert result and isinstance(node.op, Search)
    kind = source.array
    if is_array(result):
        launch.allocate_result(frame, node)
    positions = frame.references[result].address if is_array(result) else code.slot("i64")
    first, length = frame.reference(source).address, frame.size(kind.shape[-1])
    loop = code.module.address(native.search_loops(kind.dtype)[node.op.name])
    frame.begin_long_work(frame.size(kind.size // 8))
    with code.loop(0, frame.size(sizes.product(kind.shape[:-1]))) as row:
        start = code.offset(first, code.multiply(code.multiply(row, length), kind.dtype.itemsize))
        code.value(
            f"call i32 {loop}(ptr {start}, i64 {length}, ptr {code.offset(positions, code.multiply(row, 8))}, ptr null)"
        )
    code.call("i64", "sot_take_faults")  # Comparing a NaN leaves a flag.
    if not is_array(result):
        frame.numbers[result] = memory.load(code, positions, WORD)
