"""Off-policy evaluation, by the papers' sums over episodes and steps."""

import numpy as np

from tests.reference.common import held, times


def importance_sampling_value(rewards, pcontinues, log_rhos, mask=None, self_normalize=False):
    zeros = np.zeros(rewards.shape)
    return doubly_robust_value(rewards, pcontinues, log_rhos, zeros, zeros, mask, self_normalize)


def doubly_robust_value(
    rewards, pcontinues, log_rhos, q_values, values, mask=None, self_normalize=False
):
    steps, episodes = rewards.shape
    weights = np.ones((steps + 1, episodes))  # Row t is the weight before step t.
    errors, baselines = np.zeros((2, steps, episodes))
    for b in range(episodes):
        discount = 1.0
        for t in range(steps):
            if (mask is None or mask[t, b]) and discount != 0 and weights[t, b] != 0:
                weights[t + 1 :, b] = weights[t, b] * np.exp(log_rhos[t, b])
                errors[t, b] = discount * (rewards[t, b] - q_values[t, b])
                baselines[t, b] = discount * values[t, b]
                discount *= pcontinues[t, b]

    def estimate(counts):
        """The value, if episode b had been logged `counts[b]` times."""
        total = 0.0
        for t in range(steps):
            for w, x in (weights[t + 1], errors[t]), (weights[t], baselines[t]):
                divisor = counts @ w if self_normalize else counts.sum()
                if divisor != 0:
                    total += sum(map(times, counts * w, x)) / divisor
        return total

    # The delta method. A complex step gives the derivative by each count, exact to rounding.
    influence = np.imag([estimate(1 + 1e-30j * row) for row in np.eye(episodes)]) / 1e-30
    last = weights[-1]
    value, error = estimate(np.ones(episodes)), np.inf
    if np.count_nonzero(last) > 1:
        error = np.sqrt(episodes / (episodes - 1) * np.sum(influence**2)) + 0 * value
    size = last.sum() ** 2 / np.sum(last**2) if last.any() else 0.0
    return held(value), held(error), held(size)
