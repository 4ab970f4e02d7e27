"""Rewards that an agent makes for itself: novelty, and control of features."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, POSITIVE, Data, Discount, Mask, Real
from rlops._core.checking.checks import checked, current, require
from rlops._core.checking.choices import check_choice
from rlops._core.checking.scalars import check_count
from rlops._core.interop import device
from rlops._core.interop.negation import negated
from rlops._core.maths import guards
from rlops._core.maths.axes import axis_size
from rlops._core.maths.limits import at_least
from rlops._core.maths.selection import masked_product, select
from rlops._core.types import LossOutput, TensorLike

_CUMULANTS = {
    "absolute_change": lambda before, after: guards.by_element(tf.abs, after - before),
    "decrease": lambda before, after: before - after,
    "feature": lambda _, after: after,
    "increase": lambda before, after: after - before,
    "potential": lambda before, discounted: discounted - before,
}


class KNNQueryResult(NamedTuple):
    """The nearest points, nearest first; their rows; and minus their squared distances."""

    neighbors: tf.Tensor
    neighbor_indices: tf.Tensor
    neighbor_neg_distances: tf.Tensor


class RNDExtra(NamedTuple):
    """The intrinsic reward: the loss, with no gradient."""

    reward: tf.Tensor


class IntrinsicRewardState(NamedTuple):
    """An episodic memory.

    Attributes:
      memory: `[M, D]` ring of embeddings, with inf in the rows that are empty.
      next_memory_index: int64 row to write next.
      distance_sum: float64 sum of all squared distances to neighbours so far.
      distance_count: int64 number of those.
    """

    memory: tf.Tensor
    next_memory_index: tf.Tensor
    distance_sum: tf.Tensor
    distance_count: tf.Tensor


class IntrinsicRewardOutput(NamedTuple):
    """The rewards, and the memory to pass to the next call."""

    rewards: tf.Tensor
    state: IntrinsicRewardState


def _nearest(data: tf.Tensor, queries: tf.Tensor, count: int) -> KNNQueryResult:
    # A matrix product ranks the rows without a [B, M, D] tensor. It cancels, so it runs in float64,
    # and the distances that are returned come from differences.
    points, wanted = (tf.cast(tf.stop_gradient(x), tf.float64) for x in (data, queries))
    lengths = tf.reduce_sum(tf.square(points), 1)
    closeness = 2 * tf.matmul(wanted, points, transpose_b=True) - lengths
    closeness = select(tf.math.is_finite(closeness), closeness, -np.inf)
    # A row with NaN might be the nearest, so it is taken, and its NaN shows.
    closeness = select(~tf.math.is_nan(lengths), closeness, np.inf)
    rows = axis_size(data, 0)
    count = min(count, rows) if isinstance(rows, int) else tf.minimum(count, rows)
    indices = tf.math.top_k(closeness, count).indices
    neighbors = tf.gather(data[None], indices, axis=1)[0]  # Along axis 0 the gradient is sparse.
    distances = tf.reduce_sum(guards.square(neighbors - queries[:, None]), -1)
    return KNNQueryResult(neighbors, indices, -distances)


@checked(query_points="B D", data="M D")
def knn_query(
    data: TensorLike, query_points: TensorLike, num_neighbors: int, *, name: str | None = None
) -> KNNQueryResult:
    r"""Finds the rows of `data` that are nearest to each query, by exhaustive search.

    $$\operatorname*{arg\,top-K}_m\; -\lVert x_m - q \rVert^2$$

    It takes O(B·M·D) time and O((B + D)·M) memory. Rows that hold inf come last.

    Args:
      data: `[M, D]` points x.
      query_points: `[B, D]` queries q.
      num_neighbors: K, an int; no more than M are returned.
      name: name scope.

    Returns:
      `neighbors` `[B, K, D]`, `neighbor_indices` `[B, K]` and `neighbor_neg_distances` `[B, K]`.

    >>> knn_query([[0.], [5.], [2.]], [[3.]], 2).neighbor_indices.numpy().tolist()
    [[2, 1]]
    """
    return _nearest(data, query_points, check_count("knn_query: num_neighbors", num_neighbors))


def _filled_rows(memory: tf.Tensor, least: int) -> tf.Tensor:
    """The memory up to its last row that holds an embedding."""
    if device.target() == "XLA":  # Its shapes cannot depend on values.
        return memory
    # An empty row is inf throughout, so its first number tells. The others are not read.
    filled = tf.where(~tf.math.is_inf(memory[:, :1]))[-1:, 0]
    return memory[: tf.reduce_max(tf.concat([filled + 1, [least]], 0))]


def _with_rows(memory: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`memory`, with empty rows added if it has fewer than `rows`."""
    missing = tf.maximum(rows - tf.shape(memory, tf.int64)[0], 0)
    return tf.pad(memory, [[0, missing], [0, 0]], constant_values=np.inf)


def _read_state(
    state: IntrinsicRewardState | None, embeddings: tf.Tensor, neighbors: int, capacity: int
) -> IntrinsicRewardState:
    call = current()
    if state is None:
        blank = tf.zeros([capacity, axis_size(embeddings, 1)], embeddings.dtype)
        state = IntrinsicRewardState(
            select(tf.range(capacity)[:, None] < neighbors, blank, np.inf), 0, 0.0, 0
        )
    names = (f"intrinsic_reward_state.{field}" for field in IntrinsicRewardState._fields)
    kinds = (Real("M D", marker=np.inf), Data("()"), Data("()"), Data("()"))
    fields = call.check_all(list(zip(names, state, kinds, strict=True)))
    dtypes = (embeddings.dtype, tf.int64, tf.float64, tf.int64)
    return IntrinsicRewardState(*map(tf.stop_gradient, map(tf.cast, fields, dtypes)))


@checked(
    embeddings="B D",
    reward_scale="()",
    constant=Real("()", NON_NEGATIVE),
    epsilon=Real("()", POSITIVE),
    cluster_distance=Real("()", NON_NEGATIVE),
    max_similarity=Real("()", POSITIVE),
)
def episodic_memory_intrinsic_rewards(
    embeddings: TensorLike,
    num_neighbors: int,
    reward_scale: TensorLike,
    intrinsic_reward_state: IntrinsicRewardState | None = None,
    constant: TensorLike = 1e-3,
    epsilon: TensorLike = 1e-4,
    cluster_distance: TensorLike = 8e-3,
    max_similarity: TensorLike = 8.0,
    max_memory_size: int = 30_000,
    *,
    grow_memory: bool = False,
    name: str | None = None,
) -> IntrinsicRewardOutput:
    r"""Rewards embeddings for being far from those in a memory, and then stores them.

    $$r = \frac{\beta}{s}, \qquad s = c + \sqrt{\sum_{k=1}^{K}
    \frac{\epsilon}{\max(d_k^2 / d_m^2 - \xi,\, 0) + \epsilon}}$$

    Badia et al., 2020, "Never Give Up: Learning Directed Exploration Strategies", algorithm 1. The
    d² are the squared distances to the K nearest neighbours, and d²ₘ is their mean over all calls.
    The whole batch shares one memory and is compared with what was in it before the call, so keep
    one state for each environment. Nothing has a gradient.

    The search covers only the rows that are filled (under XLA, all M). But a tensor cannot change,
    so each call also copies the memory. With `grow_memory` that too costs by what is stored.

    Args:
      embeddings: `[B, D]` embeddings of the new observations.
      num_neighbors: K, an int.
      reward_scale: scalar β.
      intrinsic_reward_state: the `state` that the last call returned. None starts a memory that
        holds K embeddings of zeros, so that the first ones have neighbours.
      constant: scalar pseudo-count c.
      epsilon: scalar width ε of the kernel.
      cluster_distance: scalar ξ; relative distances below it count as the same state.
      max_similarity: scalar; where s is above it the reward is 0.
      max_memory_size: M, an int, for a new memory. A full one overwrites its oldest rows.
      grow_memory: whether the memory has only the rows written so far, up to `max_memory_size`.
        The rewards are the same. Pass both on every call, and in a `tf.function` declare the
        memory's shape as `[None, D]`.
      name: name scope.

    Returns:
      `rewards` `[B]`, and the `state` with `memory` `[M, D]`, `next_memory_index` `[]`,
      `distance_sum` `[]` and `distance_count` `[]`.

    >>> _, state = episodic_memory_intrinsic_rewards([[3.]], 1, 1.)
    >>> episodic_memory_intrinsic_rewards([[3.], [9.]], 1, 1., state).rewards.numpy().round()
    array([  1., 134.], dtype=float32)
    """
    count = check_count("episodic_memory_intrinsic_rewards: num_neighbors", num_neighbors)
    embeddings = tf.stop_gradient(embeddings)
    most = check_count("episodic_memory_intrinsic_rewards: max_memory_size", max_memory_size)
    memory, start, total, number = _read_state(
        intrinsic_reward_state, embeddings, count, min(count, most) if grow_memory else most
    )
    filled = _filled_rows(memory, count)
    stored = tf.reduce_sum(tf.cast(~tf.reduce_any(tf.math.is_inf(filled), 1), tf.int32))
    rule = "must be at most the number of embeddings in the memory"
    distances = -_nearest(filled, embeddings, count).neighbor_neg_distances
    distances = require(stored >= count, distances, "num_neighbors", rule)

    total += tf.reduce_sum(tf.cast(distances, tf.float64))
    number += tf.size(distances, tf.int64)
    mean = tf.cast(total / tf.cast(tf.maximum(number, 1), tf.float64), distances.dtype)
    relative = at_least(distances / select(tf.not_equal(mean, 0), mean, 1) - cluster_distance, 0.0)
    similarity = constant + tf.sqrt(tf.reduce_sum(epsilon / (relative + epsilon), 1))
    rewards = select(negated(similarity > max_similarity), reward_scale / similarity)

    batch, capacity = (tf.cast(axis_size(x, 0), tf.int64) for x in (embeddings, memory))
    if grow_memory:
        capacity = tf.maximum(capacity, most)
        memory = _with_rows(memory, tf.minimum(start + batch, capacity))
    # Of a batch that is larger than the memory, only the end survives.
    steps = tf.range(axis_size(embeddings, 0))
    lost = tf.cast(tf.maximum(batch - capacity, 0), tf.int32)
    slots = tf.cast((start + tf.cast(steps[lost:], tf.int64)) % capacity, tf.int32)
    memory = tf.tensor_scatter_nd_update(memory, slots[:, None], embeddings[lost:])
    state = IntrinsicRewardState(memory, (start + batch) % capacity, total, number)
    return IntrinsicRewardOutput(tf.stop_gradient(rewards), state)


@checked(features="T+1 B D", pcontinues=Discount("() | T B"))
def feature_control_rewards(
    features: TensorLike,
    cumulant_type: str = "absolute_change",
    pcontinues: TensorLike | None = None,
    *,
    name: str | None = None,
) -> tf.Tensor:
    r"""One reward for each feature of the state, from how a step changed it.

    $$|\phi_{t+1} - \phi_t|, \qquad \phi_{t+1} - \phi_t, \qquad \phi_t - \phi_{t+1}, \qquad
    \phi_{t+1}, \qquad \gamma_t\, \phi_{t+1} - \phi_t$$

    Jaderberg et al., 2017, "Reinforcement Learning with Unsupervised Auxiliary Tasks". The last is
    the shaping of Ng, Harada and Russell, 1999, "Policy Invariance Under Reward Transformations".

    Args:
      features: `[T+1, B, D]` features φ of each state, and of the one after the last step.
      cumulant_type: "absolute_change", "increase", "decrease", "feature" or "potential", in the
        order of the formulas.
      pcontinues: scalar or `[T, B]` discounts γ, for "potential" and only for it.
      name: name scope.

    Returns:
      `[T, B, D]` rewards.

    >>> feature_control_rewards([[[1.]], [[4.]], [[2.]]]).numpy().ravel()
    array([3., 2.], dtype=float32)
    """
    check_choice("cumulant_type", cumulant_type, _CUMULANTS)
    if (cumulant_type == "potential") != (pcontinues is not None):
        raise ValueError("feature_control_rewards: 'potential' and pcontinues go together.")
    after = (
        features[1:]
        if pcontinues is None
        else guards.by_element(masked_product, pcontinues[..., None], features[1:])
    )
    return _CUMULANTS[cumulant_type](features[:-1], after)


@checked(predictions="... E", targets="... E", mask=Mask("..."))
def rnd_loss(
    predictions: TensorLike,
    targets: TensorLike,
    *,
    mask: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""Random network distillation: a predictor's error is its loss, and the reward for novelty.

    $$\frac1E \big\|\hat f(s) - f(s)\big\|^2$$

    Burda et al., 2019, "Exploration by Random Network Distillation", with the mean over E of the
    authors' code. The gradient flows into `predictions` only. The paper standardises the
    observations, and divides the rewards by the running deviation of their discounted sums;
    `RunningMoments` keeps both statistics.

    Args:
      predictions: `[..., E]` the predictor's features of the observation that each step led to.
      targets: `[..., E]` those of a random network that is never trained.
      mask: `[...]` steps that count.
      name: name scope.

    Returns:
      `loss` `[...]` and `extra` with `reward` `[...]`, both 0 where masked.

    >>> rnd_loss([[0., 0.]], [[1., 3.]]).extra.reward.numpy()
    array([5.], dtype=float32)
    """
    errors = select(
        None if mask is None else mask[..., None], predictions - tf.stop_gradient(targets)
    )
    loss = tf.reduce_mean(guards.square(errors), -1)
    return LossOutput(loss, RNDExtra(tf.stop_gradient(loss)))
