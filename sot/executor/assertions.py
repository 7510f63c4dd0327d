"""The assertions of `np.testing`. The graph checks that one clearly holds, and leaves all other cases to CPython."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot.executor import calls
from sot.executor.handlers import handles
from sot.ir.graph import ALL_FAULTS
from sot.ops import comparisons
from sot.ops.creation import as_array
from sot.utils.errors import unsupported

if TYPE_CHECKING:
    from sot.executor.executor import Executor

_HOME = "numpy.testing._private.utils"  # Named, because importing it takes longer than importing sot.


def _require_close(ex: Executor, actual: Any, desired: Any, rtol: Any, atol: Any) -> None:
    first, second = (as_array(ex.g, calls.export(ex, each)) for each in (actual, desired))
    is_broadcast = first.array.rank != second.array.rank
    if (is_broadcast and second.array.rank) or first.array.dtype.char != "d" or second.array.dtype.char not in "dl":
        raise unsupported("this form of assertion")
    for sizes in zip(first.array.shape, second.array.shape, strict=False):
        ex.g.require_equal(*sizes, "the shapes differ")
    with ex.g.muting(ALL_FAULTS):
        ex.g.check(comparisons.allclose(ex.g, first, second, *calls.export(ex, (rtol, atol))), "an assertion may fail")


@handles(f"{_HOME}.assert_allclose")
def _allclose(
    ex: Executor, actual: Any, desired: Any, rtol: Any = 1e-7, atol: Any = 0, *, err_msg: Any = "", verbose: Any = True
) -> None:
    _require_close(ex, actual, desired, rtol, atol)


@handles(f"{_HOME}.assert_almost_equal", f"{_HOME}.assert_array_almost_equal")
def _almost_equal(ex: Executor, actual: Any, desired: Any, /, decimal: Any = 7, err_msg: Any = "") -> None:
    """NumPy's limit is 1.5 units of the last decimal. Its default for arrays is the looser 6."""
    if type(places := ex.resolve(decimal)) is not int or not 0 <= places < 300:
        raise unsupported("this number of decimals")
    _require_close(ex, actual, desired, 0.0, 1.49 * 10.0**-places)
