"""Code that is never traced: the standard library, sot itself, and libraries that do their own heavy lifting."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from types import FunctionType

from sot import native

_LIBRARIES = {
    "sot", "numpy", "scipy", "pandas", "matplotlib", "sklearn", "xarray", "dask", "numba", "llvmlite", "jax", "torch",
    "tensorflow", "sympy", "PIL", "h5py", "tqdm", "rich", "IPython", "_pytest", "hypothesis", "bytecode", "cffi",
}  # fmt: skip
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, "<frozen ")
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE

POLYFILLS = ("sot.executor.polyfills", "sot.autograd.api", "sot.autograd.matrices")
ignored_modules: set[str] = set()
KEEP_IN_PYTHON = "_sot_not_to_static"


def is_skipped(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    package = module.partition(".")[0]
    if module in POLYFILLS:
        return False
    if package in sys.stdlib_module_names and function.__code__.co_filename.startswith(_STANDARD_LIBRARY):
        return True
    is_ignored = any(module == name or module.startswith(name + ".") for name in ignored_modules)
    return (
        package in _LIBRARIES
        or is_ignored
        or function.__code__.co_name == native.CALLER_NAME
        or KEEP_IN_PYTHON in vars(function)
        or bool(function.__code__.co_flags & _SUSPENDS)
    )
