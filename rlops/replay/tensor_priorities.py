"""Proportional prioritisation (Schaul et al., 2016) on a sum tree in a TensorFlow variable."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rlops.replay.sum_tree import WEIGHT_RANGE


class TensorPriorities(tf.Module):
    """A slot is drawn in proportion to its share, `(|priority| + ε)^α`.

    Node `n` holds the sum of nodes `2n` and `2n + 1`. Sums are recomputed and never adjusted, so
    they do not drift. In float32 a draw could not tell a million slots apart.
    """

    def __init__(self, capacity: int, exponent: float, epsilon: float) -> None:
        super().__init__()
        self._exponent, self._epsilon = exponent, epsilon
        self._depth = max(capacity - 1, 1).bit_length()
        self._first_leaf = 2**self._depth
        self.tree = tf.Variable(tf.zeros([2 * self._first_leaf], tf.float64), trainable=False)
        #: The highest share ever set, which a new row gets.
        self.top_share = tf.Variable(1.0, dtype=tf.float64, trainable=False)

    def update(self, slots: tf.Tensor, priorities: tf.Tensor | None) -> None:
        """Sets the priorities of `[B]` slots; None is the top one. A slot of −1 is skipped."""
        shares = tf.broadcast_to(self.top_share, tf.shape(slots))
        if priorities is not None:
            shares = (tf.abs(tf.cast(priorities, tf.float64)) + self._epsilon) ** self._exponent
            shares = tf.clip_by_value(shares, *WEIGHT_RANGE)
            highest = tf.reduce_max(tf.where(slots >= 0, shares, tf.zeros_like(shares)))
            self.top_share.assign(tf.maximum(self.top_share, highest))
        # Node 0 is in no sum, so it takes what is skipped.
        nodes = tf.where(slots >= 0, slots + self._first_leaf, tf.zeros_like(slots))
        self.tree.scatter_nd_update(nodes[:, None], shares)

        def add_up(nodes: tf.Tensor) -> list[tf.Tensor]:
            parents = tf.bitwise.right_shift(nodes, tf.ones_like(nodes))
            sums = self.tree.sparse_read(2 * parents) + self.tree.sparse_read(2 * parents + 1)
            self.tree.scatter_nd_update(parents[:, None], sums)
            return [parents]

        tf.while_loop(
            lambda _: True, add_up, [nodes], parallel_iterations=1, maximum_iterations=self._depth
        )

    def draw(
        self, fractions: tf.Tensor, excluded: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The slots at which the running sum of shares passes these fractions, and their shares.

        `excluded` is two slots. Those from the first up to the second, in a ring, are left out.
        """

        def descend(nodes: tf.Tensor, rest: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            left, right = self.tree.sparse_read(2 * nodes), self.tree.sparse_read(2 * nodes + 1)
            # Rounding must not carry a draw past the last slot that has a share.
            goes_right = (rest >= left) & (right > 0)
            return 2 * nodes + tf.cast(goes_right, tf.int64), tf.where(
                goes_right, rest - left, rest
            )

        total = self.tree.sparse_read(1)
        if excluded is None:
            targets = fractions * total
        else:
            first, last = tf.unstack(self._sums_before(excluded))
            others = tf.where(excluded[0] > excluded[1], first - last, total - last + first)
            targets = (last + fractions * others) % total
        start = tf.ones_like(fractions, tf.int64), targets
        nodes, _ = tf.while_loop(lambda *_: True, descend, start, maximum_iterations=self._depth)
        # Under XLA a NaN priority raised no error, and shows here.
        return nodes - self._first_leaf, self.tree.sparse_read(nodes) / total

    def _sums_before(self, slots: tf.Tensor) -> tf.Tensor:
        """On the way from a leaf to the root, each right child has such a sum to its left."""
        levels = tf.range(self._depth, dtype=tf.int64)
        nodes = tf.bitwise.right_shift(slots[:, None] + self._first_leaf, levels)
        return tf.reduce_sum(self.tree.sparse_read(nodes - 1) * tf.cast(nodes % 2, tf.float64), 1)

    def state(self, used: int) -> dict[str, np.ndarray]:
        """The shares of the first `used` slots, and the top share."""
        leaves = self.tree[self._first_leaf : self._first_leaf + used]
        return {"leaves": np.asarray(leaves), "top_share": np.asarray(self.top_share)}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Takes `state` back."""
        levels = [np.pad(state["leaves"], (0, self._first_leaf - len(state["leaves"])))]
        while len(levels[0]) > 1:
            levels.insert(0, levels[0][::2] + levels[0][1::2])
        self.tree.assign(np.concatenate([[0], *levels]))
        self.top_share.assign(state["top_share"])
