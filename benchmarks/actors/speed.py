"""Times actors on a slow environment, and watches the learner's memory on a quick one.

python -m benchmarks.actors.speed [--only memory speed transfers]
"""

import argparse
import functools
import os
import resource
import statistics
import sys
import tempfile
import time
import timeit

import gymnasium as gym
import numpy as np

ACTORS, UNROLL, PAUSE = 8, 16, 0.01
# The first rows of a run hold the start of its processes.
ROWS, LAST_ROWS = 16, 5


class Sleeping(gym.Wrapper):
    """CartPole, whose steps take `PAUSE` seconds: each, or on average."""

    def __init__(self, uneven: bool) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self._uneven = uneven

    def step(self, action: int) -> tuple:
        time.sleep(self.np_random.exponential(PAUSE) if self._uneven else PAUSE)
        return self.env.step(action)


def history(
    env: object, steps: int, settings: dict, rows: int = ROWS, pause: float = 0, **options: object
) -> list[dict]:
    """The rows of a run of DQN, each with the learner's peak memory so far."""
    from rlops import agents

    def measure(run: agents.Run, row: dict) -> None:
        row["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        time.sleep(pause)

    options |= dict(steps=steps, eval_every=steps // rows, checkpoint_every=steps, eval_episodes=0)
    with tempfile.TemporaryDirectory() as out:
        settings = dict(unroll=UNROLL, warmup_steps=0) | settings
        options |= dict(settings=settings, stop_at="never", callbacks=[measure])
        return agents.train(out, agent="dqn", env=env, **options).history


def steady(rows: list[dict], column: str) -> float:
    """The median of the last rows."""
    return statistics.median(row[column] for row in rows[-LAST_ROWS:])


def speed() -> bool:
    """There is one update for every 4 steps in each run."""
    even, uneven = (functools.partial(Sleeping, x) for x in (False, True))
    each = dict(num_envs=1, updates=UNROLL // 4)
    together = dict(num_envs=ACTORS, updates=ACTORS * UNROLL // 4, parallel_envs=True)
    runs = {
        "Uneven steps, 8 `parallel_envs`": history(uneven, 4096, together),
        "Uneven steps, 8 actors": history(uneven, 20_480, each, actors=ACTORS),
        "Even steps, 1 actor": history(even, 1024, each, actors=1),
        "Even steps, 8 actors": history(even, 20_480, each, actors=ACTORS),
    }
    rates = [steady(rows, "steps_per_second") for rows in runs.values()]
    for name, rate in zip(runs, rates, strict=True):
        print(f"{name}: {rate:,.0f} steps a second")
    busy = 1 - steady(runs["Even steps, 8 actors"], "learner_wait")
    print(
        f"The learner's time for a round, with its updates: {1e3 * busy * UNROLL / rates[3]:.1f} ms"
    )
    print(
        f"8 actors over 1: {rates[3] / rates[2]:.2f}; over parallel_envs: {rates[1] / rates[0]:.2f}"
    )
    return rates[3] >= 6.5 * rates[2] and rates[1] > rates[0]


def memory() -> bool:
    """Two actors on a quick environment. The learner pauses after each round, so they outrun it."""
    settings = dict(num_envs=16, unroll=256, updates=1, replay_capacity=50_000)
    rows = history("CartPole-v1", 2**20, settings, actors=2, rows=256, pause=0.5)
    peaks, wait = [row["megabytes"] for row in rows[15::16]], steady(rows, "learner_wait")
    print("The learner's peak memory in MB, by sixteenths:", *(f"{x:.0f}" for x in peaks))
    seconds = wait * 16 * 256 / steady(rows, "steps_per_second")
    print(f"It waits {1e3 * seconds:.1f} ms for a round.")
    return peaks[-1] <= 1.03 * peaks[2] and seconds < 0.02


def transfers() -> None:
    """What the learner spends to take a round in and to hand weights out, with no learning."""
    import ray

    from rlops._core.interop import ray_session
    from rlops.replay import ReplayBuffer

    def milliseconds(call: object) -> float:
        return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=100))

    class Player:
        def play(self, weights: object) -> list[np.ndarray]:
            return self.steps

        def prepare(self, shape: tuple[int, ...], dtype: type) -> None:
            x, flags = np.ones((UNROLL + 1, *shape), dtype), np.zeros(UNROLL, bool)
            self.steps = [x[:-1], np.zeros(UNROLL, np.int32), np.ones(UNROLL), x[1:], flags]

    ray_session.start_local(num_cpus=1)
    player = ray.remote(Player).remote()
    cases = {"CartPole": ((4,), np.float32, 5000), "Atari": ((4, 84, 84), np.uint8, 1_700_000)}
    for name, (shape, dtype, parameters) in cases.items():
        ray.get(player.prepare.remote(shape, dtype))
        buffer, weights = (
            ReplayBuffer(1000),
            [np.ones(parameters // 10, np.float32) for _ in range(10)],
        )
        stored = ray.put(weights)
        a_round = milliseconds(lambda b=buffer, w=stored: b.extend(*ray.get(player.play.remote(w))))
        an_update = milliseconds(lambda w=weights: ray.put([x.copy() for x in w]))
        print(f"{name}: a round {a_round:.2f} ms; {parameters:,} weights {an_update:.2f} ms")
    ray.shutdown()


def main() -> int:
    parts = {part.__name__: part for part in (memory, speed, transfers)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = "1"
    missed = [name for name in parser.parse_args().only if parts[name]() is False]
    print(f"\nBelow target: {', '.join(missed)}" if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
