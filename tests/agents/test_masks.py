"""Legal actions and actions of several parts: in acting, in the losses and in the export."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents.environments.spaces import MaskedObservation, choice_sizes
from rlops.agents.networks.distributions import action_distribution
from rlops.agents.training.config import agent_class
from tests.agents.fakes import Scripted, assert_resumes_bit_for_bit, make_env, short_run

MASKED = agents.Settings(action_masks=True)
GRID = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 0], [5, 0]])


class Strict(gym.Env):
    """Allows one or two values of each entry of an action, and refuses any other."""

    observation_space = spaces.Box(0, 1, (2,))

    def __init__(self, actions, by_method=False):
        self.action_space, self.sizes, self.by_method = actions, choice_sizes(actions), by_method

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._deal()

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        indices = np.ravel(action - getattr(self.action_space, "start", 0))
        assert all(legal[i] for legal, i in zip(self.legal, indices, strict=True)), "illegal"
        self.time += 1
        observation, info = self._deal()
        return observation, float(indices.sum()), self.time == 5, False, info

    def action_masks(self):
        return np.concatenate(self.legal).tolist()

    def _deal(self):
        draws = (self.np_random.integers(size, size=2) for size in self.sizes)
        self.legal = tuple(np.isin(range(n), two) for n, two in zip(self.sizes, draws, strict=True))
        info = {} if self.by_method else {"action_mask": self.legal}
        return np.float32(self.np_random.random(2)), info


@pytest.mark.deep
@pytest.mark.parametrize(
    ("name", "actions", "by_method"),
    [
        ("dqn", spaces.Discrete(5, start=2), False),
        ("ppo", GRID, True),
        ("impala", spaces.MultiBinary([2, 2]), False),
    ],
)
def test_no_illegal_action_in_training_or_from_the_export(tmp_path, name, actions, by_method):
    def make():
        return Strict(actions, by_method)

    run = short_run(tmp_path / "run", name, make)
    assert_resumes_bit_for_bit(tmp_path / "run", env=make)
    policy, env = tf.saved_model.load(tmp_path / "run/policy"), make()
    observation, _ = env.reset(seed=0)
    for _ in range(10):
        mask = np.array(env.action_masks())
        served = policy.signatures["serving_masked"](
            observations=observation[None], legal_actions_mask=np.float32([mask])
        )
        expected = run.policy.act(observation, legal_actions_mask=mask).action
        np.testing.assert_array_equal(served["action"][0], expected)
        observation, *_ = env.step(policy.env_action(observation, mask).numpy())
    assert (
        "legal_actions_mask" in policy.signatures["serving_default"].structured_input_signature[1]
    )
    for each, error in (policy, tf.errors.InvalidArgumentError), (run.policy, ValueError):
        for method in each.act, each.env_action:
            with pytest.raises(error, match="Pass legal_actions_mask"):
                method(observation)


@pytest.mark.usefixtures("no_export")
def test_masks_are_used_unless_turned_off_and_an_agent_that_cannot_is_refused(tmp_path):
    def make():
        return Strict(spaces.Discrete(5))

    with pytest.raises(AssertionError, match="illegal"):
        short_run(tmp_path / "off", "ppo", make, {"action_masks": False})
    blind = type("Blind", (agents.DQN,), {"supports_masks": False})
    with pytest.raises(agents.RunError, match=r"names its legal actions.*Set that to false"):
        short_run(tmp_path / "blind", blind, make)
    with pytest.raises(agents.RunError, match="a mask on a step but not on a reset"):
        short_run(tmp_path / "late", "ppo", lambda: Given([1, 0]))


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_a_mask_among_the_observations(tmp_path):
    space = spaces.Dict(action_mask=spaces.MultiBinary(2))
    shown = {"action_mask": np.int8([0, 1])}
    env = Scripted(space, length=4, first=shown, later=shown)
    env.step = lambda action: (shown, float(action), False, True, {})
    run = short_run(tmp_path, "ppo", lambda: copy.copy(env), steps=16)
    assert run.history[0]["train_return"] == 1


@pytest.mark.parametrize("name", ["dqn", "c51", "qrdqn"])
def test_a_target_takes_the_best_legal_action(name):
    """With only action `a` legal next, the loss is that of a selector that prefers `a`."""
    kind, x = agent_class(name), np.float32([[0.3, -2]])
    support = dict(v_min=-9, v_max=9) if name == "c51" else {}
    settings = kind.settings_class(width=4, learning_rate=0, action_masks=True, **support)
    agent = kind(Strict.observation_space, spaces.Discrete(3), settings, np.random.default_rng(0))
    one, losses = np.float32([1]), set()
    for legal in np.eye(3, dtype=bool)[:, None]:
        plain = agents.Batch(x, np.int32([0]), one, one, -x, one)
        masked = plain._replace(
            observation=MaskedObservation(x, np.ones((1, 3), bool)),
            next_observation=MaskedObservation(-x, legal),
        )
        expected = agent.loss(plain, np.float32(legal))[0][0]
        assert agent.update(masked, 0.0, None)[1]["loss"] == expected
        losses.add(float(expected))
    assert len(losses) == 3


@pytest.mark.parametrize("space", [spaces.Discrete(4), GRID, spaces.MultiBinary(3)])
@pytest.mark.parametrize("masked", [False, True])
def test_a_distribution_is_a_softmax_over_the_legal_values_of_each_entry(space, masked):
    distribution, rng = action_distribution(space, MASKED), np.random.default_rng(0)
    logits = np.float32(rng.normal(size=distribution.size))
    allowed = np.arange(distribution.size) % 3 != 1 if masked else np.ones(distribution.size, bool)
    weights = np.split(np.exp(logits) * allowed, np.cumsum(choice_sizes(space))[:-1])
    probs = [part / part.sum() for part in weights]

    logits = tf.constant(np.tile(logits, (4000, 1)))
    legal = np.tile(allowed, (4000, 1)) if masked else None
    action = distribution.sample(logits, tf.constant([1, 2]), legal)
    columns = np.reshape(action, (4000, -1)).T
    for p, column in zip(probs, columns, strict=True):
        np.testing.assert_allclose(np.bincount(column, minlength=len(p)) / 4000, p, atol=0.03)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        log_prob = distribution.log_prob(logits, action, legal)
        entropy = distribution.entropy(logits, legal)
    expected = sum(np.log(p[column]) for p, column in zip(probs, columns, strict=True))
    np.testing.assert_allclose(log_prob, expected, atol=1e-5)
    np.testing.assert_allclose(entropy, -sum(q * np.log(q) for p in probs for q in p if q), 1e-5)
    gradient = tf.convert_to_tensor(tape.gradient([log_prob, entropy], logits)).numpy()
    assert np.isfinite(gradient).all() and not gradient[:, ~allowed].any()
    assert np.ravel(distribution.choose(logits, None, legal)[0]).tolist() == [
        p.argmax() for p in probs
    ]
    shown = [p[1:] for p in probs] if isinstance(space, spaces.MultiBinary) else probs
    np.testing.assert_allclose(distribution.probs(logits, legal)[0], np.concatenate(shown), 1e-5)


def test_the_actor_scores_an_action_under_the_mask_that_it_was_drawn_under():
    agent = agents.PPO(
        Strict.observation_space,
        spaces.Discrete(4),
        agents.PPO.settings_class(),
        np.random.default_rng(0),
    )
    observation = MaskedObservation(np.zeros((1, 2), np.float32), np.array([[0, 1, 1, 0]], bool))
    action, log_prob = agent.explore(observation, tf.constant([0, 0]))
    found = [log_prob, *agent.actor.assess(observation, action)]
    np.testing.assert_allclose(np.ravel(found), np.log([0.5, 0.5, 2]), atol=0.01)


class Given(Scripted):
    def __init__(self, mask, **script):
        super().__init__(**script)
        self.mask = mask

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.mask}


def mask_after_a_step(mask, **script):
    env = make_env(lambda: Given(mask, **script), {}, MASKED)
    env.unwrapped.reset()
    return env.step(0)[4]["action_mask"].tolist()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (None, "gave no info"),
        ([1, 0, 1], "must be 2 flags"),
        ([0, -np.inf], "of 0 or 1"),
        ([np.nan, 1], "of 0 or 1"),
        ([0, 0], "allows no action"),
    ],
)
def test_a_wrong_mask_is_refused(mask, message):
    with pytest.raises(agents.RunError, match=message):
        mask_after_a_step(mask)


@pytest.mark.parametrize("mask", [None, [0, 0]])
def test_the_end_of_an_episode_needs_no_mask(mask):
    assert mask_after_a_step(mask, terminated=True) == [True, True]
