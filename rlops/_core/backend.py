"""The one switch between native kernels and their twins in stock TensorFlow ops."""

import contextlib
import contextvars
import functools
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from rlops._core import checks, cuda, device, loader

_BACKENDS = ("auto", "native", "graph")
_CHOSEN: contextvars.ContextVar[str | None] = contextvars.ContextVar("rlops_backend", default=None)
# The choices of the open `with` blocks of all threads, oldest first.
_OPEN: dict[int, str] = {}


def _validated(choice: str, source: str) -> str:
    if choice not in _BACKENDS:
        raise ValueError(f"{source} must be 'auto', 'native' or 'graph'; got {choice!r}.")
    return choice


@contextlib.contextmanager
def backend(choice: str) -> Iterator[None]:
    """Chooses how the calls inside a `with` block are computed, in this thread.

    The choice is made when a call is traced, and a `tf.function` keeps the one that it was traced
    with. It reaches the replicas of `strategy.run`. The environment variable `RLOPS_BACKEND` sets
    the default.

    Args:
      choice: `"auto"` takes native kernels where they can run, and stock TensorFlow ops elsewhere
        (under XLA, on a TPU, with no native library). `"graph"` always takes stock ops, which is
        what a SavedModel needs to load without rlops. `"native"` raises `RuntimeError` where no
        kernel can run.

    >>> with backend("graph"):
    ...     rlops.l2_project([[0.5]], [[1.0]], [0.0, 1.0]).numpy()
    array([[0.5, 0.5]], dtype=float32)
    """
    token = _CHOSEN.set(_validated(choice, "backend: choice"))
    _OPEN[id(token)] = choice
    try:
        yield
    finally:
        del _OPEN[id(token)]
        _CHOSEN.reset(token)


def chosen() -> str:
    """Returns the choice in force."""
    choice = _CHOSEN.get()
    if choice is None and _OPEN and tf.distribute.has_strategy():
        # A strategy runs its replicas in threads of its own, which inherit no context.
        choice = next(reversed(_OPEN.copy().values()), None)
    return choice or _validated(os.environ.get("RLOPS_BACKEND") or "auto", "RLOPS_BACKEND")


def _obstacle(op: str) -> str | None:
    """Says why `op` cannot run here, if it cannot."""
    if loader.CPU.ops is None:
        return str(loader.CPU.problem)
    target = device.target()
    if target == "GPU":
        return cuda.obstacle(op)
    return None if target == "CPU" else f"{op} has no kernel for {target}."


def runs_natively(op: str) -> bool:
    """Whether a call made now takes the native kernel of `op`."""
    choice = chosen()
    if choice == "graph":
        return False
    obstacle = _obstacle(op)
    if obstacle and choice == "native":
        raise RuntimeError(
            f"{checks.current().function}: the native backend was asked for but cannot run. "
            f"{obstacle} Use backend('auto') or backend('graph')."
        )
    return obstacle is None


def native(op: str) -> Callable[..., Any]:
    """Returns TensorFlow's wrapper of a native op, which takes its inputs in order."""
    return _wrapper(loader.CPU.ops, op)


@functools.cache
def _wrapper(ops: Any, op: str) -> Callable[..., Any]:
    snake = "".join(f"_{c.lower()}" if c.isupper() else c for c in op).lstrip("_")
    return getattr(ops, snake)


class Primitive:
    """A hot computation with a native op and a graph twin.

    The twin's positional parameters are the op's inputs, and those that may be None are its
    optional inputs. Its keyword-only parameters are the op's attributes.

    Attributes:
      graph: the twin. A caller that needs gradients which the op does not give calls it directly.
    """

    def __init__(self, op: str, graph: Callable[..., Any], differentiable: bool) -> None:
        self.op, self.graph, self._differentiable = op, graph, differentiable
        parameters = inspect.signature(graph).parameters.values()
        self._optional = [i for i, p in enumerate(parameters) if p.annotation == tf.Tensor | None]
        if not differentiable:
            tf.no_gradient(op)

    def __call__(self, *inputs: tf.Tensor | None, **attributes: Any) -> Any:
        if runs_natively(self.op):
            return self.native(*inputs, **attributes)
        if not self._differentiable:
            inputs = tuple(x if x is None else tf.stop_gradient(x) for x in inputs)
        return self.graph(*inputs, **attributes)

    def native(self, *inputs: Any, **attributes: Any) -> Any:
        """Runs the op, whatever the backend."""
        packed = list(inputs)
        for i in self._optional:
            packed[i] = [] if inputs[i] is None else [inputs[i]]
        return native(self.op)(*packed, caller=checks.current().function, **attributes)


def primitive(op: str, *, differentiable: bool) -> Callable[[Callable[..., Any]], Primitive]:
    """Declares the decorated function to be the graph twin of the native `op`."""
    return lambda graph: Primitive(op, graph, differentiable)


def _pull_back(
    function: Callable[..., Any], inputs: Sequence[tf.Tensor], upstream: Sequence[tf.Tensor | None]
) -> list[tf.Tensor | None]:
    """The gradients of `function` by each input, None for those that it does not depend on."""
    # Fresh tensors, or one that is passed twice would count its gradient twice.
    inputs = [tf.identity(x) for x in inputs]
    floats = {i: x for i, x in enumerate(inputs) if x.dtype.is_floating}
    with tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = tf.nest.flatten(function(*inputs))
    pairs = [(y, g) for y, g in zip(outputs, upstream, strict=True) if g is not None]
    gradients = tape.gradient([y for y, _ in pairs], floats, [g for _, g in pairs])
    return [gradients.get(i) for i in range(len(inputs))]


def gradient_op(
    op: str, twin: Callable[..., Any], *, upstreams: int, sources: int
) -> Callable[..., Any]:
    """Declares a native op that computes the gradient of `twin`, and returns a way to call it.

    The op takes `upstreams` gradients and then `twin`'s inputs, and returns the gradients by the
    first `sources` of those. Its own gradient, and so every higher derivative, comes from `twin`.
    """

    def in_stock_ops(*inputs: tf.Tensor) -> list[tf.Tensor | None]:
        return _pull_back(twin, inputs[upstreams:], inputs[:upstreams])[:sources]

    @tf.RegisterGradient(op)
    def gradient(node: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
        return _pull_back(in_stock_ops, list(node.inputs), upstream)

    return lambda *inputs: native(op)(*inputs)
