"""Plays whole episodes with a policy, to judge it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlops.agents.environments.gym_vector import VectorEnvs
from rlops.agents.environments.processes import ProcessEnvs
from rlops.agents.environments.serial import SerialEnvs
from rlops.agents.environments.spaces import Observation
from rlops.agents.environments.tensor_view import TensorView
from rlops.agents.environments.vector import require_finite_step, within_bounds
from rlops.envs import Carry, start
from rlops.envs.base import Nest

#: Without a limit, a policy that walks into a wall would be evaluated for ever.
DEFAULT_STEP_LIMIT = 10_000
_COPIES_AT_ONCE, _STEPS_A_CALL = 1024, 50


class Evaluation(NamedTuple):
    """Each episode's sum of rewards, and whether `DEFAULT_STEP_LIMIT` cut it short of a return."""

    sums: np.ndarray
    is_partial: np.ndarray
    lengths: np.ndarray
    #: The numbers in the last `info` of each episode that ended by itself.
    infos: Sequence[Mapping[str, float]] = ()

    def summary(self) -> dict[str, object]:
        """The mean, and each episode's return, which is None where it was cut short."""
        returns = np.where(self.is_partial, None, self.sums).tolist()  # type: ignore[call-overload]
        means = self.means("mean_return", "partial_return")
        return {**means, "returns": returns, "episode_means": self.episode_means()}

    def episode_means(self) -> dict[str, float]:
        """The mean `length`, and that of each number of the infos where it occurs."""
        names = sorted({name for info in self.infos for name in info})
        means = {k: float(np.mean([x[k] for x in self.infos if k in x])) for k in names}
        return means | ({"length": float(self.lengths.mean())} if len(self.lengths) else {})

    @property
    def standard_error(self) -> float | None:
        """Of the mean of the sums; None for one episode."""
        count = len(self.sums)
        return float(self.sums.std(ddof=1)) / math.sqrt(count) if count > 1 else None

    def means(self, whole: str, partial: str) -> dict[str, float | None]:
        """The mean as `whole`. If it is no return, that is None and the mean is `partial`."""
        mean = float(self.sums.mean()) if len(self.sums) else None
        return {whole: None, partial: mean} if self.is_partial.any() else {whole: mean}


def evaluate(
    act: Callable[[Observation, np.ndarray], np.ndarray],
    envs: SerialEnvs | ProcessEnvs,
    seeds: Sequence[int],
    max_steps: int | None = None,
) -> Evaluation:
    """Plays an episode for each seed, each to its end, so that short ones are not over-counted.

    Args:
      act: from `[B, ...]` observations, and `[B]` flags of the episodes that start, to actions.
      envs: each copy takes the next seed as soon as its episode ends. Those of a vector wait for
        one another.
      seeds: of the episodes.
      max_steps: the user's limit, at which an episode counts as ended.
    """
    is_endless = max_steps is None and not envs.description.has_time_limit
    limit = DEFAULT_STEP_LIMIT if is_endless else max_steps
    sums, is_partial = np.zeros(len(seeds)), np.zeros(len(seeds), bool)
    count, waiting = len(envs.arrays[0]), iter(range(len(seeds)))
    episodes: dict[int, int] = {}  # By copy, the one that it plays.
    times, lengths = np.zeros(count, int), np.zeros(len(seeds), int)
    infos: list[Mapping[str, float]] = []
    in_step = isinstance(envs, VectorEnvs)
    while True:
        free = [] if in_step and episodes else [i for i in range(count) if i not in episodes]
        starting = dict(zip(free, waiting, strict=False))
        envs.reset({i: seeds[episode] for i, episode in starting.items()})
        times[free] = 0
        if not (episodes := episodes | starting):
            return Evaluation(sums, is_partial, lengths, infos)
        actions = within_bounds(act(envs.observation, times == 0), envs.description.action_space)
        outcomes = envs.step(
            [x if in_step or i in episodes else None for i, x in enumerate(actions)]
        )
        rewards = np.array([reward for reward, *_ in outcomes])
        require_finite_step(rewards, *envs.arrays)
        times += 1
        for i, episode in list(episodes.items()):
            sums[episode] += rewards[i]
            if (info := outcomes[i][3]) is not None or times[i] == limit:
                is_partial[episode], lengths[episode] = is_endless and info is None, times[i]
                infos += [info] if info else []
                del episodes[i]


class GraphEvaluator:
    """`evaluate` for a `TensorEnv`, whose copies take many steps in each call.

    Args:
      act: in a graph, from observations, the flags of the episodes that start, a seed and any
        recurrent state, to actions and any next state.
      first_state: that state for a count of copies, as a list of one or none.
      view: the environment.
      compiled: the agent's.
    """

    def __init__(
        self,
        act: Callable[..., tuple[tf.Tensor, ...]],
        first_state: Callable[[int], list[Nest]],
        view: TensorView,
        compiled: Callable[[Callable[..., Nest]], Callable[..., Nest]],
    ) -> None:
        def actor(carry: Carry, state: list[Nest], seed: tf.Tensor) -> tuple[Nest, Nest, Nest]:
            action, *state = act(carry.observation, tf.equal(carry.time, 0), seed, *state)
            return action, state, ()

        def play_on(before: tuple[Carry, list[Nest]], seed: tf.Tensor) -> Nest:
            after, (steps, _) = view.unroll(actor, *before, _STEPS_A_CALL, seed)
            return after, steps.reward, steps.terminated | steps.truncated

        self._first_state, self._view, self._play_on = first_state, view, compiled(play_on)

    def __call__(
        self, episodes: int, rng: np.random.Generator, max_steps: int | None
    ) -> Evaluation:
        is_endless = max_steps is None and self._view.max_steps is None
        limit = DEFAULT_STEP_LIMIT if is_endless else max_steps or math.inf
        count, batches = min(episodes, _COPIES_AT_ONCE), math.ceil(episodes / _COPIES_AT_ONCE)
        played = [self._first_episodes(count, rng, limit) for _ in range(batches)]
        sums, goes_on, lengths = (np.concatenate(x)[:episodes] for x in zip(*played, strict=True))
        return Evaluation(sums, goes_on & is_endless, lengths)

    def _first_episodes(
        self, count: int, rng: np.random.Generator, limit: float
    ) -> tuple[np.ndarray, ...]:
        """Each copy's sum of rewards, whether it went on at the `limit`, and its length."""
        where = start(self._view, count, rng.integers(2**31, size=2)), self._first_state(count)
        sums, lengths = np.zeros(count), np.zeros(count, int)
        goes_on, time = np.ones(count, bool), 0
        while goes_on.any() and time < limit:
            where, rewards, ends = self._play_on(where, rng.integers(2**31, size=2))
            self._view.raise_faults()
            for t in range(int(min(_STEPS_A_CALL, limit - time))):
                sums += np.where(goes_on, rewards[t], 0)
                lengths += goes_on
                goes_on &= ~ends[t]
            time += _STEPS_A_CALL
        return sums, goes_on, lengths
