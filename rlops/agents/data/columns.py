"""Which columns of a table play which role."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from rlops.agents.data.logged_steps import listed
from rlops.agents.data.table import Column, HasRole, Table
from rlops.agents.errors import RunError

#: The names of each role's columns, as the user gives them. No names turn a role off.
Names: TypeAlias = Mapping[str, str | Sequence[str]]
#: The columns of each role.
Roles: TypeAlias = dict[str, list[Column]]

#: The names that play each role unless the user names others, as `key` spells them.
_PATTERNS = {
    "episode": r"episodes?(_?(id|index|number))?",
    "step": r"(time_?)?steps?(_?(id|index|number))?",
    "observation": r"obs.*",
    "next_observation": r"next_?obs.*",
    "action": r"action.*",
    "reward": r"rewards?",
    "terminated": r"(is_)?(terminated|terminals?|terminations?)",
    "truncated": r"(is_)?(truncated|truncations?|time_?outs?)",
    "probability": r"probability|probabilities",
}
#: What may follow a name, such as a unit.
_REMARK = r"(_flag|_?[(\[?].*)?"
_REQUIRED = ("observation", "action", "reward")
_SEVERAL = ("observation", "next_observation", "action")
#: What makes a name that begins as it should look like something else.
_DOUBTS = {
    "observation": r"next|mask|^obsolete|^observer|^observed_reward|_(id|at|date|timestamp)$",
    "action": r"prob|logp|logit|mask|propensit|density|next|prev|"
    r"_(p|q|values?|costs?|counts?|time|timestamp|mean|std|noise|entropy|reward|space)(_|\d|$)",
}


def key(name: str) -> str:
    """A name without its letter case, and with one way to part its words."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def is_done(name: str) -> bool:
    """Whether this is Gym's old flag, which is set at terminations and at time limits alike."""
    return bool(re.fullmatch(f"(is_)?dones?{_REMARK}", key(name)))


def check_names(names: Names) -> None:
    """Refuses what is not a mapping from roles to names."""
    if not isinstance(names, Mapping):
        raise RunError(f"columns must map roles to names, as {{'reward': 'profit'}}; got {names!r}")
    for role, given in names.items():
        if role not in _PATTERNS:
            raise RunError(
                f"{role!r} is not a role of a column; the roles are {', '.join(_PATTERNS)}"
            )
        if not isinstance(given, Sequence) or not all(isinstance(name, str) for name in given):
            raise RunError(f"the {role} columns must be a name or a list of names; got {given!r}")


def role_test(*namings: Names) -> HasRole:
    """Tells the columns that may be read, by their usual names or because they were named."""
    given = [x for names in namings for x in names.values()]
    named = {key(name) for x in given for name in ([x] if isinstance(x, str) else []) + _parts(x)}

    def has_role(name: str) -> bool:
        is_named = key(name) in named or key(name).removeprefix("next").lstrip("_") in named
        return is_named or is_done(name) or any(_suits(name, role) for role in _PATTERNS)

    return has_role


def assign_roles(table: Table, names: Names, trained: Names) -> Roles:
    """The columns of each role that has any, or that was turned off.

    Args:
        table: The table. Its notes gain the columns that have no role.
        names: Those that the user gives.
        trained: Those of a trained run, which hold where the user gives none.
    """
    roles = {role: _named(table, role, given) for role, given in names.items()}
    for role, given in trained.items():
        present = {key(column.name) for column in table.columns} >= set(map(key, given))
        if role in roles:
            roles[role] = _in_order(roles[role], given)
        elif present or role in _REQUIRED:
            roles[role] = _named(table, role, given, ", which the run was trained on")
    _check_overlap(roles)

    for role in _PATTERNS:
        if (
            role not in roles
            and role != "next_observation"
            and (found := _usual(table, role, roles))
        ):
            roles[role] = found
    if missing := [role for role in _REQUIRED if not roles.get(role)]:
        raise RunError(
            f"{table.source} has no {' column and no '.join(missing)} column; pass "
            f"{' '.join(f'--column {role}=NAME' for role in missing)}. "
            f"Its columns are {_names(table.columns)}"
        )
    if "next_observation" not in roles and (found := _next_observations(table, roles)):
        roles["next_observation"] = found
    _assign_done(table, roles)
    if trained.get("terminated") and "terminated" not in roles:
        raise RunError(
            f"{table.source} has no column {trained['terminated'][0]!r}, which the run was trained "
            "on; name it with --column terminated=NAME, or pass --column terminated= if no "
            "episode terminates"
        )
    if unused := _free(table, roles):
        table.notes.append(f"columns not used: {', '.join(column.name for column in unused)}")
    return {role: roles[role] for role in _PATTERNS if role in roles}


def _parts(given: str | Sequence[str]) -> list[str]:
    return [x for x in given.split(",") if x.strip()] if isinstance(given, str) else list(given)


def _suits(name: str, role: str) -> bool:
    return bool(re.fullmatch(f"({_PATTERNS[role]}){_REMARK}", key(name)))


def _names(columns: list[Column]) -> str:
    return listed(tuple(repr(column.name) for column in columns), 40)


def _free(table: Table, roles: Roles) -> list[Column]:
    taken = {id(column) for columns in roles.values() for column in columns}
    return [column for column in table.columns if id(column) not in taken]


def _named(table: Table, role: str, given: str | Sequence[str], origin: str = "") -> list[Column]:
    is_one_name = isinstance(given, str) and key(given) in (key(x.name) for x in table.columns)
    columns = []
    for name in [str(given)] if is_one_name else _parts(given):
        found = [column for column in table.columns if column.name == name.strip()]
        found = found or [column for column in table.columns if key(column.name) == key(name)]
        if not found:
            raise RunError(
                f"{table.source} has no {role} column {name.strip()!r}{origin}. "
                f"Its columns are {_names(table.columns)}"
            )
        if len(found) > 1:
            raise RunError(f"{table.source} has {len(found)} columns named {name!r}; rename one")
        columns += found
    if len(columns) > 1 and role not in _SEVERAL:
        raise RunError(f"{role} takes one column; got {_names(columns)}")
    return columns


def _in_order(columns: list[Column], names: Sequence[str]) -> list[Column]:
    """`columns` in the order of `names` if those are their names, and else as they are."""
    by_name = {key(column.name): column for column in columns}
    if len(by_name) == len(columns) and sorted(by_name) == sorted(map(key, names)):
        return [by_name[key(name)] for name in names]
    return columns


def _check_overlap(roles: Roles) -> None:
    seen: dict[int, str] = {}
    for role, columns in roles.items():
        if role in ("episode", "step"):  # A policy may observe these.
            continue
        for column in columns:
            if id(column) in seen:
                raise RunError(
                    f"{column.name!r} is named for {seen[id(column)]} and again for {role}"
                )
            seen[id(column)] = role


def _usual(table: Table, role: str, roles: Roles) -> list[Column]:
    """The free columns whose names give them this role."""
    found = [x for x in _free(table, roles) if _suits(x.name, role)]
    if role not in _SEVERAL:
        found = [column for column in found if key(column.name) == role] or found
    keys = [key(column.name) for column in found]
    if twins := [column for column in found if keys.count(key(column.name)) > 1]:
        raise RunError(f"{table.source} has columns of one name, {_names(twins)}; rename one")
    if len(found) > 1 and role not in _SEVERAL:
        raise RunError(
            f"{table.source}: any of {_names(found)} may be the {role}; "
            f"choose with --column {role}=NAME"
        )
    doubtful = [x for x in found if role in _DOUBTS and re.search(_DOUBTS[role], key(x.name))]
    if role == "action" and not doubtful and {"action", "actions"} & set(keys):
        doubtful = [x for x in found if key(x.name) not in ("action", "actions")]
    if doubtful:
        sure = ",".join(x.name for x in found if all(x is not other for other in doubtful))
        raise RunError(
            f"{table.source}: {_names(doubtful)} may not be part of the {role}; name the columns "
            f"that are, as in --column {role}={sure or 'NAME'}"
        )
    return _by_number(found)


def _by_number(columns: list[Column]) -> list[Column]:
    """Names that differ only in a number go by it, as a sorted header has obs_10 before obs_2."""
    parts = [re.fullmatch(r"(\D*)(\d+)(\D*)", key(column.name)) for column in columns]
    numbers = {int(part[2]): x for part, x in zip(parts, columns, strict=True) if part}
    if len(numbers) < len(columns) or len({part.group(1, 3) for part in parts if part}) > 1:
        return columns
    return [numbers[number] for number in sorted(numbers)]


def _next_observations(table: Table, roles: Roles) -> list[Column]:
    """The next value of each observation column, in the same order; or none."""

    def feature(name: str) -> str:
        return re.sub(r"^obs(ervations?)?_?", "obs_", name)

    offered = _usual(table, "next_observation", roles)
    following = {
        feature(key(column.name)[4:].lstrip("_")): column
        for column in _free(table, roles)
        if key(column.name).startswith("next")
    }
    wanted = [feature(key(column.name)) for column in roles["observation"]]
    if following.keys() >= set(wanted):
        return [following[name] for name in wanted]
    if offered:
        raise RunError(
            f"{table.source}: {_names(offered)} do not pair with {_names(roles['observation'])}; "
            "name them in that order with --column next_observation=NAMES, or pass "
            "--column next_observation= to take each episode's next row"
        )
    return []


def _assign_done(table: Table, roles: Roles) -> None:
    """Beside either of the two flags, `done` tells the other."""
    done = [column for column in _free(table, roles) if is_done(column.name)][:1]
    missing = [role for role in ("terminated", "truncated") if role not in roles]
    if done and len(missing) == 2:
        raise RunError(
            f"{table.source}: {done[0].name!r} may mark terminations or time limits; pass "
            f"--column terminated={done[0].name} if nothing can follow those steps, or "
            f"--column truncated={done[0].name} if the episodes were only cut off"
        )
    if done and missing and roles.get("terminated", roles.get("truncated")):
        roles[missing[0]] = done
