"""Four classic control problems, with the dynamics and the `state` that Gymnasium gives them."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops._core.checking.arguments import Index
from rlops._core.checking.checks import current
from rlops._core.checking.scalars import check_number
from rlops._core.maths import random
from rlops._core.maths.indexing import require_index
from rlops._core.types import TensorLike
from rlops.envs.adapter import Adapter
from rlops.envs.base import TensorEnv, with_shape


class _Classic(TensorEnv):
    """The state is a `[B, n]` tensor, which starts uniformly between the two rows of `_first`."""

    #: Gymnasium's id of the same problem.
    original: ClassVar[str]
    _first: ClassVar[tuple[Sequence[float], Sequence[float]]]

    @classmethod
    def make_for_gymnasium(cls, render_mode: str | None = None, **options: float) -> gym.Env:
        """What `gymnasium.make` calls for this environment's id."""
        return Adapter(cls(**options), render_mode)

    def reset(self, batch_size: int, seed: random.Seed) -> tuple[tf.Tensor, tf.Tensor]:
        low, high = np.array(self._first, np.float32)
        state = low + (high - low) * random.uniform([batch_size, len(low)], seed)
        return state, self._observe(state)

    def step(
        self, state: TensorLike, action: TensorLike, seed: random.Seed
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        name, state = f"{type(self).__name__}.step", tf.convert_to_tensor(state)
        shape = [state.shape[0], *(self.action_space.shape or ())]
        control = with_shape(action, shape, f"{name}: the action")
        if isinstance(self.action_space, spaces.Discrete):
            choice, count = current().check("action", control, Index("B")), int(self.action_space.n)
            control = require_index(tf.cast(choice, state.dtype), choice, count, f"{name}'s action")
        columns = tf.unstack(state, len(self._first[0]), 1)
        columns, reward, terminated = self._move(columns, tf.cast(control, state.dtype))
        state = tf.stack(columns, 1)
        return state, self._observe(state), reward, terminated

    def render(self, state: np.ndarray) -> np.ndarray:
        painter = _painter(self.original)
        painter.state = np.array(state, float)  # type: ignore[attr-defined]
        return np.asarray(painter.render())

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        return state

    def _move(
        self, state: list[tf.Tensor], action: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        """From the columns of the state to the next ones, the reward and `terminated`."""
        raise NotImplementedError


@functools.cache
def _painter(original: str) -> gym.Env:
    return gym.make(original, render_mode="rgb_array").unwrapped


def _symmetric_box(*high: float) -> spaces.Box:
    return spaces.Box(-np.array(high, np.float32), np.array(high, np.float32))


def _wrapped(angle: tf.Tensor) -> tf.Tensor:
    """The same angle in [−π, π]. One that is there already keeps all of its digits."""
    return angle - 2 * math.pi * tf.round(angle / (2 * math.pi))


class CartPole(_Classic):
    """Balance a pole by pushing its cart left or right (Barto, Sutton and Anderson, 1983).

    The state is the cart's position and velocity, and the pole's angle and angular velocity.
    """

    original, max_steps, render_fps = "CartPole-v1", 500, 50
    observation_space = _symmetric_box(4.8, np.inf, math.radians(24), np.inf)
    action_space = spaces.Discrete(2)
    _first = [-0.05] * 4, [0.05] * 4

    def _move(
        self, state: list[tf.Tensor], action: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        gravity, mass, pole_mass, half_length, dt = 9.8, 1.1, 0.1, 0.5, 0.02
        x, speed, angle, spin = state
        sin, cos, force = tf.sin(angle), tf.cos(angle), 20 * action - 10
        push = (force + pole_mass * half_length * spin * spin * sin) / mass
        inertia = half_length * (4 / 3 - pole_mass / mass * cos * cos)
        turning = (gravity * sin - cos * push) / inertia
        speeding = push - pole_mass * half_length / mass * turning * cos
        x, angle = x + dt * speed, angle + dt * spin
        terminated = (tf.abs(x) > 2.4) | (tf.abs(angle) > math.radians(12))
        return [x, speed + dt * speeding, angle, spin + dt * turning], tf.ones_like(x), terminated


class Acrobot(_Classic):
    """Swing the tip of two links above a line, by a torque between them (Sutton, 1996).

    The state is the two angles, and their velocities.
    """

    original, max_steps, render_fps = "Acrobot-v1", 500, 15
    observation_space = _symmetric_box(1, 1, 1, 1, 4 * math.pi, 9 * math.pi)
    action_space = spaces.Discrete(3)
    _first = [-0.1] * 4, [0.1] * 4

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        upper, lower, *spins = tf.unstack(state, 4, 1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], 1)

    def _move(
        self, state: list[tf.Tensor], action: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        # One Runge-Kutta step of the fourth order.
        dt, now = 0.2, tf.stack(state)
        k1 = self._slope(now, action - 1)
        k2 = self._slope(now + dt / 2 * k1, action - 1)
        k3 = self._slope(now + dt / 2 * k2, action - 1)
        k4 = self._slope(now + dt * k3, action - 1)
        upper, lower, *spins = tf.unstack(now + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), 4)
        upper, lower, limits = _wrapped(upper), _wrapped(lower), (4 * math.pi, 9 * math.pi)
        spins = [tf.clip_by_value(x, -most, most) for x, most in zip(spins, limits, strict=True)]
        terminated = -tf.cos(upper) - tf.cos(upper + lower) > 1
        return [upper, lower, *spins], tf.cast(terminated, now.dtype) - 1, terminated

    def _slope(self, state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """For links whose mass, length and moment of inertia are 1, with the mass in the middle."""
        gravity, (upper, lower, upper_spin, lower_spin) = 9.8, tf.unstack(state, 4)
        sin, cos = tf.sin(lower), tf.cos(lower)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        lower_load = 0.5 * gravity * tf.sin(upper + lower)
        coriolis = sin * lower_spin * (0.5 * lower_spin + upper_spin)
        load = 1.5 * gravity * tf.sin(upper) + lower_load - coriolis
        drive = torque + coupling / inertia * load - 0.5 * sin * upper_spin**2 - lower_load
        lower_turning = drive / (1.25 - coupling * coupling / inertia)
        upper_turning = -(coupling * lower_turning + load) / inertia
        return tf.stack([upper_spin, lower_spin, upper_turning, lower_turning])


class MountainCar(_Classic):
    """Rock a weak car out of a valley (Moore, 1990). The state is its position and velocity."""

    original, max_steps = "MountainCar-v0", 200
    observation_space = spaces.Box(np.array([-1.2, -0.07], "f4"), np.array([0.6, 0.07], "f4"))
    action_space = spaces.Discrete(3)
    _first = [-0.6, 0], [-0.4, 0]

    def _move(
        self, state: list[tf.Tensor], action: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        x, speed = state
        speed = tf.clip_by_value(speed + 0.001 * (action - 1) - 0.0025 * tf.cos(3 * x), -0.07, 0.07)
        x = tf.clip_by_value(x + speed, -1.2, 0.6)
        speed = tf.where((x <= -1.2) & (speed < 0), tf.zeros_like(speed), speed)
        return [x, speed], -tf.ones_like(x), (x >= 0.5) & (speed >= 0)


class Pendulum(_Classic):
    """Swing a pendulum up and hold it there. The state is its angle and angular velocity.

    Args:
      g: the acceleration of gravity.
    """

    original, max_steps = "Pendulum-v1", 200
    observation_space = _symmetric_box(1, 1, 8)
    action_space = _symmetric_box(2)
    _first = [-math.pi, -1], [math.pi, 1]

    def __init__(self, g: float = 10.0) -> None:
        self.g = check_number("g", g, float)

    def _observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, 2, 1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], 1)

    def _move(
        self, state: list[tf.Tensor], action: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
        dt, (angle, spin), torque = 0.05, state, tf.clip_by_value(action[:, 0], -2, 2)
        cost = tf.square(_wrapped(angle)) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        spin = tf.clip_by_value(spin + dt * (1.5 * self.g * tf.sin(angle) + 3 * torque), -8, 8)
        return [angle + dt * spin, spin], -cost, tf.zeros_like(cost, tf.bool)


BY_ID = {f"rlops/{kind.original}": kind for kind in (Acrobot, CartPole, MountainCar, Pendulum)}
