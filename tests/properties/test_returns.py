"""Identities between the return estimators, with terminations and time limits anywhere."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlops
from tests.conformance.comparing import assert_close
from tests.properties.strategies import examples, numbers, reals, sequences


def monte_carlo(rewards, pcontinues, next_values, truncated):
    returns, later = np.zeros(rewards.shape), next_values[-1]
    for t in reversed(range(len(rewards))):
        later = rewards[t] + pcontinues[t] * np.where(truncated[t], next_values[t], later)
        returns[t] = later
    return returns


def values_before(steps, data):
    """State values that agree with `next_values` except at the start of an episode."""
    fresh = data.draw(reals(steps["rewards"].shape))
    follows = np.where(steps["truncated"], fresh, steps["next_values"])
    return np.concatenate([fresh[-1:], follows[:-1]])


def every_lambda_return(steps, values, lambda_):
    """The same λ-return from six functions."""
    r, pcont, following, truncated = steps.values()
    limits, action = dict(truncated=truncated), np.zeros(r.shape, int)
    ends = dict(next_values=following, **limits)
    return [
        rlops.lambda_returns(**steps, lambda_=lambda_),
        rlops.n_step_returns(**steps, n=len(r), lambda_=lambda_),
        rlops.multistep_forward_view(r, pcont, following, lambda_, **limits),
        rlops.generalized_lambda_returns(r, pcont, values, following[-1], lambda_, **ends),
        rlops.generalized_advantage_estimation(**steps, values=values, lambda_=lambda_).returns,
        rlops.qlambda(
            values[..., None], action, r, pcont, following[..., None], lambda_, **limits
        ).extra.target,
    ]


@pytest.mark.deep
@examples(15)
@given(steps=sequences(), data=st.data())
def test_lambda_zero_gives_the_one_step_return(backend, steps, data):
    expected = steps["rewards"] + steps["pcontinues"] * steps["next_values"]
    returns = every_lambda_return(steps, values_before(steps, data), 0.0)
    returns.append(rlops.n_step_returns(**steps, n=1))
    assert_close(returns, [expected] * len(returns))


@pytest.mark.deep
@examples(15)
@given(steps=sequences(), data=st.data())
def test_lambda_one_gives_the_monte_carlo_return(backend, steps, data):
    returns = every_lambda_return(steps, values_before(steps, data), 1.0)
    returns.append(rlops.discounted_returns(**steps))
    assert_close(returns, [monte_carlo(**steps)] * len(returns))


@examples(25)
@given(steps=sequences(), lambda_=numbers(0, 1), data=st.data())
def test_on_policy_vtrace_is_the_lambda_return(backend, steps, lambda_, data):
    r, pcont, following, truncated = steps.values()
    values, expected = values_before(steps, data), rlops.lambda_returns(**steps, lambda_=lambda_)
    options = dict(lambda_=lambda_, truncated=truncated, next_values=following)
    vs, advantages = rlops.vtrace_from_importance_weights(
        np.zeros(r.shape), pcont, r, values, following[-1], **options
    )
    assert_close([vs, advantages], [expected, expected - values])


@examples(15)
@given(steps=sequences(), lambda_=numbers(0, 1))
def test_retrace_with_one_action_is_the_lambda_return(backend, steps, lambda_):
    r, pcont, following, truncated = steps.values()
    q, action, one = following[..., None], np.zeros(r.shape, int), np.ones(r.shape)
    _, extra = rlops.retrace_core(
        lambda_, q, action, r, pcont, one[..., None], one, q, action, truncated=truncated
    )
    assert_close([extra.target], [rlops.lambda_returns(**steps, lambda_=lambda_)])
