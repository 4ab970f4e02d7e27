"""How time and memory grow when one size grows tenfold, and the memory of a large vocabulary."""

import argparse
import statistics

from benchmarks.measure import measure, worker
from benchmarks.report import table
from benchmarks.workloads import Workload

# A workload, and the sizes that grow.
STEPS = [
    (Workload("projection", (4096, 51)), {0: "B", 1: "atoms"}),
    (Workload("vtrace", (256, 1024)), {0: "T", 1: "B"}),
    (Workload("gae", (256, 1024)), {0: "T", 1: "B"}),
    (Workload("any_step", (4096, 64, 50)), {0: "T", 2: "n"}),
    (Workload("c51", (512, 18, 51)), {0: "B", 2: "atoms"}),
    (Workload("retrace", (160, 128, 18)), {0: "T", 1: "B"}),
    (Workload("quantile", (1024, 200)), {0: "B", 1: "atoms"}),
    (Workload("double_q", (16384, 18)), {0: "B"}),
    (Workload("sweep", (100_000, 18)), {0: "T"}),
]
TOKENS, VOCABULARY, WIDTH = 2048, 50257, 256


def _megabytes(workload: Workload, library: str = "rlops") -> str:
    """Of an eager call, since a loop also holds the results of the turn before."""
    peak = worker(False, for_memory=True).ask("memory", workload, f"{library} eager")
    return "–" if peak is None else f"{peak:,.1f}"


def growth(rounds: int) -> str:
    def milliseconds(workload: Workload) -> float:
        return statistics.median(measure(workload, ["rlops graph"], rounds)["rlops graph"]) / 1000

    rows = []
    for small, axes in STEPS:
        before, held = milliseconds(small), _megabytes(small)
        for axis, name in axes.items():
            sizes = (n * (10 if i == axis else 1) for i, n in enumerate(small.sizes))
            large = Workload(small.kind, tuple(sizes))
            after = milliseconds(large)
            memory = f"{held} to {_megabytes(large)}"
            rows.append([small.title, name, f"{after:.1f}", f"{after / before:.1f}×", memory])
    return table(["Workload", "Ten times", "Then, ms", "Time", "Peak memory, MB"], rows)


def vocabulary() -> str:
    few, many = (Workload("linear", (n, VOCABULARY, WIDTH)) for n in (TOKENS, 10 * TOKENS))
    # By hand, ten times the tokens would take over 12 GB.
    rows = [
        [few.title, _megabytes(few), _megabytes(few, "hand")],
        [many.title, _megabytes(many), "–"],
    ]
    return table(["Workload", "rlops, MB", "By hand, MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    print(growth(parser.parse_args().rounds), flush=True)
    print(vocabulary())


if __name__ == "__main__":
    main()
