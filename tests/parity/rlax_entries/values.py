"""Value losses. rlax returns the TD error, so its side squares it."""

from tests.conformance.samples import discount, index, probs, real, reward, support, uniform
from tests.parity.rlax_entry import Entry, columns, jax, jnp, rlax, rlops, rows

STEP = dict(r_t=reward("B"), pcont_t=discount("B"))
Q_STEP = dict(q_tm1=real("B A"), a_tm1=index("B"), **STEP)
STEPS = dict(r_t=reward("T B"), pcont_t=discount("T B"))
Q_STEPS = dict(q_tm1=real("T B A"), a_tm1=index("T B"), **STEPS, q_t=real("T B A"))
CATEGORICAL = dict(
    atoms_tm1=support("K"),
    logits_tm1=real("B A K"),
    a_tm1=index("B"),
    **STEP,
    atoms_t=support("K"),
    logits_t=real("B A K"),
)
QUANTILE = dict(dist_q_tm1=real("B N A"), taus=uniform("B N"), a_tm1=index("B"), **STEP)


def td(theirs, ours, batched=rows, **samples):
    return Entry(
        theirs,
        lambda *x: getattr(rlops, ours)(*x).loss,
        lambda *x: 0.5 * batched(getattr(rlax, theirs))(*x) ** 2,
        **samples,
    )


def categorical(theirs, ours, **samples):
    axes = [None if name.startswith("atoms") else 0 for name in samples]
    return Entry(
        theirs,
        lambda *x: getattr(rlops, ours)(*x).loss,
        lambda *x: jax.vmap(getattr(rlax, theirs), axes)(*x),
        **samples,
    )


def their_td_lambda(values, rewards, pcontinues, last, lambda_):
    following = jnp.concatenate([values[1:], last[None]])
    errors = columns(rlax.td_lambda)(values, rewards, pcontinues, following, lambda_)
    return 0.5 * (errors**2).sum(0)


ENTRIES = [
    td("td_learning", "td_learning", v_tm1=real("B"), **STEP, v_t=real("B")),
    td("qv_max", "qv_max", v_tm1=real("B"), **STEP, q_t=real("B A")),
    td("q_learning", "qlearning", **Q_STEP, q_t=real("B A")),
    td("double_q_learning", "double_qlearning", **Q_STEP, q_t=real("B A"), selector=real("B A")),
    td("sarsa", "sarsa", **Q_STEP, q_t=real("B A"), a_t=index("B")),
    td("expected_sarsa", "sarse", **Q_STEP, q_t=real("B A"), probs_a_t=probs("B A")),
    td("qv_learning", "qv_learning", **Q_STEP, v_t=real("B")),
    td("q_lambda", "qlambda", columns, **Q_STEPS, lambda_=uniform("T B")),
    td("sarsa_lambda", "sarsa_lambda", columns, **Q_STEPS, a_t=index("T B"), trace=uniform("T B")),
    Entry(
        "persistent_q_learning",
        lambda *x: rlops.persistent_qlearning(*x, 0.3).loss,
        lambda *x: 0.5 * rows(rlax.persistent_q_learning, action_gap_scale=0.3)(*x) ** 2,
        **Q_STEP,
        q_t=real("B A"),
    ),
    Entry(
        "td_lambda",
        lambda *x: rlops.td_lambda(*x).loss,
        their_td_lambda,
        values=real("T B"),
        **STEPS,
        bootstrap_value=real("B"),
        lambda_=uniform("T B"),
    ),
    Entry(
        "categorical_l2_project",
        lambda *x: rlops.l2_project(*x),
        lambda *x: jax.vmap(rlax.categorical_l2_project, (0, 0, None))(*x),
        z_p=real("B P", 2),
        p=probs("B P"),
        z_q=support("K"),
    ),
    categorical("categorical_q_learning", "categorical_dist_qlearning", **CATEGORICAL),
    categorical(
        "categorical_double_q_learning",
        "categorical_dist_double_qlearning",
        **CATEGORICAL,
        selector=real("B A"),
    ),
    categorical(
        "categorical_td_learning",
        "categorical_dist_td_learning",
        atoms_tm1=support("K"),
        logits_tm1=real("B K"),
        **STEP,
        atoms_t=support("K"),
        logits_t=real("B K"),
    ),
    *[
        Entry(
            "quantile_regression_loss",
            lambda *x, kappa=kappa: rlops.quantile_regression_loss(*x, kappa).loss,
            lambda *x, kappa=kappa: rows(rlax.quantile_regression_loss, huber_param=kappa)(*x),
            variant=str(kappa),
            constants=("taus", "targets"),
            quantiles=real("B N"),
            taus=uniform("B N"),
            targets=real("B M"),
        )
        for kappa in (0.0, 0.7)
    ],
    Entry(
        "quantile_q_learning",
        lambda *x: rlops.quantile_q_learning(*x, 1.0).loss,
        lambda *x: rows(rlax.quantile_q_learning, huber_param=1.0)(*x),
        constants=("taus",),
        **QUANTILE,
        selector=real("B M A"),
        dist_q_t=real("B M A"),
    ),
    Entry(
        "quantile_expected_sarsa",
        lambda *x: rlops.quantile_expected_sarsa(*x, 1.0).loss,
        lambda *x: rows(rlax.quantile_expected_sarsa, huber_param=1.0)(*x),
        constants=("taus",),
        **QUANTILE,
        dist_q_t=real("B M A"),
        probs_a_t=probs("B A"),
    ),
]
