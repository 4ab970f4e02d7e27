"""A replay buffer in TensorFlow variables, which a compiled function can fill and sample."""

from __future__ import annotations  # Or help() spells out every TensorLike.

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import UNIT, Discount, Mask, Real
from rlops._core.checking.checks import checked, require
from rlops._core.checking.scalars import check_count, check_fraction, check_number
from rlops._core.maths import random
from rlops._core.types import TensorLike
from rlops.replay import graphs
from rlops.replay.batches import Sequences, Transitions
from rlops.replay.tensor_batches import AFTER_CUT, Reader
from rlops.replay.tensor_fields import as_specs, conformed
from rlops.replay.tensor_priorities import TensorPriorities
from rlops.replay.tensor_table import TensorTable

_Batch = TypeVar("_Batch", Transitions, Sequences)
_MOST_DRAWS = 10_000


class TensorReplayBuffer(tf.Module):
    """`ReplayBuffer` for a loop that runs in one graph, under XLA too.

    Its methods take and give tensors, and it gives the same batches for the same keys. No call
    copies the store. `tf.train.Checkpoint` saves it. All environments step together, and rewards
    are float32. Under XLA, where nothing raises, a batch that cannot be drawn is NaN.

    Args:
      observation_spec: a `tf.TensorSpec` or a Gymnasium space, or dicts and tuples of them, for
        one observation.
      action_spec: the same, for one action.
      capacity: transitions held in all, rounded down to a multiple of `num_envs`.
      num_envs: how many environments write to it.
      priority_exponent: as in `ReplayBuffer`.
      priority_epsilon: as in `ReplayBuffer`.
      extras_spec: by name, the spec of each further field.
      check_continuity: as in `ReplayBuffer`.
      seed: makes sampling repeat.
      name: the module's name.

    >>> number = tf.TensorSpec([], tf.float32)
    >>> buffer = TensorReplayBuffer(number, tf.TensorSpec([], tf.int32), 100)
    >>> @tf.function(jit_compile=True)
    ... def add_and_read():
    ...     first = buffer.add_batch([0.0], [1], [1.0], [1.0], [False])
    ...     buffer.add_batch([1.0], [0], [4.0], [2.0], [False])
    ...     return buffer.get(first, n_step=2, discount=0.5)
    >>> add_and_read().reward.numpy().tolist()
    [3.0]
    """

    def __init__(
        self,
        observation_spec: TensorLike,
        action_spec: TensorLike,
        capacity: float,
        *,
        num_envs: int = 1,
        priority_exponent: float = 0.0,
        priority_epsilon: float = 1e-6,
        extras_spec: Mapping[str, TensorLike] | None = None,
        check_continuity: bool = True,
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.num_envs, capacity = (
            check_count("num_envs", num_envs),
            check_count("capacity", capacity),
        )
        if capacity < num_envs:
            raise ValueError(f"capacity must be at least num_envs = {num_envs}; got {capacity}.")
        if not 0 < priority_epsilon < np.inf:
            raise ValueError(f"priority_epsilon must be above 0; got {priority_epsilon!r}.")
        self.capacity = capacity - capacity % self.num_envs
        observation, flag = as_specs(observation_spec, "observation"), tf.TensorSpec([], tf.bool)
        specs = {
            "observation": observation,
            "next_observation": observation,
            "extras": as_specs(dict(extras_spec or {}), "extras"),
            "action": as_specs(action_spec, "action"),
            "reward": tf.TensorSpec([]),
            "terminated": flag,
            "truncated": flag,
        }
        self._specs = specs.items  # A module would take apart and track a dict that it held.
        self._table = TensorTable(specs | {AFTER_CUT: flag}, self.capacity)
        self._last_observation = [
            tf.Variable(
                tf.zeros([self.num_envs, *x.shape], _on_any_device(x.dtype)), trainable=False
            )
            for x in (tf.nest.flatten(observation) if check_continuity else [])
        ]
        self._priorities = None
        if exponent := check_fraction("priority_exponent", priority_exponent):
            self._priorities = TensorPriorities(self.capacity, exponent, float(priority_epsilon))
        key = np.random.default_rng(seed).integers(2**31)
        self._written = tf.Variable(0, dtype=tf.int64, trainable=False)
        #: Its second number counts the reads.
        self._seed = tf.Variable([key, 0], dtype=tf.int64, trainable=False)

    def __len__(self) -> int:
        graphs.refuse_if_traced("len(buffer)", "Use buffer.size, which is a tensor.")
        return int(self.size)

    def __bool__(self) -> bool:
        return True  # TensorFlow asks that of a method's owner, also while it traces.

    @property
    def size(self) -> tf.Tensor:
        """How many transitions it holds, as an int64 tensor."""
        return tf.minimum(self._written * self.num_envs, self.capacity)

    @checked(reward="E", terminated=Mask("E"), truncated=Mask("E"), priorities="E")
    def add_batch(
        self,
        observation: TensorLike,
        action: TensorLike,
        reward: TensorLike,
        next_observation: TensorLike,
        terminated: TensorLike,
        truncated: TensorLike = None,
        *,
        extras: Mapping[str, TensorLike] | None = None,
        priorities: TensorLike = None,
        name: str | None = None,
    ) -> tf.Tensor:
        """Stores one step of every environment, and returns the `[num_envs]` keys.

        At an episode's end, `next_observation` is its final observation, as in `envs.rollout`.
        """
        fields = dict(observation=observation, action=action, next_observation=next_observation)
        return self._add([], fields, extras, reward, terminated, truncated, priorities)

    @checked(reward="T E", terminated=Mask("T E"), truncated=Mask("T E"), priorities="T E")
    def extend(
        self,
        observation: TensorLike,
        action: TensorLike,
        reward: TensorLike,
        next_observation: TensorLike,
        terminated: TensorLike,
        truncated: TensorLike = None,
        *,
        extras: Mapping[str, TensorLike] | None = None,
        priorities: TensorLike = None,
        name: str | None = None,
    ) -> tf.Tensor:
        """As `add_batch`, for `[T, num_envs, ...]` steps: `extend(*steps)` stores a rollout."""
        fields = dict(observation=observation, action=action, next_observation=next_observation)
        length = check_count("extend: the static number of steps", reward.shape[0])
        return self._add([length], fields, extras, reward, terminated, truncated, priorities)

    @checked(discount=Discount("()"))
    def get(
        self,
        keys: TensorLike,
        *,
        discount: TensorLike = 0.99,
        n_step: int = 1,
        name: str | None = None,
    ) -> Transitions:
        """The windows that begin at the `[B]` `keys`, as in `sample`, with weights of 1."""
        keys, n_step, ring = _as_keys(keys), check_count("n_step", n_step), self._reader()

        def read(seed: tf.Tensor) -> tuple[Transitions, tf.Tensor]:
            batch = ring.transitions(keys, tf.ones_like(keys, tf.float32), discount, n_step)
            return batch, ring.holds(keys)

        return self._read(read, ring.next_key > 0, "keys", "must name stored transitions")

    @checked(discount=Discount("()"), importance_exponent=Real("()", UNIT))
    def sample(
        self,
        batch_size: int,
        *,
        discount: TensorLike = 0.99,
        n_step: int = 1,
        importance_exponent: TensorLike = 1.0,
        name: str | None = None,
    ) -> Transitions:
        """Draws windows of up to `n_step` steps with replacement, as `ReplayBuffer` does."""
        count, n_step = check_count("batch_size", batch_size), check_count("n_step", n_step)
        ring = self._reader()

        def read(seed: tf.Tensor) -> tuple[Transitions, tf.Tensor]:
            keys, chances = self._draw(ring, count, 1, seed)
            weights = _weights(chances, importance_exponent)
            return ring.transitions(keys, weights, discount, n_step), chances > 0

        return self._read(read, ring.next_key > 0, "the buffer", "must hold a transition")

    @checked(discount=Discount("()"), importance_exponent=Real("()", UNIT))
    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        discount: TensorLike = 0.99,
        importance_exponent: TensorLike = 1.0,
        pad: bool = False,
        burn_in: int = 0,
        within_episode: bool = False,
        name: str | None = None,
    ) -> Sequences:
        """Draws runs of consecutive steps, as `ReplayBuffer.sample_sequences` does.

        With `within_episode` it draws again until each run fits, and fails after 10,000 tries.
        """
        count, length = check_count("batch_size", batch_size), check_count("length", length)
        burn_in, ring = check_number("burn_in", burn_in, int, 0), self._reader()
        stored = 1 if pad and not within_episode else length

        def fits(keys: tf.Tensor) -> tf.Tensor:
            return ring.run_from(keys, length)[1][-1] if within_episode else keys >= 0

        def draw_again(seed: tf.Tensor, keys: tf.Tensor, chances: tf.Tensor) -> list[tf.Tensor]:
            seed, kept = random.integers([2], seed), fits(keys)
            new_keys, new_chances = self._draw(ring, count, stored, seed)
            return [seed, tf.where(kept, keys, new_keys), tf.where(kept, chances, new_chances)]

        def read(seed: tf.Tensor) -> tuple[Sequences, tf.Tensor]:
            keys, chances = self._draw(ring, count, stored, seed)
            if within_episode:
                _, keys, chances = tf.while_loop(
                    lambda _, keys, __: ~tf.reduce_all(fits(keys)),
                    draw_again,
                    [seed, keys, chances],
                    parallel_iterations=1,
                    maximum_iterations=_MOST_DRAWS,
                )
            weights = _weights(chances, importance_exponent)
            batch = ring.sequences(keys, weights, discount, length, pad, burn_in)
            return batch, fits(keys) & (chances > 0)

        is_ready = ring.next_key - ring.oldest_key >= stored * self.num_envs
        whose = "an episode" if within_episode else "each environment"
        return self._read(read, is_ready, "the buffer", f"must hold {stored} steps of {whose}")

    @checked(priorities="B")
    def update_priorities(
        self, keys: TensorLike, priorities: TensorLike, *, name: str | None = None
    ) -> None:
        """Sets the priorities of `[B]` `keys`, as `ReplayBuffer.update_priorities` does."""
        keys = _as_keys(keys)
        if not keys.shape.is_compatible_with(priorities.shape):
            raise ValueError(
                f"update_priorities: got {keys.shape} keys, {priorities.shape} priorities."
            )
        priorities = _finite(priorities)
        if self._priorities is not None:
            ring = self._reader()
            slots = tf.where(ring.holds(keys), ring.slots(keys), -tf.ones_like(keys))
            self._priorities.update(slots, priorities)

    def state(self) -> dict[str, np.ndarray]:
        """Its contents as arrays, without the unused rows, to store in a file of your own."""
        shares = {} if self._priorities is None else self._priorities.state(len(self))
        counts = {"written": np.asarray(self._written), "seed": np.asarray(self._seed)}
        last = {f"last/{i}": np.asarray(x) for i, x in enumerate(self._last_observation)}
        return self._table.state(len(self)) | shares | counts | last

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes back the `state()` of a buffer that was made with the same arguments."""
        self._table.load_state(state)
        if self._priorities is not None:
            self._priorities.load_state(state)
        for i, variable in enumerate(self._last_observation):
            variable.assign(state[f"last/{i}"])
        self._written.assign(state["written"])
        self._seed.assign(state["seed"])

    def _steps_written(self) -> tf.Tensor:
        # Adding this 0 makes what follows depend on the reads so far; see `_read`.
        return self._written + tf.minimum(self._seed[1], 0)

    def _reader(self) -> Reader:
        return Reader(
            self._table, self.capacity, self.num_envs, self._steps_written() * self.num_envs
        )

    def _read(
        self,
        read: Callable[[tf.Tensor], tuple[_Batch, tf.Tensor]],
        is_ready: tf.Tensor,
        argument: str,
        rule: str,
    ) -> _Batch:
        """The batch that `read` gives from a new seed, provided that its `[B]` flags are true.

        XLA writes in place only if it can prove that all earlier reads are over; else it copies
        the store. A branch ends as a whole, so the count that comes out of this one is that proof.
        """
        seed, results = tf.identity(self._seed), []
        require(is_ready, tf.zeros([]), argument, rule)

        def reading() -> tuple[object, tf.Tensor]:
            results.append(read(random.stateless_seed(seed)))
            return results[0], seed + tf.constant([0, 1], tf.int64)

        def nothing() -> tuple[object, tf.Tensor]:
            return tf.nest.map_structure(_zeros_like, results[0]), seed

        (batch, is_sound), seed = tf.cond(is_ready, reading, nothing)
        self._seed.assign(seed)
        reward, weights = (
            require(is_sound, x, argument, rule) for x in (batch.reward, batch.weights)
        )
        return batch._replace(reward=reward, weights=weights)

    def _draw(
        self, ring: Reader, count: int, length: int, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`count` keys at which `length` stored steps begin, and their relative chances."""
        fractions = random.uniform([count], seed, tf.float64)
        too_new = ring.next_key - (length - 1) * self.num_envs
        if self._priorities is None:
            runs = tf.cast(too_new - ring.oldest_key, tf.float64)
            return ring.oldest_key + tf.cast(fractions * runs, tf.int64), tf.ones_like(fractions)
        excluded = tf.stack([too_new, ring.next_key]) % self.capacity if length > 1 else None
        slots, chances = self._priorities.draw(fractions, excluded)
        return tf.minimum(ring.keys_in(slots), too_new - 1), chances  # Whatever the rounding.

    def _add(
        self,
        time: list[int],
        fields: dict[str, TensorLike],
        extras: Mapping[str, TensorLike] | None,
        reward: tf.Tensor,
        terminated: tf.Tensor,
        truncated: tf.Tensor | None,
        priorities: tf.Tensor | None,
    ) -> tf.Tensor:
        leading, length = [*time, self.num_envs], self.capacity // self.num_envs
        fields |= {"extras": dict(extras or {}), "reward": reward, "terminated": terminated}
        fields["truncated"] = tf.zeros_like(terminated) if truncated is None else truncated
        rows, written = conformed(fields, dict(self._specs()), leading), self._steps_written()
        count = rows["reward"].shape[0]
        times = written + tf.range(count, dtype=tf.int64)
        envs = tf.range(self.num_envs, dtype=tf.int64)
        # Of more steps than fit, the first would be overwritten in no certain order.
        kept = slice(max(count - length, 0), None)
        slots = tf.truncatemod(times[kept, None], length) * self.num_envs + envs
        if priorities is not None:
            priorities = tf.reshape(_finite(tf.reshape(priorities, [count, -1]))[kept], [-1])
        rows[AFTER_CUT] = self._cuts(rows)
        self._table.write(slots, tf.nest.map_structure(lambda x: x[kept], rows))
        if self._priorities is not None:
            self._priorities.update(tf.reshape(slots, [-1]), priorities)
        self._written.assign(written + count)
        return tf.reshape(times[:, None] * self.num_envs + envs, leading)

    def _cuts(self, rows: dict[str, TensorLike]) -> tf.Tensor:
        """Whether each new row does not begin where the step before it led."""
        differs = tf.zeros_like(rows["terminated"])
        pairs = zip(
            *(tf.nest.flatten(rows[x]) for x in ("observation", "next_observation")), strict=True
        )
        for last, (x, following) in zip(self._last_observation, pairs, strict=False):
            x, following = tf.cast(x, last.dtype), tf.cast(following, last.dtype)
            before = tf.concat([last[None], following[:-1]], 0)
            is_number = tf.equal(x, x) | tf.equal(before, before)
            differs |= tf.reduce_any(
                tf.not_equal(x, before) & is_number, list(range(2, x.shape.rank))
            )
            last.assign(following[-1])
        return differs


def _on_any_device(dtype: tf.DType) -> tf.DType:
    return tf.int64 if dtype == tf.int32 else dtype  # A GPU keeps no int32 variable.


def _as_keys(keys: TensorLike) -> tf.Tensor:
    keys = tf.convert_to_tensor(keys, dtype_hint=tf.int64)
    if not keys.dtype.is_integer or keys.shape.rank != 1:
        raise ValueError(f"keys must be [B] integers; got {keys.dtype.name} {keys.shape}.")
    return tf.cast(keys, tf.int64)


def _finite(priorities: tf.Tensor) -> tf.Tensor:
    return require(tf.math.is_finite(priorities), priorities, "priorities", "must be finite")


def _weights(chances: tf.Tensor, exponent: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_min(chances) / chances, tf.float32) ** tf.cast(exponent, tf.float32)


def _zeros_like(x: tf.Tensor) -> tf.Tensor:
    """`x` is in the other branch, so only its static shape can be used."""
    return tf.zeros([size or 0 for size in x.shape], x.dtype)
