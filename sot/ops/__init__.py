"""NumPy's functions as graph ops: primitives, composites of them, and calls that NumPy runs itself."""

from sot.ops import (
    binning,
    comparisons,
    composites,
    contractions,
    joining,
    linalg,
    matrices,
    rearranging,
    scans,
    searching,
    selection,
    shapes,
    splitting,
)

__all__ = [
    "binning",
    "comparisons",
    "composites",
    "contractions",
    "joining",
    "linalg",
    "matrices",
    "rearranging",
    "scans",
    "searching",
    "selection",
    "shapes",
    "splitting",
]
