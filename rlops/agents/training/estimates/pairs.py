"""States and actions as a network's inputs, and whether the log covers a policy's actions."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from rlops.agents.training.estimates.ensemble import BATCH_SIZE, MEMBERS, Ensemble
from rlops.agents.training.estimates.episodes import (
    Episodes,
    PolicyFunction,
    UnsupportedError,
    in_chunks,
)

#: How many of the policy's actions are drawn in each state.
DRAWS = 4
_MOST_FEATURES = 1000
# An action is not covered where the log takes it this many times less often than a uniform choice.
_RARITY = 50
_MOST_UNCOVERED = 0.05
_ROUNDS, _UPDATES, _PROBES = 20, 100, 4096


class Pairs:
    """The logged states, each with its logged action and with draws of a policy's, free of units.

    Attributes:
      logged: `[N]` or `[N, D]` the logged actions.
      drawn: `[states, DRAWS]` or `[states, DRAWS, D]` the policy's, in each of `episodes.states`.
      features: the size of one input.
      log_probs: `[N]` the policy's log-probability of each logged action; None if continuous.
    """

    def __init__(
        self, episodes: Episodes, policy: PolicyFunction, rng: np.random.Generator
    ) -> None:
        steps, states, space = episodes.steps, episodes.states, episodes.steps.layout.action_space
        self._choices = int(space.n) if isinstance(space, spaces.Discrete) else 0
        self.features = states[0].size + (self._choices or steps.action.shape[1])
        if self.features > _MOST_FEATURES:
            raise UnsupportedError(
                f"an observation and an action come to {self.features:,} numbers, and the limit is "
                f"{_MOST_FEATURES:,}"
            )

        def ask_policy() -> np.ndarray:
            answer = in_chunks(lambda x: policy(x, int(rng.integers(2**31))), states)
            if not np.isfinite(answer).all():
                raise UnsupportedError("the policy gives NaN or infinity for a logged observation")
            return answer

        self.logged, self.log_probs = steps.action, None
        if self._choices:
            probs = ask_policy()
            self.drawn = _stratified_draws(probs, rng)
            with np.errstate(divide="ignore"):
                self.log_probs = np.log(probs[np.arange(len(steps)), steps.action], dtype=float)
        else:
            # The policy's actions share in the scale, since the log's may all be the same.
            both = np.concatenate([self.logged, *(ask_policy() for _ in range(DRAWS))])
            self.logged, drawn = np.split(_standardized(both), [len(steps)])
            self.drawn = drawn.reshape(DRAWS, len(states), -1).swapaxes(0, 1)
        self._states = _standardized(states.reshape(len(states), -1))

    def add_feature(self, per_state: np.ndarray) -> None:
        """Makes one more number a part of every state."""
        self._states = np.column_stack([self._states, _standardized(per_state)])
        self.features += 1

    def inputs(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """`[..., features]` from the indices of states, and actions like `logged` or `drawn`."""
        if self._choices:
            actions = np.eye(self._choices, dtype=np.float32)[actions]
        return np.concatenate([self._states[states], actions], -1, dtype=np.float32)

    def uniform_actions(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Random actions over all that the log and the policy span."""
        if self._choices:
            return rng.integers(self._choices, size=shape)
        low = np.minimum(self.logged.min(0), self.drawn.min((0, 1)))
        high = np.maximum(self.logged.max(0), self.drawn.max((0, 1)))
        return rng.uniform(low, high, (*shape, len(low)))


def require_coverage(episodes: Episodes, pairs: Pairs, rng: np.random.Generator) -> None:
    """Refuses a policy that often does what the log next to never does in such a state.

    A classifier learns to tell logged actions from uniform ones, so that its logit is the logarithm
    of the logged policy's density over the uniform density.
    """
    classifier = Ensemble(pairs.features, tf.nn.sigmoid_cross_entropy_with_logits, rng)
    shape = MEMBERS, _UPDATES, BATCH_SIZE // 2
    for done in range(_ROUNDS):
        rows = rng.integers(len(episodes.steps), size=shape)
        both = pairs.logged[rows], pairs.uniform_actions(shape, rng)
        inputs = np.concatenate([pairs.inputs(rows, actions) for actions in both], 2)
        classifier.fit(inputs, np.concatenate([np.ones(shape), np.zeros(shape)], 2), done / _ROUNDS)

    time, episode = np.nonzero(episodes.has_step)
    weights = episodes.discount**time
    states = rng.choice(episodes.state[time, episode], _PROBES, p=weights / weights.sum())
    actions = pairs.drawn[states, rng.integers(DRAWS, size=_PROBES)]
    logits = classifier.of_all(pairs.inputs(states, actions)).mean(1)
    if (share := np.mean(logits < -np.log(_RARITY))) > _MOST_UNCOVERED:
        raise UnsupportedError(
            f"the log does not cover the policy: at {share:.0%} of the logged steps, it takes an "
            "action that the log hardly ever takes in such a state"
        )


def _stratified_draws(probs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`[N, DRAWS]` actions at evenly spaced quantiles, which vary less than independent draws."""
    levels = (np.arange(DRAWS) + rng.random((len(probs), 1))) / DRAWS
    bounds = np.cumsum(probs, 1)[:, :-1]
    return np.stack([np.sum(level[:, None] >= bounds, 1) for level in levels.T], 1)


def _standardized(x: np.ndarray) -> np.ndarray:
    deviations = x - x.mean(0, dtype=float)
    spread = np.where(np.ptp(x, axis=0) > 0, deviations.std(0), np.inf)
    return (deviations / spread).astype(np.float32)
