"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor is held near the logged actions."""

import dataclasses

import tensorflow as tf

import rlops
from rlops import agents
from rlops.agents import Batch, setting


@dataclasses.dataclass(frozen=True)
class TD3BCSettings(agents.TD3Settings):
    """TD3+BC's hyperparameters. Layer normalisation bounds Q where the data has no actions."""

    discount: float = 0.98
    layer_norm: bool = True
    alpha: float = setting(15.0, "weight of Q against cloning; lower stays nearer to the data")


class TD3BC(agents.TD3):
    """It has the networks of TD3, so a run of that agent can start from one of this."""

    settings_class = TD3BCSettings
    settings: TD3BCSettings
    default_steps = 30_000

    def actor_loss(
        self, batch: Batch, action: tf.Tensor, q: tf.Tensor, tape: tf.GradientTape
    ) -> tf.Tensor:
        own, logged = (tf.math.divide_no_nan(x, self.bounds.radius) for x in (action, batch.action))
        return rlops.td3_bc_actor_loss(own, logged, q, self.settings.alpha).loss
