"""Times each op beside its formula by hand, trfl and rlax, and fails where rlops is slower."""

import argparse
import json
import os
import platform
import re
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.measure import is_linear, measure, worker
from benchmarks.workloads import WORKLOADS


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/bench"))
    parser.add_argument("--rounds", type=int, default=5, help="at least 2")
    parser.add_argument("--only", default="", help="a pattern that a workload's title must hold")
    parser.add_argument("--skip", default="^$", help="a pattern for contenders to leave out")
    parser.add_argument(
        "--backends",
        action="store_true",
        help="also time each backend under XLA, to set an xla_from",
    )
    args = parser.parse_args()
    # Next to each other, two contenders meet the same state of the machine.
    contenders = [
        f"{x} {mode}" for mode in ("graph", "eager", "XLA") for x in ("hand", "rlops", "trfl")
    ]
    contenders += ["rlax XLA", *["native XLA", "graph XLA"] * args.backends]
    contenders = [c for c in contenders if not re.search(args.skip, c)]
    machine = {"processor": _processor()}
    for process in (worker(False, False), worker(True, False)):
        machine |= process.ask("versions")
    rows = {
        w.title: measure(w, contenders, args.rounds)
        for w in WORKLOADS
        if re.search(args.only, w.title)
    }

    heading = "; ".join(f"{k}: {v}" for k, v in machine.items())
    ratios = f"{heading}\n\nHow many times as fast rlops is:\n\n{report.ratio_table(rows)}"
    body = ([title, *report.microseconds(times, contenders)] for title, times in rows.items())
    text = f"{ratios}\nµs a call:\n\n{report.table(['Workload', *contenders], body)}"
    print(text)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "compare.md").write_text(text, "utf-8")
    (args.out / "compare.json").write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    report.plot(rows, args.out / "compare.png")

    misses = [
        f"{title}: {ratio:.2f}× ({column})"
        for title, times in rows.items()
        for column, ratio in report.speed_ups(times).items()
        if ratio < report.LEVEL
    ] + [
        f"{title}: the time of {contender} is not linear in the number of calls"
        for title, times in rows.items()
        for contender, rounds in times.items()
        if not is_linear(rounds)
    ]
    if misses:
        sys.exit("\n".join(["These rows miss:", *misses]))


if __name__ == "__main__":
    main()
