"""Return distributions of categorical and quantile critics."""

import numpy as np
import pytest

from rlops import agents, inspection

PROBS = np.array([[[0.5, 0.25, 0.25], [0.0, 0.0, 1.0]]])


def test_a_shared_support_gets_one_bar_an_atom():
    found = inspection.return_distributions(lambda s: ([-4, 0, 2], PROBS), [0.0])
    assert found.means.tolist() == [-1.5, 2]
    bars = found.figure.axes[0].patches[0].get_data()
    assert (bars.values.tolist(), bars.edges.tolist()) == ([0.5, 0.25, 0.25], [-6, -2, 1, 3])
    assert found.table["probability"].tolist() == PROBS.ravel().tolist()


def test_crossed_quantiles_are_sorted():
    policy = agents.QuantileQPolicy(lambda s: s[..., None] * [3.0, 1.0, 2.0, 6.0])
    found = inspection.return_distributions(policy, [1, -1])
    assert found.values.tolist() == [[1, 2, 3, 6], [-6, -3, -2, -1]]
    assert found.means.tolist() == [3, -3]
    assert found.figure.axes[1].lines[0].get_ydata().tolist() == [0, 0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (PROBS, r"must give \(values, probs\)"),
        (([0, 1], PROBS), r"got \[\[2\], \[1, 2, 3\]\]"),
        (([0, 1, 2], PROBS + 1), "Apply a softmax"),
        (([0, 1, np.nan], PROBS), "NaN or infinity"),
    ],
)
def test_errors(output, message):
    with pytest.raises(ValueError, match=message):
        inspection.return_distributions(lambda s: output, [0.0])
