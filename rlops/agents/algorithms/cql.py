"""Conservative Q-learning (Kumar et al., 2020): DQN that distrusts actions the data lacks."""

import dataclasses

import tensorflow as tf

import rlops
from rlops import agents
from rlops.agents import Batch, setting


@dataclasses.dataclass(frozen=True)
class CQLSettings(agents.DQNSettings):
    """CQL's hyperparameters. Its two are in the units of scaled values, which are about 1."""

    priority_exponent: float = 0.0
    alpha: float = setting(0.03, "weight of the penalty; higher stays nearer to the data")
    temperature: float = setting(0.01, "of the soft maximum in the penalty", low=1e-9)


class CQL(agents.DQN):
    """It has the networks of DQN, so a run of that agent can start from one of this."""

    settings_class = CQLSettings
    settings: CQLSettings
    default_steps = 30_000

    def loss(self, batch: Batch, next_q_values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        settings, q = self.settings, self.network(batch.observation, training=True)
        next_targets = self.target_network(batch.next_observation)
        td = rlops.double_qlearning(
            *(q, batch.action, batch.reward, batch.discount, next_targets, next_q_values),
            huber_delta=settings.huber_delta,
        )
        legal = agents.split_mask(batch.observation)[1]
        penalty = rlops.cql_loss(
            q, batch.action, temperature=settings.temperature, legal_actions_mask=legal
        )
        return td.loss + settings.alpha * penalty.loss, td.extra.td_error
