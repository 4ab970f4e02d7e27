"""Return estimators over `[T, B]`: each forms `x` and `a` for the one recurrence."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from rlops._core.checking import checks
from rlops._core.checking.arguments import PROBABILITY_RULE
from rlops._core.interop import private
from rlops._core.interop.negation import negated
from rlops._core.maths.axes import align_first_axes, axis_size
from rlops._core.maths.indexing import require_discount, require_index, take_unchecked
from rlops._core.maths.limits import at_most
from rlops._core.maths.selection import (
    bootstrap,
    expectation,
    masked_product,
    masked_product_value,
    select,
    zero_if_unused,
)
from rlops._core.native.cuda_check import Draws, Sample
from rlops._core.native.primitive import primitive
from rlops._core.primitives.recurrence import CUDA_SCAN_SHAPES, accumulate


def require_successors(truncated: tf.Tensor | None, next_values: tf.Tensor | None) -> None:
    """Refuses one of the pair without the other, which would bootstrap from the wrong episode."""
    if (truncated is None) != (next_values is None):
        raise ValueError(
            f"{checks.current().function}: truncated and next_values go together. After a time "
            "limit, the next row belongs to a new episode, so next_values must give the value of "
            "the final observation; it is read only where truncated is true."
        )


def shift_earlier(x: tf.Tensor, last: tf.Tensor | None = None) -> tf.Tensor:
    """Moves `[T, ...]` one step earlier, ending with `last` or zeros."""
    tail = tf.zeros_like(x[:1]) if last is None else last[None]
    shifted = tf.concat([x, tail], 0)[1:]
    steps = axis_size(x, 0)
    if last is not None and not isinstance(steps, int) and private.inside_xla():
        # XLA's gradient of a concatenation takes `tail` for the row after the padding.
        is_last = align_first_axes(tf.equal(tf.range(steps), steps - 1), x)
        shifted = tf.where(is_last, tail, shift_earlier(x))
    shifted.set_shape(x.shape)
    return shifted


def successor_values(
    values: tf.Tensor,
    bootstrap_value: tf.Tensor,
    truncated: tf.Tensor | None,
    next_values: tf.Tensor | None,
) -> tf.Tensor:
    """The value of the observation that each step led to."""
    require_successors(truncated, next_values)
    following = shift_earlier(values, bootstrap_value)
    return following if truncated is None else tf.where(truncated, next_values, following)


def _trace_continues(like: tf.Tensor, truncated: tf.Tensor | None) -> tf.Tensor:
    steps = axis_size(like, 0)
    continues = (tf.range(steps) < steps - 1)[:, None]
    if truncated is not None:
        continues &= ~truncated
    return continues


def cut_trace(trace: tf.Tensor, like: tf.Tensor, truncated: tf.Tensor | None) -> tf.Tensor:
    """Broadcasts trace coefficients to `like` `[T, B]`, with 0 at the last and truncated steps."""
    return select(_trace_continues(like, truncated), trace + tf.zeros_like(like))


def off_policy_return(
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    next_values: tf.Tensor,
    next_q: tf.Tensor,
    trace: tf.Tensor,
    truncated: tf.Tensor | None,
) -> tf.Tensor:
    """`G[t] = r[t] + γ[t]·(v[t] + c[t]·(G[t+1] − q[t]))`; v, q and c describe the next state."""
    trace = cut_trace(zero_if_unused(pcontinues, trace), rewards, truncated)
    x = bootstrap(rewards, pcontinues, next_values - masked_product(trace, next_q))
    return accumulate(x, masked_product(pcontinues, trace))


def action_value_return(
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    target_policy: tf.Tensor,
    q_values: tf.Tensor,
    actions: tf.Tensor,
    trace: tf.Tensor,
    truncated: tf.Tensor | None,
    argument: str,
) -> tf.Tensor:
    """`off_policy_return` from the next state's `[T, B, A]` policy and action values."""
    expected = expectation(zero_if_unused(pcontinues[..., None], target_policy), q_values)
    next_q = take_unchecked(q_values, actions)
    # An action out of range spoils its step even where the trace is cut and it goes unread.
    rewards = require_index(rewards, actions, axis_size(q_values, -1), argument)
    return off_policy_return(rewards, pcontinues, expected, next_q, trace, truncated)


def _carry(pcontinues: tf.Tensor, lambda_: tf.Tensor, truncated: tf.Tensor | None) -> tf.Tensor:
    return masked_product(pcontinues, cut_trace(lambda_, pcontinues, truncated))


@primitive("RlopsGae", xla_from=256)
def gae(
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    values: tf.Tensor,
    next_values: tf.Tensor,
    lambda_: tf.Tensor,
    truncated: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Generalised advantages, and the returns that they imply."""
    hint = ". Where kl_penalized_rewards has made it inf, use token_advantages"
    pcontinues = require_discount(pcontinues, "pcontinues", hint)
    deltas = bootstrap(rewards, pcontinues, next_values) - values
    advantages = accumulate(deltas, _carry(pcontinues, lambda_, truncated))
    return advantages, advantages + values


@gae.has_cuda_kernel
def _gae_samples(draw: Draws) -> Iterator[Sample]:
    for shape in CUDA_SCAN_SHAPES:
        rewards, values, following = draw.reals(3, *shape)
        truncated, lambda_ = draw.reals(*shape) > 0.8, draw.dtype(0.9)
        yield Sample([rewards, draw.discounts(*shape), values, following, lambda_, truncated], {})


def weighted_vtrace(
    deltas: tf.Tensor,
    pcontinues: tf.Tensor,
    lambda_: tf.Tensor,
    truncated: tf.Tensor | None,
    weights: tuple[tf.Tensor, tf.Tensor, tf.Tensor],
    product: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = masked_product,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`vs − V` and the advantages, from TD errors and the three clipped weights (ρ, c, ρ_pg)."""
    rho, c, pg_rho = weights
    carry = _carry(pcontinues, lambda_, truncated)
    errors = accumulate(product(rho, deltas), carry * c)
    return errors, product(pg_rho, deltas + product(carry, shift_earlier(errors)))


@primitive("RlopsVtrace", xla_from=128)
def vtrace(
    log_rhos: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    bootstrap_value: tf.Tensor,
    lambda_: tf.Tensor,
    clip_rho: tf.Tensor | None,
    clip_pg_rho: tf.Tensor | None,
    truncated: tf.Tensor | None,
    next_values: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """V-trace's value targets and policy-gradient advantages."""
    steps = log_rhos, discounts, rewards, values, bootstrap_value, lambda_
    return vtrace_by(masked_product_value, *steps, clip_rho, clip_pg_rho, truncated, next_values)


def vtrace_by(
    product: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    log_rhos: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    values: tf.Tensor,
    bootstrap_value: tf.Tensor,
    lambda_: tf.Tensor,
    clip_rho: tf.Tensor | None,
    clip_pg_rho: tf.Tensor | None,
    truncated: tf.Tensor | None,
    next_values: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """`vtrace`. With `masked_product` as its `product` it has gradients, and takes more ops."""
    rhos, discounts = tf.exp(log_rhos), require_discount(discounts, "discounts")
    rho, pg_rho = (rhos if top is None else at_most(rhos, top) for top in (clip_rho, clip_pg_rho))
    following = successor_values(values, bootstrap_value, truncated, next_values)
    deltas = rewards + product(discounts, following) - values
    weights = (rho, at_most(rhos, 1.0), pg_rho)
    errors, advantages = weighted_vtrace(deltas, discounts, lambda_, truncated, weights, product)
    return values + errors, advantages


@vtrace.has_cuda_kernel
def _vtrace_samples(draw: Draws) -> Iterator[Sample]:
    for shape in CUDA_SCAN_SHAPES:
        log_rhos, rewards, values, following = draw.reals(4, *shape)
        steps = [log_rhos, draw.discounts(*shape), rewards, values, draw.reals(shape[1])]
        lambda_, clip = draw.dtype(0.9), draw.dtype(1)
        yield Sample([*steps, lambda_, clip, clip, draw.reals(*shape) > 0.8, following], {})


def retrace_weight(target: tf.Tensor, behaviour: tf.Tensor) -> tf.Tensor:
    """`min(1, π/μ)`: 0 wherever π is 0, and NaN for a negative number."""
    target, behaviour = (select(negated(x < 0), x, np.nan) for x in (target, behaviour))
    full, cut = target >= behaviour, tf.equal(target, 0)
    # Constants go in where the ratio is not taken, so that 0/0 stays out of the gradient too.
    return select(~cut, select(~(full | cut), target, 1) / select(~(full | cut), behaviour, 1))


@primitive("RlopsRetraceTarget", xla_from=512)
def retrace_target(
    lambda_: tf.Tensor,
    rewards: tf.Tensor,
    pcontinues: tf.Tensor,
    target_policy: tf.Tensor,
    behaviour_policy: tf.Tensor,
    q_values: tf.Tensor,
    actions: tf.Tensor,
    truncated: tf.Tensor | None,
    *,
    argument: str,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Retrace's targets and trace coefficients. The last five inputs describe the next state.

    `argument` has the caller's names for the actions, both policies and γ, parted by bars.
    """
    argument, target_name, behaviour_name, discount_name = argument.split("|")
    pcontinues = require_discount(pcontinues, discount_name)
    taken, alive = take_unchecked(target_policy, actions), tf.not_equal(pcontinues, 0)
    negative = tf.reduce_any(target_policy < 0, -1)
    rewards = checks.require(~(alive & negative), rewards, target_name, PROBABILITY_RULE)
    read = alive & _trace_continues(rewards, truncated) & tf.not_equal(taken, 0)
    negative = read & (behaviour_policy < 0)
    rewards = checks.require(~negative, rewards, behaviour_name, PROBABILITY_RULE)
    trace = lambda_ * retrace_weight(taken, behaviour_policy)
    following = (target_policy, q_values, actions, trace)
    return action_value_return(rewards, pcontinues, *following, truncated, argument), trace
