"""Reads windows and sequences out of a `TensorTable`, by the rules of `batches.py`."""

import functools

import tensorflow as tf

from rlops._core.maths.axes import append_axes
from rlops._core.types import TensorLike
from rlops.replay.batches import Sequences, Transitions
from rlops.replay.tensor_table import TensorTable

#: A row's flag that its observation is not where the step before it led.
AFTER_CUT = "after_cut"
_FIRST = "observation", "action", "extras"
_LAST = "next_observation", "terminated", "truncated"


class Reader:
    """A ring at one moment. As in `Ring`, the row after the key `k` has the key `k + num_envs`."""

    def __init__(
        self, table: TensorTable, capacity: int, num_envs: int, next_key: tf.Tensor
    ) -> None:
        self._table, self._capacity, self._num_envs = table, capacity, num_envs
        self.next_key, self.oldest_key = next_key, tf.maximum(next_key - capacity, 0)

    def holds(self, keys: tf.Tensor) -> tf.Tensor:
        """Whether each row has been written, and not yet overwritten."""
        return (keys >= self.oldest_key) & (keys < self.next_key)

    def slots(self, keys: tf.Tensor) -> tf.Tensor:
        """Where the rows live. Any key gives a slot, and none pays for a division of its own."""
        offsets = tf.clip_by_value(keys - self.oldest_key, 0, self._capacity - 1)
        slots = offsets + self.oldest_key % self._capacity
        return tf.where(slots < self._capacity, slots, slots - self._capacity)

    def keys_in(self, slots: tf.Tensor) -> tf.Tensor:
        """The keys of the rows that the `slots` hold."""
        offsets = slots - self.oldest_key % self._capacity
        return self.oldest_key + tf.where(offsets < 0, offsets + self._capacity, offsets)

    def read(self, keys: tf.Tensor, *names: str) -> dict[str, TensorLike]:
        """Some fields of the rows."""
        return self._table.read(self.slots(keys), names)

    def run_from(self, keys: tf.Tensor, length: int) -> tuple[tf.Tensor, tf.Tensor]:
        """`[length, B]` keys from `keys` on, and which of them are in the first one's episode."""
        steps = keys + self._num_envs * tf.range(length, dtype=tf.int64)[:, None]
        flags = self.read(steps, "terminated", "truncated", AFTER_CUT)
        ended = flags["terminated"] | flags["truncated"]
        apart = ended[:-1] | flags[AFTER_CUT][1:] | ~self.holds(steps[1:])
        return steps, tf.concat([tf.ones_like(ended[:1]), _before_first(apart)], 0)

    def transitions(
        self, keys: tf.Tensor, weights: tf.Tensor, discount: tf.Tensor, n_step: int
    ) -> Transitions:
        """The windows of up to `n_step` steps that begin at `keys`."""
        discount = tf.cast(discount, tf.float32)
        if n_step == 1:
            rows = self.read(keys, "reward", *_FIRST, *_LAST)
        else:
            steps, inside = self.run_from(keys, n_step)
            later = tf.reduce_sum(tf.cast(inside[1:], tf.int64), 0)
            first = self.read(keys, *_FIRST)
            last = self.read(keys + later * self._num_envs, "extras", *_LAST)
            nexts = {name: x for name, x in last["extras"].items() if name.startswith("next_")}
            scales = discount ** tf.range(n_step, dtype=tf.float32)[:, None]
            rewards = tf.where(inside & (scales > 0), self.read(steps, "reward")["reward"], 0.0)
            rows = last | first | {"extras": first["extras"] | nexts}
            rows["reward"] = tf.reduce_sum(scales * rewards, 0)
            discount **= tf.cast(later + 1, tf.float32)
        discounts = tf.where(rows["terminated"], 0.0, discount)
        return Transitions(**rows, discount=discounts, keys=keys, weights=weights)

    def sequences(
        self,
        keys: tf.Tensor,
        weights: tf.Tensor,
        discount: tf.Tensor,
        length: int,
        pad: bool,
        burn_in: int,
    ) -> Sequences:
        """The `burn_in` steps before `keys` and `length` from them on, all stored unless `pad`."""
        steps, mask = self.run_from(keys, length)
        mask = mask if pad else tf.ones_like(mask)
        has_extras = mask
        if burn_in:
            earlier, is_real = self._run_before(keys, burn_in)
            steps, mask = tf.concat([earlier, steps], 0), tf.concat([is_real, mask], 0)
            has_extras = tf.concat([tf.ones_like(is_real), has_extras], 0)
        rows, following = self.read(steps, "reward", *_FIRST, *_LAST), steps + self._num_envs
        is_cut = self.read(following, AFTER_CUT)[AFTER_CUT] & self.holds(following)
        rows["truncated"] |= is_cut & ~rows["terminated"]
        extras = rows.pop("extras")
        if pad or burn_in:
            rows = tf.nest.map_structure(functools.partial(_zero_unless, mask), rows)
            extras = tf.nest.map_structure(functools.partial(_zero_unless, has_extras), extras)
        discounts = tf.where(mask & ~rows["terminated"], tf.cast(discount, tf.float32), 0.0)
        return Sequences(
            **rows, discount=discounts, extras=extras, keys=keys, weights=weights, mask=mask
        )

    def _run_before(self, keys: tf.Tensor, length: int) -> tuple[tf.Tensor, tf.Tensor]:
        """As `run_from`, before `keys`. The episode's earliest key stands for those outside."""
        backwards = keys - self._num_envs * tf.range(length + 1, dtype=tf.int64)[:, None]
        flags = self.read(backwards, "terminated", "truncated", AFTER_CUT)
        ended = flags["terminated"] | flags["truncated"]
        inside = _before_first(ended[1:] | flags[AFTER_CUT][:-1] | ~self.holds(backwards[1:]))
        earliest = keys - self._num_envs * tf.reduce_sum(tf.cast(inside, tf.int64), 0)
        return tf.maximum(backwards[1:], earliest)[::-1], inside[::-1]


def _before_first(flags: tf.Tensor) -> tf.Tensor:
    """True in each column of `[T, B]` flags before its first true one. A cumsum is slower."""
    count = flags.shape[0]
    times = tf.range(count)[:, None]
    return times < tf.reduce_min(tf.where(flags, times, count), 0)


def _zero_unless(mask: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.where(append_axes(mask, x.shape.rank - 2), x, tf.zeros_like(x))
