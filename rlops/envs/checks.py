"""Finds the mistakes in a `TensorEnv` that would raise no error and spoil what is learned."""

import copy
import functools

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from numpy.typing import ArrayLike

from rlops._core.interop import graphs
from rlops.envs.adapter import action_dtype
from rlops.envs.base import Nest, TensorEnv, array_spaces
from rlops.envs.rollouts import Carry, Transition, advance, start, unroll

# A prime, so that no other axis is likely to have the batch's size and pass for it.
_COPIES, _STEPS = 13, 100


def check(env: TensorEnv) -> None:
    """Plays `env` at random, and raises a `ValueError` that says what is wrong with it.

    It checks the structures, shapes and types of all results; that `reset` and `step` depend on
    their arguments alone; that the copies are independent of one another; and that observations
    are finite and in their space. `agents.train` makes the same checks, except that it lets a
    float leave the bounds of its `Box`.

    >>> from rlops import envs
    >>> check(envs.Pendulum())
    """
    steps = played_and_checked(env)
    for space, values in _observed(env, steps):
        if isinstance(space, spaces.Box):
            _require_within(env, space, values.astype(space.dtype), space.low, space.high)


def played_and_checked(env: TensorEnv) -> Transition:
    """Random steps in NumPy, once they have passed all of `check` but the bounds of floats."""
    name, carry = type(env).__name__, start(env, _COPIES, 0)
    actions = _random_actions(env)
    _check_reset(env, carry)

    def act(carry: Carry, t: tf.Tensor, seed: tf.Tensor) -> tuple[Nest, tf.Tensor, Nest]:
        return tf.nest.map_structure(lambda x: x[t], actions), t + 1, ()

    play = functools.partial(unroll, env, act, carry, tf.constant(0), _STEPS, 1)
    trace = tf.function(play, autograph=False).get_concrete_function()
    if graphs.draws_without_state(trace.graph):
        raise ValueError(f"{name} must draw from its seed, with the tf.random.stateless_* ops.")
    if graphs.writes_variables(trace.graph):
        raise ValueError(f"{name} changes a variable. Keep all that changes in its state.")
    (carry, _), (steps, _) = trace()
    steps = tf.nest.map_structure(np.asarray, steps)
    if not all(np.isfinite(x).all() for x in tf.nest.flatten(steps)):
        raise ValueError(f"{name} gave a reward or an observation that is not finite.")
    for space, values in _observed(env, steps):
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            _require_within(env, space, values, space.start, space.start + count - 1)
        elif space.dtype in (np.uint8, np.int8, bool):  # Storing it would wrap it around.
            bounds = (0, 255) if space.dtype == np.uint8 else (-128, 127)
            _require_within(
                env, space, values, *bounds if isinstance(space, spaces.Box) else (0, 1)
            )
    _check_step(env, carry, tf.nest.map_structure(lambda x: x[-1], actions))
    return steps


def _check_reset(env: TensorEnv, first: Carry) -> None:
    name = f"{type(env).__name__}.reset"
    if not _are_equal(start(env, _COPIES, 0), first):
        raise ValueError(
            f"{name} must depend on its seed alone, with the tf.random.stateless_* ops."
        )
    if _share_a_draw([start(env, _COPIES, seed).state for seed in range(8)]):
        raise ValueError(f"{name} gives all copies the same draw. Draw batch_size of them.")


def _share_a_draw(results: list[Nest]) -> bool:
    """Whether some array changes from seed to seed, but never from copy to copy."""
    arrays = map(np.array, zip(*map(tf.nest.flatten, results), strict=True))
    return any(_are_equal(x[:, 1:], x[:, :-1]) and not _are_equal(x[1:], x[:-1]) for x in arrays)


def _check_step(env: TensorEnv, carry: Carry, action: Nest) -> None:
    name, seed = f"{type(env).__name__}.step", tf.constant([0, 2])
    results = advance(env, carry, action, seed)
    if not _are_equal(advance(env, carry, action, seed), results):
        raise ValueError(
            f"{name} must depend on its arguments alone. Keep all that changes in the state, and "
            "draw from the seed with the tf.random.stateless_* ops."
        )
    # Among other neighbours, each copy must do as it did.
    for kept in 0, _COPIES // 2, _COPIES - 1:
        alone = tf.nest.map_structure(
            lambda x, i=kept: tf.gather(x, [i] * _COPIES), (carry, action)
        )
        pairs = zip(
            *map(tf.nest.flatten, (advance(env, alone[0], alone[1], seed), results)), strict=True
        )
        if not all(np.allclose(x[kept], y[kept], 1e-3, 1e-5, True) for x, y in pairs):
            raise ValueError(f"{name} mixes the copies. Look for a reduction with no axis.")
    if _share_a_draw([advance(env, alone[0], alone[1], seed + i) for i in range(8)]):
        raise ValueError(f"{name} gives all copies the same draw. Draw one for each.")


def _random_actions(env: TensorEnv) -> Nest:
    def draw(space: spaces.Space) -> tf.Tensor:
        space = copy.deepcopy(space)
        space.seed(0)
        rows = np.array([space.sample() for _ in range(_STEPS * _COPIES)], action_dtype(space))
        return tf.constant(rows.reshape(_STEPS, _COPIES, *rows.shape[1:]))

    return tf.nest.map_structure(draw, array_spaces(env.action_space))


def _observed(env: TensorEnv, steps: Transition) -> list[tuple[spaces.Space, np.ndarray]]:
    nests = array_spaces(env.observation_space), steps.observation, steps.next_observation
    parts = zip(*map(tf.nest.flatten, nests), strict=True)
    return [(space, np.concatenate(both)) for space, *both in parts]


def _require_within(
    env: TensorEnv, space: spaces.Space, values: np.ndarray, low: ArrayLike, high: ArrayLike
) -> None:
    if (outside := values[(values < low) | (values > high)]).size:
        raise ValueError(
            f"{type(env).__name__} gave an observation that holds {outside[0]}, outside of {space}."
        )


def _are_equal(first: Nest, second: Nest) -> bool:
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return all(np.asarray(x).tobytes() == np.asarray(y).tobytes() for x, y in pairs)
