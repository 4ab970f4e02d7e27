"""Whether a traced graph suits XLA, and which kernels it calls."""

import re

import tensorflow as tf

from rlops._core.checking.checks import SCOPES
from rlops._core.interop.graphs import HIDDEN_STATE_OPS, nodes, op_types

#: The name of a gather whose indices rlops made itself, and so cannot be out of range.
IN_RANGE = "in_range"

_CHECKS = {"Assert", "CheckNumerics", "CheckNumericsV2"}
_LOOKUPS = {"GatherNd", "GatherV2", "ResourceGather", "ResourceGatherNd"}
_CONVOLUTIONS = {"Conv", "Conv2D", "Conv2DBackpropInput", "Conv3D", "DepthwiseConv2dNative"}


def has_convolutions(graph: tf.Graph) -> bool:
    """On a CPU, TensorFlow's own kernels for those are far faster than XLA's."""
    return bool(op_types(graph) & _CONVOLUTIONS)


def native_op_types(graph: tf.Graph) -> set[str]:
    """The kernels of rlops's library that it calls, as ops or from XLA."""
    # A graph holds a kernel's twin, in a function that is named after the kernel.
    names = (n.attr["f"].func.name if "f" in n.attr else n.op for _, n in nodes(graph))
    return {op for name in names for op in re.findall(r"Rlops[A-Za-z]+", name)}


def lost_under_xla(graph: tf.Graph) -> str | None:
    """Names what XLA would silently ignore in it, if anything."""
    # The ops of rlops check their own indices, and gradients reuse those of the forward pass.
    checked = {IN_RANGE, "gradient_tape", "gradients", *SCOPES}
    for function, node in nodes(graph):
        if node.op in _CHECKS:
            return "assertions"
        if HIDDEN_STATE_OPS.match(node.op):
            return "random ops' seeds"
        scopes = (re.sub(r"_\d+$", "", scope) for scope in node.name.split("/"))
        if node.op in _LOOKUPS and "Rlops" not in function and checked.isdisjoint(scopes):
            return f"check of the indices of {node.name}"
    return None
