"""Policy gradients for any distribution over actions, continuous ones above all.

A policy is a TensorFlow Probability distribution, or an object with its `log_prob`, `entropy`,
`batch_shape` and `event_shape`. An action with several components is a list, tuple or dict of
tensors, and so is its policy. Components are independent, and so are batch axes beyond those of
the action values, as with a `Normal` of batch shape `[T, B, D]`: their log-probabilities add up.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, Mask
from rlops._core.checking.checks import SEQUENCES, SUMS_OVER_TIME, TRANSITIONS, checked, current
from rlops._core.checking.nests import components
from rlops._core.losses import actor_critic
from rlops._core.maths import guards
from rlops._core.maths.axes import rank_of
from rlops._core.maths.policies import read, sum_trailing
from rlops._core.maths.selection import maybe_stop_gradient, select
from rlops._core.types import (
    Distribution,
    DistributionNest,
    LossOutput,
    TensorLike,
    TensorNest,
    Variables,
)


class PolicyEntropyExtra(NamedTuple):
    """The policy's entropy, in nats."""

    entropy: tf.Tensor


SequenceA2CExtra = actor_critic.ActorCriticExtra
"""The `extra` of `sequence_a2c_loss`, which describes its fields."""


def _read(
    policies: DistributionNest, actions: TensorNest, rows: str, mask: tf.Tensor | None = None
) -> tuple[list[Distribution], list[tf.Tensor]]:
    """Each component's distribution, and the log-probabilities of its actions."""
    pairs = components(policies=policies, actions=actions)
    heads = [read(policy, action, i, rows, mask) for i, (policy, action) in enumerate(pairs)]
    return [p for p, _ in heads], [
        current().check("policies", p.log_prob(a), "..._") for p, a in heads
    ]


def _step_axes() -> list[str]:
    """The axes of the steps as the user gave them, since a distribution's cannot be folded."""
    folding = current().folding
    return (folding.spread(Mask("T B")).shape if folding else "T B").split()


def _read_steps(
    policies: DistributionNest, actions: TensorNest, mask: tf.Tensor | None
) -> tuple[list[Distribution], list[tf.Tensor]]:
    if folding := current().folding:
        mask = folding.unfold(mask, SEQUENCES, SEQUENCES.axis)
    return _read(policies, actions, " ".join(_step_axes()), mask)


def _per_step(terms: list[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
    """Adds up the components and dimensions of each step into `[T, B]`."""
    axes = _step_axes()
    pattern = " ".join([*axes, "..._"])
    sums = [sum_trailing(current().check("policies", x, pattern), len(axes)) for x in terms]
    return select(mask, tf.add_n([current().check("policies", x, "T B") for x in sums]))


@checked()
def policy_gradient(
    policies: DistributionNest,
    actions: TensorNest,
    action_values: TensorLike,
    policy_vars: Variables | None = None,
    name: str = "policy_gradient",
    *,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    r"""The score-function loss of each action taken.

    $$-\mathrm{sg}(Q)\, \log \pi\big(\mathrm{sg}(a)\big)$$

    Williams, 1992, "Simple Statistical Gradient-Following Algorithms for Connectionist
    Reinforcement Learning". It is a surrogate: only its gradient has meaning.

    Args:
      policies: a distribution of batch shape `[...]`, or a nest of them.
      actions: `[..., D]` actions taken, in the distribution's batch and event shape, after any
        sample axes. No gradient flows into them.
      action_values: `[...]` returns or advantages. No gradient flows into them.
      policy_vars: not needed; accepted for trfl's sake.
      name: name scope.
      stop_target_gradients: False lets the gradient into `action_values`.

    Returns:
      `[...]` losses.

    >>> import tensorflow_probability as tfp
    >>> policy_gradient(tfp.distributions.Exponential([1.]), [3.], [2.]).numpy()
    array([6.], dtype=float32)
    """
    _, terms = _read(policies, actions, "")
    check = current().check
    rank = rank_of(check("action_values", action_values, "..._"))
    log_probs = tf.add_n([check("policies", sum_trailing(x, rank), "...") for x in terms])
    weights = check("action_values", action_values, "...")
    return -guards.times(log_probs, maybe_stop_gradient(weights, stop_target_gradients))


@checked(SUMS_OVER_TIME, mask=Mask("T B"))
def policy_gradient_loss(
    policies: DistributionNest,
    actions: TensorNest,
    action_values: TensorLike,
    policy_vars: Variables | None = None,
    name: str = "policy_gradient_loss",
    *,
    mask: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    r"""`policy_gradient` of sequences, summed over time.

    $$-\sum_t \mathrm{sg}(Q_t)\, \log \pi(a_t \mid s_t)$$

    Args:
      policies: a distribution of batch shape `[T, B, ...]`, or a nest of them.
      actions: `[T, B, ...]` actions taken, in the distribution's batch and event shape.
      action_values: `[T, B]` returns or advantages. No gradient flows into them.
      policy_vars: not needed; accepted for trfl's sake.
      name: name scope.
      mask: `[T, B]` false for padding, as in `sequence_a2c_loss`.
      stop_target_gradients: False lets the gradient into `action_values`.

    Returns:
      `[B]` losses.

    >>> import tensorflow_probability as tfp
    >>> policy = tfp.distributions.Exponential(tf.ones([1, 1, 2]))
    >>> policy_gradient_loss(policy, [[[3., 4.]]], [[2.]]).numpy()
    array([14.], dtype=float32)
    """
    log_probs = _per_step(_read_steps(policies, actions, mask)[1], mask)
    weights = select(mask, current().check("action_values", action_values, "T B"))
    return -tf.reduce_sum(
        guards.times(log_probs, maybe_stop_gradient(weights, stop_target_gradients)), 0
    )


@checked()
def policy_entropy_loss(
    policies: DistributionNest,
    policy_vars: Variables | None = None,
    scale_op: Callable[[DistributionNest], TensorLike] | None = None,
    name: str = "policy_entropy_loss",
) -> LossOutput:
    r"""Minus the entropy of a policy: a loss that keeps it exploring.

    $$-c\, H(\pi)$$

    Williams and Peng, 1991, "Function Optimization Using Connectionist Reinforcement Learning
    Algorithms".

    Args:
      policies: a distribution of batch shape `[...]`, or a nest of them, all of that shape.
      policy_vars: not needed; accepted for trfl's sake.
      scale_op: takes `policies` and returns the factor c, a scalar or `[...]`. By default c is 1.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `entropy` `[...]`, which is never scaled.

    >>> import tensorflow_probability as tfp
    >>> policy_entropy_loss(tfp.distributions.Exponential([1.])).loss.numpy()
    array([-1.], dtype=float32)
    """
    check = current().check
    heads = components(policies=policies)
    entropy = tf.add_n([check(p.label, p.value.entropy(), "...") for (p,) in heads])
    scale = 1 if scale_op is None else check("scale_op(policies)", scale_op(policies), "() | ...")
    return LossOutput(-scale * entropy, PolicyEntropyExtra(entropy))


@checked(TRANSITIONS.but(advantages=1, discounted_returns=1), **actor_critic.ARGUMENTS)
def sequence_a2c_loss(
    policies: DistributionNest,
    baseline_values: TensorLike,
    actions: TensorNest,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    policy_vars: Variables | None = None,
    lambda_: TensorLike = 1,
    entropy_cost: TensorLike | None = None,
    baseline_cost: TensorLike = 1,
    entropy_scale_op: Callable[[DistributionNest], TensorLike] | None = None,
    name: str = "SequenceA2CLoss",
    *,
    mask: TensorLike | None = None,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> LossOutput:
    r"""The A2C and A3C loss of any policy, summed over time.

    $$\sum_t -\mathrm{sg}(A_t) \log \pi(a_t \mid s_t) + \tfrac12 c_v A_t^2 - c_H H_t,
    \qquad A_t = G^\lambda_t - V_t$$

    Mnih et al., 2016, "Asynchronous Methods for Deep Reinforcement Learning". With λ below 1 the
    advantages are GAE's. The returns and the actions carry no gradient.

    Args:
      policies: a distribution of batch shape `[T, B, ...]`, or a nest of them.
      baseline_values: `[T, B]` value of the state before each step.
      actions: `[T, B, ...]` actions taken, in the distribution's batch and event shape.
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      bootstrap_value: `[B]` value of the state after each column's last step that is not masked.
      policy_vars: not needed; accepted for trfl's sake.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      entropy_cost: scalar or `[B]` weight of the entropy loss; None leaves that loss out.
      baseline_cost: scalar or `[B]` weight of the value loss.
      entropy_scale_op: as `scale_op` in `policy_entropy_loss`.
      name: name scope.
      mask: `[T, B]` false for padding. Those steps count as cut out of their column, and their
        advantages and returns are 0. NaN there reaches no value, nor the gradient of any parameter
        that the distribution lists in `parameter_properties()`; a bijector's own are not covered.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` value of the observation that each step led to; read where `truncated`.
      stop_target_gradients: False lets the gradient into the returns, by the rewards, the
        discounts and λ. The gradient by the values stays as it is.

    Returns:
      `loss` `[B]`, and `extra` with `entropy` `[B]` and `entropy_loss` `[B]` (None with no
      `entropy_cost`), `baseline_loss` `[B]`, `policy_gradient_loss` `[B]`, `advantages` `[T, B]`
      and `discounted_returns` `[T, B]`.

    >>> import tensorflow_probability as tfp
    >>> policy = tfp.distributions.Exponential([[1.]])
    >>> sequence_a2c_loss(policy, [[1.]], [[3.]], [[1.]], [[.5]], [4.]).loss.numpy()
    array([8.], dtype=float32)
    """
    heads, terms = _read_steps(policies, actions, mask)
    entropies = None
    if entropy_cost is not None:
        entropy, scale = _per_step([head.entropy() for head in heads], mask), 1
        if entropy_scale_op is not None:
            given = entropy_scale_op(policies)
            scale = select(mask, current().check("entropy_scale_op(policies)", given, LAMBDA.shape))
        entropies = (entropy, -scale * entropy)
    steps = rewards, pcontinues, bootstrap_value, lambda_, mask, truncated, next_values
    returns = actor_critic.masked_returns(baseline_values, *steps, stop_target_gradients)
    log_probs, costs = _per_step(terms, mask), (entropy_cost, baseline_cost)
    return actor_critic.loss(log_probs, entropies, baseline_values, returns, *costs, mask)
