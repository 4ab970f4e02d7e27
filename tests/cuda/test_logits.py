"""The CUDA kernels on rows of logits, against the oracles and derivatives worked out by hand."""

import numpy as np
import pytest

from tests.reference import common, distributions

pytestmark = pytest.mark.deep

# A warp to a row: rows round a block and the emulator's grid, and actions round a warp.
WARPS = [(0, 3), (1, 1), (7, 31), (8, 32), (9, 33), (25, 2), (2, 1024)]
# A block to a row: more rows than the grid, and a row with more than one stretch of 64 a thread.
BLOCKS = [(4, 1025), (1, 64 * 256 + 3)]
each_shape = pytest.mark.parametrize("shape", WARPS + BLOCKS, ids=str)
each_team = pytest.mark.parametrize("count", [35, 1025])


def policy(draw, shape, *, masked):
    """Logits with some −inf, the same with NaN where an action is illegal, and the mask."""
    logits, legal = 4 * draw.reals(*shape) + 100, draw.flags(*shape, chance=0.7)
    logits = logits.astype(np.float32).astype(np.float64)
    logits[:, 1::5], legal[:, 0] = -np.inf, True
    if not masked:
        return logits, logits, None
    return np.where(legal, logits, -np.inf), np.where(legal, logits, np.nan), legal


def finite(x):
    return np.where(np.isfinite(x), x, 0)


@each_shape
@pytest.mark.parametrize("optional", [False, True])
def test_log_probs_entropies_and_their_gradient(kernels, draw, shape, optional):
    rows, count = shape
    logits, given, legal = policy(draw, shape, masked=optional)
    actions = np.argmax(logits + 8 * draw.reals(*shape), 1).astype(
        np.int64 if optional else np.int32
    )
    temperature = draw.reals(rows, low=0.5, high=2) if optional else np.ones(rows)
    used = (np.arange(rows) % 3 != 1) | (not optional)
    d_log_prob, d_entropy = draw.reals(2, rows)

    log_probs = common.log_softmax(logits / temperature[:, None])
    entropy = distributions.categorical_entropy(log_probs)
    probs, chosen = np.exp(log_probs), np.arange(count) == actions[:, None]
    slopes = d_log_prob[:, None] * (chosen - probs)
    slopes -= d_entropy[:, None] * probs * (finite(log_probs) + entropy[:, None])
    slopes *= (used / temperature)[:, None]
    # The slopes sum to 0, so the log-probabilities can stand for the logits over the temperature.
    d_temperature = -(slopes * finite(log_probs)).sum(1) * optional

    inputs = [given, None, actions, None, None]
    if optional:
        hidden = np.where(used[:, None], given, np.nan)
        inputs = [hidden, temperature, np.where(used, actions, -1), legal, used]
    got = kernels("LogProbEntropy", *inputs, flag=True)
    kernels.assert_close(got, [used * log_probs[chosen], used * entropy])
    got = kernels("LogProbEntropyGrad", d_log_prob, d_entropy, *inputs, flag=True)
    kernels.assert_close(got[0], slopes)
    kernels.assert_close(got[1], d_temperature)


def test_a_result_that_is_not_asked_for_is_zero_and_has_no_gradient(kernels):
    logits, ones, actions = np.log([[0.25, 0.75]]), np.ones(1), np.zeros(1, np.int32)
    only_log_prob, only_entropy = ([logits, None, a, None, None] for a in (actions, None))
    kernels.assert_close(kernels("LogProbEntropy", *only_log_prob), [[np.log(0.25)], [0]])
    got = kernels("LogProbEntropyGrad", ones, np.nan * ones, *only_log_prob)
    kernels.assert_close(got[0], [[0.75, -0.75]])
    entropy = np.log(4) - 0.75 * np.log(3)
    kernels.assert_close(kernels("LogProbEntropy", *only_entropy, flag=True), [[0], [entropy]])
    got = kernels("LogProbEntropyGrad", np.nan * ones, ones, *only_entropy, flag=True)
    kernels.assert_close(got[0], np.log(3) * np.array([[3, -3]]) / 16)


@each_team
def test_a_bad_value_gives_nan_in_its_row(kernels, draw, count):
    logits, legal = draw.reals(8, count), np.ones((8, count), bool)
    actions, ones = np.array([-1, count, 2**32, 3, 0, 0, 0, 0]), np.ones(8)
    legal[3, 3] = legal[4] = False
    logits[5, -1], logits[6, -1] = np.nan, np.inf
    inputs = logits, ones, actions, legal, None
    log_probs, entropies = kernels("LogProbEntropy", *inputs, flag=True)
    assert list(np.isnan(log_probs)) == [True] * 7 + [False]
    assert list(np.isnan(entropies)) == [False] * 4 + [True] * 3 + [False]
    d_logits, d_temperature = kernels("LogProbEntropyGrad", ones, ones, *inputs, flag=True)
    assert list(np.isnan(d_logits).sum(1)) == [count] * 7 + [0]
    assert list(np.isnan(d_temperature)) == [True] * 7 + [False]
    for pair in [(logits, np.zeros_like(logits)), (np.zeros_like(logits), logits)]:
        assert list(np.isnan(kernels("Kl", *pair, legal))) == list(np.isnan(entropies))
        for op in ("KlFirstGrad", "KlSecondGrad"):
            spoilt = np.isnan(kernels(op, ones, *pair, legal)).sum(1)
            assert list(spoilt > 0) == [False] * 5 + [True] * 2 + [False]
            assert spoilt[5] == count


@each_shape
@pytest.mark.parametrize("masked", [False, True])
def test_the_divergence_and_its_gradients(kernels, draw, shape, masked):
    p, given, legal = policy(draw, shape, masked=masked)
    q, upstream = 4 * draw.reals(*shape), draw.reals(shape[0])
    q[:, 1::10] = -np.inf  # Some of the actions that p never takes.
    inputs = given, q if legal is None else np.where(legal, q, np.nan), legal
    log_p, log_q = (common.log_softmax(distributions.legal_only(z, legal)) for z in (p, q))
    with np.errstate(invalid="ignore"):  # −inf less −inf, which has no weight.
        divergence = distributions.categorical_kl_divergence(log_p, log_q)
    kernels.assert_close(kernels("Kl", *inputs), divergence)
    by_p = np.exp(log_p) * (finite(log_p) - finite(log_q) - divergence[:, None])
    kernels.assert_close(kernels("KlFirstGrad", upstream, *inputs), upstream[:, None] * by_p)
    by_q = np.exp(log_q) - np.exp(log_p)
    kernels.assert_close(kernels("KlSecondGrad", upstream, *inputs), upstream[:, None] * by_q)


def test_the_divergence_is_infinite_where_only_q_rules_an_action_out(kernels):
    assert kernels("Kl", [[0.0, 0.0]], [[0.0, -np.inf]], None) == [np.inf]


@each_shape
def test_the_cross_entropy_and_its_gradient(kernels, draw, shape):
    logits, upstream = policy(draw, shape, masked=False)[0], draw.reals(shape[0])
    labels = np.where(logits > -np.inf, draw.reals(*shape, low=0, high=3 / shape[1]), 0)
    expected = distributions.categorical_cross_entropy(labels, logits)
    kernels.assert_close(kernels("CrossEntropy", logits, labels), expected)
    slopes = labels.sum(1, keepdims=True) * common.softmax(logits) - labels
    got = kernels("CrossEntropyGrad", upstream, logits, labels)
    kernels.assert_close(got, upstream[:, None] * slopes)


def test_rows_of_no_actions_give_zero(kernels):
    none = np.zeros((2, 0))
    kernels.assert_close(kernels("LogProbEntropy", none, *[None] * 4, flag=True), np.zeros((2, 2)))
    kernels.assert_close(kernels("Kl", none, none, None), [0, 0])
    kernels.assert_close(kernels("CrossEntropy", none, none), [0, 0])


def test_a_long_row_keeps_its_small_terms(kernels):
    """All the small terms fall to the thread that holds the large one."""
    logits = np.full((1, 256 * 2048), -np.inf)
    logits[0, ::256], logits[0, 0] = -17, 0
    log_prob = kernels("LogProbEntropy", logits, None, np.zeros(1, np.int32), None, None)[0]
    np.testing.assert_allclose(log_prob, -np.log1p(2047 * np.exp(-17)), rtol=0.05)
