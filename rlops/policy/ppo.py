"""Proximal policy optimisation: its clipped losses, and its form with an adaptive KL penalty."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, POSITIVE, Mask, Probability, Real, Rule
from rlops._core.checking.checks import checked, current
from rlops._core.checking.precision import refuse_half_statistic
from rlops._core.maths import guards
from rlops._core.maths.limits import at_least, clip, nan_to_gradient, times_exp
from rlops._core.maths.selection import masked_product, maybe_stop_gradient, select
from rlops._core.primitives.surrogate import is_outside, pessimistic, ratio_statistics, surrogate
from rlops._core.types import LossOutput, TensorLike


class PPOExtra(NamedTuple):
    """Diagnostics of each step, with no gradient. Where masked, the ratio is 1 and the rest 0.

    Attributes:
      ratio: ρ, the new probability over the old.
      clipped: 1 where ρ lies outside the clip range, else 0. Its mean is the clip fraction.
      approx_kl: ρ − 1 − log ρ. Its mean estimates KL(old ‖ new).
    """

    ratio: tf.Tensor
    clipped: tf.Tensor
    approx_kl: tf.Tensor


class ClippedExtra(NamedTuple):
    """1 where the prediction lies outside the clip range, else 0."""

    clipped: tf.Tensor


class KLPenaltyExtra(NamedTuple):
    """ρ, the new probability over the old, with no gradient; 1 where masked."""

    ratio: tf.Tensor


_SIZE = Real("()", NON_NEGATIVE)
CLIPS = {
    "clip_epsilon": _SIZE,
    "clip_epsilon_high": _SIZE,
    "dual_clip": Real("()", Rule("must be greater than 1", lambda x: x > 1)),
}


@checked(log_probs="...", old_log_probs="...", advantages="...", mask=Mask("..."), **CLIPS)
def ppo_policy_loss(
    log_probs: TensorLike,
    old_log_probs: TensorLike,
    advantages: TensorLike,
    clip_epsilon: TensorLike = 0.2,
    *,
    clip_epsilon_high: TensorLike | None = None,
    dual_clip: TensorLike | None = None,
    mask: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""PPO's clipped surrogate loss.

    $$-\min\big(\rho A,\; \operatorname{clip}(\rho, 1 - \epsilon, 1 + \epsilon_\text{high})\,A\big),
    \qquad \rho = \frac{\pi(a \mid s)}{\pi_\text{old}(a \mid s)}$$

    Schulman et al., 2017, "Proximal Policy Optimization Algorithms". The gradient flows into
    `log_probs` only, and is 0 where the clip acts, however large ρ is. Where A < 0 the loss grows
    with ρ without bound, unless `dual_clip` holds it (Ye et al., 2020). Reduce the loss with
    `masked_mean`.

    Args:
      log_probs: `[...]` log-probabilities of the actions taken.
      old_log_probs: `[...]` the same under the policy that took them.
      advantages: `[...]` advantages A.
      clip_epsilon: scalar ε.
      clip_epsilon_high: scalar that replaces ε above 1.
      dual_clip: scalar c > 1. Where A < 0, the loss is at most −c·A.
      mask: `[...]` steps that count.
      stop_target_gradients: False lets the gradient into `advantages`.
      name: name scope.

    Returns:
      `loss` `[...]`, 0 where masked, and `extra` with `ratio` `[...]`, `clipped` `[...]` and
      `approx_kl` `[...]`: see `PPOExtra`.

    >>> ppo_policy_loss([0., 0.], [0., -100.], [1., 1.]).loss.numpy()
    array([-1. , -1.2], dtype=float32)
    """
    clips = clip_epsilon, clip_epsilon_high
    options = *clips, mask, None, None, dual_clip
    if stop_target_gradients:
        loss = surrogate(log_probs, old_log_probs, advantages, *options)
    else:  # The clip depends only on an advantage's sign, so its size is a factor of the loss.
        sign = select(
            ~tf.math.is_nan(advantages), 1 - 2 * tf.cast(advantages < 0, advantages.dtype), np.nan
        )
        loss = guards.times(
            select(mask, sign * advantages), surrogate(log_probs, old_log_probs, sign, *options)
        )
    ratio, clipped, approx_kl, _ = ratio_statistics(log_probs, old_log_probs, *clips, mask, None)
    return LossOutput(loss, PPOExtra(ratio, clipped, approx_kl))


@checked(
    prob_ratios_t=Probability("...", unless="mask"), adv_t="...", epsilon=_SIZE, mask=Mask("...")
)
def clipped_surrogate_pg_loss(
    prob_ratios_t: TensorLike,
    adv_t: TensorLike,
    epsilon: TensorLike,
    *,
    mask: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""PPO's clipped surrogate loss from probability ratios, as rlax takes them.

    $$-\min\big(\rho A,\; \operatorname{clip}(\rho, 1 - \epsilon, 1 + \epsilon)\,A\big)$$

    Schulman et al., 2017, "Proximal Policy Optimization Algorithms". Prefer `ppo_policy_loss`,
    which starts from log-probabilities and so survives a ratio that overflows.

    Args:
      prob_ratios_t: `[...]` ratios ρ of the new probability to the old.
      adv_t: `[...]` advantages A.
      epsilon: scalar ε, with no gradient.
      mask: `[...]` steps that count.
      stop_target_gradients: False lets the gradient into `adv_t`.
      name: name scope.

    Returns:
      `loss` `[...]`, 0 where masked, and `extra` with `clipped` `[...]`.

    >>> clipped_surrogate_pg_loss([2., 2.], [1., -1.], .5).loss.numpy()
    array([-1.5,  2. ], dtype=float32)
    """
    adv_t = select(mask, maybe_stop_gradient(adv_t, stop_target_gradients))
    ratios = select(mask, prob_ratios_t, 1)
    low, high = 1 - epsilon, 1 + epsilon

    def step_loss(ratios: tf.Tensor, adv_t: tf.Tensor) -> tf.Tensor:
        return nan_to_gradient(0 - adv_t * pessimistic(ratios, adv_t, low, high), ratios)

    return LossOutput(
        guards.by_element(step_loss, ratios, adv_t), ClippedExtra(is_outside(ratios, low, high))
    )


@checked(values="...", old_values="...", returns="...", clip_epsilon=_SIZE, mask=Mask("..."))
def ppo_value_loss(
    values: TensorLike,
    old_values: TensorLike,
    returns: TensorLike,
    clip_epsilon: TensorLike = 0.2,
    *,
    mask: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""PPO's clipped value loss.

    $$\tfrac12 \max\big((V - G)^2,\;
    (\operatorname{clip}(V, V_\text{old} - \epsilon, V_\text{old} + \epsilon) - G)^2\big)$$

    As described by Engstrom et al., 2020, "Implementation Matters in Deep Policy Gradients". The
    gradient flows into `values` only.

    Args:
      values: `[...]` predictions V.
      old_values: `[...]` the predictions when the data was collected.
      returns: `[...]` targets G.
      clip_epsilon: scalar ε, in the units of the values; `np.inf` turns the clip off.
      mask: `[...]` steps that count.
      stop_target_gradients: False lets the gradient into `returns`.
      name: name scope.

    Returns:
      `loss` `[...]`, 0 where masked, and `extra` with `clipped` `[...]`.

    >>> ppo_value_loss([3.], [0.], [3.], 1.).loss.numpy()
    array([2.], dtype=float32)
    """
    values, reach = select(mask, values), tf.stop_gradient(clip_epsilon)
    old_values = select(mask, tf.stop_gradient(old_values))
    returns = select(mask, maybe_stop_gradient(returns, stop_target_gradients))

    def step_loss(values: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        near = clip(values, old_values - reach, old_values + reach)
        loss = 0.5 * at_least(tf.square(values - returns), tf.square(near - returns))
        return nan_to_gradient(loss, values)

    loss = guards.by_element(step_loss, values, returns)
    clipped = tf.abs(values - old_values) > reach
    return LossOutput(loss, ClippedExtra(tf.cast(clipped, loss.dtype)))


@checked(
    log_probs="...",
    old_log_probs="...",
    advantages="...",
    kl="...",
    kl_cost=_SIZE,
    mask=Mask("..."),
)
def ppo_kl_penalty_loss(
    log_probs: TensorLike,
    old_log_probs: TensorLike,
    advantages: TensorLike,
    kl: TensorLike,
    kl_cost: TensorLike,
    *,
    mask: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""PPO's surrogate loss with a KL penalty in place of the clip.

    $$-\rho A + \beta\, \mathrm{KL}(\pi_\text{old} \,\|\, \pi), \qquad
    \rho = \frac{\pi(a \mid s)}{\pi_\text{old}(a \mid s)}$$

    Schulman et al., 2017, "Proximal Policy Optimization Algorithms". The gradient flows into
    `log_probs` and `kl` only. After each rollout's updates, move β with `adapt_kl_cost`.

    Args:
      log_probs: `[...]` log-probabilities of the actions taken.
      old_log_probs: `[...]` the same under the policy that took them.
      advantages: `[...]` advantages A.
      kl: `[...]` KL(old ‖ new) in each state, as from `categorical_kl_divergence`.
      kl_cost: scalar β.
      mask: `[...]` steps that count.
      stop_target_gradients: False lets the gradient into `advantages`.
      name: name scope.

    Returns:
      `loss` `[...]`, 0 where masked, and `extra` with `ratio` `[...]`.

    >>> ppo_kl_penalty_loss([-1.], [-1.], [3.], kl=[.5], kl_cost=2.).loss.numpy()
    array([-2.], dtype=float32)
    """
    log_ratio = select(mask, log_probs - tf.stop_gradient(old_log_probs))
    penalty = masked_product(tf.stop_gradient(kl_cost), select(mask, kl))

    advantages = select(mask, maybe_stop_gradient(advantages, stop_target_gradients))

    def step_loss(log_ratio: tf.Tensor, penalty: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
        gain = times_exp(advantages, log_ratio)
        if not stop_target_gradients:  # This adds 0, with the gradient that `times_exp` stops.
            gain += masked_product(advantages - tf.stop_gradient(advantages), tf.exp(log_ratio))
        return nan_to_gradient(penalty - gain, log_ratio)

    loss = guards.by_element(step_loss, log_ratio, penalty, advantages)
    return LossOutput(loss, KLPenaltyExtra(tf.stop_gradient(tf.exp(log_ratio))))


@checked(
    kl_cost=_SIZE,
    kl="()",
    target_kl=Real("()", POSITIVE),
    gain=Real("()", Rule("must be in [0, 5)", lambda x: (x >= 0) & (x < 5))),
)
def adapt_kl_cost(
    kl_cost: TensorLike,
    kl: TensorLike,
    target_kl: TensorLike,
    *,
    gain: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    r"""Raises the cost of a KL penalty when the KL is above its target, and lowers it when below.

    $$\beta' = \begin{cases} 2\beta & d > 1.5\, d^* \\ \beta / 2 & d < d^* / 1.5 \\
    \beta & \text{otherwise} \end{cases}$$

    Schulman et al., 2017, "Proximal Policy Optimization Algorithms". With a `gain` K, the rule is
    the smoother one of Ziegler et al., 2019, "Fine-Tuning Language Models from Human Preferences":

    $$\beta' = \beta \big(1 + K \operatorname{clip}(d / d^* - 1,\, -0.2,\, 0.2)\big)$$

    Args:
      kl_cost: scalar β.
      kl: scalar d, the mean KL that was measured.
      target_kl: scalar d* > 0.
      gain: scalar K below 5, which keeps β positive. The paper uses 0.1.
      name: name scope.

    Returns:
      The scalar β′, with no gradient.

    >>> [float(adapt_kl_cost(1., kl, target_kl=.01)) for kl in (.001, .01, .1)]
    [0.5, 1.0, 2.0]
    """
    refuse_half_statistic("kl_cost", current().given["kl_cost"])
    excess = kl / target_kl
    if gain is None:
        adapted = tf.where(excess < 1 / 1.5, kl_cost / 2, kl_cost)
        adapted = select(
            ~tf.math.is_nan(excess), tf.where(excess > 1.5, 2 * kl_cost, adapted), np.nan
        )
    else:
        adapted = kl_cost * (1 + gain * clip(excess - 1, -0.2, 0.2))
    return tf.stop_gradient(adapted)
