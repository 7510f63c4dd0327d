"""Assigns to an array as if the source were read in full first, copying only where they overlap."""

from __future__ import annotations

from dataclasses import replace

from sot.backends.llvm import memory
from sot.backends.llvm.frame import RUN, Frame
from sot.backends.llvm.launch import Launch, allocate
from sot.backends.llvm.loop_order import arrange
from sot.backends.llvm.nests import Access, Nest, Term
from sot.backends.llvm.overlap import Overlap, hazards
from sot.backends.llvm.text import COLD, Word
from sot.ir import sizes
from sot.ir.aliasing import root_of
from sot.ir.graph import Node, Value, is_array
from sot.ir.sizes import Size
from sot.ir.types import ArrayType, DType
from sot.ops.primitives import array_operand


def _reach(frame: Frame, nest: Nest, access: Access) -> tuple[Word, Word]:
    """How far the elements extend below and above the first one, in bytes."""
    spans = [(extent - 1) * stride for extent, stride in zip(nest.extents, access.strides, strict=True)]
    low, high = sum(sizes.minimum(span, 0) for span in spans), sum(sizes.maximum(span, 0) for span in spans)
    return frame.size(low), frame.size(high + access.dtype.itemsize)


def _assign_with_test(frame: Frame, nest: Nest, reads: list[Access], overwritten: set[Access]) -> None:
    """If the target turns out to overlap a source, the kernel writes to a stand-in with the same strides."""
    code, target = frame.code, nest.target
    assert target and target.root
    address = frame.address(target.root, target.offset)
    low, high = _reach(frame, nest, target)
    overlaps = "false"
    for read in reads:
        assert read.root
        start = frame.address(read.root, read.offset)
        first, last = (code.offset(start, each) for each in _reach(frame, nest, read))
        tests = (
            code.value(f"icmp ult ptr {a}, {b}")
            for a, b in ((first, code.offset(address, high)), (code.offset(address, low), last))
        )
        both = code.value("and i1 {}, {}".format(*tests))
        if read.strides == target.strides and read.dtype == target.dtype:
            both = code.value(f"and i1 {both}, {code.value(f'icmp ne ptr {start}, {address}')}")
        overlaps = code.value(f"or i1 {overlaps}, {both}")
    overlaps = code.value(f"and i1 {overlaps}, {code.compare('sgt', frame.size(sizes.product(nest.extents)), 0)}")
    holder, destination = code.slot("ptr"), code.slot("ptr")
    code.store(f"ptr {address}", destination)
    with code.when(overlaps, COLD):
        stand_in = allocate(frame, nest.node, code.subtract(high, low))
        code.store(f"ptr {stand_in.holder}", holder)
        code.store(f"ptr {code.offset(stand_in.address, code.subtract(0, low))}", destination)
    written = code.load("ptr", destination)
    Launch(frame, nest, written).run(overwritten)
    with code.when(overlaps, COLD), frame.scope():
        frame.copy(address, written, zip(nest.extents, target.strides, target.strides, strict=True), target.dtype)
        code.call("void", "sot_release", RUN, f"ptr {code.load('ptr', holder)}")


def _own_extents(nest: Nest, read: Access) -> list[Size]:
    return [1 if stride == 0 else extent for extent, stride in zip(nest.extents, read.strides, strict=True)]


def _copying(nest: Nest, source: Access) -> Nest:
    return replace(nest, terms=[source], result=0, ramps=set())


def _set_aside(frame: Frame, nest: Nest, dtype: DType) -> Access:
    """Runs the nest into a new buffer, which the caller releases."""
    kind = ArrayType.dense(dtype, nest.extents)
    root = Value(kind)
    strides = tuple(0 if size == 1 else stride for size, stride in zip(kind.shape, kind.strides, strict=True))
    copy = Access(root, dtype, 0, strides)
    frame.references[root] = allocate(frame, nest.node, frame.size(kind.size * dtype.itemsize))
    Launch(frame, arrange(replace(nest, target=copy)), frame.references[root].address).run(set())
    return copy


def _assign_through_copy(frame: Frame, nest: Nest) -> None:
    """Copies the result, or else the operands that it overlaps if those are far smaller, as a row of it is."""
    target = nest.target
    assert target and target.root
    shared = [
        read for read in nest.reads if read.root and read != target and frame.aliasing.may_alias(read.root, target.root)
    ]
    elements = sum(sizes.product(_own_extents(nest, read)) for read in shared)
    if any(read.shifts for read in shared) or sizes.estimate(2 * elements - sizes.product(nest.extents)) >= 0:
        copies = [_set_aside(frame, nest, target.dtype)]
        nest = _copying(nest, copies[0])
    else:
        parts = [replace(_copying(nest, read), extents=_own_extents(nest, read)) for read in shared]
        copies = [_set_aside(frame, part, part.terms[0].dtype) for part in parts]
        stand_ins: dict[Term, Term] = dict(zip(shared, copies, strict=True))
        nest = arrange(replace(nest, terms=[stand_ins.get(term, term) for term in nest.terms]))
    Launch(frame, nest, frame.address(target.root, target.offset)).run(
        {read for read in nest.reads if read == nest.target}
    )
    for copy in copies:
        assert copy.root
        frame.code.call("void", "sot_release", RUN, f"ptr {frame.references[copy.root].holder}")


def _crossing_source(node: Node, nest: Nest) -> Access | None:
    """For a plain copy between vectors whose strides may differ, as from a row to a column: what it reads."""
    source, read = node.operands[1], nest.terms[nest.result]
    if not (is_array(source) and array_operand(node).array.rank == 1 and isinstance(read, Access) and nest.target):
        return None
    return read if read.root is root_of(source) and read.strides != nest.target.strides else None


def _copy_in_numpys_order(frame: Frame, count: Size, target: Access, source: Access) -> None:
    """If the strides have one sign, NumPy makes no copy. It picks a direction, and may read what it has written."""
    code, length, rising = frame.code, frame.size(count), []
    for access in (target, source):
        assert access.root
        stride = access.strides[0]
        lowest = frame.address(access.root, access.offset + sizes.minimum(stride, 0) * (count - 1))
        rising.append((lowest, frame.size(sizes.maximum(stride, -stride))))
    (to, to_stride), (start, stride_in_source) = rising
    end = code.offset(start, code.multiply(length, stride_in_source))
    tests = code.value(f"icmp ult ptr {start}, {to}"), code.value(f"icmp ugt ptr {end}, {to}")
    is_backwards = code.value("and i1 {}, {}".format(*tests))
    with code.loop(0, length) as step:
        index = code.value(f"select i1 {is_backwards}, i64 {code.subtract(code.add(length, -1), step)}, i64 {step}")
        element = memory.load(code, code.offset(start, code.multiply(index, stride_in_source)), source.dtype)
        memory.store(code, code.offset(to, code.multiply(index, to_stride)), element)


def run_assignment(frame: Frame, nest: Nest) -> None:
    code, node = frame.code, nest.node
    target = nest.target
    assert target and target.root
    overlap, to_test = hazards(frame.graph, frame.aliasing, node, nest, frame.fusion.is_deferred)
    overwritten = {read for read in nest.reads if read.root is target.root or read in to_test}
    if overlap is Overlap.NONE:
        Launch(frame, nest, frame.address(target.root, target.offset)).run(overwritten)
        return
    done = code.label()
    if source := _crossing_source(node, nest):
        signs = [sizes.minimum(sizes.maximum(each.strides[0], -1), 1) for each in (source, target)]
        with code.when(code.compare("sgt", frame.size(signs[0] * signs[1]), 0)), frame.scope():
            _copy_in_numpys_order(frame, nest.extents[0], target, source)
            code.jump(done)
            code.start(code.label())
    with frame.scope():
        if overlap is Overlap.LIKELY:
            _assign_through_copy(frame, nest)
        else:
            _assign_with_test(frame, nest, to_test, overwritten)
    code.jump(done)
    code.start(done)
