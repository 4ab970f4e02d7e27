"""A table as people and spreadsheets save it gives the clean one's steps, or names the cause."""

import csv
import io
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest

from rlops.agents.data import read_data
from rlops.agents.errors import RunError

CLEAN = """\
episode,step,obs_temp,obs_load,action,reward,terminated,probability,note
2,0,20.5,1200.25,0,-1.5,0,0.5,café
2,1,21.25,1350.5,4,0.25,0,0.25,ok
2,2,19.75,980.125,1,1234.5,1,0.1,"a, b; c"
10,0,18.5,1100.75,1,0.5,0,0.25,ok
10,1,-3.125,2400.5,0,-0.75,0,0.5,ok
10,2,17.5,1000.5,4,2.5,0,0.25,ok
"""
HEADER, *ROWS = csv.reader(io.StringIO(CLEAN))


def written(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **dict(lineterminator="\n") | dialect).writerows([header, *rows])
    return text.getvalue()


def changed(columns, change):
    return [[change(x) if i in columns else x for i, x in enumerate(row)] for row in ROWS]


def grouped(group, decimal):
    marks = str.maketrans({",": group, ".": decimal})
    return changed((2, 3, 5, 7), lambda x: f"{float(x):,}".translate(marks))


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(tmp_path / name, **options)

    return read


def assert_is_the_clean_table(steps):
    seen = [[20.5, 1200.25], [21.25, 1350.5], [19.75, 980.125], [18.5, 1100.75], [-3.125, 2400.5]]
    assert steps.observation.tolist() == seen
    assert steps.next_observation.tolist() == [seen[1], seen[2], seen[2], seen[4], [17.5, 1000.5]]
    assert (steps.action.tolist(), steps.layout.action_values) == ([0, 2, 1, 1, 0], (0, 1, 4))
    assert steps.reward.tolist() == [-1.5, 0.25, 1234.5, 0.5, -0.75]
    assert steps.terminated.tolist() == [False, False, True, False, False]
    assert steps.truncated.tolist() == [False, False, False, False, True]
    assert steps.probability.tolist() == [0.5, 0.25, 0.1, 0.25, 0.5]


ORDINARY = {
    "clean": CLEAN,
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "bars": written(delimiter="|"),
    "aligned": "".join("".join(f"{x:>12}" for x in row[:8]) + "\n" for row in [HEADER, *ROWS]),
    "numpy": "# "
    + written(
        [r[:8] for r in changed(range(8), lambda x: f"{float(x):.18e}")], HEADER[:8], delimiter=" "
    ),
    "decimal commas": written(grouped("", ","), delimiter=";"),
    "quoted decimal commas": written(grouped("", ",")),
    "thousands commas": written(grouped(",", ".")),
    "thousands points": written(grouped(".", ","), delimiter=";"),
    "thousands spaces": written(grouped("\u00a0", ","), delimiter=";").encode("cp1252"),
    "signs": written(changed((2, 5), lambda x: f"{float(x):+}".replace("-", "−"))),
    "percent": written(changed((7,), lambda x: f"{float(x):.0%}")),
    "whole numbers with a point": written(changed((0, 1, 4, 6), lambda x: x + ".0")),
    "TRUE and FALSE": written(changed((6,), {"0": "FALSE", "1": "TRUE"}.get)),
    "WAHR and FALSCH": written(changed((6,), {"0": "FALSCH", "1": "WAHR"}.get), delimiter=";"),
    "times as steps": written(changed((1,), lambda x: f"2030-01-01 12:{x}5:00")),
    "capitals": written(header=[name.upper() for name in HEADER]),
    "words": written(header=[f" {name.replace('_', ' ').title()} " for name in HEADER]),
    "units": written(delimiter=";")
    .replace("temp", "temp (°C, in)")
    .replace("reward", "reward [€]"),
    "wrapped name": CLEAN.replace("obs_temp", '"obs\ntemp"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": written(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows": written(lineterminator="\r\n").encode("cp1252"),
    "old Mac": written(lineterminator="\r"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "spaces": CLEAN.replace(",", ", "),
    "title": 'Observations, actions and reward of the 5" boiler\nreward,euros\n\n' + CLEAN,
    "padded title": "Boiler log,,,,,,,,\n,,,,,,,,\n" + CLEAN,
    "sep line": "sep=;\n" + written(delimiter=";"),
    "empty rows": CLEAN.replace("\n10,0", "\n\n,,,,,,,,\n  \n10,0") + "\n\n",
    "no final newline": CLEAN.strip(),
    "trailing separators": written([[*row, ""] for row in ROWS]),
    "empty columns": written([["", *row, "", ""] for row in ROWS], ["", *HEADER, "", ""]),
    "rare notes": CLEAN.replace(",ok", ""),
    "index": written([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "interleaved": written([ROWS[i] for i in (0, 3, 1, 4, 2, 5)]),
    "interleaved without steps": written([ROWS[i] for i in (3, 0, 1, 4, 5, 2)]).replace(
        "step", "x"
    ),
    "newest first": written(ROWS[::-1]),
    "empty last step": CLEAN.replace("4,2.5,0,0.25", ",,,"),
    "short last step": CLEAN.replace(",4,2.5,0,0.25,ok", ""),
    "last reward not known": CLEAN.replace("4,2.5,0,0.25", "4,NaN,,0.25"),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_file_gives_the_same_steps(read, kind):
    assert_is_the_clean_table(read(ORDINARY[kind]))


@pytest.mark.parametrize("name", ["LOG.CSV", "log.tsv", "log.txt", "журнал [1]*?.csv"])
def test_a_name_is_only_a_name(read, name):
    assert_is_the_clean_table(read(CLEAN, name))


@pytest.mark.parametrize("index", [None, ["episode", "step"]])
@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_parquet_and_frames_give_the_same_steps(read, index, backend):
    frame = pd.read_csv(io.StringIO(ORDINARY["empty last step"]), dtype_backend=backend)
    frame = frame.set_index(index) if index else frame
    for steps in read_data(frame), read(frame.to_parquet(), "log[1].parquet"):
        assert_is_the_clean_table(steps)
        assert steps.digest() == read(CLEAN).digest()


def test_parquet_may_hold_a_vector_in_each_cell(read):
    frame = pd.DataFrame(
        dict(
            episode=pd.Categorical(["a"] * 3),
            step=pd.to_datetime(["2030-01-02", "2030-01-01", "2030-01-03"]),
            observation=[[3, 4], [1, 2], [5, 6]],
            action=[[0.5, 1.0], [0.0, 2.0], None],
            reward=[2.0, 1.0, None],
            photo=[b"\xff\x00"] * 3,
        )
    )
    steps = read(frame.to_parquet(), "log.parquet")
    assert steps.next_observation.tolist() == [[3, 4], [5, 6]]
    assert steps.action.tolist() == [[0.0, 2.0], [0.5, 1.0]]
    with pytest.raises(RunError, match=r"row 0, column 'observation': '\[3, 4\]' is not a finite"):
        read_data(frame.assign(observation=[[3, 4], [1], [5, 6]]))


def test_every_digit_is_kept(read):
    values = np.random.default_rng(0).random(300).tolist()
    rows = "".join(f"{i},0,0.5,0,1,{value!r}\n" for i, value in enumerate(values))
    steps = read("episode,obs,action,reward,terminated,probability\n" + rows)
    assert steps.probability.tolist() == values


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_labels_keep_their_letters(read, encoding):
    text = written(changed((4,), {"0": "None", "1": "öffnen", "4": "Stufe 2"}.get))
    if encoding == "utf-8":
        text = text.replace("öffnen", unicodedata.normalize("NFD", "öffnen"), 1).replace("-", "−")
    steps = read(text.encode(encoding))
    assert steps.layout.action_values == ("None", "Stufe 2", "öffnen")
    assert steps.action.tolist() == [0, 1, 2, 2, 0]


def test_the_description_names_all_that_was_left_out(read, tmp_path):
    text = "Boiler\n" + ORDINARY["index"] + "\n6,11,0,1,1,,,,,\n"
    assert read(text).describe().split("\n  ") == [
        f"Read {tmp_path / 'log.csv'}: 7 rows, 5 steps, 2 episodes (1 terminated)",
        "episode: episode",
        "step: step",
        "observation: obs_temp, obs_load",
        "action: action",
        "reward: reward",
        "terminated: terminated",
        "probability: probability",
        "observations have shape [2]",
        "actions are discrete, with 3 values: 0, 1, 4",
        "lines skipped above the header: 1",
        "empty rows skipped: 1",
        "columns not used: unnamed column 1, note",
        "last rows that serve only as a next observation: 2",
        "of those, episodes of a single row, which give no step: 1",
        "mean return: 616.5",
    ]


SHORT = "episode;obs;action;reward\n1;{};0;1\n1;{};1;1\n1;3;0;1\n"
STAMPED = written([[*row[:8], 7, ""] for row in ROWS], [*HEADER[:8], "time", "note"])
REFUSED = [
    (CLEAN.replace("21.25", ""), "row 3, column 'obs_temp': the cell is empty"),
    ("Title\n\n" + CLEAN.replace("\n2,1,21.25", "\n\n2,1,"), "row 6, column 'obs_temp'"),
    *[
        (CLEAN.replace("21.25", cell), "row 3, column 'obs_temp': '.*' is not a finite number")
        for cell in ("NaN", "inf", "n/a", "#DIV/0!", "21 °C", "(3)", "no", "1e999", "0x10", "1_0")
    ],
    (CLEAN.replace("21.25", "1e39"), "row 3, column 'obs_temp': '1e39' is too large for float32"),
    (CLEAN.replace("4,0.25", ",0.25"), "row 3, column 'action': the cell is empty"),
    (CLEAN.replace("4,0.25", "off,0.25"), "row 3, column 'action': 'off' is not a finite number"),
    (written(changed((4,), lambda x: x + ".5 kW")), "row 2, column 'action': '0.5 kW' is not"),
    (written(changed((4,), {"0": "up", "1": "NA", "4": "on"}.get)), "row 4, .*a missing value"),
    (written(changed((4,), {"0": "up", "1": "Up", "4": "on"}.get)), "'up' may .* 'Up' of row 4"),
    (CLEAN.replace("1234.5", ""), "row 4, column 'reward': the cell is empty"),
    (CLEAN.replace("-1.5,0", "-1.5,"), "row 2, column 'terminated': the cell is empty"),
    (CLEAN.replace("-1.5,0", "-1.5,2"), "row 2, column 'terminated': '2' is not 0, 1, true or"),
    (CLEAN.replace("\n2,1", "\n,1"), "row 3, column 'episode': the cell is empty"),
    (CLEAN.replace("\n2,1", "\n2.0,1"), "'2.0' may or may not be the '2' of row 2"),
    (CLEAN.replace("\n10,", "\n1.23457E+17,"), "row 5, .* a spreadsheet has rounded"),
    (CLEAN + "Total,6,94,8032,10,1235,1,1,\n", "row 8, column 'episode': 'Total' looks like"),
    (CLEAN + CLEAN, "row 8, column 'obs_temp': the header is repeated"),
    (written([HEADER, *ROWS[1:]], ROWS[0]), "row 1: a row of numbers stands above the header"),
    (written(ROWS[1:], ROWS[0]), "no observation column|above the header"),
    (SHORT.format("1,234", "2"), "row 2, column 'obs': the mark in '1,234' may be decimal or"),
    (SHORT.format("1.234", "2"), "row 2, column 'obs': the mark in '1.234' may be decimal or"),
    (SHORT.format("1,5", "2.5"), "row 3, .*'2.5' has another decimal mark than the '1,5' in row 2"),
    (SHORT.format("1,5", "2.125"), "row 3, .*'2.125' is not a number with this table's decimal"),
    (CLEAN.replace("21.25", "21,25"), "row 3: it has more cells than the 9"),
    ("Title\n" + CLEAN.replace("21.25", "2,1,25"), "row 4: it has more cells than the 9"),
    (written([[i, *row] for i, row in enumerate(ROWS)]), "row 2: it has more cells than the 9"),
    (STAMPED.replace("21.25", "21,25"), "row 3: it has 11 cells and most rows have 10"),
    (STAMPED.replace("21.25,", ""), "row 3: it has 9 cells and most rows have 10"),
    (CLEAN + '11,"0', "row 8: a quote is never closed"),
    (CLEAN.replace("obs_load", "OBS_TEMP"), "columns of one name, 'obs_temp', 'OBS_TEMP'"),
    (CLEAN.replace("reward", "profit"), "no reward column; .*--column reward=NAME.*'profit'"),
    (written([]), "has no rows"),
    (b"", "is empty"),
    (b"\xef\xbb\xbf\n", "is empty"),
    (b"PK\x03\x04\x00\x00", "not plain text"),
    ("a\n" + "b" * 200_000, "no observation column"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[x[1] for x in REFUSED])
def test_a_faulty_or_ambiguous_file_is_refused(read, content, message):
    with pytest.raises(RunError, match=message) as raised:
        read(content)
    assert "\n" not in str(raised.value)


def test_what_is_no_table_is_refused(read, tmp_path):
    with pytest.raises(RunError, match="cannot be read as Parquet"):
        read(CLEAN, "log.parquet")
    with pytest.raises(RunError, match="save the table as CSV"):
        read(CLEAN, "log.xlsx")
    with pytest.raises(RunError, match="does not exist"):
        read_data(tmp_path / "*.parquet")
    with pytest.raises(RunError, match="not that of a Minari data set"):
        read_data(tmp_path)
    with pytest.raises(RunError, match="got a list"):
        read_data([1, 2])


@pytest.mark.parametrize("module", ["pandas", "pyarrow", "bs4"])
def test_a_missing_library_is_named(read, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(RunError, match=rf"needs {module} .*pip install 'rlops\[data\]'"):
        read(CLEAN)
