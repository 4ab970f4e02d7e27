"""Chooses where in a ring the runs of a batch begin: uniformly, or by priority.

A draw gives the `[B]` keys at which `length` stored steps begin, and their importance weights,
or None for weights of 1.
"""

from collections.abc import Mapping

import numpy as np

from rlops.replay.restoring import SavedArray
from rlops.replay.ring import Ring
from rlops.replay.sum_tree import WEIGHT_RANGE, SumTree
from rlops.replay.table import Table

# Rejection is quick unless nearly every run crosses an end. Then one pass over the ring is.
_MOST_DRAWS = 16


def draw_uniformly(
    ring: Ring, rng: np.random.Generator, batch_size: int, length: int, replace: bool
) -> tuple[np.ndarray, None]:
    """Every run is as likely as any other."""
    total = ring.count_runs(length)
    if replace:
        ranks = rng.integers(0, total, batch_size)
    elif batch_size <= total:
        ranks = rng.choice(total, batch_size, replace=False)
    else:
        raise ValueError(f"Cannot draw {batch_size} of {total} transitions with replace=False.")
    return ring.keys_at(ranks, length), None


class Priorities:
    """Proportional prioritisation (Schaul et al., 2016). A slot's share is `(|p| + ε)^α`."""

    def __init__(self, ring: Ring, exponent: float, epsilon: float, top_must_be_held: bool) -> None:
        self._ring, self._exponent, self._epsilon = ring, exponent, epsilon
        self._tree = SumTree(ring)
        # No share is above `_top_share`. While `_top_slot` has that share, it is the highest held.
        self._top_share, self._top_slot, self._top_must_be_held = 1.0, 0, top_must_be_held

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes

    def admit(self, keys: np.ndarray | int) -> None:
        """Gives newly written rows the top share."""
        if self._top_must_be_held and self._tree[self._top_slot] != np.float32(self._top_share):
            # This pass is rare, since few batches hold the one row that vouches for the top.
            self._top_share = float(self._tree[: self._ring.slots_used].max(initial=0)) or 1.0
        slots = keys % self._ring.capacity
        self._tree[slots] = self._top_share
        self._top_slot = slots if isinstance(slots, int) else slots.max(initial=0)

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sets the priorities of those `keys` that the ring still holds."""
        shares = self._shares_of(priorities)
        self._raise_top(keys, shares, self._tree.set_held(keys, shares))

    def admit_run(self, keys: np.ndarray, priorities: np.ndarray | None) -> None:
        """Gives consecutive new rows these priorities, or else the top share."""
        kept = slice(-self._ring.rows_per_env, None)
        if priorities is None:
            self.admit(keys[kept])
        else:
            shares = self._shares_of(priorities)
            self._tree.set_held(keys[kept], shares[kept])
            self._raise_top(keys, shares, int(shares.argmax()))  # An overwritten row was seen too.

    def _shares_of(self, priorities: np.ndarray) -> np.ndarray:
        return (np.abs(priorities) + self._epsilon) ** self._exponent

    def _raise_top(self, keys: np.ndarray, shares: np.ndarray, highest: int) -> None:
        if highest >= 0 and shares.item(highest) >= self._top_share:
            self._top_share = min(shares.item(highest), WEIGHT_RANGE[1])
            self._top_slot = keys.item(highest) % self._ring.capacity

    def draw(
        self, rng: np.random.Generator, batch_size: int, length: int, importance_exponent: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A run is drawn in proportion to the share of its first step."""
        # One draw from each equal part of the total, shuffled so that any part of a batch is fair.
        fractions = np.arange(float(batch_size))
        rng.shuffle(fractions)
        fractions += rng.random(batch_size)
        fractions /= float(batch_size)
        if length == 1:
            keys, ratios = self._tree.draw(fractions)
        else:
            too_new = self._ring.newest_keys(length - 1) % self._ring.capacity
            keys, ratios = self._tree.draw_outside(fractions, too_new)
        return keys, ratios**importance_exponent

    def shares(self, keys: np.ndarray) -> np.ndarray:
        """What each row is drawn in proportion to."""
        return self._tree[keys % self._ring.capacity].astype(np.float64)

    def weights(self, keys: np.ndarray, importance_exponent: float) -> np.ndarray:
        """The importance weights of a batch, the largest being 1."""
        shares = self.shares(keys)
        return (shares.min() / shares) ** importance_exponent

    def state(self) -> dict[str, np.ndarray]:
        """What `restore` needs."""
        shares = self._tree[: self._ring.slots_used]
        top = shares.max(initial=0) or 1.0 if self._top_must_be_held else self._top_share
        return {"shares": shares, "top_share": np.array(top, np.float64)}

    def restore(self, arrays: Mapping[str, SavedArray]) -> None:
        """Takes `state()` back, once the ring has been restored."""
        self._tree.restore(arrays["shares"], self._ring.slots_used)
        self._top_share = float(np.asarray(arrays["top_share"]))


def draw_within_episodes(
    table: Table, priorities: Priorities | None, rng: np.random.Generator, count: int, length: int
) -> np.ndarray:
    """As the other draws, but only among runs whose steps are all of one episode."""
    ring, found = table.ring, np.zeros(0, np.int64)
    before_last = ring.num_envs * np.arange(length - 1)[:, None]
    for _ in range(_MOST_DRAWS):
        if priorities:
            keys, _ = priorities.draw(rng, count, length, 1.0)
        else:
            keys, _ = draw_uniformly(ring, rng, count, length, True)
        found = np.concatenate([found, keys[~table.stops_after(keys + before_last).any(0)]])
        if len(found) >= count:
            return found[:count]

    keys = ring.keys()
    stops = table.stops_after(keys) | (keys + ring.num_envs == ring.next_keys_of(keys))
    ends = np.flatnonzero(stops)
    steps_left = np.repeat(ends, np.diff(ends, prepend=-1)) - np.arange(len(keys)) + 1
    if steps_left.max() < length:
        raise ValueError(
            f"No episode has {length} stored steps; the most is {steps_left.max()}. Add more, or "
            "pass pad=True in place of within_episode."
        )
    keys = keys[steps_left >= length]
    shares = priorities.shares(keys) if priorities else np.ones(len(keys))
    return rng.choice(keys, count, p=shares / shares.sum())


def mix_of_maximum_and_mean(errors: np.ndarray, mask: np.ndarray, max_weight: float) -> np.ndarray:
    """R2D2's `[B]` priorities from `[T, B]` errors. A sequence with no step in `mask` gets 0."""
    sizes = np.where(mask, np.abs(errors), 0.0)
    means = (sizes / np.maximum(mask.sum(axis=0), 1)).sum(axis=0)
    return max_weight * sizes.max(axis=0, initial=0.0) + (1 - max_weight) * means
