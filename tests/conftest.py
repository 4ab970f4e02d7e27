import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

import rlops
from tests.backends import BACKENDS


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs a test on each backend. "native" raises where it cannot run, so it never falls back."""
    with rlops.backend(request.param):
        yield request.param
