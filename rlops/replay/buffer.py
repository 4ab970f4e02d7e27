"""The replay buffer: transitions, n-step batches and sequences, uniform or prioritised."""

from __future__ import annotations  # Or help() spells out every ArrayLike.

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Literal, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, DTypeLike

from rlops._core import storage
from rlops._core.checking.scalars import check_count, check_fraction, check_number
from rlops._core.interop.private import hide_from_autograph
from rlops.replay import datasets, files, graphs
from rlops.replay.batches import Sequences, Source, Transitions, read_sequences, read_transitions
from rlops.replay.fields import (
    as_flags,
    as_keys,
    as_priorities,
    check_finite,
    count_steps,
    named_fields,
)
from rlops.replay.frames import FrameStack
from rlops.replay.interrupts import finish
from rlops.replay.nests import NestLike
from rlops.replay.rate_limit import Gate, RateLimit
from rlops.replay.resets import ResetSteps
from rlops.replay.restoring import SavedArray
from rlops.replay.ring import Ring
from rlops.replay.samplers import (
    Priorities,
    draw_uniformly,
    draw_within_episodes,
    mix_of_maximum_and_mean,
)
from rlops.replay.table import Table

_Buffer = TypeVar("_Buffer", bound="ReplayBuffer")


class ReplayBuffer:
    """A ring of transitions from one or several environments, with constant-time insertion.

    Observations, actions and extras are arrays, or dicts, tuples and namedtuples of them. They keep
    the structure, shapes and types of the first ones added. An observation that repeats the last
    `next_observation` is stored once. Any number of threads may use one buffer.

    Arrays must hold NumPy's own booleans, integers or floats, so cast bfloat16 first. Later values
    are converted to the stored type: a float type rounds them, and an integer type refuses what it
    cannot hold exactly. Arrays of up to 16 bytes are never shared between steps.

    Args:
      capacity: transitions held in all, rounded down to a multiple of `num_envs`.
      num_envs: how many environments write to it. Each keeps its own order in time.
      priority_exponent: α of Schaul et al., 2016: a transition is drawn in proportion to
        `(|priority| + priority_epsilon)^α`. At 0 sampling is uniform and no priorities are kept.
      priority_epsilon: keeps a transition with no error within reach.
      initial_priority: what a transition added without a priority gets: the highest ever set,
        `"max_seen"`, or the highest that a stored transition has now, `"max_held"`.
      frame_stack: how many frames an observation holds, oldest first. Each is then stored once.
      frame_axis: the axis of an observation along which they are stacked or concatenated.
      check_continuity: whether a step must begin at the last step's `next_observation` to be in
        the same window. If false, only the flags end an episode. It is also an attribute, which
        applies to the steps added after it is set.
      rate_limit: makes threads wait for one another. Without one, no call waits.
      reward_dtype: the float type of rewards, discounts and weights.
      seed: makes sampling repeat.

    >>> buffer = ReplayBuffer(100)
    >>> buffer.add([0.0], 1, 1.0, [1.0], False)
    0
    >>> buffer.add([1.0], 0, 4.0, [2.0], False)
    1
    >>> batch = buffer.get(buffer.keys(), n_step=2, discount=0.5)
    >>> batch.reward.tolist(), batch.discount.tolist()
    ([3.0, 4.0], [0.25, 0.5])
    """

    _KIND = "replay buffer"
    _TABLE = Table

    def __init__(
        self,
        capacity: float,
        *,
        num_envs: int = 1,
        priority_exponent: float = 0.0,
        priority_epsilon: float = 1e-6,
        initial_priority: Literal["max_seen", "max_held"] = "max_seen",
        frame_stack: int | None = None,
        frame_axis: int = 0,
        check_continuity: bool = True,
        rate_limit: RateLimit | None = None,
        reward_dtype: DTypeLike = np.float32,
        seed: int | None = None,
    ) -> None:
        capacity, num_envs = check_count("capacity", capacity), check_count("num_envs", num_envs)
        if capacity < num_envs:
            raise ValueError(f"capacity must be at least num_envs = {num_envs}; got {capacity}.")
        if not 0 < priority_epsilon < np.inf:
            raise ValueError(f"priority_epsilon must be above 0; got {priority_epsilon!r}.")
        self._float = np.dtype(reward_dtype)
        if self._float.kind != "f":
            raise ValueError(f"reward_dtype must be a float type; got {self._float}.")
        if initial_priority not in ("max_seen", "max_held"):
            raise ValueError(
                f"initial_priority must be 'max_seen' or 'max_held'; got {initial_priority!r}."
            )
        frame_axis = check_number("frame_axis", frame_axis, int)
        self._ring = Ring(capacity // num_envs, num_envs)
        if not isinstance(rate_limit, RateLimit | None):
            raise TypeError(f"rate_limit must be a RateLimit or None; got {rate_limit!r}.")
        if rate_limit and rate_limit.min_size > self.capacity:
            raise ValueError(
                f"min_size must be at most the capacity, {self.capacity}, or sampling would wait "
                f"for ever; got {rate_limit.min_size}."
            )
        self._exponent = check_fraction("priority_exponent", priority_exponent)
        self._epsilon, self._initial_priority = float(priority_epsilon), initial_priority
        self._frame_stack = None
        if frame_stack is not None:
            self._frame_stack = FrameStack(check_count("frame_stack", frame_stack), frame_axis)
        self.check_continuity = check_continuity
        self._rng = np.random.default_rng(seed)
        self._gate = Gate(rate_limit)
        self._start_empty()

    @hide_from_autograph
    def __len__(self) -> int:
        graphs.refuse_if_traced("len(buffer)", graphs.READ_CURE)
        with self._gate.lock:
            return self._ring.size

    @property
    def capacity(self) -> int:
        """The most transitions that it holds."""
        return self._ring.capacity

    @property
    def num_envs(self) -> int:
        """How many environments write to it."""
        return self._ring.num_envs

    @property
    def nbytes(self) -> int:
        """Bytes reserved for transitions and priorities."""
        with self._gate.lock:
            return self._table.nbytes + (self._priorities.nbytes if self._priorities else 0)

    @property
    def lock(self) -> contextlib.AbstractContextManager[bool]:
        """`with buffer.lock:` keeps other threads out, as while you write `state()` to a file."""
        return self._gate.lock

    @hide_from_autograph
    def clear(self) -> None:
        """Forgets every transition, and their shapes and types. Earlier keys become meaningless."""
        graphs.refuse_if_traced("clear", graphs.WRITE_CURE)
        finish(self._start_empty)

    @hide_from_autograph
    def close(self) -> None:
        """Ends datasets, and makes waiting and later adds and samples raise `BufferClosedError`.

        The transitions stay, for `get` and `save`.
        """
        graphs.refuse_if_traced("close", graphs.WRITE_CURE)
        with self._gate.lock:
            self._gate.close()

    @hide_from_autograph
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
        env: int | None = None,
        priority: ArrayLike | None = None,
    ) -> int:
        """Stores a copy of one transition, and returns its key.

        Args:
          observation: where the step began.
          action: what was done there.
          reward: a scalar.
          next_observation: what the step led to; at an episode's end, its final observation.
          terminated: the episode ended, and nothing follows.
          truncated: a time limit cut the episode off, so targets still bootstrap.
          extras: further arrays by name, the same names every time.
          env: which environment it came from. Needed where `num_envs` is above 1.
          priority: as in `update_priorities`. None takes the buffer's `initial_priority`.
        """
        graphs.refuse_if_traced("add", graphs.WRITE_CURE)
        env = self._env_index("add", env)
        fields = named_fields(
            extras, observation, action, reward, next_observation, terminated, truncated
        )
        if priority is not None:
            priority = as_priorities("add: priority", priority, (), "of a scalar")
            check_finite("add: priority", priority)
        with self._gate.lock:
            self._gate.wait_to_add()
            row = self._table.as_row(fields)
            key = self._ring.next_key(env)
            finish(self._store, key, row, priority)
        return key

    @hide_from_autograph
    def add_batch(
        self,
        observation: NestLike,
        action: NestLike,
        reward: ArrayLike,
        next_observation: NestLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        extras: Mapping[str, NestLike] | None = None,
        mask: ArrayLike | None = None,
        priorities: ArrayLike | None = None,
    ) -> np.ndarray:
        """Stores one step of a vector environment: as `add`, with a leading `[num_envs]` axis.

        Rows where the `[num_envs]` `mask` is false are skipped. Use it for the step that a
        Gymnasium vector environment spends on a reset. Without a mask, such a step is refused.

        A tuple of `[num_envs, ...]` arrays, as a `Tuple` space gives, is stored as `add` would
        store each environment's parts. Exactly `num_envs` such arrays of one shape could be read
        two ways, and are refused: stack those yourself.

        Returns:
          The `[num_envs]` keys, with −1 for a skipped row, which `update_priorities` skips too.
        """
        graphs.refuse_if_traced("add_batch", graphs.WRITE_CURE)
        if truncated is None:
            truncated = np.zeros(self.num_envs, bool)
        fields = named_fields(
            extras, observation, action, reward, next_observation, terminated, truncated
        )
        envs = np.arange(self.num_envs)
        if mask is not None:
            if np.shape(mask) != envs.shape:
                raise ValueError(
                    f"add_batch: mask must have shape [num_envs] = [{self.num_envs}]; got "
                    f"{list(np.shape(mask))}."
                )
            envs = envs[as_flags("mask", mask)]
        if priorities is not None:
            name = "add_batch: priorities"
            priorities = as_priorities(name, priorities, (self.num_envs,), "[num_envs]")[envs]
            check_finite(name, priorities)
        with self._gate.lock:
            self._gate.wait_to_add()
            rows = self._table.as_rows(envs, fields)
            if mask is None and self.check_continuity and not self._reset_steps.ruled_out:
                newest = (self._ring.written - 1) * self.num_envs + envs
                self._reset_steps.refuse(newest, rows, (newest >= 0) & self._ended_episodes(newest))
            if len(envs) == 1:  # One row is cheaper to index by a number than by an array.
                row = {path: value[0] for path, value in rows.items()}
                key = self._ring.next_key(envs.item())
                finish(self._store, key, row, None if priorities is None else priorities[0])
                stored = np.array([key], np.int64)
            else:
                stored = self._ring.written[envs] * self.num_envs + envs
                finish(self._store_many, stored, rows, priorities)
        if mask is None:
            return stored
        keys = np.full(self.num_envs, -1, np.int64)
        keys[envs] = stored
        return keys

    @hide_from_autograph
    def extend(
        self,
        observation: NestLike,
        action: NestLike,
        reward: ArrayLike,
        next_observation: NestLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        extras: Mapping[str, NestLike] | None = None,
        env: int | None = None,
        priorities: ArrayLike | None = None,
    ) -> np.ndarray:
        """Stores consecutive steps of one environment: as `add`, with a leading `[T]` axis.

        The buffer then holds and draws what it would after `T` calls of `add`. The steps may span
        many episodes, and may be more than the capacity. If any is refused, none is stored. A
        `rate_limit` makes the call wait once, before its first step.

        Returns:
          The `[T]` keys.

        >>> buffer = ReplayBuffer(100)
        >>> buffer.extend([[0.0], [1.0]], [1, 0], [1.0, 4.0], [[1.0], [2.0]], [0, 1]).tolist()
        [0, 1]
        """
        graphs.refuse_if_traced("extend", graphs.WRITE_CURE)
        env, count = self._env_index("extend", env), count_steps(reward)
        if truncated is None:
            truncated = np.zeros(count, bool)
        fields = named_fields(
            extras, observation, action, reward, next_observation, terminated, truncated
        )
        if priorities is not None:
            priorities = as_priorities("extend: priorities", priorities, (count,), "[T]")
            check_finite("extend: priorities", priorities)
        with self._gate.lock:
            self._gate.wait_to_add()
            rows = self._table.as_run(count, fields)
            keys = self._ring.next_key(env) + self.num_envs * np.arange(count, dtype=np.int64)
            if count:
                write = self._table.plan_run(keys, rows, self.check_continuity)
                finish(self._store_run, write, keys, priorities)
        return keys

    @hide_from_autograph
    def end_episodes(self, *, env: int | None = None) -> None:
        """Marks every unfinished episode as truncated, or only that of `env`.

        Call it when you reset in mid-episode.
        """
        graphs.refuse_if_traced("end_episodes", graphs.WRITE_CURE)
        env = None if env is None else self._env_index("end_episodes", env)
        with self._gate.lock:
            finish(self._table.end_episodes, env)
            self._reset_steps.expect_reset()

    @hide_from_autograph
    def keys(self) -> np.ndarray:
        """The key of every stored transition: environment by environment, oldest to newest."""
        graphs.refuse_if_traced("keys", graphs.READ_CURE)
        with self._gate.lock:
            return self._ring.keys()

    @hide_from_autograph
    def get(self, keys: ArrayLike, *, discount: float = 0.99, n_step: int = 1) -> Transitions:
        """The windows that begin at the `[B]` `keys`, as in `sample`, with weights of 1."""
        graphs.refuse_if_traced("get", graphs.READ_CURE)
        discount, n_step = check_fraction("discount", discount), check_count("n_step", n_step)
        keys = as_keys(keys)
        with self._gate.lock:
            self._check_not_empty()
            if not self._ring.holds(keys).all():
                raise ValueError("get: some keys were never stored, or have been overwritten.")
            if n_step > 1:
                self._report_cuts()
            return read_transitions(self._table, keys, None, discount, n_step)

    @hide_from_autograph
    def sample(
        self,
        batch_size: int,
        *,
        discount: float = 0.99,
        n_step: int = 1,
        importance_exponent: float = 1.0,
        replace: bool = True,
    ) -> Transitions:
        """Draws `batch_size` windows of up to `n_step` steps.

        A window stops early at an episode's end, before a step that does not follow on, and at its
        environment's newest transition; its `discount` says how far it went.

        Args:
          batch_size: how many.
          discount: γ.
          n_step: the most steps in a window.
          importance_exponent: β: weights are `P(i)^−β` over the batch's largest.
          replace: whether a transition may be drawn twice. Prioritised sampling needs it.
        """
        graphs.refuse_if_traced("sample", graphs.READ_CURE)
        discount, n_step = check_fraction("discount", discount), check_count("n_step", n_step)
        with self._gate.lock:
            keys, weights = self._draw(batch_size, 1, importance_exponent, replace)
            if n_step > 1:
                self._report_cuts()
            return read_transitions(self._source_for(keys), keys, weights, discount, n_step)

    @hide_from_autograph
    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        discount: float = 0.99,
        importance_exponent: float = 1.0,
        pad: bool = False,
        burn_in: int = 0,
        within_episode: bool = False,
    ) -> Sequences:
        """Draws `batch_size` runs of consecutive steps, none of which crosses the write head.

        A sequence has the priority of its first step.

        Args:
          batch_size: how many.
          length: the steps to train on. `T` is `burn_in + length`.
          discount: γ.
          importance_exponent: as in `sample`.
          pad: if false, every sequence has `length` real steps and may run on into the next
            episode. If true, a sequence starts anywhere, stops at its episode's end or the newest
            transition, and is filled up with zeros.
          burn_in: how many steps before the first one come with it, to warm a recurrent state up.
            They stop at the episode's start and at the oldest transition; see `Sequences`.
          within_episode: draw only among the runs of `length` real steps of one episode. It is an
            error if there is none, so a rate limit's `min_size` must leave time for one.
        """
        graphs.refuse_if_traced("sample_sequences", graphs.READ_CURE)
        length, discount = check_count("length", length), check_fraction("discount", discount)
        burn_in = check_number("burn_in", burn_in, int, 0)
        with self._gate.lock:
            steps = 1 if pad and not within_episode else length
            keys, weights = self._draw(batch_size, steps, importance_exponent, True, within_episode)
            if burn_in + length > 1:
                self._report_cuts()
            source = self._source_for(keys)
            return read_sequences(source, keys, weights, discount, length, pad, burn_in)

    def as_dataset(
        self,
        batch_size: int,
        *,
        discount: float | tf.Variable = 0.99,
        n_step: int | tf.Variable = 1,
        importance_exponent: float | tf.Variable = 1.0,
        sequence_length: int | None = None,
        pad: bool = False,
        burn_in: int = 0,
        within_episode: bool = False,
        prefetch: int = 2,
    ) -> tf.data.Dataset:
        """Batches as tensors of static shapes, without end until `close()`.

        The shapes come from the first transition. With a `rate_limit` this call waits for one, and
        without, an empty buffer is an error. A variable as `discount`, `n_step` or
        `importance_exponent` is read for each batch.

        Ctrl-C ends a wait for a rate limit. The waiting call gets its batch early, and Python then
        raises `KeyboardInterrupt`.

        Args:
          batch_size: as in `sample`.
          discount: γ.
          n_step: as in `sample`.
          importance_exponent: β.
          sequence_length: None gives `Transitions`, as `sample` does. A number gives `Sequences`,
            as `sample_sequences` does with that `length`.
          pad: as in `sample_sequences`.
          burn_in: as in `sample_sequences`.
          within_episode: as in `sample_sequences`.
          prefetch: how many batches a thread draws ahead. With 0, a seeded run repeats.
        """
        if any(map(_is_variable, (batch_size, sequence_length, burn_in))):
            raise TypeError(
                "as_dataset: batch_size, sequence_length and burn_in set the shapes, so they "
                "cannot follow a variable. Pass numbers, and make a new dataset when they change."
            )
        batch_size = check_count("batch_size", batch_size)
        burn_in = check_number("burn_in", burn_in, int, 0)
        prefetch = check_number("prefetch", prefetch, int, 0)
        if sequence_length is None and (pad or burn_in or within_episode):
            raise ValueError("as_dataset: within_episode, pad and burn_in need a sequence_length.")
        length = 0 if sequence_length is None else check_count("sequence_length", sequence_length)

        def settings() -> tuple[float, int, float]:
            steps = check_count("n_step", _value_of(n_step))
            if length and steps > 1:
                raise ValueError(
                    "as_dataset: sequences hold single steps; give n_step to the loss."
                )
            beta = check_fraction("importance_exponent", _value_of(importance_exponent))
            return check_fraction("discount", _value_of(discount)), steps, beta

        def sample() -> Transitions | Sequences:
            gamma, steps, beta = settings()
            if not length:
                return self.sample(
                    batch_size, discount=gamma, n_step=steps, importance_exponent=beta
                )
            # Ctrl-C may end the wait before any whole sequence is stored.
            short = self._gate.waived and self._most_steps() < length
            return self.sample_sequences(
                batch_size,
                length,
                discount=gamma,
                importance_exponent=beta,
                pad=pad or short,
                burn_in=burn_in,
                within_episode=within_episode and not short,
            )

        settings()
        example = self._example(batch_size, length, pad, burn_in)
        return datasets.endless_dataset(self._gate, sample, example, prefetch)

    @hide_from_autograph
    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Sets the priorities of `[B]` `keys`. Signs are dropped, so TD errors serve as they are.

        A transition that has been overwritten since it was drawn is skipped. Without a
        `priority_exponent` the call changes nothing. Inside a `tf.function` that XLA does not
        compile, it takes effect each time that the function runs.
        """
        graphs.run_on_every_call(self._set_priorities, keys, priorities)

    @hide_from_autograph
    def update_extras(self, keys: ArrayLike, extras: Mapping[str, NestLike]) -> None:
        """Rewrites some extras of stored steps, such as a searched policy or a recurrent state.

        A key of −1 is skipped, and so is a step that has been overwritten since it was drawn.

        Args:
          keys: `[B]`, or `[T, B]` from `step_keys`.
          extras: by name, each as it was added, with the axes of `keys` in front.
        """
        graphs.refuse_if_traced("update_extras", graphs.WRITE_CURE)
        if not isinstance(extras, Mapping):
            raise TypeError("update_extras: extras must be a dict, from names to arrays.")
        flat = as_keys(np.ravel(keys))
        with self._gate.lock:
            self._check_not_empty()
            rows = self._table.as_extras(extras, np.shape(keys))
            held = self._ring.holds(flat)
            finish(self._table.scatter, flat[held], {path: x[held] for path, x in rows.items()})

    @hide_from_autograph
    def step_keys(self, sequences: Sequences, burn_in: int) -> np.ndarray:
        """The `[T, B]` keys of the steps of `sequences`, with −1 where they are masked.

        A batch does not record its `burn_in`, so pass the one that it was drawn with.
        """
        graphs.refuse_if_traced("step_keys", graphs.READ_CURE)
        if not hasattr(sequences, "mask"):
            raise TypeError("step_keys takes Sequences. For Transitions, use their keys.")
        mask = np.asarray(sequences.mask)
        steps = np.arange(len(mask)) - check_number("burn_in", burn_in, int, 0, len(mask) - 1)
        return np.where(mask, np.asarray(sequences.keys) + self.num_envs * steps[:, None], -1)

    @hide_from_autograph
    def update_sequence_priorities(
        self,
        keys: ArrayLike,
        errors: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        max_weight: float = 0.9,
    ) -> None:
        """As `update_priorities`, with `η·max|δ| + (1 − η)·mean|δ|` over each sequence's steps.

        Kapturowski et al., 2019, "Recurrent Experience Replay in Distributed Reinforcement
        Learning".

        Args:
          keys: `[B]` of a batch of `Sequences`.
          errors: `[T, B]` TD errors δ.
          mask: `[T, B]` the steps that count. The others may hold NaN.
          max_weight: η.
        """
        max_weight = check_fraction("max_weight", max_weight)

        def update(keys: ArrayLike, errors: ArrayLike, mask: ArrayLike | None = None) -> None:
            name, shape = "update_sequence_priorities: ", (*np.shape(errors)[:1], np.size(keys))
            errors = as_priorities(name + "errors", errors, shape, "[T, B]")
            mask = np.ones(shape) if mask is None else mask
            mask = as_flags(name + "mask", as_priorities(name + "mask", mask, shape, "[T, B]"))
            check_finite(name + "errors", errors[mask])
            self._set_priorities(keys, mix_of_maximum_and_mean(errors, mask, max_weight))

        graphs.run_on_every_call(update, keys, errors, *([] if mask is None else [mask]))

    @hide_from_autograph
    def save(self, path: storage.PathLike) -> None:
        """Writes everything to one file, atomically. A loaded buffer draws the same batches."""
        graphs.refuse_if_traced("save", graphs.WRITE_CURE)
        with self._gate.lock:
            arrays, metadata = self.state()
            storage.save_arrays(
                path, arrays, kind=self._KIND, version=files.FORMAT_VERSION, metadata=metadata
            )

    @classmethod
    def load(cls: type[_Buffer], path: storage.PathLike) -> _Buffer:
        """Reads what `save` wrote. A damaged or newer file raises `StorageError`."""
        return files.load(path, cls._KIND, cls.from_state)

    def state(self) -> tuple[dict[str, np.ndarray], storage.Metadata]:
        """Read-only views of its arrays, and JSON metadata, to store in a file of your own.

        If other threads are adding, write the views inside `with buffer.lock:`. The arrays' names
        belong to the file format, so use `get` to read transitions.
        """
        graphs.refuse_if_traced("state", graphs.WRITE_CURE)
        with self._gate.lock:
            arrays, metadata = self._table.state()
            if self._priorities:
                arrays |= self._priorities.state()
            for view in arrays.values():
                view.flags.writeable = False
            return arrays, metadata | {
                "version": files.FORMAT_VERSION,
                "options": self._options(),
                "rng": self._rng.bit_generator.state,
                "samples": self._gate.samples,
            }

    @classmethod
    def from_state(
        cls: type[_Buffer], arrays: Mapping[str, SavedArray], metadata: Mapping[str, object]
    ) -> _Buffer:
        """The buffer that gave this `state()`. It takes writeable arrays over without a copy."""
        return cls._restored(arrays, dict(metadata))

    @classmethod
    def _restored(
        cls: type[_Buffer],
        arrays: Mapping[str, SavedArray],
        metadata: storage.Metadata,
        **functions: object,
    ) -> _Buffer:
        files.check_version(metadata)
        options = metadata["options"] | functions
        if options.get("rate_limit"):
            options["rate_limit"] = RateLimit(**options["rate_limit"])
        buffer = cls(**options)
        buffer._table.restore(arrays, metadata)
        buffer._reset_steps.expect_reset()
        if buffer._priorities:
            buffer._priorities.restore(arrays)
        buffer._rng.bit_generator.state = metadata["rng"]
        with buffer._gate.lock:
            buffer._gate.reset(buffer._ring, int(metadata.get("samples", 0)))
        return buffer

    def _example(self, count: int, length: int, pad: bool, burn_in: int) -> Transitions | Sequences:
        """A batch with a dataset's shapes and types."""
        keys = np.zeros(count, np.int64)
        with self._gate.lock:
            self._gate.wait_for_first_row()
            self._check_not_empty()
            if length:
                return read_sequences(self._table, keys, None, 1.0, length, pad, burn_in)
            return read_transitions(self._table, keys, None, 1.0, 1)

    def _most_steps(self) -> int:
        return int(self._ring.sizes.max())

    def _options(self) -> storage.Metadata:
        frame_stack, frame_axis = self._frame_stack or (None, 0)
        return {
            "capacity": self.capacity,
            "num_envs": self.num_envs,
            "priority_exponent": self._exponent,
            "priority_epsilon": self._epsilon,
            "initial_priority": self._initial_priority,
            "frame_stack": frame_stack,
            "frame_axis": frame_axis,
            "check_continuity": bool(self.check_continuity),
            "rate_limit": self._gate.limit and dataclasses.asdict(self._gate.limit),
            "reward_dtype": self._float.name,
        }

    def _start_empty(self) -> None:
        with self._gate.lock:
            self._ring = Ring(self._ring.rows_per_env, self.num_envs)
            self._table = self._TABLE(self._ring, self._float, self._frame_stack)
            self._reset_steps = ResetSteps(self._table)
            self._priorities = None
            if self._exponent:
                held = self._initial_priority == "max_held"
                self._priorities = Priorities(self._ring, self._exponent, self._epsilon, held)
            self._gate.reset(self._ring, samples=0)

    def _env_index(self, caller: str, env: int | None) -> int:
        if env is None and self.num_envs == 1:
            return 0
        if env is None or env not in range(self.num_envs):
            raise ValueError(
                f"{caller}: env must be from 0 to {self.num_envs - 1}; got {env}. add_batch stores "
                "a step of every environment at once."
            )
        return int(env)

    def _store(self, key: int, row: Mapping[str, np.ndarray], priority: np.ndarray | None) -> None:
        self._table.write(key, row, self.check_continuity)
        if self._priorities and priority is None:
            self._priorities.admit(key)
        elif self._priorities:
            self._priorities.update(np.array([key]), np.array([priority]))
        self._gate.added(self._ring)

    def _store_many(
        self, keys: np.ndarray, rows: Mapping[str, np.ndarray], priorities: np.ndarray | None
    ) -> None:
        self._table.write_many(keys, rows, self.check_continuity)
        if self._priorities and priorities is not None:
            self._priorities.update(keys, priorities)
        elif self._priorities and len(keys):
            self._priorities.admit(keys)
        self._gate.added(self._ring)

    def _store_run(
        self, write: Callable[[], None], keys: np.ndarray, priorities: np.ndarray | None
    ) -> None:
        write()
        if self._priorities:
            self._priorities.admit_run(keys, priorities)
        self._gate.added(self._ring)

    def _ended_episodes(self, keys: np.ndarray) -> np.ndarray:
        """Whether the environment had to be reset after each of these newest rows."""
        return self._table.stops_after(keys)

    def _report_cuts(self, stacklevel: int = 3) -> None:
        """Tells a reader that relies on the order of steps where that order is broken."""
        if self._table.has_new_cuts:
            self._table.has_new_cuts = False
            warnings.warn(
                "Some steps do not begin at the next_observation of the step before, which ended "
                "no episode. N-step windows, sequences, hindsight goals and the sweep stop there. "
                "If your observations differ on purpose, pass check_continuity=False. Otherwise "
                "pass truncated, call end_episodes() after a reset or a load, and give each actor "
                "its own env=.",
                RuntimeWarning,
                stacklevel=stacklevel,
            )

    def _set_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        keys, name = as_keys(keys), "update_priorities: priorities"
        priorities = as_priorities(name, priorities, keys.shape, "[B]")
        check_finite(name, priorities)
        with self._gate.lock:
            if self._priorities:
                finish(self._priorities.update, keys, priorities)

    def _check_not_empty(self) -> None:
        if not self._ring.size:
            raise ValueError(f"The {self._KIND} is empty: add a transition first.")

    def _draw(
        self,
        batch_size: int,
        length: int,
        importance_exponent: float,
        replace: bool,
        within_episode: bool = False,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Keys at which `length` stored steps begin, and their importance weights."""
        batch_size = check_count("batch_size", batch_size)
        check_fraction("importance_exponent", importance_exponent)
        self._gate.wait_to_sample()
        self._check_not_empty()
        if length > 1 and (longest := self._ring.sizes.max()) < length:
            raise ValueError(
                f"No environment has stored {length} steps; the most is {longest}. Add more, or "
                + (
                    "pass pad=True in place of within_episode."
                    if within_episode
                    else "pass pad=True."
                )
            )
        drawn: tuple[np.ndarray, np.ndarray | None]
        if within_episode:
            keys = draw_within_episodes(
                self._table, self._priorities, self._rng, batch_size, length
            )
            priorities = self._priorities
            drawn = keys, priorities.weights(keys, importance_exponent) if priorities else None
        elif not self._priorities:
            drawn = draw_uniformly(self._ring, self._rng, batch_size, length, replace)
        elif replace:
            drawn = self._priorities.draw(self._rng, batch_size, length, importance_exponent)
        else:
            raise ValueError("replace=False needs uniform sampling: priority_exponent=0.")
        self._gate.sampled(batch_size)
        return drawn

    def _source_for(self, keys: np.ndarray) -> Source:
        """The rows that the batch drawn at `keys` is read from."""
        return self._table


def _is_variable(value: object) -> bool:
    return hasattr(value, "assign")  # TensorFlow's and Keras's have no class in common.


def _value_of(setting: float | tf.Variable) -> float:
    return float(setting) if _is_variable(setting) else setting
