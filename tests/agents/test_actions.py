"""Whole-number, `Dict` and `Tuple` actions, and masks among the observations."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special, stats

from rlops import agents
from rlops.agents.environments.actions import plain_space
from rlops.agents.policies.actions import raw_action
from tests.agents.fakes import Scripted, assert_resumes_bit_for_bit, make_env, new_run, short_run

# Not in the order of the alphabet, and with a `Box` first.
MACHINE = spaces.Dict(
    [
        ("speed", spaces.Box(-0.3, 0.9, (1,), np.float64)),
        ("gear", spaces.Discrete(3, start=-1)),
        ("more", spaces.Tuple([spaces.Box(10, 14, (), np.int16), spaces.MultiBinary(2)])),
    ]
)
NO_INTEGER = np.iinfo(np.int64).min


@pytest.mark.parametrize(
    ("space", "flat", "expected"),
    [
        (spaces.Box(-2, 3, (2, 2), np.int8), [-2.5, 3.5, 0.49, 0.51], [[-2, 3], [0, 1]]),
        (spaces.Box(0, 255, (2,), np.uint8), [-0.5, 300], [0, 255]),
        (spaces.Box(0, 1, (2,), bool), [0.4, 0.6], [False, True]),
        (spaces.Box(-np.inf, np.inf, (2,), np.int64), [-1e30, 7.2], [-(2**62), 7]),
        (spaces.Box(0, 2**31 - 1, (), np.int32), [2**31], 2**31 - 1),
        (
            spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Box(0, 9, (), int)]),
            [2, 0.5, 4.4],
            ([1, 0.5], 4),
        ),
        (
            spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiDiscrete([3, 4])]),
            [1, 2, 0],
            (6, [2, 0]),
        ),
        (MACHINE, [0, 1, 0, 5.0, 12.7], {"speed": [0.9], "gear": -1, "more": (13, [1, 0])}),
    ],
)
def test_the_environment_and_the_policy_give_a_flat_action_the_same_raw_form(space, flat, expected):
    env = make_env(lambda: Scripted(actions=space))
    flat = np.array(flat, np.int32 if isinstance(env.action_space, spaces.MultiDiscrete) else "f")
    assert env.action_space.shape == flat.shape
    env.reset()
    env.step(flat)
    one, batch = (raw_action(tf.constant(x), space, float32=False) for x in (flat, flat[None]))
    for raw in (
        env.unwrapped.received[0],
        tf.nest.map_structure(np.array, one),
        tf.nest.map_structure(lambda x: np.array(x[0]), batch),
    ):
        assert raw in space
        np.testing.assert_equal(raw, expected)


def test_each_whole_number_has_an_equal_share_of_the_box():
    plain = plain_space(spaces.Box(np.array([0, -3]), np.array([1, 7]), dtype=int))
    np.testing.assert_array_equal([plain.low, plain.high], [[-0.5, -3.5], [1.5, 7.5]])


def test_no_action_is_no_member_of_the_space():
    raw = raw_action(tf.constant([-1, -1, 1, np.nan, np.nan]), MACHINE, float32=False)
    expected = {"speed": [np.nan], "gear": NO_INTEGER, "more": (-(2**15), [-128, 1])}
    np.testing.assert_equal(tf.nest.map_structure(np.array, raw), expected)


def test_a_mixed_distribution_is_the_product_of_its_parts():
    space = plain_space(spaces.Tuple([spaces.Box(2, 6, (1,)), spaces.Discrete(3)]))
    distribution = agents.action_distribution(space, agents.Settings(initial_std=0.5))
    output, legal = tf.tile([[0.0, 9.0, 1.0, 0.25]], [4000, 1]), np.tile([1, 0, 1], [4000, 1])
    probs, normal = special.softmax([0, -np.inf, 1]), stats.norm(0.25, 0.5)
    action = distribution.sample(output, tf.constant([0, 1]), legal).numpy()
    choice, unit = action[:, 0].astype(int), (action[:, 1] - 4) / 2
    np.testing.assert_allclose(np.bincount(choice) / 4000, probs, atol=0.02)
    assert stats.kstest(unit, normal.cdf).pvalue > 0.01
    expected = np.log(probs[choice]) + normal.logpdf(unit)
    np.testing.assert_allclose(distribution.log_prob(output, action, legal), expected, atol=1e-5)
    expected = stats.entropy(probs) + normal.entropy()
    np.testing.assert_allclose(distribution.entropy(output, legal), expected, 1e-5)
    np.testing.assert_allclose(distribution.probs(output, legal)[0], probs, 1e-6)
    np.testing.assert_array_equal(distribution.choose(output, None, legal)[0], [2, 4.5])
    space.seed(0)
    assert space.sample() in space and np.float32([0.5, 3]) not in space


class Copying(gym.Env):
    """Shows one of two goals, and pays minus the squared distance of the action from it."""

    observation_space = spaces.Discrete(2)

    def __init__(self, actions, goals):
        self.action_space, self.goals = actions, goals

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action):
        assert action in self.action_space
        reward, self.time = -np.square(self.error(action, self.shown)).sum(), self.time + 1
        return self._show(), float(reward), self.time == 5, False, {}

    def error(self, action, shown):
        given, goal = (np.hstack(tf.nest.flatten(x)) for x in (action, self.goals[shown]))
        return given.astype(float) - goal

    def _show(self):
        self.shown = int(self.np_random.integers(2))
        return self.shown


WHOLE = spaces.Box(3, 7, (2,), np.int32), [[3, 6], [7, 4]]
MIXED = (
    spaces.Dict(gear=spaces.Discrete(3, start=-1), speed=spaces.Box(-2, 2, (1,))),
    [{"gear": 1, "speed": [-1.0]}, {"gear": -1, "speed": [0.5]}],
)
CHOICES = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]), [(2, [0, 1]), (0, [1, 0])]
NUMBERS = spaces.Tuple([spaces.Box(-2, 2, ()), spaces.Box(0, 3, (), int)]), [(1.0, 0), (-1.0, 2)]
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "task", "steps"),
    [
        pytest.param("sac", WHOLE, 2048, marks=SLOW),
        pytest.param("ppo", MIXED, 4096, marks=SLOW),
        pytest.param("ppo", WHOLE, 8192, marks=SLOW),
        pytest.param("ppo", CHOICES, 4096, marks=SLOW),
        pytest.param("td3", NUMBERS, 4096, marks=SLOW),
        pytest.param("impala", MIXED, 16384, marks=SLOW),
        pytest.param("recurrent_ppo", MIXED, 8192, marks=SLOW),
    ],
)
def test_it_learns_resumes_and_answers_in_the_environments_form(tmp_path, name, task, steps):
    def make():
        return Copying(*task)

    settings = {"width": 32, "discount": 0.1}
    if name in ("ppo", "recurrent_ppo"):
        settings |= {"num_envs": 8, "unroll": 16, "batch_size": 64, "learning_rate": 3e-3}
    if name == "impala":
        settings |= {"learning_rate": 1e-3, "actor_lag": 1}
    options = dict(steps=steps, eval_every=steps // 2, eval_episodes=2, settings=settings)
    agents.train(tmp_path / "run", agent=name, env=make, **options)
    policy, env = agents.load_policy(tmp_path / "run/policy"), make()
    for shown in 0, 1:
        if name == "recurrent_ppo":
            action, _ = policy.env_action(shown, policy.initial_state())
        else:
            action = policy.env_action(shown)
        action = tf.nest.map_structure(np.array, action)
        assert action in env.action_space
        assert abs(env.error(action, shown)).max() < 0.3
    assert_resumes_bit_for_bit(tmp_path / "run", env=make)


class Menu(gym.Env):
    """Observes which two of four dishes there are. A dish pays its number."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action):
        assert self.legal[action], "illegal"
        self.time += 1
        return self._show(), float(action), self.time == 5, False, {}

    def _show(self):
        self.legal = self.np_random.permutation(np.int8([0, 0, 1, 1]))
        return {"action_mask": self.legal}


@SLOW
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_it_learns_and_resumes_under_an_observed_mask(tmp_path, name):
    settings = {"width": 32, "discount": 0.1, "num_envs": 8, "unroll": 16, "learning_rate": 3e-3}
    options = dict(steps=4096, eval_every=2048, eval_episodes=2, settings=settings)
    run = agents.train(tmp_path / "run", agent=name, env=Menu, **options)
    masks = np.int8([[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1]])
    for policy in run.policy, agents.load_policy(tmp_path / "run/policy"):
        np.testing.assert_array_equal(policy.env_action({"action_mask": masks}), [1, 2, 3])
    assert_resumes_bit_for_bit(tmp_path / "run", env=Menu)


@pytest.mark.deep
def test_a_policy_reads_an_observed_mask_unless_it_is_given_one(tmp_path):
    live, masks = new_run("ppo", Menu, action_masks=True).policy, np.eye(4, dtype=np.int8)
    live.export(tmp_path)
    for policy in live, agents.load_policy(tmp_path):
        np.testing.assert_array_equal(policy.env_action({"action_mask": masks}), range(4))
        assert policy.act({"action_mask": masks[2]}).action == 2
        assert policy.env_action({"action_mask": masks[2]}, np.float32(masks[1])) == 1


def test_a_nested_mask_follows_the_order_of_the_action_space():
    masks = spaces.Dict(z=spaces.MultiBinary(2), a=spaces.MultiBinary(3))
    shown = {"action_mask": {"a": np.int8([0, 0, 1]), "z": np.int8([1, 0])}}
    actions = spaces.Dict(
        [("z", spaces.Discrete(2)), ("x", spaces.Box(0, 1)), ("a", spaces.Discrete(3))]
    )

    def make():
        return Scripted(spaces.Dict(action_mask=masks), actions, first=shown, later=shown)

    run = new_run("ppo", make, action_masks=True)
    np.testing.assert_array_equal(run.make_env().reset()[1]["action_mask"], [1, 0, 0, 0, 1])
    np.testing.assert_array_equal(run.policy.action_probs(shown), [1, 0, 0, 0, 1])
    action = run.policy.env_action(shown)
    assert (action["z"], action["a"]) == (0, 2)


def test_stacked_masks_are_not_taken_for_one():
    run = new_run("dqn", Menu, action_masks=True, frame_stack=2)
    with pytest.raises(ValueError, match="Pass legal_actions_mask"):
        run.policy.act(run.make_env().reset()[0])


class TwoMenus(Menu):
    def action_masks(self):
        return 1 - self.legal


@pytest.mark.deep
@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("ppo", TwoMenus, "two masks that differ"),
        ("sac", lambda: Scripted(actions=MACHINE), r"has Dict\('speed'.*fit: ppo, impala, recur"),
        ("dqn", lambda: Scripted(actions=WHOLE[0]), r"has Box\(3, 7, \(2,\), int32\).*td3, sac"),
        ("ppo", lambda: Scripted(actions=spaces.Dict({1: WHOLE[0]})), "keys must be strings"),
        ("ppo", lambda: Scripted(actions=spaces.Box(10**9, 10**9 + 9, (), int)), "from 0"),
    ],
)
def test_refusals(tmp_path, name, make, message):
    with pytest.raises(agents.RunError, match=message):
        short_run(tmp_path, name, make)
