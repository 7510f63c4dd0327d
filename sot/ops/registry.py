"""Maps NumPy's functions, methods and attributes to the rules that add them to a graph.

A rule takes the builder and then the arguments of what it stands for. Tuples, lists and slices arrive as
themselves, with operands inside. A rule that raises `NotNative`, or whose signature does not fit the call,
leaves the work to NumPy.

A rule is a composite, which `sot.prim` can switch off, unless its module is listed here as one of primitives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sot.utils.errors import BreakGraphError, Reason

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

FUNCTIONS: dict[Any, Rule] = {}
ATTRIBUTES: dict[str, Rule] = {}

_PRIMITIVE_MODULES = frozenset(
    f"sot.ops.{name}"
    for name in (
        "casts",
        "creation",
        "dispatch",
        "indexing",
        "numbers",
        "products",
        "reductions",
        "selection",
        "shapes",
        "ufuncs",
    )
)
# Composites that are defined beside the primitives that they are made of.
_OTHER_COMPOSITES = (np.mean, np.var, np.std, np.linalg.norm, np.dot, np.outer)


class NotNative(BreakGraphError):
    def __init__(self, detail: str) -> None:
        super().__init__(Reason.UNSUPPORTED_OPERATION, detail)


def implements(*functions: Any) -> Callable[[R], R]:
    """A string names a method of arrays."""

    def register(rule: R) -> R:
        for function in functions:
            key = getattr(np.ndarray, function) if isinstance(function, str) else function
            assert key not in FUNCTIONS, f"{function} has two rules"
            FUNCTIONS[key] = rule
        return rule

    return register


def attribute(name: str) -> Callable[[R], R]:
    def register(rule: R) -> R:
        ATTRIBUTES[name] = rule
        return rule

    return register


def is_composite(rule: Rule) -> bool:
    return rule.__module__ not in _PRIMITIVE_MODULES or any(FUNCTIONS.get(each) is rule for each in _OTHER_COMPOSITES)


def find_rule(function: Any) -> Rule | None:
    """The methods of NumPy's scalars share the rules of those of arrays."""
    if getattr(function, "__objclass__", None) is np.generic:
        function = getattr(np.ndarray, function.__name__, None)
    return FUNCTIONS.get(function)
