"""Rows become transitions: roles, episodes, actions, holdouts, and Minari's data sets."""

import json
import sys

import numpy as np
import pytest
from gymnasium import spaces

from rlops.agents.data import Layout, read_data
from rlops.agents.errors import RunError

NAN = np.nan


def log(**changes):
    """Two episodes of three rows. A column that is changed to None is left out."""
    columns = dict(
        episode=[0, 0, 0, 1, 1, 1],
        obs=[1.0, 2.0, 3.0, 11.0, 12.0, 13.0],
        action=[5, -1, 5, 7, 5, 9],
        reward=[1, 2, 3, 4, 5, 6],
    )
    return {name: np.array(x) for name, x in (columns | changes).items() if x is not None}


def moves(steps):
    """Each transition as its observations, and "." where it terminates or "/" where it is cut."""
    each = zip(
        steps.observation, steps.next_observation, steps.terminated, steps.truncated, strict=True
    )
    return " ".join(f"{a[0]:g}>{b[0]:g}{'.' * int(x)}{'/' * int(y)}" for a, b, x, y in each)


def assert_identical(found, expected):
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


FIRST, SECOND = [0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1]
BOTH, NEXT = np.add(FIRST, SECOND), [2, 3, 4, 12, 13, 14]
CUT, ENDED = "1>2 2>3/ 11>12 12>13/", "1>2 2>3 3>3. 11>12 12>13/"
WHOLE = "1>2 2>3 3>4. 11>12 12>13 13>14/"
CLOSED = dict(action=[0, 1, NAN] * 2, reward=[1, 1, NAN] * 2)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, CUT),
        (dict(terminated=FIRST), ENDED),
        (dict(terminated=FIRST, truncated=BOTH), ENDED),
        (dict(terminated=FIRST, done=BOTH), ENDED),
        (dict(truncated=SECOND, done=BOTH), ENDED),
        (dict(episode=None, terminals=FIRST, timeouts=SECOND), ENDED),
        (dict(episode=None, terminals=FIRST, dones=BOTH), ENDED),
        (dict(episode=None, timeouts=FIRST), CUT),
        (dict(terminated=FIRST, next_obs=NEXT), WHOLE),
        (dict(episode=None, terminals=FIRST, next_observations=NEXT), WHOLE),
        (dict(episode=None, next_obs=NEXT), WHOLE.replace(".", "/")),
        (CLOSED | dict(terminated=[0, 1, NAN, 0, 0, NAN]), "1>2 2>3. 11>12 12>13/"),
        (CLOSED | dict(terminated=[0, 1, 1, 0, 0, 0]), "1>2 2>3. 11>12 12>13/"),
        (CLOSED | dict(episode=None, truncated=[0, 1, NAN] * 2), CUT),
        (dict(step=[2, 1, 0, 0, 1, 2]), "3>2 2>1/ 11>12 12>13/"),
        (dict(step=[0.0, 0.1, 3.0, 5.0, 5.7, 20.0]), CUT),
        (dict(episode=["b", "b", "b", "a", "a", "a"]), "11>12 12>13/ 1>2 2>3/"),
        (dict(episode=range(6), terminated=[True] * 6), "1>1. 2>2. 3>3. 11>11. 12>12. 13>13."),
    ],
)
def test_rows_become_transitions(changes, expected):
    assert moves(read_data(log(**changes))) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(done=BOTH), "--column terminated=done if .* --column truncated=done"),
        (dict(episode=None), "does not show where episodes end"),
        (dict(episode=None, terminals=FIRST), "does not show where episodes end, time limits"),
        (dict(terminated=[0, 1, 0, 0, 0, 0]), "row 1, column 'terminated': .* goes on in row 2"),
        (dict(episode=[0] * 6, truncated=FIRST), "row 2, column 'truncated': .* goes on in row 3"),
        (CLOSED | dict(terminated=FIRST), "row 2, .* flag the row whose action ended the episode"),
        (CLOSED | dict(episode=None, truncated=[0] * 6), "row 2, column 'action': nan is not"),
        (CLOSED | dict(next_obs=NEXT), "row 2, column 'action': nan is not"),
        (dict(step=[0, 1, 1, 0, 1, 2]), "row 2, column 'step': .* this step in row 1 too"),
        (dict(episode=[0] * 6, step=[0, 1, 2] * 2), "row 3, column 'step': .* in row 0 too"),
        (dict(step=[0, 1, 3, 0, 1, 2]), "row 2, column 'step': steps are missing since row 1"),
        (dict(step=[0, 60, 121, 0, 59, 180]), "row 5, column 'step': steps are missing"),
        (dict(next_obs=[2, 9, 4, 12, 13, 14]), "row 1: its next observation is not .* row, 2"),
        (dict(next_obs=np.ones((6, 2))), r"are float32 \[1\] and next .* float32 \[2\]"),
        (dict(obs_b=NEXT, next_obs=NEXT), "'next_obs' do not pair with 'obs', 'obs_b'"),
        (dict(episode=range(6)), "has no steps"),
        (dict(obs_time=1_900_000_001 + np.arange(6)), "row 0, column 'obs_time': .* an offset"),
        (dict(obs_shift=[1_900_000_001] * 3 + [1_900_000_009] * 3), "'obs_shift': .* an offset"),
        (dict(reward=[1e39] * 6), "row 0, column 'reward': 1e.39 is too large for float32"),
        (dict(reward=np.ones((6, 2))), r"one value in each row; it has shape \[6, 2\]"),
        (dict(reward=[1]), "'reward' has 1 rows and 'episode' has 6"),
        (dict(obs={"a": 1}), "'obs' .* not an array with a row a step"),
        (dict(obs=[[0, 0]] * 4 + [[0, np.inf]] * 2), r"row 4, .*inf is not .*\(2 rows are at"),
        (dict(action_prob=[0.5] * 6), "'action_prob' may not be .* --column action=action$"),
        (dict(action=None, action_0=NEXT, action_mask=NEXT), "--column action=action_0$"),
        (dict(action_planned=NEXT), "'action_planned' may not be part of the action"),
        (dict(obs_next=NEXT), "'obs_next' may not be part of the observation"),
        (dict(probability=[0.5, 0, 1, 1, 1, 1]), "row 1, column 'probability': 0.0 is not above 0"),
        (dict(probability=[50] * 6), "row 0, column 'probability': 50 is above 1"),
    ],
)
def test_a_doubtful_log_is_refused(changes, message):
    with pytest.raises(RunError, match=message):
        read_data(log(**changes))


def test_a_label_that_comes_back_needs_steps():
    joined = dict(episode=np.repeat([0, 1, 0], 8)) | dict.fromkeys(
        ("obs", "action", "reward"), np.ones(24)
    )
    with pytest.raises(RunError, match=r"row 16, column 'episode': the label of row 0 comes back"):
        read_data(joined)
    assert len(read_data(joined | dict(step=np.r_[:8, :8, 8:16]))) == 22


def test_large_values_are_kept_where_float32_shows_their_changes():
    steps = read_data(log(obs=np.arange(6) * 1e6 + 1e9 + 0.1, obs_constant=[1e12 + 0.1] * 6))
    np.testing.assert_allclose(steps.observation[1], [1.001e9, 1e12], rtol=1e-7)


def test_columns_are_named_as_on_the_command_line():
    table = log(temp=range(6), Outside=NEXT, action_prob=[0.5] * 6, done=FIRST, step=[0] * 6)
    named = dict(
        observation="outside, temp", probability=["action_prob"], terminated="done", step=""
    )
    steps = read_data(table | {"metadata": "a text"}, named)
    assert steps.observation.tolist() == [[2, 0], [3, 1], [4, 2], [12, 3], [13, 4]]
    assert (steps.terminated.tolist(), steps.probability.tolist()) == (FIRST[:5], [0.5] * 5)
    assert "columns not used: obs, step, metadata" in steps.describe()
    assert moves(read_data(log(t=log()["obs"], next_t=NEXT), dict(observation="t"))).count(">") == 6


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (dict(state="obs"), "'state' is not a role"),
        (dict(observation="obs,temp"), "no observation column 'temp'. Its columns are 'episode'"),
        (dict(reward="reward,obs"), "reward takes one column"),
        (dict(observation="obs,action", action="action"), "for observation and again for action"),
        (dict(action=""), "has no action column"),
        (dict(action=3), "a name or a list of names"),
        ("action=a", "must map roles to names"),
    ],
)
def test_wrong_names_are_refused(named, message):
    with pytest.raises(RunError, match=message):
        read_data(log(), named)


def test_numbered_columns_go_by_their_numbers():
    steps = read_data(log(obs=None, **{f"obs_{i}": [i] * 6 for i in (0, 1, 10, 2)}))
    assert steps.observation[0].tolist() == [0, 1, 2, 10]


def test_images_stay_bytes_and_other_arrays_are_flattened(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)  # Arrays of numbers need no extra.
    images = np.arange(6 * 12, dtype=np.uint8).reshape(6, 2, 2, 3)
    steps = read_data(log(obs=images))
    assert steps.layout.observation_space == spaces.Box(0, 255, (2, 2, 3), np.uint8)
    assert_identical(steps.next_observation, images[[1, 2, 4, 5]])
    flat = read_data(log(obs=images / 2)).observation
    assert_identical(flat, np.float32(images[[0, 1, 3, 4]].reshape(4, 12) / 2))


def test_the_kind_of_action():
    whole = read_data(log())
    assert (whole.layout.action_space, whole.layout.action_values) == (
        spaces.Discrete(3),
        (-1, 5, 7),
    )
    assert_identical(whole.action, np.int32([1, 0, 2, 1]))
    forced = read_data(log(probability=[2.5] * 6), discrete=False)
    assert (forced.layout.action_space, forced.layout.action_values) == (
        spaces.Box(-1, 7, (1,)),
        None,
    )
    assert_identical(forced.action, np.float32([[5], [-1], [7], [5]]))
    assert "actions are continuous, in [-1, 7]" in forced.describe()
    assert read_data(log(action=[[0, 1]] * 6)).action.shape == (4, 2)

    for action, discrete, message in [
        ([0, 0.5] * 3, True, "row 1, column 'action': 0.5 is not a whole number"),
        ([[0, 1]] * 6, True, "a discrete action is one value"),
        (["on", "off"] * 3, False, "row 0, column 'action': 'on' is a label"),
    ]:
        with pytest.raises(RunError, match=message):
            read_data(log(action=action), discrete=discrete)


@pytest.mark.parametrize("action", [[5, -1] * 3, ["on", "off"] * 3, [[0.1, 1 / 3], [0.7, -2]] * 3])
@pytest.mark.parametrize("obs", [np.zeros((6, 3)), np.zeros((6, 4, 4), np.uint8)])
def test_a_layout_survives_json(action, obs):
    layout = read_data(log(action=action, obs=obs)).layout
    stored = Layout.from_json(json.loads(json.dumps(layout.as_json(), allow_nan=False)))
    assert stored == layout
    assert stored.as_json() == layout.as_json()


def test_a_holdout_is_read_as_the_run_was():
    trained = log(a=range(6), b=NEXT, action=["x", "y", "z"] * 2, terminated=BOTH)
    like = read_data(trained, dict(observation="a,b")).layout
    holdout = log(B=[7] * 6, A=[8] * 6, action=["Z", "y"] * 3, terminated=[0] * 6)
    for named in None, dict(observation="b,a"):
        steps = read_data(holdout, named, like=like)
        assert (steps.observation[0].tolist(), steps.action.tolist()) == ([8, 7], [2, 1, 1, 2])
        assert steps.layout.action_values == ("x", "y", "z")

    for table, options, message in [
        (holdout | dict(action=["x", "w"] * 3), {}, "row 1, .*'w' is not among .*: x, y, z"),
        (log(a=NEXT), {}, "no observation column 'b', which the run was trained on"),
        (log(a=NEXT, b=NEXT), {}, "no column 'terminated', which the run was trained on"),
        (holdout, dict(columns=dict(observation="a")), r"shape \[1\], and the run's have .*\[2\]"),
        (holdout, dict(discrete=False), "the run's actions are discrete, not continuous"),
    ]:
        with pytest.raises(RunError, match=message):
            read_data(table, like=like, **options)


def test_a_holdout_of_whole_numbers_stays_continuous():
    like = read_data(log(action=[0.5, 1.5] * 3)).layout
    steps = read_data(log(), like=like)
    assert (steps.action[:, 0].tolist(), steps.layout) == ([5, -1, 7, 5], like)


def test_the_digest_follows_the_content():
    changes = [
        {},
        dict(reward=[1, 2.001, 3, 4, 5, 6]),
        dict(obs=[1, 2, 4, 11, 12, 13]),
        dict(action=[5, -2, 5, 7, 5, 9]),
        dict(probability=[1] * 6),
    ]
    digests = [read_data(log(**change)).digest() for change in changes]
    assert len(set(digests)) == len(changes)
    assert read_data(log(episode=list("aaabbb"), note=range(6))).digest() == digests[0]


def write_minari(directory, monkeypatch, observations, actions, data_format="hdf5", **both_spaces):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(directory))
    episodes = [
        EpisodeBuffer(
            observations=observations,
            actions=actions,
            rewards=[1.0, 2.0],
            terminations=[False, terminates],
            truncations=[False, not terminates],
            infos={"wind": np.zeros((3, 2))},
        )
        for terminates in (True, False)
    ]
    minari.create_dataset_from_buffers("log-v0", episodes, data_format=data_format, **both_spaces)
    return directory / "log-v0"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_keeps_its_final_observations_and_its_kind_of_action(
    tmp_path, monkeypatch, data_format
):
    box = spaces.Box(-9, 9, (1,))
    seen, actions = np.float32([[1], [2], [3]]), np.float32([[0], [1]])
    path = write_minari(
        tmp_path, monkeypatch, seen, actions, data_format, observation_space=box, action_space=box
    )
    steps = read_data(path)
    assert moves(steps) == "1>2 2>3. 1>2 2>3/"
    assert steps.layout.action_space == spaces.Box(0, 1, (1,))
    assert "infos not used: wind" in steps.describe()
    assert read_data(path / "data").digest() == steps.digest()

    metadata = path / "data/metadata.json"
    stored = json.loads(metadata.read_text())
    del stored["action_space"]
    for text, message in (json.dumps(stored), "does not give the .* spaces"), ("{", "Expecting"):
        metadata.write_text(text)
        with pytest.raises(RunError, match=f"cannot be read as a Minari data set: .*{message}"):
            read_data(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_nests_are_flattened(tmp_path, monkeypatch):
    space = spaces.Dict(place=spaces.Box(0, 9, (1,)), room=spaces.Discrete(2))
    seen = dict(place=np.float32([[1], [2], [3]]), room=np.array([0, 1, 1]))
    both = dict(observation_space=space, action_space=spaces.Discrete(4))
    steps = read_data(write_minari(tmp_path, monkeypatch, seen, np.array([3, 1]), **both))
    assert steps.observation[:2].tolist() == [[1, 1, 0], [2, 0, 1]]
    assert (steps.action.tolist(), steps.layout.action_values) == ([1, 0, 1, 0], (1, 3))
