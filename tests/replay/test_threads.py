"""Actors and learners on one buffer: whole rows, no lost update, and the rate limit."""

import concurrent.futures
import copy
import itertools
import pickle
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf

from rlops.replay import (
    BufferClosedError,
    HindsightReplayBuffer,
    QValueBuffer,
    RateLimit,
    ReplayBuffer,
)

WRITERS, EPISODE = 4, 50
DEPTHS = np.arange(2.0)[:, None] * np.ones(6)


@pytest.fixture
def pool():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # So that threads change places in the middle of calls.
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        yield threads
    sys.setswitchinterval(interval)


def observation(mark):
    return {"frames": mark + DEPTHS, "achieved_goal": mark, "desired_goal": mark}


def write(buffer, env, steps):
    """Every field of a row follows from its action, the row's own key."""
    more = {"q_values": np.zeros(WRITERS * steps)} if isinstance(buffer, QValueBuffer) else {}
    for t in range(steps):
        key, mark = t * WRITERS + env, env * 1e7 + t + t // EPISODE * 9
        ends = t % EPISODE == EPISODE - 1
        step = observation(mark), key, key, observation(mark + 1), ends
        assert buffer.add(*step, env=env, extras={"next_key": key}, **more) == key


def assert_whole(batch):
    def marks(keys):
        t = keys // WRITERS
        return (keys % WRITERS * 1e7 + t + t // EPISODE * 9)[..., None, None] + DEPTHS

    first, last = batch.action, batch.extras["next_key"]
    assert (batch.observation["frames"] == marks(first)).all()
    assert (batch.next_observation["frames"] == marks(last) + 1).all()
    assert (batch.terminated == (last // WRITERS % EPISODE == EPISODE - 1)).all()
    assert (batch.reward == (first + last) * ((last - first) // WRITERS + 1) // 2).all()
    assert (np.atleast_2d(first)[0] == batch.keys).all()


def read(buffer, done, batch_size):
    rows = 0
    while not done.is_set():
        for batch in (
            buffer.sample(batch_size, discount=1, n_step=2),
            buffer.sample_sequences(batch_size // 4, 3),
        ):
            assert_whole(batch)
            buffer.update_priorities(batch.keys, 1 + batch.keys % 7)
            rows += batch.action.size
    return rows


def run_four_writers_and_two_readers(pool, buffer, steps, batch_size):
    done = threading.Event()
    writers = [pool.submit(write, buffer, env, steps // WRITERS) for env in range(WRITERS)]
    readers = [pool.submit(read, buffer, done, batch_size) for _ in range(2)]
    try:
        for writer in writers:
            writer.result()
    finally:
        done.set()
    rows = sum(reader.result() for reader in readers)
    assert buffer.keys().max() == steps - 1
    assert_whole(buffer.get(buffer.keys()))
    return rows


@pytest.mark.deep
@pytest.mark.parametrize("exponent", [0, 0.6])
@pytest.mark.parametrize(
    "make",
    [
        ReplayBuffer,
        QValueBuffer,
        lambda size, **options: HindsightReplayBuffer(size, max, goals_per_step=0, **options),
    ],
)
def test_no_row_is_torn(pool, make, exponent):
    options = dict(priority_exponent=exponent, frame_stack=2, rate_limit=RateLimit(12, timeout=60))
    buffer = make(24, num_envs=WRITERS, **options)
    assert run_four_writers_and_two_readers(pool, buffer, 1600, 32) > 0


@pytest.mark.slow
def test_a_million_steps():
    # The ratio makes the readers check at least as many rows as the writers add.
    limit = RateLimit(12, samples_per_insert=1, error_buffer=2000, timeout=60)
    options = dict(priority_exponent=0.6, frame_stack=2, rate_limit=limit)
    buffer = ReplayBuffer(1000, num_envs=WRITERS, **options)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write, buffer, env, 250_000) for env in range(WRITERS)]
        readers = [pool.submit(read, buffer, threading.Event(), 256) for _ in range(2)]
        concurrent.futures.wait(writers)
        buffer.close()
    assert [type(reader.exception()) for reader in readers] == [BufferClosedError] * 2
    assert [writer.exception() for writer in writers] == [None] * WRITERS
    assert buffer.state()[1]["samples"] > 997_000
    assert buffer.keys().max() == 999_999
    assert_whole(buffer.get(buffer.keys()))


def test_no_priority_is_lost(pool):
    buffer = ReplayBuffer(6000, priority_exponent=1, seed=0)

    def work():
        for _ in range(300):
            key = buffer.add(0, 0, 0, 0, False, priority=1)
            buffer.sample(4)
            buffer.update_priorities([key], [key % 3])

    for future in [pool.submit(work) for _ in range(4)]:
        future.result()
    # Draws are stratified, so a key is drawn within two of its share of the 12,000.
    counts = np.bincount(buffer.sample(12_000).keys, minlength=1200)
    np.testing.assert_allclose(counts, np.arange(1200) % 3 * 10, atol=2)


def test_a_file_saved_beside_writers_is_whole(pool, tmp_path):
    buffer = ReplayBuffer(24, num_envs=WRITERS, frame_stack=2, rate_limit=RateLimit(timeout=60))
    writers = [pool.submit(write, buffer, env, 600) for env in range(WRITERS)]
    buffer.sample(1)
    for _ in range(5):
        buffer.save(tmp_path / "replay.npz")
        loaded = ReplayBuffer.load(tmp_path / "replay.npz")
        assert_whole(loaded.get(loaded.keys()))
    assert [writer.exception() for writer in writers] == [None] * WRITERS


def add(buffer):
    return buffer.add(0, 0, 0, 0, False)


def calls_until_it_waits(call):
    for count in range(100):
        try:
            call()
        except TimeoutError:
            return count


@pytest.mark.parametrize("carry_over", ["none", "file", "copy", "pickle"])
def test_each_side_waits_where_the_lead_says(tmp_path, carry_over):
    buffer = ReplayBuffer(8, rate_limit=RateLimit(5, 2, error_buffer=6, timeout=0))
    with pytest.raises(TimeoutError, match="holds 0 of min_size = 5"):
        buffer.sample(1)
    assert calls_until_it_waits(lambda: add(buffer)) == 9  # The lead is 2·(9 − 5) = 8.
    assert calls_until_it_waits(lambda: buffer.sample(4)) == 4  # And now 8 − 16.
    buffer.save(tmp_path / "replay.npz")
    buffer = {
        "none": buffer,
        "file": ReplayBuffer.load(tmp_path / "replay.npz"),
        "copy": copy.deepcopy(buffer),
        "pickle": pickle.loads(pickle.dumps(buffer)),
    }[carry_over]
    with pytest.raises(TimeoutError, match="8 samples ahead"):
        buffer.sample_sequences(1, 2)
    assert calls_until_it_waits(lambda: buffer.add_batch([0], [0], [0], [0], [0])) == 8
    assert buffer.keys().max() == 16  # A call that timed out stored nothing.


def test_the_two_sides_never_both_wait(pool):
    buffer = ReplayBuffer(50, rate_limit=RateLimit(10, samples_per_insert=4, timeout=60))
    actor = pool.submit(lambda: [add(buffer) for _ in range(10 + 800)])
    for batches in range(100):
        assert buffer.sample(32).keys.max() <= 10 + 8 * (batches + 1)
    assert actor.result()[-1] == 809


def test_closing_wakes_both_sides_and_keeps_the_data(pool, tmp_path):
    empty, full = (ReplayBuffer(4, rate_limit=RateLimit(1, 1, timeout=60)) for _ in range(2))
    add(full), add(full)
    waiting = pool.submit(empty.sample, 1), pool.submit(add, full)
    assert not concurrent.futures.wait(waiting, timeout=0.05).done
    empty.close(), full.close()
    assert [type(call.exception(timeout=30)) for call in waiting] == [BufferClosedError] * 2
    full.save(tmp_path / "replay.npz")
    assert ReplayBuffer.load(tmp_path / "replay.npz").sample(1).keys[0] in full.get([0, 1]).keys


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RateLimit(0), "min_size must be an integer"),
        (lambda: RateLimit(1, 0), "samples_per_insert must be above 0"),
        (lambda: RateLimit(error_buffer=np.nan), "error_buffer must be a finite number"),
        (lambda: RateLimit(timeout=-1), "timeout must be a finite number"),
        (lambda: ReplayBuffer(4, rate_limit=RateLimit(5)), "at most the capacity, 4"),
    ],
)
def test_bad_limits(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def add_in_turns(buffer, moves, batched=False):
    """Two threads take turns to add the `(from, to, terminated)` of `moves`."""
    with (
        concurrent.futures.ThreadPoolExecutor(1) as first,
        concurrent.futures.ThreadPoolExecutor(1) as second,
    ):
        for thread, (start, end, ends) in zip(itertools.cycle([first, second]), moves):
            step = observation(start), 0, 2 * start, observation(end), ends
            if batched:
                step = tf.nest.map_structure(lambda x: np.array([x]), step)
            thread.submit(buffer.add_batch if batched else buffer.add, *step).result()
    return buffer


@pytest.mark.parametrize("batched", [False, True])
def test_no_window_joins_actors_that_share_an_env(batched):
    moves = [(0, 1, False), (50, 51, False), (1, 2, False), (51, 52, False)]
    buffer = add_in_turns(ReplayBuffer(4), moves, batched)
    with pytest.warns(RuntimeWarning, match="each actor its own env="):
        batch = buffer.get(buffer.keys(), n_step=3, discount=0.5)
    assert batch.reward.tolist() == [0, 100, 2, 102]
    assert batch.discount.tolist() == [0.5] * 4


@pytest.mark.filterwarnings("error")
def test_threads_may_hand_an_environment_on():
    moves = [(0, 1, False), (1, 2, True), (50, 51, False), (51, 52, False)]
    batch = add_in_turns(ReplayBuffer(4), moves).get(range(4), n_step=2, discount=1)
    assert batch.reward.tolist() == [2, 2, 202, 102]
