"""Jacobians, vectorised maps and forward mode, against the oracle and the plain gradient."""

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import CASES, for_kernels_or_slowly

pytestmark = pytest.mark.deep

each_case = for_kernels_or_slowly(case for case in CASES if case.floats)


def _slow_if_a_search(param):
    """Mapping a search takes half a minute."""
    marks = pytest.mark.slow if "muzero" in param.id else param.marks
    return pytest.param(*param.values, id=param.id, marks=marks)


def flat_outputs(case, tensors):
    outputs = map(tf.convert_to_tensor, leaves(case(tensors)))
    floats = [tf.reshape(y, [-1]) for y in outputs if y.dtype.is_floating]
    return tf.concat([tf.zeros([0], tf.float64), *floats], 0)


def pulled_back(case, tensors, weights):
    """The plain gradient of `weights · outputs`, which the conformance tests hold to the oracle."""
    sources = {name: tensors[name] for name in case.floats}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = flat_outputs(case, tensors)
    gradients = tape.gradient(outputs, sources, tf.constant(weights), "zero")
    return {name: tf.convert_to_tensor(g) for name, g in gradients.items()}


@each_case
def test_jacobian(case):
    tensors, results = case.tensors(case.draw()), []
    sources = {name: tensors[name] for name in case.floats}
    for backend in case.backends():
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = flat_outputs(case, tensors)
        jacobians = {k: j for k, j in tape.jacobian(outputs, sources).items() if j is not None}
        weights = np.random.default_rng(0).normal(size=outputs.shape)
        contracted = {name: np.tensordot(weights, j, 1) for name, j in jacobians.items()}
        assert_same_gradients(contracted, pulled_back(case, tensors, weights), note=backend)
        results.append(jacobians)
    assert_same_gradients(results[0], results[-1])


@pytest.mark.parametrize("case", [_slow_if_a_search(param) for param in each_case.args[1]])
def test_vectorized_map(case):
    """Values and per-example gradients, with every argument mapped."""
    draws = [case.draw(seed) for seed in range(2)]
    stacked = case.tensors({name: np.stack([d[name] for d in draws]) for name in draws[0]})
    for backend in case.backends():
        outputs, gradients = tf.vectorized_map(case.evaluate, stacked, warn=False)
        for i, inputs in enumerate(draws):
            assert_close([y[i] for y in outputs], case.expected(inputs), note=backend)
            alone = case.evaluate(case.tensors(inputs))[1]
            assert_same_gradients({k: g[i] for k, g in gradients.items()}, alone, note=backend)


# `clip_gradient` makes the two modes differ on purpose.
@for_kernels_or_slowly(case for case in CASES if case.floats and case.name != "clip_gradient")
@pytest.mark.parametrize("mode", ["eager", pytest.param("traced", marks=pytest.mark.slow)])
def test_forward_mode(case, mode):
    tensors, rng = case.tensors(case.draw()), np.random.default_rng(0)
    tangents = {name: tf.constant(rng.normal(size=tensors[name].shape)) for name in case.floats}

    def push_forward(tensors):
        primals = {name: tensors[name] for name in case.floats}
        with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
            outputs = flat_outputs(case, tensors)
        return accumulator.jvp(outputs, "zero")

    for backend in case.backends():
        run = push_forward if mode == "eager" else tf.function(push_forward, autograph=False)
        pushed = run(tensors).numpy()
        weights = rng.normal(size=pushed.shape)
        pulled = pulled_back(case, tensors, weights)
        expected = sum(np.sum(pulled[name] * tangents[name]) for name in case.floats)
        assert weights @ pushed == pytest.approx(expected, 1e-9, 1e-9), backend


def test_traced_forward_mode_passes_illegal_actions():
    """At logits 0 and log 3, the entropy's slope by the first is ¼·¾·log 3."""

    @tf.function(autograph=False)
    def slope(logits):
        with tf.autodiff.ForwardAccumulator(logits, tf.constant([1.0, 0.0, 1.0])) as accumulator:
            entropy = rlops.categorical_entropy(logits, legal_actions_mask=[1, 1, 0])
        return accumulator.jvp(entropy)

    assert float(slope(tf.constant([0, np.log(3), 5], tf.float32))) == pytest.approx(
        3 / 16 * np.log(3), 1e-5
    )


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, id=c.name, marks=() if c.name == "lambda_returns" else pytest.mark.slow)
        for c in CASES
        if c.floats and c.name != "clip_gradient"
    ],
)
def test_a_tape_outside_a_vectorized_map(case):
    """The map drops every custom gradient, so the plain ops must give the right one."""
    tensors = case.tensors(case.draw())
    stacked = {name: tensors[name][None] for name in case.floats}
    for backend in case.backends():
        with tf.GradientTape() as tape:
            tape.watch(stacked)
            outputs = tf.vectorized_map(
                lambda x: flat_outputs(case, tensors | x), stacked, warn=False
            )
        weights = np.random.default_rng(0).normal(size=outputs.shape)
        found = tape.gradient(outputs, stacked, tf.constant(weights), "zero")
        gradients = {name: tf.convert_to_tensor(g)[0] for name, g in found.items()}
        assert_same_gradients(gradients, pulled_back(case, tensors, weights[0]), note=backend)


def test_a_clip_that_a_vectorized_map_drops_is_refused():
    def gradient(x):
        with tf.GradientTape() as tape:
            y = tf.vectorized_map(lambda x: rlops.clip_gradient(x, -1.0, 1.0), 9 * x, warn=False)
        return tape.gradient(y, x)

    with pytest.raises(LookupError, match="clip_gradient before or after the map"):
        gradient(tf.Variable([1.0, 1.0]))
