"""With no settings, what an agent learns does not depend on the units that the task comes in."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents, inspection
from rlops.agents.networks.normalization import StandardScores
from tests.agents.fakes import Scripted, last_checkpoint, scripted, short_run

pytestmark = pytest.mark.usefixtures("no_export")


class Room(gym.Env):
    """A heater, a thermometer and a clock. Each quantity is multiplied by its unit."""

    def __init__(self, degree=1, zero=0, second=1, watt=None, money=1):
        self.units = degree, zero, second, watt, money
        self.observation_space = spaces.Dict(
            heat=spaces.Box(-np.inf, np.inf, (1,)), clock=spaces.Box(0, 2**62, (), np.int64)
        )
        self.action_space = spaces.Discrete(3) if watt is None else spaces.Box(-watt, watt, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.time = self.np_random.normal(), 0
        return self.observe(), {}

    def step(self, action):
        *_, watt, money = self.units
        self.heat += action - 1 if watt is None else action[0] / watt
        self.time += 1
        return self.observe(), -money * abs(self.heat), False, self.time == 6, {}

    def observe(self):
        degree, zero, second, *_ = self.units
        return {
            "heat": [degree * self.heat + zero],
            "clock": second * self.time + 10**10 * bool(zero),
        }


def networks(run):
    return {k: v.numpy() for k, v in run.agent.variables.items() if k.endswith((".w", ".b"))}


@pytest.mark.deep
@pytest.mark.parametrize("agent", ["ppo", "c51", "dqn", "sac"])
def test_other_units_give_the_same_weights_and_values_in_those_units(tmp_path, agent):
    runs = []
    watts = (2, 3000) if agent in ("ppo", "sac") else (None, None)
    money = 1e-7 if agent in ("ppo", "c51") else 1e7
    for units in (
        dict(watt=watts[0]),
        dict(degree=1e-6, zero=2e-5, second=60, watt=watts[1], money=money),
    ):
        env = functools.partial(Room, **units)
        run = short_run(tmp_path / str(len(runs)), agent, env, eval_episodes=0)
        runs.append((networks(run), run.policy.act(env().reset(seed=0)[0])[1]))
    (weights, values), (other_weights, other_values) = runs
    for name, expected in weights.items():
        np.testing.assert_allclose(other_weights[name], expected, atol=2e-4, err_msg=name)
    np.testing.assert_allclose(other_values / money, values, 0.02)


@pytest.mark.deep
def test_an_id_and_a_function_give_the_same_run(tmp_path):
    name = scripted(Room, zero=273)
    for directory, env in ("id", name), ("function", lambda: gym.make(name)):
        short_run(tmp_path / directory, "ppo", env, steps=16)
    np.testing.assert_equal(
        last_checkpoint(tmp_path / "id"), last_checkpoint(tmp_path / "function")
    )


@pytest.mark.parametrize("nested", [False, True])
def test_a_users_network_gets_integers_and_bytes_unscaled(tmp_path, nested):
    tokens, pixels = spaces.Box(0, 999, (1,), np.int64), spaces.Box(0, 255, (1,), np.uint8)
    space = spaces.Tuple([tokens, pixels]) if nested else tokens
    shown = ([700], [200]) if nested else [700]

    def network(space):
        return lambda x: tf.concat([tf.cast(y, tf.float32) for y in tf.nest.flatten(x)], 1)

    env = functools.partial(Scripted, space, length=2, first=shown, later=shown)
    run = short_run(tmp_path, "dqn", env, {"normalize_rewards": False}, network=network, steps=16)
    expected = np.ravel(shown) @ run.agent.network.output.w.numpy()
    np.testing.assert_allclose(run.policy.q_values(shown), expected, 1e-5)


class Bandit(gym.Env):
    """Each action pays its amount with its chance, and else nothing."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, amounts, chances):
        self.amounts, self.chances, self.action_space = (
            amounts,
            chances,
            spaces.Discrete(len(amounts)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return [0.0], {}

    def step(self, action):
        wins = self.np_random.random() < self.chances[action]
        return [0.0], float(self.amounts[action] * wins), True, False, {}


@pytest.mark.deep
def test_c51_prefers_an_expected_500_to_90(tmp_path):
    env = functools.partial(Bandit, (90, 1000), (1, 0.5))
    run = agents.train(tmp_path, agent="c51", env=env, steps=4096, eval_episodes=0)
    np.testing.assert_allclose(run.policy.q_values([0.0]), [90, 500], atol=40)
    episodes = [inspection.record_episode(env(), lambda x: np.zeros(1, int))]
    assert abs(inspection.predicted_against_realised(run.policy, episodes).overestimation) < 40


@pytest.mark.deep
def test_recurrent_ppo_finds_the_action_that_pays_51_for_50(tmp_path):
    env = functools.partial(Bandit, (50, 50, 51, 50), (1,) * 4)
    settings = {"memory_size": 4, "width": 8, "xla": False}
    options = dict(steps=8192, eval_episodes=0, settings=settings)
    policy = agents.train(tmp_path, agent="recurrent_ppo", env=env, **options).policy
    assert policy.action_probs([0.0], policy.initial_state())[2] > 0.7
    assert float(policy.value([0.0], policy.initial_state())) == pytest.approx(51, abs=3)


def test_a_rare_loss_counts_in_full():
    normalization = agents.PPO(
        Bandit.observation_space, spaces.Discrete(2), agents.PPOSettings(), np.random.default_rng(0)
    ).normalization
    rewards = np.float32([1] * 999 + [-3000])
    normalization.count_rewards(rewards, np.float64(rewards))
    scaled = normalization.rewards(rewards).numpy()
    np.testing.assert_allclose(scaled * normalization.reward_scale(), rewards, 1e-6)
    assert abs(scaled).max() <= 10


def test_rare_observations_stay_apart_and_a_first_clock_is_small():
    settings, x = agents.Settings(), np.float32([[0]] * 9997 + [[1], [2], [3]])
    scores = StandardScores(spaces.Box(0, 3, (1,)), settings)
    scores.update(x)
    z = (x[-3:, 0] - x.mean()) / x.std()
    np.testing.assert_allclose(scores(x[-3:])[:, 0], 10 + np.log1p(z - 10), 1e-4)
    clock = StandardScores(spaces.Box(0, 2**40, (1,), np.int64), settings, integers=True)
    np.testing.assert_allclose(clock(np.int64([[3], [10**9]])), [[3], [10 + np.log(1e9)]], 1e-5)


@pytest.mark.deep
def test_an_export_gives_values_in_the_rewards_units(tmp_path, monkeypatch):
    monkeypatch.undo()
    env = functools.partial(Bandit, (7000, 7000), (1, 1))
    run = short_run(tmp_path, "ppo", env, {"learning_rate": 0.03, "epochs": 30}, eval_episodes=0)
    for policy in run.policy, tf.saved_model.load(tmp_path / "policy"):
        assert float(policy.value([0.0])) * run.reward_scale == pytest.approx(7000, 0.05)
