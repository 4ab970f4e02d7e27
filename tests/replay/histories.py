"""Random play, written both to a buffer and to plain lists that say what it should hold."""

import numpy as np


def play(buffer, steps, seed=0, start=0):
    """Returns each environment's surviving steps, oldest first. Observations are unique numbers."""
    rng, count = np.random.default_rng(seed), buffer.num_envs
    histories = [[] for _ in range(count)]
    for t in range(start, start + steps):
        observation = 1.0 + t * count + np.arange(count)
        step = {
            "observation": observation,
            "action": rng.integers(3, size=count),
            "reward": rng.integers(-9, 9, count),
            "next_observation": -observation,
            "terminated": rng.random(count) < 0.12,
            "truncated": rng.random(count) < 0.12,
        }
        mask = rng.random(count) < np.linspace(1, 0.5, count)
        buffer.add_batch(**step, mask=mask)
        for env in np.flatnonzero(mask):
            histories[env].append({name: value[env] for name, value in step.items()})
    return [history[-(buffer.capacity // count) :] for history in histories]


def tails(histories):
    """By observation, the steps of that environment from it on."""
    return {step["observation"]: h[i:] for h in histories for i, step in enumerate(h)}


def within_episode(steps):
    for i, step in enumerate(steps):
        if step["terminated"] or step["truncated"]:
            return steps[: i + 1]
    return steps
