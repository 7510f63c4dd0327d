"""Random numbers from NumPy's own streams, bit for bit, with no Python in between.

A draw cannot be taken back. Every check therefore comes before it, and what follows it in a rule cannot fail.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.ir import sizes
from sot.ir.builder import Builder
from sot.ir.graph import ALL_FAULTS, Namer, Node, Op, Operand, Value, is_array
from sot.ir.sizes import Size
from sot.ir.types import DTYPES, FLOAT, INT, SCALAR_TYPES, Type
from sot.ops import elementwise as ew
from sot.ops import numbers
from sot.ops.arguments import as_size, is_constant, is_integer, is_number
from sot.ops.casts import cast
from sot.ops.creation import as_array, as_operand, new_type
from sot.ops.layout import broadcast
from sot.ops.movement import Gather
from sot.ops.primitives import Load, dtype_of
from sot.ops.purity import has_random_module, is_random_stream
from sot.ops.reductions import all_, sum_
from sot.ops.registry import NotNative, Rule
from sot.ops.scans import accumulate
from sot.ops.selection import gather
from sot.ops.spelling import function_source, shape_source
from sot.ops.streams import Sampler, find_sampler
from sot.ops.ufuncs import apply

_MOST_AT_ONCE = 4096  # NumPy is as fast for more, and releases the GIL.
_WEIGHT_TOLERANCE = 1e-9  # Well inside NumPy's, so the order of the sum does not matter.
_STANDARD = {"uniform": "random", "normal": "standard_normal"}


@dataclass(frozen=True, eq=False)
class Draw(Op):
    """Operands: the stream, unless it is the `fixed` one, and the distribution's parameters, if it is not standard."""

    sampler: Sampler
    fixed: Any = None

    @property
    def has_effect(self) -> bool:
        return True

    @property
    def is_check(self) -> bool:
        return True  # A signal may interrupt the wait for the stream's lock.

    def parameters(self, node: Node) -> tuple[Operand, ...]:
        return node.operands[self.fixed is None :]

    def source(self, node: Node, name: Namer) -> str:
        arguments = list(map(name, self.parameters(node)))
        method = self.sampler.method if arguments else _STANDARD[self.sampler.distribution]
        arguments += [shape_source(node.result.array.shape, name)] if is_array(node.result) else []
        function = function_source(getattr(self.fixed, method)) if self.fixed else f"{name(node.operands[0])}.{method}"
        call = f"{function}({', '.join(arguments)})"
        return f"int({call})" if node.result and node.result.type == INT else call

    def __str__(self) -> str:
        return f"draw[{self.sampler.distribution}]"


def _draw(g: Builder, stream: Any, distribution: str, parameters: list[Operand], size: Any) -> Value:
    sampler = find_sampler(stream.type.cls if isinstance(stream, Value) else type(stream), distribution)  # type: ignore[union-attr]
    if not sampler:
        raise NotNative("this NumPy draws in another way")
    kind: Type = INT if distribution == "integers" else FLOAT
    if size is not None:
        kind = new_type(g, size, DTYPES["l" if distribution == "integers" else "d"])
        if not kind.rank or sizes.estimate(kind.size) > _MOST_AT_ONCE:
            raise NotNative("the result is large or has no axes")
    if isinstance(stream, Value):
        return g.value(Draw(sampler), [stream, *parameters], kind)
    return g.value(Draw(sampler, stream), parameters, kind)


def _real(g: Builder, parameter: Any) -> Operand:
    if not is_number(parameter):
        raise NotNative("a parameter is not a number")
    return numbers.to_float(g, parameter)


def _require_width(g: Builder, width: Operand) -> None:
    """Anything doubtful, zero included, is left to NumPy."""
    if isinstance(width, float) and not 0 < width < np.inf:
        raise NotNative("the width of the distribution is unusual")
    if not is_constant(width):
        is_negative = numbers.emit(g, ew.lookup(np.signbit), [width], float, bool)
        g.check(is_negative, "the width is negative", truth=False)
        g.check(numbers.emit(g, ew.ISFINITE, [width], float, bool), "the width is not finite")


def _random(g: Builder, stream: Any, /, size: Any = None) -> Value:
    return _draw(g, stream, "uniform", [], size)


def _standard_normal(g: Builder, stream: Any, /, size: Any = None) -> Value:
    return _draw(g, stream, "normal", [], size)


def _uniform(g: Builder, stream: Any, /, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Value:
    first, last = bounds = [_real(g, low), _real(g, high)]
    is_known = isinstance(first, float) and isinstance(last, float)
    _require_width(g, last - first if is_known else numbers.emit(g, ew.SUBTRACT, [last, first], float, float))  # type: ignore[operator]
    return _draw(g, stream, "uniform", bounds, size)


def _normal_for_each(g: Builder, stream: Any, loc: Any, scale: Any, size: Any) -> Value:
    middle, width = (cast(g, as_operand(g, each), DTYPES["d"]) for each in (loc, scale))
    shape, (middle, width) = broadcast(g, [middle, width])
    if size is not None or not shape or not all(each.array.is_dense() for each in (middle, width) if is_array(each)):
        raise NotNative("normal is native for parameters in C order that give its shape")
    with g.muting(ALL_FAULTS):
        is_usual = apply(g, np.logical_not, apply(g, np.signbit, width))
        g.check(all_(g, is_usual) if is_array(is_usual) else is_usual, "a width is negative")
        return apply(g, np.add, middle, apply(g, np.multiply, width, _standard_normal(g, stream, shape)))


def _normal(g: Builder, stream: Any, /, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Value:
    if is_array(loc) or is_array(scale):
        return _normal_for_each(g, stream, loc, scale, size)
    parameters = [_real(g, loc), _real(g, scale)]
    _require_width(g, parameters[1])
    return _draw(g, stream, "normal", parameters, size)


def _exponential(g: Builder, stream: Any, /, scale: Any = 1.0, size: Any = None) -> Value:
    _require_width(g, width := _real(g, scale))
    return _draw(g, stream, "exponential", [width], size)


def _between(g: Builder, stream: Any, low: Size, high: Size, size: Any) -> Operand:
    g.check(g.can_assume(high - low - 1) or numbers.negate(g, g.compare(low, ">=", high)), "the range is empty")
    drawn = _draw(g, stream, "integers", [low, high], size)
    if size is None:
        drawn.symbol = sizes.Symbol(drawn, lowest=sizes.interval(low)[0], highest=sizes.interval(high)[1] - 1)
        drawn.symbol.lower_bounds, drawn.symbol.upper_bounds = (low,), (high - 1,)
    return drawn.operand


def _randint(g: Builder, stream: Any, /, low: Any, high: Any = None, size: Any = None) -> Operand:
    bounds = (0, low) if high is None else (low, high)
    if not all(map(is_integer, bounds)):
        raise NotNative("a bound is not an integer")
    return _between(g, stream, as_size(g, bounds[0]), as_size(g, bounds[1]), size)


def _integers(g: Builder, stream: Any, /, low: Any, high: Any = None, size: Any = None) -> Operand:
    return cast(g, _randint(g, stream, low, high, size), DTYPES["l"])


def _weighted_position(g: Builder, stream: Any, count: Size, p: Any) -> Size:
    weights = as_array(g, p)
    if weights.array.rank != 1 or dtype_of(weights).char != "d":
        raise NotNative("the weights are not a vector of doubles")
    g.require(count - 1, "there is nothing to choose from")
    g.require_equal(weights.array.size, count, "there is not one weight for each item")
    with g.muting(ALL_FAULTS):
        running = accumulate(g, np.add, weights)
        total = g.value(Load(), [running, count - 1], SCALAR_TYPES[np.float64])
        g.check(apply(g, np.less, apply(g, np.abs, apply(g, np.subtract, total, 1)), _WEIGHT_TOLERANCE), "bad weights")
        g.check(all_(g, apply(g, np.greater_equal, weights, 0)), "a weight is negative")
        is_passed = apply(g, np.less_equal, apply(g, np.divide, running, total), _random(g, stream))
        return as_size(g, sum_(g, is_passed))


def _choice(g: Builder, stream: Any, /, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Operand:
    items = None if is_integer(a) else as_array(g, a)
    if replace is not True or (items and items.array.rank != 1) or not (p is None or size is None):
        raise NotNative("this form of choice is not native")
    count = items.array.size if items else as_size(g, a)
    position: Any = _between(g, stream, 0, count, size) if p is None else _weighted_position(g, stream, count, p)
    if not items:
        return position  # type: ignore[no-any-return]
    if size is not None:
        return gather(g, items, [position], Gather())
    return g.value(Load(), [items, position], SCALAR_TYPES[items.array.dtype.type])


RULES: dict[str, Rule] = {
    "random": _random,
    "random_sample": _random,
    "rand": lambda g, stream, /, *shape: _random(g, stream, shape or None),
    "standard_normal": _standard_normal,
    "randn": lambda g, stream, /, *shape: _standard_normal(g, stream, shape or None),
    "uniform": _uniform,
    "normal": _normal,
    "exponential": _exponential,
    "randint": _randint,
    "integers": _integers,
    "choice": _choice,
}


def owner_of(function: Any) -> Any:
    """If a rule here stands for it: the stream to which it is bound, or else the class that defines it."""
    name, stream = getattr(function, "__name__", None), getattr(function, "__self__", None)
    if not has_random_module() or not isinstance(name, str) or name not in RULES:
        return None
    if is_random_stream(type(stream)):
        return stream
    return next((cls for cls in (np.random.Generator, np.random.RandomState) if vars(cls).get(name) is function), None)
