"""The parts of DreamerV3's world model and actor: categorical latents, and the scale of returns.

A latent state is N categorical variables of K classes each, `[..., N, K]`. Dreamer's other parts
are `two_hot_loss`, `signed_logp1`, `signed_expm1` and `lambda_returns`.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, POSITIVE, UNIT, Mask, Real
from rlops._core.checking.checks import checked, current, in_network_type, require
from rlops._core.checking.precision import refuse_half_statistic
from rlops._core.maths import guards, replicas, statistics
from rlops._core.maths.axes import axis_size, ones_like
from rlops._core.maths.indexing import one_hot
from rlops._core.maths.limits import at_least
from rlops._core.maths.random import Seed, categorical
from rlops._core.maths.selection import masked_product, select
from rlops._core.primitives.policies import kl
from rlops._core.types import LossOutput, TensorLike


class BalancedKLExtra(NamedTuple):
    """KL(posterior ‖ prior) before the floor of free nats, with no gradient."""

    kl: tf.Tensor


class PercentileScale(NamedTuple):
    """What to divide advantages by, and the moving average to pass to the next call."""

    scale: tf.Tensor
    spread: tf.Tensor


_SIZE = Real("()", NON_NEGATIVE)
_FRACTION = Real("()", UNIT)


@checked(logits=Real("... K", marker=-np.inf), mix=_FRACTION)
def unimix_logits(
    logits: TensorLike, mix: TensorLike = 0.01, *, name: str | None = None
) -> tf.Tensor:
    r"""Mixes a little of the uniform distribution into a categorical one, which bounds any KL.

    $$\log\Big((1 - m) \operatorname{softmax}(\ell) + \frac{m}{K}\Big)$$

    Hafner et al., 2023, "Mastering Diverse Domains through World Models". A class whose logit is
    −inf, as from `masked_logits`, stays ruled out, and K counts only the others.

    Args:
      logits: `[..., K]` logits ℓ.
      mix: scalar m in [0, 1], with no gradient.
      name: name scope.

    Returns:
      `[..., K]` log-probabilities, which serve as logits.

    >>> tf.exp(unimix_logits([0., -1000.], .5)).numpy().round(2)
    array([0.75, 0.25], dtype=float32)
    """
    mix, log_probs = tf.stop_gradient(mix), guards.log_softmax(logits)
    legal = tf.not_equal(logits, -np.inf)
    classes = statistics.count(logits, legal, -1)[..., None]
    mixed = (1 - mix) * guards.exp(log_probs) + mix / classes
    # With nothing mixed in, a probability may underflow where its logarithm does not.
    mixes = tf.not_equal(mix, 0) & legal
    return tf.where(mixes, guards.by_element(tf.math.log, select(mixes, mixed, 1)), log_probs)


@checked(logits="... K")
def straight_through_sample(
    logits: TensorLike, *, seed: Seed = None, name: str | None = None
) -> tf.Tensor:
    r"""Draws a one-hot sample whose gradient is that of the probabilities.

    $$\operatorname{onehot}(k) + p - \operatorname{sg}(p), \qquad
    k \sim p = \operatorname{softmax}(\ell)$$

    Bengio, Léonard and Courville, 2013, as used by Hafner et al., 2021, "Mastering Atari with
    Discrete World Models". The values are exactly 0 and 1.

    Args:
      logits: `[..., K]` logits ℓ. A class whose logit is −inf is never drawn.
      seed: an integer or a `[2]` stateless seed, which repeats the draw; None draws anew.
      name: name scope.

    Returns:
      `[..., K]` one-hot rows, in the float type of `logits`.

    >>> straight_through_sample([[-np.inf, 3.]]).numpy()
    array([[0., 1.]], dtype=float32)
    """
    probs = guards.exp(guards.log_softmax(logits))
    fixed = tf.stop_gradient(probs)
    # In float64, a seed gives the same draw whatever the network's type.
    drawn = categorical(tf.cast(fixed, tf.float64), seed, "logits")
    return in_network_type(
        tf.cast(one_hot(drawn, axis_size(logits, -1)), probs.dtype) + (probs - fixed)
    )


@checked(
    posterior_logits="... N K",
    prior_logits="... N K",
    dynamics_cost=_SIZE,
    representation_cost=_SIZE,
    free_nats=_SIZE,
    mask=Mask("..."),
)
def balanced_kl_loss(
    posterior_logits: TensorLike,
    prior_logits: TensorLike,
    *,
    dynamics_cost: TensorLike = 1.0,
    representation_cost: TensorLike = 0.1,
    free_nats: TensorLike = 1.0,
    mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""DreamerV3's KL loss, which moves the prior to the posterior faster than the reverse.

    $$\beta_\text{dyn} \max\big(f, \mathrm{KL}(\operatorname{sg}(q) \,\|\, p)\big)
    + \beta_\text{rep} \max\big(f, \mathrm{KL}(q \,\|\, \operatorname{sg}(p))\big)$$

    Hafner et al., 2023, "Mastering Diverse Domains through World Models". The KL is summed over the
    N variables before the floor. Nothing is mixed in here: pass what `unimix_logits` returns.

    Args:
      posterior_logits: `[..., N, K]` logits of q, which has seen the observation.
      prior_logits: `[..., N, K]` logits of p, which predicts q without it.
      dynamics_cost: scalar β_dyn, the factor of the gradient into the prior.
      representation_cost: scalar β_rep, the factor of the gradient into the posterior.
      free_nats: scalar f. A KL below it has no gradient.
      mask: `[...]` steps that count.
      name: name scope.

    Returns:
      `loss` `[...]` and `extra` with `kl` `[...]`, both 0 where masked.

    >>> same = tf.zeros([1, 32, 32])
    >>> balanced_kl_loss(same, same).loss.numpy()
    array([1.1], dtype=float32)
    """
    used = None if mask is None else mask[..., None, None]
    posterior, prior = select(used, posterior_logits), select(used, prior_logits)
    dynamics = tf.reduce_sum(kl(tf.stop_gradient(posterior), prior, None), -1)
    representation = tf.reduce_sum(kl(posterior, tf.stop_gradient(prior), None), -1)

    def term(cost: tf.Tensor, divergence: tf.Tensor) -> tf.Tensor:
        floored = at_least(divergence, tf.stop_gradient(free_nats))
        return masked_product(tf.stop_gradient(cost), floored)

    loss = term(dynamics_cost, dynamics) + term(representation_cost, representation)
    return LossOutput(select(mask, loss), BalancedKLExtra(tf.stop_gradient(dynamics)))


# The average comes first, so that it sets the float type.
@checked(
    spread=_SIZE,
    returns="...",
    decay=_FRACTION,
    low=_FRACTION,
    high=_FRACTION,
    min_scale=Real("()", POSITIVE),
    mask=Mask("..."),
)
def percentile_scale(
    returns: TensorLike,
    spread: TensorLike,
    *,
    decay: TensorLike = 0.99,
    low: TensorLike = 0.05,
    high: TensorLike = 0.95,
    min_scale: TensorLike = 1.0,
    mask: TensorLike | None = None,
    across_replicas: bool = True,
    name: str | None = None,
) -> PercentileScale:
    r"""DreamerV3's scale for advantages, which shrinks large returns and leaves small ones alone.

    $$S' = d\,S + (1 - d)\big(P_\text{high}(R) - P_\text{low}(R)\big), \qquad
    \text{scale} = \max(L, S')$$

    Hafner et al., 2023, "Mastering Diverse Domains through World Models". Percentiles P interpolate
    linearly, as NumPy's do. A batch in which nothing counts leaves S as it is. The results have the
    float type of `spread`, and no gradient.

    The scale is never below L, because dividing by a small spread would magnify noise where rewards
    are rare.

    Args:
      returns: `[...]` returns R, all of which are pooled.
      spread: scalar S from the last call, and 0 at first.
      decay: scalar d in [0, 1]; 0 uses this batch alone.
      low: scalar in [0, 1], the lower percentile as a fraction.
      high: scalar in [`low`, 1], the upper one.
      min_scale: scalar L > 0.
      mask: `[...]` returns that count.
      across_replicas: inside `strategy.run`, whether to pool the returns of all replicas, each of
        which must make the call.
      name: name scope.

    Returns:
      `scale` `[]`, and the new `spread` `[]`.

    >>> float(percentile_scale(tf.range(101.), 10., decay=.5).scale)
    50.0
    """
    refuse_half_statistic("spread", current().given["spread"])
    high = require(high >= low, high, "high", "must be at least low")
    counts = ones_like(returns, tf.bool) if mask is None else mask
    returns, counts = tf.reshape(returns, [-1]), tf.reshape(counts, [-1])
    if across_replicas and replicas.are_several():
        returns, counts = replicas.gather(returns), replicas.gather(tf.cast(counts, tf.int32)) > 0
    bottom, top = tf.unstack(statistics.quantiles(returns, counts, tf.stack([low, high])), 2)
    moved = masked_product(decay, spread) + masked_product(1 - decay, top - bottom)
    spread = tf.stop_gradient(tf.where(tf.reduce_any(counts), moved, spread))
    return PercentileScale(tf.stop_gradient(at_least(spread, min_scale)), spread)
