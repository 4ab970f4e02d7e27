"""Judges a run's policy on a table of logged steps."""

import functools

import numpy as np
from gymnasium import spaces

from rlops.agents.data import Layout, LoggedSteps, read_data
from rlops.agents.data.columns import Names
from rlops.agents.data.logged_steps import observation_space
from rlops.agents.data.reading import Source
from rlops.agents.errors import RunError
from rlops.agents.policies.base import Policy
from rlops.agents.settings import require_number
from rlops.agents.training.estimates.episodes import Episodes, UnsupportedError
from rlops.agents.training.estimates.estimators import ValueReport, judge
from rlops.agents.training.run import Run


def estimate_value(
    run: Run,
    data: Source,
    *,
    columns: Names | None = None,
    max_steps: int | None = None,
    sample: bool | None = None,
    seed: int = 0,
) -> ValueReport:
    """Estimates the value of a run's policy from logged steps, without running it.

    Every estimate is the expected return of an episode's first `horizon` steps, under the run's
    discount and from the logged first observations. The horizon ends where cuts, such as time
    limits, have taken half of the episodes, where fewer than 1% go on, where the discount falls
    below 0.001, or at 1,000 steps. The time of a cut must not depend on how an episode was going.

    Args:
      run: from `train` or `load_run`.
      data: as for `train`. Steps that the run was trained on flatter it, so hold some out.
      columns: as for `train`; by default those of the run's own data.
      max_steps: a shorter horizon.
      sample: whether a stochastic policy samples; by default as in the run.
      seed: the same one gives the same estimates.

    Returns:
      The estimates. One that the data cannot support has a reason in place of a value.

    Raises:
      RunError: the data cannot be read, or does not fit the run's observations and actions.
    """
    seed = require_number("seed", seed, int, 0)
    if max_steps is not None:
        max_steps = require_number("max_steps", max_steps, int, 1)
    policy = run._policy(run.config.sample if sample is None else sample)
    steps = read_data(data, columns, like=run.layout or _environment_layout(run))
    assert isinstance(run.observation_space, spaces.Box)
    _require_within(steps, run.observation_space)
    return judge(
        Episodes(steps, run.discount, max_steps), functools.partial(_answer, run, policy), seed
    )


def _environment_layout(run: Run) -> Layout:
    """How a table holds the observations and actions of the environment that the run learned in."""
    observations, actions = run.observation_space, run.policy.action_space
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
        return Layout(observed, spaces.Box(-np.inf, np.inf, (spaces.flatdim(actions),)))
    return Layout(observed, actions)


def _require_within(steps: LoggedSteps, space: spaces.Box) -> None:
    """Refuses observations that the run's environment cannot give, as from columns out of order."""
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


def _answer(run: Run, policy: Policy, observations: np.ndarray, seed: int) -> np.ndarray:
    """The run's `policy` as a `PolicyFunction`."""
    if hasattr(policy, "initial_state"):
        raise UnsupportedError("the policy is recurrent, so its action depends on more than a row")
    if run.agent.settings.action_masks:
        raise UnsupportedError("the policy needs to know the legal actions, which a log lacks")
    batch = observations.reshape(-1, *run.observation_space.shape or ())
    if not isinstance(policy.action_space, spaces.Discrete):
        actions = policy.env_action(batch, **{"seed": seed} if policy.samples else {})
        return np.reshape(actions, (len(batch), -1))
    if policy.samples:
        return np.asarray(policy.action_probs(batch))  # type: ignore[attr-defined]
    return np.eye(policy.action_space.n, dtype=np.float32)[policy.act(batch).action]
