"""Copies of an environment that write their observations into one batch of arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops.agents.loops.masks import MASK_KEY, choice_sizes
from rlops.agents.loops.observations import MaskedObservation, Observation, zero_observations

ActionSpace: TypeAlias = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box
#: One for each copy. A copy whose action is None stays as it is.
Actions: TypeAlias = Sequence[np.ndarray | int | None]
#: Each copy's reward, whether its episode terminated, and whether that was truncated.
Outcomes: TypeAlias = list[tuple[float, bool, bool]]


def spaces_of(env: gym.Env) -> tuple[spaces.Box, ActionSpace]:
    """The observation and action spaces of an environment from `make_env` that an agent fits."""
    return cast(spaces.Box, env.observation_space), cast(ActionSpace, env.action_space)


def time_limit(env: gym.Env) -> int | None:
    """The most steps in an episode, if the environment sets a limit."""
    if env.has_wrapper_attr("_max_episode_steps"):  # Only a registered one has a spec to say so.
        return env.get_wrapper_attr("_max_episode_steps")
    return env.spec.max_episode_steps if env.spec else None


class Description(NamedTuple):
    """What all the copies have in common."""

    observation_space: spaces.Box
    action_space: ActionSpace
    has_time_limit: bool
    has_masks: bool

    def zeros(self, count: int) -> Observation:
        """A batch of observations, with their masks if they have any."""
        observation = zero_observations(self.observation_space, count)
        if not self.has_masks:
            return observation
        legal = np.ones((count, sum(choice_sizes(self.action_space))), bool)
        return MaskedObservation(observation, legal)


class Copies:
    """They take turns in this process. None starts an episode unless it is told to.

    Attributes:
      observation: the newest `[B, ...]` observations. Each call overwrites them.
      arrays: the same, as a flat list.
    """

    def __init__(self, make: Callable[[], gym.Env], count: int, action_masks: bool) -> None:
        self._envs = [make() for _ in range(count)]
        has_time_limit = time_limit(self._envs[0]) is not None
        self.description = Description(*spaces_of(self._envs[0]), has_time_limit, action_masks)
        self.observation = self.description.zeros(count)
        self.arrays: list[np.ndarray] = tf.nest.flatten(self.observation)

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Starts an episode in each copy that has a seed."""
        for i, seed in seeds.items():
            self._observe(i, *self._envs[i].reset(seed=seed))

    def step(self, actions: Actions) -> Outcomes:
        """One step of each copy that has an action."""
        outcomes = [(0.0, False, False)] * len(actions)
        for i, action in enumerate(actions):
            if action is not None:
                observation, reward, terminated, truncated, info = self._envs[i].step(action)
                self._observe(i, observation, info)
                outcomes[i] = float(reward), terminated, truncated
        return outcomes

    def close(self) -> None:
        """Closes every copy."""
        for env in self._envs:
            env.close()

    def _observe(self, i: int, observation: Observation, info: Mapping[str, object]) -> None:
        if type(self.observation) is np.ndarray:
            self.observation[i] = observation
            return
        parts = (
            tf.nest.flatten(observation) if isinstance(observation, dict | tuple) else [observation]
        )
        if self.description.has_masks:
            parts.append(info[MASK_KEY])
        for array, part in zip(self.arrays, parts, strict=True):
            array[i] = part
