"""The target and the cross-entropy of categorical value distributions."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from rlops._core.maths.indexing import require_discount, take, take_greedy
from rlops._core.maths.logits import cross_entropy
from rlops._core.maths.selection import bootstrap, select
from rlops._core.native.cuda_check import Draws, Sample
from rlops._core.native.primitive import primitive
from rlops._core.primitives.projection import project


@primitive("RlopsCategoricalTarget", xla_from=256)
def categorical_target(
    support: tf.Tensor,
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    atoms: tf.Tensor,
    logits: tf.Tensor,
    selector: tf.Tensor | None,
    legal: tf.Tensor | None,
    *,
    argument: str,
) -> tf.Tensor:
    """Projects `r + γ·Z(a*)` onto `support`; `a*` is best by `selector`, or else by its mean."""
    pcontinues = require_discount(pcontinues, "pcont_t")
    if selector is None:
        weights = tf.exp(logits - tf.reduce_max(logits, -1, keepdims=True))
        # An infinite atom would make all actions tie. A sum of 2²⁴ of these is still finite.
        farthest = atoms.dtype.max / 2**24
        bounded = tf.maximum(tf.minimum(atoms, farthest), -farthest)
        selector = tf.reduce_sum(weights * bounded, -1) / tf.reduce_sum(weights, -1)
    alive = tf.not_equal(pcontinues, 0)
    best, _ = take_greedy(logits, selector, legal, alive, axis=-2)
    probs = tf.nn.softmax(select(alive[:, None], best))
    moved = bootstrap(rewards[:, None], pcontinues[:, None], atoms)
    # An unknown distribution leaves every bin unknown.
    moved = tf.where(tf.math.is_nan(probs), probs, moved)
    return project(moved, probs, support, argument=argument)


@primitive("RlopsActionCrossEntropy", differentiable_by=["logits"], xla_from=256)
def action_cross_entropy(
    logits: tf.Tensor, labels: tf.Tensor, actions: tf.Tensor, *, argument: str
) -> tf.Tensor:
    """Cross-entropy between fixed `labels` `[B, K]` and `logits` `[B, A, K]` at `actions`."""
    return cross_entropy(tf.stop_gradient(labels), take(logits, actions, argument, axis=-2))


action_cross_entropy.has_gradient_kernel("RlopsActionCrossEntropyGrad", upstreams=1, by=["logits"])


@categorical_target.has_cuda_kernel
def _target_samples(draw: Draws) -> Iterator[Sample]:
    support = np.linspace(-0.9, 0.9, 35, dtype=draw.dtype)
    inputs = [support, draw.reals(9), draw.discounts(9), support, draw.reals(9, 5, 35), None, None]
    yield Sample(inputs, {"argument": "input"})


@action_cross_entropy.has_cuda_kernel
def _entropy_samples(draw: Draws) -> Iterator[Sample]:
    labels, actions = abs(draw.reals(9, 35)) / 35, np.arange(9, dtype=np.int32) % 5
    yield Sample([draw.reals(9, 5, 35), labels, actions], {"argument": "input"}, sources=1)
