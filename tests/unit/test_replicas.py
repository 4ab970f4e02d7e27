import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.deep


def test_summed_gradients_equal_one_workers_on_the_joined_batch():
    command = [sys.executable, "-m", "tests.unit.replica_check"]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
