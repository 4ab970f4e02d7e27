"""The off-policy loop: act, store in a replay buffer, learn from samples of it."""

import logging
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.environments.spaces import Observation, map_arrays, split_time
from rlops.agents.environments.vector import Environments
from rlops.agents.loops.actors import Actors
from rlops.agents.loops.base import (
    AnyEnvironments,
    Metrics,
    NormalizingLoop,
    Uncounted,
    require_finite,
)
from rlops.agents.loops.collecting import Played
from rlops.agents.loops.hindsight import HindsightMemory, with_reached_goals
from rlops.agents.loops.logged import LoggedMemory
from rlops.agents.loops.memories import GymMemory, TensorMemory
from rlops.agents.loops.seeds import Rng, draw_seed
from rlops.agents.loops.updates import scan
from rlops.agents.settings import OffPolicySettings
from rlops.replay import Transitions

if TYPE_CHECKING:
    from rlops.agents.agent import OffPolicyAgent

_log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """`[B]` transitions. Their targets are `reward + discount·V(next_observation)`."""

    observation: Observation
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Observation
    weights: tf.Tensor


class OffPolicyLoop(NormalizingLoop):
    """Fills a replay buffer with raw steps, and normalises each batch as it is drawn.

    Args:
      agent: learns.
      envs: None to learn from `data` alone. A step is then an update.
      rng: the run's.
      data: logged steps, which are learned first and then make up a share of each batch.
      goals: for hindsight, an environment whose `compute_reward` it may call.
      is_trained: whether the agent and its statistics come from another run.
    """

    _agent: "OffPolicyAgent"
    _settings: OffPolicySettings

    def __init__(
        self,
        agent: "OffPolicyAgent",
        envs: AnyEnvironments | None,
        rng: np.random.Generator,
        *,
        data: LoggedMemory | None = None,
        goals: gym.Env | None = None,
        is_trained: bool = False,
    ) -> None:
        super().__init__(agent, envs, rng, agent.explore, constants=[0.0])
        self._learn = agent.compiled(self._count_and_update)
        self._only_count = agent.compiled(self._count, xla=False)
        self._metric_names: list[str] = []
        self._data, self._is_online, self._is_trained = data, envs is not None, is_trained
        self._refilling, seed = False, int(rng.integers(2**63))
        self.memory: GymMemory | HindsightMemory | TensorMemory
        if isinstance(envs, Environments | Actors):
            self.memory = (
                HindsightMemory(agent, envs, seed, goals) if goals else GymMemory(agent, envs, seed)
            )
        elif envs is not None:
            self.memory = TensorMemory(agent, envs, seed)

    def advance(self, step: int, progress: float) -> Metrics:
        if self._data and step == 0:
            self._start_on(self._data)
        if self._data and not self._is_online:
            return self._round_on(self._data, progress)
        if self._learns_at(step):
            return super().advance(step, progress)
        if step < self._settings.warmup_steps and not (self._data or self._is_trained):
            played = self._collector.play_randomly(self._rng, self._agent.random_actions)
        else:
            played = self._collector.play(self._rng, progress)
        self._collector.raise_faults()
        self.memory.add(played)
        if self._normalizes:
            self._only_count(self._uncounted(played))
        return {}

    def _learns_at(self, step: int) -> bool:
        warmup, buffer = self._settings.warmup_steps, self.memory.buffer
        if self._refilling:
            after_this_round = len(buffer) + self._settings.unroll * self._settings.num_envs
            self._refilling = after_this_round < min(warmup, buffer.capacity)
        return step >= warmup and not self._refilling

    def _round(self, progress: TensorLike, rng: Rng) -> Metrics:
        settings, played = self._settings, self._collector.play(rng, progress)
        self.memory.add(played)
        logged = round(settings.data_share * settings.batch_size) if self._data else 0
        # A round's batches are drawn at once and learned in one call, since a call from Python
        # costs about as much as an update of a small network.
        samples = (
            [self._data.sample(settings.updates * logged, self._rng)]
            if self._data and logged
            else []
        )
        if own := settings.updates * (settings.batch_size - logged):
            beta = 1 - (1 - settings.importance_exponent) * (1 - progress)
            samples.append(
                self.memory.sample(
                    own,
                    discount=settings.discount,
                    n_step=settings.n_step,
                    importance_exponent=beta,
                )
            )
        priorities, metrics = self._update(self._uncounted(played), samples, progress, rng)
        if settings.priority_exponent and own:
            self.memory.buffer.update_priorities(samples[-1].keys, priorities)
        return metrics

    def _uncounted(self, played: Played) -> Uncounted | None:
        if isinstance(self.memory, HindsightMemory):
            played = played._replace(steps=with_reached_goals(played.steps, self._rng))
        return super()._uncounted(played)

    def _start_on(self, data: LoggedMemory) -> None:
        if self._normalizes and not self._is_trained:
            for steps in data.uncounted():
                self._only_count(steps)
        if self._is_online:
            for _ in range(math.ceil(self._settings.offline_updates / self._settings.updates)):
                self._round_on(data, 0.0)

    def _round_on(self, data: LoggedMemory, progress: float) -> Metrics:
        sample = data.sample(self._settings.updates * self._settings.batch_size, self._rng)
        return self._update(None, [sample], progress, self._rng)[1]

    def _update(
        self,
        uncounted: Uncounted | None,
        samples: list[Transitions],
        progress: TensorLike,
        rng: Rng,
    ) -> tuple[TensorLike, Metrics]:
        """Gives each batch its part of each of `samples`. The priorities are those of the last."""
        batches = [
            Batch._make(getattr(sample, name) for name in Batch._fields) for sample in samples
        ]
        seeds = draw_seed(rng, self._settings.updates)
        priorities, means = self._learn(uncounted, batches, progress, seeds)
        metrics = {name: means[i] for i, name in enumerate(self._metric_names)}
        if not (tf.inside_function() or np.isfinite(means).all()):
            require_finite(metrics)  # Now, since the buffer's own error would not name the cause.
        return priorities, metrics

    def _count_and_update(
        self, uncounted: Uncounted | None, parts: list[Batch], progress: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        self._count(uncounted)
        normalization, updates = self._agent.normalization, self._settings.updates

        def by_update(part: Batch) -> Batch:
            part = part._replace(
                observation=normalization.observations(part.observation),
                reward=normalization.rewards(part.reward),
                next_observation=normalization.observations(part.next_observation),
            )
            return split_time(part, updates)

        def joined(*arrays: tf.Tensor) -> tf.Tensor:
            return tf.concat([tf.cast(x, arrays[0].dtype) for x in arrays], 1)

        batches = map_arrays(joined, *map(by_update, parts))
        priorities, metrics = scan(
            lambda i: self._agent.update(map_arrays(lambda x: x[i], batches), progress, seeds[i]),
            updates,
        )
        self._metric_names = list(metrics)
        if len(parts) > 1:
            count = parts[-1].reward.shape[0] // updates
            priorities = tf.reshape(tf.reshape(priorities, [updates, -1])[:, -count:], [-1])
        return priorities, tf.convert_to_tensor(list(metrics.values()), tf.float32)

    def state(self) -> dict[str, np.ndarray]:
        if not self._is_online:
            return {}
        return super().state() | (self.memory.state() if self._settings.save_replay else {})

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:
        if not self._is_online:
            return
        super().load_state(state, episodes_continue=episodes_continue)
        if self._settings.save_replay:
            self.memory.load_state(state, episodes_continue)
        else:
            _log.warning("The checkpoint has no replay buffer, so learning waits for a new one.")
            self._refilling = True
