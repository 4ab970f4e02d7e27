"""The loops' calls into TensorFlow: traced once, compiled by XLA where that is safe and faster."""

import functools
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from rlops._core.interop import device
from rlops._core.interop.private_calls import direct_call
from rlops.agents._xla import graphs

_Result = TypeVar("_Result")
_FlatFunction: TypeAlias = Callable[[Sequence[np.ndarray]], _Result]
Trace: TypeAlias = tf.types.experimental.ConcreteFunction

_NUMBER_TYPES: dict[type, type] = {float: np.float32, int: np.int32}
_WITHOUT_XLA = "A part of the agent runs more slowly, without XLA, which %s"
_log = logging.getLogger(__name__)


def compile_function(
    body: Callable[..., _Result], may_use_xla: Callable[[], bool], inspect: Callable[[Trace], None]
) -> Callable[..., _Result]:
    """`body`, from nests of NumPy arrays to the same. It is traced for each kind of input.

    Called while another function is traced, it is a part of that one, on tensors.

    Args:
      body: TensorFlow code, as for a `tf.function` without AutoGraph.
      may_use_xla: is asked before each trace. What XLA cannot compile, or would change, runs as a
        plain graph all the same.
      inspect: is shown each trace before it runs.
    """
    by_signature: dict[Hashable, _FlatFunction[_Result]] = {}

    def call(*args: object) -> _Result:
        if tf.inside_function():
            return body(
                *_map_given(lambda x: x if tf.is_tensor(x) else tf.constant(_as_array(x)), args)
            )
        arrays: list[np.ndarray] = []
        signature = _signature(args, arrays)
        if known := by_signature.get(signature):
            return known(arrays)
        if tf.config.functions_run_eagerly():
            results = body(*_map_given(lambda x: tf.constant(_as_array(x)), args))
            return _map_given(np.asarray, results)

        specs = _map_given(lambda x: tf.TensorSpec(np.shape(x), _as_array(x).dtype), args)
        if may_use_xla() and _suits_xla(trace := _trace(body, specs, xla=True)):
            inspect(trace)
            by_signature[signature] = _flat_function(trace, xla=True)
            try:
                return by_signature[signature](arrays)
            except tf.errors.OpError as error:  # XLA changes no variable unless it succeeds.
                _log.warning(_WITHOUT_XLA, f"cannot compile it. {_first_line(error.message)}")
        trace = _trace(body, specs, xla=False)
        inspect(trace)
        by_signature[signature] = _flat_function(trace, xla=False)
        return by_signature[signature](arrays)

    return call


def _signature(nest: object, arrays: list[np.ndarray]) -> Hashable:
    """All that a trace depends on. It adds the leaves to `arrays`, in the order of `tf.nest`."""
    if nest is None:
        return None
    if isinstance(nest, tuple | list):
        return type(nest), *[_signature(part, arrays) for part in nest]
    if not isinstance(nest, np.ndarray):
        if isinstance(nest, Mapping):
            return type(nest), *[(key, _signature(nest[key], arrays)) for key in sorted(nest)]
        if tf.nest.is_nested(nest):
            return type(nest).__name__, _signature(tf.nest.flatten(nest), arrays)
    arrays.append(array := _as_array(nest))
    return array.dtype, array.shape


def _as_array(leaf: object) -> np.ndarray:
    """Python's numbers get the types that TensorFlow would give them."""
    return np.asarray(leaf, _NUMBER_TYPES.get(type(leaf)))


def _map_given(function: Callable[[ArrayLike], object], nest: _Result) -> _Result:
    return tf.nest.map_structure(lambda x: x if x is None else function(x), nest)


def _trace(body: Callable[..., object], specs: Sequence[object], *, xla: bool) -> Trace:
    # TensorFlow counts traces by code object, and would take a run's for retracing of one.
    function = tf.function(functools.partial(body), autograph=False, jit_compile=xla or None)
    return function.get_concrete_function(*specs)


def _suits_xla(trace: Trace) -> bool:
    if device.target() == "CPU" and graphs.has_convolutions(trace.graph):
        return False
    if lost := graphs.lost_under_xla(trace.graph):
        _log.warning(_WITHOUT_XLA, f"would ignore its {lost}.")
    return not lost


def _flat_function(trace: Trace, *, xla: bool) -> _FlatFunction:
    """From flat arguments to nested results. The usual forms of those skip a slow `tf.nest`."""
    call, structure = direct_call(trace, xla=xla), trace.structured_outputs
    if tf.is_tensor(structure):
        return lambda arrays: call(arrays)[0]
    if type(structure) is tuple and all(map(tf.is_tensor, structure)):
        return lambda arrays: tuple(call(arrays))

    def nested(arrays: Sequence[np.ndarray]) -> object:
        results = iter(call(arrays))
        return _map_given(lambda _: next(results), structure)

    return nested


def _first_line(message: str) -> str:
    return next((line.strip() for line in message.splitlines() if line.strip()), "")[:300]
