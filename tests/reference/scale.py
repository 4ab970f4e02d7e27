"""Transforms, histograms, moments and PopArt, as their papers print them."""

import math

import numpy as np

from tests.reference.common import held, log_softmax, mean_under
from tests.reference.distributional import l2_project


def signed_hyperbolic(x, epsilon=1e-3):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + epsilon * x


def signed_parabolic(x, epsilon=1e-3):
    root = (np.sqrt(1 + 4 * epsilon * (abs(x) + 1 + epsilon)) - 1) / (2 * epsilon)
    return np.sign(x) * (root**2 - 1)


def signed_logp1(x):
    return np.sign(x) * np.log(1 + abs(x))


def signed_expm1(x):
    return np.sign(x) * (np.exp(abs(x)) - 1)


def power(x, p):
    return np.sign(x) * ((1 + abs(x) / np.sqrt(p)) ** p - 1) / np.sqrt(p)


def two_hot(x, support):
    atoms = x.reshape(-1, 1)
    return l2_project(atoms, np.ones(atoms.shape), support).reshape(*x.shape, len(support))


def hl_gauss(x, bin_edges, sigma):
    probs = np.zeros((*x.shape, len(bin_edges) - 1))
    for i in np.ndindex(x.shape):
        cdf = [math.erf((edge - x[i]) / sigma / math.sqrt(2)) for edge in bin_edges]
        probs[i] = np.diff(cdf) / (cdf[-1] - cdf[0])
    return probs


def _classify(logits, target):
    target, loss = held(target), np.zeros(logits.shape[:-1])
    for i in np.ndindex(loss.shape):
        loss[i] = -mean_under(target[i], log_softmax(logits[i]))
    return loss, (target,)


def two_hot_loss(logits, targets, support):
    return _classify(logits, two_hot(targets, support))


def hl_gauss_loss(logits, targets, bin_edges, sigma):
    return _classify(logits, hl_gauss(targets, bin_edges, sigma))


def from_two_hot(probs, support):
    return (probs * support).sum(-1)


def from_hl_gauss(probs, bin_edges):
    return from_two_hot(probs, bin_edges[:-1] + np.diff(bin_edges) / 2)


def update_moments(mean, variance, count, x, mask, decay):
    """The moments of a mixture: the old distribution, and a point for each new sample."""
    parts = [(decay * count, mean, variance), *((1, sample, 0) for sample in x[mask])]
    total = sum(weight for weight, _, _ in parts)
    centre = sum(weight * m for weight, m, _ in parts) / total
    spread = sum(weight * (v + (m - centre) ** 2) for weight, m, v in parts) / total
    return held(total), held(centre), held(spread)


def standardize(x, mean, variance, count, clip):
    scores = (x - held(mean)) / np.sqrt(held(variance) + 1e-8) if count > 0 else x
    return np.clip(scores, -clip, clip)


def normalize(unnormalized, indices, shift, scale):
    return (unnormalized - held(shift)[indices]) / held(scale)[indices]


def unnormalize(normalized, indices, shift, scale):
    return normalized * held(scale)[indices] + held(shift)[indices]


def unnormalize_linear(inputs, indices, **state):
    normalized = np.take_along_axis(inputs, indices[..., None], -1)[..., 0]
    return normalized, unnormalize(normalized, indices, **state)


def art(shift, second_moment, targets, indices, mask, step_size, scale_lb, scale_ub):
    """Every target pulls by the step size, or by its equal share of 1 if that is less."""
    first, second = np.array(shift), np.array(second_moment)
    for k, target in zip(indices[mask], targets[mask], strict=True):
        pull = min(step_size, 1 / np.sum(indices[mask] == k))
        first[k] += pull * (target - shift[k])
        second[k] += pull * (target**2 - second_moment[k])
    scale = np.sqrt(np.clip(second - first**2, scale_lb**2, scale_ub**2))
    return held(first), held(scale), held(second)


def pop(w, b, shift, scale, new_shift, new_scale):
    shift, scale, new_shift, new_scale = map(held, (shift, scale, new_shift, new_scale))
    return {"w": w * scale / new_scale, "b": (scale * b + shift - new_shift) / new_scale}
