"""Trains the presets on three seeds, and fails unless their means reach the published scores.

python -m benchmarks.training.scores [--only Hopper] [--jobs 2] [--publish]

A finished run in --out is skipped and an unfinished one resumed, so delete it after a change.
"""

import argparse
import concurrent.futures
import csv
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, TypedDict

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

# The presets are tuned on seeds from 100 up, and never on these.
SEEDS = (1, 2, 3)
EPISODES = 50
PUBLISHED = Path("benchmarks/training/scores.csv"), Path("docs/images/scores.png")


class Task(NamedTuple):
    agent: str
    env: str
    preset: str
    steps: int
    target: float
    seeds: tuple[int, ...] = SEEDS
    #: Where an evaluation ends the run before its steps are used up.
    stop_at: float | None = None
    #: Agents whose means on the same environment and steps it must be above.
    beats: tuple[str, ...] = ()


TASKS = (
    Task("ppo", "Hopper-v5", "mujoco", 1_000_000, 2400),
    Task("ppo", "Walker2d-v5", "mujoco", 1_000_000, 2300),
    Task("ppo", "LunarLander-v3", "box2d", 1_000_000, 250),
    Task("dqn", "LunarLander-v3", "box2d", 100_000, 160),
    Task("dqn", "MountainCar-v0", "classic", 120_000, -105),
    Task("pqn", "CartPole-v1", "classic", 500_000, 495),
    Task("pqn", "Acrobot-v1", "classic", 500_000, -90),
    Task("pqn", "MinAtar/Breakout-v1", "minatar", 8_000_000, 28),
    Task("sac", "Hopper-v5", "mujoco", 100_000, 800),
    Task("sac", "HalfCheetah-v5", "mujoco", 100_000, 4600),
    Task("crossq", "Hopper-v5", "mujoco", 100_000, 2000),
    Task("crossq", "HalfCheetah-v5", "mujoco", 100_000, 6100),
    Task("dqn", "MinAtar/Breakout-v1", "minatar", 1_000_000, 0),
    Task("c51", "MinAtar/Breakout-v1", "minatar", 1_000_000, 0),
    Task("rainbow", "MinAtar/Breakout-v1", "minatar", 1_000_000, 0, beats=("dqn", "c51")),
    Task("dqn", "PongNoFrameskip-v4", "atari_cpu", 800_000, 17, seeds=(1,), stop_at=18),
)


class Score(TypedDict):
    """The last policy's mean return, and the steps and mean returns of training's episodes."""

    mean_return: float
    curve: list[tuple[int, float]]


def score(task: Task, seed: int, out: Path) -> Score:
    """Trains one run by the commands that a user would type, unless that is done."""
    directory = out / f"{task.agent}-{task.env.replace('/', '-')}-{seed}"
    done = directory / "score.json"
    if not done.exists():
        options = f"--agent {task.agent} --env {task.env} --preset {task.preset} --seed {seed}"
        options += f" --steps {task.steps} --stop-at {task.stop_at or 'never'} --resume --quiet"
        options += f" --eval-episodes {8 if task.stop_at else 1}"
        _rlops("train", "--out", directory, *options.split())
        judged = _rlops("evaluate", directory, f"--episodes={EPISODES}", f"--seed={seed}", "--json")
        with (directory / "progress.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["train_return"]]
        found = Score(
            mean_return=json.loads(judged)["mean_return"],
            curve=[(int(row["step"]), round(float(row["train_return"]), 1)) for row in rows],
        )
        done.write_text(json.dumps(found))
    return json.loads(done.read_text())


def _rlops(*arguments: str | Path) -> str:
    command = [sys.executable, "-m", "rlops.cli", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{process.stderr}")
    return process.stdout


def save_curves(scores: dict[Task, list[Score]], table: Path, picture: Path) -> None:
    """Writes every seed's learning curve, as numbers and as a picture. Other tasks' stay."""
    with PUBLISHED[0].open() as file:
        header, *rows = csv.reader(file)
    rows = [row for row in rows if tuple(row[:2]) not in {task[:2] for task in scores}]
    for task, runs in scores.items():
        for seed, run in zip(task.seeds, runs, strict=True):
            rows += [[task.agent, task.env, str(seed), *map(str, point)] for point in run["curve"]]
    with table.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])

    lines = -(-len(TASKS) // 4)
    figure = Figure(figsize=(12, 2.6 * lines), layout="constrained")
    figure.supxlabel("Steps")
    figure.supylabel("Return while exploring")
    for i, task in enumerate(TASKS):
        axes = figure.add_subplot(lines, 4, i + 1)
        axes.set_title(f"{task.agent}, {task.env}", fontsize=11)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for seed in task.seeds:
            curve = [row[3:] for row in rows if row[:3] == [task.agent, task.env, str(seed)]]
            axes.plot(
                [int(x) for x, _ in curve], [float(y) for _, y in curve], label=f"seed {seed}"
            )
    figure.axes[0].legend()
    figure.savefig(picture, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the tasks' 'AGENT ENV'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("out/scores"))
    parser.add_argument("--publish", action="store_true", help="replace the manual's curves")
    args = parser.parse_args()
    tasks = [t for t in TASKS if any(x.lower() in f"{t.agent} {t.env}".lower() for x in args.only)]
    if not tasks:
        parser.error("--only must match a task.")
    tasks = [
        t for t in TASKS if t in tasks or any(t.agent in x.beats and t.env == x.env for x in tasks)
    ]

    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        jobs = {task: [pool.submit(score, task, s, args.out) for s in task.seeds] for task in tasks}
    scores = {task: [job.result() for job in runs] for task, runs in jobs.items()}
    means = {
        t[:2]: statistics.mean(run["mean_return"] for run in runs) for t, runs in scores.items()
    }

    seeds = " | ".join(f"Seed {seed}" for seed in SEEDS)
    print(f"| Agent | Environment | Preset | Steps | {seeds} | Mean |")
    print("|---" * (len(SEEDS) + 5) + "|")
    missed = []
    for task, runs in scores.items():
        mean = means[task[:2]]
        *each, last = (
            f"{x:,.1f}".replace("-", "−") for x in (*(r["mean_return"] for r in runs), mean)
        )
        figures = " | ".join([*each, *["–"] * (len(SEEDS) - len(runs)), last])
        steps = runs[0]["curve"][-1][0] if task.stop_at else task.steps
        print(f"| `{task.agent}` | {task.env} | `{task.preset}` | {steps:,} | {figures} |")
        if mean < task.target or any(mean <= means[rival, task.env] for rival in task.beats):
            missed.append(f"{task.agent} on {task.env}")
    save_curves(scores, *(PUBLISHED if args.publish else (args.out / p.name for p in PUBLISHED)))
    print(f"\nBelow target: {'; '.join(missed)}" if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
