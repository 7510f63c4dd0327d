"""Random programs that reach the same objects, rows and dicts both as arguments and through long containers."""

import random

import numpy as np
import pytest
from harness import check_calls

NUMBERS = [
    "{o}.x", "{o}.y", "{o}.v[0]", "{o}.v.sum()", "{o}.twice", "{r}[0]", "{r}[-1]", "len({r})", "{d}['a']",
    "table.get({i}, 0.5)", "len(table)", "float({o} is {o})", "float({r} is {r})", "total", "float({i} in table)",
]  # fmt: skip
STATEMENTS = [
    "{o}.x = {n}", "{o}.y += {n}", "{o}.v += {n}", "{o}.v = {o}.v", "{o}.v = {o}.v * 0.5", "{o}.shift({n})",
    "{r}[0] = {n}", "{r}.append({n})", "{d}['a'] = {n}", "table[{i}] = {n}", "total = total * 0.5 + {n}",
    "total = total * 0.5 + {n}", "one = {o}", "row = {r}", "items[{i}] = {o}", "rows[{i}] = {r}",
    "one = Item({n})", "row = [{n}, 1.0]", "record = {d}", "log.append({n})", "table.pop({i}, 0)", "id(total)",
]  # fmt: skip
PARTS = {
    "o": ["one", "items[{i}]", "items[{i}]", "each"],
    "r": ["row", "rows[{i}]"],
    "d": ["record", "records[{i}]"],
    "i": ["k", "k // 2", "3", "69 - k"],
    "n": NUMBERS,
}


class Item:
    def __init__(self, x):
        self.x, self.y, self.v = x, 1.0, np.ones(2)

    @property
    def twice(self):
        return 2 * self.x

    def shift(self, amount):
        self.x, self.y = self.y, amount


def expand(template, chance):
    while "{" in template:
        before, _, rest = template.partition("{")
        template = before + chance.choice(PARTS[rest[0]]) + rest[2:]
    return template


def program(chance):
    def block(indent, most):
        lines = [expand(chance.choice(STATEMENTS), chance) for _ in range(chance.randint(1, most))]
        guarded = [
            expand(chance.choice(["{s}", "{s}", "if {n} > 2: {s}"]).replace("{s}", line), chance) for line in lines
        ]
        return "".join(f"{indent}{line}\n" for line in guarded)

    return (
        "def f(items, rows, records, table, one, row, record):\n total, log, k, each = 0.0, [], 5, one\n"
        f"{block(' ', 2)} for k, each in enumerate(items):\n{block('  ', 4)}{block(' ', 2)}"
        " return total, log, one, row, record"
    )


def arguments(is_shared):
    items, rows = [Item(index / 8) for index in range(70)], [[index / 4, 1.0] for index in range(70)]
    records, table = [{"a": index / 2} for index in range(70)], dict.fromkeys(range(0, 70, 3), 1.5)
    own = (items[3], rows[3], records[3]) if is_shared else (Item(0.5), [2.0, 3.0], {"a": 1.0})
    return items, rows, records, table, *own


@pytest.mark.parametrize("seed", range(4, 10))
def test_random_programs(seed):
    source = program(random.Random(seed))
    print(source)
    exec(source, namespace := {"Item": Item})
    calls = [arguments(is_shared=False), arguments(is_shared=True)]
    check_calls(namespace["f"], calls, ulps=64, breaks=None, native=False, backends=["llvm"])
