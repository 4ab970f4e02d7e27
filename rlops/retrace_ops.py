"""Retrace for discrete actions: multi-step Q-learning from off-policy sequences."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import HUBER_DELTA, LAMBDA, Index, KernelDiscount, Mask
from rlops._core.checking.checks import SEQUENCES, checked
from rlops._core.primitives.returns import retrace_target
from rlops._core.primitives.td import action_td_loss
from rlops._core.types import LossOutput, TensorLike


class RetraceCoreExtra(NamedTuple):
    """The trace coefficients `λ·min(1, π/μ)` of the next actions, and the targets."""

    retrace_weights: tf.Tensor
    target: tf.Tensor


@checked(
    SEQUENCES,
    qs="T+1 B A",
    targnet_qs="T+1 B A",
    actions=Index("T+1 B"),
    rewards="T+1 B",
    pcontinues=KernelDiscount("T+1 B"),
    target_policy_probs="T+1 B A",
    behaviour_policy_probs="T+1 B",
    lambda_=LAMBDA,
    huber_delta=HUBER_DELTA,
)
def retrace(
    lambda_: TensorLike,
    qs: TensorLike,
    targnet_qs: TensorLike,
    actions: TensorLike,
    rewards: TensorLike,
    pcontinues: TensorLike,
    target_policy_probs: TensorLike,
    behaviour_policy_probs: TensorLike,
    stop_targnet_gradients: bool = True,
    name: str | None = None,
    *,
    huber_delta: TensorLike | None = None,
) -> LossOutput:
    r"""Retrace loss on T transitions, given as T + 1 rows that share one time index.

    $$G_t = r_t + \gamma_t \Big(\sum_a \pi(a \mid s_{t+1}) Q'(s_{t+1}, a)
    + c_{t+1} \big(G_{t+1} - Q'(s_{t+1}, a_{t+1})\big)\Big),
    \qquad c_t = \lambda \min\Big(1, \frac{\pi(a_t \mid s_t)}{\mu(a_t \mid s_t)}\Big)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning". The loss is
    ½ (G − Q(s, a))². Row t of every input belongs to the state s_t: its values, its policy, the
    action taken **in** it, and the reward and discount that **followed** that action.

    Not read: the last row of `qs`, `rewards` and `pcontinues`, and the first row of `targnet_qs`
    and of both probabilities. The last row of `actions` and `behaviour_policy_probs` reaches only
    `retrace_weights`. For time limits use `retrace_core`, which takes each step's own successor.

    Args:
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      qs: `[T+1, B, A]` action values to train.
      targnet_qs: `[T+1, B, A]` action values Q' for the targets.
      actions: `[T+1, B]` action taken in each state.
      rewards: `[T+1, B]` reward for that action.
      pcontinues: `[T+1, B]` discount after it, 0 where the episode terminated.
      target_policy_probs: `[T+1, B, A]` probabilities π of the policy to evaluate.
      behaviour_policy_probs: `[T+1, B]` probability μ with which the action was taken.
      stop_targnet_gradients: False makes `extra` differentiable, and lets the loss reach the
        target's inputs.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.

    Returns:
      `loss` `[T, B]`, and `extra` with `retrace_weights` `[T, B]` and `target` `[T, B]`.

    >>> q, pi, ones = [[[0.]], [[3.]], [[4.]]], [[[1.]]] * 3, [[1.]] * 3
    >>> retrace(.5, q, q, [[0]] * 3, ones, ones, pi, ones).extra.target.numpy().ravel()
    array([5., 5.], dtype=float32)
    """
    successors = (x[1:] for x in (target_policy_probs, behaviour_policy_probs, targnet_qs, actions))
    inputs = (lambda_, rewards[:-1], pcontinues[:-1], *successors, None)
    names = ("actions", "actions|target_policy_probs|behaviour_policy_probs|pcontinues")
    return _loss(qs[:-1], actions[:-1], inputs, names, stop_targnet_gradients, huber_delta)


@checked(
    SEQUENCES,
    q_tm1="T B A",
    a_tm1=Index("T B"),
    r_t="T B",
    pcont_t=KernelDiscount("T B"),
    target_policy_t="T B A",
    behaviour_policy_t="T B",
    targnet_q_t="T B A",
    a_t=Index("T B"),
    lambda_=LAMBDA,
    truncated=Mask("T B"),
    huber_delta=HUBER_DELTA,
)
def retrace_core(
    lambda_: TensorLike,
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    target_policy_t: TensorLike,
    behaviour_policy_t: TensorLike,
    targnet_q_t: TensorLike,
    a_t: TensorLike,
    stop_targnet_gradients: bool = True,
    name: str | None = None,
    *,
    huber_delta: TensorLike | None = None,
    truncated: TensorLike | None = None,
) -> LossOutput:
    r"""Retrace loss on T transitions, each with its own successor state.

    $$G_{t-1} = r_t + \gamma_t \Big(\sum_a \pi(a \mid s_t) Q'(s_t, a)
    + c_t \big(G_t - Q'(s_t, a_t)\big)\Big),
    \qquad c_t = \lambda \min\Big(1, \frac{\pi(a_t \mid s_t)}{\mu(a_t \mid s_t)}\Big)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning". The loss is
    ½ (G − Q(s, a))². In each row, `q_tm1` and `a_tm1` belong to the state **before** the
    transition; the policies, `targnet_q_t` and `a_t` to the state **after** it. So `a_t[i]` is
    `a_tm1[i + 1]`.

    At the last step, and where the episode ended, `a_t` and `behaviour_policy_t` reach only
    `retrace_weights`. The weight is 0 where π is 0, whatever μ is. Pass probabilities, not their
    logarithms: a negative one is an error where it reaches the loss, and elsewhere a NaN weight.

    Args:
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      q_tm1: `[T, B, A]` action values to train.
      a_tm1: `[T, B]` actions taken.
      r_t: `[T, B]` rewards.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      target_policy_t: `[T, B, A]` probabilities π of the policy to evaluate.
      behaviour_policy_t: `[T, B]` probability μ with which `a_t` was taken.
      targnet_q_t: `[T, B, A]` action values Q' for the targets; not read where π is 0.
      a_t: `[T, B]` next actions; in range at every step.
      stop_targnet_gradients: False makes `extra` differentiable, and lets the loss reach the
        target's inputs.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      truncated: `[T, B]` steps after which a time limit ended the episode. There the `_t` inputs
        must be of the final observation, and the trace is cut.

    Returns:
      `loss` `[T, B]`, and `extra` with `retrace_weights` `[T, B]` and `target` `[T, B]`.

    >>> q, pi, a, ones = [[[3.]], [[4.]]], [[[1.]]] * 2, [[0]] * 2, [[1.]] * 2
    >>> retrace_core(.5, q, a, ones, ones, pi, ones, q, a).extra.target.numpy().ravel()
    array([5., 5.], dtype=float32)
    """
    inputs = (lambda_, r_t, pcont_t, target_policy_t, behaviour_policy_t, targnet_q_t, a_t)
    names = ("a_tm1", "a_t|target_policy_t|behaviour_policy_t|pcont_t")
    return _loss(q_tm1, a_tm1, (*inputs, truncated), names, stop_targnet_gradients, huber_delta)


def _loss(
    q_tm1: tf.Tensor,
    a_tm1: tf.Tensor,
    target_inputs: tuple[tf.Tensor | None, ...],
    names: tuple[str, str],
    stop_gradients: bool,
    huber_delta: tf.Tensor | None,
) -> LossOutput:
    estimate = retrace_target if stop_gradients else retrace_target.graph
    target, weights = estimate(*target_inputs, argument=names[1])
    loss, _ = action_td_loss(q_tm1, target, a_tm1, huber_delta, argument=names[0])
    return LossOutput(loss, RetraceCoreExtra(weights, target))
