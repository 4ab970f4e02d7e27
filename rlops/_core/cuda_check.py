"""Compares a device's native kernels with their graph twins on the CPU, on small inputs."""

import concurrent.futures
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rlops._core import backend
from rlops._core.primitives.categorical import action_cross_entropy, categorical_target
from rlops._core.primitives.projection import project
from rlops._core.primitives.recurrence import recurrence
from rlops._core.primitives.returns import gae, vtrace

# A primitive, its inputs, its attributes, and how many leading inputs to differentiate by.
_Case = tuple[backend.Primitive, list[Any], dict[str, Any], int]


def fault(device: str) -> str | None:
    """Says how the first wrong kernel on `device` is wrong; None if all are right."""
    # A new thread is outside the caller's trace, tape, device scope and strategy.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(_first_fault, device).result()


def cases(dtype: Any) -> Iterator[_Case]:
    """Inputs for each primitive that has a CUDA kernel."""
    random = np.random.default_rng(0)

    def reals(*shape: int) -> np.ndarray:
        return random.uniform(-1, 1, shape).astype(dtype)

    def discounts(*shape: int) -> np.ndarray:
        return np.where(reals(*shape) < -0.8, 0, 0.9).astype(dtype)

    # One shape for a thread to a column, and one for the parallel scan in several chunks.
    for shape in [(3, 5), (200, 17)]:
        x, values, following = reals(3, *shape)
        a, cut, last = discounts(*shape), reals(*shape) > 0.8, reals(shape[1])
        lambda_, clip = dtype(0.9), dtype(1)
        yield recurrence, [x, a, last], {"reverse": False}, 0
        yield gae, [x, a, values, following, lambda_, cut], {}, 0
        yield (
            vtrace,
            [reals(*shape), a, x, values, last, lambda_, clip, clip, cut, following],
            {},
            0,
        )

    rows, actions, bins = 9, 5, 35
    support = np.linspace(-0.9, 0.9, bins, dtype=dtype)
    logits, probs = reals(rows, actions, bins), abs(reals(rows, bins)) / bins
    step, named = [reals(rows), discounts(rows)], {"argument": "input"}
    yield project, [reals(rows, bins), probs, support], named, 2
    yield categorical_target, [support, *step, support, logits, None, None], named, 0
    yield action_cross_entropy, [logits, probs, np.arange(rows, dtype=np.int32) % actions], named, 1


def _first_fault(device: str) -> str | None:
    with tf.__internal__.eager_context.eager_mode(), backend.backend("graph"):
        for dtype, tolerance in [(np.float32, 1e-4), (np.float64, 1e-10)]:
            for primitive, arrays, attributes, sources in cases(dtype):
                call = (arrays, attributes, sources)
                name = f"{primitive.op} in {dtype.__name__}"
                try:
                    got = _results(device, primitive.native, *call)
                    expected = _results("/CPU:0", primitive.graph, *call)
                except Exception as error:  # Whatever is wrong, the graph backend still works.
                    return f"{name} raised {type(error).__name__}: {str(error).strip()}"
                for x, y in zip(got, expected, strict=True):
                    if x.shape != y.shape or not np.allclose(x, y, tolerance, tolerance):
                        return f"{name} differs from the graph backend"
    return None


def _results(
    device: str,
    function: Callable[..., Any],
    arrays: list[Any],
    attributes: dict[str, Any],
    sources: int,
) -> list[np.ndarray]:
    with tf.device(device):
        inputs = [None if x is None else tf.constant(x) for x in arrays]
        with tf.GradientTape() as tape:
            tape.watch(inputs[:sources])
            results = tf.nest.flatten(function(*inputs, **attributes))
        if sources:
            results += tape.gradient(results[0], inputs[:sources], tf.stop_gradient(results[0]))
    # Where a kernel is missing, TensorFlow quietly takes the CPU's.
    if not results[0].device.endswith(device.lstrip("/")):
        raise RuntimeError(f"it ran on {results[0].device}")
    return [tf.convert_to_tensor(result).numpy() for result in results]
