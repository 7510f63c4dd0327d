import collections
import dataclasses
import math

import numpy as np
from catalogue import Catalogue, opaque
from harness import check_calls, ramp

case = Catalogue()
LONG = ramp(40)
Sample = collections.namedtuple("Sample", "step value")


@dataclasses.dataclass
class Record:
    step: int
    value: float


@case()
def list_methods(x):
    items = [x, x + 1]
    items.append(2)
    items.extend((3, 4))
    items.insert(0, x[0])
    last = items.pop()
    items.reverse()
    items += [last]
    del items[0]
    return items, items[1:3], items[-1], items + items, [x] * 2, items.copy(), len(items), bool(items)


@case([1.0, ramp(6), "a"])
def input_list_is_changed(items):
    items[0] = items[1] * 2
    items.append(items[0])
    return items.pop(1)


@case()
def unpacking(x):
    a, (b, c), *rest = x[0], x[1:3], 1, 2, 3
    *front, last = rest
    return a, b, c, front, last, (*front, *x[:2]), [*rest, a], {**{"a": a}, "b": b}  # noqa: PIE800


@case()
def unpacking_too_many(x):
    x += 1
    a, b = x
    return a, b


@case({"w": ramp(6), "k": 2, 3: None})
def dict_methods(table):
    table["v"] = table["w"] * table.get("k", 1) + table.get("absent", 0)
    table.setdefault("log", []).append(1)
    table.update(z=1)
    copy = dict(table, extra=2)
    copy.pop("k")
    return copy, list(table), "v" in table, "q" not in table.keys(), len(table), [*table.values()]  # noqa: SIM118


@case({"a": 1.0, "b": 2.0, "c": 3.0}, ramp(6))
def keys_leave_an_input_dict(table, x):
    del table["c"]
    return x * table.pop("a") + table.pop("absent", 0), list(table)


@case({"a": 1.0, "b": 2.0}, ramp(6), breaks=None)
def key_is_put_back(table, x):
    table["a"] = table.pop("a") * x


@case({"a": 1.0}, ramp(6))
def missing_key(table, x):
    table["b"] = x + 1
    return table["c"]


@case({1: "int"}, ramp(6))
def equal_keys(table, x):
    table[True] = x + 1
    return {0.0: 1, False: 2, (1, "a"): 3}, table[1.0]  # noqa: F601


@case({"W0": ramp(6), "W1": ramp(6) + 1, "b0": 1.0, "b1": 2.0}, ramp(6))
def computed_keys(parameters, x):
    cache = {}
    for layer in range(2):
        x = x * parameters[f"W{layer}"] + parameters["b" + str(layer)]
        cache["A%d" % layer] = x  # noqa: UP031
    return cache


@case("b", ramp(6))
def sets(name, x):
    seen = {1, 2}
    seen.add(name)
    return x + 1, name in {"a", "b"}, 2 in seen, len(seen), {k % 2 for k in (0, 1, 2)}, x[0] in {1.0, -8.0}


@case(3, ramp(6))
def membership(k, x):
    return k in (1, 3), x[0] in [x[1], x[0]], k in range(len(x)), (1, k) == (1, 3), [x[0]] != [x[1]], x.shape == (6,)


@case(float("nan"), ramp(6))
def nan_is_in_its_container(nan, x):
    return x + 1, nan in [nan], (nan,) == (nan,)


@case("Relu, Tanh", ramp(6))
def strings(names, x):
    first, second = names.lower().split(", ")
    return x + 1, first + second, first.startswith("re"), "-".join([first, second]), names[0], len(names), "u" in names


@case(2.5, ramp(6))
def formatting(t, x):
    label = f"t={t:.2f} {x[0]!r:>24} {x.shape} {len(x):03d}"
    return label, "%.1f and %s" % (t, x[1]), "{} {:e}".format(t, x.sum()), str(t) + "s", format(t, "g")  # noqa: UP031, UP032


@case(float("nan"), ramp(6), breaks=None)
def formatting_fails_in_its_place(t, x):
    x += 1
    label = "%d" % t  # noqa: UP031
    x += 1
    return label


@case(breaks=None)
def formatting_an_array(x):
    label = f"{x}"
    x += 1
    return label, bool(f"{x[0]:.0f}"[:0])


@case()
def text_on_one_path(x):
    return f"low {x[0]}" if x[0] > 0 else f"{x[1]:.1f}" + str(int(x[2]))


@case()
def comprehensions(x):
    k = 2
    return (
        [x * i + k for i in range(3)],
        {i: x[i] for i in (0, 1)},
        [(i, j) for i in range(3) for j in range(i) if j],
        k,
    )


@case(LONG)
def long_comprehensions(x):
    return np.array([v * 2 for v in x if v > 0]), sum([v for v in x]), len([i for i in range(len(x))])  # noqa: C416


@case(LONG)
def generator_expressions(x):
    return (
        sum(v * v for v in x),
        max(abs(v) for v in x),
        any(v > 10 for v in x),
        all(v > -5 for v in x),
        tuple(x[i] for i in range(3)),
        math.prod(v for v in x[:3]),
        min((v for v in x if v > 100), default=None),
        list(v for v in x if v > 8),  # noqa: C400
    )


@case()
def iteration_builtins(x):
    pairs = [i * a * b for i, (a, b) in enumerate(zip(x[:2], reversed([1, 2]), strict=True), 1)]
    return pairs, list(map(abs, x[:2])), list(filter(None, (0, 1))), dict(zip("ab", x, strict=False)), sorted([3, 1])


@case(breaks=None)
def strict_zip_of_unequal_lengths(x):
    for a, b in zip(x, x[2:], strict=True):
        x[0] += a * b


@case(Record(0, 0.0), ramp(6), breaks=None)
def iterators_over_new_containers(holder, x):
    holder.step, holder.value = reversed([x + 1, 2]), enumerate({"a": 1})
    opaque()
    holder.step, holder.value = list(holder.step), list(holder.value)


@case()
def repeated_list_shares_its_rows(x):
    row = [x[0]]
    rows = [row] * np.int64(2)
    row.append(1)
    return rows


@case()
def array_literal(x):
    return np.array([[x[0], -x[1]], [1, x[2] * 2]])


@case(LONG)
def growing_lists(x):
    scalars, rows = [], [x[:3]]
    for value in x:
        scalars.append(value * 2)
        rows.append(rows[-1] + value)
    return np.array(scalars), np.stack(rows), sum(scalars), len(rows), scalars[-1], max(scalars), scalars[2:4]


@case(LONG)
def history_of_tuples(x):
    history = [(0, x[0])]
    for step, value in enumerate(x):
        history.append((step, value + history[-1][1]))
    return np.array(history), history


@case(LONG)
def history_of_records(x):
    dicts, named, objects, lists, lines = [{"step": -1}], [], [], [], []
    for step, value in enumerate(x):
        entry = {"step": step, "value": value, "pair": [value, 1]}
        dicts.append(entry)
        named.append(Sample(step, value))
        objects.append(Record(step, value))
        lists.append([step, value])
        lines.append(f"{step}: {value:.1f}")
    return dicts, named, objects, lists, lines


@case(LONG, ulps=4)
def history_of_lists_becomes_an_array(x):
    rows = []
    for step, value in enumerate(x):
        rows.append([step, value])
    return np.array(rows) * 2


@case(LONG, [])
def appended_record_is_changed_later(x, history):
    for value in x:
        entry = {"value": value}
        history.append(entry)
        entry["twice"] = value * 2


@case(LONG, [])
def one_record_is_appended_twice(x, history):
    for value in x:
        entry = [value]
        history.append((entry, entry))


@case(LONG, [])
def carried_record_is_appended(x, history):
    record = Record(0, x[0])
    for value in x:
        record = Record(record.step + 1, record.value + value)
        if value > 0:
            history.append(record)
        record.value += 1
    return record


@case(LONG, [], breaks=None)
def appended_record_refers_to_itself(x, history):
    for value in x[:3]:
        entry = {"value": value}
        entry["self"] = [entry]
        history.append(entry)


@case(ramp(6), [0.0, 0.0], [], breaks=None)
def appended_input_list_is_changed_later(x, row, rows):
    rows.append(row)
    row[0] = x[0]
    return np.array(rows)


@case(LONG)
def appended_array_is_changed_later(x):
    rows, row = [], np.zeros(2)
    for value in x:
        rows.append(row)
        row += value
    return np.stack(rows), rows, row


@case(LONG, [1.0])
def lists_are_extended(x, out):
    made = []
    for value in x:
        made.extend([value, -value])
    out.extend(made)
    out += made
    return np.array(made)


@case(LONG)
def list_as_a_table(x):
    table = [0.0] * len(x)
    for i in range(1, len(x)):
        table[i] = table[i - 1] + float(x[i])
    return table


@case(LONG, breaks=None)
def list_as_a_queue(x):
    window, total = [], 0.0
    for value in x:
        window.append(value)
        if len(window) > 3:
            total += window.pop(0)
    return total, window


@case(collections.defaultdict(float), collections.deque(maxlen=2), ramp(6), breaks=None)
def other_collections(totals, recent, x):
    for value in x + 1:
        totals["sum"] += value
        recent.append(value)
    return list(recent)


@case(LONG, breaks=None)
def keys_come_and_go(x):
    table = {"count": 0}
    for value in x:
        if value > 0:
            table["count"] += 1
            table["last"] = value
        else:
            table.pop("last", None)
    return table


@case(LONG, breaks=None)
def record_is_shared_by_many_entries(x):
    history, entry = [], {"value": 0.0}
    for value in x:
        if value > 5:
            history.append(entry)
        entry["value"] = value
    return history, entry


@case({}, LONG)
def keys_keep_their_order(table, x):
    for value in x:
        table["positive" if value > 0 else "negative"] = value


@case({}, LONG)
def keys_are_first_set_in_a_loop(table, x):
    for value in x:
        table["a"], table["b"] = value, -value


@case(breaks=None)
def kept_iterator_remembers_the_length(x):
    items = [x + 1, 2]
    backwards = reversed(items)
    items.append(3)
    return list(backwards), type(reversed(items)), type(reversed(range(2)))


@case(breaks=None)
def kept_iterator_sees_the_dict_grow(x):
    table = {"a": x + 1}
    numbered = enumerate(table)
    table["b"] = 3
    return list(numbered)


@case(tuple(map(float, range(100))), np.int64(7), ramp(6))
def long_tuple(numbers, index, x):
    return x * numbers[3] + numbers[index], len(numbers)


@case([Record(i, ramp(6)) for i in range(20)], ramp(6))
def many_objects(layers, x):
    for layer in layers:
        x = x * 0.5 + layer.value
    return x


@case([ramp(3)] * 20)
def long_list_of_one_array(arrays):
    for array in arrays:
        array += arrays[0]
    return arrays[3] * 2


@case()
def joined_text(x):
    return ", ".join(f"{value:.1f}" for value in x[:3]), "".join(["a"])


@case(ramp(6), np.int64(0))
def alternatives_that_were_not_chosen(x, k):
    step = int(k)
    kept = {"span": range(0, 9, step), "label": f"{x[0]:.1f}" if x[1] > 0 else step} if step else None
    return x + 1, kept


@case({}, {}, ramp(6), breaks=None)
def paths_add_keys_in_opposite_orders(first, second, x):
    for table, value in ((first, x[0]), (second, x[2])):
        if value > 0:
            table["a"], table["b"] = 1, 2
        else:
            table["b"], table["a"] = 2, 1


test_matches_python = case.as_test()


def test_input_containers_change_between_calls():
    def weigh(weights, options, x):
        for weight in weights:
            x = x * weight
        for value in options.values():
            x = x + value
        return x * options.get("gain", 1)

    x = ramp(6)
    lists = ([1.0], [1.0, 2.0], [2, 3.0], [], [1.5] * 30, (2.0, 3.0))
    dicts = ({}, {"a": 1.0}, {"gain": 2.0}, {"gain": 2.0, "a": 1e17}, {"a": 1e17, "gain": 2.0}, {"gain": x})
    check_calls(weigh, [(*pair, x) for pair in zip(lists, dicts, strict=True)], breaks=None)


def test_aliased_containers():
    def move(source, target, x):
        target[0] = x + 1
        return source[0]

    for first, second in (([1.0], [2.0]), ({0: 1.0}, {0: 2.0})):
        check_calls(move, [(first, second, ramp(6)), (first, first, ramp(6))])


def test_classes_of_one_name_are_different_keys():
    first, second = (type("Key", (), {}) for _ in range(2))
    check_calls(lambda table, x: x * table[first] + table[second], [({first: 1.0, second: 2.0}, ramp(6))])
