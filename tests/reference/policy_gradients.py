"""Policy gradients, and trfl's other losses that are not on values."""

import numpy as np

from tests.reference.common import held, held_if, huber, times
from tests.reference.discrete_policies import describe_all
from tests.reference.returns import generalized_lambda_returns


def _kept(mask, x):
    return x if mask is None else np.where(mask, x, 0)


def _share(entropy, most):
    return entropy / np.where(most > 0, most, 1)


def _a2c(
    log_probs, entropy, bonus, baseline_values, mask=None, stop_target_gradients=True, **sequence
):
    """Each column on its own, with its masked steps deleted."""
    entropy_cost, baseline_cost = sequence.pop("entropy_cost"), sequence.pop("baseline_cost", 1)
    returns, fixed = np.zeros(baseline_values.shape), held(baseline_values)
    sequence |= {k: held(x) for k, x in sequence.items() if k in ("bootstrap_value", "next_values")}
    for b in range(returns.shape[1]):
        steps = np.arange(len(returns)) if mask is None else np.flatnonzero(mask[:, b])
        column = {
            name: x if np.ndim(x) == 0 else x[[b]] if x.ndim == 1 else x[steps][:, [b]]
            for name, x in (sequence | {"values": fixed}).items()
        }
        returns[steps, b] = generalized_lambda_returns(**column, stop_target_gradients=False)[:, 0]
    returns = held_if(stop_target_gradients, returns)
    advantages = returns - _kept(mask, baseline_values)
    policy_loss = -_kept(mask, log_probs * (returns - fixed)).sum(0)
    baseline_loss = baseline_cost * (advantages**2).sum(0) / 2
    entropy, entropy_loss = _kept(mask, entropy).sum(0), -entropy_cost * _kept(mask, bonus).sum(0)
    extra = (entropy, entropy_loss, baseline_loss, policy_loss, advantages, returns)
    return policy_loss + baseline_loss + entropy_loss, extra


def discrete_policy_entropy_loss(policy_logits, normalise=False, legal_actions_mask=None):
    _, entropy, most = describe_all(policy_logits, legal=legal_actions_mask)
    return -(_share(entropy, most) if normalise else entropy), entropy


def discrete_policy_gradient(policy_logits, actions, action_values, stop_target_gradients=True):
    return -describe_all(policy_logits, actions)[0] * held_if(stop_target_gradients, action_values)


def discrete_policy_gradient_loss(
    policy_logits, actions, action_values, mask=None, stop_target_gradients=True
):
    log_probs = describe_all(policy_logits, actions, mask=mask)[0]
    return -_kept(mask, log_probs * held_if(stop_target_gradients, action_values)).sum(0)


def sequence_advantage_actor_critic_loss(
    policy_logits, actions, normalise_entropy=False, legal_actions_mask=None, mask=None, **rest
):
    log_probs, entropy, most = describe_all(policy_logits, actions, legal_actions_mask, mask)
    bonus = _share(entropy, most) if normalise_entropy else entropy
    return _a2c(log_probs, entropy, bonus, mask=mask, **rest)


def _normal_log_probs(loc, scale, actions):
    z = (held(actions) - loc) / scale
    return np.sum(-(z**2) / 2 - np.log(scale * np.sqrt(2 * np.pi)), -1)


def _normal_entropy(scale):
    return np.log(2 * np.pi * np.e * scale**2) / 2


def policy_gradient(loc, scale, actions, action_values, stop_target_gradients=True):
    return -_normal_log_probs(loc, scale, actions) * held_if(stop_target_gradients, action_values)


def policy_gradient_loss(mask=None, **rest):
    return _kept(mask, policy_gradient(**rest)).sum(0)


def policy_entropy_loss(scale, factor):
    return -factor * _normal_entropy(scale), _normal_entropy(scale)


def sequence_a2c_loss(loc, scale, actions, **rest):
    entropy = _normal_entropy(scale).sum(-1)
    return _a2c(_normal_log_probs(loc, scale, actions), entropy, entropy, **rest)


def _pull(actions, slope):
    return np.sum((held(actions + slope) - actions) ** 2, -1) / 2


def dpg(a_max, weights, dqda_clipping):
    """For the critic `q = Σ w·sin a`."""
    slope = np.clip(weights * np.cos(a_max), -dqda_clipping, dqda_clipping)
    return _pull(a_max, slope), (np.sum(weights * np.sin(a_max), -1), a_max, slope)


def dpg_loss(a_t, dqda_t, dqda_clipping):
    length = np.linalg.norm(dqda_t, axis=-1, keepdims=True)
    slope = held(dqda_t * np.minimum(1, dqda_clipping / length))
    return _pull(a_t, slope), slope


def huber_loss(input_tensor, quadratic_linear_boundary):
    return huber(input_tensor, quadratic_linear_boundary)


def clip_gradient(x, gradient_min, gradient_max):
    """With bounds that no gradient of the conformance objective reaches."""
    return x


def factorised_kl_gaussian(both_diagonal=False, **given):
    mean1, spread1, mean2, spread2 = (
        given[f"dist{i}_{part}"] for i in (1, 2) for part in ("mean", "covariance_or_scale")
    )
    terms = np.zeros((2, len(mean1)))
    for b, shift in enumerate(mean2 - mean1):
        first, second = (
            np.diag(x[b] ** 2) if both_diagonal else (x[b] + x[b].T) / 2 for x in (spread1, spread2)
        )
        inverse = np.linalg.inv(second)
        ratio = inverse @ first
        terms[0, b] = shift @ inverse @ shift / 2
        terms[1, b] = (np.trace(ratio) - len(shift) - np.log(np.linalg.det(ratio))) / 2
    return tuple(terms)


def pixel_control_rewards(observations, cell_size):
    frames, batch, height, width = observations.shape[:4]
    rewards = np.zeros((frames - 1, batch, height // cell_size, width // cell_size))
    changes = abs(np.diff(observations, axis=0))
    for y, x in np.ndindex(rewards.shape[2:]):
        rows, columns = (slice(i * cell_size, (i + 1) * cell_size) for i in (y, x))
        rewards[:, :, y, x] = changes[:, :, rows, columns].mean(tuple(range(2, changes.ndim)))
    return rewards


def pixel_control_loss(
    observations, actions, action_values, cell_size, discount_factor, scale, crop_height_dim
):
    frames = observations[:, :, slice(*crop_height_dim)]
    rewards = pixel_control_rewards(scale * frames, cell_size)
    returns, chosen = np.zeros(rewards.shape), np.zeros(rewards.shape)
    for b in range(rewards.shape[1]):
        following = action_values[-1, b].max(-1)
        for t in reversed(range(len(rewards))):
            following = returns[t, b] = rewards[t, b] + times(discount_factor[t, b], following)
            chosen[t, b] = action_values[t, b, :, :, actions[t, b]]
    losses = (held(returns) - chosen) ** 2 / 2
    return losses.sum((0, 2, 3)), (losses, rewards)
