"""A trained agent with its configuration and history, fresh from training or from a checkpoint."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import gymnasium as gym
import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

from rlops._core.storage import Metadata, PathLike
from rlops.agents.agent import Agent, AgentPolicy
from rlops.agents.environments import spaces
from rlops.agents.environments.evaluation import (
    DEFAULT_STEP_LIMIT,
    Evaluation,
    GraphEvaluator,
    evaluate,
)
from rlops.agents.environments.make import EnvMaker, raw_action_space
from rlops.agents.environments.spaces import ActionSpace, Observation
from rlops.agents.environments.tensor_vector import TensorEnvironments
from rlops.agents.environments.tensor_view import TensorView, tensor_view
from rlops.agents.environments.vector import Environments, open_envs
from rlops.agents.environments.wrappers import GlobalGenerators
from rlops.agents.errors import RunError
from rlops.agents.loops.base import AnyEnvironments, NormalizingLoop
from rlops.agents.loops.seeds import draw_seed
from rlops.agents.networks.variables import settle, variables_of, walk
from rlops.agents.policies.base import Policy, for_environment
from rlops.agents.settings import NetworkFactory, Settings, require_number
from rlops.agents.state import require_unchanged, unsaved_state
from rlops.agents.training import migrations, user_code
from rlops.agents.training.checkpoints import Checkpoint, Row, RunDirectory
from rlops.agents.training.config import MOST_EPISODES, RunConfig, has_built_in_loop
from rlops.agents.training.user_code import AgentLike, EnvLike, NetworkLike, UserCode

Seed: TypeAlias = int | Sequence[int] | None


class _MismatchError(RunError):
    """A checkpoint's variables are not those of the agent."""


class Run:
    """An agent and how it was trained. `train` and `load_run` return one.

    `agent`, `env` and `network` are the run's own code, if it has any, as in `train`.

    Attributes:
      config: the run's `RunConfig`.
      policy: has `act` and `export`. It takes the environment's observations, and its values are
        in the units of the rewards. It is greedy, unless the run has `sample`.
      discount: the γ of those values.
      reward_scale: what to multiply the policy's values by to have the rewards' units, which is 1.
      step: environment steps learned from.
      history: a dictionary for each evaluation so far, the rows of `progress.csv`.
      episodes: the step and the return of each training episode. The step is its round's last.
      result: what `result.json` holds, on a run that `train` returned; else None.
    """

    reward_scale = 1.0

    def __init__(
        self,
        config: RunConfig,
        *,
        agent: AgentLike | None = None,
        env: EnvLike | None = None,
        network: NetworkLike | None = None,
    ) -> None:
        # TensorFlow reads it as it first uses a GPU, of which it would else reserve all the memory.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        code = user_code.resolve(agent, env, network)
        self.config, self.step = config, 0
        self.history: list[Row] = []
        self.episodes: list[tuple[int, float]] = []
        self.result: Metadata | None = None
        kind = code.agent_class(config)
        settings = kind.settings_class.from_overrides(config.settings)
        self.discount = settings.discount
        self.env_maker = EnvMaker(code.env or config.env, config.env_options, settings)
        with self.make_env() as made:
            self.observation_space = made.observation_space
            self._raw_actions = raw_action_space(made)
            self._view = tensor_view(made, settings)

        with contextlib.ExitStack() as stack:
            if {"agent", "network"} & set(config.own_parts):
                # Keras and Sonnet draw first weights from the global generators. TensorFlow's own
                # cannot be put back.
                stack.enter_context(GlobalGenerators().lent())
                keras.utils.set_random_seed(config.seed % 2**32)
            both = self.observation_space, made.action_space
            self.agent = _new_agent(kind, both, settings, code.network, config.seed)  # type: ignore[arg-type]
            self.policy = self._policy(config.sample)
            if "agent" in config.own_parts:  # A model may make its variables at its first call.
                example = spaces.zero_observations(self.observation_space, 1)
                self.agent.policy.act(example, *self._initial_state(1))
        settle(vars(self.agent))
        self._act = {
            samples: self.agent.compiled(functools.partial(self._actions, samples))
            for samples in (False, True)
        }
        self._evaluators: dict[bool, GraphEvaluator] = {}

    def make_env(self, *, render_mode: str | None = None) -> gym.Env:
        """A new environment, with the observations and actions that the policy has.

        In a run with masks, each `info["action_mask"]` is the mask that the policy takes. An
        environment given as a function gets `render_mode` only if it has such a parameter.
        """
        with GlobalGenerators().lent(self.config.seed):
            return dataclasses.replace(self.env_maker, render_mode=render_mode)()

    def open_environments(
        self, seed: Sequence[int], rng: np.random.Generator, stack: contextlib.ExitStack
    ) -> AnyEnvironments:
        """The copies to train on, which `stack` closes. A user's loop steps them from Python."""
        settings = self.agent.settings
        if self._view is not None and has_built_in_loop(type(self.agent)):
            return TensorEnvironments(self._view, settings, rng)
        copies = open_envs(self.env_maker, settings.num_envs, *seed)
        return Environments(stack.enter_context(contextlib.closing(copies)), rng)

    def evaluate(
        self,
        episodes: int = 20,
        *,
        seed: Seed = None,
        max_steps: int | None = None,
        sample: bool | None = None,
    ) -> np.ndarray:
        """The policy's undiscounted returns `[episodes]`.

        Args:
          episodes: how many to play, `num_envs` at a time.
          seed: the same one gives the same episodes.
          max_steps: where an episode counts as ended; by default the run's `eval_step_limit`. With
            neither, nor a time limit, one that has not ended after 10,000 steps has a NaN return.
          sample: whether a stochastic policy samples; by default as in the run.
        """
        sums, is_partial = self.play(episodes, seed, max_steps, sample)
        if is_partial.any():
            message = f"An episode has no end in {DEFAULT_STEP_LIMIT:,} steps. Pass max_steps."
            warnings.warn(message, stacklevel=2)
        return np.where(is_partial, np.nan, sums)

    def play(
        self, episodes: int, seed: Seed, max_steps: int | None, sample: bool | None
    ) -> Evaluation:
        """As `evaluate`, but gives each episode's sum so far, and which of those are partial."""
        episodes = require_number("episodes", episodes, int, 1, MOST_EPISODES)
        limit = self.config.eval_step_limit if max_steps is None else max_steps
        limit = limit if limit is None else require_number("max_steps", limit, int, 1)
        policy = self._policy(self.config.sample if sample is None else sample)
        rng, count = np.random.default_rng(seed), min(self.agent.settings.num_envs, episodes)
        if self._view is not None:
            return self._evaluator(self._view, policy.samples)(episodes, rng, limit)
        seeds = rng.integers(2**31, size=episodes).tolist()
        state = tf.nest.map_structure(np.asarray, self._initial_state(count))
        compiled = self._act[policy.samples]

        def act(observation: Observation, is_first: np.ndarray) -> np.ndarray:
            action, *state[:] = compiled(observation, is_first, draw_seed(rng), *state)
            return action

        with contextlib.closing(open_envs(self.env_maker, count, *seeds[:2])) as envs:
            return evaluate(act, envs, seeds, limit)

    def _evaluator(self, view: TensorView, samples: bool) -> GraphEvaluator:
        if samples not in self._evaluators:
            self.agent._allow(view.variables)
            act = functools.partial(self._actions, samples)
            self._evaluators[samples] = GraphEvaluator(
                act, self._initial_state, view, self.agent.compiled
            )
        return self._evaluators[samples]

    def _policy(self, samples: bool) -> AgentPolicy:
        agent, normalization = self.agent, self.agent.normalization
        if samples and agent.policy.sampler is None:
            raise RunError(f"sample needs a stochastic policy, and {self.config.agent} has none.")
        return for_environment(
            agent.policy,
            spaces.observation_spec(self.observation_space),
            self._raw_actions,
            normalizer=normalization.observations if normalization.observations.is_active else None,
            reward_scale=normalization.reward_scale if agent.settings.normalize_rewards else None,
            needs_mask=bool(agent.settings.action_masks),
            samples=samples,
        )

    def _initial_state(self, count: int) -> list[tf.Tensor]:
        """The arguments that `act` takes after the observations: a state, or none."""
        return [self.policy.initial_state(count)] if hasattr(self.policy, "initial_state") else []

    def _actions(
        self,
        samples: bool,
        observation: Observation,
        is_first: tf.Tensor,
        seed: tf.Tensor,
        *state: tf.Tensor,
    ) -> tuple[tf.Tensor, ...]:
        def restarted(initial: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(is_first, [-1] + [1] * (x.shape.rank - 1)), initial, x)

        initial = tuple(self._initial_state(is_first.shape[0]))
        state = tf.nest.map_structure(restarted, initial, state)
        observation, legal = spaces.split_mask(observation)
        options = {} if legal is None else {"legal_actions_mask": legal}
        options |= {"seed": seed} if samples else {}
        output = self._policy(samples).act(observation, *state, **options)
        return output.action, *output[2:]


def _new_agent(
    kind: type[Agent],
    both: tuple[gym.Space, ActionSpace],
    settings: Settings,
    network: NetworkFactory | None,
    seed: int,
) -> Agent:
    models: list[object] = []

    def new_model(observation_space: gym.Space) -> tf.Module:
        assert network is not None
        model = network(observation_space)
        trained = set(map(id, variables_of(*models, only_trainable=True)))
        if any(model is other for other in models) or trained & set(map(id, variables_of(model))):
            raise RunError(
                "network must make a new model at each call, or a target network would be the very "
                "one that learns. Only frozen layers may be shared."
            )
        models.append(model)
        return model

    agent = kind(*both, settings.with_network(network and new_model), np.random.default_rng(seed))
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


def trial_round(run: Run) -> None:
    """Acts and learns once, to find state that would be lost and to make any lazy variables."""
    agent, settings, rng = run.agent, run.agent.settings, np.random.default_rng(0)
    before = unsaved_state(agent)
    with contextlib.ExitStack() as stack:
        loop = agent.make_loop(run.open_environments([run.config.seed], rng, stack), rng)  # type: ignore[arg-type]
        for name in "normalize_observations", "normalize_rewards", "clip_rewards":
            if getattr(settings, name) and not isinstance(loop, NormalizingLoop):
                raise RunError(f"{type(agent).__name__} has its own loop, which lacks {name}.")
        loop.advance(getattr(settings, "warmup_steps", 0), 0.0)
    require_unchanged(agent, before)


def restored(
    checkpoint: Checkpoint, code: UserCode, *, to_train: bool = False
) -> tuple[Run, Checkpoint]:
    """A run at `checkpoint`, and that checkpoint with today's names for its variables."""
    kind = code.agent_class(checkpoint.config).settings_class
    for config in migrations.acted_configs(checkpoint.config, kind, checkpoint.version):
        run = Run(config, **code._asdict())
        try:
            by_key = _load(run, checkpoint.arrays["agent"], checkpoint.version, to_train)
            break
        except _MismatchError as error:
            mismatch = error
    else:
        raise mismatch
    run.agent.native_ops.update(checkpoint.state["native_ops"])
    run.step, run.history = checkpoint.step, checkpoint.state["history"]
    episodes = checkpoint.arrays["episodes"]
    run.episodes = list(zip(episodes["step"].tolist(), episodes["return"].tolist(), strict=True))

    names = {id(variable): name for name, variable in run.agent.variables.items()}
    best = checkpoint.arrays.get("best", {})
    best = {names[id(by_key[key])]: x for key, x in best.items() if key in by_key}
    return run, checkpoint._replace(config=config, arrays={**checkpoint.arrays, "best": best})


def _load(
    run: Run, arrays: Mapping[str, np.ndarray], version: int, to_train: bool
) -> dict[str, tf.Variable]:
    """Assigns the agent's variables, and gives them by their keys in `arrays`."""

    def assign() -> dict[str, tf.Variable]:
        variables = run.agent.variables
        if version < migrations.NAMED:
            variables = migrations.positional_variables(vars(run.agent), arrays)
        _require_fit(arrays, variables, variables)
        for key, variable in variables.items():
            variable.assign(tf.cast(arrays[key], variable.dtype))
        settle(vars(run.agent))
        return variables

    variables = assign()
    if not to_train:  # An optimiser of Keras or Sonnet has no variables until its first step.
        paths = (pair for name, x in vars(run.agent).items() for pair in walk(x, name, set()))
        idle = tuple(f"{k}." for k, x in paths if isinstance(x, keras.Optimizer | snt.Optimizer))
        arrays = {k: x for k, x in arrays.items() if k in variables or not k.startswith(idle)}
    if "agent" in run.config.own_parts and len(arrays) > len(variables):
        trial_round(run)
        variables = assign()
    _require_fit(arrays, variables, arrays)
    return variables


def _require_fit(
    arrays: Mapping[str, np.ndarray], variables: Mapping[str, tf.Variable], keys: Iterable[str]
) -> None:
    for key in sorted(keys):
        saved, own = (tuple(x[key].shape) if key in x else "absent" for x in (arrays, variables))
        if saved != own:
            raise _MismatchError(
                "The checkpoint's networks do not fit this agent and environment: "
                f"{key} is {saved} there and {own} here."
            )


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

    Args:
      directory: as given to `train`.
      step: which checkpoint to read.
      best: go back to the best evaluation up to that checkpoint.
      agent: the `Agent` subclass, if the run had its own. No other code is imported.
      env: the function that makes the environment, or the `module:id`, if the run had one.
      network: the function that makes a network, if the run had one.

    Raises:
      RunError: there is no such checkpoint, code is missing, or the environment cannot be made.
      StorageError: the checkpoint of `step` is damaged, or a newer rlops wrote it.
    """
    files = RunDirectory(directory)
    if step is not None and step not in files.steps():
        raise RunError(f"{directory} has no checkpoint of step {step}; it has {files.steps()}.")
    checkpoint = files.newest() if step is None else files.load(step)
    if checkpoint is None:
        raise RunError(f"{directory} holds no run: it has no checkpoints/step-*.npz.")
    code = user_code.resolve(agent, env, network)
    checkpoint = checkpoint._replace(config=user_code.matched(code, checkpoint.config))
    return restored(checkpoint.at_best() if best else checkpoint, code)[0]
