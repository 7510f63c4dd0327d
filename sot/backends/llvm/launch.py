"""Runs a nest: finds its memory, picks a kernel in place or on the thread pool, and deals with its faults."""

from __future__ import annotations

from typing import Any

from sot.backends.llvm import memory
from sot.backends.llvm.arguments import TARGET, Base, Layout
from sot.backends.llvm.frame import OFFSETS, RUN, Frame, Reference
from sot.backends.llvm.judge import Case
from sot.backends.llvm.kernels import Bindings, Kernel
from sot.backends.llvm.lanes import Machine, each_part
from sot.backends.llvm.nests import Access, Nest, Scalar
from sot.backends.llvm.ordered import MaskKernel, ScanKernel
from sot.backends.llvm.reducing import ReducingKernel, is_settled
from sot.backends.llvm.text import COLD, Word
from sot.ir import sizes
from sot.ir.graph import ALL_FAULTS, Fault, Node
from sot.ir.sizes import Expr, Size

# In the units of `Nest.cost`: about 12 microseconds are worth sharing, in chunks of a quarter of that or more.
_WORTH_SHARING = 400_000
_CHUNK = _WORTH_SHARING // 4
_VECTOR_MULTIPLE = 64
_WIDEST_BAND = 2048
_KERNEL = "internal i64 @NAME(ptr noalias %arguments, i64 %start, i64 %stop, ptr %result) noinline"


def allocate(frame: Frame, node: Node, bytes_needed: Word, *, zeroed: bool = False) -> Reference:
    holder = frame.code.call("ptr", "sot_allocate", RUN, f"i64 {bytes_needed}", f"i64 {int(zeroed)}")
    frame.exit_if_null(holder, node)
    return Reference(holder, frame.code.offset(holder, OFFSETS["holder.elements"]))


def allocate_result(frame: Frame, node: Node, *, zeroed: bool = False) -> None:
    code, value = frame.code, node.result
    assert value
    bytes_needed = frame.size(value.array.size * value.array.dtype.itemsize)
    if value not in frame.lifetimes.on_stack:
        frame.define(value, allocate(frame, node, bytes_needed, zeroed=zeroed))
        return
    holder = code.slot(f"[{OFFSETS['holder.elements'] + int(bytes_needed)} x i8]", align=64)
    for field, word in (("object", 0), ("next", 0), ("size", bytes_needed)):
        code.store(f"i64 {word}", holder, OFFSETS[f"holder.{field}"])
    frame.define(value, Reference(holder, code.offset(holder, OFFSETS["holder.elements"])))
    if zeroed:
        code.call(
            "void",
            "llvm.memset.p0.i64",
            f"ptr {frame.references[value].address}",
            "i8 0",
            f"i64 {bytes_needed}",
            "i1 false",
        )


def _kernel_class(nest: Nest) -> type[Kernel]:
    if nest.reduction:
        return ScanKernel if nest.keeps_order else ReducingKernel
    return Kernel if nest.mask is None else MaskKernel


def convert_scalars(frame: Frame, nest: Nest, terms: list[Scalar]) -> dict[Scalar, Any]:
    """A scalar operand that overflows on its way to the nest's dtype is for NumPy to report."""
    code, numbers = frame.code, {}
    for term in terms:
        users = (each.node for each in nest.operations if term in (nest.terms[index] for index in each.operands))
        code.is_watching = next(users, nest.node).op.may_fault
        numbers[term] = frame.number(term.operand, term.dtype)
    for value in code.take_findings()[0]:
        frame.exit_if(value.is_infinite().name, nest.node)
    code.is_watching = False
    return numbers


class Launch:
    def __init__(self, frame: Frame, nest: Nest, target: str | None) -> None:
        self.frame, self.code, self.nest, self.layout = frame, frame.code, nest, Layout(nest)
        scalars = convert_scalars(frame, nest, [key for key in self.layout.offsets if isinstance(key, Scalar)])
        self.values: dict[Any, Any] = {TARGET: target, **scalars}
        for key in self.layout.offsets:
            if key not in self.values:
                self.values[key] = frame.address(*key) if isinstance(key, Base) else frame.size(key)

    def _kernel(self, code: Machine, values: dict[Any, Any]) -> Kernel:
        bases = {read: self.layout.base_of(read) for read in self.nest.reads}
        bindings = Bindings(
            lambda size: values[size] if isinstance(size, Expr) else size,
            {read: code.offset(values[base], offset) for read, (base, offset) in bases.items()},
            {key: value for key, value in values.items() if isinstance(key, Scalar)},
            values.get(TARGET),
        )
        return _kernel_class(self.nest)(
            code, self.nest, bindings, self.frame.vector_bytes, bool(self.frame.graph.policy & Fault.UNDER)
        )

    def _record(self) -> str:
        record = self.code.slot(f"[{max(self.layout.size, 8)} x i8]", align=8)
        for key, offset in self.layout.offsets.items():
            if isinstance(key, Scalar):
                memory.store(self.code, self.code.offset(record, offset), self.values[key])
            else:
                self.code.store(f"{'i64' if isinstance(key, Expr) else 'ptr'} {self.values[key]}", record, offset)
        return record

    def _outline(self) -> tuple[str, str]:
        """The kernel as a function, and the function that merges two of its results."""
        module, code = self.frame.module, Machine(self.frame.module)
        values = {
            key: memory.load(code, code.offset("%arguments", offset), key.dtype)
            if isinstance(key, Scalar)
            else code.load("i64" if isinstance(key, Expr) else "ptr", "%arguments", offset)
            for key, offset in self.layout.offsets.items()
        }
        kernel = self._kernel(code, values)
        total, faults = kernel.emit("%start", "%stop")
        if not self.nest.target:
            memory.store(code, "%result", total)
        code.do(f"ret i64 {faults}")
        name = module.define(code, _KERNEL, "kernel")
        if self.nest.target or not isinstance(kernel, ReducingKernel):
            return name, "null"
        kernel.code = code = Machine(module)
        memory.store(
            code,
            "%left",
            kernel.combine(*(memory.load(code, side, kernel.op.dtype) for side in ("%left", "%right"))),
        )
        code.do("ret void")
        return name, "@" + module.define(code, "internal void @NAME(ptr %left, ptr %right)", "combine")

    def _grain(self, axis: int, extent: Word) -> Word:
        """The fewest steps of the shared axis that make a chunk."""
        code, nest = self.code, self.nest
        if not nest.is_divisible:
            return extent
        each = self.frame.size(sizes.product(nest.extents[:axis] + nest.extents[axis + 1 :]) * nest.cost)
        grain = code.add(code.value(f"udiv i64 {_CHUNK}, {each}"), 1)
        if axis < len(nest.extents) - 1:
            return code.value(f"and i64 {code.add(grain, 7)}, -8") if axis == nest.tiled_axis else grain
        if axis:  # Columns are shared in wide bands, because narrow ones defeat the prefetcher.
            bands = code.multiply(code.add(code.value(f"udiv i64 {extent}, {2 * _WIDEST_BAND}"), 1), 2)
            grain = code.extreme("max", grain, code.add(code.value(f"udiv i64 {extent}, {bands}"), 1))
        return code.value(f"and i64 {code.add(grain, _VECTOR_MULTIPLE - 1)}, {-_VECTOR_MULTIPLE}")

    def _share(self, record: str, work: Size) -> tuple[Any, str]:
        frame, code, nest = self.frame, self.code, self.nest
        axis = Kernel.shared_axis(nest)
        extent, (kernel, combine) = frame.size(nest.extents[axis]), self._outline()
        result, faults = code.slot("[2 x i64]"), code.slot("i64")
        alone, shared, after = code.label(), code.label(), code.label()

        def run_alone(stop: Word) -> None:
            raised = code.call("i64", kernel, f"ptr {record}", "i64 0", f"i64 {stop}", f"ptr {result}")
            code.store(f"i64 {raised}", faults)

        def total() -> Any:
            return memory.load(code, result, nest.reduction.dtype) if nest.reduction and not nest.target else None

        code.branch(code.compare("slt", frame.size(work), _WORTH_SHARING), alone, shared)
        code.start(alone)
        run_alone(extent)
        code.jump(after)
        code.start(shared)
        with frame.scope():
            grain = self._grain(axis, extent)
        if nest.can_settle_early and not nest.target:
            run_alone(code.extreme("min", grain, extent))  # The answer is often there before a thread could wake.
            code.leave_if(is_settled(nest, total()), after)
        arguments = f"ptr @{kernel}", f"ptr {record}", f"i64 {extent}", f"i64 {grain}", f"ptr {combine}"
        code.store(f"i64 {code.call('i64', 'sot_spread', RUN, *arguments, f'ptr {result}')}", faults)
        code.jump(after)
        code.start(after)
        return total(), code.load("i64", faults)

    def run(self, overwritten: set[Access]) -> Any:
        frame, code, nest = self.frame, self.code, self.nest
        frame.emitted_loops.append(nest)
        work = sizes.product(nest.extents) * nest.cost
        record = None
        if (sizes.estimate(work) if frame.is_task else sizes.interval(work)[1]) < _WORTH_SHARING or frame.is_tile:
            # If LLVM saw what the arrays hold, it could do the arithmetic early and raise no flag.
            hidden = {key: code.hide("ptr", self.values[key]) for key in self.values if isinstance(key, Base)}
            kernel = self._kernel(code, self.values | hidden if nest.may_fault else self.values)
            total, faults = kernel.emit(0, frame.size(nest.extents[kernel.shared_axis(nest)]))
        else:
            record = self._record()
            total, faults = self._share(record, work)
        frame.burn(frame.size(work // 32))
        if nest.may_fault:
            muted = ALL_FAULTS
            for node in [each.node for each in nest.operations if each.may_fault] + [nest.node] * bool(nest.reduction):
                muted &= node.muted
            frame.needs_clean_flags = True
            faults = code.value(f"and i64 {faults}, {~muted.value}")
            with code.when(code.compare("ne", faults, 0), COLD):
                site = frame.judge.add(Case(nest, self.layout, overwritten))
                arguments = f"i64 {site}", f"i64 {faults}", f"ptr {record or self._record()}"
                frame.exit_if(
                    code.compare("ne", code.call("i64", "sot_nest_fault", RUN, *arguments), 0),
                    nest.node,
                )
        if total is not None and record and nest.node.op.may_fault:
            frame.watch(nest.node)  # Merging the threads' sums may overflow too.
            each_part(code.suspect, total)
        return total
