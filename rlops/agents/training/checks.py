"""What is refused before a new run touches any file."""

import dataclasses
import importlib.util
import logging
import math
import tempfile
from collections.abc import Mapping
from typing import cast

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from rlops.agents.agent import Agent, OffPolicyAgent
from rlops.agents.data import Layout, LoggedSteps
from rlops.agents.data.environments import require_within
from rlops.agents.environments.gym_vector import Copy
from rlops.agents.environments.make import raw_action_space
from rlops.agents.environments.masks import given_mask
from rlops.agents.environments.spaces import choice_sizes, describe_spaces, zero_observations
from rlops.agents.errors import RunError
from rlops.agents.loops.hindsight import require_goals
from rlops.agents.networks.variables import walk
from rlops.agents.presets import preset_for
from rlops.agents.settings import OffPolicySettings
from rlops.agents.training.config import (
    AGENTS,
    FOR_DATA,
    RunConfig,
    agent_class,
    has_built_in_loop,
    preset_settings,
)
from rlops.agents.training.playing import require_spaces
from rlops.agents.training.run import Run, env_maker
from rlops.agents.training.user_code import UserCode
from rlops.envs.adapter import Adapter
from rlops.envs.checks import played_and_checked
from rlops.envs.classic import BY_ID

# The most of each setting, and of each product of settings.
LIMITS = {
    **dict.fromkeys(["frame_stack", "depth"], 1000),
    "num_envs × parallel_envs": 1024,
    **dict.fromkeys(["n_step", "memory_size", "num_atoms", "num_quantiles"], 10**4),
    "num_envs": 2**16,
    **dict.fromkeys(["batch_size", "num_envs × unroll", "updates × batch_size"], 10**7),
    "updates × batch_size × n_step": 10**8,
    **dict.fromkeys(["epochs × num_envs × unroll", "width × width × depth"], 10**9),
}
_MOST_ACTIONS = 10**6
# By the attribute in which a wrapper keeps its statistics, what it normalises.
_STATISTICS = {"obs_rms": "observations", "return_rms": "rewards"}

_log = logging.getLogger(__name__)


def check_options(config: RunConfig, kind: type[Agent], *, has_data: bool) -> None:
    """Refuses what does not go together, before an environment is made or a table is read."""
    _check_limits(config.settings)
    settings, name = config.settings, config.agent
    if config.workers > 1 and not kind.supports_workers:
        raise RunError(f"TF_CONFIG names {config.workers} workers, but only ppo runs on several.")
    if config.actors and not (config.env and kind.supports_actors and has_built_in_loop(kind)):
        raise RunError(
            "--actors needs --env, and impala or an off-policy agent such as dqn or sac."
        )
    if config.actors and importlib.util.find_spec("ray") is None:
        raise RunError(
            '--actors needs Python 3.11 and the ray extra: in a checkout, pip install ".[ray]".'
        )
    lanes = config.actors * cast(int, settings["num_envs"])
    if cast(int, settings.get("replay_capacity", lanes)) < lanes:
        raise RunError(f"replay_capacity must be at least actors × num_envs, {lanes}.")
    has_replay = issubclass(kind, OffPolicyAgent) and has_built_in_loop(kind)
    if (has_data or settings.get("hindsight")) and not has_replay:
        raise RunError(
            f"Data and hindsight need an off-policy agent, such as iql or cql, not {name}."
        )
    if not has_data and (config.columns or config.actions or settings.get("data_share") == 1):
        raise RunError(f"{name} with these options learns from logged steps. Pass --data.")
    needs_env = "hindsight", "atari_preprocessing", "action_masks"
    if has_data and (settings["frame_stack"] != 1 or any(settings[x] for x in needs_env)):
        raise RunError(f"Data goes with none of frame_stack, {', '.join(needs_env)}.")
    if not config.env and (config.env_options or (config.eval_env_options and not config.eval_env)):
        raise RunError("The environment's options need an environment.")


def checked_config(
    config: RunConfig,
    code: UserCode,
    wanted: str,
    data: LoggedSteps | None,
    choices: Mapping[str, object],
) -> RunConfig:
    """`config`, once the agent is known to fit the environment, with what that one decides.

    `wanted` describes the spaces of the run that it starts from, if there is one. `choices` are the
    options that were given.
    """
    kind = code.agent_class(config)
    layout = Layout.from_json(config.layout) if config.layout else None
    settings = kind.settings_class.from_overrides(config.settings)
    if code.eval_env and (make := env_maker(config, code, settings, code.eval_env)):
        with dataclasses.replace(make, options=config.eval_env_options)() as env:
            _refuse_statistics(env)
            _check_tensor_env(env.unwrapped)
        space = env.observation_space
        if data and isinstance(space, gym.spaces.Box) and space.shape == data.observation.shape[1:]:
            require_within(data, space)
    if (make := env_maker(config, code, settings)) is None:
        assert layout is not None
        _check_actions(kind, config, layout.action_space, layout.action_space)
        found = describe_spaces(layout.observation_space, layout.action_space)
        if wanted not in ("", found):
            raise RunError(f"The run has {wanted}. The data has {found}; pass --env too.")
        return dataclasses.replace(config, spaces=found)

    with make() as env:
        _refuse_statistics(env)
        _check_tensor_env(env.unwrapped)
        observation, info = env.reset(seed=config.seed)
        has_masks = settings.action_masks is None and given_mask(env, observation, info) is not None
        if isinstance(copy := env.unwrapped, Copy):
            config = _with_num_envs(config, copy.vector.num_envs, choices)
            if settings.action_masks is None and not has_masks and copy.inner_has("action_masks"):
                raise RunError(
                    'A VectorEnv must give its masks as info["action_mask"], and not by a method. '
                    "To ignore them, set action_masks=false."
                )
        if has_masks and config.data_digest:
            raise RunError(
                f"{make.name} names its legal actions, and data does not. Set action_masks=false."
            )
        if isinstance(settings, OffPolicySettings) and settings.hindsight:
            require_goals(
                env, dataclasses.replace(settings, action_masks=has_masks or settings.action_masks)
            )
    if wanted:
        require_spaces(env, make.name, wanted, layout)
    found = wanted or describe_spaces(env.observation_space, env.action_space)
    config = dataclasses.replace(config, spaces=found)
    if has_masks:
        config = dataclasses.replace(config, settings=config.settings | {"action_masks": True})
    if callable(code.env):
        with make() as second:
            one, other = (getattr(x.unwrapped, "vector", x.unwrapped) for x in (env, second))
            if one is other:
                raise RunError(f"{make.name} must make a new environment at each call.")
    _check_actions(kind, config, env.action_space, raw_action_space(env))
    if isinstance(settings, OffPolicySettings):
        _check_replay_fits_in_memory(settings, env.observation_space)

    suited = preset_for(type(env.unwrapped))
    if config.preset is None and preset_settings(suited, kind):
        _log.warning("Hint: --preset %s has settings for environments like this one.", suited)
    # Another time limit, or a wrapper that scales rewards, gives the threshold another meaning.
    is_unchanged = not (callable(code.env) or config.env_options or config.eval_step_limit)
    is_unchanged &= not (config.eval_env or config.eval_env_options)
    if (
        is_unchanged
        and "stop_at" not in choices
        and env.spec
        and env.spec.reward_threshold is not None
    ):
        return dataclasses.replace(config, stop_at=float(env.spec.reward_threshold))
    return config


def check_can_train(run: Run) -> None:
    """Refuses a run that can be loaded but would fail later, or learn from wrong gradients."""
    if run.config.eval_env or run.config.eval_env_options:
        run._player()  # It refuses a holdout that does not fit.
    parts = [part for _, part in walk(vars(run.agent), "", set())]
    halves = [x.name for x in parts if isinstance(x, keras.Layer) and x.compute_dtype == "float16"]
    if halves and not any(isinstance(x, keras.optimizers.LossScaleOptimizer) for x in parts):
        raise RunError(
            f"The layer {halves[0]} computes in float16, whose small gradients are lost without "
            'loss scaling. Use "mixed_bfloat16".'
        )


def check_can_export(run: Run) -> None:
    """Exports a policy that is not wholly rlops's own, so that it cannot fail after training."""
    is_own = {"agent", "network"} & set(run.config.own_parts)
    if not (is_own or isinstance(run.observation_space, gym.spaces.Dict | gym.spaces.Tuple)):
        return
    with tempfile.TemporaryDirectory() as directory:
        try:
            run.policy.export(directory)
        except Exception as error:  # The user's own code is traced here, and may raise anything.
            reason = " ".join(str(error).split())[-300:]
            raise RunError(f"This run's policy could not be exported. {reason}") from error


def _with_num_envs(config: RunConfig, count: int, choices: Mapping[str, object]) -> RunConfig:
    own = config.settings["num_envs"]
    if own != count and "num_envs" in cast(dict, choices.get("settings", {})):
        raise RunError(f"num_envs is {own}, and the VectorEnv has {count}. Make them the same.")
    _check_limits(settings := config.settings | {"num_envs": count})
    return dataclasses.replace(config, settings=settings)


def _check_limits(settings: dict[str, object]) -> None:
    for name, most in LIMITS.items():
        factors = [settings.get(factor) for factor in name.split(" × ")]
        if all(isinstance(x, int) for x in factors) and (size := math.prod(factors)) > most:  # type: ignore[arg-type]
            raise RunError(f"{name} must be at most {most:,}; got {size:,}.")


def _check_tensor_env(env: gym.Env) -> None:
    if isinstance(env, Adapter) and type(env.tensor_env) not in BY_ID.values():
        try:
            played_and_checked(env.tensor_env)
        except ValueError as error:
            raise RunError(str(error)) from error


def _refuse_statistics(env: gym.Env | gym.vector.VectorEnv) -> None:
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | Copy):
        for attribute, what in _STATISTICS.items():
            is_own = attribute in vars(env) and getattr(env, "update_running_mean", True)
            if is_own or (isinstance(env, Copy) and env.inner_has(attribute)):
                wrapper = type(env).__name__ if is_own else "a wrapper inside the vector"
                raise RunError(
                    f"The statistics of {wrapper} would reach no checkpoint, evaluation or export. "
                    f"Remove the wrapper: normalize_{what} does its work."
                )
        env = env.vector if isinstance(env, Copy) else env.env


def _check_actions(
    kind: type[Agent], config: RunConfig, actions: gym.Space, raw: gym.Space
) -> None:
    if not kind.fits(actions):
        others = ", ".join(
            name
            for name in AGENTS
            if agent_class(name).fits(actions) and (name in FOR_DATA) == bool(config.layout)
        )
        raise RunError(
            f"{config.agent} needs {kind.actions_needed} actions, but {config.source} has "
            f"{' '.join(str(raw).split())}. "
            + (f"Agents that fit: {others}." if others else "No agent here fits.")
        )
    if max(sum(choice_sizes(actions)), math.prod(actions.shape or ())) > _MOST_ACTIONS:
        raise RunError(f"{config.source} is past the limit of {_MOST_ACTIONS:,} actions.")
    if config.settings["action_masks"] and not kind.supports_masks:
        raise RunError(
            f"{config.env} names its legal actions, and {config.agent} takes no action_masks. Set "
            "that to false to ignore them. An agent that respects them has supports_masks = True."
        )


def _check_replay_fits_in_memory(settings: OffPolicySettings, space: gym.Space) -> None:
    one = sum(array.nbytes for array in tf.nest.flatten(zero_observations(space, 1)))
    size = settings.replay_capacity * one // settings.frame_stack
    try:
        np.empty(size, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise RunError(
            f"replay_capacity = {settings.replay_capacity} takes {size // 10**9:,} GB for its "
            "observations alone, more than this machine can reserve. Lower it."
        ) from None
