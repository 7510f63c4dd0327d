"""The loops of a compiled graph in words, for reports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from sot.backends.llvm.bands import Band
from sot.backends.llvm.nests import Nest
from sot.backends.notes import FusedLoop
from sot.ir import sizes
from sot.ir.graph import Location, Loop, nodes
from sot.utils.wording import counted


def _places(locations: Iterable[Location]) -> tuple[tuple[str, int], ...]:
    return tuple(sorted({(each.filename, each.line) for each in locations}))


def _lines_of_nest(nest: Nest) -> list[Location]:
    return [nest.node.location, *(each.node.location for each in nest.operations)]


def _lines_of_loop(loop: Loop) -> list[Location]:
    return [loop.snapshot.location, *(node.location for node in nodes(loop.body))]


def _extent(size: sizes.Size) -> str:
    return f"{size:,}" if isinstance(size, int) else "?"


def _nest(nest: Nest) -> FusedLoop:
    names = Counter(each.function.name if each.function else "convert" for each in nest.operations)
    work = [f"{count} x {name}" if count > 1 else name for name, count in names.items()]
    work += [f"reduce by {nest.reduction.function.name}"] if nest.reduction else []
    elements = " x ".join(map(_extent, nest.extents))
    reads = counted(len({each.root for each in nest.reads}), "array")
    text = f"{', '.join(work) or 'store'} in one pass over {elements} elements, reading {reads}"
    return FusedLoop("nest", _places(_lines_of_nest(nest)), text)


def _band(band: Band) -> FusedLoop:
    nests = [member.nest for member in band.members.values()]
    within = f" within {counted(len(band.loops), 'loop')}" if band.loops else ""
    text = (
        f"{counted(len(nests), 'nest')}{within} run tile by tile in the cache, along an axis of {_extent(band.extent)}"
    )
    return FusedLoop("band", _places(place for nest in nests for place in _lines_of_nest(nest)), text)


def describe_loops(emitted: Iterable[Nest | Band | Loop], vectorised: Iterable[Loop]) -> list[FusedLoop]:
    """The loops among `emitted` are those that threads share."""
    found = [
        FusedLoop("vectorised loop", _places(_lines_of_loop(loop)), "its iterations run together, as array operations")
        for loop in vectorised
    ]
    for each in emitted:
        if isinstance(each, Loop):
            found.append(FusedLoop("shared loop", _places(_lines_of_loop(each)), "threads share its iterations"))
        else:
            found.append(_band(each) if isinstance(each, Band) else _nest(each))
    return list(dict.fromkeys(found))
