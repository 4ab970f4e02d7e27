"""MPO and V-MPO, with one plain and one per-dimension trust region."""

import numpy as np

from tests.reference.common import held, times
from tests.reference.policy_optimisation import each_step, selected

# The bounds of the temperature, of the plain KL and of each dimension's.
EPSILONS = 0.1, 0.02, 0.003


def mpo_weights(sample_q_values, eta):
    scores = np.exp(held(sample_q_values) / eta)
    loss = eta * EPSILONS[0] + eta * np.log(scores.mean(0))
    return loss, held(scores / scores.sum(0)), len(scores)


def kl_losses(kl, alpha, wide_kl, wide_alpha):
    penalty = held(alpha) * kl + (held(wide_alpha) * wide_kl).sum(-1)
    dual = alpha * (EPSILONS[1] - held(kl)) + (wide_alpha * (EPSILONS[2] - held(wide_kl))).sum(-1)
    return penalty, dual


def total(terms, policy_loss_weight, temperature_loss_weight, kl_loss_weight, alpha_loss_weight):
    factors = temperature_loss_weight, policy_loss_weight, kl_loss_weight, alpha_loss_weight
    return sum(factor * term for factor, term in zip(factors, terms, strict=True))


def mpo_loss(sample_log_probs, sample_q_values, eta, kl, alpha, wide_kl, wide_alpha, **factors):
    dual, weights, count = mpo_weights(sample_q_values, eta)
    terms = dual, -(weights * sample_log_probs).sum(0), *kl_losses(kl, alpha, wide_kl, wide_alpha)
    return total(terms, **factors), (*terms, weights, count)


def vmpo_weights(
    advantages, eta, restarting_weights=None, importance_weights=None, top_k_fraction=0.5, mask=None
):
    advantages, steps = held(advantages), selected(advantages, mask)
    rho = np.ones(steps.shape) if importance_weights is None else held(importance_weights)
    eligible = list(zip(*np.nonzero(steps & selected(steps, restarting_weights)), strict=True))
    eligible.sort(key=lambda i: -np.nan_to_num(advantages[i], nan=np.inf))
    best = eligible[: max(int(top_k_fraction * steps.sum()), 1)]
    best += [i for i in eligible[len(best) :] if advantages[i] == advantages[best[-1]]]
    weights = np.zeros(steps.shape)
    if not best:
        return 0, weights, 0
    scores = np.array([rho[i] * np.exp(advantages[i] / eta) for i in best])
    for i, score in zip(best, scores, strict=True):
        weights[i] = score / scores.sum()
    return eta * EPSILONS[0] + eta * np.log(scores.mean()), held(weights), len(best)


def vmpo_loss(sample_log_probs, kl, alpha, wide_kl, wide_alpha, mask, **rest):
    factors = {name: rest.pop(name) for name in list(rest) if name.endswith("_loss_weight")}
    dual, weights, count = vmpo_weights(mask=mask, **rest)
    (policy,) = -mask.sum() * each_step(times, mask, [0], weights, sample_log_probs)
    terms = policy, *(np.where(mask, x, 0) for x in kl_losses(kl, alpha, wide_kl, wide_alpha))
    return np.where(mask, total((dual, *terms), **factors), 0), (dual, *terms, weights, count)
