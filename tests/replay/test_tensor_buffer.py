"""`TensorReplayBuffer` beside `ReplayBuffer`, on the same steps."""

import re

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops.replay import ReplayBuffer, TensorReplayBuffer
from rlops.replay.batches import read_sequences
from tests.replay.histories import allow_jumps

pytestmark = allow_jumps
ENVS, CAPACITY = 3, 32
OBSERVATION = {"count": tf.TensorSpec([], tf.int32), "image": tf.TensorSpec([9, 9], tf.uint8)}
EXTRAS = {"state": tf.TensorSpec([2]), "next_legal": tf.TensorSpec([2], tf.bool)}
xla = tf.function(jit_compile=True, autograph=False)


def random_steps(length):
    """`[T, ENVS]` steps, a tenth of which do not follow on. Some counts are negative."""
    rng, shape = np.random.default_rng(0), (length, ENVS)
    terminated, truncated, jumps = rng.random((3, *shape)) < 0.1
    count = np.cumsum(1 + np.roll(terminated | truncated | jumps, 1, 0), 0) * ENVS + range(-9, -6)

    def observed(count):
        return {"count": np.int32(count), "image": np.uint8(count[..., None, None] % 7 + np.eye(9))}

    extras = {
        "state": np.float32(rng.random((*shape, 2))),
        "next_legal": rng.random((*shape, 2)) < 0.5,
    }
    action, reward = rng.integers(5, size=shape), np.float32(rng.normal(size=shape))
    return (observed(count), action, reward, observed(count + ENVS), terminated, truncated), extras


def both(length, **options):
    """The first two steps go in one at a time under XLA, and the others in one call."""
    ours = TensorReplayBuffer(
        OBSERVATION,
        spaces.Discrete(5),
        CAPACITY,
        num_envs=ENVS,
        extras_spec=EXTRAS,
        seed=0,
        **options,
    )
    theirs, played = ReplayBuffer(CAPACITY, num_envs=ENVS, **options), random_steps(length)
    add, keys = xla(lambda steps, extras: ours.add_batch(*steps, extras=extras)), []
    for t in range(length):
        steps, extras = tf.nest.map_structure(lambda x, t=t: x[t], played)
        keys.append(theirs.add_batch(*steps, extras=extras))
        if t < 2:
            np.testing.assert_array_equal(add(steps, extras), keys[-1])
    steps, extras = tf.nest.map_structure(lambda x: x[2:], played)
    np.testing.assert_array_equal(ours.extend(*steps, extras=extras), keys[2:])
    assert len(ours) == len(theirs) and ours.capacity == theirs.capacity
    return ours, theirs


def assert_same(ours, theirs):
    tf.nest.assert_same_structure(ours, theirs)
    for x, y in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        assert x.dtype == y.dtype
        np.testing.assert_allclose(np.float64(x), y, 1e-6, 1e-6)


@pytest.mark.parametrize(("length", "mode"), [(7, tf.function), (25, xla), (25, lambda f: f)])
def test_the_same_keys_give_the_same_batches(length, mode):
    ours, theirs = both(length)
    forms = [
        dict(),
        dict(pad=True),
        dict(pad=True, burn_in=3),
        dict(within_episode=True, burn_in=2),
    ]

    def draw():
        windows = [ours.sample(400, discount=0.5, n_step=n) for n in (1, 4)]
        return windows, [ours.sample_sequences(400, 3, discount=0.5, **form) for form in forms]

    windows, sequences = mode(draw)()
    for n, batch in zip((1, 4), windows, strict=True):
        assert set(batch.keys.numpy()) == set(theirs.keys())
        assert_same(batch, theirs.get(batch.keys, discount=0.5, n_step=n))
    for form, batch in zip(forms, sequences, strict=True):
        keys = batch.keys.numpy()
        assert set(keys) == set(theirs.sample_sequences(2000, 3, **form).keys)
        shape = 3, form.get("pad", False), form.get("burn_in", 0)
        assert_same(batch, read_sequences(theirs._table, keys, None, 0.5, *shape))


@pytest.mark.parametrize("length", [8, 20, 21, 25])
def test_priorities_set_the_odds_and_the_weights(length):
    ours, theirs = both(length, priority_exponent=0.5)
    keys = np.sort(theirs.keys())
    shares = 1.0 + keys % 4

    @xla
    def draw():
        # The keys that are not held must be skipped, and not raise the top priority either.
        ours.update_priorities([*keys, -1, keys[0] - 1, keys[-1] + 1], [*-(shares**2), 99, 99, 99])
        options = dict(importance_exponent=0.5)
        return ours.sample(40_000, **options), ours.sample_sequences(40_000, 3, **options)

    for batch, starts in zip(draw(), (len(keys), len(keys) - 2 * ENVS), strict=True):
        drawn = batch.keys.numpy() - keys[0]
        np.testing.assert_allclose(
            np.bincount(drawn) / 40_000, shares[:starts] / shares[:starts].sum(), 0.2
        )
        np.testing.assert_allclose(batch.weights, shares[drawn] ** -0.5, 1e-5)
    steps, extras = tf.nest.map_structure(lambda x: x[0], random_steps(1))
    new, batch = ours.add_batch(*steps, extras=extras), ours.sample(999)
    np.testing.assert_allclose(batch.weights[np.isin(batch.keys, new)], 1 / 4, 1e-5)


def numbers(capacity=8, **options):
    return TensorReplayBuffer(tf.TensorSpec([]), tf.TensorSpec([], tf.uint8), capacity, **options)


def test_a_checkpoint_and_a_state_give_the_same_draws(tmp_path):
    first, second, third = (numbers(priority_exponent=1, seed=seed) for seed in range(3))
    column = np.arange(5.0)[:, None]
    first.extend(column, np.uint8(column), column, column + 1, column > 9, priorities=column)
    first.sample(1)
    tf.train.Checkpoint(replay=second).read(
        tf.train.Checkpoint(replay=first).write(tmp_path / "x")
    ).assert_consumed()
    third.load_state(first.state())
    batches = []
    for buffer in first, second, third:
        buffer.add_batch([5.0], [1], [1.0], [6.0], [False])
        batches.append(tf.nest.map_structure(np.asarray, buffer.sample(50, n_step=9)))
    np.testing.assert_equal(batches[1], batches[0])
    np.testing.assert_equal(batches[2], batches[0])
    assert (
        set(batches[0].next_observation) == {6}
        and (first.sample(50).keys != batches[0].keys).numpy().any()
    )


@pytest.mark.deep
def test_xla_copies_no_store_whether_a_write_comes_before_a_read_or_after():
    buffer = numbers(5000, priority_exponent=0.5)

    def add(x):
        buffer.add_batch([x], [1], [x], [x], [False])

    @tf.function(jit_compile=True)
    def loop(x):
        for _ in tf.range(9):
            add(x)
            batch, runs = buffer.sample(4, n_step=2), buffer.sample_sequences(4, 2)
            add(1.0)
            buffer.update_priorities(batch.keys, tf.ones(4))
            x += tf.reduce_sum(batch.reward * batch.weights + runs.observation)
        return x

    compiled = loop.experimental_get_compiler_ir(tf.constant(1.0))("optimized_hlo")
    assert "f32[5000," in compiled and "f64[16384]" in compiled
    assert not re.findall(r"\[(5000,\d+|16384)\]\S* copy\(", compiled)


@pytest.mark.deep
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.sample_sequences(2, 2, within_episode=True), "2 steps of an episode"),
        (lambda b: b.sample_sequences(2, 2), "must hold 2 steps"),
        (lambda b: b.get(tf.constant([1])), "must name stored"),
    ],
)
def test_what_cannot_be_drawn_raises_or_under_xla_is_nan(call, message):
    buffer = numbers()
    buffer.add_batch([0.0], [1], [1.0], [1.0], [False])
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(buffer)
    assert np.isnan(xla(lambda: call(buffer))().reward).all()


def test_bad_input_is_refused_before_anything_is_stored():
    buffer = numbers(priority_exponent=1)
    with pytest.raises(ValueError, match=r"observation must have shape \[1\]"):
        buffer.add_batch([[0.0]], [1], [1.0], [1.0], [False])
    with pytest.raises(tf.errors.InvalidArgumentError, match="action must fit into uint8"):
        buffer.add_batch([0.0], tf.constant([256]), [1.0], [1.0], [False])
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="must be finite"):
        buffer.add_batch([0.0], [1], [1.0], [1.0], [False], priorities=[np.nan])
    assert len(buffer) == 0 and not buffer.state()["last/0"].any()
    with pytest.raises(ValueError, match="fixed shape"):
        TensorReplayBuffer(tf.TensorSpec([None, 4]), tf.TensorSpec([]), 9)
