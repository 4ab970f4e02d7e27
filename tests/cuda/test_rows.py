"""The CUDA kernels on categorical distributions, against the oracles."""

import numpy as np
import pytest

from tests.reference import common, distributional

pytestmark = pytest.mark.deep

# Rows round a block of 8 warps and the emulator's grid of 3 blocks; atoms and bins round a warp.
SIZES = [(0, 3, 3), (1, 1, 1), (7, 31, 33), (8, 32, 32), (9, 33, 31), (25, 5, 2), (3, 65, 64)]
# Bins round the most that shared memory holds, in float64 and in float32.
LONG = [(8, 3, 512), (2, 3, 513), (8, 2, 1024), (2, 34, 1025)]
BAD_SUPPORTS = [[0, 0.0], [1, 0.0], [np.nan], [0, np.inf], [*range(40), 38.5]]


def projection_inputs(draw, rows, count, bins, even):
    """Atoms in any order, some beyond the support, some on its points, and many in one bin."""
    support, atoms = draw.support(bins, even=even), 1.2 * draw.reals(rows, count)
    atoms = atoms.astype(np.float32).astype(np.float64)
    atoms[1::3] = np.resize(support, count)
    atoms[2::3, 1:] = 0.125
    return atoms, draw.reals(rows, count, low=0, high=2 / max(count, 1)), support


def projection_gradients(upstream, atoms, probs, support):
    """The projection interpolates `upstream` at each atom, so these are its slope and its value."""
    d_atoms, d_probs = np.zeros(atoms.shape), np.zeros(atoms.shape)
    for b, j in np.ndindex(atoms.shape):
        d_probs[b, j] = np.interp(atoms[b, j], support, upstream[b])
        if len(support) > 1 and support[0] <= atoms[b, j] <= support[-1]:
            k = min(np.searchsorted(support, atoms[b, j], "right"), len(support) - 1)
            rise, run = upstream[b, k] - upstream[b, k - 1], support[k] - support[k - 1]
            d_atoms[b, j] = probs[b, j] * rise / run
    return d_atoms, d_probs


@pytest.mark.parametrize("sizes", [*SIZES, (2, 0, 3), *LONG], ids=str)
@pytest.mark.parametrize("even", [True, False])
def test_the_projection_and_its_gradient(kernels, draw, sizes, even):
    inputs = projection_inputs(draw, *sizes, even)
    kernels.assert_close(kernels("Project", *inputs), distributional.l2_project(*inputs))
    upstream = draw.reals(sizes[0], sizes[2])
    got = kernels("ProjectGrad", upstream, *inputs)
    kernels.assert_close(got, projection_gradients(upstream, *inputs))


def test_only_a_nan_atom_with_mass_spoils_its_row(kernels, draw):
    atoms, probs, support = inputs = projection_inputs(draw, 5, 40, 35, True)
    atoms[0, 39] = atoms[1, 3] = probs[2, 7] = np.nan
    probs[1, 3], atoms[3, :2] = 0, [np.inf, -np.inf]
    got = kernels("Project", *inputs)
    kernels.assert_close(got, distributional.l2_project(*inputs))
    assert list(np.isnan(got).sum(1)) == [35, 0, 1 + (atoms[2, 7] not in support), 0, 0]
    d_atoms, d_probs = kernels("ProjectGrad", draw.reals(5, 35), *inputs)
    assert list(np.isnan(d_atoms).sum(1)) == [40, 0, 1, 0, 0]
    assert list(np.isnan(d_probs).sum(1)) == [40, 0, 0, 0, 0]


@pytest.mark.parametrize("support", [*BAD_SUPPORTS, np.zeros(0)], ids=lambda s: str(s[-2:]))
def test_a_bad_support_gives_nan_throughout(kernels, draw, support):
    atoms, probs = draw.reals(2, 2, 3)
    step = [0.5, 0.5], [0.0, 0.9], atoms[0], draw.reals(2, 2, 3), None, None
    results = [
        kernels("Project", atoms, probs, support),
        *kernels("ProjectGrad", draw.reals(2, len(support)), atoms, probs, support),
        kernels("CategoricalTarget", support, *step),
    ]
    assert all(np.isnan(result).all() for result in results)


def categorical_target(support, rewards, pcontinues, atoms, logits, selector, legal):
    rows, bins = len(rewards), len(support)
    inputs = dict(atoms_tm1=support, r_t=rewards, pcont_t=pcontinues, atoms_t=atoms)
    inputs |= dict(logits_q_tm1=np.zeros((rows, 1, bins)), a_tm1=np.zeros(rows, int))
    inputs |= dict(logits_q_t=logits, legal_actions_mask_t=legal)
    if selector is None:
        return distributional.categorical_dist_qlearning(**inputs)[1][0]
    return distributional.categorical_dist_double_qlearning(q_t_selector=selector, **inputs)[1][0]


# Actions and atoms also round the 4 groups of 8 lanes that take the means.
@pytest.mark.parametrize(
    ("actions", "sizes"),
    [*zip([2, 1, 3, 4, 5, 33, 32], SIZES, strict=True), (2, (2, 8, 5)), (65, (2, 9, 1025))],
    ids=str,
)
def test_the_categorical_target(kernels, draw, actions, sizes):
    rows, count, bins = sizes
    support, atoms = draw.support(bins, even=True), draw.support(count, even=False)
    # Few enough digits for r + γ·z to be nearly exact, since narrow bins magnify its rounding.
    atoms = np.round(atoms * 2**14) / 2**14
    rewards, pcontinues = np.round(draw.reals(rows) * 64) / 128, np.arange(1, rows + 1) % 4 / 4
    logits, ties = 4 * draw.reals(rows, actions, count), np.round(draw.reals(rows, actions))
    legal = draw.flags(rows, actions, chance=0.5)
    legal[:, -1] = True
    logits[pcontinues == 0] = np.nan
    hidden = np.where(legal[..., None], logits, np.nan)
    for rest in [
        (logits, None, None),
        (logits, ties, None),
        (hidden, None, legal),
        (hidden, np.where(legal, ties, np.nan), legal),
    ]:
        inputs = support, rewards, pcontinues, atoms, *rest
        kernels.assert_close(kernels("CategoricalTarget", *inputs), categorical_target(*inputs))


@pytest.mark.parametrize("with_selector", [False, True])
def test_a_row_with_no_greedy_distribution_is_nan(kernels, draw, with_selector):
    support, logits, legal = np.array([-1, 0, 1.0]), draw.reals(7, 37, 3), np.ones((7, 37), bool)
    selector, rewards, pcontinues = np.full((7, 37), -np.inf), np.zeros(7), np.ones(7)
    legal[[0, 6]], pcontinues[6] = False, 0
    logits[1, 35, 1] = selector[1, 35] = rewards[2] = pcontinues[3] = np.nan
    logits[4] = -np.inf
    inputs = support, rewards, pcontinues, support, logits, selector if with_selector else None
    got = kernels("CategoricalTarget", *inputs, legal)
    assert np.isnan(got[:5]).all()
    probs = common.softmax(logits[5])
    best = 0 if with_selector else np.argmax(probs @ support)
    kernels.assert_close(got[5:], [probs[best], [0, 1, 0]])


def test_equal_means_choose_the_first_action(kernels):
    logits = np.where(np.arange(7)[:, None] == 2, [-np.inf, 0, -np.inf], [0, -np.inf, 0])
    logits[:2] = [0, -np.inf, -np.inf]
    support = [-1, 0, 1.0]
    got = kernels("CategoricalTarget", support, [0.0], [1.0], support, logits[None], None, None)
    kernels.assert_close(got, [[0, 1, 0]])


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_the_cross_entropy_and_its_gradient(kernels, draw, sizes, index):
    rows, count, bins = sizes
    actions, upstream = draw.actions(rows, count, index), draw.reals(rows)
    chosen, labels = 8 * draw.reals(rows, bins), draw.reals(rows, bins, low=0, high=3 / bins)
    chosen[:, 1::5], labels[:, 1::5] = -np.inf, 0
    logits, d_logits = np.full(sizes, np.nan), np.zeros(sizes)
    loss = np.zeros(rows)
    for b, action in enumerate(actions):
        logits[b, action] = chosen[b]
        loss[b] = -common.mean_under(labels[b], common.log_softmax(chosen[b]))
        slope = labels[b].sum() * common.softmax(chosen[b]) - labels[b]
        d_logits[b, action] = upstream[b] * slope
    inputs = logits, labels, actions
    kernels.assert_close(kernels("ActionCrossEntropy", *inputs), loss)
    kernels.assert_close(kernels("ActionCrossEntropyGrad", upstream, *inputs), d_logits)


def test_an_action_out_of_range_gives_nan_in_its_row(kernels, draw):
    inputs = draw.reals(4, 3, 35), draw.reals(4, 35), np.array([-1, 2, 3, 2**32], np.int64)
    assert list(np.isnan(kernels("ActionCrossEntropy", *inputs))) == [True, False, True, True]
    d_logits = kernels("ActionCrossEntropyGrad", np.ones(4), *inputs)
    assert list(np.isnan(d_logits).sum((1, 2))) == [105, 0, 105, 105]
