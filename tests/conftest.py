import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest

import rlops
from tests.backends import BACKENDS

# A worker comes to hold millions of graph objects, and each full collection visits them all.
gc.set_threshold(20_000, 20, 20)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs a test on each backend. "native" raises where it cannot run, so it never falls back."""
    with rlops.backend(request.param):
        yield request.param
