"""Algorithms on the control-flow graphs of both bytecode and traces."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Vertex = TypeVar("Vertex", bound=Hashable)


def reverse_postorder(root: Vertex, successors: Callable[[Vertex], Iterable[Vertex]]) -> list[Vertex]:
    seen, finished = {root}, []
    pending = [(root, iter(successors(root)))]
    while pending:
        vertex, remaining = pending[-1]
        for successor in remaining:
            if successor not in seen:
                seen.add(successor)
                pending.append((successor, iter(successors(successor))))
                break
        else:
            finished.append(vertex)
            pending.pop()
    return finished[::-1]


def predecessors(
    order: Sequence[Vertex], successors: Callable[[Vertex], Iterable[Vertex]]
) -> dict[Vertex, list[Vertex]]:
    sources = defaultdict(list)
    for vertex in order:
        for successor in successors(vertex):
            sources[successor].append(vertex)
    return sources


def natural_loops(
    order: Sequence[Vertex], successors: Callable[[Vertex], Iterable[Vertex]]
) -> dict[Vertex, set[Vertex]]:
    """Each loop's members by its header, outer loops first. The graph is reducible and in reverse postorder."""
    rank = {vertex: index for index, vertex in enumerate(order)}
    sources = predecessors(order, successors)
    loops = {}
    for header in order:
        pending = [source for source in sources[header] if rank[source] >= rank[header]]
        if pending:
            members = loops[header] = {header}
            while pending:
                if (vertex := pending.pop()) not in members:
                    members.add(vertex)
                    pending += sources[vertex]
    return loops


def immediate_dominators(order: Sequence[Vertex], sources: dict[Vertex, list[Vertex]]) -> dict[Vertex, Vertex]:
    """One pass suffices for a reducible graph, because back edges change no dominator."""
    rank = {vertex: index for index, vertex in enumerate(order)}
    parent: dict[Vertex, Vertex] = {}
    for vertex in order[1:]:
        common, *others = (source for source in sources[vertex] if rank[source] < rank[vertex])
        for other in others:
            while common != other:
                if rank[common] > rank[other]:
                    common = parent[common]
                else:
                    other = parent[other]
        parent[vertex] = common
    return parent
