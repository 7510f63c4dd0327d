"""Typed SSA with structured control flow.

A region is a list of statements that ends in a `Jump` or an `Exit`. A value is visible wherever its
definition dominates, also after the loop or block that made it. Arrays are mutable memory: a node reads
its operands at its own place in the order, and only nodes whose op `writes` change them.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from sot.ir import recipes
from sot.ir.sizes import Expr, Size, Symbol, symbols
from sot.ir.types import INT, SCALAR_TYPES, ArrayType, Type

Number: TypeAlias = bool | int | float | complex | np.generic
Operand: TypeAlias = "Value | Expr | Number"
Namer: TypeAlias = Callable[["Operand"], str]


class Fault(enum.IntFlag):
    """NumPy's floating-point errors, numbered as in native/sot.h."""

    DIVIDE = 1
    OVER = 2
    UNDER = 4
    INVALID = 8
    RAISES = 16  # In a policy: a fault may become an exception.


NO_FAULTS = Fault(0)
ALL_FAULTS = Fault.DIVIDE | Fault.OVER | Fault.UNDER | Fault.INVALID


class Location(NamedTuple):
    filename: str
    line: int
    namespace: dict[str, Any]  # The module's globals, where `warnings` remembers what it has shown.


class Value:
    __slots__ = ("name", "node", "register", "symbol", "type")

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name  # Only for printing.
        self.node: Node | None = None
        self.register: int | None = None  # Inputs only.
        self.symbol: Symbol | None = None  # How a Python int appears in sizes.

    @property
    def array(self) -> ArrayType:
        assert isinstance(self.type, ArrayType)
        return self.type

    @property
    def operand(self) -> Value | Expr:
        if self.type != INT:
            return self
        self.symbol = self.symbol or Symbol(self)
        return self.symbol.expr

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


def type_of(operand: Operand) -> Type:
    if isinstance(operand, Value):
        return operand.type
    return INT if isinstance(operand, Expr) else SCALAR_TYPES[type(operand)]


def is_operand(candidate: object) -> bool:
    return isinstance(candidate, Value | Expr) or type(candidate) in SCALAR_TYPES


def is_array(candidate: object) -> TypeGuard[Value]:
    return isinstance(candidate, Value) and isinstance(candidate.type, ArrayType)


def values_in(operand: Operand) -> Iterator[Value]:
    if isinstance(operand, Value):
        yield operand
    elif isinstance(operand, Expr):
        yield from (symbol.value for symbol in symbols(operand))


def operand_key(operand: Operand) -> object:
    """Tells constants apart by type and bits: Python equates 0.0, -0.0 and False."""
    return operand if isinstance(operand, Value | Expr) else (type(operand), repr(operand))


class Op:
    """What a node does. Instances are immutable and compare by their parameters."""

    is_view: ClassVar[bool] = False  # The result is another window on the first operand's memory.
    makes_loops: ClassVar[bool] = False  # It passes over a whole array without producing one.
    is_opaque: ClassVar[bool] = False  # It works on Python objects, so its operands must exist in memory.

    @property
    def may_return_operand(self) -> bool:
        """Whether an opaque op's result may share memory with an operand."""
        return self.is_opaque

    @property
    def writes(self) -> tuple[int, ...]:
        """The operands whose memory changes."""
        return ()

    @property
    def has_effect(self) -> bool:
        """Whether repeating the node could be noticed."""
        return bool(self.writes)

    @property
    def is_unrepeatable(self) -> bool:
        """Whether it can fail when its effect has already begun."""
        return False

    @property
    def may_fault(self) -> bool:
        """Whether NumPy may warn about it, so that it must run even if its result is unused."""
        return False

    @property
    def is_check(self) -> bool:
        """Whether it stands for an exception that the program may raise."""
        return False

    def source(self, node: Node, name: Namer) -> str:
        """The node as a Python expression or, without a result, as a statement."""
        raise NotImplementedError

    def __str__(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Compare(Op):
    """Compares two sizes."""

    relation: str  # ">=", "==" or "!="

    def source(self, node: Node, name: Namer) -> str:
        return f"{name(node.operands[0])} {self.relation} {name(node.operands[1])}"

    def __str__(self) -> str:
        return f"compare[{self.relation}]"


@dataclass(frozen=True)
class Check(Op):
    """Exits unless its operand has this truth."""

    truth: bool = True

    @property
    def is_check(self) -> bool:
        return True


@dataclass(frozen=True)
class CheckIndex(Op):
    """Exits unless `0 <= index < size`. If it has a result, a negative index first counts from the end."""

    @property
    def is_check(self) -> bool:
        return True


@dataclass(eq=False, slots=True)
class Snapshot:
    """A state in which CPython can take over: its recipe makes the result or a continuation."""

    recipe: recipes.Recipe
    operands: list[Operand]
    location: Location
    is_return: bool = False
    raises: bool = False  # It raises the error of the call that exits to it, instead of repeating that call.
    restarts: bool = False  # It goes back to the start of a gradient, so signals are served without it.
    is_doomed: bool = False  # CPython goes on from it only to raise an exception.
    saving: float = 0  # What the straight path to it saves; see sot/passes/worth.py.
    on_frequent: Callable[[Any], None] | None = None


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    operands: tuple[Operand, ...]
    result: Value | None
    location: Location
    snapshot: Snapshot | None = None  # No effect lies between it and this node.
    muted: Fault = NO_FAULTS  # By an enclosing np.errstate.


@dataclass(eq=False, slots=True)
class Label:
    parameters: list[Value] = field(default_factory=list)
    cached: set[Value] = field(default_factory=set)  # Parameters that only save computing an invariant again.


@dataclass(eq=False, slots=True)
class Jump:
    """Leaves a block, or starts the next iteration of a loop. An argument of None is never read."""

    label: Label
    arguments: list[Operand | None]


@dataclass(eq=False, slots=True)
class Exit:
    snapshot: Snapshot


@dataclass(eq=False, slots=True)
class If:
    """Runs `body`, which does not come back, if the condition has this truth."""

    condition: Value
    truth: bool
    body: Region


@dataclass(eq=False, slots=True)
class Block:
    """A jump to the label goes on after the block."""

    label: Label
    body: Region
    runs_once: bool = False  # After that it passes on a cached loop invariant.


class Counter(NamedTuple):
    index: Value  # type: ignore[assignment]
    first: Size
    stop: Size


@dataclass(eq=False, slots=True)
class Loop:
    """With a counter, goes on after the loop once that runs out. Without one, only a jump can leave."""

    label: Label
    arguments: list[Operand | None]
    counter: Counter | None
    body: Region
    snapshot: Snapshot  # At the top of an iteration, for signals.
    saving: float = 0  # Of one iteration, if the graph keeps count.

    @property
    def carries_values(self) -> bool:
        """If not, any iteration may start from the loop's first arguments."""
        return not self.label.cached.issuperset(self.label.parameters)

    @property
    def repeats(self) -> bool:
        """Not so if every iteration ends in an exit."""
        return any(isinstance(each, Jump) and each.label is self.label for each in statements(self.body))


Statement: TypeAlias = Node | Jump | Exit | If | Block | Loop
Region: TypeAlias = list[Statement]


class Precondition(NamedTuple):
    """A size of the inputs compared with zero. If it fails, the graph does not apply and nothing has run."""

    size: Size
    relation: str


@dataclass(eq=False)
class Graph:
    name: str
    inputs: list[Value]
    preconditions: list[Precondition]
    body: Region
    register_names: list[str] = field(default_factory=list)  # Everything that the guards load.
    overlapping_inputs: bool = False  # Whether a written input may share memory with another.
    policy: Fault = NO_FAULTS  # The UNDER and RAISES bits that the guards promise.
    serial_lines: set[tuple[str, int]] = field(default_factory=set)  # Of loops that threads have had to give up.

    def __str__(self) -> str:
        from sot.ir.printer import format_graph

        return format_graph(self)


def regions(region: Region) -> list[Region]:
    """This one and all that are nested in it."""
    return [region, *(each.body for each in statements(region) if isinstance(each, If | Block | Loop))]


def statements(region: Region) -> Iterator[Statement]:
    """In program order, each before its body."""
    pending = [iter(region)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if isinstance(statement, If | Block | Loop):
                pending.append(iter(statement.body))
                break
        else:
            pending.pop()


def nodes(region: Region) -> Iterator[Node]:
    return (statement for statement in statements(region) if isinstance(statement, Node))


def snapshot_of(statement: Statement) -> Snapshot | None:
    return statement.snapshot if isinstance(statement, Node | Exit | Loop) else None


def direct_operands(statement: Statement) -> list[Operand]:
    """What a statement reads itself: neither its snapshot's operands nor its body's."""
    match statement:
        case Node():
            return list(statement.operands)
        case If():
            return [statement.condition]
        case Jump():
            return [argument for argument in statement.arguments if argument is not None]
        case Loop(counter=counter):
            bounds = [counter.first, counter.stop] if counter else []
            return [*bounds, *(argument for argument in statement.arguments if argument is not None)]
    return []


def geometry_values(value: Value | None) -> Iterator[Value]:
    """The values on which an array's shape and strides depend."""
    if value and isinstance(value.type, ArrayType):
        for size in (*value.type.shape, *value.type.strides):
            yield from (other for other in values_in(size) if other is not value)
