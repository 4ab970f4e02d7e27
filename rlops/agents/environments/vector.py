"""Environments as a training loop sees them: stepped side by side, reset, saved and replayed."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlops.agents.environments.gym_vector import Copy, VectorEnvs
from rlops.agents.environments.make import EnvMaker
from rlops.agents.environments.processes import ProcessEnvs
from rlops.agents.environments.serial import SerialEnvs
from rlops.agents.environments.spaces import Observation, map_arrays
from rlops.agents.environments.wrappers import GlobalGenerators
from rlops.agents.errors import RunError
from rlops.envs import Transition


def open_envs(make: EnvMaker, count: int, *seed: int) -> SerialEnvs | ProcessEnvs:
    """`count` copies, or as many as a `VectorEnv` has. `seed` is for their constructors."""
    seeds = np.random.SeedSequence(seed).generate_state(count).tolist()
    has_masks = bool(make.settings.action_masks)
    if make.settings.parallel_envs:
        return ProcessEnvs(make, seeds, has_masks)
    with GlobalGenerators().lent(seeds[0]):
        made = [make()]
    if isinstance(made[0].unwrapped, Copy):
        return VectorEnvs(made[0], make.wrapped, has_masks)
    return SerialEnvs(lambda: made.pop() if made else make(), seeds, has_masks)


class Episode(NamedTuple):
    """One that has ended: its return, its steps and the numbers in its last `info`."""

    total: float
    length: int
    info: Mapping[str, float]
    #: How many rounds were played after the one in which it ended.
    rounds_ago: int = 0


class Environments:
    """Several copies of an environment that start a new episode as soon as one ends.

    Each episode has its own seed. That seed and the actions since are all that `state` stores,
    so an episode can be picked up in the middle without pickling the environment.
    """

    #: Where a vector spends a step on a reset: flags of the copies whose next step is such a one.
    idle: np.ndarray | None = None

    def __init__(self, copies: SerialEnvs | ProcessEnvs, rng: np.random.Generator) -> None:
        self._copies, self._rng, count = copies, rng, len(copies.arrays[0])
        self.observation_space, self.action_space, *_, self.is_stock = copies.description
        #: The `[B, ...]` observations to act on. Each step overwrites these arrays.
        self.observation: Observation = self._copies.observation
        self._finished: list[Episode] = []
        self._seeds = np.zeros(count, np.int64)
        self._returns = [0.0] * count
        self._actions: list[list[np.ndarray | int]] = [[] for _ in range(count)]
        self._reset({i: int(rng.integers(2**31)) for i in range(count)})

    def __len__(self) -> int:
        return len(self._seeds)

    def step(self, action: np.ndarray) -> Transition:
        """Takes one action in each environment. `Box` actions are clipped on their way in."""
        observation = map_arrays(np.ndarray.copy, self.observation)
        rewards, terminated, truncated, infos = self._step(within_bounds(action, self.action_space))
        next_observation = map_arrays(np.ndarray.copy, self.observation)
        reward = np.array(rewards, np.float32)
        require_finite_step(reward, *self._copies.arrays)
        if any(terminated) or any(truncated):
            ended = [i for i in range(len(self)) if terminated[i] or truncated[i]]
            self._finished += [
                Episode(self._returns[i], len(self._actions[i]), infos[i]) for i in ended
            ]
            self._start_next(ended)
            require_finite_step(*self._copies.arrays)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return Transition(observation, action, reward, next_observation, *flags)

    def take_finished(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def state(self) -> dict[str, np.ndarray]:
        """Arrays from which `load_state` replays the unfinished episodes."""
        actions = [action for episode in self._actions for action in episode]
        return {
            "seeds": self._seeds,
            "lengths": np.array([len(episode) for episode in self._actions]),
            "actions": np.array(actions, self.action_space.dtype),
            **self._named_arrays(),
        }

    def load_state(self, state: Mapping[str, np.ndarray]) -> bool:
        """Replays the unfinished episodes, and says whether they came out as they were.

        If not, the environment does not follow its seed, and all copies start new episodes.
        """
        seeds = dict(enumerate(state["seeds"].tolist()))
        episodes = [
            within_bounds(actions, self.action_space) if len(actions) else []
            for actions in np.split(state["actions"], np.cumsum(state["lengths"])[:-1])
        ]
        self._reset(seeds)
        ended = any(any(map(any, self._step(row)[1:3])) for row in itertools.zip_longest(*episodes))
        arrays = self._named_arrays()
        if not ended and all(np.array_equal(arrays[name], state.get(name, ())) for name in arrays):
            return True
        self._reset(seeds)
        return False

    def _start_next(self, ended: Sequence[int]) -> None:
        self._reset({i: int(self._rng.integers(2**31)) for i in ended})

    def _reset(self, seeds: Mapping[int, int]) -> None:
        self._copies.reset(seeds)
        for i, seed in seeds.items():
            self._seeds[i], self._returns[i], self._actions[i] = seed, 0.0, []

    def _step(self, actions: Sequence[np.ndarray | int | None]) -> list[tuple]:
        """The columns of the copies' `Outcomes`."""
        # The environment gets a copy, which it is free to change.
        outcomes = self._copies.step([x if type(x) is int else copy.copy(x) for x in actions])
        for i, action in enumerate(actions):
            if action is not None:
                self._actions[i].append(action)
                self._returns[i] += outcomes[i][0]
        return list(zip(*outcomes, strict=True))

    def _named_arrays(self) -> dict[str, np.ndarray]:
        return {f"observation{i or ''}": array for i, array in enumerate(self._copies.arrays)}


class VectorEnvironments(Environments):
    """The same on a `VectorEnv`. Its episodes have no seeds of their own, so none is replayed."""

    _copies: VectorEnvs

    def __init__(self, copies: VectorEnvs, rng: np.random.Generator) -> None:
        super().__init__(copies, rng)
        self.idle = copies.idle if copies.mode is gym.vector.AutoresetMode.NEXT_STEP else None

    def step(self, action: np.ndarray) -> Transition:
        step = super().step(action)
        if self.idle is not None:
            for i in np.flatnonzero(self.idle):
                self._actions[i] = []
            self.idle = self._copies.idle
        return step

    def state(self) -> dict[str, np.ndarray]:
        return {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> bool:
        super()._start_next(range(len(self)))
        return False

    def _start_next(self, ended: Sequence[int]) -> None:
        self._copies.reset({})
        for i in ended:
            self._returns[i], self._actions[i] = 0.0, []


def within_bounds(actions: np.ndarray, space: gym.Space) -> Sequence[np.ndarray | int]:
    """Each environment's action, of the space's type."""
    if isinstance(space, spaces.Box):
        return list(np.minimum(np.maximum(actions.astype(space.dtype), space.low), space.high))
    if not isinstance(space, spaces.Discrete):
        return list(actions.astype(space.dtype))
    choices = actions.tolist()
    # Under XLA a bad value raises nothing, and an environment may count −1 from the end.
    if actions.ndim != 1 or min(choices) < 0 or max(choices) >= space.n:
        raise RunError(
            f"The agent chose the actions {str(choices)[:80]}, but each must be one of {space}. "
            "A network that gives NaN does that; lower learning_rate."
        )
    return choices


def require_finite_step(*arrays: np.ndarray) -> None:
    """Ends the run at a NaN or an infinity from the environment."""
    for x in arrays:
        # The sum of squares is the quickest test, and fails by itself only where it overflows.
        if x.dtype.kind == "f" and not (math.isfinite(np.vdot(x, x)) or np.isfinite(x).all()):
            raise RunError("The environment gave a reward or an observation that is not finite.")
