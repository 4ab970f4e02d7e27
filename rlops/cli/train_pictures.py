"""The pictures that `rlops train` leaves in a run's directory."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rlops import inspection
from rlops._core import storage
from rlops.agents.training.checkpoints import LEARNING_CURVE, RETURN_DISTRIBUTION
from rlops.agents.training.run import Run
from rlops.inspection.plot import add_legend, new_figure


def save_pictures(run: Run, directory: Path) -> list[str]:
    """Saves the learning curve and, if the agent has one, its return distribution; names them."""
    has_env = run.config.env or run.config.eval_env
    figures = {LEARNING_CURVE: _learning_curve(run) if has_env else _loss_curve(run)}
    if has_env and hasattr(run.policy, "distribution"):
        with run.make_env() as env:
            observation, _ = env.reset(seed=run.config.seed)
        title = f"{run.config.agent} on {run.config.source}: discounted return from a first state"
        plot = inspection.return_distributions(run.policy, observation, title=title)
        figures[RETURN_DISTRIBUTION] = plot.figure
    for name, figure in figures.items():
        with storage.atomic_file(directory / name) as file:
            figure.savefig(file, format="png")
    return list(figures)


def _learning_curve(run: Run) -> Figure:
    config, rows = run.config, [row for row in run.history if row["eval_return"] is not None]
    step, returns, error = (
        np.array([row[name] for row in rows], float)
        for name in ("step", "eval_return", "eval_standard_error")
    )
    figure, axes = new_figure(f"{config.agent} on {config.source}, seed {config.seed}", (7, 4.2))
    axes.plot(step, returns, "o-", markersize=4, label="evaluation, ± 2 standard errors")
    axes.fill_between(step, returns - 2 * error, returns + 2 * error, alpha=0.2)
    episodes = np.reshape(run.episodes, (-1, 2)).T
    axes.plot(*episodes, ".", markersize=3, alpha=0.6, zorder=1, label="training episodes")
    if config.stop_at is not None:
        axes.axhline(config.stop_at, color="grey", linestyle="--", linewidth=1, label="target")
    axes.set(
        xlabel="environment steps" if config.env else "updates", ylabel="return", xlim=(0, None)
    )
    add_legend(axes)
    return figure


def _loss_curve(run: Run) -> Figure:
    """With no environment there is no return to draw."""
    figure, axes = new_figure(f"{run.config.agent} on {run.config.source}", (7, 4.2))
    axes.plot(
        *np.array([(x["step"], x.get("loss")) for x in run.history], float).T, "o-", markersize=4
    )
    axes.set(xlabel="updates", ylabel="loss", xlim=(0, None))
    return figure
