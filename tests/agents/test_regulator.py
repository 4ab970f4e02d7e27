"""The regulator's dynamics, and its closed forms against value iteration."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlops.agents import Regulator

STATES = np.linspace(-2.5, 2.5, 501)


def value_iteration(clip, discount):
    """Q on `STATES`, for every action that lands on the grid or on its continuation."""
    landings = np.concatenate([[-12.5, -4, -2.500001], STATES, [2.500001, 4, 12.5]])
    actions = landings - STATES[:, None]
    rewards = np.where(np.abs(actions) <= 10, -(STATES[:, None] ** 2) - 0.1 * actions**2, -np.inf)
    values = np.zeros_like(STATES)
    for _ in range(1000):
        q = rewards + discount * np.pad(values, 3, "edge" if clip else "constant")
        if np.abs(q.max(axis=1) - values).max() < 1e-12:
            return actions, q
        values = q.max(axis=1)
    raise AssertionError("Value iteration did not converge.")


@pytest.mark.parametrize("discount", [0.0, 0.5, 0.99])
@pytest.mark.parametrize("clip", [True, False])
def test_the_closed_forms_agree_with_value_iteration(clip, discount):
    env, (actions, q) = Regulator(clip=clip), value_iteration(clip, discount)
    np.testing.assert_allclose(env.optimal_value(STATES, discount=discount), q.max(1), atol=2e-4)
    best = actions[np.arange(len(STATES)), q.argmax(axis=1)]
    np.testing.assert_allclose(env.optimal_action(STATES, discount=discount), best, atol=0.011)
    # On the bounds themselves, rounding decides whether a step leaves.
    usable = np.isfinite(q) & (np.abs(np.abs(STATES[:, None] + actions) - 2.5) > 1e-9)
    exact = env.optimal_q(STATES[:, None], actions, discount=discount)
    np.testing.assert_allclose(exact[usable], q[usable], atol=2e-4)


def test_the_stated_values():
    stay, leave = -1.09153 * STATES**2, -(STATES**2) - 0.1 * (2.5 - np.abs(STATES)) ** 2
    for clip, expected in (True, stay), (False, np.maximum(stay, leave)):
        np.testing.assert_allclose(value_iteration(clip, 0.99)[1].max(1), expected, atol=2e-4)
    landings = np.array([1.27, 1.29]) + Regulator().optimal_action([1.27, 1.29])
    assert (np.abs(landings) > 2.5).tolist() == [False, True]


@pytest.mark.parametrize("name", ["rlops/Regulator-v0", "rlops/RegulatorClipped-v0"])
@pytest.mark.parametrize("start", [-2.0, 0.7])
def test_the_optimal_action_earns_the_optimal_value(name, start):
    env = gymnasium.make(name)
    observation, _ = env.reset(options={"state": start})
    rewards, terminated, truncated = [], False, False
    while not (terminated or truncated):
        action = env.unwrapped.optimal_action(observation).astype(np.float32)
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards.append(reward)
    leaves = (name, start) == ("rlops/Regulator-v0", -2.0)
    assert (len(rewards), terminated, truncated) == (1 if leaves else 200, leaves, not leaves)
    earned = np.dot(rewards, 0.99 ** np.arange(len(rewards)))
    assert earned == pytest.approx(env.unwrapped.optimal_value(start), abs=1e-5)


@pytest.mark.parametrize(
    ("clip", "action", "expected"),
    [
        (False, -0.5, (1.5, -4.025, False)),
        (False, 0.5, (2.5, -4.025, False)),
        (False, 1.0, (2.5, -4.1, True)),
        (True, 1.0, (2.5, -4.1, False)),
        (True, -50.0, (-2.5, -14.0, False)),
    ],
)
def test_one_step(clip, action, expected):
    env = Regulator(clip=clip)
    env.reset(options={"state": 2.0})
    observation, reward, terminated, _, _ = env.step([action])
    assert (observation.item(), reward, terminated) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("clip", [True, False])
def test_gymnasium_accepts_it(clip):
    check_env(Regulator(clip=clip), skip_render_check=True)


def test_errors():
    env = Regulator()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0.0])
    with pytest.raises(ValueError, match="state must be within"):
        env.reset(options={"state": 3})
    env.reset(seed=0)
    for action in [np.nan], [1.0, 2.0]:
        with pytest.raises(ValueError, match="action must be one number"):
            env.step(action)
