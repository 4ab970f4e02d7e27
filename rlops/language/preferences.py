"""Learning from preferences between responses: reward models, and DPO and its relatives.

A log-probability here is that of a whole response: the sum over its tokens, without the prompt.
"""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, POSITIVE, UNIT, Mask, Real, Rule
from rlops._core.checking.checks import checked, require
from rlops._core.interop.negation import negated
from rlops._core.maths import guards
from rlops._core.maths.limits import at_least
from rlops._core.maths.selection import masked_product, select
from rlops._core.types import LossOutput, TensorLike


class PreferenceExtra(NamedTuple):
    """The reward that the model gives each response, with no gradient.

    The mean of `chosen_reward > rejected_reward` is the model's accuracy.
    """

    chosen_reward: tf.Tensor
    rejected_reward: tf.Tensor


class KTOExtra(NamedTuple):
    """The reward that the policy implies, β·log(π / π_ref), with no gradient."""

    reward: tf.Tensor


class ORPOExtra(NamedTuple):
    """The chosen response's loss per token, and the log of the odds ratio, with no gradient."""

    likelihood_loss: tf.Tensor
    log_odds_ratio: tf.Tensor


_BETA = Real("()", POSITIVE)
_SIZE = Real("()", NON_NEGATIVE)
_SMOOTHING = Real("()", UNIT)
_LENGTHS = Real("B", Rule("must hold whole numbers from 0 up", lambda x: (x >= 0) & (x % 1 <= 0)))
_WITH_REFERENCE = dict(chosen="B", rejected="B", ref_chosen="B", ref_rejected="B", beta=_BETA)
_WITH_LENGTHS = dict(chosen="B", rejected="B", chosen_lengths=_LENGTHS, rejected_lengths=_LENGTHS)


def _logistic_loss(lead: tf.Tensor, label_smoothing: tf.Tensor) -> tf.Tensor:
    """Cross-entropy of the label "chosen wins", which is wrong with chance `label_smoothing`."""
    wrong = tf.stop_gradient(label_smoothing)
    if_right, if_wrong = guards.softplus(-lead), guards.softplus(lead)
    return masked_product(1 - wrong, if_right) + masked_product(wrong, if_wrong)


def _rewards(chosen: tf.Tensor, rejected: tf.Tensor) -> PreferenceExtra:
    return PreferenceExtra(tf.stop_gradient(chosen), tf.stop_gradient(rejected))


def _per_token(log_probs: tf.Tensor, lengths: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
    return select(used, log_probs) / select(used, tf.stop_gradient(lengths), 1)


def _log_odds(log_probs: tf.Tensor, argument: str) -> tf.Tensor:
    """`log(p / (1 − p))`, where a `p` that has rounded to 1 counts as float32's last below it."""
    log_probs = require(negated(log_probs > 0), log_probs, argument, "must not be positive")
    log_probs -= 2.0**-24 * tf.cast(tf.equal(log_probs, 0), log_probs.dtype)
    return log_probs - guards.by_element(lambda x: tf.math.log(-tf.math.expm1(x)), log_probs)


@checked(
    chosen_rewards="B",
    rejected_rewards="B",
    margin="() | B",
    label_smoothing=_SMOOTHING,
    center_cost=_SIZE,
)
def bradley_terry_loss(
    chosen_rewards: TensorLike,
    rejected_rewards: TensorLike,
    *,
    margin: TensorLike = 0.0,
    label_smoothing: TensorLike = 0.0,
    center_cost: TensorLike = 0.0,
    name: str | None = None,
) -> LossOutput:
    r"""A reward model's loss: the chosen response should score above the rejected one.

    $$-\log \sigma(r_w - r_l - m) + c\,(r_w + r_l)^2$$

    Bradley and Terry, 1952, "Rank Analysis of Incomplete Block Designs", as used by Christiano et
    al., 2017. The gradient flows into both rewards.

    Args:
      chosen_rewards: `[B]` the model's scores of the preferred responses.
      rejected_rewards: `[B]` its scores of the others.
      margin: scalar or `[B]` m, larger for a clearer preference (Touvron et al., 2023).
      label_smoothing: scalar, as in `dpo_loss`.
      center_cost: scalar c, which draws the rewards' mean to 0 (Eisenstein et al., 2023).
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `chosen_reward` `[B]` and `rejected_reward` `[B]`.

    >>> bradley_terry_loss([1., 0.], [1., 100.]).loss.numpy().round(2)
    array([  0.69, 100.  ], dtype=float32)
    """
    lead = chosen_rewards - rejected_rewards - tf.stop_gradient(margin)
    total = select(center_cost > 0, chosen_rewards + rejected_rewards)
    loss = _logistic_loss(lead, label_smoothing) + tf.stop_gradient(center_cost) * guards.square(
        total
    )
    return LossOutput(loss, _rewards(chosen_rewards, rejected_rewards))


@checked(**_WITH_REFERENCE, label_smoothing=_SMOOTHING)
def dpo_loss(
    chosen: TensorLike,
    rejected: TensorLike,
    ref_chosen: TensorLike,
    ref_rejected: TensorLike,
    beta: TensorLike = 0.1,
    *,
    label_smoothing: TensorLike = 0.0,
    name: str | None = None,
) -> LossOutput:
    r"""Direct preference optimisation: the Bradley–Terry loss of the reward that a policy implies.

    $$-(1 - \epsilon) \log \sigma(\beta h) - \epsilon \log \sigma(-\beta h), \qquad
    h = \log \frac{\pi(y_w)}{\pi_\text{ref}(y_w)} - \log \frac{\pi(y_l)}{\pi_\text{ref}(y_l)}$$

    Rafailov et al., 2023, "Direct Preference Optimization". The gradient flows into `chosen` and
    `rejected` only.

    Args:
      chosen: `[B]` the policy's summed log-probabilities of the preferred responses.
      rejected: `[B]` those of the other responses.
      ref_chosen: `[B]` as `chosen`, under the reference policy.
      ref_rejected: `[B]` as `rejected`, under the reference policy.
      beta: scalar β > 0. A larger one keeps the policy nearer the reference.
      label_smoothing: scalar ε, the chance that a label is wrong (Mitchell, 2023).
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `chosen_reward` `[B]` and `rejected_reward` `[B]`, which are
      β·log(π / π_ref).

    >>> dpo_loss([-5., -5.], [-7., -7.], [-5., -15.], [-7., -7.]).loss.numpy().round(4)
    array([0.6931, 0.3133], dtype=float32)
    """
    beta = tf.stop_gradient(beta)
    chosen_reward = beta * (chosen - tf.stop_gradient(ref_chosen))
    rejected_reward = beta * (rejected - tf.stop_gradient(ref_rejected))
    loss = _logistic_loss(chosen_reward - rejected_reward, label_smoothing)
    return LossOutput(loss, _rewards(chosen_reward, rejected_reward))


@checked(**_WITH_REFERENCE)
def ipo_loss(
    chosen: TensorLike,
    rejected: TensorLike,
    ref_chosen: TensorLike,
    ref_rejected: TensorLike,
    beta: TensorLike = 0.1,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""Identity preference optimisation, which asks for a fixed lead where DPO's grows for ever.

    $$\Big(h - \frac{1}{2\beta}\Big)^2, \qquad
    h = \log \frac{\pi(y_w)}{\pi_\text{ref}(y_w)} - \log \frac{\pi(y_l)}{\pi_\text{ref}(y_l)}$$

    Azar et al., 2023, "A General Theoretical Paradigm to Understand Learning from Human
    Preferences". The gradient flows into `chosen` and `rejected` only. For TRL's form, divide each
    log-probability by its response's length first.

    Args:
      chosen: `[B]` the policy's summed log-probabilities of the preferred responses.
      rejected: `[B]` those of the other responses.
      ref_chosen: `[B]` as `chosen`, under the reference policy.
      ref_rejected: `[B]` as `rejected`, under the reference policy.
      beta: scalar β > 0, the paper's τ.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `chosen_reward` `[B]` and `rejected_reward` `[B]`, which are
      β·log(π / π_ref).

    >>> ipo_loss([-5., -5.], [-7., -7.], [-5., -6.], [-7., -7.], .5).loss.numpy()
    array([1., 0.], dtype=float32)
    """
    beta = tf.stop_gradient(beta)
    chosen_gain = chosen - tf.stop_gradient(ref_chosen)
    rejected_gain = rejected - tf.stop_gradient(ref_rejected)
    loss = guards.square(chosen_gain - rejected_gain - 0.5 / beta)
    return LossOutput(loss, _rewards(beta * chosen_gain, beta * rejected_gain))


@checked(
    log_probs="B",
    ref_log_probs="B",
    desirable=Mask("B"),
    kl="()",
    beta=_BETA,
    desirable_weight=_SIZE,
    undesirable_weight=_SIZE,
)
def kto_loss(
    log_probs: TensorLike,
    ref_log_probs: TensorLike,
    desirable: TensorLike,
    kl: TensorLike,
    beta: TensorLike = 0.1,
    *,
    desirable_weight: TensorLike = 1.0,
    undesirable_weight: TensorLike = 1.0,
    name: str | None = None,
) -> LossOutput:
    r"""Kahneman–Tversky optimisation, from single responses that are labelled good or bad.

    $$\begin{cases} \lambda_D\, \sigma\big(\beta (z - h)\big) & \text{if desirable} \\
    \lambda_U\, \sigma\big(\beta (h - z)\big) & \text{if not} \end{cases} \qquad
    h = \log \frac{\pi(y)}{\pi_\text{ref}(y)}, \quad z = \max(\text{kl}, 0)$$

    Ethayarajh et al., 2024, "KTO: Model Alignment as Prospect Theoretic Optimization". The gradient
    flows into `log_probs` only.

    Args:
      log_probs: `[B]` the policy's summed log-probabilities of the responses.
      ref_log_probs: `[B]` the same under the reference policy.
      desirable: `[B]` whether each response is a good one.
      kl: scalar estimate of KL(π ‖ π_ref). The paper takes the mean of h over a batch in which each
        prompt is given the next prompt's response.
      beta: scalar β > 0.
      desirable_weight: scalar λ_D. Raise it if good responses are the rarer kind.
      undesirable_weight: scalar λ_U.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `reward` `[B]`.

    >>> kto_loss([-5., -5.], [-15., -15.], [True, False], kl=0.).loss.numpy().round(4)
    array([0.2689, 0.7311], dtype=float32)
    """
    beta = tf.stop_gradient(beta)
    gain = log_probs - tf.stop_gradient(ref_log_probs)
    lead = beta * (gain - tf.stop_gradient(at_least(kl, 0)))
    weight = tf.stop_gradient(tf.where(desirable, desirable_weight, undesirable_weight))
    loss = weight * guards.by_element(tf.sigmoid, tf.where(desirable, -lead, lead))
    return LossOutput(loss, KTOExtra(tf.stop_gradient(beta * gain)))


@checked(**_WITH_LENGTHS, beta=_BETA, margin="() | B", label_smoothing=_SMOOTHING)
def simpo_loss(
    chosen: TensorLike,
    rejected: TensorLike,
    chosen_lengths: TensorLike,
    rejected_lengths: TensorLike,
    beta: TensorLike = 2.0,
    *,
    margin: TensorLike = 0.5,
    label_smoothing: TensorLike = 0.0,
    name: str | None = None,
) -> LossOutput:
    r"""Simple preference optimisation, with no reference: the reward is log-probability per token.

    $$-\log \sigma\Big(\frac{\beta}{|y_w|} \log \pi(y_w) - \frac{\beta}{|y_l|} \log \pi(y_l)
    - \gamma\Big)$$

    Meng, Xia and Chen, 2024, "SimPO". The gradient flows into `chosen` and `rejected` only. A pair
    with an empty response gives 0 in every result.

    Args:
      chosen: `[B]` the policy's summed log-probabilities of the preferred responses.
      rejected: `[B]` those of the other responses.
      chosen_lengths: `[B]` the number of tokens in each sum of `chosen`.
      rejected_lengths: `[B]` the same for `rejected`.
      beta: scalar β > 0.
      margin: scalar or `[B]` γ. The authors' settings often give γ/β instead.
      label_smoothing: scalar, as in `dpo_loss`.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `chosen_reward` `[B]` and `rejected_reward` `[B]`.

    >>> simpo_loss([-8., 0.], [-5., -5.], [8, 0], [4, 4]).loss.numpy().round(4)
    array([0.6931, 0.    ], dtype=float32)
    """
    # A length that breaks its rule under XLA is NaN, and must stay in.
    used = tf.not_equal(chosen_lengths * rejected_lengths, 0)
    beta = tf.stop_gradient(beta)
    chosen_reward = beta * _per_token(chosen, chosen_lengths, used)
    rejected_reward = beta * _per_token(rejected, rejected_lengths, used)
    lead = chosen_reward - rejected_reward - select(used, tf.stop_gradient(margin))
    loss = select(used, _logistic_loss(lead, label_smoothing))
    return LossOutput(loss, _rewards(chosen_reward, rejected_reward))


@checked(**_WITH_LENGTHS, odds_cost=_SIZE)
def orpo_loss(
    chosen: TensorLike,
    rejected: TensorLike,
    chosen_lengths: TensorLike,
    rejected_lengths: TensorLike,
    odds_cost: TensorLike = 0.1,
    *,
    name: str | None = None,
) -> LossOutput:
    r"""Odds ratio preference optimisation: fine-tuning that also learns from what was rejected.

    $$-\log p_w - \lambda \log \sigma\Big(\log \frac{p_w}{1 - p_w} - \log \frac{p_l}{1 - p_l}\Big),
    \qquad \log p = \frac{\log \pi(y)}{|y|}$$

    Hong, Lee and Thorne, 2024, "ORPO: Monolithic Preference Optimization without Reference Model".
    The gradient flows into `chosen` and `rejected` only. A pair with an empty response gives 0 in
    every result. In the odds, a log p of exactly 0 counts as −2⁻²⁴, so that they stay finite.

    Args:
      chosen: `[B]` the policy's summed log-probabilities of the preferred responses.
      rejected: `[B]` those of the other responses.
      chosen_lengths: `[B]` the number of tokens in each sum of `chosen`.
      rejected_lengths: `[B]` the same for `rejected`.
      odds_cost: scalar λ.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `likelihood_loss` `[B]` and `log_odds_ratio` `[B]`.

    >>> orpo_loss([-8.], [-4.], [8], [4]).loss.numpy().round(4)
    array([1.0693], dtype=float32)
    """
    used = tf.not_equal(chosen_lengths * rejected_lengths, 0)
    chosen = _per_token(chosen, chosen_lengths, used)
    rejected = _per_token(rejected, rejected_lengths, used)
    log_odds_ratio = _log_odds(chosen, "chosen") - _log_odds(rejected, "rejected")
    odds_loss = masked_product(tf.stop_gradient(odds_cost), guards.softplus(-log_odds_ratio))
    extra = ORPOExtra(tf.stop_gradient(0 - chosen), tf.stop_gradient(log_odds_ratio))
    return LossOutput(select(used, odds_loss - chosen), extra)
