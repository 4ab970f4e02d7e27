"""Networks suit the bounds and layout of their spaces, and exports answer in the raw one."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops.agents import Run, RunError, train
from rlops.agents.networks.scaling import ActionScaling, ObservationScaling
from rlops.agents.settings import Settings
from rlops.agents.training.config import agent_class, new_config
from tests.agents.fakes import scripted

VECTOR = spaces.Box(-1, 1, (3,))
SEED = tf.constant([0, 1])


def new_agent(name, observations, actions):
    kind = agent_class(name)
    return kind(observations, actions, kind.settings_class(width=8), np.random.default_rng(0))


@pytest.mark.parametrize("name", ["ppo", "impala"])
@pytest.mark.parametrize(("low", "high"), [(20, 24), (-0.001, 0.001), (0, 5000), (-1, 1)])
def test_a_gaussian_starts_out_spread_over_the_box(name, low, high):
    agent = new_agent(name, VECTOR, spaces.Box(low, high, (2,)))
    observations = np.zeros((2000, 3), np.float32)
    action, log_prob = agent.explore(observations, SEED)
    unit = (action.numpy() - (high + low) / 2) / ((high - low) / 2)
    # A standard normal is within ±1 for 68% of its draws.
    assert np.mean(abs(unit) < 1) == pytest.approx(0.683, abs=0.03)
    np.testing.assert_allclose(log_prob, -(unit**2).sum(1) / 2 - np.log(2 * np.pi), atol=0.1)
    np.testing.assert_allclose(agent.actor.assess(observations, action)[0], log_prob, atol=1e-5)
    greedy = agent.policy.act(observations[0]).action
    np.testing.assert_allclose(greedy, (high + low) / 2, atol=0.01 * (high - low))


@pytest.mark.parametrize(
    ("low", "high", "centre", "scale"),
    [
        (-2, 2, 0, 2),
        (-400, 400, 0, 400),
        (3, 3, 3, 1),
        (-np.inf, np.inf, 0, 1),
        (-1e30, 1e30, 0, 1),
        (20, np.inf, 21, 1),
        (-np.inf, 0, -1, 1),
    ],
)
def test_each_entry_of_a_box_has_its_own_scale(low, high, centre, scale):
    space = spaces.Box(np.float32([low, 0]), np.float32([high, 0.5]))
    scaling, actions = ActionScaling(space, Settings()), [[centre, 0.25], [centre + scale, 0.5]]
    np.testing.assert_array_equal(scaling.from_unit(tf.constant([[0.0, 0], [1, 1]])), actions)
    np.testing.assert_array_equal(scaling.to_unit(np.array(actions)), [[0, 0], [1, 1]])


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac"])
def test_a_critic_sees_a_narrow_offset_box_as_it_would_a_unit_one(name):
    unit = new_agent(name, VECTOR, spaces.Box(-1, 1, (1,)))
    narrow = new_agent(name, VECTOR, spaces.Box(2 - 2**-10, 2 + 2**-10, (1,)))
    states, actions = np.zeros((3, 3)), np.array([[-1], [0], [1]])
    expected = unit.policy.q(states, actions).numpy()
    assert np.ptp(expected) > 1e-3
    np.testing.assert_allclose(narrow.policy.q(states, 2 + 2**-10 * actions), expected, 1e-5)


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac"])
@pytest.mark.parametrize("bound", [1e30, np.finfo(np.float32).max])
def test_huge_bounds_are_refused_by_name(tmp_path, name, bound):
    env = scripted(actions=spaces.Box(-bound, bound, (2,)))
    with pytest.raises(RunError, match=r"within ±1e\+09.* has Box\(-.*e\+3.*fit: ppo, impala"):
        train(tmp_path, agent=name, env=env)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "ppo"])
def test_a_saturated_action_is_still_in_the_box(name, dtype):
    space = spaces.Box(-0.3, 0.9, (4,), dtype)
    agent = new_agent(name, VECTOR, space)
    for variable in agent.actor.variables:
        variable.assign(variable * 1e4)
    actions = agent.policy.act(np.random.default_rng(0).normal(0, 1e6, (20, 3))).action.numpy()
    np.testing.assert_allclose([actions.min(), actions.max()], [-0.3, 0.9], 1e-6)
    assert all(map(space.contains, actions))


@pytest.mark.deep
@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("c51", spaces.Discrete(2, start=-4)),
        ("sac", spaces.Box(-1, 2, (3, 2))),
        ("ddpg", spaces.Box(-0.3, 0.9, (2,), np.float64)),
        ("ppo", spaces.Box(20, 24, (), np.float16)),
    ],
)
def test_env_action_is_what_the_raw_environment_takes(tmp_path, name, space):
    env = scripted(actions=space)
    run = Run(
        new_config(
            {"agent": name, "env": env, "settings": {"width": 4, "normalize_observations": False}}
        )
    )
    run.policy.export(tmp_path)
    loaded, wrapped = tf.saved_model.load(tmp_path), run.make_env()
    observations = np.float32(np.random.default_rng(0).normal(0, 1e9, (8, 6)))
    wrapped.reset()
    for observation, raw in zip(observations, loaded.env_action(observations).numpy(), strict=True):
        assert gym.make(env).action_space.contains(np.asarray(raw))
        np.testing.assert_array_equal(loaded.env_action(observation), raw, strict=True)
        action = loaded.act(observation).action.numpy()
        wrapped.step(action)
        np.testing.assert_allclose(wrapped.unwrapped.received[-1], raw, rtol=1e-3)


def test_bytes_are_scaled_by_their_bounds():
    space = spaces.Box(np.uint8([0, 0, 10, 7]), np.uint8([1, 255, 20, 7]), dtype=np.uint8)
    scaled = ObservationScaling(space, Settings())(np.uint8([[1, 51, 15, 7], [0, 255, 10, 7]]))
    np.testing.assert_allclose(scaled, [[1, 0.2, 0.5, 0], [0, 1, 0, 0]], 1e-6)


@pytest.mark.parametrize("name", ["qrdqn", "ppo", "sac"])
def test_flags_as_bytes_act_as_flags_as_floats(name):
    actions = VECTOR if name == "sac" else spaces.Discrete(2)
    flags = np.uint8([1, 0, 1, 1, 0, 0])
    as_bytes, as_floats = (
        new_agent(name, spaces.Box(0, 1, (6,), dtype), actions).policy.act(flags)[1]
        for dtype in (np.uint8, np.float32)
    )
    np.testing.assert_array_equal(as_bytes, as_floats)


@pytest.mark.parametrize(
    ("shape", "to_channels_last"),
    [
        ((4, 84, 84), lambda x: x.transpose(1, 2, 0)),
        ((40, 64, 48), lambda x: x.transpose(1, 2, 0)),
        ((36, 40), lambda x: x[..., None]),
        ((2, 36, 40, 3), lambda x: np.concatenate(list(x), axis=-1)),
    ],
)
def test_frames_in_any_layout_get_the_same_convolutions(shape, to_channels_last):
    frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    values = []
    for layout in frames, to_channels_last(frames):
        space = spaces.Box(0, 255, layout.shape, np.uint8)
        agent = new_agent("c51", space, spaces.Discrete(2))
        assert sum(len(variable.shape) == 4 for variable in agent.network.variables) == 3
        values.append(agent.network(layout[None]))
    np.testing.assert_allclose(*values, atol=1e-6)


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (50, 40)), spaces.Box(0, 9, (4, 4, 10), "u1")])
def test_a_table_of_floats_or_a_small_grid_is_no_image(space):
    assert not ObservationScaling(space, Settings()).image_side
