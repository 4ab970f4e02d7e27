"""Every estimate of a policy's value that logged steps support, and why they support no other."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from scipy import stats

import rlops
from rlops.agents.training.estimates.episodes import Episodes, PolicyFunction, UnsupportedError
from rlops.agents.training.estimates.fitted_q import FittedQ, fitted_q_evaluation
from rlops.agents.training.estimates.pairs import Pairs, require_coverage

FEWEST_EPISODES, FEWEST_EFFECTIVE_EPISODES = 20, 100
_WEIGHTED = (
    "importance_sampling",
    "self_normalized_importance_sampling",
    "doubly_robust",
    "self_normalized_doubly_robust",
)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """One method's answer.

    Attributes:
      value: the expected discounted return, or None where the data cannot support the method.
      interval: the ends of a 95% confidence interval, or None where one could not be trusted.
      reason: why there is no value, or no interval.
    """

    value: float | None = None
    interval: tuple[float, float] | None = None
    reason: str | None = None


@dataclasses.dataclass(frozen=True)
class ValueReport:
    """Estimates of the discounted return of an episode's first steps, from the logged starts.

    Attributes:
      data: what was read, in words.
      discount: γ.
      horizon: how many steps count.
      episodes: how many the log has.
      estimates: `"logged"` is the logged policy's own value. The judged policy has `"fitted_q"`,
        and where the log has probabilities `"importance_sampling"`, `"doubly_robust"`, and those
        two after `"self_normalized_"`.
    """

    data: str
    discount: float
    horizon: int
    episodes: int
    estimates: dict[str, Estimate]


def judge(episodes: Episodes, policy: PolicyFunction, seed: int = 0) -> ValueReport:
    """The value of `policy` by each method, beside the logged policy's."""
    rng, estimates = np.random.default_rng(seed), {}
    try:
        if len(episodes) < FEWEST_EPISODES:
            raise UnsupportedError(
                f"the log has too few episodes: {len(episodes)}, where {FEWEST_EPISODES} are needed"
            )
        pairs = Pairs(episodes, policy, rng)
        require_coverage(episodes, pairs, rng)
    except UnsupportedError as error:
        return _report(episodes, dict.fromkeys(_methods(episodes), Estimate(reason=str(error))))

    fitted = None
    try:
        fitted = fitted_q_evaluation(episodes, pairs, rng)
        reason = "the fit has a bias that resampling does not show"
        estimates["fitted_q"] = Estimate(fitted.value, reason=reason)
    except UnsupportedError as error:
        estimates["fitted_q"] = Estimate(reason=str(error))
    if episodes.steps.probability is not None:
        estimates |= weighted_estimates(episodes, pairs.log_probs, fitted)
    return _report(episodes, estimates)


def logged_estimate(episodes: Episodes) -> Estimate:
    """The logged policy's own value."""
    rewards, log_rhos = episodes.padded(episodes.steps.reward), episodes.log_cut_weights
    pcontinues = np.full(rewards.shape, float(episodes.discount))
    estimate = rlops.importance_sampling_value(
        rewards, pcontinues, log_rhos, mask=episodes.is_alive, self_normalize=True
    )
    return _with_interval(estimate, episodes.returns(rewards))


def weighted_estimates(
    episodes: Episodes, log_probs: np.ndarray | None, fitted: FittedQ | None
) -> dict[str, Estimate]:
    """The estimates that weigh each step by a policy's `[N]` log-probabilities of its action."""
    try:
        log_rhos = _log_rhos(episodes, log_probs)
    except UnsupportedError as error:
        return dict.fromkeys(_WEIGHTED, Estimate(reason=str(error)))

    rewards = episodes.padded(episodes.steps.reward)
    steps = rewards, np.full(rewards.shape, float(episodes.discount)), log_rhos
    returns = episodes.returns(np.exp(np.cumsum(log_rhos, 0)) * rewards)

    def both_forms(op: Callable[..., rlops.ValueEstimate], *model: np.ndarray) -> list[Estimate]:
        call = functools.partial(op, *steps, *model, mask=episodes.is_alive)
        return [_with_interval(call(self_normalize=x), returns) for x in (False, True)]

    estimates = both_forms(rlops.importance_sampling_value)
    if fitted is None:
        estimates += [Estimate(reason="it builds on fitted Q evaluation")] * 2
    else:
        estimates += both_forms(rlops.doubly_robust_value, fitted.q_values, fitted.values)
    return dict(zip(_WEIGHTED, estimates, strict=True))


def _log_rhos(episodes: Episodes, log_probs: np.ndarray | None) -> np.ndarray:
    """The `[horizon, episodes]` log-ratios, if enough episodes have weight under them."""
    if log_probs is None:
        raise UnsupportedError(
            "weighing continuous actions takes the policy's density, and a policy that is "
            "deterministic, or that bounds its draws, gives none"
        )
    assert episodes.steps.probability is not None
    log_rhos = episodes.padded(log_probs - np.log(episodes.steps.probability))
    log_rhos += np.where(episodes.is_alive, episodes.log_cut_weights, 0)

    # As a bandit that always pays 1, an episode is worth its weight, whose mean should be 1.
    totals = log_rhos.sum(0, keepdims=True)
    ones = np.ones_like(totals)
    mean, error, size = map(float, rlops.importance_sampling_value(ones, ones, totals))
    if size < FEWEST_EFFECTIVE_EPISODES:
        raise UnsupportedError(
            f"the effective sample size is {size:.3g} episodes, where {FEWEST_EFFECTIVE_EPISODES} "
            "are needed; a shorter horizon has more"
        )
    if not abs(mean - 1) <= 4 * error + 0.02:
        raise UnsupportedError(
            f"the weights have a mean of {mean:.3g} in place of 1, so the probabilities are wrong "
            "or the log lacks some of what the policy does"
        )
    return log_rhos


def _with_interval(estimate: rlops.ValueEstimate, returns: np.ndarray) -> Estimate:
    """Adds Student's interval, if the mean of such `[episodes]` returns is about normal."""
    value, error, size = map(float, estimate)
    if np.ptp(returns) <= 1e-9 * np.abs(returns).max():
        return Estimate(value, reason="the returns do not vary")
    # As in Cochran's rule, skewed returns need more episodes. Rare rewards need several successes.
    if len(returns) < max(FEWEST_EFFECTIVE_EPISODES, 5 * stats.skew(returns) ** 2):
        return Estimate(value, reason="the episodes are too few, or their returns too skewed")
    radius = float(stats.t.ppf(0.975, size - 1)) * error
    return Estimate(value, (value - radius, value + radius))


def _methods(episodes: Episodes) -> list[str]:
    has_probabilities = episodes.steps.probability is not None
    return ["fitted_q", *(_WEIGHTED if has_probabilities else ())]


def _report(episodes: Episodes, estimates: dict[str, Estimate]) -> ValueReport:
    estimates = {"logged": logged_estimate(episodes), **estimates}
    about = episodes.steps.describe(), episodes.discount, episodes.horizon, len(episodes)
    return ValueReport(*about, estimates)
