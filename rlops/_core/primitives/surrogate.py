"""PPO's clipped surrogate, with GRPO's penalty towards a reference policy, and diagnostics."""

import numpy as np
import tensorflow as tf

from rlops._core.maths import guards, statistics
from rlops._core.maths.limits import at_most, k3_divergence, times_exp
from rlops._core.maths.selection import select
from rlops._core.native.primitive import primitive


def pessimistic(
    ratio: tf.Tensor,
    advantages: tf.Tensor,
    low: tf.Tensor,
    high: tf.Tensor,
    dual: tf.Tensor | float = np.inf,
) -> tf.Tensor:
    """Of a ratio (or its log) and its clipped self, the one that is worse for the objective.

    Beside a negative advantage it is also held below `dual`. Beside NaN it is not clipped, so that
    the NaN reaches the gradient.
    """
    limits = tf.stop_gradient(tf.stack([low, high, dual]))
    spoilt = tf.reduce_sum(select(tf.math.is_nan(limits), limits))
    low, high, dual = tf.unstack(limits + spoilt)
    # Few flags, which XLA would write to memory between the loss and its gradient.
    lowest = select(advantages < 0, low, -np.inf)
    highest = tf.where(advantages < 0, dual, select(advantages >= 0, high, np.inf))
    clipped = tf.minimum(tf.maximum(tf.stop_gradient(ratio), lowest), highest)
    return tf.where((ratio < lowest) | (ratio > highest), clipped, ratio + spoilt)


def is_outside(ratio: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """1 where a ratio (or its log) lies outside the clip range, else 0."""
    return tf.cast((ratio < low) | (ratio > high), ratio.dtype)


def estimate_old_kl(log_ratio: tf.Tensor) -> tf.Tensor:
    """`ρ − 1 − log ρ`, in a form that is inf, and not inf − inf, at either end."""
    return tf.math.expm1(log_ratio) - at_most(log_ratio, log_ratio.dtype.max)


def _log_clip_range(below: tf.Tensor, above: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.math.log1p(-at_most(below, 1)), tf.math.log1p(below if above is None else above)


@primitive("RlopsSurrogate", differentiable_by=["log_probs"], xla_from=4096)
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
        dual = np.inf if dual_clip is None else tf.math.log(dual_clip)
        # Clipping before the exponential keeps an overflow out of the gradient.
        worse = pessimistic(log_ratio, advantages, *_log_clip_range(below, above), dual)
        loss = 0 - times_exp(advantages, select(mask, worse))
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
