"""A replay buffer in a Ray actor, which any number of processes write to and read from."""

import collections
import contextlib
import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec, TypeAlias, TypeVar, cast

import tensorflow as tf
from numpy.typing import ArrayLike

from rlops._core import storage
from rlops._core.checking.scalars import check_count
from rlops._core.interop.private import hide_from_autograph
from rlops.replay import graphs
from rlops.replay.buffer import ReplayBuffer
from rlops.replay.nests import NestLike
from rlops.replay.rate_limit import BufferClosedError

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Step: TypeAlias = tuple[tuple, dict]

# A call that waits for the rate limit holds a thread. These are for the callers beside the writers.
_SPARE_THREADS = 64


class _Server:
    def __init__(self, pickled: bytes) -> None:
        import ray

        self._buffer: ReplayBuffer = ray.cloudpickle.loads(pickled)
        self._writers: collections.Counter[int] = collections.Counter()

    def call(self, method: str, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
        return getattr(self._buffer, method)(*args, **kwargs)

    def new_writer(self, env: int | None) -> tuple[int, int]:
        """The environment's index, and the writer's number among those that it has had."""
        env = self._buffer._env_index("writer", env)
        with self._buffer.lock:
            self._buffer.end_episodes(env=env)
            self._writers[env] += 1
            return env, self._writers[env]

    def add_all(
        self, steps: Sequence[_Step], env: int, writer: int
    ) -> tuple[int, Exception | None]:
        """How many of the steps were stored, and what stopped the next."""
        for count, (step, options) in enumerate(steps):
            try:
                with self._buffer.lock:
                    self._buffer._gate.wait_to_add()
                    # The batch of a writer that has died may still be waiting here.
                    if writer != self._writers[env]:
                        raise RuntimeError(f"A newer writer has taken over env {env}.")
                    self._buffer.add(*step, env=env, **options)
            except (RuntimeError, TimeoutError, TypeError, ValueError) as error:
                return count, error
        return len(steps), None

    def sample_soon(self, wait: tuple[float, float] | None, *call: object) -> object:
        """A batch, or None if the rate limit allows none within the wait. With no wait, at once."""
        gate = self._buffer._gate
        with gate.lock:
            if wait and not gate.wait_briefly_to_sample(*wait):
                return None
            gate.waived = not wait
            try:
                return self.call(*call)  # type: ignore[arg-type]
            finally:
                gate.waived = False

    def pickled(self) -> bytes:
        import ray

        with self._buffer.lock:
            return ray.cloudpickle.dumps(self._buffer)


def _remote(
    method: Callable[Concatenate[ReplayBuffer, _P], _R],
) -> Callable[Concatenate["RemoteReplayBuffer", _P], _R]:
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
            pickled = ray.cloudpickle.dumps(buffer)
        self._server = ray.remote(_Server).options(**options).remote(pickled)
        self._limit = buffer._gate.limit

    add = _remote(ReplayBuffer.add)
    add_batch = _remote(ReplayBuffer.add_batch)
    extend = _remote(ReplayBuffer.extend)
    end_episodes = _remote(ReplayBuffer.end_episodes)
    sample = _remote(ReplayBuffer.sample)
    sample_sequences = _remote(ReplayBuffer.sample_sequences)
    get = _remote(ReplayBuffer.get)
    keys = _remote(ReplayBuffer.keys)
    step_keys = _remote(ReplayBuffer.step_keys)
    update_extras = _remote(ReplayBuffer.update_extras)
    clear = _remote(ReplayBuffer.clear)
    close = _remote(ReplayBuffer.close)
    __len__ = _remote(ReplayBuffer.__len__)
    _example = _remote(ReplayBuffer._example)
    _most_steps = _remote(ReplayBuffer._most_steps)
    _set_priorities = _remote(ReplayBuffer._set_priorities)
    # These work through the methods above.
    update_priorities = ReplayBuffer.update_priorities
    update_sequence_priorities = ReplayBuffer.update_sequence_priorities

    def as_dataset(self, batch_size: int, **options: object) -> tf.data.Dataset:
        """As `ReplayBuffer.as_dataset`."""
        return ReplayBuffer.as_dataset(_Reader(self), batch_size, **options)  # type: ignore[arg-type]

    def writer(self, env: int | None = None, batch_size: int = 64) -> "Writer":
        """A `Writer` for that environment. It ends any episode that an earlier one left open."""
        return Writer(self, env, batch_size)

    def local_copy(self) -> ReplayBuffer:
        """The whole buffer as it is now, in this process."""
        import ray

        return ray.cloudpickle.loads(cast(bytes, self._ask("pickled")))

    def save(self, path: storage.PathLike) -> None:
        """As `ReplayBuffer.save`, to a file on this machine."""
        self.local_copy().save(path)

    def _ask(self, method: str, *args: object) -> object:
        """The server's result, with arrays that are the caller's own; or else its error."""
        import ray

        if not ray.is_initialized():  # A call would start a Ray with that library's defaults.
            raise BufferClosedError("The buffer has ended with its Ray.")
        try:
            result = ray.get(getattr(self._server, method).remote(*args))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        # An array from Ray is read-only, and would hold its place in the object store.
        return copy.deepcopy(result)


class _Reader:
    """Both the buffer and the `Gate` of one dataset. The server waits and samples in one call."""

    lock, waived = contextlib.nullcontext(), False

    def __init__(self, buffer: RemoteReplayBuffer) -> None:
        self._buffer, self._gate, self.limit = buffer, self, buffer._limit
        self._example, self._most_steps = buffer._example, buffer._most_steps
        self.sample = functools.partial(self._sample_soon, "sample")
        self.sample_sequences = functools.partial(self._sample_soon, "sample_sequences")

    def wait_briefly_to_sample(self, seconds: float, waited: float) -> bool:
        self._wait = seconds, waited
        return True

    def _sample_soon(self, method: str, *args: object, **kwargs: object) -> object:
        wait = None if self.waived else self._wait
        return self._buffer._ask("sample_soon", wait, method, args, kwargs)


class Writer:
    """Sends one environment's steps in batches, which saves a call for each. Use it in a `with`."""

    def __init__(self, buffer: RemoteReplayBuffer, env: int | None, batch_size: int) -> None:
        self._buffer, self._size = buffer, check_count("batch_size", batch_size)
        self._steps: list[_Step] = []
        self._env, self._number = cast(tuple[int, int], buffer._ask("new_writer", env))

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
        """Sends the steps that wait. After an error, all but a refused one are still waiting."""
        if not self._steps:
            return
        answer = self._buffer._ask("add_all", self._steps, self._env, self._number)
        count, error = cast(tuple[int, Exception | None], answer)
        del self._steps[: count + isinstance(error, TypeError | ValueError)]
        if error:
            raise error

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self.flush()
