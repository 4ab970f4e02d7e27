"""PPO's clipped surrogate, with GRPO's penalty towards a reference policy, and diagnostics."""

import tensorflow as tf

from rlops._core.maths import guards, statistics
from rlops._core.maths.limits import at_least, at_most, k3_divergence, nan_to_gradient, times_exp
from rlops._core.maths.selection import select
from rlops._core.native.primitive import primitive


def pessimistic(
    ratio: tf.Tensor, advantages: tf.Tensor, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    """Of a ratio (or its log) and its clipped self, the one that is worse for the objective."""
    low, high = tf.stop_gradient(low), tf.stop_gradient(high)
    return tf.where(advantages < 0, at_least(ratio, low), at_most(ratio, high))


def is_outside(ratio: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """1 where a ratio (or its log) lies outside the clip range, else 0."""
    return tf.cast((ratio < low) | (ratio > high), ratio.dtype)


def estimate_old_kl(log_ratio: tf.Tensor) -> tf.Tensor:
    """`ρ − 1 − log ρ`, in a form that is inf, and not inf − inf, at either end."""
    return tf.math.expm1(log_ratio) - at_most(log_ratio, log_ratio.dtype.max)


def _log_clip_range(below: tf.Tensor, above: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.math.log1p(-at_most(below, 1)), tf.math.log1p(below if above is None else above)


@primitive("RlopsSurrogate", differentiable_by=["log_probs"], xla_from=256)
def surrogate(
    log_probs: tf.Tensor,
    old_log_probs: tf.Tensor,
    advantages: tf.Tensor,
    below: tf.Tensor,
    above: tf.Tensor | None,
    mask: tf.Tensor | None,
    ref_log_probs: tf.Tensor | None,
    kl_cost: tf.Tensor | None,
    dual_clip: tf.Tensor | None,
) -> tf.Tensor:
    """The loss of each step, 0 where masked. The ratio is held to `[1 − below, 1 + above]`."""
    advantages = select(mask, tf.stop_gradient(advantages))

    def step_loss(log_probs: tf.Tensor) -> tf.Tensor:
        log_ratio = select(mask, log_probs - tf.stop_gradient(old_log_probs))
        # Clipping before the exponential keeps an overflow out of the gradient.
        worse = pessimistic(log_ratio, advantages, *_log_clip_range(below, above))
        if dual_clip is not None:
            limit = tf.math.log(tf.stop_gradient(dual_clip))
            worse = tf.where(advantages < 0, at_most(worse, limit), worse)
        loss = nan_to_gradient(0 - times_exp(advantages, worse), log_ratio)
        if ref_log_probs is None:
            return loss
        log_k = select(mask, tf.stop_gradient(ref_log_probs) - log_probs)
        penalty = k3_divergence(select(tf.not_equal(kl_cost, 0), log_k))
        return loss + select(mask, tf.stop_gradient(kl_cost) * penalty)

    return guards.by_element(step_loss, log_probs)


surrogate.has_gradient_kernel("RlopsSurrogateGrad", upstreams=1, by=["log_probs"])


@primitive("RlopsSequenceSurrogate", differentiable_by=["log_probs"], xla_from=128)
def sequence_surrogate(
    log_probs: tf.Tensor,
    old_log_probs: tf.Tensor,
    advantages: tf.Tensor,
    below: tf.Tensor,
    above: tf.Tensor | None,
    mask: tf.Tensor | None,
    ref_log_probs: tf.Tensor | None,
    kl_cost: tf.Tensor | None,
    dual_clip: tf.Tensor | None,
) -> tf.Tensor:
    """The `[B]` means of `surrogate` over `[T, B]` tokens, whose advantages may be `[B]`."""
    options = below, above, mask, ref_log_probs, kl_cost, dual_clip
    losses = surrogate.graph(log_probs, old_log_probs, advantages, *options)
    return statistics.sum_of_steps_over(losses, statistics.count(losses, mask, 0))


sequence_surrogate.has_gradient_kernel("RlopsSequenceSurrogateGrad", upstreams=1, by=["log_probs"])


# An op of its own, which a graph drops where nobody looks at it.
@primitive("RlopsRatioStatistics", xla_from=256)
def ratio_statistics(
    log_probs: tf.Tensor,
    old_log_probs: tf.Tensor,
    below: tf.Tensor,
    above: tf.Tensor | None,
    mask: tf.Tensor | None,
    ref_log_probs: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """The ratio, whether it is clipped, and the estimates of KL from the old and the reference."""
    log_ratio = select(mask, log_probs - old_log_probs)
    clipped = is_outside(log_ratio, *_log_clip_range(below, above))
    if ref_log_probs is None:
        ref_kl = tf.zeros_like(log_ratio)
    else:
        ref_kl = k3_divergence(select(mask, ref_log_probs - log_probs))
    return tf.exp(log_ratio), clipped, estimate_old_kl(log_ratio), ref_kl
