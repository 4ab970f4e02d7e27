"""Losses on return distributions that are given by their quantiles, as in QR-DQN and IQN."""

import numbers
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import (
    NON_NEGATIVE,
    UNIT,
    Discount,
    Index,
    Mask,
    Probability,
    Real,
)
from rlops._core.checking.checks import TRANSITIONS, checked, current, require
from rlops._core.maths.axes import axis_size
from rlops._core.maths.indexing import take, take_greedy
from rlops._core.maths.selection import bootstrap, expectation, masked_product, select
from rlops._core.primitives.quantile import quantile_loss
from rlops._core.types import LossOutput, TensorLike


class QuantileExtra(NamedTuple):
    """The samples of the target distribution, with no gradient."""

    target: tf.Tensor


_TAUS = Real("N | B N", UNIT)
_HUBER = Real("()", NON_NEGATIVE)


def _regress(
    quantiles: tf.Tensor, taus: tf.Tensor, targets: tf.Tensor, huber_param: tf.Tensor
) -> LossOutput:
    targets = tf.stop_gradient(targets)
    loss, _ = quantile_loss(quantiles, taus, targets, huber_param)
    return LossOutput(loss, QuantileExtra(targets))


@checked(TRANSITIONS, quantiles="B N", taus=_TAUS, targets="B M", huber_param=_HUBER)
def quantile_regression_loss(
    quantiles: TensorLike,
    taus: TensorLike,
    targets: TensorLike,
    huber_param: TensorLike = 0.0,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""Quantile regression loss between predicted quantiles and samples of a target.

    $$\sum_i \frac1M \sum_j \big|\tau_i - [u_{ij} < 0]\big|\; L_\kappa(u_{ij}),
    \qquad u_{ij} = y_j - \theta_i$$

    Dabney et al., 2018, "Distributional Reinforcement Learning with Quantile Regression". L is the
    Huber loss, not divided by κ, or |u| where κ is 0. No N×M tensor is built: a row costs
    O((N + M) log M). The gradient flows into `quantiles` only.

    Args:
      quantiles: `[B, N]` predictions θ, in any order.
      taus: `[N]` or `[B, N]` their levels τ in [0, 1].
      targets: `[B, M]` equally likely samples y. One that is not finite makes its row NaN.
      huber_param: scalar κ.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B, M]`.

    >>> quantile_regression_loss([[0., 2.]], [.25, .75], [[1., 5.]], 1.).loss.numpy()
    array([1.625], dtype=float32)
    """
    if current().folding and quantiles.shape[1] == targets.shape[1] == 1:
        raise ValueError(
            "quantile_regression_loss: quantiles must have shape [B, N], and its last axis has "
            "size 1. Squeeze that, and the same of taus and targets."
        )
    return _regress(quantiles, taus, targets, huber_param)


@checked(
    TRANSITIONS,
    dist_q_tm1="B N A",
    tau_q_tm1=_TAUS,
    a_tm1=Index("B"),
    r_t="B",
    pcont_t=Discount("B"),
    dist_q_t_selector="B S A",
    dist_q_t="B M A",
    huber_param=_HUBER,
    legal_actions_mask_t=Mask("B A"),
)
def quantile_q_learning(
    dist_q_tm1: TensorLike,
    tau_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    dist_q_t_selector: TensorLike,
    dist_q_t: TensorLike,
    huber_param: TensorLike = 0.0,
    *,
    legal_actions_mask_t: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""QR-DQN and IQN loss: `quantile_regression_loss` towards the greedy next action's quantiles.

    $$y_j = r_t + \gamma_t\, \theta_j(s_t, a^*), \qquad
    a^* = \arg\max_a \frac1S \sum_i \theta^\text{selector}_i(s_t, a)$$

    Dabney et al., 2018, "Distributional Reinforcement Learning with Quantile Regression" and
    "Implicit Quantile Networks". Actions are on the **last** axis, as in rlax and as an implicit
    quantile network gives them.

    Args:
      dist_q_tm1: `[B, N, A]` quantiles before the transition.
      tau_q_tm1: `[N]` fixed levels, or `[B, N]` sampled ones.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      dist_q_t_selector: `[B, S, A]` next quantiles whose mean picks the action: the online
        network's for double Q-learning, else `dist_q_t` again.
      dist_q_t: `[B, M, A]` next quantiles that make the target.
      huber_param: scalar κ of the Huber loss; 0 for the absolute error.
      legal_actions_mask_t: `[B, A]` actions that a* may be.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B, M]`.

    >>> z = [[[0., 2.], [0., 4.]]]
    >>> quantile_q_learning(z, [.25, .75], [0], [1.], [.5], z, z).extra.target.numpy()
    array([[2., 3.]], dtype=float32)
    """
    means, alive = tf.reduce_mean(dist_q_t_selector, 1), tf.not_equal(pcont_t, 0)
    by_action = tf.transpose(dist_q_t, [0, 2, 1])
    best, _ = take_greedy(by_action, means, legal_actions_mask_t, alive, axis=-2)
    targets = bootstrap(r_t[:, None], pcont_t[:, None], best)
    return _regress(take(dist_q_tm1, a_tm1[:, None], "a_tm1"), tau_q_tm1, targets, huber_param)


def _repeat(x: tf.Tensor, times: int | tf.Tensor) -> tf.Tensor:
    """`[B, N]` as `[B, times, N]`."""
    return tf.tile(x[:, None], [1, times, 1])


@checked(
    TRANSITIONS,
    dist_q_tm1="B N A",
    tau_q_tm1=_TAUS,
    a_tm1=Index("B"),
    r_t="B",
    pcont_t=Discount("B"),
    dist_q_t="B M A",
    probs_a_t=Probability("B A", unless="pcont_t"),
    huber_param=_HUBER,
)
def quantile_expected_sarsa(
    dist_q_tm1: TensorLike,
    tau_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    dist_q_t: TensorLike,
    probs_a_t: TensorLike,
    huber_param: TensorLike = 0.0,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""`quantile_regression_loss` towards the mixture of the next actions' distributions.

    $$\sum_a \pi(a \mid s_t)\; \operatorname{QR}\big(\theta(s_{t-1}, a_{t-1}),\;
    r_t + \gamma_t\, \theta(s_t, a)\big)$$

    Dabney et al., 2018, "Distributional Reinforcement Learning with Quantile Regression". Actions
    are on the **last** axis. The gradient flows into `dist_q_tm1` only.

    Args:
      dist_q_tm1: `[B, N, A]` quantiles before the transition.
      tau_q_tm1: `[N]` fixed levels, or `[B, N]` sampled ones.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      dist_q_t: `[B, M, A]` next quantiles; those of an action with probability 0 count as 0.
      probs_a_t: `[B, A]` probabilities π of the next actions.
      huber_param: scalar κ of the Huber loss; 0 for the absolute error.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B, M, A]`.

    >>> z = [[[0., 4.]]]
    >>> quantile_expected_sarsa(z, [.5], [0], [1.], [.5], z, [[.25, .75]]).loss.numpy()
    array([1.25], dtype=float32)
    """
    quantiles = take(dist_q_tm1, a_tm1[:, None], "a_tm1")
    batch, actions = axis_size(quantiles, 0), axis_size(dist_q_t, 2)
    # After a termination every action has the same target, so any one of them will do.
    alive = tf.not_equal(pcont_t, 0)[:, None]
    probs = tf.stop_gradient(tf.where(alive, probs_a_t, tf.one_hot(0, actions, dtype=r_t.dtype)))
    dist_q_t = select(tf.not_equal(probs, 0)[:, None], dist_q_t)
    targets = tf.stop_gradient(bootstrap(r_t[:, None, None], pcont_t[:, None, None], dist_q_t))
    by_action = (
        _repeat(quantiles, actions),
        _repeat(tau_q_tm1 + tf.zeros_like(quantiles), actions),
        tf.transpose(targets, [0, 2, 1]),
    )
    rows = (tf.reshape(x, [batch * actions, axis_size(x, 2)]) for x in by_action)
    losses, _ = quantile_loss(*rows, huber_param)
    loss = expectation(probs, tf.reshape(losses, [batch, actions]))
    return LossOutput(loss, QuantileExtra(targets))


@checked(
    TRANSITIONS,
    quantiles_tm1="B C N",
    taus=_TAUS,
    r_t="B",
    pcont_t=Discount("B"),
    quantiles_t="B C M",
    log_probs_t="B",
    temperature=Real("()", NON_NEGATIVE),
    huber_param=_HUBER,
)
def truncated_quantile_critics_loss(
    quantiles_tm1: TensorLike,
    taus: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    quantiles_t: TensorLike,
    num_dropped: int,
    *,
    log_probs_t: TensorLike | None = None,
    temperature: TensorLike | None = None,
    huber_param: TensorLike = 1.0,
    name: str | None = None,
) -> LossOutput:
    r"""TQC's critic loss: every critic regresses on the pooled next quantiles, less the largest.

    $$y_j = r_t + \gamma_t \big(z_{(j)} - \alpha \log \pi(a_t \mid s_t)\big),
    \qquad j = 1, \dots, K = C\,(M - d)$$

    Kuznetsov et al., 2020, "Controlling Overestimation Bias with Truncated Mixture of Continuous
    Distributional Quantile Critics". The z are the C·M next quantiles in increasing order. The loss
    is the sum over critics of `quantile_regression_loss`, and its gradient flows into
    `quantiles_tm1` only.

    Args:
      quantiles_tm1: `[B, C, N]` each critic's quantiles of the action taken.
      taus: `[N]` fixed levels, or `[B, N]` sampled ones.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      quantiles_t: `[B, C, M]` each target critic's quantiles of a next action from the policy.
      num_dropped: d, how many of the largest to drop for each critic; an int below M.
      log_probs_t: `[B]` log-probability of that next action; goes with `temperature`.
      temperature: scalar α of the entropy bonus.
      huber_param: scalar κ of the Huber loss; 0 for the absolute error.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `target` `[B, K]`.

    >>> z = [[[2., 4.], [8., 6.]]]
    >>> truncated_quantile_critics_loss(z, [.25, .75], [1.], [.5], z, 1).extra.target.numpy()
    array([[2., 3.]], dtype=float32)
    """
    function, rule = "truncated_quantile_critics_loss", "must be an int in [0, M)"
    if (log_probs_t is None) != (temperature is None):
        raise ValueError(f"{function}: log_probs_t and temperature go together.")
    limit = tf.compat.dimension_value(quantiles_t.shape[2]) or np.inf
    if not isinstance(num_dropped, numbers.Integral) or not 0 <= num_dropped < limit:
        raise ValueError(f"{function}: num_dropped {rule}; got {num_dropped!r}.")
    batch, critics, atoms = (axis_size(quantiles_t, axis) for axis in range(3))
    r_t = require(tf.less(int(num_dropped), atoms), r_t, "num_dropped", rule)

    def pool(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [batch, critics * axis_size(x, 2)])

    pooled = pool(tf.stop_gradient(quantiles_t))
    # Sorting could put a NaN among the dropped.
    known = ~tf.reduce_any(tf.math.is_nan(pooled), 1, keepdims=True)
    kept = tf.sort(select(known, pooled))[:, : critics * (atoms - num_dropped)]
    kept = select(known, kept, np.nan)
    if log_probs_t is not None:
        kept -= masked_product(temperature, log_probs_t)[:, None]
    targets = bootstrap(r_t[:, None], pcont_t[:, None], kept)
    levels = tf.expand_dims(taus, -2) + tf.zeros_like(quantiles_tm1)
    return _regress(pool(quantiles_tm1), pool(levels), targets, huber_param)
