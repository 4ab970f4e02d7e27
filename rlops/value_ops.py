"""Temporal-difference losses on state values.

`_tm1` is time t−1, before a transition, and `_t` is time t, after it. Where the discount is 0 the
next state's value is not read.
"""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import HUBER_DELTA, LAMBDA, KernelDiscount, Mask
from rlops._core.checking.checks import SEQUENCES, TRANSITIONS, checked
from rlops._core.primitives.returns import successor_values
from rlops._core.primitives.td import greedy_target, loss_and_error, td_loss
from rlops._core.primitives.windows import lambda_return
from rlops._core.types import LossOutput, TensorLike


class TDExtra(NamedTuple):
    """The target of a state value, and `td_error = target − V(s)`."""

    target: tf.Tensor
    td_error: tf.Tensor


class TDLambdaExtra(NamedTuple):
    """The λ-returns less the values, and the λ-returns."""

    temporal_differences: tf.Tensor
    discounted_returns: tf.Tensor


_SEQUENCE = {
    "rewards": "T B",
    "pcontinues": KernelDiscount("T B"),
    "bootstrap_value": "B",
    "lambda_": LAMBDA,
    "truncated": Mask("T B"),
    "next_values": "T B",
}


@checked(
    TRANSITIONS, v_tm1="B", r_t="B", pcont_t=KernelDiscount("B"), v_t="B", huber_delta=HUBER_DELTA
)
def td_learning(
    v_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    v_t: TensorLike,
    name: str = "TDLearning",
    *,
    huber_delta: TensorLike | None = None,
) -> LossOutput:
    r"""TD(0) loss.

    $$\tfrac12 \big(r_t + \gamma_t V(s_t) - V(s_{t-1})\big)^2$$

    Sutton, 1988, "Learning to Predict by the Methods of Temporal Differences". `tm1` means
    "t minus 1": before the transition. The gradient flows into `v_tm1` only.

    Args:
      v_tm1: `[B]` values before the transition.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      v_t: `[B]` values after the transition.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> td_learning([1.], [1.], [.5], [6.]).loss.numpy()
    array([4.5], dtype=float32)
    """
    loss, td_error, target = td_loss(v_tm1, r_t, huber_delta, pcont_t, v_t)
    return LossOutput(loss, TDExtra(target, td_error))


@checked(SEQUENCES, values="T B", **_SEQUENCE)
def generalized_lambda_returns(
    rewards: TensorLike,
    pcontinues: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1,
    name: str = "generalized_lambda_returns",
    *,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    r"""λ-returns of sequences, with a discount and a λ that may vary by step.

    $$G_t = r_t + \gamma_t \big((1 - \lambda_t) V_{t+1} + \lambda_t G_{t+1}\big),
    \qquad G_T = V_T$$

    Sutton and Barto, 2018, "Reinforcement Learning: An Introduction", chapter 12. λ = 0 gives
    one-step targets, and λ = 1 the discounted return up to the bootstrap.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      values: `[T, B]` value of the state before each step. The first row is not read.
      bootstrap_value: `[B]` value of the state after the last step.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      name: name scope.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` value of the observation that each step led to; read where `truncated`.
      stop_target_gradients: False makes the returns differentiable by every float input, as
        meta-gradients need.

    Returns:
      `[T, B]` returns.

    >>> ones = [[1.], [1.]]
    >>> generalized_lambda_returns(ones, ones, [[0.], [2.]], [4.], .5).numpy().ravel()
    array([4.5, 5. ], dtype=float32)
    """
    following = successor_values(values, bootstrap_value, truncated, next_values)
    estimate = lambda_return if stop_target_gradients else lambda_return.graph
    return estimate(rewards, pcontinues, following, lambda_, truncated, None, argument="pcontinues")


@checked(SEQUENCES.but(loss=0), state_values="T B", **_SEQUENCE, huber_delta=HUBER_DELTA)
def td_lambda(
    state_values: TensorLike,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1,
    name: str = "BaselineLoss",
    *,
    huber_delta: TensorLike | None = None,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> LossOutput:
    r"""TD(λ) loss, summed over time: the usual baseline loss of an actor-critic.

    $$\sum_t \tfrac12 (G^\lambda_t - V_t)^2$$

    Sutton, 1988, "Learning to Predict by the Methods of Temporal Differences". The returns are
    those of `generalized_lambda_returns`, and carry no gradient.

    Args:
      state_values: `[T, B]` value of the state before each step.
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      bootstrap_value: `[B]` value of the state after the last step.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` value of the observation that each step led to; read where `truncated`.
      stop_target_gradients: False lets the gradient into the returns, by the rewards, the
        discounts and λ. The gradient by the values stays as it is.

    Returns:
      `loss` `[B]`, and `extra` with `temporal_differences` `[T, B]`, which is `G − V` and carries
      V's gradient, and `discounted_returns` `[T, B]`.

    >>> td_lambda([[0.], [2.]], [[1.], [1.]], [[1.], [1.]], [4.]).loss.numpy()
    array([22.5], dtype=float32)
    """
    following = successor_values(state_values, bootstrap_value, truncated, next_values)
    steps = rewards, pcontinues, tf.stop_gradient(following), lambda_, truncated, None
    if stop_target_gradients:
        returns = lambda_return(*steps, argument="pcontinues")
        losses, errors, _ = td_loss(state_values, returns, huber_delta, None, None)
    else:
        returns = lambda_return.graph(*steps, argument="pcontinues")
        losses, errors = loss_and_error(state_values, returns, huber_delta)
    return LossOutput(tf.reduce_sum(losses, 0), TDLambdaExtra(errors, returns))


@checked(
    TRANSITIONS,
    v_tm1="B",
    r_t="B",
    pcont_t=KernelDiscount("B"),
    q_t="B A",
    huber_delta=HUBER_DELTA,
    legal_actions_mask_t=Mask("B A"),
)
def qv_max(
    v_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    name: str = "QVMAX",
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
) -> LossOutput:
    r"""QV-max loss: state values learn from the best next action value.

    $$\tfrac12 \big(r_t + \gamma_t \max_a Q(s_t, a) - V(s_{t-1})\big)^2$$

    Wiering and van Hasselt, 2009, "The QV Family Compared to Other Reinforcement Learning
    Algorithms". Train Q with `qv_learning`.

    Args:
      v_tm1: `[B]` state values before the transition.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` action values after the transition.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[B, A]` actions that the maximum may take.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> qv_max([1.], [1.], [.5], [[4., 6.]]).loss.numpy()
    array([4.5], dtype=float32)
    """
    target, _ = greedy_target(r_t, pcont_t, q_t, None, legal_actions_mask_t)
    loss, td_error, _ = td_loss(v_tm1, target, huber_delta, None, None)
    return LossOutput(loss, TDExtra(target, td_error))
