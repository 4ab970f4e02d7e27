"""When the CUDA library is loaded and when it steps aside, with the CPU standing in for a GPU."""

import re
import shutil
import warnings

import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.interop import device
from rlops._core.native import backend, cuda, cuda_check, loader
from tests.backends import needs_native

pytestmark = needs_native

Z, ANSWER = tf.constant([[0.25]]), [[0.75, 0.25]]


def project(z=Z):
    return rlops.l2_project(z, [[1.0]], [0.0, 1.0])


def native_ops(function=project, **options):
    graph = tf.function(lambda: function(), **options).get_concrete_function().graph
    return set(re.findall(r"Rlops[A-Za-z]+", str(graph.as_graph_def())))


@pytest.fixture(autouse=True)
def gpu(monkeypatch, tmp_path):
    """A GPU, and a build with no CUDA library. Any warning that a test does not expect fails it."""
    monkeypatch.setattr(device, "target", lambda: "GPU")
    monkeypatch.setattr(cuda, "_gpus", lambda: ["/CPU:0"])
    monkeypatch.setattr(cuda, "PATH", tmp_path / "librlops_cuda.so")
    monkeypatch.setattr(loader, "LIBRARIES", {"cpu": loader.CPU})
    with warnings.catch_warnings(record=True) as caught, rlops.backend("auto"):
        warnings.simplefilter("always")
        yield
    assert not [w for w in caught if "rlops is using" in str(w.message)]


@pytest.fixture
def loads(monkeypatch):
    """Gives the build a CUDA library that loads. Lists the versions that each load asked for."""
    asked = []

    def load(path, *, built_for, cure):
        asked.append(built_for)
        return loader.Library(loader.CPU.ops, path, None)

    cuda.PATH.touch()
    monkeypatch.setattr(loader, "load", load)
    return asked


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr(cuda_check, "fault", lambda device, kernels: None)


def assert_steps_aside(reason):
    with pytest.warns(RuntimeWarning, match=reason):
        np.testing.assert_allclose(project(), ANSWER)
    assert native_ops() == set()
    with rlops.backend("native"), pytest.raises(RuntimeError, match=reason):
        project()
    info = rlops.build_info()
    assert info["native"]
    assert not info["libraries"]["cuda"]["loaded"]


def test_a_build_with_no_library_quietly_takes_the_graph():
    assert native_ops() == set()
    assert "cuda" not in rlops.build_info()["libraries"]
    with rlops.backend("native"), pytest.raises(RuntimeError, match=r"configure\.sh --cuda"):
        project()


@pytest.mark.deep
def test_the_first_call_loads_and_checks_once_leaving_its_trace_alone(loads):
    assert loads == []
    assert native_ops() == {"RlopsProject"}
    np.testing.assert_allclose(project(), ANSWER)
    assert loads == [{"tensorflow": tf.__version__}]
    assert rlops.build_info()["libraries"]["cuda"]["loaded"]


def test_the_check_runs_in_graph_mode_too(monkeypatch, loads):
    monkeypatch.setattr(cuda, "KERNELS", {"RlopsProject": cuda.KERNELS["RlopsProject"]})
    with tf.Graph().as_default() as graph:
        project(tf.constant([[0.25]]))
    types = [op.type for op in graph.get_operations()]
    assert [name for name in types if name.startswith("Rlops")] == ["RlopsProject"]


def test_an_op_with_no_cuda_kernel_takes_its_twin(loads, unchecked):
    def loss():
        return rlops.qlearning([[1.0, 2.0]], [0], [1.0], [0.5], [[4.0, 6.0]]).loss

    assert native_ops(loss) == set()
    np.testing.assert_allclose(loss(), [4.5])


@pytest.mark.parametrize(("target", "gpus"), [("CPU", ["/GPU:0"]), ("GPU", [])])
def test_nothing_is_loaded_until_a_gpu_needs_it(monkeypatch, loads, target, gpus):
    monkeypatch.setattr(device, "target", lambda: target)
    monkeypatch.setattr(cuda, "_gpus", lambda: gpus)
    assert native_ops() == ({"RlopsProject"} if target == "CPU" else set())
    assert loads == []


def test_a_library_for_another_tensorflow_is_not_loaded():
    shutil.copy(loader.CPU.path, cuda.PATH)  # Its stamp names no TensorFlow.
    assert_steps_aside(f"wrong version.*this is tensorflow {tf.__version__}")


@pytest.mark.deep
@pytest.mark.parametrize(
    ("op", "spoil", "reason"),
    [
        ("RlopsRecurrence", lambda y: y * 1.001, "RlopsRecurrence in float32 differs"),
        ("RlopsGae", lambda y: [y[0], y[1] * np.nan], "RlopsGae in float32 differs"),
        ("RlopsProjectGrad", lambda y: [y[0], -y[1]], "RlopsProject in float32 differs"),
        ("RlopsKlSecondGrad", lambda y: -y, "RlopsKl in float32 differs"),
        ("RlopsRecurrence", lambda y: 1 / 0, "RlopsRecurrence in float32 raised ZeroDivision"),
    ],
)
def test_a_wrong_kernel_puts_the_library_out_of_use(monkeypatch, loads, op, spoil, reason):
    sound = backend.native

    def native(name):
        return (lambda *a, **k: spoil(sound(op)(*a, **k))) if name == op else sound(name)

    monkeypatch.setattr(backend, "native", native)
    spoilt = reason.split()[0]
    monkeypatch.setattr(cuda, "KERNELS", {k: cuda.KERNELS[k] for k in ("RlopsProject", spoilt)})
    assert_steps_aside(reason)


@pytest.mark.parametrize("under_xla", [False, True])
def test_a_kernel_that_fell_back_to_the_cpu_does_not_pass(under_xla):
    assert "it ran on" in cuda_check.fault("/GPU:99", cuda.KERNELS, under_xla=under_xla)
