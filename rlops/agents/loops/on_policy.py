"""The on-policy loop: play a rollout, and learn from it."""

import logging
import pickle
import random
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.types import TensorLike
from rlops.agents.environments import spaces
from rlops.agents.environments.spaces import Observation, merge_time
from rlops.agents.environments.vector import Transition
from rlops.agents.loops.base import AnyEnvironments, Metrics, NormalizingLoop, Uncounted
from rlops.agents.loops.in_graph import RoundsInGraph
from rlops.agents.loops.seeds import Rng
from rlops.agents.networks.torsos import UsersTorso
from rlops.agents.networks.variables import walk

if TYPE_CHECKING:
    from rlops.agents.agent import OnPolicyAgent

_log = logging.getLogger(__name__)


class Rollout(NamedTuple):
    """`[T, B]` steps, and the log-probability with which each action was chosen."""

    steps: Transition
    log_prob: TensorLike


class RecurrentObservation(NamedTuple):
    """What a recurrent agent gets as an observation: with it, the `[B, S]` state before it."""

    observation: Observation
    state: tf.Tensor


class OnPolicyLoop(NormalizingLoop):
    """Collects a rollout and hands it to the agent. It carries a recurrent agent's state."""

    _agent: "OnPolicyAgent"

    def __init__(
        self, agent: "OnPolicyAgent", envs: AnyEnvironments, rng: np.random.Generator
    ) -> None:
        def explore(observation: Observation, *rest: tf.Tensor) -> tuple[tf.Tensor, ...]:
            *state, seed = rest
            return agent.explore(
                RecurrentObservation(observation, *state) if state else observation, seed
            )

        super().__init__(agent, envs, rng, explore, agent.recurrent_state_size)
        self._normalize = agent.compiled(self._count_and_scale, xla=False)
        parts = walk(getattr(agent, "actor", None), "", set())
        self._torsos = list({id(x): x for _, x in parts if isinstance(x, UsersTorso)}.values())
        self._learn_batch_statistics = agent.compiled(self._run_torsos, xla=False)
        if self._in_graph and (reason := _why_learn_needs_python(agent, self._in_graph)):
            _log.warning(
                "%s learns in Python between its rollouts: %s", type(agent).__name__, reason
            )
            self._in_graph = None

    def _round(self, progress: TensorLike, rng: Rng) -> Metrics:
        steps, (log_prob, *state), *_ = played = self._collector.play_rollout(rng)
        if self._normalizes:
            steps = steps._replace(**self._normalize(self._uncounted(played), steps))
        observation = steps.observation
        if state:
            steps = steps._replace(observation=RecurrentObservation(observation, *state))
        metrics = self._agent.learn(Rollout(steps, log_prob), tf.cast(progress, tf.float32), rng)
        if any(not v.trainable for torso in self._torsos for v in torso.weights):
            self._learn_batch_statistics(observation)
        return metrics

    def _count_and_scale(self, uncounted: Uncounted, steps: Transition) -> dict[str, tf.Tensor]:
        # First, so that the networks are fitted to the statistics that they will act with.
        self._count(uncounted)
        normalization = self._agent.normalization
        fields = {"reward": normalization.rewards(steps.reward)}
        for name in "observation", "next_observation":
            merged = normalization.observations(merge_time(getattr(steps, name)))
            fields[name] = spaces.split_time(merged, steps.reward.shape[0])
        return fields

    def _run_torsos(self, observation: Observation) -> list[tf.Tensor]:
        """The actor's batch normalisation learns between rollouts, so no ratio is touched by it."""
        batch = spaces.split_mask(merge_time(observation))[0]
        return [torso(batch, training=True)[0] for torso in self._torsos]


def _why_learn_needs_python(agent: "OnPolicyAgent", in_graph: RoundsInGraph) -> str | None:
    """A user's `learn` may use NumPy, and in a graph its Python would run only once."""
    if type(agent).__module__.startswith("rlops."):
        return None
    if agent.unsaved and not type(agent).learn.__module__.startswith("rlops."):
        return "its unsaved attributes may change in learn."
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    try:
        tf.function(in_graph.rounds, autograph=False).get_concrete_function(tf.zeros([4], tf.int64))
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        return f"it cannot be traced. {' '.join(str(error).split())[:200]}"
    is_same = before == pickle.dumps((np.random.get_state(), random.getstate()))
    return None if is_same else "it draws from a global generator."
