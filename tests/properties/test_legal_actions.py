"""An illegal action has probability 0 and is never chosen, whatever its score."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import rlops
from tests.properties.strategies import examples, legal_actions, numbers, reals

JUNK = st.sampled_from([np.nan, np.inf, -np.inf, 3e38, 0.0])


@st.composite
def scored_actions(draw):
    shape = draw(st.integers(1, 4)), draw(st.integers(1, 20))
    legal = draw(legal_actions(*shape))
    # A finite stand-in for −inf on illegal actions would beat legal scores as low as these.
    scores = draw(reals(shape)) * draw(st.sampled_from([1, 1e4, 1e36]))
    return np.where(legal, scores, draw(hnp.arrays(float, shape, elements=JUNK))).astype("f"), legal


@pytest.mark.deep
@examples(40)
@given(actions=scored_actions(), epsilon=numbers(0, 1), temperature=numbers(1e-6, 1e6))
def test_policies_give_illegal_actions_no_probability(actions, epsilon, temperature):
    scores, legal = actions
    prior = np.where(legal, 1 / legal.sum(1, keepdims=True), scores)
    for probs in (
        rlops.greedy_probs(scores, legal),
        rlops.epsilon_greedy_probs(scores, epsilon, legal),
        rlops.softmax_probs(scores, temperature, legal),
        rlops.add_dirichlet_noise(prior, 0.3, epsilon, legal_actions_mask=legal, seed=0),
    ):
        assert not probs.numpy()[~legal].any()
        np.testing.assert_allclose(np.sum(probs, 1), 1, 1e-5)
    assert (rlops.masked_logits(scores, legal).numpy()[~legal] == -np.inf).all()


@examples(20)
@given(actions=scored_actions(), seed=st.integers(0, 2**31 - 1))
def test_illegal_actions_are_never_drawn(actions, seed):
    scores, legal = (np.repeat(x, 50, 0) for x in actions)
    sizes = [scores.shape[1]]
    for drawn in (
        rlops.categorical_sample(rlops.epsilon_greedy_probs(scores, 1.0, legal), seed=seed),
        rlops.multi_discrete_sample(scores, sizes, legal_actions_mask=legal, seed=seed)[:, 0],
    ):
        assert legal[np.arange(len(legal)), drawn].all()


@examples(30)
@given(actions=scored_actions())
def test_targets_take_the_first_best_legal_action(backend, actions):
    scores, legal = actions
    zeros = np.zeros(len(legal), int)
    step = (np.zeros_like(scores), zeros, zeros, zeros + 1)
    _, extra = rlops.double_qlearning(*step, scores, scores, legal_actions_mask_t=legal)
    allowed = np.where(legal, scores, -np.inf)
    np.testing.assert_array_equal(extra.best_action, allowed.argmax(1))
    np.testing.assert_array_equal(extra.target, allowed.max(1))
