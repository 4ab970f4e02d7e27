"""The sweep over stored Q-values against a loop over plain lists."""

import numpy as np
import pytest

from rlops.replay import QValueBuffer


def swept(history, discount):
    rows = [step["q_values"].copy() for step in history]
    for t, step in reversed(list(enumerate(history))):
        if step["terminated"] or step["life_lost"]:
            following = 0
        elif step["truncated"] or t == len(history) - 1:
            following = step["next_q_values"].max()
        else:
            following = rows[t + 1].max()
        rows[t][step["action"]] = step["reward"] + discount * following
    return rows


@pytest.mark.parametrize(("num_envs", "steps"), [(1, 1), (1, 20), (1, 77), (3, 6), (3, 77)])
def test_the_sweep_follows_time_in_each_environment(backend, num_envs, steps):
    rng = np.random.default_rng(steps)
    buffer = QValueBuffer(30, num_envs=num_envs, reward_dtype=np.float64)
    histories = [[] for _ in range(num_envs)]
    for _ in range(steps):
        flags = rng.random((3, num_envs)) < 0.12
        step = dict(zip(("terminated", "truncated", "life_lost"), flags, strict=True))
        step["q_values"], step["next_q_values"] = rng.normal(size=(2, num_envs, 3))
        step["action"], step["reward"] = rng.integers(3, size=num_envs), rng.normal(size=num_envs)
        mask, blank = rng.random(num_envs) < np.linspace(1, 0.6, num_envs), np.zeros(num_envs)
        buffer.add_batch(blank, next_observation=blank, mask=mask, **step)
        for env in np.flatnonzero(mask):
            histories[env].append({name: value[env] for name, value in step.items()})
    histories = [history[-(30 // num_envs) :] for history in histories]
    old = np.array([step["q_values"] for history in histories for step in history])
    new = np.array([row for history in histories for row in swept(history, 0.9)])

    errors = buffer.update_all_q_values(discount=0.9)
    np.testing.assert_allclose(buffer.q_values, new, atol=1e-12)
    np.testing.assert_array_equal(buffer.old_q_values, old)
    np.testing.assert_allclose(errors, np.abs(new - old).max(axis=1), atol=1e-12)
    np.testing.assert_array_equal(buffer.estimation_errors, errors)
    np.testing.assert_array_equal(buffer.get(buffer.keys()).extras["q_values"], buffer.q_values)


def test_a_step_with_no_known_successor_keeps_its_value():
    buffer = QValueBuffer(9)
    buffer.add(0, 0, 1, 0, False, q_values=[0, 0])
    buffer.add(0, 0, 100, 0, False, q_values=[6, -np.inf])
    buffer.end_episodes()
    buffer.add(0, 1, 100, 0, False, q_values=[50, 3])
    assert buffer.update_all_q_values(discount=0.5).tolist() == [4, 0, 0]
    assert buffer.q_values.tolist() == [[4, 0], [6, -np.inf], [50, 3]]


def test_errors_serve_as_priorities_and_a_lost_life_ends_sampled_targets():
    buffer = QValueBuffer(9, priority_exponent=1, seed=0)
    assert buffer.update_all_q_values().size == 0
    for reward in 1, 3:
        buffer.add(0, 0, reward, 0, False, q_values=[0, 0], life_lost=True)
    buffer.update_priorities(buffer.keys(), buffer.update_all_q_values())
    batch = buffer.sample(1000, n_step=2)
    np.testing.assert_allclose(np.bincount(batch.keys), [250, 750], atol=1)
    assert not batch.discount.any()
    assert batch.extras["life_lost"].all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truncated": True}, "needs next_q_values"),
        ({"terminated": 0.99}, "terminated must be true or false"),
        ({"life_lost": 3}, "life_lost must be true or false"),
        ({"action": 2}, "action must be one integer from 0 to 1"),
        ({"q_values": [[0, 0]]}, r"q_values must have shape \[A\]; got \[1, 2\]"),
        ({"next_q_values": [0]}, r"next_q_values must have shape \[2\]"),
        ({"extras": {"life_lost": 1}}, "choose other names"),
    ],
)
def test_bad_transitions(change, message):
    step = dict(action=0, reward=0, next_observation=0, terminated=False, q_values=[0, 0])
    with pytest.raises(ValueError, match=message):
        QValueBuffer(4).add(0, **step | change)
