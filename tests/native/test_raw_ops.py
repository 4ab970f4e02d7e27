"""A raw op that is called with anything at all gives a result or an error, and never crashes."""

import numpy as np
import pytest
import tensorflow as tf

import rlops
from rlops._core.native.backend import native
from tests.backends import needs_native

pytestmark = needs_native

SIZES = dict(T=3, U=4, B=2, A=5, K=6, P=7, N=8, M=9)  # U is T + 1.
# "i" marks indices, "b" flags, "s" a support, "n" int32 numbers, which are 1 unless "2" follows,
# and "?" an optional input.
OPS = {
    "RlopsRecurrence": "TB TB B",
    "RlopsGae": "TB TB TB TB TB TB?b",
    "RlopsVtrace": "TB TB TB TB B TB ? ? TB?b TB?",
    "RlopsRetraceTarget": "TB TB TB TBA TB TBA TBi TB?b",
    "RlopsBackwardSweep": "UBA TBi TB TB TB?b TB?",
    "RlopsGreedyTarget": "B B BA BA? BA?b",
    "RlopsActionTdLoss": "BA B Bi ?",
    "RlopsActionTdLossGrad": "B B BA B Bi ?",
    "RlopsProject": "BP BP Ks",
    "RlopsProjectGrad": "BK BP BP Ks",
    "RlopsCategoricalTarget": "Ks B B P BAP BA? BA?b",
    "RlopsActionCrossEntropy": "BAK BK Bi",
    "RlopsActionCrossEntropyGrad": "B BAK BK Bi",
    "RlopsQuantileLoss": "BN BN BM -",
    "RlopsQuantileLossGrad": "B BN BN BM - BN",
    "RlopsLogProbEntropy": "BA B? Bi? BA?b B?b",
    "RlopsLogProbEntropyGrad": "B B BA B? Bi? BA?b B?b",
    "RlopsKl": "BA BA BA?b",
    "RlopsKlFirstGrad": "B BA BA BA?b",
    "RlopsKlSecondGrad": "B BA BA BA?b",
    "RlopsCrossEntropy": "BA BA",
    "RlopsCrossEntropyGrad": "B BA BA",
    "RlopsSurrogate": "B B B - ? B?b B? ? ?",
    "RlopsSurrogateGrad": "B B B B - ? B?b B? ? ?",
    "RlopsSequenceSurrogate": "TB TB TB - ? TB?b TB? ? ?",
    "RlopsSequenceSurrogateGrad": "B TB TB TB - ? TB?b TB? ? ?",
    "RlopsRatioStatistics": "B B - ? B?b B?",
    "RlopsMaskedMean": "B Bb",
    "RlopsMaskedMeanGrad": "- B Bb",
    "RlopsStandardize": "BN ? BN?b",
    "RlopsStandardizeGrad": "BN BN ? BN?b",
    "RlopsSquashedSample": "BM BM BM M",
    "RlopsSquashedSampleGrad": "BM B BM BM BM BM M",
    "RlopsSquashedLogProb": "BM BM BM M",
    "RlopsSquashedLogProbGrad": "B BM BM BM M",
    "RlopsHlGauss": "B Ks -",
    "RlopsPuctLeaf": "NB NB NB NBn NBA NBAn n - -",
    "RlopsGumbelLeaf": "NB NB NB NBn NBA NBAn n NB BA Bn",
    "RlopsExpandAndBackUp": "NB NB NB NBn NBA NBAn NBn NB n2 Bn Bn B B BA B",
    "RlopsTdLoss": "B B ? B? B?",
    "RlopsTdLossGrad": "B B B B B ? B? B?",
    "RlopsActionTarget": "B B BA Bi",
    "RlopsLambdaReturn": "TB TB TB TB TB?b ?",
}
FLAGS = {
    "RlopsRecurrence": "reverse",
    "RlopsLogProbEntropy": "with_entropy",
    "RlopsStandardize": "ignore_rounding",
}
# The inputs that the kernel itself checks to be discounts.
FRACTIONS = {
    "RlopsGae": (1,),
    "RlopsVtrace": (1,),
    "RlopsRetraceTarget": (2,),
    "RlopsGreedyTarget": (1,),
    "RlopsCategoricalTarget": (2,),
}
# The same, where padding may hold an infinity.
PADDED = {"RlopsTdLoss": 3, "RlopsActionTarget": 1, "RlopsLambdaReturn": 1}
each_op = pytest.mark.parametrize("op", OPS)


def inputs_of(op, **sizes):
    def make(token):
        shape = [(SIZES | sizes)[c] for c in token if c.isupper()]
        if "s" in token:
            return tf.range(float(shape[0]))
        if "n" in token:
            return tf.fill(shape, 1 + ("2" in token))
        dtype = tf.int64 if "i" in token else tf.bool if "b" in token else tf.float32
        return (tf.zeros if "i" in token else tf.ones)(shape, dtype)

    return [make(token) for token in OPS[op].split()]


def call(op, inputs):
    packed = [[x] if "?" in token else x for token, x in zip(OPS[op].split(), inputs, strict=True)]
    flag = FLAGS.get(op.removesuffix("Grad"))
    return tf.nest.flatten(native(op)(*packed, **({flag: True} if flag else {})))


def replaced(inputs, i, value):
    return [*inputs[:i], value, *inputs[i + 1 :]]


def test_every_op_is_listed():
    wrappers = {
        name for name in vars(rlops._core.native.loader.CPU.ops) if name.startswith("Rlops")
    }
    assert wrappers == OPS.keys()


@each_op
def test_shape_functions_give_the_real_shapes(op):
    inputs = inputs_of(op)
    shapes = [y.shape for y in call(op, inputs)]
    traced = tf.function(lambda *x: call(op, x), autograph=False).get_concrete_function
    assert [y.shape for y in traced(*inputs).outputs] == shapes
    vague = traced(*(tf.TensorSpec(None, x.dtype) for x in inputs)).outputs
    assert all(y.shape.is_compatible_with(s) for y, s in zip(vague, shapes, strict=True))


@each_op
def test_wrong_ranks_and_sizes_are_refused(op):
    inputs, tokens = inputs_of(op), OPS[op].split()
    for i, x in enumerate(inputs):
        # No other input of that op has the leading axes, so any are right.
        shapes = [[1] * 40] if (op, i) == ("RlopsHlGauss", 0) else [[*x.shape, 1], [1] * 40]
        for axis, letter in enumerate(c for c in tokens[i] if c.isupper()):
            if sum(letter in token for token in tokens) > 1 or letter == "U":
                shapes += [replaced(list(x.shape), axis, size) for size in (0, 1, 11)]
        for shape in shapes:
            with pytest.raises(tf.errors.InvalidArgumentError, match=rf"{op}: \w+ (must|has too)"):
                call(op, replaced(inputs, i, tf.zeros(shape, x.dtype)))


@each_op
def test_empty_axes(op):
    for letter in set(OPS[op]) & set("TBAKPNM"):
        inputs = inputs_of(op, **{letter: 0}, U=1 if letter == "T" else 4)
        needs_actions = "i" in OPS[op] or ("A?b" in OPS[op] and not op.endswith("Grad"))
        if op == "RlopsExpandAndBackUp":
            needs_actions, letter = True, letter.replace("N", "A")
        if (letter == "A" and needs_actions) or (letter == "K" and "s" in OPS[op]):
            with pytest.raises(tf.errors.InvalidArgumentError, match="must"):
                call(op, inputs)
        else:
            results = call(op, inputs)
            means = {("RlopsMaskedMean", "B"): 1, ("RlopsSequenceSurrogate", "T"): SIZES["B"]}
            size = results[-1].shape.num_elements()
            assert letter not in "TB" or size == means.get((op, letter), 0)


@each_op
def test_wild_values(op):
    inputs = inputs_of(op)
    for i, token in enumerate(OPS[op].split()):
        wild = (-(2**63), -1, 5, 2**32, 2**63 - 1) if "i" in token else (np.nan, np.inf, -3e38)
        for value in wild if not set("bn") & set(token) else ():
            given = replaced(
                inputs, i, tf.fill(inputs[i].shape, tf.constant(value, inputs[i].dtype))
            )
            if "i" in token or "s" in token:
                with pytest.raises(tf.errors.InvalidArgumentError, match=r"(actions|support) must"):
                    call(op, given)
            elif (i in FRACTIONS.get(op, ()) and not np.isnan(value)) or (
                i == PADDED.get(op) and np.isfinite(value)
            ):
                with pytest.raises(tf.errors.InvalidArgumentError, match=r"must be in"):
                    call(op, given)
            elif op == "RlopsRetraceTarget" and i == 3 and value < 0:
                with pytest.raises(tf.errors.InvalidArgumentError, match="policy must not be neg"):
                    call(op, given)
            else:
                assert [y.shape for y in call(op, given)] == [y.shape for y in call(op, inputs)]


@pytest.mark.parametrize("op", [op for op in OPS if "n" in OPS[op]])
def test_wild_links_stay_inside_a_tree(op):
    rng, tokens = np.random.default_rng(0), OPS[op].split()
    wild = np.int32([-(2**31), -1, 0, 1, 2, 3, 4, 7, 8, 2**31 - 1])
    for _ in range(200):
        given = [
            rng.choice(wild, x.shape) if "n" in token and rng.random() < 0.5 else x
            for token, x in zip(tokens, inputs_of(op), strict=True)
        ]
        try:
            results = call(op, given)
        except tf.errors.InvalidArgumentError as error:
            assert op == "RlopsExpandAndBackUp" and "must be at least 0" in error.message
            continue
        if op.endswith("Leaf"):
            assert set(results[0].numpy()) <= set(range(SIZES["N"]))
            assert set(results[1].numpy()) <= set(range(SIZES["A"]))


def test_optional_inputs_come_once_and_in_pairs():
    q, actions, rewards, pcontinues, truncated, values = inputs_of("RlopsBackwardSweep")
    sweep = native("RlopsBackwardSweep")
    with pytest.raises(tf.errors.InvalidArgumentError, match="go together"):
        sweep(q, actions, rewards, pcontinues, [truncated], [])
    with pytest.raises(tf.errors.InvalidArgumentError, match="one tensor or none"):
        sweep(q, actions, rewards, pcontinues, [truncated] * 2, [values] * 2)


def test_sizes_that_no_kernel_can_count_are_refused_at_once():
    project, support = native("RlopsProject"), tf.range(1024.0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"P must be less than 2\^31"):
        project(tf.zeros([0, 2**31]), tf.zeros([0, 2**31]), support)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too many elements"):
        project(tf.zeros([2**55, 0]), tf.zeros([2**55, 0]), support)
    empty = tf.zeros([2**40, 0])
    assert native("RlopsGae")(empty, empty, empty, empty, 1.0, [])[0].shape == (2**40, 0)
    q, actions = tf.zeros([2**40 + 1, 0, 2]), tf.zeros([2**40, 0], tf.int32)
    assert native("RlopsBackwardSweep")(q, actions, empty, empty, [], [])[1].shape == (2**40, 0)


@pytest.mark.slow
def test_more_than_two_billion_elements():
    """Needs 9 GB: the last rows lie past every 32-bit offset."""
    rows, count = 2**16 + 2, 2**15
    best, ones = tf.range(rows) * 7 % 32749, tf.ones([rows])
    q = tf.one_hot(best, count)
    with rlops.backend("native"):
        extra = rlops.double_qlearning(q, best, ones, ones, q, q).extra
    np.testing.assert_array_equal(extra.best_action, best)
    np.testing.assert_array_equal(extra.td_error, ones)
    # One such tensor at a time: first read, now written.
    del q
    atoms, support = tf.cast(best, tf.float32)[:, None], tf.range(float(count))
    projected = native("RlopsProject")(atoms, ones[:, None], support)
    np.testing.assert_array_equal(projected[-3:], tf.one_hot(best[-3:], count))
