"""Checked by mypy, not run. Each ignored error must be there, or the comment is reported as unused."""

from typing import assert_type

import sot


def scale(x: float, *, times: int = 2) -> float:
    return x * times


assert_type(sot.symbolic_translate(scale)(1.0, times=3), float)
assert_type(sot.symbolic_translate(backend="numpy")(scale)(1.0), float)
assert_type(sot.to_static(scale)(1.0), float)
assert_type(sot.to_static(backend="numpy")(scale).code, str)
sot.symbolic_translate(scale)("one")  # type: ignore[arg-type]
sot.to_static(scale)(1.0, 3)  # type: ignore[call-arg]
