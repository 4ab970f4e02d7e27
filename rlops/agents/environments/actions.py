"""Gives agents one flat array as an action, whatever the environment's action space is."""

import functools
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlops.agents.environments.spaces import ActionSpace, MixedActions, choice_sizes
from rlops.agents.errors import RunError
from rlops.agents.policies import actions
from rlops.agents.policies.actions import LARGEST_WHOLE, RawAction


def plain_space(raw: gym.Space) -> gym.Space:
    """The space in which an agent acts: `raw` itself if that is plain, or has no plain form.

    Choices count from 0, and lie in a vector unless there is just a `Discrete`. A `Box` of whole
    numbers becomes one of real numbers, which are rounded.
    """
    parts = actions.parts_of(raw)
    if not (parts and all(isinstance(part, ActionSpace) for part in parts)):
        return raw
    is_vector = len(raw.shape or ()) == 1
    if isinstance(raw, spaces.Discrete):
        return spaces.Discrete(raw.n) if raw.start else raw
    if isinstance(raw, spaces.MultiBinary):
        return raw if is_vector else spaces.MultiBinary(spaces.flatdim(raw))
    if isinstance(raw, spaces.MultiDiscrete) and is_vector and not raw.start.any():
        return raw
    if isinstance(raw, spaces.Box) and np.issubdtype(raw.dtype, np.floating):
        return raw if is_vector else spaces.flatten_space(raw)

    sizes = [size for part in parts for size in choice_sizes(part)]
    bounds = [_real_bounds(part) for part in parts if isinstance(part, spaces.Box)]
    if not bounds:
        return spaces.MultiDiscrete(sizes)
    numbers = spaces.Box(*np.concatenate(bounds, axis=1), dtype=np.float64)
    return MixedActions(spaces.MultiDiscrete(sizes), numbers) if sizes else numbers


def check_actions(space: gym.Space, what: str) -> None:
    """Refuses what an export could not give, and whole numbers that float32 would run together."""
    if isinstance(space, spaces.Dict) and not all(isinstance(key, str) for key in space):
        raise RunError(f"{what} is a Dict whose keys must be strings; got {list(space)}.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            check_actions(part, what)
    elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.integer):
        low, high = space.low.astype(float), space.high.astype(float)
        step = np.spacing(np.maximum(abs(low), abs(high)).astype(np.float32))
        if (step > np.maximum(0.5, (high - low) / 1000)).any():
            raise RunError(
                f"{what} has {space}, whose numbers agents cannot tell apart in float32. Count "
                "them from 0."
            )


def with_plain_actions(env: gym.Env) -> gym.Env:
    """`env`, such that it takes the actions of `plain_space`."""
    raw, plain = env.action_space, plain_space(env.action_space)
    if plain is raw:
        return env
    return gym.wrappers.TransformAction(env, functools.partial(_raw_action, raw), plain)


def only_choices(env: gym.Env, choices: Sequence[int | str], name: str) -> gym.Env:
    """`env`, such that the action i stands for `choices[i]`."""
    space = env.action_space
    is_whole = not isinstance(choices[0], str)
    if not (isinstance(space, spaces.Discrete) and is_whole and all(x in space for x in choices)):
        raise RunError(f"The run's actions are {list(choices)[:20]}, and {name} has {space}.")
    if list(choices) == list(range(space.start, space.start + space.n)):
        return env
    return gym.wrappers.TransformAction(env, choices.__getitem__, spaces.Discrete(len(choices)))


def _real_bounds(space: spaces.Box) -> np.ndarray:
    """`[2, D]`. Each whole number, a bound too, is the nearest to an interval of width 1."""
    margin = 0 if np.issubdtype(space.dtype, np.floating) else 0.5
    low = np.where(space.bounded_below, space.low.astype(float) - margin, -np.inf)
    high = np.where(space.bounded_above, space.high.astype(float) + margin, np.inf)
    return np.array([low.ravel(), high.ravel()])


def _raw_action(space: gym.Space, action: np.ndarray | int) -> RawAction:
    """As the policies' `raw_action`, in NumPy and for one action."""
    flat = np.ravel(action)

    def convert(part: gym.Space, columns: slice) -> np.ndarray | int:
        x = flat[columns].reshape(part.shape or ())
        if isinstance(part, spaces.Discrete):
            return int(x) + int(part.start)
        if not isinstance(part, spaces.Box):
            x = x.astype(np.int64) + getattr(part, "start", 0)
        elif np.issubdtype(part.dtype, np.floating):
            x = np.clip(x, part.low, part.high)
        else:
            rounded = np.rint(np.clip(x.astype(float), -LARGEST_WHOLE, LARGEST_WHOLE))
            x = np.clip(rounded.astype(np.int64), *actions.whole_bounds(part))
        return np.array(x, part.dtype)

    return actions.map_parts(convert, space)
