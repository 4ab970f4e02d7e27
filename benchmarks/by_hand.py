"""Each workload as its formula is typed by hand. A parameter's name picks its input."""

import math
from collections.abc import Callable

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.workloads import KAPPA, LAMBDA, WINDOW

Results = tuple[Tensor, ...]
CLIP, KL_COST, SIGMA = 0.2, 0.04, 0.15


def with_gradient(loss: Callable[[], Tensor | Results], *sources: Tensor) -> Results:
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = loss()
    return *tf.nest.flatten(value), *map(tf.convert_to_tensor, tape.gradient(value, sources))


def _take(values: Tensor, actions: Tensor) -> Tensor:
    return tf.gather(values, actions, batch_dims=actions.shape.rank)


def _log_prob(logits: Tensor, actions: Tensor) -> Tensor:
    return _take(tf.nn.log_softmax(logits), actions)


def _backwards(x: Tensor, decay: Tensor, last: Tensor) -> Tensor:
    return tf.scan(lambda y, step: step[0] + step[1] * y, (x, decay), last, reverse=True)


def _earlier(x: Tensor, last: Tensor) -> Tensor:
    return tf.concat([x[1:], last[None]], 0)


def _regress(q: Tensor, actions: Tensor, target: Tensor) -> Results:
    return with_gradient(lambda: 0.5 * tf.square(target - _take(q, actions)), q)


def _surrogate(new: Tensor, old: Tensor, advantages: Tensor) -> Tensor:
    ratio = tf.exp(new - old)
    clipped = tf.clip_by_value(ratio, 1 - CLIP, 1 + CLIP)
    return -tf.minimum(ratio * advantages, clipped * advantages)


def _cross_entropy(labels: Tensor, logits: Tensor) -> Results:
    loss = tf.nn.softmax_cross_entropy_with_logits
    return with_gradient(lambda: loss(labels, logits), logits)


class ByHand:
    """With no checks, and no care for masked NaN or −inf."""

    def gae(
        self, rewards: Tensor, discounts: Tensor, values: Tensor, next_values: Tensor
    ) -> Results:
        deltas = rewards + discounts * next_values - values
        advantages = _backwards(deltas, LAMBDA * discounts, tf.zeros_like(values[0]))
        return advantages, advantages + values

    def vtrace(
        self,
        log_rhos: Tensor,
        discounts: Tensor,
        rewards: Tensor,
        values: Tensor,
        bootstrap: Tensor,
    ) -> Results:
        rhos = tf.minimum(tf.exp(log_rhos), 1)
        deltas = rhos * (rewards + discounts * _earlier(values, bootstrap) - values)
        vs = values + _backwards(deltas, discounts * rhos, tf.zeros_like(bootstrap))
        return vs, rhos * (rewards + discounts * _earlier(vs, bootstrap) - values)

    def lambda_returns(self, rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Results:
        steps = rewards + discounts * (1 - LAMBDA) * next_values
        return (_backwards(steps, LAMBDA * discounts, next_values[-1]),)

    def n_step(self, rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Results:
        returns = rewards + discounts * next_values
        for _ in range(WINDOW - 1):
            returns = rewards + discounts * _earlier(returns, next_values[-1])
        return (returns,)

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
        trace = LAMBDA * tf.minimum(_take(policy, next_actions) / behaviour, 1)
        taken = _take(next_q, next_actions)
        steps = rewards + discounts * (tf.reduce_sum(policy * next_q, -1) - trace * taken)
        return _regress(q, actions, _backwards(steps, discounts * trace, taken[-1]))

    def td_lambda(
        self, values: Tensor, rewards: Tensor, discounts: Tensor, bootstrap: Tensor
    ) -> Results:
        (returns,) = self.lambda_returns(rewards, discounts, _earlier(values, bootstrap))
        return with_gradient(lambda: 0.5 * tf.reduce_sum(tf.square(returns - values), 0), values)

    def td(self, values: Tensor, rewards: Tensor, discounts: Tensor, following: Tensor) -> Results:
        target = rewards + discounts * following
        return with_gradient(lambda: 0.5 * tf.square(target - values), values)

    def q_learning(
        self, q: Tensor, actions: Tensor, rewards: Tensor, discounts: Tensor, next_q: Tensor
    ) -> Results:
        return _regress(q, actions, rewards + discounts * tf.reduce_max(next_q, -1))

    def double_q(
        self,
        q: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_q: Tensor,
        selector: Tensor,
    ) -> Results:
        return self.sarsa(q, actions, rewards, discounts, next_q, tf.argmax(selector, -1, tf.int32))

    def sarsa(
        self,
        q: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_q: Tensor,
        next_actions: Tensor,
    ) -> Results:
        return _regress(q, actions, rewards + discounts * _take(next_q, next_actions))

    def projection(self, atoms: Tensor, probs: Tensor, support: Tensor) -> Results:
        """In linear time, for an even support. Both peers take quadratic time."""
        rows, bins = atoms.shape[0], support.shape[0]
        step = (support[-1] - support[0]) / (bins - 1)
        position = tf.clip_by_value((atoms - support[0]) / step, 0, bins - 1)
        left = tf.minimum(tf.floor(position), bins - 2)
        upper = probs * (position - left)
        places = tf.cast(left, tf.int32) + bins * tf.range(rows)[:, None]
        mass = tf.math.unsorted_segment_sum(
            [probs - upper, upper], [places, places + 1], rows * bins
        )
        return (tf.reshape(mass, [rows, bins]),)

    def c51(
        self,
        support: Tensor,
        logits: Tensor,
        actions: Tensor,
        rewards: Tensor,
        discounts: Tensor,
        next_logits: Tensor,
    ) -> Results:
        probs = tf.nn.softmax(next_logits)
        best = _take(probs, tf.argmax(tf.reduce_sum(probs * support, -1), -1))
        (target,) = self.projection(rewards[:, None] + discounts[:, None] * support, best, support)
        loss = tf.nn.softmax_cross_entropy_with_logits
        return with_gradient(lambda: loss(target, _take(logits, actions)), logits)

    def quantile(self, quantiles: Tensor, taus: Tensor, targets: Tensor) -> Results:
        def loss() -> Tensor:
            errors = targets[:, None, :] - quantiles[:, :, None]
            weights = tf.abs(taus[:, None] - tf.cast(errors < 0, errors.dtype))
            slopes = tf.clip_by_value(errors, -KAPPA, KAPPA)
            return tf.reduce_sum(tf.reduce_mean(weights * slopes * (errors - slopes / 2), 2), 1)

        return with_gradient(loss, quantiles)

    def entropy(self, logits: Tensor) -> Results:
        def loss() -> Tensor:
            log_p = tf.nn.log_softmax(logits)
            return -tf.reduce_sum(tf.exp(log_p) * log_p, -1)

        return with_gradient(loss, logits)

    def kl(self, old_logits: Tensor, logits: Tensor) -> Results:
        def loss() -> Tensor:
            log_p = tf.nn.log_softmax(old_logits)
            return tf.reduce_sum(tf.exp(log_p) * (log_p - tf.nn.log_softmax(logits)), -1)

        return with_gradient(loss, logits)

    def log_prob(self, logits: Tensor, actions: Tensor) -> Results:
        return with_gradient(lambda: _log_prob(logits, actions), logits)

    def ppo(self, new: Tensor, old: Tensor, advantages: Tensor) -> Results:
        return with_gradient(lambda: _surrogate(new, old, advantages), new)

    def grpo(self, new: Tensor, old: Tensor, ref: Tensor, scores: Tensor, mask: Tensor) -> Results:
        def loss() -> Tensor:
            weights, log_k = tf.cast(mask, new.dtype), ref - new
            tokens = _surrogate(new, old, scores) + KL_COST * (tf.exp(log_k) - log_k - 1)
            return tf.reduce_sum(tokens * weights, 0) / tf.reduce_sum(weights, 0)

        return with_gradient(loss, new)

    def normalise(self, advantages: Tensor) -> Results:
        centred = advantages - tf.reduce_mean(advantages)
        return (centred / (tf.math.reduce_std(advantages) + 1e-8),)

    def masked_mean(self, new: Tensor, mask: Tensor) -> Results:
        weights = tf.cast(mask, new.dtype)
        return with_gradient(lambda: tf.reduce_sum(new * weights) / tf.reduce_sum(weights), new)

    def squashed(self, mean: Tensor, log_std: Tensor, seed: Tensor) -> Results:
        def sample() -> Results:
            noise = tf.random.stateless_normal(mean.shape, seed)
            u = mean + tf.exp(log_std) * noise
            log_density = -0.5 * tf.square(noise) - log_std - 0.5 * math.log(2 * math.pi)
            log_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))
            return tf.tanh(u), tf.reduce_sum(log_density - log_slope, -1)

        return with_gradient(sample, mean, log_std)

    def two_hot(self, logits: Tensor, targets: Tensor, support: Tensor) -> Results:
        inside = tf.clip_by_value(targets, support[0], support[-1])[:, None]
        step = (support[-1] - support[0]) / (support.shape[0] - 1)
        return _cross_entropy(tf.nn.relu(1 - tf.abs(inside - support) / step), logits)

    def hl_gauss(self, logits: Tensor, targets: Tensor, edges: Tensor) -> Results:
        below = tf.math.erf((edges - targets[:, None]) / (SIGMA * math.sqrt(2)))
        masses = (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])
        return _cross_entropy(masses, logits)

    def linear(self, hidden: Tensor, weights: Tensor, tokens: Tensor) -> Results:
        def loss() -> Tensor:
            return _log_prob(tf.matmul(hidden, weights, transpose_b=True), tokens)

        return with_gradient(loss, hidden, weights)
