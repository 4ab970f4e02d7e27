"""Times `TensorReplayBuffer` beside flashbax, as many calls in one compiled loop.

python -m benchmarks.tensor_replay [--rounds 9] [--threads 2]
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable

from benchmarks.worker import Worker, serve
from tools import peers

ENVS, WIDTH, BATCH, LENGTH = 8, 16, 256, 16
# So many that the call from Python does not count.
CALLS = {"add": 50_000, "unchecked add": 50_000, "sample": 1000, "sequences": 2000}
CAPACITIES = 10**5, 10**6
# What a call does, and the α of its buffer.
JOBS = {
    "add a step of 8 environments": ("add", 0.0),
    "the same, with no check of continuity": ("unchecked add", 0.0),
    "sample 256 transitions": ("sample", 0.0),
    "sample 32 sequences of 16": ("sequences", 0.0),
    "prioritised: add": ("add", 0.6),
    "prioritised: sample and update": ("sample", 0.6),
}


def rlops_loop(job: str, exponent: float, capacity: int) -> Callable[[], object]:
    """`CALLS` calls on a full buffer. Each depends on the last, and uses all that it draws."""
    import tensorflow as tf

    from rlops.replay import TensorReplayBuffer

    specs = tf.TensorSpec([WIDTH]), tf.TensorSpec([], tf.int32)
    buffer = TensorReplayBuffer(
        *specs,
        capacity,
        num_envs=ENVS,
        priority_exponent=exponent,
        check_continuity=job != "unchecked add",
    )

    def add(x: tf.Tensor) -> tf.Tensor:
        observation, reward = tf.fill([ENVS, WIDTH], x), tf.fill([ENVS], x)
        buffer.add_batch(
            observation, tf.cast(reward, tf.int32), reward, observation + 1, reward < 0
        )
        return x + 1

    def draw(x: tf.Tensor) -> tf.Tensor:
        batch = buffer.sample(BATCH) if job == "sample" else buffer.sample_sequences(32, LENGTH)
        used = [*batch[:3], batch.next_observation, batch.terminated, batch.weights]
        if exponent:
            buffer.update_priorities(batch.keys, tf.abs(tf.sin(batch.reward + x)))
        return x + 1e-9 * sum(tf.reduce_max(tf.cast(y, tf.float32)) for y in used)

    def loop(body: Callable[[tf.Tensor], tf.Tensor], count: int) -> Callable[[], object]:
        def run() -> tf.Tensor:
            return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, body(x)), (0, 0.0))[1]

        return tf.function(functools.partial(run), jit_compile=True)

    loop(add, capacity // ENVS)()
    return loop(add if "add" in job else draw, CALLS[job])


def flashbax_loop(job: str, exponent: float, capacity: int) -> Callable[[], object]:
    """The same. Its state is donated, so that it is not copied either."""
    import flashbax
    import jax
    import jax.numpy as jnp

    if job == "sequences":
        sizes = dict(sample_sequence_length=LENGTH + 1, period=1, min_length_time_axis=LENGTH + 1)
        buffer = flashbax.make_trajectory_buffer(ENVS, 32, max_size=capacity, **sizes)
    elif exponent:
        buffer = flashbax.make_prioritised_flat_buffer(
            capacity, BATCH, BATCH, add_batch_size=ENVS, priority_exponent=exponent
        )
    else:
        buffer = flashbax.make_flat_buffer(capacity, BATCH, BATCH, add_batch_size=ENVS)

    def step(x: jax.Array, *shape: int) -> dict[str, jax.Array]:
        reward, observation = jnp.full(shape, x), jnp.full((*shape, WIDTH), x)
        return dict(
            observation=observation, action=reward.astype(int), reward=reward, end=reward < 0
        )

    def add(i: jax.Array, carry: tuple[object, jax.Array]) -> tuple[object, jax.Array]:
        state, x = carry
        return buffer.add(state, step(x, ENVS, *[1] * (job == "sequences"))), x + 1

    def draw(i: jax.Array, carry: tuple[object, jax.Array]) -> tuple[object, jax.Array]:
        state, x = carry
        batch = buffer.sample(state, jax.random.fold_in(jax.random.key(0), i))
        if job == "sequences":
            used = [*batch.experience.values()]
        else:
            used = [*batch.experience.first.values(), batch.experience.second["observation"]]
        if exponent:
            used.append(batch.probabilities.min() / batch.probabilities)
            priorities = jnp.abs(jnp.sin(batch.experience.first["reward"] + x))
            state = buffer.set_priorities(state, batch.indices, priorities)
        return state, x + 1e-9 * sum(y.astype(float).max() for y in used)

    def loop(body: Callable[..., object], count: int) -> Callable[[], object]:
        def call() -> None:
            held[0], _ = jax.block_until_ready(run(held[0]))

        run = jax.jit(lambda s: jax.lax.fori_loop(0, count, body, (s, 0.0)), donate_argnums=0)
        return call

    held = [buffer.init(step(jnp.float32(0)))]
    loop(add, capacity // ENVS)()
    return loop(add if "add" in job else draw, CALLS[job])


class Server:
    """Holds one library's loops for one job."""

    def prepare(self, library: str, job: str, exponent: float) -> None:
        make = rlops_loop if library == "rlops" else flashbax_loop
        self._calls = CALLS[job]
        self._loops = {capacity: make(job, exponent, capacity) for capacity in CAPACITIES}

    def time(self, capacity: int) -> float:
        """µs a call."""
        self._loops[capacity]()
        started = time.perf_counter()
        self._loops[capacity]()
        return (time.perf_counter() - started) / self._calls * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--threads", default="1", help="of TensorFlow; JAX picks its own")
    args = parser.parse_args()
    threads = {"TF_NUM_INTRAOP_THREADS": args.threads}
    pythons = {"rlops": sys.executable, "flashbax": peers.python("trainers")}
    workers = {
        k: Worker(x, ["benchmarks.tensor_replay", "serve"], threads) for k, x in pythons.items()
    }
    print("| µs a call | rlops, 10⁵ rows | rlops, 10⁶ | flashbax, 10⁵ | flashbax, 10⁶ | Over it |")
    print("|---" * 6 + "|")
    missed = False
    for title, job in JOBS.items():
        for library, worker in workers.items():
            worker.ask("prepare", library, *job)
        rounds = [
            [worker.ask("time", size) for worker in workers.values() for size in CAPACITIES]
            for _ in range(args.rounds)
        ]
        ratios = [statistics.median(x[i + 2] / x[i] for x in rounds) for i in range(2)]
        times = " | ".join(f"{statistics.median(x):.1f}" for x in zip(*rounds, strict=True))
        print(f"| {title} | {times} | {ratios[0]:.1f}×, {ratios[1]:.1f}× |", flush=True)
        missed |= min(ratios) < 1
    return missed


if __name__ == "__main__":
    sys.exit(serve(Server()) if sys.argv[1:] == ["serve"] else main())
