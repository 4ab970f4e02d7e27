"""From rows in any order to the transitions of each episode."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlops.agents.data.cells import CellReader
from rlops.agents.data.columns import Roles, is_done
from rlops.agents.data.table import Column, Rows
from rlops.agents.errors import RunError

#: Episodes that run side by side take turns within fewer rows than this.
_LONG_BLOCK = 5
_SUMS = r"((grand |sub)?totals?|sum|summe|gesamt|mean|average):?"


class Transitions(NamedTuple):
    """For each transition, episode after episode: its row, the next row, and its flags.

    A transition that no row follows has its own row as the next.
    """

    rows: Rows
    next_rows: Rows
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]


def find_transitions(
    cells: CellReader, roles: Roles, observation: NDArray, next_observation: NDArray | None
) -> Transitions:
    """Puts the rows in order, and refuses an episode that is not one unbroken run of steps.

    Args:
        cells: The reader of the table. The table's notes gain the rows that give no transition.
        roles: The columns.
        observation: That of each row of the table.
        next_observation: Likewise, if the table has them.
    """
    table = cells.table
    rows = np.arange(len(table))
    # A row without an action or a reward can close an episode, with its last observation.
    no_action = np.all([cells.empty(column, rows) for column in roles["action"]], axis=0)
    no_reward = cells.empty(roles["reward"][0], rows)
    closing = no_action | no_reward if roles.get("episode") else no_action & no_reward
    closing &= next_observation is None
    terminated, truncated = _flags(cells, roles, closing)
    ended = terminated | truncated

    if roles.get("episode"):
        episode = _labelled_episodes(cells, roles["episode"][0])
    elif next_observation is not None:
        jumps = ~ended[:-1] & ~_same(next_observation[:-1], observation[1:])
        episode = np.cumsum(np.append(False, ended[:-1] | jumps))
        if jumps.any():
            table.notes.append(f"episodes cut where the next row does not go on: {jumps.sum():,}")
    elif roles.get("truncated"):
        ends = (ended | (closing & np.append(False, ended[:-1])))[:-1] & ~closing[1:]
        episode = np.cumsum(np.append(False, ends))
    else:
        raise RunError(
            f"{table.source} does not show where episodes end, time limits included; add an "
            "episode column or a truncated column, or name one with --column episode=NAME"
        )

    if roles.get("step"):
        order = _order_by_step(cells, roles["step"][0], episode)
    else:
        order = np.argsort(episode, kind="stable")
    last = np.append(np.diff(episode[order]) != 0, True)
    following = np.where(last, order, np.roll(order, -1))

    is_closed = ~last & np.roll(last & closing[order], -1)
    for role, flags in (("terminated", terminated), ("truncated", truncated)):
        if (early := flags[order] & ~last & ~is_closed).any():
            raise table.error(
                order[early.argmax()],
                roles[role][0],
                f"the episode ends here but goes on in row "
                f"{table.row_numbers[following[early.argmax()]]}; flag only its last step, and "
                "give each episode a label of its own",
            )
    if next_observation is not None:
        if (broken := ~last & ~_same(next_observation[order], observation[following])).any():
            raise RunError(
                f"{table.source}, row {table.row_numbers[order[broken.argmax()]]}: its next "
                f"observation is not the observation of the episode's next row, "
                f"{table.row_numbers[following[broken.argmax()]]}; add the missing steps, or give "
                "each unbroken run of steps an episode label of its own"
            )
        return Transitions(order, following, terminated[order], last & ~terminated[order])

    if roles.get("episode") and not roles.get("step"):
        _check_interleaving(cells, roles["episode"][0], episode)
    # A closing row may repeat the flag of the step before it.
    is_step = ~last | (terminated[order] & ~np.roll(is_closed & terminated[order], 1))
    if (late := last & is_step & no_action[order] & no_reward[order]).any():
        raise table.error(
            order[late.argmax()],
            roles["terminated"][0],
            "the row terminates but has no action; flag the row whose action ended the episode",
        )
    if not is_step.any():
        raise RunError(
            f"{table.source} has no steps: each episode has one row, and none terminates. "
            "If each row is a whole episode, add a terminated column of ones"
        )
    if not is_step.all():
        table.notes.append(f"last rows that serve only as a next observation: {np.sum(~is_step):,}")
    if lone := np.sum(~is_step & np.roll(last, 1)):
        table.notes.append(f"of those, episodes of a single row, which give no step: {lone:,}")
    ends = (last | ~np.roll(is_step, -1))[is_step]
    steps = order[is_step]
    return Transitions(steps, following[is_step], terminated[steps], ends & ~terminated[steps])


def _flags(cells: CellReader, roles: Roles, closing: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    """`terminated` and `truncated` of each row. A closing row may leave them empty."""
    rows = np.arange(len(closing))
    terminated, truncated = np.zeros([2, len(rows)], bool)
    for role, flags in (("terminated", terminated), ("truncated", truncated)):
        for column in roles.get(role, []):
            given = np.delete(rows, rows[closing][cells.empty(column, rows[closing])])
            flags[given] = cells.flags(column, given)
    if roles.get("terminated") and is_done(roles["terminated"][0].name):
        terminated &= ~truncated
    return terminated, truncated


def _labelled_episodes(cells: CellReader, column: Column) -> NDArray[np.intp]:
    """Each row's episode, numbered by label, so that the order of the rows does not matter."""
    rows = np.arange(len(cells.table))
    labels, codes = cells.labels(column, rows)
    if not isinstance(labels[0], str):
        return codes
    rounded = np.array([bool(re.fullmatch(r"\d([.,]\d{1,5})?E\+\d\d", x)) for x in labels])
    problem = "is a long number that a spreadsheet has rounded; save the labels as text"
    cells.require(~rounded[codes], column, rows, problem)
    sums = np.array([bool(re.fullmatch(_SUMS, x, re.IGNORECASE)) for x in labels])
    sums &= np.bincount(codes) == 1
    cells.require(~sums[codes], column, rows, "looks like a row of totals, not a step; delete it")
    try:  # Numbers sort as they do where a file stores them as numbers.
        return np.argsort(np.argsort(np.array(labels, np.float64), kind="stable"))[codes]
    except ValueError:  # With shorter labels first, "run 2" comes before "run 10".
        return np.argsort(np.argsort(list(map(len, labels)), kind="stable"))[codes]


def _order_by_step(cells: CellReader, column: Column, episode: NDArray[np.intp]) -> Rows:
    table = cells.table
    step = cells.times(column, np.arange(len(table)))
    order = np.lexsort((step, episode))
    within = np.flatnonzero(np.diff(episode[order]) == 0)
    if not len(within):
        return order
    before, after = order[within], order[within + 1]
    gaps = step[after] - step[before]
    if (repeated := gaps == 0).any():
        raise table.error(
            after[repeated.argmax()],
            column,
            f"the episode has this step in row {table.row_numbers[before[repeated.argmax()]]} too; "
            "delete a repeated row, or give each episode a label of its own",
        )
    # Times of irregular events only give an order. A counter or a clock also shows what is missing.
    usual = np.quantile(gaps, 0.5, method="lower")
    is_regular = np.mean(np.abs(gaps - usual) < 0.1 * usual) >= 0.5
    if is_regular and (missing := gaps > 1.5 * usual).any():
        raise table.error(
            after[missing.argmax()],
            column,
            f"steps are missing since row {table.row_numbers[before[missing.argmax()]]}, as the "
            f"usual step is {usual:g} and this one is {gaps[missing.argmax()]:g}; add them or "
            "start a new episode here. If none is missing, --column step= takes the rows' order",
        )
    return order


def _check_interleaving(cells: CellReader, column: Column, episode: NDArray[np.intp]) -> None:
    """Refuses labels that come back in long blocks, as where two logs were joined."""
    starts = np.flatnonzero(np.diff(episode, prepend=-1))
    lengths = np.diff(starts, append=len(episode))
    comes_back = np.bincount(episode[starts])[episode[starts]] > 1
    if comes_back.any() and np.median(lengths[comes_back]) >= _LONG_BLOCK:
        first, again = starts[episode[starts] == episode[starts[comes_back.argmax()]]][:2]
        raise cells.table.error(
            again,
            column,
            f"the label of row {cells.table.row_numbers[first]} comes back after other episodes; "
            "give a new episode a label of its own, or add a step column if it is the same one",
        )


def _same(first: NDArray, second: NDArray) -> NDArray[np.bool_]:
    """Whether two observations are one, to within the digits that a file keeps."""
    same = first == second if first.dtype == np.uint8 else np.isclose(first, second, 1e-5, 1e-8)
    return same.all(axis=tuple(range(1, same.ndim)))
