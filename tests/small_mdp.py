"""A Markov decision process of four states and two actions, whose values are known exactly."""

import types

import numpy as np

DISCOUNT = 0.9
# Action 0 tends down the chain and action 1 up. The last column is the chance of terminating.
MOVES = np.array(
    [
        [[0.8, 0.1, 0.0, 0.0, 0.1], [0.2, 0.7, 0.1, 0.0, 0.0]],
        [[0.6, 0.2, 0.0, 0.0, 0.2], [0.1, 0.2, 0.7, 0.0, 0.0]],
        [[0.1, 0.6, 0.2, 0.0, 0.1], [0.0, 0.1, 0.2, 0.6, 0.1]],
        [[0.0, 0.1, 0.6, 0.1, 0.2], [0.0, 0.0, 0.2, 0.7, 0.1]],
    ]
)
REWARDS = np.array([[0.5, 0.0], [0.0, 0.5], [1.0, 1.5], [1.0, 3.0]])
STARTS = np.array([0.5, 0.3, 0.2, 0.0])


def policy(*chances_of_up):
    up = np.broadcast_to(chances_of_up, 4)
    return np.stack([1 - up, up], 1)


def action_values(probs, horizon):
    """`[horizon, state, action]`, by dynamic programming."""
    q, after = np.zeros((horizon, 4, 2)), np.zeros(4)
    for t in reversed(range(horizon)):
        q[t] = REWARDS + DISCOUNT * MOVES[..., :4] @ after
        after = np.sum(probs * q[t], 1)
    return q


def value(probs, horizon):
    return STARTS @ np.sum(probs * action_values(probs, horizon)[0], 1)


def play(probs, horizon, episodes, rng):
    """`[horizon, episodes]` arrays, of which `mask` marks the steps that took place."""

    def draw(rows):
        return np.sum(rng.random((episodes, 1)) > np.cumsum(rows, -1)[..., :-1], 1)

    state, alive, rows = draw(STARTS), np.ones(episodes, bool), []
    for _ in range(horizon):
        action = draw(probs[state])
        reward, after = rng.normal(REWARDS[state, action], 0.5), draw(MOVES[state, action])
        rows.append((state, action, reward, after % 4, after == 4, alive))
        state, alive = after % 4, alive & (after < 4)
    names = "state", "action", "reward", "next_state", "terminated", "mask"
    columns = map(np.array, zip(*rows, strict=True))
    return types.SimpleNamespace(**dict(zip(names, columns, strict=True)))
