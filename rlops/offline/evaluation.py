"""Off-policy evaluation: a policy's value, estimated from the episodes of another."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import Discount, Mask
from rlops._core.checking.checks import checked
from rlops._core.maths.axes import axis_size, last_row
from rlops._core.maths.selection import masked_product_value, select
from rlops._core.types import TensorLike


class ValueEstimate(NamedTuple):
    """A policy's expected discounted return, and how far to trust it; scalars with no gradient."""

    value: tf.Tensor
    standard_error: tf.Tensor
    effective_sample_size: tf.Tensor


_EPISODES = {"rewards": "T B", "pcontinues": Discount("T B"), "log_rhos": "T B"}


@checked(**_EPISODES, mask=Mask("T B"))
def importance_sampling_value(
    rewards: TensorLike,
    pcontinues: TensorLike,
    log_rhos: TensorLike,
    *,
    mask: TensorLike | None = None,
    self_normalize: bool = False,
    name: str | None = None,
) -> ValueEstimate:
    r"""A target policy's value, by per-decision importance sampling of logged episodes.

    $$\frac1B \sum_b \sum_t \Gamma_t\, w_t\, r_t, \qquad
    w_t = \prod_{k \le t} \rho_k, \qquad \Gamma_t = \prod_{k < t} \gamma_k$$

    Precup, Sutton and Singh, 2000, "Eligibility Traces for Off-Policy Policy Evaluation". Each
    column is one whole episode, and T = 1 is a bandit. The estimate is unbiased if the logged
    policy can take every action that the target policy can.

    The effective sample size is (Σ w)² / Σ w² of the episodes' last weights. Where it is below
    about 100, the standard error is usually too small. That error is infinite if fewer than two
    episodes have any weight.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount γ after each step. Nothing after a 0 is read.
      log_rhos: `[T, B]` log ρ: the target policy's log-probability of the logged action, less the
        logged policy's. It is −inf where the target policy never takes that action.
      mask: `[T, B]` false on the padding after an episode's end.
      self_normalize: divide each step's weights by their mean, in which an episode that has ended
        keeps its last weight. That trades a bias of order 1/B for less variance. The standard
        error is then the delta method's.
      name: name scope.

    Returns:
      `value` `[]`, `standard_error` `[]` and `effective_sample_size` `[]`, with no gradient.

    >>> log_rhos = tf.math.log([[1.5, 0.5]])
    >>> out = importance_sampling_value([[4., 0.]], [[0., 0.]], log_rhos)
    >>> [round(float(x), 3) for x in out]
    [3.0, 3.0, 1.6]
    """
    used, log_weights, discounts = _products(pcontinues, log_rhos, mask)
    terms = _after_start(select(used, discounts * rewards))
    return _weighted_estimate(terms, log_weights, self_normalize)


@checked(q_values="T B", values="T B", **_EPISODES, mask=Mask("T B"))
def doubly_robust_value(
    rewards: TensorLike,
    pcontinues: TensorLike,
    log_rhos: TensorLike,
    q_values: TensorLike,
    values: TensorLike,
    *,
    mask: TensorLike | None = None,
    self_normalize: bool = False,
    name: str | None = None,
) -> ValueEstimate:
    r"""`importance_sampling_value`, with a model of the action values to lower its variance.

    $$\frac1B \sum_b \sum_t \Gamma_t \big(w_t\, (r_t - Q_t) + w_{t-1} V_t\big),
    \qquad w_{-1} = 1$$

    Jiang and Li, 2016, "Doubly Robust Off-policy Value Evaluation for Reinforcement Learning". The
    self-normalised form is that of Thomas and Brunskill, 2016, "Data-Efficient Off-Policy Policy
    Evaluation for Reinforcement Learning". The plain form is unbiased however wrong Q is, provided
    that Q was fitted to other episodes. The value after the last step is 0.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount γ after each step. Nothing after a 0 is read.
      log_rhos: `[T, B]` log ρ, as in `importance_sampling_value`.
      q_values: `[T, B]` the model's value Q of the logged action, under the target policy.
      values: `[T, B]` V, the target policy's mean of Q in the state before each step.
      mask: `[T, B]` false on the padding after an episode's end.
      self_normalize: as in `importance_sampling_value`.
      name: name scope.

    Returns:
      `value` `[]`, `standard_error` `[]` and `effective_sample_size` `[]`, with no gradient.

    >>> rewards, log_rhos = [[4., 0.]], tf.math.log([[1.5, 0.5]])
    >>> out = doubly_robust_value(rewards, [[0., 0.]], log_rhos, rewards, [[3., 3.]])
    >>> [round(float(x), 3) for x in out]
    [3.0, 0.0, 1.6]
    """
    used, log_weights, discounts = _products(pcontinues, log_rhos, mask)
    errors = _after_start(select(used, discounts * (rewards - q_values)))
    # A state's value has the weight of the step before it, so it stands one row earlier.
    baselines = tf.pad(select(used, discounts * values), [[0, 1], [0, 0]])
    return _weighted_estimate(errors + baselines, log_weights, self_normalize)


def _after_start(x: tf.Tensor) -> tf.Tensor:
    """`[T, B]` to `[T+1, B]`, with a row of zeros for the time before the first step."""
    return tf.pad(x, [[1, 0], [0, 0]])


def _products(
    pcontinues: tf.Tensor, log_rhos: tf.Tensor, mask: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Which `[T, B]` steps count, the `[T+1, B]` log w from w₋₁ on, and the `[T, B]` Γ."""
    is_last = select(mask, tf.equal(pcontinues, 0) | tf.equal(log_rhos, -np.inf), False)
    used = select(mask, tf.equal(tf.cumsum(tf.cast(is_last, tf.int32), exclusive=True), 0), False)
    discounts = tf.math.cumprod(select(used, pcontinues, 1), exclusive=True)
    return used, tf.cumsum(_after_start(select(used, log_rhos))), discounts


def _weighted_estimate(
    terms: tf.Tensor, log_weights: tf.Tensor, self_normalize: bool
) -> ValueEstimate:
    """The sum over time of the weighted means of `terms`."""
    episodes = tf.cast(axis_size(terms, 1), terms.dtype)
    shares = _shares(log_weights)
    weights = shares if self_normalize else tf.exp(log_weights - tf.math.log(episodes))
    weighted = _product(weights, terms)
    means = tf.reduce_sum(weighted, 1, keepdims=True)
    # How far each episode moves the estimate. Self-normalised, it also moves the divisor.
    expected = shares * means if self_normalize else means / episodes
    influence = tf.reduce_sum(weighted - expected, 0)

    has_spread = tf.math.count_nonzero(tf.not_equal(last_row(log_weights), -np.inf)) > 1
    error = select(has_spread, _norm(influence) * tf.sqrt(episodes / (episodes - 1)), np.inf)
    size = tf.math.reciprocal_no_nan(tf.reduce_sum(tf.square(last_row(shares))))
    return ValueEstimate(*map(tf.stop_gradient, (tf.reduce_sum(means), error, size)))


def _shares(log_weights: tf.Tensor) -> tf.Tensor:
    """Each row's weights over their sum, or 0 where that is 0."""
    top = tf.reduce_max(log_weights, 1, keepdims=True)
    weights = tf.exp(log_weights - select(tf.not_equal(top, -np.inf), top))
    return tf.math.divide_no_nan(weights, tf.reduce_sum(weights, 1, keepdims=True))


def _product(weights: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
    """A weight of 0 does not read its term, and one that overflowed is harmless beside a 0."""
    is_harmless = tf.math.is_inf(weights) & tf.equal(terms, 0)
    return masked_product_value(select(~is_harmless, weights), terms)


def _norm(x: tf.Tensor) -> tf.Tensor:
    """The Euclidean norm, taken in units in which the squares do not overflow."""
    unit = tf.reduce_sum(tf.abs(x))
    return unit * tf.norm(tf.math.divide_no_nan(x, unit))
