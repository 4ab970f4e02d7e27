"""A Gymnasium `VectorEnv` as single environments, which take the same wrappers as any other."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rlops.agents.environments import atari
from rlops.agents.environments.serial import Actions, Outcomes, SerialEnvs
from rlops.agents.environments.spaces import Observation
from rlops.agents.environments.wrappers import GlobalGenerators
from rlops.agents.errors import RunError

_Info: TypeAlias = dict[str, object]

ALONE = "One copy of a VectorEnv cannot be played alone. Give a single one as --env."
# An episode on a small grid may be cut off where the next one begins, but seldom so many in a row.
_TOO_MANY_FOR_CHANCE = 8


class Copy(gym.Env):
    """One copy of `vector`. It hands on the `result` that `VectorEnvs` leaves here."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self._max_episode_steps = vector.spec.max_episode_steps if vector.spec else None
        self.result: tuple | None = None
        # Some vectors write into metadata that others share, so an attribute comes first.
        metadata = {} if vector.metadata is VectorEnv.metadata else vector.metadata
        mode = getattr(vector.unwrapped, "autoreset_mode", metadata.get("autoreset_mode"))
        if mode is None:
            raise RunError(
                f"{type(vector.unwrapped).__name__} does not say when it starts a new episode. Set "
                'its metadata to {"autoreset_mode": ...}, a gymnasium.vector.AutoresetMode.'
            )
        self.mode = AutoresetMode(mode)
        # Such a vector forgets a reset, and spends the next step on another.
        if self.mode is AutoresetMode.NEXT_STEP and not getattr(
            vector.unwrapped, "shared_memory", 1
        ):
            raise RunError("An AsyncVectorEnv needs shared_memory=True, or another autoreset_mode.")
        if type(vector.unwrapped).__module__.startswith("ale_py."):
            self._max_episode_steps = atari.MOST_STEPS
            if vector.spec and vector.spec.kwargs.get("reward_clipping", True):
                raise RunError(
                    "ALE's vector clips rewards, so returns would not be the game's scores. Make "
                    "it with reward_clipping=False, and set clip_rewards=true."
                )

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple:
        result, self.result = self.result, None
        return result or _by_copy(self.vector, *self.vector.reset(seed=seed, options=options))[0]

    def step(self, action: object) -> tuple:
        result, self.result = self.result, None
        if result is None:
            raise RunError(ALONE)
        return result

    def close(self) -> None:
        if not self.vector.closed:
            self.vector.close()

    def inner_has(self, attribute: str) -> bool:
        """Whether the environments inside the vector have it, where the vector can tell."""
        call = getattr(self.vector.unwrapped, "call", None)
        return bool(call and any(call("has_wrapper_attr", attribute)))


class VectorEnvs(SerialEnvs):
    """As `SerialEnvs`, but they all step together, and start their next episodes unseeded.

    Args:
      first: a `Copy`, inside its wrappers.
      wrap: puts those around another.
      action_masks: whether each `info` holds a mask.

    Attributes:
      idle: `[B]` flags of the copies that will spend their next step on a reset.
    """

    def __init__(
        self, first: gym.Env, wrap: Callable[[gym.Env], gym.Env], action_masks: bool
    ) -> None:
        copy: Copy = first.unwrapped  # type: ignore[assignment]
        self._vector, self.mode, count = copy.vector, copy.mode, copy.vector.num_envs
        envs = [first, *(wrap(Copy(self._vector)) for _ in range(count - 1))]
        super().__init__(iter(envs).__next__, [0] * count, action_masks)
        self._copies: list[Copy] = [env.unwrapped for env in envs]  # type: ignore[misc]
        self._generators, self._conversions = GlobalGenerators(), []
        while isinstance(first, gym.Wrapper):
            if isinstance(first, gym.ActionWrapper):
                self._conversions.append(first.action)
            first = first.env
        self.idle = np.zeros(count, bool)
        self._ended = np.zeros(count, bool)
        self._suspects = 0.0
        self._newest: list[tuple[object, _Info]] = []

    def reset(self, seeds: Mapping[int, int]) -> None:
        """With any seed, all start anew. With none, those that have ended go on to their next."""
        ended, self._ended = self._ended, np.zeros_like(self._ended)
        if seeds:
            self.idle = np.zeros_like(ended)
            with self._generators.lent(seed := next(iter(seeds.values()))):
                self._newest = _by_copy(self._vector, *self._vector.reset(seed=seed))
            self._begin(~self.idle)
        elif self.mode is AutoresetMode.NEXT_STEP:
            self.idle = ended
        elif ended.any():
            if self.mode is AutoresetMode.DISABLED:
                with self._generators.lent():
                    results = self._vector.reset(options={"reset_mask": ended})
                self._newest = _by_copy(self._vector, *results)
            self._begin(ended)

    def step(self, actions: Actions) -> Outcomes:
        """One step of every copy. One that is `idle` has no outcome."""
        raw, space = list(actions), self._vector.single_action_space
        for convert in self._conversions:
            raw = list(map(convert, raw))
        with self._generators.lent():
            observations, rewards, terminated, truncated, infos = self._vector.step(
                concatenate(space, raw, create_empty_array(space, len(raw)))  # type: ignore[arg-type]
            )
        self._newest = _by_copy(self._vector, observations, infos)
        idle, self.idle = self.idle, np.zeros_like(self.idle)
        self._ended = np.logical_or(terminated, truncated) & ~idle
        for i in np.flatnonzero(~idle).tolist():
            observation, info = self._newest[i]
            if self._ended[i] and self.mode is AutoresetMode.SAME_STEP:
                if "final_obs" not in info:
                    raise RunError('A vector that resets in the same step must give "final_obs".')
                if not terminated[i]:
                    self._refuse_overwritten(i, info["final_obs"], observation)
                observation, info = info["final_obs"], info.get("final_info", {})  # type: ignore[assignment]
            self._copies[i].result = observation, rewards[i], terminated[i], truncated[i], info
        self._begin(idle)
        return super().step([None if skips else x for x, skips in zip(actions, idle, strict=True)])

    def _refuse_overwritten(self, i: int, final: Observation, first: Observation) -> None:
        """Gymnasium does not copy a final observation, and a reset may write into its array."""
        final, first = tf.nest.flatten(final), tf.nest.flatten(first)
        if not all(map(np.array_equal, final, first)):
            self._suspects = -np.inf
        elif not all(map(np.array_equal, final, (x[i] for x in self.arrays))):
            self._suspects += 1
        if self._suspects >= _TOO_MANY_FOR_CHANCE:
            raise RunError(
                "The vector's final_obs is always the next episode's first observation. Let the "
                "environment return a new array at each reset, or choose another autoreset_mode."
            )

    def _begin(self, starting: np.ndarray) -> None:
        for i in np.flatnonzero(starting).tolist():
            self._copies[i].result = self._newest[i]
            self._observe(i, *self._envs[i].reset())


def _by_copy(vector: VectorEnv, observations: object, infos: _Info) -> list[tuple[object, _Info]]:
    each = iterate(vector.observation_space, observations)
    return [(observation, _info_of(i, infos)) for i, observation in enumerate(each)]


def _info_of(i: int, infos: Mapping) -> _Info:
    """Beside a key, `_key` may flag the copies that have it."""
    return {
        key: _info_of(i, x) if isinstance(x, Mapping) else x[i]
        for key, x in infos.items()
        if isinstance(x, Mapping | list | tuple) or np.ndim(x)
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][i])
    }
