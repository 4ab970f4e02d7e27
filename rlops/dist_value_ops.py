"""Losses on categorical return distributions, as in C51 and Rainbow.

The distribution after the transition (`_t`) is moved by the reward, shrunk by the discount and
projected onto the atoms before it (`_tm1`); the loss is the cross-entropy to that target. The two
sets of atoms may differ in number. The gradient flows into the `_tm1` logits only.
"""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import Index, KernelDiscount, Mask, Support
from rlops._core.checking.checks import TRANSITIONS, checked
from rlops._core.primitives.categorical import action_cross_entropy, categorical_target
from rlops._core.types import LossOutput, TensorLike


class CategoricalExtra(NamedTuple):
    """The target's probabilities on the atoms."""

    target: tf.Tensor


Extra = CategoricalExtra  # trfl's name.

_STEP = {"atoms_tm1": Support("K"), "r_t": "B", "pcont_t": KernelDiscount("B"), "atoms_t": "P"}
_Q_STEP = {
    "logits_q_tm1": "B A K",
    "logits_q_t": "B A P",
    "a_tm1": Index("B"),
    "legal_actions_mask_t": Mask("B A"),
} | _STEP


def _loss(logits: tf.Tensor, actions: tf.Tensor, *target_inputs: tf.Tensor | None) -> LossOutput:
    target = categorical_target(*target_inputs, argument="atoms_tm1")
    loss = action_cross_entropy(logits, target, actions, argument="a_tm1")
    return LossOutput(loss, CategoricalExtra(target))


@checked(TRANSITIONS, **_Q_STEP)
def categorical_dist_qlearning(
    atoms_tm1: TensorLike,
    logits_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_q_t: TensorLike,
    name: str = "CategoricalDistQLearning",
    *,
    legal_actions_mask_t: TensorLike | None = None,
) -> LossOutput:
    r"""C51 loss: categorical Q-learning.

    $$-\sum_k \big[\Pi\,(r_t + \gamma_t Z(s_t, a^*))\big]_k \log p_k(s_{t-1}, a_{t-1}),
    \qquad a^* = \arg\max_a \mathbb{E}\, Z(s_t, a)$$

    Bellemare, Dabney and Munos, 2017, "A Distributional Perspective on Reinforcement Learning".
    Π is `l2_project`.

    Args:
      atoms_tm1: `[K]` strictly increasing support of the distribution to train.
      logits_q_tm1: `[B, A, K]` logits before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      atoms_t: `[P]` support of the next distribution.
      logits_q_t: `[B, A, P]` logits after the transition, usually a target network's.
      name: name scope.
      legal_actions_mask_t: `[B, A]` actions that a* may be.

    Returns:
      `loss` `[B]`, and `extra` with the `target` `[B, K]` probabilities.

    >>> z, logits = [0., 1.], [[[0., 0.]]]
    >>> categorical_dist_qlearning(z, logits, [0], [.5], [.5], z, logits).extra.target.numpy()
    array([[0.25, 0.75]], dtype=float32)
    """
    step = (atoms_tm1, r_t, pcont_t, atoms_t, logits_q_t)
    return _loss(logits_q_tm1, a_tm1, *step, None, legal_actions_mask_t)


@checked(TRANSITIONS, **_Q_STEP, q_t_selector="B A")
def categorical_dist_double_qlearning(
    atoms_tm1: TensorLike,
    logits_q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_q_t: TensorLike,
    q_t_selector: TensorLike,
    name: str = "CategoricalDistDoubleQLearning",
    *,
    legal_actions_mask_t: TensorLike | None = None,
) -> LossOutput:
    r"""Categorical double Q-learning loss: `categorical_dist_qlearning` with a separate selector.

    $$a^* = \arg\max_a Q_\text{selector}(s_t, a)$$

    Hessel et al., 2018, "Rainbow: Combining Improvements in Deep Reinforcement Learning".

    Args:
      atoms_tm1: `[K]` strictly increasing support of the distribution to train.
      logits_q_tm1: `[B, A, K]` logits before the transition.
      a_tm1: `[B]` actions taken.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      atoms_t: `[P]` support of the next distribution.
      logits_q_t: `[B, A, P]` logits after the transition: the target network's.
      q_t_selector: `[B, A]` mean values that pick the next action: the online network's.
      name: name scope.
      legal_actions_mask_t: `[B, A]` actions that a* may be.

    Returns:
      `loss` `[B]`, and `extra` with the `target` `[B, K]` probabilities.

    >>> z, logits = [0., 1.], [[[0., 0.]]]
    >>> out = categorical_dist_double_qlearning(z, logits, [0], [.5], [.5], z, logits, [[1.]])
    >>> out.extra.target.numpy()
    array([[0.25, 0.75]], dtype=float32)
    """
    step = (atoms_tm1, r_t, pcont_t, atoms_t, logits_q_t)
    return _loss(logits_q_tm1, a_tm1, *step, q_t_selector, legal_actions_mask_t)


@checked(TRANSITIONS, logits_v_tm1="B K", logits_v_t="B P", **_STEP)
def categorical_dist_td_learning(
    atoms_tm1: TensorLike,
    logits_v_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    atoms_t: TensorLike,
    logits_v_t: TensorLike,
    name: str = "CategoricalDistTDLearning",
) -> LossOutput:
    r"""Categorical TD loss, for a state value or the critic of a continuous policy.

    $$-\sum_k \big[\Pi\,(r_t + \gamma_t Z(s_t))\big]_k \log p_k(s_{t-1})$$

    Bellemare, Dabney and Munos, 2017, "A Distributional Perspective on Reinforcement Learning".

    Args:
      atoms_tm1: `[K]` strictly increasing support of the distribution to train.
      logits_v_tm1: `[B, K]` logits before the transition.
      r_t: `[B]` rewards.
      pcont_t: `[B]` discounts, 0 where the episode terminated.
      atoms_t: `[P]` support of the next distribution.
      logits_v_t: `[B, P]` logits after the transition.
      name: name scope.

    Returns:
      `loss` `[B]`, and `extra` with the `target` `[B, K]` probabilities.

    >>> z, logits = [0., 1.], [[0., 0.]]
    >>> categorical_dist_td_learning(z, logits, [.5], [.5], z, logits).extra.target.numpy()
    array([[0.25, 0.75]], dtype=float32)
    """
    step = (atoms_tm1, r_t, pcont_t, atoms_t, logits_v_t[:, None])
    only_action = tf.zeros_like(r_t, tf.int32)
    return _loss(logits_v_tm1[:, None], only_action, *step, tf.zeros_like(r_t)[:, None], None)
