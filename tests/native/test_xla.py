"""Kernels as XLA's custom calls: when they are taken, and all that must still work beside them."""

import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.interop import private_xla
from rlops._core.native import xla
from tests.backends import needs_native
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import KERNEL_COVER

pytestmark = needs_native

ROWS = 4096  # Enough for `auto` to take the kernel.
Z = tf.constant(np.tile([[0.25], [0.5], [1.0], [1.75]], [ROWS // 4, 1]), tf.float32)
UNKNOWN = [tf.TensorSpec([None, 1])]


@pytest.fixture(autouse=True)
def auto():
    with rlops.backend("auto"):
        yield


def square(z):
    """z², since the projection of a point keeps its mean."""
    mass = rlops.l2_project(z, tf.ones_like(z), [0.0, 1.0, 2.0])
    return tf.square(mass[:, 1:2] + 2 * mass[:, 2:])


def slope(function, z):
    with tf.GradientTape() as tape:
        tape.watch(z)
        result = function(z)
    return tape.gradient(result, z)


def compiled(function, signature=None):
    return tf.function(lambda z: function(z), signature, jit_compile=True, autograph=False)


def calls_kernel(function, *inputs, op="RlopsProject"):
    hlo = function.experimental_get_compiler_ir(*inputs)("optimized_hlo")
    return f'custom_call_target="{op}"' in hlo


def assert_equal(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_this_tensorflow_has_a_route():
    assert xla.route() in xla.ROUTES


@pytest.mark.parametrize("signature", [None, UNKNOWN], ids=["known", "unknown"])
def test_auto_takes_the_kernel_for_value_and_gradient(signature):
    both = compiled(lambda z: (square(z), slope(square, z)), signature)
    assert_equal(both(Z), [Z**2, 2 * Z])
    assert calls_kernel(both, Z)
    assert calls_kernel(both, Z, op="RlopsProjectGrad")


def test_a_compiled_function_takes_no_hidden_argument():
    assert len(compiled(square).get_concrete_function(Z).inputs) == 1


def test_small_inputs_take_stock_ops_unless_native_is_asked_for():
    assert not calls_kernel(compiled(square), Z[:4])
    with rlops.backend("native"):
        assert calls_kernel(compiled(square), Z[:4])
    with rlops.backend("graph"):
        assert not calls_kernel(compiled(square), Z)


@pytest.mark.parametrize("cause", ["no way", "XLA on a GPU", "TPU"])
def test_with_no_route_auto_takes_stock_ops_and_native_says_why(monkeypatch, cause):
    if cause == "no way":
        monkeypatch.setattr(xla, "route", lambda: None)
    elif cause == "XLA on a GPU":
        monkeypatch.setattr(xla, "route", lambda: xla.PLAIN)
        gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda *kind: [gpu])
    else:
        monkeypatch.setattr(private_xla, "inside_tpu_computation", lambda: True)
    assert "Rlops" not in str(compiled(square).get_concrete_function(Z).graph.as_graph_def())
    with rlops.backend("native"), pytest.raises(RuntimeError, match=f"l2_project.*{cause}"):
        compiled(square)(Z)


@pytest.mark.deep
@pytest.mark.parametrize("case", KERNEL_COVER, ids=lambda case: case.name)
def test_the_older_route_with_unknown_sizes(monkeypatch, case):
    """The conformance checks take the newest route, on known sizes."""
    monkeypatch.setattr(xla, "route", lambda: xla.PLAIN)
    inputs = case.draw()
    tensors = case.tensors(inputs)
    specs = {k: tf.TensorSpec([None] * x.ndim, x.dtype) for k, x in tensors.items()}
    with rlops.backend("native"):
        outputs, gradients = compiled(case.evaluate, [specs])(tensors)
    assert_close(outputs, case.expected(inputs))
    assert_same_gradients(gradients, case.evaluate(tensors)[1])


def test_a_bad_support_gives_nan():
    with rlops.backend("native"):
        project = compiled(lambda support: rlops.l2_project([[0.5]], [[1.0]], support))
        assert np.isnan(project(tf.constant([1.0, 0.0]))).all()


@pytest.mark.deep
def test_second_derivatives():
    assert_equal(compiled(lambda z: slope(lambda z: slope(square, z), z))(Z), 2 + 0 * Z)


@pytest.mark.deep
@pytest.mark.parametrize("signature", [None, UNKNOWN], ids=["known", "unknown"])
def test_tapes_outside_the_compiled_function(signature):
    function = compiled(square, signature)
    assert_equal(slope(function, Z), 2 * Z)
    assert_equal(slope(lambda z: slope(function, z), Z), 2 + 0 * Z)
    assert_equal(tf.function(lambda z: slope(function, z))(Z), 2 * Z)


@pytest.mark.deep
@pytest.mark.parametrize(("rows", "atoms"), [(256, 51), (8, 8)])
def test_a_second_derivative_outside_a_compiled_c51_loss(rows, atoms):
    """The loss is a cross-entropy, whose Hessian is diag(p) − ppᵀ for any target."""
    support, ones = tf.linspace(-1.0, 1.0, atoms), tf.ones([rows])
    logits, direction = tf.zeros([rows, 1, atoms]), tf.one_hot([[0]] * rows, atoms)

    def loss(z):
        actions = tf.zeros([rows], tf.int32)
        return rlops.categorical_dist_qlearning(support, z, actions, ones, ones, support, z).loss

    function = compiled(loss)
    second = slope(lambda z: slope(function, z) * direction, logits)
    np.testing.assert_allclose(second, direction / atoms - 1 / atoms**2, atol=1e-6)


@pytest.mark.deep
def test_a_third_derivative_outside_a_compiled_function():
    """The mean cubed, whose third derivative along a vector of ones is 6."""
    everywhere = tf.ones([1 << 14], tf.bool)
    function = compiled(lambda z: rlops.masked_mean(z + tf.zeros([1 << 14]), everywhere) ** 3)
    assert_equal(slope(lambda z: slope(lambda z: slope(function, z), z), tf.constant(0.5)), 6)


@pytest.mark.deep
@pytest.mark.parametrize("around", [square, compiled(square), tf.function(square)])
def test_forward_mode(around):
    def derivative(z):
        with tf.autodiff.ForwardAccumulator(z, tf.ones_like(z)) as accumulator:
            result = around(z)
        return accumulator.jvp(result)

    assert_equal((compiled(derivative) if around is square else derivative)(Z), 2 * Z)


@pytest.mark.deep
def test_loops_and_conditions():
    def twice(z):
        step = lambda i, z: (i + 1, square(z) / 2)  # noqa: E731
        return tf.while_loop(lambda i, z: i < 2, step, (0, z), maximum_iterations=2)[1]

    def chosen(z):
        return tf.cond(z[0, 0] > 0, lambda: square(z), lambda: -z)

    looped = compiled(lambda z: slope(twice, z))
    assert_equal(looped(Z), Z**3 / 2)
    assert calls_kernel(looped, Z, op="RlopsProjectGrad")
    assert_equal(compiled(lambda z: slope(chosen, z))(Z), 2 * Z)


@pytest.mark.deep
def test_vectorized_map_and_jacobian():
    mapped = compiled(lambda z: tf.vectorized_map(square, tf.stack([z, z / 2])))
    assert_equal(mapped(Z), [Z**2, Z**2 / 4])

    def jacobian(z):
        with tf.GradientTape() as tape:
            tape.watch(z)
            first = square(z)[:2, 0]
        return tape.jacobian(first, z)[:, :2, 0]

    assert_equal(compiled(jacobian)(Z), [[0.5, 0], [0, 1]])


def test_a_compiled_function_in_a_session_and_in_a_dataset():
    function = compiled(square)
    assert_equal(tf.data.Dataset.from_tensors(Z).map(function).get_single_element(), Z**2)
    values = Z.numpy()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert_equal(session.run(function(tf.constant(values))), values**2)


@pytest.mark.deep
def test_a_keras_model_trains_on_a_kernel():
    def loss(target, predicted):
        return tf.square(square(predicted) - target)

    layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Sequential([keras.Input([1]), layer])
    model.compile(keras.optimizers.Adam(0.05), loss, jit_compile=True)
    targets = (Z / 2) ** 2
    model.fit(Z, targets, batch_size=ROWS // 4, epochs=20, verbose=0)
    assert float(layer.kernel[0, 0]) == pytest.approx(0.5, abs=0.02)
    step = tf.function(model.train_step, jit_compile=True)
    assert calls_kernel(step, (Z, targets))
    assert calls_kernel(step, (Z, targets), op="RlopsProjectGrad")


WITHOUT_RLOPS = """
import sys
import tensorflow as tf

z = tf.fill([int(sys.argv[1]), 1], 1.5)
for path in sys.argv[2:]:
    function = tf.saved_model.load(path).function
    with tf.GradientTape() as tape:
        tape.watch(z)
        result = function(z)
    print(float(result[0, 0]), float(tape.gradient(result, z)[0, 0]))
assert "rlops" not in sys.modules
"""


@pytest.mark.deep
def test_saved_functions_load_and_differentiate_without_rlops(tmp_path):
    functions = [compiled(square), compiled(square, UNKNOWN)]
    assert all(calls_kernel(function, Z) for function in functions)
    # Saving traces a tf.function again, but not a concrete one.
    functions += [function.get_concrete_function(Z) for function in functions]
    paths = [str(tmp_path / str(i)) for i in range(len(functions))]
    for function, path in zip(functions, paths, strict=True):
        module = tf.Module()
        module.function = function
        tf.saved_model.save(module, path, signatures=functions[-1] if path == paths[-1] else {})
        assert b"XlaCallModule" not in Path(path, "saved_model.pb").read_bytes()
    assert calls_kernel(compiled(functions[2]), Z)
    command = [sys.executable, "-c", WITHOUT_RLOPS, str(ROWS), *paths]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.stdout.splitlines() == ["2.25 3.0"] * 4, done.stderr


ROOT = Path(__file__).parents[2]
FFI_HEADER = Path(tf.sysconfig.get_include(), "xla/ffi/api/c_api.h")
# Our struct and field, and XLA's.
FIELDS = """
    AllocateArguments.alignment XLA_FFI_DeviceMemory_Allocate_Args.alignment
    AllocateArguments.data XLA_FFI_DeviceMemory_Allocate_Args.data
    Api.version XLA_FFI_Api.api_version
    Api.create_error XLA_FFI_Api.XLA_FFI_Error_Create
    Api.destroy_error XLA_FFI_Api.XLA_FFI_Error_Destroy
    Api.register_handler XLA_FFI_Api.XLA_FFI_Handler_Register
    Api.get_stream XLA_FFI_Api.XLA_FFI_Stream_Get
    Api.allocate XLA_FFI_Api.XLA_FFI_DeviceMemory_Allocate
    Api.free XLA_FFI_Api.XLA_FFI_DeviceMemory_Free
    Attributes.values XLA_FFI_Attrs.attrs
    Buffer.data XLA_FFI_Buffer.data
    Buffer.dims XLA_FFI_Buffer.dims
    Buffers.buffers XLA_FFI_Args.args
    CallFrame.context XLA_FFI_CallFrame.ctx
    CallFrame.outputs XLA_FFI_CallFrame.rets
    CallFrame.attributes XLA_FFI_CallFrame.attrs
    CreateErrorArguments.code XLA_FFI_Error_Create_Args.errc
    FreeArguments.size XLA_FFI_DeviceMemory_Free_Args.size
    FreeArguments.data XLA_FFI_DeviceMemory_Free_Args.data
    GetStreamArguments.stream XLA_FFI_Stream_Get_Args.stream
    Metadata.traits XLA_FFI_Metadata.traits
    MetadataExtension.metadata XLA_FFI_Metadata_Extension.metadata
    RegisterArguments.execute XLA_FFI_Handler_Register_Args.bundle.execute
    Scalar.value XLA_FFI_Scalar.value
"""


@pytest.mark.skipif(not (ROOT / "rlops/cc").exists(), reason="needs the source tree")
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_our_structs_are_laid_out_as_those_of_xla():
    if xla.route() != xla.TYPED:
        pytest.skip("this TensorFlow does not export the interface")
    source = f'#include "{FFI_HEADER}"\n#include "rlops/cc/glue/xla_ffi_api.h"\n'
    for line in FIELDS.strip().splitlines():
        ours, theirs = (name.replace(".", ", ", 1) for name in line.split())
        source += f"static_assert(offsetof(rlops::ffi::{ours}) == offsetof({theirs}));\n"
    command = ["c++", "-std=c++17", "-fsyntax-only", "-fpermissive", f"-I{ROOT}", "-xc++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
