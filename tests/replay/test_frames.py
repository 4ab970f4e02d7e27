"""What sharing observations and frames saves. `test_properties.py` shows that it loses nothing."""

import itertools

import gymnasium
import numpy as np
import pytest

from rlops.replay import ReplayBuffer


class Noise(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def steps_of(env, view=np.asarray):
    while True:
        observation, truncated = env.reset()[0], False
        while not truncated:
            following, reward, terminated, truncated, _ = env.step(0)
            yield view(observation), 0, reward, view(following), terminated, truncated
            observation = following


@pytest.mark.deep
@pytest.mark.parametrize("padding", ["reset", "zero"])
@pytest.mark.parametrize("axis", [0, -1])
def test_an_atari_step_takes_under_8_kb_however_often_the_ring_wraps(tmp_path, padding, axis):
    env = gymnasium.wrappers.TimeLimit(Noise(), 50)
    env = gymnasium.wrappers.FrameStackObservation(env, 4, padding_type=padding)
    buffer = ReplayBuffer(200, frame_stack=4, frame_axis=axis)
    for step in itertools.islice(steps_of(env, lambda x: np.moveaxis(x, 0, axis)), 650):
        key = buffer.add(*step)
    buffer.save(tmp_path / "replay.npz")
    assert 200 * 84 * 84 < (tmp_path / "replay.npz").stat().st_size < 200 * 8000
    assert buffer.nbytes < 200 * 8000
    np.testing.assert_array_equal(buffer.get([key]).observation[0], step[0], strict=True)


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_an_observation_is_stored_once(num_envs):
    buffer = ReplayBuffer(100 * num_envs, num_envs=num_envs)
    states, zeros = np.random.default_rng(0).normal(size=(301, num_envs, 100)), np.zeros(num_envs)
    states[:, :, 0] = np.nan
    for state, following in itertools.pairwise(states):
        buffer.add_batch(state, zeros, zeros, following, zeros)
    assert buffer.nbytes < 1.1 * 800 * len(buffer)


@pytest.mark.parametrize("num_envs", [1, 16])
def test_steps_that_never_follow_on_cost_no_more_than_two_observations(num_envs):
    buffer, rng = ReplayBuffer(40 * num_envs, num_envs=num_envs), np.random.default_rng(0)
    for _ in range(130):
        state, following = rng.normal(size=(2, num_envs, 100))
        buffer.add_batch(state, state[:, 0], state[:, 0], following, np.zeros(num_envs))
    assert sum(array.nbytes for array in buffer.state()[0].values()) < 2.15 * 800 * len(buffer)


def test_a_next_observation_of_another_type_keeps_it():
    buffer = ReplayBuffer(4)
    buffer.add(np.zeros(9, int), 0, 0, np.full(9, 0.5), False)
    assert buffer.get([0]).next_observation.tolist() == [[0.5] * 9]


@pytest.mark.parametrize(
    ("options", "following", "message"),
    [
        (
            dict(frame_stack=4),
            "u1",
            r"multiple of 4 along frame_axis=0; observation is \[9, 9, 4\]",
        ),
        (dict(frame_stack=4, frame_axis=3), "u1", "along frame_axis=3"),
        (dict(frame_stack=4, frame_axis=-1), "f4", "next_observation must have the type"),
        (dict(frame_stack=0), "u1", "frame_stack must be an integer"),
        (dict(frame_stack=4, frame_axis="last"), "u1", "frame_axis must be a whole number"),
    ],
)
def test_bad_stacks(options, following, message):
    stack = np.zeros((9, 9, 4), np.uint8)
    with pytest.raises(ValueError, match=message):
        ReplayBuffer(4, **options).add(stack, 0, 0, stack.astype(following), False)


@pytest.mark.parametrize("depth", [1, 3, 4])
@pytest.mark.parametrize("frame", [(1, 1100), (37, 1), (70, 1), (37, 3), (5, 7)])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_large_batches_of_every_layout(backend, depth, frame, dtype):
    rng, buffer = np.random.default_rng(0), ReplayBuffer(9, frame_stack=depth, frame_axis=1)
    frames = rng.integers(256, size=(20, *frame)).astype(dtype)
    stacks = np.array([np.concatenate(frames[t : t + depth], axis=1) for t in range(13)])
    for t in range(12):
        start = t - (t == 7)  # This one does not follow on.
        buffer.add(
            stacks[start], np.zeros((2, 0)), 0, stacks[t + 1], False, extras={"x": stacks[t]}
        )
        batch = buffer.sample(1 if t < 11 else 131)
    keys = batch.keys
    np.testing.assert_array_equal(batch.observation, stacks[keys - (keys == 7)], strict=True)
    np.testing.assert_array_equal(batch.next_observation, stacks[keys + 1], strict=True)
    np.testing.assert_array_equal(batch.extras["x"], stacks[keys], strict=True)
    assert batch.action.shape == (131, 2, 0)
    assert buffer.get([]).observation.shape == (0, *stacks.shape[1:])


@pytest.mark.parametrize("batched", [False, True])
def test_a_frame_axis_that_fits_by_chance_is_refused(batched):
    def add(observation, following, **options):
        buffer, step = ReplayBuffer(4, frame_stack=4, **options), (observation, 0, 0, following, 0)
        buffer.add_batch(*([x] for x in step)) if batched else buffer.add(*step)

    frames = np.random.default_rng(0).integers(256, size=(84, 84, 8), dtype=np.uint8)
    with pytest.raises(ValueError, match=r"not along frame_axis=0.*Pass frame_axis=2"):
        add(frames[..., :4], frames[..., 1:5])
    add(frames[..., :4], frames[..., 1:5], frame_axis=-1)
    add(frames[..., :4], frames[..., 4:])
    add(0 * frames[..., :4], 0 * frames[..., :4])
