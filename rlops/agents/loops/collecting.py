"""Plays one round with an agent: in Gymnasium's environments, or in a graph on a `TensorEnv`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from rlops._core.interop.graphs import writes_variables
from rlops._core.types import TensorLike
from rlops.agents._xla.acting import ActingLoop
from rlops.agents.environments.spaces import choice_sizes, map_arrays, split_mask
from rlops.agents.environments.tensor_vector import TensorEnvironments
from rlops.agents.environments.vector import Environments, Transition
from rlops.agents.loops.seeds import Rng, draw_seed
from rlops.agents.networks.variables import walk
from rlops.envs import Carry
from rlops.envs.base import Nest

if TYPE_CHECKING:
    from rlops.agents.agent import Agent

#: From an observation, the round's constants, any recurrent state and a seed, to the action,
#: anything else to record, and any next state.
Explore: TypeAlias = Callable[..., tf.Tensor | tuple[tf.Tensor, ...]]
#: From a count and a generator to that many actions.
DrawActions: TypeAlias = Callable[[int, np.random.Generator], np.ndarray]


class Played(NamedTuple):
    """One round. Each array is `[T, B, ...]`.

    Attributes:
      steps: with raw observations, and rewards that are at most clipped.
      records: what `explore` gave beside the action, and then any state that it was given.
      sums: the discounted sum of each episode's rewards so far, for their scale.
      is_real: false for a step that a vector spent on a reset; None where there is no such step.
      lanes: from one of several actors, the numbers of its environments among all of theirs.
      is_new: whether that actor has just taken over, so that earlier steps there lead nowhere.
    """

    steps: Transition
    records: tuple[TensorLike, ...]
    sums: TensorLike
    is_real: np.ndarray | None = None
    lanes: range | None = None
    is_new: bool | None = None


class GymCollector:
    """Steps `Environments` from Python, and gives NumPy arrays."""

    def __init__(
        self, agent: "Agent", envs: Environments, explore: Explore, state_size: int = 0
    ) -> None:
        self._settings, self._envs = agent.settings, envs
        self._sums = np.zeros(len(envs))
        self._state = [np.zeros((len(envs), state_size), np.float32)] if state_size else []
        self._rows: list[Played] = []

        def may_loop(graph: tf.Graph) -> bool:
            # A variable that is in no module may be a knob that the environment turns at each step.
            loose = walk(vars(agent), "", set(), lambda x, _: not hasattr(type(x), "variables"))
            knobs = {id(x) for _, x in loose}
            return not writes_variables(graph) and knobs.isdisjoint(map(id, graph.variables))

        self._acting = ActingLoop(
            explore,
            lambda: (envs.observation, *self._constants, *self._state, draw_seed(self._rng)),
            self._step,
            agent._may_use_xla,
            agent._inspect,
            may_loop,
            # With one step a round, no environment runs while XLA holds a variable.
            copies=agent.settings.unroll > 1 and not envs.is_stock,
        )

    def play(self, rng: Rng, *constants: TensorLike) -> Played:
        """`unroll` steps by `explore`."""
        self._rng, self._constants = rng, [np.array(x, np.float32) for x in constants]
        self._acting.play(self._settings.unroll)
        return self._stacked()

    def play_rollout(self, rng: Rng) -> Played:
        """`unroll` real steps of each copy. Where a vector needs more, the others' are dropped."""
        played, length = self.play(rng), self._settings.unroll
        while played.is_real is not None and (lacking := length - played.is_real.sum(0).min()) > 0:
            self._acting.play(lacking)
            pair = played[:4], self._stacked()[:4]
            played = Played(*tf.nest.map_structure(lambda *x: np.concatenate(x), *pair))
        if played.is_real is None:
            return played
        rows = np.argsort(~played.is_real, axis=0, kind="stable")[:length]
        columns = np.arange(len(self._envs))
        return Played(*tf.nest.map_structure(lambda x: x[rows, columns], played[:3]))

    def play_randomly(self, rng: np.random.Generator, draw: DrawActions) -> Played:
        """`unroll` steps by `draw`, or where there are masks by any legal action."""
        for _ in range(self._settings.unroll):
            if (legal := split_mask(self._envs.observation)[1]) is None:
                self._step(draw(len(self._envs), rng))
            else:
                self._step(np.where(legal, rng.random(legal.shape), -1).argmax(1).astype(np.int32))
        return self._stacked()

    def raise_faults(self) -> None:
        """Its environments raise at the very step."""

    def state(self) -> dict[str, np.ndarray]:
        """What a checkpoint needs for the unfinished episodes."""
        return {"running_returns": self._sums} | ({"memory": self._state[0]} if self._state else {})

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes `state()` back."""
        if self._settings.normalize_rewards:
            self._sums = state["running_returns"]
        self._state = [state["memory"] for _ in self._state]

    def _step(self, action: np.ndarray, *records: np.ndarray) -> None:
        idle, step, sums = self._envs.idle, self._envs.step(action), self._sums
        if self._settings.clip_rewards:
            step = step._replace(reward=np.clip(step.reward, -1, 1))
        if self._settings.normalize_rewards:
            sums = self._settings.discount * sums + step.reward
            self._sums = sums * ~(step.terminated | step.truncated)
        if self._state:
            restarts = step.terminated | step.truncated | (False if idle is None else idle)
            after = np.where(restarts[:, None], 0, records[-1])
            records, self._state = (*records[:-1], *self._state), [after]
        self._rows.append(Played(step, records, sums, None if idle is None else ~idle))

    def _stacked(self) -> Played:
        def stack(rows: tuple[tuple[TensorLike, ...], ...]) -> list[TensorLike]:
            return [map_arrays(lambda *x: np.array(x), *x) for x in zip(*rows, strict=True)]

        (steps, records, sums, is_real, *_), self._rows = zip(*self._rows, strict=True), []
        flags = None if is_real[0] is None else np.array(is_real)
        return Played(Transition._make(stack(steps)), tuple(stack(records)), np.array(sums), flags)


class TensorCollector:
    """The same methods on `TensorEnvironments`. Inside a graph, `play` is a part of that graph."""

    def __init__(
        self, agent: "Agent", envs: TensorEnvironments, explore: Explore, state_size: int = 0
    ) -> None:
        self._agent, self._envs, self._explore = agent, envs, explore
        self._state = [tf.Variable(tf.zeros([len(envs), state_size]))] if state_size else []
        agent._allow([*envs.variables, *self._state])
        self._play = agent.compiled(self._play_by_explore)
        self._play_drawn = agent.compiled(self._play_by_table, xla=False)
        self.raise_faults = envs.view.raise_faults

    def play(self, rng: Rng, *constants: TensorLike) -> Played:
        """As in `GymCollector`."""
        return self._play(draw_seed(rng), *constants)

    play_rollout = play

    def play_randomly(self, rng: np.random.Generator, draw: DrawActions) -> Played:
        """As in `GymCollector`."""
        length, count = self._agent.settings.unroll, len(self._envs)
        if self._envs.view.has_masks:
            table = rng.random((length, count, sum(choice_sizes(self._envs.action_space))))
        else:
            table = np.array([draw(count, rng) for _ in range(length)])
        return self._play_drawn(draw_seed(rng), table)

    def state(self) -> dict[str, np.ndarray]:
        """As in `GymCollector`."""
        return {"memory": self._state[0].numpy()} if self._state else {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """As in `GymCollector`."""
        for variable in self._state:
            variable.assign(state["memory"])

    def _play_by_explore(self, seed: tf.Tensor, *constants: tf.Tensor) -> Played:
        def act(carry: Carry, state: list[tf.Tensor], seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
            state = [tf.where(carry.time[:, None] > 0, x, 0.0) for x in state]
            explored = self._explore(carry.observation, *constants, *state, seed)
            action, *results = tf.nest.flatten(explored)
            count = len(results) - len(state)
            return action, results[count:], (*results[:count], *state)

        first = [tf.identity(variable) for variable in self._state]
        steps, records, last, sums = self._envs.play(act, first, seed)
        for variable, x in zip(self._state, last, strict=True):
            variable.assign(x)
        return Played(steps, records, sums)

    def _play_by_table(self, seed: tf.Tensor, table: tf.Tensor) -> Played:
        def act(carry: Carry, t: tf.Tensor, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
            action, legal = table[t], split_mask(carry.observation)[1]
            if legal is not None:
                action = tf.argmax(tf.where(legal, action, -tf.ones_like(action)), 1, tf.int32)
            return action, t + 1, ()

        steps, records, _, sums = self._envs.play(act, tf.constant(0), seed)
        return Played(steps, records, sums)
