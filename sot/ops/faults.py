"""Runs NumPy as if from the user's own line, so that its warnings point there."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from keyword import iskeyword
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from sot import native
from sot.ir.graph import Fault, Location

ERRSTATE_KEYS = {"divide": Fault.DIVIDE, "over": Fault.OVER, "under": Fault.UNDER, "invalid": Fault.INVALID}


def _keyword_argument(key: str, name: str) -> str:
    return f"{key}={name}" if key.isascii() and key.isidentifier() and not iskeyword(key) else f"**{{{key!r}: {name}}}"


@cache
def _forwarding_code(count: int | None, keywords: tuple[str, ...]) -> CodeType:
    """On one line, so that moving its first line moves the call."""
    names = ["*args", "**kwargs"] if count is None else [f"_{index}" for index in range(count)]
    split = len(names) - len(keywords)
    passed = [*names[:split], *map(_keyword_argument, keywords, names[split:])]
    code: CodeType = eval(f"lambda function, /, {', '.join(names)}: function({', '.join(passed)})").__code__
    return code


def errstate_ignoring(muted: Fault) -> np.errstate:
    modes: dict[str, Any] = {key: "ignore" for key, fault in ERRSTATE_KEYS.items() if fault & muted}
    return np.errstate(**modes)


def caller_at(
    location: Location, muted: Fault, count: int | None = None, keywords: tuple[str, ...] = ()
) -> Callable[..., Any]:
    """Returns `call(function, *args, **kwargs)`. A quicker one takes `count` arguments, the last for the `keywords`."""
    code = _forwarding_code(count, keywords).replace(
        co_name=native.CALLER_NAME, co_filename=location.filename, co_firstlineno=location.line
    )
    call = FunctionType(code, location.namespace)
    return errstate_ignoring(muted)(call) if muted else call
