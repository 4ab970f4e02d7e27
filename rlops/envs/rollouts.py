"""Steps a `TensorEnv`, with time limits, resets and final observations handled once."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import gymnasium as gym
import tensorflow as tf

from rlops._core.checking.scalars import check_count
from rlops._core.interop.private import hide_from_autograph
from rlops._core.maths import random
from rlops._core.maths.axes import align_first_axes
from rlops._core.types import TensorLike
from rlops.envs.base import Nest, TensorEnv, conformed, with_shape


class Carry(NamedTuple):
    """Where `B` copies are: their `state`, the `observation` to act on, and their `[B]` `time`.

    `time` counts the steps of each copy's episode, so it is 0 as an episode starts.
    """

    state: Nest
    observation: Nest
    time: tf.Tensor


class Transition(NamedTuple):
    """One step of `B` environments; stacked over time, each field is `[T, B, ...]`.

    `next_observation` is what the action led to, and never the start of the next episode.
    """

    observation: Nest
    action: Nest
    reward: TensorLike
    next_observation: Nest
    terminated: TensorLike
    truncated: TensorLike


#: From the carry, its own memory and a seed, to the action, its next memory and more to record.
Actor: TypeAlias = Callable[[Carry, Nest, tf.Tensor], tuple[Nest, Nest, Nest]]


@hide_from_autograph
def start(env: TensorEnv, batch_size: int, seed: random.Seed) -> Carry:
    """Starts an episode in each of `batch_size` copies of `env`."""
    if not isinstance(env, TensorEnv):
        raise TypeError(f"env must be an instance of a TensorEnv subclass; got {env!r}.")
    for space in "observation_space", "action_space":
        if not isinstance(getattr(env, space, None), gym.Space):
            raise ValueError(f"{type(env).__name__} needs an {space} from gymnasium.spaces.")
    if env.max_steps is not None:
        check_count(f"{type(env).__name__}.max_steps", env.max_steps)
    count, name = check_count("batch_size", batch_size), f"{type(env).__name__}.reset"
    results = env.reset(count, random.stateless_seed(seed))
    if not (isinstance(results, tuple) and len(results) == 2):
        raise ValueError(f"{name} must return (state, observation).")

    def batch_first(x: TensorLike) -> tf.Tensor:
        return with_shape(x, [count, *tf.convert_to_tensor(x).shape[1:]], f"{name}: the state")

    observation = conformed(results[1], env.observation_space, count, f"{name}: the observation")
    state = tf.nest.map_structure(batch_first, results[0])
    return Carry(state, observation, tf.zeros([count], tf.int64))


@hide_from_autograph
def rollout(
    env: TensorEnv,
    policy: Callable[[Nest, tf.Tensor], Nest],
    carry: Carry,
    num_steps: int,
    seed: random.Seed,
) -> tuple[Carry, Transition]:
    """Takes `num_steps` steps in each copy. A copy whose episode ends starts a new one at once.

    It runs eagerly, in a `tf.function` and under XLA.

    Args:
      env: the environment.
      policy: from `[B, ...]` observations and a `[2]` seed to `[B, ...]` actions.
      carry: what `start` or the last rollout gave.
      num_steps: `T`.
      seed: an integer or two. Change it for each rollout, or pass None for a new one.

    Returns:
      The carry to go on from, and the `[T, B, ...]` steps.

    >>> from rlops import envs
    >>> env = envs.CartPole()
    >>> push_right = lambda observation, seed: tf.ones([4], tf.int32)
    >>> carry, steps = rollout(env, push_right, start(env, 4, seed=0), 12, seed=1)
    >>> steps.observation.shape.as_list(), int(tf.math.count_nonzero(steps.terminated))
    ([12, 4, 4], 4)
    """
    if not isinstance(carry, Carry):
        raise TypeError("rollout: carry must be what start or the last rollout gave.")

    def act(carry: Carry, memory: Nest, seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
        return policy(carry.observation, seed), memory, ()

    (carry, _), (steps, _) = unroll(env, act, carry, (), check_count("num_steps", num_steps), seed)
    return carry, steps


def unroll(
    env: TensorEnv, act: Actor, carry: Carry, memory: Nest, length: int, seed: random.Seed
) -> tuple[tuple[Carry, Nest], tuple[Transition, Nest]]:
    """`rollout` for an `Actor`: the last carry and memory, and the steps with its records."""

    def turn(before: tuple[Carry, Nest], seeds: tf.Tensor) -> tuple[object, object]:
        carry, memory = before
        action, memory, record = act(carry, memory, seeds[0])
        carry, step = advance(env, carry, action, seeds[1])
        ended = step.terminated | step.truncated
        restarted = functools.partial(_restarted, env, carry, ended, seeds[2])
        return (tf.cond(tf.reduce_any(ended), restarted, lambda: carry), memory), (step, record)

    # One draw for all the steps costs about as much as a draw for one.
    return _scan(turn, (carry, memory), random.integers([length, 3, 2], seed))


def advance(
    env: TensorEnv, carry: Carry, action: Nest, seed: tf.Tensor
) -> tuple[Carry, Transition]:
    """One step, with its results checked and the time limit applied, but no reset."""
    count, name = carry.time.shape[0], f"{type(env).__name__}.step"
    action = conformed(action, env.action_space, count, f"{name}: the action")
    results = env.step(carry.state, action, seed)
    if not (isinstance(results, tuple) and len(results) == 4):
        raise ValueError(
            f"{name} must return (state, observation, reward, terminated). For a time limit, set "
            "max_steps."
        )
    state = _like(carry.state, results[0], f"{name}: the state")
    observation = conformed(results[1], env.observation_space, count, f"{name}: the observation")
    observation = _like(carry.observation, observation, f"{name}: the observation")
    reward = with_shape(results[2], [count], f"{name}: the reward")
    reward = reward if reward.dtype.is_floating else tf.cast(reward, tf.float32)
    terminated = with_shape(results[3], [count], f"{name}: terminated")
    if not terminated.dtype.is_bool:
        raise ValueError(f"{name}: terminated must be bool; got {terminated.dtype.name}.")
    time = carry.time + 1
    truncated = tf.zeros_like(terminated) if env.max_steps is None else time >= int(env.max_steps)
    step = Transition(carry.observation, action, reward, observation, terminated, truncated)
    return Carry(state, observation, time), step


def _like(before: Nest, after: Nest, what: str) -> Nest:
    try:
        tf.nest.assert_same_structure(before, after, check_types=False)
    except (TypeError, ValueError):
        raise ValueError(f"{what} must have the structure that reset gives it.") from None
    tensors = []
    for old, new in zip(tf.nest.flatten(before), tf.nest.flatten(after), strict=True):
        tensors.append(new := with_shape(new, old.shape.as_list(), what))
        if new.dtype != old.dtype:
            raise ValueError(f"{what} is {new.dtype.name}, but reset gives {old.dtype.name}.")
    return tf.nest.pack_sequence_as(before, tensors)


def _restarted(env: TensorEnv, carry: Carry, ended: tf.Tensor, seed: tf.Tensor) -> Carry:
    def choose(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
        return tf.where(align_first_axes(ended, old), new, old)

    return tf.nest.map_structure(choose, start(env, ended.shape[0], seed), carry)


def _scan(
    turn: Callable[[Nest, tf.Tensor], tuple[Nest, Nest]], first: Nest, inputs: tf.Tensor
) -> tuple[Nest, Nest]:
    """The last of `turn`'s first results, and its second results stacked.

    `tf.scan` would need the shapes of those beforehand, and would carry them along as well.
    """
    if tf.executing_eagerly():
        rows = []
        for x in inputs:
            first, row = turn(first, x)
            rows.append(row)
        return first, tf.nest.map_structure(lambda *x: tf.stack(x), *rows)

    function = tf.function(functools.partial(turn), autograph=False)
    traced, length = function.get_concrete_function(first, inputs[0]), inputs.shape[0]
    row = traced.structured_outputs[1]
    columns = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in tf.nest.flatten(row)]

    def body(t: tf.Tensor, carried: Nest, columns: list[tf.TensorArray]) -> tuple[object, ...]:
        carried, row = traced(carried, inputs[t])
        pairs = zip(columns, tf.nest.flatten(row), strict=True)
        return t + 1, carried, [column.write(t, x) for column, x in pairs]

    _, last, columns = tf.while_loop(
        lambda t, *_: t < length,
        body,
        (0, first, columns),
        parallel_iterations=1,
        maximum_iterations=length,
    )
    stacks = [tf.ensure_shape(x.stack(), [length, *x.element_shape]) for x in columns]
    return last, tf.nest.pack_sequence_as(row, stacks)
