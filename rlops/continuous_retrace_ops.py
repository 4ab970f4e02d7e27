"""Retrace targets for any action space, from the values of the actions taken."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, Discount, Mask
from rlops._core.checking.checks import SEQUENCES, checked
from rlops._core.maths.axes import from_columns, to_columns
from rlops._core.maths.limits import at_most
from rlops._core.maths.selection import bootstrap, masked_product, select
from rlops._core.primitives.returns import gae, shift_earlier, successor_values
from rlops._core.types import TensorLike


class QTraceReturns(NamedTuple):
    """Retrace targets and their parts, none with a gradient.

    Attributes:
      qs: the targets for Q(s_t, a_t).
      importance_weights: ρ_t = π(a_t | s_t) / μ(a_t | s_t).
      log_importance_weights: log ρ_t.
      truncated_importance_weights: at step t, the **next** step's c_{t+1} = λ·min(1, ρ_{t+1}); λ at
        the last step, and 0 at a time limit.
      deltas: r_t + γ_t·V(s_{t+1}) − Q(s_t, a_t).
      vs_minus_q_xs: `qs − q_values`.
    """

    qs: tf.Tensor
    importance_weights: tf.Tensor
    log_importance_weights: tf.Tensor
    truncated_importance_weights: tf.Tensor
    deltas: tf.Tensor
    vs_minus_q_xs: tf.Tensor


_SEQUENCE = {
    "q_values": "T B",
    "values": "T B",
    "discounts": Discount("T B"),
    "rewards": "T B",
    "bootstrap_value": "B",
    "lambda_": LAMBDA,
    "truncated": Mask("T B"),
    "next_values": "T B",
}


@checked(SEQUENCES, **_SEQUENCE, behaviour_action_log_probs="T B", target_action_log_probs="T B")
def retrace_from_action_log_probs(
    behaviour_action_log_probs: TensorLike,
    target_action_log_probs: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    q_values: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1.0,
    name: str = "retrace_from_action_log_probs",
    *,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
) -> QTraceReturns:
    r"""`retrace_from_importance_weights`, from the two policies' log-probabilities.

    $$\log \rho_t = \log \pi(a_t \mid s_t) - \log \mu(a_t \mid s_t)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning".

    Args:
      behaviour_action_log_probs: `[T, B]` log μ of the action taken at each step.
      target_action_log_probs: `[T, B]` log π of the same action.
      discounts: `[T, B]` discount after each step, 0 where the episode terminated.
      rewards: `[T, B]` reward for each step.
      q_values: `[T, B]` Q(s_t, a_t) of the action taken.
      values: `[T, B]` V(s_t), the mean of Q under π. The first row is not read.
      bootstrap_value: `[B]` V of the state after the last step.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      name: name scope.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` V of the observation that each step led to; read where `truncated`.

    Returns:
      `qs` `[T, B]`, `importance_weights` `[T, B]`, `log_importance_weights` `[T, B]`,
      `truncated_importance_weights` `[T, B]`, `deltas` `[T, B]` and `vs_minus_q_xs` `[T, B]`.

    >>> x = [[1.], [1.]]
    >>> retrace_from_action_log_probs(x, x, x, x, x, x, [4.]).qs.numpy().ravel()
    array([6., 5.], dtype=float32)
    """
    log_rhos = target_action_log_probs - behaviour_action_log_probs
    following = successor_values(values, bootstrap_value, truncated, next_values)
    return _returns(log_rhos, discounts, rewards, q_values, following, lambda_, truncated)


@checked(
    SEQUENCES,
    **_SEQUENCE
    | dict.fromkeys(("q_values", "values", "next_values"), "T B ...")
    | dict.fromkeys(("log_rhos", "rewards"), "T B ...?")
    | {"discounts": Discount("T B ...?")}
    | {"bootstrap_value": "B ..."},
)
def retrace_from_importance_weights(
    log_rhos: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    q_values: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1.0,
    name: str = "retrace_from_importance_weights",
    *,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
) -> QTraceReturns:
    r"""Retrace targets for Q(s_t, a_t), with no sum over actions.

    $$G_t = r_t + \gamma_t \big(V(s_{t+1}) + c_{t+1} (G_{t+1} - Q(s_{t+1}, a_{t+1}))\big),
    \qquad c_t = \lambda \min(1, \rho_t)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning". Row t of every
    input belongs to the state s_t and the action taken in it. The first row of `log_rhos` reaches
    no target: the action whose value is sought needs no correction.

    For several value heads, the values and the results have more axes after `[T, B]`. `log_rhos`,
    `discounts` and `rewards` then have as many, each of the same size or of size 1.

    Args:
      log_rhos: `[T, B]` log π − log μ of the action taken at each step.
      discounts: `[T, B]` discount after each step, 0 where the episode terminated.
      rewards: `[T, B]` reward for each step.
      q_values: `[T, B]` Q(s_t, a_t) of the action taken.
      values: `[T, B]` V(s_t), the mean of Q under π. The first row is not read.
      bootstrap_value: `[B]` V of the state after the last step.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      name: name scope.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` V of the observation that each step led to; read where `truncated`.

    Returns:
      `qs` `[T, B]`, `importance_weights` `[T, B]`, `log_importance_weights` `[T, B]`,
      `truncated_importance_weights` `[T, B]`, `deltas` `[T, B]` and `vs_minus_q_xs` `[T, B]`.

    >>> x = [[1.], [1.]]
    >>> retrace_from_importance_weights([[0.], [0.]], x, x, x, x, [4.]).qs.numpy().ravel()
    array([6., 5.], dtype=float32)
    """
    like = q_values
    if like.shape.rank != 2:
        lambda_ = tf.broadcast_to(lambda_, tf.shape(like)[:2])
        steps = log_rhos, discounts, rewards, q_values, values, lambda_, truncated, next_values
        log_rhos, discounts, rewards, q_values, values, lambda_, truncated, next_values = (
            x if x is None else to_columns(x, like) for x in steps
        )
        bootstrap_value = tf.reshape(bootstrap_value, [-1])
    following = successor_values(values, bootstrap_value, truncated, next_values)
    columns = _returns(log_rhos, discounts, rewards, q_values, following, lambda_, truncated)
    return QTraceReturns(*(from_columns(x, like) for x in columns))


def _returns(
    log_rhos: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    q_values: tf.Tensor,
    following: tf.Tensor,
    lambda_: tf.Tensor,
    truncated: tf.Tensor | None,
) -> QTraceReturns:
    rhos = tf.exp(log_rhos)
    trace = masked_product(lambda_, at_most(tf.exp(shift_earlier(log_rhos)), 1.0))
    trace = trace if truncated is None else select(~truncated, trace)
    # With Q for V and the trace for λ, this is generalised advantage estimation.
    errors, qs = gae(rewards, discounts, q_values, following, trace, None)
    deltas = bootstrap(rewards, discounts, following) - q_values
    return QTraceReturns(*map(tf.stop_gradient, (qs, rhos, log_rhos, trace, deltas, errors)))
