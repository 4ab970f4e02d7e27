"""Policies that show their Q-values, their export, and small complete agents.

Each name loads its module on first use, so the policies need neither Gymnasium nor Sonnet.
"""

import importlib
from typing import Any

_MODULES = {
    "Agent": "loops.agent",
    "Batch": "loops.off_policy",
    "C51": "algorithms.c51",
    "CategoricalQPolicy": "policies.discrete",
    "ContinuousQPolicy": "policies.actor_critic",
    "DDPG": "algorithms.ddpg",
    "DQN": "algorithms.dqn",
    "Impala": "algorithms.impala",
    "Network": "algorithms.networks",
    "OffPolicyAgent": "loops.off_policy",
    "OffPolicySettings": "loops.off_policy",
    "OnPolicyAgent": "algorithms.actor_critic",
    "Optimizer": "algorithms.optimizer",
    "PPO": "algorithms.ppo",
    "PQN": "algorithms.pqn",
    "PolicyOutput": "policies.base",
    "QPolicy": "policies.discrete",
    "QRDQN": "algorithms.qrdqn",
    "QuantileQPolicy": "policies.discrete",
    "RecurrentOutput": "policies.discrete",
    "RecurrentPPO": "algorithms.recurrent_ppo",
    "RecurrentQPolicy": "policies.discrete",
    "Regulator": "regulator",
    "ReturnDistribution": "policies.discrete",
    "Rollout": "loops.on_policy",
    "Run": "runs.run",
    "RunConfig": "runs.config",
    "RunError": "errors",
    "SAC": "algorithms.sac",
    "Settings": "loops.hyperparameters",
    "TD3": "algorithms.td3",
    "ValueOutput": "policies.actor_critic",
    "ValuePolicy": "policies.actor_critic",
    "load_policy": "policies.export",
    "load_run": "runs.run",
    "merge_time": "loops.on_policy",
    "new_default": "loops.hyperparameters",
    "setting": "loops.hyperparameters",
    "split_mask": "loops.observations",
    "split_time": "loops.on_policy",
    "train": "runs.launch",
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
