"""Logged episodes side by side, over the one horizon that all estimates share."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rlops.agents.data import LoggedSteps

#: From `[N, ...]` observations and a seed to `[N, A]` probabilities of the discrete actions, or to
#: `[N, D]` continuous actions.
PolicyFunction: TypeAlias = Callable[[np.ndarray, int], np.ndarray]

LONGEST_HORIZON = 1000
_NEGLIGIBLE_DISCOUNT = 1e-3


class UnsupportedError(Exception):
    """The data cannot support an estimate. The message says why."""


class Episodes:
    """The first `horizon` steps of each logged episode. Arrays are `[horizon, episodes]`.

    An episode that terminated earns nothing more. One that was cut off would have gone on, so it
    hands its weight to those that do, as in the Kaplan–Meier estimator. That is unbiased if the
    time of a cut does not depend on how the episode was going.

    Attributes:
      steps: the log.
      discount: γ.
      horizon: how many steps count, at most `max_steps`.
      lengths: `[episodes]` the steps that each has in the log.
      states: `[N + episodes, ...]` each step's observation, then each episode's last one.
      next_state: `[N]` the index in `states` of what each step led to.
      state: the index in `states` at each time.
      has_step: where the log has a step. There `state` is that step's index too.
      is_alive: that, and the state in which an episode was cut off.
      log_cut_weights: the logarithms of the factors that make up for the cuts; −inf at a cut.
    """

    def __init__(self, steps: LoggedSteps, discount: float, max_steps: int | None = None) -> None:
        last = np.flatnonzero(steps.terminated | steps.truncated)
        self.steps, self.discount, self.lengths = steps, discount, np.diff(last, prepend=-1)
        is_cut = steps.truncated[last]
        self.horizon = min(_horizon(self.lengths, is_cut, discount), max_steps or LONGEST_HORIZON)

        closing = len(steps) + np.arange(len(last))
        self.states = np.concatenate([steps.observation, steps.next_observation[last]])
        self.next_state = np.arange(1, len(steps) + 1)
        self.next_state[last] = closing

        time = np.arange(self.horizon)[:, None]
        self.has_step = time < self.lengths
        self.is_alive = time < self.lengths + is_cut
        self.state = np.where(self.has_step, last - self.lengths + 1 + time, closing)
        factors = self.is_alive.sum(1, keepdims=True) / self.has_step.sum(1, keepdims=True)
        self.log_cut_weights = np.where(self.has_step, np.log(factors), -np.inf)

    def __len__(self) -> int:
        return len(self.lengths)

    def padded(self, per_step: np.ndarray) -> np.ndarray:
        """`[N]` numbers as `[horizon, episodes]` float64, with 0 where there is no step."""
        return np.where(self.has_step, per_step.take(self.state, mode="clip"), np.float64(0))

    def returns(self, rewards: np.ndarray) -> np.ndarray:
        """Each episode's discounted sum of `[horizon, episodes]` rewards."""
        return self.discount ** np.arange(self.horizon) @ rewards


def _horizon(lengths: np.ndarray, is_cut: np.ndarray, discount: float) -> int:
    """The most steps that the log shows well, and that the discount does not make negligible."""
    time = np.arange(min(lengths.max(), LONGEST_HORIZON))
    going_on = len(lengths) - np.searchsorted(np.sort(lengths), time, "right")
    cut = np.bincount(lengths[is_cut], minlength=len(time))[time]
    not_yet_cut = np.cumprod(going_on / (going_on + cut))
    is_shown = (not_yet_cut >= 0.5) & (going_on >= 0.01 * len(lengths))
    return int(np.sum(is_shown & (discount**time >= _NEGLIGIBLE_DISCOUNT)))


def in_chunks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`function(rows)`, a few thousand rows at a time, so that a network's memory stays small."""
    chunks = np.array_split(rows, 1 + len(rows) // 4096)
    return np.concatenate([function(chunk) for chunk in chunks])
