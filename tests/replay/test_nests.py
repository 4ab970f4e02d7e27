"""Dicts, tuples and namedtuples come back as they went in."""

import collections
import enum
import sys
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest

from rlops.replay import QValueBuffer, ReplayBuffer


class State(NamedTuple):
    h: np.ndarray
    c: np.ndarray


def observation(**changes):
    return {"image": np.ones((3, 9), np.uint8), "arm": State(np.float16(1), np.int8(2))} | changes


def round_trip(value, path=None):
    buffer = ReplayBuffer(4)
    buffer.add(value, value, 0, value, False, extras={"x": value})
    if path:
        buffer.save(path)
        buffer = ReplayBuffer.load(path)
    batch = buffer.sample(2)
    assert len({repr(x) for x in (*batch[:2], batch.next_observation, batch.extras["x"])}) == 1
    return batch.observation


@pytest.mark.parametrize("saved", [False, True])
def test_containers_keys_and_types_are_kept(tmp_path, saved):
    value = collections.OrderedDict(
        z=State(np.ones(2, np.float32), np.ones(2, np.int8)),
        pair=(np.uint8(3), np.float64(4)),
        agents={7: True, 2: 0.5},
        empty={},
        **{"a/b's \\ ✓": 1},
    )
    found = round_trip(value, saved and tmp_path / "replay.npz")
    assert (type(found), list(found)) == (collections.OrderedDict, list(value))
    assert [type(found[key]) for key in ("z", "pair", "agents")] == [State, tuple, dict]
    leaves = *found["z"], *found["pair"], found["agents"][7], found["agents"][2]
    assert [leaf.dtype for leaf in leaves] == ["f4", "i1", "u1", "f8", "?", "f8"]
    assert (found["pair"][0].tolist(), found["empty"]) == ([3, 3], {})


@pytest.mark.parametrize(
    "value", [(14, 10, False), (np.ones(2), np.zeros(2, int)), ((1, 2), (3, 4)), State(1, 0.5)]
)
def test_a_tuple_that_is_one_array_stays_one(value):
    np.testing.assert_array_equal(round_trip(value), np.array([value, value]), strict=True)


def test_other_tuples_are_nests():
    assert [x.shape for x in round_trip((np.ones(3), 1))] == [(2, 3), (2,)]
    assert type(round_trip(State(np.ones(2), np.ones(2)))) is State
    assert round_trip({"place": (1, 2)})["place"].tolist() == [[1, 2], [1, 2]]


def test_a_file_rebuilds_a_namedtuple_without_importing_its_module(tmp_path):
    kind = collections.namedtuple("Pair", "a b", module="this")
    found = round_trip(kind(np.ones(2), np.int8(3)), tmp_path / "replay.npz")
    assert (type(found).__name__, found.b.tolist()) == ("Pair", [3, 3])
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (observation(lidar=1), r"observation\['lidar'\] is new"),
        ({"arm": observation()["arm"]}, r"observation\['image'\] is missing"),
        (observation(arm=np.ones(2)), r"observation\['arm'\] must have the structure.* a State"),
        (observation(arm=State(1, 300)), r"observation\['arm'\]\.c is stored as int8"),
        (observation(arm=State({"x": 1}, 1)), r"\['arm'\]\.h must be an array of numbers.* dict"),
        (observation(image=[1, 2]), r"observation\['image'\] must have (the )?shape"),
        (observation(image=[[1], [1, 2]]), r"observation\['image'\] must be (one|an) array"),
        (np.ones(3), "observation must have the structure"),
    ],
)
@pytest.mark.parametrize("field", ["observation", "next_observation"])
def test_a_changed_structure_names_its_path_and_changes_nothing(changed, message, field):
    buffer = ReplayBuffer(1)
    step = dict(observation=observation(), action=0, next_observation=observation(), terminated=0)
    buffer.add(**step, reward=1)
    with pytest.raises(ValueError, match=message):
        buffer.add(**step | {field: changed}, reward=2)
    assert buffer.sample(1).reward == 1


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ({"mission": "go left"}, r"observation\['mission'\] must be an array of numbers"),
        ({"a": 1, 2: 1}, "only strings or only ints"),
    ],
)
def test_a_refused_first_transition_sets_no_structure(first, message):
    buffer = ReplayBuffer(1)
    with pytest.raises(ValueError, match=message):
        buffer.add(first, 0, 0, first, False)
    assert buffer.add(1, 0, 0, 2, False) == 0


def test_a_q_value_buffer_takes_nests_and_priorities():
    buffer = QValueBuffer(4, priority_exponent=1, seed=0)
    for priority in 0, 5:
        key = buffer.add(observation(), 0, 2, observation(), 1, q_values=[0, 0], priority=priority)
    assert buffer.update_all_q_values().tolist() == [2, 2]
    assert buffer.sample(9).keys.tolist() == [key] * 9
    assert buffer.sample(9).observation["image"].shape == (9, 3, 9)


def test_keys_that_are_enums_survive_a_file(tmp_path):
    sensor, agent = enum.Enum("Sensor", {"EYE": "eye"}, type=str), enum.IntEnum("Agent", "FIRST")
    found = round_trip({sensor.EYE: {agent.FIRST: 7}}, tmp_path / "replay.npz")
    assert found[sensor.EYE][agent.FIRST].tolist() == [7, 7]


@pytest.mark.parametrize("num_envs", [1, 2, 4])
def test_a_vector_environment_with_a_tuple_space(num_envs):
    parts, _ = gymnasium.make_vec("Blackjack-v1", num_envs).reset(seed=0)
    hands, zeros = list(zip(*parts, strict=True)), [0] * num_envs
    buffer = ReplayBuffer(8, num_envs=num_envs)
    for observation in parts, tuple(hands):
        keys = buffer.add_batch(observation, zeros, zeros, observation, zeros)
        np.testing.assert_array_equal(buffer.get(keys).observation, hands)


def test_three_blackjack_environments_are_refused_until_their_parts_are_stacked():
    parts, _ = gymnasium.make_vec("Blackjack-v1", 3).reset(seed=0)
    buffer, zeros = ReplayBuffer(9, num_envs=3), (0, 0, 0)
    with pytest.raises(ValueError, match=r"tuple of 3 .* np\.moveaxis\(np\.array\(x\), 1, 0\)"):
        buffer.add_batch(parts, zeros, zeros, parts, zeros)
    hands = np.moveaxis(np.array(parts), 1, 0)
    assert buffer.add_batch(hands, zeros, zeros, hands, zeros).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(buffer.get([0, 1, 2]).observation, list(zip(*parts, strict=True)))


def test_a_tuple_space_of_tuple_spaces():
    def add(num_envs):
        envs, buffer = np.arange(num_envs), ReplayBuffer(9, num_envs=num_envs)
        parts = (envs, 10 + envs), (20 + envs, 30 + envs)
        return buffer.get(buffer.add_batch(parts, envs, envs, parts, 0 * envs)).observation

    assert add(3)[1].tolist() == [[1, 11], [21, 31]]
    with pytest.raises(ValueError, match=r"np\.moveaxis\(np\.array\(x\), 2, 0\)"):
        add(2)
