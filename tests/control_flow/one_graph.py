"""Checks that a function's control flow is captured whole."""

from harness import check_calls, counting, observe

import sot


def check_one_graph(function, *calls, **options):
    """Each call agrees with CPython, and unless it raises it is a single run of a single graph."""
    check_calls(function, calls, **options)
    translated = sot.symbolic_translate(function)
    for args in calls:
        with counting() as growth:
            error = observe(translated, args, {}).error
        assert growth.breaks == growth.fallbacks == 0, growth
        assert error or growth.native_runs == 1, growth
