"""Replay files: a loaded buffer goes on as the saved one would, and old files stay readable."""

import itertools
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rlops import replay
from rlops._core import storage
from tests.replay.histories import allow_jumps, play

FIXTURES = Path(__file__).parents[1] / "fixtures"


@allow_jumps
@pytest.mark.parametrize("exponent", [0, 0.6])
@pytest.mark.parametrize("steps", [0, 3, 40])
def test_a_loaded_buffer_goes_on_identically(tmp_path, exponent, steps):
    saved = replay.ReplayBuffer(24, num_envs=3, priority_exponent=exponent, seed=0)
    play(saved, steps)
    if steps:
        saved.update_priorities(saved.sample(5).keys, [9, 1, 0, 2, 3])
    saved.save(tmp_path / "replay.npz")
    copies = replay.ReplayBuffer.load(tmp_path / "replay.npz"), saved.from_state(*saved.state())
    batches = []
    for buffer in saved, *copies:
        play(buffer, 2, seed=1, start=steps)
        batches.append(buffer.sample(50, n_step=3))
    np.testing.assert_equal(batches[1], batches[0])
    np.testing.assert_equal(batches[2], batches[0])


def test_format_1_of_the_replay_buffer():
    """Steps 0 to 5 in a ring of 4: frame t, reward t, step 3 terminated, priorities 1 to 4."""
    buffer = replay.ReplayBuffer.load(FIXTURES / "replay_buffer_v1.npz")
    batch = buffer.get(buffer.keys(), n_step=2, discount=0.5)
    np.testing.assert_array_equal(batch.observation[:, 0], np.uint8([2, 3, 4, 5]), strict=True)
    assert batch.reward.tolist() == [3.5, 3, 6.5, 5]
    assert batch.discount.tolist() == [0, 0, 0.25, 0.5]
    np.testing.assert_allclose(np.bincount(buffer.sample(100).keys)[2:], [10, 20, 30, 40], atol=1)


def test_format_1_of_the_q_value_buffer():
    """Q-values [1, 2] twice, action 0, rewards 0 and 8, then termination; swept at γ = 0.5."""
    buffer = replay.QValueBuffer.load(FIXTURES / "q_value_buffer_v1.npz")
    assert buffer.q_values.tolist() == [[4, 2], [8, 2]]
    assert buffer.old_q_values.tolist() == [[1, 2], [1, 2]]
    assert buffer.estimation_errors.tolist() == [3, 7]
    buffer.add([2.0], 1, 0, [3.0], True, q_values=[0, 0])
    assert len(buffer) == 3


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    stacks(3).save("~/x.npz")
    assert (tmp_path / "x.npz").is_file()
    assert len(replay.ReplayBuffer.load("~/x.npz")) == 3


def test_damaged_newer_and_other_files(tmp_path):
    path, good = tmp_path / "replay.npz", FIXTURES / "replay_buffer_v1.npz"
    path.write_bytes(good.read_bytes()[:-40])
    with pytest.raises(replay.DamagedFileError, match=r"replay\.npz is damaged, cut short"):
        replay.ReplayBuffer.load(path)

    arrays, metadata = replay.ReplayBuffer.load(good).state()
    storage.save_arrays(path, arrays, kind="replay buffer", version=4, metadata=metadata)
    with pytest.raises(replay.NewerFormatError, match="Upgrade rlops"):
        replay.ReplayBuffer.load(path)

    del arrays["columns/reward"]
    storage.save_arrays(path, arrays, kind="replay buffer", version=1, metadata=metadata)
    with pytest.raises(replay.DamagedFileError, match=r"do not make a replay buffer.*reward"):
        replay.ReplayBuffer.load(path)

    with pytest.raises(replay.StorageError, match="not an rlops Q-value buffer"):
        replay.QValueBuffer.load(good)


def test_a_newer_state_is_refused_in_a_file_of_the_users_own():
    arrays, metadata = replay.ReplayBuffer(4).state()
    with pytest.raises(replay.NewerFormatError, match="format 4"):
        replay.ReplayBuffer.from_state(arrays, metadata | {"version": 4})


def stacks(count, capacity=6, size=9, **options):
    """Step t goes from the frames t and t + 1 to the frames t + 1 and t + 2."""
    buffer = replay.ReplayBuffer(capacity, priority_exponent=1, seed=0, **options)
    states = (np.float32([t, t + 1])[:, None] * np.ones(size, "f4") for t in range(count + 1))
    for t, (state, following) in enumerate(itertools.pairwise(states)):
        buffer.add({"x": state}, 0, t, {"x": following}, False)
    return buffer


def test_format_2():
    """`stacks(7, frame_stack=2)`, as the first release of this format saved it."""
    buffer = replay.ReplayBuffer.load(FIXTURES / "replay_buffer_v2.npz")
    batch = buffer.get(buffer.keys(), n_step=2, discount=1)
    assert batch.observation["x"][:, :, 8].tolist() == [[t, t + 1] for t in range(1, 7)]
    assert batch.next_observation["x"][:, 0, 0].tolist() == [3, 4, 5, 6, 7, 7]
    assert batch.reward.tolist() == [3, 5, 7, 9, 11, 6]


def test_format_3_of_the_replay_buffer():
    """`stacks(4, frame_stack=2)`, and after a cut the steps 10 and 11. Priorities 1 to 6."""
    buffer = replay.ReplayBuffer.load(FIXTURES / "replay_buffer_v3.npz")
    with pytest.warns(RuntimeWarning, match="Some steps do not begin"):
        batch = buffer.get(buffer.keys(), n_step=2, discount=1)
    assert batch.observation["x"][:, :, 8].tolist() == [[t, t + 1] for t in (0, 1, 2, 3, 10, 11)]
    assert batch.next_observation["x"][:, 0, 0].tolist() == [2, 3, 4, 4, 12, 12]
    assert batch.reward.tolist() == [0 + 1, 1 + 2, 2 + 3, 3, 10 + 11, 11]
    np.testing.assert_allclose(np.bincount(buffer.sample(210).keys), range(10, 70, 10), atol=1)


def test_format_3_of_the_q_value_buffer():
    """Q-values [1, 2] and action 0 throughout. Reward 5, a cut, then 0 and 8 and termination."""
    buffer = replay.QValueBuffer.load(FIXTURES / "q_value_buffer_v3.npz")
    with pytest.warns(RuntimeWarning, match="Some steps do not begin"):
        buffer.update_all_q_values(discount=0.5)
    assert buffer.q_values.tolist() == [[1, 2], [0 + 0.5 * 8, 2], [8, 2]]


def test_format_3_of_the_hindsight_buffer():
    """Steps reach 1 and 2, and after a cut 11 and 14. Each gets its episode's final goal."""
    buffer = replay.HindsightReplayBuffer.load(
        FIXTURES / "hindsight_buffer_v3.npz", lambda achieved, goal, _: (achieved - goal)[:, 0]
    )
    with pytest.warns(RuntimeWarning, match="Some steps do not begin"):
        batch = buffer.sample(4, replace=False)
    assert batch.reward[batch.keys.argsort()].tolist() == [1 - 2, 0, 11 - 14, 0]


def test_format_1_of_the_tensor_buffer():
    """Steps 0 to 3, a cut, and step 10, in a ring of 4. Step t has t in every field."""
    observation = {"count": tf.TensorSpec([], tf.int32), "image": tf.TensorSpec([9, 9], tf.uint8)}
    buffer = replay.TensorReplayBuffer(
        observation, tf.TensorSpec([]), 4, priority_exponent=1, extras_spec={"x": tf.TensorSpec([])}
    )
    with np.load(FIXTURES / "tensor_buffer_v1.npz") as state:
        buffer.load_state(state)
    batch, steps = buffer.get([1, 2, 3, 4], n_step=2, discount=1), [1, 2, 3, 10]
    for field in batch.observation["count"], batch.action, batch.extras["x"]:
        np.testing.assert_array_equal(field, steps)
    np.testing.assert_array_equal(batch.next_observation["image"][:, 8, 8], [3, 4, 4, 11])
    np.testing.assert_array_equal(batch.reward, [1 + 2, 2 + 3, 3, 10])
    drawn = buffer.sample(200)  # Its priority is t too.
    np.testing.assert_allclose(drawn.weights, 1 / drawn.action, 1e-5)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("frames/observation['x']/links", lambda links: links + 50),
        ("frames/observation['x']/links", lambda links: links - 50),
        ("frames/observation['x']/ring", lambda ring: ring[:, :, :4]),
        ("columns/terminated", lambda flags: flags + 0.5),
        ("cuts", lambda cuts: cuts[1:]),
        ("shares", lambda shares: shares * np.nan),
        ("written", lambda written: -written),
    ],
)
def test_arrays_that_contradict_each_other_are_refused(tmp_path, name, change):
    arrays, metadata = stacks(7, frame_stack=2).state()
    arrays[name] = change(arrays[name])
    storage.save_arrays(tmp_path / "x", arrays, kind="replay buffer", version=2, metadata=metadata)
    with pytest.raises(replay.DamagedFileError, match="do not make a replay buffer"):
        replay.ReplayBuffer.load(tmp_path / "x")


def test_a_header_that_declares_3e12_rewards_allocates_nothing(tmp_path):
    with (
        zipfile.ZipFile(FIXTURES / "replay_buffer_v1.npz") as good,
        zipfile.ZipFile(tmp_path / "replay.npz", "w") as bad,
    ):
        for name in good.namelist():
            huge = good.read(name).replace(b"(4,), }" + 12 * b" ", b"(3000000000000,), }")
            bad.writestr(name, huge if name == "columns/reward.npy" else good.read(name))
    with pytest.raises(replay.DamagedFileError, match=r"reward declares the shape \[3000000000000"):
        replay.ReplayBuffer.load(tmp_path / "replay.npz")


def test_a_capacity_beyond_any_memory_is_refused(tmp_path):
    arrays, metadata = stacks(3).state()
    metadata["options"]["capacity"] = 3 * 10**15
    storage.save_arrays(tmp_path / "x", arrays, kind="replay buffer", version=2, metadata=metadata)
    with pytest.raises(replay.DamagedFileError, match="more memory than this machine has"):
        replay.ReplayBuffer.load(tmp_path / "x")


@pytest.mark.parametrize("layout", ["frames", "observations", "format 1"])
def test_loading_a_nearly_full_buffer_holds_its_rows_once(tmp_path, layout):
    saved = stacks(190, 200, size=20_000, frame_stack=2 if layout == "frames" else None)
    saved.save(path := tmp_path / "replay.npz")
    if layout == "format 1":
        arrays, metadata = saved.state()
        rows = saved.get(saved.keys())
        arrays = {name: x for name, x in arrays.items() if not name.startswith("frames/")}
        arrays["columns/observation"] = rows.observation["x"]
        arrays["columns/next_observation"] = rows.next_observation["x"]
        metadata = {name: metadata[name] for name in ("options", "rng")}
        storage.save_arrays(path, arrays, kind="replay buffer", version=1, metadata=metadata)
    tracemalloc.start()
    try:
        loaded = replay.ReplayBuffer.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(loaded) == 190
    assert loaded.nbytes < peak < 1.3 * loaded.nbytes
