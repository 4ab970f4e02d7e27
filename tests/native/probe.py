"""Run by test_processes.py in a new process, since what it reports is fixed once for each."""

import hashlib
import json
import os
import sys

import numpy as np
import tensorflow as tf

import rlops


def thread_count():
    return len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0


def main():
    tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
    rng = np.random.default_rng(0)
    atoms, probs = tf.constant(rng.random((2, 4096, 51)), tf.float32)
    support = tf.linspace(0.0, 1.0, 51)
    steps = tf.constant(rng.random((256, 1000)), tf.float32)
    rlops.l2_project(atoms[:1], probs[:1], support)
    before = thread_count()
    projected = rlops.l2_project(atoms, probs, support).numpy()
    vs = rlops.vtrace_from_importance_weights(steps, steps, steps, steps, steps[0]).vs.numpy()
    report = {
        "new_threads": thread_count() - before,
        "instruction_set": rlops.build_info()["instruction_set"],
        "digest": hashlib.sha256(projected.tobytes() + vs.tobytes()).hexdigest(),
        "mass_error": float(abs(projected.sum(1) - probs.numpy().sum(1)).max()),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
