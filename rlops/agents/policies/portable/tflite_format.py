"""Converts to TFLite's built-in ops, by TensorFlow's own converter."""

import warnings

import flatbuffers
import numpy as np
import tensorflow as tf

from rlops.agents.policies.portable.tracing import Acting

NAME = "TFLite"
# Where the tables of TFLite's schema keep these fields.
_SUBGRAPHS, _INPUTS, _OUTPUTS = 8, 6, 8


def is_model(contents: bytes) -> bool:
    """Whether a file with these contents is of this format."""
    return contents[4:8] == b"TFL3"


def convert(acting: Acting) -> bytes:
    """The contents of a model that TFLite's interpreter has run."""
    trace = acting.module.act.get_concrete_function()
    contents = tf.lite.TFLiteConverter.from_concrete_functions([trace], acting.module).convert()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*tf.lite.Interpreter is deprecated")
        runner = tf.lite.Interpreter(model_content=contents).get_signature_runner()
    acting.try_out(lambda inputs: [*map(runner(**inputs).__getitem__, acting.outputs)])

    # The converter orders inputs and outputs by a hash of their names.
    model = bytearray(contents)
    inputs, outputs = runner.get_input_details(), runner.get_output_details()
    _tensor_numbers(model, _INPUTS)[:] = [inputs[x.name]["index"] for x in acting.inputs]
    _tensor_numbers(model, _OUTPUTS)[:] = [outputs[name]["index"] for name in acting.outputs]
    return bytes(model)


def _tensor_numbers(model: bytearray, field: int) -> np.ndarray:
    """A view of that list of the model's main graph."""
    root = flatbuffers.Table(model, int.from_bytes(model[:4], "little"))
    graph = flatbuffers.Table(model, root.Indirect(root.Vector(root.Offset(_SUBGRAPHS))))
    return graph.GetVectorAsNumpy(flatbuffers.number_types.Int32Flags, graph.Offset(field))
