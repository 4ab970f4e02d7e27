"""Pixel control, UNREAL's auxiliary task: learning to change each part of the image."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import Discount, Index
from rlops._core.checking.checks import checked, current
from rlops._core.checking.scalars import check_count
from rlops._core.maths import guards
from rlops._core.maths.axes import axis_size, from_columns, last_row, to_columns
from rlops._core.maths.indexing import take, take_greedy
from rlops._core.primitives.recurrence import recurrence
from rlops._core.primitives.td import loss_and_error
from rlops._core.types import LossOutput, TensorLike

_FRAMES = "T+1 B H W ..._"


class PixelControlExtra(NamedTuple):
    """The loss and the reward of each step and cell."""

    spatial_loss: tf.Tensor
    pseudo_rewards: tf.Tensor


def _mean_changes(frames: tf.Tensor, cell: int) -> tf.Tensor:
    cell = check_count(f"{current().function}: cell_size", cell)
    steps, batch, height, width = (axis_size(frames, axis) for axis in range(4))
    rows, columns, channels = height // cell, width // cell, tf.reduce_prod(tf.shape(frames)[4:])
    frames = frames[:, :, : rows * cell, : columns * cell]
    # A cell's row of pixels and their channels lie side by side, so one axis holds both.
    cells = [steps - 1, batch, rows, cell, columns, cell * channels]
    return tf.reduce_mean(
        tf.reshape(guards.by_element(tf.abs, frames[1:] - frames[:-1]), cells), [3, 5]
    )


@checked(observations=_FRAMES)
def pixel_control_rewards(
    observations: TensorLike, cell_size: int, *, name: str | None = None
) -> tf.Tensor:
    r"""The mean absolute change of each square cell of the image, over pixels and channels.

    $$r_{t,y,x} = \operatorname*{mean}_{p \in \mathrm{cell}(y, x)} |o_{t+1,p} - o_{t,p}|$$

    Jaderberg et al., 2017, "Reinforcement Learning with Unsupervised Auxiliary Tasks". Pixels
    beyond the last whole cell are left out.

    Args:
      observations: `[T+1, B, H, W, ...]` frames, with any channel axes. uint8 is fine.
      cell_size: the side of a cell, in pixels.
      name: name scope.

    Returns:
      `[T, B, Y, X]` rewards, where `Y = H // cell_size` and `X = W // cell_size`.

    >>> frames = np.uint8([[[[9, 9], [9, 9]]], [[[1, 9], [9, 9]]]])
    >>> pixel_control_rewards(frames, 2).numpy()
    array([[[[2.]]]], dtype=float32)
    """
    return _mean_changes(observations, cell_size)


@checked(
    action_values="T+1 B _ _ A",
    observations=_FRAMES,
    actions=Index("T B"),
    discount_factor=Discount("() | T B"),
    scale="()",
)
def pixel_control_loss(
    observations: TensorLike,
    actions: TensorLike,
    action_values: TensorLike,
    cell_size: int,
    discount_factor: TensorLike,
    scale: TensorLike,
    crop_height_dim: tuple[int | None, int | None] = (None, None),
    crop_width_dim: tuple[int | None, int | None] = (None, None),
    *,
    name: str | None = None,
) -> LossOutput:
    r"""The n-step Q-learning loss of every cell on its `pixel_control_rewards`.

    $$\sum_{t,y,x} \tfrac12 \big(G_{t,y,x} - Q_{t,y,x}(a_t)\big)^2, \qquad
    G_t = r_t + \gamma_t G_{t+1}, \qquad G_T = \max_a Q_T(a)$$

    Jaderberg et al., 2017, "Reinforcement Learning with Unsupervised Auxiliary Tasks". The returns
    carry no gradient.

    Args:
      observations: `[T+1, B, H, W, ...]` frames, with any channel axes. uint8 is fine.
      actions: `[T, B]` actions taken.
      action_values: `[T+1, B, Y, X, A]` values for each cell of the cropped frames.
      cell_size: the side of a cell, in pixels.
      discount_factor: scalar or `[T, B]` discount after each step.
      scale: scalar factor on the pixels, such as 1/255.
      crop_height_dim: start and stop of the rows to keep, as in a slice.
      crop_width_dim: start and stop of the columns to keep.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `spatial_loss` `[T, B, Y, X]` and `pseudo_rewards`
      `[T, B, Y, X]`.

    >>> frames = np.uint8([[[[9]]], [[[5]]]])
    >>> pixel_control_loss(frames, [[0]], tf.zeros([2, 1, 1, 1, 3]), 1, .9, .5).loss.numpy()
    array([2.], dtype=float32)
    """
    frames = observations[:, :, slice(*crop_height_dim), slice(*crop_width_dim)]
    changes = current().check("observations", _mean_changes(frames, cell_size), "T B Y X")
    q_values = current().check("action_values", action_values, "T+1 B Y X A")
    rewards = guards.times(tf.abs(scale), changes)
    last, _ = take_greedy(*[last_row(q_values)] * 2)
    steps = (to_columns(x, rewards) for x in (rewards, discount_factor))
    returns = from_columns(recurrence(*steps, tf.reshape(last, [-1]), reverse=True), rewards)
    everywhere = tf.broadcast_to(actions[:, :, None, None], tf.shape(rewards))
    losses, _ = loss_and_error(
        take(q_values[:-1], everywhere, "actions"), tf.stop_gradient(returns), None
    )
    return LossOutput(tf.reduce_sum(losses, [0, 2, 3]), PixelControlExtra(losses, rewards))
