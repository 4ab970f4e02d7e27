"""Makes a Gymnasium environment, and holds what it gives to what it declares."""

import copy
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlops.agents.regulator  # noqa: F401 (registers it with Gymnasium)
from rlops.agents.errors import RunError
from rlops.agents.loops import atari, minatar
from rlops.agents.loops.hyperparameters import Settings
from rlops.agents.loops.masks import LegalActions
from rlops.agents.loops.observations import holds_only_arrays
from rlops.agents.policies.env_actions import RawSpace

EnvFunction: TypeAlias = Callable[..., gym.Env]

# By the attribute in which a wrapper keeps its statistics, the setting that does the same.
_STATISTICS = {"obs_rms": "normalize_observations", "return_rms": "normalize_rewards"}
_PLAIN_NUMBERS = (float, int, np.bool_)


def make_env(
    env_id: str | EnvFunction,
    options: Mapping[str, object] | None = None,
    settings: Settings | None = None,
) -> gym.Env:
    """An environment as agents see it. Its actions count from 0, and are one number or a vector.

    Observations that are not a `Box` are flattened, so a discrete one becomes one-hot, unless
    `settings` keep their structure.
    """
    name, settings, options = name_of(env_id), settings or Settings(), options or {}
    if settings.atari_preprocessing:
        atari.register_games()
        unskipped = atari.options_for(env_id) if isinstance(env_id, str) else {}
        env = atari.preprocess(_make(env_id, {**unskipped, **options}), name)
    elif name.startswith(minatar.NAMESPACE):
        minatar.register_games()
        env = minatar.FollowsItsSeed(_make(env_id, options))
    else:
        env = _make(env_id, options)
    env = _Checked(env, name)
    observations = env.observation_space
    if not observations.is_np_flattenable:
        raise RunError(f"{name} has observations of no fixed size, which no agent here takes.")
    keeps_structure = settings.structured_observations and holds_only_arrays(observations)
    if _is_flattened(observations) and not keeps_structure:
        env = gym.wrappers.FlattenObservation(env)
    if settings.frame_stack > 1:
        env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
    if settings.action_masks:
        env = LegalActions(env, name)
    return _with_plain_actions(env)


def name_of(part: object) -> str:
    """A name as it is, and for code `module:name`, with the numbers and text that it is bound to.

    Those tell apart the environments or networks that one function makes.
    """
    if isinstance(part, str):
        return part
    bound: Mapping
    if isinstance(part, functools.partial):
        name, bound = name_of(part.func), dict(enumerate(part.args)) | part.keywords
    else:
        named = part if hasattr(part, "__qualname__") else type(part)
        name = f"{named.__module__}:{getattr(named, '__qualname__', '').rpartition('<locals>.')[2]}"
        bound = inspect.getclosurevars(part).nonlocals if inspect.isfunction(part) else {}
    shown = [
        f"{key}={value!r}" if isinstance(key, str) else repr(value)
        for key, value in bound.items()
        if isinstance(value, str | int | float)
    ]
    return f"{name}({', '.join(shown)})" if shown else name


def raw_action_space(env: gym.Env) -> RawSpace:
    """The action space that an environment from `make_env` has beneath its wrappers."""
    return env.get_wrapper_attr("raw_action_space")


def warn_of_statistics(env: gym.Env) -> None:
    """Warns of each wrapper whose running statistics would reach no checkpoint and no export."""
    while isinstance(env, gym.Wrapper):
        for attribute, setting in _STATISTICS.items():
            if attribute in vars(env):
                warnings.warn(
                    f"The statistics of {type(env).__name__} are not saved, start afresh in each "
                    "evaluation, and are missing from the exported policy. Remove the wrapper, and "
                    f"set {setting}=true.",
                    stacklevel=2,
                )
        env = env.env


def module_of(env_id: str) -> str | None:
    """The module that making `env_id` imports: the first part of `module:id`."""
    module, colon, _ = env_id.partition(":")
    return module if colon else None


def _make(source: str | EnvFunction, options: Mapping[str, object]) -> gym.Env:
    try:
        if isinstance(source, str) and (module := module_of(source)):
            find_in_working_directory(module.partition(".")[0])
        with warnings.catch_warnings():
            # An outdated id warns just before it raises, with the same words.
            warnings.simplefilter("ignore", DeprecationWarning)
            # A copy, since an environment may change a list that it is given.
            arguments: dict = copy.deepcopy(dict(options))
            env = gym.make(source, **arguments) if isinstance(source, str) else source(**arguments)
    except Exception as error:  # The environment's own code runs here, and may raise anything.
        given = ", ".join(f"{name}={value!r}" for name, value in options.items())
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise RunError(
            f"Cannot make the environment {name_of(source)!r}{given and ' with ' + given}. {reason}"
        ) from error
    if not isinstance(env, gym.Env):
        raise RunError(
            f"{name_of(source)} must return one gymnasium.Env; got {type(env).__name__}. The "
            "setting num_envs says how many run side by side."
        )
    return env


def _with_plain_actions(env: gym.Env) -> gym.Env:
    raw, transform = env.action_space, functools.partial(gym.wrappers.TransformAction, env)
    if isinstance(raw, spaces.Discrete) and raw.start != 0:
        return transform(lambda a: a + int(raw.start), spaces.Discrete(raw.n))
    if isinstance(raw, spaces.MultiDiscrete) and (len(raw.shape) != 1 or raw.start.any()):
        counts = spaces.MultiDiscrete(raw.nvec.ravel())
        return transform(lambda a: np.reshape(a, raw.shape).astype(raw.dtype) + raw.start, counts)
    if isinstance(raw, spaces.MultiBinary) and len(raw.shape) != 1:
        return transform(
            lambda a: np.reshape(a, raw.shape), spaces.MultiBinary(spaces.flatdim(raw))
        )
    if isinstance(raw, spaces.Box) and len(raw.shape) != 1:
        return transform(lambda a: np.reshape(a, raw.shape), spaces.flatten_space(raw))
    return env


def find_in_working_directory(package: str) -> None:
    """Unlike `python -m`, an installed command does not look there by itself."""
    if package in sys.modules or importlib.util.find_spec(package):
        return
    if importlib.machinery.PathFinder.find_spec(package, [os.getcwd()]):
        sys.path.append(os.getcwd())  # Last, so that no file there hides an installed package.


def _is_flattened(space: gym.Space) -> bool:
    return not isinstance(space, spaces.Box) or not space.shape


class _Checked(gym.Wrapper):
    """Refuses what storing it would change in silence: by broadcasting, rounding or wrapping."""

    def __init__(self, env: gym.Env, env_id: str) -> None:
        super().__init__(env)
        self.raw_action_space = env.action_space
        self._id, self._space = env_id, env.observation_space
        self._declared_type = self._space.dtype
        if not _is_flattened(self._space) and self._space.dtype != np.uint8:
            # It is stored as floats whatever it declares, so a fraction is not lost.
            self._space = spaces.Box(-np.inf, np.inf, self._space.shape)
        self._box_shape = self._space.shape if isinstance(self._space, spaces.Box) else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._conform(observation, self._space, "an observation"), info

    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not (  # The usual types are worth a short cut.
            type(observation) is np.ndarray
            and observation.shape == self._box_shape
            and observation.dtype == self._declared_type
        ):
            observation = self._conform(observation, self._space, "an observation")
        if type(reward) is float and type(terminated) is type(truncated) is bool:
            return observation, reward, terminated, truncated, info
        return (
            observation,
            float(self._one_number(reward, "a reward")),
            bool(self._one_number(terminated, "a terminated flag")),
            bool(self._one_number(truncated, "a truncated flag")),
            info,
        )

    def _one_number(self, value: object, what: str) -> float | np.bool_:
        if isinstance(value, _PLAIN_NUMBERS):
            return value
        return self._numbers(value, (), what).item()

    def _conform(self, value: object, space: gym.Space, what: str) -> object:
        """`value` with exactly the structure and shapes of `space`."""
        if isinstance(space, spaces.Dict):
            if not isinstance(value, Mapping) or not all(key in value for key in space):
                raise self._refusal(what, f"without all of the keys {list(space)} that it declares")
            return {k: self._conform(value[k], space[k], f"{what}[{k!r}]") for k in space}
        if isinstance(space, spaces.Tuple):
            if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
                raise self._refusal(what, f"without the {len(space)} parts that it declares")
            return tuple(self._conform(x, space[i], f"{what}[{i}]") for i, x in enumerate(value))
        if space.shape is None or space.dtype is None:  # Text, or a choice between spaces.
            return value

        array = self._numbers(value, space.shape, what)
        if array.dtype != space.dtype and space.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                typed = array.astype(space.dtype)
            if (changed := array[typed != array]).size:
                raise self._refusal(what, f"that holds {changed[0]}, but declares {space.dtype}")
            array = typed
        # One-hot encoding would take a negative index for one from the end.
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not space.contains(array):
            raise self._refusal(what, f"of {array.tolist()}, but declares {space}")
        return array[()] if isinstance(space, spaces.Discrete) else array

    def _numbers(self, value: object, shape: tuple[int, ...], what: str) -> np.ndarray:
        """`value` as an array of `shape`, from which it may differ only by axes of size 1."""
        try:
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                array = np.vectorize(float, otypes=[float])(array)
        except (TypeError, ValueError):
            shown = " ".join(repr(value).split())[:80]
            raise self._refusal(what, f"that is not an array of numbers: {shown}") from None
        if array.shape == shape:
            return array
        if array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise self._refusal(what, f"of shape {array.shape}, where {shape} is declared")
        return array.reshape(shape)

    def _refusal(self, what: str, fault: str) -> RunError:
        return RunError(f"The environment {self._id} gave {what} {fault}.")
