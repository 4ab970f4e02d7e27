"""thread_limit.cc reads the intra-op limit from Eigen's memory, in a layout that it assumes.

tests/packaging/test_install.py also runs this beside the oldest TensorFlow.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends import needs_native

pytestmark = [
    pytest.mark.deep,
    needs_native,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def test_its_answer_is_the_limit_that_was_set():
    """A wrong field, a lost symbol or the number of cores would not follow these limits."""
    limits = [1, 2, 5, 11, 13]
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.native.thread_limit_probe", *map(str, limits)],
        cwd=Path(__file__).parents[2],
        # Otherwise every session shares the first one's pool.
        env=os.environ | {"TF_OVERRIDE_GLOBAL_THREADPOOL": "1", "RLOPS_BACKEND": "native"},
    )
    # The pool only grows, and the calling thread does a share of the work.
    assert json.loads(printed.splitlines()[-1]) == [limit - 1 for limit in limits]
