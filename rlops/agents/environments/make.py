"""Makes a Gymnasium environment, in the form that agents take."""

import copy
import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import gymnasium as gym
from gymnasium import spaces

import rlops.agents.regulator  # noqa: F401 (registers it with Gymnasium)
from rlops.agents.environments import atari, minatar, wrappers
from rlops.agents.environments.actions import (
    check_actions,
    only_choices,
    plain_space,
    with_plain_actions,
)
from rlops.agents.environments.gym_vector import ALONE, Copy
from rlops.agents.environments.masks import LegalActions
from rlops.agents.environments.spaces import ActionSpace
from rlops.agents.errors import RunError
from rlops.agents.settings import Settings
from rlops.envs import TensorEnv, as_gymnasium

EnvFunction: TypeAlias = Callable[..., gym.Env | gym.vector.VectorEnv | TensorEnv]

# Their environments draw from their own generators only, which saves time on each step.
_SEEDED_PACKAGES = ("gymnasium.envs.", "ale_py.", "minatar.", "rlops.")
# A SavedModel cannot be read if its arguments nest much deeper.
_DEEPEST_NEST = 16
_MOST_ARRAYS, _MOST_INPUTS = 1000, 10**8


@dataclasses.dataclass(frozen=True)
class EnvMaker:
    """Each call makes an environment whose actions count from 0, and are one number or a vector.

    Attributes:
      source: a Gymnasium id, a `TensorEnv`, or a function that makes an environment of either
        kind or a `VectorEnv`. Of that, a call gives the first `Copy`.
      options: its keyword arguments.
      settings: the agent's.
      render_mode: a function gets it only if it has such a parameter.
      choices: for a run that learned from a table, the logged discrete actions, in its order.
    """

    source: str | EnvFunction | TensorEnv
    options: Mapping[str, object] = dataclasses.field(default_factory=dict)
    settings: Settings = dataclasses.field(default_factory=Settings)
    render_mode: str | None = None
    choices: Sequence[int | str] | None = None

    @property
    def name(self) -> str:
        """For messages. It shows none of the values that a function is bound to."""
        source = self.source
        while isinstance(source, functools.partial):
            source = source.func
        if isinstance(source, str):
            return source
        return getattr(source, "__name__", type(source).__name__)

    def __call__(self) -> gym.Env:
        name, settings, options = self.name, self.settings, self.options
        if settings.atari_preprocessing or atari.is_game(name):
            atari.register_games()
        if name.startswith(minatar.NAMESPACE):
            minatar.register_games()
        if settings.atari_preprocessing and isinstance(self.source, str):
            options = {**atari.options_for(name), **options}
        env = self._made(options)
        try:
            return self.wrapped(env)
        except BaseException:
            env.close()
            raise

    def _made(self, options: Mapping[str, object]) -> gym.Env:
        try:
            with warnings.catch_warnings():
                # An outdated id warns just before it raises, with the same words.
                warnings.simplefilter("ignore", DeprecationWarning)
                env = self._from_source(copy.deepcopy(dict(options)))  # It may change their lists.
            if isinstance(env, TensorEnv):
                env = as_gymnasium(env, self.render_mode)
        except Exception as error:  # The environment's own code runs here, and may raise anything.
            given = ", ".join(f"{name}={value!r}" for name, value in options.items())
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise RunError(
                f"Cannot make the environment {self.name!r}{given and ' with ' + given}. {reason}"
            ) from error
        if isinstance(env, gym.Env):
            return env
        if isinstance(env, gym.vector.VectorEnv):
            if self.render_mode:
                env.close()
                raise RunError(ALONE)
            return Copy(env)
        if hasattr(env, "step") and not hasattr(env, "num_envs"):
            raise wrappers.old_api(self.name, "its class must derive from gymnasium.Env")
        raise RunError(
            f"{self.name} must return a gymnasium.Env or a VectorEnv; got {type(env).__name__}."
        )

    def _from_source(self, options: dict[str, object]) -> object:
        source = self.source
        if isinstance(source, TensorEnv):
            if options:
                raise TypeError("An instance takes no options. Give its class as env.")
            return source
        if self.render_mode and (
            isinstance(source, str) or "render_mode" in inspect.signature(source).parameters
        ):
            options["render_mode"] = self.render_mode
        return gym.make(source, **options) if isinstance(source, str) else source(**options)  # type: ignore[arg-type]

    def wrapped(self, env: gym.Env) -> gym.Env:
        """`env`, checked and in the form that agents take."""
        name, settings = self.name, self.settings
        for setting in "atari_preprocessing", "parallel_envs", "hindsight":
            if isinstance(env, Copy) and getattr(settings, setting, False):
                raise RunError(f"{name} makes a VectorEnv, which needs {setting}=false.")
        for space in "observation_space", "action_space":
            if not isinstance(getattr(env, space, None), gym.Space):
                raise RunError(f"{name} needs an {space} from gymnasium.spaces.")
        parameters = inspect.signature(env.unwrapped.reset).parameters
        if "seed" not in parameters and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            raise wrappers.old_api(name, "reset must take seed and options")
        parts = _checked_parts(env.observation_space, f"The observation of {name}")
        if len(parts) > _MOST_ARRAYS or sum(map(spaces.flatdim, parts)) > _MOST_INPUTS:
            raise RunError(
                f"An observation of {name} is past the limit of {_MOST_ARRAYS:,} arrays and "
                f"{_MOST_INPUTS:,} numbers, where each value of a choice counts as one."
            )
        if plain_space(env.action_space) is not env.action_space:
            _checked_parts(env.action_space, f"The action of {name}")
            check_actions(env.action_space, f"The action of {name}")

        is_seeded = type(env.unwrapped).__module__.startswith(_SEEDED_PACKAGES)
        if (callable(self.source) or not is_seeded) and not isinstance(env, Copy):
            env = wrappers.OwnGenerators(env)
        if settings.atari_preprocessing:
            env = atari.preprocess(env, name)
        elif name.startswith(minatar.NAMESPACE):
            env = minatar.FollowsItsSeed(env)
        if self.choices is not None:
            env = only_choices(env, self.choices, name)
        env = wrappers.Checked(env, name, refuse_masks=settings.action_masks is None)
        if settings.action_masks:
            env = LegalActions(env, name)
        is_nest = all(isinstance(part, ActionSpace) for part in parts)
        keeps_structure = settings.structured_observations and is_nest
        if not (keeps_structure or wrappers.is_array(env.observation_space)):
            env = gym.wrappers.FlattenObservation(env)
        if settings.frame_stack > 1:
            # The stack keeps what it is given, and an environment may write into the same array.
            env = gym.wrappers.TransformObservation(env, copy.deepcopy, None)
            env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
        return with_plain_actions(env)


def raw_action_space(env: gym.Env) -> gym.Space:
    """The action space that an environment from `EnvMaker` has beneath its wrappers."""
    return env.get_wrapper_attr("raw_action_space")


def _checked_parts(space: gym.Space, what: str, depth: int = 0) -> list[gym.Space]:
    """The spaces in a nest of `Dict` and `Tuple`, once each is known to suit a network."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        if depth == _DEEPEST_NEST:
            raise RunError(f"{what} is past the limit of {_DEEPEST_NEST} levels of Dict and Tuple.")
        items = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [x for k, part in items for x in _checked_parts(part, f"{what}[{k!r}]", depth + 1)]
    if not isinstance(space, ActionSpace | spaces.Text | spaces.OneOf):
        raise RunError(
            f"{what} is a {type(space).__name__}, which has no fixed size as an array. Leave it "
            "out with gymnasium.wrappers.FilterObservation, or encode it as a Box."
        )
    return [space]
