"""The reports that SOT_COLLECT_INFO selects. Some are printed after each step, and the others at exit."""

from __future__ import annotations

import atexit
import base64
import enum
import json
import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

from sot.utils.reasons import BreakGraphReasonBase, Reason
from sot.utils.settings import ENV_CE_DEBUG_MODE, ENV_SERIALIZE_INFO, selected_info
from sot.utils.wording import counted


class InfoType(enum.Enum):
    STEP_INFO = enum.auto()
    E2E_INFO = enum.auto()


def _records_in(text: str) -> list[str]:
    if not isinstance(text, str):
        raise TypeError(f"<sot> records are read from a str, not from {type(text).__name__}")
    parts = [each.partition("</sot>") for each in text.split("<sot>")[1:]]
    if unclosed := [record for record, end, _ in parts if not end]:
        raise ValueError(f"a <sot> record is cut off before its </sot>: {unclosed[0][:60]!r}")
    return [record for record, *_ in parts]


def _decode(record: str) -> dict[str, list[Any]]:
    """What a record holds, by key. Keys that sot does not know hold nothing."""
    known = {cls.SHORT_NAME: cls for cls in _CLASSES}
    try:
        data = json.loads(base64.b64decode("".join(record.split()), validate=True))
        return {key: known[key].from_json(part) if key in known else [] for key, part in data.items()}
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"this is not a <sot> record ({type(error).__name__}: {error}): {record[:60]!r}") from None


@dataclass
class InfoBase:
    SHORT_NAME: ClassVar[str]
    TYPE: ClassVar[InfoType]

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        raise NotImplementedError

    @classmethod
    def to_json(cls, history: Sequence[Self]) -> Any:
        return [asdict(each) for each in history]

    @classmethod
    def from_json(cls, data: Any) -> list[Self]:
        return [cls(**each) for each in data]

    @classmethod
    def json_report(cls, history: Sequence[Self]) -> str:
        text = json.dumps({cls.SHORT_NAME: cls.to_json(history)})
        return f"<sot>{base64.b64encode(text.encode()).decode()}</sot>"

    @classmethod
    def restore_from_string(cls, text: str) -> list[Self]:
        """Undoes `json_report`, for this class's records in a text. The tags of a lone record may be left off."""
        found = [_decode(record) for record in _records_in(text) or [text]]
        if not any(cls.SHORT_NAME in each for each in found):
            keys = dict.fromkeys(key for each in found for key in each)
            raise ValueError(f"the text holds {', '.join(keys) or 'nothing'}, not {cls.SHORT_NAME}")
        return [info for each in found for info in each.get(cls.SHORT_NAME, ())]


@dataclass
class CompileCountInfo(InfoBase):
    SHORT_NAME, TYPE = "compile_count", InfoType.E2E_INFO
    function: str
    filename: str
    lineno: int

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        counts = Counter(f"{each.function} ({each.filename}:{each.lineno})" for each in history)
        return "\n".join(f"{count:4}  {place}" for place, count in counts.most_common())


@dataclass
class RecompileReasonInfo(CompileCountInfo):
    SHORT_NAME = "recompile_reason"
    reason: str
    hint: str

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        lines = []
        for place in dict.fromkeys((each.function, each.filename, each.lineno) for each in history):
            own = [each for each in history if (each.function, each.filename, each.lineno) == place]
            lines.append("{} ({}:{}): ".format(*place) + counted(len(own), "recompilation"))
            lines += [f"{count:4}  {reason}" for reason, count in Counter(each.reason for each in own).most_common()]
            lines += [f"      hint: {hint}" for hint in dict.fromkeys(each.hint for each in own)]
        return "\n".join(lines)


@dataclass
class BreakGraphReasonInfo(InfoBase):
    SHORT_NAME, TYPE = "breakgraph_reason", InfoType.E2E_INFO
    reason: BreakGraphReasonBase

    @classmethod
    def to_json(cls, history: Sequence[Self]) -> dict[str, Any]:
        messages = defaultdict(list)
        for reason in (each.reason for each in history):
            place = f"{reason.file_path}:{reason.line_number}: " * bool(reason.file_path)
            messages[type(reason).__name__].append(place + reason.reason_str)
        ranked = dict(sorted(messages.items(), key=lambda item: -len(item[1])))
        return {**ranked, "count": {name: len(found) for name, found in ranked.items()}}

    @classmethod
    def from_json(cls, data: Any) -> list[Self]:
        restored = []
        for name in data["count"]:
            for message in data[name]:
                found = re.fullmatch(r"(?:(.*?):(\d+): )?(.*)", message, re.DOTALL)
                assert found
                restored.append(cls(_reason_class(name)(found[3], found[1] or "", int(found[2] or 0))))
        return restored

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        data, lines = cls.to_json(history), []
        for name, count in data["count"].items():
            lines += [f"{name} ({count}):", *(f"    {each}" for each in data[name])]
            lines.append(f"    hint: {_reason_class(name).hint}")
        return "\n".join(lines)


def _reason_class(name: str) -> type[BreakGraphReasonBase]:
    classes = (cls for member in Reason for cls in member.kind.__mro__ if issubclass(cls, BreakGraphReasonBase))
    return next((cls for cls in classes if cls.__name__ == name), BreakGraphReasonBase)


@dataclass
class SubGraphInfo(InfoBase):
    SHORT_NAME, TYPE = "subgraph_info", InfoType.STEP_INFO
    graph: str  # Empty without the option `details`.
    op_num: int
    sir_name: str
    runs: int = 1

    @classmethod
    def to_json(cls, history: Sequence[Self]) -> Any:
        return [{"SIR_name": e.sir_name, "OpNum": e.op_num, "Graph": e.graph, "Runs": e.runs} for e in history]

    @classmethod
    def from_json(cls, data: Any) -> list[Self]:
        return [cls(each["Graph"], each["OpNum"], each["SIR_name"], each.get("Runs", 1)) for each in data]

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        lines = [f"{counted(len(history), 'graph')} with {counted(sum(each.op_num for each in history), 'op')}"]
        for each in history:
            lines.append(f"    {each.sir_name}: {counted(each.op_num, 'op')}, {counted(each.runs, 'run')}")
            lines += [f"        {line}" for line in each.graph.splitlines()]
        return "\n".join(lines)


@dataclass
class SubGraphRelationInfo(InfoBase):
    """An array that a graph took, from the graph that made it or, without a producer, from Python."""

    SHORT_NAME, TYPE = "subgraph_relation", InfoType.STEP_INFO
    producer: str | None
    consumer: str
    array: str

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        def quoted(text: str) -> str:
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

        edges = (
            f"    {quoted(each.producer or 'Python')} -> {quoted(each.consumer)} [label={quoted(each.array)}];"
            for each in history
        )
        return "\n".join(["digraph step {", "    node [shape=box];", '    "Python" [shape=ellipse];', *edges, "}"])


@dataclass
class NewSymbolHitRateInfo(InfoBase):
    """Of the arrays that the graphs after the first took, how many an earlier graph had made."""

    SHORT_NAME, TYPE = "new_symbol_hit_rate", InfoType.STEP_INFO
    hits: int
    inputs: int

    @classmethod
    def summary(cls, history: Sequence[Self]) -> str:
        hits, inputs = sum(each.hits for each in history), sum(each.inputs for each in history)
        share = f" ({hits / inputs:.0%})" if inputs else ""
        return f"{hits} of the {counted(inputs, 'array')} that later graphs took came from earlier graphs{share}"


_CLASSES: tuple[type[InfoBase], ...] = (
    CompileCountInfo,
    RecompileReasonInfo,
    BreakGraphReasonInfo,
    SubGraphInfo,
    SubGraphRelationInfo,
    NewSymbolHitRateInfo,
)


def restore_from_string(text: str) -> list[InfoBase]:
    """What all the `<sot>` records in a text hold, such as a captured stderr."""
    return [info for record in _records_in(text) for infos in _decode(record).values() for info in infos]


class _StepInfo(threading.local):
    def __init__(self) -> None:
        self.by_class: dict[type[InfoBase], list[Any]] = {}


class InfoCollector:
    """There is only one. Each thread has its own steps."""

    _only: ClassVar[InfoCollector]
    _at_exit: ClassVar[dict[type[InfoBase], list[Any]]] = {}
    _of_step: ClassVar[_StepInfo] = _StepInfo()

    def __new__(cls) -> InfoCollector:
        return cls._only

    def get_info_dict(self, info_type: InfoType) -> dict[type[InfoBase], list[Any]]:
        return self._of_step.by_class if info_type is InfoType.STEP_INFO else self._at_exit

    def need_collect(self, cls: type[InfoBase]) -> bool:
        return cls.SHORT_NAME in selected_info()

    def attach(self, cls: type[InfoBase], *args: Any, **kwargs: Any) -> None:
        """Keeps `cls(*args, **kwargs)` if that report is asked for."""
        if self.need_collect(cls):
            self.get_info_dict(cls.TYPE).setdefault(cls, []).append(cls(*args, **kwargs))

    def clear(self) -> None:
        self._at_exit.clear()
        self._of_step.by_class.clear()

    def generate_report(self, info_dict: Mapping[type[InfoBase], Sequence[Any]] | None = None) -> str:
        """By default, of everything that has not been printed yet."""
        found = self._at_exit | self._of_step.by_class if info_dict is None else info_dict
        is_encoded = ENV_SERIALIZE_INFO.get() or ENV_CE_DEBUG_MODE.get()
        return "\n".join(
            f"{cls.__name__} ({cls.SHORT_NAME}):\n{cls.json_report(history) if is_encoded else cls.summary(history)}"
            for cls, history in found.items()
        )

    def print_report(self, info_type: InfoType) -> None:
        """Prints to stderr, and forgets what it has printed."""
        found = self.get_info_dict(info_type)
        if found:
            sys.stderr.write(self.generate_report(found) + "\n")
        found.clear()


InfoCollector._only = object.__new__(InfoCollector)
atexit.register(InfoCollector().print_report, InfoType.E2E_INFO)
