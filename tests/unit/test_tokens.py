"""Log-probabilities over a large vocabulary, in chunks."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.losses import chunks
from tests.backends import BACKENDS
from tests.reference import distributions as oracles

RNG = np.random.default_rng(0)
HIDDEN, WEIGHTS = tf.constant(RNG.normal(size=(2, 5, 6))), tf.constant(RNG.normal(size=(37, 6)))
BIAS = tf.constant(np.append(RNG.normal(size=36), -np.inf))
TOKENS, MASK = RNG.integers(36, size=(2, 5)), np.arange(10).reshape(2, 5) != 3
UNKNOWN = [tf.TensorSpec([None] * rank, tf.float64) for rank in (3, 2, 1)]


@pytest.fixture
def small_chunks(monkeypatch):
    """Four chunks of 3 rows, the last of which is skipped, and four blocks of 10 tokens."""
    monkeypatch.setattr(chunks, "_LEAST_HEIGHT", 3)
    monkeypatch.setattr(chunks, "_BLOCK_WIDTH", 10)


def in_chunks(hidden, weights, bias, temperature=0.7, soft_cap=None):
    tokens = tf.constant(np.where(MASK, TOKENS, -100))
    hidden = tf.where(MASK[..., None], hidden, np.nan)
    options = dict(bias=bias, temperature=temperature, soft_cap=soft_cap, mask=MASK)
    return rlops.linear_token_log_probs(hidden, weights, tokens, **options)


def by_hand(hidden, weights, bias, temperature=0.7, soft_cap=None):
    logits = (tf.matmul(hidden, weights, transpose_b=True) + bias)[..., :-1]
    if soft_cap is not None:
        logits = soft_cap * tf.tanh(logits / soft_cap)
    log_probs = tf.nn.log_softmax(logits / temperature)
    entropy = -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)
    return tf.gather(log_probs, TOKENS, batch_dims=2) * MASK, entropy * MASK


def with_gradients(function):
    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            log_probs, entropy = function(*inputs)
            loss = tf.reduce_sum(tf.sin(log_probs) + log_probs * entropy)
        return log_probs, entropy, *tape.gradient(loss, inputs)

    return both


def traced(function, *signature, **options):
    return tf.function(function, *signature, autograph=False, **options)


MODES = {
    "eager": lambda: with_gradients(in_chunks),
    "graph": lambda: traced(with_gradients(in_chunks), UNKNOWN),
    "XLA": lambda: traced(with_gradients(in_chunks), UNKNOWN, jit_compile=True),
    "tape outside a graph": lambda: with_gradients(traced(in_chunks)),
    "tape outside XLA": lambda: with_gradients(traced(in_chunks, jit_compile=True)),
}


def assert_all_close(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-12)


@pytest.mark.deep
@pytest.mark.parametrize("mode", MODES)
def test_chunks_give_the_values_and_gradients_of_the_whole(small_chunks, mode):
    inputs = HIDDEN, WEIGHTS, BIAS
    assert_all_close(MODES[mode]()(*inputs), with_gradients(by_hand)(*inputs))


def test_a_long_eager_call_is_traced_for_any_sizes(small_chunks, monkeypatch):
    monkeypatch.setattr(chunks, "_TRACED_FROM", 1)
    for width in (6, 4, 3):
        inputs = HIDDEN[..., :width], WEIGHTS[:, :width], BIAS
        assert_all_close(with_gradients(in_chunks)(*inputs), with_gradients(by_hand)(*inputs))


@pytest.mark.deep
@pytest.mark.parametrize("jit_compile", [None, True])
def test_chunks_with_a_soft_cap(small_chunks, jit_compile):
    inputs = HIDDEN, WEIGHTS, BIAS, *tf.constant([0.7, 1.5], tf.float64)
    run = with_gradients(in_chunks)
    run = run if jit_compile is None else traced(run, jit_compile=jit_compile)
    assert_all_close(run(*inputs), with_gradients(by_hand)(*inputs))


@pytest.mark.deep
@pytest.mark.parametrize("traced_from", [1, 1000], ids=["traced", "eager"])
def test_second_derivatives_in_chunks(small_chunks, monkeypatch, traced_from):
    monkeypatch.setattr(chunks, "_TRACED_FROM", traced_from)

    def twice(function):
        def gradient_as_results(*inputs):
            by_hidden = with_gradients(function)(*inputs)[2]
            return by_hidden, tf.cos(by_hidden)

        return with_gradients(gradient_as_results)(HIDDEN, WEIGHTS, BIAS)

    assert_all_close(twice(in_chunks), twice(by_hand))


def test_a_soft_cap_as_gemmas():
    """30·tanh(2) − 30·tanh(4/3) is 2.819, and log(1 + e^2.819) is 2.877."""
    logits = [60.0, 40.0, -np.inf]
    for log_probs, _ in (
        rlops.token_log_probs([logits] * 2, [1, 2], soft_cap=30),
        rlops.linear_token_log_probs([[0.0]] * 2, [[0.0]] * 3, [1, 2], bias=logits, soft_cap=30),
    ):
        np.testing.assert_allclose(log_probs, [-2.877, -np.inf], atol=5e-4)


@pytest.mark.parametrize("soft_cap", [0.0, -1.0, np.inf])
def test_a_bad_soft_cap(soft_cap):
    with pytest.raises(ValueError, match="soft_cap must be positive and finite"):
        rlops.token_log_probs([[0.0]], [0], soft_cap=soft_cap)


@pytest.mark.parametrize("contain", [np.asarray, tf.constant, tf.Variable])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_quantised_values_are_refused(dtype, contain):
    arrays = dict(hidden=np.ones([1, 2]), weights=np.ones([3, 2]), bias=np.ones(3))
    for name, array in arrays.items():
        with pytest.raises(TypeError, match=f"{name} is {dtype.__name__}.* apply the scale"):
            rlops.linear_token_log_probs(
                **arrays | {name: contain(array.astype(dtype))}, tokens=[0]
            )
    with pytest.raises(TypeError, match=f"logits is {dtype.__name__}"):
        rlops.token_log_probs(contain(np.ones([1, 3], dtype)), [0])


def test_python_integers_have_no_scale():
    log_probs, _ = rlops.linear_token_log_probs([[1]], [[1], [2]], [0], bias=[1, 0])
    np.testing.assert_allclose(log_probs, [np.log(0.5)])


@pytest.mark.deep
def test_a_tape_outside_a_vectorised_map(monkeypatch):
    """Each of two rows has the logits 1 and 2, and so moves the weights by ±σ(1)."""
    monkeypatch.setattr(chunks, "_BLOCK_WIDTH", 1)
    weights = tf.Variable([[1.0], [2.0]])
    with tf.GradientTape() as tape:
        log_probs = tf.vectorized_map(
            lambda h: rlops.linear_token_log_probs(h, weights, [0]).log_probs, tf.ones([2, 1, 1])
        )
    gradient = tf.convert_to_tensor(tape.gradient(log_probs, weights))
    np.testing.assert_allclose(gradient, [[1.462], [-1.462]], atol=5e-4)


@pytest.mark.deep
@pytest.mark.parametrize("tokens", [2, 65])
def test_values_and_gradients_by_example_in_a_vectorised_map(tokens):
    """All 1,025 logits are equal, so each token pulls at its own row, and evenly at all rows."""
    weights = tf.Variable(tf.ones([1025, 4]))

    def one(hidden):
        with tf.GradientTape() as tape:
            log_probs, _ = rlops.linear_token_log_probs(hidden, weights, [0] * tokens)
        return log_probs, tf.convert_to_tensor(tape.gradient(log_probs, weights))

    log_probs, gradients = tf.vectorized_map(one, tf.ones([3, tokens, 4]))
    assert log_probs.shape == (3, tokens) and gradients.shape == (3, 1025, 4)
    np.testing.assert_allclose(log_probs, -np.log(1025), 1e-5)
    expected = tokens * ((np.arange(1025) == 0) - 1 / 1025)
    np.testing.assert_allclose(gradients[2, :, 3], expected, 1e-4)


def test_no_tensor_holds_all_the_logits_or_the_head_in_float32():
    specs = [tf.TensorSpec([rows, 256], tf.bfloat16) for rows in (20480, 50257)]
    tokens = tf.zeros([20480], tf.int32)
    step = with_gradients(lambda h, w: rlops.linear_token_log_probs(h, w, tokens, soft_cap=30.0))
    graph = traced(step).get_concrete_function(*specs).graph.as_graph_def(add_shapes=True)
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    large = {
        (node.attr["DstT" if node.op == "Cast" else "T"].type, size)
        for node in nodes
        for shape in node.attr["_output_shapes"].list.shape
        if (size := tf.TensorShape(shape).num_elements() or 0) > 20480 * 256
    }
    assert max(size for _, size in large) < 1.01 * 50257 * 256
    assert tf.float32.as_datatype_enum not in {dtype for dtype, _ in large}


def test_masked_tokens_are_skipped(small_chunks):
    """Three scattered tokens fill one chunk, which meets four blocks, forward and backward."""
    mask = np.arange(10).reshape(2, 5) % 4 == 0
    step = with_gradients(lambda h, w: rlops.linear_token_log_probs(h, w, TOKENS, mask=mask))
    with mock.patch.object(chunks, "_logits", wraps=chunks._logits) as tiles:
        log_probs, *_ = step(HIDDEN, WEIGHTS)
    assert tiles.call_count == 2 * 4
    expected, _ = oracles.linear_token_log_probs(HIDDEN.numpy(), WEIGHTS.numpy(), TOKENS, mask=mask)
    np.testing.assert_allclose(log_probs, expected)


def test_bfloat16_is_summed_in_float32():
    """The logits differ by 1.5 beside 512, where bfloat16 has steps of 4."""
    hidden = tf.constant([[512.0, 1.0]], tf.bfloat16)
    weights = tf.constant([[1.0, 0.0]] * 4999 + [[1.0, 1.5]], tf.bfloat16)
    expected = oracles.token_log_probs(np.array([[0.0] * 4999 + [1.5]]), np.array([4999]))
    np.testing.assert_allclose(
        rlops.linear_token_log_probs(hidden, weights, [4999]), expected, 1e-5
    )


def test_the_gradient_by_a_bfloat16_head_is_rounded_once(small_chunks):
    """The first row gives ±256, beside which bfloat16 would lose each of the others' ±¼."""
    hidden = tf.constant([[512.0]] + [[0.5]] * 8, tf.bfloat16)
    weights = tf.Variable(tf.zeros([2, 1], tf.bfloat16))
    with tf.GradientTape() as tape:
        log_probs, _ = rlops.linear_token_log_probs(hidden, weights, [0] * 9)
    gradient = tape.gradient(log_probs, weights)
    assert gradient.dtype == tf.bfloat16
    np.testing.assert_array_equal(tf.cast(gradient, tf.float32), [[258], [-258]])


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
@pytest.mark.parametrize("is_linear", [False, True])
def test_dpo_sees_a_small_change_in_half_logits(is_linear, dtype):
    """The chosen token's logit is 2⁻⁷ above 999 others, at each of 300 places."""

    def summed(row):
        tokens = tf.zeros([300, 1], tf.int32)
        if is_linear:
            results = rlops.linear_token_log_probs(
                tf.ones([300, 1, 1], dtype), row[:, None], tokens
            )
        else:
            results = rlops.token_log_probs(tf.tile(row[None, None], [300, 1, 1]), tokens)
        return tf.reduce_sum(results.log_probs, 0)

    policy = tf.Variable(tf.constant([2**-7] + [0] * 999, dtype))
    reference = summed(tf.zeros([1000], dtype))
    with tf.GradientTape() as tape:
        loss, extra = rlops.dpo_loss(summed(policy), reference, reference, reference)
    expected = 0.1 * 300 * (2**-7 - np.log((np.exp(2**-7) + 999) / 1000))
    assert round(expected, 3) == 0.234
    np.testing.assert_allclose(extra.chosen_reward, [expected], atol=5e-4)
    assert (loss.dtype, tape.gradient(loss, policy).dtype) == (tf.float32, dtype)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_real_vocabulary_keeps_float32_accuracy(backend):
    logits, tokens = 4 * RNG.normal(size=(2, 150_001)).astype(np.float32), np.array([0, 150_000])
    with rlops.backend(backend):
        results = rlops.token_log_probs(logits, tokens)
    np.testing.assert_allclose(results, oracles.token_log_probs(logits.astype(float), tokens), 2e-5)


@pytest.mark.deep
@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_forward_mode(small_chunks, jit_compile):
    def tangents(function):
        with tf.autodiff.ForwardAccumulator(HIDDEN, tf.cos(HIDDEN)) as accumulator:
            results = function(HIDDEN, WEIGHTS, BIAS)
        return accumulator.jvp(list(results))

    run = tangents if jit_compile is None else traced(tangents, jit_compile=jit_compile)
    np.testing.assert_allclose(run(in_chunks), tangents(by_hand), atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, _: rlops.categorical_entropy(x),
        lambda x, _: rlops.categorical_kl_divergence(x, 0.5 * x),
        lambda x, t: rlops.token_log_probs(x, [1], temperature=t).entropy,
        lambda x, t: sum(
            rlops.linear_token_log_probs([[0.0]], 0 * x[0, :, None], [1], bias=x[0], temperature=t)
        ),
    ],
)
def test_the_lowest_float_rules_a_token_out_in_every_derivative(function, backend):
    def derivatives(logits):
        x, temperature = tf.constant([logits]), tf.constant(0.7)
        with rlops.backend(backend), tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as tape:
                tape.watch([x, temperature])
                loss = 5 * function(x, temperature)
            by_x, by_temperature = tape.gradient(loss, [x, temperature], None, "zero")
            first = by_x[0, 0]
        return np.hstack([loss, by_temperature, by_x[0], outer.gradient(first, x)[0]])

    without = derivatives([0.0, 1.0])
    expected = np.insert(without, [4, 6], 0)
    found = derivatives([0.0, 1.0, np.finfo(np.float32).min])
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6)
