"""Reading a user's policy: a TensorFlow Probability distribution, or anything shaped like one."""

from collections.abc import Mapping
from typing import Protocol, cast

import tensorflow as tf

from rlops._core.checking.arguments import Data
from rlops._core.checking.checks import current
from rlops._core.checking.nests import Component
from rlops._core.maths.axes import align_first_axes, append_axes
from rlops._core.maths.selection import select
from rlops._core.types import Distribution, TensorLike


class _Parameter(Protocol):
    def instance_event_ndims(self, instance: Distribution) -> int | None: ...


class _Copyable(Protocol):
    """What only TensorFlow Probability's own distributions have."""

    parameters: Mapping[str, TensorLike]

    def parameter_properties(self) -> Mapping[str, _Parameter]: ...

    def copy(self, **parameters: object) -> Distribution: ...


def _outline(policy: Distribution, part: str) -> tuple[tf.TensorShape, tf.Tensor]:
    """What is known of the batch or event shape when tracing, and all of it at run time."""
    known = tf.TensorShape(getattr(policy, f"{part}_shape"))
    if known.is_fully_defined():
        return known, tf.constant(known.as_list(), tf.int32)
    return known, getattr(policy, f"{part}_shape_tensor")()


def _like_an_action(policy: Distribution) -> tf.Tensor:
    (batch, batch_sizes), (event, event_sizes) = (_outline(policy, p) for p in ("batch", "event"))
    like = tf.zeros(tf.concat([batch_sizes, event_sizes], 0), tf.bool)
    like.set_shape(batch.concatenate(event))
    return like


def _gate(policy: Distribution, mask: tf.Tensor, trailing: int | tf.Tensor) -> Distribution:
    """A copy whose parameters get no gradient, not even NaN, from the steps that are masked."""
    copyable = cast(_Copyable, policy)
    try:
        properties = copyable.parameter_properties()
    except (AttributeError, NotImplementedError):
        return policy
    gated = {}
    for key, described in properties.items():
        value: TensorLike = copyable.parameters.get(key)
        event_axes = None if value is None else described.instance_event_ndims(policy)
        if event_axes is None or tf.nest.is_nested(event_axes):
            continue
        if hasattr(value, "log_prob"):
            gated[key] = _gate(value, mask, trailing + event_axes)
        elif tf.is_tensor(value) and tf.as_dtype(value.dtype).is_floating:
            value = tf.convert_to_tensor(value)
            used = append_axes(mask, trailing + event_axes)
            gated[key] = tf.where(used, value, tf.stop_gradient(value))
    return copyable.copy(**gated) if gated else policy


def read(
    policy: Component, action: Component, index: int, rows: str, mask: tf.Tensor | None = None
) -> tuple[Distribution, tf.Tensor]:
    """Checks one component, whose batch starts with the axes `rows`; returns it and its actions."""
    call, distribution = current(), policy.value
    if not hasattr(distribution, "log_prob"):
        raise TypeError(
            f"{call.function}: {policy.label} must be a distribution; got "
            f"{type(distribution).__name__}. For logits, use the discrete_ function."
        )
    pattern = f"{rows} ...P{index}"
    like = call.check(policy.label, _like_an_action(distribution), Data(pattern))
    actions = call.check(action.label, action.value, Data("..._"))
    if not rows and None not in (like.shape.rank, actions.shape.rank):
        pattern = "_ " * (actions.shape.rank - like.shape.rank) + pattern  # Several samples.
    with tf.control_dependencies([like]):
        actions = tf.stop_gradient(call.check(action.label, actions, Data(pattern)))
    dtype = getattr(distribution, "dtype", None)
    if isinstance(dtype, tf.DType) and dtype.is_floating:
        actions = tf.cast(actions, dtype)
    if mask is None:
        return distribution, actions
    used = align_first_axes(mask, actions)
    if actions.dtype.is_floating:
        used |= tf.math.is_finite(actions)  # 0 may lie outside the support, so spare what can stay.
    batch, sizes = _outline(distribution, "batch")
    trailing = (tf.size(sizes) if batch.rank is None else batch.rank) - len(rows.split())
    return _gate(distribution, mask, trailing), select(used, actions)


def sum_trailing(x: tf.Tensor, rank: int | tf.Tensor) -> tf.Tensor:
    """Sums every axis after the first `rank`: independent dimensions of one action."""
    if isinstance(rank, int) and x.shape.rank is not None:
        return tf.reduce_sum(x, list(range(rank, x.shape.rank)))
    return tf.reduce_sum(x, tf.range(rank, tf.maximum(tf.rank(x), rank)))
