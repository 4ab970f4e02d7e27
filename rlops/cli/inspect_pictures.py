"""Which pictures `rlops inspect` draws for which agent and environment."""

import argparse
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from rlops import inspection
from rlops.agents import regulator
from rlops.agents.errors import RunError
from rlops.agents.training.run import Run
from rlops.cli import options
from rlops.cli.inspect_entries import Entries
from rlops.cli.policy_view import play_options, view_of_policy
from rlops.inspection import observations as nests
from rlops.inspection.critic import Acts, BatchFunction, FunctionOrPolicy
from rlops.inspection.episodes import AnyEpisode
from rlops.inspection.observations import Observations

_STATE_POINTS, _ACTION_POINTS = 61, 201
_DEFAULT_DIMENSIONS = 4


class _States(NamedTuple):
    """The states of one picture of Q. `to_observations` makes a policy's input from `rows`."""

    suffix: str
    rows: np.ndarray
    label: str | None = None
    to_observations: Callable[[np.ndarray], Observations] | None = None
    masks: np.ndarray | None = None
    has_entries: bool = False


def pictures_of(run: Run, args: argparse.Namespace) -> Iterator[tuple[str, inspection.Plot]]:
    """Plays the episodes, and yields each picture with its file name."""
    policy, title = view_of_policy(run, args.seed), options.describe(run)
    learns_q = hasattr(policy, "q") or hasattr(policy, "q_values")
    if args.advantages and not learns_q:
        raise RunError(f"--advantages needs Q-values, and {run.config.agent} learns none.")
    with run.make_env() as env:
        space = env.action_space
        example = nests.structured(env.reset(seed=args.seed)[0], env.observation_space)
        entries = Entries(example, args.observation_names)
        dimensions = [entries.find(typed) for typed in args.state_dims or ()]
        count = space.n if isinstance(space, spaces.Discrete) else np.prod(space.shape or ())
        names = options.names("--action-names", args.action_names, int(count))
        if isinstance(space, spaces.Box) and args.action_dim not in range(count):
            raise RunError(f"--action-dim must be from 0 to {count - 1}; got {args.action_dim}.")
        limit, how = options.step_limit(args, run, env), play_options(run)
        episodes = [
            inspection.record_episode(env, policy, seed=seed, max_steps=limit, **how)
            for seed in range(args.seed, args.seed + args.episodes)
        ]

    discrete = isinstance(space, spaces.Discrete)
    named = functools.partial(_with_named_columns, action_names=names, discrete=discrete)
    for name, plot in _along_episodes(run, policy, episodes, names if discrete else None, args):
        yield name, named(plot)
    if not learns_q:
        return
    actions = _action_line(space, episodes, args.action_dim)
    for states in _state_lines(env, episodes, entries, dimensions):
        q, actor = _on_rows(policy, states.to_observations)
        unmasked = how["action_masks"] and states.masks is None
        for advantages in (False, True) if args.advantages else (False,):
            grid = inspection.q_grid(
                q,
                states.rows,
                actions,
                actor=actor,
                state_label=states.label,
                action_label=names[args.action_dim] if names and not discrete else None,
                action_names=names if discrete else None,
                legal_actions_masks=states.masks,
                advantages=advantages,
                title=title + ("\nAll actions, legal or not" if unmasked else ""),
            )
            name = "advantages" if advantages else "q_grid"
            yield name + states.suffix, named(grid, entries.names if states.has_entries else None)
    if isinstance(env.unwrapped, regulator.Regulator):
        yield "exact", _against_exact(env.unwrapped, policy, run.discount, title)


def _along_episodes(
    run: Run,
    policy: Acts,
    episodes: Sequence[AnyEpisode],
    names: list[str] | None,
    args: argparse.Namespace,
) -> Iterator[tuple[str, inspection.Plot]]:
    title, gamma = options.describe(run), run.discount
    if run.agent.settings.clip_rewards:
        episodes = [episode._replace(rewards=episode.rewards.clip(-1, 1)) for episode in episodes]
        title += "\nRewards clipped to ±1, as in training"
    along = functools.partial(inspection.q_along_episode, discount=gamma, title=title)
    yield "episode", along(policy, episodes[0], action_names=names)
    if args.advantages and hasattr(policy, "q_values"):
        yield "episode_advantages", along(policy, episodes[0], action_names=names, advantages=True)
    returns = inspection.predicted_against_realised(policy, episodes, discount=gamma, title=title)
    yield "returns", returns
    if hasattr(policy, "distribution"):
        first = nests.take_rows(episodes[0].observations, 0)
        plot = inspection.return_distributions(policy, first, action_names=names, title=title)
        yield "distributions", plot


def _state_lines(
    env: gymnasium.Env, episodes: Sequence[AnyEpisode], entries: Entries, dimensions: list[int]
) -> Iterator[_States]:
    """Lines through the median of the visited states; whole states where lines make no sense."""
    space, first = env.observation_space, episodes[0]
    visited = np.concatenate([entries.of(episode.observations) for episode in episodes])
    low, high = visited.min(axis=0), visited.max(axis=0)
    if not dimensions:
        # Only in a state that was visited is it known which actions are legal.
        if isinstance(first, inspection.MaskedEpisode) or not len(entries):
            yield _first_states(first)
            return
        if isinstance(space, spaces.Discrete):
            yield _States("", space.start + np.arange(space.n))
            return
        if isinstance(env.unwrapped.observation_space, spaces.Discrete):
            yield _States("", np.eye(len(entries), dtype=np.float32))
            return
        if isinstance(space, spaces.Box) and space.shape == (1,) and space.is_bounded():
            line = _line(visited, 0, space.low, space.high, _STATE_POINTS)
            yield _States("", line, entries.names[0] if entries.names else None, has_entries=True)
            return
    for i in dimensions or np.flatnonzero(low < high)[:_DEFAULT_DIMENSIONS].tolist():
        line = _line(visited, i, low, high, _STATE_POINTS)
        if entries.nested:
            line = np.unique(np.where(entries.whole, line.round(), line), axis=0)
        label = entries.names[i] if entries.names else None
        yield _States(f"_{i}", line, label, entries.observations, has_entries=True)


def _first_states(episode: AnyEpisode) -> _States:
    masks = getattr(episode, "legal_actions_masks", None)
    # The last observation has no action, and after a termination no mask.
    count = min(nests.count_rows(episode.observations) - (masks is not None), _STATE_POINTS)
    if masks is None and isinstance(episode.observations, np.ndarray):
        return _States("", episode.observations[:count])
    take = functools.partial(nests.take_rows, episode.observations)
    label, legal = "step of the first episode", None if masks is None else masks[:count]
    return _States("", np.arange(count), label, lambda x: nests.with_plain_tuples(take(x)), legal)


def _on_rows(
    policy: types.SimpleNamespace, to_observations: Callable[[np.ndarray], Observations] | None
) -> tuple[FunctionOrPolicy, BatchFunction | None]:
    """Q and, for continuous actions, the actor, as functions of a picture's rows."""
    if to_observations is None:
        return policy, None
    if not hasattr(policy, "q"):
        return lambda rows: policy.q_values(to_observations(rows)), None
    return (
        lambda rows, actions: policy.q(to_observations(rows), actions),
        lambda rows: policy.act(to_observations(rows)),
    )


def _with_named_columns(
    plot: inspection.Plot,
    state_names: list[str] | None = None,
    *,
    action_names: list[str] | None,
    discrete: bool,
) -> inspection.Plot:
    """Puts names in place of the numbers in columns such as `q_0` and `state_2`."""
    per_action = ("q", "advantage", "legal") if discrete else ("action", "actor_action")
    names = {"state": state_names, **dict.fromkeys(per_action, action_names)}
    table = {}
    for column, values in plot.table.items():
        prefix, _, number = column.rpartition("_")
        own = names.get(prefix) if number.isdigit() else None
        table[f"{prefix}_{own[int(number)]}" if own else column] = values
        if column == "action" and discrete and action_names:
            table["action_name"] = np.array(action_names)[values]
    return dataclasses.replace(plot, table=table)


def _action_line(
    space: gymnasium.Space, episodes: Sequence[AnyEpisode], dimension: int
) -> np.ndarray | None:
    if not isinstance(space, spaces.Box):
        return None
    taken = np.concatenate([episode.actions for episode in episodes])
    return _line(taken, dimension, space.low, space.high, _ACTION_POINTS)


def _line(
    seen: np.ndarray, dimension: int, low: np.ndarray, high: np.ndarray, count: int
) -> np.ndarray:
    """Points like those `seen`, with one entry going from `low` to `high`."""
    values = np.linspace(float(low[dimension]), float(high[dimension]), count)
    centre = np.median(seen, axis=0).astype(seen.dtype)
    return inspection.states_through(centre, dimension, np.unique(values.astype(seen.dtype)))


def _against_exact(
    env: regulator.Regulator, policy: Acts, discount: float, title: str
) -> inspection.Plot:
    bound = regulator.STATE_BOUND
    # Every optimal action is within ±3. With even counts, no cell lands exactly on a bound.
    states, actions = np.linspace(-bound, bound, 80), np.linspace(-3, 3, 120)
    beyond = "state is clipped" if env.clip else "episode terminates, at no cost"
    title = f"{title}\nBeyond the dashed lines the {beyond}"
    exact = functools.partial(env.optimal_q, discount=discount)
    comparison = inspection.compare_q(policy, exact, states, actions, title=title)
    for axes in comparison.figure.axes[:3]:
        for edge in -bound, bound:
            axes.plot(states, edge - states, "k--", linewidth=0.8)
    return comparison
