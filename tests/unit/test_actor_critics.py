"""TD3, SAC, soft Q-learning and the offline losses on extreme and invalid input."""

import numpy as np
import pytest
import tensorflow as tf
from numpy import inf, log, nan

import rlops
from tests.unit.gradients import assert_gives

pytestmark = pytest.mark.usefixtures("backend")


def test_critics_may_be_a_list():
    def loss(q):
        return rlops.td3_critic_loss([q, 2 * q], [1.0], [0.5], [3 * q, tf.constant([8.0])])

    assert_gives(loss, [2], [2], [-2])


def test_smoothing_noise_is_clipped_and_scales_with_the_box():
    def draw(seed):
        return rlops.td3_target_action(tf.zeros([4000, 2]), [-1, -10], [1, 10], seed=seed).numpy()

    noise = draw(0) / [1, 10]
    np.testing.assert_allclose([noise.min(0), noise.max(0)], [[-0.5, -0.5], [0.5, 0.5]])
    np.testing.assert_allclose(noise.std(0), 0.2, atol=0.01)
    assert np.array_equal(draw(0), draw(0))
    assert not np.array_equal(draw(0), draw(1))
    assert not np.array_equal(draw(None), draw(None))


@pytest.mark.parametrize("box", [(1, -1), (-inf, inf)])
def test_smoothing_refuses_a_bad_box(box):
    with pytest.raises(ValueError, match="high must be at least low"):
        rlops.td3_target_action([0.0], *box)


def test_sac_without_a_temperature_does_not_read_log_probs():
    target = rlops.sac_critic_loss([[0.0]], [1], [1], [[2]], [-inf], 0).extra.target
    assert target.numpy().tolist() == [3]
    assert_gives(lambda x: rlops.sac_actor_loss(x, [[2]], 0), [-inf], [-2], [0])


def test_discrete_sac_with_an_impossible_action():
    logits, q = [[0, 0, -inf]], [[[1, 3, nan]]]
    actor = rlops.discrete_sac_actor_loss
    assert_gives(lambda x: actor(x, q, 1), logits, [-2 - log(2)], [[0.5, -0.5, 0]])
    critic = rlops.discrete_sac_critic_loss(q, [0], [0], [1], q, logits, 1)
    np.testing.assert_allclose(critic.extra.target, [2 + log(2)], 1e-6)
    assert_gives(lambda x: rlops.discrete_sac_temperature_loss(x, logits, 0), 0, [log(2)], log(2))


SOFT_LOSSES = {
    "soft": lambda q, *x, **k: rlops.soft_qlearning(q, *x, 1e-30, **k),
    "munchausen": lambda q, *x, **k: rlops.munchausen_qlearning(q, *x, q, 1e-30, **k),
    "sac": lambda q, a, r, pcont, q_t, **k: rlops.discrete_sac_critic_loss(
        q[None], a, r, pcont, [q_t], [[0, 0]], 0, **k
    ),
}


@pytest.mark.parametrize("loss", SOFT_LOSSES.values(), ids=SOFT_LOSSES)
def test_a_legal_next_action_is_needed_unless_the_episode_ended(loss):
    def call(pcont):
        return lambda q: loss(q, [0], [3], [pcont], [[nan, inf]], legal_actions_mask_t=[[0, 0]])

    assert_gives(call(0), [[1, -inf]], [2], [[-2, 0]])
    with pytest.raises(ValueError, match="legal_actions_mask_t must allow"):
        call(1)(tf.zeros([1, 2]))


@pytest.mark.parametrize("name", ["soft", "munchausen"])
def test_a_tiny_temperature_gives_the_maximum(name):
    target = SOFT_LOSSES[name]([[1.0, 0.0]], [0], [0], [1], [[1e10, -inf]]).extra.target
    assert target.numpy().tolist() == [1e10]


def test_cql_with_huge_and_illegal_values():
    def cql(q):
        return rlops.cql_loss(q, [0], temperature=0.01, legal_actions_mask=[[1, 1, 0]])

    assert_gives(cql, [[0, 1e6, nan]], [1e6], [[-1, 1, 0]])
    assert_gives(
        lambda q: rlops.continuous_cql_loss([0], q, [[-500], [-500]]),
        [[1000], [-inf]],
        [1500 - log(2)],
        [[1], [0]],
    )


def test_the_action_taken_must_be_legal():
    q, legal = [[0.0, 0.0]], [[0, 1]]
    with pytest.raises(ValueError, match="actions must be allowed"):
        rlops.cql_loss(q, [0], legal_actions_mask=legal)
    with pytest.raises(ValueError, match="a_tm1 must be allowed"):
        rlops.munchausen_qlearning(q, [0], [0], [1], q, q, legal_actions_mask=legal)


def test_iql_weights_neither_overflow_nor_multiply_inf():
    def actor(log_probs):
        return rlops.iql_actor_loss(log_probs, [[1e30, -1e30]], [0, 0])

    assert_gives(actor, [-1, -inf], [100, 0], [-100, 0])
