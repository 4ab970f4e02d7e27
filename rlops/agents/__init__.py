"""Policies that show their Q-values, their export, and small complete agents.

Each name loads its module on first use, so the policies need neither Gymnasium nor Sonnet.
"""

import importlib
from typing import Any

_MODULES = {
    "CategoricalQPolicy": "policy_discrete",
    "ContinuousQPolicy": "policy_actor_critic",
    "PolicyOutput": "policy",
    "QPolicy": "policy_discrete",
    "QuantileQPolicy": "policy_discrete",
    "RecurrentOutput": "policy_discrete",
    "RecurrentQPolicy": "policy_discrete",
    "Regulator": "regulator",
    "ReturnDistribution": "policy_discrete",
    "Run": "runs",
    "RunConfig": "config",
    "RunError": "errors",
    "ValueOutput": "policy_actor_critic",
    "ValuePolicy": "policy_actor_critic",
    "load_policy": "export",
    "load_run": "runs",
    "train": "training",
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
