import rlops
from tests.conformance.case import Case
from tests.conformance.samples import discount, flags, index, lengths, probs, real, reward, uniform
from tests.reference import returns as oracles

STEPS = dict(rewards=reward("T B"), pcontinues=discount("T B"))
TIME_LIMITS = dict(truncated=flags("T B"), next_values=real("T B"))
OFF_POLICY = dict(
    values=real("T B"), discounts=discount("T B"), rewards=reward("T B"), bootstrap_value=real("B")
)
GAE = dict(values=real("T B"), **STEPS, **TIME_LIMITS)
RETRACE = dict(
    q_tm1=real("T B A"),
    a_tm1=index("T B"),
    r_t=reward("T B"),
    pcont_t=discount("T B"),
    behaviour_policy_t=uniform("T B", 0.05, 0.5),
    targnet_q_t=real("T B A"),
    a_t=index("T B"),
    truncated=flags("T B"),
)

CASES = [
    Case(
        rlops.scan_discounted_sum,
        oracles.scan_discounted_sum,
        sequence=real("T B"),
        decay=discount("T B", broadcasts=True),
        initial_value=real("B"),
    ),
    Case(
        rlops.scan_discounted_sum,
        oracles.scan_discounted_sum,
        variant="reverse",
        sequence=real("T B N"),
        decay=discount("T B 1", broadcasts=True),
        initial_value=real("B N"),
        sequence_lengths=lengths(),
        reverse=True,
    ),
    Case(
        rlops.multistep_forward_view,
        oracles.multistep_forward_view,
        state_values=real("T B"),
        **STEPS,
        lambda_=uniform("T B"),
        sequence_lengths=lengths(),
        truncated=flags("T B"),
    ),
    Case(
        rlops.generalized_lambda_returns,
        oracles.generalized_lambda_returns,
        values=real("T B"),
        **STEPS,
        bootstrap_value=real("B"),
    ),
    Case(
        rlops.generalized_lambda_returns,
        oracles.generalized_lambda_returns,
        variant="differentiable",
        **GAE,
        bootstrap_value=real("B"),
        lambda_=uniform(""),
        stop_target_gradients=False,
    ),
    Case(
        rlops.generalized_advantage_estimation,
        oracles.generalized_advantage_estimation,
        **GAE,
        lambda_=uniform("B"),
    ),
    Case(
        rlops.generalized_advantage_estimation,
        oracles.generalized_advantage_estimation,
        variant="differentiable",
        **GAE,
        lambda_=uniform("T B"),
        stop_target_gradients=False,
    ),
    Case(
        rlops.vtrace_from_importance_weights,
        oracles.vtrace_from_importance_weights,
        values=real("T B N"),
        log_rhos=real("T B 1"),
        discounts=discount("T B 1"),
        rewards=reward("T B N", broadcasts=True),
        bootstrap_value=real("B N"),
        clip_rho_threshold=None,
        clip_pg_rho_threshold=uniform("", 1, 2),
        lambda_=uniform("B"),
        truncated=flags("T B"),
        next_values=real("T B N"),
    ),
    Case(
        rlops.vtrace_from_logits,
        oracles.vtrace_from_logits,
        **OFF_POLICY,
        behaviour_policy_logits=real("T B A"),
        target_policy_logits=real("T B A"),
        actions=index("T B"),
        clip_rho_threshold=1.5,
    ),
    Case(
        rlops.log_probs_from_logits_and_actions,
        oracles.log_probs_from_logits_and_actions,
        policy_logits=real("T B A"),
        actions=index("T B"),
    ),
    Case(
        rlops.retrace_core,
        oracles.retrace_core,
        **RETRACE,
        target_policy_t=probs("T B A"),
        lambda_=uniform("T B"),
        huber_delta=1.0,
    ),
    Case(
        rlops.retrace_core,
        oracles.retrace_core,
        variant="differentiable",
        **RETRACE,
        target_policy_t=probs("T B A", zeros=False),
        lambda_=uniform(""),
        stop_targnet_gradients=False,
    ),
    Case(
        rlops.retrace,
        oracles.retrace,
        qs=real("T+1 B A"),
        targnet_qs=real("T+1 B A"),
        actions=index("T+1 B"),
        rewards=reward("T+1 B"),
        pcontinues=discount("T+1 B"),
        target_policy_probs=probs("T+1 B A"),
        behaviour_policy_probs=uniform("T+1 B", 0.05, 0.5),
        lambda_=1,
    ),
    Case(
        rlops.retrace_from_importance_weights,
        oracles.retrace_from_importance_weights,
        q_values=real("T B"),
        **OFF_POLICY,
        log_rhos=real("T B"),
        lambda_=uniform("T B"),
        **TIME_LIMITS,
    ),
    Case(
        rlops.retrace_from_action_log_probs,
        oracles.retrace_from_action_log_probs,
        q_values=real("T B"),
        **OFF_POLICY,
        behaviour_action_log_probs=real("T B"),
        target_action_log_probs=real("T B"),
    ),
    Case(
        rlops.backward_q_sweep,
        oracles.backward_q_sweep,
        q_values=real("T+1 B A"),
        actions=index("T B"),
        **STEPS,
        **TIME_LIMITS,
    ),
]
