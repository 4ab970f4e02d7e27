import rlops
from tests.conformance.case import Case
from tests.conformance.cases.distributions import with_known_noise
from tests.conformance.samples import discount, index, legal, real, reward, uniform
from tests.reference import actor_critics as oracles

STEP = dict(r_t=reward("B"), pcont_t=discount("B"))
CRITICS = dict(q_tm1=real("N B"), **STEP, q_t=real("M B"))
DISCRETE = dict(
    a_tm1=index("B"), **STEP, temperature=uniform(""), legal_actions_mask_t=legal("B A")
)
POLICY = dict(logits=real("B A"), legal_actions_mask=legal("B A"))
DUAL = dict(log_temperature=real(""), target_entropy=real("B"))


def case(name, **arguments):
    return Case(getattr(rlops, name), getattr(oracles, name), **arguments)


CASES = [
    case(
        "td3_target_action",
        call=with_known_noise(rlops.td3_target_action),
        actions=real("B D"),
        low=-1.0,
        high=2.0,
        noise_std=uniform("D", 0.1, 0.3),
    ),
    case("td3_critic_loss", **CRITICS, huber_delta=1.0),
    case("sac_critic_loss", **CRITICS, log_probs_t=real("B"), temperature=uniform("")),
    case("sac_actor_loss", log_probs=real("B"), q_values=real("N B"), temperature=uniform("")),
    case("sac_temperature_loss", log_probs=real("B"), **DUAL),
    case(
        "discrete_sac_critic_loss",
        q_tm1=real("N B A"),
        q_t=real("M B A"),
        logits_t=real("B A"),
        **DISCRETE,
        sizes=dict(M=4),
    ),
    case("discrete_sac_actor_loss", **POLICY, q_values=real("N B A"), temperature=uniform("")),
    case("discrete_sac_temperature_loss", **POLICY, **DUAL),
    case("soft_qlearning", q_tm1=real("B A"), q_t=real("B A"), **DISCRETE, huber_delta=1.0),
    case(
        "munchausen_qlearning",
        q_tm1=real("B A"),
        q_t=real("B A"),
        target_q_tm1=real("B A"),
        **DISCRETE,
        bonus_min=-1.5,
    ),
    case("cql_loss", q_values=real("B A"), actions=index("B"), temperature=uniform("")),
    case(
        "continuous_cql_loss",
        q_values=real("B"),
        sample_q_values=real("S B"),
        sample_log_probs=real("S B"),
        temperature=uniform(""),
    ),
    case("expectile_loss", predictions=real("T B"), targets=reward("T B"), expectile=uniform("")),
    case("iql_value_loss", values=real("B"), q_values=real("N B")),
    case("iql_critic_loss", q_tm1=real("N B"), **STEP, v_t=real("B")),
    case(
        "iql_actor_loss",
        log_probs=real("B"),
        q_values=real("N B"),
        values=real("B"),
        inverse_temperature=uniform(""),
        max_weight=1.0,
    ),
]
