"""Collects small programs, so that one parametrised test runs each against plain Python."""

import pytest
from harness import check, ramp


class Catalogue:
    def __init__(self):
        self.entries = []

    def __call__(self, *args, **options):
        """Registers a function with its arguments, by default one array, and options for `check`."""

        def register(function):
            self.entries.append(pytest.param(function, args or (ramp(6),), options, id=function.__name__))
            return function

        return register

    def as_test(self):
        @pytest.mark.parametrize(("function", "args", "options"), self.entries)
        def test(function, args, options):
            check(function, *args, **options)

        return test


def opaque(value=None):
    """Always a graph break."""
    return [value].__getitem__(0)


opaque._sot_not_to_static = True
