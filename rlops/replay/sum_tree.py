"""Draws slots in proportion to their weights."""

import numpy as np

# A wide tree is four levels deep for a million slots, so a batch costs a few NumPy calls, and its
# inner nodes add only 6% to the bytes of the leaves.
_FANOUT = 32
_MAX_PENDING = 256


class SumTree:
    """Non-negative float32 weights, with float64 sums over them.

    A write only notes its slots. The sums above them are recomputed in bulk, never adjusted, so
    they do not drift.
    """

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []
        while not self._levels or size > 1:
            size = -(-size // _FANOUT)
            self._levels.append(np.zeros(size * _FANOUT, "f8" if self._levels else "f4"))
        self._pending: list[np.ndarray] = []

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def __getitem__(self, slots: np.ndarray | slice) -> np.ndarray:
        return self._levels[0][slots]

    def __setitem__(self, slots: np.ndarray, weights: np.ndarray | float) -> None:
        self._levels[0][slots] = weights
        self._pending.append(slots)
        if len(self._pending) >= _MAX_PENDING:
            self._refresh()

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The slots at which the running sum of weights passes these fractions of the total."""
        self._refresh()
        remaining = fractions * self._levels[-1].sum(dtype="f8")
        nodes = np.zeros(len(fractions), np.int64)
        rows = np.arange(len(fractions))
        for level in reversed(self._levels):
            sums = level.reshape(-1, _FANOUT)[nodes].cumsum(axis=1, dtype="f8")
            # Rounding must not carry a draw past the last child that has weight.
            remaining = np.minimum(remaining, np.nextafter(sums[:, -1], 0))
            child = (sums > remaining[:, None]).argmax(axis=1)
            remaining -= np.where(child > 0, sums[rows, child - 1], 0)
            nodes = nodes * _FANOUT + child
        return nodes

    def find_outside(self, fractions: np.ndarray, excluded: np.ndarray) -> np.ndarray:
        """As `find`, with the `excluded` slots given no weight."""
        kept = self[excluded]
        try:
            self[excluded] = 0.0
            return self.find(fractions)
        finally:
            self[excluded] = kept

    def _refresh(self) -> None:
        if not self._pending:
            return
        nodes = np.concatenate(self._pending)
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            nodes = np.unique(nodes // _FANOUT)
            above[nodes] = below.reshape(-1, _FANOUT)[nodes].sum(axis=1, dtype="f8")
        self._pending.clear()
