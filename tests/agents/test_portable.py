"""ONNX Runtime and LiteRT give the actions of the SavedModel."""

import sys

import keras
import numpy as np
import pytest
import sonnet as snt
import tensorflow as tf
from gymnasium import spaces

from rlops import agents, cli
from rlops.agents.environments.actions import plain_space
from rlops.agents.environments.spaces import choice_sizes
from rlops.agents.policies.base import for_environment
from rlops.agents.training.config import AGENTS, agent_class
from tests.agents.fakes import Scripted, new_run, short_run
from tests.agents.test_actions import MACHINE, NO_INTEGER, Menu

pytestmark = pytest.mark.deep

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
litert = pytest.importorskip("ai_edge_litert.interpreter")

SLOW = pytest.mark.slow
SUFFIXES = ".onnx", ".tflite"
VECTOR = spaces.Box(np.float32([90, -0.01, -5]), np.float32([110, 0.01, 5]))
NESTED = spaces.Dict(
    arm=VECTOR,
    heat=spaces.Box(300, 400, ()),
    mode=spaces.Discrete(3, start=1),
    time=spaces.Tuple([spaces.Box(10**10, 10**10 + 50, (), np.int64), spaces.MultiBinary(2)]),
)
CHOICE, FORCES = spaces.Discrete(4, start=-2), spaces.Box(-0.3, 0.9, (2, 1), np.float64)


class Model:
    """An exported file in its runtime. It takes and gives lists, in the order of the file."""

    def __init__(self, path):
        if path.suffix == ".onnx":
            session, graph = onnxruntime.InferenceSession(path), onnx.load(path).graph
            self.inputs, self.outputs = ([x.name for x in y] for y in (graph.input, graph.output))
            self._run = lambda named: session.run(None, named)
            self.ops = {node.op_type for node in graph.node}
            self.arrays = list(map(onnx.numpy_helper.to_array, graph.initializer))
            self.types = {x.dtype.type for x in self.arrays}
            return
        lite = litert.Interpreter(str(path))
        runner = lite.get_signature_runner()

        def names(listed, named):
            return [next(k for k in named if named[k]["index"] == x["index"]) for x in listed]

        self.inputs = names(lite.get_input_details(), runner.get_input_details())
        self.outputs = names(lite.get_output_details(), runner.get_output_details())
        self._run = lambda named: list(map(runner(**named).get, self.outputs))
        self.ops = {op["op_name"] for op in lite._get_ops_details()}
        self.types = {x["dtype"] for x in lite.get_tensor_details()}

    def __call__(self, *nests):
        return self._run(dict(zip(self.inputs, tf.nest.flatten(nests), strict=True)))


def exported(policy, directory):
    for suffix in SUFFIXES:
        policy.export(directory / f"policy{suffix}")
        yield Model(directory / f"policy{suffix}")


def draw(space, count):
    """A batch, of the types that an export takes."""
    batch = tf.nest.map_structure(lambda *x: np.array(x), *(space.sample() for _ in range(count)))
    return tf.nest.map_structure(lambda x: np.float32(x) if x.dtype.kind == "f" else x, batch)


def scramble(run, rng):
    """Gives an untrained run statistics, and weights at which the observation matters."""
    run.observation_space.seed(0)
    seen, normalization = draw(run.observation_space, 20), run.agent.normalization
    normalization.observations.update(seen)
    normalization.count_rewards(*rng.normal(3, 1, (2, 20)))
    for name, variable in run.agent.variables.items():
        if "integers" in name and name.endswith(("mean", "count")):
            variable.assign(np.full(variable.shape, 10**10 + 24.3))
        elif "integers" in name:
            variable.assign(np.full(variable.shape, 200.0))
        elif variable.trainable and variable.shape:
            fan_in = np.prod(variable.shape[:-1]) if len(variable.shape) > 1 else 100
            variable.assign(np.float32(rng.normal(0, 1.5 / fan_in**0.5, variable.shape)))


def assert_acts_as_the_saved_model(run, directory, sizes=()):
    """`sizes` are those of the choices, if the policy takes a mask."""
    rng = np.random.default_rng(0)
    scramble(run, rng)
    run.policy.export(directory / "saved")
    saved = tf.saved_model.load(directory / "saved")
    for model in exported(run.policy, directory):
        assert np.float64 not in model.types
        assert not [x for x in model.ops if any(y in x.lower() for y in ("flex", "rand", "nomial"))]
        assert model.outputs[0].startswith("action")
        taken = []
        for count in 1, 3, 16:
            full = [saved.initial_state(count)] if hasattr(saved, "initial_state") else []
            own = [np.zeros((count, x.shape[1] // 2), np.float32) for x in full]
            for _ in range(2):
                observations = draw(run.observation_space, count)
                legal = [rng.permuted(np.tile(np.arange(n) > 0, (count, 1)), axis=1) for n in sizes]
                mask = [np.hstack(legal).astype(np.float32)] if sizes else []
                expected = saved.env_action(observations, *full, *mask)
                results = model(observations, *own, *mask)
                if full:
                    expected, full, own = expected[0], [expected[1]], [results.pop()]
                for result, wanted in zip(results, tf.nest.flatten(expected), strict=True):
                    if wanted.dtype.is_floating:
                        assert (result.shape, result.dtype) == (wanted.shape, np.float32)
                        np.testing.assert_allclose(result, wanted, atol=1e-4)
                    else:
                        np.testing.assert_array_equal(result, wanted.numpy(), strict=True)
                taken += [str([x[row] for x in results]) for row in range(count)]
        assert len(set(taken)) > 1


def every_agent():
    for name in AGENTS:
        for actions in CHOICE, FORCES:
            if agent_class(name).fits(plain_space(actions)):
                marks = [] if name == "dqn" else SLOW
                yield pytest.param(
                    name, actions, marks=marks, id=f"{name}-{type(actions).__name__}"
                )


@pytest.mark.parametrize(("name", "actions"), list(every_agent()))
def test_every_agent_with_statistics_masks_and_a_dict(tmp_path, name, actions):
    sizes = choice_sizes(actions) if agent_class(name).supports_masks else []
    settings = dict(normalize_observations=True, action_masks=bool(sizes))
    run = new_run(name, lambda: Scripted(NESTED, actions), **settings)
    assert_acts_as_the_saved_model(run, tmp_path, sizes)


def keras_network(space):
    layers = keras.layers
    normalized = [layers.Dense(8), layers.LayerNormalization(), layers.BatchNormalization()]
    return keras.Sequential([*normalized, layers.Dropout(0.5), layers.Activation("silu")])


GRID = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[-1, 0], [5, 0]])
CASES = {
    "mixed": ("recurrent_ppo", VECTOR, MACHINE, {"action_masks": True, "memory_size": 4}),
    "keras": ("ppo", VECTOR, GRID, {"action_masks": True, "network": keras_network}),
    "whole": ("sac", VECTOR, spaces.Box(0, 9, (2,), np.uint8), {}),
    "unmasked": ("dqn", spaces.Discrete(30), spaces.Discrete(20), {}),
    "buttons": ("impala", spaces.MultiDiscrete([3, 5]), spaces.MultiBinary([2, 2]), {}),
    "image": ("ppo", spaces.Box(0, 255, (2, 40, 36), np.uint8), FORCES, {}),
    "board": ("ppo", spaces.Box(-3, 9, (6, 6, 2)), FORCES, {"layer_norm": True}),
    "float image": ("ddpg", spaces.Box(0, 9, (96, 96, 3)), FORCES, {}),
    "cleanrl": ("ppo", VECTOR, FORCES, {"scaling_rules": "cleanrl", "frame_stack": 2}),
}


@pytest.mark.parametrize("case", [pytest.param(x, marks=[SLOW] * (x != "mixed")) for x in CASES])
def test_other_spaces_and_networks(tmp_path, case):
    name, observations, actions, settings = CASES[case]
    run = new_run(name, lambda: Scripted(observations, actions), **settings)
    sizes = choice_sizes(plain_space(actions)) if "action_masks" in settings else []
    assert_acts_as_the_saved_model(run, tmp_path, sizes)


def test_names_and_order_no_critic_and_no_action_for_a_bad_row(tmp_path):
    actions = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, ())])
    run = new_run("recurrent_ppo", lambda: Scripted(VECTOR, actions), action_masks=True)
    for variable in run.agent.critic.trainable_variables:
        variable.assign(tf.fill(variable.shape, 0.12345))
    observations, state = np.zeros((4, 3), np.float32), np.zeros((4, 128), np.float32)
    mask = np.float32([[0, 1], [0, 1], [0, 1], [0, 0]])
    observations[1, 2] = state[2, 0] = np.nan
    for model, suffix in zip(exported(run.policy, tmp_path), SUFFIXES, strict=True):
        assert model.inputs == ["observations", "state", "legal_actions_mask"]
        assert model.outputs == ["action_0", "action_1", "next_state"]
        assert np.float32(0.12345).tobytes() not in (tmp_path / f"policy{suffix}").read_bytes()
        choice, number, _ = model(observations, state, mask)
        np.testing.assert_array_equal(choice, [1, NO_INTEGER, NO_INTEGER, NO_INTEGER])
        np.testing.assert_array_equal(np.isnan(number), [False, True, True, False])


@pytest.mark.parametrize(
    ("values", "none"), [([-5, 2**40, 7], NO_INTEGER), (["off", "fan", "kühl"], "")]
)
def test_logged_values(tmp_path, values, none):
    options = dict(normalizer=None, reward_scale=None, needs_mask=True, samples=False)
    own, spec = agents.QPolicy(lambda x: x), tf.TensorSpec([3])
    policy = for_environment(own, spec, spaces.Discrete(3), action_values=values, **options)
    q_values = np.float32([[3, 2, 1], [3, 2, 2], [-3, -2, -1], [0, 0, 0], [0, 0, np.nan]])
    mask = np.float32([[1, 1, 1], [0, 1, 1], [1, 0, 1], [0, 0, 0], [1, 1, 1]])
    for model in exported(policy, tmp_path):
        (actions,) = model(q_values, mask)
        assert [x.decode() if isinstance(x, bytes) else x for x in actions] == [*values, none, none]


def test_an_observed_mask_is_no_input_of_its_own(tmp_path):
    for model in exported(new_run("dqn", Menu, action_masks=True).policy, tmp_path):
        assert model.inputs == ["observations_action_mask"]
        np.testing.assert_array_equal(model(np.eye(4, dtype=np.int8))[0], range(4))


@SLOW
def test_a_nested_state_of_ones_own_policy(tmp_path):
    core = snt.DeepRNN([snt.LSTM(5), snt.Linear(3)])
    policy = agents.RecurrentQPolicy(core, observation_spec=tf.TensorSpec([3]))
    observations, state = (
        draw(VECTOR, 3),
        policy.act(draw(VECTOR, 3), policy.initial_state(3)).state,
    )
    action, _, after = policy.act(observations, state)
    for model in exported(policy, tmp_path):
        results = model(observations, tf.nest.map_structure(np.array, state))
        for result, wanted in zip(results, tf.nest.flatten([action, after]), strict=True):
            np.testing.assert_allclose(result, wanted, atol=1e-5)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_model_replaces_only_a_model_and_only_if_it_runs(tmp_path, suffix):
    path, spec = tmp_path / f"policy{suffix.upper()}", tf.TensorSpec([3])
    policy = agents.QPolicy(lambda x: x, observation_spec=spec)
    path.write_text("My notes.")
    with pytest.raises(FileExistsError, match=r"is no \w+ model"):
        policy.export(path)
    assert path.read_text() == "My notes."
    path.write_text("")
    for _ in range(2):
        policy.export(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"cannot hold this policy.*Digamma"):
        agents.QPolicy(tf.math.digamma, observation_spec=spec).export(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_model_that_gives_other_actions_is_refused(tmp_path, monkeypatch):
    spec = tf.TensorSpec([3])
    agents.QPolicy(lambda x: -x, observation_spec=spec).export(tmp_path / "other.tflite")
    other = (tmp_path / "other.tflite").read_bytes()
    monkeypatch.setattr(tf.lite.TFLiteConverter, "convert", lambda _: other)
    with pytest.raises(ValueError, match="its action is not that of TensorFlow"):
        agents.QPolicy(lambda x: x, observation_spec=spec).export(tmp_path / "policy.tflite")
    assert not (tmp_path / "policy.tflite").exists()


def test_the_command(tmp_path, capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(agents.QPolicy.__base__, "export", lambda *_: None)
        run = short_run(tmp_path / "run", "ppo", "CartPole-v1", steps=16, sample=True)

    def export(name, *flags):
        status = cli.main(["export", str(tmp_path / "run"), "--out", str(tmp_path / name), *flags])
        return status, "".join(capsys.readouterr())

    for name, message in ("a.onnx", "--no-sample"), ("a.onx", "must end in .onnx or .tflite"):
        status, printed = export(name)
        assert status == 1 and message in printed and not (tmp_path / name).exists()
    status, printed = export("a.onnx", "--no-sample", "--best")
    assert status == 0 and "a.onnx: ppo on CartPole-v1, step 16" in printed
    observations = np.random.default_rng(0).normal(0, 0.1, (9, 4)).astype(np.float32)
    expected = np.argmax(run.policy.action_probs(observations), axis=1)
    np.testing.assert_array_equal(Model(tmp_path / "a.onnx")(observations)[0], expected)

    monkeypatch.delitem(sys.modules, "rlops.agents.policies.portable.onnx_format")
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    status, printed = export("b.onnx", "--no-sample")
    assert status == 1 and "tf2onnx is missing. Install rlops with its onnx extra" in printed
