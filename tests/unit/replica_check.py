"""Two replicas against one: `python -m tests.unit.replica_check`.

It is a process of its own, because devices can only be split before TensorFlow's first op.
"""

import numpy as np
import pytest
import tensorflow as tf

import rlops

STEPS, COLUMNS = 3, 2
LENGTHS = [[3, 3, 3, 3], [3, 2, 1, 0], [0, 0, 2, 3], [0, 0, 0, 0]]


def losses(parameters, x, mask, across):
    """Each loss depends on the parameters through the statistics as well."""
    y, options = tf.sin(parameters[0] * x) + parameters[1] * x, dict(across_replicas=across)
    eta = rlops.LagrangePenalty(parameters[2], 0.1)
    normalized = rlops.normalize_advantages(y, mask, **options)
    vmpo = rlops.vmpo_loss(y, x, eta, [(y**2, eta)], mask=mask, **options)
    grpo = rlops.grpo_loss(y, y, x, mask=mask, average="token", **options)
    return [
        rlops.masked_mean(y, mask, **options),
        rlops.weighted_mean(y, x**2, mask=mask, **options),
        rlops.masked_mean(normalized * tf.cos(x), mask, **options),
        rlops.masked_mean(vmpo.loss, mask, **options),
        rlops.masked_mean(grpo.loss, None, **options),
    ]


def evaluate(x, mask, across):
    parameters = tf.constant([0.7, -0.3, 1.5], tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(parameters)
        values = tf.stack(losses(parameters, x, mask, across))
        total = tf.reduce_sum(values * [1, 2, 3, 5, 7])
    return values, tape.gradient(total, parameters)


def check_statistics(strategy):
    """Every replica's copy of a running statistic counts 1, 2 and 6."""
    x, mask = tf.constant([[1.0, 2.0, 9.0], [6.0, 9.0, 9.0]]), tf.constant([[1, 1, 0], [1, 0, 0]])
    with strategy.scope():
        moments, head = rlops.RunningMoments(), rlops.PopArt(1, step_size=0.5)

    def on_replica():
        i = tf.distribute.get_replica_context().replica_id_in_sync_group
        moments.update(x[i], mask[i], across_replicas=True)
        head.update(x[i], mask=mask[i], across_replicas=True)

    tf.function(lambda: strategy.run(on_replica))()
    std = np.std([1, 2, 6])
    variables = (*moments.moments, head.shift, head.scale, head.b)
    for variable, expected in zip(variables, (3, 3, std**2, 3, std, -3 / std), strict=True):
        copies = [copy.numpy() for copy in strategy.experimental_local_results(variable)]
        np.testing.assert_allclose(np.ravel(copies), [expected] * 2, 1e-6)


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def replicated(x, mask):
        def on_replica():
            start = COLUMNS * tf.distribute.get_replica_context().replica_id_in_sync_group
            return evaluate(x[:, start : start + COLUMNS], mask[:, start : start + COLUMNS], True)

        values, gradients = strategy.run(on_replica)
        return strategy.experimental_local_results(values), strategy.reduce("SUM", gradients, None)

    x = tf.constant(np.random.default_rng(0).normal([0, 0, 3, 3], 1, (STEPS, 2 * COLUMNS)))
    traced = tf.function(replicated, autograph=False)
    for run, masks in (replicated, LENGTHS[1:2]), (traced, LENGTHS):
        for lengths in masks:
            mask = rlops.padding_mask(lengths, STEPS)
            values, gradients = run(x, mask)
            joined_values, joined_gradients = evaluate(x, mask, False)
            np.testing.assert_allclose(values, [joined_values] * 2, atol=1e-12)
            np.testing.assert_allclose(gradients, joined_gradients, atol=1e-12)

    check_statistics(strategy)
    with strategy.scope(), pytest.raises(ValueError, match=r"inside strategy\.run"):
        rlops.masked_mean(x, None, across_replicas=True)


if __name__ == "__main__":
    main()
