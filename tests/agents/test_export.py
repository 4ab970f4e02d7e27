"""An exported policy gives the same answers in a process that cannot import rlops."""

import gc
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from gymnasium.spaces import Discrete

import rlops
from rlops import agents
from rlops._core import storage
from rlops.agents.policies.base import for_environment
from tests.backends import needs_native

pytestmark = pytest.mark.deep

FIXTURE = Path(__file__).parents[1] / "fixtures" / "policy_v1"
BATCH = np.random.default_rng(0).normal(3, 2, (40, 4))
ONE, MASK = BATCH[0], np.arange(120).reshape(40, 3) % 4 > 0

WITHOUT_RLOPS = """
import pickle, sys
sys.modules.update(dict.fromkeys(["rlops", "sonnet", "tensorflow_probability"]))
import tensorflow as tf

with open("calls.pickle", "rb") as file:
    calls = pickle.load(file)
answers = {}
for name in calls:
    policy = tf.saved_model.load(name)
    outputs = [getattr(policy, method)(*args, **options) for method, args, options in calls[name]]
    answers[name] = [[x.numpy() for x in tf.nest.flatten(output)] for output in outputs]
with open("answers.pickle", "wb") as file:
    pickle.dump(answers, file)
"""


def call(method, *args, **options):
    return method, args, options


def policies_and_calls():
    normalization = keras.layers.Normalization()
    normalization.adapt(BATCH)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.5), keras.layers.Dense(3)]
    atoms = snt.Sequential([snt.Linear(15), snt.Reshape([3, 5])])
    critic, mean, frames = snt.Linear(1), tf.Variable(3.0), np.uint8(abs(BATCH) * 20)
    choices = [
        call("act", BATCH),
        call("act", ONE),
        call("act", BATCH, 0.5, MASK, seed=3),
        call("act", ONE.tolist(), epsilon=0.0, legal_actions_mask=[0, 0, 1]),
        call(
            "act", tf.constant(BATCH, tf.float32), np.linspace(0, 1, 40), [True] * 3, seed=[4, -1]
        ),
        call("q_values", BATCH),
    ]
    distributions = [*choices[:2], call("distribution", ONE), call("distribution", BATCH)]
    return {
        "keras": (agents.QPolicy(keras.Sequential(layers), normalizer=normalization), choices),
        "frames": (
            agents.QPolicy(
                snt.Sequential([snt.Flatten(), snt.Linear(3)]),
                normalizer=lambda x: tf.cast(x, tf.float32) / 255,
                observation_spec=tf.TensorSpec([2, 2], tf.uint8),
            ),
            [call("act", frames.reshape(-1, 2, 2)), call("act", frames[0].reshape(2, 2))],
        ),
        "native_op": (
            agents.QPolicy(lambda x: rlops.l2_project(x, tf.ones_like(x) / 4, [0.0, 3.0, 6.0])),
            choices[:2],
        ),
        "categorical": (agents.CategoricalQPolicy(atoms, np.arange(5)), distributions),
        "quantile": (agents.QuantileQPolicy(atoms), distributions),
        "continuous": (
            agents.ContinuousQPolicy(
                snt.Linear(2),
                lambda s, a: critic(tf.concat([s, a], 1)),
                normalizer=lambda x: x - mean,
            ),
            [*choices[:2], call("q", ONE, [1.0, 2.0]), call("q", BATCH, BATCH[:, :2])],
        ),
        "value": (
            agents.ValuePolicy(lambda x: tf.argmax(x, 1), snt.Linear(1)),
            [*choices[:2], call("value", BATCH)],
        ),
        "recurrent": (
            agents.RecurrentQPolicy(snt.GRU(3)),
            [
                call("initial_state"),
                call("initial_state", 5),
                call("act", ONE, ONE[:3]),
                call("act", BATCH, BATCH[:, :3], 0.5, MASK, seed=1),
            ],
        ),
    }


def test_every_kind_of_policy_answers_the_same_without_rlops(tmp_path):
    cases, expected = policies_and_calls(), {}
    for name, (policy, calls) in cases.items():
        expected[name] = [tf.nest.flatten(getattr(policy, m)(*a, **o)) for m, a, o in calls]
        policy.export(tmp_path / name)
    (tmp_path / "calls.pickle").write_bytes(pickle.dumps({k: v[1] for k, v in cases.items()}))
    child = subprocess.run(
        [sys.executable, "-c", WITHOUT_RLOPS], cwd=tmp_path, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    answers = pickle.loads((tmp_path / "answers.pickle").read_bytes())
    tf.nest.assert_same_structure(answers, expected)
    for name in cases:
        pairs = zip(tf.nest.flatten(answers[name]), tf.nest.flatten(expected[name]), strict=True)
        for got, wanted in pairs:
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
            np.testing.assert_allclose(got, wanted, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("make", [snt.LSTM, keras.layers.LSTMCell])
def test_a_nested_state_goes_round_and_is_served_flat(tmp_path, make):
    policy = agents.RecurrentQPolicy(make(3))
    expected = policy.act(ONE, policy.act(ONE, policy.initial_state()).state).q_values
    policy.export(tmp_path)
    loaded = agents.load_policy(tmp_path)
    state = loaded.act(ONE, loaded.initial_state()).state
    np.testing.assert_allclose(loaded.act(ONE, state).q_values, expected, atol=1e-6)
    served = loaded.signatures["serving_default"](
        observations=tf.constant(BATCH[:1], tf.float32),
        state_0=state[0][None],
        state_1=state[1][None],
    )
    assert served.keys() == {"action", "q_values", "state_0", "state_1"}
    np.testing.assert_allclose(served["q_values"][0], expected, atol=1e-6)


@pytest.fixture(scope="module")
def stored():
    """Format 1: Q = (observation − 1) @ [[1, 0, −1], [0, 2, 1]]."""
    return agents.load_policy(FIXTURE)


def test_a_method_outlives_the_loaded_object(tmp_path):
    scale = tf.Variable(2.0)
    agents.QPolicy(lambda x: scale * x).export(tmp_path, observation_spec=tf.TensorSpec([2]))
    act = tf.saved_model.load(tmp_path).act
    gc.collect()
    assert act([1.0, 3.0]).q_values.numpy().tolist() == [2, 6]


def test_format_1(stored):
    action, q_values = stored.act([4.0, 2.0])
    assert (action, q_values.numpy().tolist()) == (0, [3, 2, -2])
    assert stored.act([4.0, 2.0], legal_actions_mask=[0, 1, 1]).action == 1
    assert set(stored.act(np.ones((200, 2)), 1.0).action.numpy()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0, 2.0, 3.0, 4.0],), r"observations must have shape \[2\]"),
        (([np.nan, 1.0],), "NaN Q-value"),
        (([1.0, 1.0], 3.0), "epsilon"),
        (([1.0, 1.0], 0.0, [0, 0, 0]), "legal_actions_mask"),
    ],
)
def test_a_loaded_policy_keeps_its_checks(stored, arguments, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        stored.act(*arguments)


def test_damaged_newer_and_missing_exports(tmp_path):
    directory = shutil.copytree(FIXTURE, tmp_path / "policy")
    (directory / "variables" / "variables.index").write_bytes(b"")
    with pytest.raises(storage.DamagedFileError, match=r"variables\.index fails its checksum"):
        agents.load_policy(directory)
    (directory / "saved_model.pb").unlink()
    with pytest.raises(storage.DamagedFileError, match=r"saved_model\.pb is missing"):
        agents.load_policy(directory)
    storage.save_arrays(directory / "assets.extra/rlops.npz", {}, kind="exported policy", version=2)
    with pytest.raises(storage.NewerFormatError, match="Upgrade rlops"):
        agents.load_policy(directory)
    with pytest.raises(storage.DamagedFileError, match="not an exported policy"):
        agents.load_policy(tmp_path)
    with pytest.raises(FileNotFoundError):
        agents.load_policy(tmp_path / "absent")


def test_an_export_replaces_an_export_and_nothing_else(tmp_path):
    directory, policy = shutil.copytree(FIXTURE, tmp_path / "policy"), agents.QPolicy(tf.negative)
    with pytest.raises(ValueError, match="Call act once, or pass observation_spec"):
        policy.export(directory)
    policy.export(directory, observation_spec=tf.TensorSpec([2]))
    assert agents.load_policy(directory).q_values([4.0, 2.0]).numpy().tolist() == [-4, -2]
    assert list(tmp_path.iterdir()) == [directory]
    (directory / "notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"holds notes\.txt"):
        policy.export(directory, observation_spec=tf.TensorSpec([2]))


def test_a_network_that_calls_python_is_refused(tmp_path):
    policy = agents.QPolicy(lambda x: tf.numpy_function(np.negative, [x], tf.float32))
    with pytest.raises(ValueError, match="calls Python"):
        policy.export(tmp_path / "policy", observation_spec=tf.TensorSpec([2]))
    assert not list(tmp_path.iterdir())


@needs_native
def test_a_native_op_never_reaches_an_export(tmp_path):
    def network(x):
        return rlops.l2_project(x, tf.ones_like(x) / 2, [0.0, 4.0])

    traced = tf.function(network, input_signature=[tf.TensorSpec([None, 2])])
    with rlops.backend("native"):
        traced([[1.0, 1.0]])
        agents.QPolicy(network).export(tmp_path, observation_spec=tf.TensorSpec([2]))
    assert b"Rlops" not in (tmp_path / "saved_model.pb").read_bytes()
    with pytest.raises(ValueError, match="already traced with the native op"):
        agents.QPolicy(traced).export(tmp_path, observation_spec=tf.TensorSpec([2]))


def keras_lookup():
    lookup = keras.layers.IntegerLookup(vocabulary=[30, 10], output_mode="multi_hot")
    return keras.Sequential([keras.Input([1], dtype="int64"), lookup])


def table_in_a_closure():
    entries = tf.lookup.KeyValueTensorInitializer(np.int64([30, 10]), np.int64([1, 2]))
    table = tf.lookup.StaticHashTable(entries, 0)
    return lambda x: tf.one_hot(table.lookup(x[:, 0]), 3)


@pytest.mark.parametrize("make", [keras_lookup, table_in_a_closure])
def test_a_lookup_table_goes_with_the_export(tmp_path, make):
    network = make()
    policy = agents.QPolicy(lambda x: tf.cast(network(x), tf.float32))
    policy.export(tmp_path, observation_spec=tf.TensorSpec([1], tf.int64))
    del policy
    q_values = tf.saved_model.load(tmp_path).q_values
    gc.collect()
    np.testing.assert_array_equal(q_values([[10], [30], [7]]), np.eye(3)[[2, 1, 0]])


@pytest.mark.parametrize("recurrent", [False, True])
def test_signatures_with_and_without_a_mask_also_in_tflite(tmp_path, recurrent):
    weights, spec = tf.Variable([[1.0, 0, -1], [0, 2, 1]]), tf.TensorSpec([2])
    inputs = {"observations": np.float32([[4, 1]] * 2)}
    policy = agents.QPolicy(lambda x: x @ weights)
    if recurrent:
        policy = agents.RecurrentQPolicy(
            lambda x, state: (x @ weights + state, state + 1),
            initial_state=lambda size: tf.zeros([size, 3]),
        )
        inputs["state_0"] = np.zeros((2, 3), np.float32)
    policy.export(tmp_path, observation_spec=spec)
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    interpreter, loaded = tf.lite.Interpreter(model_content=lite), tf.saved_model.load(tmp_path)
    # Programs that name no signature get the first.
    assert len(interpreter.get_input_details()) == len(inputs)
    mask = {"legal_actions_mask": np.float32([[0, 1, 1]] * 2)}
    for name, given, action in ("serving_default", inputs, 0), ("serving_masked", inputs | mask, 1):
        served = loaded.signatures[name](**tf.nest.map_structure(tf.constant, given))
        for outputs in served, interpreter.get_signature_runner(name)(**given):
            np.testing.assert_array_equal(outputs["action"], [action] * 2)
            np.testing.assert_array_equal(outputs["q_values"], [[4, 2, -3]] * 2)
            if recurrent:
                np.testing.assert_array_equal(outputs["state_0"], [[1, 1, 1]] * 2)


@pytest.mark.parametrize("values", [[-5, 2**40, 7], ["off", "fan", "kühl"]])
def test_env_action_gives_the_logged_value_of_an_action(tmp_path, values):
    options = dict(normalizer=None, reward_scale=None, needs_mask=False, samples=False)
    own, spec = agents.QPolicy(lambda x: x), tf.TensorSpec([3])
    policy = for_environment(own, spec, Discrete(3), action_values=values, **options)
    policy.export(tmp_path)
    expected = [x.encode() if isinstance(x, str) else x for x in values]
    for actor in policy, agents.load_policy(tmp_path):
        assert actor.env_action(np.eye(3, dtype=np.float32)).numpy().tolist() == expected
        assert actor.env_action([0.0, 1.0, 0.0]).numpy() == expected[1]
