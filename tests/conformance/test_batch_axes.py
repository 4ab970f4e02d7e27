"""Where B may stand for several axes or none, each entry gets what it would in a plain batch."""

import re

import numpy as np
import pytest
import tensorflow as tf

import rlops
from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import CASES, KERNEL_COVER

NAMES = """
backward_q_sweep categorical_dist_double_qlearning categorical_dist_qlearning
categorical_dist_td_learning continuous_cql_loss cql_loss discounted_returns discrete_sac_actor_loss
discrete_sac_critic_loss discrete_sac_temperature_loss double_qlearning
general_off_policy_returns_from_action_values general_off_policy_returns_from_q_and_v
generalized_advantage_estimation generalized_lambda_returns iql_actor_loss iql_critic_loss
iql_value_loss l2_project lambda_returns leaky_vtrace multistep_forward_view munchausen_qlearning
n_step_returns persistent_qlearning qlambda qlearning quantile_expected_sarsa quantile_q_learning
quantile_regression_loss qv_learning qv_max redq_critic_loss retrace retrace_core
retrace_from_action_log_probs retrace_from_importance_weights sac_actor_loss sac_critic_loss
sac_temperature_loss sarsa sarsa_lambda sarse sequence_advantage_actor_critic_loss soft_qlearning
td3_critic_loss td_lambda td_learning trace_coefficients transformed_n_step_q_learning
transformed_q_lambda transformed_retrace truncated_quantile_critics_loss
vtrace_from_importance_weights vtrace_from_logits
discrete_policy_gradient_loss policy_gradient_loss sequence_a2c_loss
""".split()  # noqa: SIM905
# Their further axes are those of several values at once, with a rule of their own.
OWN_RULE = "retrace_from_importance_weights", "vtrace_from_importance_weights"
CHOSEN = [case for case in CASES if case.function.__name__ in NAMES]
SIZE = 10  # No other letter has it.


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def spread(x, axes):
    return np.reshape(x, [n for size in np.shape(x) for n in (axes if size == SIZE else [size])])


def first_entry(x):
    return np.take(x, 0, x.shape.index(SIZE)) if SIZE in np.shape(x) else x


def test_each_name_has_a_case():
    assert {case.function.__name__ for case in CHOSEN} == set(NAMES)


@pytest.mark.deep
@each([case for case in CHOSEN if case.function.__name__ not in OWN_RULE])
def test_several_axes(case):
    flat = case.draw(B=SIZE)
    tensors = case.tensors({name: spread(x, (2, 1, 5)) for name, x in flat.items()})
    for backend in case.backends():
        outputs, gradients = case.evaluate(tensors)
        assert_close(outputs, [spread(y, (2, 1, 5)) for y in case.expected(flat)], note=backend)
        plain = case.evaluate(case.tensors(flat))[1]
        assert_same_gradients(gradients, {k: spread(g, (2, 1, 5)) for k, g in plain.items()})
    for name in [name for name, x in flat.items() if SIZE in x.shape]:
        # A distribution is made of `loc` and `scale` first, and has its own words.
        with pytest.raises(ValueError, match=r"must have (shape|compatible shapes)"):
            case(tensors | case.tensors({name: spread(flat[name], (5, 1, 2))}))


@each([case for case in CHOSEN if not any(s.broadcasts for s in case.samples.values())])
def test_no_axis(case):
    flat = case.draw(B=SIZE)
    if re.search("sac|td3|redq|iql|continuous_cql", case.name):  # A batch would pass for critics.
        with pytest.raises(ValueError, match="must have shape"):
            case({name: first_entry(x) for name, x in flat.items()})
        return
    outputs = leaves(case({name: first_entry(x) for name, x in flat.items()}))
    assert_close(outputs, [first_entry(y) for y in case.expected(flat)])


@pytest.mark.deep
@each([case for case in CHOSEN if case in KERNEL_COVER])
def test_compiled_with_unknown_sizes(case):
    flat = case.draw(B=SIZE)
    tensors = case.tensors({name: spread(x, (2, 5)) for name, x in flat.items()})
    specs = {k: tf.TensorSpec([None] * x.shape.rank, x.dtype) for k, x in tensors.items()}
    run = tf.function(lambda x: leaves(case(x)), [specs], autograph=False, jit_compile=True)
    assert_close(run(tensors), [spread(y, (2, 5)) for y in case.expected(flat)])


def test_a_last_axis_of_one_is_not_taken_for_a_single_quantile():
    with pytest.raises(ValueError, match="Squeeze"):
        rlops.quantile_regression_loss(*tf.fill([3, 4, 5, 1], 0.5))


def test_an_error_blames_the_odd_one_out():
    grid, row = tf.zeros([4, 3]), tf.zeros([3])
    with pytest.raises(ValueError, match=r"v_tm1 must have shape \[B\]; got \[3, 1\]. Squeeze"):
        rlops.td_learning(row[:, None], row, row, row)
    with pytest.raises(ValueError, match=r"r_t must have shape \[B1, B2\] = \[4, 3\].* Squeeze"):
        rlops.td_learning(grid, grid[..., None], grid, grid)
    with pytest.raises(ValueError, match=r"r_t must have shape \[B1, B2\] = \[4, 3\].*got \[3\]"):
        rlops.td_learning(grid, row, grid, grid)
