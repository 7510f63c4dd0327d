"""Emits the commonest calls into Python directly: putting a number in a list or an attribute."""

from __future__ import annotations

import operator

from sot.backends.llvm import memory
from sot.backends.llvm.frame import RUN, Frame
from sot.ir.graph import Node, Operand, Value, type_of
from sot.ir.sizes import Expr
from sot.ir.types import FLOAT, INT, ObjectType, ScalarType
from sot.ops.arguments import is_number
from sot.ops.primitives import Call, Slot


def try_storing_number(frame: Frame, node: Node) -> bool:
    """False, with nothing emitted, for any other call."""
    op, code = node.op, frame.code
    if not (isinstance(op, Call) and op.is_all_or_nothing and op.function in (list.append, setattr, operator.setitem)):
        return False
    owner, *keys, number = (node.operands[each.position] if isinstance(each, Slot) else each for each in op.arguments)
    assert isinstance(owner, Value)
    if not is_number(number) or (type(number) is int and abs(number) >= 2**63):
        return False
    if op.function is setattr:
        function, place = "sot_set_attribute", [frame.table_index(keys[0])]
    elif op.function is list.append:
        function, place = "sot_append", []
    elif owner.type == ObjectType(list) and isinstance(keys[0], Expr):
        function, place = "sot_set_item", [f"i64 {frame.size(keys[0])}"]
    else:
        return False
    maker = _maker(number)
    if maker is None:
        return False
    bits = code.slot("[2 x i64]")
    memory.store(code, bits, frame.number(number))
    made = code.call("ptr", "sot_box", RUN, frame.table_index(maker), f"ptr {bits}")
    failed = code.call("i64", function, RUN, f"ptr {frame.references[owner].address}", *place, f"ptr {made}")
    frame.exit_if(code.compare("ne", failed, 0), node)
    frame.burn(20)
    return True


def _maker(number: Operand) -> object:
    kind = type_of(number)
    assert isinstance(kind, ScalarType)
    return kind.cls if kind in (FLOAT, INT) else None if kind.is_python else kind.dtype
