"""Times whole training runs beside Stable-Baselines3, SBX and rejax, and fails below a target.

python -m benchmarks.training.speed [--only SAC] [--rounds 9] [--threads 2]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys

from benchmarks.training.contender import libraries
from benchmarks.training.workloads import WORKLOADS
from tools import peers


def measure(name: str, rounds: int, threads: int) -> dict[str, list[float]]:
    """Each library's steps a second in each round. They take turns, so only one runs at a time."""
    speeds: dict[str, list[float]] = {library: [] for library in libraries(WORKLOADS[name])}
    with contextlib.ExitStack() as stack:
        runs = {}
        for library in speeds:
            command = [sys.executable if library == "rlops" else peers.python("trainers")]
            command += [
                "-m",
                "benchmarks.training.contender",
                library,
                name,
                f"{rounds}",
                f"{threads}",
            ]
            runs[library] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
        for library, run in runs.items():
            _report(library, run)  # Of the start-up.
        for _ in range(rounds):
            for library, run in runs.items():
                print(file=run.stdin, flush=True)
                speeds[library].append(_report(library, run))
    return speeds


def _report(library: str, run: subprocess.Popen) -> float:
    if not (line := run.stdout.readline()):
        sys.exit(f"The run of {library} failed; its error is above.")
    return float(line)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="the workloads whose names hold this text")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", type=int, help="of TensorFlow and PyTorch, in every workload")
    args = parser.parse_args()
    names = [name for name in WORKLOADS if args.only.lower() in name.lower()]
    if not names:
        parser.error(f"--only matches none of: {'; '.join(WORKLOADS)}")

    print("| Steps a second | rlops | Peers | Over the faster peer | Range |")
    print("|---" * 5 + "|")
    missed = []
    for name in names:
        workload = WORKLOADS[name]
        speeds = measure(name, args.rounds, args.threads or workload.threads)
        ratios = [ours / max(theirs) for ours, *theirs in zip(*speeds.values(), strict=True)]
        own, *others = (f"{k} {statistics.median(x):,.0f}" for k, x in speeds.items())
        medians = f"{own.removeprefix('rlops ')} | {'; '.join(others)}"
        ratio = statistics.median(ratios)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"| {name} | {medians} | {ratio:.2f}× | {spread} |", flush=True)
        if ratio < workload.target:
            missed.append(f"{name} ({workload.target}×)")
    print(f"\nBelow target: {'; '.join(missed)}" if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
