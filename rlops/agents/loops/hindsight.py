"""Hindsight replay for an off-policy loop, with an environment's own `compute_reward`."""

import contextlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.environments.spaces import Observation
from rlops.agents.environments.vector import Environments, Transition
from rlops.agents.errors import RunError
from rlops.agents.loops.actors import Actors
from rlops.agents.loops.collecting import Played
from rlops.agents.loops.memories import store
from rlops.agents.settings import OffPolicySettings
from rlops.replay import HindsightReplayBuffer, Transitions

if TYPE_CHECKING:
    from rlops.agents.agent import OffPolicyAgent

_GOALS = "achieved_goal", "desired_goal"


def require_goals(env: gym.Env, settings: OffPolicySettings) -> None:
    """Raises unless hindsight can relabel the steps of `env`."""
    if settings.frame_stack > 1 or settings.action_masks:
        raise RunError("hindsight goes with neither frame_stack nor action_masks.")
    space = env.observation_space
    has_goals = isinstance(space, gym.spaces.Dict) and all(key in space.keys() for key in _GOALS)  # noqa: SIM118
    if not (has_goals and env.has_wrapper_attr("compute_reward")):
        raise RunError(
            'hindsight needs Dict observations with "achieved_goal" and "desired_goal", and the '
            "environment's compute_reward(achieved_goal, desired_goal, info)."
        )


def with_reached_goals(steps: Transition, rng: np.random.Generator) -> Transition:
    """For the statistics: half of the steps want what they reached, as relabelled ones do."""
    is_relabelled = rng.random(steps.reward.shape) < 0.5

    def either(reached: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return np.where(is_relabelled.T, reached.T, wanted.T).T

    goals = steps.next_observation["achieved_goal"], steps.observation["desired_goal"]
    desired = tf.nest.map_structure(either, *goals)
    return steps._replace(observation=steps.observation | {"desired_goal": desired})


class HindsightMemory:
    """As `GymMemory`. It holds each real step against what the functions of `env` say of it.

    Where `env` has no `compute_terminated`, its real steps show whether a goal ends an episode.
    """

    def __init__(
        self, agent: "OffPolicyAgent", envs: Environments | Actors, seed: int, env: gym.Env
    ) -> None:
        self._settings, self._env = agent.settings, env
        # Whether an episode has ended at its goal, and whether one has gone on there.
        self._seen_at_goal = np.zeros(2, bool)
        self.buffer = HindsightReplayBuffer(
            agent.settings.replay_capacity,
            self._reward,
            compute_terminated=self._terminated,
            num_envs=len(envs),
            priority_exponent=agent.settings.priority_exponent,
            check_continuity=False,
            seed=seed,
        )

    def add(self, played: Played) -> None:
        """Stores the steps of a round."""
        failed = played.steps.terminated.copy()
        for t in range(len(failed)):
            step = tf.nest.map_structure(lambda x, t=t: x[t], played.steps)
            achieved, desired = (step.next_observation[key] for key in _GOALS)
            if not np.allclose(self._reward(achieved, desired, {}), step.reward, 1e-4, 1e-6):
                raise RunError(
                    "hindsight needs compute_reward to give the rewards that step gives. A wrapper "
                    "that changes the rewards must change compute_reward too."
                )
            at_goal = self._ends_at(achieved, desired)
            self._seen_at_goal |= [any(at_goal & step.terminated), any(at_goal & ~step.terminated)]
            if self._seen_at_goal.all():
                raise RunError(
                    "hindsight cannot tell which goals end an episode. Give the environment a "
                    "compute_terminated(achieved_goal, desired_goal, info) that agrees with step."
                )
            failed[t] &= ~at_goal
        store(self.buffer, played, failed=failed)

    def sample(self, count: int, **options: TensorLike) -> Transitions:
        """As the buffer's."""
        return self.buffer.sample(count, **options)

    def state(self) -> dict[str, np.ndarray]:
        """For a checkpoint."""
        arrays, metadata = self.buffer.state()
        return arrays | {"metadata": np.array(json.dumps(metadata)), "at_goal": self._seen_at_goal}

    def load_state(self, state: Mapping[str, np.ndarray], episodes_continue: bool) -> None:
        """Takes `state()` back."""
        self._seen_at_goal, metadata = state["at_goal"].copy(), json.loads(state["metadata"].item())
        self.buffer = HindsightReplayBuffer.from_state(
            state, metadata, self._reward, compute_terminated=self._terminated
        )
        if not episodes_continue:
            self.buffer.end_episodes()

    def _reward(self, achieved: Observation, desired: Observation, extras: object) -> np.ndarray:
        reward = np.float32(self._computed("compute_reward", achieved, desired))
        return np.clip(reward, -1, 1) if self._settings.clip_rewards else reward  # type: ignore[return-value]

    def _terminated(
        self, achieved: Observation, desired: Observation, extras: Mapping[str, Observation]
    ) -> np.ndarray:
        ends = self._env.has_wrapper_attr("compute_terminated") or self._seen_at_goal[0]
        return extras["failed"] | (ends and self._ends_at(achieved, desired))

    def _ends_at(self, achieved: Observation, desired: Observation) -> np.ndarray:
        """Whether each step is at its goal, in the sense that may end an episode."""
        if self._env.has_wrapper_attr("compute_terminated"):
            return self._computed("compute_terminated", achieved, desired).astype(bool)
        rewards = [self._computed("compute_reward", x, desired) for x in (achieved, desired)]
        return rewards[0] == rewards[1]

    def _computed(self, name: str, achieved: Observation, desired: Observation) -> np.ndarray:
        """Goal environments promise a batch of rewards, but most take one step for the flags."""
        function, count = self._env.get_wrapper_attr(name), len(tf.nest.flatten(achieved)[0])
        # A function of one step may give one number for each entry, which would pass for a batch.
        if all(count not in x.shape[1:] for x in tf.nest.flatten(achieved)):
            with contextlib.suppress(TypeError, ValueError):
                if (found := np.asarray(function(achieved, desired, {}))).shape == (count,):
                    return found
        rows = (
            tf.nest.map_structure(lambda x, i=i: x[i], (achieved, desired)) for i in range(count)
        )
        return np.reshape([function(*row, {}) for row in rows], count)
