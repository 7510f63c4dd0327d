"""What `run.py` knows about a program."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Program:
    group: str
    function: Callable
    make_arguments: Callable[[np.random.Generator], tuple]
    jax_port: Callable | None = None  # Takes jax.numpy and gives a pure function.
    numba_can_try: bool = True
    tolerance: float = 1e-9
    environment: dict = field(default_factory=dict)


PROGRAMS: dict[str, Program] = {}


def program(group, make_arguments, **options):
    def register(function):
        PROGRAMS[function.__name__] = Program(group, function, make_arguments, **options)
        return function

    return register
