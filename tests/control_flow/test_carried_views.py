"""Views that pass from one iteration to the next keep their overlap and their identity."""

import numpy as np
from harness import ramp
from one_graph import check_one_graph


def test_assignment_from_a_carried_view_of_the_target():
    def shift(a, b):
        first, second = a, b
        for _ in range(3):
            b[1:] = first[::-1][:-1]
            first, second = second, first

    check_one_graph(shift, *((a, a[::-1]) for a in (ramp(5), ramp(40))))


def test_views_from_different_iterations_are_different_objects():
    def last_two(table, n):
        old = new = table[0]
        for _ in range(n):
            old, new = new, table[1]
        return old, new

    check_one_graph(last_two, *((ramp(3, 3), n) for n in (3, 0, 1, 2)))


def test_element_that_an_overlapping_argument_overwrites():
    def accumulate(a, b):
        for _ in range(4):
            a[-1] += 1
            b -= 3

    shared = ramp(5)
    check_one_graph(accumulate, (ramp(5), ramp(5)[::-1]), (shared, shared[::-1]))


def test_a_view_is_one_object_wherever_it_is_kept():
    def collect(table, n):
        rows, pairs, before = [], [], table[0]
        for i in range(n):
            row = table[i % 3]
            rows.append(row)
            pairs.append((before, row))
            before = row
        return rows, pairs, before

    check_one_graph(collect, *((ramp(3, 3), n) for n in (100, 0, 1, 300)))


def test_a_view_keeps_its_identity_while_others_die():
    def slide(table, n):
        first = table[1:]
        kept, window = [], [table]
        for i in range(n):
            if i == 0:
                kept.append(first)
            window.append(table[i % 3])
            del window[0]
        return kept, window, first

    check_one_graph(slide, *((ramp(3, 3), n) for n in (1000, 70)))


def test_a_view_that_a_library_call_hands_back():
    def unchanged(table):
        row = table[1]
        return row, np.real_if_close(row)

    check_one_graph(unchanged, (ramp(3, 3),))
