"""Returns of one policy from the steps of another, with any trace coefficients."""

import tensorflow as tf

from rlops._core.checking.arguments import (
    LAMBDA,
    NON_NEGATIVE,
    TRACE,
    UNIT,
    Discount,
    Index,
    Mask,
    Probability,
    Real,
)
from rlops._core.checking.checks import SEQUENCES, checked
from rlops._core.checking.choices import check_choice
from rlops._core.maths import guards
from rlops._core.maths.limits import at_most
from rlops._core.maths.selection import bootstrap, masked_product, maybe_stop_gradient, select
from rlops._core.primitives.returns import (
    action_value_return,
    off_policy_return,
    retrace_weight,
    weighted_vtrace,
)
from rlops._core.types import TensorLike
from rlops.vtrace_ops import VTraceReturns

_STEPS = {"r_t": "T B", "pcont_t": Discount("T B"), "truncated": Mask("T B")}
_TRACE = Real(LAMBDA.shape, TRACE)
_THRESHOLD = Real("()", NON_NEGATIVE)
_CORRECTIONS = {
    "importance_sampling": lambda pi, mu: pi / select(tf.not_equal(pi, 0) | (mu > 0), mu, 1),
    "retrace": retrace_weight,
    "tree_backup": lambda pi, _: pi,
}


@checked(SEQUENCES, pi_a_t=Probability("T B"), mu_a_t=Probability("T B"), lambda_=LAMBDA)
def trace_coefficients(
    pi_a_t: TensorLike,
    mu_a_t: TensorLike,
    lambda_: TensorLike = 1.0,
    *,
    method: str = "retrace",
    name: str | None = None,
) -> tf.Tensor:
    r"""The `c_t` that makes a general off-policy return one of the known estimators.

    $$c^\text{importance sampling} = \lambda \frac{\pi}{\mu}, \qquad
    c^\text{tree backup} = \lambda \pi, \qquad
    c^\text{Retrace} = \lambda \min\Big(1, \frac{\pi}{\mu}\Big)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning", table 1. Where π is
    0 the result is 0, whatever μ is.

    Args:
      pi_a_t: `[T, B]` probability π of the next action under the policy to evaluate.
      mu_a_t: `[T, B]` probability μ with which it was taken.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      method: "retrace", "importance_sampling" or "tree_backup".
      name: name scope.

    Returns:
      `[T, B]` coefficients.

    >>> trace_coefficients([[.5, .1, 0.]], [[.25, .4, 0.]]).numpy()
    array([[1.  , 0.25, 0.  ]], dtype=float32)
    """
    check_choice("method", method, _CORRECTIONS)
    corrections = guards.by_element(_CORRECTIONS[method], pi_a_t, mu_a_t)
    return guards.by_element(masked_product, lambda_, corrections)


@checked(SEQUENCES, q_t="T B", v_t="T B", c_t=_TRACE, **_STEPS)
def general_off_policy_returns_from_q_and_v(
    q_t: TensorLike,
    v_t: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    c_t: TensorLike,
    *,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    r"""Off-policy targets for Q(s, a), for discrete or continuous actions.

    $$G_{t-1} = r_t + \gamma_t \big(V(s_t) + c_t\, (G_t - Q(s_t, a_t))\big)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning". Each row describes
    the state **after** its step. At the last step and where the episode ended, `q_t` and `c_t` are
    not read.

    Args:
      q_t: `[T, B]` value of the next action that was taken.
      v_t: `[T, B]` expected value of the next action under the policy to evaluate.
      r_t: `[T, B]` rewards.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      c_t: `[T, B]` `trace_coefficients` of the next actions; a scalar or `[B]` λ gives Q^π(λ).
      truncated: `[T, B]` steps after which a time limit ended the episode. There `v_t` must be of
        the final observation.
      stop_target_gradients: False makes the result differentiable by every float input.
      name: name scope.

    Returns:
      `[T, B]` returns.

    >>> q, v, r = [[3.], [0.]], [[2.], [4.]], [[1.], [2.]]
    >>> general_off_policy_returns_from_q_and_v(q, v, r, [[.9], [.9]], .5).numpy().ravel().round(2)
    array([3.97, 5.6 ], dtype=float32)
    """
    return maybe_stop_gradient(
        off_policy_return(r_t, pcont_t, v_t, q_t, c_t, truncated), stop_target_gradients
    )


@checked(
    SEQUENCES,
    q_t="T B A",
    a_t=Index("T B"),
    c_t=_TRACE,
    pi_t=Probability("T B A", unless="pcont_t"),
    **_STEPS,
)
def general_off_policy_returns_from_action_values(
    q_t: TensorLike,
    a_t: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    c_t: TensorLike,
    pi_t: TensorLike,
    *,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    r"""Off-policy targets for discrete actions: importance sampling, tree backup or Retrace.

    $$G_{t-1} = r_t + \gamma_t \Big(\sum_a \pi(a \mid s_t)\, Q(s_t, a)
    + c_t\, (G_t - Q(s_t, a_t))\Big)$$

    Munos et al., 2016, "Safe and Efficient Off-Policy Reinforcement Learning". Each row describes
    the state **after** its step. At the last step and where the episode ended, `c_t` is not read.

    Args:
      q_t: `[T, B, A]` next action values.
      a_t: `[T, B]` next actions that were taken; in range at every step.
      r_t: `[T, B]` rewards.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      c_t: `[T, B]` `trace_coefficients` of the next actions; a scalar or `[B]` λ gives Q^π(λ).
      pi_t: `[T, B, A]` probabilities π of the policy to evaluate.
      truncated: `[T, B]` steps after which a time limit ended the episode. There `q_t` and `pi_t`
        must be of the final observation.
      stop_target_gradients: False makes the result differentiable by every float input.
      name: name scope.

    Returns:
      `[T, B]` returns.

    >>> q, pi, ones = [[[3., 1.]], [[6., 2.]]], [[[.5, .5]]] * 2, [[1.], [1.]]
    >>> general_off_policy_returns_from_action_values(q, [[0], [0]], ones, ones, .5, pi).numpy()
    array([[4.], [5.]], dtype=float32)
    """
    returns = action_value_return(r_t, pcont_t, pi_t, q_t, a_t, c_t, truncated, "a_t")
    return maybe_stop_gradient(returns, stop_target_gradients)


@checked(
    SEQUENCES,
    v_tm1="T B",
    v_t="T B",
    rho_tm1=Probability("T B"),
    alpha=Real("()", UNIT),
    lambda_=LAMBDA,
    clip_rho_threshold=_THRESHOLD,
    clip_pg_rho_threshold=_THRESHOLD,
    **_STEPS,
)
def leaky_vtrace(
    v_tm1: TensorLike,
    v_t: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    rho_tm1: TensorLike,
    alpha: TensorLike = 1.0,
    lambda_: TensorLike = 1.0,
    clip_rho_threshold: TensorLike = 1.0,
    *,
    clip_pg_rho_threshold: TensorLike = 1.0,
    truncated: TensorLike | None = None,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> VTraceReturns:
    r"""V-trace whose clipped importance weights let a share of the full weight through.

    $$v_t - V_t = w_t(\bar\rho)\, \delta_t + \gamma_t \lambda_t\, w_t(1)\, (v_{t+1} - V_{t+1}),
    \qquad w_t(m) = \alpha \min(m, \rho_t) + (1 - \alpha)\, \rho_t$$

    $$A_t = w_t(\bar\rho_\text{pg})
    \big(\delta_t + \gamma_t \lambda_t (v_{t+1} - V_{t+1})\big)$$

    Zahavy et al., 2020, "A Self-Tuning Actor-Critic Algorithm". α = 1 is V-trace, and α = 0 is
    importance sampling.

    Args:
      v_tm1: `[T, B]` value of the state before each step.
      v_t: `[T, B]` value of the observation that each step led to.
      r_t: `[T, B]` rewards.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      rho_tm1: `[T, B]` ratio π / μ of the action taken, not its logarithm.
      alpha: scalar α in [0, 1].
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      clip_rho_threshold: scalar limit on ρ in `vs`.
      clip_pg_rho_threshold: scalar limit on ρ in `pg_advantages`.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      stop_target_gradients: False makes both results differentiable by every float input, α
        included, for meta-gradients.
      name: name scope.

    Returns:
      `vs` `[T, B]` and `pg_advantages` `[T, B]`.

    >>> leaky_vtrace([[0.]], [[2.]], [[1.]], [[1.]], [[3.]], alpha=.5).vs.numpy()
    array([[6.]], dtype=float32)
    """

    def weight(limit: TensorLike) -> tf.Tensor:
        return alpha * at_most(rho_tm1, limit) + masked_product(1 - alpha, rho_tm1)

    deltas = bootstrap(r_t, pcont_t, v_t) - v_tm1
    weights = (weight(clip_rho_threshold), weight(1.0), weight(clip_pg_rho_threshold))
    errors, advantages = weighted_vtrace(deltas, pcont_t, lambda_, truncated, weights)
    return VTraceReturns(
        *(maybe_stop_gradient(x, stop_target_gradients) for x in (v_tm1 + errors, advantages))
    )
