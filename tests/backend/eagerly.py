"""Makes the loop optimisations, which are meant for large arrays, take whatever they can."""

import contextlib
from unittest import mock

from sot.backends.llvm import bands, parallel, tasks, vectorising

THRESHOLDS = {
    bands: {
        "LARGE": 0,
        "_TILE": 256,
        "SHORTEST_AXIS": 1,
        "WORTH_A_TASK": 0,
        "_SHORTEST_RUN": 0,
        "_FEWEST_ELEMENTS": 0,
        "_FEWEST_ROWS_SUMMED": 2,
    },
    parallel: {"WORTH_A_TASK": 0, "_FEWEST_TRIPS": 0},
    tasks: {"_SAVED_IN_A_NANOSECOND": 10**9},
    vectorising: {"_FEWEST_TRIPS": 0},
}


@contextlib.contextmanager
def eagerly():
    with contextlib.ExitStack() as stack:
        for module, values in THRESHOLDS.items():
            stack.enter_context(mock.patch.multiple(module, **values))
        stack.enter_context(mock.patch.object(vectorising._Vectoriser, "is_worthwhile", lambda self: True))
        yield
