"""When a compiled function takes the CUDA kernels, with the CPU standing in for a GPU."""

import json
import warnings

import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.native import cuda, cuda_check, loader, xla
from rlops.cli import main, self_test
from tests.backends import needs_native

pytestmark = needs_native

# Large enough for `auto` to take a kernel.
Z = tf.fill([1 << 16, 1], 0.25)
LOGITS = tf.zeros([1 << 10, 64])


def project(z):
    return rlops.l2_project(z, tf.ones_like(z), [0.0, 1.0])


def entropy_and_gradient(logits):
    with tf.GradientTape() as tape:
        tape.watch(logits)
        entropy = rlops.categorical_entropy(logits)
    return entropy, tape.gradient(entropy, logits)


def q_learning(q):
    ones = tf.ones(q.shape[0])
    return rlops.qlearning(q, tf.zeros_like(ones, tf.int32), ones, ones, q).loss


def compiled(function):
    return tf.function(lambda x: function(x), jit_compile=True, autograph=False)


def has_custom_call(function, x):
    return "Rlops" in str(compiled(function).get_concrete_function(x).graph.as_graph_def())


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """A GPU, and a library that has loaded. Any warning that a test does not expect fails it."""
    if xla.route() != xla.TYPED:
        pytest.skip("this TensorFlow does not export the interface")
    library = loader.Library(loader.CPU.ops, cuda.PATH, None)
    monkeypatch.setattr(loader, "LIBRARIES", {"cpu": loader.CPU, "cuda": library})
    monkeypatch.setattr(cuda, "_gpus", lambda: ["/CPU:0"])
    monkeypatch.setattr(cuda, "_XLA_PROBLEMS", {})
    with warnings.catch_warnings(record=True) as caught, rlops.backend("auto"):
        warnings.simplefilter("always")
        yield
    assert not [w for w in caught if "rlops is using" in str(w.message)]


@pytest.fixture
def checks(monkeypatch):
    """Lets every check pass without running. Lists the device and the op of each."""
    made = []

    def fault(device, kernels, *, under_xla):
        assert under_xla
        made.extend((device, op) for op in kernels)

    monkeypatch.setattr(cuda_check, "fault", fault)
    return made


def spoil(monkeypatch, op, change):
    sound = xla.call

    def call(name, *inputs, **options):
        results = sound(name, *inputs, **options)
        return change(results) if name == op else results

    monkeypatch.setattr(xla, "call", call)


def doctor(monkeypatch, capsys, *flags):
    monkeypatch.setattr(self_test, "run", lambda backend: {})
    return main(["doctor", *flags]), capsys.readouterr().out


def test_a_kernel_that_passes_its_check_is_called():
    function = compiled(project)
    np.testing.assert_allclose(function(Z)[-1], [0.75, 0.25])
    assert 'custom_call_target="RlopsProject"' in function.experimental_get_compiler_ir(Z)("hlo")
    assert cuda._XLA_PROBLEMS == {"RlopsProject": None}


def test_an_op_is_checked_once_on_each_gpu_when_it_is_first_needed(monkeypatch, checks):
    monkeypatch.setattr(cuda, "_gpus", lambda: ["/GPU:0", "/GPU:1"])
    assert not has_custom_call(project, Z[:4])
    assert checks == []
    assert has_custom_call(project, Z)
    assert has_custom_call(project, Z)
    assert checks == [("/GPU:0", "RlopsProject"), ("/GPU:1", "RlopsProject")]


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs XLA's operators for a GPU")
def test_tensorflow_lowers_the_calls_for_a_gpu(checks):
    lower = compiled(entropy_and_gradient).experimental_get_compiler_ir(LOGITS)
    hlo = lower("hlo", platform_name="GPU")
    assert 'custom_call_target="RlopsLogProbEntropy"' in hlo
    assert 'custom_call_target="RlopsLogProbEntropyGrad"' in hlo


def test_an_op_with_no_cuda_kernel_takes_its_twin(checks):
    assert not has_custom_call(q_learning, LOGITS)
    with rlops.backend("native"), pytest.raises(RuntimeError, match="no kernel for GPU"):
        compiled(q_learning)(LOGITS)


def test_a_build_with_no_library_quietly_takes_stock_ops(monkeypatch, capsys):
    monkeypatch.setattr(cuda, "library", lambda: None)
    assert not has_custom_call(project, Z)
    with rlops.backend("native"), pytest.raises(RuntimeError, match=r"XLA may .* no CUDA library"):
        compiled(project)(Z)
    status, text = doctor(monkeypatch, capsys)
    assert status == 0
    assert "not in use" in text and "no CUDA library" in text


@pytest.mark.deep
@pytest.mark.parametrize(
    ("op", "change", "reason"),
    [
        ("RlopsProject", lambda y: [y[0] * 1.001], "RlopsProject in float32 differs"),
        ("RlopsProjectGrad", lambda y: [y[0], -y[1]], "RlopsProject in float32 differs"),
        ("RlopsProject", lambda y: 1 / 0, "RlopsProject in float32 raised ZeroDivision"),
    ],
)
def test_a_wrong_handler_puts_all_out_of_use_under_xla_only(monkeypatch, op, change, reason):
    spoil(monkeypatch, op, change)
    with pytest.warns(RuntimeWarning, match=f"under XLA on /CPU:0: {reason}"):
        assert not has_custom_call(project, Z)
    assert not has_custom_call(entropy_and_gradient, LOGITS)
    with rlops.backend("native"), pytest.raises(RuntimeError, match=reason):
        compiled(project)(Z)
    assert cuda.obstacle("RlopsProject") is None


@pytest.mark.deep
def test_the_doctor_checks_every_kernel(monkeypatch, capsys):
    status, text = doctor(monkeypatch, capsys, "--json")
    assert (status, json.loads(text)["xla_obstacle"]) == (0, None)
    assert dict.fromkeys(cuda.KERNELS) == cuda._XLA_PROBLEMS


def test_the_doctor_reports_a_wrong_handler(monkeypatch, capsys):
    spoil(monkeypatch, next(iter(cuda.KERNELS)), lambda results: [-y for y in results])
    with pytest.warns(RuntimeWarning, match="self-check under XLA"):
        status, text = doctor(monkeypatch, capsys)
    assert status == 1
    assert f"Problem: {cuda.PATH} failed its self-check under XLA" in text
