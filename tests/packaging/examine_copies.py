"""Imports rlops from each directory given, and writes what `rlops doctor` said there.

Each copy gets a process of its own, forked from this one so that TensorFlow is imported once.
"""

import contextlib
import io
import json
import multiprocessing
import sys
import warnings
from pathlib import Path

import tensorflow  # noqa: F401


def examine(directory):
    sys.path.insert(0, directory)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import rlops
    from rlops.cli import main, self_test

    # It has no native kernel, and would import TensorFlow Probability in every process.
    del self_test._CHECKS["epsilon_greedy"]
    with contextlib.redirect_stdout(io.StringIO()) as text:
        status = main(["doctor"])
    outcome = {
        "warnings": [str(w.message) for w in caught if "rlops" in str(w.message)],
        "info": rlops.build_info(),
        "status": status,
        "text": text.getvalue(),
    }
    Path(directory, "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    for directory in sys.argv[1:]:
        process = multiprocessing.get_context("fork").Process(target=examine, args=[directory])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{directory}: exit status {process.exitcode}")
