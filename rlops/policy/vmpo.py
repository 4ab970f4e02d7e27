"""V-MPO, the on-policy form of MPO, which weights the steps of a batch by their advantages."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, Mask, Real
from rlops._core.checking.checks import checked, current, require
from rlops._core.interop.negation import negated
from rlops._core.maths import duals, replicas, statistics
from rlops._core.maths.axes import ones_like
from rlops._core.maths.duals import Projection
from rlops._core.maths.logits import tempered
from rlops._core.maths.selection import masked_product, maybe_stop_gradient, select
from rlops._core.types import LossOutput, TensorLike
from rlops.policy.mpo import LagrangePenalty, MPOExtra, MPOWeights

_STEPS = {
    "advantages": "...",
    "restarting_weights": Mask("...", nullable=True),
    "importance_weights": Real("...", nullable=True),
    "mask": Mask("..."),
}


def _top(scores: tf.Tensor, steps: tf.Tensor, fraction: float, across_replicas: bool) -> tf.Tensor:
    """Flags the scores that reach the best `fraction` of `steps`, at least one; and any NaN."""
    if not 0 < fraction <= 1:
        raise ValueError(f"{current().function}: top_k_fraction must be in (0, 1]; got {fraction}.")
    ranked = tf.reshape(select(~tf.math.is_nan(scores), scores, np.inf), [-1])
    ranked = replicas.gather(ranked) if across_replicas else tf.stop_gradient(ranked)
    ranked = tf.sort(tf.pad(ranked, [[0, 1]], constant_values=-np.inf), direction="DESCENDING")
    wanted = tf.cast(fraction * tf.cast(steps, tf.float64), tf.int32)
    return negated(scores < tf.gather(ranked, tf.maximum(wanted - 1, 0)))


def _weights(
    advantages: tf.Tensor,
    counted: tf.Tensor | None,
    importance: tf.Tensor | None,
    mask: tf.Tensor | None,
    temperature: tuple[tf.Tensor, tf.Tensor],
    fraction: float,
    across_replicas: bool,
    stop: bool,
) -> MPOWeights:
    def total(x: tf.Tensor) -> tf.Tensor:
        return replicas.total(tf.reduce_sum(x)) if across_replicas else tf.reduce_sum(x)

    (eta, epsilon), advantages = temperature, maybe_stop_gradient(advantages, stop)
    kept = select(mask, ones_like(advantages, tf.bool) if counted is None else counted, False)
    steps = statistics.count(advantages, mask, None, across_replicas)
    kept &= _top(select(kept, advantages, -np.inf), steps, fraction, across_replicas)
    count = total(tf.cast(kept, advantages.dtype))

    importance = tf.cast(kept, count.dtype) if importance is None else select(kept, importance)
    importance = require(
        negated(importance < 0), importance, "importance_weights", NON_NEGATIVE.text
    )
    used = tf.not_equal(importance, 0)
    top = statistics.masked_max(advantages, used, None, across_replicas)
    top = select(tf.math.is_finite(top), top)
    scores = tempered(select(used, advantages - top, -np.inf), eta)
    weights = maybe_stop_gradient(importance, stop) * tf.exp(scores)
    mass = total(weights)
    some = tf.not_equal(mass, 0)
    mass = select(some, mass, 1)
    loss = top + eta * (epsilon + tf.math.log(mass / tf.maximum(count, 1)))
    return MPOWeights(
        select(some, loss), maybe_stop_gradient(select(used, weights / mass), stop), count
    )


@checked(**_STEPS)
def vmpo_compute_weights_and_temperature_loss(
    advantages: TensorLike,
    restarting_weights: TensorLike | None,
    importance_weights: TensorLike | None,
    temperature_constraint: LagrangePenalty,
    projection_operator: Projection = None,
    top_k_fraction: float = 0.5,
    *,
    mask: TensorLike | None = None,
    across_replicas: bool = False,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> MPOWeights:
    r"""V-MPO's E-step: weights for the best steps K of a batch, and their temperature's dual loss.

    $$w_i \propto \rho_i\, e^{A_i / \eta} \text{ for } i \in K, \qquad
    L_\eta = \eta \epsilon + \eta \log \frac{1}{|K|} \sum_{i \in K} \rho_i\, e^{A_i / \eta}$$

    Song et al., 2020, "V-MPO: On-Policy Maximum a Posteriori Policy Optimization for Discrete and
    Continuous Control". The gradient flows from the loss into η only. If K is empty, all is 0.

    Args:
      advantages: `[...]` advantages A of every step in the batch.
      restarting_weights: `[...]` flags, false for steps that K may not hold, such as one from an
        episode's end to the next one's start; or None.
      importance_weights: `[...]` weights ρ ≥ 0 for data that is off-policy; or None.
      temperature_constraint: η and its bound ε.
      projection_operator: makes η positive; see `LagrangePenalty`.
      top_k_fraction: the size of K as a share of the steps, rounded down but at least one step.
        Ties with the last are in K too.
      mask: `[...]` false for padding, which does not count as steps at all.
      across_replicas: whether the batch is all replicas' joined. Every replica must make the call,
        inside `strategy.run`.
      stop_target_gradients: False lets the gradient into A and ρ, and through the weights.
      name: name scope.

    Returns:
      `temperature_loss` `[]`, `normalized_weights` `[...]` and `num_samples` `[]`, which is |K|.

    >>> vmpo_compute_weights_and_temperature_loss(
    ...     [1., 5., 2., 5.], None, None, LagrangePenalty(1., .1)
    ... ).normalized_weights.numpy()
    array([0. , 0.5, 0. , 0.5], dtype=float32)
    """
    temperature = duals.temperature(temperature_constraint, projection_operator)
    options = temperature, top_k_fraction, across_replicas, stop_target_gradients
    return _weights(advantages, restarting_weights, importance_weights, mask, *options)


@checked(sample_log_probs="...", **_STEPS, **duals.LOSS_WEIGHTS)
def vmpo_loss(
    sample_log_probs: TensorLike,
    advantages: TensorLike,
    temperature_constraint: LagrangePenalty,
    kl_constraints: Sequence[tuple[TensorLike, LagrangePenalty]],
    projection_operator: Projection = None,
    *,
    restarting_weights: TensorLike | None = None,
    importance_weights: TensorLike | None = None,
    top_k_fraction: float = 0.5,
    policy_loss_weight: TensorLike = 1.0,
    temperature_loss_weight: TensorLike = 1.0,
    kl_loss_weight: TensorLike = 1.0,
    alpha_loss_weight: TensorLike = 1.0,
    mask: TensorLike | None = None,
    across_replicas: bool = False,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""V-MPO's loss for the policy, the temperature and the multipliers of its trust regions.

    $$-n\, \mathrm{sg}(w_i) \log \pi(a_i \mid s_i) + L_\eta + L_\text{KL} + L_\alpha$$

    Song et al., 2020, "V-MPO". The terms are those of `vmpo_compute_weights_and_temperature_loss`
    and `compute_parametric_kl_penalty_and_dual_loss`. n is the number of steps, so that the paper's
    loss is the `masked_mean` of this one, with the same `mask` and `across_replicas`. No gradient
    flows into the advantages.

    Args:
      sample_log_probs: `[...]` the online policy's log-probabilities of the actions taken.
      advantages: `[...]` their advantages.
      temperature_constraint: η and its bound.
      kl_constraints: pairs of a `[...]` KL from the target policy to the online one, and its
        penalty. With `per_dimension` the KL is `[..., D]`.
      projection_operator: makes the multipliers positive; see `LagrangePenalty`.
      restarting_weights: `[...]` flags, false for steps that get no weight w. Their KL counts.
      importance_weights: `[...]` weights ρ ≥ 0 for data that is off-policy.
      top_k_fraction: the share of the steps that get a weight.
      policy_loss_weight: scalar factor of the first term.
      temperature_loss_weight: scalar factor of the second.
      kl_loss_weight: scalar factor of the third.
      alpha_loss_weight: scalar factor of the fourth.
      mask: `[...]` false for padding, where the loss and its terms are 0.
      across_replicas: whether the weights are those of all replicas' batches joined.
      stop_target_gradients: False removes every stop-gradient, for meta-gradients.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `temperature_loss` `[]`, `policy_loss` `[...]`, `kl_loss`
      `[...]`, `alpha_loss` `[...]`, `normalized_weights` `[...]` and `num_samples` `[]`.

    >>> vmpo_loss([-1., -3.], [0., 5.], LagrangePenalty(1., .1), []).extra.policy_loss.numpy()
    array([0., 6.], dtype=float32)
    """
    project, stop = projection_operator, stop_target_gradients
    temperature = duals.temperature(temperature_constraint, project)
    options = temperature, top_k_fraction, across_replicas, stop
    step = _weights(advantages, restarting_weights, importance_weights, mask, *options)
    steps = statistics.count(advantages, mask, None, across_replicas)
    policy_loss = 0 - steps * masked_product(step.normalized_weights, sample_log_probs)
    loss, terms = duals.combine(
        (step.temperature_loss, policy_loss, *duals.kl_losses(kl_constraints, project, stop, mask)),
        (temperature_loss_weight, policy_loss_weight, kl_loss_weight, alpha_loss_weight),
        mask,
    )
    return LossOutput(loss, MPOExtra._make([step.temperature_loss, *terms[1:], *step[1:]]))
