"""Gathers the entries in `cases/`, and runs a test on each."""

import importlib
import pkgutil

import pytest

import rlops
from tests.conformance import cases

_MODULES = [
    importlib.import_module(f"{cases.__name__}.{module.name}")
    for module in pkgutil.iter_modules(cases.__path__)
]
CASES = [case for module in _MODULES for case in module.CASES]
EXEMPT = {k: v for module in _MODULES for k, v in getattr(module, "EXEMPT", {}).items()}
PUBLIC = {name: getattr(rlops, name) for name in rlops.__all__}
CHECKS = set()
BY_NAME = {case.name: case for case in CASES}
# A few entries that between them run every native op.
KERNEL_COVER = [
    BY_NAME[name]
    for name in (
        "backward_q_sweep",
        "categorical_dist_qlearning",
        "categorical_cross_entropy",
        "categorical_kl_divergence-plain",
        "double_qlearning",
        "generalized_advantage_estimation",
        "grpo_loss",
        "gumbel_muzero_policy",
        "hl_gauss",
        "l2_project",
        "lambda_returns",
        "masked_mean-whole",
        "muzero_policy",
        "n_step_returns-held",
        "normalize_advantages",
        "ppo_policy_loss",
        "quantile_regression_loss",
        "retrace_core",
        "sarsa",
        "squashed_gaussian_log_prob",
        "squashed_gaussian_sample",
        "td_learning",
        "vtrace_from_logits",
    )
]


def for_each_case(test):
    check = test.__name__.removeprefix("test_")
    CHECKS.add(check)
    chosen = [case for case in CASES if check not in case.skip]
    return pytest.mark.parametrize("case", chosen, ids=[case.name for case in chosen])(test)


def for_kernels_or_slowly(cases):
    """Runs a costly test on `KERNEL_COVER`, and in `make test-deep` on the rest of `cases`."""
    marks = {True: (), False: pytest.mark.slow}
    params = [pytest.param(c, id=c.name, marks=marks[c in KERNEL_COVER]) for c in cases]
    return pytest.mark.parametrize("case", params)
