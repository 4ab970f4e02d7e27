"""Distributions over actions: choices, with illegal ones ruled out, a Gaussian, or both."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops._core.types import TensorLike
from rlops.agents._xla.graphs import IN_RANGE
from rlops.agents.environments.spaces import ActionSpace, MixedActions, choice_sizes
from rlops.agents.networks.scaling import ActionScaling, float32_bounds
from rlops.agents.settings import Settings


class Choice:
    """One of `size` actions. Logits and masks are `[B, size]`, and actions `[B]`."""

    def __init__(self, size: int) -> None:
        self.size = size

    def choose(
        self, logits: tf.Tensor, seed: tf.Tensor | None, legal: TensorLike = None
    ) -> tf.Tensor:
        """The most likely actions, or with a `seed` random ones; −1 where there is none."""
        scores = self._legal_logits(logits, legal)
        action = tf.argmax(scores, axis=-1, output_type=tf.int32)
        if seed is not None:
            action = tf.cast(self.sample(logits, seed, legal), tf.int32)
        return tf.where(tf.reduce_any(tf.math.is_nan(scores), axis=-1), -1, action)

    def sample(self, logits: tf.Tensor, seed: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """Random actions."""
        return tf.random.stateless_categorical(self._legal_logits(logits, legal), 1, seed)[:, 0]

    def log_prob(self, logits: tf.Tensor, action: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B]` log-probabilities of `action`."""
        return rlops.batched_index(tf.nn.log_softmax(self._legal_logits(logits, legal)), action)

    def entropy(self, logits: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B]` entropies."""
        return rlops.discrete_policy_entropy_loss(self._legal_logits(logits, legal)).extra.entropy

    def probs(self, logits: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B, size]` probabilities, 0 where illegal."""
        return tf.nn.softmax(self._legal_logits(logits, legal))

    def _legal_logits(self, logits: tf.Tensor, legal: TensorLike) -> tf.Tensor:
        return logits if legal is None else rlops.masked_logits(logits, legal)


class Choices(Choice):
    """`N` independent choices. Their logits and masks lie side by side; actions are `[B, N]`."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(sum(sizes))
        # Padded to the largest size, all the choices are one `[B, N, K]` softmax.
        self._is_real = np.arange(max(sizes)) < np.array(sizes)[:, None]
        self._columns = np.zeros(self._is_real.shape, np.int32)
        self._columns[self._is_real] = np.arange(self.size)

    def sample(self, logits: tf.Tensor, seed: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        count, largest = self._is_real.shape
        rows = tf.reshape(self._legal_logits(logits, legal), [-1, largest])
        return tf.reshape(tf.random.stateless_categorical(rows, 1, seed), [-1, count])

    def log_prob(self, logits: tf.Tensor, action: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        return tf.reduce_sum(super().log_prob(logits, action, legal), axis=1)

    def entropy(self, logits: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        return tf.reduce_sum(super().entropy(logits, legal), axis=1)

    def probs(self, logits: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        padded = tf.reshape(super().probs(logits, legal), [-1, self._is_real.size])
        return tf.gather(padded, np.flatnonzero(self._is_real), axis=1, name=IN_RANGE)

    def _legal_logits(self, logits: tf.Tensor, legal: TensorLike) -> tf.Tensor:
        padded = tf.gather(logits, self._columns, axis=1, name=IN_RANGE)
        if legal is None:
            return tf.where(self._is_real, padded, -np.inf)
        legal = tf.gather(tf.cast(legal, tf.float32), self._columns, axis=1, name=IN_RANGE)
        return rlops.masked_logits(padded, tf.where(self._is_real, legal, 0.0))


class Switches(Choices):
    """`N` choices between 0 and 1."""

    def __init__(self, count: int) -> None:
        super().__init__([2] * count)

    def probs(self, logits: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B, N]` probabilities of 1."""
        return super().probs(logits, legal)[:, 1::2]


class Gaussian(tf.Module):
    """A diagonal Gaussian about a network's output, with the methods of `Choice`.

    It lives in unit terms, so that it starts out spread over any box.
    """

    def __init__(self, space: spaces.Box, settings: Settings) -> None:
        super().__init__()
        self.size = spaces.flatdim(space)
        self.log_std = tf.Variable(tf.fill([self.size], math.log(settings.initial_std)))
        self._scaling = ActionScaling(space, settings)
        self._low, self._high = float32_bounds(space)

    def choose(self, mean: tf.Tensor, seed: tf.Tensor | None, legal: None = None) -> tf.Tensor:
        """Actions within the box: the most likely, or with a `seed` random ones."""
        action = self._scaling.from_unit(mean) if seed is None else self.sample(mean, seed)
        return tf.clip_by_value(action, self._low, self._high)

    def sample(self, mean: tf.Tensor, seed: tf.Tensor, legal: None = None) -> tf.Tensor:
        """Random actions, which may lie outside the box."""
        noise = tf.random.stateless_normal(tf.shape(mean), seed)
        return self._scaling.from_unit(mean + tf.exp(self.log_std) * noise)

    def log_prob(self, mean: tf.Tensor, action: tf.Tensor, legal: None = None) -> tf.Tensor:
        """`[B]` log-densities of `action`."""
        log_std = tf.broadcast_to(self.log_std, tf.shape(mean))
        return rlops.gaussian_log_prob(self._scaling.to_unit(action), mean, log_std)

    def entropy(self, mean: tf.Tensor, legal: None = None) -> tf.Tensor:
        """`[B]` entropies."""
        return tf.broadcast_to(rlops.gaussian_entropy(self.log_std), tf.shape(mean)[:1])


class Mixed(tf.Module):
    """`Choices` and a `Gaussian` that are independent, with outputs and actions side by side.

    Actions are float32 `[B, N + D]`. Masks and `probs` are those of the choices alone.
    """

    def __init__(self, space: MixedActions, settings: Settings) -> None:
        super().__init__()
        self.choices = Choices(choice_sizes(space))
        self.gaussian = Gaussian(space.numbers, settings)
        self.size, self.mask_size = self.choices.size + self.gaussian.size, self.choices.size
        self._count = space.choices.shape[0]

    def choose(
        self, output: tf.Tensor, seed: tf.Tensor | None, legal: TensorLike = None
    ) -> tf.Tensor:
        """The most likely actions, or with a `seed` random ones."""
        logits, mean = self._split(output)
        first, second = (None, None) if seed is None else tf.unstack(tf.random.split(seed))
        choices = self.choices.choose(logits, first, legal)
        return tf.concat([tf.cast(choices, tf.float32), self.gaussian.choose(mean, second)], 1)

    def sample(self, output: tf.Tensor, seed: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """Random actions, whose numbers may lie outside their box."""
        (logits, mean), (first, second) = self._split(output), tf.unstack(tf.random.split(seed))
        choices = self.choices.sample(logits, first, legal)
        return tf.concat([tf.cast(choices, tf.float32), self.gaussian.sample(mean, second)], 1)

    def log_prob(self, output: tf.Tensor, action: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B]`: the log-probability of the choices plus the log-density of the numbers."""
        logits, mean = self._split(output)
        choices, numbers = tf.cast(action[:, : self._count], tf.int32), action[:, self._count :]
        return self.choices.log_prob(logits, choices, legal) + self.gaussian.log_prob(mean, numbers)

    def entropy(self, output: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B]` entropies."""
        logits, mean = self._split(output)
        return self.choices.entropy(logits, legal) + self.gaussian.entropy(mean)

    def probs(self, output: tf.Tensor, legal: TensorLike = None) -> tf.Tensor:
        """`[B, mask_size]` probabilities of the choices."""
        return self.choices.probs(self._split(output)[0], legal)

    def _split(self, output: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return output[:, : self.mask_size], output[:, self.mask_size :]


def action_distribution(space: ActionSpace, settings: Settings) -> Gaussian | Choice | Mixed:
    """What turns its `size` outputs of a network into actions of `space`.

    It has `sample(outputs, seed, legal)`, `log_prob(outputs, action, legal)` and
    `entropy(outputs, legal)`, where `legal` is a mask or None.
    """
    if isinstance(space, spaces.Box):
        return Gaussian(space, settings)
    if isinstance(space, MixedActions):
        return Mixed(space, settings)
    sizes = choice_sizes(space)
    if isinstance(space, spaces.MultiBinary):
        return Switches(len(sizes))
    return Choices(sizes) if isinstance(space, spaces.MultiDiscrete) else Choice(*sizes)
