"""Runs in rlax's environment: answers each line of JSON on its input with one on its output."""

import json
import sys
import traceback

import jax
import numpy as np
import rlax

from tests.parity import rlax_entry


def evaluate(entry, seeds):
    def objective(floats, others):
        inputs = floats | others
        outputs = jax.tree.leaves(entry.theirs(*(inputs[name] for name in entry.samples)))
        total = sum(
            (rlax_entry.weights(i, np.shape(y)) * y).sum()
            for i, y in enumerate(outputs)
            if jax.numpy.issubdtype(jax.numpy.result_type(y), np.floating)
        )
        return total + 0.0, outputs

    run = jax.grad(objective, has_aux=True)
    run = jax.jit(run) if entry.jit else run
    rlax_entry.rlax.used.clear()
    results = []
    for seed in seeds:
        inputs = jax.tree.map(jax.numpy.asarray, entry.draw(seed))
        floats = {name: inputs.pop(name) for name in entry.floats}
        results.append(jax.tree.map(lambda x: np.asarray(x).tolist(), run(floats, inputs)))
    return {"results": results, "used": sorted(rlax_entry.rlax.used)}


def public_names():
    names = {name for name in vars(rlax) if not name.startswith("_")} | set(rlax.__all__)
    return {"names": sorted(names), "version": rlax.__version__}


def main():
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)  # Compiling is all the cost.
    entries = rlax_entry.entries()
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = (
                evaluate(entries[request["id"]], request["seeds"]) if request else public_names()
            )
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
