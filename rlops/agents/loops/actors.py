"""Actors on Ray, as the learner sees them: it gets each round from the one that finished first.

An actor plays one round for each request, and gets its next request when the learner takes that
round. So no more rounds wait than there are actors, and each round gets its usual updates.
"""

import collections
import dataclasses
import logging
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from rlops._core.interop.variables import is_random_state
from rlops._core.types import TensorLike
from rlops.agents.environments.spaces import Observation
from rlops.agents.environments.vector import Episode
from rlops.agents.errors import RunError
from rlops.agents.loops.collecting import DrawActions, Played
from rlops.agents.loops.seeds import Rng

if TYPE_CHECKING:
    import ray

    from rlops.agents.agent import Agent

# A run ends when this many actors in a row have failed in one place, each soon after its start.
_MOST_FAILURES = 5
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_CLOSE = 1.0, 10

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """What an actor is to play: "random" actions, "steps" for replay, or a "rollout"."""

    kind: str
    constants: tuple[TensorLike, ...] = ()


class Report(NamedTuple):
    """An actor's round, and the names of the variables that `explore` has changed there."""

    played: Played
    episodes: list[Episode]
    changed: set[str]


@dataclasses.dataclass
class _Place:
    """One of the run's actors, or whichever has taken over from it."""

    index: int
    handle: "ray.actor.ActorHandle | None" = None
    #: When it was asked for its round; None while Ray has yet to start it.
    asked_at: float | None = None
    version: int = 0
    steps: int = 0
    episodes: int = 0
    failures: int = 0


class Actors:
    """Stands in for both `Environments` and their collector.

    Args:
      start: from a seed to a new Ray actor, with the methods `ready`, `play` and `close`.
      count: of the actors.
      observation: a batch of one actor's environments, for its structure.
      timeout: seconds after which an actor that has not finished its round counts as hung.
      rng: the run's.
    """

    def __init__(
        self,
        start: Callable[[int], "ray.actor.ActorHandle"],
        count: int,
        observation: Observation,
        timeout: float,
        rng: np.random.Generator,
    ) -> None:
        self._start, self._timeout, self._rng = start, timeout, rng
        self.observation, self._size = observation, len(tf.nest.flatten(observation)[0])
        self._places = [_Place(i) for i in range(count)]
        self._pending: dict[ray.ObjectRef, _Place] = {}
        self._done: collections.deque[ray.ObjectRef] = collections.deque()
        self._finished: list[Episode] = []
        self._version, self._published_version, self._restarts = 0, -count, 0
        self._lags: list[int] = []
        self._waited = 0.0

    def attach(self, agent: "Agent", explore: tf.Graph) -> None:
        """Finds the variables that `explore` reads, which are all that an actor is sent."""
        self._agent, read = agent, set(map(id, explore.variables))
        self._shared = {
            name: variable
            for name, variable in agent.variables.items()
            if id(variable) in read and not is_random_state(variable)
        }

    def __len__(self) -> int:
        return len(self._places) * self._size

    def play(self, rng: Rng, *constants: TensorLike) -> Played:
        """As in `GymCollector`."""
        return self._next(Request("steps", constants))

    def play_randomly(self, rng: np.random.Generator, draw: DrawActions) -> Played:
        """As in `GymCollector`."""
        return self._next(Request("random"))

    def play_rollout(self, rng: Rng) -> Played:
        """As in `GymCollector`."""
        return self._next(Request("rollout"))

    def raise_faults(self) -> None:
        """An actor that fails is replaced, until it keeps failing."""

    def take_finished(self) -> list[Episode]:
        """As in `Environments`."""
        finished, self._finished = self._finished, []
        return finished

    def take_columns(self, seconds: float) -> dict[str, float]:
        """For the logs, of the last `seconds` of training. The count then starts again."""
        lag = np.mean(self._lags) * getattr(self._agent.settings, "updates", 1)
        columns = {"policy_lag": float(lag), "learner_wait": self._waited / seconds}
        self._lags, self._waited = [], 0.0
        return columns | {"actor_restarts": self._restarts}

    def state(self) -> dict[str, np.ndarray]:
        """Its episodes are in other processes, and no checkpoint holds them."""
        return {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> bool:
        """Says that the episodes do not go on."""
        return False

    def close(self) -> None:
        """Ends the actors, which get a little time to close their environments."""
        import ray

        playing = [p.handle for p in self._places if p.handle and p.asked_at is not None]
        if closing := [handle.close.remote() for handle in playing]:
            ray.wait(list(closing), num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
        for place in self._places:
            if place.handle is not None:
                ray.kill(place.handle)

    def _next(self, request: Request) -> Played:
        import ray

        for place in self._places:
            if place.handle is None:
                self._replace(place)
        while True:
            place = self._pending.pop(reference := self._first_done())
            try:
                report: Report | None = ray.get(reference)
            except ray.exceptions.RayError as error:
                if isinstance(refusal := getattr(error, "cause", None), RunError):
                    raise refusal from error  # As in one process, since it is no mishap.
                self._fail(place, str(error), raised=isinstance(error, ray.exceptions.RayTaskError))
                continue
            lag, is_new = self._version - place.version, place.steps == 0
            self._ask(place, request)
            if report is not None:  # Else it has only started.
                break
        self._refuse_shared_state(report.changed)
        place.steps += len(report.played.sums)
        place.episodes += len(report.episodes)
        self._version += request.kind != "random"
        self._finished += report.episodes
        self._lags.append(lag)
        first = place.index * self._size
        return report.played._replace(lanes=range(first, first + self._size), is_new=is_new)

    def _first_done(self) -> "ray.ObjectRef":
        """All that are done are taken in turn, so that no quick actor can starve another."""
        import ray

        started = time.monotonic()
        while not self._done:
            ray.wait(list(self._pending), timeout=_SECONDS_BETWEEN_LOOKS)
            done, late = ray.wait(list(self._pending), num_returns=len(self._pending), timeout=0)
            self._done += done
            for reference in late:
                asked_at = self._pending[reference].asked_at
                is_due = asked_at is not None and time.monotonic() > asked_at + self._timeout
                # A round that is done may still be on its way from another machine.
                if is_due and ray.wait([reference], timeout=0, fetch_local=False)[1]:
                    reason = f"Its round took over {self._timeout:g} s, which is --actor-timeout."
                    self._fail(self._pending.pop(reference), reason)
            is_waiting = not done and all(place.asked_at is None for place in self._places)
            if is_waiting and time.monotonic() > started + max(self._timeout, 600):
                raise RunError("Ray could start no actor. Each needs a free CPU in the cluster.")
        self._waited += time.monotonic() - started
        return self._done.popleft()

    def _ask(self, place: _Place, request: Request) -> None:
        import ray

        # One copy serves a turn of all the actors, and Ray sends it to each machine once.
        if self._version >= self._published_version + len(self._places):
            self._weights = ray.put({name: v.numpy() for name, v in self._shared.items()})
            self._published_version = self._version
        assert place.handle is not None
        place.version, place.asked_at = self._published_version, time.monotonic()
        self._pending[place.handle.play.remote(request, self._weights)] = place

    def _fail(self, place: _Place, reason: str, *, raised: bool = False) -> None:
        import ray

        assert place.handle is not None
        ray.kill(place.handle)
        # A death may be the machine's doing. An exception is the code's, and so must be rarer.
        played_episodes = place.episodes >= self._size and place.steps >= 1000 * raised
        place.failures = 1 if played_episodes or place.steps >= 10_000 else place.failures + 1
        if place.failures == _MOST_FAILURES:
            raise RunError(f"Actor {place.index} failed {place.failures} times in a row.\n{reason}")
        _log.warning("Actor %d failed, and is replaced. %s", place.index, reason.strip())
        self._restarts += 1
        self._replace(place)

    def _replace(self, place: _Place) -> None:
        place.handle = self._start(int(self._rng.integers(2**63)))
        place.asked_at, place.steps, place.episodes = None, 0, 0
        self._pending[place.handle.ready.remote()] = place

    def _refuse_shared_state(self, changed: set[str]) -> None:
        for name in changed:
            if id(self._shared[name]) in self._agent._traced:
                raise RunError(
                    f"explore changes {name}, which learning or evaluation uses too. With actors, "
                    "that change stays in the actor's process. Make it in update."
                )
