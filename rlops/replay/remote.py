"""A replay buffer in a Ray actor, which any number of processes write to and read from."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, TypeVar

from numpy.typing import ArrayLike

from rlops._core import storage
from rlops._core.checking.scalars import check_count
from rlops._core.interop.private import hide_from_autograph
from rlops.replay import graphs
from rlops.replay.buffer import ReplayBuffer
from rlops.replay.nests import NestLike
from rlops.replay.rate_limit import RateLimit

_P = ParamSpec("_P")
_R = TypeVar("_R")

# A call that waits for the rate limit holds a thread. These are for the callers beside the writers.
_SPARE_THREADS = 64


class _Server:
    def __init__(self, pickled: bytes) -> None:
        import ray

        self._buffer: ReplayBuffer = ray.cloudpickle.loads(pickled)

    def call(self, method: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
        return getattr(self._buffer, method)(*args, **kwargs)

    def add_all(self, steps: Sequence[tuple[tuple, dict]], env: int | None) -> None:
        for step, options in steps:
            self._buffer.add(*step, env=env, **options)

    def pickled(self) -> bytes:
        import ray

        with self._buffer.lock:
            return ray.cloudpickle.dumps(self._buffer)

    def wait_briefly_to_sample(self, seconds: float, waited: float) -> bool:
        with self._buffer.lock:
            return self._buffer._gate.wait_briefly_to_sample(seconds, waited)

    def waive(self, waived: bool) -> None:
        self._buffer._gate.waived = waived


def _remote(method: Callable[_P, _R]) -> Callable[_P, _R]:
    @functools.wraps(method)
    def forward(self: "RemoteReplayBuffer", *args: object, **kwargs: object) -> object:
        graphs.refuse_if_traced(method.__name__, graphs.WRITE_CURE)
        return self._ask("call", method.__name__, args, kwargs)

    return hide_from_autograph(forward)  # type: ignore[return-value]


class RemoteReplayBuffer:
    """Serves a copy of `buffer` from a Ray actor. Pass this object to any Ray task or actor.

    It has the methods of `ReplayBuffer` that add, sample and update, and `as_dataset`. Each call
    returns when it has been carried out, so the calls of one process keep their order. The buffer
    lasts as long as the process that made this object. If that has joined no Ray, one starts that
    only this machine can reach.

    Args:
      buffer: a `ReplayBuffer` or a subclass, new or loaded, with one `env` for each writer.
      **ray_options: for Ray's `options`, such as the `resources` of the machine to run on.

    Attributes:
      capacity: as the buffer's.
      num_envs: as the buffer's.
    """

    def __init__(self, buffer: ReplayBuffer, **ray_options: object) -> None:
        import ray

        from rlops._core.interop import ray_session

        if not isinstance(buffer, ReplayBuffer):
            raise TypeError(f"RemoteReplayBuffer takes a ReplayBuffer to serve; got {buffer!r}.")
        if not ray.is_initialized():
            ray_session.start_local()
        self.capacity, self.num_envs = buffer.capacity, buffer.num_envs
        options = {"num_cpus": 0, "max_concurrency": buffer.num_envs + _SPARE_THREADS} | ray_options
        with buffer.lock:
            self._server = ray.remote(**options)(_Server).remote(ray.cloudpickle.dumps(buffer))
        self._gate = _RemoteGate(self._server, buffer._gate.limit)

    add, add_batch, extend = map(
        _remote, (ReplayBuffer.add, ReplayBuffer.add_batch, ReplayBuffer.extend)
    )
    sample, sample_sequences = map(_remote, (ReplayBuffer.sample, ReplayBuffer.sample_sequences))
    get, keys, step_keys = map(
        _remote, (ReplayBuffer.get, ReplayBuffer.keys, ReplayBuffer.step_keys)
    )
    end_episodes, update_extras = map(
        _remote, (ReplayBuffer.end_episodes, ReplayBuffer.update_extras)
    )
    clear, close, __len__ = map(
        _remote, (ReplayBuffer.clear, ReplayBuffer.close, ReplayBuffer.__len__)
    )
    _example, _most_steps = map(_remote, (ReplayBuffer._example, ReplayBuffer._most_steps))
    # These work through the methods above.
    as_dataset = ReplayBuffer.as_dataset
    update_priorities = ReplayBuffer.update_priorities
    update_sequence_priorities = ReplayBuffer.update_sequence_priorities
    _set_priorities = _remote(ReplayBuffer._set_priorities)

    def writer(self, env: int | None = None, batch_size: int = 64) -> "Writer":
        """A `Writer` for that environment. It ends any episode that an earlier one left open."""
        return Writer(self, env, batch_size)

    def local_copy(self) -> ReplayBuffer:
        """The whole buffer as it is now, in this process."""
        import ray

        return ray.cloudpickle.loads(self._ask("pickled"))

    def save(self, path: storage.PathLike) -> None:
        """As `ReplayBuffer.save`, to a file on this machine."""
        self.local_copy().save(path)

    def _ask(self, method: str, *args: object) -> object:
        return _answer(getattr(self._server, method).remote(*args))


def _answer(reference: object) -> object:
    """The result, with arrays that are the caller's own; or the error that the buffer raised."""
    import ray

    try:
        result = ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    # An array from Ray is read-only, and would hold its place in the object store.
    return copy.deepcopy(result)


class _RemoteGate:
    """What a dataset needs of the buffer's `Gate`."""

    lock = contextlib.nullcontext()

    def __init__(self, server: object, limit: RateLimit | None) -> None:
        self._server, self.limit, self._waived = server, limit, False

    def wait_briefly_to_sample(self, seconds: float, waited: float) -> bool:
        return bool(_answer(self._server.wait_briefly_to_sample.remote(seconds, waited)))

    @property
    def waived(self) -> bool:
        return self._waived

    @waived.setter
    def waived(self, waived: bool) -> None:
        _answer(self._server.waive.remote(waived))
        self._waived = waived


class Writer:
    """Sends one environment's steps in batches, which saves a call for each. Use it in a `with`."""

    def __init__(self, buffer: RemoteReplayBuffer, env: int | None, batch_size: int) -> None:
        if env is None and buffer.num_envs > 1:
            raise ValueError(f"writer: env must be from 0 to {buffer.num_envs - 1}; got None.")
        self._buffer, self._env, self._size = buffer, env, check_count("batch_size", batch_size)
        self._steps: list[tuple[tuple[object, ...], dict[str, object]]] = []
        buffer.end_episodes(env=env)

    def add(
        self,
        observation: NestLike,
        action: NestLike,
        reward: ArrayLike,
        next_observation: NestLike,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        *,
        extras: Mapping[str, NestLike] | None = None,
        priority: ArrayLike | None = None,
    ) -> None:
        """As `ReplayBuffer.add`, but the step is stored only with its batch, and has no key yet."""
        graphs.refuse_if_traced("add", graphs.WRITE_CURE)
        step = observation, action, reward, next_observation, terminated, truncated
        # The environment may write its next observation into the same array.
        self._steps.append(copy.deepcopy((step, {"extras": extras, "priority": priority})))
        if len(self._steps) >= self._size:
            self.flush()

    def flush(self) -> None:
        """Sends the steps that wait. If the buffer refuses one, those before it are stored."""
        steps, self._steps = self._steps, []
        if steps:
            self._buffer._ask("add_all", steps, self._env)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
