"""Runs the test files in trfl's installed wheel against rlops, and writes the outcomes as JSON.

Usage: python -m tests.parity.trfl_suite OUTPUT. It needs a process of its own, since it turns
TensorFlow 2 off and takes over the name `trfl`.
"""

import importlib.util
import json
import sys
import unittest
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import flags

import rlops


def ignore_wording():
    """Leaves only the type of an expected error to be checked: the messages are our own."""

    def raises(self, kind, _wording, *call, **keywords):
        return unittest.TestCase.assertRaises(self, kind, *call, **keywords)

    for method in ("assertRaisesRegexp", "assertRaisesRegex", "assertRaisesWithPredicateMatch"):
        setattr(tf.test.TestCase, method, raises)


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return unittest.defaultTestLoader.loadTestsFromModule(module)


def main(output):
    folder = Path(importlib.util.find_spec("trfl").origin).parent
    rlops.compat.install_as_trfl()
    tf.compat.v1.disable_v2_behavior()
    np.product = np.prod
    flags.FLAGS.mark_as_parsed()
    ignore_wording()
    result = unittest.TestResult()
    unittest.TestSuite(map(load, sorted(folder.glob("*_test.py")))).run(result)
    failed = {test.id(): trace for test, trace in result.failures + result.errors}
    files = [
        getattr(m, "__file__", None) or "" for k, m in list(sys.modules.items()) if "trfl" in k
    ]
    report = dict(
        passed=result.testsRun - len(result.skipped) - len(failed),
        skipped=len(result.skipped),
        failed=failed,
        trfl_sources_loaded=[file for file in files if Path(file).parent == folder],
    )
    Path(output).write_text(json.dumps(report, indent=1), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
