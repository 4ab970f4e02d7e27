"""Comparisons of whole sets of outputs and gradients."""

import numpy as np


def _as_floats(x):
    # NumPy cannot read a scalar bfloat16 tensor directly.
    return np.asarray(x.numpy() if hasattr(x, "numpy") else x).astype(float)


def assert_close(actual, expected, tolerance=1e-9, note=""):
    """Compares lists of outputs, with a tolerance relative to each output's largest entry."""
    assert len(actual) == len(expected)
    for i, (x, y) in enumerate(zip(actual, expected, strict=True)):
        x, y = _as_floats(x), _as_floats(y)
        assert x.shape == y.shape, f"{note} output {i}"
        scale = np.abs(y[np.isfinite(y)]).max(initial=1)
        np.testing.assert_allclose(x, y, 0, tolerance * scale, err_msg=f"{note} output {i}")


def assert_same_gradients(actual, expected, tolerance=1e-9, note=""):
    """Compares dicts of gradients, where a missing one is 0."""
    for name in actual.keys() | expected.keys():
        x, y = (g.get(name, np.zeros((actual | expected)[name].shape)) for g in (actual, expected))
        assert_close([x], [y], tolerance, f"{note} gradient by {name}:")
