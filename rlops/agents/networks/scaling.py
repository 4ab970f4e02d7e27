"""Brings observations and actions to the size and layout that a fresh network suits."""

import math

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops.agents._xla.graphs import IN_RANGE
from rlops.agents.policies.actions import float32_bounds
from rlops.agents.settings import Settings

#: A bound beyond this, such as 1e30, is a way of writing that there is none.
LARGEST_BOUND = 1e9
#: The least height and width that the usual convolutions fit.
SMALLEST_IMAGE = 36
_SMALLEST_SMALL_IMAGE = 5


class ObservationScaling:
    """To float32: bytes from their bounds to [0, 1], choices one-hot, images `[B, H, W, C]`.

    Attributes:
      image_side: the shorter of an image's height and width; 0 for any other array.
    """

    def __init__(self, space: gym.Space, settings: Settings) -> None:
        self._space, self._shape = space, space.shape or ()
        self._low, self._factor = np.zeros((), np.float32), np.ones((), np.float32)
        if isinstance(space, spaces.Box) and space.dtype == np.uint8:
            low, high = (space.low, space.high) if settings.adapt_to_spaces else (0, 255)
            self._low = _one_number_if_equal(low)
            width = np.maximum(np.subtract(high, low, dtype=float), 1)
            self._factor = _one_number_if_equal(1 / width)
        self._height_axis = axis = _height_axis(space, settings)
        self.image_side = 0 if axis is None else min(self._shape[axis : axis + 2])

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        if isinstance(self._space, spaces.Discrete | spaces.MultiDiscrete):
            return _one_hot(observation, self._space)
        x = tf.cast(observation, tf.float32)
        if np.any(self._low):
            x -= self._low
        x *= self._factor
        if self._height_axis is None:
            return x
        plane = [self._height_axis, self._height_axis + 1]
        channels = [axis for axis in range(len(self._shape)) if axis not in plane]
        if channels == [2]:
            return x
        x = tf.transpose(x, [0, *(axis + 1 for axis in plane + channels)])
        depth = math.prod(self._shape[axis] for axis in channels)
        return tf.reshape(x, [-1, *(self._shape[axis] for axis in plane), depth])


class ActionScaling:
    """The affine map between a `Box`, bounded or not, and numbers of about unit size."""

    def __init__(self, space: spaces.Box, settings: Settings) -> None:
        bounds = np.array([space.low, space.high], float)
        low, high = np.where(abs(bounds) > LARGEST_BOUND, np.copysign(np.inf, bounds), bounds)
        with np.errstate(invalid="ignore"):
            half_width, middle = (high - low) / 2, (high + low) / 2
        bounded = np.isfinite(half_width)
        # CleanRL scales no action, and its settings count on that for the usual boxes.
        usual = (middle == 0) & (half_width >= 1) & (half_width <= 10)
        usual &= settings.scaling_rules == "cleanrl"
        # With one bound, the centre is at least a unit inside it.
        centre = np.where(bounded, middle, np.clip(0, low + 1, high - 1))
        scale = np.where(bounded & ~usual & (half_width > 0), half_width, 1)
        self._is_identity = not settings.adapt_to_spaces or not (centre.any() or (scale != 1).any())
        self._centre, self._scale = centre.astype(np.float32), scale.astype(np.float32)

    def to_unit(self, action: tf.Tensor) -> tf.Tensor:
        """From the environment's units."""
        action = tf.cast(action, tf.float32)
        return action if self._is_identity else (action - self._centre) / self._scale

    def from_unit(self, x: tf.Tensor) -> tf.Tensor:
        """To the environment's units."""
        return x if self._is_identity else x * self._scale + self._centre


class ActionBounds:
    """The affine map between a bounded `Box` and [−1, 1]."""

    #: What `fits` checks, in words.
    NEEDED = f"bounded (within ±{LARGEST_BOUND:g}) Box"

    def __init__(self, space: spaces.Box) -> None:
        self.low, self.high = float32_bounds(space)
        self.centre, self.radius = (self.high + self.low) / 2, (self.high - self.low) / 2

    @staticmethod
    def fits(action_space: spaces.Space) -> bool:
        """Whether the space has such a map."""
        return bool(
            isinstance(action_space, spaces.Box)
            and np.issubdtype(action_space.dtype, np.floating)
            and float(np.abs([action_space.low, action_space.high]).max()) <= LARGEST_BOUND
        )

    def squash(self, x: tf.Tensor) -> tf.Tensor:
        """Any real `[B, D]` to actions within the bounds, through tanh."""
        # Rounding can carry the sum a little past a bound.
        return tf.clip_by_value(self.centre + self.radius * tf.tanh(x), self.low, self.high)

    def perturb(self, action: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Adds `noise`, measured in half-widths of the box, and clips to the bounds."""
        return tf.clip_by_value(action + self.radius * noise, self.low, self.high)


def _height_axis(space: gym.Space, settings: Settings) -> int | None:
    """The first of an image's two axes of space, or None where it is no image."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        return None
    shape = space.shape
    if len(shape) != 3 and not (settings.adapt_to_spaces and space.dtype == np.uint8):
        return None
    starts = range(len(shape) - 1) if settings.adapt_to_spaces else [0]
    # The largest plane; of two as large, as on a board of shape (12, 8, 8), the square one.
    planes = {a: (min(shape[a : a + 2]), shape[a] == shape[a + 1]) for a in starts}
    axis = max(planes, key=planes.__getitem__, default=None)
    smallest = _SMALLEST_SMALL_IMAGE if settings.small_images else SMALLEST_IMAGE
    return axis if axis is not None and planes[axis][0] >= smallest else None


def _one_hot(x: tf.Tensor, space: spaces.Discrete | spaces.MultiDiscrete) -> tf.Tensor:
    """`[B, ...]` choices as `[B, sum of their sizes]`."""
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    index = tf.reshape(tf.cast(x, tf.int64) - np.int64(space.start), [-1, sizes.size])
    # Not `tf.one_hot`, whose counterpart in ONNX counts a negative index from the end.
    is_hot = tf.equal(index[:, :, None], np.arange(sizes.max(), dtype=np.int64))
    padded = tf.reshape(tf.cast(is_hot, tf.float32), [-1, sizes.size * sizes.max()])
    is_real = np.arange(sizes.max()) < sizes[:, None]
    if is_real.all():
        return padded
    return tf.gather(padded, np.flatnonzero(is_real), axis=1, name=IN_RANGE)


def _one_number_if_equal(values: np.ndarray | float) -> np.ndarray:
    """Keeps a whole image of equal constants out of every graph."""
    array = np.asarray(values, np.float32)
    return np.array(array.flat[0]) if np.ptp(array) == 0 else array
