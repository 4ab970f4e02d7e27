"""Logged steps as an off-policy loop learns from them."""

from collections.abc import Iterator
from typing import cast

import gymnasium as gym
import numpy as np
import tensorflow as tf

import rlops
from rlops.agents.data import LoggedSteps
from rlops.agents.environments.spaces import observation_spec
from rlops.agents.loops.base import Uncounted
from rlops.agents.settings import OffPolicySettings
from rlops.replay import ReplayBuffer, Transitions

_NUMBERS_AT_ONCE = 10**6


class LoggedMemory:
    """It never changes and is drawn from uniformly, so a checkpoint needs nothing of it."""

    def __init__(self, steps: LoggedSteps, space: gym.Space, settings: OffPolicySettings) -> None:
        spec, self._settings = cast(tf.TensorSpec, observation_spec(space)), settings
        self._observation, following = (
            x.reshape(-1, *spec.shape).astype(spec.dtype.as_numpy_dtype, copy=False)
            for x in (steps.observation, steps.next_observation)
        )
        self._reward = np.clip(steps.reward, -1, 1) if settings.clip_rewards else steps.reward
        self._ended = steps.terminated | steps.truncated
        self._buffer = ReplayBuffer(len(steps), check_continuity=False)
        flags = steps.terminated, steps.truncated
        self._buffer.extend(self._observation, steps.action, self._reward, following, *flags)

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        """Windows as the settings ask for them."""
        keys, settings = rng.integers(len(self._reward), size=count), self._settings
        return self._buffer.get(keys, discount=settings.discount, n_step=settings.n_step)

    def uncounted(self) -> Iterator[Uncounted]:
        """All the steps for the statistics, in parts that are `[T, 1]`."""
        reward = np.float64(self._reward)[:, None]  # type: ignore[index]
        decay = self._settings.discount * ~np.roll(self._ended, 1)[:, None]
        sums = np.asarray(rlops.scan_discounted_sum(reward, decay, np.zeros(1)))
        length = max(_NUMBERS_AT_ONCE // self._observation[0].size, 1)
        for first in range(0, len(reward), length):
            part = slice(first, first + length)
            yield self._observation[part, None], self._reward[part, None], sums[part]
