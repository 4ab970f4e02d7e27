"""Transforms, two-hot, moving averages and PopArt."""

import numpy as np

from tests.conformance.samples import index, probs, real, uniform
from tests.parity.rlax_entry import Entry, rlax, rlops, tf

SUPPORT = np.linspace(-2.0, 3.0, 6)
GRID = (-2.0, 3.0, 6)
# rlax adds 1e-5 to the width of a bin.
TWO_HOT = dict(tolerance=1e-4, x=real("B", 2), p=probs("B K"))
STATE = dict(shift=real("K"), scale=uniform("K", 0.5, 2), second_moment=uniform("K", 2, 4))
TASKS = dict(indices=index("T B", of="K"))
LIMITS = (0.05, 0.5, 1.8)


def both(names, function, **options):
    """For names and contracts that are the same in the two libraries."""
    return Entry(names, lambda *x: function(rlops, *x), lambda *x: function(rlax, *x), **options)


def elementwise(name, *more):
    return both(name, lambda library, x: getattr(library, name)(x, *more), x=real("T B", 3))


def pair(name, sample):
    return both(name, lambda library, x: [f(x) for f in getattr(library, name)], x=sample)


def composed(library, x):
    return [
        f(x) for f in library.compose_tx(library.SIGNED_LOGP1_PAIR, library.HYPERBOLIC_SIN_PAIR)
    ]


def stateful(name, *more, **samples):
    def call(library, *x):
        return getattr(library, name)(library.PopArtState(*x[:3]), *x[3:], *more)

    return both(name, call, constants=tuple(STATE), **STATE, **samples)


def pop(library, w, b, *x):
    return library.pop({"w": w, "b": b}, library.PopArtState(*x[:3]), library.PopArtState(*x[3:]))


def our_popart(w, b, targets, indices):
    step_size, scale_lb, scale_ub = LIMITS
    head = rlops.PopArt(
        *w.shape, step_size=step_size, scale_lb=scale_lb, scale_ub=scale_ub, dtype=tf.float64
    )
    head.w.assign(w), head.b.assign(b)
    head.update(targets, indices)
    return {"w": head.w, "b": head.b}, head.state


def their_popart(w, b, targets, indices):
    initial_state, update = rlax.popart(len(b), *LIMITS)
    return update({"w": w, "b": b}, initial_state(), targets, indices)


def our_averages(batches):
    moments = rlops.Moments(0, *tf.zeros(2, tf.float64))
    for batch in batches:
        moments = rlops.update_moments(moments, batch, decay=0.75)
    return moments.mean, moments.variance


def their_averages(batches):
    initial_state, update = rlax.create_ema(0.75)
    state = initial_state(batches[0])
    for batch in batches:
        moments, state = update(batch, state)
    return moments.mean, moments.variance


def through(pair, x, p):
    return pair.apply(x), pair.apply_inv(p)


def our_two_hot(x, p, support=SUPPORT):
    return rlops.two_hot(x, support), rlops.from_two_hot(p, support)


def our_muzero(x, p):
    encoded, mean = our_two_hot(rlops.signed_hyperbolic(x), p)
    return encoded, rlops.signed_parabolic(mean)


ENTRIES = [
    elementwise("signed_hyperbolic"),
    elementwise("signed_parabolic"),
    elementwise("signed_logp1"),
    elementwise("signed_expm1"),
    elementwise("power", 0.4),
    pair("IDENTITY_PAIR", real("B")),
    pair("SIGNED_LOGP1_PAIR", real("B")),
    pair("SIGNED_HYPERBOLIC_PAIR", real("B")),
    pair("HYPERBOLIC_SIN_PAIR", real("B")),
    pair("DISCOUNT_TRANSFORM_PAIR", uniform("B")),
    both("compose_tx", composed, x=real("B")),
    Entry(
        "transform_to_2hot transform_from_2hot",
        our_two_hot,
        lambda x, p: (rlax.transform_to_2hot(x, *GRID), rlax.transform_from_2hot(p, *GRID)),
        **TWO_HOT,
    ),
    Entry("twohot_pair", our_two_hot, lambda *x: through(rlax.twohot_pair(*GRID), *x), **TWO_HOT),
    Entry(
        "muzero_pair",
        our_muzero,
        lambda *x: through(rlax.muzero_pair(*GRID, rlax.SIGNED_HYPERBOLIC_PAIR), *x),
        **TWO_HOT,
    ),
    Entry(
        "unbiased_transform_pair",
        lambda x, p: our_two_hot(x, p, rlops.signed_expm1(SUPPORT)),
        lambda *x: through(rlax.unbiased_transform_pair(*GRID, rlax.SIGNED_LOGP1_PAIR), *x),
        x=real("B", 2),
        p=probs("B K"),
    ),
    # rlax keeps the product of its decays in float32.
    Entry(
        "create_ema", our_averages, their_averages, tolerance=1e-6, constants=("x",), x=real("T B")
    ),
    stateful("normalize", x=real("T B"), **TASKS),
    stateful("unnormalize", x=real("T B"), **TASKS),
    stateful("unnormalize_linear", x=real("T B K"), **TASKS),
    stateful("art", *LIMITS, targets=real("T B", 3), **TASKS),
    both(
        "pop",
        pop,
        constants=(*STATE, *(f"new_{name}" for name in STATE)),
        w=real("D K"),
        b=real("K"),
        **STATE,
        **{f"new_{name}": sample for name, sample in STATE.items()},
    ),
    Entry(
        "popart",
        our_popart,
        their_popart,
        constants=("w", "b"),
        w=real("D K"),
        b=real("K"),
        targets=real("T B", 3),
        **TASKS,
    ),
]
