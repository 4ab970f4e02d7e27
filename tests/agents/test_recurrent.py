"""Recurrent PPO learns on the states it acted with, forgets at an episode's end, and exports."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents.training import config
from tests.agents.fakes import assert_resumes_bit_for_bit, serial, short_run
from tests.agents.test_masks import Strict


class Recall(gym.Env):
    """Shows a cue, then nothing, and on the third step pays for naming the cue."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.time += 1
        ends = self.time == 3
        cut_off = ends and self.cue == 0
        return np.zeros(1), float(ends and action == self.cue), ends and not cut_off, cut_off, {}


def test_it_remembers_a_cue_and_so_does_its_export(tmp_path):
    settings = dict(num_envs=32, memory_size=8, batch_size=256, epochs=8, learning_rate=0.03)
    settings |= dict(discount=0.5, final_learning_rate_scale=1)
    short_run(tmp_path / "run", "recurrent_ppo", Recall, settings, steps=2048, eval_every=256)
    assert_resumes_bit_for_bit(tmp_path / "run", env=Recall)
    policy = tf.saved_model.load(tmp_path / "run/policy")
    for cue in 0, 1:
        state, served = policy.initial_state(), {"state_0": policy.initial_state(1)}
        for x in 2.0 * cue - 1, 0.0, 0.0:
            probs = policy.action_probs([x], state)
            action, state = policy.env_action([x], state)
            served = policy.signatures["serving_default"](
                observations=tf.constant([[x]]), state_0=served["state_0"]
            )
        assert int(action) == int(served["action"][0]) == cue and probs[cue] > 0.8
    assert agents.load_run(tmp_path / "run", env=Recall).evaluate(20).min() == 1


def test_a_rollout_is_scored_as_episodes_played_one_by_one():
    class Spy(agents.RecurrentPPO):
        def learn(self, rollout, progress, rng):
            self.rollout = rollout
            return {}

    plain = dict(normalize_observations=False, normalize_rewards=False)
    settings = Spy.settings_class(num_envs=4, unroll=4, width=4, memory_size=3, **plain)
    rng = np.random.default_rng(0)
    agent = Spy(Recall.observation_space, Recall.action_space, settings, rng)
    for variable in agent.actor.variables:
        variable.assign(rng.normal(size=variable.shape))
    loop = agent.make_loop(serial(Recall, 4, rng), rng)
    loop.advance(0, 0)
    before = agent.rollout.steps
    loop.advance(16, 0)  # Its steps are the second and third of an episode, then two of the next.
    steps = agent.rollout.steps

    shown = [before.observation.observation[-1], *steps.observation.observation]
    expected = []
    for t, x in enumerate(shown):
        if t in (0, 3):
            state = agent.policy.initial_state(4)
        probs = agent.policy.action_probs(x, state).numpy()
        _, value, state = agent.policy.act(x, state)
        log_prob = np.log(probs[range(4), steps.action[t - 1]])
        expected.append((log_prob, value, agent.policy.value(np.zeros((4, 1)), state)))
    log_prob, value, next_value = np.moveaxis(expected[1:], 1, 0)

    np.testing.assert_allclose(agent.rollout.log_prob, log_prob, atol=1e-5)
    np.testing.assert_allclose(agent.values(steps), [value.ravel(), next_value.ravel()], atol=1e-5)
    batch = agent.minibatch(agent.prepare(agent.rollout), tf.constant([2, -1]))
    found = np.reshape(agent.assess(batch), (3, 4, 2))[::2, :, 0]
    np.testing.assert_allclose(found, [log_prob[:, 2], value[:, 2]], atol=1e-5)
    assert batch.mask.numpy().tolist() == [True, False] * 4


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_masks(tmp_path):
    actions, settings = spaces.MultiDiscrete([3, 4]), {"memory_size": 2}
    run = short_run(tmp_path, "recurrent_ppo", lambda: Strict(actions), settings, steps=16)
    assert np.isfinite(run.history[-1]["loss"])


@pytest.mark.deep
def test_continuous_actions_export(tmp_path):
    choices = {"agent": "recurrent_ppo", "env": "Pendulum-v1", "settings": {"memory_size": 2}}
    live = agents.Run(config.new_config(choices)).policy
    live.export(tmp_path)
    x, state = np.ones((2, 3), np.float32), np.ones((2, 8), np.float32)
    found = tf.saved_model.load(tmp_path).act(x, state)
    for one, other in zip(found, live.act(x, state), strict=True):
        np.testing.assert_allclose(one, other, 1e-5, strict=True)
