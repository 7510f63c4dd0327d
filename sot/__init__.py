"""A JIT compiler for unchanged NumPy code."""

import importlib
from typing import TYPE_CHECKING, Any

from sot import passes, prim, psdb, utils
from sot.api import explain, reset, stats, symbolic_translate
from sot.report import Report
from sot.static import InputSpec, ignore_module, not_to_static, set_code_level, set_verbosity, to_static
from sot.utils.errors import BreakGraphError
from sot.utils.unwatched import no_eval_frame

if TYPE_CHECKING:
    from sot import autograd

__all__ = [
    "BreakGraphError",
    "InputSpec",
    "Report",
    "autograd",
    "explain",
    "ignore_module",
    "no_eval_frame",
    "not_to_static",
    "passes",
    "prim",
    "psdb",
    "reset",
    "set_code_level",
    "set_verbosity",
    "stats",
    "symbolic_translate",
    "to_static",
    "utils",
]

utils.settings.warn_of_unknown_names()


def __getattr__(name: str) -> Any:
    if name != "autograd":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("sot.autograd")
