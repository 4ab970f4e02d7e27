"""A trained agent with its configuration and history, fresh from training or from a checkpoint."""

import contextlib
import functools
import inspect
import logging
import random
from collections.abc import Callable, Iterator
from typing import TypedDict

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from rlops._core.storage import PathLike
from rlops.agents.errors import RunError
from rlops.agents.loops import boundary, environments
from rlops.agents.loops.agent import Agent, AgentPolicy
from rlops.agents.loops.hyperparameters import NetworkFactory, Settings, built_in
from rlops.agents.loops.observations import (
    Observation,
    observation_spec,
    split_mask,
    zero_observations,
)
from rlops.agents.loops.saved_state import variables_of
from rlops.agents.policies.base import Policy, adapted
from rlops.agents.runs.checkpoints import Checkpoint, Row, RunDirectory
from rlops.agents.runs.config import RunConfig, agent_class
from rlops.agents.runs.parts import (
    AgentLike,
    EnvLike,
    NetworkLike,
    check_match,
    renamed_to,
    resolve,
)
from rlops.agents.runs.rehearsal import rehearse

_log = logging.getLogger(__name__)


class BestResult(TypedDict):
    """The policy of the best evaluation, on the same fresh episodes as the last one."""

    step: int
    mean_return: float
    returns: list[float]


class Result(TypedDict):
    """What `result.json` holds."""

    version: int
    step: int
    seconds: float
    mean_return: float
    returns: list[float]
    best: BestResult
    backend: str
    native_ops: list[str]
    config: dict[str, object]


class Run:
    """An agent and how it was trained. `train` and `load_run` return one.

    `agent`, `env` and `network` are the run's own parts, if it has any, as in `train`.

    Attributes:
      config: the run's `RunConfig`.
      step: environment steps learned from.
      history: a dictionary for each evaluation so far, the rows of `progress.csv`.
      episodes: the step and the return of each training episode. The step is its round's last.
      result: what `result.json` holds, on a run that `train` returned; else None.
    """

    def __init__(
        self,
        config: RunConfig,
        *,
        agent: AgentLike | None = None,
        env: EnvLike | None = None,
        network: NetworkLike | None = None,
    ) -> None:
        self._parts = resolve(agent, env, network)
        check_match(self._parts, config)
        self.config = renamed_to(self._parts, config)
        self.step = 0
        self.history: list[Row] = []
        self.episodes: list[tuple[int, float]] = []
        self.result: Result | None = None
        given = self._parts.agent
        kind = given if isinstance(given, type) else agent_class(config.agent)
        self._settings = kind.settings_class.from_overrides(config.settings)
        with contextlib.closing(self.make_env()) as made:
            spaces, raw_actions = environments.spaces_of(made), boundary.raw_action_space(made)
        has_own_networks = bool({"agent", "network"} & set(config.own_parts))
        with _seeded_globally(config.seed) if has_own_networks else contextlib.nullcontext():
            self.agent = _new_agent(kind, spaces, self._settings, self._parts.network, config.seed)
            normalizer = self.agent.normalization.observations
            self._policy = adapted(
                self.agent.policy,
                observation_spec(spaces[0]),
                normalizer if self._settings.normalize_observations else None,
            )
            self._policy.action_space = raw_actions
            if "agent" in config.own_parts:  # A model may make its variables at its first call.
                self._greedy(zero_observations(spaces[0], 1), self._initial_state(1))
        self._act = self.agent.compiled(self._greedy, xla=False)

    @property
    def policy(self) -> AgentPolicy:
        """The greedy policy, with `act` and `export`. It normalises observations itself."""
        return self._policy

    @property
    def discount(self) -> float:
        """The γ of the policy's values."""
        return self.agent.settings.discount

    @property
    def reward_scale(self) -> float:
        """The policy's values times this are in the rewards' units; 1 unless normalised."""
        return float(self.agent.normalization.reward_scale())

    def make_env(self, *, render_mode: str | None = None) -> gym.Env:
        """A new environment, with the observations and actions that the policy has.

        With `action_masks`, each `info["action_mask"]` is the mask that the policy takes. An
        environment given as a function gets `render_mode` only if it has such a parameter.
        """
        source, options = self._parts.env or self.config.env, self.config.env_options
        if render_mode and (
            isinstance(source, str) or "render_mode" in inspect.signature(source).parameters
        ):
            options = options | {"render_mode": render_mode}
        return boundary.make_env(source, options, self._settings)

    def env_maker(self) -> Callable[[], gym.Env]:
        """`make_env` without the run, so that it can be sent to another process."""
        source = self._parts.env or self.config.env
        return functools.partial(boundary.make_env, source, self.config.env_options, self._settings)

    def evaluate(
        self, episodes: int = 20, *, seed: environments.Seed = None, max_steps: int | None = None
    ) -> np.ndarray:
        """The greedy policy's undiscounted returns `[episodes]`; they repeat with `seed`.

        An episode is cut off after `max_steps`, with a warning. The default is the run's
        `eval_step_limit`, else the environment's time limit, else 10,000.
        """
        limit = self.config.eval_step_limit if max_steps is None else max_steps
        settings = self._settings
        state: list[tf.Tensor] = []

        def act(observation: Observation) -> tf.Tensor:
            count = len(tf.nest.flatten(observation)[0])
            action, *state[:] = self._act(observation, state or self._initial_state(count))
            return action

        return environments.evaluate(
            act,
            self.env_maker(),
            episodes,
            seed=seed,
            max_steps=limit,
            action_masks=settings.action_masks,
            processes=settings.num_envs if built_in(settings).parallel_envs else 0,
            forget=state.clear,
        )

    def _initial_state(self, count: int) -> list[tf.Tensor]:
        """The arguments that `act` takes after the observations: a state, or none."""
        return [self.policy.initial_state(count)] if hasattr(self.policy, "initial_state") else []

    def _greedy(self, observation: Observation, state: list[tf.Tensor]) -> tuple[tf.Tensor, ...]:
        observation, legal = split_mask(observation)
        mask = {} if legal is None else {"legal_actions_mask": legal}
        output = self.policy.act(observation, *state, **mask)
        return output.action, *(getattr(output, "state") for _ in state)  # noqa: B009


def _new_agent(
    kind: type[Agent],
    spaces: tuple[gym.Space, environments.ActionSpace],
    settings: Settings,
    network: NetworkFactory | None,
    seed: int,
) -> Agent:
    models: list[object] = []

    def new_model(observation_space: gym.Space) -> tf.Module:
        assert network is not None
        model = network(observation_space)
        own = set(map(id, variables_of(model)))
        if any(model is other for other in models) or own & set(
            map(id, variables_of(*models, only_trainable=True))
        ):
            raise RunError(
                "network must make a new model at each call, or a target network would be the very "
                "one that learns. Only frozen layers may be shared."
            )
        models.append(model)
        return model

    agent = kind(*spaces, settings.with_network(network and new_model), np.random.default_rng(seed))
    if not hasattr(agent, "normalization"):
        raise RunError(f"{kind.__name__}.__init__ must call super().__init__ with its arguments.")
    if not isinstance(getattr(agent, "policy", None), Policy):
        raise RunError(f"{kind.__name__}.__init__ must set self.policy, to a QPolicy or the like.")
    if network is not None and not models:
        raise RunError(
            f"{kind.__name__} does not use the network that it was given. Build on agents.Network, "
            "or call settings.network(observation_space)."
        )
    return agent


@contextlib.contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    """Keras and Sonnet draw first weights from the global generators. TensorFlow's stays seeded."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def at_best(checkpoint: Checkpoint) -> Checkpoint:
    """As much of the checkpoint of the best evaluation as `restore` needs."""
    config, step, arrays, state = checkpoint
    best = state["best_step"]
    if best is None:
        raise RunError(f"The run has no best policy: by step {step} none had been evaluated.")
    by_then = arrays["episodes"]["step"] <= best
    episodes = {name: column[by_then] for name, column in arrays["episodes"].items()}
    history = [row for row in state["history"] if row["step"] <= best]
    arrays = {"agent": arrays["best"], "episodes": episodes}
    return Checkpoint(config, best, arrays, {**state, "history": history})


def restore(run: Run, checkpoint: Checkpoint) -> Run:
    """Puts `run` at `checkpoint`, and returns it."""
    variables = checkpoint.arrays["agent"]
    if "agent" in run.config.own_parts and len(variables) > len(run.agent.variables):
        rehearse(run.agent, run.make_env)  # An optimiser makes its variables at its first step.
    run.agent.load_variables(variables)
    run.agent.native_ops.update(checkpoint.state["native_ops"])
    run.step, run.history = checkpoint.step, checkpoint.state["history"]
    episodes = checkpoint.arrays["episodes"]
    run.episodes = list(zip(episodes["step"].tolist(), episodes["return"].tolist(), strict=True))
    return run


def announce_import(directory: PathLike, config: RunConfig) -> None:
    """Says so where it is a checkpoint, and not the user, that names code to run."""
    if "env" not in config.own_parts and (module := boundary.module_of(config.env)):
        _log.warning("Importing the module %r, which the run in %s names.", module, directory)


def load_run(
    directory: PathLike,
    *,
    step: int | None = None,
    best: bool = False,
    agent: AgentLike | None = None,
    env: EnvLike | None = None,
    network: NetworkLike | None = None,
) -> Run:
    """The run in `directory` at its newest good checkpoint, or at that of `step`.

    If its environment is a `module:id`, this imports that module, and logs a warning that says so.

    Args:
      directory: as given to `train`.
      step: which checkpoint to read.
      best: go back to the best evaluation up to that checkpoint.
      agent: the `Agent` subclass, if the run had its own. A checkpoint holds no code.
      env: the function that makes the environment, if the run had one.
      network: the function that makes a network, if the run had one.

    Raises:
      RunError: there is no such checkpoint, a part is missing, or its environment cannot be made.
      StorageError: the checkpoint of `step` is damaged, or a newer rlops wrote it.
    """
    files = RunDirectory(directory)
    if step is not None and step not in files.steps():
        raise RunError(f"{directory} has no checkpoint of step {step}; it has {files.steps()}.")
    if step is None:
        checkpoint = files.newest(leave_replay_unread=True)
    else:
        checkpoint = files.load(step, leave_replay_unread=True)
    if checkpoint is None:
        raise RunError(f"{directory} holds no run: it has no checkpoints/step-*.npz.")
    if env is None:
        announce_import(directory, checkpoint.config)
    run = Run(checkpoint.config, agent=agent, env=env, network=network)
    return restore(run, at_best(checkpoint) if best else checkpoint)
