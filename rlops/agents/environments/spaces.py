"""Observations and actions as agents get them: arrays, or nests of arrays with their masks."""

import json
import zlib
from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops._core.types import TensorLike
from rlops.agents.policies import actions
from rlops.agents.policies.batching import SpecNest
from rlops.envs.base import array_spaces


class MixedActions(gym.Space[np.ndarray]):
    """The flat form of a `Dict` or a `Tuple` of discrete and `Box` actions.

    An action is one float32 vector: a member of `choices`, and then one of `numbers`.
    """

    def __init__(self, choices: spaces.MultiDiscrete, numbers: spaces.Box) -> None:
        super().__init__((choices.shape[0] + numbers.shape[0],), np.float32)
        self.choices, self.numbers = choices, numbers

    def seed(self, seed: int | None = None) -> int:
        """Seeds both halves."""
        return self.numbers.seed(self.choices.seed(seed) // 2)  # type: ignore[operator, return-value]

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        """A random action."""
        return np.concatenate([self.choices.sample(mask), self.numbers.sample()], dtype=np.float32)

    def contains(self, x: object) -> bool:
        """Whether `x` is such a vector."""
        if not (isinstance(x, np.ndarray) and x.shape == self.shape):
            return False
        choices, numbers = np.split(x, self.choices.shape)
        return bool((choices % 1 == 0).all()) and (
            choices.astype(int) in self.choices and numbers in self.numbers
        )

    def __repr__(self) -> str:
        return f"MixedActions({self.choices}, {self.numbers})"


#: An array or a tensor, or dicts and tuples of them, as the observation space has it.
Observation: TypeAlias = TensorLike
ActionSpace: TypeAlias = (
    spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box | MixedActions
)

_Nest = TypeVar("_Nest")


class MaskedObservation(NamedTuple):
    """What an agent gets in place of an observation where the environment gives masks.

    In this form the mask goes wherever its observation does: into replay, n-step windows and
    minibatches.
    """

    observation: Observation
    legal_actions: TensorLike


def split_mask(observation: Observation) -> tuple[Observation, TensorLike | None]:
    """The observation proper, and its `[B, A]` legal actions, or None in a run without masks."""
    if isinstance(observation, MaskedObservation):
        return observation.observation, observation.legal_actions
    return observation, None


def choice_sizes(space: gym.Space) -> list[int]:
    """How many values each discrete entry of an agent's action can take."""
    if isinstance(space, MixedActions):
        space = space.choices
    return actions.choice_sizes(space) if isinstance(space, ActionSpace) else []


def observation_spec(space: gym.Space) -> SpecNest:
    """The shape and type of each array of one stored observation."""
    if isinstance(space, spaces.Box):  # Networks compute in float32, so no more is worth storing.
        return tf.TensorSpec(space.shape, np.uint8 if space.dtype == np.uint8 else np.float32)
    return tf.nest.map_structure(
        lambda part: tf.TensorSpec(part.shape, "float32" if part.dtype.kind == "f" else part.dtype),
        array_spaces(space),
    )


def describe_spaces(observations: gym.Space, actions: gym.Space) -> str:
    """All that a trained network relies on. The bounds of observed floats are no part of it."""

    def describe(space: gym.Space, is_action: bool) -> str:
        if isinstance(space, MixedActions):
            return f"{describe(space.choices, True)} and {describe(space.numbers, True)}"
        if isinstance(space, spaces.Box) and (is_action or space.dtype == np.uint8):
            bounds = [_in_short(np.float32(x)) for x in (space.low, space.high)]
            return f"{list(space.shape)} from {bounds[0]} to {bounds[1]}"
        if isinstance(space, spaces.Box):
            return f"{list(space.shape)} {'floats' if space.dtype.kind == 'f' else 'integers'}"
        first = _in_short(getattr(space, "start", 0))
        return f"{list(space.shape or ())} choices of {_in_short(choice_sizes(space))} from {first}"

    observed = tf.nest.map_structure(lambda x: describe(x, False), array_spaces(observations))
    observed = json.dumps(observed, sort_keys=True, ensure_ascii=False).strip('"')
    return f"observations {observed} and actions {describe(actions, True)}"


def _in_short(values: TensorLike) -> str:
    flat = np.ravel(values)
    text = ", ".join(f"{x:.7g}" for x in (flat[:1] if (flat == flat[:1]).all() else flat))
    return text if len(text) < 80 else f"{text[:60]}… ({zlib.crc32(text.encode()):08x})"


def zero_observations(space: gym.Space, count: int) -> Observation:
    """A batch of `count` observations that are all zeros."""
    return tf.nest.map_structure(
        lambda spec: np.zeros([count, *spec.shape], spec.dtype.as_numpy_dtype),
        observation_spec(space),
    )


def map_arrays(function: Callable[..., TensorLike], first: _Nest, *others: _Nest) -> _Nest:
    """`tf.nest.map_structure`, at next to no cost for a lone array."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    return tf.nest.map_structure(function, first, *others)


def merge_time(nest: Observation) -> Observation:
    """`[T, B, ...]` to `[T·B, ...]`, in each array."""
    return map_arrays(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), nest)


def split_time(nest: Observation, length: int) -> Observation:
    """`[T·B, ...]` to `[T, B, ...]`, in each array."""
    return map_arrays(lambda x: tf.reshape(x, [length, -1, *x.shape[1:]]), nest)
