"""Sizes that depend on the data. XLA pads such a tensor, and the padding must reach no result."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.backends import BACKENDS
from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import CASES, for_kernels_or_slowly

pytestmark = pytest.mark.deep

every_backend = pytest.mark.parametrize("choice", ["auto", *BACKENDS])


def compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


def evaluate(case, tensors):
    sources = {name: tensors[name] for name in case.floats}
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = [tf.cast(y, tf.float64) for y in leaves(case(tensors))]
        objectives = [tf.sin(y) for y in outputs]
    gradients = tape.gradient(objectives, sources) if sources else {}
    return outputs, {k: tf.convert_to_tensor(g) for k, g in gradients.items() if g is not None}


def check_with_padding(case, letters):
    """Pads the axes of these letters with rubbish, which the compiled function slices off again."""
    inputs = case.draw()
    spare = {k: [2 * (t[0] in letters) for t in s.shape.split()] for k, s in case.samples.items()}

    def pad(name, x):
        filling = np.nan if name in case.floats else 1
        return np.pad(x, [(0, n) for n in spare[name]], constant_values=filling) if x.ndim else x

    def cut(name, x, one):
        sizes = zip(inputs[name].shape, spare[name], strict=True)
        return x[tuple(slice(size * one if n else None) for size, n in sizes)] if x.ndim else x

    def run(tensors, flags):
        one = tf.size(tf.where(flags))  # XLA would take a plain argument for a constant.
        results = evaluate(case, {name: cut(name, x, one) for name, x in tensors.items()})
        # XLA leaves the padding on a tensor that it returns twice.
        return tf.nest.pack_sequence_as(
            results, [y * 2.0**i for i, y in enumerate(tf.nest.flatten(results))]
        )

    padded = case.tensors({name: pad(name, x) for name, x in inputs.items()})
    results = compiled(run)(padded, tf.constant([True, False]))
    outputs, gradients = tf.nest.pack_sequence_as(
        results, [y / 2.0**i for i, y in enumerate(tf.nest.flatten(results))]
    )
    assert_close(outputs, case.expected(inputs), 1e-6)
    assert_same_gradients(gradients, evaluate(case, case.tensors(inputs))[1], 1e-6)


# XLA cannot compile a stock op of these, or TensorFlow Probability gives a padded result.
REFUSED = {
    "extract_subsequences": "ScatterNd must be a compile-time constant",
    "factorised_kl_gaussian": "Dynamic input unexpectedly found",
    "policy_gradient": "nan location mismatch",
    "sampled_policy_distillation_loss": "nan location mismatch",
}
if tf.__version__.startswith("2.16."):
    SQUASHED = "squashed_gaussian_log_prob", "squashed_gaussian_sample"
    REFUSED |= dict.fromkeys(SQUASHED, "Dynamic input unexpectedly found")


@for_kernels_or_slowly(CASES)
def test_padding_reaches_no_value_or_gradient(case):
    refusal = pytest.raises((AssertionError, tf.errors.OpError), match=REFUSED.get(case.name))
    with rlops.backend("auto"), refusal if case.name in REFUSED else contextlib.nullcontext():
        check_with_padding(case, "TB")


def test_a_count_without_a_mask_and_a_last_row_leave_the_padding_out():
    def run(x, keep):
        x, scores = (tf.boolean_mask(y, keep) for y in (x, tf.cumsum(x)))
        with tf.GradientTape() as tape:
            tape.watch(last := tf.ones([1]))
            returns = rlops.generalized_lambda_returns(
                x, x / 2, x, last, stop_target_gradients=False
            )
        spread = tf.reduce_sum(rlops.normalize_advantages(scores, epsilon=0) ** 2)
        return spread, tf.reduce_sum(rlops.two_hot(x, [0.0, 2.0])), tape.gradient(returns, last)[0]

    results = compiled(run)(tf.ones([8, 1]), tf.range(8) < 3)
    np.testing.assert_allclose(results, [3, 3, 1 / 2 + 1 / 4 + 1 / 8], 1e-5)


def losses(cut):
    """Of the rows that `cut` keeps: the total entropy, the total Q and PPO losses, and a mean."""
    rewards, ones = tf.range(1024.0), tf.ones([1024])
    q, actions = tf.zeros([1024, 18]), tf.zeros([1024], tf.int32)
    results = [
        rlops.categorical_entropy(cut(q)),
        rlops.qlearning(*map(cut, (q, actions, rewards, ones, q))).loss,
        rlops.ppo_policy_loss(*map(cut, (-ones, -ones, rewards))).loss,
        rlops.masked_mean(cut(rewards), cut(rewards > 0)),
    ]
    return [tf.reduce_sum(y) for y in results]


@every_backend
@pytest.mark.parametrize("by", ["mask", "slice"])
def test_rows_that_are_chosen_at_run_time(choice, by):
    def run(keep):
        length = tf.size(tf.where(keep))
        return losses(lambda x: tf.boolean_mask(x, keep) if by == "mask" else x[:length])

    with rlops.backend(choice):
        results = compiled(run)(tf.range(1024) < 4)
    np.testing.assert_allclose(results, [4 * np.log(18), (1 + 4 + 9) / 2, -6, 2], 1e-6)


def test_keras_fits_on_rows_that_are_chosen_at_run_time():
    """The loss is ½(1 − q)², so a step of 0.5 takes the first action's value from 0 to 0.5."""

    def loss(keep, q):
        q = tf.boolean_mask(q, keep[:, 0] > 0)
        ones = tf.ones_like(q[:, 0])
        td = rlops.qlearning(q, tf.zeros_like(ones, tf.int32), ones, 0 * ones, q).loss
        return tf.reduce_mean(td) + 0 * tf.reduce_mean(rlops.categorical_entropy(q))

    layer = keras.layers.Dense(18, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([1]), layer])
    model.compile(keras.optimizers.SGD(0.5), loss, jit_compile=True)
    keep = np.float32(np.arange(1024) < 5)[:, None]
    with rlops.backend("auto"):
        model.fit(3 - 2 * keep, keep, batch_size=1024, verbose=0)
    np.testing.assert_allclose(layer.kernel[0], [0.5] + [0] * 17, atol=1e-6)


def test_sizes_that_differ_at_run_time_give_nan():
    def mean(first, second):
        x = tf.constant([1.0, 2.0, 6.0])
        return rlops.masked_mean(tf.boolean_mask(x, first), tf.boolean_mask(x > 1, second))

    two, three, mean = tf.constant([True, False, True]), tf.constant([True] * 3), compiled(mean)
    assert mean(two, two) == 6
    assert np.isnan(mean(two, three))
