"""Discounted sums along the time axis."""

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, Length, Mask
from rlops._core.checking.checks import SEQUENCES, checked, current
from rlops._core.maths.axes import axis_size, from_columns, to_columns
from rlops._core.maths.indexing import require_lengths, steps_within
from rlops._core.maths.selection import select
from rlops._core.primitives.recurrence import recurrence
from rlops._core.primitives.returns import shift_earlier
from rlops._core.primitives.windows import lambda_return
from rlops._core.types import TensorLike


@checked(
    sequence="T ...",
    decay="T ...? | T | ()",
    initial_value="...",
    sequence_lengths=Length("B"),
)
def scan_discounted_sum(
    sequence: TensorLike,
    decay: TensorLike,
    initial_value: TensorLike,
    reverse: bool = False,
    sequence_lengths: TensorLike | None = None,
    back_prop: bool = True,
    name: str = "scan_discounted_sum",
) -> tf.Tensor:
    r"""Running discounted sum: the recurrence under every return estimator.

    $$y_t = x_t + d_t\, y_{t-1}, \qquad \text{or in reverse,} \qquad y_t = x_t + d_t\, y_{t+1}$$

    Where `d` is 0 the neighbour is not read, so NaN does not cross the end of an episode. The sum
    can be differentiated any number of times, by all three inputs.

    Args:
      sequence: `[T, ...]` terms x, usually `[T, B]`.
      decay: `[T, ...]` factors d. An axis after the first may have size 1; `[T]` and a scalar
        broadcast too.
      initial_value: `[...]` y before the first step, or after the last one in reverse.
      reverse: whether to run from the last step to the first.
      sequence_lengths: `[B]` steps in each column. The steps after them are not read and give 0;
        in reverse, `initial_value` follows each column's own last step.
      back_prop: False stops all gradients.
      name: name scope.

    Returns:
      `[T, ...]` sums.

    >>> scan_discounted_sum([1., 1., 1.], .5, 8., reverse=True).numpy()
    array([2.75, 3.5 , 5.  ], dtype=float32)
    """
    x, a = to_columns(sequence, sequence), to_columns(decay, sequence)
    initial, used = tf.reshape(initial_value, [-1]), None
    if sequence_lengths is not None:
        like, steps = current().check("sequence", sequence, "T B ..._"), axis_size(x, 0)
        used = to_columns(steps_within(sequence_lengths, steps), like)
        x, a = select(used, x), select(used, a, 1)
    sums = select(used, recurrence(x, a, initial, reverse=bool(reverse)))
    if sequence_lengths is not None:
        lengths = to_columns(sequence_lengths[None], like)
        sums = require_lengths(sums, lengths, steps, "sequence_lengths")
    return from_columns(sums if back_prop else tf.stop_gradient(sums), sequence)


@checked(
    SEQUENCES,
    state_values="T B",
    rewards="T B",
    pcontinues="T B",
    lambda_=LAMBDA,
    sequence_lengths=Length("B"),
    truncated=Mask("T B"),
)
def multistep_forward_view(
    rewards: TensorLike,
    pcontinues: TensorLike,
    state_values: TensorLike,
    lambda_: TensorLike,
    back_prop: bool = True,
    sequence_lengths: TensorLike | None = None,
    name: str = "multistep_forward_view_op",
    *,
    truncated: TensorLike | None = None,
) -> tf.Tensor:
    r"""λ-returns, from the value of the state that each step led to.

    $$G_t = r_t + \gamma_t \big((1 - \lambda_t) v_t + \lambda_t G_{t+1}\big)$$

    Sutton and Barto, 2018, "Reinforcement Learning: An Introduction", chapter 12. The last step of
    each sequence bootstraps fully from its own `state_values`.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      state_values: `[T, B]` value of the state **after** each step.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      back_prop: False stops all gradients. Set it so when the returns are a target.
      sequence_lengths: `[B]` steps in each column. The steps after them are not read and give 0.
      name: name scope.
      truncated: `[T, B]` steps after which a time limit ended the episode. There `state_values`
        must be of the final observation, and the return stops.

    Returns:
      `[T, B]` returns.

    >>> ones = [[1.], [1.]]
    >>> multistep_forward_view(ones, ones, [[2.], [4.]], .5).numpy().ravel()
    array([4.5, 5. ], dtype=float32)
    """
    if sequence_lengths is not None:
        steps = axis_size(rewards, 0)
        used = steps_within(sequence_lengths, steps)
        truncated = ~shift_earlier(used) if truncated is None else truncated | ~shift_earlier(used)
        rewards, pcontinues, state_values = (
            select(used, x) for x in (rewards, pcontinues, state_values)
        )
        rewards = require_lengths(rewards, sequence_lengths, steps, "sequence_lengths")
    estimate = lambda_return.graph if back_prop else lambda_return
    return estimate(
        rewards, pcontinues, state_values, lambda_, truncated, None, argument="pcontinues"
    )
