"""Q losses for networks that predict a transform h of the value, as in R2D2.

Each undoes the transform on the next values, sums plain rewards, and transforms the result. The
losses are ½ (target − Q(s, a))² in transformed units, or the Huber loss of that error, and their
gradient flows into `q_tm1` only.
"""

import tensorflow as tf

from rlops._core.checking.arguments import HUBER_DELTA, LAMBDA, STEP_COUNT, Discount, Index, Mask
from rlops._core.checking.checks import SEQUENCES, checked, current
from rlops._core.maths.axes import axis_size
from rlops._core.maths.indexing import require_index, take_unchecked
from rlops._core.primitives.returns import retrace_target
from rlops._core.primitives.td import greedy_value
from rlops._core.primitives.windows import lambda_return
from rlops._core.types import LossOutput, TensorLike
from rlops.action_value_ops import regress
from rlops.values.transforms import IDENTITY_PAIR, TxPair

_SEQUENCE = {
    "q_tm1": "T B A",
    "a_tm1": Index("T B"),
    "r_t": "T B",
    "pcont_t": Discount("T B"),
    "truncated": Mask("T B"),
    "huber_delta": HUBER_DELTA,
}


def _check_pair(tx_pair: TxPair) -> None:
    if not all(callable(getattr(tx_pair, field, None)) for field in TxPair._fields):
        raise TypeError(
            f"{current().function}: tx_pair must be a TxPair of a map and its inverse, such as "
            f"SIGNED_HYPERBOLIC_PAIR; got {type(tx_pair).__name__}."
        )


@checked(SEQUENCES, **_SEQUENCE, q_t="T B A", lambda_=LAMBDA, legal_actions_mask_t=Mask("T B A"))
def transformed_q_lambda(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    q_t: TensorLike,
    lambda_: TensorLike,
    *,
    tx_pair: TxPair = IDENTITY_PAIR,
    huber_delta: TensorLike | None = None,
    legal_actions_mask_t: TensorLike | None = None,
    truncated: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""`qlambda` for transformed action values.

    $$\text{target} = h(G), \qquad G_{t-1} = r_t + \gamma_t \Big((1 - \lambda_t)\,
    h^{-1}\big(\max_a Q(s_t, a)\big) + \lambda_t G_t\Big)$$

    Pohlen et al., 2018, "Observe and Look Further"; Peng and Williams, 1996, "Incremental
    Multi-Step Q-Learning".

    Args:
      q_tm1: `[T, B, A]` transformed action values to train.
      a_tm1: `[T, B]` actions taken.
      r_t: `[T, B]` rewards, not transformed.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      q_t: `[T, B, A]` transformed action values of the observation that each step led to.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      tx_pair: h and its inverse, such as `SIGNED_HYPERBOLIC_PAIR`.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      legal_actions_mask_t: `[T, B, A]` actions that the maximum may take.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      name: name scope.

    Returns:
      `loss` `[T, B]`, and `extra` with `target` `[T, B]` and `td_error` `[T, B]`.

    >>> q, pair = [[[1., 3.]]], TxPair(tf.sqrt, tf.square)
    >>> transformed_q_lambda(q, [[0]], [[7.]], [[1.]], q, .5, tx_pair=pair).extra.target.numpy()
    array([[4.]], dtype=float32)
    """
    _check_pair(tx_pair)
    values = tx_pair.apply_inv(greedy_value(pcont_t, q_t, legal_actions_mask_t))
    returns = lambda_return(r_t, pcont_t, values, lambda_, truncated, None, argument="pcont_t")
    return regress(q_tm1, a_tm1, tx_pair.apply(returns), huber_delta)


@checked(
    SEQUENCES, **_SEQUENCE, q_t="T B A", a_t=Index("T B"), pi_t="T B A", mu_t="T B", lambda_=LAMBDA
)
def transformed_retrace(
    q_tm1: TensorLike,
    q_t: TensorLike,
    a_tm1: TensorLike,
    a_t: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    pi_t: TensorLike,
    mu_t: TensorLike,
    lambda_: TensorLike,
    *,
    tx_pair: TxPair = IDENTITY_PAIR,
    huber_delta: TensorLike | None = None,
    truncated: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""`retrace_core` for transformed action values, as in Agent57.

    $$\text{target} = h(G), \qquad G_{t-1} = r_t + \gamma_t \Big(\sum_a \pi(a \mid s_t)\,
    h^{-1}(Q(s_t, a)) + c_t \big(G_t - h^{-1}(Q(s_t, a_t))\big)\Big)$$

    Badia et al., 2020, "Never Give Up: Learning Directed Exploration Strategies". The trace is
    c = λ·min(1, π/μ), and 0 where π is 0.

    Args:
      q_tm1: `[T, B, A]` transformed action values to train.
      q_t: `[T, B, A]` transformed action values of the observation that each step led to.
      a_tm1: `[T, B]` actions taken.
      a_t: `[T, B]` next actions; in range at every step.
      r_t: `[T, B]` rewards, not transformed.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      pi_t: `[T, B, A]` probabilities π of the next actions under the policy to evaluate.
      mu_t: `[T, B]` probability μ with which `a_t` was taken.
      lambda_: scalar, `[B]` or `[T, B]` trace decay.
      tx_pair: h and its inverse, such as `SIGNED_HYPERBOLIC_PAIR`.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      name: name scope.

    Returns:
      `loss` `[T, B]`, and `extra` with `target` `[T, B]` and `td_error` `[T, B]`.

    >>> q, a, pi, pair = [[[1., 3.]]], [[0]], [[[.5, .5]]], TxPair(tf.sqrt, tf.square)
    >>> out = transformed_retrace(q, q, a, a, [[4.]], [[1.]], pi, [[.5]], 1., tx_pair=pair)
    >>> out.extra.target.numpy()
    array([[3.]], dtype=float32)
    """
    _check_pair(tx_pair)
    following = (pi_t, mu_t, tx_pair.apply_inv(q_t), a_t)
    names = "a_t|pi_t|mu_t|pcont_t"
    returns, _ = retrace_target(lambda_, r_t, pcont_t, *following, truncated, argument=names)
    return regress(q_tm1, a_tm1, tx_pair.apply(returns), huber_delta)


@checked(SEQUENCES, **_SEQUENCE, target_q_t="T B A", a_t=Index("T B"), n=STEP_COUNT)
def transformed_n_step_q_learning(
    q_tm1: TensorLike,
    a_tm1: TensorLike,
    target_q_t: TensorLike,
    a_t: TensorLike,
    r_t: TensorLike,
    pcont_t: TensorLike,
    n: TensorLike,
    *,
    tx_pair: TxPair = IDENTITY_PAIR,
    huber_delta: TensorLike | None = None,
    truncated: TensorLike | None = None,
    name: str | None = None,
) -> LossOutput:
    r"""R2D2's loss: n-step double Q-learning on transformed action values.

    $$\text{target}_t = h\Big(\sum_{k=0}^{n-1} \gamma^k r_{t+k}
    + \gamma^n\, h^{-1}\big(Q'(s_{t+n}, a^*)\big)\Big)$$

    Kapturowski et al., 2019, "Recurrent Experience Replay in Distributed Reinforcement Learning".
    Windows end as in `n_step_returns`.

    Args:
      q_tm1: `[T, B, A]` transformed action values to train.
      a_tm1: `[T, B]` actions taken.
      target_q_t: `[T, B, A]` the target network's transformed action values Q' of the observation
        that each step led to.
      a_t: `[T, B]` actions a* to bootstrap from, in range at every step. For double Q-learning, the
        argmax of the online network's next values, after `masked_logits` if some are illegal.
      r_t: `[T, B]` rewards, not transformed.
      pcont_t: `[T, B]` discounts, 0 where the episode terminated.
      n: scalar number of steps, from 1 up.
      tx_pair: h and its inverse; R2D2 uses `SIGNED_HYPERBOLIC_PAIR`.
      huber_delta: scalar; beyond an error of this size the loss is linear.
      truncated: `[T, B]` steps after which a time limit ended the episode.
      name: name scope.

    Returns:
      `loss` `[T, B]`, and `extra` with `target` `[T, B]` and `td_error` `[T, B]`.

    >>> q, a, pair = [[[1.]], [[3.]]], [[0], [0]], TxPair(tf.sqrt, tf.square)
    >>> out = transformed_n_step_q_learning(q, a, q, a, [[9.], [7.]], [[1.], [1.]], 2, tx_pair=pair)
    >>> out.extra.target.numpy().ravel()
    array([5., 4.], dtype=float32)
    """
    _check_pair(tx_pair)
    values = tx_pair.apply_inv(take_unchecked(target_q_t, a_t))
    # An action out of range spoils its step even where no window ends on it.
    r_t = require_index(r_t, a_t, axis_size(target_q_t, -1), "a_t")
    returns = lambda_return(
        r_t, pcont_t, values, tf.ones([], r_t.dtype), truncated, n, argument="pcont_t"
    )
    return regress(q_tm1, a_tm1, tx_pair.apply(returns), huber_delta)
