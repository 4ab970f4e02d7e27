"""Masked reductions, PPO, GRPO, distillation and the regret losses."""

import numpy as np

from tests.reference.common import held, held_if, mean_under, row, softmax, times
from tests.reference.distributions import categorical_entropy, kl_of_row, legal_only


def selected(x, mask):
    return np.ones(np.shape(x), bool) if mask is None else np.asarray(mask, bool)


def each_step(step, mask, padding, *arrays):
    """Stacks the numbers that `step` gives for each entry, with `padding` where masked."""
    results = np.zeros((len(padding), *arrays[0].shape))
    for i in np.ndindex(arrays[0].shape):
        counts = mask is None or mask[i]
        results[(slice(None), *i)] = step(*(x[i] for x in arrays)) if counts else padding
    return results


def masked_mean(x, mask, axis=None):
    mask = selected(x, mask)
    return np.sum(x, axis, where=mask) / np.maximum(mask.sum(axis), 1)


def weighted_mean(x, weights, axis=None, mask=None):
    (products,) = each_step(times, mask, [0], held(weights), x)
    return masked_mean(products, mask, axis)


def normalize_advantages(advantages, mask=None, epsilon=1e-8, divide_by_std=True):
    mask, result = selected(advantages, mask), np.zeros(advantages.shape)
    if mask.any():
        x = advantages[mask]
        result[mask] = (x - x.mean()) / (x.std() + epsilon if divide_by_std else 1)
    return result


def group_relative_advantages(rewards, mask=None, **options):
    groups = [normalize_advantages(r, row(mask, i), **options) for i, r in enumerate(rewards)]
    return np.reshape(groups, rewards.shape)


def masked_probs(logits, legal_actions_mask, mask):
    """The softmax of `masked_logits`."""
    return softmax(np.where(mask[..., None], legal_only(logits, legal_actions_mask), 0))


def clipped_step(ratio, advantage, low, high):
    loss = -np.minimum(ratio * advantage, np.clip(ratio, low, high) * advantage)
    return loss, ratio < low or ratio > high


def ppo_policy_loss(
    log_probs,
    old_log_probs,
    advantages,
    clip_epsilon=0.2,
    clip_epsilon_high=None,
    dual_clip=None,
    mask=None,
    stop_target_gradients=True,
):
    clip_epsilon = held(clip_epsilon)
    high = 1 + (clip_epsilon if clip_epsilon_high is None else clip_epsilon_high)

    def step(new, old, advantage):
        ratio = np.exp(new - old)
        loss, clipped = clipped_step(ratio, advantage, 1 - clip_epsilon, high)
        if dual_clip is not None and advantage < 0:
            loss = np.minimum(loss, -dual_clip * advantage)
        return loss, ratio, clipped, ratio - 1 - (new - old)

    fixed = held(old_log_probs), held_if(stop_target_gradients, advantages)
    loss, *extra = each_step(step, mask, [0, 1, 0, 0], log_probs, *fixed)
    return loss, tuple(map(held, extra))


def clipped_surrogate_pg_loss(prob_ratios_t, adv_t, epsilon, mask=None, stop_target_gradients=True):
    def step(ratio, advantage):
        return clipped_step(ratio, advantage, 1 - epsilon, 1 + epsilon)

    adv_t = held(adv_t) if stop_target_gradients else adv_t
    return tuple(each_step(step, mask, [0, 0], prob_ratios_t, adv_t))


def ppo_value_loss(
    values, old_values, returns, clip_epsilon=0.2, mask=None, stop_target_gradients=True
):
    def step(value, old, target):
        near = old + np.clip(value - old, -clip_epsilon, clip_epsilon)
        loss = 0.5 * np.maximum((value - target) ** 2, (near - target) ** 2)
        return loss, abs(value - old) > clip_epsilon

    return tuple(
        each_step(
            step, mask, [0, 0], values, held(old_values), held_if(stop_target_gradients, returns)
        )
    )


def policy_distillation_loss(
    logits,
    teacher_logits,
    teacher_temperature=1,
    reverse=False,
    legal_actions_mask=None,
    mask=None,
):
    students = legal_only(logits, legal_actions_mask)
    teachers = held(legal_only(teacher_logits / teacher_temperature, legal_actions_mask))
    results = np.zeros((3, *logits.shape[:-1]))
    for i in zip(*np.nonzero(selected(results[0], mask)), strict=True):
        pair = students[i], teachers[i]
        divergence = kl_of_row(*pair) if reverse else kl_of_row(*pair[::-1])
        results[(slice(None), *i)] = divergence, *map(categorical_entropy, pair)
    return results[0], (held(results[1]), held(results[2]))


def sampled_gaussian_distillation(mean, actions, weights):
    """`sampled_policy_distillation_loss` of a Gaussian with σ = 1."""

    def step(weight, action, centre):
        log_prob = -0.5 * (action - centre) ** 2 - 0.5 * np.log(2 * np.pi) if weight else 0
        return weight * log_prob, log_prob

    means = np.broadcast_to(mean, actions.shape)
    terms, log_probs = each_step(step, None, [0, 0], held(weights), held(actions), means)
    return -terms.mean(0), log_probs


def _regrets(logits_t, q_t, legal_actions_mask=None, stop_target_gradients=True):
    probs = softmax(legal_only(logits_t, legal_actions_mask))
    q_t = held(q_t) if stop_target_gradients else q_t
    baseline = np.array([mean_under(p, q) for p, q in zip(probs, q_t, strict=True)])
    advantages = np.where(selected(q_t, legal_actions_mask), q_t - baseline[:, None], 0)
    return probs, advantages, (held(baseline), held(advantages))


def qpg_loss(**arguments):
    probs, _, extra = _regrets(**arguments)
    return -(probs * extra[1]).sum(-1), extra


def rm_loss(**arguments):
    probs, _, extra = _regrets(**arguments)
    return -(probs * np.maximum(extra[1], 0)).sum(-1), extra


def rpg_loss(**arguments):
    _, advantages, extra = _regrets(**arguments)
    return np.maximum(advantages, 0).sum(-1), extra
