"""The four built-in environments beside Gymnasium's own."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env

from rlops import envs

# Wide enough to reach every wall, clip and termination.
REACH = {
    envs.CartPole: [2.6, 3, 0.25, 3],
    envs.Acrobot: [np.pi, np.pi, 4 * np.pi, 9 * np.pi],
    envs.MountainCar: [1.2, 0.07],
    envs.Pendulum: [20, 8],
}
each_kind = pytest.mark.parametrize("kind", REACH)


def gymnasiums_steps(kind, states, actions):
    theirs, rows = gym.make(kind.original).unwrapped, []
    for state, action in zip(states, actions, strict=True):
        theirs.reset(seed=0)
        theirs.state = state.astype(float)
        rows.append(theirs.step(action)[:3])
    return [np.array(column) for column in zip(*rows, strict=True)]


@each_kind
@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_step_is_gymnasiums(kind, jit_compile):
    env, rng = kind(), np.random.default_rng(0)
    states = np.float32(rng.uniform(-1, 1, (1000, len(REACH[kind]))) * REACH[kind])
    if kind is envs.Pendulum:
        actions = np.float32(rng.uniform(-3, 3, (1000, 1)))
    else:
        actions = rng.integers(env.action_space.n, size=1000)
    observation, reward, terminated = gymnasiums_steps(kind, states, actions)
    assert kind is envs.Pendulum or 0 < terminated.mean() < 1

    step = tf.function(lambda *x: env.step(*x, 0)[1:], jit_compile=jit_compile)
    exact = step(tf.constant(states, tf.float64), actions)
    np.testing.assert_allclose(exact[0], observation, 2e-7, 2e-7)  # Gymnasium rounds to float32.
    ours = step(states, actions)
    # One step of Acrobot at top speed magnifies a rounding error hundreds of times.
    np.testing.assert_allclose(ours[0], observation, 0, 5e-3 if kind is envs.Acrobot else 3e-6)
    assert np.median(np.abs(ours[0] - observation)) < 1e-6
    np.testing.assert_allclose(ours[1], reward, 1e-6, 1e-5)
    np.testing.assert_array_equal(ours[2], terminated)


@each_kind
def test_spaces_limits_and_first_states_are_gymnasiums(kind):
    ours, theirs = gym.make(f"rlops/{kind.original}"), gym.make(kind.original)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    for name in "max_episode_steps", "reward_threshold":
        assert getattr(ours.spec, name) == getattr(theirs.spec, name)
    first = envs.start(kind(), 2000, 0).observation
    expected = [theirs.reset(seed=seed)[0] for seed in range(2000)]
    for quantiles in zip(
        *(np.quantile(x, [0, 0.25, 0.75, 1], 0).T for x in (first, expected)), strict=True
    ):
        np.testing.assert_allclose(*quantiles, atol=0.06 * np.ptp(quantiles[1]))
    envs.check(kind())


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_an_id_is_a_gymnasium_environment_that_draws_and_takes_another_limit(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gym.make("rlops/CartPole-v1").unwrapped, skip_render_check=True)
    env = gym.make("rlops/MountainCar-v0", max_episode_steps=250, render_mode="rgb_array")
    theirs = gym.make("MountainCar-v0", render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    results = [env.step(1) for _ in range(250)]
    assert [x[3] for x in results] == [False] * 249 + [True]
    theirs.state = results[-1][0]
    np.testing.assert_array_equal(env.render(), theirs.render())
    for action in 3, 0.5, [1]:
        with pytest.raises(ValueError, match=r"is not in Discrete\(3\)"):
            env.unwrapped.step(action)


def test_a_bad_action_raises_or_under_xla_gives_nan():
    def step(action):
        return envs.CartPole().step(tf.zeros([2, 4]), action, 0)[1]

    with pytest.raises(tf.errors.InvalidArgumentError, match="action"):
        step(tf.constant([0, 2]))
    compiled = tf.function(step, jit_compile=True)(tf.constant([0, 2]))
    assert np.isnan(compiled).any(1).tolist() == [False, True]
