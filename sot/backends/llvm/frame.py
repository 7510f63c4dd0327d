"""The state of the function that runs a graph: where its values are, and how it exits."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sot import native
from sot.backends.llvm import memory
from sot.backends.llvm.fusion import Fusion
from sot.backends.llvm.judge import Judge
from sot.backends.llvm.lanes import BOOL, WORD, Machine, Vector, constant
from sot.backends.llvm.lifetimes import Lifetimes
from sot.backends.llvm.nest_builder import byte_offset
from sot.backends.llvm.text import COLD, Module, Word
from sot.backends.llvm.ufunc_loops import words
from sot.ir import sizes
from sot.ir.aliasing import Aliasing, root_of
from sot.ir.graph import Fault, Graph, Jump, Loop, Node, Operand, Snapshot, Value, direct_operands, is_array, statements
from sot.ir.sizes import Atom, Expr, Function, Size, Symbol
from sot.ir.types import INT, ArrayType, DType, ScalarType
from sot.ops import elementwise as ew
from sot.ops.primitives import dtype_of

RUN = "ptr %run"
OFFSETS = native.OFFSETS
FUEL = 1 << 20  # About a millisecond of work between looks at signals.
_WORK_TO_RELEASE_GIL = 20_000  # In units of fuel, about a nanosecond each.


class Reference(NamedTuple):
    """A root array or an object."""

    holder: str
    address: str  # Of the first element, or of the object.
    identity: Word = 0  # Zero if it is the holder's own object; otherwise it tells views apart.


class Frame:
    is_task = False  # Threads run this function side by side.
    is_tile = False  # Its nests are parts of larger ones.

    def __init__(self, graph: Graph, vector_bytes: int) -> None:
        self.graph, self.vector_bytes = graph, vector_bytes
        self.module = Module()
        self.aliasing = Aliasing(graph)
        self.fusion = Fusion(graph, self.aliasing)
        self.lifetimes = Lifetimes(graph, self.fusion.is_deferred)
        self.judge = Judge()
        self.tables: list[Any] = []  # Plans and expected types, which the runtime finds by index.
        self.emitted_loops: list[Any] = []  # Nests, bands and shared loops, for reports.
        self._passed_on = {
            operand
            for each in statements(graph.body)
            if isinstance(each, Jump | Loop) or (isinstance(each, Node) and each.op.is_opaque)
            for operand in filter(is_array, direct_operands(each))
        }
        self._begin_function()

    def _begin_function(self) -> None:
        self.code = Machine(self.module)
        self.numbers: dict[Value, Any] = {}
        self.references: dict[Value, Reference] = {}
        self.geometry: dict[tuple[Value, str, int], Word] = {}
        self.owned: set[Value] = set()
        self.exits: dict[Snapshot, str] = {}
        self.fuel: str | None = None
        self.needs_clean_flags = False
        self._identities: dict[Value, Word] = {}
        self._view_count = self.code.slot("i64", "i64 0")
        self._known_sizes: dict[Any, Word] = {}
        self._watched: Node | None = None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For code that does not dominate what follows it."""
        known, owned = dict(self._known_sizes), set(self.owned)
        yield
        self._known_sizes, self.owned = known, owned

    def table_index(self, entry: Any) -> str:
        self.tables.append(entry)
        return f"i64 {len(self.tables) - 1}"

    def size(self, size: Size) -> Word:
        if isinstance(size, int):
            return (size + 2**63) % 2**64 - 2**63
        if size not in self._known_sizes:
            total: Word = 0
            for monomial, factor in sizes.sorted_terms(size):
                term = self.size(factor)
                for atom in monomial:
                    term = self.code.multiply(self._atom(atom), term)
                total = self.code.add(total, term)
            self._known_sizes[size] = total
        return self._known_sizes[size]

    def _atom(self, atom: Atom) -> Word:
        if isinstance(atom, Symbol):
            found: Word = (
                self.numbers[atom.value].name
                if atom.part == "value"
                else self.geometry[atom.value, atom.part, atom.axis]
            )
            return found
        assert isinstance(atom, Function)
        if atom not in self._known_sizes:
            self._known_sizes[atom] = self._function(atom)
        return self._known_sizes[atom]

    def _function(self, atom: Function) -> Word:
        code, (left, right) = self.code, map(self.size, atom.operands)
        if atom.apply is not operator.floordiv:
            return code.extreme(atom.apply.__name__, left, right)
        assert isinstance(right, int)
        if right & (right - 1) == 0:
            return code.value(f"ashr i64 {left}, {right.bit_length() - 1}")
        if atom.lowest >= 0:
            return code.value(f"udiv i64 {left}, {right}")
        sign = code.value(f"ashr i64 {left}, 63")
        quotient = code.value(f"udiv i64 {code.value(f'xor i64 {left}, {sign}')}, {right}")
        return code.value(f"xor i64 {quotient}, {sign}")

    def number(self, operand: Operand, dtype: DType | None = None) -> Any:
        """A scalar operand, converted if a dtype is given."""
        given = dtype_of(operand)
        dtype = given if dtype is None else dtype
        if not isinstance(operand, Value | Expr):
            return constant(self.code, dtype.type(operand), dtype)
        element = (
            Vector(self.code, WORD, 1, str(self.size(operand))) if isinstance(operand, Expr) else self.numbers[operand]
        )
        return element if given == dtype else ew.convert(element, given, dtype)

    def address(self, root: Value, offset: Size) -> str:
        return self.code.offset(self.references[root].address, self.size(offset))

    def reference(self, value: Value) -> Reference:
        root = root_of(value)
        if root is value:
            return self.references[root]
        return Reference(self.references[root].holder, self.address(root, byte_offset(value)), self._identities[value])

    def name_view(self, view: Value) -> None:
        """One that is passed on may meet another that the same node made earlier, so it is numbered at run time."""
        self._identities[view] = -1 - len(self._identities)
        if view in self._passed_on:
            number = self._identities[view] = self.code.add(self.code.load("i64", self._view_count), 1)
            self.code.store(f"i64 {number}", self._view_count)

    def define(self, root: Value, reference: Reference) -> None:
        self.references[root] = reference
        if self.lifetimes.is_counted(root):
            self.owned.add(root)

    def unbox(self, value: Value, pointer: str, holder: str) -> None:
        """Binds a value to a Python object that is known to have its type."""
        code, kind = self.code, value.type
        if isinstance(kind, ArrayType):
            self.define(value, Reference(holder, code.load("ptr", pointer, OFFSETS["data"])))
            for part in ("shape", "strides"):
                table = code.load("ptr", pointer, OFFSETS[part])
                self.geometry |= {(value, part, axis): code.load("i64", table, 8 * axis) for axis in range(kind.rank)}
        elif not isinstance(kind, ScalarType):
            self.define(value, Reference(holder, pointer))
        elif kind == INT:
            self.numbers[value] = Vector(code, WORD, 1, code.call("i64", "PyLong_AsLongLong", f"ptr {pointer}"))
        elif kind.cls is bool:
            is_true = code.value(f"icmp eq ptr {pointer}, {self.module.address(native.SYMBOLS['sot_true'])}")
            self.numbers[value] = Vector(code, BOOL, 1, is_true)
        else:
            self.numbers[value] = memory.load(code, code.offset(pointer, OFFSETS["number"]), kind.dtype)

    def copy(self, to: str, source: str, axes: Iterable[tuple[Size, Size, Size]], dtype: DType) -> None:
        """Slow, but needs no kernel. Each axis has an extent, and strides in the target and in the source."""
        geometry = [f"i64 {self.size(size)}" for axis in axes for size in axis]
        layout = f"i64 {len(geometry) // 3}", f"ptr {words(self.code, geometry)}", f"i64 {dtype.itemsize}"
        self.code.call("void", "sot_copy_strided", f"ptr {to}", f"ptr {source}", *layout)

    def bind(self, integer: Value, word: Word) -> None:
        self.numbers[integer] = Vector(self.code, WORD, 1, str(word))

    def new_size(self, word: Word, lowest: int, highest: int, estimate: int) -> Size:
        """A size that stands for a word which the back end has worked out."""
        if isinstance(word, int):
            return word
        value = Value(INT)
        self.bind(value, word)
        return Symbol(value, lowest=lowest, highest=highest, estimate=estimate).expr

    def release(self, roots: set[Value]) -> None:
        for root in sorted(roots, key=lambda each: self.references[each].holder):
            self.code.call("void", "sot_release", RUN, f"ptr {self.references[root].holder}")
        self.owned -= roots

    def exit_label(self, snapshot: Snapshot | None) -> str:
        assert snapshot
        if snapshot not in self.exits:
            self.exits[snapshot] = self.code.label()
        return self.exits[snapshot]

    def exit_if(self, condition: str, node: Node, *, truth: bool = True) -> None:
        self.code.leave_if(condition, self.exit_label(node.snapshot), truth=truth)

    def exit_if_null(self, pointer: str, node: Node) -> None:
        self.exit_if(self.code.value(f"icmp eq ptr {pointer}, null"), node)

    def burn(self, amount: Word) -> None:
        """Counts work towards the next look at signals."""
        if self.fuel:
            self.code.store(f"i64 {self.code.subtract(self.code.load('i64', self.fuel), amount)}", self.fuel)

    def watch_signals(self, loop: Loop) -> None:
        code = self.code
        if not self.fuel:
            return
        self.burn(1)
        with code.when(code.compare("slt", code.load("i64", self.fuel), 0), COLD):
            code.store(f"i64 {FUEL}", self.fuel)
            poll = "sot_serve_signals" if loop.snapshot.restarts else "sot_poll"
            code.leave_if(code.compare("ne", code.call("i64", poll, RUN), 0), self.exit_label(loop.snapshot))

    def begin_long_work(self, amount: Word) -> None:
        with self.code.when(self.code.compare("sgt", amount, _WORK_TO_RELEASE_GIL)):
            self.code.call("i64", "sot_poll", RUN)
        self.burn(amount)

    def watch(self, node: Node) -> None:
        """The scalar arithmetic that follows belongs to this node."""
        previous = self._watched
        if node.op.may_fault:
            if previous and (previous.snapshot, previous.muted) != (node.snapshot, node.muted):
                self.check_faults()
            self._watched = node
        self.code.is_watching = node.op.may_fault

    def check_faults(self, *, read_flags: bool = False) -> None:
        """Exits if NumPy would have warned about the scalar arithmetic since the last check."""
        code, node = self.code, self._watched
        trail = code.trail
        unchecked, reported = code.take_findings()
        code.is_watching = False
        if not (unchecked or reported or read_flags):
            return
        assert node
        suspects = [value.is_not_finite() for value in unchecked] + [condition for condition, _ in reported]
        is_suspect = constant(code, read_flags or bool(unchecked and self.graph.policy & Fault.UNDER), BOOL)
        for each in suspects:
            is_suspect |= each
        with code.when(is_suspect.name, COLD):
            if not read_flags:
                code.repeat(trail)
            kinds = constant(code, 0, WORD)
            for condition, fault in reported:
                kinds |= condition.select(kinds.like(fault.value), 0)
            site = f"i64 {self.judge.add(None)}"
            verdict = code.call("i64", "sot_scalar_fault", RUN, site, str(kinds), f"i64 {node.muted.value}")
            self.exit_if(code.compare("ne", verdict, 0), node)
