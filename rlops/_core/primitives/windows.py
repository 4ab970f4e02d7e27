"""λ-returns, to the end or over sliding windows of n steps, at a cost that does not depend on n."""

import tensorflow as tf

from rlops._core.maths.axes import axis_size, with_static_shape
from rlops._core.maths.indexing import require_padded_discount
from rlops._core.maths.selection import bootstrap, masked_product, select, zero_if_unused
from rlops._core.native.primitive import primitive
from rlops._core.primitives.recurrence import accumulate, recurrence
from rlops._core.primitives.returns import cut_trace


@primitive("RlopsLambdaReturn", xla_from=128)
def lambda_return(
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    next_values: tf.Tensor,
    lambda_: tf.Tensor,
    truncated: tf.Tensor | None,
    n: tf.Tensor | None,
    *,
    argument: str,
) -> tf.Tensor:
    """`G[t] = r[t] + γ[t]·((1 − λ[t])·v[t] + λ[t]·G[t+1])`; at λ = 1 inner values go unread.

    It bootstraps fully after at most `n` steps, a float scalar. `argument` names the discounts.
    """
    pcontinues = require_padded_discount(pcontinues, argument)
    lambda_ = cut_trace(zero_if_unused(pcontinues, lambda_), rewards, truncated)
    x = bootstrap(rewards, pcontinues, masked_product(1 - lambda_, next_values))
    a = masked_product(pcontinues, lambda_)
    if n is None:
        return accumulate(x, a)
    return _over_windows(x, a, bootstrap(rewards, pcontinues, next_values), n)


def _over_windows(x: tf.Tensor, a: tf.Tensor, ends: tf.Tensor, n: tf.Tensor) -> tf.Tensor:
    """`accumulate` over at most `n` steps, the last of which adds its entry of `ends`.

    Time is cut into blocks of n steps, so every window is the tail of one block and the head of the
    next. Tails are scanned backwards and heads forwards. Nothing is subtracted, so nothing cancels,
    and a NaN reaches only the windows that hold it.
    """
    steps = axis_size(x, 0)
    n = tf.stop_gradient(n)
    refused = tf.math.is_nan(n)
    width = tf.cast(tf.minimum(select(~refused, n, 1), tf.cast(steps + 1, n.dtype)), tf.int32)
    time = tf.range(steps)
    first, last = (tf.equal(time % width, edge)[:, None] for edge in (0, width - 1))

    # Where `a` is not finite neither is `x`. In products it would outlive the end of an episode.
    a = select(tf.math.is_finite(a), a, 1)
    inner = select(~last, a)
    tail, through = accumulate(x, inner), accumulate(select(last, a), inner)

    def carry_on(terms: tf.Tensor, factors: tf.Tensor) -> tf.Tensor:
        return recurrence(terms, factors, tf.zeros([axis_size(x, 1)], x.dtype), reverse=False)

    def earlier(values: tf.Tensor) -> tf.Tensor:
        """The previous step's values, and 0 at the start of a block."""
        return select(~first, tf.concat([values[:1], values], 0)[:-1])

    starts = select(first, tf.ones_like(x))
    reach = carry_on(starts, earlier(a))
    head = carry_on(earlier(masked_product(reach, x)), 1 - starts)
    head += masked_product(reach, ends)
    # Along axis 0, gather's gradient would be sparse.
    head = tf.gather(head[None], tf.minimum(time + (width - 1), steps - 1), axis=1)[0]
    returns = tf.where(first, head, bootstrap(tail, through, head))
    return with_static_shape(tf.where(refused, n, returns), x.shape)
