"""The specs of a `TensorReplayBuffer`, and the check of what is added against them."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from rlops._core.checking.checks import current, require
from rlops._core.types import TensorLike


def as_specs(nest: TensorLike, name: str) -> TensorLike:
    """A nest of `tf.TensorSpec`s, from one whose leaves may be anything with a shape and a type."""
    if isinstance(nest, Mapping):  # Gymnasium's Dict is one, and its Tuple is a Sequence.
        return {key: as_specs(part, f"{name}[{key!r}]") for key, part in nest.items()}
    if isinstance(nest, Sequence) and not isinstance(nest, str):
        parts = [as_specs(part, f"{name}[{i}]") for i, part in enumerate(nest)]
        return type(nest)(*parts) if hasattr(nest, "_fields") else tuple(parts)
    shape = tf.TensorShape(getattr(nest, "shape", None))
    if not shape.is_fully_defined() or tf.as_dtype(nest.dtype) == tf.string:
        raise ValueError(
            f"The spec of {name} must be a tf.TensorSpec of numbers with a fixed shape, for one "
            f"step of one environment; got {nest!r}."
        )
    return tf.TensorSpec(shape, nest.dtype)


def conformed(
    fields: Mapping[str, TensorLike], specs: Mapping[str, TensorLike], leading: list[int]
) -> dict[str, TensorLike]:
    """`fields` with the `leading` axes as `[T, num_envs, ...]`, in the types of their `specs`."""
    function, exact = current().function, []

    def convert(value: TensorLike, spec: TensorLike, name: str) -> TensorLike:
        if isinstance(spec, Mapping):
            if not isinstance(value, Mapping) or value.keys() != spec.keys():
                raise ValueError(f"{function}: {name} must be a dict with the keys {list(spec)}.")
            return {key: convert(value[key], spec[key], f"{name}[{key!r}]") for key in spec}
        if isinstance(spec, tuple):
            if not isinstance(value, tuple | list) or len(value) != len(spec):
                raise ValueError(f"{function}: {name} must be a tuple of {len(spec)} parts.")
            parts = [convert(value[i], part, f"{name}[{i}]") for i, part in enumerate(spec)]
            return type(spec)(*parts) if hasattr(spec, "_fields") else tuple(parts)
        x, shape = tf.convert_to_tensor(value, dtype_hint=spec.dtype), [*leading, *spec.shape]
        if not x.shape.is_compatible_with(shape):
            raise ValueError(f"{function}: {name} must have shape {shape}; got {x.shape}.")
        typed = tf.cast(tf.ensure_shape(x, shape), spec.dtype)
        if x.dtype != spec.dtype and not spec.dtype.is_floating:
            exact.append((name, spec, tf.reduce_all(tf.equal(tf.cast(typed, x.dtype), x))))
        return typed if len(leading) == 2 else typed[None]

    rows = {name: convert(fields[name], spec, name) for name, spec in specs.items()}
    for name, spec, holds in exact:
        rows["reward"] = require(holds, rows["reward"], name, f"must fit into {spec.dtype.name}")
    return rows
