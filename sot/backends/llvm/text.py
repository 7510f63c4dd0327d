"""Writes LLVM IR as text, which is several times quicker than building it from objects."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

COLD, HOT = "!prof !0", "!prof !1"
_WEIGHTS = ['!{!"branch_weights", i32 1, i32 100000}', '!{!"branch_weights", i32 100000, i32 1}']

# These leave arrays alone, so values can stay in registers across a call that is hardly ever made.
_RUNTIME_ATTRIBUTES = {
    "sot_poll": "cold memory(inaccessiblemem: readwrite)",
    "sot_serve_signals": "cold memory(inaccessiblemem: readwrite)",
    "sot_scalar_fault": "cold memory(inaccessiblemem: readwrite)",
    "sot_take_faults": "memory(read, inaccessiblemem: readwrite)",
    "sot_nest_fault": "cold memory(read, inaccessiblemem: readwrite)",
}

Word = int | str  # An i64: a constant or a register.


class Module:
    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}  # Names by text, so that equal kernels are compiled once.
        self._metadata = list(_WEIGHTS)
        self.helpers: dict[object, str] = {}  # The names of functions that are written once.
        self.imports: dict[str, int] = {}

    def declare(self, name: str, result: str, parameters: list[str], attributes: str) -> None:
        if name not in self._definitions.values():
            self._declarations.setdefault(
                name, f"declare {result} @{name}({', '.join(parameters)}) nounwind {attributes}"
            )

    def address(self, address: int) -> str:
        """A pointer that is filled in when the code is loaded."""
        if not address:
            return "null"
        name = next((name for name, known in self.imports.items() if known == address), f"import{len(self.imports)}")
        self.imports[name] = address
        self._declarations[name] = f"@{name} = external global i8"
        return f"@{name}"

    def define(self, code: Code, header: str, stem: str) -> str:
        """`header` has NAME where the name goes."""
        text = f"define {header} nounwind {{\n{code.text()}\n}}"
        return self._definitions.setdefault(text, stem if stem == "entry" else f"{stem}{len(self._definitions)}")

    def metadata(self, text: str) -> str:
        if text not in self._metadata:
            self._metadata.append(text)
        return f"!{self._metadata.index(text)}"

    def text(self) -> str:
        definitions = (text.replace("NAME", name, 1) for text, name in self._definitions.items())
        metadata = (f"!{index} = {text}" for index, text in enumerate(self._metadata))
        return "\n".join([*self._declarations.values(), *definitions, *metadata, ""])


class Code:
    """The body of one function. Whatever changes lives in a stack slot, which LLVM turns into registers."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def text(self) -> str:
        return "\n".join(self._slots + self._lines)

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append("  " + instruction)

    def value(self, instruction: str) -> str:
        self._count += 1
        self._lines.append(f"  %v{self._count} = {instruction}")
        return f"%v{self._count}"

    @property
    def last_instruction(self) -> str:
        return self._lines[-1].partition(" = ")[2]

    def hide(self, type: str, value: str) -> str:
        """The same integer or pointer, about which LLVM knows nothing."""
        return self.value(f'call {type} asm "", "=r,0"({type} {value}) memory(none) nounwind willreturn')

    def slot(self, type: str, initial: str | None = None, align: int | None = None) -> str:
        self._count += 1
        self._slots.append(f"  %v{self._count} = alloca {type}" + (f", align {align}" if align else ""))
        if initial is not None:
            self._slots.append(f"  store {initial}, ptr %v{self._count}")
        return f"%v{self._count}"

    def load_on_entry(self, type: str, pointer: str, offset: int) -> str:
        """A value that every block can use."""
        self._count += 1
        name = f"%v{self._count}"
        self._slots += [
            f"  {name}.at = getelementptr i8, ptr {pointer}, i64 {offset}",
            f"  {name} = load {type}, ptr {name}.at",
        ]
        return name

    def name_slot(self, name: str, type: str) -> None:
        """For a slot whose size is known only after its uses."""
        self._slots.append(f"  {name} = alloca {type}")

    def load(self, type: str, pointer: str, offset: Word = 0) -> str:
        return self.value(f"load {type}, ptr {self.offset(pointer, offset)}")

    def store(self, typed_value: str, pointer: str, offset: Word = 0) -> None:
        self.do(f"store {typed_value}, ptr {self.offset(pointer, offset)}")

    def call(self, result: str, name: str, *arguments: str, attributes: str = "") -> str:
        """Each argument comes with its type."""
        types = [each[: each.index(">") + 1] if each[0] == "<" else each.split()[0] for each in arguments]
        self.module.declare(name, result, types, attributes or _RUNTIME_ATTRIBUTES.get(name, ""))
        text = f"call {result} @{name}({', '.join(arguments)})"
        if result != "void":
            return self.value(text)
        self.do(text)
        return ""

    def add(self, left: Word, right: Word) -> Word:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        return right if left == 0 else left if right == 0 else self.value(f"add i64 {left}, {right}")

    def subtract(self, left: Word, right: Word) -> Word:
        return self.add(left, -right) if isinstance(right, int) else self.value(f"sub i64 {left}, {right}")

    def multiply(self, left: Word, right: Word) -> Word:
        if 0 in (left, right) or (isinstance(left, int) and isinstance(right, int)):
            return 0 if 0 in (left, right) else int(left) * int(right)
        return right if left == 1 else left if right == 1 else self.value(f"mul i64 {left}, {right}")

    def extreme(self, function: str, left: Word, right: Word) -> Word:
        """`function` is "min" or "max"."""
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right) if function == "min" else max(left, right)
        return self.call("i64", f"llvm.s{function}.i64", f"i64 {left}", f"i64 {right}")

    def compare(self, predicate: str, left: Word, right: Word) -> str:
        return self.value(f"icmp {predicate} i64 {left}, {right}")

    def offset(self, pointer: str, bytes: Word) -> str:
        return pointer if bytes == 0 else self.value(f"getelementptr i8, ptr {pointer}, i64 {bytes}")

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: str, if_true: str, if_false: str, weights: str = "") -> None:
        self.do(f"br i1 {condition}, label %{if_true}, label %{if_false}" + (weights and f", {weights}"))

    def leave_if(self, condition: str, target: str, *, truth: bool = True) -> None:
        """A branch that is hardly ever taken."""
        following = self.label()
        self.branch(condition, *((target, following, COLD) if truth else (following, target, HOT)))
        self.start(following)

    @contextmanager
    def when(self, condition: str, weights: str = "") -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.branch(condition, inside, after, weights)
        self.start(inside)
        yield
        self.jump(after)
        self.start(after)

    @contextmanager
    def loop(self, start: Word, stop: Word, step: int = 1) -> Iterator[Word]:
        if isinstance(start, int) and isinstance(stop, int) and len(range(start, stop, step)) == 1:
            yield start
            return
        before, body, latch, after = (self.label() for _ in range(4))
        index, following = f"%{body}.i", f"%{body}.next"
        self.jump(before)
        self.start(before)
        self.branch(self.compare("slt", start, stop), body, after)
        self.start(body)
        self.do(f"{index} = phi i64 [{start}, %{before}], [{following}, %{latch}]")
        yield index
        self.jump(latch)
        self.start(latch)
        self.do(f"{following} = add nsw i64 {index}, {step}")
        self.branch(self.compare("slt", following, stop), body, after)
        self.start(after)
