"""How the handlers for XLA fail. Every call of the `kernels` fixture shows how they succeed."""

import subprocess

import pytest

from tests.cuda.kernels import build_emulated
from tools import nvcc

pytestmark = pytest.mark.deep

OK, INVALID_ARGUMENT, RESOURCE_EXHAUSTED, INTERNAL = 0, 3, 8, 13


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "handler_faults"
    sources = ["tests/cuda/emulator/handler_faults.cc", *nvcc.DEFS["CUDA_KERNEL_SOURCES"]]
    build_emulated(sources, path)
    return path


@pytest.mark.parametrize(
    ("fault", "code", "allocations", "message"),
    [
        ("none", OK, 1, ""),
        ("stream", INVALID_ARGUMENT, 0, "XLA has no stream"),
        ("memory", RESOURCE_EXHAUSTED, 0, "XLA has no memory"),
        ("launch", INTERNAL, 1, "RlopsRecurrence: CUDA: invalid configuration argument."),
        ("input", INVALID_ARGUMENT, 0, "RlopsRecurrence: a must have shape"),
        ("output", INVALID_ARGUMENT, 0, "RlopsRecurrence: XLA made results of other shapes"),
        ("count", INVALID_ARGUMENT, 0, "RlopsRecurrence: XLA passed too few inputs"),
    ],
)
def test_a_fault_reaches_xla_as_an_error(program, fault, code, allocations, message):
    """The program also stops if the handler keeps memory that it was lent."""
    result = subprocess.run([program, fault], capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"{code} {allocations} {message}")
