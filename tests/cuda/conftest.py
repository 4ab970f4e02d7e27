import os

import numpy as np
import pytest

from tests.cuda.kernels import Draws, Kernels, build_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The kernels in the emulator, or with RLOPS_TEST_ON_GPU=1 on a real GPU."""
    program = tmp_path_factory.mktemp("cuda") / "server"
    build_server(program, on_gpu=os.environ.get("RLOPS_TEST_ON_GPU") == "1")
    return program


@pytest.fixture(params=[np.float32, np.float64])
def kernels(request, server):
    running = Kernels(server, request.param)
    yield running
    running.close()


@pytest.fixture
def draw():
    return Draws()
