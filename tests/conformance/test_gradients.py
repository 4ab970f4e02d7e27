"""Gradients equal finite differences of the oracle, with its targets held fixed."""

import numpy as np
import pytest
import tensorflow as tf

from tests.conformance.case import leaves
from tests.conformance.comparing import assert_close, assert_same_gradients
from tests.conformance.registry import for_each_case
from tests.reference.common import holding

STEP = 1e-6
# Every result depends on every row, so these take a mask of their own.
OF_THE_BATCH = [
    "group_relative_advantages",
    "normalize_advantages",
    "weighted_mean",
    "vmpo_compute_weights_and_temperature_loss",
]
NO_PADDING = {
    # The caller's distribution or critic reads these, outside rlops.
    "dpg": ("a_max", "weights"),
    "policy_entropy_loss": ("scale",),
    "policy_gradient": ("loc", "scale", "actions"),
    "sampled_policy_distillation_loss": ("mean", "stddev", "actions"),
    "sequence_a2c_loss": ("loc", "scale", "actions"),
    # The gradient through a return is a scan, whose coefficients must be numbers.
    "general_off_policy_returns_from_q_and_v": ("pcont_t", "c_t"),
    "generalized_advantage_estimation": ("pcontinues", "lambda_"),
    "generalized_lambda_returns": ("pcontinues", "lambda_"),
    "lambda_returns": ("pcontinues", "lambda_"),
    "leaky_vtrace": ("pcont_t", "lambda_", "rho_tm1"),
    "n_step_returns": ("pcontinues", "lambda_"),
    "retrace_core-differentiable": ("pcont_t", "target_policy_t", "behaviour_policy_t"),
    "scan_discounted_sum": ("decay",),
}


@for_each_case
def test_gradients(case):
    inputs, rng = case.draw(), np.random.default_rng(0)
    with holding() as recorded:
        case.expected(inputs)

    def objective(name, shift):
        with holding(recorded):
            return float(case.objective(case.expected(inputs | {name: inputs[name] + shift})))

    results = {backend: case.evaluate(case.tensors(inputs))[1] for backend in case.backends()}
    for name in case.floats * 2:
        direction = rng.normal(size=inputs[name].shape)
        slope = (objective(name, STEP * direction) - objective(name, -STEP * direction)) / (
            2 * STEP
        )
        for backend, gradients in results.items():
            gradient = np.asarray(gradients.get(name, 0.0))
            if slope == 0:
                assert np.abs(gradient).max() < 1e-9, f"{backend}: gradient into the target {name}"
            assert np.sum(gradient * direction) == pytest.approx(slope, 1e-5, 1e-6), (backend, name)


def unused_entries(case, inputs):
    """Puts NaN in every entry that the oracle does not read."""
    clean, spoilt = case.expected(inputs), {k: np.array(v) for k, v in inputs.items()}
    # One discount for all steps is an option, which is checked even where no step uses it.
    for name in [k for k in case.floats if k != "discount" or np.ndim(inputs[k])]:
        for i in np.ndindex(inputs[name].shape if case.samples[name].kind != "support" else (0,)):
            spoilt[name][i] = np.nan
            if not all(map(np.array_equal, case.expected(spoilt), clean)):
                spoilt[name][i] = inputs[name][i]
    return spoilt


@pytest.mark.deep
@for_each_case
def test_unused_entries(case):
    assert_unused_entries_are_harmless(case, case.draw())


def assert_unused_entries_are_harmless(case, inputs):
    """NaN and infinities in what is not used reach neither values nor gradients."""
    spoilt = unused_entries(case, inputs)
    for backend in case.backends():
        outputs, gradients = case.evaluate(case.tensors(inputs))
        for junk in (np.nan, np.inf, -np.inf):
            given = {
                k: np.where(np.isnan(v), junk, v) if k in case.floats else v
                for k, v in spoilt.items()
            }
            if not all(map(np.array_equal, case.expected(given), case.expected(inputs))):
                continue  # The oracle ignores NaN here but not this infinity.
            new_outputs, new_gradients = case.evaluate(case.tensors(given))
            assert_close(new_outputs, outputs, note=f"{backend} {junk}")
            for name, gradient in gradients.items():
                new = np.asarray(new_gradients[name])
                assert np.isfinite(new).all(), (backend, junk, name)
                # The derivative by a weight of 0 is the value that it switches off, if finite.
                gate = inputs[name] == 0
                assert_close([new[~gate]], [np.asarray(gradient)[~gate]], note=f"{junk} {name}")


@pytest.mark.deep
@for_each_case
def test_used_nan(case):
    """NaN in an entry that is used shows wherever the oracle has it, and nowhere else."""
    inputs = case.draw()
    for name in case.floats:
        given = inputs | {name: np.array(inputs[name])}
        given[name].flat[given[name].size // 2] = np.nan
        for backend in case.backends():
            try:
                outputs = leaves(case(case.tensors(given)))
            except tf.errors.InvalidArgumentError as error:
                assert f"{name} must" in error.message
                continue
            assert_close(outputs, case.expected(given), note=f"{backend}, NaN in {name}:")


@pytest.mark.deep
@for_each_case
def test_masked_afterwards(case):
    """With an upstream gradient of 0 on all that a NaN or an infinity spoils, none of it leaks."""
    inputs = case.draw()

    def gradients(given, weigh):
        tensors = case.tensors(given)
        sources = {name: tensors[name] for name in case.floats}
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = list(map(tf.convert_to_tensor, leaves(case(tensors))))
            kept = weigh(outputs)
            masked = [tf.where(k, y, tf.zeros_like(y)) for k, y in zip(kept, outputs, strict=True)]
            objective = case.objective(masked)
        found = tape.gradient(objective, sources)
        return kept, {k: tf.convert_to_tensor(g) for k, g in found.items() if g is not None}

    for backend in case.backends():
        clean = leaves(case(case.tensors(inputs)))

        def unspoilt(outputs, clean=clean):
            return [np.asarray(y) == np.asarray(x) for x, y in zip(clean, outputs, strict=True)]

        for name, junk in padding_of(case):
            given = inputs | {name: np.array(inputs[name])}
            given[name].flat[given[name].size // 2] = junk
            try:
                kept, spoilt = gradients(given, unspoilt)
            except tf.errors.InvalidArgumentError:
                continue  # Refused outright, as test_used_nan shows.
            if not spoilt:
                break
            expected = gradients(inputs, lambda _, kept=kept: kept)[1]
            # The derivative by a weight of 0 is the value that it switches off, if finite.
            spoilt, expected = (
                {k: np.where(inputs[k] == 0, 0, g) for k, g in found.items()}
                for found in (spoilt, expected)
            )
            assert_same_gradients(spoilt, expected, note=f"{backend}, {junk} in {name}:")


def padding_of(case):
    """Each argument that has rows, with NaN; and the network's output with an infinity too."""
    function = case.function.__name__
    names = [k for k in case.floats if "B" in case.samples[k].shape.split()]
    names = [
        k
        for k in names
        if function not in OF_THE_BATCH
        and k not in NO_PADDING.get(case.name, NO_PADDING.get(function, ()))
    ]
    return [(name, np.nan) for name in names] + [(name, np.inf) for name in names[:1]]


@pytest.mark.deep
@for_each_case
def test_higher_derivatives(case):
    """The backends agree in second derivatives, which also differentiates by the upstream."""
    tensors = case.tensors(case.draw())
    sources = {name: tensors[name] for name in case.floats}
    results = []
    for _ in case.backends():
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch(sources)
                objective = tf.square(case.objective(leaves(case(tensors))))
            first = inner.gradient(objective, sources, unconnected_gradients="zero")
            again = case.objective([first[name] for name in case.floats])
        second = outer.gradient(again, sources, unconnected_gradients="zero")
        results.append({k: tf.convert_to_tensor(g) for k, g in second.items()})
        assert all(np.isfinite(g).all() for g in results[-1].values())
    assert_same_gradients(results[0], results[-1], 1e-8)


@pytest.mark.deep
@for_each_case
def test_nan_gradients(case):
    """No clip or maximum turns the NaN in an argument into a gradient of 0."""
    inputs = case.draw()
    for backend in case.backends():
        clean = case.evaluate(case.tensors(inputs))[1]
        for name in case.floats if clean else ():
            try:
                moved, spoilt = (
                    case.evaluate(case.tensors(inputs | {name: value}))[1]
                    for value in (case.draw(1)[name], inputs[name] * np.nan)
                )
            except tf.errors.InvalidArgumentError:
                continue  # Refused outright, as test_used_nan shows.
            for source, gradient in clean.items():
                if case.samples[source].kind == "support" or not inputs[source].ndim:
                    continue  # NaN lies between no two atoms, and at no limit.
                # The derivative by a weight of 0 does not read the NaN that it switches off.
                depends = ~np.isclose(moved[source], gradient) & (inputs[source] != 0)
                hidden = depends & (np.asarray(spoilt[source]) == 0)
                assert not hidden.any(), f"{backend}: NaN in {name}, gradient by {source}"
