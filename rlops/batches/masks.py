"""Masks for padding and for legal actions, and reductions that respect them.

A mask selects; it never multiplies. What it leaves out may hold NaN or ±inf, and reaches neither
the value nor the gradient.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, Data, Length, Mask, Real
from rlops._core.checking.checks import checked, in_network_type, require
from rlops._core.interop.negation import negated
from rlops._core.maths import replicas, statistics
from rlops._core.maths.indexing import require_lengths, steps_within
from rlops._core.maths.logits import mask_illegal
from rlops._core.maths.selection import masked_product, select
from rlops._core.primitives import averages
from rlops._core.types import TensorLike


def _mean(
    x: tf.Tensor, mask: tf.Tensor | None, axis: statistics.Axes, across_replicas: bool
) -> tf.Tensor:
    summed = tf.reduce_sum(x, axis)
    if across_replicas:
        summed = replicas.total_loss(summed)
    return summed / statistics.count(x, mask, axis, across_replicas)


@checked(x="...", mask=Mask("...", nullable=True))
def masked_mean(
    x: TensorLike,
    mask: TensorLike | None,
    axis: int | Sequence[int] | None = None,
    *,
    across_replicas: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    r"""Mean of the entries that a mask selects, and 0 where it selects none.

    $$\frac{1}{\max(|S|, 1)} \sum_{i \in S} x_i, \qquad S = \{i : \text{mask}_i\}$$

    With `across_replicas`, every replica gets the mean of the joined batch, and the gradient of
    its own entries only. Use it as a loss and **sum** the replicas' gradients, as Keras optimizers
    do: the result is one worker's gradient on the joined batch, however unequal the masks.

    Args:
      x: `[...]` values.
      mask: `[...]` entries that count, of the same shape as `x`; None for all.
      axis: the axis or axes to average over; None for all.
      across_replicas: whether to average over all replicas too. Every replica must make the call,
        inside `strategy.run`.
      name: name scope.

    Returns:
      `[...]` means: the shape of `x` without `axis`.

    >>> float(masked_mean([2., 4., np.nan], [1, 1, 0]))
    3.0
    """
    if mask is not None and axis is None and not across_replicas:
        return averages.masked_mean(x, mask)
    return _mean(select(mask, x), mask, axis, across_replicas)


@checked(x="...", weights="...", mask=Mask("..."))
def weighted_mean(
    x: TensorLike,
    weights: TensorLike,
    axis: int | Sequence[int] | None = None,
    *,
    mask: TensorLike | None = None,
    across_replicas: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    r"""Mean of losses scaled by importance weights, such as those of prioritised replay.

    $$\frac{1}{\max(|S|, 1)} \sum_{i \in S} w_i x_i, \qquad S = \{i : \text{mask}_i\}$$

    Schaul et al., 2016, "Prioritized Experience Replay". It divides by the number of entries, not
    by the sum of the weights. The weights carry no gradient, and `x` is not read where they are 0.

    Args:
      x: `[...]` losses.
      weights: `[...]` weights w ≥ 0, of the same shape as `x`.
      axis: the axis or axes to average over; None for all.
      mask: `[...]` entries that count.
      across_replicas: as in `masked_mean`.
      name: name scope.

    Returns:
      `[...]` means: the shape of `x` without `axis`.

    >>> float(weighted_mean([2., 4.], [1., .5]))
    2.0
    """
    weights = select(mask, weights)
    weights = require(negated(weights < 0), weights, "weights", NON_NEGATIVE.text)
    return _mean(masked_product(tf.stop_gradient(weights), x), mask, axis, across_replicas)


@checked(advantages="...", mask=Mask("..."), epsilon=Real("()", NON_NEGATIVE))
def normalize_advantages(
    advantages: TensorLike,
    mask: TensorLike | None = None,
    *,
    epsilon: TensorLike = 1e-8,
    across_replicas: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    r"""Shifts and scales the selected advantages to mean 0 and standard deviation 1.

    $$\frac{A - \mu}{\sigma + \epsilon}$$

    σ is the population standard deviation over all axes. One advantage, or several that are equal
    to within rounding, give exactly 0 with a gradient of 0. Otherwise the gradient flows through μ
    and σ as well.

    Args:
      advantages: `[...]` advantages.
      mask: `[...]` entries that count, of the same shape.
      epsilon: scalar added to σ.
      across_replicas: whether μ and σ are those of all replicas' advantages joined. Every replica
        must make the call, inside `strategy.run`.
      name: name scope.

    Returns:
      `[...]` normalised advantages, 0 where masked.

    >>> normalize_advantages([1., 5., np.nan], [1, 1, 0]).numpy()
    array([-1.,  1.,  0.], dtype=float32)
    """
    if across_replicas:
        return statistics.standardize(advantages, mask, epsilon, across_replicas=True)
    return averages.standardize_all(advantages, epsilon, mask)


@checked(logits=Real("... A", marker=-np.inf), legal_actions_mask=Mask("... A"), mask=Mask("..."))
def masked_logits(
    logits: TensorLike,
    legal_actions_mask: TensorLike,
    *,
    mask: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    r"""Logits that give illegal actions a probability of exactly 0.

    $$z_a \text{ if } a \text{ is legal, else } -\infty$$

    Huang and Ontañón, 2020, "A Closer Look at Invalid Action Masking in Policy Gradient
    Algorithms". Every rlops function that takes logits accepts the −inf.

    Args:
      logits: `[..., A]` logits z.
      legal_actions_mask: `[..., A]` legal actions: at least one in every row that counts.
      mask: `[...]` rows that count. The others, such as padding, become all 0.
      name: name scope.

    Returns:
      `[..., A]` logits.

    >>> masked_logits([1., 9., 2.], [1, 0, 1]).numpy()
    array([  1., -inf,   2.], dtype=float32)
    """
    return in_network_type(mask_illegal(logits, legal_actions_mask, "legal_actions_mask", mask))


@checked(lengths=Length("B"), num_steps=Data("()"))
def padding_mask(
    lengths: TensorLike, num_steps: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""The time-first mask of the steps that lie inside padded sequences.

    $$\text{mask}_{t,b} = [t < \text{lengths}_b]$$

    Under XLA and on a GPU a bool cannot report a bad length: there, one that is too long selects
    every step, and a negative one none.

    Args:
      lengths: `[B]` whole numbers from 0 to T.
      num_steps: scalar T, the padded length.
      name: name scope.

    Returns:
      `[T, B]` flags, false on the padding.

    >>> padding_mask([1, 2], 2).numpy()
    array([[ True,  True],
           [False,  True]])
    """
    if not num_steps.dtype.is_integer:
        raise TypeError(f"padding_mask: num_steps must be an integer; got {num_steps.dtype.name}.")
    steps = tf.cast(num_steps, tf.int64)
    return require_lengths(steps_within(lengths, steps), lengths, steps, "lengths")
