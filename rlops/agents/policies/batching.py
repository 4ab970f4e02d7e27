"""Lets a policy take one observation or a batch, and answer in kind."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar, Union

import numpy as np
import tensorflow as tf

from rlops._core.checking.checks import checked
from rlops._core.checking.shapes import Sizes
from rlops._core.interop import networks
from rlops._core.interop.private import hide_from_autograph
from rlops._core.maths.random import stateless_seed
from rlops._core.types import TensorLike

if TYPE_CHECKING:
    from gymnasium import Space

_Nest = TypeVar("_Nest")
#: One spec, or dicts and tuples of them. Gymnasium's `Dict` and `Tuple` serve as those.
SpecNest: TypeAlias = Union[tf.TensorSpec, "Space", Mapping[str, "SpecNest"], Sequence["SpecNest"]]


def item_spec(spec: SpecNest) -> tf.TensorSpec:
    """The spec of one item, from anything with `shape` and `dtype`. A leading `None` is dropped."""
    if isinstance(spec, Mapping):
        return {key: item_spec(part) for key, part in spec.items()}
    if isinstance(spec, Sequence) and not isinstance(spec, str) and len(spec):
        return tuple(map(item_spec, spec))
    shape, dtype = tf.TensorShape(getattr(spec, "shape", None)), getattr(spec, "dtype", None)
    if shape.rank is None:
        raise ValueError(
            "A spec must be a tf.TensorSpec of known rank, a Gymnasium space of arrays, or a dict "
            f"or tuple of them; got {spec!r}."
        )
    sizes = shape.as_list()
    return tf.TensorSpec(sizes[1:] if sizes[:1] == [None] else sizes, tf.as_dtype(dtype))


def guess_spec(value: TensorLike, network: object) -> tf.TensorSpec:
    """With no spec to go by, a scalar or a vector is one observation, and more axes are a batch."""
    tensor = _to_tensor(value)
    if tensor.shape.rank is None:
        raise ValueError("Observations of unknown rank need the policy's observation_spec.")
    dtype = tensor.dtype
    # Environments give float64 and people write [1, 0]; the network decides the float type.
    if dtype == tf.float64 or isinstance(value, list | tuple):
        dtype = networks.float_type(network)
    return tf.TensorSpec(tensor.shape[1:] if tensor.shape.rank > 1 else tensor.shape, dtype)


@hide_from_autograph
def as_batch(
    value: TensorLike, spec: tf.TensorSpec, name: str
) -> tuple[tf.Tensor, bool | tf.Tensor]:
    """`value` as `[B, *spec.shape]`, and whether it was a single item.

    The flag is a tensor where the rank is not known until the graph runs. `name` is for errors,
    as in "QPolicy: observations".
    """
    if not isinstance(spec, tf.TensorSpec):
        return _nest_as_batch(value, spec, name)
    caller, _, argument = name.partition(": ")
    item = spec.shape.as_list()
    axes = " ".join("_" if size is None else str(size) for size in item)
    tensor = _cast_exactly(_to_tensor(value), spec.dtype, name)
    tensor = Sizes(caller).check(argument, f"{axes or '()'} | B {axes}", tensor)
    if tensor.shape.rank is None:
        single = tf.equal(tf.rank(tensor), len(item))
        shape = tf.concat([[1], tf.shape(tensor)], 0)[-len(item) - 1 :]
        return tf.ensure_shape(tf.reshape(tensor, shape), [None, *item]), single
    single = tensor.shape.rank == len(item)
    return (tensor[None] if single else tensor), single


@hide_from_autograph
def unbatch_if(outputs: _Nest, single: bool | tf.Tensor) -> _Nest:
    """Drops the batch axis from a nest of outputs where `as_batch` added one."""
    if isinstance(single, bool):
        return tf.nest.map_structure(lambda x: x[0], outputs) if single else outputs
    start = tf.cast(single, tf.int32)
    return tf.nest.map_structure(lambda x: tf.reshape(x, tf.shape(x)[start:]), outputs)


@hide_from_autograph
def check_rows(value: tf.Tensor, observations: tf.Tensor, name: str) -> tf.Tensor:
    """`value`, once it is known to have a row for each observation."""
    caller, _, argument = name.partition(": ")
    sizes = Sizes(caller)
    sizes.check("observations", "B ..._", tf.nest.flatten(observations)[0])
    return sizes.check(f"{argument}, with one row for each observation,", "B ..._", value)


@hide_from_autograph
def spoil_unless_finite(inputs: TensorLike, outputs: _Nest) -> _Nest:
    """A nest of batches, with NaN or −1 in each row for which an input is not finite."""
    floats = [x for x in tf.nest.flatten(inputs) if x.dtype.is_floating]
    if not floats:
        return outputs
    rows = tf.concat([tf.reshape(x, [-1, x.shape[1:].num_elements()]) for x in floats], axis=1)
    is_finite = tf.reduce_all(tf.abs(rows) < np.inf, axis=1)

    def spoil(x: tf.Tensor) -> tf.Tensor:
        none = tf.constant(np.nan if x.dtype.is_floating else -1, x.dtype)
        return tf.where(tf.reshape(is_finite, [-1] + [1] * (x.shape.rank - 1)), x, none)

    return tf.nest.map_structure(spoil, outputs)


def with_fixed_rank(batch: tf.Tensor) -> tf.Tensor:
    """For TFLite, which loses a rank at each check of a shape, and then a batch axis of size 1."""
    item = batch.shape[1:]
    return tf.reshape(batch, [-1, *item]) if item.is_fully_defined() else batch


@hide_from_autograph
def spread_scalar(mask: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """Makes a scalar, which an export has for no mask, an `[A]` mask for `[B, A]` scores."""
    if mask.shape.rank:
        return mask
    missing = tf.shape(scores)[1 + tf.rank(mask) :]
    return tf.broadcast_to(mask, tf.concat([missing, tf.shape(mask)], 0))


@hide_from_autograph
def mask_like(logits: tf.Tensor, mask: TensorLike) -> tf.Tensor:
    """An `[A]` or `[B, A]` mask with the shape of `logits`."""
    sizes = Sizes("act")
    sizes.check("logits", "B A", logits)
    mask = spread_scalar(tf.cast(_to_tensor(mask), tf.float32), logits)
    mask = sizes.check("legal_actions_mask", "A | B A", mask)
    return tf.reshape(tf.broadcast_to(mask, tf.shape(logits)), [-1, logits.shape[1]])


@hide_from_autograph
@checked()
def checked_seed(seed: TensorLike, name: str | None = None) -> tf.Tensor:
    """The stateless `[2]` seed for an integer, a pair or None."""
    return stateless_seed(seed)


def _nest_as_batch(
    value: TensorLike, specs: Mapping | tuple, name: str
) -> tuple[dict | tuple, bool | tf.Tensor]:
    if isinstance(specs, Mapping):
        keys, wanted = list(specs), f"a dict with the keys {list(specs)}"
        fits = isinstance(value, Mapping) and all(key in value for key in keys)
    else:
        keys, wanted = list(range(len(specs))), f"a tuple of {len(specs)}"
        fits = isinstance(value, tuple | list) and len(value) == len(specs)
    if not fits:
        got = list(value) if isinstance(value, Mapping) else type(value).__name__
        raise ValueError(f"{name} must be {wanted}; got {got}.")
    parts = {key: as_batch(value[key], specs[key], f"{name}[{key!r}]") for key in keys}
    first, single = parts[keys[0]]
    batches = {
        key: tf.nest.map_structure(
            lambda x, key=key: with_fixed_rank(check_rows(x, first, f"{name}[{key!r}]")), part
        )
        for key, (part, _) in parts.items()
    }
    return (batches if isinstance(specs, Mapping) else tuple(batches.values())), single


def _cast_exactly(tensor: tf.Tensor, dtype: tf.DType, name: str) -> tf.Tensor:
    if tensor.dtype.is_floating and not dtype.is_floating:
        raise ValueError(f"{name} must be of type {dtype.name}; got {tensor.dtype.name}.")
    if tensor.dtype != dtype and dtype.is_integer:
        known = tf.get_static_value(tensor)
        if known is not None and (known.astype(dtype.as_numpy_dtype) != known).any():
            raise ValueError(f"{name} must fit {dtype.name}; got values that would wrap.")
    return tf.cast(tensor, dtype)


def _to_tensor(value: TensorLike) -> tf.Tensor:
    if isinstance(value, dict):
        raise ValueError(
            "A policy takes a dict only if its observation_spec is one. Give it such a spec, or "
            "flatten nested observations."
        )
    has_tensors = any(map(tf.is_tensor, tf.nest.flatten(value)))
    if isinstance(value, list | tuple | float) and not has_tensors:
        value = np.asarray(value)  # TensorFlow would round Python floats to float32.
    return tf.convert_to_tensor(value)
