"""What a training loop is, and what the two of rlops share: acting, and the statistics."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from rlops.agents._xla.acting import ActingLoop
from rlops._core.interop.graphs import writes_variables
from rlops.agents.environments.spaces import Observation, map_arrays
from rlops.agents.environments.vector import Environments, Transition
from rlops.agents.errors import RunError
from rlops.agents.networks.normalization import StandardScores
from rlops.agents.networks.variables import walk

if TYPE_CHECKING:
    from rlops.agents.agent import Agent

#: Scalars by name, which go to the logs.
Metrics: TypeAlias = dict[str, tf.Tensor | np.floating]
#: Steps that the statistics have not counted: observations, rewards and discounted sums of those.
Uncounted: TypeAlias = tuple[Observation, np.ndarray, np.ndarray]


class Loop(abc.ABC):
    """Alternates between acting and learning."""

    @abc.abstractmethod
    def advance(self, step: int, progress: float) -> Metrics:
        """One round: `unroll` steps in each environment, then learning.

        `step` counts the environment steps so far, and `progress` is their share of the budget.
        """

    def state(self) -> dict[str, np.ndarray]:
        """What a checkpoint must hold beside the agent's variables."""
        return {}

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:  # noqa: B027
        """Takes `state()` back. `episodes_continue` is false if the environments restarted."""


class NormalizingLoop(Loop):
    """Shows the agent scaled observations and rewards, and keeps the statistics for that."""

    def __init__(self, agent: "Agent", envs: Environments, rng: np.random.Generator) -> None:
        self._agent, self._settings, self._envs, self._rng = agent, agent.settings, envs, rng
        # The agent's normalisation has one, and so has each network that scales integers.
        found = {id(x): x for _, x in walk(vars(agent), "", set()) if isinstance(x, StandardScores)}
        space = agent.normalization.observations.space
        self._scores = [x for x in found.values() if x.is_active and x.space == space]
        self._normalizes = bool(self._scores) or agent.settings.normalize_rewards
        self._running_returns = np.zeros(len(envs))
        self._uncounted: list[Uncounted] = []

    def state(self) -> dict[str, np.ndarray]:
        return {"running_returns": self._running_returns}

    def load_state(self, state: Mapping[str, np.ndarray], *, episodes_continue: bool) -> None:
        if self._settings.normalize_rewards and episodes_continue:
            self._running_returns = state["running_returns"]

    def _acting_loop(
        self,
        explore: Callable[..., object],
        other_arguments: Callable[[], tuple[np.ndarray, ...]],
        respond: Callable[..., None],
    ) -> ActingLoop:
        """Its `explore` gets the newest observation, normalised, and the other arguments."""
        agent = self._agent

        def may_loop(graph: tf.Graph) -> bool:
            # A variable that is in no module may be a knob that the environment turns at each step.
            loose = walk(vars(agent), "", set(), lambda x, _: not hasattr(type(x), "variables"))
            knobs = {id(x) for _, x in loose}
            return not writes_variables(graph) and knobs.isdisjoint(map(id, graph.variables))

        return ActingLoop(
            lambda x, *rest: explore(agent.normalization.observations(x), *rest),
            lambda: (self._envs.observation, *other_arguments()),
            respond,
            agent._may_use_xla,
            agent._inspect,
            may_loop,
        )

    def _step(self, action: np.ndarray) -> Transition:
        step = self._envs.step(action)
        if self._settings.clip_rewards:
            step = step._replace(reward=np.clip(step.reward, -1, 1))
        if self._normalizes:
            sums = self._settings.discount * self._running_returns + step.reward
            self._running_returns = sums * ~(step.terminated | step.truncated)
            self._uncounted.append((step.observation if self._scores else (), step.reward, sums))
        return step

    def _take_uncounted(self) -> Uncounted | None:
        """The steps since the last call, joined; None if nothing is normalised."""
        steps, self._uncounted = self._uncounted, []
        if not steps:
            return None
        observations, rewards, sums = zip(*steps, strict=True)
        observation = map_arrays(lambda *parts: np.concatenate(parts), *observations)
        return observation, np.concatenate(rewards), np.concatenate(sums)

    def _count(self, steps: Uncounted | None) -> None:
        """In a graph: adds the `steps` of all the workers to the statistics."""
        if steps is None:
            return
        strategy = self._agent.strategy
        if strategy.num_replicas_in_sync > 1:
            steps = map_arrays(lambda x: strategy.gather(strategy.run(tf.identity, (x,)), 0), steps)
        for scores in self._scores:
            scores.update(steps[0])
        self._agent.normalization.count_rewards(*steps[1:])


def draw_seed(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Seeds for TensorFlow's stateless random ops, so that `rng` is a run's only randomness."""
    if math.prod(shape) == 1:  # The same numbers; `size` alone takes as long as an easy step.
        return np.array([rng.integers(2**31), rng.integers(2**31)], np.int32, ndmin=len(shape) + 1)
    return rng.integers(2**31, size=(*shape, 2), dtype=np.int32)


def require_finite(values: Mapping[str, ArrayLike]) -> None:
    """Ends the run at the first NaN or infinity, before it can reach a checkpoint."""
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise RunError(
                f"Training diverged: {name} is not finite. Lower learning_rate. With xla=false, a "
                "bad value that a loss is given gets an error of its own."
            )
