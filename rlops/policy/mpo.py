"""Maximum a posteriori policy optimisation, and the dual losses of its constraints.

Minimise one loss by the policy's variables and by the `alpha` of every `LagrangePenalty`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.checks import checked, current
from rlops._core.maths import duals, guards
from rlops._core.maths.axes import axis_size
from rlops._core.maths.duals import Projection
from rlops._core.maths.logits import soft_maximum, tempered
from rlops._core.maths.selection import masked_product, maybe_stop_gradient
from rlops._core.types import LossOutput, TensorLike


class LagrangePenalty(NamedTuple):
    """A constraint KL ≤ ε, and its multiplier.

    Attributes:
      alpha: the variable to learn: a scalar, or with `per_dimension` also `[D]`. It passes through
        the loss's `projection_operator`. The default, max(α, 1e-10), has no gradient below its
        floor, so clip the variable after each step, or give `tf.nn.softplus`.
      epsilon: the scalar bound ε.
      per_dimension: whether the KL has a last axis `D`, each entry bounded apart.
    """

    alpha: TensorLike
    epsilon: TensorLike
    per_dimension: bool = False


class MPOExtra(NamedTuple):
    """The four terms of the loss before their weights, and the rest of `MPOWeights`."""

    temperature_loss: tf.Tensor
    policy_loss: tf.Tensor
    kl_loss: tf.Tensor
    alpha_loss: tf.Tensor
    normalized_weights: tf.Tensor
    num_samples: tf.Tensor


class MPOWeights(NamedTuple):
    """The temperature's dual loss, weights that sum to 1, and how many samples share them."""

    temperature_loss: tf.Tensor
    normalized_weights: tf.Tensor
    num_samples: tf.Tensor


class KLPenaltyLosses(NamedTuple):
    """The penalty that holds the policy back, and the dual loss that moves the multipliers."""

    kl_loss: tf.Tensor
    alpha_loss: tf.Tensor


def _weights(
    q_values: tf.Tensor, constraint: LagrangePenalty, project: Projection, axis: int, stop: bool
) -> MPOWeights:
    eta, epsilon = duals.temperature(constraint, project)
    q_values = maybe_stop_gradient(q_values, stop)
    count = tf.cast(axis_size(q_values, axis), q_values.dtype)
    loss = soft_maximum(q_values, eta, axis) + eta * (epsilon - tf.math.log(count))
    shifted = q_values - tf.stop_gradient(tf.reduce_max(q_values, axis, keepdims=True))
    weights = guards.exp(tempered(shifted, eta))
    weights = guards.by_element(tf.divide, weights, tf.reduce_sum(weights, axis, keepdims=True))
    return MPOWeights(loss, maybe_stop_gradient(weights, stop), count)


@checked(sample_q_values="...")
def mpo_compute_weights_and_temperature_loss(
    sample_q_values: TensorLike,
    temperature_constraint: LagrangePenalty,
    projection_operator: Projection = None,
    *,
    sample_axis: int = 0,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> MPOWeights:
    r"""MPO's E-step: weights for sampled actions, and the dual loss of their temperature η.

    $$w_i \propto e^{Q_i / \eta}, \qquad
    L_\eta = \eta \epsilon + \eta \log \frac1S \sum_i e^{Q_i / \eta}$$

    Abdolmaleki et al., 2018, "Maximum a Posteriori Policy Optimisation". The gradient flows from
    the loss into η only.

    Args:
      sample_q_values: `[S, ...]` values of S actions that the target policy drew in each state.
      temperature_constraint: η, and the bound ε on the KL from the weights to the target policy.
      projection_operator: makes η positive; see `LagrangePenalty`.
      sample_axis: where S stands, if not first.
      stop_target_gradients: False lets the gradient into the values, and through the weights.
      name: name scope.

    Returns:
      `temperature_loss` `[...]`, `normalized_weights` `[S, ...]` and `num_samples` `[]`.

    >>> result = mpo_compute_weights_and_temperature_loss([[3.], [3.]], LagrangePenalty(1., .1))
    >>> result.normalized_weights.numpy().tolist()
    [[0.5], [0.5]]
    """
    options = projection_operator, sample_axis, stop_target_gradients
    return _weights(sample_q_values, temperature_constraint, *options)


@checked()
def compute_parametric_kl_penalty_and_dual_loss(
    kl_constraints: Sequence[tuple[TensorLike, LagrangePenalty]],
    projection_operator: Projection = None,
    *,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> KLPenaltyLosses:
    r"""The Lagrangian of trust regions on a policy, split into the part for each player.

    $$L_\text{KL} = \sum_k \mathrm{sg}(\alpha_k)\, \mathrm{KL}_k, \qquad
    L_\alpha = \sum_k \alpha_k \big(\epsilon_k - \mathrm{sg}(\mathrm{KL}_k)\big)$$

    Abdolmaleki et al., 2018, "Maximum a Posteriori Policy Optimisation".

    Args:
      kl_constraints: pairs of a `[...]` KL from the target policy to the online one, and its
        penalty. With `per_dimension` the KL is `[..., D]`. No pairs give scalar zeros.
      projection_operator: keeps each α from going negative; see `LagrangePenalty`.
      stop_target_gradients: False removes both stop-gradients sg.
      name: name scope.

    Returns:
      `kl_loss` `[...]` and `alpha_loss` `[...]`.

    >>> losses = compute_parametric_kl_penalty_and_dual_loss([([3.], LagrangePenalty(2., 1.))])
    >>> losses.kl_loss.numpy().tolist(), losses.alpha_loss.numpy().tolist()
    ([6.0], [-4.0])
    """
    losses = duals.kl_losses(kl_constraints, projection_operator, stop_target_gradients)
    return KLPenaltyLosses(*losses)


@checked(sample_log_probs="...S", sample_q_values="...S", **duals.LOSS_WEIGHTS)
def mpo_loss(
    sample_log_probs: TensorLike,
    sample_q_values: TensorLike,
    temperature_constraint: LagrangePenalty,
    kl_constraints: Sequence[tuple[TensorLike, LagrangePenalty]],
    projection_operator: Projection = None,
    *,
    policy_loss_weight: TensorLike = 1.0,
    temperature_loss_weight: TensorLike = 1.0,
    kl_loss_weight: TensorLike = 1.0,
    alpha_loss_weight: TensorLike = 1.0,
    sample_axis: int = 0,
    stop_target_gradients: bool = True,
    name: str | None = None,
) -> LossOutput:
    r"""MPO's loss for the policy, the temperature and the multipliers of its trust regions.

    $$-\sum_i \mathrm{sg}(w_i) \log \pi(a_i \mid s) + L_\eta + L_\text{KL} + L_\alpha$$

    Abdolmaleki et al., 2018, "Maximum a Posteriori Policy Optimisation". The terms are those of
    `mpo_compute_weights_and_temperature_loss` and `compute_parametric_kl_penalty_and_dual_loss`.
    No gradient flows into the Q-values.

    In each state, draw S actions from the target policy and value them with the target critic. Pass
    the log-probabilities that the policy being trained gives them, and its KL from the target
    policy. Minimise this one loss by the policy's variables, the temperature and the multipliers
    together. The critic needs its own loss, such as `td_learning`.

    Args:
      sample_log_probs: `[S, ...]` the online policy's log-probabilities of S actions that the
        target policy drew in each state.
      sample_q_values: `[S, ...]` the target critic's values of them.
      temperature_constraint: η and its bound.
      kl_constraints: pairs of a `[...]` KL from the target policy to the online one, and its
        penalty: often one for a Gaussian's mean and one for its spread. With `per_dimension` the
        KL is `[..., D]`.
      projection_operator: makes the multipliers positive; see `LagrangePenalty`.
      policy_loss_weight: scalar factor of the first term.
      temperature_loss_weight: scalar factor of the second.
      kl_loss_weight: scalar factor of the third.
      alpha_loss_weight: scalar factor of the fourth.
      sample_axis: where S stands, if not first.
      stop_target_gradients: False removes every stop-gradient, for meta-gradients.
      name: name scope.

    Returns:
      `loss` `[...]`, and `extra` with `temperature_loss` `[...]`, `policy_loss` `[...]`, `kl_loss`
      `[...]`, `alpha_loss` `[...]`, `normalized_weights` `[S, ...]` and `num_samples` `[]`.

    >>> result = mpo_loss([[-1.], [-3.]], [[0.], [0.]], LagrangePenalty(1., .1), [])
    >>> result.extra.policy_loss.numpy()
    array([2.], dtype=float32)
    """
    project, stop = projection_operator, stop_target_gradients
    step = _weights(sample_q_values, temperature_constraint, project, sample_axis, stop)
    policy_loss = -tf.reduce_sum(
        guards.by_element(masked_product, step.normalized_weights, sample_log_probs), sample_axis
    )
    policy_loss = current().check("sample_log_probs", policy_loss, "...")
    loss, terms = duals.combine(
        (step.temperature_loss, policy_loss, *duals.kl_losses(kl_constraints, project, stop)),
        (temperature_loss_weight, policy_loss_weight, kl_loss_weight, alpha_loss_weight),
    )
    return LossOutput(loss, MPOExtra._make([*terms, *step[1:]]))
