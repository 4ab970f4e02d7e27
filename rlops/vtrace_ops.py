"""V-trace: value targets and policy-gradient advantages from off-policy sequences."""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, NON_NEGATIVE, Index, KernelDiscount, Mask, Real
from rlops._core.checking.checks import SEQUENCES, checked
from rlops._core.maths.axes import from_columns, to_columns
from rlops._core.maths.selection import masked_product
from rlops._core.primitives.policies import log_prob
from rlops._core.primitives.returns import require_successors, vtrace, vtrace_by
from rlops._core.types import TensorLike


class VTraceReturns(NamedTuple):
    """Targets for the values, and advantages for the policy gradient."""

    vs: tf.Tensor
    pg_advantages: tf.Tensor


class VTraceFromLogitsReturns(NamedTuple):
    """The fields of `VTraceReturns`, and the log-probabilities, which are differentiable."""

    vs: tf.Tensor
    pg_advantages: tf.Tensor
    log_rhos: tf.Tensor
    behaviour_action_log_probs: tf.Tensor
    target_action_log_probs: tf.Tensor


def _differentiable(
    log_rhos: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    bootstrap_value: tf.Tensor,
    *options: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`vtrace`, with gradients by all but the networks' outputs, whose step stays the same."""
    log_rhos, values, bootstrap_value = map(tf.stop_gradient, (log_rhos, values, bootstrap_value))
    *limits, next_values = options
    next_values = None if next_values is None else tf.stop_gradient(next_values)
    steps = log_rhos, discounts, rewards, values, bootstrap_value
    return vtrace_by(masked_product, *steps, *limits, next_values)  # type: ignore[call-arg]


_OPTIONS = {
    "clip_rho_threshold": Real("()", NON_NEGATIVE, nullable=True),
    "clip_pg_rho_threshold": Real("()", NON_NEGATIVE, nullable=True),
    "lambda_": LAMBDA,
    "truncated": Mask("T B"),
}


@checked(policy_logits="... A", actions=Index("..."))
def log_probs_from_logits_and_actions(
    policy_logits: TensorLike, actions: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""Log-probabilities of the actions taken, under a softmax policy.

    $$\log \pi(a) = z_a - \log \sum_b e^{z_b}$$

    Args:
      policy_logits: `[..., A]` logits; −inf rules an action out.
      actions: `[...]` actions taken.
      name: name scope.

    Returns:
      `[...]` log-probabilities.

    >>> log_probs_from_logits_and_actions([[[0., 0.]]], [[1]]).numpy().round(3)
    array([[-0.693]], dtype=float32)
    """
    return log_prob(policy_logits, actions, "actions")


@checked(
    SEQUENCES,
    values="T B",
    target_policy_logits="T B A",
    behaviour_policy_logits="T B A",
    actions=Index("T B"),
    discounts=KernelDiscount("T B"),
    rewards="T B",
    bootstrap_value="B",
    next_values="T B",
    **_OPTIONS,
)
def vtrace_from_logits(
    behaviour_policy_logits: TensorLike,
    target_policy_logits: TensorLike,
    actions: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    clip_rho_threshold: TensorLike | None = 1.0,
    clip_pg_rho_threshold: TensorLike | None = 1.0,
    name: str = "vtrace_from_logits",
    *,
    lambda_: TensorLike = 1.0,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> VTraceFromLogitsReturns:
    r"""`vtrace_from_importance_weights` for softmax policies.

    $$\log \rho_t = \log \pi(a_t \mid s_t) - \log \mu(a_t \mid s_t)$$

    Espeholt et al., 2018, "IMPALA".

    Args:
      behaviour_policy_logits: `[T, B, A]` logits of the policy μ that acted.
      target_policy_logits: `[T, B, A]` logits of the policy π to learn.
      actions: `[T, B]` actions taken.
      discounts: `[T, B]` discount after each step, 0 where the episode terminated.
      rewards: `[T, B]` reward for each step.
      values: `[T, B]` value of the state before each step.
      bootstrap_value: `[B]` value of the state after the last step.
      clip_rho_threshold: scalar limit on ρ in `vs`; None for no limit.
      clip_pg_rho_threshold: scalar limit on ρ in `pg_advantages`; None for no limit.
      name: name scope.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` value of the observation that each step led to; read where `truncated`.
      stop_target_gradients: False lets the gradient into `vs` and `pg_advantages`, by the rewards,
        the discounts, λ and the thresholds, but not by the values or the policies.

    Returns:
      `vs` `[T, B]` and `pg_advantages` `[T, B]`, by default with no gradient; and the
      differentiable `log_rhos` `[T, B]`, `behaviour_action_log_probs` `[T, B]` and
      `target_action_log_probs` `[T, B]`.

    >>> logits, ones = [[[0., 0.]], [[0., 0.]]], [[1.], [1.]]
    >>> vtrace_from_logits(logits, logits, [[0], [1]], ones, ones, ones, [4.]).vs.numpy().ravel()
    array([6., 5.], dtype=float32)
    """
    require_successors(truncated, next_values)
    behaviour, target = (
        log_prob(logits, actions, "actions")
        for logits in (behaviour_policy_logits, target_policy_logits)
    )
    log_rhos = target - behaviour
    options = (lambda_, clip_rho_threshold, clip_pg_rho_threshold, truncated, next_values)
    estimate = vtrace if stop_target_gradients else _differentiable
    vs, advantages = estimate(log_rhos, discounts, rewards, values, bootstrap_value, *options)
    return VTraceFromLogitsReturns(vs, advantages, log_rhos, behaviour, target)


@checked(
    SEQUENCES,
    values="T B ...",
    log_rhos="T B ...?",
    discounts=KernelDiscount("T B ...?"),
    rewards="T B ...?",
    bootstrap_value="B ...",
    next_values="T B ...",
    **_OPTIONS,
)
def vtrace_from_importance_weights(
    log_rhos: TensorLike,
    discounts: TensorLike,
    rewards: TensorLike,
    values: TensorLike,
    bootstrap_value: TensorLike,
    clip_rho_threshold: TensorLike | None = 1.0,
    clip_pg_rho_threshold: TensorLike | None = 1.0,
    name: str = "vtrace_from_importance_weights",
    *,
    lambda_: TensorLike = 1.0,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> VTraceReturns:
    r"""V-trace value targets and policy-gradient advantages.

    $$v_t - V_t = \min(\bar\rho, \rho_t)\, \delta_t
    + \gamma_t \lambda_t \min(1, \rho_t) (v_{t+1} - V_{t+1}),
    \qquad \delta_t = r_t + \gamma_t V_{t+1} - V_t$$

    $$A_t = \min(\bar\rho_\text{pg}, \rho_t)
    \big(\delta_t + \gamma_t \lambda_t (v_{t+1} - V_{t+1})\big)$$

    Espeholt et al., 2018, "IMPALA". On-policy, `vs` is the λ-return. Values may have further axes,
    one estimate each; `log_rhos`, `discounts` and `rewards` then have the same rank, with size 1
    along the axes where they are shared.

    Args:
      log_rhos: `[T, B, ...]` log π − log μ of the action taken at each step.
      discounts: `[T, B, ...]` discount after each step, 0 where the episode terminated.
      rewards: `[T, B, ...]` reward for each step.
      values: `[T, B, ...]` value of the state before each step.
      bootstrap_value: `[B, ...]` value of the state after the last step.
      clip_rho_threshold: scalar limit on ρ in `vs`; None for no limit.
      clip_pg_rho_threshold: scalar limit on ρ in `pg_advantages`; None for no limit.
      name: name scope.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B, ...]` value of the observation that each step led to; read where
        `truncated`.
      stop_target_gradients: False lets the gradient into `vs` and `pg_advantages`, by the rewards,
        the discounts, λ and the thresholds, but not by the values or the policies.

    Returns:
      `vs` `[T, B, ...]` and `pg_advantages` `[T, B, ...]`, by default with no gradient.

    >>> ones = [[1.], [1.]]
    >>> vtrace_from_importance_weights([[0.], [0.]], ones, ones, ones, [4.]).vs.numpy().ravel()
    array([6., 5.], dtype=float32)
    """
    require_successors(truncated, next_values)
    steps, ends = [log_rhos, discounts, rewards, values], [truncated, next_values]
    if values.shape.rank != 2:
        steps = [to_columns(x, values) for x in steps]
        ends = [x if x is None else to_columns(x, values) for x in ends]
        bootstrap_value = tf.reshape(bootstrap_value, [-1])
        lambda_ = to_columns(tf.broadcast_to(lambda_, tf.shape(values)[:2]), values)
    limits = (clip_rho_threshold, clip_pg_rho_threshold)
    estimate = vtrace if stop_target_gradients else _differentiable
    vs, advantages = estimate(*steps, bootstrap_value, lambda_, *limits, *ends)
    return VTraceReturns(from_columns(vs, values), from_columns(advantages, values))
