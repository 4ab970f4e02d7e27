"""Converts to ONNX, by tf2onnx."""

import functools

import numpy as np

from rlops.agents.policies.portable.tracing import Acting

try:
    import onnx
    import onnxruntime
    import tf2onnx
    from google.protobuf.message import DecodeError
    from tf2onnx.graph import Graph, Node
    from tf2onnx.onnx_opset.controlflow import Select
except ModuleNotFoundError as error:
    message = f'{error.name} is missing. ONNX needs rlops\'s onnx extra: pip install ".[onnx]".'
    raise ModuleNotFoundError(message, name=error.name) from error

NAME = "ONNX"
_OPSET = 17


def is_model(contents: bytes) -> bool:
    """Whether a file with these contents is of this format."""
    try:
        model = onnx.load_model_from_string(contents)
    except DecodeError:
        return False
    return bool(model.ir_version and model.graph.output)


def convert(acting: Acting) -> bytes:
    """The contents of a model that ONNX Runtime has run."""
    own = {"MulNoNan": _mul_no_nan, "Select": _select, "SelectV2": _select}
    handlers = {op: (handler, ()) for op, handler in own.items()}
    model, _ = tf2onnx.convert.from_function(
        acting.module.act, acting.inputs, _OPSET, custom_op_handlers=handlers
    )
    model.graph.output.sort(key=lambda x: acting.outputs.index(x.name))
    for x in *model.graph.input, *model.graph.output:
        for first in x.type.tensor_type.shape.dim[:1]:
            first.dim_param = "batch"
    contents = model.SerializeToString()
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    acting.try_out(functools.partial(session.run, None))
    return contents


def _mul_no_nan(graph: Graph, node: Node, *_: object) -> None:
    """tf2onnx lacks this op, which is `where(y == 0, y, x * y)`."""
    x, y = node.input
    dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(y))
    zero = graph.make_const(f"{node.name}/zero", np.zeros((), dtype))
    is_zero, product = graph.make_node("Equal", [y, *zero.output]), graph.make_node("Mul", [x, y])
    node.type = "Where"
    graph.replace_inputs(node, [*is_zero.output, y, *product.output])


def _select(graph: Graph, node: Node, *_: object) -> None:
    """By default tf2onnx multiplies by the condition, so that an unchosen −inf gives NaN."""
    dtype = tf2onnx.utils.map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
    node.set_attr("handles_nan", np.issubdtype(dtype, np.floating))
    Select.version_9(graph, node)
