"""A `TensorEnv` as agents take it: what `EnvMaker`'s wrappers do, in TensorFlow ops."""

import math
from collections.abc import Callable
from typing import cast

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlops import envs
from rlops.agents._xla.graphs import with_indices_checked
from rlops.agents.environments.masks import MASK_KEY
from rlops.agents.environments.spaces import (
    MaskedObservation,
    Observation,
    choice_sizes,
    observation_spec,
)
from rlops.agents.environments.wrappers import Checked, OwnGenerators, time_limit
from rlops.agents.errors import RunError
from rlops.agents.policies.actions import mask_parts, raw_action
from rlops.agents.settings import Settings
from rlops.envs.adapter import Adapter, action_dtype
from rlops.envs.base import Nest, array_spaces
from rlops.envs.rollouts import Actor, Carry, Transition, advance, unroll

_HARMLESS = (
    *(Checked, OwnGenerators),
    *(gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker),
)
_FAULTS = {
    "index": "The environment used an index that is out of range. Set xla=false to see where.",
    "mask": "The environment's action mask must be flags of 0 or 1 that allow an action.",
    "action": "The agent chose an action outside of its space. A network that gives NaN does that; "
    "lower learning_rate.",
    "finite": "The environment gave a reward or an observation that is not finite.",
}


def tensor_view(env: gym.Env, settings: Settings) -> "TensorView | None":
    """Of an environment from `EnvMaker`, if it is a `TensorEnv` that no wrapper changes."""
    adapter, inner = env.unwrapped, env
    if not isinstance(adapter, Adapter) or env.observation_space != adapter.observation_space:
        return None
    while not isinstance(inner, Checked):  # Those above it are rlops's own.
        inner = cast(gym.Wrapper, inner).env
    while type(inner) in _HARMLESS:
        inner = cast(gym.Wrapper, inner).env
    if inner is not adapter:
        return None
    masks = bool(settings.action_masks)
    return TensorView(adapter.tensor_env, env.action_space, time_limit(env), masks)


class TensorView(envs.TensorEnv):
    """It takes an agent's flat actions, and gives observations in the types that are stored.

    Nothing can raise under XLA, so its graphs note a fault, and `raise_faults` reports it later.

    Attributes:
      variables: those that its graphs use.
    """

    def __init__(
        self, env: envs.TensorEnv, actions: gym.Space, max_steps: int | None, has_masks: bool
    ) -> None:
        self._env, self.has_masks, self.max_steps = env, has_masks, max_steps
        self.observation_space, self.action_space = env.observation_space, actions
        self._faults = {name: tf.Variable(False, trainable=False) for name in _FAULTS}

        def step_once() -> object:
            action = tf.zeros([1, *(actions.shape or ())], action_dtype(actions))
            return advance(self, envs.start(self, 1, 0), action, tf.constant([0, 0]))

        trace = tf.function(step_once, autograph=False).get_concrete_function()
        self.variables = [*self._faults.values(), *trace.variables]

    def reset(self, batch_size: int, seed: tf.Tensor) -> tuple[Nest, Nest]:
        state, observation, _ = self._checked(lambda: envs.start(self._env, batch_size, seed))
        return (state, observation), self._stored(observation)

    def step(
        self, state: Nest, action: tf.Tensor, seed: tf.Tensor
    ) -> tuple[Nest, Nest, tf.Tensor, tf.Tensor]:
        space = self._env.action_space
        raw = raw_action(action, space, float32=True)
        raw = tf.nest.map_structure(
            lambda x, s: tf.cast(x, action_dtype(s)), raw, array_spaces(space)
        )
        carry = Carry(state[0], state[1], tf.zeros(action.shape[:1], tf.int64))
        after, step = self._checked(lambda: advance(self._env, carry, raw, seed))
        reward = tf.cast(step.reward, tf.float32)
        return after[:2], self._stored(after.observation), reward, step.terminated

    def unroll(
        self, act: Actor, carry: Carry, memory: Nest, length: int, seed: tf.Tensor
    ) -> tuple[tuple[Carry, Nest], tuple[Transition, Nest]]:
        """`rollouts.unroll`, in which observations are paired with their masks."""

        def act_on_pairs(carry: Carry, memory: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
            return act(carry._replace(observation=self._paired(carry.observation, 1)), memory, seed)

        last, (steps, records) = unroll(self, act_on_pairs, carry, memory, length, seed)
        numbers = tf.nest.flatten([steps.observation, steps.reward, steps.next_observation])
        finite = [tf.reduce_all(tf.math.is_finite(x)) for x in numbers if x.dtype.is_floating]
        self._note("finite", tf.stack(finite))
        if isinstance(self.action_space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            sizes = np.array(choice_sizes(self.action_space)).reshape(steps.action.shape[2:])
            self._note("action", (steps.action >= 0) & (tf.cast(steps.action, tf.int64) < sizes))
        if self.has_masks:
            flags = self._mask(steps.observation, 2)
            allows = tf.reduce_any(flags > 0, -1, keepdims=True)
            self._note("mask", allows & (tf.equal(flags, 0) | tf.equal(flags, 1)))
        paired = {
            x: self._paired(getattr(steps, x), 2) for x in ("observation", "next_observation")
        }
        return last, (steps._replace(**paired), records)

    def raise_faults(self) -> None:
        """Raises if a graph has met a fault since the last call."""
        found = [name for name, flag in self._faults.items() if flag.numpy()]
        for name in found:
            self._faults[name].assign(False)
        if found:
            # Each makes those after it, but for an action from an observation that was NaN.
            raise RunError(_FAULTS["finite" if found[-2:] == ["action", "finite"] else found[0]])

    def _checked(self, call: Callable[[], Nest]) -> Nest:
        results, in_range = with_indices_checked(call)
        if in_range:
            self._note("index", tf.stack(in_range))
        return results

    def _note(self, fault: str, holds: tf.Tensor) -> None:
        self._faults[fault].assign(self._faults[fault] | ~tf.reduce_all(holds))

    def _stored(self, observation: Observation) -> Observation:
        specs = observation_spec(self.observation_space)
        return tf.nest.map_structure(lambda spec, x: tf.cast(x, spec.dtype), specs, observation)

    def _mask(self, observation: Observation, axes: int) -> tf.Tensor:
        parts = mask_parts(observation[MASK_KEY], self._env.action_space)
        flat = [tf.reshape(x, [*x.shape[:axes], math.prod(x.shape[axes:])]) for x in parts]
        return tf.concat([tf.cast(x, tf.float32) for x in flat], -1)

    def _paired(self, observation: Observation, axes: int) -> Observation:
        if not self.has_masks:
            return observation
        legal = self._mask(observation, axes) > 0
        # Nothing is done once an episode has ended, so there the mask may be empty.
        return MaskedObservation(observation, legal | ~tf.reduce_any(legal, -1, keepdims=True))
