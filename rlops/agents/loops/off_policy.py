"""The off-policy loop: act, store in a replay buffer, learn from samples of it."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.environments.spaces import Observation, map_arrays
from rlops.agents.environments.vector import Environments
from rlops.agents.loops.base import AnyEnvironments, Metrics, NormalizingLoop, Uncounted
from rlops.agents.loops.memories import GymMemory, TensorMemory
from rlops.agents.loops.seeds import Rng, draw_seed
from rlops.agents.loops.updates import scan
from rlops.agents.settings import OffPolicySettings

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
    """Fills a replay buffer with raw steps, and normalises each batch as it is drawn."""

    _agent: "OffPolicyAgent"
    _settings: OffPolicySettings

    def __init__(
        self, agent: "OffPolicyAgent", envs: AnyEnvironments, rng: np.random.Generator
    ) -> None:
        super().__init__(agent, envs, rng, agent.explore)
        self._learn = agent.compiled(self._count_and_update)
        self._only_count = agent.compiled(self._count, xla=False)
        self._metric_names: list[str] = []
        self._refilling = False
        kind = GymMemory if isinstance(envs, Environments) else TensorMemory
        self.memory: GymMemory | TensorMemory = kind(agent, envs, int(rng.integers(2**63)))  # type: ignore[arg-type]

    def advance(self, step: int, progress: float) -> Metrics:
        if self._learns_at(step):
            return super().advance(step, progress)
        if step < self._settings.warmup_steps:
            played = self._collector.play_randomly(self._rng, self._agent.random_actions)
        else:
            played = self._collector.play(self._rng, progress)
        self._collector.raise_faults()
        self.memory.add(played.steps)
        if self._normalizes:
            self._only_count(self._uncounted(played))
        return {}

    def _learns_at(self, step: int) -> bool:
        warmup, buffer = self._settings.warmup_steps, self.memory.buffer
        self._refilling = self._refilling and len(buffer) < min(warmup, buffer.capacity)
        return step >= warmup and not self._refilling

    def _round(self, progress: TensorLike, rng: Rng) -> Metrics:
        settings, played = self._settings, self._collector.play(rng, progress)
        self.memory.add(played.steps)
        # A round's batches are drawn at once and learned in one call, since a call from Python
        # costs about as much as an update of a small network.
        sample = self.memory.sample(
            settings.updates * settings.batch_size,
            discount=settings.discount,
            n_step=settings.n_step,
            importance_exponent=1 - (1 - settings.importance_exponent) * (1 - progress),
        )
        batch = Batch._make(getattr(sample, name) for name in Batch._fields)
        seeds = draw_seed(rng, settings.updates)
        priorities, means = self._learn(self._uncounted(played), batch, progress, seeds)
        metrics = {name: means[i] for i, name in enumerate(self._metric_names)}
        if settings.priority_exponent:
            if not tf.inside_function():  # The buffer's own error would not name the cause.
                self._sound(metrics)
            self.memory.buffer.update_priorities(sample.keys, priorities)
        return metrics

    def _count_and_update(
        self, uncounted: Uncounted | None, batches: Batch, progress: tf.Tensor, seeds: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The new priorities of `[updates·B]` transitions, and the means of the metrics."""
        self._count(uncounted)
        normalization, updates = self._agent.normalization, self._settings.updates
        batches = batches._replace(
            observation=normalization.observations(batches.observation),
            reward=normalization.rewards(batches.reward),
            next_observation=normalization.observations(batches.next_observation),
        )
        batches = map_arrays(lambda x: tf.reshape(x, [updates, -1, *x.shape[1:]]), batches)
        priorities, metrics = scan(
            lambda i: self._agent.update(map_arrays(lambda x: x[i], batches), progress, seeds[i]),
            updates,
        )
        self._metric_names = list(metrics)
        return priorities, tf.convert_to_tensor(list(metrics.values()), tf.float32)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | (self.memory.state() if self._settings.save_replay else {})

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:
        super().load_state(state, episodes_continue=episodes_continue)
        if self._settings.save_replay:
            self.memory.load_state(state, episodes_continue)
        else:
            _log.warning("The checkpoint has no replay buffer, so learning waits for a new one.")
            self._refilling = True
