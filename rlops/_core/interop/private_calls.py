"""Runs a traced function with none of `tf.function`'s Python. It has a test in test_private.py."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import ops


def direct_call(
    trace: tf.types.experimental.ConcreteFunction, *, xla: bool
) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """A function from the flattened arguments of `trace` to its flattened results, in NumPy.

    It checks no shape and no tape sees it. For a small network it takes a fifth of the time.
    """
    eager, name, captured = context.context(), trace.name, trace.captured_inputs
    count = len(trace.graph.outputs)
    # The options of the graph optimiser are slow to pass, and XLA has no use for them.
    options = () if xla else itertools.chain(*eager.function_call_options.as_attrs().items())
    attributes = tuple(options)

    def call(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        # A tensor shares an aligned array's memory, and so would a variable that is assigned it.
        inputs = [ops.EagerTensor(array.copy(), None, None) for array in arrays] + captured
        results = execute.quick_execute(name, count, inputs, attributes, eager)
        return [result.numpy() for result in results]

    call.trace = trace  # type: ignore[attr-defined]  # TensorFlow drops a function that none holds.
    return call
