import rlops
from tests.conformance.case import Case
from tests.conformance.samples import discount, flags, index, legal, probs, real, reward, uniform
from tests.reference import multistep as oracles

LIMITS = dict(truncated=flags("T B"))
RETURNS = dict(next_values=real("T B"), rewards=reward("T B"), pcontinues=discount("T B"), **LIMITS)
STEPS = dict(r_t=reward("T B"), pcont_t=discount("T B"), **LIMITS)
SYMLOG = dict(q_tm1=real("T B A"), a_tm1=index("T B"), **STEPS, tx_pair=rlops.SIGNED_LOGP1_PAIR)
STEP = dict(r_t=reward("B"), pcont_t=discount("B"))


def case(name, oracle=None, **arguments):
    return Case(getattr(rlops, name), oracle or getattr(oracles, name), **arguments)


CASES = [
    case("discounted_returns", oracles.lambda_returns, **RETURNS),
    case("lambda_returns", **RETURNS, lambda_=uniform("B"), stop_target_gradients=False),
    case(
        "n_step_returns",
        **RETURNS,
        n=3,
        lambda_=uniform("T B"),
        stop_target_gradients=False,
        sizes={"T": 8},
    ),
    case("n_step_returns", variant="held", **RETURNS, n=3, lambda_=uniform("B"), sizes={"T": 8}),
    case("trace_coefficients", pi_a_t=uniform("T B"), mu_a_t=uniform("T B"), lambda_=uniform("B")),
    case(
        "general_off_policy_returns_from_q_and_v",
        q_t=real("T B"),
        v_t=real("T B"),
        **STEPS,
        c_t=uniform("T B"),
        stop_target_gradients=False,
    ),
    case(
        "general_off_policy_returns_from_action_values",
        q_t=real("T B A"),
        a_t=index("T B"),
        **STEPS,
        c_t=uniform("T B"),
        pi_t=probs("T B A"),
    ),
    case(
        "leaky_vtrace",
        v_tm1=real("T B"),
        v_t=real("T B"),
        **STEPS,
        rho_tm1=uniform("T B", 0.2, 2.5),
        alpha=uniform(""),
        lambda_=uniform("B"),
        clip_rho_threshold=1.3,
        clip_pg_rho_threshold=1.7,
        stop_target_gradients=False,
    ),
    case(
        "transformed_q_lambda",
        **SYMLOG,
        q_t=real("T B A"),
        lambda_=uniform(""),
        legal_actions_mask_t=legal("T B A"),
    ),
    case(
        "transformed_retrace",
        **SYMLOG,
        q_t=real("T B A"),
        a_t=index("T B"),
        pi_t=probs("T B A"),
        mu_t=uniform("T B", 0.05, 0.5),
        lambda_=0.9,
    ),
    case(
        "transformed_n_step_q_learning",
        **SYMLOG,
        target_q_t=real("T B A"),
        a_t=index("T B"),
        n=2,
        huber_delta=1.0,
    ),
    case(
        "quantile_expected_sarsa",
        dist_q_tm1=real("B N A"),
        tau_q_tm1=uniform("N"),
        a_tm1=index("B"),
        **STEP,
        dist_q_t=real("B M A"),
        probs_a_t=probs("B A"),
        huber_param=0.7,
    ),
    case(
        "truncated_quantile_critics_loss",
        quantiles_tm1=real("B C N"),
        taus=uniform("B N"),
        **STEP,
        quantiles_t=real("B C M"),
        num_dropped=2,
        log_probs_t=real("B"),
        temperature=uniform(""),
        sizes={"K": 20},
    ),
]
