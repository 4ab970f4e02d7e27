"""Losses of TD3, SAC and REDQ, for continuous actions.

Critics are stacked on the first axis, `[N, B]`; a list of `[B]` tensors will do. Targets and actors
use the lowest of the critics that they are given. TD3's actor loss is `dpg`.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import HUBER_DELTA, NON_NEGATIVE, STEP_COUNT, Discount, Real
from rlops._core.checking.checks import BATCHES, checked, in_network_type, require
from rlops._core.losses.critics import min_over_critics
from rlops._core.maths import guards, random
from rlops._core.maths.axes import axis_size
from rlops._core.maths.limits import clip
from rlops._core.maths.random import Seed
from rlops._core.maths.selection import bootstrap, masked_product, select
from rlops._core.types import LossOutput, TensorLike
from rlops.action_value_ops import regress_critics


class SACActorExtra(NamedTuple):
    """The policy's value by the lowest critic, and its entropy, or one-sample estimates of them."""

    value: tf.Tensor
    entropy: tf.Tensor


class SACTemperatureExtra(NamedTuple):
    """The temperature α, with no gradient."""

    temperature: tf.Tensor


_SIZE = Real("()", NON_NEGATIVE)
_BOX_RULE = "must be at least low, and both finite"
_CRITICS = {
    "q_tm1": "N B",
    "r_t": "B",
    "pcont_t": Discount("B"),
    "q_t": "M B",
    "huber_delta": HUBER_DELTA,
}


@checked(
    actions="... D",
    low="() | D",
    high="() | D",
    noise_std=Real("() | D", NON_NEGATIVE),
    noise_clip=Real("() | D", NON_NEGATIVE),
)
def td3_target_action(
    actions: TensorLike,
    low: TensorLike,
    high: TensorLike,
    noise_std: TensorLike = 0.2,
    noise_clip: TensorLike = 0.5,
    *,
    seed: Seed = None,
    name: str | None = None,
) -> tf.Tensor:
    r"""TD3's target policy smoothing: the target actor's action with clipped noise.

    $$\operatorname{clip}\big(a + h \operatorname{clip}(\sigma \xi, -c, c),\;
    \text{low}, \text{high}\big), \qquad h = \frac{\text{high} - \text{low}}{2},\quad
    \xi \sim \mathcal N(0, I)$$

    Fujimoto, van Hoof and Meger, 2018, "Addressing Function Approximation Error in Actor-Critic
    Methods". σ and c are in half-widths of the action box, so the paper's defaults suit any box.

    Args:
      actions: `[..., D]` the target actor's actions a.
      low: scalar or `[D]` finite lower bounds.
      high: scalar or `[D]` finite upper bounds.
      noise_std: scalar or `[D]` σ.
      noise_clip: scalar or `[D]` c.
      seed: an int or a stateless seed; the same seed gives the same noise.
      name: name scope.

    Returns:
      `[..., D]` actions, with no gradient.

    >>> td3_target_action([[-9., 9.]], -2., 2., seed=0).numpy()
    array([[-2.,  2.]], dtype=float32)
    """
    half = (high - low) / 2
    half = require((half >= 0) & tf.math.is_finite(half), half, "high", _BOX_RULE)
    noise = random.normal(tf.shape(actions), seed, half.dtype)
    noise = half * clip(noise_std * noise, -noise_clip, noise_clip)
    return in_network_type(tf.stop_gradient(clip(actions + noise, low, high)))


@checked(BATCHES.but(td_error=1), **_CRITICS)
def td3_critic_loss(
    q_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    *,
    huber_delta: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""Clipped double Q-learning: every critic moves towards the lowest target critic.

    $$\sum_i \tfrac12 \big(r_t + \gamma_t \min_j Q'_j(s_t, a_t) - Q_i(s_{t-1}, a_{t-1})\big)^2$$

    Fujimoto, van Hoof and Meger, 2018, "Addressing Function Approximation Error in Actor-Critic
    Methods". The gradient flows into `q_tm1` only.

    Args:
      q_tm1: `[N, B]` each critic's value of the action taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[M, B]` each target critic's value of the action from `td3_target_action`.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[N, B]`.

    >>> td3_critic_loss([[1.], [2.]], [1.], [.5], [[6.], [4.]]).loss.numpy()
    array([2.5], dtype=float32)
    """
    return regress_critics(q_tm1, bootstrap(r_t, pcont_t, min_over_critics(q_t)), huber_delta)


@checked(BATCHES.but(td_error=1), **_CRITICS, log_probs_t="B", temperature=_SIZE)
def sac_critic_loss(
    q_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    log_probs_t: TensorLike,
    temperature: TensorLike,
    *,
    huber_delta: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""SAC's critic loss: `td3_critic_loss` with an entropy bonus in the target.

    $$\sum_i \tfrac12 \Big(r_t + \gamma_t \big(\min_j Q'_j(s_t, a_t)
    - \alpha \log \pi(a_t \mid s_t)\big) - Q_i(s_{t-1}, a_{t-1})\Big)^2$$

    Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications". The gradient flows into
    `q_tm1` only.

    Args:
      q_tm1: `[N, B]` each critic's value of the action taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[M, B]` each target critic's value of an action that the policy draws at the next state.
      log_probs_t: `[B]` that action's log-probability.
      temperature: scalar α.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[N, B]`.

    >>> sac_critic_loss([[1.], [2.]], [1.], [.5], [[6.], [4.]], [-4.], .5).extra.target.numpy()
    array([4.], dtype=float32)
    """
    v_t = min_over_critics(q_t) - masked_product(temperature, log_probs_t)
    return regress_critics(q_tm1, bootstrap(r_t, pcont_t, v_t), huber_delta)


@checked(
    BATCHES.but(td_error=1),
    **_CRITICS,
    log_probs_t="B",
    temperature=_SIZE,
    subset_size=STEP_COUNT,
)
def redq_critic_loss(
    q_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    log_probs_t: TensorLike,
    temperature: TensorLike,
    *,
    subset_size: TensorLike = 2,
    huber_delta: TensorLike | None = None,
    seed: Seed = None,
    name: str | None = None,
) -> LossOutput:
    r"""REDQ's critic loss: SAC's, with the lowest of a random few of many target critics.

    $$\sum_i \tfrac12 \Big(r_t + \gamma_t \big(\min_{j \in \mathcal M} Q'_j(s_t, a_t)
    - \alpha \log \pi(a_t \mid s_t)\big) - Q_i(s_{t-1}, a_{t-1})\Big)^2$$

    Chen et al., 2021, "Randomized Ensembled Double Q-Learning". One subset, drawn without
    replacement, serves the whole batch. The gradient flows into `q_tm1` only. The actor follows the
    mean of all critics, so give `sac_actor_loss` that mean as its only critic.

    REDQ has about ten critics, and makes many updates for each step of the environment.

    Args:
      q_tm1: `[N, B]` each critic's value of the action taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[M, B]` each target critic's value of an action that the policy draws at the next state.
      log_probs_t: `[B]` that action's log-probability.
      temperature: scalar α; 0 for a deterministic policy.
      subset_size: scalar number of target critics to draw, from 1 to M.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      seed: an integer or a `[2]` stateless seed, which repeats the subset; None draws anew.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[N, B]`.

    >>> redq_critic_loss([[1.]], [1.], [.5], [[4.], [4.], [6.]], [-4.], .5).extra.target.numpy()
    array([4.], dtype=float32)
    """
    critics = axis_size(q_t, 0)
    fits = subset_size <= tf.cast(critics, subset_size.dtype)
    q_t = require(fits, q_t, "subset_size", "must be at most the number of critics in q_t")
    shuffled = tf.argsort(random.uniform([critics], seed))
    left_out = tf.cast(shuffled, subset_size.dtype) >= subset_size
    lowest = min_over_critics(select(~left_out[:, None], q_t, np.inf))
    v_t = lowest - masked_product(temperature, log_probs_t)
    return regress_critics(q_tm1, bootstrap(r_t, pcont_t, v_t), huber_delta)


@checked(BATCHES, log_probs="B", q_values="N B", temperature=_SIZE)
def sac_actor_loss(
    log_probs: TensorLike, q_values: TensorLike, temperature: TensorLike, *, name: str | None = None
) -> LossOutput:
    r"""SAC's actor loss, at a reparameterised action such as `squashed_gaussian_sample` draws.

    $$\alpha \log \pi(a \mid s) - \min_i Q_i(s, a)$$

    Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications". The gradient reaches the
    actor through both `log_probs` and `q_values`, so apply it to the actor's variables only. None
    flows into the temperature.

    Args:
      log_probs: `[B]` log-probabilities of the actions.
      q_values: `[N, B]` each critic's value of them.
      temperature: scalar α.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `value` `[B]` and `entropy` `[B]`, which is −log π.

    >>> sac_actor_loss([-2.], [[6.], [4.]], .5).loss.numpy()
    array([-5.], dtype=float32)
    """
    value = min_over_critics(q_values)
    loss = masked_product(tf.stop_gradient(temperature), log_probs) - value
    return LossOutput(loss, SACActorExtra(value, -log_probs))


@checked(
    BATCHES.but(temperature=None), log_probs="B", log_temperature="()", target_entropy="() | B"
)
def sac_temperature_loss(
    log_temperature: TensorLike,
    log_probs: TensorLike,
    target_entropy: TensorLike,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""SAC's dual loss, which raises the temperature while the entropy is below its target.

    $$-\alpha \big(\log \pi(a \mid s) + \bar H\big)$$

    Haarnoja et al., 2018, "Soft Actor-Critic Algorithms and Applications". The gradient flows into
    `log_temperature` only.

    Args:
      log_temperature: scalar log α, the variable to learn.
      log_probs: `[B]` log-probabilities of actions that the policy draws.
      target_entropy: scalar or `[B]` target. The paper takes minus the action's dimension.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `temperature` `[]`.

    >>> sac_temperature_loss(0., [3.], -1.).loss.numpy()
    array([-2.], dtype=float32)
    """
    temperature = tf.exp(log_temperature)
    loss = -guards.times(temperature, tf.stop_gradient(log_probs + target_entropy))
    return LossOutput(loss, SACTemperatureExtra(tf.stop_gradient(temperature)))
