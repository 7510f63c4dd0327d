"""sot's own rewrites. Each gives the same bits and the same warnings, and moves towards a cheaper form.

They are for arrays: LLVM does the same to scalars. Tempting rules that are wrong:

- `x + 0.0` is not `x` for -0.0, and `x * 0.0` and `x - x` are not zero for a NaN;
- a real `x * 1`, `x / 1` or `x - 0` warns of a signalling NaN, and quiets it;
- a complex `x * 1` turns the other part of an infinity into a NaN;
- `x / 3.0` rounds differently from `x * (1 / 3.0)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.ir.graph import Graph, Node, is_array, nodes
from sot.ops.arguments import is_constant
from sot.ops.primitives import Map, Transpose, array_operand, dtype_of
from sot.passes.operations import Operation
from sot.report import Rewrite

if TYPE_CHECKING:
    from sot.passes.rules import Rule

_LARGEST_EXACT_DIVISOR = 2.0**126  # Its reciprocal is a normal float32.

# A name, a ufunc, and the second operand that changes no integer.
_NEUTRAL_OPERANDS = (
    ("multiply_by_one", np.multiply, 1),
    ("add_zero", np.add, 0),
    ("subtract_zero", np.subtract, 0),
    ("or_zero", np.bitwise_or, 0),
    ("xor_zero", np.bitwise_xor, 0),
    ("shift_by_zero", np.left_shift, 0),
    ("shift_by_zero", np.right_shift, 0),
)
_INVOLUTIONS = {np.negative: "double_negation", np.invert: "double_inversion"}


def _is_real_constant(operand: Any) -> bool:
    return is_constant(operand) and dtype_of(operand).kind in "iuf"


def _is_neutral(x: Any, constant: Any, neutral: int) -> bool:
    return bool(_is_real_constant(constant) and constant == neutral and is_array(x) and dtype_of(x).kind in "iu")


def _has_exact_reciprocal(x: Any, divisor: Any) -> bool:
    is_in_range = _is_real_constant(divisor) and 2 <= abs(float(divisor)) <= _LARGEST_EXACT_DIVISOR
    is_power = is_in_range and abs(math.frexp(divisor)[0]) == 0.5
    return bool(is_power and is_array(x) and dtype_of(x).kind == "f")


def _reciprocal(x: Any, divisor: Any) -> Any:
    return np.result_type(dtype_of(x), divisor).type(1 / float(divisor))


def _composed(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(first[axis] for axis in second)


@cache
def _rules_ending_in(function: Any) -> list[Rule]:
    """Traced when a graph first needs them."""
    from sot.passes.patterns import computed
    from sot.passes.rules import Rule

    def where(holds: Callable[..., bool], *facts: Any) -> Callable[..., Any]:
        def pattern(x: Any, constant: Any) -> Any:
            computed(holds, x, constant, *facts).EQ(True)
            return function(x, constant)

        return pattern

    pairs: list[tuple[Any, str, Callable[..., Any], Callable[..., Any]]] = [
        *((ufunc, name, where(_is_neutral, neutral), lambda x, _: x) for name, ufunc, neutral in _NEUTRAL_OPERANDS),
        *((ufunc, name, lambda x: function(function(x)), lambda x: x) for ufunc, name in _INVOLUTIONS.items()),
        (
            np.divide,
            "divide_by_power_of_two",
            where(_has_exact_reciprocal),
            lambda x, divisor: x * computed(_reciprocal, x, divisor),
        ),
        (
            np.transpose,
            "transpose_of_transpose",
            lambda x, first, second: x.transpose(first).transpose(second),
            lambda x, first, second: x.transpose(computed(_composed, first, second)),
        ),
    ]
    return [Rule(*pair, is_exact=True) for last, *pair in pairs if last is function]  # type: ignore[arg-type]


def _may_match(node: Node) -> bool:
    """A quick look that spares most graphs the engine, and most processes its import."""
    op = node.op
    if not (isinstance(op, Map | Transpose) and is_array(node.result)):
        return False
    if isinstance(op, Transpose) or op.function.function in _INVOLUTIONS:
        source = array_operand(node).node
        return bool(source and type(source.op) is type(op) and (isinstance(op, Transpose) or source.op == op))
    if len(node.operands) != 2 or not any(map(is_constant, node.operands)):
        return False
    function = op.function.function
    return (function is np.divide and _has_exact_reciprocal(*node.operands)) or any(
        function is ufunc and _is_neutral(x, constant, neutral)
        for _, ufunc, neutral in _NEUTRAL_OPERANDS
        for x, constant in (node.operands, node.operands[::-1])
    )


def simplify_algebra(graph: Graph) -> list[Rewrite]:
    candidates = list(filter(_may_match, nodes(graph.body)))
    if not candidates:
        return []
    from sot.passes.rewriting import Rewriter

    inner = (each.node for node in candidates for each in node.operands if is_array(each) and each.node)
    involved = dict.fromkeys([*candidates, *(each for each in inner if len(each.operands) == 1)])
    operations = list(filter(None, map(Operation.of, involved)))
    functions = dict.fromkeys(each.function for each in operations)
    return Rewriter(graph, (rule for each in functions for rule in _rules_ending_in(each))).run(operations)
