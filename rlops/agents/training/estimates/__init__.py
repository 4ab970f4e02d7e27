"""Judges a policy from logged steps, without running it."""

from rlops.agents.training.estimates.estimators import Estimate, ValueReport
from rlops.agents.training.estimates.runs import estimate_value

__all__ = ["Estimate", "ValueReport", "estimate_value"]
