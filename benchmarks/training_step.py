"""How much of a whole C51 training step the loss is, with trfl and with rlops."""

import statistics
from collections.abc import Callable
from typing import Any

import sonnet as snt
import tensorflow as tf
import trfl

import rlops
from benchmarks.report import table
from benchmarks.worker import median_time
from benchmarks.workloads import Workload

FEATURES, ATOMS, ROUNDS = 128, 51, 15


def _no_loss(*inputs: tf.Tensor) -> rlops.LossOutput:
    """Keeps both networks and the backward pass in the step, at the least cost."""
    logits, next_logits = inputs[1], inputs[6]
    return rlops.LossOutput(logits[:, 0, 0] * next_logits[:, 0, 0], None)


def _step(loss: Callable[..., Any], batch: int, actions: int) -> Callable[[], Any]:
    x = {k: tf.constant(v) for k, v in Workload("c51", (batch, actions, ATOMS)).inputs().items()}
    online, target = (snt.nets.MLP([256, 256, actions * ATOMS]) for _ in range(2))
    optimizer = snt.optimizers.Adam(1e-4)

    @tf.function
    def step(observations: tf.Tensor) -> None:
        next_logits = tf.reshape(target(observations[1]), [batch, actions, ATOMS])
        with tf.GradientTape() as tape:
            logits = tf.reshape(online(observations[0]), [batch, actions, ATOMS])
            transition = (x["actions"], x["rewards"], x["discounts"])
            losses = loss(x["support"], logits, *transition, x["support"], next_logits).loss
            mean = tf.reduce_mean(losses)
        optimizer.apply(tape.gradient(mean, online.variables), online.variables)

    observations = tf.random.stateless_normal([2, batch, FEATURES], [0, 0])
    return lambda: step(observations)


def main() -> None:
    losses = [_no_loss, trfl.categorical_dist_qlearning, rlops.categorical_dist_qlearning]
    lines = []
    with rlops.backend("native"):
        for batch, actions in ((64, 2), (512, 18)):
            steps = [_step(loss, batch, actions) for loss in losses]
            rounds = [[median_time(step, 0.1) for step in steps] for _ in range(ROUNDS)]
            bare, *whole = (statistics.median(times) / 1000 for times in zip(*rounds, strict=True))
            cells = [f"{t:.2f} ms, loss {1 - bare / t:.0%}" for t in whole]
            lines.append([f"{batch} × {actions} × {ATOMS}", f"{bare:.2f} ms", *cells])
    print(table(["Batch × actions × atoms", "Step with no loss", "With trfl", "With rlops"], lines))


if __name__ == "__main__":
    main()
