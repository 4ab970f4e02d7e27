"""Learning curves of several runs, as interquartile means with bootstrap intervals."""

import dataclasses
import functools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from rlops._core.checking.scalars import check_count, check_number
from rlops.inspection.plot import AS_TYPED, COLOURS, Plot, add_legend, new_figure

# Bounds the memory of the bootstrap, whatever the length of the curves.
_VALUES_A_BATCH = 1 << 22
_PANEL_COLUMNS = 3
_LABEL_CHARACTERS = 64


class Curve(NamedTuple):
    """One run's scores.

    Attributes:
      steps: `[N]`, increasing.
      scores: `[N]`, such as the mean return at each evaluation.
      solved: the run stopped because it reached its target, so its last score stands for later
        steps too. Any other run says nothing past its last step.
      environment: curves of different environments go in different panels, and are never pooled.
    """

    steps: ArrayLike
    scores: ArrayLike
    solved: bool = False
    environment: str = ""


class CurveSummary(NamedTuple):
    """The runs of one group on one environment.

    Attributes:
      environment: as in its curves.
      name: of the group.
      steps: `[N]` where any run has a score, within the range that all of them cover.
      scores: `[runs, N]`, interpolated linearly.
      interquartile_mean: `[N]`.
      low: `[N]` lower end of the interval; NaN for a single run.
      high: `[N]` its upper end.
      held: `[N]` how many of the runs had stopped as solved, and count with their last score.
    """

    environment: str
    name: str
    steps: np.ndarray
    scores: np.ndarray
    interquartile_mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    held: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class CurveComparison(Plot):
    """What `compare_curves` found.

    Attributes:
      summaries: one for each group in each environment, in the order drawn.
    """

    summaries: list[CurveSummary]


def compare_curves(
    groups: Mapping[str, Sequence[Curve]],
    *,
    confidence: float = 0.95,
    resamples: int = 2000,
    seed: int = 0,
    score_label: str = "return",
    title: str = "",
) -> CurveComparison:
    """Plots each group's interquartile mean over its runs, with a percentile bootstrap interval.

    The interquartile mean drops the best and the worst quarter of the runs, rounded down, at each
    step (Agarwal et al., 2021, "Deep RL at the Edge of the Statistical Precipice"). The bootstrap
    resamples whole runs. An interval holds at its own step, not for the curve as a whole.

    Each run is interpolated linearly between its own steps. Below four runs, the interquartile mean
    is the plain mean.

    Args:
      groups: by name, runs that differ only in their seeds. A curve may be `(steps, scores)`.
      confidence: the level of the intervals.
      resamples: of the bootstrap.
      seed: of the bootstrap.
      score_label: of the vertical axis.
      title: of the figure.

    >>> runs = [Curve([100], [score]) for score in (0, 4, 6, 90)]
    >>> compare_curves({"dqn": runs}).summaries[0].interquartile_mean.tolist()
    [5.0]
    """
    check_number("confidence", confidence, float, 1e-9, 1 - 1e-9, wanted="between 0 and 1")
    resamples = check_count("resamples", resamples)
    panels: dict[str, list[CurveSummary]] = {}
    for name, given in groups.items():
        curves = [_checked(Curve(*curve), name) for curve in given]
        if not curves:
            raise ValueError(f"compare_curves: the group {name!r} has no curves.")
        for environment in dict.fromkeys(curve.environment for curve in curves):
            own = [curve for curve in curves if curve.environment == environment]
            summary = _summarise(str(name), own, confidence, resamples, seed)
            panels.setdefault(environment, []).append(summary)
    if not panels:
        raise ValueError("compare_curves: groups is empty.")

    width = min(len(panels), _PANEL_COLUMNS)
    height = math.ceil(len(panels) / width)
    most_groups = max(map(len, panels.values()))
    size = max(7.5, 5.5 * width), (4.2 + 0.2 * most_groups) * height
    figure, grid = new_figure(title, size, height, width, squeeze=False)
    colours = {str(name): COLOURS[i % len(COLOURS)] for i, name in enumerate(groups)}
    for axes, (environment, own_summaries) in zip(grid.flat, panels.items(), strict=False):
        add_legend(axes, [_draw(axes, s, colours[s.name]) for s in own_summaries], below=True)
        axes.set_title(textwrap.fill(environment, _LABEL_CHARACTERS), **AS_TYPED)
        axes.set(xlabel="environment steps", ylabel=score_label, xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for unused in grid.flat[len(panels) :]:
        unused.remove()

    summaries = [summary for panel in panels.values() for summary in panel]
    key = f"Interquartile mean and its {100 * confidence:g}% interval. Thin: single runs."
    if any(summary.held.any() for summary in summaries):
        key += "\nDashed: solved runs count with their last score."
    figure.supxlabel(key, fontsize="small", color="0.35")
    return CurveComparison(figure, _table(summaries), summaries)


def _checked(curve: Curve, name: str) -> Curve:
    steps, scores = np.asarray(curve.steps, float), np.asarray(curve.scores, float)
    about = f"compare_curves: a curve of {name!r}"
    if steps.ndim != 1 or not steps.size or scores.shape != steps.shape:
        raise ValueError(
            f"{about} must have steps [N] and scores [N], with N ≥ 1; got {list(steps.shape)} and "
            f"{list(scores.shape)}."
        )
    if not np.isfinite([steps, scores]).all():
        raise ValueError(f"{about} holds NaN or infinity.")
    if (np.diff(steps) <= 0).any():
        raise ValueError(f"{about} has steps that do not increase.")
    return curve._replace(steps=steps, scores=scores)


def _summarise(
    name: str, curves: list[Curve], confidence: float, resamples: int, seed: int
) -> CurveSummary:
    from scipy import stats  # Slow to import, and no other plot needs it.

    interquartile_mean = functools.partial(stats.trim_mean, proportiontocut=0.25)
    own_steps = [np.asarray(curve.steps) for curve in curves]
    ends = np.array([steps[-1] for steps in own_steps])
    first = max(steps[0] for steps in own_steps)
    last = ends[[not curve.solved for curve in curves]].min(initial=ends.max())
    if first > last:
        raise ValueError(
            f"compare_curves: the runs of {name!r} share no step: one starts at {first:.12g}, and "
            f"another ends at {last:.12g}."
        )
    steps = np.unique(np.concatenate(own_steps).clip(first, last))
    scores = np.array([np.interp(steps, np.asarray(c.steps), np.asarray(c.scores)) for c in curves])
    low = high = np.full(len(steps), np.nan)
    if len(curves) > 1:
        low, high = stats.bootstrap(
            [scores],
            interquartile_mean,
            n_resamples=resamples,
            batch=max(_VALUES_A_BATCH // scores.size, 1),
            vectorized=True,
            confidence_level=confidence,
            method="percentile",
            rng=np.random.default_rng(seed),
        ).confidence_interval
    held = (ends[:, None] < steps).sum(axis=0)
    middle = interquartile_mean(scores, axis=0)
    return CurveSummary(curves[0].environment, name, steps, scores, middle, low, high, held)


def _draw(axes: Axes, summary: CurveSummary, colour: tuple[float, ...]) -> tuple[Artist, str]:
    """Draws one group, and returns its entry in the legend."""
    steps, middle, runs = summary.steps, summary.interquartile_mean, len(summary.scores)
    if runs > 1:
        axes.plot(steps, summary.scores.T, color=colour, linewidth=0.5, alpha=0.35)
        axes.fill_between(steps, summary.low, summary.high, color=colour, alpha=0.18, linewidth=0)
    if len(steps) == 1:
        axes.vlines(steps, summary.low, summary.high, color=colour)
    live = np.count_nonzero(summary.held == 0)
    marker = "o" if len(steps) == 1 else ""
    (line,) = axes.plot(steps[:live], middle[:live], color=colour, linewidth=2, marker=marker)
    after = slice(max(live - 1, 0), None)
    axes.plot(steps[after], middle[after], "--", color=colour, linewidth=2)
    label = f"{summary.name} ({runs} run{'s' * (runs > 1)})"
    return line, textwrap.fill(label, _LABEL_CHARACTERS)


def _table(summaries: list[CurveSummary]) -> dict[str, np.ndarray]:
    """One row for each step of each group."""
    parts = [
        {
            "environment": np.full(len(s.steps), s.environment),
            "name": np.full(len(s.steps), s.name),
            "step": s.steps,
            "runs": np.full(len(s.steps), len(s.scores)),
            "held": s.held,
            "interquartile_mean": s.interquartile_mean,
            "low": s.low,
            "high": s.high,
        }
        for s in summaries
    ]
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
