"""Maps NumPy's functions, methods and attributes to the rules that add them to a graph.

A rule takes the builder and then the arguments of what it stands for. Tuples, lists and slices arrive as
themselves, with operands inside. A rule that raises `NotNative`, or whose signature does not fit the call,
leaves the work to NumPy.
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
