"""The programs that `run.py` times. Beside the kernels, each module is a whole program in the style of real code: its
`main` gets the decorator, and its `make_arguments` gives a small or a large input."""

import importlib
from functools import partial

from . import kernels
from .registry import PROGRAMS, Program

__all__ = ["PROGRAMS", "kernels"]

APPLICATIONS = (
    "tracking", "optimiser", "shallow_water", "waveguide", "irradiance", "neurons",
    "molecules", "decoding", "orbits", "transformer", "convolution", "mixture",
)  # fmt: skip

for name in APPLICATIONS:
    module = importlib.import_module(f"{__name__}.{name}")
    for size in ("small", "large"):
        PROGRAMS[f"{name}_{size}"] = Program(
            "applications",
            module.main,
            partial(module.make_arguments, large=size == "large"),
            numba_can_try=False,
            tolerance=getattr(module, "TOLERANCE", Program.tolerance),
        )
