"""Multi-step estimators, with gradients through the targets wherever both libraries offer them."""

from tests.conformance.samples import discount, index, probs, real, reward, uniform
from tests.parity.rlax_entry import Entry, columns, rlax, rlops, tf

STEPS = dict(r_t=reward("T B"), pcont_t=discount("T B"))
RETURNS = dict(**STEPS, v_t=real("T B"))
VTRACE = dict(values=real("T+1 B"), **STEPS, rho=uniform("T B", 0.2, 2.5))
OFF_POLICY = dict(
    q_t=real("T B A"), a_t=index("T B"), **STEPS, c_t=uniform("T B"), pi_t=probs("T B A")
)
RETRACE = dict(
    q_tm1=real("T B A"),
    q_t=real("T B A"),
    a_tm1=index("T B"),
    a_t=index("T B"),
    **STEPS,
    pi_t=probs("T B A"),
    mu_t=uniform("T B", 0.05, 0.5),
)
Q_STEPS = dict(q_tm1=real("T B A"), a_tm1=index("T B"))
THROUGH = dict(stop_target_gradients=False)


def their_vtrace(errors, both, values, r_t, pcont_t, rho, *options, **more):
    """`vs` from each of two functions that give `vs − V`, and the advantages."""
    inputs = (values[:-1], values[1:], r_t, pcont_t, rho)
    alone = columns(lambda *x: errors(*x, *options, **more))(*inputs)
    out = columns(lambda *x: both(*x, *options, 1.7, **more))(*inputs)
    return 0.5 * (alone + out.errors) + values[:-1], out.pg_advantage


def our_vtrace(values, r_t, pcont_t, rho):
    inputs = (tf.math.log(rho), pcont_t, r_t, values[:-1], values[-1])
    return rlops.vtrace_from_importance_weights(*inputs, 1.3, 1.7, lambda_=0.9)


def our_leaky_vtrace(values, *rest):
    options = dict(clip_pg_rho_threshold=1.7, **THROUGH)
    return rlops.leaky_vtrace(values[:-1], values[1:], *rest, 0.6, 0.9, 1.3, **options)


def our_continuous_retrace(q, v, r_t, pcont_t, log_rhos):
    targets = rlops.retrace_from_importance_weights(log_rhos, pcont_t, r_t, q, v[:-1], v[-1], 0.9)
    return targets.qs - q


def transformed(name, options, ours, position, **samples):
    """rlax wraps an estimator in a transform; with rlops the caller does."""

    def wrapped(*x):
        pair, x = rlops.SIGNED_HYPERBOLIC_PAIR, list(x)
        x[position] = pair.apply_inv(x[position])
        return pair.apply(getattr(rlops, ours)(*x, **options, **THROUGH))

    def direct(*x):
        return getattr(rlax, name)(rlax.SIGNED_HYPERBOLIC_PAIR, *x, **options)

    return Entry(name, wrapped, lambda *x: columns(direct)(*x), **samples)


def transformed_loss(name, options, their_options, **samples):
    def theirs(*x):
        pair = rlax.SIGNED_HYPERBOLIC_PAIR
        return 0.5 * columns(getattr(rlax, name), tx_pair=pair, **options, **their_options)(*x) ** 2

    return Entry(
        name,
        lambda *x: getattr(rlops, name)(*x, tx_pair=rlops.SIGNED_HYPERBOLIC_PAIR, **options).loss,
        theirs,
        **samples,
    )


ENTRIES = [
    Entry(
        "discounted_returns",
        lambda *x: rlops.discounted_returns(*x, **THROUGH),
        lambda *x: columns(rlax.discounted_returns)(*x),
        **RETURNS,
    ),
    Entry(
        "lambda_returns",
        lambda *x: rlops.lambda_returns(*x, **THROUGH),
        lambda *x: columns(rlax.lambda_returns)(*x),
        **RETURNS,
        lambda_=uniform("T B"),
    ),
    Entry(
        "n_step_bootstrapped_returns",
        lambda r, p, v, trace: rlops.n_step_returns(r, p, v, 3, lambda_=trace, **THROUGH),
        lambda *x: columns(lambda *y: rlax.n_step_bootstrapped_returns(*y[:3], 3, y[3]))(*x),
        sizes={"T": 8},
        **RETURNS,
        lambda_=uniform("T B"),
    ),
    Entry(
        "truncated_generalized_advantage_estimation",
        lambda r, p, trace, v: rlops.generalized_advantage_estimation(
            r, p, v[:-1], v[1:], trace, **THROUGH
        )[0],
        lambda *x: columns(rlax.truncated_generalized_advantage_estimation)(*x),
        **STEPS,
        lambda_=uniform("T B"),
        values=real("T+1 B"),
    ),
    Entry(
        "general_off_policy_returns_from_action_values",
        lambda *x: rlops.general_off_policy_returns_from_action_values(*x, **THROUGH),
        lambda *x: columns(rlax.general_off_policy_returns_from_action_values)(*x),
        **OFF_POLICY,
    ),
    Entry(
        "general_off_policy_returns_from_q_and_v",
        lambda *x: rlops.general_off_policy_returns_from_q_and_v(*x, **THROUGH),
        lambda q, v, r, p, c: columns(rlax.general_off_policy_returns_from_q_and_v)(
            q[:-1], v, r, p, c[:-1]
        ),
        q_t=real("T B"),
        v_t=real("T B"),
        **STEPS,
        c_t=uniform("T B"),
    ),
    Entry(
        "vtrace vtrace_td_error_and_advantage",
        our_vtrace,
        lambda *x: their_vtrace(rlax.vtrace, rlax.vtrace_td_error_and_advantage, *x, 0.9, 1.3),
        constants=tuple(VTRACE),  # rlax leaves the advantages differentiable.
        **VTRACE,
    ),
    Entry(
        "leaky_vtrace leaky_vtrace_td_error_and_advantage",
        our_leaky_vtrace,
        lambda *x: their_vtrace(
            rlax.leaky_vtrace,
            rlax.leaky_vtrace_td_error_and_advantage,
            *x,
            0.6,
            0.9,
            1.3,
            **THROUGH,
        ),
        **VTRACE,
    ),
    Entry(
        "retrace",
        lambda q, q_t, a, a_t, r, p, pi, mu: rlops.retrace_core(0.9, q, a, r, p, pi, mu, q_t, a_t)[
            0
        ],
        lambda *x: 0.5 * columns(rlax.retrace, lambda_=0.9, eps=0.0)(*x) ** 2,
        **RETRACE,
    ),
    Entry(
        "retrace_continuous",
        our_continuous_retrace,
        lambda q, v, r, p, log_rhos: columns(rlax.retrace_continuous, lambda_=0.9)(
            q, q[1:], v[1:], r, p, log_rhos[1:]
        ),
        q=real("T B"),
        v=real("T+1 B"),
        **STEPS,
        log_rhos=real("T B"),
    ),
    transformed("transformed_lambda_returns", {"lambda_": 0.8}, "lambda_returns", 2, **RETURNS),
    transformed("transformed_n_step_returns", {"n": 2}, "n_step_returns", 2, **RETURNS),
    transformed(
        "transformed_general_off_policy_returns_from_action_values",
        {},
        "general_off_policy_returns_from_action_values",
        0,
        **OFF_POLICY,
    ),
    transformed_loss(
        "transformed_q_lambda", {"lambda_": 0.8}, {}, **Q_STEPS, **STEPS, q_t=real("T B A")
    ),
    transformed_loss("transformed_retrace", {"lambda_": 0.8}, {"eps": 0.0}, **RETRACE),
    transformed_loss(
        "transformed_n_step_q_learning",
        {"n": 3},
        {},
        **Q_STEPS,
        q_t=real("T B A"),
        a_t=index("T B"),
        **STEPS,
    ),
]
