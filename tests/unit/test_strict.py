"""Strict mode: its words, what it lets pass, and where it is decided."""

import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops

nan, inf = np.nan, np.inf
Refused = tf.errors.InvalidArgumentError


@pytest.fixture
def strict():
    with rlops.strict():
        yield


def td(r_t, pcont_t, v_t):
    return rlops.td_learning([0.0] * 3, r_t, pcont_t, v_t).loss


FAULTS = {
    "v_t must be finite where it is used; got nan at index [1].": (
        [0, 0, 0],
        [0, 1, 1],
        [nan, nan, nan],
    ),
    "v_t must be finite where it is used; got inf at index [2].": (
        [0, 0, 0],
        [0, 1, 1],
        [inf, 0, inf],
    ),
    "v_t must be finite where it is used; got -inf at index [1].": (
        [0, 0, 0],
        [0, 1, 0],
        [-inf, -inf, nan],
    ),
}


@pytest.mark.deep
@pytest.mark.usefixtures("strict")
def test_the_error_names_function_argument_and_first_index():
    traced = tf.function(td, [tf.TensorSpec(None)] * 3, autograph=False)
    for text, inputs in FAULTS.items():
        message = re.escape(f"td_learning: {text}")
        with pytest.raises(ValueError, match=f"^{message}$"):
            td(*inputs)
        for run in (td, traced):
            with pytest.raises(Refused, match=message):
                run(*(tf.constant(x, tf.float32) for x in inputs))


@pytest.mark.usefixtures("strict", "backend")
def test_infinities_that_are_meant_pass():
    logits = rlops.masked_logits([0.0, -inf, 0.0, 5.0], [1, 1, 1, 0])
    assert_allclose(rlops.categorical_entropy(logits), np.log(2), 1e-6)
    assert_array_equal(rlops.softmax(logits).probs_parameter(), [0.5, 0, 0.5, 0])
    assert rlops.qlearning([[0.0, nan]], [0], [1.0], [0.5], [[-inf, 2.0]]).loss == [2]
    assert rlops.ppo_value_loss([3.0], [0.0], [1.0], inf).loss == [2]
    _, state = rlops.episodic_memory_intrinsic_rewards([[3.0]], 1, 1.0, max_memory_size=4)
    assert rlops.episodic_memory_intrinsic_rewards([[3.0]], 1, 1.0, state).rewards > 0
    with pytest.raises(ValueError, match=r"policy_logits must be finite .* -inf at index \[1\]"):
        rlops.log_probs_from_logits_and_actions(logits.numpy(), 1)


@pytest.mark.usefixtures("strict")
def test_an_infinity_is_named_even_if_a_clip_hides_it():
    with pytest.raises(ValueError, match=r"two_hot: x must be finite .* inf at index \[1\]"):
        rlops.two_hot([0.0, inf], [0.0, 1.0])


@pytest.mark.usefixtures("strict")
def test_a_nan_that_no_argument_explains_is_an_error_too():
    with pytest.raises(Refused, match="a result is NaN, though no entry that it uses is"):
        rlops.gaussian_log_prob([0.0], [0.0], [-1e3])


@pytest.mark.usefixtures("strict")
def test_a_session_runs_the_check():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        v_t = tf.compat.v1.placeholder(tf.float32, [None])
        loss = td([2.0] * 3, [0.0, 1.0, 1.0], v_t)
        assert_array_equal(session.run(loss, {v_t: [nan, 0, 0]}), [2, 2, 2])
        with pytest.raises(Refused, match=r"v_t must be finite .* \[2\]"):
            session.run(loss, {v_t: [nan, 0, nan]})


@pytest.mark.usefixtures("strict")
def test_under_xla_it_says_what_it_cannot_do():
    compiled = tf.function(td, jit_compile=True, autograph=False)
    with pytest.warns(UserWarning, match="cannot name a tensor's entry under XLA"):
        loss = compiled(tf.fill([3], 2.0), tf.constant([1.0, 90.0, 0.0]), tf.zeros([3]))
    assert_array_equal(loss, [2, nan, 2])


def test_a_trace_keeps_its_mode():
    inputs = tf.zeros([3]), tf.ones([3]), tf.fill([3], nan)
    lax, careful = (tf.function(lambda *x: td(*x), autograph=False) for _ in range(2))
    lax.get_concrete_function(*inputs)
    with rlops.strict():
        careful.get_concrete_function(*inputs)
        assert np.isnan(lax(*inputs)).all()
    with pytest.raises(Refused, match="v_t must be finite"):
        careful(*inputs)


def test_the_environment_sets_the_default(monkeypatch):
    inputs = [0, 0, 0], [1, 1, 1], [nan, 0, 0]
    for word in ("1", "TRUE", "on"):
        monkeypatch.setenv("RLOPS_STRICT", word)
        with pytest.raises(ValueError, match="v_t must be finite"):
            td(*inputs)
    for word in ("0", "FALSE", ""):
        monkeypatch.setenv("RLOPS_STRICT", word)
        assert np.isnan(td(*inputs)[0])
    monkeypatch.setenv("RLOPS_STRICT", "very")
    with pytest.raises(ValueError, match="RLOPS_STRICT must be 1 or 0; got 'very'"):
        td(*inputs)


@pytest.mark.usefixtures("strict")
def test_an_update_is_made_once():
    target = tf.Variable([0.0])
    rlops.update_target_variables([target], [[8.0]], 0.25)
    assert target.numpy() == [2]


@pytest.mark.usefixtures("strict")
def test_unused_nans_before_the_culprit_are_passed_over():
    with pytest.raises(ValueError, match=r"v_t must be finite .* at index \[2\]"):
        td([0.0] * 3, [0.0, 0.0, 0.5], [nan, nan, nan])
