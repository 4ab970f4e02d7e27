"""Inputs on which trfl 1.2.0 is wrong or fails, each in every function that can have the fault."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops
from rlops._core.interop.probability import distributions

pytestmark = pytest.mark.usefixtures("backend")

NAN, INF = np.nan, np.inf
Invalid = tf.errors.InvalidArgumentError


def column(*values):
    return np.float32(values)[:, None]


def value_and_gradient(function, x):
    x = tf.constant(x, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x)


@pytest.mark.parametrize(
    ("values", "epsilon", "legal", "expected"),
    [
        ([1, 9, 2], 0.1, [1, 0, 1], [0.05, 0, 0.95]),
        ([2, 1, 1], 0.1, [0, 1, 1], [0, 0.5, 0.5]),
        ([9, 3, 3, 1], 0.3, [0, 1, 1, 1], [0, 0.45, 0.45, 0.1]),
        ([9, 3, 3, 1], 0.3, [False, True, True, True], [0, 0.45, 0.45, 0.1]),
        ([NAN, 3, 3, 1], 0.3, [0, 1, 1, 1], [0, 0.45, 0.45, 0.1]),
        ([[1, 0], [1, 0]], [0, 1], None, [[1, 0], [0.5, 0.5]]),
        ([[1, 0], [1, 0]], [[0], [1]], None, [[1, 0], [0.5, 0.5]]),
        ([[1, 0], [1, 0], [0, 1]], [0, 1, 0.2], None, [[1, 0], [0.5, 0.5], [0.1, 0.9]]),
    ],
)
def test_epsilon_greedy(values, epsilon, legal, expected):
    assert_allclose(rlops.epsilon_greedy(values, epsilon, legal).probs, expected, 1e-6)
    assert_allclose(rlops.epsilon_greedy_probs(values, epsilon, legal), expected, 1e-6)


@pytest.mark.parametrize(("wrap", "error"), [(np.float32, ValueError), (tf.constant, Invalid)])
def test_epsilon_greedy_refuses(wrap, error):
    with pytest.raises(error, match="epsilon must be in"):
        rlops.epsilon_greedy([1.0, 2.0], wrap(3.0))
    with pytest.raises(error, match="legal_actions_mask must allow"):
        rlops.epsilon_greedy([[1.0, 2.0]] * 2, 0.1, wrap([[1, 1], [0, 0]]))


def test_forward_view_bootstraps_from_the_last_step_inside_the_length():
    inputs = (column(1, 1, 0), column(1, 1, 1), column(10, 20, 100), 1)
    assert_array_equal(rlops.multistep_forward_view(*inputs, True, [2]), column(22, 21, 0))


@pytest.mark.deep
@pytest.mark.parametrize(("reverse", "expected"), [(False, (5, 4.5, 0)), (True, (4, 6, 0))])
def test_scan_with_lengths_and_unknown_steps(reverse, expected):
    def scan(x):
        return rlops.scan_discounted_sum(x, tf.fill(tf.shape(x), 0.5), [8.0], reverse, [2])

    for shape in ([3, 1], [None, 1], [None, None]):
        traced = tf.function(scan, [tf.TensorSpec(shape)])
        assert_array_equal(traced(column(1, 2, NAN)), column(*expected))


ONE_STEP = (
    "qlearning double_qlearning persistent_qlearning sarsa sarse qv_learning td_learning qv_max"
)
CATEGORICAL = [f"categorical_dist_{x}" for x in ("qlearning", "double_qlearning", "td_learning")]
SEQUENCE = "qlambda sarsa_lambda td_lambda retrace_core sequence_advantage_actor_critic_loss"
LOSSES = [*ONE_STEP.split(), *CATEGORICAL, *SEQUENCE.split(), "retrace", "sequence_a2c_loss"]
NEXT = {"q_t", "v_t", "q_t_value", "q_t_selector", "logits_q_t", "logits_v_t", "targnet_q_t"}
NEXT |= {"targnet_qs", "bootstrap_value"}
REWARDS, DISCOUNTS = {"r_t", "rewards"}, {"pcont_t", "pcontinues"}
ACTIONS = {"a_tm1", "a_t", "actions"}


def arguments(loss):
    """Two equal rows of one transition: action 0 of 2, reward 1, discount ½. Outputs come first."""
    q, logits, policy = [3.0, 2.0], [[0.0, 1.0, 2.0], [1.0, 0.0, 0.0]], [1.0, 0.0]
    row = (
        dict.fromkeys(("q_tm1", "qs", "policy_logits"), q)
        | dict.fromkeys(("v_tm1", "state_values", "baseline_values"), 3.0)
        | dict(logits_q_tm1=logits, logits_v_tm1=logits[0])
        | dict.fromkeys(NEXT, q)
        | dict(v_t=3.0, bootstrap_value=3.0, logits_q_t=logits, logits_v_t=logits[0])
        | dict.fromkeys(("probs_a_t", "target_policy_t", "target_policy_probs"), policy)
        | dict(behaviour_policy_t=0.5, behaviour_policy_probs=0.5)
        | dict.fromkeys(REWARDS, 1.0)
        | dict.fromkeys(DISCOUNTS, 0.5)
        | dict.fromkeys(ACTIONS, 0)
    )
    steps = (2,) if loss == "retrace" else () if loss in LOSSES[:11] else (1,)
    given = {
        k: np.tile(v, (*(() if k == "bootstrap_value" else steps), 2, *[1] * np.ndim(v)))
        for k, v in row.items()
    }
    given |= dict(lambda_=0.5, atoms_tm1=[-1.0, 0.0, 1.0], atoms_t=[-1.0, 0.0, 1.0])
    if loss == "sequence_a2c_loss":
        given["policies"] = distributions().Categorical(given["policy_logits"])
    wanted = inspect.signature(getattr(rlops, loss)).parameters
    return {k: v for k, v in given.items() if k in wanted}


def losses_with(names):
    return [x for x in LOSSES if names & inspect.signature(getattr(rlops, x)).parameters.keys()]


def run(loss, given):
    """The output, once its value and its gradient by the network's output are seen to be finite."""
    first = next(iter(given))
    x = tf.constant(given[first])
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = getattr(rlops, loss)(**given | {first: x})
    assert np.isfinite(output.loss).all()
    assert np.isfinite(tape.gradient(output.loss, x)).all()
    return output


@pytest.mark.parametrize("junk", [NAN, INF, -INF])
@pytest.mark.parametrize("loss", LOSSES)
def test_terminal_step_does_not_read_the_next_value(loss, junk):
    given = arguments(loss)
    for name in given.keys() & (NEXT | DISCOUNTS):
        given[name] = np.full_like(given[name], junk if name in NEXT else 0)
    extra = run(loss, given).extra
    target = extra.target if hasattr(extra, "target") else extra.discounted_returns
    assert_array_equal(target, [[0, 0, 1]] * 2 if loss in CATEGORICAL else np.ones(target.shape))


@pytest.mark.parametrize("loss", losses_with({"q_tm1", "q_t", "qs", "logits_q_tm1"}))
def test_minus_infinity_on_an_action_that_is_not_used(loss):
    given = arguments(loss)
    expected = run(loss, given).loss
    for name in given.keys() & {
        "q_tm1",
        "qs",
        "q_t",
        "q_t_value",
        "q_t_selector",
        "targnet_q_t",
        "targnet_qs",
    }:
        given[name][..., 1] = -INF
    if "logits_q_tm1" in given:
        given["logits_q_tm1"][:, 1] = -INF
    assert_array_equal(run(loss, given).loss, expected)


def test_minus_infinity_in_the_logits_of_a_policy():
    given = arguments("sequence_advantage_actor_critic_loss") | dict(entropy_cost=1.0)
    given["policy_logits"][..., 1] = -INF
    extra = run("sequence_advantage_actor_critic_loss", given).extra
    assert_array_equal([extra.entropy, extra.policy_gradient_loss], np.zeros((2, 2)))


@pytest.mark.parametrize("action", [-1, 2])
@pytest.mark.parametrize("loss", losses_with(ACTIONS))
def test_action_out_of_range(loss, action):
    given = arguments(loss)
    for name in given.keys() & ACTIONS:
        bad = np.full_like(given[name], action)
        with pytest.raises(Invalid):
            getattr(rlops, loss)(**given | {name: tf.constant(bad)})
        # A distribution checks its own actions, and raises as for a tensor.
        with pytest.raises(Invalid if "policies" in given else ValueError):
            getattr(rlops, loss)(**given | {name: bad})


@pytest.mark.deep
@pytest.mark.parametrize("loss", LOSSES)
def test_rewards_with_an_axis_of_size_one(loss):
    given = arguments(loss)
    (name,) = given.keys() & REWARDS

    def call(rewards):
        return getattr(rlops, loss)(**given | {name: rewards}).loss

    with pytest.raises(ValueError, match=f"{loss}: {name} must have shape .* Squeeze"):
        call(given[name][..., None])
    traced = tf.function(call, [tf.TensorSpec(None, tf.float64)], autograph=False)
    assert_allclose(traced(given[name]), call(given[name]))
    with pytest.raises(Invalid, match=f"{name}.must.have.shape"):
        traced(given[name][..., None])


@pytest.mark.parametrize("support", [[1.0, 0.0, -1.0], [0.0, 2.0, 1.0], [0.0, 1.0, 1.0]])
@pytest.mark.parametrize(("wrap", "error"), [(list, ValueError), (tf.constant, Invalid)])
def test_support_that_does_not_increase(support, wrap, error):
    with pytest.raises(error, match="z_q must be finite and strictly increasing"):
        rlops.l2_project([[0.5]], [[1.0]], wrap(support))
    for loss in CATEGORICAL:
        with pytest.raises(error, match="atoms_tm1 must be finite and strictly increasing"):
            getattr(rlops, loss)(**arguments(loss) | dict(atoms_tm1=wrap(support)))


def test_different_numbers_of_atoms():
    expected = [0.25, 0.5, 0.25]
    assert_allclose(rlops.l2_project([[-0.5, 0.5]], [[0.5, 0.5]], [-1, 0, 1]), [expected])
    for loss in CATEGORICAL:
        given = arguments(loss)
        (name,) = given.keys() & {"logits_q_t", "logits_v_t"}
        given |= {name: np.zeros_like(given[name])[..., :2], "atoms_t": [-3.0, -1.0]}
        assert_allclose(run(loss, given).extra.target, [expected] * 2)


def test_categorical_loss_under_xla(backend):
    def loss(logits):
        atoms = [-1.0, 0.0, 1.0]
        next_logits = tf.math.log([[[0.2, 0.5, 0.3]]])
        step = ([0], [0.5], [0.5], atoms, next_logits)
        return rlops.categorical_dist_qlearning(atoms, logits, *step).loss

    # XLA cannot run a native op: "native" says so, and the default steps aside.
    with rlops.backend("auto" if backend == "native" else backend):
        compiled = tf.function(lambda: value_and_gradient(loss, [[[0, 0, 0]]]), jit_compile=True)
        value, gradient = compiled()
    assert_allclose(value, [np.log(3)], 1e-6)
    assert_allclose(gradient, [[1 / 3 - np.array([0, 0.45, 0.55])]], 1e-5)


def test_entropy_of_actions_that_are_ruled_out_or_forced():
    entropy, gradient = value_and_gradient(
        lambda x: rlops.discrete_policy_entropy_loss(x).extra.entropy, [0, 0, -INF]
    )
    assert_allclose(entropy, np.log(2), 1e-6)
    assert_allclose(gradient, [0, 0, 0], atol=1e-7)
    forced = value_and_gradient(lambda x: rlops.discrete_policy_entropy_loss(x, True).loss, [4])
    assert_array_equal(np.hstack(forced), [0, 0])


@pytest.mark.parametrize("stop", [True, False])
def test_retrace_cuts_the_trace_at_zero_over_zero(stop):
    def retrace(behaviour):
        q = np.float32([[[0, 0]], [[7, 2]], [[4, 4]]])
        policy = [[[0.5, 0.5]], [[0, 1]], [[0.5, 0.5]]]
        steps = (column(1, 2, 0), column(0.5, 0.5, 0))
        return rlops.retrace(1, q, q, [[0]] * 3, *steps, policy, behaviour, stop)

    assert_array_equal(retrace(column(1, 0, 1)).extra.target, column(2, 4))
    _, gradient = value_and_gradient(lambda mu: retrace(mu).loss + 0 * mu[:2], column(1, 0, 1))
    assert np.isfinite(gradient).all()


def test_tiny_gradients_survive():
    _, gradient = value_and_gradient(lambda x: rlops.huber_loss(x, 100), 1e-6)
    assert_allclose(gradient, 1e-6, 1e-6)

    def dpg(a):
        return rlops.dpg(1e-6 * a, a).loss

    _, gradient = tf.function(lambda: value_and_gradient(dpg, [[100]]))()
    assert_allclose(gradient, [[-1e-6]], 1e-6)


def test_periodic_ops_ask_for_a_counter():
    target, source = tf.Variable(0.0), tf.Variable(1.0)
    for call in (
        lambda: rlops.periodically(lambda: target.assign_add(1), 3),
        lambda: rlops.periodic_target_update([target], [source], 3),
    ):
        for mode in (call, tf.function(call)):
            with pytest.raises(ValueError, match="needs a counter"):
                mode()
    assert target.numpy() == 0


@pytest.mark.parametrize("start", [0, tf.int64.max])
def test_tensor_period_of_zero_never_fires(start):
    fired, counter = tf.Variable(0), tf.Variable(start, dtype=tf.int64)

    def call(period):
        return rlops.periodically(lambda: fired.assign_add(1), period, counter)

    for mode in (call, tf.function(call)) * 3:
        mode(tf.constant(0))
    assert (fired.numpy(), counter.numpy()) == (0, start)


def test_target_update_of_keras_variables():
    target, source = keras.Variable([0.0, 4.0]), keras.Variable([8.0, 8.0])
    rlops.update_target_variables([target], [source], 0.25)
    assert_array_equal(target.numpy(), [2, 5])
    with pytest.raises(Invalid, match=r"tau must be in \[0, 1\]"):
        rlops.update_target_variables([target], [source], tf.constant(5.0))
    assert_array_equal(target.numpy(), [2, 5])


def test_tensors_for_options():
    ones = column(1, 1)
    output = rlops.td_lambda(column(0, 2), ones, ones, [4.0], tf.constant(column(0.25, 0.9)))
    assert_allclose(output.extra.discounted_returns, column(3.75, 5))
    huber = tf.function(lambda boundary: rlops.huber_loss([1.0, 4.0], boundary))
    assert_array_equal(huber(tf.constant(2.0)), [0.5, 6])
    step = ([[0.0, 0.0]], [0], [1.0], [1.0], [[2.0, 6.0]])
    persistent = tf.function(lambda scale: rlops.persistent_qlearning(*step, scale).extra.target)
    assert_array_equal(persistent(tf.constant(0.25)), [6])


def test_pixel_control():
    frames = tf.constant(np.uint8([250, 10, 255, 0]).reshape(4, 1, 1, 1, 1).repeat(2, 1))
    assert_array_equal(rlops.pixel_control_rewards(frames, 1)[:, 0, 0, 0], [240, 245, 255])
    inputs = (frames, np.zeros((3, 2), int), tf.zeros([4, 2, 1, 1, 1]), 1)
    loss = rlops.pixel_control_loss(*inputs, np.zeros((3, 2)), 0.2).loss
    assert_allclose(loss, [(48**2 + 49**2 + 51**2) / 2] * 2, 1e-6)
    with pytest.raises(ValueError, match=r"discount_factor must have shape .* Swap"):
        rlops.pixel_control_loss(*inputs, np.zeros((2, 3)), 0.2)


def test_normal_with_a_trailing_batch_axis():
    actions, values = (np.random.default_rng(0).normal(size=s) for s in ((5, 5, 2), (5, 5)))
    policy = distributions().Normal(tf.zeros([5, 5, 2]), 1.0)
    expected = (values * (actions**2 / 2 + np.log(2 * np.pi) / 2).sum(-1)).sum(0)
    assert_allclose(rlops.policy_gradient_loss(policy, actions, values), expected, 1e-5)
