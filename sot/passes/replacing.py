"""Builds the replacement for one match, and makes its results fit where the pattern's were."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeGuard

from sot.ir.aliasing import Aliasing, is_fresh, root_of
from sot.ir.builder import Builder
from sot.ir.graph import (
    Graph,
    Node,
    Operand,
    Region,
    Value,
    is_array,
    is_operand,
    nodes,
    statements,
    type_of,
    values_in,
)
from sot.ir.sizes import Expr, Size, estimate, hint
from sot.ir.types import ArrayType, ObjectType
from sot.ops import dispatch
from sot.ops.arguments import is_constant, is_python_number, shape_of
from sot.ops.casts import cast, element_of
from sot.ops.creation import fill
from sot.ops.indexing import whole, window
from sot.ops.primitives import Call, Convert, Unbox, dtype_of
from sot.ops.ufuncs import OPERATORS
from sot.passes.editing import Site, built_statements, defined_values, is_same_layout
from sot.passes.forms import MISSING, call_arguments, map_leaves, parameters_of
from sot.passes.matching import Match, Matcher, are_equal, normalised
from sot.passes.operations import CallLog, items_of
from sot.passes.patterns import Attr, CallTerm, Term
from sot.passes.rules import Rule
from sot.utils.errors import BreakGraphError, PassError


def is_fixed_view(value: object) -> TypeGuard[Value]:
    """Such as `w[1]` of an input. Preconditions keep it in range, so it can be taken at any place."""
    if not (is_array(value) and value.node and value.node.op.is_view):
        return False
    base, *starts = value.node.operands
    geometry = (*value.array.shape, *value.array.strides, *starts)
    is_fixed = all(isinstance(each, int | Expr) and hint(each) is not None for each in geometry)
    return is_fixed and is_array(base) and (base.register is not None or is_fixed_view(base))


class Declined(Exception):
    """The rewrite cannot be made at this match."""


class Tracer(Protocol):
    """What a user's rule needs from the executor."""

    def inline(self, site: Site, log: CallLog, rule: Rule, args: Sequence[Any]) -> tuple[Builder, Any]:
        """Traces a replacement written in Python. Returns a builder that stands after it, and its result."""

    def assume_equal(self, scalar: Value, number: Any) -> bool:
        """Whether a scalar comes to this number, given the inputs of the traced call. If so, they are guarded."""


class Surroundings(Protocol):
    """What is known of the uses of a pattern's result."""

    def is_private(self, value: Value) -> bool:
        """Whether it is only read, before anything is written, so that any array with its elements will do."""

    def depends_on_strides(self, value: Value) -> bool: ...

    @property
    def has_writes(self) -> bool: ...


class Replacer:
    def __init__(
        self, rule: Rule, match: Match, matcher: Matcher, site: Site, log: CallLog, tracer: Tracer | None
    ) -> None:
        self._tracer = tracer
        self.rule, self.match, self.matcher, self.site, self.log = rule, match, matcher, site, log
        self.g = site.builder()
        self._results: dict[CallTerm, Any] = {}

    def argument(self, call: CallTerm, name: str) -> Any:
        if call in self.match.calls:
            return self.matcher.argument(self.match.calls[call], name)
        return self.evaluate(call.arguments.get(name, parameters_of(call.canonical).defaults.get(name, MISSING)))

    def evaluate(self, argument: Any) -> Any:
        return map_leaves(self._leaf, argument)

    def _leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Attr):
            return leaf.evaluate(self)
        if not isinstance(leaf, Term):
            return leaf
        if leaf in self.match.values:
            return self.match.values[leaf]
        assert leaf.call
        if leaf.call not in self._results:
            self._results[leaf.call] = self._emit(leaf.call)
        return self._results[leaf.call] if leaf.item is None else (items_of(self._results[leaf.call]) or ())[leaf.item]

    def _emit(self, call: CallTerm) -> Any:
        named = {name: value for name in call.arguments if (value := self.argument(call, name)) is not MISSING}
        function, (args, kwargs) = call.function, call_arguments(call.function, named)
        if function in OPERATORS and all(is_python_number(each) and is_constant(each) for each in args):
            return function(*args)
        return self.log.record(self.g, function, args, kwargs, lambda: dispatch.call(self.g, function, args, kwargs))

    def conditions_hold(self) -> bool:
        return all(self._holds(*pair) for pair in (*self.rule.sketch.conditions, *self.match.conditions))

    def _holds(self, first: Any, second: Any) -> bool:
        try:
            values = self.evaluate([first, second])
            if isinstance(first, Attr) and first.parameter and first.parameter[0] in self.match.calls:
                call, name = first.parameter
                values = [normalised(self.match.calls[call], name, each) for each in values]
            if isinstance(second, Value) and self._tracer:
                return self._tracer.assume_equal(second, values[0])
            return are_equal(self.g, *values)
        except (IndexError, KeyError, TypeError, ZeroDivisionError):  # Such as the second size of a vector.
            return False

    def retake_views(self, views: Collection[Value]) -> Region:
        """Lets the replacement read its own copies of these, which the graph takes only later."""
        g = self.site.builder()

        def again(view: Any) -> Any:
            if not is_fixed_view(view):
                return view
            assert view.node
            return g.value(view.node.op, list(map(again, view.node.operands)), view.type)

        self.match = Match(self.match)
        for term in self.rule.inputs:
            if is_array(given := self.match.values[term]) and given in views:
                self.match.values[term] = again(given)
        return built_statements(g)

    def build(self) -> list[Any]:
        """The replacement's results."""
        rule = self.rule
        if rule.replacing_terms is None:
            assert self._tracer
            self.g, result = self._tracer.inline(self.site, self.log, rule, self.evaluate(rule.inputs))
            results = list(items_of(result) or [result])
        else:
            try:
                results = self.evaluate(rule.replacing_terms)
            except BreakGraphError as error:
                raise self._misfit(f"the replacement cannot be compiled: {error.detail}") from None
            except (ArithmeticError, LookupError, TypeError) as error:
                raise self._misfit(f"an attribute of the replacement cannot be worked out: {error!r}") from error
        if len(results) != len(rule.outputs):
            raise self._misfit(f"the replacement has {len(results)} outputs, and the pattern has {len(rule.outputs)}")
        return results

    def _misfit(self, problem: str) -> Exception:
        return Declined() if self.rule.is_exact else PassError(self.rule.name, problem, *self.site.location[:2])

    def check_writes(self, region: Region) -> None:
        """An exit goes back to before the match, so the replacement may write only to what it has made."""
        if not any(node.op.writes for node in nodes(region)):
            return
        aliasing = Aliasing(Graph("", [], [], region))
        own = {value for statement in statements(region) for value in defined_values(statement)}
        targets = (node.operands[index] for node in nodes(region) for index in node.op.writes)
        if not all(aliasing.sources(each) <= own for each in targets):
            raise self._misfit("the replacement writes to something that it did not make")

    def conform(
        self, old: Value, new: Any, removed: Collection[Node], around: Surroundings, taken: set[Value]
    ) -> Value:
        """A value that can stand for `old`: of its type, and sharing memory only where `old` did.

        `taken` has the arrays that were there before the replacement, or that stand for other results, and gets this.
        """

        def is_gone(size: Size) -> bool:
            return any(value.node in removed for value in values_in(size))

        self._check_type(old, new, is_gone)
        g = self.g
        if not is_array(old):
            scalar = cast(g, element_of(g, new), dtype_of(old))
            is_value = isinstance(scalar, Value)
            return scalar if is_value else g.value(Convert(dtype_of(old), dtype_of(old)), [scalar], old.type)  # type: ignore[return-value]
        kind = old.array
        if not is_array(new):
            return fill(g, kind, new)
        shape = [given if is_gone(size) else size for size, given in zip(kind.shape, new.array.shape, strict=True)]
        dense = replace(ArrayType.dense(kind.dtype, shape, kind.order), writeable=kind.writeable)
        wanted = dense if any(map(is_gone, (*kind.shape, *kind.strides))) else kind
        fits, is_private = is_same_layout(new.array, wanted), around.is_private(old)
        is_borrowed = root_of(old).node not in removed

        if fits and is_borrowed and root_of(new) is root_of(old):
            return new if is_private else window(g, new, whole(new))
        if is_borrowed and around.has_writes and not is_private:
            raise Declined()
        if fits and (is_private or (_owns_memory(new) and new not in taken)):
            taken.add(root_of(new))
            return new
        if not is_same_layout(dense, wanted) and around.depends_on_strides(old):
            raise Declined()
        return g.value(Convert(dtype_of(new), kind.dtype), [new], dense)

    def _check_type(self, old: Value, new: Any, is_gone: Callable[[Size], bool]) -> None:
        if not is_operand(new) or isinstance(type_of(new), ObjectType):
            raise self._misfit("the replacement returns something that is neither an array nor a number")
        fits = dtype_of(new) == dtype_of(old) and len(shape_of(new)) == len(shape_of(old))
        for size, given in zip(shape_of(old), shape_of(new), strict=True) if fits else ():
            equal = is_gone(size) or self.g.decide_equal(size, given)
            if equal is None:
                self.g.require_equal(size, given, "the replacement has another shape")
            fits &= equal is not False
        if not fits:
            what = "shape" if dtype_of(new) == dtype_of(old) else "dtype"
            found = f"it gives {_described(new)} where the pattern gives {_described(old)}"
            raise self._misfit(f"the replacement has another {what}: {found}")


def _owns_memory(value: Value) -> bool:
    source = value.node.operands[0] if value.node and isinstance(value.node.op, Unbox) else None
    call = source.node.op if isinstance(source, Value) and source.node else None
    return is_fresh(value) or (isinstance(call, Call) and call.is_fresh)


def _described(operand: Operand) -> str:
    return f"{dtype_of(operand)} of shape {tuple(map(estimate, shape_of(operand)))}"
