"""Times whole searches as called, beside mctx, and shows how their time and memory grow."""

import argparse
import dataclasses
import statistics
import sys

import numpy as np

from benchmarks.report import table
from benchmarks.search_contenders import CONTENDERS, Problem
from benchmarks.worker import Worker
from tools import peers

POLICIES = ("gumbel_muzero_policy", "muzero_policy")
SIZES = ((1, 18, 50), (64, 18, 50), (256, 82, 32), (64, 18, 200))


def worker(python: str, **environment: str) -> Worker:
    return Worker(python, ["benchmarks.search_contenders"], {"JAX_PLATFORMS": "cpu", **environment})


def beside_mctx(ours: Worker, theirs: Worker, rounds: int) -> str:
    rows = []
    for policy in POLICIES:
        for sizes in SIZES:
            problem = Problem(policy, *sizes)
            turns = [
                [(theirs if x == "mctx" else ours).ask("time", x, problem) for x in CONTENDERS]
                for _ in range(rounds)
            ]
            times = [f"{x / 1000:,.2f}" for x in np.median(turns, 0)]
            ratios = [statistics.median(turn[2] / turn[i] for turn in turns) for i in (0, 1)]
            size = " × ".join(map(str, sizes))
            rows.append([f"`{policy}`", size, *times, *(f"{x:.1f}×" for x in ratios)])
    header = ["Policy", "Batch × actions × simulations", *(f"{x}, ms" for x in CONTENDERS)]
    return table([*header, "XLA over mctx", "Graph over mctx"], rows)


def growth(ours: Worker, rounds: int) -> str:
    # It returns what is freed, so that each call's memory shows.
    frugal = worker(sys.executable, TF_ENABLE_ONEDNN_OPTS="0", MALLOC_MMAP_THRESHOLD_="16384")
    rows = []
    for name, max_depth in ("batch", None), ("simulations", None), ("simulations", 3):
        small = Problem(POLICIES[0], 64, 18, 200, max_depth=max_depth, gives_depth=True)
        pair = small, dataclasses.replace(small, **{name: 10 * getattr(small, name)})  # type: ignore[arg-type]
        for contender in "rlops XLA", "rlops graph":
            turns = [[ours.ask("time", contender, x) for x in pair] for _ in range(rounds)]
            before, after = (frugal.ask("memory", contender, x) for x in pair)
            memory = f"{before:.1f} to {after:.1f}" if before else "–"
            slower = statistics.median(large / first for first, large in turns)
            depths = (ours.ask("results", contender, x)[3] for x in pair)
            depth = "{:.1f} to {:.1f}".format(*depths)
            rows.append([contender, name, depth, f"{slower:.1f}×", memory])
    return table(["From 64 × 18 × 200", "Ten times", "Mean depth", "Time", "Peak memory, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    ours = worker(sys.executable)
    print(beside_mctx(ours, worker(peers.python("rlax")), rounds), flush=True)
    print(growth(ours, rounds))


if __name__ == "__main__":
    main()
