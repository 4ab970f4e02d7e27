"""Takes out of a traced graph what serves only to check inputs or to shape gradients."""

from collections.abc import Callable, Sequence

import tensorflow as tf

_PASSING = {"CheckNumerics", "EnsureShape", "Identity", "IdentityN", "StopGradient"}


def pruned(trace: tf.types.experimental.ConcreteFunction) -> Callable[..., Sequence[tf.Tensor]]:
    """A function to trace anew, from flat inputs to flat outputs, with only the ops they need."""
    definition = tf.compat.v1.GraphDef()
    whole = trace.graph.as_graph_def(add_shapes=True)
    definition.versions.CopyFrom(whole.versions)
    definition.library.CopyFrom(whole.library)

    outputs = [_source(x) for x in trace.outputs]
    sources: dict[str, list[tf.Tensor]] = {}
    waiting = [*outputs, *trace.inputs]
    while waiting:
        op = waiting.pop().op
        if op.name not in sources:
            sources[op.name] = [_source(x) for x in op.inputs]
            waiting += sources[op.name]
    for node in whole.node:
        if node.name in sources:
            # Without the control inputs, nothing leads to an assertion.
            node.input[:] = [x.name for x in sources[node.name]]
            definition.node.append(node)

    def function(*inputs: tf.Tensor) -> Sequence[tf.Tensor]:
        for variable in trace.variables:
            variable.value()  # A converter freezes only the variables that a trace is seen to read.
        values = map(tf.convert_to_tensor, [*inputs, *trace.captured_inputs])
        input_map = {x.name: value for x, value in zip(trace.inputs, values, strict=True)}
        return tf.graph_util.import_graph_def(definition, input_map, [x.name for x in outputs])

    return function


def _source(x: tf.Tensor) -> tf.Tensor:
    """The earliest tensor that has the value of `x`."""
    while x.op.type in _PASSING or _is_shape_check(x.op):
        x = x.op.inputs[x.value_index]
    return x


def _is_shape_check(op: tf.Operation) -> bool:
    """Whether it reshapes a tensor to its own shape joined to an empty vector, as `Sizes` does."""
    if op.type != "Reshape" or op.inputs[1].op.type != "ConcatV2":
        return False
    shape, *others, _ = op.inputs[1].op.inputs
    is_own = shape.op.type == "Shape" and shape.op.inputs[0] is op.inputs[0]
    return is_own and all(x.shape.num_elements() == 0 for x in others)
