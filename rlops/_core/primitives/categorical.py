"""The target and the cross-entropy of categorical value distributions."""

import functools

import tensorflow as tf

from rlops._core import backend
from rlops._core.math import bootstrap, cross_entropy, select, take, take_greedy
from rlops._core.primitives.projection import project


@backend.primitive("RlopsCategoricalTarget", differentiable=False)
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
    if selector is None:
        weights = tf.exp(logits - tf.reduce_max(logits, -1, keepdims=True))
        selector = tf.reduce_sum(weights * atoms, -1) / tf.reduce_sum(weights, -1)
    alive = tf.not_equal(pcontinues, 0)
    best, _ = take_greedy(logits, selector, legal, alive, axis=-2)
    probs = tf.nn.softmax(select(alive[:, None], best))
    moved = bootstrap(rewards[:, None], pcontinues[:, None], atoms)
    # An unknown distribution leaves every bin unknown.
    moved = tf.where(tf.math.is_nan(probs), probs, moved)
    return project(moved, probs, support, argument=argument)


@backend.primitive("RlopsActionCrossEntropy", differentiable=True)
def action_cross_entropy(
    logits: tf.Tensor, labels: tf.Tensor, actions: tf.Tensor, *, argument: str
) -> tf.Tensor:
    """Cross-entropy between fixed `labels` `[B, K]` and `logits` `[B, A, K]` at `actions`."""
    return cross_entropy(tf.stop_gradient(labels), take(logits, actions, argument, axis=-2))


_entropy_gradient = backend.gradient_op(
    "RlopsActionCrossEntropyGrad",
    functools.partial(action_cross_entropy.graph, argument="actions"),
    upstreams=1,
    sources=1,
)


@tf.RegisterGradient(action_cross_entropy.op)
def _gradient(node: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    return [_entropy_gradient(upstream, *node.inputs), None, None]
