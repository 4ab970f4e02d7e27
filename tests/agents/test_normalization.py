"""Statistics count training steps alone, reach the agent, and go into checkpoints and exports."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from tests.agents.fakes import assert_resumes_bit_for_bit, short_run

BOTH = {"discount": 0.5}


class Ramp(gym.Env):
    """Shows 1000 + 10·t, pays 100 a step, and ends after four."""

    observation_space, action_space = spaces.Box(0, 2000, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([1000]), {}

    def step(self, action):
        self.time += 1
        return np.float32([1000 + 10 * self.time]), 100.0, self.time == 4, False, {}


MEAN, STD = 1015, np.std([0, 10, 20, 30])
SUMS = np.array([100, 150, 175, 187.5])
SCALES = {"unit_free": np.sqrt(np.mean(SUMS**2)), "cleanrl": SUMS.std()}


class ReplaySpy(agents.OffPolicyAgent):
    metric_names = ("lowest", "highest_next", "reward", "acted_on")

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.policy = agents.QPolicy(lambda x: tf.concat([x, -x], 1))
        self.acted_on = tf.Variable(0.0)

    def explore(self, observation, progress, seed):
        self.acted_on.assign(observation[0, 0])
        return self.policy.act(observation).action

    def update(self, batch, progress, seed):
        seen = tf.reduce_min(batch.observation), tf.reduce_max(batch.next_observation)
        values = *seen, batch.reward[0], self.acted_on.read_value()
        return batch.reward, dict(zip(self.metric_names, values, strict=True))


class RolloutSpy(agents.OnPolicyAgent):
    def learn(self, rollout, progress, rng):
        steps = rollout.steps
        values = steps.observation.min(), steps.next_observation.max(), steps.reward[0, 0]
        return dict(zip(ReplaySpy.metric_names, values, strict=False))


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
@pytest.mark.parametrize("rules", SCALES)
@pytest.mark.parametrize("kind", [ReplaySpy, RolloutSpy])
def test_what_the_agent_sees(tmp_path, kind, rules):
    more = {"batch_size": 200} if kind is ReplaySpy else {}
    run = short_run(tmp_path, kind, Ramp, BOTH | more | {"scaling_rules": rules})
    row = run.history[-1]
    expected = -15 / STD, 25 / STD, 100 / SCALES[rules], 15 / STD
    for name, value in zip(ReplaySpy.metric_names, expected, strict=True):
        assert row.get(name, value) == pytest.approx(value, rel=1e-5) and "reward" in row
    # Returns stay in the environment's units, and evaluation adds no sample.
    assert row["train_return"] == row["eval_return"] == 400
    assert [int(v) for v in run.agent.normalization.variables if "count" in v.name] == [48, 48]


@pytest.mark.deep
def test_the_statistics_travel(tmp_path):
    # With rounds that end in mid-episode, so that the running returns count too.
    settings = BOTH | {"unroll": 3, "warmup_steps": 0}
    short_run(tmp_path / "run", ReplaySpy, Ramp, settings, steps=24, eval_every=6)
    assert_resumes_bit_for_bit(tmp_path / "run", agent=ReplaySpy, env=Ramp)
    loaded = agents.load_run(tmp_path / "run", agent=ReplaySpy, env=Ramp).policy
    for policy in loaded, tf.saved_model.load(tmp_path / "run/policy"):
        scores = policy.q_values([[MEAN + STD], [MEAN + 12 * STD]])[:, 0]
        np.testing.assert_allclose(
            scores, np.multiply([1, 10 + np.log(3)], SCALES["unit_free"]), 1e-4
        )


@pytest.mark.usefixtures("no_export")
def test_clipped_rewards_are_learned_from_and_whole_ones_reported(tmp_path):
    settings = dict(clip_rewards=True, normalize_rewards=False, normalize_observations=False)
    row = short_run(tmp_path, RolloutSpy, Ramp, settings).history[-1]
    assert (row["reward"], row["lowest"], row["train_return"]) == (1, 1000, 400)


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward]
)
def test_a_wrapper_with_statistics_is_refused(tmp_path, wrapper):
    with pytest.raises(agents.RunError, match=f"{wrapper.__name__} would reach no checkpoint"):
        short_run(tmp_path / "run", "dqn", lambda: wrapper(Ramp()))
    assert not list(tmp_path.iterdir())


@pytest.mark.deep
@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter")
def test_the_statistics_go_into_tflite(tmp_path):
    short_run(tmp_path, ReplaySpy, Ramp, BOTH)
    model = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "policy")).convert()
    serve = tf.lite.Interpreter(model_content=model).get_signature_runner("serving_default")
    alone = serve(observations=np.float32([[1000]]))
    assert alone["action"].tolist() == [1] and alone["q_values"].shape == (1, 2)
    answer = serve(observations=np.float32([[1000], [1020], [2000]]))
    far = 10 + np.log1p((2000 - MEAN) / STD - 10)
    np.testing.assert_allclose(
        answer["q_values"][:, 0] / SCALES["unit_free"], [-15 / STD, 5 / STD, far], 1e-5
    )
    assert answer["action"].tolist() == [1, 0, 0]
