"""What weighs a sampled response in a loss on tokens: advantages, and importance weights."""

from typing import Literal

import tensorflow as tf

from rlops._core.checking.arguments import LAMBDA, NON_NEGATIVE, POSITIVE, UNIT, Mask, Real
from rlops._core.checking.checks import checked
from rlops._core.checking.choices import check_choice
from rlops._core.interop.negation import negated
from rlops._core.losses.tokens import tokens_follow
from rlops._core.maths import statistics
from rlops._core.maths.limits import at_most
from rlops._core.maths.selection import bootstrap, select
from rlops._core.primitives.averages import standardize_rows
from rlops._core.primitives.recurrence import accumulate
from rlops._core.primitives.returns import shift_earlier
from rlops._core.types import TensorLike
from rlops.values.returns import AdvantageOutput


@checked(rewards="... G", mask=Mask("... G"), epsilon=Real("()", NON_NEGATIVE))
def group_relative_advantages(
    rewards: TensorLike,
    mask: TensorLike | None = None,
    *,
    divide_by_std: bool = True,
    epsilon: TensorLike = 1e-8,
    name: str | None = None,
) -> tf.Tensor:
    r"""Advantages of responses over the others to the same prompt.

    $$\frac{r_i - \mu}{\sigma + \epsilon}$$

    Shao et al., 2024, "DeepSeekMath". μ and σ are the mean and population standard deviation of
    one group. A group of one, or of equal rewards, gives exactly 0. So does one that differs only
    by rounding: by at most 5e-7 of its largest reward (9e-16 in float64).

    Code that calls `torch.std`, as TRL and verl do, divides by the sample standard deviation. For
    that form, multiply the result by √((G − 1) / G).

    Args:
      rewards: `[..., G]` rewards, one group a row.
      mask: `[..., G]` responses that count.
      divide_by_std: False gives r − μ, as in Dr. GRPO (Liu et al., 2025).
      epsilon: scalar added to σ.
      name: name scope.

    Returns:
      `[..., G]` advantages, 0 where masked.

    >>> group_relative_advantages([[0., 1.], [1., 1.]]).numpy()
    array([[-1.,  1.],
           [ 0.,  0.]], dtype=float32)
    """
    epsilon = epsilon if divide_by_std else None
    return standardize_rows(rewards, epsilon, mask, ignore_rounding=True)


@checked(rewards="... G", mask=Mask("... G"))
def leave_one_out_advantages(
    rewards: TensorLike, mask: TensorLike | None = None, *, name: str | None = None
) -> tf.Tensor:
    r"""RLOO's advantages: each response's reward less the mean of the others to the same prompt.

    $$r_i - \frac{1}{n - 1} \sum_{j \ne i} r_j$$

    Kool, van Hoof and Welling, 2019; Ahmadian et al., 2024, "Back to Basics". n is the number of
    responses that count. A group of one, or of equal rewards, gives exactly 0.

    Args:
      rewards: `[..., G]` rewards, one group a row.
      mask: `[..., G]` responses that count.
      name: name scope.

    Returns:
      `[..., G]` advantages, 0 where masked.

    >>> leave_one_out_advantages([[0., 0., 3.]]).numpy()
    array([[-1.5, -1.5,  3. ]], dtype=float32)
    """
    size = statistics.count(rewards, mask, -1)[..., None]
    deviations = statistics.standardize(rewards, mask, None, by_row=True)
    return deviations * (size / tf.maximum(size - 1, 1))


@checked(
    rewards="T B", discount=Real("()", UNIT), mask=Mask("T B"), epsilon=Real("()", NON_NEGATIVE)
)
def reinforce_plus_plus_advantages(
    rewards: TensorLike,
    mask: TensorLike | None = None,
    *,
    discount: TensorLike = 1.0,
    epsilon: TensorLike = 1e-8,
    across_replicas: bool = True,
    name: str | None = None,
) -> tf.Tensor:
    r"""REINFORCE++'s advantages: each token's return, standardised over the batch's tokens.

    $$\frac{G_t - \mu}{\sigma + \epsilon}, \qquad G_t = \sum_{k \ge t} \gamma^{k - t}\, r_k$$

    Hu et al., 2025, "REINFORCE++". μ and σ are the mean and population standard deviation of G over
    all tokens that count. The sum skips masked tokens, and does not discount for them. For the form
    with a baseline, first take each group's mean from its scores, with
    `group_relative_advantages(scores, divide_by_std=False)`.

    Args:
      rewards: `[T, B]` rewards, as from `kl_penalized_rewards`.
      mask: `[T, B]` tokens that count.
      discount: scalar γ in [0, 1].
      epsilon: scalar added to σ.
      across_replicas: inside `strategy.run`, whether μ and σ are over all replicas.
      name: name scope.

    Returns:
      `[T, B]` advantages, 0 where masked, with no gradient.

    >>> reinforce_plus_plus_advantages([[0., 0.], [1., 3.]]).numpy()
    array([[-1.,  1.],
           [-1.,  1.]], dtype=float32)
    """
    returns = accumulate(select(mask, rewards), select(mask, discount * tf.ones_like(rewards), 1))
    advantages = statistics.standardize(returns, mask, epsilon, across_replicas=across_replicas)
    return tf.stop_gradient(advantages)


@checked(values="T B", rewards="T B", mask=Mask("T B"), discount=Real("()", UNIT), lambda_=LAMBDA)
def token_advantages(
    rewards: TensorLike,
    values: TensorLike,
    mask: TensorLike,
    *,
    discount: TensorLike = 1.0,
    lambda_: TensorLike = 0.95,
    name: str | None = None,
) -> AdvantageOutput:
    r"""Generalised advantage estimation over the tokens that count, for PPO with a critic.

    $$A_t = r_t + \gamma V_{t'} - V_t + \gamma \lambda A_{t'}$$

    Schulman et al., 2016, "High-Dimensional Continuous Control Using Generalized Advantage
    Estimation". t' is the next token that counts, and V and A are 0 after the last one. Masked
    tokens, such as a tool's reply in the middle of a response, are no steps: their rewards and
    values are not read, and neither γ nor λ applies to them.

    Args:
      rewards: `[T, B]` rewards, as from `kl_penalized_rewards`.
      values: `[T, B]` the critic's value V of the text before each token.
      mask: `[T, B]` tokens that count: those that the policy wrote.
      discount: scalar γ in [0, 1].
      lambda_: scalar, `[B]` or `[T, B]` trace decay λ.
      name: name scope.

    Returns:
      `advantages` `[T, B]` and `returns` `[T, B]`, both 0 where masked, with no gradient.

    >>> rewards, values, mask = [[0.], [0.], [4.]], [[1.], [99.], [2.]], [[1], [0], [1]]
    >>> token_advantages(rewards, values, mask, lambda_=.5).advantages.numpy().T
    array([[2., 0., 2.]], dtype=float32)
    """
    values = select(mask, values)
    # A masked token hands on what follows it, unchanged.
    next_values = shift_earlier(accumulate(values, tf.cast(~mask, values.dtype)))
    deltas = select(mask, bootstrap(rewards, discount, next_values) - values)
    decay = select(mask, select(tokens_follow(mask), discount * lambda_), 1)
    advantages = select(mask, accumulate(deltas, decay))
    return AdvantageOutput(tf.stop_gradient(advantages), tf.stop_gradient(advantages + values))


@checked(
    log_probs="T B", sampler_log_probs="T B", max_weight=Real("()", POSITIVE), mask=Mask("T B")
)
def truncated_importance_weights(
    log_probs: TensorLike,
    sampler_log_probs: TensorLike,
    max_weight: TensorLike = 2.0,
    *,
    level: Literal["token", "sequence"] = "token",
    drop: bool = False,
    mask: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    r"""Corrects for a sampler whose probabilities differ from the trainer's, with the same weights.

    $$\min\Big(\frac{\pi_\text{trainer}(a \mid s)}{\pi_\text{sampler}(a \mid s)},\; C\Big)$$

    Ionides, 2008, "Truncated Importance Sampling", as used by Yao et al., 2025. An inference
    engine, or a quantised copy of the model, opens such a gap. Give the result to `grpo_loss` or
    one of its relatives as `importance_weights`, and the trainer's side as `old_log_probs`.

    The weights have no lower limit.

    Args:
      log_probs: `[T, B]` the trainer's log-probabilities of the tokens, before it updates.
      sampler_log_probs: `[T, B]` those that the sampler reported.
      max_weight: scalar C > 0.
      level: "sequence" gives every token the product of its sequence's ratios, and limits that.
      drop: True gives a ratio above C the weight 0 in place of C.
      mask: `[T, B]` tokens that count.
      name: name scope.

    Returns:
      `[T, B]` weights, 0 where masked, with no gradient.

    >>> truncated_importance_weights([[-1., -1.]], [[-1., -101.]]).numpy()
    array([[1., 2.]], dtype=float32)
    """
    check_choice("level", level, ("token", "sequence"))
    log_ratio = select(mask, log_probs - sampler_log_probs)
    if level == "sequence":
        log_ratio = tf.reduce_sum(log_ratio, 0) + tf.zeros_like(log_ratio)
    ratio = tf.exp(log_ratio)
    weights = select(negated(ratio > max_weight) if drop else None, at_most(ratio, max_weight))
    return tf.stop_gradient(select(mask, weights))
