"""Trains each agent on three seeds, one run at a time, and fails unless two of three succeed.

python -m benchmarks.learn [--agents c51 ppo] [--seeds 0 1 2 3 4]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

CARTPOLE, PENDULUM = ("CartPole-v1", 475), ("Pendulum-v1", -200)
TASKS = {
    **dict.fromkeys(["dqn", "c51", "qrdqn", "pqn", "ppo", "impala"], CARTPOLE),
    **dict.fromkeys(["td3", "sac"], PENDULUM),
}
SECONDS_ALLOWED = 600


def train(agent: str, env: str, seed: int, out: Path, *options: str) -> dict[str, Any]:
    """Runs `rlops train`, and returns its result with the whole process's wall and CPU seconds."""
    command = [sys.executable, "-m", "rlops.cli", "train", "--agent", agent, "--env", env]
    command += ["--seed", str(seed), "--out", str(out), "--overwrite", "--quiet", *options]
    started, before = time.monotonic(), os.times()
    process = subprocess.run(command, capture_output=True, text=True)
    wall, after = time.monotonic() - started, os.times()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    cpu = after.children_user + after.children_system
    cpu -= before.children_user + before.children_system
    return json.loads((out / "result.json").read_text()) | {"wall": wall, "cpu": cpu}


def enough(successes: list[bool]) -> bool:
    """Whether at least two thirds of the seeds succeeded."""
    return 3 * sum(successes) >= 2 * len(successes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("out/learn"))
    args = parser.parse_args()

    print("| Agent | Environment | Seed | Return | Steps | CPU s | Wall s | Backend |")
    print("|---|---|---|---|---|---|---|---|")
    failed = []
    for agent in args.agents:
        env, target = TASKS[agent]
        successes = []
        for seed in args.seeds:
            run = train(agent, env, seed, args.out / f"{agent}-{seed}")
            successes.append(run["mean_return"] >= target and run["wall"] <= SECONDS_ALLOWED)
            print(
                f"| {agent} | {env} | {seed} | {run['mean_return']:.1f} | {run['step']:,} "
                f"| {run['cpu']:.0f} | {run['wall']:.0f} | {run['backend']} |",
                flush=True,
            )
        if not enough(successes):
            failed.append(agent)
    print(f"\nBelow target: {', '.join(failed)}" if failed else "\nEvery agent met its target.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
