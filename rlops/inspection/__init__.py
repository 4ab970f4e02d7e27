"""Pictures of what a Q-function has learned, each with its numbers.

`q` is a policy of `rlops.agents`, live or loaded from an export, or any callable on a batch:

- `q(states)` giving `[N, A]` for discrete actions;
- `q(states, actions)` giving `[N]` or `[N, 1]` for continuous ones;
- along an episode, also `q(states)` giving state values `[N]` or `[N, 1]`.
"""

from rlops.inspection.distributions import ReturnDistributions, return_distributions
from rlops.inspection.episodes import Episode, record_episode
from rlops.inspection.grid import QComparison, QGrid, compare_q, q_grid, states_through
from rlops.inspection.plot import Plot
from rlops.inspection.predictions import (
    EpisodeValues,
    RealisedReturns,
    predicted_against_realised,
    q_along_episode,
)

__all__ = [
    "Episode",
    "EpisodeValues",
    "Plot",
    "QComparison",
    "QGrid",
    "RealisedReturns",
    "ReturnDistributions",
    "compare_q",
    "predicted_against_realised",
    "q_along_episode",
    "q_grid",
    "record_episode",
    "return_distributions",
    "states_through",
]
