"""A run's policy in one environment, to judge it."""

import contextlib
import functools
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from rlops.agents.agent import Agent, AgentPolicy
from rlops.agents.data import Layout
from rlops.agents.environments.evaluation import Evaluation, GraphEvaluator, evaluate
from rlops.agents.environments.make import EnvMaker
from rlops.agents.environments.spaces import Observation, describe_spaces, split_mask
from rlops.agents.environments.tensor_view import tensor_view
from rlops.agents.environments.vector import open_envs
from rlops.agents.environments.wrappers import GlobalGenerators
from rlops.agents.errors import RunError
from rlops.agents.loops.seeds import draw_seed


class Player:
    """It refuses an environment that fails `require_spaces` with `wanted` and `layout`."""

    def __init__(self, agent: Agent, make: EnvMaker, wanted: str, layout: Layout | None) -> None:
        self._agent, self.make = agent, make
        with GlobalGenerators().lent(0), make() as env:
            require_spaces(env, make.name, wanted, layout)
            self._view = tensor_view(env, agent.settings)
        self._compiled: dict[bool, Callable] = {}

    def play(
        self, policy: AgentPolicy, episodes: int, rng: np.random.Generator, max_steps: int | None
    ) -> Evaluation:
        """As `evaluate`, on episodes that follow from `rng`."""
        if policy.samples not in self._compiled:
            self._compiled[policy.samples] = self._compile(policy)
        compiled = self._compiled[policy.samples]
        if self._view:
            return compiled(episodes, rng, max_steps)
        count = min(self._agent.settings.num_envs, episodes)
        seeds = rng.integers(2**31, size=episodes).tolist()
        state: list[np.ndarray] = []

        def act(observation: Observation, is_first: np.ndarray) -> np.ndarray:
            action, *state[:] = compiled(observation, is_first, draw_seed(rng), *state)
            return action

        with contextlib.closing(open_envs(self.make, count, *seeds[:2])) as envs:
            state += tf.nest.map_structure(np.asarray, initial_state(policy, len(envs.arrays[0])))
            return evaluate(act, envs, seeds, max_steps)

    def _compile(self, policy: AgentPolicy) -> Callable:
        act = functools.partial(_actions, policy)
        if self._view is None:
            return self._agent.compiled(act)
        self._agent._allow(self._view.variables)
        first_state = functools.partial(initial_state, policy)
        return GraphEvaluator(act, first_state, self._view, self._agent.compiled)


def require_spaces(env: gym.Env, name: str, wanted: str, layout: Layout | None) -> None:
    """Raises unless `env` has the `wanted` spaces. Its actions need only hold a `layout`'s."""
    actions, logged = env.action_space, layout.action_space if layout else None
    if isinstance(logged, Box) and isinstance(actions, Box) and logged.shape == actions.shape:
        # A log's numbers are rounded, and what is a little outside gets clipped.
        slack = np.nan_to_num(0.01 * (logged.high - logged.low), posinf=0) + 1e-6
        if ((logged.low + slack >= actions.low) & (logged.high - slack <= actions.high)).all():
            actions = logged
    own, held = (describe_spaces(env.observation_space, x) for x in (env.action_space, actions))
    if wanted not in (own, held):
        raise RunError(f"The run has {wanted}. {name} has {own}.")


def initial_state(policy: AgentPolicy, count: int) -> list[tf.Tensor]:
    """The arguments that `act` takes after the observations: a state, or none."""
    return [policy.initial_state(count)] if hasattr(policy, "initial_state") else []


def _actions(
    policy: AgentPolicy,
    observation: Observation,
    is_first: tf.Tensor,
    seed: tf.Tensor,
    *state: tf.Tensor,
) -> tuple[tf.Tensor, ...]:
    def restarted(initial: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reshape(is_first, [-1] + [1] * (x.shape.rank - 1)), initial, x)

    state = tf.nest.map_structure(restarted, tuple(initial_state(policy, is_first.shape[0])), state)
    observation, legal = split_mask(observation)
    options = {} if legal is None else {"legal_actions_mask": legal}
    options |= {"seed": seed} if policy.samples else {}
    output = policy.act(observation, *state, **options)
    return output.action, *output[2:]
