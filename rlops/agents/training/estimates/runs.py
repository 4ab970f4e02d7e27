"""Judges a run's policy on a table of logged steps."""

import functools
from typing import cast

import numpy as np
from gymnasium import spaces

from rlops.agents.data import read_data
from rlops.agents.data.columns import Names
from rlops.agents.data.environments import read_for_spaces, require_within
from rlops.agents.data.reading import Source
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
    if run.layout:
        steps = read_data(data, columns, like=run.layout)
        require_within(steps, cast(spaces.Box, run.observation_space))
    else:
        steps = read_for_spaces(data, columns, run.observation_space, run.policy.action_space)
    return judge(
        Episodes(steps, run.discount, max_steps), functools.partial(_answer, run, policy), seed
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
