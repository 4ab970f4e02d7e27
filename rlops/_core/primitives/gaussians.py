"""Gaussians: squashed by tanh, as SAC's policy is, and spread over bins, as HL-Gauss does."""

import math

import tensorflow as tf

from rlops._core.maths import guards
from rlops._core.maths.gaussian import log_density, noise_of
from rlops._core.maths.indexing import require_support
from rlops._core.maths.limits import clip
from rlops._core.maths.selection import select
from rlops._core.native.primitive import primitive

# The tail beyond this many σ is about 1e-89, whose square float64 still holds for gradients.
_FARTHEST = 20


def _log_prob(
    pre_tanh: tf.Tensor, noise: tf.Tensor, log_std: tf.Tensor, scale: tf.Tensor
) -> tf.Tensor:
    # log(1 − tanh²u), in a form that stays exact after tanh has rounded to ±1.
    log_slope = 2 * (math.log(2) - pre_tanh - guards.softplus(-2 * pre_tanh))
    return tf.reduce_sum(log_density(noise, log_std) - log_slope - tf.math.log(scale), -1)


@primitive("RlopsSquashedSample", differentiable_by=["mean", "log_std", "scale"], xla_from=1024)
def squashed_sample(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor, scale: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The action, its log-density and its value before tanh, from `[..., D]` standard noise."""
    pre_tanh = mean + guards.by_element(lambda x: tf.exp(x) * noise, log_std)
    action = guards.by_element(lambda x, scale: scale * tf.tanh(x), pre_tanh, scale)
    return action, _log_prob(pre_tanh, noise, log_std, scale), pre_tanh


squashed_sample.has_gradient_kernel("RlopsSquashedSampleGrad", upstreams=3, by=["mean", "log_std"])


@primitive(
    "RlopsSquashedLogProb",
    differentiable_by=["pre_tanh", "mean", "log_std", "scale"],
    xla_from=1024,
)
def squashed_log_prob(
    pre_tanh: tf.Tensor, mean: tf.Tensor, log_std: tf.Tensor, scale: tf.Tensor
) -> tf.Tensor:
    """The log-density of the action `scale·tanh(pre_tanh)`."""
    return _log_prob(pre_tanh, noise_of(pre_tanh, mean, log_std), log_std, scale)


squashed_log_prob.has_gradient_kernel(
    "RlopsSquashedLogProbGrad", upstreams=1, by=["pre_tanh", "mean", "log_std"]
)


@primitive("RlopsHlGauss", differentiable_by=["x", "bin_edges", "sigma"], xla_from=16)
def hl_gauss(x: tf.Tensor, bin_edges: tf.Tensor, sigma: tf.Tensor, *, argument: str) -> tf.Tensor:
    """The `[..., K]` masses of a Gaussian around each of `x`, cut to the bins' range."""
    bin_edges = require_support(bin_edges, bin_edges, argument)
    # Where bins are narrow or x is outside them, float32 has no digits left for the differences.
    mean, edges, sigma = (tf.cast(v, tf.float64) for v in (x, bin_edges, sigma))
    mean = clip(mean, edges[0] - _FARTHEST * sigma, edges[-1] + _FARTHEST * sigma)
    z = guards.by_element(tf.divide, edges - mean[..., None], sigma * math.sqrt(2))
    # 2Φ − 1 = side − tail. Differencing the two apart keeps the small masses on both sides.
    side = select(z < 0, -tf.ones_like(z), 1)
    tail = side * guards.by_element(tf.math.erfc, side * z)
    mass = (side[..., 1:] - side[..., :-1]) + (tail[..., :-1] - tail[..., 1:])
    shares = guards.row_to_row(lambda m: m / tf.reduce_sum(m, -1, keepdims=True), mass)
    return tf.cast(shares, x.dtype)
