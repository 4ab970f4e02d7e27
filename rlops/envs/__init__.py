"""Environments written in TensorFlow ops, which a compiled function can step."""

import gymnasium

from rlops.envs.adapter import as_gymnasium
from rlops.envs.base import TensorEnv
from rlops.envs.checks import check
from rlops.envs.classic import BY_ID, Acrobot, CartPole, MountainCar, Pendulum
from rlops.envs.rollouts import Carry, Transition, rollout, start

__all__ = [
    "Acrobot",
    "Carry",
    "CartPole",
    "MountainCar",
    "Pendulum",
    "TensorEnv",
    "Transition",
    "as_gymnasium",
    "check",
    "rollout",
    "start",
]

for _id, _kind in BY_ID.items():
    gymnasium.register(
        _id,
        _kind.make_for_gymnasium,
        reward_threshold=gymnasium.spec(_kind.original).reward_threshold,
        max_episode_steps=_kind.max_steps,
    )
