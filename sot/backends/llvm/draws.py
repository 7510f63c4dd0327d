"""Emits random draws, as calls of NumPy's samplers on the stream's own state."""

from __future__ import annotations

from sot.backends.llvm import launch, memory
from sot.backends.llvm.frame import RUN, Frame
from sot.ir.graph import Node, is_array
from sot.ops.draws import Draw
from sot.ops.primitives import array_operand, dtype_of


def run_draw(frame: Frame, node: Node) -> None:
    code, op, result = frame.code, node.op, node.result
    assert result and isinstance(op, Draw)
    sampler, dtype = op.sampler, dtype_of(result)
    if is_array(result):
        launch.allocate_result(frame, node)
    out = frame.references[result].address if is_array(result) else code.slot("i64")
    count = frame.size(result.array.size) if is_array(result) else 1
    stream = code.module.address(id(op.fixed)) if op.fixed else frame.references[array_operand(node)].address
    parameters = [frame.number(each) for each in op.parameters(node)]

    arguments = [f"i64 {count}"]
    if sampler.distribution == "integers":
        low, high = (each.name for each in parameters)
        span = code.subtract(code.subtract(high, low), 1)
        arguments, parameters = [f"i64 {low}", f"i64 {span}", *arguments, f"i1 zeroext {int(sampler.is_legacy)}"], []
    lock = code.call("ptr", "sot_lock_stream", RUN, f"ptr {stream}")
    frame.exit_if_null(lock, node)
    state = code.offset(stream, sampler.state_offset)
    code.do(f"call void {code.module.address(sampler.address)}(ptr {state}, {', '.join(arguments)}, ptr {out})")
    code.call("void", "sot_unlock_stream", f"ptr {lock}")
    frame.burn(code.multiply(count, 10))

    with code.loop(0, count if parameters else 0) as index:
        place = code.offset(out, code.multiply(index, dtype.itemsize))
        memory.store(code, place, sampler.stretched(memory.load(code, place, dtype), *parameters))
    if not is_array(result):
        frame.numbers[result] = memory.load(code, out, dtype)
