"""A trained agent with its configuration and history, fresh from training or from a checkpoint."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from rlops._core.storage import Metadata
from rlops.agents.agent import Agent, AgentPolicy, OffPolicyAgent
from rlops.agents.data import Layout, LoggedSteps
from rlops.agents.data.observations import by_column_name
from rlops.agents.environments import spaces
from rlops.agents.environments.evaluation import DEFAULT_STEP_LIMIT, Evaluation
from rlops.agents.environments.gym_vector import VectorEnvs
from rlops.agents.environments.make import EnvMaker, raw_action_space
from rlops.agents.environments.spaces import ActionSpace
from rlops.agents.environments.tensor_vector import TensorEnvironments
from rlops.agents.environments.tensor_view import TensorView, tensor_view
from rlops.agents.environments.vector import Environments, VectorEnvironments, open_envs
from rlops.agents.environments.wrappers import GlobalGenerators
from rlops.agents.errors import RunError
from rlops.agents.loops.actors import Actors
from rlops.agents.loops.base import AnyEnvironments, Loop
from rlops.agents.loops.logged import LoggedMemory
from rlops.agents.loops.off_policy import OffPolicyLoop
from rlops.agents.networks.variables import settle, variables_of
from rlops.agents.policies.base import Policy, for_environment
from rlops.agents.settings import NetworkFactory, Settings, require_number
from rlops.agents.training import user_code
from rlops.agents.training.checkpoints import Row
from rlops.agents.training.config import MOST_EPISODES, RunConfig, has_built_in_loop
from rlops.agents.training.playing import Player, initial_state
from rlops.agents.training.user_code import AgentLike, EnvLike, NetworkLike, UserCode

Seed: TypeAlias = int | Sequence[int] | None


class Run:
    """An agent and how it was trained. `train` and `load_run` return one.

    `agent`, `env`, `network` and `eval_env` are the run's own code, if it has any, as in `train`.

    Attributes:
      config: the run's `RunConfig`.
      policy: has `act` and `export`. It takes the environment's observations, and its values are
        in the units of the rewards. It is greedy, unless the run has `sample`.
      discount: the γ of those values.
      reward_scale: what to multiply the policy's values by to have the rewards' units, which is 1.
      layout: for a run on data, its columns and spaces; else None.
      step: environment steps learned from; with only data, updates.
      history: the rows of `progress.csv` so far, as dictionaries.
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
        eval_env: EnvLike | None = None,
    ) -> None:
        # TensorFlow reads it as it first uses a GPU, of which it would else reserve all the memory.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        self._code = code = user_code.resolve(agent, env, network, eval_env)
        self.config, self.step = config, 0
        self.history: list[Row] = []
        self.episodes: list[tuple[int, float]] = []
        self.result: Metadata | None = None
        kind = code.agent_class(config)
        settings = kind.settings_class.from_overrides(config.settings)
        self.discount = settings.discount
        self.layout = Layout.from_json(config.layout) if config.layout else None
        self.env_maker = env_maker(config, code, settings)
        self._view: TensorView | None = None
        self._find_spaces(settings)

        with contextlib.ExitStack() as stack:
            if {"agent", "network"} & set(config.own_parts):
                # Keras and Sonnet draw first weights from the global generators. TensorFlow's own
                # cannot be put back.
                stack.enter_context(GlobalGenerators().lent())
                keras.utils.set_random_seed(config.seed % 2**32)
            both = self.observation_space, self._actions
            self.agent = _new_agent(kind, both, settings, code.network, config.seed)  # type: ignore[arg-type]
            self.policy = self._policy(config.sample)
            if "agent" in config.own_parts:  # A model may make its variables at its first call.
                example = spaces.zero_observations(self.observation_space, 1)
                self.agent.policy.act(example, *initial_state(self.policy, 1))
        settle(vars(self.agent))
        self._players: dict[str, Player] = {}

    def make_env(self, *, render_mode: str | None = None) -> gym.Env:
        """A new environment, with the observations and actions that the policy has.

        It is the one that the run trained in, or with only data its `eval_env`. In a run with
        masks, each `info["action_mask"]` is the mask that the policy takes. An environment given
        as a function gets `render_mode` only if it has such a parameter.
        """
        make = self.env_maker or self._player().make
        with GlobalGenerators().lent(self.config.seed):
            return dataclasses.replace(make, render_mode=render_mode)()

    def evaluate(
        self,
        episodes: int = 20,
        *,
        seed: Seed = None,
        max_steps: int | None = None,
        sample: bool | None = None,
        env_options: Mapping[str, object] | None = None,
    ) -> np.ndarray:
        """The policy's undiscounted returns `[episodes]`, in the `eval_env` if the run has one.

        Args:
          episodes: how many to play, `num_envs` at a time.
          seed: the same one gives the same episodes.
          max_steps: where an episode counts as ended; by default the run's `eval_step_limit`. With
            neither, nor a time limit, one that has not ended after 10,000 steps has a NaN return.
          sample: whether a stochastic policy samples; by default as in the run.
          env_options: changes to the environment's options, for a holdout.
        """
        sums, is_partial, *_ = self.play(episodes, seed, max_steps, sample, env_options=env_options)
        if is_partial.any():
            message = f"An episode has no end in {DEFAULT_STEP_LIMIT:,} steps. Pass max_steps."
            warnings.warn(message, stacklevel=2)
        return np.where(is_partial, np.nan, sums)

    def play(
        self,
        episodes: int,
        seed: Seed,
        max_steps: int | None,
        sample: bool | None,
        *,
        env_options: Mapping[str, object] | None = None,
    ) -> Evaluation:
        """As `evaluate`, but gives each episode's sum so far, and which of those are partial."""
        episodes = require_number("episodes", episodes, int, 1, MOST_EPISODES)
        limit = self.config.eval_step_limit if max_steps is None else max_steps
        limit = limit if limit is None else require_number("max_steps", limit, int, 1)
        policy = self._policy(self.config.sample if sample is None else sample)
        return self._player(env_options).play(policy, episodes, np.random.default_rng(seed), limit)

    def _find_spaces(self, settings: Settings) -> None:
        if self.layout:
            self.observation_space: gym.Space = self.layout.observation_space
            self._actions: gym.Space = self.layout.action_space
            self._raw_actions: gym.Space = self._actions
        if self.env_maker:
            with self.make_env() as env:
                self.observation_space = env.observation_space
                self._view = tensor_view(env, settings)
                own = spaces.describe_spaces(env.observation_space, env.action_space)
                # A run that goes on from one on data alone keeps to that data's range of actions.
                if not self.layout or own == self.config.spaces:
                    self._actions, self._raw_actions = env.action_space, raw_action_space(env)

    def _open_loop(
        self,
        seed: Sequence[int],
        rng: np.random.Generator,
        stack: contextlib.ExitStack,
        data: LoggedSteps | None = None,
        actors: Actors | None = None,
    ) -> tuple[AnyEnvironments | None, Loop]:
        """The environments to train on, which `stack` closes, and the agent's loop over them."""
        agent, settings = self.agent, self.agent.settings
        is_built_in = has_built_in_loop(type(agent))
        hindsight = getattr(settings, "hindsight", False)
        envs: AnyEnvironments | None = None
        if actors is not None:
            envs = actors
        elif self._view and is_built_in and not (data or hindsight or self.config.actors):
            envs = TensorEnvironments(self._view, settings, rng)
        elif self.env_maker:
            envs = self._gym_environments(seed, rng, stack)
            if envs.idle is not None and not is_built_in:
                raise RunError(
                    "An agent with its own loop needs a vector that resets in the same step."
                )
        if not (is_built_in and isinstance(agent, OffPolicyAgent)):
            return envs, agent.make_loop(envs, rng)  # type: ignore[arg-type]
        if envs is None and not data:
            raise RunError("This agent makes variables as it learns. Make them in its __init__.")
        logged = LoggedMemory(data, self.observation_space, agent.settings) if data else None
        goals = stack.enter_context(self.make_env()) if hindsight else None
        is_trained = self.config.init_from is not None
        return envs, OffPolicyLoop(
            agent, envs, rng, data=logged, goals=goals, is_trained=is_trained
        )

    def _gym_environments(
        self, seed: Sequence[int], rng: np.random.Generator, stack: contextlib.ExitStack
    ) -> Environments:
        assert self.env_maker is not None
        count = self.agent.settings.num_envs
        copies = stack.enter_context(contextlib.closing(open_envs(self.env_maker, count, *seed)))
        if (found := len(copies.arrays[0])) != count:
            raise RunError(f"The run has num_envs = {count}, and the VectorEnv has {found}.")
        if isinstance(copies, VectorEnvs):
            return VectorEnvironments(copies, rng)
        return Environments(copies, rng)

    def _player(self, env_options: Mapping[str, object] | None = None) -> Player:
        """Plays in the environment of the evaluations, once that is known to fit the policy."""
        config, key = self.config, repr(env_options or {})
        if key not in self._players:
            holdout = user_code.completed(self._code, config, ["eval_env"]).eval_env
            make = env_maker(config, self._code, self.agent.settings, holdout)
            if make is None:
                raise RunError(
                    "This run learned from data alone. Name an environment with --eval-env, or "
                    "judge the run on logged steps with `rlops evaluate --data`."
                )
            changes = config.eval_env_options | dict(env_options or {})
            make = dataclasses.replace(make, options={**make.options, **changes})
            wanted = spaces.describe_spaces(self.observation_space, self._actions)
            self._players[key] = Player(self.agent, make, wanted, self.layout)
        return self._players[key]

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
            action_values=self.layout.action_values if self.layout else None,
            by_column_name=functools.partial(by_column_name, self.layout) if self.layout else None,
        )


def env_maker(
    config: RunConfig, code: UserCode, settings: Settings, holdout: EnvLike | None = None
) -> EnvMaker | None:
    """Of `holdout` if that is given, or else of the environment to train in, if there is one."""
    source, options = (holdout, {}) if holdout else (code.env or config.env, config.env_options)
    choices = Layout.from_json(config.layout).action_values if config.layout else None
    return EnvMaker(source, options, settings, choices=choices) if source else None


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
