"""What a back end tells reports about a graph that it compiles."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from sot import native
from sot.ir.graph import Snapshot


class FusedLoop(NamedTuple):
    kind: str  # "nest", "band", "shared loop" or "vectorised loop"
    places: tuple[tuple[str, int], ...]  # The files and lines that it computes.
    description: str


@dataclass
class Notes:
    plans: dict[Snapshot, native.Plan] = field(default_factory=dict)
    loops: list[FusedLoop] = field(default_factory=list)
    llvm_ir: str = ""
