"""Turns measurements into ratios, Markdown tables and a plot."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.measure import Times

#: A column's title, and the two contenders whose ratio it gives.
RATIOS = {
    "Hand, graph": ("rlops graph", "hand graph"),
    "Hand, XLA": ("rlops XLA", "hand XLA"),
    "Hand, eager": ("rlops eager", "hand eager"),
    "trfl, graph": ("rlops graph", "trfl graph"),
    "trfl, XLA": ("rlops XLA", "trfl XLA"),
    "trfl, eager": ("rlops eager", "trfl eager"),
    "rlax": ("rlops XLA", "rlax XLA"),
}
#: The least ratio that counts as level.
LEVEL = 0.95


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (header, rule, *rows)) + "\n"


def speed_ups(times: Times) -> dict[str, float]:
    """How many times as fast rlops is, by column: the median of the rounds' ratios."""
    return {
        column: statistics.median(b / a for a, b in zip(times[ours], times[theirs], strict=False))
        for column, (ours, theirs) in RATIOS.items()
        if ours in times and theirs in times
    }


def _figure(x: float | None) -> str:
    return "–" if x is None else f"{x:,.{0 if x >= 10 else 1 if x >= 1.5 else 2}f}"


def microseconds(times: Times, contenders: Sequence[str]) -> list[str]:
    return [_figure(statistics.median(times[c]) if c in times else None) for c in contenders]


def ratio_table(rows: Mapping[str, Times]) -> str:
    body = (
        [
            title,
            *microseconds(times, ["rlops XLA"]),
            *(_figure(speed_ups(times).get(c)) for c in RATIOS),
        ]
        for title, times in rows.items()
    )
    return table(["Workload", "rlops XLA, µs", *RATIOS], body)


def plot(rows: Mapping[str, Times], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    colours = ("#4a90d9", "#0b4f9c", "#9cc3ea", "#f59e5b", "#c2410c", "#fbd0ad", "#15803d")
    axes.axvline(1, color="black", linewidth=1)
    for column, marker, colour in zip(RATIOS, "ooosssD", colours, strict=True):
        ratios = [speed_ups(times).get(column, float("nan")) for times in rows.values()]
        axes.plot(ratios, places, marker, color=colour, markersize=5, label=column)
    axes.set_yticks(places, list(rows), fontsize=8)
    axes.set(xscale="log", xlabel="How many times as fast rlops is", ylim=(len(rows), -1))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)
