"""Entropy-regularised losses for discrete actions: soft Q-learning, Munchausen DQN and SAC."""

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
    Rule,
)
from rlops._core.checking.checks import BATCHES, TRANSITIONS, checked
from rlops._core.losses.critics import min_over_critics
from rlops._core.maths import guards
from rlops._core.maths.indexing import take
from rlops._core.maths.limits import at_least
from rlops._core.maths.logits import mask_illegal, soft_maximum, take_legal
from rlops._core.maths.selection import bootstrap, expectation, masked_product
from rlops._core.primitives.policies import entropy
from rlops._core.types import LossOutput, TensorLike
from rlops.action_value_ops import regress, regress_critics
from rlops.policy.sac_td3 import SACActorExtra, sac_temperature_loss

_STEP = {
    "a_tm1": Index("B"),
    "r_t": "B",
    "pcont_t": Discount("B"),
    "huber_delta": HUBER_DELTA,
    "legal_actions_mask_t": Mask("B A"),
}
_SOFT_Q = {"q_tm1": "B A", **_STEP, "q_t": "B A", "temperature": Real("()", POSITIVE)}
_ALPHA = Real("()", NON_NEGATIVE)


def _next(x: tf.Tensor, pcont_t: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    return mask_illegal(x, legal, "legal_actions_mask_t", tf.not_equal(pcont_t, 0))


def _assess(logits: tf.Tensor, q_values: tf.Tensor) -> SACActorExtra:
    probs = guards.exp(guards.log_softmax(logits))
    return SACActorExtra(
        expectation(probs, tf.stop_gradient(min_over_critics(q_values))), entropy(logits)
    )


@checked(TRANSITIONS, **_SOFT_Q)
def soft_qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    temperature: TensorLike,
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""Soft Q-learning loss, which becomes `qlearning` as the temperature goes to 0.

    $$\tfrac12 \big(r_t + \gamma_t V(s_t) - Q(s_{t-1}, a_{t-1})\big)^2, \qquad
    V(s) = \tau \log \sum_a \exp\big(Q(s, a) / \tau\big)$$

    Haarnoja et al., 2017, "Reinforcement Learning with Deep Energy-Based Policies". The gradient
    flows into `q_tm1` only.

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` action values after the transition, usually a target network's.
      temperature: scalar τ > 0.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[B, A]` actions that the sum runs over.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> soft_qlearning([[1., 2.]], [0], [0.], [1.], [[0., 0.]], 1.).extra.target.numpy().round(4)
    array([0.6931], dtype=float32)
    """
    v_t = soft_maximum(_next(q_t, pcont_t, legal_actions_mask_t), temperature)
    return regress(q_tm1, a_tm1, bootstrap(r_t, pcont_t, v_t), huber_delta)


@checked(
    TRANSITIONS,
    **_SOFT_Q,
    target_q_tm1="B A",
    bonus_scale=Real("()", UNIT),
    bonus_min=Real("()", Rule("must not be positive", lambda x: x <= 0)),
    legal_actions_mask=Mask("B A"),
)
def munchausen_qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    target_q_tm1: TensorLike,
    temperature: TensorLike = 0.03,
    *,
    bonus_scale: TensorLike = 0.9,
    bonus_min: TensorLike = -1.0,
    huber_delta: TensorLike | None = None,
    legal_actions_mask: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""Munchausen DQN loss: `soft_qlearning` with the scaled log-policy added to the reward.

    $$r_t + \alpha \max\big(\tau \log \pi(a_{t-1} \mid s_{t-1}),\; l_0\big), \qquad
    \pi = \operatorname{softmax}(Q_\text{target} / \tau)$$

    Vieillard, Pietquin and Geist, 2020, "Munchausen Reinforcement Learning", whose values are the
    defaults. The gradient flows into `q_tm1` only.

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` the target network's values after the transition.
      target_q_tm1: `[B, A]` the target network's values before it.
      temperature: scalar τ > 0.
      bonus_scale: scalar α in [0, 1].
      bonus_min: scalar l₀ ≤ 0.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask: `[B, A]` actions that π may take before the transition.
      legal_actions_mask_t: `[B, A]` the same after it.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> q = [[0., 9.]]
    >>> munchausen_qlearning(q, [0], [1.], [1.], q, q, bonus_scale=.5).extra.target.numpy()
    array([9.5], dtype=float32)
    """
    before = mask_illegal(target_q_tm1, legal_actions_mask, "legal_actions_mask")
    taken = take_legal(before, a_tm1, legal_actions_mask, "a_tm1")
    log_policy = taken - soft_maximum(before, temperature)
    r_t += masked_product(bonus_scale, at_least(log_policy, bonus_min))
    v_t = soft_maximum(_next(q_t, pcont_t, legal_actions_mask_t), temperature)
    return regress(q_tm1, a_tm1, bootstrap(r_t, pcont_t, v_t), huber_delta)


@checked(
    BATCHES.but(td_error=1),
    q_tm1="N B A",
    **_STEP,
    q_t="M B A",
    logits_t="B A",
    temperature=_ALPHA,
)
def discrete_sac_critic_loss(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    logits_t: TensorLike,
    temperature: TensorLike,
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""SAC's critic loss with the exact expectation over discrete next actions.

    $$\sum_i \tfrac12 \big(r_t + \gamma_t V(s_t) - Q_i(s_{t-1}, a_{t-1})\big)^2, \qquad
    V(s) = \sum_a \pi(a \mid s) \big(\min_j Q'_j(s, a) - \alpha \log \pi(a \mid s)\big)$$

    Christodoulou, 2019, "Soft Actor-Critic for Discrete Action Settings". The gradient flows into
    `q_tm1` only.

    Args:
      q_tm1: `[N, B, A]` each critic's values before the transition; a list of `[B, A]` will do.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[M, B, A]` each target critic's values after the transition.
      logits_t: `[B, A]` the policy's logits there.
      temperature: scalar α.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[B, A]` actions that the policy may take there.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[N, B]`.

    >>> q = [[[2., 6.]], [[4., 4.]]]
    >>> discrete_sac_critic_loss(q, [0], [1.], [1.], q, [[0., 0.]], 0.).extra.target.numpy()
    array([4.], dtype=float32)
    """
    after = _assess(_next(logits_t, pcont_t, legal_actions_mask_t), q_t)
    target = bootstrap(r_t, pcont_t, after.value + temperature * after.entropy)
    return regress_critics(take(q_tm1, a_tm1, "a_tm1"), target, huber_delta)


@checked(
    BATCHES, logits="B A", q_values="N B A", temperature=_ALPHA, legal_actions_mask=Mask("B A")
)
def discrete_sac_actor_loss(
    logits: TensorLike,
    q_values: TensorLike,
    temperature: TensorLike,
    *,
    legal_actions_mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""SAC's actor loss with the exact expectation over discrete actions.

    $$\sum_a \pi(a \mid s) \big(\alpha \log \pi(a \mid s) - \min_i Q_i(s, a)\big)$$

    Christodoulou, 2019, "Soft Actor-Critic for Discrete Action Settings". The gradient flows into
    `logits` only.

    Args:
      logits: `[B, A]` the policy's logits.
      q_values: `[N, B, A]` each critic's values.
      temperature: scalar α.
      legal_actions_mask: `[B, A]` actions that the policy may take.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `value` `[B]` and `entropy` `[B]`.

    >>> discrete_sac_actor_loss([[0., 0.]], [[[2., 6.]], [[4., 4.]]], 0.).loss.numpy()
    array([-3.], dtype=float32)
    """
    policy = _assess(mask_illegal(logits, legal_actions_mask, "legal_actions_mask"), q_values)
    return LossOutput(-policy.value - tf.stop_gradient(temperature) * policy.entropy, policy)


@checked(
    BATCHES.but(temperature=None),
    logits="B A",
    log_temperature="()",
    target_entropy="() | B",
    legal_actions_mask=Mask("B A"),
)
def discrete_sac_temperature_loss(
    log_temperature: TensorLike,
    logits: TensorLike,
    target_entropy: TensorLike,
    *,
    legal_actions_mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""`sac_temperature_loss` with the exact entropy of a discrete policy.

    $$\alpha \big(H(\pi(\cdot \mid s)) - \bar H\big)$$

    Christodoulou, 2019, "Soft Actor-Critic for Discrete Action Settings". The gradient flows into
    `log_temperature` only.

    Args:
      log_temperature: scalar log α, the variable to learn.
      logits: `[B, A]` the policy's logits.
      target_entropy: scalar or `[B]` target. Keep it below the log of the number of legal actions,
        or α grows without bound.
      legal_actions_mask: `[B, A]` actions that the policy may take.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `temperature` `[]`.

    >>> discrete_sac_temperature_loss(0., [[0., -np.inf]], .5).loss.numpy()
    array([-0.5], dtype=float32)
    """
    log_probs = -entropy(logits, legal_actions_mask)
    return sac_temperature_loss(log_temperature, log_probs, target_entropy)
