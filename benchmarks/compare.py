"""Times rlops beside trfl and rlax, and writes a table, JSON and a plot."""

import argparse
import json
import os
import platform
import re
from pathlib import Path

from benchmarks import report
from benchmarks.measure import measure, worker
from benchmarks.workloads import WORKLOADS


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/bench"))
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only", default="", help="a pattern that a workload's title must hold")
    parser.add_argument("--skip", default="^$", help="a pattern for contenders to leave out")
    args = parser.parse_args()
    workloads = [w for w in WORKLOADS if re.search(args.only, w.title)]
    contenders = [c for c in (*report.TRACED, *report.EAGER) if not re.search(args.skip, c)]
    machine = {"processor": _processor()}
    for process in (worker(False, False), worker(True, False)):
        machine |= process.ask("versions")
    rows = measure(workloads, contenders, args.rounds)

    text = "; ".join(f"{k}: {v}" for k, v in machine.items()) + "\n\n" + report.markdown(rows)
    print(text)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "compare.md").write_text(text, "utf-8")
    (args.out / "compare.json").write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    report.plot(rows, args.out / "compare.png")


if __name__ == "__main__":
    main()
