"""rlops and trfl on each workload. A parameter's name picks its input."""

from collections.abc import Callable
from types import ModuleType

import numpy as np
import tensorflow as tf
import trfl
from tensorflow import Tensor
from tensorflow.compiler.tf2xla.python import xla

import rlops
from benchmarks.by_hand import CLIP, KL_COST, SIGMA, ByHand, Results, with_gradient
from benchmarks.workloads import KAPPA, LAMBDA, WINDOW

VERSIONS = {
    "TensorFlow": tf.__version__,
    "rlops": rlops.__version__,
    "instruction set": rlops.build_info()["instruction_set"],
}


class Shared:
    """What both libraries spell the same way."""

    def __init__(self, library: ModuleType) -> None:
        self.library = library

    def projection(self, atoms: Tensor, probs: Tensor, support: Tensor) -> Results:
        return (self.library.distribution_ops.l2_project(atoms, probs, support),)

    def vtrace(
        self,
        log_rhos: Tensor,
        discounts: Tensor,
        rewards: Tensor,
        values: Tensor,
        bootstrap: Tensor,
    ) -> Results:
        inputs = (log_rhos, discounts, rewards, values, bootstrap)
        return tuple(self.library.vtrace_from_importance_weights(*inputs))

    def c51(
        self,
        support: Tensor,
        logits: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_logits: Tensor,
    ) -> Results:
        inputs = (support, logits, actions, rewards, discounts, support, next_logits)
        return with_gradient(lambda: self.library.categorical_dist_qlearning(*inputs).loss, logits)

    def retrace(
        self,
        q: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        policy: Tensor,
        behaviour: Tensor,
        next_q: Tensor,
        next_actions: Tensor,
    ) -> Results:
        inputs = (LAMBDA, q, actions, rewards, discounts, policy, behaviour, next_q, next_actions)
        return with_gradient(lambda: self.library.retrace_core(*inputs).loss, q)

    def double_q(
        self,
        q: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_q: Tensor,
        selector: Tensor,
    ) -> Results:
        inputs = (q, actions, rewards, discounts, next_q, selector)
        return with_gradient(lambda: self.library.double_qlearning(*inputs).loss, q)

    def q_learning(
        self, q: Tensor, actions: Tensor, rewards: Tensor, discounts: Tensor, next_q: Tensor
    ) -> Results:
        inputs = (q, actions, rewards, discounts, next_q)
        return with_gradient(lambda: self.library.qlearning(*inputs).loss, q)

    def sarsa(
        self,
        q: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_q: Tensor,
        next_actions: Tensor,
    ) -> Results:
        inputs = (q, actions, rewards, discounts, next_q, next_actions)
        return with_gradient(lambda: self.library.sarsa(*inputs).loss, q)

    def td(self, values: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor) -> Results:
        inputs = (values, rewards, discounts, following)
        return with_gradient(lambda: self.library.td_learning(*inputs).loss, values)

    def td_lambda(
        self, values: Tensor, rewards: Tensor, discounts: Tensor, bootstrap: Tensor
    ) -> Results:
        inputs = (values, rewards, discounts, bootstrap, LAMBDA)
        return with_gradient(lambda: self.library.td_lambda(*inputs).loss, values)

    def lambda_returns(self, rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Results:
        inputs = (rewards, discounts, next_values, LAMBDA)
        return (self.library.multistep_forward_view(*inputs, back_prop=False),)


class Rlops(Shared):
    def gae(
        self, rewards: Tensor, discounts: Tensor, values: Tensor, next_values: Tensor
    ) -> Results:
        inputs = (rewards, discounts, values, next_values, LAMBDA)
        return tuple(rlops.generalized_advantage_estimation(*inputs))

    def n_step(self, rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Results:
        return (rlops.n_step_returns(rewards, discounts, next_values, WINDOW),)

    def any_step(
        self, rewards: Tensor, discounts: Tensor, next_values: Tensor, n: Tensor
    ) -> Results:
        return (rlops.n_step_returns(rewards, discounts, next_values, n[0]),)

    def quantile(self, quantiles: Tensor, taus: Tensor, targets: Tensor) -> Results:
        inputs = (quantiles, taus, targets, KAPPA)
        return with_gradient(lambda: rlops.quantile_regression_loss(*inputs).loss, quantiles)

    def sweep(self, q: Tensor, actions: Tensor, rewards: Tensor, discounts: Tensor) -> Results:
        return tuple(rlops.backward_q_sweep(q, actions, rewards, discounts))

    def entropy(self, logits: Tensor) -> Results:
        return with_gradient(lambda: rlops.categorical_entropy(logits), logits)

    def kl(self, old_logits: Tensor, logits: Tensor) -> Results:
        return with_gradient(lambda: rlops.categorical_kl_divergence(old_logits, logits), logits)

    def log_prob(self, logits: Tensor, actions: Tensor) -> Results:
        log_probs = rlops.log_probs_from_logits_and_actions
        return with_gradient(lambda: log_probs(logits, actions), logits)

    def ppo(self, new: Tensor, old: Tensor, advantages: Tensor) -> Results:
        return with_gradient(lambda: rlops.ppo_policy_loss(new, old, advantages, CLIP).loss, new)

    def grpo(self, new: Tensor, old: Tensor, ref: Tensor, scores: Tensor, mask: Tensor) -> Results:
        def loss() -> Tensor:
            return rlops.grpo_loss(
                new, old, scores, CLIP, ref_log_probs=ref, kl_cost=KL_COST, mask=mask
            ).loss

        return with_gradient(loss, new)

    def normalise(self, advantages: Tensor) -> Results:
        return (rlops.normalize_advantages(advantages),)

    def masked_mean(self, new: Tensor, mask: Tensor) -> Results:
        return with_gradient(lambda: rlops.masked_mean(new, mask), new)

    def squashed(self, mean: Tensor, log_std: Tensor, seed: Tensor) -> Results:
        sample = rlops.squashed_gaussian_sample
        return with_gradient(lambda: sample(mean, log_std, seed=seed)[:2], mean, log_std)

    def two_hot(self, logits: Tensor, targets: Tensor, support: Tensor) -> Results:
        return with_gradient(lambda: rlops.two_hot_loss(logits, targets, support).loss, logits)

    def hl_gauss(self, logits: Tensor, targets: Tensor, edges: Tensor) -> Results:
        loss = rlops.hl_gauss_loss
        return with_gradient(lambda: loss(logits, targets, edges, SIGMA).loss, logits)

    def linear(self, hidden: Tensor, weights: Tensor, tokens: Tensor) -> Results:
        log_probs = rlops.linear_token_log_probs
        return with_gradient(lambda: log_probs(hidden, weights, tokens).log_probs, hidden, weights)


def find(library: str, kind: str) -> Callable[..., Results] | None:
    """The function that a library runs on a kind of workload. A backend's name stands for rlops."""
    others = {"trfl": Shared(trfl), "hand": ByHand()}
    return getattr(others.get(library, Rlops(rlops)), kind, None)


def prepare(
    library: str, mode: str, function: Callable[..., Results], arrays: list[np.ndarray]
) -> Callable[[int], Results]:
    """Returns what calls `function` a number of times, and gives the last results."""
    tensors = [tf.constant(x) for x in arrays]

    def eagerly(count: int) -> Results:
        for _ in range(count - 1):
            function(*tensors)
        return function(*tensors)

    def loop(count: Tensor, *inputs: Tensor) -> Results:
        def step(i: Tensor, _: Results) -> tuple[Tensor, Results]:
            # Nothing can be hoisted from inputs that are tied to the counter.
            tie = xla.optimization_barrier if mode == "XLA" else lambda *x: tf.identity_n(x)
            i, *tied = tie(i, *inputs)
            with rlops.backend(library if library in ("native", "graph") else "auto"):
                return i + 1, function(*tied)

        start = 0, tuple(tf.zeros(y.shape, y.dtype) for y in shapes)
        return tf.while_loop(lambda i, _: i < count, step, start, parallel_iterations=1)[1]

    if mode == "eager":
        return eagerly
    shapes = (
        tf.function(lambda *x: function(*x), autograph=False)
        .get_concrete_function(*tensors)
        .outputs
    )
    traced = tf.function(loop, autograph=False, jit_compile=mode == "XLA")
    return lambda count: traced(tf.constant(count), *tensors)
