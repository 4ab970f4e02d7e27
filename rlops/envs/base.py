"""What an environment in TensorFlow ops is."""

import abc
from collections.abc import Mapping
from typing import TypeAlias

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops._core.types import TensorLike

#: A `[B, ...]` tensor, or dicts and tuples of them.
Nest: TypeAlias = TensorLike
SpaceNest: TypeAlias = "gym.Space | dict[str, SpaceNest] | tuple[SpaceNest, ...]"


class TensorEnv(abc.ABC):
    """`B` copies of an environment, as two pure functions of TensorFlow ops.

    All that changes is in the state, a tensor or a nest of tensors with the batch as their first
    axis. Randomness comes from `seed`, a `[2]` tensor for the `tf.random.stateless_*` ops. rlops
    counts the steps, applies the time limit and starts new episodes.

    Attributes:
      observation_space: Gymnasium's space, for one copy.
      action_space: the same, for its actions.
      max_steps: the time limit of an episode, or None for no limit.
      render_fps: steps a second in a video.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_steps: int | None = None
    render_fps: float = 30

    @abc.abstractmethod
    def reset(self, batch_size: int, seed: tf.Tensor) -> tuple[Nest, Nest]:
        """The first `(state, observation)` of `batch_size` independent episodes."""

    @abc.abstractmethod
    def step(
        self, state: Nest, action: Nest, seed: tf.Tensor
    ) -> tuple[Nest, Nest, tf.Tensor, tf.Tensor]:
        """The next `(state, observation, reward, terminated)`; the last two are `[B]`."""

    def render(self, state: Nest) -> np.ndarray:
        """Optional, for videos: a uint8 `[H, W, 3]` picture of one copy's state, given in NumPy."""
        raise NotImplementedError(f"{type(self).__name__} has no render method.")


def array_spaces(space: gym.Space) -> SpaceNest:
    """The space of each array of an observation or an action, in its structure."""
    if isinstance(space, spaces.Dict):
        return {key: array_spaces(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(array_spaces, space))
    return space


def conformed(value: Nest, space: gym.Space, count: int, what: str) -> Nest:
    """`value` as tensors, once it has the structure and shapes of `count` members of `space`."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or value.keys() != space.keys():
            raise ValueError(f"{what} must be a dict with the keys {list(space)}.")
        return {k: conformed(value[k], space[k], count, f"{what}[{k!r}]") for k in space}
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list) or len(value) != len(space):
            raise ValueError(f"{what} must be a tuple of {len(space)} parts.")
        return tuple(conformed(x, space[i], count, f"{what}[{i}]") for i, x in enumerate(value))
    if space.shape is None or space.dtype is None:
        raise ValueError(f"{what} has a {type(space).__name__} space, which is no array.")
    tensor = with_shape(value, [count, *space.shape], what)
    if tensor.dtype.is_floating and space.dtype.kind != "f":
        raise ValueError(f"{what} is {tensor.dtype.name}, but its space holds {space.dtype}.")
    return tensor


def with_shape(value: TensorLike, shape: list[int], what: str) -> tf.Tensor:
    """`value` as a tensor. Nothing broadcasts, since `[B, 1]` beside `[B]` would make `[B, B]`."""
    tensor = tf.convert_to_tensor(value)
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(f"{what} must have shape {shape}, the batch first; got {tensor.shape}.")
    return tensor if tensor.shape.is_fully_defined() else tf.ensure_shape(tensor, shape)
