"""Hypothesis settings and strategies. RLOPS_TEST_DEPTH multiplies the number of examples."""

import os

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp


def examples(count):
    """Settings that give the same examples on every run."""
    return hypothesis.settings(
        max_examples=count * int(os.environ.get("RLOPS_TEST_DEPTH", "1")),
        derandomize=True,
        deadline=None,
        # The one fixture is the backend, which is rightly the same for all examples.
        suppress_health_check=list(hypothesis.HealthCheck),
    )


def numbers(low, high):
    """Floats, with many ties and ends of the range. TensorFlow flushes the tiniest to 0."""
    return st.floats(low, high).map(lambda x: x if abs(x) > 1e-30 else 0.0)


def reals(shape, low=-100.0, high=100.0):
    return hnp.arrays(float, shape, elements=numbers(low, high))


def flags(shape):
    return hnp.arrays(bool, shape)


@st.composite
def legal_actions(draw, rows, actions):
    sure = draw(hnp.arrays(int, (rows, 1), elements=st.integers(0, actions - 1)))
    return draw(flags((rows, actions))) | (np.arange(actions) == sure)


@st.composite
def sequences(draw):
    """`[T, B]` steps with terminations and time limits. B passes the widest vector of float64."""
    shape = draw(st.integers(1, 12)), draw(st.integers(1, 10))
    return dict(
        rewards=draw(reals(shape)),
        pcontinues=draw(reals(shape, 0, 1)),
        next_values=draw(reals(shape)),
        truncated=draw(flags(shape)),
    )


@st.composite
def inputs_of(draw, case, **largest):
    """Inputs for an entry of the registry, with the sizes named in `largest` drawn anew."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    # From the seed, since Hypothesis would spend its few examples on the smallest sizes.
    sizes = {k: int(rng.integers(1 if k in "TBA" else 3, top + 1)) for k, top in largest.items()}
    axes = "".join(sample.shape for sample in case.samples.values())
    free = "B" if "sizes_of_one" in case.skip else axes
    return case.draw(int(rng.integers(2**32)), **{k: v for k, v in sizes.items() if k in free})


def with_ties(case, inputs):
    """Rounds to halves, so that values tie and atoms land on the support and on its ends."""
    signed = [k for k in case.floats if case.samples[k].kind == "discount" or inputs[k].min() < 0]
    return inputs | {name: np.round(2 * inputs[name]) / 2 for name in signed}
