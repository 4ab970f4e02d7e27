"""Every function works however TensorFlow runs it, and refuses bad input there too."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.docstrings import documented_inputs
from tests.conformance.registry import for_each_case
from tests.conformance.samples import size_of


def assert_matches_eager(case, run, inputs, note):
    outputs, gradients = run(case.tensors(inputs))
    assert_close(outputs, case.expected(inputs), note=note)
    assert_same_gradients(gradients, case.evaluate(case.tensors(inputs))[1], note=note)


@contextlib.contextmanager
def version_1_shapes():
    """As after `disable_v2_behavior()`: a shape's entries are Dimensions, and never None."""
    tf.compat.v1.disable_v2_tensorshape()
    try:
        yield
    finally:
        tf.compat.v1.enable_v2_tensorshape()


def negated_comparisons(graph):
    """Each `~(x > y)` of floats, which the optimiser may turn into `x <= y`."""
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        comparisons = {
            node.name
            for node in nodes
            if node.op.startswith(("Less", "Greater"))
            and tf.as_dtype(node.attr["T"].type).is_floating
        }
        for node in nodes:
            if node.op == "LogicalNot" and node.input[0].partition(":")[0] in comparisons:
                yield node.name


def wrong_shapes(case, inputs):
    """Yields each argument with an added axis of size 1, and with a shared axis cut to size 1."""
    documented = documented_inputs(case.function)
    for name, sample in case.samples.items():
        if sample.broadcasts:
            continue
        others = [s for k, s in case.samples.items() if k != name and not s.broadcasts]
        letters = {token[0] for s in others for token in s.shape.split()}
        tokens = enumerate(sample.shape.split())
        shared = [axis for axis, token in tokens if token[0].isalpha() and token[0] in letters]
        if shared or not any("..." in shape for shape in documented.get(name, ["..."])):
            yield inputs | {name: inputs[name][..., None]}
        for axis in shared:
            yield inputs | {name: np.take(inputs[name], [0], axis)}


def bad_indices(case, inputs):
    """Yields each argument that counts something, with its first entry out of range."""
    for name, sample in case.samples.items():
        if sample.kind in ("index", "length"):
            for bad in (-1, size_of(sample.of, case.sizes) + (sample.kind == "length"), 2**32):
                values = np.array(inputs[name])
                values.flat[0] = bad
                yield name, inputs | {name: values}


@for_each_case
def test_wrong_shapes(case):
    for inputs in wrong_shapes(case, case.draw()):
        with pytest.raises(ValueError, match=rf"^{case.function.__name__}: \S+ must have shape"):
            case(case.tensors(inputs))


@for_each_case
def test_bad_indices(case):
    for _ in case.backends():
        for name, inputs in bad_indices(case, case.draw()):
            with pytest.raises(ValueError, match=f"{name} must"):
                case(inputs)
            with pytest.raises(tf.errors.InvalidArgumentError, match=f"{name} must"):
                case(case.tensors(inputs))


@pytest.mark.deep
@for_each_case
def test_function(case):
    for backend in case.backends():
        run = tf.function(lambda tensors: case.evaluate(tensors), autograph=False)
        assert_matches_eager(case, run, case.draw(), backend)
        graph = run.get_concrete_function(case.tensors(case.draw())).graph.as_graph_def()
        assert not list(negated_comparisons(graph)), "Use `negated`, which keeps NaN."


@pytest.mark.deep
@for_each_case
def test_xla(case):
    for backend in case.backends():
        run = tf.function(lambda tensors: case.evaluate(tensors), autograph=False, jit_compile=True)
        assert_matches_eager(case, run, case.draw(), f"{backend} under XLA")
        for name, inputs in bad_indices(case, case.draw()):
            outputs, _ = run(case.tensors(inputs))
            assert any(np.isnan(np.asarray(y, float)).any() for y in outputs), name
        for name in [k for k, sample in case.samples.items() if sample.kind == "discount"]:
            if case.function is not rlops.scan_discounted_sum:
                inputs = case.draw()
                outputs, _ = run(case.tensors(inputs | {name: 100 * inputs[name]}))
                assert any(np.isnan(np.asarray(y, float)).any() for y in outputs), name


@pytest.mark.slow
@for_each_case
def test_unknown_rank(case):
    inputs = case.draw()
    specs = {k: tf.TensorSpec(None, v.dtype) for k, v in case.tensors(inputs).items()}
    for backend in case.backends():
        run = tf.function(lambda x: leaves(case(x)), [specs], autograph=False)
        assert_close(run(case.tensors(inputs)), case.expected(inputs), note=backend)
        for wrong in wrong_shapes(case, inputs):
            with pytest.raises(tf.errors.InvalidArgumentError):
                run(case.tensors(wrong))


@pytest.mark.slow
@for_each_case
def test_session_with_unknown_sizes(case):
    """A TensorFlow 1 graph on placeholders, fed several sizes."""
    feeds = [case.draw(), case.draw(1, B=2)]
    wanted = [case.evaluate(case.tensors(inputs))[1] for inputs in feeds]
    for backend in case.backends():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            slots = {
                k: tf.compat.v1.placeholder(v.dtype, [None] * v.ndim) for k, v in feeds[0].items()
            }
            with version_1_shapes():
                fetches = case.evaluate(slots)

            def run(inputs, fetches=fetches, slots=slots):
                return session.run(fetches, {slots[k]: v for k, v in inputs.items()})

            results = [run(inputs) for inputs in feeds]
            for name, inputs in bad_indices(case, feeds[0]):
                with pytest.raises(tf.errors.InvalidArgumentError, match=f"{name} must"):
                    run(inputs)
        for inputs, gradients, result in zip(feeds, wanted, results, strict=True):
            assert_close(result[0], case.expected(inputs), note=backend)
            assert_same_gradients(result[1], gradients, note=backend)
