"""Log-probabilities, entropies and divergences of policies given by `[..., A]` logits."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from rlops._core.maths import guards
from rlops._core.maths import logits as maths
from rlops._core.maths.selection import select
from rlops._core.native.cuda_check import Draws, Sample
from rlops._core.native.primitive import primitive


@primitive("RlopsLogProbEntropy", differentiable_by=["logits", "temperature"], xla_from=2048)
def log_prob_and_entropy(
    logits: tf.Tensor,
    temperature: tf.Tensor | None,
    actions: tf.Tensor | None,
    legal: tf.Tensor | None,
    mask: tf.Tensor | None,
    *,
    with_entropy: bool,
    argument: str,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Of `softmax(logits / temperature)`, with a temperature for each row; both 0 where masked.

    With no `actions` the first result is 0, and without `with_entropy` the second.
    """
    logits = maths.mask_illegal(logits, legal, "legal_actions_mask", mask)
    if temperature is not None:
        logits = maths.tempered_policy(logits, temperature[..., None])

    def of_action(logits: tf.Tensor) -> tf.Tensor:
        shifted = logits - tf.stop_gradient(tf.reduce_max(logits, -1, keepdims=True))
        log_total = tf.math.log(tf.reduce_sum(tf.exp(shifted), -1))
        return maths.take_legal(shifted, actions, legal, argument, mask) - select(mask, log_total)

    taken = None if actions is None else guards.by_row(of_action, logits)
    entropies = select(mask, maths.entropy(logits)) if with_entropy else None
    if taken is None:
        return tf.zeros_like(entropies), entropies
    return taken, tf.zeros_like(taken) if entropies is None else entropies


log_prob_and_entropy.has_gradient_kernel(
    "RlopsLogProbEntropyGrad", upstreams=2, by=["logits", "temperature"]
)


def log_prob(
    logits: tf.Tensor,
    actions: tf.Tensor,
    argument: str,
    legal: tf.Tensor | None = None,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    """The log-probability of each action. One out of range or illegal is a fault of `argument`."""
    inputs = logits, None, actions, legal, mask
    return log_prob_and_entropy(*inputs, with_entropy=False, argument=argument)[0]


def entropy(logits: tf.Tensor, legal: tf.Tensor | None = None) -> tf.Tensor:
    """The entropy of `softmax(logits)` over the legal actions; logits may be −inf."""
    return log_prob_and_entropy(logits, None, None, legal, None, with_entropy=True, argument="")[1]


@primitive("RlopsKl", differentiable_by=["p_logits", "q_logits"], xla_from=1024)
def kl(p_logits: tf.Tensor, q_logits: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    """`KL(p ‖ q)` over the legal actions. An action that p never takes adds nothing."""
    p, q = (maths.mask_illegal(z, legal, "legal_actions_mask") for z in (p_logits, q_logits))
    return maths.kl(p, q)


# Two ops, since one of the policies is nearly always fixed, and each gradient is as large as it.
kl.has_gradient_kernel("RlopsKlFirstGrad", upstreams=1, by=["p_logits"])
kl.has_gradient_kernel("RlopsKlSecondGrad", upstreams=1, by=["q_logits"])


@primitive("RlopsCrossEntropy", differentiable_by=["logits", "labels"], xla_from=1024)
def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """`−Σ labels·log softmax(logits)`; −inf logits may have label 0."""
    return maths.cross_entropy(labels, logits)


cross_entropy.has_gradient_kernel("RlopsCrossEntropyGrad", upstreams=1, by=["logits"])

# One shape for a warp to a row, and one for a block.
_CUDA_SHAPES = [(9, 35), (3, 1100)]


@log_prob_and_entropy.has_cuda_kernel
def _log_prob_samples(draw: Draws) -> Iterator[Sample]:
    for rows, count in _CUDA_SHAPES:
        actions, legal = np.arange(rows), draw.reals(rows, count) < 0.5
        legal[actions, actions] = True
        logits, temperature = 4 * draw.reals(rows, count), 2 + draw.reals(rows)
        inputs = [logits, temperature, actions, legal, actions != 1]
        yield Sample(inputs, {"with_entropy": True, "argument": "input"}, sources=2)


@kl.has_cuda_kernel
def _kl_samples(draw: Draws) -> Iterator[Sample]:
    for shape in _CUDA_SHAPES:
        yield Sample([*4 * draw.reals(2, *shape), draw.reals(*shape) < 0.5], {}, sources=2)


@cross_entropy.has_cuda_kernel
def _cross_entropy_samples(draw: Draws) -> Iterator[Sample]:
    for rows, count in _CUDA_SHAPES:
        logits, weights = draw.reals(2, rows, count)
        yield Sample([4 * logits, abs(weights) / count], {}, sources=1)
