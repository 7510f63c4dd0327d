"""Runs NumPy as if from the user's own line, so that its warnings point there."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from sot import native
from sot.ir.graph import Fault, Location

ERRSTATE_KEYS = {"divide": Fault.DIVIDE, "over": Fault.OVER, "under": Fault.UNDER, "invalid": Fault.INVALID}

# On one line, so that moving its first line moves the call.
_FORWARD = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


def errstate_ignoring(muted: Fault) -> np.errstate:
    modes: dict[str, Any] = {key: "ignore" for key, fault in ERRSTATE_KEYS.items() if fault & muted}
    return np.errstate(**modes)


def caller_at(location: Location, muted: Fault) -> Callable[..., Any]:
    """Returns `call(function, *args, **kwargs)`."""
    code = _FORWARD.replace(co_name=native.CALLER_NAME, co_filename=location.filename, co_firstlineno=location.line)
    call = FunctionType(code, location.namespace)
    return errstate_ignoring(muted)(call) if muted else call
