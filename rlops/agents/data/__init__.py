"""Logged steps, read from a table, a Minari data set or arrays."""

from rlops.agents.data.logged_steps import Layout, LoggedSteps
from rlops.agents.data.reading import read_data

__all__ = ["Layout", "LoggedSteps", "read_data"]
