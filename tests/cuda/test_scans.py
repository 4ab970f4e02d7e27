"""The CUDA scans against the oracles. A tile is 2048 steps of 1 column, or 64 steps of 32."""

import numpy as np
import pytest

from tests.reference import returns

pytestmark = pytest.mark.deep

EMPTY = [(0, 3), (3, 0), (100, 0)]
# A thread to a column: steps round those read ahead, and columns round a block and the grid.
COLUMNS = [(1, 1), (3, 255), (4, 256), (5, 257), (16, 2), (2, 769)]
# One chunk: round a run, a tile and each width.
TILES = [(17, 1), (24, 2), (25, 3), (63, 32), (64, 31), (65, 33), (129, 16), (192, 17)]
LONG_TILES = [(2047, 1), (2048, 1), (2049, 1), (1025, 2), (513, 4), (257, 8), (129, 9)]
# Several chunks: the fewest, and more of them than a tile has runs.
CHUNKS = [(193, 17), (256, 33), (6145, 1), (1537, 3), (641, 17)]


def recurrence(x, a, initial, reverse=False):
    return returns.scan_discounted_sum(x, a, initial, reverse)


@pytest.mark.parametrize("shape", EMPTY + COLUMNS + TILES + LONG_TILES + CHUNKS, ids=str)
def test_recurrence(kernels, draw, shape):
    # With no ends and little decay, a wrong carry shows however far it came.
    inputs = draw.reals(*shape) / 16, draw.reals(*shape, low=0.999), draw.reals(shape[1])
    for reverse in (False, True):
        got = kernels("Recurrence", *inputs, flag=reverse)
        kernels.assert_close(got, recurrence(*inputs, reverse))


@pytest.mark.parametrize("shape", [(256 * 64 + 1, 17), (17, 32768)], ids=str)
def test_chunks_of_several_tiles_and_very_many_columns(kernels, draw, shape):
    """With a = ±1 the answer is a cumulative sum, and with whole x it is exact."""
    x, a = np.round(3 * draw.reals(*shape)), np.sign(draw.reals(*shape))
    initial, sign = np.arange(shape[1]) % 5.0, np.cumprod(a, 0)
    expected = sign * (initial + np.cumsum(sign * x, 0))
    np.testing.assert_array_equal(kernels("Recurrence", x, a, initial), expected)


@pytest.mark.parametrize("shape", [(16, 40), (130, 33), (700, 17), (9000, 1)], ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_reaches_the_end_of_its_episode_and_no_further(kernels, draw, shape, bad):
    x, a = draw.reals(*shape), draw.discounts(*shape, ends=5 / shape[0])
    x[draw.flags(*shape, chance=3 / shape[0])] = bad
    if np.isnan(bad):
        a[draw.flags(*shape, chance=2 / shape[0])] = bad
    initial = np.full(shape[1], bad)
    expected = recurrence(x, a, initial, True)
    assert 0.05 < np.isfinite(expected).mean() < 0.95
    kernels.assert_close(kernels("Recurrence", x, a, initial, flag=True), expected)


@pytest.mark.parametrize(
    ("a", "initial", "expected"),
    [(1e-30, np.nan, np.nan), (1e-30, -np.inf, -np.inf), (1e30, 0.0, 0.0)],
)
def test_a_product_out_of_range_changes_nothing(kernels, a, initial, expected):
    got = kernels("Recurrence", np.zeros((7000, 1)), np.full((7000, 1), a), [initial])
    np.testing.assert_array_equal(got, np.full((7000, 1), expected))


def test_a_product_may_leave_the_range_and_return(kernels):
    a = np.repeat([2.0**50, 2.0**-50], 4)[np.arange(4000) % 8, None]
    got = kernels("Recurrence", np.zeros(a.shape), a, [2.0**-100])
    np.testing.assert_array_equal(got, 2.0**-100 * np.cumprod(a, 0))


ESTIMATOR_SHAPES = [*EMPTY, (1, 1), (5, 257), (17, 1), (64, 5), (65, 33), (193, 17), (6145, 1)]


def lambdas(draw, shape):
    """A scalar with no time limits, then each other rank with them."""
    yield 0.75, None
    yield draw.reals(shape[1], low=0.5), draw.flags(*shape, chance=0.1)
    yield draw.reals(*shape, low=0.5), draw.flags(*shape, chance=0.1)


@pytest.mark.parametrize("shape", ESTIMATOR_SHAPES, ids=str)
def test_gae(kernels, draw, shape):
    rewards, values, next_values = draw.reals(3, *shape)
    pcontinues = draw.discounts(*shape, ends=0.1)
    next_values[pcontinues == 0] = np.nan
    for lambda_, truncated in lambdas(draw, shape):
        inputs = rewards, pcontinues, values, next_values, lambda_, truncated
        expected = returns.generalized_advantage_estimation(*inputs)
        kernels.assert_close(kernels("Gae", *inputs), expected)


@pytest.mark.parametrize("shape", ESTIMATOR_SHAPES, ids=str)
def test_vtrace(kernels, draw, shape):
    log_rhos, rewards, values = draw.reals(3, *shape)
    log_rhos[draw.flags(*shape, chance=0.02)] = -np.inf
    inputs = log_rhos, draw.discounts(*shape, ends=0.1), rewards, values, draw.reals(shape[1])
    all_clips = [(1.0, 1.5), (None, 0.5), (2.0, None)]
    for clips, (lambda_, truncated) in zip(all_clips, lambdas(draw, shape), strict=True):
        final = None if truncated is None else np.where(truncated, draw.reals(*shape), np.nan)
        expected = returns.vtrace_from_importance_weights(
            *inputs, *clips, lambda_, truncated, final
        )
        got = kernels("Vtrace", *inputs, lambda_, *clips, truncated, final)
        kernels.assert_close(got, expected)
