"""Replay files: a loaded buffer goes on as the saved one would, and old files stay readable."""

from pathlib import Path

import numpy as np
import pytest

from rlops import replay
from rlops._core import storage
from tests.replay.histories import play

FIXTURES = Path(__file__).parents[1] / "fixtures"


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


def test_damaged_newer_and_other_files(tmp_path):
    path, good = tmp_path / "replay.npz", FIXTURES / "replay_buffer_v1.npz"
    path.write_bytes(good.read_bytes()[:-40])
    with pytest.raises(replay.DamagedFileError, match=r"replay\.npz is damaged, cut short"):
        replay.ReplayBuffer.load(path)

    arrays, metadata = replay.ReplayBuffer.load(good).state()
    storage.save_arrays(path, arrays, kind="replay buffer", version=2, metadata=metadata)
    with pytest.raises(replay.NewerFormatError, match="Upgrade rlops"):
        replay.ReplayBuffer.load(path)

    del arrays["columns/reward"]
    storage.save_arrays(path, arrays, kind="replay buffer", version=1, metadata=metadata)
    with pytest.raises(replay.DamagedFileError, match=r"do not make a replay buffer.*reward"):
        replay.ReplayBuffer.load(path)

    with pytest.raises(replay.StorageError, match="not an rlops Q-value buffer"):
        replay.QValueBuffer.load(good)
