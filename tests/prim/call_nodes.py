from harness import clone

import sot
from sot.ir.graph import nodes
from sot.ops.primitives import Call


def calls_in(graph):
    return [node.op.function.__name__ for node in nodes(graph.body) if isinstance(node.op, Call)]


def library_calls(function, *args):
    return [name for graph in sot.explain(function, *clone(args)).graphs for name in calls_in(graph)]
