"""Policy losses over all actions at once, for games and other problems with a Q-critic.

An action that is illegal, or whose logit is −inf, is left out, and its Q-value is not read.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import Mask
from rlops._core.checking.checks import checked
from rlops._core.interop.negation import negated
from rlops._core.maths import guards
from rlops._core.maths.limits import at_least
from rlops._core.maths.logits import mask_illegal
from rlops._core.maths.selection import expectation, maybe_stop_gradient, select
from rlops._core.types import LossOutput, TensorLike


class RegretExtra(NamedTuple):
    """The policy's value `Σ π·Q`, and Q minus it (0 for an action left out), with no gradient."""

    baseline: tf.Tensor
    advantages: tf.Tensor


_ARGUMENTS = {"logits_t": "... A", "q_t": "... A", "legal_actions_mask": Mask("... A")}


def _advantages(
    logits: tf.Tensor, q: tf.Tensor, legal: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, RegretExtra]:
    """The probabilities, the advantages with their gradient, and the extra."""
    logits = mask_illegal(logits, legal, "legal_actions_mask")
    probs = guards.exp(guards.log_softmax(logits))
    baseline = guards.by_row(expectation, probs, q)
    advantages = select(tf.not_equal(logits, -np.inf), q - baseline[..., None])
    return probs, advantages, RegretExtra(tf.stop_gradient(baseline), tf.stop_gradient(advantages))


@checked(**_ARGUMENTS)
def qpg_loss(
    logits_t: TensorLike,
    q_t: TensorLike,
    *,
    legal_actions_mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""Q-based policy gradient loss, also known as mean actor-critic.

    $$-\sum_a \pi(a)\, A(a), \qquad A(a) = Q(a) - \sum_b \pi(b)\, Q(b)$$

    Srinivasan et al., 2018, "Actor-Critic Policy Optimization in Partially Observable Multiagent
    Environments". A is held fixed. The value is 0 up to rounding: only its gradient, which flows
    into `logits_t`, means something.

    Args:
      logits_t: `[..., A]` the policy's logits.
      q_t: `[..., A]` action values.
      legal_actions_mask: `[..., A]` actions that the policy may take.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `baseline` `[...]` and `advantages` `[..., A]`.

    >>> qpg_loss([[0., 0.]], [[1., 5.]]).extra.advantages.numpy()
    array([[-2.,  2.]], dtype=float32)
    """
    probs, _, extra = _advantages(logits_t, q_t, legal_actions_mask)
    return LossOutput(-expectation(probs, extra.advantages), extra)


@checked(**_ARGUMENTS)
def rm_loss(
    logits_t: TensorLike,
    q_t: TensorLike,
    *,
    legal_actions_mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""Regret-matching policy gradient loss.

    $$-\sum_a \pi(a) \max\Big(Q(a) - \sum_b \pi(b)\, Q(b),\; 0\Big)$$

    Srinivasan et al., 2018, "Actor-Critic Policy Optimization in Partially Observable Multiagent
    Environments". The regret is held fixed, and the gradient flows into `logits_t` only.

    Args:
      logits_t: `[..., A]` the policy's logits.
      q_t: `[..., A]` action values.
      legal_actions_mask: `[..., A]` actions that the policy may take.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `baseline` `[...]` and `advantages` `[..., A]`.

    >>> rm_loss([[0., 0.]], [[1., 5.]]).loss.numpy()
    array([-1.], dtype=float32)
    """
    probs, _, extra = _advantages(logits_t, q_t, legal_actions_mask)
    return LossOutput(-expectation(probs, at_least(extra.advantages, 0)), extra)


@checked(**_ARGUMENTS)
def rpg_loss(
    logits_t: TensorLike,
    q_t: TensorLike,
    *,
    legal_actions_mask: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""Regret policy gradient loss: the total regret, which the policy lowers through its baseline.

    $$\sum_a \max\Big(Q(a) - \sum_b \pi(b)\, Q(b),\; 0\Big)$$

    Srinivasan et al., 2018, "Actor-Critic Policy Optimization in Partially Observable Multiagent
    Environments".

    Args:
      logits_t: `[..., A]` the policy's logits.
      q_t: `[..., A]` action values.
      legal_actions_mask: `[..., A]` actions that the policy may take.
      stop_target_gradients: False lets the gradient into `q_t`.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `baseline` `[...]` and `advantages` `[..., A]`.

    >>> rpg_loss([[0., 0.]], [[1., 5.]]).loss.numpy()
    array([2.], dtype=float32)
    """
    q_t = maybe_stop_gradient(q_t, stop_target_gradients)
    _, advantages, extra = _advantages(logits_t, q_t, legal_actions_mask)
    return LossOutput(tf.reduce_sum(select(negated(advantages <= 0), advantages), -1), extra)
