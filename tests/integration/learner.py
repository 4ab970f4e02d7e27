"""A linear Q-learner on λ-returns, with its loss and gradient worked out in NumPy."""

import numpy as np
import tensorflow as tf

import rlops
from tests.reference import values as oracles

STEPS, COLUMNS, FEATURES, ACTIONS = 4, 6, 3, 5
LAMBDA = 0.8

_rng = np.random.default_rng(0)
WEIGHTS = _rng.normal(size=(FEATURES, ACTIONS)).astype(np.float32)
# Batch first, as datasets hold it.
BATCH = dict(
    observations=_rng.normal(size=(COLUMNS, STEPS + 1, FEATURES)).astype(np.float32),
    actions=_rng.integers(ACTIONS, size=(COLUMNS, STEPS)),
    rewards=_rng.normal(size=(COLUMNS, STEPS)).astype(np.float32),
    pcontinues=np.float32(0.9) * (_rng.random((COLUMNS, STEPS)) > 0.2),
)


def losses(q_values, batch):
    """`[T, B]` losses of `[B, T+1, A]` action values. They pass through three native ops."""
    q = tf.transpose(q_values, [1, 0, 2])
    steps = (tf.transpose(batch[name]) for name in ("actions", "rewards", "pcontinues"))
    return rlops.qlambda(q[:-1], *steps, q[1:], LAMBDA).loss


def expected(weights=WEIGHTS, rows=slice(None)):
    """Those losses, and the gradient of their sum by the weights."""
    observations, actions, rewards, pcontinues = (x[rows].swapaxes(0, 1) for x in BATCH.values())
    q = observations.astype(float) @ weights
    loss, (_, errors) = oracles.qlambda(
        q_tm1=q[:-1], a_tm1=actions, r_t=rewards, pcont_t=pcontinues, q_t=q[1:], lambda_=LAMBDA
    )
    return loss, -np.einsum("tb,tbf,tba->fa", errors, observations[:-1], np.eye(ACTIONS)[actions])


def evaluate(network, weights, batch):
    """What `expected` gives, from TensorFlow."""
    with tf.GradientTape() as tape:
        loss = losses(network(batch["observations"]), batch)
    return loss, tape.gradient(loss, weights)


def assert_expected(*results):
    for actual, wanted in zip(results, expected(), strict=False):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-4)


def native_ops(graph):
    """The names of the rlops ops in a graph and in the functions that it calls."""
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    return {node.op for node in nodes if node.op.startswith("Rlops")}
