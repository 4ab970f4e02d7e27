"""Trains each agent on three seeds, one run at a time, and fails unless two of three succeed.

python -m benchmarks.learn [--agents c51 ppo] [--seeds 0 1 2 3 4] [--other-units] [--in-graph]
    [--actors 4]

With --other-units, observations are multiplied by 1,000 and shifted by 5,000, and rewards are
multiplied by 1,000 and by 0.001. A run must reach the same bar within the agent's default steps.
With --in-graph, agents train on rlops's form of the environment, and the export is what must reach
the bar, in Gymnasium's own.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

CARTPOLE, PENDULUM = ("CartPole-v1", 475), ("Pendulum-v1", -200)
TASKS = {
    **dict.fromkeys(["dqn", "c51", "qrdqn", "rainbow", "pqn", "ppo", "impala"], CARTPOLE),
    **dict.fromkeys(["td3", "sac", "crossq"], PENDULUM),
}
SECONDS_ALLOWED = 600
IN_OTHER_UNITS, REWARD_UNITS = ("ppo", "dqn", "c51", "sac"), (1000, 0.001)
IN_GRAPH, WITH_ACTORS = ("ppo", "dqn", "pqn", "sac"), ("dqn", "impala", "sac")


def in_other_units(id: str, reward_unit: float) -> gym.Env:
    """The environment, with observations of 1,000 x + 5,000 and rewards times `reward_unit`."""
    env = gym.make(id)
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    env = gym.wrappers.TransformObservation(env, lambda x: 1000 * x + 5000, space)
    return gym.wrappers.TransformReward(env, lambda reward: reward_unit * float(reward))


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


def score_of_export(name: str, directory: Path, episodes: int = 20) -> float:
    """The mean return of a run's SavedModel in Gymnasium's environment."""
    import tensorflow as tf

    policy, envs = tf.saved_model.load(directory / "policy"), gym.make_vec(name, episodes, "sync")
    (observations, _), sums, goes_on = envs.reset(seed=10**6), 0.0, np.ones(episodes, bool)
    while goes_on.any():
        observations, rewards, *ends, _ = envs.step(policy.env_action(observations).numpy())
        sums, goes_on = sums + rewards[goes_on].sum(), goes_on & ~np.any(ends, 0)
    return sums / episodes


def enough(successes: list[bool]) -> bool:
    """Whether at least two thirds of the seeds succeeded."""
    return 3 * sum(successes) >= 2 * len(successes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+", choices=TASKS)
    parser.add_argument("--other-units", action="store_true")
    parser.add_argument("--in-graph", action="store_true")
    parser.add_argument("--actors", type=int, default=0)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("out/learn"))
    args = parser.parse_args()

    print(
        "| Agent | Environment | Reward unit | Seed | Return | Steps | CPU s | Wall s | Backend |"
    )
    print("|---" * 9 + "|")
    failed = []
    for agent in args.agents or (
        IN_OTHER_UNITS
        if args.other_units
        else IN_GRAPH
        if args.in_graph
        else WITH_ACTORS
        if args.actors
        else TASKS
    ):
        name, target = TASKS[agent]
        for unit in REWARD_UNITS if args.other_units else [1]:
            shown = f"rlops/{name}" if args.in_graph else name
            env, options = shown, [f"--actors={args.actors}"]
            if args.other_units:
                env = "benchmarks.learn:in_other_units"
                options += [f"--env-option=id={name}", f"--env-option=reward_unit={unit}"]
                # The unchanged id stops at this threshold too.
                options += [f"--stop-at={target * unit}"] * (name == CARTPOLE[0])
            successes = []
            for seed in args.seeds:
                run = train(agent, env, seed, out := args.out / f"{agent}-{unit}-{seed}", *options)
                score = score_of_export(name, out) if args.in_graph else run["mean_return"] / unit
                successes.append(score >= target and run["wall"] <= SECONDS_ALLOWED)
                print(
                    f"| {agent} | {shown} | {unit:g} | {seed} | {score:.1f} | {run['step']:,} "
                    f"| {run['cpu']:.0f} | {run['wall']:.0f} | {run['backend']} |",
                    flush=True,
                )
            if not enough(successes):
                failed.append(agent)
    print(f"\nBelow target: {', '.join(failed)}" if failed else "\nEvery agent met its target.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
