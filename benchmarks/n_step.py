"""Shows that the time of `n_step_returns` does not depend on n: `python -m benchmarks.n_step`."""

import functools
import timeit

import tensorflow as tf

import rlops

SHAPE = (4096, 64)
WINDOWS = (1, 5, 50, 500, 4000)


def main() -> None:
    rewards, values = tf.random.normal([2, *SHAPE], seed=0)
    inputs = (rewards, tf.fill(SHAPE, 0.99), values)
    for backend in ("native", "graph"):
        with rlops.backend(backend):
            traced = tf.function(lambda *x: rlops.n_step_returns(*x))
            calls = [functools.partial(traced, *inputs, tf.constant(n)) for n in WINDOWS]
            # In turns, so that a busy spell of the machine falls on every n alike.
            rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(20)]
        best = [min(times) for times in zip(*rounds, strict=True)]
        ratios = ", ".join(f"n={n}: {t / best[0]:.2f}" for n, t in zip(WINDOWS, best, strict=True))
        print(f"{backend} {list(SHAPE)}: {best[0] * 1e3:.1f} ms at n=1; relative to that, {ratios}")


if __name__ == "__main__":
    main()
