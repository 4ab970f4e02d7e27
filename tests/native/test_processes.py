"""Threads, instruction sets and memory, as a whole process sees them."""

import concurrent.futures
import functools
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import needs_native

pytestmark = needs_native

SETS = ["baseline", "avx2", "avx512"]


@functools.cache
def probe(threads, cap):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.native.probe", str(threads)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"RLOPS_MAX_ISA": cap, "RLOPS_BACKEND": "native"},
    )
    return json.loads(output.splitlines()[-1])


@pytest.mark.deep
@pytest.mark.parametrize("threads, cap", [(1, "baseline"), (3, "avx2"), (2, "avx512")])
def test_threads_and_instruction_set_are_capped_and_change_no_bit(threads, cap):
    report = probe(threads, cap)
    widest = probe(2, "avx512")
    assert report["instruction_set"] == min(cap, widest["instruction_set"], key=SETS.index)
    assert report["new_threads"] == (threads - 1 if sys.platform == "linux" else 0)
    assert report["mass_error"] < 1e-4
    assert report["digest"] == widest["digest"]


def shifted(rows, shift):
    """Unit mass at `shift`, on the support 0, 1, ..., 50."""
    atoms = tf.fill([rows, 51], float(shift))
    return rlops.l2_project(atoms, tf.fill([rows, 51], 1 / 51), tf.range(51.0))


def test_eight_threads_call_one_op():
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: shifted(2000, i % 51).numpy(), range(64)))
    for i, result in enumerate(results):
        np.testing.assert_allclose(result, np.eye(51)[[i % 51] * 2000], atol=1e-5)


def test_constant_folding_of_a_large_input():
    """The optimiser runs kernels with parts of their context missing."""
    atoms = tf.constant(np.full((200, 51), 3, np.float32))
    folded = tf.function(lambda: 2 * rlops.l2_project(atoms.numpy(), atoms.numpy(), np.arange(4.0)))
    np.testing.assert_array_equal(folded(), [[0, 0, 0, 306]] * 200)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_memory_is_flat_over_100000_calls():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    z, logits, ones = tf.range(51.0), tf.ones([2, 3, 51]), tf.ones([2])

    def run(calls):
        for i in range(calls):
            try:
                actions = tf.constant([0, 3 if i % 10 == 0 else 1])
                rlops.categorical_dist_qlearning(z, logits, actions, ones, ones, z, logits)
            except tf.errors.InvalidArgumentError:
                assert i % 10 == 0

    run(2000)
    before = resident()
    run(100_000)
    # The smallest leak, one allocation a call, would be over 3 MB.
    assert resident() - before < 1e6
