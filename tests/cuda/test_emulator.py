"""The emulator catches the faults that it is there to catch."""

import subprocess

import pytest

from tests.cuda.kernels import build_emulated

pytestmark = pytest.mark.deep


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "faults"
    build_emulated(["tests/cuda/emulator/faults.cu"], path)
    return path


def test_a_sound_kernel_passes(program):
    subprocess.run([program, "none"], check=True)


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("global", "heap-buffer-overflow"),
        ("shared", "use-after-poison"),
        ("divergence", "threads did not reach the same barrier"),
        ("race", "wrong result"),
    ],
)
def test_a_fault_is_caught(program, fault, report):
    result = subprocess.run([program, fault], capture_output=True, text=True)
    assert result.returncode != 0
    assert report in result.stderr
