"""Whether a traced graph suits XLA, and which kernels it calls."""

import re
from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from rlops._core.checking.checks import SCOPES
from rlops._core.interop.graphs import HIDDEN_STATE_OPS, nodes, op_types

_Result = TypeVar("_Result")

#: The name of a gather whose indices rlops made itself, and so cannot be out of range.
IN_RANGE = "in_range"

_CHECKS = {"Assert", "CheckNumerics", "CheckNumericsV2"}
_LOOKUPS = {"GatherNd", "GatherV2", "ResourceGather", "ResourceGatherNd"}
_CHECKED = "_is_in_range"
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
    named = {(function, node.name): node for function, node in nodes(graph)}
    for (function, name), node in named.items():
        if node.op in _CHECKS:
            return "assertions"
        if HIDDEN_STATE_OPS.match(node.op):
            return "random ops' seeds"
        if node.op not in _LOOKUPS or (function, name + _CHECKED) in named:
            continue
        scopes = (re.sub(r"_\d+$", "", scope) for scope in name.split("/"))
        if "Rlops" not in function + name and checked.isdisjoint(scopes):
            return f"check of the indices of {name}"
    return None


def with_indices_checked(call: Callable[[], _Result]) -> tuple[_Result, list[tf.Tensor]]:
    """Traces `call`, and gives for each gather and scatter a flag that its indices are in range.

    XLA would clamp or drop one that is not. With a flag, `lost_under_xla` has no objection.
    """
    if tf.executing_eagerly():
        return call(), []
    graph, flags = tf.compat.v1.get_default_graph(), []
    before = len(graph.get_operations())
    results = call()
    for op in graph.get_operations()[before:]:
        if op.type == "ScatterNd":
            indices, shape = op.inputs[0], op.inputs[2]
        elif op.type in _LOOKUPS or op.type.startswith("TensorScatter"):
            source, indices = op.inputs[:2]
            is_variable = source.dtype == tf.resource
            shape = tf.raw_ops.VariableShape(input=source) if is_variable else tf.shape(source)
        else:
            continue
        if op.type == "GatherV2":
            sizes = shape[op.inputs[2]]
        elif op.type == "ResourceGather":
            sizes = shape[op.get_attr("batch_dims")]
        else:
            sizes = shape[: tf.shape(indices)[-1]]
        holds = (indices >= 0) & (indices < tf.cast(sizes, indices.dtype))
        with graph.name_scope(None):
            flags.append(tf.identity(tf.reduce_all(holds), name=op.name + _CHECKED))
    return results, flags
