"""Copies of an environment in this process, which write their observations into one batch."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlops.agents.environments import spaces
from rlops.agents.environments.masks import MASK_KEY
from rlops.agents.environments.spaces import ActionSpace, MaskedObservation, Observation
from rlops.agents.environments.wrappers import GlobalGenerators, is_stock, time_limit

#: One for each copy. A copy whose action is None stays as it is.
Actions: TypeAlias = Sequence[np.ndarray | int | None]
#: Each copy's reward, its flags of termination and truncation, and at an end its info's numbers.
Outcomes: TypeAlias = list[tuple[float, bool, bool, Mapping[str, float] | None]]
NO_OUTCOME = 0.0, False, False, None


class Description(NamedTuple):
    """What all the copies have in common."""

    observation_space: gym.Space
    action_space: ActionSpace
    has_time_limit: bool
    has_masks: bool
    is_stock: bool = False

    def zeros(self, count: int) -> Observation:
        """A batch of observations, with their masks if they have any."""
        observation = spaces.zero_observations(self.observation_space, count)
        if not self.has_masks:
            return observation
        legal = np.ones((count, sum(spaces.choice_sizes(self.action_space))), bool)
        return MaskedObservation(observation, legal)


class SerialEnvs:
    """They take turns, and none starts an episode unless it is told to.

    Args:
      make: makes one.
      seeds: one for each, for what its constructor draws from `np.random` or `random`.
      action_masks: whether each `info` holds a mask.

    Attributes:
      observation: the newest `[B, ...]` observations. Each call overwrites them.
      arrays: the same, as a flat list.
    """

    def __init__(
        self, make: Callable[[], gym.Env], seeds: Sequence[int], action_masks: bool
    ) -> None:
        self._envs: list[gym.Env] = []
        with contextlib.ExitStack() as stack:
            for seed in seeds:
                with GlobalGenerators().lent(seed):
                    self._envs.append(stack.enter_context(make()))
            env = self._envs[0]
            actions, is_limited = cast(ActionSpace, env.action_space), time_limit(env) is not None
            self.description = Description(
                env.observation_space, actions, is_limited, action_masks, is_stock(env)
            )
            self.observation = self.description.zeros(len(seeds))
            self.arrays: list[np.ndarray] = tf.nest.flatten(self.observation)
            self.close = stack.pop_all().close

    def reset(self, seeds: Mapping[int, int]) -> None:
        """Starts an episode in each copy that has a seed."""
        for i, seed in seeds.items():
            self._observe(i, *self._envs[i].reset(seed=seed))

    def step(self, actions: Actions) -> Outcomes:
        """One step of each copy that has an action."""
        outcomes: Outcomes = [NO_OUTCOME] * len(actions)
        for i, action in enumerate(actions):
            if action is not None:
                observation, reward, terminated, truncated, info = self._envs[i].step(action)
                self._observe(i, observation, info)
                numbers = _numbers_in(info) if terminated or truncated else None
                outcomes[i] = float(reward), terminated, truncated, numbers
        return outcomes

    def _observe(self, i: int, observation: Observation, info: Mapping[str, object]) -> None:
        if type(self.observation) is np.ndarray:
            self.observation[i] = observation
            return
        is_nest = isinstance(observation, dict | tuple)
        parts = tf.nest.flatten(observation) if is_nest else [observation]
        if self.description.has_masks:
            parts.append(info[MASK_KEY])
        for array, part in zip(self.arrays, parts, strict=True):
            array[i] = part


def _numbers_in(info: Mapping[str, object]) -> dict[str, float]:
    """The entries that are one finite number or flag."""
    kinds = int | float | np.generic | np.ndarray
    arrays = {str(key): np.asarray(x) for key, x in info.items() if isinstance(x, kinds)}
    single = {k: x for k, x in arrays.items() if x.size == 1 and x.dtype.kind in "biuf"}
    return {key: float(x.item()) for key, x in single.items() if np.isfinite(x).all()}
