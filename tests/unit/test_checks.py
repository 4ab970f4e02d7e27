"""The input checker: what it says, and that it still refuses where shapes or asserts are hidden."""

import re

import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.checking.checks import checked

STEP = dict(
    q_tm1=tf.zeros([32, 4]),
    a_tm1=tf.zeros([32], tf.int32),
    r_t=tf.ones([32]),
    pcont_t=tf.ones([32]),
    q_t=tf.zeros([32, 4]),
)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (
            dict(r_t=tf.ones([32, 1])),
            "r_t must have shape [B] = [32], with B taken from q_tm1; got [32, 1]. "
            "Squeeze its last axis.",
        ),
        (dict(r_t=[1.0]), "r_t must have shape [B] = [32], with B taken from q_tm1; got [1]."),
        (
            dict(q_t=np.zeros((4, 32))),
            "q_t must have shape [B, A] = [32, 4], with B taken from q_tm1, A taken from q_tm1; "
            "got [4, 32]. Swap its first two axes.",
        ),
        (dict(q_tm1=tf.zeros([32])), "q_tm1 must have shape [B, A]; got [32]."),
        (dict(huber_delta=0), "huber_delta must be positive; got 0."),
        (dict(a_tm1=[4] * 32), "a_tm1 must be in [0, A) = [0, 4); got [4 4 4 ... 4 4 4]."),
    ],
)
def test_the_wording_of_a_wrong_value(wrong, message):
    with pytest.raises(ValueError, match=f"^{re.escape('qlearning: ' + message)}$"):
        rlops.qlearning(**STEP | wrong)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (dict(a_tm1=tf.zeros([32])), "a_tm1 must hold integers; got float32"),
        (dict(r_t=tf.fill([32], "1")), "r_t must hold real numbers; got string"),
        (dict(r_t=np.ones(32, complex)), "r_t must hold real numbers; got complex128"),
    ],
)
def test_the_wording_of_a_wrong_type(wrong, message):
    with pytest.raises(TypeError, match=f"^qlearning: {message}"):
        rlops.qlearning(**STEP | wrong)


@pytest.mark.parametrize(
    "junk",
    [
        None,
        {"a": 1.0},
        [[1.0], [1.0, 2.0]],
        np.array([None] * 32),
        np.array(["a"] * 32),
        tf.ragged.constant([[1.0], [1.0, 2.0]]),
        tf.sparse.from_dense(tf.ones([32])),
    ],
    ids=lambda junk: type(junk).__name__,
)
def test_what_is_no_tensor_is_refused_by_name(junk):
    with pytest.raises((TypeError, ValueError), match=r"^qlearning: r_t "):
        rlops.qlearning(**STEP | dict(r_t=junk))


def test_python_words_a_wrong_call():
    with pytest.raises(TypeError, match="unexpected keyword argument 'discount'"):
        rlops.qlearning(**STEP, discount=0.9)
    with pytest.raises(TypeError, match="multiple values for argument 'q_tm1'"):
        rlops.qlearning(STEP["q_tm1"], **STEP)


def test_shapes_that_passed_before_do_not_vouch_for_values():
    rlops.qlearning(**STEP | dict(a_tm1=[3] * 32))
    with pytest.raises(ValueError, match="a_tm1 must be in"):
        rlops.qlearning(**STEP | dict(a_tm1=[4] * 32))


@checked(x="T+1 B ...", y="() | B | T B", z="T B? ...")
def total(x, y, z, name=None):
    return tf.reduce_sum(x) + tf.reduce_sum(y) + tf.reduce_sum(z)


GOOD = [
    [(4, 2), (), (3, 2)],
    [(4, 2, 5), (2,), (3, 1, 5)],
    [(1, 2), (0, 2), (0, 2)],
]
BAD = [
    ("x", [(0, 2), (), (0, 2)]),
    ("y", [(4, 2), (1,), (3, 2)]),
    ("y", [(4, 2), (3,), (3, 2)]),
    ("y", [(4, 2), (4, 2), (3, 2)]),
    ("z", [(4, 2), (), (1, 2)]),
    ("z", [(4, 2, 5), (), (3, 2, 1)]),
    ("z", [(4, 2), (), (3, 2, 1)]),
]
KNOWLEDGE = {"rank": lambda shape: [None] * len(shape), "nothing": lambda _: None}


def traced(shapes, knowledge, **options):
    specs = [tf.TensorSpec(KNOWLEDGE[knowledge](shape)) for shape in shapes]
    function = tf.function(lambda x, y, z: total(x, y, z), specs, autograph=False, **options)
    return function(*map(tf.ones, shapes))


@pytest.mark.deep
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("knowledge", KNOWLEDGE)
def test_patterns_hold_whatever_is_known_when_tracing(knowledge, jit_compile):
    for shapes in GOOD:
        expected = sum(np.prod(shape) for shape in shapes)
        assert float(traced(shapes, knowledge, jit_compile=jit_compile)) == expected
    for name, shapes in BAD:
        # XLA drops the assertion, and names the node that it cannot compile.
        with pytest.raises(
            (ValueError, tf.errors.InvalidArgumentError), match=f"{name}.must.have.shape"
        ):
            traced(shapes, knowledge, jit_compile=jit_compile)


def test_a_run_time_error_gives_both_shapes():
    specs = {k: tf.TensorSpec([None] * v.ndim, v.dtype) for k, v in STEP.items()}
    function = tf.function(lambda x: rlops.qlearning(**x).loss, [specs], autograph=False)
    message = "qlearning: r_t must have shape [B]; expected, then given:] [32] [1]"
    with pytest.raises(tf.errors.InvalidArgumentError, match=re.escape(message)):
        function(STEP | dict(r_t=tf.ones([1])))


def test_a_bad_tensor_is_an_error_and_under_xla_nan_in_its_row():
    def probs(epsilon):
        return rlops.epsilon_greedy_probs([[0.0, 1.0], [0.0, 1.0]], epsilon)

    epsilon = tf.constant([0.5, 1.5])
    for run in (probs, tf.function(probs)):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"epsilon must be in \[0, 1\]"):
            run(epsilon)
    compiled = tf.function(probs, jit_compile=True)
    np.testing.assert_array_equal(compiled(epsilon), [[0.25, 0.75], [np.nan, np.nan]])


@pytest.mark.parametrize(("later", "slope"), [(3.0, 3.0), (np.nan, 0.0), (np.inf, 0.0)])
def test_at_a_decay_of_zero_its_derivative_is_the_later_sum_if_finite(backend, later, slope):
    decay = tf.zeros([2, 1])
    with tf.GradientTape() as tape:
        tape.watch(decay)
        first = rlops.scan_discounted_sum([[1.0], [later]], decay, [5.0], reverse=True)[0, 0]
    assert float(first) == 1
    np.testing.assert_array_equal(tape.gradient(first, decay), [[slope], [0]])


def test_the_derivative_by_lambda_at_zero_is_the_discounted_next_td_error(backend):
    lambda_ = tf.constant(0.0)
    with tf.GradientTape() as tape:
        tape.watch(lambda_)
        returns = rlops.lambda_returns(
            [[1.0], [2.0]], [[0.5], [0.25]], [[3.0], [8.0]], lambda_, stop_target_gradients=False
        )[0, 0]
    assert float(returns) == 1 + 0.5 * 3
    assert float(tape.gradient(returns, lambda_)) == 0.5 * (2 + 0.25 * 8 - 3)


def test_lambda_is_not_read_at_the_last_step(backend):
    ones, lambda_ = np.ones((2, 1)), [[0.5], [np.nan]]
    advantages, _ = rlops.generalized_advantage_estimation(ones, ones, ones, ones, lambda_)
    np.testing.assert_array_equal(advantages, [[1.5], [1]])
    vs, _ = rlops.vtrace_from_importance_weights(0 * ones, ones, ones, ones, [1], lambda_=lambda_)
    np.testing.assert_array_equal(vs, [[2.5], [2]])
    # Padding follows the last step here.
    policy, steps = (np.zeros((2, 1, 3)), ones, [[0], [0]]), (ones, ones, [4], [[np.nan], [0.5]])
    _, extra = rlops.sequence_advantage_actor_critic_loss(*policy, *steps, mask=[[1], [0]])
    np.testing.assert_array_equal(extra.discounted_returns, [[5], [0]])


def test_a_batch_first_network_is_named_as_a_suspect():
    steps = np.zeros([5, 4])
    with pytest.raises(ValueError, match="axes, or those of values: time comes first"):
        rlops.generalized_advantage_estimation(steps, steps, steps.T, steps.T, 0.9)


def test_a_whole_result_is_not_stacked_into_a_tensor():
    steps = np.zeros([5, 4])
    out = rlops.generalized_advantage_estimation(steps, steps, steps, steps, 0.9)
    with pytest.raises(TypeError, match=r"advantages is a whole .* fields: advantages, returns"):
        rlops.normalize_advantages(out)


def test_a_call_that_passed_does_not_vouch_for_other_shapes():
    rlops.qlearning(**STEP)
    with pytest.raises(ValueError, match="r_t"):
        rlops.qlearning(**STEP | {"r_t": tf.ones([32, 1])})
