"""Losses for learning from a fixed data set: conservative and implicit Q-learning.

Critics are stacked on the first axis, `[N, B]`, as in `sac_critic_loss`.
"""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import (
    HUBER_DELTA,
    NON_NEGATIVE,
    POSITIVE,
    UNIT,
    Discount,
    Index,
    Mask,
    Real,
)
from rlops._core.checking.checks import BATCHES, TRANSITIONS, checked
from rlops._core.losses.critics import min_over_critics
from rlops._core.maths import guards
from rlops._core.maths.axes import axis_size
from rlops._core.maths.limits import at_most, nan_to_gradient
from rlops._core.maths.logits import mask_illegal, soft_maximum, take_legal
from rlops._core.maths.selection import bootstrap, masked_product, maybe_stop_gradient
from rlops._core.types import LossOutput, TensorLike
from rlops.action_value_ops import regress_critics
from rlops.value_ops import TDExtra


class CQLExtra(NamedTuple):
    """The soft maximum of Q, which the loss pushes down, and Q of the data's action."""

    soft_value: tf.Tensor
    data_value: tf.Tensor


class IQLActorExtra(NamedTuple):
    """The advantage of the data's action and the weight made of it, with no gradient."""

    advantage: tf.Tensor
    weight: tf.Tensor


_POSITIVE = Real("()", POSITIVE)
_EXPECTILE = Real("()", UNIT)


@checked(
    TRANSITIONS,
    q_values="B A",
    actions=Index("B"),
    temperature=_POSITIVE,
    legal_actions_mask=Mask("B A"),
)
def cql_loss(
    q_values: TensorLike,
    actions: TensorLike,
    *,
    temperature: TensorLike = 1.0,
    legal_actions_mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""The penalty of conservative Q-learning, for discrete actions.

    $$\tau \log \sum_a \exp\big(Q(s, a) / \tau\big) - Q(s, a_\text{data})$$

    Kumar et al., 2020, "Conservative Q-Learning for Offline Reinforcement Learning". Add a multiple
    of it to a TD loss such as `double_qlearning`. The gradient flows into `q_values` only.

    Args:
      q_values: `[B, A]` action values.
      actions: `[B]` the data's actions.
      temperature: scalar τ > 0.
      legal_actions_mask: `[B, A]` actions that the sum runs over, the data's among them.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `soft_value` `[B]` and `data_value` `[B]`.

    >>> cql_loss([[1., 1.]], [0]).loss.numpy().round(4)
    array([0.6931], dtype=float32)
    """
    allowed = mask_illegal(q_values, legal_actions_mask, "legal_actions_mask")
    soft_value = soft_maximum(allowed, tf.stop_gradient(temperature))
    data_value = take_legal(q_values, actions, legal_actions_mask, "actions")
    return LossOutput(soft_value - data_value, CQLExtra(soft_value, data_value))


@checked(
    BATCHES, q_values="B", sample_q_values="S B", sample_log_probs="S B", temperature=_POSITIVE
)
def continuous_cql_loss(
    q_values: TensorLike,
    sample_q_values: TensorLike,
    sample_log_probs: TensorLike,
    *,
    temperature: TensorLike = 1.0,
    name: str | None = None,
) -> LossOutput:
    r"""The penalty of conservative Q-learning, with its integral estimated by importance sampling.

    $$\tau \log \frac1S \sum_i \frac{\exp\big(Q(s, a_i) / \tau\big)}{q_i(a_i)}
    - Q(s, a_\text{data})$$

    Kumar et al., 2020, "Conservative Q-Learning for Offline Reinforcement Learning". The paper
    joins actions from the uniform distribution and from the policy. Add a multiple of the penalty
    to each critic's TD loss. The gradient flows into both kinds of Q-value.

    The authors' code, and ports of it such as CORL, take `τ·logsumexp((Q − log q) / τ)`. They leave
    out the 1/S, and divide log q by τ as well. For that form, pass `sample_log_probs / τ` and add
    τ·log S to the loss. The constant has no gradient, but it matters where the penalty is held to
    a threshold by a Lagrange multiplier.

    Args:
      q_values: `[B]` one critic's value of the data's action.
      sample_q_values: `[S, B]` its values of S sampled actions.
      sample_log_probs: `[S, B]` each one's log-density under the distribution q that drew it.
      temperature: scalar τ > 0.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `soft_value` `[B]` and `data_value` `[B]`.

    >>> continuous_cql_loss([1.], [[3.], [3.]], [[-1.], [-1.]]).loss.numpy().round(4)
    array([3.], dtype=float32)
    """
    temperature = tf.stop_gradient(temperature)
    log_count = tf.math.log(tf.cast(axis_size(sample_q_values, 0), q_values.dtype))
    corrected = sample_q_values - temperature * (tf.stop_gradient(sample_log_probs) + log_count)
    soft_value = soft_maximum(corrected, temperature, 0)
    return LossOutput(soft_value - q_values, CQLExtra(soft_value, q_values))


def _expectile_loss(predictions: tf.Tensor, targets: tf.Tensor, level: tf.Tensor) -> LossOutput:
    error = targets - predictions
    weight = tf.stop_gradient(tf.where(error < 0, 1 - level, level))
    return LossOutput(weight * guards.square(error), TDExtra(targets, error))


@checked(predictions="...", targets="...", expectile=_EXPECTILE)
def expectile_loss(
    predictions: TensorLike,
    targets: TensorLike,
    expectile: TensorLike,
    *,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""Asymmetric squared error, least in the mean at an expectile of the targets.

    $$\big|\tau - [u < 0]\big|\; u^2, \qquad u = \text{target} - \text{prediction}$$

    Newey and Powell, 1987, "Asymmetric Least Squares Estimation and Testing". τ = ½ gives ½u² and
    the mean; towards 1 the prediction nears the largest target.

    Args:
      predictions: `[...]` predictions.
      targets: `[...]` targets.
      expectile: scalar τ in [0, 1], with no gradient.
      stop_target_gradients: False lets the gradient into `targets`.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `target` `[...]` and `td_error` `[...]`, which is u.

    >>> expectile_loss([0., 0.], [2., -2.], .75).loss.numpy()
    array([3., 1.], dtype=float32)
    """
    targets = maybe_stop_gradient(targets, stop_target_gradients)
    return _expectile_loss(predictions, targets, expectile)


@checked(BATCHES, values="B", q_values="N B", expectile=_EXPECTILE)
def iql_value_loss(
    values: TensorLike,
    q_values: TensorLike,
    expectile: TensorLike = 0.7,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""IQL's value loss: V moves to an upper expectile of Q over the data's actions.

    $$\big|\tau - [u < 0]\big|\; u^2, \qquad u = \min_i Q'_i(s, a) - V(s)$$

    Kostrikov, Nair and Levine, 2022, "Offline Reinforcement Learning with Implicit Q-Learning". The
    gradient flows into `values` only.

    `iql_critic_loss` and `iql_actor_loss` also have a gradient by their first argument only. So,
    unlike SAC's losses, the three may be added up and minimised together.

    Args:
      values: `[B]` state values.
      q_values: `[N, B]` each target critic's value of the data's action.
      expectile: scalar τ in [0, 1].
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> iql_value_loss([0.], [[2.], [5.]], .75).loss.numpy()
    array([3.], dtype=float32)
    """
    return _expectile_loss(values, tf.stop_gradient(min_over_critics(q_values)), expectile)


@checked(
    BATCHES.but(td_error=1),
    q_tm1="N B",
    r_t="B",
    pcont_t=Discount("B"),
    v_t="B",
    huber_delta=HUBER_DELTA,
)
def iql_critic_loss(
    q_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    v_t: TensorLike,
    *,
    huber_delta: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""IQL's critic loss, whose target asks about no action outside the data.

    $$\sum_i \tfrac12 \big(r_t + \gamma_t V(s_t) - Q_i(s_{t-1}, a_{t-1})\big)^2$$

    Kostrikov, Nair and Levine, 2022, "Offline Reinforcement Learning with Implicit Q-Learning",
    with the ½ of every TD loss here. The gradient flows into `q_tm1` only.

    Args:
      q_tm1: `[N, B]` each critic's value of the data's action.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      v_t: `[B]` state values after the transition.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[N, B]`.

    >>> iql_critic_loss([[1.], [2.]], [1.], [.5], [4.]).loss.numpy()
    array([2.5], dtype=float32)
    """
    return regress_critics(q_tm1, bootstrap(r_t, pcont_t, v_t), huber_delta)


@checked(
    BATCHES,
    log_probs="B",
    q_values="N B",
    values="B",
    inverse_temperature=Real("()", NON_NEGATIVE),
    max_weight=_POSITIVE,
)
def iql_actor_loss(
    log_probs: TensorLike,
    q_values: TensorLike,
    values: TensorLike,
    inverse_temperature: TensorLike = 3.0,
    *,
    max_weight: TensorLike = 100.0,
    name: str | None = None,
) -> LossOutput:
    r"""Advantage-weighted regression onto the data's actions, as in IQL, AWR and AWAC.

    $$-\min\big(e^{\beta A}, w_\text{max}\big) \log \pi(a \mid s), \qquad
    A = \min_i Q'_i(s, a) - V(s)$$

    Kostrikov, Nair and Levine, 2022, "Offline Reinforcement Learning with Implicit Q-Learning". The
    gradient flows into `log_probs` only.

    Args:
      log_probs: `[B]` the policy's log-probabilities of the data's actions.
      q_values: `[N, B]` each target critic's value of them.
      values: `[B]` state values.
      inverse_temperature: scalar β; 0 is behaviour cloning.
      max_weight: scalar limit on the weight.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `advantage` `[B]` and `weight` `[B]`.

    >>> iql_actor_loss([-1., -1.], [[0., 500.]], [0., 0.]).loss.numpy()
    array([  1., 100.], dtype=float32)
    """
    advantage = tf.stop_gradient(min_over_critics(q_values) - values)
    weight = tf.stop_gradient(
        at_most(tf.exp(masked_product(inverse_temperature, advantage)), max_weight)
    )
    loss = guards.by_element(lambda x: nan_to_gradient(-masked_product(weight, x), x), log_probs)
    return LossOutput(loss, IQLActorExtra(advantage, weight))
