"""Which ops a traced graph holds."""

import re
from collections.abc import Iterator

import tensorflow as tf

HIDDEN_STATE_OPS = re.compile(r"Multinomial|Random[A-Z]|TruncatedNormal")
_WRITES = re.compile(r"Assign|Resource(Apply|Scatter|Sparse|Strided)|Rng|Stateful(?!Partitioned)")


def op_types(graph: tf.Graph) -> set[str]:
    """The type of every op, also of those in the functions and control flow that it calls."""
    return {node.op for _, node in nodes(graph)}


def draws_without_state(graph: tf.Graph) -> bool:
    """Whether it draws random numbers from a generator that no variable holds."""
    return any(map(HIDDEN_STATE_OPS.match, op_types(graph)))


def writes_variables(graph: tf.Graph) -> bool:
    """Whether it changes a variable, that of a random generator included."""
    return any(map(_WRITES.match, op_types(graph)))


def nodes(graph: tf.Graph) -> Iterator[tuple[str, tf.compat.v1.NodeDef]]:
    """Each node, with the name of the function that it is in."""
    definition = graph.as_graph_def()
    yield from (("", node) for node in definition.node)
    for function in definition.library.function:
        yield from ((function.signature.name, node) for node in function.node_def)
