"""TensorFlow's private names. A release that changes one fails here, by name."""

import gc
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.interop import private, private_calls, private_names, probability
from rlops._core.native import xla


@pytest.fixture(params=["in_place", "moved"])
def either_way(request, monkeypatch):
    """Runs a test with the private names, and then with the public ways that stand in for them."""
    if request.param == "moved":
        for module in (private, private_calls):
            monkeypatch.setattr(module, "find", lambda name: None)


def test_this_tensorflow_has_every_name():
    assert private_names.missing() == []


def test_static_shape():
    class OnlyPublic:
        def __init__(self, shape):
            self.shape = tf.TensorShape(shape)

    with tf.Graph().as_default():
        for shape in [(2, None), (), None]:
            assert private.static_shape(tf.compat.v1.placeholder(tf.float32, shape)) == shape
            assert private.static_shape(OnlyPublic(shape)) == shape
    assert private.static_shape(tf.zeros([2, 3])) == (2, 3)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_inside_xla(jit_compile):
    inner = tf.function(lambda: tf.constant(private.inside_xla()))
    assert tf.function(lambda: inner(), jit_compile=jit_compile)() == jit_compile


def test_eager_mode(either_way):
    @tf.function
    def traced():
        with private.eager_mode():
            return tf.executing_eagerly()

    assert traced()


@tf.RegisterGradient("RlopsTestTriple")
def _triple(node, upstream):
    return 3 * upstream


def test_record_on_tapes():
    x = tf.constant(1.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.constant(5.0)
        private.record_on_tapes("RlopsTestTriple", [x], y)
    assert tape.gradient(y, x) == 3


@tf.RegisterGradient("RlopsTestWanted")
def _wanted(node, upstream):
    return [upstream * float(private.gradient_is_unwanted(node, i)) for i in (1, 0)]


def test_gradient_is_unwanted():
    x, unwatched = tf.constant(1.0), tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.constant(7.0)
        private.record_on_tapes("RlopsTestWanted", [x, unwatched], y)
    assert tape.gradient(y, x) == 1
    assert not private.gradient_is_unwanted(object(), 0)


def test_is_persistent_and_recording():
    with tf.GradientTape(persistent=True) as persistent, tf.GradientTape() as once:
        assert private.is_persistent_and_recording(persistent)
        assert not private.is_persistent_and_recording(once)
    assert not private.is_persistent_and_recording(persistent)
    assert not private.is_persistent_and_recording(None)


def _magnitude(x):
    if x < 0:
        x = -x
    return x


def test_autograph_skips_what_is_hidden_but_not_its_converted_callback(either_way):
    @private.hide_from_autograph
    def call(callback, x, convert):
        return (private.convert_as_the_caller_would(callback) if convert else callback)(x)

    traced = tf.function(lambda x, convert: call(_magnitude, x, convert))
    assert traced(tf.constant(-2.0), True) == 2
    with pytest.raises(tf.errors.OperatorNotAllowedInGraphError):
        traced(tf.constant(-2.0), False)


@pytest.mark.parametrize(
    ("tensorflow", "release", "shown"),
    [
        ("2.16.2", "0.25.0", "2.18.0"),
        ("2.16.2", "0.24.0", "2.16.2"),
        ("2.19.0", "0.25.0", "2.19.0"),
    ],
)
def test_the_version_is_changed_only_for_one_pair_and_put_back(
    monkeypatch, tensorflow, release, shown
):
    monkeypatch.setattr(tf, "__version__", tensorflow)
    monkeypatch.setattr(metadata, "version", lambda package: release)
    with probability.allow_older_tensorflow():
        assert tf.__version__ == shown
    assert tf.__version__ == tensorflow


def test_a_trace_leads_to_its_tables_and_not_its_variables():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2.0]), 0.0)
    scale, shift = tf.Variable(3.0), tf.constant([1.0])
    trace = tf.function(lambda: table[tf.constant(1)] * scale + shift).get_concrete_function()
    assert private.captured_resources(trace) == [table]


def test_host_view():
    for value in (2.0, [1.0, 2.0]):
        assert private.host_view(tf.constant(value, tf.bfloat16)).astype(float).tolist() == value


def test_device_scopes_are_seen_from_inside_a_trace():
    def inner():
        graphs = list(private.enclosing_functions())
        assert [graph.name for graph in graphs] == ["inner", "outer"]
        assert private.eager_device_scope().endswith("GPU:1")

    def outer():
        with tf.device("/gpu:1"):
            tf.function(inner, autograph=False).get_concrete_function()

    assert private.eager_device_scope() == ""
    with tf.device("CPU"):
        tf.function(outer, autograph=False).get_concrete_function()


def test_a_hidden_variable_may_be_made_in_any_trace(either_way):
    def read(start):
        return tf.raw_ops.ReadVariableOp(resource=private.hidden_variable([start]), dtype=tf.int64)

    traced = tf.function(read, autograph=False)
    assert [int(traced(start)[0]) for start in (3, 4, 3)] == [3, 4, 3]


@pytest.mark.deep
@pytest.mark.parametrize("jit", [False, True])
def test_a_direct_call_outlives_its_function_and_changes_its_variables(either_way, jit):
    total = tf.Variable([1.0, 2.0])
    function = tf.function(lambda x: (total.assign_add(x), x), jit_compile=jit, autograph=False)
    call = private_calls.direct_call(function.get_concrete_function(tf.TensorSpec([2])), xla=jit)
    del function
    gc.collect()
    given = np.float32([10, 20])
    results = call([given])
    given[:] = 0
    np.testing.assert_array_equal([*results, total.numpy()], [[11, 22], [10, 20], [11, 22]])


def test_inside_save(either_way, tmp_path):
    module = tf.Module()
    module.saving = tf.function(lambda: tf.constant(private.inside_save()), [], autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    assert not module.saving()
    assert tf.saved_model.load(str(tmp_path)).saving()


def test_carries_tangents():
    def found(x, y):
        with tf.autodiff.ForwardAccumulator(x, x), tf.GradientTape() as tape:
            tape.watch(y)
            return [private.carries_tangents(z) for z in ([tf.constant(1), 2 * x], [y])]

    for run in (found, tf.function(found)):
        assert [bool(flag) for flag in run(tf.constant(1.0), tf.constant(2.0))] == [True, False]


@pytest.fixture
def move(monkeypatch):
    """Takes the private names that start with a prefix away."""
    resolve = private_names._resolve

    def move(prefix):
        monkeypatch.setattr(
            private_names, "_resolve", lambda x: None if x.startswith(prefix) else resolve(x)
        )
        private_names.find.cache_clear()
        xla.route.cache_clear()

    yield move
    private_names.find.cache_clear()
    xla.route.cache_clear()


@pytest.mark.deep
@pytest.mark.parametrize("path", private_names.PATHS)
def test_results_are_right_when_a_name_has_moved(move, path):
    def first_return(discount):
        """1 + 2γ + 4γ², and its derivative."""
        rewards = tf.tile([[1.0], [2.0], [4.0]], [1, 1 << 14])  # Enough for a kernel under XLA.
        with tf.GradientTape() as tape:
            tape.watch(discount)
            discounts = discount + tf.zeros_like(rewards)
            y = rlops.discounted_returns(rewards, discounts, 0.0, stop_target_gradients=False)[0, 0]
        return y, tape.gradient(y, discount)

    move(path)
    with rlops.backend("auto"):
        for jit_compile in (False, True):
            function = tf.function(first_return, autograph=False, jit_compile=jit_compile)
            assert [float(y) for y in function(tf.constant(0.5))] == [3, 6]
    assert private_names.missing() == [path.replace(":", ".")]


MOVED = """
import sys
import tensorflow as tf

for name in sys.argv[1:]:
    parent, _, child = name.rpartition(".")
    vars(sys.modules.get(parent, sys)).pop(child, None)
    sys.modules[name] = None

import rlops
import rlops.agents
from rlops.cli import main

sys.exit(main(["doctor"]))
"""


@pytest.mark.deep
def test_rlops_imports_when_private_modules_have_moved_and_the_doctor_says_why():
    modules = [
        "tensorflow.compiler.tf2xla.python.xla",
        "tensorflow.python.saved_model.save_context",
    ]
    command = [sys.executable, "-c", MOVED, *modules]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "slower, with the same results: this TensorFlow has moved" in done.stdout
    assert all(module in done.stdout for module in modules)
