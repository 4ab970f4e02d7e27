"""`extend` leaves what the same calls of `add` leave."""

import copy
import itertools
import warnings

import numpy as np
import pytest
import tensorflow as tf

from rlops.replay import (
    BufferClosedError,
    HindsightReplayBuffer,
    QValueBuffer,
    RateLimit,
    ReplayBuffer,
    frames,
)
from tests.replay.histories import allow_jumps
from tests.replay.test_interrupts import behaviour, compute_reward, interrupt_at, observation

DEPTH = 3


def stream(rng, axis):
    """Endless steps with padded resets, unflagged jumps and stacks that do not move on."""

    def seen(stack):
        return {
            "frames": np.stack(stack, axis),
            "achieved_goal": np.tile(stack[-1][:1], 5),
            "desired_goal": np.full(5, -1.0),
            "small": np.float32(stack[-1][1]),
        }

    stack = [rng.normal(size=4)] * DEPTH
    while True:
        following = [*stack[1:], rng.normal(size=4)]
        if rng.random() < 0.1:
            following = [rng.normal(size=4)] * 2 + following[2:]
        terminated, truncated, jumps = rng.random(3) < 0.1
        step = seen(stack), rng.integers(2), rng.normal(), seen(following), terminated, truncated
        if rng.random() < 0.05:
            step[0]["small"] += 1
        yield step
        stack = [rng.normal(size=4)] * DEPTH if terminated or truncated or jumps else following


def stacked(steps):
    return tf.nest.map_structure(lambda *rows: np.array(rows), *steps)


def add_each(buffer, steps, named, env, priorities):
    each = zip(steps, named, [None] * len(steps) if priorities is None else priorities, strict=True)
    return [buffer.add(*step, **more, env=env, priority=p) for step, more, p in each]


def shown(buffer):
    """All that a user can tell about a buffer, its warnings included."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [buffer.keys(), buffer.get(buffer.keys(), n_step=3), buffer.sample(40, n_step=2)]
        found.append(buffer.sample_sequences(8, 4, pad=True, burn_in=2))
        if isinstance(buffer, QValueBuffer):
            found.append(buffer.update_all_q_values())
    return len(caught), [np.asarray(x).tobytes() for x in tf.nest.flatten(found)]


@pytest.mark.parametrize("seed", range(48))
def test_it_gives_what_add_gives(seed):
    rng = np.random.default_rng(seed)
    kind = [ReplayBuffer, HindsightReplayBuffer, QValueBuffer][seed % 3]
    num_envs, axis = [1, 3][seed // 3 % 2], int(rng.choice([0, -1]))
    options = dict(
        capacity=num_envs * [1, 2, 9, 40][seed // 6 % 4],
        num_envs=num_envs,
        frame_stack=[DEPTH, None][seed // 24],
        frame_axis=axis,
        priority_exponent=rng.choice([0, 0.6, 0.6]),
        initial_priority=str(rng.choice(["max_seen", "max_held"])),
        check_continuity=rng.random() < 0.8,
        seed=seed,
    )
    if kind is HindsightReplayBuffer:
        strategy = str(rng.choice(["future", "final", "episode"]))
        options |= dict(compute_reward=compute_reward, strategy=strategy)
    added, extended = kind(**options), kind(**options)
    streams = [stream(rng, axis) for _ in range(num_envs)]

    for _ in range(14):
        env, count = rng.integers(num_envs), rng.choice([1, 2, 3, 5, 11, 50])
        steps = list(itertools.islice(streams[env], count))
        named = [dict(extras={"next_state": rng.normal(size=2)}) for _ in steps]
        if kind is QValueBuffer:
            for more in named:
                q_values, next_q_values = rng.normal(size=(2, 2))
                more |= dict(q_values=q_values, next_q_values=next_q_values)
                more["life_lost"] = rng.random() < 0.1
        priorities = rng.lognormal(0, 2, count) if rng.random() < 0.5 else None

        keys = add_each(added, steps, named, env, priorities)
        if rng.random() < 0.25:
            add_each(extended, steps, named, env, priorities)
        else:
            more = stacked(named) | dict(env=env, priorities=priorities)
            assert extended.extend(*stacked(steps), **more).tolist() == keys
        assert shown(extended) == shown(added)
        # No frame is left behind in the overflow.
        for path, stored in added._table._frames.items():
            ours = extended._table._frames[path]
            assert ours._overflow_used - len(ours._free) == stored._overflow_used - len(
                stored._free
            )


@allow_jumps
def test_a_long_run_is_saved_as_add_would_save_it(monkeypatch):
    monkeypatch.setattr(frames, "_BLOCK_BYTES", 500)
    steps = list(itertools.islice(stream(np.random.default_rng(0), 0), 300))
    added, extended = (ReplayBuffer(400, frame_stack=DEPTH, priority_exponent=1) for _ in "ab")
    for step in steps:
        added.add(*step)
    extended.extend(*stacked(steps))
    np.testing.assert_equal(extended.state()[0], added.state()[0])
    assert extended.nbytes == added.nbytes


def test_the_parts_of_a_tuple_are_stored_as_add_stores_them():
    buffer = ReplayBuffer(10)
    buffer.add((14, 10), 0, 0.0, (15, 10), False)
    hands = np.array([15, 16, 17]), np.array([10, 10, 10])
    buffer.extend(hands, [0, 0, 0], [0, 0, 1], (hands[0] + 1, hands[1]), [0, 0, 1])
    batch = buffer.get([0], n_step=4, discount=0.5)
    assert (batch.reward.item(), batch.next_observation.tolist()) == (0.125, [[18, 10]])


def test_no_steps_set_no_shapes():
    buffer = ReplayBuffer(10)
    assert buffer.extend([], [], [], [], []).tolist() == []
    assert buffer.add([1.0, 2.0], 0, 0.0, [2.0, 3.0], False) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(reward=1.0), r"reward must have shape \[T\]; got \[\]"),
        (dict(action=[0]), r"extend: action must have shape \[T, \.\.\.\] with T = 2; got \[1\]"),
        (dict(action=[0, 0.5]), "action is stored as int64"),
        (dict(terminated=[0, 0.99]), "terminated must be true or false"),
        (dict(priorities=[1.0]), r"priorities must have shape \[T\] = \[2\]"),
        (dict(priorities=[1.0, np.nan]), "priorities must be finite"),
        (dict(env=1), "extend: env must be from 0 to 0"),
    ],
)
def test_a_refused_run_stores_nothing(change, message):
    buffer = ReplayBuffer(2)
    buffer.add(0.0, 0, 0.0, 1.0, False)
    run = dict(observation=[1.0, 2.0], next_observation=[2.0, 3.0], action=[0, 1], reward=[1, 1])
    with pytest.raises(ValueError, match=message):
        buffer.extend(**run | dict(terminated=[0, 0]) | change)
    assert buffer.get(buffer.keys()).observation.tolist() == [0.0]


def test_it_counts_towards_a_rate_limit_and_stops_at_close():
    buffer = ReplayBuffer(9, rate_limit=RateLimit(min_size=2, samples_per_insert=1, timeout=0))
    run = np.zeros((5, 3))
    buffer.extend(*run)
    with pytest.raises(TimeoutError, match="1 samples behind"):
        buffer.extend(*run)
    buffer.close()
    with pytest.raises(BufferClosedError):
        buffer.extend(*run)


@pytest.mark.deep
@allow_jumps
@pytest.mark.parametrize("times", [(41, 7), (5, 6, 30, 31, 32, 9, 10)])
def test_an_interrupted_run_is_whole_or_absent(times):
    def extend(buffer, times):
        steps = [(observation(t), t, t, observation(t + 1), t % 4 == 1) for t in times]
        buffer.extend(*stacked(steps), priorities=times)

    full = HindsightReplayBuffer(3, compute_reward, frame_stack=2, priority_exponent=1, seed=0)
    extend(full, (20, 21, 2, 3, 4))
    extend(whole := copy.deepcopy(full), times)
    outcomes, seen = [behaviour(copy.deepcopy(full)), behaviour(whole)], set()
    for line in itertools.count(0, 3):
        buffer = copy.deepcopy(full)
        if not interrupt_at(line, lambda: extend(buffer, times)):  # noqa: B023
            break
        seen.add(outcomes.index(behaviour(buffer)))
    assert seen == {0, 1}
