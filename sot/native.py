"""The C half of sot. `native.pyi` lists what the extension adds to this module."""

import enum
import sys

from sot._native import lib


class Unbound(enum.Enum):
    UNBOUND = enum.auto()

    def __repr__(self) -> str:
        return "<unbound>"


UNBOUND = Unbound.UNBOUND

if lib.sot_fill_module(id(sys.modules[__name__])):
    raise ImportError("sot's C extension could not start; reinstall numpy-sot for this Python and NumPy")
