"""Ctrl-C leaves whole rows, and ends a dataset's wait."""

import contextlib
import copy
import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf

from rlops import replay
from rlops.replay import HindsightReplayBuffer, QValueBuffer, RateLimit, ReplayBuffer
from rlops.replay.rate_limit import Gate
from tests.replay.histories import allow_jumps


def interrupt_at(line, call, error=KeyboardInterrupt):
    """Raises `error` after that many lines of replay, and says whether `call` ran so many."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(replay.__path__[0]):
            return None
        if event == "line" and next(lines) == line:
            raise error
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except error:
        return True
    finally:
        sys.settrace(previous)
    return False


def observation(t):
    frames = np.arange(t, t + 2)[:, None] * np.ones(3)
    return {
        "frames": frames,
        "achieved_goal": np.full(5, t),
        "desired_goal": np.full(5, -1),
        "t": t,
    }


def compute_reward(achieved, desired, info):
    return (achieved - desired)[:, 0]


def add(buffer, t):
    step = observation(t), t, t, observation(t + 1), t % 4 == 1
    if buffer.num_envs == 1:
        buffer.add(*step, priority=t)
    else:
        buffer.add_batch(*tf.nest.map_structure(lambda x: np.array([x] * buffer.num_envs), step))


def behaviour(buffer):
    """What it holds and draws, as it is, once saved, and after it has wrapped again."""
    loaded = buffer.from_state(*copy.deepcopy(buffer.state()), compute_reward)
    found = [loaded.sample(20, n_step=2), buffer.sample(20, n_step=2)]
    for t in range(90, 93):
        add(buffer, t)
        found.append(buffer.sample(20, n_step=2))
    return [np.asarray(x).tobytes() for x in tf.nest.flatten(found)]


@pytest.mark.deep
@allow_jumps
@pytest.mark.parametrize(
    ("num_envs", "last", "error"),
    [(1, 5, KeyboardInterrupt), (1, 41, TimeoutError), (2, 41, KeyboardInterrupt)],
)
def test_a_row_is_whole_or_absent(num_envs, last, error):
    options = dict(num_envs=num_envs, frame_stack=2, priority_exponent=1, seed=0)
    full = HindsightReplayBuffer(3 * num_envs, compute_reward, **options)
    for t in 20, 21, 2, 3, 4:
        add(full, t)
    add(added := copy.deepcopy(full), last)
    outcomes, seen = [behaviour(copy.deepcopy(full)), behaviour(added)], set()
    for line in itertools.count():
        buffer = copy.deepcopy(full)
        if not interrupt_at(line, lambda: add(buffer, last), error):  # noqa: B023
            break
        seen.add(outcomes.index(behaviour(buffer)))
    assert seen == {0, 1}


def test_a_sweep_is_whole_or_absent():
    buffer, seen = QValueBuffer(1), set()
    for line in itertools.count():
        buffer.add(0, 0, 8, 0, True, q_values=[1])
        if not interrupt_at(line, buffer.update_all_q_values):
            break
        seen.add((buffer.q_values.item(), buffer.estimation_errors.item()))
    assert seen == {(1, 0), (8, 7)}


@contextlib.contextmanager
def ctrl_c_while_waiting(monkeypatch):
    """Presses it once, when a dataset has waited a few times."""
    wait, waits = Gate.wait_briefly_to_sample, itertools.count()

    def wait_and_press(*arguments):
        if not (ready := wait(*arguments)) and next(waits) == 5:
            os.kill(os.getpid(), signal.SIGINT)
        return ready

    monkeypatch.setattr(Gate, "wait_briefly_to_sample", wait_and_press)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def starved():
    buffer = ReplayBuffer(8, rate_limit=RateLimit(2, timeout=30))
    buffer.add(0, 0, 7, 1, False)
    return buffer


@pytest.mark.deep
@pytest.mark.parametrize("options", [dict(prefetch=0), dict(prefetch=2), dict(sequence_length=2)])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_ctrl_c_ends_the_wait_of_a_dataset(monkeypatch, options, wrap):
    batches = iter(starved().as_dataset(1, **options))
    with ctrl_c_while_waiting(monkeypatch), pytest.raises(KeyboardInterrupt):
        wrap(lambda: next(batches).reward + next(batches).reward)()


def test_the_limit_holds_again_after_ctrl_c(monkeypatch):
    batches = iter((buffer := starved()).as_dataset(64, prefetch=0))
    with ctrl_c_while_waiting(monkeypatch), pytest.raises(KeyboardInterrupt):
        next(batches)
    actor = threading.Timer(0.3, buffer.add, (1, 0, 7, 2, False))
    actor.start()
    assert 1 in next(batches).keys.numpy()
    actor.join()


def test_a_function_that_reads_without_end_is_stopped_too(monkeypatch):
    monkeypatch.setattr("rlops.replay.datasets._SECONDS_TO_RETURN", 0.1)
    dataset = starved().as_dataset(1)
    # TensorFlow may wrap the KeyboardInterrupt in an error of its own.
    with ctrl_c_while_waiting(monkeypatch), pytest.raises(BaseException) as raised:
        dataset.reduce(0, lambda count, _: count + 1)
    assert "KeyboardInterrupt" in repr(raised.value)
