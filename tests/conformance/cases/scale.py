import rlops
from tests.conformance.case import Case
from tests.conformance.samples import index, mask, probs, real, support, uniform
from tests.reference import scale as oracles

EXEMPT = dict.fromkeys(["compose_tx", "PopArt", "RunningMoments"], "unit/test_scale.py")

MOMENTS = dict(mean=real("D"), variance=uniform("D"), count=uniform("", 1, 9))
STATE = dict(shift=real("K"), scale=uniform("K", 0.5, 2))
TASKS = index("T B", of="K")


def with_moments(function):
    def call(mean, variance, count, **rest):
        return function(moments=rlops.Moments(count, mean, variance), **rest)

    return call


def with_state(function):
    def call(shift, scale, **rest):
        return function(rlops.PopArtState(shift, scale, scale), **rest)

    return call


def art(shift, second_moment, **rest):
    return rlops.art(rlops.PopArtState(shift, second_moment, second_moment), **rest)


def pop(w, b, shift, scale, new_shift, new_scale):
    old, new = (rlops.PopArtState(m, s, s) for m, s in ((shift, scale), (new_shift, new_scale)))
    return rlops.pop({"w": w, "b": b}, old, new)


def case(name, call=None, **arguments):
    return Case(getattr(rlops, name), getattr(oracles, name), call=call, **arguments)


CASES = [
    case("signed_hyperbolic", x=real("T B", 9), epsilon=uniform("")),
    case("signed_parabolic", x=real("T B", 3), epsilon=uniform("")),
    case("signed_logp1", x=real("T B", 9)),
    case("signed_expm1", x=real("T B")),
    case("power", x=real("T B", 3), p=uniform("", 0.3, 2)),
    case("two_hot", x=real("T B", 2), support=support("K")),
    case("two_hot_loss", logits=real("B K"), targets=real("B", 2), support=support("K")),
    case("from_two_hot", probs=probs("T B K"), support=support("K")),
    case("hl_gauss", x=real("T B", 1.5), bin_edges=support("K+1"), sigma=uniform("", 0.7, 1)),
    case(
        "hl_gauss_loss", logits=real("B K"), targets=real("B"), bin_edges=support("K+1"), sigma=0.9
    ),
    case("from_hl_gauss", probs=probs("T B K"), bin_edges=support("K+1")),
    case(
        "update_moments",
        with_moments(rlops.update_moments),
        **MOMENTS,
        x=real("B D"),
        mask=mask("B"),
        decay=uniform(""),
    ),
    case("standardize", with_moments(rlops.standardize), x=real("B D"), **MOMENTS, clip=2.0),
    case(
        "normalize", with_state(rlops.normalize), unnormalized=real("T B"), indices=TASKS, **STATE
    ),
    case(
        "unnormalize", with_state(rlops.unnormalize), normalized=real("T B"), indices=TASKS, **STATE
    ),
    case(
        "unnormalize_linear",
        with_state(rlops.unnormalize_linear),
        inputs=real("T B K"),
        indices=TASKS,
        **STATE,
    ),
    case(
        "art",
        art,
        shift=real("K"),
        second_moment=uniform("K", 1, 3),
        targets=real("T B", 2),
        indices=TASKS,
        mask=mask("T B"),
        step_size=0.08,
        scale_lb=0.5,
        scale_ub=1.5,
    ),
    case(
        "pop",
        pop,
        w=real("D K"),
        b=real("K"),
        **STATE,
        new_shift=real("K"),
        new_scale=uniform("K", 0.5, 2),
    ),
]
