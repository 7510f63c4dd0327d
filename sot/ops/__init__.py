"""NumPy's functions as graph ops: primitives, composites of them, and calls that NumPy runs itself."""

from sot.ops import composites, shapes

__all__ = ["composites", "shapes"]
