"""Observations that keep their structure, from the environment through replay to the export."""

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import agents
from rlops.agents.networks.scaling import ObservationScaling
from rlops.agents.training.config import new_config
from tests.agents.fakes import assert_resumes_bit_for_bit, scripted, short_run

SPACE = spaces.Dict(
    {
        "Camera 1": spaces.Box(0, 255, (36, 36, 1), np.uint8),
        "board": spaces.MultiBinary([5, 5, 2]),
        "cards": spaces.Tuple([spaces.Discrete(3, start=1), spaces.Discrete(2)]),
        "speed": spaces.Box(-9, 9, (), np.float64),
    }
)


class Rich(gym.Env):
    def __init__(self, actions):
        self.observation_space, self.action_space = spaces.Dict(dict(SPACE)), actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        return self._observe(), float(np.sum(action)), self.time == 5, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.observation_space.sample()


def kernels(run):
    return [tuple(v.shape) for v in run.agent.network.variables if len(v.shape) == 4]


@pytest.mark.deep
@pytest.mark.parametrize(
    ("name", "actions"),
    [
        pytest.param("sac", spaces.Box(-1, 1, (2,)), marks=pytest.mark.slow),
        ("ppo", spaces.MultiBinary(2)),
    ],
)
def test_a_dict_trains_resumes_and_its_export_takes_raw_observations(tmp_path, name, actions):
    def make():
        return Rich(actions)

    run = short_run(tmp_path / "run", name, make)
    assert_resumes_bit_for_bit(tmp_path / "run", env=make)
    assert run.make_env().observation_space == SPACE
    policy, observation = tf.saved_model.load(tmp_path / "run/policy"), make().reset(seed=1)[0]
    assert actions.contains(policy.env_action(observation).numpy())
    value = run.policy.act(observation)[1]
    np.testing.assert_allclose(policy.act(observation)[1], value, 1e-4)
    signature = policy.signatures["serving_default"].structured_input_signature[1]
    assert {name: spec.dtype for name, spec in signature.items()} == {
        "observations_camera_1": tf.uint8,
        "observations_board": tf.int8,
        "observations_cards_0": tf.int64,
        "observations_cards_1": tf.int64,
        "observations_speed": tf.float32,
    }
    for key, other in make().reset(seed=4)[0].items():
        assert run.policy.act(observation | {key: other})[1] != value, key
    with pytest.raises(ValueError, match=r"a dict with the keys \['Camera 1'"):
        run.policy.act({"speed": 1.0})
    with pytest.raises(ValueError, match=r"\['speed'\], with one row for each"):
        run.policy.act(observation | {"speed": np.zeros(2)})


def test_an_id_keeps_its_structure_unless_told_otherwise():
    choices = {"agent": "dqn", "env": scripted(observations=SPACE)}
    large = [(8, 8, 1, 32), (4, 4, 32, 64), (3, 3, 64, 64)]
    assert kernels(agents.Run(new_config(choices))) == [*large, (3, 3, 2, 16)]
    flat = agents.Run(new_config(choices | {"settings": {"structured_observations": False}}))
    assert flat.make_env().observation_space.shape == (36 * 36 + 50 + 5 + 1,) and not kernels(flat)


def nested(depth):
    return spaces.Dict(a=nested(depth - 1)) if depth else spaces.Box(0, 1, (1,))


@pytest.mark.slow
def test_any_keys_and_the_deepest_nest_export_and_a_file_browsers_litter_is_no_matter(tmp_path):
    keys = "θ", "größe", "位置", "速度", "v", "V"
    space = spaces.Dict({key: spaces.Box(0, 1, (1,)) for key in keys} | {"deep": nested(15)})
    choices = {"agent": "dqn", "env": scripted(observations=space)}
    policy = agents.Run(
        new_config(choices | {"settings": {"normalize_observations": False}})
    ).policy
    (tmp_path / ".DS_Store").write_bytes(b"")
    policy.export(tmp_path)
    observation = space.sample()
    found = tf.saved_model.load(tmp_path).q_values(observation)
    np.testing.assert_allclose(found, policy.q_values(observation), 1e-5)


def calls_python(space):
    return lambda x: tf.ensure_shape(tf.numpy_function(np.negative, [x], tf.float32), x.shape)


@pytest.mark.deep
@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (dict(env=scripted(observations=nested(30))), "limit of 16 levels"),
        (dict(env="CartPole-v1", network=calls_python), "could not be exported.*calls Python"),
    ],
)
def test_what_cannot_be_exported_is_refused_before_training(tmp_path, choices, message):
    with pytest.raises(agents.RunError, match=message):
        short_run(tmp_path / "run", "dqn", **choices)
    assert not list(tmp_path.iterdir())


def embeds_the_room(space):
    inputs = {k: keras.Input(x.shape, dtype=x.dtype.name, name=k) for k, x in space.items()}
    rooms = keras.layers.Embedding(3, 2)(inputs["room"])
    return keras.Model(inputs, keras.layers.concatenate([rooms, inputs["heat"], inputs["day"]]))


@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter")
@pytest.mark.slow
@pytest.mark.parametrize("network", [embeds_the_room, None])
def test_scalar_and_scaled_parts_in_tflite_at_a_batch_of_one(tmp_path, network):
    day = spaces.Box(0, 365, (1,), np.int64)
    space = spaces.Dict(room=spaces.Discrete(3), heat=spaces.Box(0, 1, (1,)), day=day)
    run = short_run(tmp_path, "dqn", scripted(observations=space), network=network)
    run.policy.export(tmp_path / "again")
    model = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "again")).convert()
    serve = tf.lite.Interpreter(model_content=model).get_signature_runner("serving_default")
    given = {"room": np.int64([2]), "heat": np.float32([[0.5]]), "day": np.int64([[90]])}
    answer = serve(**{f"observations_{name}": x for name, x in given.items()})
    np.testing.assert_allclose(answer["q_values"], run.policy.q_values(given), 1e-5, 1e-6)


def test_choices_are_one_hot():
    scale = ObservationScaling(spaces.MultiDiscrete([2, 3], start=[5, -1]), agents.Settings())
    assert scale(np.array([[6, -1], [5, 1]])).numpy().tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("shape", "seen"),
    [((10, 10, 4), (10, 10, 4)), ((12, 8, 8), (8, 8, 12)), ((3, 20, 30), (20, 30, 3))],
)
def test_a_small_image_in_either_layout(shape, seen):
    space, settings = spaces.Box(0, 1, shape, bool), agents.Settings(small_images=True)
    assert ObservationScaling(space, settings)(np.zeros((1, *shape))).shape[1:] == seen
    network = agents.Network(space, [2], settings, np.random.default_rng(0))
    assert any(len(variable.shape) == 4 for variable in network.variables)
