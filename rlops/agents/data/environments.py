"""Logged steps that must fit the spaces of an environment."""

import dataclasses

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rlops.agents.data.columns import Names
from rlops.agents.data.logged_steps import Layout, LoggedSteps, observation_space
from rlops.agents.data.reading import Source, read_data
from rlops.agents.errors import RunError


def read_for_spaces(
    source: Source, columns: Names | None, observations: gym.Space, actions: gym.Space | None
) -> LoggedSteps:
    """`read_data` for an environment with these spaces. The layout has its actions, flattened."""
    if not (
        isinstance(observations, spaces.Box) and isinstance(actions, spaces.Discrete | spaces.Box)
    ):
        raise RunError(
            "A table holds one array of observations, and one discrete action or a vector of "
            f"continuous ones. This run has {observations} and {actions}."
        )
    if observations.dtype == np.uint8 and len(observations.shape) > 1:
        observed = observation_space(observations.shape, "uint8")
    else:
        observed = observation_space((spaces.flatdim(observations),), "float32")
    if isinstance(actions, spaces.Box):
        actions = spaces.Box(actions.low.astype("f4").ravel(), actions.high.astype("f4").ravel())
    steps = read_data(source, columns, like=Layout(observed, actions))
    require_within(steps, observations)
    return dataclasses.replace(
        steps, layout=dataclasses.replace(steps.layout, action_space=actions)
    )


def require_actions_within(steps: LoggedSteps) -> None:
    """Refuses continuous actions well outside of the layout's, which no policy could then take."""
    if isinstance(space := steps.layout.action_space, spaces.Box):
        least, most = steps.action.min(0), steps.action.max(0)
        slack = 0.1 * (space.high - space.low)
        for i in np.flatnonzero((least < space.low - slack) | (most > space.high + slack)):
            raise RunError(
                f"Entry {i} of the actions in {steps.source} runs from {least[i]:.6g} to "
                f"{most[i]:.6g}, and this run acts from {space.low[i]:.6g} to {space.high[i]:.6g}. "
                "Check the units, or clip the logged actions."
            )


def require_within(steps: LoggedSteps, space: spaces.Box) -> None:
    """Refuses observations that an environment cannot give, as from columns out of order."""
    observed = steps.observation.reshape(len(steps), -1)
    low, high = (bound.ravel().astype(float) for bound in (space.low, space.high))
    least, most = observed.min(0), observed.max(0)
    slack = 0.01 * (most - least + np.abs(most))
    for i in np.flatnonzero((least < low - slack) | (most > high + slack)):
        raise RunError(
            f"Entry {i} of the observations in {steps.source} runs from {least[i]:.6g} to "
            f"{most[i]:.6g}, and that of the run's environment from {low[i]:.6g} to {high[i]:.6g}. "
            "Check the units, and give the order of the columns with --column observation=NAMES."
        )
