"""The Keras layers give their papers' numbers, and keep them through saving, XLA and half types."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops
from rlops import layers
from tests.reference import layers as oracles

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 3)).astype(np.float32)
TAUS = RNG.random((6, 4)).astype(np.float32)
STEPS = RNG.normal(size=(5, 2, 3)).astype(np.float32)
IS_FIRST = np.array([[0, 1], [0, 0], [1, 0], [1, 0], [0, 1]], bool)


def scrambled(layer, *inputs):
    """Builds `layer`, and returns the random positive values that its weights then have."""
    layer(*inputs)
    for weight in layer.weights:
        if "float" in weight.dtype:
            weight.assign(RNG.uniform(0.2, 1, weight.shape))
    return layer.get_weights()


def test_noisy_dense():
    weights = scrambled(layer := layers.NoisyDense(4), X)
    assert_allclose(layer(X), X @ weights[0] + weights[1], atol=1e-6)
    expected = oracles.noisy_dense(X, *weights, tf.random.stateless_normal([7], [1, 2]).numpy())
    assert_allclose(layer(X, training=True, seed=tf.constant([1, 2])), expected, atol=1e-5)


def test_noise_is_new_at_each_call_and_follows_the_seed():
    first, second = (layers.NoisyDense(40, seed=x) for x in (3, keras.random.SeedGenerator(3)))
    first.build(X.shape), second.build(X.shape)
    assert_allclose(first.kernel_sigma, 0.5 / 3**0.5)
    assert 0.5 < np.abs(first.kernel).max() <= 3**-0.5
    compiled = tf.function(lambda: second(X, training=True), jit_compile=True)
    draws = [first(X, training=True) for _ in range(2)]
    assert np.abs(draws[0] - draws[1]).max() > 0.1
    assert_allclose([compiled(), compiled()], draws, atol=1e-4)


def test_ensemble_dense():
    layer = layers.EnsembleDense(2, 400, "relu")
    layer.build(X.shape)
    assert np.abs(layer.kernel[0] - layer.kernel[1]).min() > 0
    assert np.abs(layer.kernel).max() == pytest.approx((6 / 403) ** 0.5, 0.02)
    kernel, bias = scrambled(layer, X)
    for given, each in (X, [X, X]), (np.stack([X, -X]), [X, -X]):
        expected = [np.maximum(x @ kernel[n] + bias[n], 0) for n, x in enumerate(each)]
        assert_allclose(layer(given), expected, atol=1e-5)
    with pytest.raises(ValueError, match="N = 2"):
        layer(X[None])


def test_dueling():
    value, advantages = STEPS[:, :1], STEPS * 2
    expected = [
        [v[0] + a - sum(row) / 2 for a in row] for v, row in zip(value, advantages, strict=True)
    ]
    assert_allclose(layers.Dueling()([value, advantages]), expected, atol=1e-6)
    for wrong in [advantages, value], [value[:, 0], advantages], [X[:, 0], X]:
        with pytest.raises(ValueError, match="value must have shape"):
            layers.Dueling()(wrong)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-4), ("mixed_bfloat16", 0.15)])
def test_quantile_embedding(dtype, tolerance):
    weights = scrambled(layer := layers.QuantileEmbedding(dtype=dtype), [X, TAUS])
    expected = oracles.quantile_embedding(X, TAUS.astype(float), *weights)
    assert_allclose(tf.cast(layer([X, TAUS]), tf.float32), expected, tolerance / 10, tolerance)
    with pytest.raises(tf.errors.InvalidArgumentError, match="taus must be in"):
        layer([X, 7 * TAUS])


@pytest.mark.parametrize("warmup, limits", [(0, (1.5, 0.7)), (1, (1, 0))])
def test_batch_renormalization(warmup, limits):
    options = dict(momentum=0.9, max_r=1.5, max_d=0.7, warmup_steps=warmup, dtype="float64")
    layer, x = (
        layers.BatchRenormalization((0, -1), **options),
        np.stack([X, 3 * X + 1], dtype=float),
    )
    before = scrambled(layer, x)[:4]
    gamma, beta, mean, std = before
    assert_allclose(layer(x), gamma * (x - mean) / std + beta)

    upstream, direction = RNG.normal(size=(2, *x.shape))
    with tf.GradientTape() as tape:
        tape.watch(given := tf.constant(x))
        y = layer(given, training=True)
    gradient = tape.gradient(y, given, tf.constant(upstream))
    for n in range(2):
        arguments = *(w[n, 0] for w in before), *limits
        expected, held, (batch_mean, batch_std) = oracles.batch_renormalization(x[n], *arguments)
        assert_allclose(y[n], expected)
        assert_allclose(layer.moving_mean[n], 0.9 * mean[n] + 0.1 * batch_mean)
        assert_allclose(layer.moving_std[n], 0.9 * std[n] + 0.1 * batch_std)
        moved = oracles.batch_renormalization(x[n] + 1e-7 * direction[n], *arguments, held)[0]
        slope = np.sum((moved - expected) * upstream[n]) / 1e-7
        assert np.sum(gradient[n] * direction[n]) == pytest.approx(slope, 1e-4)
    assert layer.calls == 1


def test_a_frozen_renormalization_keeps_its_statistics():
    layer = layers.BatchRenormalization(trainable=False)
    assert_array_equal(layer(X, training=True), X)
    assert layer.calls == 0
    with pytest.raises(ValueError, match="leave one for the batch"):
        layers.BatchRenormalization((0, 1))(X)
    for other in X[None], X[:, :1]:
        with pytest.raises(ValueError, match="incompatible"):
            layer(other)


def test_resetting_rnn():
    weights = scrambled(rnn := layers.ResettingRNN(keras.layers.LSTMCell(4)), STEPS, IS_FIRST)
    state = RNG.normal(size=(2, 2, 4)).astype(np.float32)
    expected, last = oracles.resetting_lstm(STEPS, IS_FIRST, state, *weights)
    state[:, 1] = np.nan  # Its episode is over.
    early, state = rnn(STEPS[:2], IS_FIRST[:2], list(state))
    late, state = rnn(STEPS[2:], np.float32(IS_FIRST[2:]), state)
    assert_allclose(np.concatenate([early, late]), expected, atol=1e-5)
    assert_allclose(state, last, atol=1e-5)
    with tf.GradientTape() as tape:
        tape.watch(steps := tf.constant(STEPS))
        final = rnn(steps, IS_FIRST)[0][-1, 0]
    assert np.any(tape.gradient(final, steps), -1)[:, 0].tolist() == [0, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="is_first must have shape"):
        rnn(STEPS, IS_FIRST.T)
    with pytest.raises(TypeError, match="needs a cell"):
        layers.ResettingRNN(keras.layers.LSTM(4))


def model_of_every_layer(dtype):
    steps, is_first = keras.Input((None, 3)), keras.Input((None,), dtype="bool")
    rnn = layers.ResettingRNN(keras.layers.GRUCell(4, dropout=0.1, dtype=dtype), dtype=dtype)
    x = layers.BatchRenormalization(dtype=dtype)(rnn(steps, is_first)[0][-1])
    x = layers.NoisyDense(5, rlops.signed_logp1, dtype=dtype)(x)
    x = layers.QuantileEmbedding(8, dtype=dtype)([x, taus := keras.Input((4,))])
    x = layers.Dueling(dtype=dtype)([x[:, :1], x])
    x = layers.EnsembleDense(2, 3, rlops.signed_hyperbolic, dtype=dtype)(x[:, 0])
    return keras.Model([steps, is_first, taus], x)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_saving_xla_and_mixed_precision(dtype, tmp_path):
    inputs = [tf.constant(x) for x in (STEPS, IS_FIRST, TAUS[:2])]
    model, plain = model_of_every_layer(dtype), model_of_every_layer("float32")
    plain.set_weights(scrambled(model, inputs))

    @tf.function(jit_compile=True, autograph=False)
    def learn():
        with tf.GradientTape() as tape:
            y = model(inputs, training=True)
        return model(inputs), tape.gradient(y, model.trainable_variables)

    assert_allclose(tf.cast(model(inputs), tf.float32), plain(inputs), 0.05)
    y, gradients = learn()
    assert y.dtype == keras.DTypePolicy(dtype).compute_dtype
    assert all(g.dtype == tf.float32 and np.isfinite(g).all() and np.any(g) for g in gradients)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_array_equal(loaded(inputs), model(inputs))
    assert_allclose(tf.cast(loaded(inputs), tf.float32), tf.cast(y, tf.float32), 0.05)


@pytest.mark.parametrize("xla", [False, True])
def test_an_op_takes_a_seed_generator(xla):
    ours, theirs = keras.random.SeedGenerator(5), keras.random.SeedGenerator(5)
    draw = tf.function(lambda: rlops.add_gaussian_noise(X, 1.0, seed=ours), jit_compile=xla)
    expected = [rlops.add_gaussian_noise(X, 1.0, seed=theirs.next()) for _ in range(2)]
    assert np.all(expected[0] != expected[1])
    assert_allclose([draw(), draw()], expected, atol=1e-5)
