import rlops
from tests.conformance.case import Case
from tests.conformance.samples import mask, real, uniform
from tests.reference import mpo as oracles

FACTORS = dict(
    policy_loss_weight=0.5, temperature_loss_weight=2.0, kl_loss_weight=3.0, alpha_loss_weight=0.7
)
ETA = uniform("", 0.5, 2)
STEPS = dict(
    advantages=real("T B"),
    restarting_weights=mask("T B"),
    importance_weights=uniform("T B"),
    mask=mask("T B"),
)


def regions(shape):
    return dict(
        kl=uniform(shape), alpha=uniform(""), wide_kl=uniform(f"{shape} D"), wide_alpha=uniform("D")
    )


def with_penalties(function):
    """Wraps the flat samples into the constraints that `function` takes."""

    def call(eta=None, kl=None, alpha=None, wide_kl=None, wide_alpha=None, **arguments):
        if eta is not None:
            arguments["temperature_constraint"] = rlops.LagrangePenalty(eta, oracles.EPSILONS[0])
        if kl is not None:
            arguments["kl_constraints"] = [
                (kl, rlops.LagrangePenalty(alpha, oracles.EPSILONS[1])),
                (wide_kl, rlops.LagrangePenalty(wide_alpha, oracles.EPSILONS[2], True)),
            ]
        return function(**arguments)

    return call


def case(function, oracle, **arguments):
    return Case(function, oracle, call=with_penalties(function), **arguments)


CASES = [
    case(
        rlops.mpo_compute_weights_and_temperature_loss,
        oracles.mpo_weights,
        sample_q_values=real("S B"),
        eta=ETA,
    ),
    case(rlops.compute_parametric_kl_penalty_and_dual_loss, oracles.kl_losses, **regions("B")),
    case(
        rlops.mpo_loss,
        oracles.mpo_loss,
        sample_log_probs=real("S B"),
        sample_q_values=real("S B"),
        eta=ETA,
        **regions("B"),
        **FACTORS,
    ),
    case(rlops.vmpo_compute_weights_and_temperature_loss, oracles.vmpo_weights, **STEPS, eta=ETA),
    case(
        rlops.vmpo_loss,
        oracles.vmpo_loss,
        sample_log_probs=real("T B"),
        **STEPS,
        eta=ETA,
        **regions("T B"),
        **FACTORS,
        top_k_fraction=0.4,
    ),
]
