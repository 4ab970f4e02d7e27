"""Learns from the CSV files of mediocre controllers, with no environment and no settings.

python -m benchmarks.offline [--agents iql bc] [--seeds 0 1 2]

It fails unless, on two seeds of three, `bc` matches the controller and each other agent beats it
by a wide margin. A policy is scored by its export, in Gymnasium's environment.
"""

import argparse
import csv
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.learn import enough, score_of_export

LOGGED_EPISODES, SCORED_EPISODES = 200, 50


def weak_swing(observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pumps too little energy in and holds on too loosely, through a noisy motor."""
    cos, sin, speed = observation
    torque = -3 * sin - 0.5 * speed if cos > 0.8 else 0.1 * speed
    return np.clip([torque + rng.normal(0, 0.7)], -2, 2)


def follow_the_pole(observation: np.ndarray, rng: np.random.Generator) -> int:
    """Pushes towards the side that the pole leans to, and at random on a fifth of its steps."""
    return int(rng.integers(2) if rng.random() < 0.2 else observation[2] > 0)


class Task(NamedTuple):
    """A policy `matches` the controller within that much, and beats it from `margin` above."""

    controller: Callable[[np.ndarray, np.random.Generator], object]
    agents: tuple[str, ...]
    matches: float
    margin: float


TASKS = {
    "Pendulum-v1": Task(weak_swing, ("bc", "iql", "td3_bc"), 100, 300),
    "CartPole-v1": Task(follow_the_pole, ("bc", "cql"), 10, 100),
}


def play(name: str, act: Callable[[np.ndarray], object], seeds: range) -> list[dict[str, object]]:
    """A table of the steps of an episode for each seed."""
    env, rows = gym.make(name), []
    for seed in seeds:
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            action = act(observation)
            row = {"episode": seed, **{f"obs_{i}": x for i, x in enumerate(observation)}}
            observation, reward, terminated, truncated, _ = env.step(action)
            outcome = {
                "action": np.ravel(action)[0],
                "reward": reward,
                "terminated": int(terminated),
            }
            rows.append(row | outcome)
            ended = terminated or truncated
    return rows


def score(name: str, act: Callable[[np.ndarray], object]) -> float:
    """The mean return from the same starts, none of which is in a log."""
    rows = play(name, act, range(10**6, 10**6 + SCORED_EPISODES))
    return sum(row["reward"] for row in rows) / SCORED_EPISODES


def write_log(name: str, seed: int, path: Path) -> float:
    """Logs the task's controller, and returns its score."""
    rng, controller = np.random.default_rng(seed), TASKS[name].controller
    episodes = range(seed * LOGGED_EPISODES, (seed + 1) * LOGGED_EPISODES)
    rows = play(name, lambda x: controller(x, rng), episodes)
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    return score(name, lambda x: controller(x, rng))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("out/offline"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    print("| Environment | Agent | Seed | Controller | Policy | Seconds |\n" + "|---" * 6 + "|")
    failed = []
    for name, task in TASKS.items():
        logs = {seed: args.out / f"{name}-{seed}.csv" for seed in args.seeds}
        to_beat = {seed: write_log(name, seed, path) for seed, path in logs.items()}
        for agent in (x for x in task.agents if x in (args.agents or task.agents)):
            gains = []
            for seed, path in logs.items():
                out, started = args.out / f"{name}-{agent}-{seed}", time.monotonic()
                command = [
                    "train",
                    "--agent",
                    agent,
                    "--data",
                    path,
                    "--out",
                    out,
                    "--seed",
                    f"{seed}",
                ]
                command = [sys.executable, "-m", "rlops.cli", *command, "--overwrite", "--quiet"]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                seconds = time.monotonic() - started
                found = score_of_export(name, out, SCORED_EPISODES)
                gains.append(found - to_beat[seed])
                cells = name, agent, seed, *(f"{x:.0f}" for x in (to_beat[seed], found, seconds))
                print("|", " | ".join(map(str, cells)), "|", flush=True)
            if not enough(
                [abs(x) < task.matches if agent == "bc" else x > task.margin for x in gains]
            ):
                failed.append(f"{agent} on {name}")
    print(f"\nBelow target: {', '.join(failed)}" if failed else "\nEvery agent met its target.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
