"""Forward mode, reverse mode and differences agree on programs that mix writes, views, branches and loops."""

import random

import numpy as np
import pytest
from differences import check_first_order, values

ARRAYS, NUMBERS = ("a", "b", "c"), ("s", "t")


class Writer:
    def __init__(self, seed):
        self.pick, self.lines, self.loops = random.Random(seed).choice, [], 0

    def index(self, counters):
        return self.pick([*(f"{each} % 6" for each in counters), "0", "3", "-1"])

    def number(self, counters, depth=2):
        array = self.pick(ARRAYS)
        leaves = [
            *NUMBERS,
            f"{array}[{self.index(counters)}]",
            f"{array}.mean()",
            f"({array} @ {self.pick(ARRAYS)}) / 6",
            "0.7",
        ]
        return self.combined(lambda: self.number(counters, depth - 1)) if depth else self.pick(leaves)

    def array(self, counters, part="", depth=2):
        name = self.pick(ARRAYS)
        leaves = (
            [f"{name}[{self.pick(('1:5', ':4', '2:', '4:0:-1', 'FOUR'))}]"]
            if part
            else [name, f"{name}[::-1]", f"np.roll({name}, 1)"]
        )
        if not depth:
            return self.pick(leaves)
        if self.pick((0, 0, 1)):
            return f"np.tanh({self.array(counters, part, depth - 1)} * {self.number(counters, 0)})"
        return self.combined(lambda: self.array(counters, part, depth - 1))

    def combined(self, part):
        return self.pick(["np.tanh({} * {})", "np.sin({} + {})", "np.cos({}) * np.sin({})", "np.tanh({} - {})"]).format(
            part(), part()
        )

    def condition(self, counters):
        return self.pick([f"{self.number(counters, 1)} > 0.41", *(f"{each} % 3 == 1" for each in counters)])

    def simple(self, counters):
        name, other, number = self.pick(ARRAYS), self.pick(ARRAYS), self.pick(NUMBERS)
        update, part = self.pick(("=", "=", "*=", "-=")), self.pick(("1:5", ":4", "2:", "FOUR"))
        return self.pick(
            [
                f"{number} = {self.number(counters)}",
                f"{name} = {self.array(counters)}",
                f"{name} *= {self.array(counters, depth=1)}",
                f"{name}[{self.index(counters)}] {update} {self.number(counters, 1)}",
                f"{name}[{self.index(counters)}] {update} {self.number(counters, 1)}",
                f"{name}[{part}] {update} {self.array(counters, part, 1)}",
                f"{name}[{other} > 0.52] *= {self.number(counters, 1)}",
                f"{name}, {other} = {other}, {name}",
                f"{name} = {other}.copy()",
                f"{name} = {other}",
                f"{name} = {other}[::-1]",
            ]
        )

    def block(self, counters, depth):
        def write(line):
            self.lines.append("    " * depth + line)

        for _ in range(self.pick((1, 2, 3)) + (depth == 1)):
            kind = self.pick(("simple",) * 3 + ("if", "for", "while", "leave")) if depth < 4 else "simple"
            counter, self.loops = f"i{self.loops}", self.loops + 1
            if kind == "simple":
                write(self.simple(counters))
            elif kind == "leave":
                way_out = self.pick(["return a * s, b, t"] + ["break", "continue"] * len(counters))
                write(f"if {self.condition(counters)}: {way_out}")
            elif kind == "if":
                for header in (f"if {self.condition(counters)}:", "else:")[: self.pick((1, 2))]:
                    write(header)
                    self.block(counters, depth + 1)
            else:
                stop = self.pick(("3", "4", *(f"{each} + 1" for each in counters)))
                for line in (
                    [f"for {counter} in range({stop}):"]
                    if kind == "for"
                    else [f"{counter} = 0", f"while {counter} < {stop}:", f"    {counter} += 1"]
                ):
                    write(line)
                self.block([*counters, counter], depth + 1)


def random_program(seed):
    writer = Writer(seed)
    writer.block([], 1)
    source = "\n".join(
        ["def program(a, b, s):", "    c, t = np.full(6, 0.5), 0.25", *writer.lines, "    return a * t, b + c, s"]
    )
    namespace = {"np": np, "FOUR": np.array([5, 0, 2, 0])}
    exec(source, namespace)
    return source, namespace["program"], (values(6, seed=seed), values(6, seed=seed + 1), np.float64(0.6))


@pytest.mark.parametrize("seed", range(18))
def test_both_modes_agree(seed):
    source, function, args = random_program(seed)
    print(source)
    check_first_order(function, *args, backends=["numpy" if seed % 6 else "llvm"])
