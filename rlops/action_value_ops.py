"""Temporal-difference losses on action values.

A transition goes from time t−1 (`_tm1`, "t minus 1") to time t (`_t`): in the state with values
`q_tm1` the agent took `a_tm1`, got `r_t` and `pcont_t`, and reached the state with values `q_t`.
Every loss here is ½ (target − Q(s, a))², or the Huber loss of that error if `huber_delta` is given.
The gradient flows into `q_tm1` only. Where `pcont_t` is 0 the next state's values are not read.
"""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import (
    HUBER_DELTA,
    LAMBDA,
    UNIT,
    Index,
    KernelDiscount,
    Mask,
    Probability,
    Real,
)
from rlops._core.checking.checks import SEQUENCES, TRANSITIONS, checked, current, require
from rlops._core.maths.axes import axis_size
from rlops._core.maths.indexing import require_index, take_unchecked
from rlops._core.maths.selection import expectation, masked_product
from rlops._core.primitives.td import (
    action_target,
    action_td_loss,
    greedy_target,
    greedy_value,
    loss_and_error,
    value_target,
)
from rlops._core.primitives.windows import lambda_return
from rlops._core.types import LossOutput, TensorLike


class QExtra(NamedTuple):
    """The target of an action value, and `td_error = target − Q(s, a)`."""

    target: tf.Tensor
    td_error: tf.Tensor


class DoubleQExtra(NamedTuple):
    """The fields of `QExtra`, and the next action that the selector chose."""

    target: tf.Tensor
    td_error: tf.Tensor
    best_action: tf.Tensor


_STEP = {
    "q_tm1": "B A",
    "a_tm1": Index("B"),
    "r_t": "B",
    "pcont_t": KernelDiscount("B"),
    "huber_delta": HUBER_DELTA,
}
_SEQUENCE = {
    "q_tm1": "T B A",
    "a_tm1": Index("T B"),
    "r_t": "T B",
    "pcont_t": KernelDiscount("T B"),
    "q_t": "T B A",
    "lambda_": LAMBDA,
    "truncated": Mask("T B"),
    "huber_delta": HUBER_DELTA,
}


def regress(
    q_tm1: tf.Tensor, a_tm1: tf.Tensor, target: tf.Tensor, huber_delta: tf.Tensor | None
) -> LossOutput:
    """The loss of the action taken, with no gradient into `target`."""
    target = tf.stop_gradient(target)
    loss, td_error = action_td_loss(q_tm1, target, a_tm1, huber_delta, argument="a_tm1")
    return LossOutput(loss, QExtra(target, td_error))


def regress_critics(
    q_values: tf.Tensor, target: tf.Tensor, huber_delta: tf.Tensor | None
) -> LossOutput:
    """The losses of `[N, B]` values, summed over the critics, with no gradient into `target`."""
    target = tf.stop_gradient(target)
    losses, td_errors = loss_and_error(q_values, target, huber_delta)
    return LossOutput(tf.reduce_sum(losses, 0), QExtra(target, td_errors))


@checked(TRANSITIONS, **_STEP, q_t="B A", legal_actions_mask_t=Mask("B A"))
def qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    name: str = "QLearning",
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
) -> LossOutput:
    r"""Q-learning loss.

    $$\tfrac12 \big(r_t + \gamma_t \max_a Q(s_t, a) - Q(s_{t-1}, a_{t-1})\big)^2$$

    Watkins, 1989, "Learning from Delayed Rewards". `tm1` means "t minus 1": before the transition.
    The gradient flows into `q_tm1` only.

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` action values after the transition, usually a target network's.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[B, A]` actions that the maximum may take.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> qlearning([[1., 2.]], [0], [1.], [.5], [[4., 6.]]).loss.numpy()
    array([4.5], dtype=float32)
    """
    target, _ = greedy_target(r_t, pcont_t, q_t, None, legal_actions_mask_t)
    return regress(q_tm1, a_tm1, target, huber_delta)


@checked(
    TRANSITIONS, **_STEP, q_t_value="B A", q_t_selector="B A", legal_actions_mask_t=Mask("B A")
)
def double_qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t_value: TensorLike,
    q_t_selector: TensorLike,
    name: str = "DoubleQLearning",
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
) -> LossOutput:
    r"""Double Q-learning loss: one network picks the next action and another values it.

    $$\tfrac12 \big(r_t + \gamma_t Q_\text{value}(s_t, \arg\max_a Q_\text{selector}(s_t, a))
    - Q(s_{t-1}, a_{t-1})\big)^2$$

    Van Hasselt, 2010, "Double Q-learning". The gradient flows into `q_tm1` only.

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t_value: `[B, A]` next action values that make the target: in DQN, the target network's.
      q_t_selector: `[B, A]` next action values that pick the action: the online network's.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[B, A]` actions that the selector may pick.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]`, `td_error` `[B]` and the int32 `best_action`
      `[B]`. Ties go to the first action; it is 0 in a row with NaN or with no legal action.

    >>> double_qlearning([[1., 2.]], [0], [1.], [.5], [[4., 6.]], [[9., 0.]]).extra.target.numpy()
    array([3.], dtype=float32)
    """
    target, best_action = greedy_target(r_t, pcont_t, q_t_value, q_t_selector, legal_actions_mask_t)
    # A greedy target has no gradient to stop.
    loss, td_error = action_td_loss(q_tm1, target, a_tm1, huber_delta, argument="a_tm1")
    return LossOutput(loss, DoubleQExtra(target, td_error, best_action))


@checked(
    TRANSITIONS,
    **_STEP,
    q_t="B A",
    action_gap_scale=Real("()", UNIT),
    legal_actions_mask_t=Mask("B A"),
)
def persistent_qlearning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    action_gap_scale: TensorLike = 0.5,
    name: str = "PersistentQLearning",
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
) -> LossOutput:
    r"""Persistent Q-learning loss, which widens the gap between the best action and the rest.

    $$\text{target} = r_t + \gamma_t \big((1 - \alpha) \max_a Q(s_t, a)
    + \alpha Q(s_t, a_{t-1})\big)$$

    After Bellemare et al., 2016, "Increasing the Action Gap". This is the form that trfl and rlax
    use: only the term that repeats the action, with no maximum against advantage learning.

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` action values after the transition.
      action_gap_scale: scalar α in [0, 1]; 0 gives Q-learning.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[B, A]` actions that the maximum may take. The repeated action's value
        is read whether it is legal or not.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> persistent_qlearning([[1., 2.]], [0], [1.], [.5], [[4., 6.]]).extra.target.numpy()
    array([3.5], dtype=float32)
    """
    best = greedy_value(pcont_t, q_t, legal_actions_mask_t)
    value = masked_product(1 - action_gap_scale, best) + masked_product(
        action_gap_scale, take_unchecked(q_t, a_tm1)
    )
    return regress(q_tm1, a_tm1, value_target(r_t, pcont_t, value), huber_delta)


@checked(TRANSITIONS, **_STEP, q_t="B A", a_t=Index("B"))
def sarsa(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    a_t: TensorLike,
    name: str = "Sarsa",
    *,
    huber_delta: TensorLike | None = None,
) -> LossOutput:
    r"""SARSA loss: the on-policy target takes the action that the agent took next.

    $$\tfrac12 \big(r_t + \gamma_t Q(s_t, a_t) - Q(s_{t-1}, a_{t-1})\big)^2$$

    Rummery and Niranjan, 1994, "On-line Q-learning Using Connectionist Systems".

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` action values after the transition.
      a_t: `[B]` next actions; in range even where the episode terminated.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> sarsa([[1., 2.]], [0], [1.], [.5], [[4., 6.]], [1]).loss.numpy()
    array([4.5], dtype=float32)
    """
    target = action_target(r_t, pcont_t, q_t, a_t, argument="a_t")
    return regress(q_tm1, a_tm1, target, huber_delta)


@checked(TRANSITIONS, **_STEP, q_t="B A", probs_a_t=Probability("B A", unless="pcont_t"))
def sarse(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    probs_a_t: TensorLike,
    debug: bool = False,
    name: str = "Sarse",
    *,
    huber_delta: TensorLike | None = None,
) -> LossOutput:
    r"""Expected SARSA loss.

    $$\tfrac12 \big(r_t + \gamma_t \sum_a \pi(a \mid s_t) Q(s_t, a) - Q(s_{t-1}, a_{t-1})\big)^2$$

    Van Seijen et al., 2009, "A Theoretical and Empirical Analysis of Expected Sarsa".

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      q_t: `[B, A]` action values after the transition; not read where the probability is 0.
      probs_a_t: `[B, A]` the policy's probabilities after the transition.
      debug: whether to check that each row of `probs_a_t` that is used sums to 1.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> sarse([[1., 2.]], [0], [1.], [.5], [[4., 6.]], [[.5, .5]]).extra.target.numpy()
    array([3.5], dtype=float32)
    """
    target = value_target(r_t, pcont_t, expectation(probs_a_t, q_t))
    if debug:
        slack = 1e-2 if current().dtype in (tf.float16, tf.bfloat16) else 1e-5
        holds = (tf.abs(tf.reduce_sum(probs_a_t, -1) - 1) <= slack) | tf.equal(pcont_t, 0)
        target = require(holds, target, "probs_a_t", "must sum to 1 in each row")
    return regress(q_tm1, a_tm1, target, huber_delta)


@checked(SEQUENCES, **_SEQUENCE, legal_actions_mask_t=Mask("T B A"))
def qlambda(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    lambda_: TensorLike,
    name: str = "GeneralizedQLambda",
    *,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
    truncated: TensorLike | None = None,
) -> LossOutput:
    r"""Q(λ) loss on sequences.

    $$G_{t-1} = r_t + \gamma_t \big((1 - \lambda_t) \max_a Q(s_t, a) + \lambda_t G_t\big)$$

    A constant λ gives Peng and Williams, 1996, "Incremental Multi-Step Q-Learning". For Watkins's
    Q(λ), set λ to 0 where the next action was not greedy. The last step bootstraps fully.

    Args:
      q_tm1: `[T, B, A]` action values before each transition.
      a_tm1: `[T, B]` actions taken.
      r_t: `[T, B]` rewards.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      q_t: `[T, B, A]` action values after each transition.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[T, B, A]` actions that the maximum may take.
      truncated: `[T, B]` steps after which a time limit ended the episode. There `q_t` must be of
        the final observation, and the return stops.

    Returns:
      `loss` `[T, B]`, and `extra` with `target` `[T, B]` and `td_error` `[T, B]`.

    >>> q = [[[0., 2.]], [[4., 0.]]]
    >>> qlambda(q, [[0], [0]], [[1.], [1.]], [[1.], [1.]], q, .5).extra.target.numpy().ravel()
    array([4.5, 5. ], dtype=float32)
    """
    values = greedy_value(pcont_t, q_t, legal_actions_mask_t)
    target = lambda_return(r_t, pcont_t, values, lambda_, truncated, None, argument="pcont_t")
    return regress(q_tm1, a_tm1, target, huber_delta)


@checked(SEQUENCES, **_SEQUENCE, a_t=Index("T B"))
def sarsa_lambda(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    a_t: TensorLike,
    lambda_: TensorLike,
    name: str = "SarsaLambda",
    *,
    huber_delta: TensorLike | None = None,
    truncated: TensorLike | None = None,
) -> LossOutput:
    r"""SARSA(λ) loss on sequences.

    $$G_{t-1} = r_t + \gamma_t \big((1 - \lambda_t) Q(s_t, a_t) + \lambda_t G_t\big)$$

    Sutton and Barto, 2018, "Reinforcement Learning: An Introduction", chapter 12. The last step
    bootstraps fully.

    Args:
      q_tm1: `[T, B, A]` action values before each transition.
      a_tm1: `[T, B]` actions taken.
      r_t: `[T, B]` rewards.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      q_t: `[T, B, A]` action values after each transition.
      a_t: `[T, B]` next actions; in range even where the episode terminated.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      truncated: `[T, B]` steps after which a time limit ended the episode. There `q_t` and `a_t`
        must be of the final observation, and the return stops.

    Returns:
      `loss` `[T, B]`, and `extra` with `target` `[T, B]` and `td_error` `[T, B]`.

    >>> q, a, ones = [[[0., 2.]], [[4., 0.]]], [[1], [0]], [[1.], [1.]]
    >>> sarsa_lambda(q, a, ones, ones, q, a, .5).extra.target.numpy().ravel()
    array([4.5, 5. ], dtype=float32)
    """
    r_t = require_index(r_t, a_t, axis_size(q_t, -1), "a_t")
    target = lambda_return(
        r_t, pcont_t, take_unchecked(q_t, a_t), lambda_, truncated, None, argument="pcont_t"
    )
    return regress(q_tm1, a_tm1, target, huber_delta)


@checked(TRANSITIONS, **_STEP, v_t="B")
def qv_learning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    v_t: TensorLike,
    name: str = "QVLearning",
    *,
    huber_delta: TensorLike | None = None,
) -> LossOutput:
    r"""QV-learning loss: action values learn from a separate state-value function.

    $$\tfrac12 \big(r_t + \gamma_t V(s_t) - Q(s_{t-1}, a_{t-1})\big)^2$$

    Wiering and van Hasselt, 2009, "The QV Family Compared to Other Reinforcement Learning
    Algorithms". Train V with `td_learning` or `qv_max`.

    Args:
      q_tm1: `[B, A]` action values before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      v_t: `[B]` state values after the transition.
      name: name scope.
      huber_delta: scalar; beyond an error of this size the loss is linear.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B]` and `td_error` `[B]`.

    >>> qv_learning([[1., 2.]], [0], [1.], [.5], [6.]).loss.numpy()
    array([4.5], dtype=float32)
    """
    return regress(q_tm1, a_tm1, value_target(r_t, pcont_t, v_t), huber_delta)
