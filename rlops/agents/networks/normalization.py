"""Running statistics that bring observations and rewards to unit size before an agent sees them."""

import gymnasium as gym
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops._core.types import TensorLike
from rlops.agents.environments import spaces as nests
from rlops.agents.environments.spaces import Observation, split_mask
from rlops.agents.settings import Settings
from rlops.envs.base import array_spaces

_LIMIT = 10.0
# Added to a variance. Any that counts beside real ones would make results depend on the units.
_EPSILON = {"unit_free": 1e-30, "cleanrl": 1e-8}


class StandardScores(tf.Module):
    """Standardises the floats of an observation, or with `integers` its integers.

    Only a `Box` holds quantities. Bytes are left out, since they are scaled by their bounds.
    """

    def __init__(self, space: gym.Space, settings: Settings, *, integers: bool = False) -> None:
        super().__init__()
        self._is_unit_free, self._integers = settings.scaling_rules == "unit_free", integers
        self.space = space

        def is_chosen(part: gym.Space) -> bool:
            is_wanted = settings.normalize_observations and part.dtype != "uint8"
            if not (is_wanted and isinstance(part, spaces.Box)):
                return False
            if self._is_unit_free:
                return part.dtype.kind in ("iu" if integers else "f")
            return not integers and (part is space or part.dtype.kind == "f")

        parts = tf.nest.flatten(array_spaces(space))
        self.moments = [rlops.RunningMoments(x.shape) if is_chosen(x) else None for x in parts]
        self.is_active = any(self.moments)
        self._epsilon = _EPSILON[settings.scaling_rules]

    def __call__(self, observation: Observation) -> Observation:
        """A `[B, ...]` batch in the same structure. A mask stays as it is."""
        if not self.is_active:
            return observation
        observation, legal = split_mask(observation)
        pairs = zip(self.moments, tf.nest.flatten(observation), strict=True)
        arrays = [x if moments is None else self._scores(x, moments) for moments, x in pairs]
        observation = tf.nest.pack_sequence_as(observation, arrays)
        return observation if legal is None else nests.MaskedObservation(observation, legal)

    def update(self, observation: Observation) -> None:
        """Counts a `[B, ...]` batch."""
        arrays = tf.nest.flatten(split_mask(observation)[0])
        for moments, x in zip(self.moments, arrays, strict=True):
            if moments is not None:
                moments.update(tf.cast(x, tf.float64))

    def _scores(self, x: TensorLike, statistics: rlops.RunningMoments) -> tf.Tensor:
        x, moments = tf.convert_to_tensor(x), statistics.moments
        if x.dtype.is_integer:  # In float32, a large count such as a clock would lose its digits.
            whole = tf.round(moments.mean)
            x = tf.cast(tf.cast(x, tf.int64) - tf.cast(whole, tf.int64), tf.float32)
            moments = moments._replace(mean=moments.mean - whole)
        limit = _LIMIT**4 if self._is_unit_free else _LIMIT
        scores = rlops.standardize(x, moments, epsilon=self._epsilon, clip=limit)
        if self._is_unit_free:
            # Nothing was learned of a number that never varied, so another value must not count.
            varies = statistics.variance > tf.square(1e-9 * statistics.mean)
            scores = tf.where(varies, scores, 0.0)
            # Until there are statistics, floats show nothing of their units. Integers do, since a
            # network that is used outside a run never gets any.
            scores = tf.where(moments.count > 0, scores, x if self._integers else 0.0)
            # Clipping would make all rare values look alike.
            usual = tf.clip_by_value(scores, -_LIMIT, _LIMIT)
            scores = usual + tf.sign(scores) * tf.math.log(1 + tf.abs(scores - usual))
        # For TFLite, where a choice between single numbers can lose their axes.
        return tf.reshape(scores, [-1, *statistics.mean.shape])


class Normalization(tf.Module):
    """What a loop applies before an agent sees a step. Its statistics change once a round.

    Attributes:
      observations: gives a batch with its floats standardised.
    """

    def __init__(self, observation_space: gym.Space, settings: Settings) -> None:
        super().__init__()
        self.observations = StandardScores(observation_space, settings)
        self.returns = rlops.RunningMoments() if settings.normalize_rewards else None
        self.largest_reward = None
        if settings.normalize_rewards and settings.scaling_rules == "unit_free":
            self.largest_reward = tf.Variable(0.0, dtype=tf.float64, trainable=False)

    def reward_scale(self) -> tf.Tensor:
        """What rewards are divided by, and so what the agent's values are multiplied by."""
        if self.returns is None:
            return tf.constant(1.0)
        if self.largest_reward is None:
            return tf.cast(tf.sqrt(self.returns.variance + _EPSILON["cleanrl"]), tf.float32)
        # Unlike a standard deviation, this is not near 0 where every episode pays much the same.
        size = tf.sqrt(self.returns.variance + tf.square(self.returns.mean))
        # A rare large reward raises the scale. Clipping it would change which policy is best.
        scale = tf.cast(tf.maximum(size, self.largest_reward / _LIMIT), tf.float32)
        return tf.where(self.largest_reward > 0, scale, 1.0)

    def rewards(self, reward: TensorLike) -> TensorLike:
        """Rewards over `reward_scale`."""
        if self.returns is None:
            return reward
        scaled = reward / self.reward_scale()
        return tf.clip_by_value(scaled, -_LIMIT, _LIMIT) if self.largest_reward is None else scaled

    def count_rewards(self, rewards: tf.Tensor, returns: tf.Tensor) -> None:
        """Adds `[B]` rewards, and the discounted sums that they brought their episodes to."""
        if self.returns is not None:
            self.returns.update(returns)
        if self.largest_reward is not None:
            largest = tf.cast(tf.reduce_max(tf.abs(rewards)), tf.float64)
            self.largest_reward.assign(tf.maximum(self.largest_reward, largest))
