"""Fitted Q evaluation over a finite horizon.

Le, Voloshin and Yue, 2019, "Batch Policy Learning under Constraints". Round h regresses Q_h, the
value with h steps to go, on r + γ Q_{h−1}(s′, π(s′)), from Q_0 = 0. Every logged step serves in
every round, so it does not matter where the episodes were cut off.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops.agents.training.estimates.ensemble import BATCH_SIZE, MEMBERS, Ensemble
from rlops.agents.training.estimates.episodes import Episodes, UnsupportedError, in_chunks
from rlops.agents.training.estimates.pairs import DRAWS, Pairs

# How far the fits may lie apart, and out of range, as shares of the size of what they had to learn.
_MOST_DISAGREEMENT, _MOST_EXCESS = 0.5, 0.25
# Targets start at about 1, and no return is this many times larger.
_DIVERGED = 1e4


class FittedQ(NamedTuple):
    """The value, and `[horizon, episodes]` Q and V, each by the fit that left that episode out."""

    value: float
    q_values: np.ndarray
    values: np.ndarray


def fitted_q_evaluation(episodes: Episodes, pairs: Pairs, rng: np.random.Generator) -> FittedQ:
    """The mean of several fits, each of which leaves out its own fold of the episodes."""
    steps, horizon = episodes.steps, episodes.horizon
    folds = rng.permutation(len(episodes)) % MEMBERS
    fold_of_step = np.repeat(folds, episodes.lengths)
    own_rows = [np.flatnonzero(fold_of_step != member) for member in range(MEMBERS)]
    pcontinues = episodes.discount * ~steps.terminated
    model = _Model(episodes, pairs, rng)
    shape = _updates_per_round(horizon), BATCH_SIZE

    q_values, values = np.zeros((2, *episodes.state.shape))
    for to_go in range(1, horizon + 1):
        rows = np.stack([rng.choice(own, shape) for own in own_rows])
        after = episodes.next_state[rows]
        next_q = model.q(to_go - 1, after, pairs.drawn[after, rng.integers(DRAWS, size=rows.shape)])
        model.fit(to_go, rows, steps.reward[rows] + pcontinues[rows] * next_q)

        time = horizon - to_go
        if steps.probability is not None:  # Only the doubly robust estimates need these.
            states = episodes.state[time]
            acts, alive = episodes.has_step[time], episodes.is_alive[time]
            q_values[time, acts] = np.choose(folds[acts], model.logged_q(to_go, states[acts]).T)
            values[time, alive] = np.choose(folds[alive], model.v(to_go, states[alive]).T)

    fits = model.v(horizon, episodes.state[0]).mean(0)
    return FittedQ(_agreed_value(fits, episodes, model.unit), q_values, values)


class _Model:
    """Q for the latest round: what an average step would earn, plus `unit` times a network.

    The network thus has targets of about unit size, whatever the scale and offset of the rewards.
    """

    def __init__(self, episodes: Episodes, pairs: Pairs, rng: np.random.Generator) -> None:
        steps, horizon = episodes.steps, episodes.horizon
        self._pairs, self._horizon = pairs, horizon
        self._steps_left = np.full(len(episodes.states), horizon + 1)
        if (steps_left := _steps_to_deadline(episodes)) is not None:
            pairs.add_feature(steps_left)
            self._steps_left = steps_left

        rows = np.arange(len(steps))
        ends_early = steps.terminated & (self._steps_left[rows] > 1)
        carry = episodes.discount * (1 - ends_early.mean())
        self._average = _constant_returns(steps.reward.mean(dtype=float), carry, horizon)
        after = self._baseline(horizon - 1, episodes.next_state) * ~steps.terminated
        errors = steps.reward + episodes.discount * after - self._baseline(horizon, rows)
        self.unit = float(np.sqrt(np.mean(episodes.returns(episodes.padded(errors)) ** 2)))
        self._network = Ensemble(pairs.features, tf.math.squared_difference, rng)

    def fit(self, to_go: int, rows: np.ndarray, targets: np.ndarray) -> None:
        """Learns the `[MEMBERS, K, B]` targets of those logged steps."""
        inputs = self._pairs.inputs(rows, self._pairs.logged[rows])
        scaled = (targets - self._baseline(to_go, rows)) / (self.unit or 1)
        if not np.abs(scaled).mean() < _DIVERGED:
            raise UnsupportedError("the fit diverged")
        self._network.fit(inputs, scaled, (to_go - 1) / self._horizon)

    def q(self, to_go: int, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Each member's Q of its own states and actions, `[MEMBERS, ...]`."""
        outputs = self._network(self._pairs.inputs(states, actions))
        return self._baseline(to_go, states) + self.unit * outputs

    def logged_q(self, to_go: int, rows: np.ndarray) -> np.ndarray:
        """`[N, MEMBERS]` Q of logged steps."""
        return self._q_of_all(to_go, rows, self._pairs.logged)

    def v(self, to_go: int, states: np.ndarray) -> np.ndarray:
        """`[N, MEMBERS]` the mean Q of the policy's actions."""
        draws = self._pairs.drawn.swapaxes(0, 1)
        return np.mean([self._q_of_all(to_go, states, actions) for actions in draws], 0)

    def _q_of_all(self, to_go: int, states: np.ndarray, action_in: np.ndarray) -> np.ndarray:
        def q(chunk: np.ndarray) -> np.ndarray:
            repeated = np.tile(chunk, (MEMBERS, 1))
            return self.q(to_go, repeated, action_in[repeated]).T

        return in_chunks(q, states)

    def _baseline(self, to_go: int, states: np.ndarray) -> np.ndarray:
        return self._average[np.minimum(to_go, self._steps_left[states])]


def _updates_per_round(horizon: int) -> int:
    """Each round starts from the last one's fit, so many rounds need fewer updates each."""
    return max(30, min(1000 + 200 * horizon, 16_000) // horizon)


def _steps_to_deadline(episodes: Episodes) -> np.ndarray | None:
    """Each state's steps until the length at which many episodes terminate, if there is one.

    Such a log marks a time limit as a termination, which the observations may not foretell.
    """
    lengths, deadline = episodes.lengths, episodes.lengths.max()
    ends = np.cumsum(lengths)
    if np.mean(episodes.steps.terminated[ends - 1] & (lengths == deadline)) <= 0.05:
        return None
    time = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
    return deadline - np.concatenate([time, lengths])


def _constant_returns(reward: float, discount: float, horizon: int) -> np.ndarray:
    """The return of 0, 1, … `horizon` steps that each earn `reward`."""
    return reward * np.append(0, np.cumsum(discount ** np.arange(horizon)))


def _agreed_value(fits: np.ndarray, episodes: Episodes, unit: float) -> float:
    """The fits' mean, if they agree on a value that the logged rewards allow."""
    steps, value = episodes.steps, fits.mean()
    counts = _constant_returns(1, episodes.discount, episodes.horizon)
    shortest = 1 if steps.terminated.any() else -1
    extremes = np.outer([steps.reward.min(), steps.reward.max()], counts[[shortest, -1]])
    possible = np.clip(value, extremes.min(), extremes.max())

    logged = episodes.returns(episodes.padded(steps.reward)).mean()
    size = max(unit, abs(possible - logged), 1e-6 * abs(possible))
    if not abs(value - possible) <= _MOST_EXCESS * size:
        raise UnsupportedError(
            f"the fit left the range of returns that the logged rewards allow, {extremes.min():.4g}"
            f" to {extremes.max():.4g}"
        )
    if np.ptp(fits) > _MOST_DISAGREEMENT * size:
        raise UnsupportedError(
            f"fits to different parts of the log disagree, from {fits.min():.4g} to "
            f"{fits.max():.4g}; it has too few steps where the policy goes"
        )
    return float(possible)
