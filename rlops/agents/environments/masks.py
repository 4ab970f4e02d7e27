"""Reads an environment's legal actions, in whichever form it gives them."""

from collections.abc import Mapping

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlops.agents.environments.actions import plain_space
from rlops.agents.environments.spaces import choice_sizes
from rlops.agents.errors import RunError
from rlops.agents.policies.actions import MASK_KEY, mask_parts

_METHOD = "action_masks"


def given_mask(env: gym.Env, observation: object, info: Mapping[str, object]) -> object:
    """The mask in `info`, else that of `env.action_masks()`, else that in a `Dict` observation."""
    if (mask := info.get(MASK_KEY)) is not None:
        return mask
    if env.has_wrapper_attr(_METHOD):
        method = env.get_wrapper_attr(_METHOD)
        return method() if callable(method) else method
    return observation.get(MASK_KEY) if isinstance(observation, Mapping) else None


class LegalActions(gym.Wrapper):
    """Puts the mask into every `info`, as one bool for each value of each entry of an action."""

    def __init__(self, env: gym.Env, name: str) -> None:
        super().__init__(env)
        self._name, sizes = name, choice_sizes(plain_space(env.action_space))
        if not sizes:
            raise RunError(
                f"A mask needs discrete actions, and {name} has {env.action_space}. Set "
                "action_masks=false."
            )
        self._size, self._starts = sum(sizes), np.cumsum([0, *sizes[:-1]])

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, MASK_KEY: self._checked(observation, info, ended=False)}

    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        legal = self._checked(observation, info, terminated or truncated)
        return observation, float(reward), terminated, truncated, {**info, MASK_KEY: legal}

    def _checked(self, observation: object, info: Mapping[str, object], ended: bool) -> np.ndarray:
        """Nothing is done once an episode has `ended`, so there it may be empty or missing."""
        given = given_mask(self.env, observation, info)
        if given is None and ended:
            return np.ones(self._size, bool)
        if given is None:
            raise RunError(
                f'{self._name} gave no info["{MASK_KEY}"] and has no {_METHOD}(). It must give a '
                "mask on a reset and on every step, unless action_masks is false."
            )
        flags = self._side_by_side(given)
        if flags.size != self._size or not ((flags == 0) | (flags == 1)).all():
            pairs = isinstance(self.action_space, spaces.MultiBinary)
            raise RunError(
                f"The action mask of {self._name} must be {self._size} flags of 0 or 1"
                f"{', a pair for each entry' if pairs else ''}, for {self.action_space}; got "
                f"{' '.join(repr(given).split())[:80]}."
            )
        legal = flags.astype(bool)
        # A policy reads the observed mask, so that must be the one that it learns under.
        observed = observation.get(MASK_KEY, given) if isinstance(observation, Mapping) else given
        if not (ended or observed is given or np.array_equal(self._side_by_side(observed), legal)):
            raise RunError(
                f'{self._name} gives two masks that differ: observation["{MASK_KEY}"], and that of '
                f"its info or of {_METHOD}(). Make them the same, or rename the first."
            )
        if np.logical_or.reduceat(legal, self._starts).all():
            return legal
        if not ended:
            raise RunError(f"{self._name} allows no action, though its episode has not ended.")
        return np.ones(self._size, bool)

    def _side_by_side(self, mask: object) -> np.ndarray:
        parts = [np.ravel(part) for part in mask_parts(mask, self.action_space)]
        return np.concatenate(parts) if parts else np.zeros(0)
