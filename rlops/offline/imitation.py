"""Imitating a data set's actions: GAIL, and the cloning terms of TD3+BC, CRR and AWAC."""

from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, POSITIVE, Real
from rlops._core.checking.checks import checked
from rlops._core.checking.choices import check_choice
from rlops._core.losses.critics import min_over_critics
from rlops._core.maths import guards, statistics
from rlops._core.maths.limits import at_most
from rlops._core.maths.selection import select
from rlops._core.types import LossOutput, TensorLike


class DiscriminatorExtra(NamedTuple):
    """The chance that the discriminator gives each sample of being the expert's; no gradient."""

    expert_prob: tf.Tensor
    policy_prob: tf.Tensor


class TD3BCExtra(NamedTuple):
    """The weight λ of the critic's value, and the cloning term, with no gradient."""

    q_weight: tf.Tensor
    cloning_loss: tf.Tensor


_POSITIVE = Real("()", POSITIVE)


@checked(expert_logits="B", policy_logits="B")
def gail_discriminator_loss(
    expert_logits: TensorLike, policy_logits: TensorLike, *, name: str | None = None
) -> LossOutput:
    r"""The loss of a discriminator that tells the expert's transitions from the policy's.

    $$-\log D(x_\text{expert}) - \log\big(1 - D(x_\text{policy})\big), \qquad D = \sigma(\ell)$$

    Ho and Ermon, 2016, "Generative Adversarial Imitation Learning". D is the chance of being the
    expert's, as in most code; the paper's D is 1 minus that. The gradient flows into both.

    Args:
      expert_logits: `[B]` the discriminator's logits ℓ of the expert's transitions.
      policy_logits: `[B]` its logits of as many of the policy's.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `expert_prob` `[B]` and `policy_prob` `[B]`.

    >>> gail_discriminator_loss([0., 100.], [0., -100.]).loss.numpy().round(4)
    array([1.3863, 0.    ], dtype=float32)
    """
    loss = guards.softplus(-expert_logits) + guards.softplus(policy_logits)
    probs = (tf.stop_gradient(tf.sigmoid(logits)) for logits in (expert_logits, policy_logits))
    return LossOutput(loss, DiscriminatorExtra(*probs))


@checked(logits="...")
def gail_rewards(
    logits: TensorLike,
    *,
    form: Literal["positive", "negative", "logit"] = "positive",
    name: str | None = None,
) -> tf.Tensor:
    r"""Rewards for passing as the expert, from the logits that `gail_discriminator_loss` trains.

    $$-\log(1 - D), \qquad D = \sigma(\ell)$$

    Ho and Ermon, 2016, "Generative Adversarial Imitation Learning". The sign of a reward is a bias
    of its own (Kostrikov et al., 2019): a positive one pays the policy to stay alive, and a
    negative one to finish.

    Train the policy on these rewards, by PPO or any other algorithm.

    Args:
      logits: `[...]` the discriminator's logits ℓ of the policy's transitions.
      form: "positive" is the above, "negative" is log D, and "logit" is their sum ℓ, as in AIRL
        (Fu, Luo and Levine, 2018).
      name: name scope.

    Returns:
      `[...]` rewards, with no gradient.

    >>> gail_rewards([0., 100.]).numpy().round(2)
    array([  0.69, 100.  ], dtype=float32)
    """
    forms = {"positive": tf.nn.softplus, "negative": tf.math.log_sigmoid, "logit": tf.identity}
    check_choice("form", form, forms)
    return tf.stop_gradient(forms[form](logits))


@checked(actions="B D", data_actions="B D", q_values="B", alpha=Real("()", NON_NEGATIVE))
def td3_bc_actor_loss(
    actions: TensorLike,
    data_actions: TensorLike,
    q_values: TensorLike,
    alpha: TensorLike = 2.5,
    *,
    across_replicas: bool = False,
    name: str | None = None,
) -> LossOutput:
    r"""TD3's actor loss, held near the data's actions by behaviour cloning.

    $$-\lambda\, Q\big(s, \pi(s)\big) + \frac1D \big\|\pi(s) - a\big\|^2, \qquad
    \lambda = \frac{\alpha}{\frac1B \sum_b |Q_b|}$$

    Fujimoto and Gu, 2021, "A Minimalist Approach to Offline Reinforcement Learning", with the mean
    over D of the authors' code. The gradient reaches the actor through both `actions` and
    `q_values`, so apply it to the actor's variables only. λ has none, and is 0 if every Q is. Train
    the critics with `td3_critic_loss`.

    Args:
      actions: `[B, D]` the actor's actions π(s), in [−1, 1] if α is to keep its usual meaning.
      data_actions: `[B, D]` the data's actions a.
      q_values: `[B]` one critic's value of `actions`.
      alpha: scalar α; 0 is behaviour cloning.
      across_replicas: inside `strategy.run`, whether the mean in λ is over all replicas.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with `q_weight` `[]` and `cloning_loss` `[B]`.

    >>> td3_bc_actor_loss([[1.], [0.]], [[0.], [0.]], [2., -8.]).loss.numpy()
    array([0., 4.], dtype=float32)
    """
    size = statistics.pooled_mean(tf.abs(q_values), across_replicas)
    q_weight = tf.stop_gradient(tf.math.divide_no_nan(alpha, size))
    cloning_loss = tf.reduce_mean(guards.square(actions - tf.stop_gradient(data_actions)), -1)
    extra = TD3BCExtra(q_weight, tf.stop_gradient(cloning_loss))
    return LossOutput(cloning_loss - guards.times(q_weight, q_values), extra)


@checked(q_values="B", sample_q_values="S B", temperature=_POSITIVE, max_weight=_POSITIVE)
def crr_weights(
    q_values: TensorLike,
    sample_q_values: TensorLike,
    temperature: TensorLike = 1.0,
    *,
    form: Literal["exp", "binary"] = "exp",
    baseline: Literal["mean", "max"] = "mean",
    max_weight: TensorLike = 20.0,
    name: str | None = None,
) -> tf.Tensor:
    r"""Critic regularised regression: weights for cloning the data's actions that beat the policy.

    $$\min\big(e^{A / \beta}, w_\text{max}\big), \qquad
    A = Q(s, a) - \frac1S \sum_i Q(s, a_i)$$

    Wang et al., 2020, "Critic Regularized Regression". The actor's loss is
    `weighted_mean(-log_probs, weights)`.

    Args:
      q_values: `[B]` the critic's values of the data's actions.
      sample_q_values: `[S, B]` its values of S actions that the policy draws in each state.
      temperature: scalar β > 0.
      form: "exp" is the above, and "binary" is 1 where A > 0, else 0.
      baseline: "max" takes the best of the S values in place of their mean.
      max_weight: scalar limit on the "exp" form.
      name: name scope.

    Returns:
      `[B]` weights, with no gradient.

    >>> crr_weights([1., 100.], [[0., 0.], [2., 2.]]).numpy()
    array([ 1., 20.], dtype=float32)
    """
    check_choice("form", form, ("exp", "binary"))
    check_choice("baseline", baseline, ("mean", "max"))
    if baseline == "mean":
        advantages = q_values - tf.reduce_mean(sample_q_values, 0)
    else:
        advantages = q_values + min_over_critics(-sample_q_values)
    if form == "exp":
        return tf.stop_gradient(at_most(tf.exp(advantages / temperature), max_weight))
    better = tf.cast(advantages > 0, advantages.dtype)
    return select(~tf.math.is_nan(advantages), better, np.nan)


@checked(q_values="B", sample_q_values="S B", temperature=_POSITIVE)
def awac_weights(
    q_values: TensorLike,
    sample_q_values: TensorLike,
    temperature: TensorLike = 1.0,
    *,
    across_replicas: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    r"""AWAC's weights for cloning the data's actions, normalised to a mean of 1 over the batch.

    $$\frac{e^{A_b / \lambda}}{\frac1B \sum_c e^{A_c / \lambda}}, \qquad
    A = Q(s, a) - \frac1S \sum_i Q(s, a_i)$$

    Nair et al., 2020, "AWAC: Accelerating Online Reinforcement Learning with Offline Datasets". The
    actor's loss is `weighted_mean(-log_probs, weights)`. For weights that are capped instead of
    normalised, see `crr_weights`.

    Args:
      q_values: `[B]` the critic's values of the data's actions.
      sample_q_values: `[S, B]` its values of S actions that the policy draws in each state.
      temperature: scalar λ > 0.
      across_replicas: inside `strategy.run`, whether the batch is that of all replicas.
      name: name scope.

    Returns:
      `[B]` weights, with no gradient.

    >>> awac_weights([0., 1000.], [[0., 0.]]).numpy()
    array([0., 2.], dtype=float32)
    """
    advantages = tf.stop_gradient(q_values - tf.reduce_mean(sample_q_values, 0))
    best = statistics.masked_max(advantages, None, None, across_replicas)
    weights = tf.exp((advantages - best) / tf.stop_gradient(temperature))
    return weights / statistics.pooled_mean(weights, across_replicas)
