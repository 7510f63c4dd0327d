"""Calls that the frame hook does not look into."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from sot import native

P = ParamSpec("P")
R = TypeVar("R")


def no_eval_frame(fn: Callable[P, R]) -> Callable[P, R]:
    """CPython runs `fn`, and everything that it calls but for functions that are decorated themselves."""
    if not callable(fn):
        raise TypeError(f"no_eval_frame takes a function, not {fn!r}")

    @functools.wraps(fn)
    def unwatched(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = native.call_watched(None, fn, args, kwargs)
        return result

    return unwatched
