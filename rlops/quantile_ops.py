"""Losses on return distributions that are given by their quantiles, as in QR-DQN and IQN."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.arguments import NON_NEGATIVE, UNIT, Index, Mask, Real
from rlops._core.checks import checked
from rlops._core.math import bootstrap, take, take_greedy
from rlops._core.primitives.quantile import quantile_loss
from rlops._core.types import LossOutput, TensorLike

__all__ = ["QuantileExtra", "quantile_q_learning", "quantile_regression_loss"]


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


@checked(quantiles="B N", taus=_TAUS, targets="B M", huber_param=_HUBER)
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
    return _regress(quantiles, taus, targets, huber_param)


@checked(
    dist_q_tm1="B N A",
    tau_q_tm1=_TAUS,
    a_tm1=Index("B"),
    r_t="B",
    pcont_t="B",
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
