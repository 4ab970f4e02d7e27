"""Two replicas give the gradient of the whole batch, on the backend that was chosen."""

import tensorflow as tf

import rlops
from tests.backends import BACKENDS
from tests.integration import learner


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        weights = tf.Variable(learner.WEIGHTS)
    dataset = tf.data.Dataset.from_tensor_slices(learner.BATCH).batch(learner.COLUMNS)
    (batch,) = strategy.experimental_distribute_dataset(dataset)

    def on_replica(batch):
        return learner.evaluate(lambda x: x @ weights, weights, batch)

    def step(replica_step=on_replica):
        losses, gradients = strategy.run(replica_step, (batch,))
        return strategy.gather(losses, 1), strategy.reduce("SUM", gradients, None)

    for backend in BACKENDS:
        with rlops.backend(backend):
            traced = tf.function(lambda: step()).get_concrete_function()
            learner.assert_expected(*step())
        learner.assert_expected(*traced())
        assert bool(learner.native_ops(traced.graph)) == (backend == "native"), backend
    compiled = tf.function(on_replica, jit_compile=True)
    learner.assert_expected(*tf.function(lambda: step(lambda batch: compiled(batch)))())


if __name__ == "__main__":
    main()
