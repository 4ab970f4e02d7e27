"""Training from logged steps, alone and with an environment."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

from rlops import agents, cli
from rlops.agents.data.logged_steps import Layout
from rlops.agents.data.observations import by_column_name
from rlops.agents.policies.base import Policy
from tests.agents.fakes import Scripted, assert_resumes_bit_for_bit, short_run

EXPORT, WIDE = Policy.export, Box(-9, 9, (4,))
pytestmark = pytest.mark.usefixtures("no_export")


def bandit(kind, rows=2000):
    """Episodes of one step, in large units. The log leans away from the action that pays most."""
    rng = np.random.default_rng(0)
    side = rng.choice([-1, 1], rows)
    if kind == "discrete":
        level = np.where(rng.random(rows) < 0.7, -side, side)
        action, reward = np.where(level > 0, 30, 10), 1.0 * (level == side)
    else:
        level = np.clip(rng.normal(-0.3 * side, 0.4), -1, 1)
        action, reward = 50 + 10 * level, -((level - 0.5 * side) ** 2)
    return dict(
        episode=np.arange(rows),
        obs=5000.0 + 1000 * side,
        action=action,
        reward=1000 * reward,
        terminated=np.ones(rows),
    )


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("bc", "discrete", [30, 10]),
        ("bc", "continuous", [53, 47]),
        ("cql", "discrete", [10, 30]),
        # The log's Gaussian times exp(β·reward), with β = 3 / 0.62, has its mean at 0.19.
        ("iql", "continuous", [48.1, 51.9]),
        ("td3_bc", "continuous", [45, 55]),
    ],
)
def test_cloning_copies_the_log_and_the_others_do_better(tmp_path, name, kind, expected):
    run = agents.train(tmp_path, agent=name, data=bandit(kind), steps=3200, eval_every=3200)
    actions = np.ravel(run.policy.env_action([[4000.0], [6000.0], [1e9], [-1e9]]))
    np.testing.assert_allclose(actions[:2], expected, atol=1.5 if name == "td3_bc" else 0.7)
    assert set(actions) <= {10, 30} if kind == "discrete" else (abs(actions - 50) <= 10).all()
    assert run.step == 3200 and run.result["mean_return"] is None and run.result["updated"]


def walks(episodes=6):
    """CartPole's shapes: episodes of three steps that pay 1, 2 and 3, and then terminate."""
    rng, steps = np.random.default_rng(0), np.tile([1, 2, 3], episodes)
    observation = rng.uniform(-0.1, 0.1, (len(steps), 4)).astype(np.float32)
    action = rng.integers(2, size=len(steps))
    return dict(
        episode=np.repeat(range(episodes), 3),
        observation=observation,
        action=action,
        reward=steps,
        terminated=steps == 3,
    )


@pytest.mark.deep
def test_the_command_prints_what_it_read_resumes_and_refuses_other_data(
    tmp_path, capsys, monkeypatch
):
    table = pd.DataFrame(bandit("discrete", 50)).rename(columns={"obs": "1,2"})
    table["action"] = table["action"].map({10: "idle", 30: "heat"})
    table.to_csv(tmp_path / "log.csv", sep=";", index=False)
    monkeypatch.chdir(tmp_path)
    command = "train --agent cql --data log.csv --column observation=1,2 --steps 96 --eval-every 32"
    command += " --set xla=false --quiet"
    with monkeypatch.context() as patch:
        patch.setattr(Policy, "export", EXPORT)
        assert cli.main(command.split()) == 0
    printed, out = capsys.readouterr().out, tmp_path / "out/cql-log-0"
    assert "50 rows" in printed and "discrete, with 2 values: heat, idle" in printed
    assert "96 updates" in printed and (out / "learning_curve.png").exists()
    assert tf.saved_model.load(out / "policy").env_action([4000.0]) in ("heat", "idle")
    monkeypatch.chdir(out)
    assert_resumes_bit_for_bit(out)

    assert cli.main(["evaluate", str(out)]) == 1 and "--eval-env" in capsys.readouterr().err
    table.iloc[1:].to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(agents.RunError, match="not the data that the run was started with"):
        agents.train(out, resume=True, steps=128)
    with pytest.raises(agents.RunError, match="has changed since that run"):
        agents.train(tmp_path / "again", config=out / "result.json")


class Watches(agents.DQN):
    """Reports the share of each batch that is from `walks`, and how many updates it has made."""

    def update(self, batch, progress, seed):
        is_logged = tf.reduce_all(tf.abs(batch.observation) <= 0.1, 1) & (batch.reward > 0)
        priorities, _ = super().update(batch, progress, seed)
        return priorities, {"share": tf.cast(is_logged, tf.float32), "updates": self.optimizer.step}


def unpaid():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: 0.0)


@pytest.mark.deep
def test_with_an_environment_it_learns_the_data_first_and_then_both(tmp_path):
    settings = dict(offline_updates=10, data_share=0.25, normalize_observations=False, n_step=1)
    parts = dict(agent=Watches, env=unpaid, data=walks())
    run = short_run(tmp_path / "run", settings=settings, **parts)
    assert [row.get("share") for row in run.history] == [None, 0.25, 0.25]
    assert int(run.agent.optimizer.step) == 14 and run.result["mean_return"] == 0
    with pytest.raises(agents.RunError, match="Pass data= again"):
        agents.train(tmp_path / "run", resume=True, agent=Watches, env=unpaid)
    assert_resumes_bit_for_bit(tmp_path / "run", **parts)


@pytest.mark.deep
def test_the_scales_are_the_datas_and_a_holdout_plays_the_logged_actions(tmp_path):
    data = walks()
    data |= {"observation": data["observation"][:, :2] / 2, "action": 2 * data["action"]}
    taken = []

    def holdout():
        env = gym.make("MountainCar-v0", max_episode_steps=3)
        return gym.wrappers.TransformAction(env, lambda x: taken.append(x) or x, None)

    run = short_run(
        tmp_path, "bc", None, {"discount": 0.5}, data=data, eval_env=holdout, sample=True
    )
    assert run.result["mean_return"] == -3 and set(taken) == {0, 2}
    observed, returns = (
        run.agent.normalization.observations.moments[0],
        run.agent.normalization.returns,
    )
    np.testing.assert_allclose(observed.mean, data["observation"].mean(0), 1e-5)
    np.testing.assert_allclose([returns.count, returns.mean], [18, np.mean([1, 2.5, 4.25])])
    with pytest.raises(agents.RunError, match="Pass eval_env= again"):
        agents.load_run(tmp_path).evaluate()
    assert agents.load_run(tmp_path, env="rlops/MountainCar-v0").evaluate(1, max_steps=2) == -2
    with pytest.raises(agents.RunError, match=r"The run's actions are \[0, 2\]"):
        agents.load_run(tmp_path, env="CartPole-v1").evaluate()


@pytest.mark.deep
def test_a_constant_column_has_no_say_and_whole_number_actions_fit_their_environment(tmp_path):
    data = walks()
    data["observation"][:, 0] = 0.1
    run = short_run(
        tmp_path,
        "td3_bc",
        lambda: Scripted(WIDE, Box(0, 5, (1,), int), 2),
        {"offline_updates": 2},
        data=data,
        steps=16,
    )
    assert run.result["mean_return"] == 2
    run = short_run(tmp_path / "alone", "bc", None, data=data, steps=2)
    assert len(set(run.policy.value([[x, 0, 0, 0] for x in (0.1, 0.1001, -5.0)]).numpy())) == 1


@pytest.mark.deep
def test_a_run_on_data_goes_on_online_within_its_range_of_actions(tmp_path):
    data = walks()
    data |= {"observation": data["observation"][:, :3], "action": np.linspace(0.5, 1.5, 18)}
    first = short_run(tmp_path / "first", "td3_bc", None, data=data, steps=2)
    settings = {"learning_rate": 0, "warmup_steps": 0}
    tuned = short_run(
        tmp_path / "tuned", "td3", "Pendulum-v1", settings, init_from=tmp_path / "first", steps=16
    )
    for before, after in zip(first.agent.actor.variables, tuned.agent.actor.variables, strict=True):
        np.testing.assert_array_equal(before, after)
    assert agents.load_run(tmp_path / "tuned").agent.bounds.low == 0.5
    assert json.loads((tmp_path / "tuned/result.json").read_text())["config"]["init_step"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(agent="ppo", data=walks()), "need an off-policy agent"),
        (dict(agent="bc", env="CartPole-v1"), "Pass --data"),
        (dict(agent="iql", data=walks(), actions="discrete"), "Agents that fit: bc, cql"),
        (dict(agent="cql", data=walks(), settings={"frame_stack": 2}), "none of frame_stack"),
        (dict(agent="cql", data=walks(), env="Acrobot-v1"), "observations"),
        (
            dict(agent="cql", data=walks(), eval_env="Acrobot-v1"),
            r"Acrobot-v1 has observations \[6\]",
        ),
        (
            dict(
                agent="iql",
                data=walks() | {"action": np.arange(18.0)},
                env=lambda: Scripted(WIDE, Box(0, 2)),
            ),
            "this run acts from 0 to 2",
        ),
        (
            dict(
                agent="cql",
                data=walks() | {"observation": np.ones((18, 4))},
                eval_env="CartPole-v1",
            ),
            "order of the columns",
        ),
        (
            dict(
                agent="cql", data=walks(), eval_env=lambda: gym.wrappers.NormalizeReward(unpaid())
            ),
            "Remove the wrapper",
        ),
        (dict(agent="cql", data="nowhere.csv"), "does not exist"),
    ],
)
def test_what_does_not_go_together_is_refused_and_leaves_no_file(tmp_path, options, message):
    with pytest.raises(agents.RunError, match=message):
        agents.train(tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_a_policy_finds_its_columns_by_name(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(dict(Temp=rng.normal(size=40), wind=list(rng.normal(size=(40, 2)))))
    table = table.assign(episode=range(40), action=[0, 1] * 20, reward=1.0, terminated=True)
    columns = {"observation": ["Temp", "wind"]}
    policy = short_run(tmp_path, "cql", None, data=table, columns=columns).policy
    in_order = np.column_stack([table["Temp"], np.stack(table["wind"])])
    expected = policy.act(in_order).q_values.numpy()

    shuffled = table[["reward", "wind", "Temp"]].rename(columns={"Temp": "temp "})
    np.testing.assert_array_equal(policy.act(shuffled).q_values, expected)
    np.testing.assert_array_equal(policy.act(pd.DataFrame(in_order)).q_values, expected)
    for row in shuffled.iloc[3], dict(shuffled.iloc[3]):
        np.testing.assert_allclose(policy.act(row).q_values, expected[3], atol=1e-5)
    with pytest.raises(ValueError, match=r"0 columns named 'Temp'.*on Temp, wind"):
        policy.act(table.rename(columns={"Temp": "heat"}))
    np.testing.assert_array_equal(policy.act(table.assign(temp=9.0)).q_values, expected)
    with pytest.raises(ValueError, match="2 columns named 'Temp'"):
        policy.act(shuffled.assign(TEMP=9.0))


def test_columns_that_are_numbered_or_differ_in_case_are_told_apart():
    def read(names, row):
        space = Box(-9, 9, (2,))
        return by_column_name(Layout(space, space, columns={"observation": names}), row).tolist()

    assert read(("1", "0"), pd.DataFrame([[5, 6]])) == [[6, 5]]
    assert read(("v", "V"), {"V": 5, "v": 6}) == [6, 5]
    with pytest.raises(ValueError, match="0 columns named 'V'"):
        read(("v", "V"), {"v": 6})
