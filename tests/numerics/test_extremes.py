"""float32 at logits of ±10⁴ and log-ratios of ±100, against the float64 oracles."""

import numpy as np
import pytest
import tensorflow as tf

from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import CASES
from tests.conformance.test_values import as_seen

BOUND = 1e-5
LARGEST = float(np.finfo("f").max)

LOGITS = {
    "spread": lambda x: 1e4 * np.clip(x, -1, 1),
    "high": lambda x: x + 1e4,
    "low": lambda x: x - 1e4,
}
# The argument that sets each ratio.
RATIOS = {
    "grpo_loss": "old_log_probs",
    "ppo_policy_loss": "old_log_probs",
    "retrace_from_action_log_probs": "behaviour_action_log_probs",
    "retrace_from_importance_weights": "log_rhos",
    "vtrace_from_importance_weights": "log_rhos",
    "vtrace_from_logits": "behaviour_policy_logits",
}


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


def logits_of(case):
    return [name for name in case.floats if "logits" in name]


def overflowed(x):
    return np.where(np.abs(x) > LARGEST, np.copysign(np.inf, x), x)


def check(case, inputs):
    """Outputs equal the oracle's, and are infinite only where those pass float32's range."""
    tensors = case.tensors(inputs, tf.float32)
    inputs = as_seen(case, tensors)
    expected = case.expected(inputs)
    assert not any(np.isnan(y).any() for y in expected)
    for backend in case.backends():
        outputs, gradients = case.evaluate(tensors)
        assert_close(outputs, [overflowed(y) for y in expected], BOUND, backend)
        exact = case.evaluate(case.tensors(inputs))[1]
        if all(np.abs(g).max() < LARGEST for g in exact.values()):
            assert all(np.isfinite(g).all() for g in gradients.values())
            assert_same_gradients(gradients, exact, BOUND, backend)


@pytest.mark.deep
@pytest.mark.parametrize("change", LOGITS)
@each(filter(logits_of, CASES))
def test_huge_logits(case, change):
    inputs = case.draw()
    check(case, inputs | {name: LOGITS[change](inputs[name]) for name in logits_of(case)})


@pytest.mark.deep
@pytest.mark.parametrize("signs", [[100], [-100], [100, -100, 0, 0]], ids=str)
@each(case for case in CASES if case.function.__name__ in RATIOS)
def test_huge_log_ratios(case, signs):
    inputs, name = case.draw(), RATIOS[case.function.__name__]
    if "clip_rho_threshold" in case.options:
        case = case.varied(clip_rho_threshold=1.5)
    check(case, inputs | {name: inputs[name] + np.resize(signs, inputs[name].shape)})
