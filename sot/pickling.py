"""Sends translated functions to other processes. Compiled code stays behind.

A function travels by name if the receiver can import it. Otherwise its plain function travels, in whatever way the
pickler has for that, and is translated on arrival.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

_ALIAS = "__sot_alias__"
_MAIN_MODULES = ("__main__", "__mp_main__")


def _named(module: Any, qualname: Any) -> Any:
    """What pickle would find under this name."""
    parts = qualname.split(".") if isinstance(qualname, str) else [""]
    return functools.reduce(lambda owner, name: getattr(owner, name, None), parts, sys.modules.get(module))


def is_importable(thing: Any) -> bool:
    return _named(getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)) is thing


def add_alias(translated: Any, target: Any) -> None:
    """Gives the plain function of a script a name of its own, since the translated one takes its name.

    `pickle` then sends that name, and cloudpickle, whose receivers do not run the script, sends the code.
    """
    vars(translated).pop(_ALIAS, None)
    if isinstance(target, FunctionType) and target.__module__ in _MAIN_MODULES:
        alias = FunctionType(target.__code__, target.__globals__, closure=target.__closure__)
        alias.__module__, alias.__qualname__ = target.__module__, f"{target.__qualname__}.{_ALIAS}"
        setattr(translated, _ALIAS, alias)


def reduce(translated: Any, target: Any, translate: Callable[..., Any], *options: Any) -> Any:
    """For `__reduce__`. The receiver may have to call `translate(target, *options)`."""
    if is_importable(translated):
        alias = getattr(translated, _ALIAS, None)
        if alias is None:
            return translated.__qualname__
        for name in ("__code__", "__name__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__"):
            setattr(alias, name, getattr(target, name))
        target = alias
    # In a cycle, the plain function has no names yet when it is translated.
    kept = {name: value for name, value in vars(translated).items() if not name.startswith("_")}
    kept |= {name: getattr(translated, name) for name in ("__qualname__", "__doc__") if hasattr(translated, name)}
    return _arrive, (target, translate, *options), kept


def _arrive(target: Any, translate: Callable[..., Any], *options: Any) -> Any:
    if isinstance(target, FunctionType) and target.__qualname__.endswith(_ALIAS):
        qualname = target.__qualname__.rpartition(".")[0]
        if is_importable(target):
            return _named(target.__module__, qualname)
        target.__qualname__ = qualname
    return translate(target, *options)
