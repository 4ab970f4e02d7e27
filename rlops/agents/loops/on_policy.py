"""The on-policy loop: play a rollout, and learn from it."""

import abc
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops.agents.loops.agent import (
    Agent,
    Loop,
    Metrics,
    SteppingLoop,
    draw_seed,
    require_finite,
    stack_steps,
)
from rlops.agents.loops.environments import Environments, Transition
from rlops.agents.loops.observations import Observation, map_arrays


class Rollout(NamedTuple):
    """`[T, B]` steps, and the log-probability with which each action was chosen."""

    steps: Transition
    log_prob: np.ndarray


class RolloutAgent(Agent):
    """Learns from each rollout, then drops it."""

    @abc.abstractmethod
    def explore(self, observation: Observation, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The actions to take while training, and their log-probabilities."""

    @abc.abstractmethod
    def learn(self, rollout: Rollout, progress: tf.Tensor, rng: np.random.Generator) -> Metrics:
        """Updates the networks from one rollout."""

    def make_loop(self, envs: Environments, rng: np.random.Generator) -> Loop:
        return OnPolicyLoop(self, envs, rng)


class OnPolicyLoop(SteppingLoop):
    """Collects a rollout and hands it to the agent."""

    _agent: RolloutAgent

    def __init__(self, agent: RolloutAgent, envs: Environments, rng: np.random.Generator) -> None:
        super().__init__(agent, envs, rng)
        self._acting = self._turns(agent.explore, lambda: (draw_seed(rng),), self._play)
        self._played: list[Rollout] = []
        self._normalize = agent.compiled(self._normalized, xla=False)

    def advance(self, step: int, progress: float) -> Metrics:
        self._acting.play(self._settings.unroll)
        played, log_probs = zip(*self._played, strict=True)
        self._played.clear()
        steps = stack_steps(list(played))
        # Before learning, so that the networks are fitted to the statistics that they act with.
        self._update_statistics()
        if self._agent.normalization.is_active:
            steps = steps._replace(**self._normalize(steps))
        now = tf.constant(progress, tf.float32)
        metrics = self._learn(Rollout(steps, np.array(log_probs)), now)
        require_finite(metrics)
        return metrics

    def _play(self, action: np.ndarray, log_prob: np.ndarray) -> None:
        self._played.append(Rollout(self._step(action), log_prob))

    def _learn(self, rollout: Rollout, progress: tf.Tensor) -> Metrics:
        return self._agent.learn(rollout, progress, self._rng)

    def _normalized(self, steps: Transition) -> dict[str, Observation]:
        normalization = self._agent.normalization
        fields = {"reward": normalization.rewards(steps.reward)}
        for name in "observation", "next_observation":
            merged = normalization.observations(merge_time(getattr(steps, name)))
            fields[name] = split_time(merged, steps.reward.shape[0])
        return fields


class Remembered(NamedTuple):
    """What a recurrent agent gets as an observation: with it, the `[B, S]` state before it."""

    observation: Observation
    state: tf.Tensor


class RecurrentLoop(OnPolicyLoop):
    """Carries a state from step to step, and zeroes it where an episode ends.

    The agent's `explore` takes a `Remembered`, and returns the next state as a third value. In its
    rollouts, `steps.observation` is a `Remembered` too.
    """

    def __init__(
        self, agent: RolloutAgent, envs: Environments, rng: np.random.Generator, state_size: int
    ) -> None:
        super().__init__(agent, envs, rng)
        self._acting = self._turns(
            lambda observation, state, seed: agent.explore(Remembered(observation, state), seed),
            lambda: (self._state, draw_seed(rng)),
            self._play_and_remember,
        )
        self._state = np.zeros((len(envs), state_size), np.float32)
        self._past_states: list[np.ndarray] = []

    def state(self) -> dict[str, np.ndarray]:
        return {**super().state(), "memory": self._state}

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:
        super().load_state(state, episodes_continue=episodes_continue)
        self._state = state["memory"] if episodes_continue else np.zeros_like(self._state)

    def _play_and_remember(
        self, action: np.ndarray, log_prob: np.ndarray, state: np.ndarray
    ) -> None:
        self._past_states.append(self._state)
        self._play(action, log_prob)
        step = self._played[-1].steps
        self._state = np.where((step.terminated | step.truncated)[:, None], 0, state)

    def _learn(self, rollout: Rollout, progress: tf.Tensor) -> Metrics:
        observation = Remembered(rollout.steps.observation, np.stack(self._past_states))
        self._past_states.clear()
        steps = rollout.steps._replace(observation=observation)
        return super()._learn(rollout._replace(steps=steps), progress)


def merge_time(nest: Observation) -> Observation:
    """`[T, B, ...]` to `[T·B, ...]`, in each array."""
    return map_arrays(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), nest)


def split_time(nest: Observation, length: int) -> Observation:
    """`[T·B, ...]` to `[T, B, ...]`, in each array."""
    return map_arrays(lambda x: tf.reshape(x, [length, -1, *x.shape[1:]]), nest)
