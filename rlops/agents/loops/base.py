"""What a training loop is, and what the two of rlops share."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from rlops._core.types import TensorLike
from rlops.agents.environments.spaces import Observation, map_arrays, merge_time
from rlops.agents.environments.tensor_vector import TensorEnvironments
from rlops.agents.environments.vector import Environments
from rlops.agents.errors import RunError
from rlops.agents.loops.actors import Actors
from rlops.agents.loops.collecting import Explore, GymCollector, Played, TensorCollector
from rlops.agents.loops.in_graph import RoundsInGraph
from rlops.agents.loops.seeds import Rng
from rlops.agents.networks.normalization import StandardScores
from rlops.agents.networks.variables import walk

if TYPE_CHECKING:
    from rlops.agents.agent import Agent

#: Scalars by name, which go to the logs.
Metrics: TypeAlias = dict[str, tf.Tensor | np.floating]
#: `[T, B]` steps that the statistics have not counted: observations, rewards and discounted sums.
Uncounted: TypeAlias = tuple[Observation, TensorLike, TensorLike]
AnyEnvironments: TypeAlias = Environments | TensorEnvironments | Actors


class Loop(abc.ABC):
    """Alternates between acting and learning."""

    @abc.abstractmethod
    def advance(self, step: int, progress: float) -> Metrics:
        """One round: `unroll` steps in each environment, then learning.

        `step` counts the environment steps so far, and `progress` is their share of the budget.
        """

    def advance_many(self, step: int, stride: int, budget: int, most: int) -> tuple[int, Metrics]:
        """From 1 to `most` rounds of `stride` steps. Gives their count, and the last's metrics."""
        return 1, self.advance(step, step / budget)

    def state(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold beside the agent's variables."""
        return {}

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:  # noqa: B027
        """Takes `state()` back. `episodes_continue` is false if the environments restarted."""


class NormalizingLoop(Loop):
    """Shows the agent scaled observations and rewards, and keeps the statistics for that.

    Its `_round` is written once. On Gymnasium's environments it runs in Python, on NumPy arrays,
    with a call into TensorFlow for each compiled part. On a `TensorEnv` it is traced whole.
    """

    def __init__(
        self,
        agent: "Agent",
        envs: AnyEnvironments | None,
        rng: np.random.Generator,
        explore: Explore,
        state_size: int = 0,
        constants: Sequence[float] = (),
    ) -> None:
        self._agent, self._settings, self._rng = agent, agent.settings, rng
        # The agent's normalisation has one, and so has each network that scales integers.
        found = {id(x): x for _, x in walk(vars(agent), "", set()) if isinstance(x, StandardScores)}
        space = agent.normalization.observations.space
        self._scores = [x for x in found.values() if x.is_active and x.space == space]
        self._normalizes = bool(self._scores) or agent.settings.normalize_rewards
        self._collector: GymCollector | TensorCollector | Actors
        self._in_graph: RoundsInGraph | None = None
        state = [np.zeros((agent.settings.num_envs, state_size), np.float32)] if state_size else []
        self._explore = lambda x, *rest: explore(agent.normalization.observations(x), *rest)
        self._explore_arguments = *constants, *state, np.zeros(2, np.int32)
        if isinstance(envs, Environments):
            self._collector = GymCollector(agent, envs, self._explore, state_size)
        if isinstance(envs, Actors):
            self._collector = envs
            envs.attach(agent, self.explore_graph(envs.observation))
        if not isinstance(envs, TensorEnvironments):
            return
        self._collector = TensorCollector(agent, envs, self._explore, state_size)
        key = int(rng.integers(2**31))
        if agent.strategy.num_replicas_in_sync == 1 and not tf.config.functions_run_eagerly():
            self._in_graph = RoundsInGraph(agent, self._round, key, envs.most_rounds)

    def explore_graph(self, observation: Observation) -> tf.Graph:
        """What acting on such a batch does. Tracing it makes any variables that are lacking."""
        given = tf.nest.map_structure(tf.constant, (observation, *self._explore_arguments))
        return tf.function(self._explore, autograph=False).get_concrete_function(*given).graph

    @abc.abstractmethod
    def _round(self, progress: TensorLike, rng: Rng) -> Metrics:
        """Plays and learns."""

    def advance(self, step: int, progress: float) -> Metrics:
        return self._sound(self._round(progress, self._rng))

    def advance_many(self, step: int, stride: int, budget: int, most: int) -> tuple[int, Metrics]:
        if self._in_graph is None or not self._learns_at(step):
            return super().advance_many(step, stride, budget, most)
        done, metrics = self._in_graph.run(step, stride, budget, most)
        return done, self._sound(metrics)

    def state(self) -> dict[str, np.ndarray]:
        return self._collector.state()

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:
        if episodes_continue:
            self._collector.load_state(state)

    def _learns_at(self, step: int) -> bool:
        return True

    def _sound(self, metrics: Metrics) -> Metrics:
        self._collector.raise_faults()
        require_finite(metrics)
        return metrics

    def _uncounted(self, played: Played) -> Uncounted | None:
        """What `_count` needs of a round; None if nothing is normalised."""
        observation = played.steps.observation if self._scores else ()
        return (observation, played.steps.reward, played.sums) if self._normalizes else None

    def _count(self, steps: Uncounted | None) -> None:
        """In a graph: adds the `steps` of all the workers to the statistics."""
        if steps is None:
            return
        strategy, steps = self._agent.strategy, merge_time(steps)
        if strategy.num_replicas_in_sync > 1:
            steps = map_arrays(lambda x: strategy.gather(strategy.run(tf.identity, (x,)), 0), steps)
        for scores in self._scores:
            scores.update(steps[0])
        self._agent.normalization.count_rewards(*steps[1:])


def require_finite(values: Mapping[str, ArrayLike]) -> None:
    """Ends the run at the first NaN or infinity, before it can reach a checkpoint."""
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise RunError(
                f"Training diverged: {name} is not finite. Lower learning_rate. With xla=false, a "
                "bad value that a loss is given gets an error of its own."
            )
