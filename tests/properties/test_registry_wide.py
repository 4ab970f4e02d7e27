"""What holds for every entry of the registry, at sizes and values that its own tests lack."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import CASES, for_kernels_or_slowly
from tests.conformance.test_gradients import assert_unused_entries_are_harmless
from tests.properties.strategies import examples, inputs_of, with_ties

pytestmark = pytest.mark.deep

# No other axis of an output has this size.
ROWS = 17
# These pool the batch on purpose, or draw noise by position.
POOLING = {
    "add_dirichlet_noise",
    "add_gaussian_noise",
    "add_ornstein_uhlenbeck_noise",
    "art",
    "awac_weights",
    "cispo_loss",
    "doubly_robust_value-plain",
    "doubly_robust_value-normalized",
    "episodic_memory_intrinsic_rewards",
    "grpo_loss-token",
    "importance_sampling_value-plain",
    "importance_sampling_value-normalized",
    "masked_mean-whole",
    "normalize_advantages",
    "percentile_scale",
    "reinforce_plus_plus_advantages",
    "squashed_gaussian_sample",
    "straight_through_sample",
    "td3_bc_actor_loss",
    "td3_target_action",
    "update_moments",
    "vmpo_compute_weights_and_temperature_loss",
    "vmpo_loss",
    "weighted_mean",
}


def batch_axes(case):
    tokens = {name: sample.shape.split() for name, sample in case.samples.items()}
    return {name: axes.index("B") for name, axes in tokens.items() if "B" in axes}


@for_kernels_or_slowly(CASES)
@examples(10)
@given(data=st.data(), ties=st.booleans())
def test_native_equals_graph_equals_oracle(case, data, ties):
    atoms = dict(K=9, P=19, N=19, M=19) if case.has_kernels else {}
    inputs = data.draw(inputs_of(case, T=7, B=19, A=9, **atoms))
    inputs = with_ties(case, inputs) if ties else inputs
    expected, gradients = case.expected(inputs), []
    for backend in case.backends():
        outputs, gradient = case.evaluate(case.tensors(inputs))
        assert_close(outputs, expected, note=backend)
        gradients.append(gradient)
    assert_same_gradients(gradients[0], gradients[-1])


@for_kernels_or_slowly(c for c in CASES if batch_axes(c) and c.name not in POOLING)
@examples(5)
@given(seed=st.integers(0, 2**32), rows=st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=5))
def test_batch_rows_are_independent(case, seed, rows):
    """Any choice of rows, in any order, gives the results that they have in the whole batch."""
    inputs = case.draw(seed, B=ROWS)
    chosen = inputs | {k: np.take(inputs[k], rows, axis) for k, axis in batch_axes(case).items()}
    for backend in case.backends():
        whole = map(np.asarray, leaves(case(case.tensors(inputs))))
        expected = [np.take(y, rows, y.shape.index(ROWS)) if ROWS in y.shape else y for y in whole]
        assert_close(leaves(case(case.tensors(chosen))), expected, 1e-12, backend)


@for_kernels_or_slowly(c for c in CASES if "unused_entries" not in c.skip)
@examples(3)
@given(data=st.data())
def test_nan_in_unused_entries_changes_neither_value_nor_gradient(case, data):
    assert_unused_entries_are_harmless(case, data.draw(inputs_of(case, T=3, B=3, A=3)))
