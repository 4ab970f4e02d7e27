"""One library's training run, which takes a round of steps for each line of standard input.

It prints each round's steps a second. The first round holds the start-up and the compiling.
"""

import argparse
import importlib
import math
import os
import sys
import tempfile
import time

from benchmarks.training.workloads import WORKLOADS, Workload

_PACKAGES = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
_AS_THE_PEERS = dict(
    final_learning_rate_scale=1, normalize_observations=False, normalize_rewards=False
)


def libraries(workload: Workload) -> list[str]:
    """rlops, and its peers on this workload."""
    return ["rlops", *(["rejax"] if workload.in_graph else _PACKAGES)]


class Clock:
    """Times the steps between two pauses."""

    def __init__(self) -> None:
        self._step, self._started = 0, time.perf_counter()

    def pause(self, step: int) -> None:
        """Reports the round that ends at `step`, and waits for the next turn."""
        print((step - self._step) / (time.perf_counter() - self._started), flush=True)
        if not sys.stdin.readline():
            sys.exit()
        self._step, self._started = step, time.perf_counter()


def train_rlops(workload: Workload, steps: int, threads: int) -> None:
    """Each round also pays for a checkpoint. The peers neither evaluate nor normalise."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = str(threads)
    from rlops import agents

    clock = Clock()
    with tempfile.TemporaryDirectory() as directory:
        agents.train(
            directory,
            agent=workload.agent,
            env=workload.env,
            settings=workload.settings | _AS_THE_PEERS,
            steps=steps,
            stop_at=math.inf,
            eval_every=workload.steps,
            eval_episodes=0,
            callbacks=[lambda run, row: clock.pause(run.step)],
        )


def train_peer(package: str, workload: Workload, steps: int, threads: int) -> None:
    """SBX has the interface of Stable-Baselines3. JAX picks its own number of threads."""
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(threads)
    clock = Clock()

    class Pause(BaseCallback):
        def _on_rollout_start(self) -> None:
            step = self.model.num_timesteps
            if step and step % workload.steps == 0:
                clock.pause(step)

        def _on_step(self) -> bool:
            return True

    model = getattr(importlib.import_module(package), workload.agent.upper())(
        "MlpPolicy",
        make_vec_env(workload.env, workload.settings["num_envs"], seed=0),
        policy_kwargs={"net_arch": [workload.settings["width"]] * 2},
        seed=0,
        device="cpu",
        **workload.peer_arguments,
    )
    model.learn(steps + workload.steps, callback=Pause())


def train_rejax(workload: Workload) -> None:
    """Each round is one call of its compiled `train`, from the state that the last one left."""
    import jax
    import rejax

    algorithm = rejax.get_algo(workload.agent).create(
        env=workload.env.removeprefix("rlops/"),
        total_timesteps=workload.steps,
        eval_freq=workload.steps,
        skip_initial_evaluation=True,
        **workload.peer_arguments,
    )
    algorithm = algorithm.replace(eval_callback=lambda *_: ())
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0])
    # The first call gives some counters another type, and so the second compiles again.
    clock, state = Clock(), train(algorithm.init_state(jax.random.key(0)))
    while True:
        state = jax.block_until_ready(train(state))
        clock.pause(int(state.global_step))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("rounds", type=int)
    parser.add_argument("threads", type=int)
    args = parser.parse_args()
    workload = WORKLOADS[args.workload]
    steps = (args.rounds + 1) * workload.steps
    if args.library == "rlops":
        train_rlops(workload, steps, args.threads)
    elif args.library == "rejax":
        train_rejax(workload)
    else:
        train_peer(_PACKAGES[args.library], workload, steps, args.threads)


if __name__ == "__main__":
    main()
