"""A JIT compiler for unchanged NumPy code."""

from sot import passes, prim, utils
from sot.api import explain, reset, stats, symbolic_translate
from sot.report import Report
from sot.static import InputSpec, ignore_module, not_to_static, set_code_level, set_verbosity, to_static
from sot.utils.errors import BreakGraphError

__all__ = [
    "BreakGraphError",
    "InputSpec",
    "Report",
    "explain",
    "ignore_module",
    "not_to_static",
    "passes",
    "prim",
    "reset",
    "set_code_level",
    "set_verbosity",
    "stats",
    "symbolic_translate",
    "to_static",
    "utils",
]
