"""A buffer's batches as a `tf.data.Dataset`."""

import atexit
import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from rlops._core.interop.private import hide_from_autograph
from rlops.replay.batches import Sequences, Transitions
from rlops.replay.interrupts import StopSignals
from rlops.replay.rate_limit import BufferClosedError, Gate

_Batch = Transitions | Sequences

_READY, _WAITING, _CLOSED = range(3)
# TensorFlow cannot interrupt Python. A prefetching thread that waited for actors without end would
# hang whoever drops the iterator, so it waits this long at a time.
_WAIT_SECONDS = 0.05
# A function that still reads batches this long after Ctrl-C may do so for ever.
_SECONDS_TO_RETURN = 2.0


class _Draws:
    """The calls that datasets make into Python, which must all end before it shuts down.

    A prefetching thread that is in Python by then never returns, and its iterator waits for it.
    """

    def __init__(self) -> None:
        self.stopped = False
        self._threads: set[int] = set()
        self._last_end = -math.inf

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._last_end = time.monotonic()
            self._threads.discard(threading.get_ident())

    def stop(self) -> None:
        """Ends every dataset, and waits while their threads fill their queues with that news."""
        self.stopped = True
        while self._threads or time.monotonic() < self._last_end + 4 * _WAIT_SECONDS:
            time.sleep(_WAIT_SECONDS)


_DRAWS, _SIGNALS = _Draws(), StopSignals()
atexit.register(_SIGNALS.close)
atexit.register(_DRAWS.stop)  # This one runs first.


def endless_dataset(
    gate: Gate, sample: Callable[[], _Batch], example: _Batch, prefetch: int
) -> tf.data.Dataset:
    """Batches from `sample`, each shaped like `example`, until the buffer is closed."""
    if gate.limit:
        _SIGNALS.listen()
    layout = _undividable(example) if isinstance(example, Sequences) else example
    leaves = _as_leaves(example)
    nothing = [np.zeros(0, leaf.dtype) for leaf in leaves]
    types, shapes = [tf.int8, *(tf.as_dtype(x.dtype) for x in leaves)], [x.shape for x in leaves]
    waited = 0.0

    def draw() -> list[np.ndarray | np.int8]:
        nonlocal waited
        waited_so_far, waited = waited, 0.0
        try:
            with _DRAWS.running(), gate.lock:
                if _DRAWS.stopped:
                    raise BufferClosedError
                if batch := _sample_soon(gate, sample, waited_so_far):
                    # After `clear()`, the buffer may hold other fields of the same shapes.
                    tf.nest.assert_same_structure(example, batch)
                    return [np.int8(_READY), *_as_leaves(batch)]
        except BufferClosedError:
            return [np.int8(_CLOSED), *nothing]
        waited = waited_so_far + _WAIT_SECONDS
        return [np.int8(_WAITING), *nothing]

    def draw_in_graph(_: tf.Tensor) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
        status, *tensors = tf.numpy_function(draw, [], types, stateful=True)
        return tf.ensure_shape(status, []), tuple(tensors)

    def as_batch(_: tf.Tensor, tensors: tuple[tf.Tensor, ...]) -> _Batch:
        return tf.nest.pack_sequence_as(layout, list(map(tf.ensure_shape, tensors, shapes)))

    draws = tf.data.Dataset.from_tensors(0).repeat().map(hide_from_autograph(draw_in_graph))
    if prefetch:
        draws = draws.prefetch(prefetch)
    draws = draws.take_while(hide_from_autograph(lambda status, _: status != _CLOSED))
    draws = draws.filter(hide_from_autograph(lambda status, _: status == _READY))
    # Left to itself, tf.data would add threads that read ahead, out of the user's sight.
    options = tf.data.Options()
    options.experimental_optimization.map_parallelization = False
    options.experimental_optimization.inject_prefetch = False
    return draws.map(hide_from_autograph(as_batch)).with_options(options)


def _sample_soon(gate: Gate, sample: Callable[[], _Batch], waited: float) -> _Batch | None:
    """A batch, or None if the rate limit allows none within a moment."""
    if (held_up := _SIGNALS.seconds_held_up()) is None:
        if gate.wait_briefly_to_sample(_WAIT_SECONDS, waited) and (batch := sample()):
            return batch
        _SIGNALS.look()
        return None
    if held_up > _SECONDS_TO_RETURN:
        raise InterruptedError("A signal ended the dataset's wait for its rate limit.")
    # A batch lets TensorFlow return, and Python raise KeyboardInterrupt. An error would swallow it.
    gate.waived = True
    try:
        return sample()
    finally:
        gate.waived = False


def _undividable(example: Sequences) -> Sequences:
    """`example`, in a class that refuses to be divided along its first axis, which is time.

    A strategy divides a dataset that way, and first builds an element of the new `TensorSpec`s.
    """
    (batch_size,) = example.keys.shape

    def new(cls: type[Sequences], *values: object, **named: object) -> Sequences:
        batch = Sequences.__new__(cls, *values, **named)  # type: ignore[arg-type]
        keys: object = batch.keys
        mask: object = batch.mask
        if not (isinstance(keys, tf.TensorSpec) and isinstance(mask, tf.TensorSpec)):
            return batch
        ranks = keys.shape.rank, mask.shape.rank
        if ranks == (1, 2) and mask.shape[1] == batch_size != keys.shape[0]:
            raise ValueError(
                "Sequences are time first, so dividing this dataset along its first axis would cut "
                "each one apart. Give each replica a dataset of its own: "
                "strategy.distribute_datasets_from_function(lambda context: buffer.as_dataset("
                f"context.get_per_replica_batch_size({batch_size}), ...))."
            )
        return batch

    # TensorFlow takes namedtuples with the same name and fields for the same structure.
    methods = {"__new__": new, "__reduce__": lambda batch: (Sequences, tuple(batch))}
    return type("Sequences", (Sequences,), {"__slots__": (), **methods})(*example)


def _as_leaves(batch: _Batch) -> list[np.ndarray]:
    """Its arrays in this machine's byte order, which TensorFlow takes for granted."""
    leaves = tf.nest.flatten(batch)
    return [x if x.dtype.isnative else x.astype(x.dtype.newbyteorder()) for x in leaves]
