"""Chooses where in a ring the runs of a batch begin: uniformly, or by priority.

A draw gives the `[B]` keys at which `length` stored steps begin, and their importance weights.
"""

from collections.abc import Mapping

import numpy as np

from rlops.replay.ring import Ring
from rlops.replay.sum_tree import SumTree

_FLOAT32 = np.finfo(np.float32)


def draw_uniformly(
    ring: Ring, rng: np.random.Generator, batch_size: int, length: int, replace: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Every run is as likely as any other."""
    counts = np.maximum(ring.sizes - (length - 1), 0)
    total = int(counts.sum())
    if not replace and batch_size > total:
        raise ValueError(f"Cannot draw {batch_size} of {total} transitions with replace=False.")
    ranks = rng.choice(total, batch_size, replace=replace)
    return ring.keys_at(ranks, counts), np.ones(batch_size)


class Priorities:
    """Proportional prioritisation (Schaul et al., 2016). A slot's share is `(|p| + ε)^α`."""

    def __init__(self, ring: Ring, exponent: float, epsilon: float) -> None:
        self._ring, self._exponent, self._epsilon = ring, exponent, epsilon
        self._tree = SumTree(ring.capacity)
        self._top_share = 1.0

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes

    def admit(self, slots: np.ndarray) -> None:
        """Gives newly written slots the largest share so far."""
        self._tree[slots] = self._top_share

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sets the priorities of those `keys` that the ring still holds."""
        held = self._ring.holds(keys)
        shares = (np.abs(priorities[held]) + self._epsilon) ** self._exponent
        shares = shares.clip(_FLOAT32.tiny, _FLOAT32.max)
        self._tree[keys[held] % self._ring.capacity] = shares
        self._top_share = float(shares.max(initial=self._top_share))

    def draw(
        self, rng: np.random.Generator, batch_size: int, length: int, importance_exponent: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A run is drawn in proportion to the share of its first step."""
        # One draw from each equal part of the total, shuffled so that any part of a batch is fair.
        fractions = (rng.permutation(batch_size) + rng.random(batch_size)) / batch_size
        if length == 1:
            slots = self._tree.find(fractions)
        else:
            too_new = self._ring.newest_keys(length - 1) % self._ring.capacity
            slots = self._tree.find_outside(fractions, too_new)
        shares = self._tree[slots].astype(np.float64)
        return self._ring.keys_in(slots), (shares.min() / shares) ** importance_exponent

    def state(self) -> dict[str, np.ndarray]:
        """What `restore` needs."""
        used = slice(self._ring.slots_used)
        return {"shares": self._tree[used], "top_share": np.array(self._top_share)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Takes `state()` back, once the ring has been restored."""
        self._tree[np.arange(self._ring.slots_used)] = arrays["shares"]
        self._top_share = float(arrays["top_share"])
