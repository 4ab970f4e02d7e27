"""Operations on probability distributions."""

import tensorflow as tf

from rlops._core.arguments import Support
from rlops._core.checks import checked
from rlops._core.primitives.projection import project
from rlops._core.types import TensorLike

__all__ = ["l2_project"]


@checked(p="B P", z_p="B P", z_q=Support("K"))
def l2_project(
    z_p: TensorLike, p: TensorLike, z_q: TensorLike, *, name: str | None = None
) -> tf.Tensor:
    r"""Projects discrete distributions onto a fixed support, closest in Cramér distance.

    The mass p at an atom z, with $q_k \le z \le q_{k+1}$, is split between those neighbours:

    $$p\,\frac{q_{k+1} - z}{q_{k+1} - q_k} \text{ to } q_k, \qquad
    p\,\frac{z - q_k}{q_{k+1} - q_k} \text{ to } q_{k+1}$$

    Bellemare, Dabney and Munos, 2017, "A Distributional Perspective on Reinforcement Learning".
    Mass outside the support goes to its nearer end. The total is kept, and so is the mean of what
    lies inside. A row costs O(P + K) for an even support or sorted atoms, else O(P log K + K).
    The result is differentiable by all three inputs.

    Args:
      z_p: `[B, P]` atoms, in any order. One that has mass and is NaN makes its row NaN.
      p: `[B, P]` their probabilities.
      z_q: `[K]` strictly increasing support, evenly spaced or not.
      name: name scope.

    Returns:
      `[B, K]` probabilities on `z_q`.

    >>> l2_project([[0., .5, 1.]], [[.2, .5, .3]], [-1., 0., 1.]).numpy()
    array([[0.  , 0.45, 0.55]], dtype=float32)
    """
    return project(z_p, p, z_q, argument="z_q")
