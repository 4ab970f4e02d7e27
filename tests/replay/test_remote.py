"""A buffer behind a Ray actor answers as a local one does."""

import threading

import numpy as np
import pytest
import tensorflow as tf

from rlops.replay import BufferClosedError, RateLimit, RemoteReplayBuffer, ReplayBuffer

ray = pytest.importorskip("ray", reason="Ray needs Python 3.11, and has no wheel for Intel Macs")


@pytest.fixture(scope="module", autouse=True)
def ends_its_ray():
    yield
    ray.shutdown()


def write(buffer, env, count):
    observation = np.array([env, 0.0])
    with buffer.writer(env, batch_size=8) as writer:
        for t in range(count):
            writer.add(
                {"x": observation}, t, 1.0, {"x": np.add(observation, [0, 1])}, False, priority=t
            )
            observation[1] += 1  # In place, as some environments do.


def test_it_answers_as_a_local_buffer(tmp_path):
    local = ReplayBuffer(100, num_envs=2, priority_exponent=0.5, seed=0)
    remote = RemoteReplayBuffer(local)
    for env, count in (1, 11), (0, 3), (0, 3):
        write(remote, env, count)
        local.end_episodes(env=env)
        for t in range(count):
            local.add(
                {"x": [env, t + 0.0]}, t, 1.0, {"x": [env, t + 1.0]}, False, env=env, priority=t
            )
    assert remote.get(remote.keys()).truncated.nonzero()[0].tolist() == [2]

    answers = []
    for buffer in local, remote:
        learn = tf.function(
            lambda batch, buffer=buffer: buffer.update_priorities(batch.keys, batch.reward)
        )
        for batch in buffer.as_dataset(4, n_step=2, prefetch=0).take(2):
            learn(batch)
        answers.append([len(buffer), buffer.sample(16, n_step=3), buffer.sample_sequences(2, 3)])
    np.testing.assert_equal(*answers)
    assert answers[1][1].reward.flags.writeable
    remote.save(tmp_path / "replay.npz")
    np.testing.assert_equal(ReplayBuffer.load(tmp_path / "replay.npz").sample(8), local.sample(8))
    with pytest.raises(ValueError, match=r"^batch_size must"):
        remote.sample(0)
    with pytest.raises(ValueError, match="writer: env must be from 0 to 1; got None"):
        remote.writer()
    with pytest.raises(RuntimeError, match=r"inside a tf\.function"):
        tf.function(lambda: remote.sample(1))()


@pytest.mark.deep
def test_a_rate_limit_holds_a_writer_and_closing_frees_it():
    limit = RateLimit(min_size=4, samples_per_insert=2, error_buffer=4)
    buffer, errors = RemoteReplayBuffer(ReplayBuffer(1000, rate_limit=limit)), []

    def act():
        with pytest.raises(BufferClosedError) as error:
            write(buffer, 0, 1000)
        errors.append(error)

    (thread := threading.Thread(target=act)).start()
    batches = iter(buffer.as_dataset(4, prefetch=0))
    for _ in range(10):
        next(batches)
    buffer.close()
    thread.join()
    assert errors and not list(batches)
    assert 4 + (36 - 4) / 2 <= len(buffer) <= 4 + (40 + 4) / 2 + 1


@pytest.mark.deep
def test_a_writer_keeps_its_steps_through_a_timeout_and_yields_to_a_newer_one():
    limit = RateLimit(samples_per_insert=1, timeout=0)
    buffer = RemoteReplayBuffer(ReplayBuffer(9, rate_limit=limit))
    writer = buffer.writer()
    for t in range(4):
        writer.add([t], 0, 1.0, [t + 1], False)
    with pytest.raises(TimeoutError):
        writer.flush()
    buffer.sample(99)
    writer.flush()
    assert buffer.get(buffer.keys()).observation[:, 0].tolist() == [0, 1, 2, 3]
    writer.add([4], 0, 1.0, [5], False)
    buffer.writer()
    with pytest.raises(RuntimeError, match="newer writer"):
        writer.flush()


@pytest.mark.slow
def test_many_processes_write_at_once():
    buffer = RemoteReplayBuffer(ReplayBuffer(1000, num_envs=2))
    ray.get([ray.remote(write).remote(buffer, env, 100) for env in range(2)])
    stored = buffer.get(buffer.keys()).observation["x"]
    assert stored.tolist() == [[env, t] for env in range(2) for t in range(100)]
