"""The policy of the best evaluation is kept, through resumes too, and judged beside the last."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents.training.checkpoints import RunDirectory
from tests.agents.fakes import short_run

pytestmark = pytest.mark.deep

# By round, the action that the policy takes, and so its return.
ACTIONS = (0, 1, 3, 3, 2, 0, 1)


class PaysTheAction(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), action, True, False, {}


class RisesAndFalls(agents.OnPolicyAgent):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.round = tf.Variable(0)
        self.policy = agents.QPolicy(lambda x: x + tf.one_hot(tf.gather(ACTIONS, self.round), 4))

    def learn(self, rollout, progress, rng):
        self.round.assign_add(1)
        return {}


PARTS = dict(agent=RisesAndFalls, env=PaysTheAction)


def exported_actions(directory):
    policies = (agents.load_policy(directory / name) for name in ("policy", "best_policy"))
    return [int(policy.env_action([0.0])) for policy in policies]


def test_the_best_outlives_its_checkpoint_and_a_resume(tmp_path):
    result = short_run(tmp_path, **PARTS, steps=32, keep=2).result
    assert result["best"] == {
        "step": 32,
        "mean_return": 3,
        "returns": [3, 3],
        "episode_means": {"length": 1},
    }
    assert exported_actions(tmp_path) == [3, 3]

    run = agents.train(tmp_path, **PARTS, resume=True, steps=96)
    assert RunDirectory(tmp_path).steps() == [80, 96]
    assert run.result["mean_return"] == run.evaluate(1) == 1
    assert run.result["best"] == {
        "step": 48,
        "mean_return": 3,
        "returns": [3, 3],
        "episode_means": {"length": 1},
    }
    assert exported_actions(tmp_path) == [1, 3]
    best = agents.load_run(tmp_path, best=True, **PARTS)
    assert (best.step, best.evaluate(1), len(best.history), len(best.episodes)) == (48, 3, 3, 48)


@pytest.mark.usefixtures("no_export")
def test_there_is_no_best_before_an_evaluation(tmp_path):
    short_run(tmp_path, **PARTS, steps=16)
    with pytest.raises(agents.RunError, match="no best policy"):
        agents.load_run(tmp_path, step=0, best=True, **PARTS)
