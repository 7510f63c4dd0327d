"""The table of library functions that the executor carries out itself.

A handler takes the executor, and then has the signature of what it stands for.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, TypeVar

H = TypeVar("H", bound=Callable[..., Any])

HANDLERS: dict[Any, Callable[..., Any]] = {}
NUMPY_HELPER = "numpy._*"  # Its entry makes the handler for any of the private Python functions of NumPy.
signature = cache(inspect.signature)


def handles(*functions: Any) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def find(function: Any) -> Callable[..., Any] | None:
    """A code object in the table stands for all the functions that share it, and a string for the one of that name."""
    if type(function) is not FunctionType or function in HANDLERS:
        return HANDLERS.get(function)
    body = inspect.unwrap(function, stop=lambda each: type(vars(each).get("__wrapped__")) is not FunctionType)
    code, module = body.__code__, str(body.__globals__.get("__name__"))
    known = HANDLERS.get(function.__code__) or HANDLERS.get(f"{module}.{code.co_qualname}")
    is_helper = module.startswith("numpy.") and code.co_qualname.startswith(("_", "normalize_axis_tuple"))
    return known or (HANDLERS[NUMPY_HELPER](function) if is_helper else None)
