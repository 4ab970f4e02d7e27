"""One trace runs on kernels here, inside XLA and outside, and holds stock ops for elsewhere."""

import collections
import gc

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import rlops
from tests.backends import needs_native
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import KERNEL_COVER

pytestmark = needs_native

LOGITS = tf.zeros([1024, 18])
ENTROPY = np.full(1024, np.log(18))

either_mode = pytest.mark.parametrize("jit_compile", [False, True])


@pytest.fixture(autouse=True)
def auto():
    with rlops.backend("auto"):
        yield


def traced(function, jit_compile=False):
    return tf.function(lambda *x: function(*x), jit_compile=jit_compile, autograph=False)


def run_and_count_ops(function, *inputs):
    """The results, and the ops that are left once TensorFlow has optimised the graph."""
    context.enable_run_metadata()
    try:
        results, record = function(*inputs), context.export_run_metadata()
    finally:
        context.disable_run_metadata()
    graphs = record.function_graphs[-1].partition_graphs
    return results, collections.Counter(node.op for graph in graphs for node in graph.node)


@pytest.mark.parametrize("case", KERNEL_COVER, ids=lambda case: case.name)
def test_a_graph_runs_the_same_kernels_as_on_the_native_backend(case):
    inputs = case.draw()
    tensors = case.tensors(inputs)
    (outputs, gradients), ops = run_and_count_ops(traced(case.evaluate), tensors)
    with rlops.backend("native"):
        (_, wanted), native_ops = run_and_count_ops(traced(case.evaluate), tensors)
    assert_close(outputs, case.expected(inputs))
    assert_same_gradients(gradients, wanted)
    assert any(op.startswith("Rlops") for op in ops)
    calls = {
        op for op in ops | native_ops if op.startswith("Rlops") or op.endswith(("Call", "Case"))
    }
    assert {op: ops[op] for op in calls} == {op: native_ops[op] for op in calls}


def test_a_kernel_whose_result_is_unused_does_not_run():
    function = traced(lambda z: (rlops.categorical_entropy(z), tf.exp(z) + 1)[1])
    assert "RlopsLogProbEntropy" not in run_and_count_ops(function, LOGITS)[1]


@pytest.mark.deep
def test_functions_leave_the_process_with_their_trace():
    def names():
        gc.collect()
        return context.context().list_function_names()

    before = names()
    traced(rlops.categorical_entropy)(LOGITS)
    assert not [name for name in names() - before if "Rlops" in name]


@either_mode
def test_freezing_leaves_stock_ops(jit_compile):
    scale = tf.Variable(2.0)
    function = traced(lambda z: rlops.categorical_entropy(scale * z), jit_compile)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(LOGITS))
    np.testing.assert_allclose(frozen(LOGITS)[0], ENTROPY, 1e-6)
    definition = frozen.graph.as_graph_def()
    assert not definition.library.function
    assert not [node for node in definition.node if node.op.startswith(("Rlops", "Xla"))]
    np.testing.assert_allclose(function(LOGITS), ENTROPY, 1e-6)


@either_mode
def test_an_iterator_is_checkpointed(jit_compile, tmp_path):
    entropy = traced(rlops.categorical_entropy, jit_compile)
    steps = iter(tf.data.Dataset.range(3).map(lambda step: (step, entropy(LOGITS))))
    next(steps)
    checkpoint = tf.train.Checkpoint(steps=steps)
    path = checkpoint.save(str(tmp_path / "steps"))
    next(steps)
    checkpoint.restore(path)
    step, entropies = next(steps)
    assert step == 1
    np.testing.assert_allclose(entropies, ENTROPY, 1e-6)


@either_mode
def test_wrap_function(jit_compile):
    entropy = traced(rlops.categorical_entropy, jit_compile)
    entropy(LOGITS)
    wrapped = tf.compat.v1.wrap_function(lambda z: entropy(z), [tf.TensorSpec(LOGITS.shape)])
    for function in (wrapped, wrapped.prune(wrapped.inputs[0], wrapped.outputs[0])):
        np.testing.assert_allclose(function(LOGITS), ENTROPY, 1e-6)


def q_loss(actions):
    """½(2 − 1)² in each row."""
    rows = actions.shape[0]
    q, rewards = tf.ones([rows, 3]), tf.fill([rows], 2.0)
    return rlops.qlearning(q, actions, rewards, 0 * rewards, q).loss


@pytest.mark.parametrize("rows", [2, 4096], ids=["twin", "kernel"])
@pytest.mark.parametrize("first", ["inside", "outside"])
def test_one_trace_gives_nan_inside_xla_and_raises_outside(first, rows):
    outside = traced(q_loss)
    inside = traced(outside, jit_compile=True)
    good, bad = tf.zeros([rows], tf.int32), 3 * tf.one_hot(0, rows, dtype=tf.int32)
    for function in (inside, outside) if first == "inside" else (outside, inside):
        np.testing.assert_array_equal(function(good), np.full(rows, 0.5))
    assert outside.experimental_get_tracing_count() == 1
    np.testing.assert_array_equal(inside(bad)[:2], [np.nan, 0.5])
    with pytest.raises(tf.errors.InvalidArgumentError, match="qlearning: a_tm1 must"):
        outside(bad)


def test_a_bad_mask_raises_outside_xla_in_a_trace_made_inside():
    outside = traced(lambda mask: rlops.masked_mean([1.0, 3.0], mask))
    assert traced(outside, jit_compile=True)(tf.constant([1.0, 1.0])) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="masked_mean: mask must"):
        outside(tf.constant([1.0, -1.0]))


def test_a_native_trace_names_the_cure_under_xla():
    outside = traced(rlops.categorical_entropy)
    with rlops.backend("native"):
        outside(LOGITS)
    with pytest.raises(tf.errors.InvalidArgumentError, match="use_backend_auto_for_XLA"):
        traced(outside, jit_compile=True)(LOGITS)
