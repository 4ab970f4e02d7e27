"""rlops matches rlax in value and gradient, and the migration guide maps all of rlax."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import BACKENDS
from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.parity import rlax_entry

pytestmark = pytest.mark.deep

ROOT = Path(__file__).parents[2]
ENTRIES = rlax_entry.entries()
SEEDS = (0, 1)


@pytest.fixture(scope="module")
def ask_rlax(python_with):
    """One rlax process serves every test."""
    with subprocess.Popen(
        [python_with("rlax"), "-m", "tests.parity.rlax_worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    ) as worker:

        def ask(**request):
            print(json.dumps(request), file=worker.stdin, flush=True)
            line = worker.stdout.readline()
            assert line, "the rlax process ended; see the captured stderr"
            reply = json.loads(line)
            assert "error" not in reply, reply["error"]
            return reply

        yield ask


def evaluate(entry, seed):
    inputs = {name: tf.constant(value) for name, value in entry.draw(seed).items()}
    sources = {name: inputs[name] for name in entry.floats}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = [tf.convert_to_tensor(y) for y in leaves(entry.ours(*inputs.values()))]
        total = tf.zeros([], tf.float64)
        for i, y in enumerate(outputs):
            if y.dtype.is_floating:
                total += tf.reduce_sum(rlax_entry.weights(i, y.shape) * tf.cast(y, tf.float64))
    gradients = tape.gradient(total, sources, unconnected_gradients="zero")
    return outputs, {name: tf.convert_to_tensor(g).numpy() for name, g in gradients.items()}


@pytest.mark.parametrize("entry", ENTRIES.values(), ids=ENTRIES)
def test_matches_rlax(entry, ask_rlax):
    reply = ask_rlax(id=entry.id, seeds=SEEDS)
    assert set(entry.names) <= set(reply["used"])
    for seed, (their_gradients, their_outputs) in zip(SEEDS, reply["results"], strict=True):
        assert their_outputs
        assert all(np.isfinite(y).all() for y in their_outputs)
        wanted = {k: np.array(g) for k, g in their_gradients.items() if k not in entry.constants}
        for backend in BACKENDS:
            with rlops.backend(backend):
                outputs, gradients = evaluate(entry, seed)
            assert_close(outputs, their_outputs, entry.tolerance, backend)
            assert_same_gradients(gradients, wanted, entry.tolerance, backend)


def guide():
    """For each name in the first column of the guide's tables for rlax, the rest of its row."""
    section = (ROOT / "docs/migrating.md").read_text("utf-8").split("\n## From rlax\n")[1]
    tables = section[section.index("\n### ") : section.index("\n## ")]
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", tables, re.MULTILINE)
    return [(name, rest) for first, rest in rows for name in re.findall(r"`(\w+)`", first)]


def test_guide_maps_every_public_name_once(ask_rlax):
    reply = ask_rlax()
    assert reply["version"] == "0.1.9"
    assert sorted(name for name, _ in guide()) == reply["names"]


def test_guide_names_only_what_exists():
    for name, rest in guide():
        named = re.findall(r"rlops\.(\w+)", rest.replace("<name>", name))
        assert all(hasattr(rlops, ours) for ours in named), name


def test_every_mapped_function_is_compared():
    """A row that names anything of rlops claims parity. Types are not called."""
    mapped = {name for name, rest in guide() if "rlops." in rest}
    functions = {name for name in mapped if not re.fullmatch("([A-Z][a-z]+)+", name)}
    assert functions - {name for entry in ENTRIES.values() for name in entry.names} == set()
