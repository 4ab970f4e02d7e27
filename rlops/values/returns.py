"""Returns and advantages of `[T, B]` sequences."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, STEP_COUNT, Discount, Index, KernelDiscount, Mask
from rlops._core.checking.checks import SEQUENCES, checked, current
from rlops._core.maths.axes import broadcast_like
from rlops._core.primitives.returns import gae, require_successors
from rlops._core.primitives.sweep import backward_sweep
from rlops._core.primitives.windows import lambda_return
from rlops._core.types import TensorLike


class AdvantageOutput(NamedTuple):
    """Advantages for the policy, and `returns = advantages + values` for the value function."""

    advantages: tf.Tensor
    returns: tf.Tensor


class SweepOutput(NamedTuple):
    """The updated action values, and the absolute change at each step."""

    q_values: tf.Tensor
    estimation_errors: tf.Tensor


_STEPS = {"rewards": "T B", "pcontinues": KernelDiscount("T B"), "truncated": Mask("T B")}


@checked(SEQUENCES, next_values="..._", **_STEPS)
def discounted_returns(
    rewards: TensorLike,
    pcontinues: TensorLike,
    next_values: TensorLike,
    *,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    r"""Discounted sums of rewards, bootstrapped only where a sequence stops before its episode.

    $$G_t = r_t + \gamma_t\, G_{t+1}$$

    Sutton and Barto, 2018, "Reinforcement Learning: An Introduction", chapter 3. After the last
    step and after a time limit, `next_values` stands in for the rest.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      next_values: `[T, B]` value of the observation that each step led to; read at the last step
        and where `truncated`. Without `truncated`, the last row `[B]` or a scalar is enough.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      stop_target_gradients: False makes the result differentiable by every float input.
      name: name scope.

    Returns:
      `[T, B]` returns.

    >>> discounted_returns([[1.], [1.]], [[.5], [.5]], [6.]).numpy().ravel()
    array([3., 4.], dtype=float32)
    """
    shapes = "() | B | T B" if truncated is None else "T B"
    next_values = current().check("next_values", next_values, shapes)
    next_values, lambda_ = broadcast_like(next_values, rewards), tf.ones([], rewards.dtype)
    estimate = lambda_return if stop_target_gradients else lambda_return.graph
    return estimate(
        rewards, pcontinues, next_values, lambda_, truncated, None, argument="pcontinues"
    )


@checked(SEQUENCES, next_values="T B", **_STEPS, lambda_=LAMBDA)
def lambda_returns(
    rewards: TensorLike,
    pcontinues: TensorLike,
    next_values: TensorLike,
    lambda_: TensorLike = 1.0,
    *,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    r"""λ-returns from the value of each step's successor, as TD(λ) and Dreamer use them.

    $$G_t = r_t + \gamma_t \big((1 - \lambda_t)\, V'_t + \lambda_t\, G_{t+1}\big)$$

    Sutton, 1988, "Learning to Predict by the Methods of Temporal Differences". The last step and a
    time limit bootstrap fully. `generalized_lambda_returns` takes the values **before** each step
    instead.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      next_values: `[T, B]` value V' of the observation that each step led to.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      stop_target_gradients: False makes the result differentiable by every float input.
      name: name scope.

    Returns:
      `[T, B]` returns.

    >>> lambda_returns([[1.], [1.]], [[1.], [1.]], [[2.], [4.]], .5).numpy().ravel()
    array([4.5, 5. ], dtype=float32)
    """
    estimate = lambda_return if stop_target_gradients else lambda_return.graph
    return estimate(
        rewards, pcontinues, next_values, lambda_, truncated, None, argument="pcontinues"
    )


@checked(SEQUENCES, next_values="T B", **_STEPS, n=STEP_COUNT, lambda_=LAMBDA)
def n_step_returns(
    rewards: TensorLike,
    pcontinues: TensorLike,
    next_values: TensorLike,
    n: TensorLike,
    *,
    lambda_: TensorLike = 1.0,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    r"""The return over the next n steps from each step, then bootstrapped.

    $$G_t = \sum_{k=0}^{n-1} \Big(\prod_{i<k} \gamma_{t+i}\Big) r_{t+k}
    + \Big(\prod_{i<n} \gamma_{t+i}\Big) V'_{t+n-1}$$

    Sutton and Barto, 2018, "Reinforcement Learning: An Introduction", chapter 7. A window is
    shorter where the sequence or a time limit ends it. The cost is that of four scans, whatever n
    is, and a window's result depends on nothing outside it, not even through rounding.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      next_values: `[T, B]` value V' of the observation that each step led to.
      n: scalar number of steps, from 1 up. A tensor can change it without a new trace.
      lambda_: scalar, `[B]` or `[T, B]` trace decay; below 1, each window gives its λ-return.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      stop_target_gradients: False makes the result differentiable by every float input.
      name: name scope.

    Returns:
      `[T, B]` returns.

    >>> ones = [[1.], [1.], [1.]]
    >>> n_step_returns(ones, ones, [[10.], [20.], [30.]], 2).numpy().ravel()
    array([22., 32., 31.], dtype=float32)
    """
    estimate = lambda_return if stop_target_gradients else lambda_return.graph
    return estimate(rewards, pcontinues, next_values, lambda_, truncated, n, argument="pcontinues")


@checked(
    SEQUENCES,
    values="T B",
    rewards="T B",
    pcontinues=KernelDiscount("T B"),
    next_values="T B",
    lambda_=LAMBDA,
    truncated=Mask("T B"),
)
def generalized_advantage_estimation(
    rewards: TensorLike,
    pcontinues: TensorLike,
    values: TensorLike,
    next_values: TensorLike,
    lambda_: TensorLike,
    *,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> AdvantageOutput:
    r"""Generalised advantage estimation (GAE).

    $$A_t = \delta_t + \gamma_t \lambda_t A_{t+1}, \qquad \delta_t = r_t + \gamma_t V'_t - V_t$$

    Schulman et al., 2016, "High-Dimensional Continuous Control Using Generalized Advantage
    Estimation". Termination zeroes the discount. A time limit keeps it, bootstraps from the final
    observation and cuts the sum.

    Args:
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      values: `[T, B]` value V of the state before each step.
      next_values: `[T, B]` value V' of the observation that each step led to: the next row of
        `values`, except at the last step and at a time limit.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      stop_target_gradients: False makes both results differentiable by every float input.
      name: name scope.

    Returns:
      `advantages` `[T, B]` and `returns` `[T, B]`.

    >>> ones = [[1.], [1.]]
    >>> out = generalized_advantage_estimation(ones, ones, [[0.], [2.]], [[2.], [4.]], .5)
    >>> out.advantages.numpy().ravel()
    array([4.5, 3. ], dtype=float32)
    """
    estimate = gae if stop_target_gradients else gae.graph
    return AdvantageOutput(*estimate(rewards, pcontinues, values, next_values, lambda_, truncated))


@checked(
    SEQUENCES,
    q_values="T+1 B A",
    actions=Index("T B"),
    rewards="T B",
    pcontinues=Discount("T B"),
    truncated=Mask("T B"),
    next_values="T B",
)
def backward_q_sweep(
    q_values: TensorLike,
    actions: TensorLike,
    rewards: TensorLike,
    pcontinues: TensorLike,
    *,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    name: str | None = None,
) -> SweepOutput:
    r"""Updates stored action values from the last transition to the first.

    $$Q_t(a_t) \leftarrow r_t + \gamma_t \max_a Q_{t+1}(a)$$

    Row t + 1 is **already updated** when row t reads it, so one sweep carries a reward back through
    a whole episode, as in Lin, 1992, "Self-Improving Reactive Agents Based on Reinforcement
    Learning, Planning and Teaching". The other actions and the last row keep their values, and the
    input is not changed. The results carry no gradient.

    Args:
      q_values: `[T+1, B, A]` action values of each state, and of the one after the last step.
      actions: `[T, B]` actions taken.
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` value of the observation that each step led to. Where `truncated`, it
        stands in for the maximum.
      name: name scope.

    Returns:
      The updated `q_values` `[T+1, B, A]`, and `estimation_errors` `[T, B]`, the absolute changes.

    >>> out = backward_q_sweep(tf.zeros([3, 1, 2]), [[0], [1]], [[0.], [8.]], [[.5], [0.]])
    >>> out.q_values.numpy()[:, 0].tolist()
    [[4.0, 0.0], [0.0, 8.0], [0.0, 0.0]]
    """
    require_successors(truncated, next_values)
    steps = (q_values, actions, rewards, pcontinues, truncated, next_values)
    return SweepOutput(*backward_sweep(*steps, argument="actions"))
