"""What a sample looks like, and how its windows are read out of the ring."""

from typing import NamedTuple

import numpy as np

from rlops.replay.fields import FIELDS
from rlops.replay.ring import Ring


class Transitions(NamedTuple):
    """`B` windows of `m ≤ n_step` steps. The target is `reward + discount·V(next_observation)`.

    Attributes:
      observation: `[B, ...]` at the first step.
      action: `[B, ...]` at the first step.
      reward: `[B]` discounted sum of the window's rewards.
      discount: `[B]` γᵐ, or 0 where the episode terminated. It is the losses' `pcont_t`.
      next_observation: `[B, ...]` what the last step led to.
      terminated: `[B]` of the last step.
      truncated: `[B]` of the last step.
      extras: by name, from the first step; those named `next_*` from the last.
      keys: `[B]` names the first step, for `update_priorities`.
      weights: `[B]` importance weights, the largest being 1; all 1 without priorities.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, np.ndarray]
    keys: np.ndarray
    weights: np.ndarray


class Sequences(NamedTuple):
    """`B` runs of `T` consecutive steps, time first. Every field is 0 where `mask` is false.

    `keys` and `weights` are `[B]` and belong to the first step; the rest are `[T, B, ...]`.
    `discount` is γ, or 0 where the episode terminated. `extras` has every step's arrays by name, so
    a stored recurrent state to unroll from is `extras["state"][0]`.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, np.ndarray]
    keys: np.ndarray
    weights: np.ndarray
    mask: np.ndarray


def read_transitions(
    ring: Ring, keys: np.ndarray, weights: np.ndarray, discount: float, n_step: int
) -> Transitions:
    """The windows of up to `n_step` steps that begin at `keys`."""
    steps, inside = _windows(ring, keys, n_step)
    lengths = inside.sum(axis=0)
    last = keys + (lengths - 1) * ring.num_envs
    powers = discount ** np.arange(n_step + 1)
    scales = powers[:-1, None]
    rewards = np.where(inside & (scales > 0), ring.gather("reward", steps), 0)
    terminated = ring.gather("terminated", last)
    return Transitions(
        observation=ring.gather("observation", keys),
        action=ring.gather("action", keys),
        reward=(scales * rewards).sum(axis=0).astype(rewards.dtype),
        discount=np.where(terminated, 0, powers[lengths]).astype(rewards.dtype),
        next_observation=ring.gather("next_observation", last),
        terminated=terminated,
        truncated=ring.gather("truncated", last),
        extras={
            name: ring.gather(name, last if name.startswith("next_") else keys)
            for name in ring.columns
            if name not in FIELDS
        },
        keys=keys,
        weights=weights.astype(rewards.dtype),
    )


def read_sequences(
    ring: Ring, keys: np.ndarray, weights: np.ndarray, discount: float, length: int, pad: bool
) -> Sequences:
    """The `length` steps from each of `keys` on. Without `pad`, all of them must be stored."""
    steps, mask = _windows(ring, keys, length)
    if not pad:
        mask[:] = True
    extras = {name: ring.gather(name, steps) for name in ring.columns}
    for value in extras.values():
        value[~mask] = 0
    fields = {name: extras.pop(name) for name in FIELDS}
    real = fields["reward"].dtype
    return Sequences(
        **fields,
        discount=np.where(mask & ~fields["terminated"], discount, 0).astype(real),
        extras=extras,
        keys=keys,
        weights=weights.astype(real),
        mask=mask,
    )


def _windows(ring: Ring, keys: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """`[length, B]` keys from `keys` on, and which of them are in the first one's episode."""
    steps = keys + ring.num_envs * np.arange(length)[:, None]
    inside = ring.holds(steps)
    ended = ring.gather("terminated", steps[:-1]) | ring.gather("truncated", steps[:-1])
    inside[1:] &= ~np.logical_or.accumulate(ended)
    return steps, inside
