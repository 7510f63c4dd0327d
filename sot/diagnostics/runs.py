"""Follows arrays from graph to graph within one step, for the info collector."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from sot import native
from sot.diagnostics.journal import LABELS, Label
from sot.utils.info_collector import InfoCollector, InfoType, NewSymbolHitRateInfo, SubGraphInfo, SubGraphRelationInfo
from sot.utils.settings import selected_info

_DEEPEST = 8
_LONGEST = 64  # Longer containers are not searched.


def _arrays_in(value: Any, depth: int = 0) -> Iterator[np.ndarray[Any, Any]]:
    if type(value) is np.ndarray:
        yield value
    elif depth < _DEEPEST:
        is_short = type(value) in (tuple, list) and len(value) <= _LONGEST
        for part in value.slots() if type(value) is native.Continuation else value if is_short else ():
            yield from _arrays_in(part, depth + 1)


class Runs:
    def __init__(self) -> None:
        self._counts: Counter[Label] = Counter()
        self._makers: dict[int, tuple[weakref.ref[Any], str]] = {}  # By the id of each array that is still alive.
        self._edges: dict[tuple[str | None, str, str], str] = {}
        self._hits = self._inputs = 0

    def add(self, program: native.Program, registers: list[Any], outcome: Any) -> None:
        if not (label := LABELS.get(id(program))):
            return
        for register, name in label.arrays.items():
            array = registers[register]
            maker = self._makers.get(id(array), (None, None))[1]
            self._edges.setdefault((maker, label.name, name), f"{name}: {array.dtype}{list(array.shape)}")
            self._inputs += bool(self._counts)
            self._hits += maker is not None
        self._counts[label] += 1
        given, makers = set(map(id, registers)), self._makers
        for array in _arrays_in(outcome):
            if (key := id(array)) not in given:
                makers[key] = weakref.ref(array, lambda _, key=key: makers.pop(key, None)), label.name  # type: ignore[misc]

    def report(self) -> None:
        collector, has_details = InfoCollector(), "details" in selected_info().get("subgraph_info", ())
        for label, count in self._counts.items():
            collector.attach(SubGraphInfo, label.text * has_details, label.op_count, label.name, count)
        if any(label.is_new for label in self._counts):
            for (maker, user, _), array in self._edges.items():
                collector.attach(SubGraphRelationInfo, maker, user, array)
        for label in self._counts:
            label.is_new = False
        collector.attach(NewSymbolHitRateInfo, self._hits, self._inputs)
        collector.print_report(InfoType.STEP_INFO)
        self._makers.clear()
