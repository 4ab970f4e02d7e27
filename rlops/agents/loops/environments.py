"""Gymnasium environments as agents see them: stepped side by side, saved and evaluated."""

import contextlib
import copy
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from rlops.agents.errors import RunError
from rlops.agents.loops.copies import ActionSpace as ActionSpace
from rlops.agents.loops.copies import Copies
from rlops.agents.loops.copies import spaces_of as spaces_of
from rlops.agents.loops.copies import time_limit as time_limit
from rlops.agents.loops.hyperparameters import MOST_COPIES, require_number
from rlops.agents.loops.observations import Observation, map_arrays
from rlops.agents.loops.processes import ProcessCopies

Seed: TypeAlias = int | Sequence[int] | None

# Without a limit, a greedy policy that walks into a wall would be evaluated for ever.
EVALUATION_STEP_LIMIT = 10_000


class Transition(NamedTuple):
    """One step of `B` environments; stacked over time, each field is `[T, B, ...]`."""

    observation: Observation
    action: np.ndarray
    reward: np.ndarray
    next_observation: Observation  # What the action led to, never the start of the next episode.
    terminated: np.ndarray
    truncated: np.ndarray


class Environments:
    """Several copies of an environment that start a new episode as soon as one ends.

    Each episode has its own seed. That seed and the actions since are all that `state` stores,
    so an episode can be picked up in the middle without pickling the environment.
    """

    def __init__(
        self,
        make: Callable[[], gym.Env],
        count: int,
        rng: np.random.Generator,
        *,
        action_masks: bool = False,
        parallel: bool = False,
    ) -> None:
        self._copies = (ProcessCopies if parallel else Copies)(make, count, action_masks)
        self._rng = rng
        self.observation_space, self.action_space, self.has_time_limit, _ = self._copies.description
        #: The `[B, ...]` observations to act on. Each step overwrites these arrays.
        self.observation: Observation = self._copies.observation
        self.finished_returns: list[float] = []
        self._seeds = np.zeros(count, np.int64)
        self._returns = [0.0] * count
        self._actions: list[list[np.ndarray | int]] = [[] for _ in range(count)]
        self._reset({i: int(rng.integers(2**31)) for i in range(count)})

    def __len__(self) -> int:
        return len(self._seeds)

    def step(self, action: np.ndarray) -> Transition:
        """Takes one action in each environment. `Box` actions are clipped on their way in."""
        observation = map_arrays(np.ndarray.copy, self.observation)
        rewards, terminated, truncated = self._step(_within_bounds(action, self.action_space))
        next_observation = map_arrays(np.ndarray.copy, self.observation)
        reward = np.array(rewards, np.float32)
        _require_finite(reward, *self._copies.arrays)
        if any(terminated) or any(truncated):
            ended = [i for i in range(len(self)) if terminated[i] or truncated[i]]
            self.finished_returns += [self._returns[i] for i in ended]
            self._reset({i: int(self._rng.integers(2**31)) for i in ended})
            _require_finite(*self._copies.arrays)
        flags = np.array(terminated, bool), np.array(truncated, bool)
        return Transition(observation, action, reward, next_observation, *flags)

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
            _within_bounds(actions, self.action_space) if len(actions) else []
            for actions in np.split(state["actions"], np.cumsum(state["lengths"])[:-1])
        ]
        self._reset(seeds)
        ended = any(any(map(any, self._step(row)[1:])) for row in itertools.zip_longest(*episodes))
        arrays = self._named_arrays()
        if not ended and all(np.array_equal(arrays[name], state.get(name, ())) for name in arrays):
            return True
        self._reset(seeds)
        return False

    def close(self) -> None:
        """Closes every copy."""
        self._copies.close()

    def _reset(self, seeds: Mapping[int, int]) -> None:
        self._copies.reset(seeds)
        for i, seed in seeds.items():
            self._seeds[i], self._returns[i], self._actions[i] = seed, 0.0, []

    def _step(self, actions: Sequence[np.ndarray | int | None]) -> list[tuple[float, ...]]:
        """The rewards, and the flags of termination and of truncation."""
        # The environment gets a copy, which it is free to change.
        outcomes = self._copies.step([x if type(x) is int else copy.copy(x) for x in actions])
        for i, action in enumerate(actions):
            if action is not None:
                self._actions[i].append(action)
                self._returns[i] += outcomes[i][0]
        return list(zip(*outcomes, strict=True))

    def _named_arrays(self) -> dict[str, np.ndarray]:
        return {f"observation{i or ''}": array for i, array in enumerate(self._copies.arrays)}


def evaluate(
    act: Callable[[Observation], ArrayLike],
    make: Callable[[], gym.Env],
    episodes: int,
    *,
    seed: Seed = None,
    max_steps: int | None = None,
    action_masks: bool = False,
    processes: int = 0,
    forget: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """The undiscounted returns `[episodes]` of `act`, a function from observations to actions.

    Every episode is played to its end, so short episodes are not over-counted. One that lasts
    beyond `max_steps` is cut off, with a warning. With `processes`, only that many are played at
    a time, and `forget` is called between these groups.
    """
    episodes = require_number("episodes", episodes, int, 1, MOST_COPIES)
    if max_steps is not None:
        max_steps = require_number("max_steps", max_steps, int, 1)
    seeds = np.random.default_rng(seed).integers(2**31, size=episodes).tolist()
    count = min(processes or episodes, episodes)
    returns, cut_off = np.zeros(episodes), False
    copies = (ProcessCopies if processes else Copies)(make, count, action_masks)
    with contextlib.closing(copies):
        if max_steps is None and not copies.description.has_time_limit:
            max_steps = EVALUATION_STEP_LIMIT
        for first in range(0, episodes, count):
            running = dict(enumerate(seeds[first : first + count]))
            copies.reset(running)
            for _ in itertools.count() if max_steps is None else range(max_steps):
                chosen = np.asarray(act(copies.observation))
                actions = _within_bounds(chosen, copies.description.action_space)
                outcomes = copies.step([actions[i] if i in running else None for i in range(count)])
                rewards = np.array([reward for reward, _, _ in outcomes], np.float32)
                _require_finite(rewards, *copies.arrays)
                returns[first : first + count] += rewards[: episodes - first]
                running = {i: seed for i, seed in running.items() if not any(outcomes[i][1:])}
                if not running:
                    break
            cut_off = cut_off or bool(running)
            forget()
    if cut_off:
        warnings.warn(
            f"Evaluation cut episodes off after {max_steps:,} steps, so their returns are partial. "
            "Raise --eval-step-limit, which is max_steps in Run.evaluate.",
            stacklevel=2,
        )
    return returns


def _within_bounds(actions: np.ndarray, space: gym.Space) -> Sequence[np.ndarray | int]:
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


def _require_finite(*arrays: np.ndarray) -> None:
    for x in arrays:
        # The sum of squares is the quickest test, and fails by itself only where it overflows.
        if x.dtype.kind == "f" and not (math.isfinite(np.vdot(x, x)) or np.isfinite(x).all()):
            raise RunError("The environment gave a reward or an observation that is not finite.")
