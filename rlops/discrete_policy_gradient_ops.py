"""Policy gradients for softmax policies, from their logits.

An action with several components is a list, tuple or dict of tensors, one for each component, and
so are its logits and legal actions. Components are independent: their log-probabilities and
entropies add up. A list that holds only Python numbers is a single tensor.
"""

from typing import NamedTuple

import tensorflow as tf

from rlops._core.checking.arguments import Index, Mask
from rlops._core.checking.checks import SUMS_OVER_TIME, TRANSITIONS, checked, current
from rlops._core.checking.nests import components
from rlops._core.losses import actor_critic
from rlops._core.maths import guards
from rlops._core.maths.axes import axis_size
from rlops._core.maths.logits import mask_illegal
from rlops._core.maths.selection import maybe_stop_gradient, select
from rlops._core.primitives.policies import entropy, log_prob
from rlops._core.types import LossOutput, TensorLike, TensorNest


class DiscretePolicyEntropyExtra(NamedTuple):
    """The policy's entropy, in nats."""

    entropy: tf.Tensor


SequenceAdvantageActorCriticExtra = actor_critic.ActorCriticExtra
"""The `extra` of `sequence_advantage_actor_critic_loss`, which describes its fields."""


class _Policy:
    """The checked components of a policy whose rows have the shape pattern `rows`."""

    def __init__(
        self, logits: TensorNest, legal: TensorNest, rows: str, mask: tf.Tensor | None = None
    ) -> None:
        self._given, self._rows, self._mask = logits, rows, mask
        self._heads: list[tuple[tf.Tensor, tf.Tensor | None, str]] = []
        pairs, check = components(policy_logits=logits, legal_actions_mask=legal), current().check
        for i, (head, allowed) in enumerate(pairs):
            axis = "A" if len(pairs) == 1 else f"A{i}"
            scores, flags = check(head.label, head.value, f"{rows} {axis}"), None
            if allowed.value is not None:
                flags = check(allowed.label, allowed.value, Mask(f"{rows} {axis}"))
            scores = mask_illegal(scores, flags, allowed.label, mask)
            self._heads.append((scores, flags, axis))

    def log_prob(self, actions: TensorNest) -> tf.Tensor:
        terms, pairs = [], components(policy_logits=self._given, actions=actions)
        for (logits, legal, axis), (_, action) in zip(self._heads, pairs, strict=True):
            kind = Index(self._rows, of=axis, unless="mask")
            taken = current().check(action.label, action.value, kind)
            terms.append(log_prob(logits, taken, action.label, legal, self._mask))
        return tf.add_n(terms)

    def entropy_and_loss(self, normalise: bool) -> tuple[tf.Tensor, tf.Tensor]:
        total = tf.add_n([entropy(logits) for logits, _, _ in self._heads])
        if not normalise:
            return total, -total
        most = tf.zeros([], total.dtype)
        for logits, legal, _ in self._heads:
            count = axis_size(logits, -1) if legal is None else tf.math.count_nonzero(legal, -1)
            most += tf.math.log(tf.cast(tf.maximum(count, 1), total.dtype))
        # With no choice the entropy is 0, and so is its share of the most there could be.
        return total, -total / select(most > 0, most, 1)


@checked()
def discrete_policy_entropy_loss(
    policy_logits: TensorNest,
    normalise: bool = False,
    name: str = "discrete_policy_entropy_loss",
    *,
    legal_actions_mask: TensorNest | None = None,
) -> LossOutput:
    r"""Minus the entropy of a softmax policy: a loss that keeps it exploring.

    $$-H = \sum_a \pi(a) \log \pi(a)$$

    Williams and Peng, 1991, "Function Optimization Using Connectionist Reinforcement Learning
    Algorithms".

    Args:
      policy_logits: `[..., A]` logits, or a nest of them; −inf rules an action out.
      normalise: divide the loss by the log of the number of legal actions, so that it lies in
        [−1, 0]. With a single action it is 0.
      name: name scope.
      legal_actions_mask: `[..., A]` actions that may be taken, nested like the logits.

    Returns:
      `loss` `[...]`, and `extra` with `entropy` `[...]`, which is never normalised.

    >>> discrete_policy_entropy_loss([[0., 0., -np.inf]]).loss.numpy().round(3)
    array([-0.693], dtype=float32)
    """
    total, loss = _Policy(policy_logits, legal_actions_mask, "...").entropy_and_loss(normalise)
    return LossOutput(loss, DiscretePolicyEntropyExtra(total))


@checked()
def discrete_policy_gradient(
    policy_logits: TensorNest,
    actions: TensorNest,
    action_values: TensorLike,
    name: str = "discrete_policy_gradient",
    *,
    legal_actions_mask: TensorNest | None = None,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    r"""The score-function loss of each action taken.

    $$-\mathrm{sg}(Q)\, \log \pi(a)$$

    Williams, 1992, "Simple Statistical Gradient-Following Algorithms for Connectionist
    Reinforcement Learning". It is a surrogate: only its gradient has meaning.

    Args:
      policy_logits: `[..., A]` logits, or a nest of them; −inf rules an action out.
      actions: `[...]` actions taken, nested like the logits.
      action_values: `[...]` returns or advantages. No gradient flows into them.
      name: name scope.
      legal_actions_mask: `[..., A]` actions that could be taken, nested like the logits.
      stop_target_gradients: False lets the gradient into `action_values`.

    Returns:
      `[...]` losses.

    >>> discrete_policy_gradient([[0., 0.]], [1], [2.]).numpy().round(3)
    array([1.386], dtype=float32)
    """
    log_probs = _Policy(policy_logits, legal_actions_mask, "...").log_prob(actions)
    weights = current().check("action_values", action_values, "...")
    return -guards.times(log_probs, maybe_stop_gradient(weights, stop_target_gradients))


@checked(SUMS_OVER_TIME, mask=Mask("T B"))
def discrete_policy_gradient_loss(
    policy_logits: TensorNest,
    actions: TensorNest,
    action_values: TensorLike,
    name: str = "discrete_policy_gradient_loss",
    *,
    mask: TensorLike | None = None,
    legal_actions_mask: TensorNest | None = None,
    stop_target_gradients: bool = True,
) -> tf.Tensor:
    r"""`discrete_policy_gradient` of sequences, summed over time.

    $$-\sum_t \mathrm{sg}(Q_t)\, \log \pi(a_t \mid s_t)$$

    Args:
      policy_logits: `[T, B, A]` logits, or a nest of them; −inf rules an action out.
      actions: `[T, B]` actions taken, nested like the logits.
      action_values: `[T, B]` returns or advantages. No gradient flows into them.
      name: name scope.
      mask: `[T, B]` false for padding, which is not read.
      legal_actions_mask: `[T, B, A]` actions that could be taken, nested like the logits.
      stop_target_gradients: False lets the gradient into `action_values`.

    Returns:
      `[B]` losses.

    >>> discrete_policy_gradient_loss([[[0., 0.]]], [[1]], [[2.]]).numpy().round(3)
    array([1.386], dtype=float32)
    """
    log_probs = _Policy(policy_logits, legal_actions_mask, "T B", mask).log_prob(actions)
    weights = select(mask, current().check("action_values", action_values, "T B"))
    return -tf.reduce_sum(
        guards.times(log_probs, maybe_stop_gradient(weights, stop_target_gradients)), 0
    )


@checked(TRANSITIONS.but(advantages=1, discounted_returns=1), **actor_critic.ARGUMENTS)
def sequence_advantage_actor_critic_loss(
    policy_logits: TensorNest,
    baseline_values: TensorLike,
    actions: TensorNest,
    rewards: TensorLike,
    pcontinues: TensorLike,
    bootstrap_value: TensorLike,
    lambda_: TensorLike = 1,
    entropy_cost: TensorLike | None = None,
    baseline_cost: TensorLike = 1,
    normalise_entropy: bool = False,
    name: str = "SequenceAdvantageActorCriticLoss",
    *,
    mask: TensorLike | None = None,
    legal_actions_mask: TensorNest | None = None,
    truncated: TensorLike | None = None,
    next_values: TensorLike | None = None,
    stop_target_gradients: bool = True,
) -> LossOutput:
    r"""The A2C and A3C loss of a softmax policy, summed over time.

    $$\sum_t -\mathrm{sg}(A_t) \log \pi(a_t \mid s_t) + \tfrac12 c_v A_t^2 - c_H H_t,
    \qquad A_t = G^\lambda_t - V_t$$

    Mnih et al., 2016, "Asynchronous Methods for Deep Reinforcement Learning". With λ below 1 the
    advantages are GAE's. The returns carry no gradient.

    Args:
      policy_logits: `[T, B, A]` logits, or a nest of them; −inf rules an action out.
      baseline_values: `[T, B]` value of the state before each step.
      actions: `[T, B]` actions taken, nested like the logits.
      rewards: `[T, B]` reward for each step.
      pcontinues: `[T, B]` discount after each step, 0 where the episode terminated.
      bootstrap_value: `[B]` value of the state after each column's last step that is not masked.
      lambda_: scalar, `[B]` or `[T, B]` weight of the longer return.
      entropy_cost: scalar or `[B]` weight of the entropy loss; None leaves that loss out.
      baseline_cost: scalar or `[B]` weight of the value loss.
      normalise_entropy: as `normalise` in `discrete_policy_entropy_loss`.
      name: name scope.
      mask: `[T, B]` false for padding. Those steps are not read, as if cut out of their column,
        and their advantages and returns are 0.
      legal_actions_mask: `[T, B, A]` actions that could be taken, nested like the logits.
      truncated: `[T, B]` steps after which a time limit ended the episode; needs `next_values`.
      next_values: `[T, B]` value of the observation that each step led to; read where `truncated`.
      stop_target_gradients: False lets the gradient into the returns, by the rewards, the
        discounts and λ. The gradient by the values stays as it is.

    Returns:
      `loss` `[B]`, and `extra` with `entropy` `[B]` and `entropy_loss` `[B]` (None with no
      `entropy_cost`), `baseline_loss` `[B]`, `policy_gradient_loss` `[B]`, `advantages` `[T, B]`
      and `discounted_returns` `[T, B]`.

    >>> loss, extra = sequence_advantage_actor_critic_loss(
    ...     [[[0., 0.]]], [[1.]], [[0]], [[1.]], [[.5]], [4.])
    >>> extra.advantages.numpy(), loss.numpy().round(3)
    (array([[2.]], dtype=float32), array([3.386], dtype=float32))
    """
    policy = _Policy(policy_logits, legal_actions_mask, "T B", mask)
    entropies = None if entropy_cost is None else policy.entropy_and_loss(normalise_entropy)
    steps = rewards, pcontinues, bootstrap_value, lambda_, mask, truncated, next_values
    returns = actor_critic.masked_returns(baseline_values, *steps, stop_target_gradients)
    log_probs, costs = policy.log_prob(actions), (entropy_cost, baseline_cost)
    return actor_critic.loss(log_probs, entropies, baseline_values, returns, *costs, mask)
