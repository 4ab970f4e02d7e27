"""How the native kernels' time and memory grow when one size grows tenfold."""

import argparse
import dataclasses

from benchmarks.measure import NATIVE, measure
from benchmarks.report import table
from benchmarks.workloads import Workload

# Large enough to stand clear of the empty call's noise, and which size grows.
STEPS = [
    (Workload("projection", (4096, 51)), {0: "B", 1: "atoms"}),
    (Workload("vtrace", (256, 1024)), {0: "T", 1: "B"}),
    (Workload("gae", (256, 1024)), {0: "T", 1: "B"}),
    (Workload("c51", (512, 18, 51)), {0: "B", 2: "atoms"}),
    (Workload("retrace", (160, 128, 18)), {0: "T", 1: "B"}),
    (Workload("quantile", (1024, 200)), {0: "B", 1: "atoms"}),
    (Workload("double_q", (16384, 18)), {0: "B"}),
    (Workload("sweep", (100_000, 18)), {0: "T"}),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds, lines = parser.parse_args().rounds, []
    for small, axes in STEPS:
        larger = [
            dataclasses.replace(
                small, sizes=tuple(n * (10 if i == axis else 1) for i, n in enumerate(small.sizes))
            )
            for axis in axes
        ]
        base, *rows = measure([small, *larger], [NATIVE], rounds)
        for name, row in zip(axes.values(), rows, strict=True):
            before, after = base[NATIVE], row[NATIVE]
            lines.append(
                [
                    small.title,
                    name,
                    f"{after['net']['median'] / 1000:.1f}",
                    f"{after['net']['median'] / before['net']['median']:.1f}×",
                    f"{row['copy'] / base['copy']:.1f}×",
                    f"{after['memory'] / before['memory']:.1f}×" if before["memory"] else "–",
                ]
            )
    print(table(["Workload", "Ten times", "Then, ms", "Time", "One copy", "Peak memory"], lines))


if __name__ == "__main__":
    main()
