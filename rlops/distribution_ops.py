"""Operations on probability distributions."""

import math
from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import POSITIVE, Index, Mask, Probability, Real, Support
from rlops._core.checking.checks import TRANSITIONS, checked, current, in_network_type
from rlops._core.maths import guards, random
from rlops._core.maths.axes import broadcast_like, shape_of
from rlops._core.maths.gaussian import (
    LOG_SQRT_2PI,
    diagonal_kl_terms,
    full_kl_terms,
    log_density,
    noise_of,
)
from rlops._core.maths.logits import mask_illegal, tempered_policy
from rlops._core.maths.random import Seed
from rlops._core.maths.selection import select
from rlops._core.primitives.gaussians import squashed_log_prob, squashed_sample
from rlops._core.primitives.policies import cross_entropy, entropy, kl, log_prob
from rlops._core.primitives.projection import project
from rlops._core.types import TensorLike


@checked(TRANSITIONS, p="B P", z_p="B P", z_q=Support("K"))
def l2_project(
    z_p: TensorLike, p: TensorLike, z_q: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""Projects discrete distributions onto a fixed support, closest in Cramér distance.

    The mass p at an atom z, with $q_k \le z \le q_{k+1}$, is split between those neighbours:

    $$p\,\frac{q_{k+1} - z}{q_{k+1} - q_k} \text{ to } q_k, \qquad
    p\,\frac{z - q_k}{q_{k+1} - q_k} \text{ to } q_{k+1}$$

    Bellemare, Dabney and Munos, 2017, "A Distributional Perspective on Reinforcement Learning".
    Mass outside the support goes to its nearer end. The total is kept, and so is the mean of what
    lies inside. A row costs O(P + K) for an even support or sorted atoms, else O(P log K + K).
    The result is differentiable by all three inputs.

    Masses may be negative here, although a negative probability is a bad value elsewhere.

    Args:
      z_p: `[B, P]` atoms, in any order. One that has mass and is NaN makes its row NaN.
      p: `[B, P]` their probabilities.
      z_q: `[K]` strictly increasing support, evenly spaced or not.
      name: name scope.

    Returns:
      `[B, K]` probabilities on `z_q`.

    >>> l2_project([[0., .5, 1.]], [[.2, .5, .3]], [-1., 0., 1.]).numpy()
    array([[0.  , 0.45, 0.55]], dtype=float32)
    """
    return project(z_p, p, z_q, argument="z_q")


_TEMPERATURE = Real("()", POSITIVE)


@checked(logits="... A", legal_actions_mask=Mask("... A"))
def categorical_entropy(
    logits: TensorLike, *, legal_actions_mask: TensorLike | None = None, name: str | None = None
) -> tf.Tensor:
    r"""Entropy of a categorical distribution, in nats.

    $$-\sum_a p_a \log p_a, \qquad p = \operatorname{softmax}(z)$$

    Args:
      logits: `[..., A]` logits z; −inf for an action that has no probability.
      legal_actions_mask: `[..., A]` actions that the distribution is limited to.
      name: name scope.

    Returns:
      `[...]` entropies.

    >>> round(float(categorical_entropy([0., 0., -np.inf])), 4)
    0.6931
    """
    return entropy(logits, legal_actions_mask)


@checked(logits="... A", labels=Probability("... A"))
def categorical_cross_entropy(
    labels: TensorLike, logits: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""Cross-entropy from given probabilities to a categorical distribution.

    $$-\sum_a y_a \log \operatorname{softmax}(z)_a$$

    It is differentiable by both arguments.

    Args:
      labels: `[..., A]` probabilities y, used as they are: not normalised.
      logits: `[..., A]` logits z, which may be −inf where the label is 0.
      name: name scope.

    Returns:
      `[...]` cross-entropies.

    >>> round(float(categorical_cross_entropy([1., 0., 0.], [0., 0., -np.inf])), 4)
    0.6931
    """
    return cross_entropy(logits, labels)


@checked(
    p_logits="... A", q_logits="... A", temperature=_TEMPERATURE, legal_actions_mask=Mask("... A")
)
def categorical_kl_divergence(
    p_logits: TensorLike,
    q_logits: TensorLike,
    temperature: TensorLike = 1.0,
    *,
    legal_actions_mask: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    r"""KL divergence between two categorical distributions, differentiable by both.

    $$\mathrm{KL}(p \,\|\, q) = \sum_a p_a (\log p_a - \log q_a)$$

    An action with no probability under p adds nothing, whatever q gives it. One that only q rules
    out makes the divergence inf.

    Args:
      p_logits: `[..., A]` logits of p, which may be −inf.
      q_logits: `[..., A]` logits of q.
      temperature: scalar that divides both.
      legal_actions_mask: `[..., A]` actions that both are limited to.
      name: name scope.

    Returns:
      `[...]` divergences.

    >>> round(float(categorical_kl_divergence([0., -np.inf], [0., 0.])), 4)
    0.6931
    """
    if current().is_python_number("temperature", 1):
        return kl(p_logits, q_logits, legal_actions_mask)
    p_logits, q_logits = (
        tempered_policy(mask_illegal(logits, legal_actions_mask, "legal_actions_mask"), temperature)
        for logits in (p_logits, q_logits)
    )
    return kl(p_logits, q_logits, None)


@checked(pi_logits_t="... A", mu_logits_t="... A", a_t=Index("..."))
def categorical_importance_sampling_ratios(
    pi_logits_t: TensorLike, mu_logits_t: TensorLike, a_t: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""Importance ratios of actions between two categorical policies.

    $$\frac{\pi(a_t)}{\mu(a_t)}$$

    Computed from log-probabilities, so it is right where both probabilities underflow. An action
    that π rules out has ratio 0, also if μ rules it out.

    Args:
      pi_logits_t: `[..., A]` logits of the target policy π, which may be −inf.
      mu_logits_t: `[..., A]` logits of the behaviour policy μ.
      a_t: `[...]` actions taken.
      name: name scope.

    Returns:
      `[...]` ratios.

    >>> float(categorical_importance_sampling_ratios([0., -np.inf], [0., 0.], 0))
    2.0
    """
    log_pi, log_mu = (log_prob(z, a_t, "a_t") for z in (pi_logits_t, mu_logits_t))
    return guards.exp(log_pi - select(tf.not_equal(log_pi, -math.inf), log_mu))


_SIGMA = Real("() | D | ... D", POSITIVE)


@checked(mu_0="... D", sigma_0=_SIGMA, mu_1="... D", sigma_1=_SIGMA)
def multivariate_normal_kl_divergence(
    mu_0: TensorLike,
    sigma_0: TensorLike,
    mu_1: TensorLike,
    sigma_1: TensorLike,
    *,
    name: str | None = None,
) -> tf.Tensor:
    r"""KL divergence from one diagonal Gaussian to another, differentiable by both.

    $$\sum_d \log\frac{\sigma_{1,d}}{\sigma_{0,d}}
    + \frac{\sigma_{0,d}^2 + (\mu_{0,d} - \mu_{1,d})^2}{2\sigma_{1,d}^2} - \frac12$$

    Squashing both by tanh does not change it. For a divergence in each dimension, add a last axis
    of size 1 to every argument.

    Args:
      mu_0: `[..., D]` means of the distribution that the expectation is under.
      sigma_0: `[..., D]`, `[D]` or scalar: its standard deviations.
      mu_1: `[..., D]` means of the other.
      sigma_1: `[..., D]`, `[D]` or scalar: its standard deviations.
      name: name scope.

    Returns:
      `[...]` divergences.

    >>> float(multivariate_normal_kl_divergence([0., 0.], 1., [1., 2.], 1.))
    2.5
    """
    scales = {"sigma_0": tf.broadcast_to(sigma_0, tf.shape(mu_0)), "sigma_1": sigma_1}
    return tf.add(*diagonal_kl_terms(mu_0 - mu_1, scales))


_GAUSSIAN = {"mean": "... D", "log_std": "() | D | ... D"}
_SCALE = Real("() | D", POSITIVE)


@checked(dist1_mean="... D", dist2_mean="... D | D")
def factorised_kl_gaussian(
    dist1_mean: TensorLike,
    dist1_covariance_or_scale: TensorLike,
    dist2_mean: TensorLike,
    dist2_covariance_or_scale: TensorLike,
    both_diagonal: bool = False,
    *,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    r"""KL(1 ‖ 2) of two Gaussians, as a term for the means and a term for the covariances.

    $$\tfrac12 (\mu_2 - \mu_1)^\top \Sigma_2^{-1} (\mu_2 - \mu_1), \qquad
    \tfrac12 \big(\mathrm{tr}(\Sigma_2^{-1} \Sigma_1) - D - \log \det(\Sigma_2^{-1} \Sigma_1)\big)$$

    Abdolmaleki et al., 2018, "Maximum a Posteriori Policy Optimisation", bound the two apart.
    Their sum has the value and the gradient of the whole divergence. Every argument but the first
    may leave out the batch axes.

    Args:
      dist1_mean: `[..., D]` first mean.
      dist1_covariance_or_scale: `[..., D, D]` first covariance, or with `both_diagonal`, `[..., D]`
        standard deviations.
      dist2_mean: `[..., D]` second mean.
      dist2_covariance_or_scale: `[..., D, D]` or `[..., D]`, likewise.
      both_diagonal: whether both are given as standard deviations.
      name: name scope.

    Returns:
      The `[...]` term for the means and the `[...]` term for the covariances.

    >>> [float(x) for x in factorised_kl_gaussian([0.], [[4.]], [6.], [[4.]])]
    [4.5, 0.0]
    """
    pattern = "... D | D" if both_diagonal else "... D D | D D"
    spreads = {
        f"dist{i}_covariance_or_scale": x
        for i, x in ((1, dist1_covariance_or_scale), (2, dist2_covariance_or_scale))
    }
    spreads = {argument: current().check(argument, x, pattern) for argument, x in spreads.items()}
    terms = diagonal_kl_terms if both_diagonal else full_kl_terms
    means, covariances = terms(dist2_mean - dist1_mean, spreads)
    return means, covariances + tf.zeros_like(means)


@checked(**_GAUSSIAN, actions="... D")
def gaussian_log_prob(
    actions: TensorLike, mean: TensorLike, log_std: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""Log-density of actions under a diagonal Gaussian, differentiable by all arguments.

    $$\sum_d -\frac{(a_d - \mu_d)^2}{2\sigma_d^2} - \log \sigma_d - \tfrac12 \log 2\pi$$

    Args:
      actions: `[..., D]` actions a.
      mean: `[..., D]` μ.
      log_std: `[..., D]`, `[D]` or scalar log σ.
      name: name scope.

    Returns:
      `[...]` log-densities.

    >>> round(float(gaussian_log_prob([1.], [0.], 0.)), 4)
    -1.4189
    """
    return tf.reduce_sum(log_density(noise_of(actions, mean, log_std), log_std), -1)


@checked(log_std="... D")
def gaussian_entropy(log_std: TensorLike, *, name: str | None = None) -> tf.Tensor:
    r"""Entropy of a diagonal Gaussian, in nats.

    $$\sum_d \log \sigma_d + \tfrac12 \log 2\pi e$$

    Args:
      log_std: `[..., D]` log σ.
      name: name scope.

    Returns:
      `[...]` entropies.

    >>> round(float(gaussian_entropy([0.])), 4)
    1.4189
    """
    return tf.reduce_sum(log_std + (0.5 + LOG_SQRT_2PI), -1)


@checked(**_GAUSSIAN, pre_tanh="... D", scale=_SCALE)
def squashed_gaussian_log_prob(
    pre_tanh: TensorLike,
    mean: TensorLike,
    log_std: TensorLike,
    *,
    scale: TensorLike = 1.0,
    name: str | None = None,
) -> tf.Tensor:
    r"""Log-density of the action `scale·tanh(u)`, where u is a diagonal Gaussian.

    $$\sum_d \log \mathcal N(u_d; \mu_d, \sigma_d) - \log(1 - \tanh^2 u_d) - \log s_d$$

    Haarnoja et al., 2018, "Soft Actor-Critic". It takes u, since an action that has rounded to its
    bound no longer tells u, and needs no epsilon. Shifting the action does not change it.

    Args:
      pre_tanh: `[..., D]` u.
      mean: `[..., D]` μ.
      log_std: `[..., D]`, `[D]` or scalar log σ.
      scale: scalar or `[D]` s, half the width of the action box.
      name: name scope.

    Returns:
      `[...]` log-densities.

    >>> round(float(squashed_gaussian_log_prob([20.], [20.], [0.])), 4)
    37.6948
    """
    return squashed_log_prob(pre_tanh, mean, broadcast_like(log_std, mean), scale)


class SquashedGaussianSample(NamedTuple):
    """An action, its log-density, and the Gaussian draw that was squashed into it."""

    action: tf.Tensor
    log_prob: tf.Tensor
    pre_tanh: tf.Tensor


@checked(**_GAUSSIAN, scale=_SCALE)
def squashed_gaussian_sample(
    mean: TensorLike,
    log_std: TensorLike,
    *,
    scale: TensorLike = 1.0,
    seed: Seed = None,
    name: str | None = None,
) -> SquashedGaussianSample:
    r"""Draws an action from SAC's policy, reparameterised so that gradients flow through it.

    $$a = s \tanh u, \qquad u = \mu + \sigma \xi, \quad \xi \sim \mathcal N(0, I)$$

    Haarnoja et al., 2018, "Soft Actor-Critic". For a box that is not centred, add its centre to the
    action.

    With a float16 or bfloat16 `mean`, only `action` has that type. `pre_tanh` is float32, so that
    it gives back `log_prob`.

    Args:
      mean: `[..., D]` μ.
      log_std: `[..., D]`, `[D]` or scalar log σ.
      scale: scalar or `[D]` s, half the width of the action box.
      seed: an int or a stateless seed; the same seed gives the same ξ.
      name: name scope.

    Returns:
      `action` `[..., D]`, `log_prob` `[...]` as `squashed_gaussian_log_prob` defines it, and
      `pre_tanh` `[..., D]`.

    >>> squashed_gaussian_sample([-30., 30.], 0., scale=2., seed=0).action.numpy()
    array([-2.,  2.], dtype=float32)
    """
    noise = random.normal(shape_of(mean), seed, mean.dtype)
    log_std = broadcast_like(log_std, mean)
    action, log_prob, pre_tanh = squashed_sample(mean, log_std, noise, scale)
    # Rounded, `pre_tanh` would no longer give back `log_prob`.
    return SquashedGaussianSample(in_network_type(action), log_prob, pre_tanh)
