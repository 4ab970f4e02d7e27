"""trfl's own tests, from its wheel, run against rlops through the alias."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.deep

# Each pins a fault of trfl's, and must fail with this text.
PINNED_FAULTS = {
    # Expects indices [1] to broadcast silently over a batch of 2.
    "indexing_ops_test.BatchIndexingTest.testFullShapeAvailableAtRuntimeOnly": (
        "batched_index: indices must have shape"
    ),
    # Expects index 1000000000 to be accepted.
    "indexing_ops_test.BatchIndexingTest.testInputShapeChecks": (
        "batched_index: indices must be in [0, A) = [0, 3)"
    ),
    # Expects tau=1 to be refused for being an int.
    "target_update_ops_test.UpdateTargetVariablesTest.testInvalidTypeTau": "TypeError not raised",
}


def test_trfls_own_tests(tmp_path):
    command = [sys.executable, "-m", "tests.parity.trfl_suite", tmp_path / "report.json"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    report = json.loads((tmp_path / "report.json").read_text("utf-8"))
    assert report["trfl_sources_loaded"] == []
    assert report["failed"].keys() == PINNED_FAULTS.keys(), report["failed"]
    for test, reason in PINNED_FAULTS.items():
        assert reason in report["failed"][test]
    assert report["passed"] == 306 - len(PINNED_FAULTS)
