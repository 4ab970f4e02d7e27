"""The deterministic policy gradient, for actors whose actions are continuous."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import POSITIVE, Real
from rlops._core.checking.checks import checked, current, in_network_type
from rlops._core.interop import private
from rlops._core.interop.negation import negated
from rlops._core.interop.variables import unwrap
from rlops._core.maths import guards
from rlops._core.maths.limits import clip
from rlops._core.maths.selection import select
from rlops._core.types import LossOutput, TensorLike
from rlops.value_ops import td_learning

_USAGE = """
    with tf.GradientTape(persistent=True) as tape:
        a_max = actor(observations)
        q_max = critic(observations, a_max)
        loss = tf.reduce_mean(rlops.dpg(q_max, a_max, tape=tape).loss)
    gradients = tape.gradient(loss, actor.trainable_variables)"""

dpg_qlearning = td_learning
"""The critic's loss: `td_learning`, on the values of the action taken and the target actor's."""


class DPGExtra(NamedTuple):
    """The inputs, and the critic's slope `dqda` after clipping."""

    q_max: tf.Tensor
    a_max: tf.Tensor
    dqda: tf.Tensor


class DPGLossExtra(NamedTuple):
    """The critic's slope after clipping."""

    dqda: tf.Tensor


def _slope(q: TensorLike, a: TensorLike, tape: tf.GradientTape | None) -> tf.Tensor:
    # Any other tape would give a gradient of None.
    usable = private.is_persistent_and_recording(tape)
    if not usable and (tape is not None or tf.executing_eagerly()):
        raise ValueError(
            "dpg: tape must be the persistent tape that recorded q_max, with this call inside it:"
            + _USAGE
        )
    if not (tf.is_tensor(q) and tf.is_tensor(a) and q.dtype.is_floating and a.dtype.is_floating):
        slope = None
    elif tape is None:
        (slope,) = tf.gradients(q, a)
    else:
        with tape.stop_recording():
            slope = tape.gradient(q, a)
    if slope is None:
        usage = "" if tape is None else " The tape must watch a_max and record both:" + _USAGE
        raise ValueError(f"dpg: q_max must be computed from a_max, differentiably.{usage}")
    return tf.convert_to_tensor(slope)


def _clipped(dqda: tf.Tensor, limit: tf.Tensor | None, by_norm: bool) -> tf.Tensor:
    if limit is None:
        return dqda
    if not by_norm:
        return clip(dqda, -limit, limit)
    # Scaled down first, so that the slopes that most need clipping do not overflow their norm.
    largest = tf.stop_gradient(tf.maximum(tf.reduce_max(tf.abs(dqda), -1, keepdims=True), limit))
    scaled = dqda / largest
    squares = tf.reduce_sum(tf.square(scaled), -1, keepdims=True)
    within = squares <= tf.square(limit / largest)
    return tf.where(
        within, dqda, limit * scaled * tf.math.rsqrt(select(negated(within), squares, 1))
    )


def _surrogate(actions: tf.Tensor, dqda: tf.Tensor) -> tf.Tensor:
    # `(dqda + a) − a` would round a small slope away beside a large action.
    error = tf.stop_gradient(dqda) - (actions - tf.stop_gradient(actions))
    return 0.5 * tf.reduce_sum(guards.square(error), -1)


@checked(a_max="... D", q_max="... | ... 1", dqda_clipping=Real("()", POSITIVE))
def dpg(
    q_max: TensorLike,
    a_max: TensorLike,
    dqda_clipping: TensorLike | None = None,
    clip_norm: bool = False,
    name: str = "DpgLearning",
    *,
    tape: tf.GradientTape | None = None,
) -> LossOutput:
    r"""Actor loss of the deterministic policy gradient.

    $$L = \tfrac12 \big\lVert \mathrm{sg}\big(a + \nabla_a Q\big) - a \big\rVert^2,
    \qquad \nabla_a L = -\nabla_a Q$$

    Silver et al., 2014, "Deterministic Policy Gradient Algorithms". The loss is a surrogate: it
    pulls the action towards a fixed target one slope uphill, so its gradient is −dq/da and reaches
    the actor but never the critic. Its value, half the squared slope, says nothing about how good
    the actor is and need not fall; watch `q_max` for that. Train the critic with `dpg_qlearning`.

    Args:
      q_max: `[...]` or `[..., 1]` the critic's values, computed from `a_max`.
      a_max: `[..., D]` the actor's actions.
      dqda_clipping: positive scalar limit on each entry of the slope.
      clip_norm: limit the length of each action's slope instead.
      name: name scope.
      tape: the persistent tape that recorded `q_max`, with this call inside it. Eager code needs
        it; `tf.function` and TensorFlow 1 graphs do not.

    Returns:
      `loss` `[...]`, and `extra` with `q_max` `[...]` (or as given), `a_max` `[..., D]` and `dqda`
      `[..., D]`. `tape` does not record how `dqda` was taken; an outer tape does.

    >>> a = tf.Variable([[1., 2.]])
    >>> with tf.GradientTape(persistent=True) as tape:
    ...     loss = dpg(tf.reduce_sum(a * [3., -4.], -1), a, tape=tape).loss
    >>> tape.gradient(loss, a).numpy()
    array([[-3.,  4.]], dtype=float32)
    """
    # The checked tensors may be casts or reshapes, which q_max was not computed from.
    given = current().given
    slope = _slope(unwrap(given["q_max"]), unwrap(given["a_max"]), tape)
    with tf.control_dependencies([q_max]):  # Keeps the check of its shape in a pruned graph.
        slope = tf.identity(tf.cast(slope, current().real))
    dqda = _clipped(slope, dqda_clipping, clip_norm)
    return LossOutput(
        _surrogate(a_max, dqda), DPGExtra(*map(in_network_type, (q_max, a_max, dqda)))
    )


@checked(a_t="... D", dqda_t="... D", dqda_clipping=Real("()", POSITIVE))
def dpg_loss(
    a_t: TensorLike,
    dqda_t: TensorLike,
    dqda_clipping: TensorLike | None = None,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""The surrogate loss of `dpg`, for a slope that you have taken yourself.

    $$L = \tfrac12 \big\lVert \mathrm{sg}\big(a + \nabla_a Q\big) - a \big\rVert^2$$

    Silver et al., 2014, "Deterministic Policy Gradient Algorithms". The gradient by `a_t` is minus
    the clipped slope, and none flows into `dqda_t`.

    Args:
      a_t: `[..., D]` the actor's actions.
      dqda_t: `[..., D]` gradient of the critic's value by those actions.
      dqda_clipping: positive scalar limit on the length of each action's slope.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with the clipped `dqda` `[..., D]`.

    >>> dpg_loss([[0., 0.]], [[6., 8.]], 5.).extra.dqda.numpy()
    array([[3., 4.]], dtype=float32)
    """
    dqda = tf.stop_gradient(_clipped(dqda_t, dqda_clipping, by_norm=True))
    return LossOutput(_surrogate(a_t, dqda), DPGLossExtra(in_network_type(dqda)))
