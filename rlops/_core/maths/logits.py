"""Arithmetic on logits, where −inf marks an action that has no probability."""

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import LEGAL_RULE
from rlops._core.checking.checks import require
from rlops._core.maths import guards
from rlops._core.maths.indexing import take, take_unchecked
from rlops._core.maths.selection import expectation, masked_product_value, select


def mask_illegal(
    logits: tf.Tensor, legal: tf.Tensor | None, argument: str, used: tf.Tensor | None = None
) -> tf.Tensor:
    """`[..., A]` logits with −inf on illegal actions, and all 0 in the rows that are not `used`.

    A used row with no legal action is a fault of `argument`.
    """
    logits = select(legal, logits, -np.inf)
    if used is not None:
        logits = select(used[..., None], logits)
    if legal is None:
        return logits
    allowed = tf.reduce_any(legal, -1) if used is None else tf.reduce_any(legal, -1) | ~used
    return require(allowed[..., None], logits, argument, LEGAL_RULE)


def take_legal(
    values: tf.Tensor,
    actions: tf.Tensor,
    legal: tf.Tensor | None,
    argument: str,
    used: tf.Tensor | None = None,
) -> tf.Tensor:
    """`take`, where an illegal action is a fault of `argument` too."""
    taken = take(values, actions, argument, used=used)
    if legal is None:
        return taken
    allowed = (
        take_unchecked(legal, actions) if used is None else take_unchecked(legal, actions) | ~used
    )
    return require(allowed, taken, argument, "must be allowed by legal_actions_mask")


def tempered(logits: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """`logits / temperature`, where impossible actions stay out of the derivative by the latter.

    People mark those with the lowest float as well as with −inf, and that derivative overflows.
    """
    fixed = tf.stop_gradient(temperature)
    far = select(tf.not_equal(logits, -np.inf), logits / fixed, -np.inf)
    is_far = tf.equal(far, -np.inf) | tf.equal(far / fixed, -np.inf)
    return tf.where(is_far, far, guards.by_element(tf.divide, select(~is_far, logits), temperature))


def tempered_policy(logits: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """Logits of `softmax(logits / temperature)`. Shifted first, they keep their digits."""
    top = tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
    return tempered(logits - top, temperature)


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """`−Σ labels·log softmax(logits)` over the last axis; −inf logits may have label 0."""
    return -guards.by_row(lambda p, z: expectation(p, tf.nn.log_softmax(z)), labels, logits)


def entropy(logits: tf.Tensor) -> tf.Tensor:
    """The entropy of `softmax(logits)` over the last axis; logits may be −inf."""
    return -guards.by_row(lambda z: _expectation_by_log_probs(*[tf.nn.log_softmax(z)] * 2), logits)


def kl(p_logits: tf.Tensor, q_logits: tf.Tensor) -> tf.Tensor:
    """`KL(p ‖ q)` over the last axis. An action that p never takes adds nothing."""

    def divergence(p_logits: tf.Tensor, q_logits: tf.Tensor) -> tf.Tensor:
        log_p = tf.nn.log_softmax(p_logits)
        return _expectation_by_log_probs(log_p, log_p - tf.nn.log_softmax(q_logits))

    return guards.by_row(divergence, p_logits, q_logits)


def _expectation_by_log_probs(log_probs: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`Σ p·x`. Where p is 0, even a finite `x` could overflow in the gradient and leave NaN."""
    probs = tf.exp(log_probs)
    return tf.reduce_sum(masked_product_value(probs, select(tf.not_equal(probs, 0), x)), -1)


def soft_maximum(x: tf.Tensor, temperature: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """`τ·log Σ exp(x/τ)`, which does not overflow however small τ is."""
    top = tf.stop_gradient(tf.reduce_max(x, axis, keepdims=True))
    top = select(tf.math.is_finite(top), top)
    total = tf.reduce_sum(guards.exp(tempered(x - top, temperature)), axis)
    return tf.squeeze(top, axis) + guards.by_element(
        lambda t, x: t * tf.math.log(x), temperature, total
    )
