import numpy as np
import pytest
import tensorflow as tf

from rlops._core.primitives.search import count_below


@pytest.mark.parametrize("length", [1, 15, 16, 51, 64, 255])
def test_the_search_under_xla_counts_like_numpy(length):
    table = np.arange(length) // 2 * 1.0
    x = np.concatenate([table, table + 0.5, [-np.inf, np.inf]])[None]

    @tf.function(jit_compile=True)
    def counts(table, x):
        return count_below(table, x, or_equal=False), count_below(table[None], x, or_equal=True)

    for result, side in zip(counts(table, x), ("left", "right"), strict=True):
        np.testing.assert_array_equal(result, np.searchsorted(table, x, side))
