"""Random loops over rows, columns and elements, some with independent iterations and some without."""

import random

import numpy as np
import pytest
from eagerly import eagerly
from harness import check_calls, ramp

SIZE = 11
MATRICES, VECTORS = "ABC", "uvw"


class Writer:
    def __init__(self, seed):
        self.pick = (generator := random.Random(seed)).choice
        self.is_orderly = seed % 2  # It mostly writes what it does not read.
        self.count, self.indices, self.temporaries = generator.randint, [], {0: [], 1: [], 2: []}

    def index(self):
        names = [each + offset for each in self.indices for offset in ["", "", "", "", " + 1", " - 1"]]
        return self.pick([*names, *names, "2", *[f"n - 1 - {each}" for each in self.indices]])

    def span(self):
        return self.pick([*["1:-1"] * 8, "2:", ":-2", "-2:0:-1"])

    def place(self, rank, is_target=False):
        choices = slice(None) if not self.is_orderly else slice(2, 3) if is_target else slice(2)
        matrix, vector = self.pick(MATRICES[choices]), self.pick(VECTORS[choices])
        return self.pick(
            {
                0: [f"{matrix}[{self.index()}, {self.index()}]", f"{vector}[{self.index()}]"],
                1: [f"{matrix}[{self.index()}, {self.span()}]", f"{matrix}[{self.span()}, {self.index()}]"]
                + [f"{vector}[{self.span()}]"] * (2 - bool(self.indices)),
                2: [*[f"{matrix}[{self.span()}, {self.span()}]"] * 4, f"{matrix}.T[1:-1, 1:-1]"],
            }[rank]
        )

    def value(self, rank, depth=2):
        if not depth:
            return self.pick([self.place(rank), *self.temporaries[rank][-2:]])
        same, other = self.value(rank, depth - 1), self.value(self.count(0, rank), depth - 1)
        forms = [same, f"({same} + {other})", f"({same} - {other} * 0.5)", f"np.maximum({same}, {other})"]
        forms += [f"({same} / {self.place(0)})", *[f"({same} + {each})" for each in self.indices]]
        if rank < 2 and depth == 2:
            wider, axis = self.value(rank + 1, 1), self.count(0, rank)
            forms += [f"{wider}.sum({axis})", f"{wider}.max({axis})", f"({wider} @ {self.place(1)} / 16)"]
        if rank == 2:
            forms += [f"({same} - {self.value(1, depth - 1)}[:, None])"]
        return self.pick(forms)

    def statement(self):
        kind, rank = self.count(0, 9), self.count(0, 2 - bool(self.indices) * self.count(0, 1))
        if kind < 3 and len(self.indices) < 2:
            return self.loop()
        if kind == 3 and self.indices:
            return [f"if {self.place(0)} > 3:", f"    {self.place(0, True)} = v[picks[{self.indices[-1]}]]"]
        if kind == 4 and len(self.indices) == 1:
            return self.accumulation()
        if kind < 6:
            value, name = self.value(rank), f"t{self.count(0, 10**6)}"
            self.temporaries[rank].append(name)
            return [f"{name} = {value} * 0.25"]
        return [f"{self.place(rank, True)} {self.pick(['=', '+=', '-='])} {self.value(rank)} * 0.25"]

    def accumulation(self):
        self.indices.append("k")
        step = self.pick([f"s = s * 0.5 + {self.value(0, 1)}", f"s, r = r + {self.place(0)}, s"])
        self.indices.pop()
        return ["s, r = 0.0, u[0]", "for k in range(1, n - 1):", f"    {step}", f"{self.place(0, True)} = s - r"]

    def loop(self):
        outer = {rank: list(names) for rank, names in self.temporaries.items()}
        bounds = self.pick(["1, n - 1", "1, n - 1", "n - 2, 0, -1", *[f"1, {each}" for each in self.indices]])
        self.indices.append(name := "ij"[len(self.indices)])
        body = [f"    {line}" for _ in range(self.count(1, 2)) for line in self.statement()]
        self.indices.pop()
        self.temporaries = outer
        return [f"for {name} in range({bounds}):", *body]

    def function(self):
        lines = ["n = len(u)", self.pick(["C = np.zeros_like(A)", "w = w * 2", "pass"])]
        lines += [line for _ in range(self.count(2, 4)) for line in self.statement()]
        kept = [name for names in self.temporaries.values() for name in names[-1:]]
        return "\n    ".join(["def program(A, B, C, u, v, w, picks):", *lines, f"return C, w, {', '.join(kept)}"])


def arguments(size, highest_pick):
    matrices = [ramp(size, size) + 0.5, ramp(size, size)[::-1] * 0.5, ramp(size, size).T - 0.25]
    return *matrices, ramp(size), ramp(size) + 0.5, ramp(size) - 0.5, np.arange(size) * 3 % (highest_pick + 1)


@pytest.mark.parametrize("seed", range(40))
def test_random_loops(seed):
    source, namespace = Writer(seed).function(), {"np": np}
    print(source)
    exec(source, namespace)
    first, _, *others = arguments(SIZE, 4)
    calls = [arguments(SIZE, 4), arguments(SIZE + 6, SIZE + 6), arguments(4, 2), (first, first[::-1], *others)]
    with eagerly():
        check_calls(namespace["program"], calls, ulps=10**6, breaks=None, backends=["llvm"])
