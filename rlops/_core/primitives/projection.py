"""The projection of a discrete distribution onto a fixed support."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from rlops._core.maths import guards
from rlops._core.maths.axes import axis_size
from rlops._core.maths.indexing import require_support
from rlops._core.maths.limits import clip
from rlops._core.maths.selection import masked_product_value, select
from rlops._core.native.cuda_check import Draws, Sample
from rlops._core.native.primitive import Inputs, Node, primitive
from rlops._core.primitives.search import count_below, lookup


@primitive("RlopsProject", differentiable_by=["atoms", "probs", "support"], xla_from=128)
def project(atoms: tf.Tensor, probs: tf.Tensor, support: tf.Tensor, *, argument: str) -> tf.Tensor:
    """Splits the mass at each of `atoms` `[B, P]` between its neighbours in `support` `[K]`.

    A fault of the support is reported under the name `argument`. A NaN atom spoils its row, unless
    it has no mass.
    """
    probs = require_support(support, probs, argument)
    rows, bins = axis_size(probs, 0), axis_size(support, 0)
    atoms = select(tf.not_equal(probs, 0) | ~tf.math.is_nan(atoms), atoms, -np.inf)
    atoms = clip(atoms, support[0], support[-1])
    below = count_below(support, atoms, or_equal=True)
    last = tf.cast(bins - 1, below.dtype)
    below = tf.clip_by_value(below, 1, tf.maximum(last, 1))
    left, right = below - 1, tf.minimum(below, last)
    low, high = lookup(support, left), lookup(support, right)
    share = guards.by_element(tf.divide, atoms - low, select(right > left, high - low, 1))

    parts = guards.by_element(masked_product_value, tf.stack([1 - share, share]), probs)
    mass = _add_up(parts, tf.stack([left, right]), rows, bins)
    spoilt = tf.reduce_any(tf.math.is_nan(atoms), 1, keepdims=True)
    # A product, so that the gradient is spoilt as well.
    return guards.times(mass, select(~spoilt, tf.ones([], mass.dtype), np.nan))


def _add_up(
    parts: tf.Tensor, places: tf.Tensor, rows: int | tf.Tensor, bins: int | tf.Tensor
) -> tf.Tensor:
    """`[rows, bins]` sums of `[2, rows, P]` parts, each at its place in its row."""
    row = tf.cast(tf.range(rows), places.dtype)[:, None]
    if isinstance(rows, int) and isinstance(bins, int) and rows * bins < 2**31:
        sums = tf.math.unsorted_segment_sum(parts, row * bins + places, rows * bins)
        return tf.reshape(sums, [rows, bins])
    # Slower, but one index could overflow, and XLA cannot follow a run-time size through a product.
    indices = tf.stack([row + tf.zeros_like(places), places], -1)
    return tf.tensor_scatter_nd_add(tf.zeros([rows, bins], parts.dtype), indices, parts)


_project_gradient = project.has_gradient_kernel(
    "RlopsProjectGrad", upstreams=1, by=["atoms", "probs"]
)


@project.gradient
def _gradient(node: Node, upstream: tf.Tensor) -> Inputs:
    atoms, _, support = node.inputs
    d_atoms, d_probs = node.run(_project_gradient, upstream, *node.inputs)
    if not node.wants(2):
        return [d_atoms, d_probs, None]
    # Moving a support point acts like moving its atoms the other way, each by its share.
    shared = node.run(project, atoms, d_atoms, support, argument="support")
    return [d_atoms, d_probs, -tf.reduce_sum(shared, 0)]


@project.has_cuda_kernel
def _samples(draw: Draws) -> Iterator[Sample]:
    support = np.linspace(-0.9, 0.9, 35, dtype=draw.dtype)
    atoms, probs = draw.reals(9, 35), abs(draw.reals(9, 35)) / 35
    yield Sample([atoms, probs, support], {"argument": "input"}, sources=2)
