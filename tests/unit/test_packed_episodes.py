"""Two episodes in one column give what they give apart, for everything that takes `truncated`."""

import inspect
import types

import numpy as np
import pytest
import tensorflow_probability as tfp
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import rlops
from tests.conformance.case import leaves
from tests.reference.common import softmax

BATCH, ACTIONS, LAMBDA = 2, 3, 0.8
PAIR = dict(tx_pair=rlops.SIGNED_HYPERBOLIC_PAIR)


def episode(rng, steps):
    """`[T, B, ...]` arrays. A name with `_t` holds the same of the state that each step led to."""
    shape = (steps + 1, BATCH)
    logits = rng.normal(size=(*shape, ACTIONS))
    states = dict(
        v=rng.normal(size=shape),
        q=rng.normal(size=logits.shape),
        logits=logits,
        pi=softmax(logits),
        a=rng.integers(ACTIONS, size=shape),
        mu=rng.uniform(0.1, 0.9, shape),
        qa=rng.normal(size=shape),
        log_rho=rng.normal(size=shape),
    )
    arrays = {k: x[:-1] for k, x in states.items()} | {f"{k}_t": x[1:] for k, x in states.items()}
    return arrays | dict(r=rng.normal(size=shape)[1:], g=rng.uniform(0.5, 1, shape)[1:])


def sweep(f, e):
    out = f(np.concatenate([e.q, e.q_t[-1:]]), e.a, e.r, e.g)
    return out.q_values[:-1], out.estimation_errors


def a2c(f, policy, e, actions):
    return f(policy, e.v, actions, e.r, e.g, e.v_t[-1], lambda_=LAMBDA, entropy_cost=0.1)


# `f` is the function, with `truncated` and `next_values` filled in when the episodes are packed.
CALLS = {
    "backward_q_sweep": sweep,
    "discounted_returns": lambda f, e: f(e.r, e.g, e.v_t),
    "lambda_returns": lambda f, e: f(e.r, e.g, e.v_t, LAMBDA),
    "n_step_returns": lambda f, e: (f(e.r, e.g, e.v_t, 3), f(e.r, e.g, e.v_t, 2, lambda_=LAMBDA)),
    "multistep_forward_view": lambda f, e: f(e.r, e.g, e.v_t, LAMBDA),
    "generalized_advantage_estimation": lambda f, e: f(e.r, e.g, e.v, e.v_t, LAMBDA),
    "generalized_lambda_returns": lambda f, e: f(e.r, e.g, e.v, e.v_t[-1], LAMBDA),
    "td_lambda": lambda f, e: f(e.v, e.r, e.g, e.v_t[-1], LAMBDA),
    "qlambda": lambda f, e: f(e.q, e.a, e.r, e.g, e.q_t, LAMBDA),
    "sarsa_lambda": lambda f, e: f(e.q, e.a, e.r, e.g, e.q_t, e.a_t, LAMBDA),
    "retrace_core": lambda f, e: f(LAMBDA, e.q, e.a, e.r, e.g, e.pi_t, e.mu_t, e.q_t, e.a_t),
    "retrace_from_importance_weights": lambda f, e: (
        f(e.log_rho, e.g, e.r, e.qa, e.v, e.v_t[-1], LAMBDA).qs
    ),
    "retrace_from_action_log_probs": lambda f, e: (
        f(-e.mu, e.log_rho, e.g, e.r, e.qa, e.v, e.v_t[-1], LAMBDA).qs
    ),
    "vtrace_from_importance_weights": lambda f, e: f(e.log_rho, e.g, e.r, e.v, e.v_t[-1]),
    "vtrace_from_logits": lambda f, e: f(
        e.q, e.logits, e.a, e.g, e.r, e.v, e.v_t[-1], lambda_=LAMBDA
    ),
    "leaky_vtrace": lambda f, e: f(e.v, e.v_t, e.r, e.g, np.exp(e.log_rho), 0.5, LAMBDA),
    "general_off_policy_returns_from_q_and_v": lambda f, e: f(e.qa_t, e.v_t, e.r, e.g, e.mu_t),
    "general_off_policy_returns_from_action_values": lambda f, e: f(
        e.q_t, e.a_t, e.r, e.g, e.mu_t, e.pi_t
    ),
    "transformed_q_lambda": lambda f, e: f(e.q, e.a, e.r, e.g, e.q_t, LAMBDA, **PAIR),
    "transformed_retrace": lambda f, e: f(
        e.q, e.q_t, e.a, e.a_t, e.r, e.g, e.pi_t, e.mu_t, LAMBDA, **PAIR
    ),
    "transformed_n_step_q_learning": lambda f, e: f(e.q, e.a, e.q_t, e.a_t, e.r, e.g, 3, **PAIR),
    "sequence_advantage_actor_critic_loss": lambda f, e: a2c(f, e.logits, e, e.a),
    "sequence_a2c_loss": lambda f, e: a2c(f, tfp.distributions.Normal(e.qa, e.mu), e, e.log_rho),
}


def run(name, arrays, truncated=None):
    function, extra = getattr(rlops, name), {}
    if truncated is not None:
        extra["truncated"] = truncated
        successors = inspect.signature(function).parameters.get("next_values")
        if successors and successors.kind is successors.KEYWORD_ONLY:
            values = arrays["q_t"].max(-1) if name == "backward_q_sweep" else arrays["v_t"]
            extra["next_values"] = np.where(truncated, values, np.nan)
    call = CALLS[name](lambda *x, **k: function(*x, **k, **extra), types.SimpleNamespace(**arrays))
    return [y.numpy() for y in leaves(call)]


def test_no_function_is_missed():
    functions = inspect.getmembers(rlops, inspect.isfunction)
    assert CALLS.keys() == {
        k for k, f in functions if "truncated" in inspect.signature(f).parameters
    }


@pytest.mark.deep
@pytest.mark.parametrize("name", CALLS)
@settings(
    max_examples=6,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from(["terminated", "truncated", "both"]))
@example(4, 3, "terminated")
@example(4, 3, "truncated")
def test_packed_episodes(name, backend, steps, more_steps, ending):
    rng = np.random.default_rng([steps, more_steps])
    first, second = episode(rng, steps), episode(rng, more_steps)
    if ending != "truncated":
        first["g"][-1] = 0
    truncated = np.zeros((steps + more_steps, BATCH), bool)
    truncated[steps - 1] = True
    flags = None if ending == "terminated" else truncated
    packed = {k: np.concatenate([first[k], second[k]]) for k in first}
    together = run(name, packed, flags)

    for whole, one, two in zip(together, run(name, first), run(name, second), strict=True):
        # A `[B]` result is a sum over time.
        expected = one + two if whole.ndim == 1 else np.concatenate([one, two])
        np.testing.assert_allclose(whole, expected, 1e-9, 1e-9)

    for key in ("r", "g", "v", "v_t", "q", "q_t", "qa", "qa_t"):
        packed[key][steps:] = np.nan
    for spoilt, whole in zip(run(name, packed, flags), together, strict=True):
        if whole.ndim > 1:
            np.testing.assert_allclose(spoilt[:steps], whole[:steps], 1e-9, 1e-9, equal_nan=False)
