"""`rlops evaluate`, `record`, `compare` and the names of `inspect`, on saved runs."""

import csv
import dataclasses
import json
import shutil
import statistics
import sys

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from rlops import agents
from rlops.agents.policies.base import Policy
from rlops.agents.training.checkpoints import RunDirectory
from rlops.cli import main, options
from tests.inspection import stage

TINY = dict(steps=1, eval_episodes=1, settings={"width": 8, "num_envs": 1})


def train(directory, agent="dqn", env="InspectionStage-v0", **choices):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Policy, "export", lambda *_: None)  # It takes longer than the training.
        return agents.train(directory, agent=agent, env=env, **TINY | choices)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    train(directory, env_options={"chatty": True})
    return directory


@pytest.fixture
def rlops(capsys):
    """Runs a command that should work, and gives what it printed."""

    def call(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return call


@pytest.fixture
def refusal(capsys):
    """Runs a command that should fail, and gives its one line."""

    def call(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return call


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def greedy_actions(directory):
    policy = agents.load_run(directory).policy
    return policy.act([[0.0, 1], [1, 1], [2, 1]], 0.0, 1 - np.eye(3)).action.numpy()


def test_evaluate_prints_json_and_nothing_else(saved, rlops, refusal):
    result = json.loads(rlops("evaluate", saved, "--json", "--episodes", "4e0"))
    returns, earned = result["returns"], greedy_actions(saved).sum()
    # Each episode adds three times its own luck, from 0 to 1.
    assert len(set(returns)) == 4 and all(0 < x - earned < 3 for x in returns)
    assert result["mean_return"] == pytest.approx(statistics.mean(returns))
    assert result["standard_error"] == pytest.approx(statistics.stdev(returns) / 2)
    assert f"Greedy return: {result['mean_return']:.6g} ±" in rlops(
        "evaluate", saved, "--episodes", 4
    )

    other = json.loads(rlops("evaluate", saved, "--json", "--episodes", 1, "--seed", 1))
    assert other["standard_error"] is None and other["returns"][0] not in returns
    assert "--max-steps must be a whole number of at least 1" in refusal(
        "evaluate", saved, "--max-steps", 0
    )
    assert "holds no run" in refusal("evaluate", saved / "nowhere")


def test_record_films_each_episode(saved, tmp_path, rlops, refusal, monkeypatch):
    out = tmp_path / "new" / "play.gif"
    printed = rlops("record", saved, "--out", out, "--episodes", 2, "--action-names", "a,b,c")
    assert printed.count("in 3 steps") == 2
    with Image.open(out) as video:
        assert video.n_frames == 8
    assert "needs 3 names" in refusal("record", saved, "--out", out, "--action-names", "a", "b")
    assert "fps must be" in refusal("record", saved, "--out", out, "--fps", "nan")
    assert ".gif or .mp4" in refusal("record", saved, "--out", tmp_path / "play.avi")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert "video extra" in refusal("record", saved, "--out", tmp_path / "play.mp4")
    monkeypatch.setitem(stage.Stage.metadata, "render_modes", ["ansi"])
    assert "draws no frames" in refusal("record", saved, "--out", out)


def test_inspect_takes_names(saved, tmp_path, rlops, refusal):
    common = "inspect", saved, "--out", tmp_path, "--episodes", 1, "--advantages"
    names = "--action-names", "=a", "$b^$", "c, d", "--observation-names", "the time", "one"
    rlops(*common, *names, "--state-dims", "THE TIME")
    rows = rows_of(tmp_path / "advantages_0.csv")
    assert [row["action_name"] for row in rows[:3]] == ["'=a", "$b^$", "c, d"]
    states = [[float(row["state_the time"]), float(row["state_one"])] for row in rows[::3]]
    q_values = agents.load_run(saved).policy.q_values(states).numpy()
    expected = (q_values - q_values.max(axis=1, keepdims=True)).ravel()
    np.testing.assert_allclose([float(row["advantage"]) for row in rows], expected, atol=1e-6)
    assert {"q_=a", "advantage_c, d"} <= set(rows_of(tmp_path / "episode_advantages.csv")[0])
    assert "one of ['the time', 'one']" in refusal(*common, *names, "--state-dims", "two")


@pytest.mark.parametrize(
    "typed", [["a", "b c"], ["a,b c"], ["a, b c,"], ["a,", "b c"], [" a", "b c "]]
)
def test_names_as_people_type_them(typed):
    assert options.names("--names", typed, 2) == ["a", "b c"]


@pytest.mark.parametrize("typed", [["a"], ["a", "a"], ["a", ""], ["a,b,c"]])
def test_names_that_do_not_fit(typed):
    with pytest.raises(agents.RunError, match="--names needs"):
        options.names("--names", typed, 2)


@pytest.fixture
def fake_run(saved, tmp_path):
    """Writes a run whose evaluations, 100 steps apart, gave these returns."""
    checkpoint = RunDirectory(saved).newest()

    def write(name, returns, *, steps=300, width=8, **choices):
        history = [
            dict(step=100 * i, eval_return=x, eval_standard_error=0, train_return=None, loss=-x)
            for i, x in enumerate(returns, 1)
        ]
        settings = checkpoint.config.settings | {"width": width}
        config = dataclasses.replace(checkpoint.config, steps=steps, settings=settings, **choices)
        state = checkpoint.state | {"history": history}
        changed = checkpoint._replace(config=config, step=100 * len(returns), state=state)
        RunDirectory(tmp_path / name).save(changed)
        return tmp_path / name

    return write


def curves_in(path):
    curves = {}
    for row in rows_of(path):
        curves.setdefault(row["name"], []).append(float(row["interquartile_mean"]))
    return curves


def test_compare_pools_seeds_and_names_what_differs(fake_run, tmp_path, rlops):
    runs = [
        fake_run("a", [1, 2, 3]),
        fake_run("b", [3, 4, 5], seed=1),
        fake_run("solved", [11], seed=2, stop_at=10),
        fake_run("wide", [0, 0, 0], width=16),
        fake_run("unfinished", [2, 4], width=16, seed=1, stop_at=10),
    ]
    copy = shutil.copytree(runs[0], tmp_path / "copy")
    printed = rlops("compare", *runs, copy, runs[1], "--out", tmp_path / "curves.png")
    expected = {"dqn, width=8": pytest.approx([5, 17 / 3, 19 / 3]), "dqn, width=16": [1, 2]}
    assert curves_in(tmp_path / "curves.csv") == expected
    assert "step 300: 6.3333 (95% interval 3 to 11; 3 runs, 1 solved earlier)" in printed

    groups = "--group", "=all", runs[0], runs[3], tmp_path / "curves.png", "--metric", "loss"
    rlops("compare", *groups, "--confidence", "90%", "--out", tmp_path / "own.PDF")
    assert curves_in(tmp_path / "own.csv") == {"'=all": [-0.5, -1, -1.5]}
    assert (tmp_path / "own.PDF").read_bytes().startswith(b"%PDF")


def test_compare_says_what_is_wrong(fake_run, tmp_path, refusal):
    run, new, out = fake_run("a", [1, 2, 3]), fake_run("new", []), ("--out", tmp_path / "a.png")
    assert "Name the runs" in refusal("compare", *out)
    assert "To compare the runs inside it" in refusal("compare", tmp_path, *out)
    assert "first evaluation" in refusal("compare", run, new, *out)
    assert "It has: step, eval_return" in refusal("compare", run, "--metric", "train_return", *out)
    assert "a name and then its runs" in refusal("compare", "--group", run, run, *out)
    assert ".png, .pdf or .svg" in refusal("compare", run, "--out", tmp_path / "a.jpg")
    assert "must name a file" in refusal("compare", run, "--out", ".")


def test_a_picture_replaces_no_table_but_its_own(fake_run, tmp_path, rlops, refusal):
    run, table = fake_run("a", [1, 2, 3]), tmp_path / "results.csv"
    table.write_text("mine,too\n")
    assert f"would replace {table}" in refusal("compare", run, "--out", tmp_path / "results.png")
    assert table.read_text() == "mine,too\n" and not (tmp_path / "results.png").exists()
    for name in "curves.png", "curves.png", "curves.svg":
        rlops("compare", run, "--out", tmp_path / name)


@pytest.mark.deep
def test_compare_keeps_the_runs_of_two_lambdas_apart(tmp_path, rlops):
    def tilted(scale):
        return lambda: gym.wrappers.TransformReward(stage.Stage(), lambda x: scale * x)

    for seed, env in enumerate([tilted(1), tilted(1), tilted(2), lambda: stage.Stage()]):
        train(tmp_path / str(seed), env=env, seed=seed)
    printed = rlops("compare", *sorted(tmp_path.iterdir()), "--out", tmp_path / "curves.png")
    assert (printed.count("2 runs"), printed.count("1 run,")) == (1, 2)


def own_stage(render_mode=None):
    return stage.Stage(render_mode)


def blind_stage():
    return stage.Stage()


@pytest.mark.deep
def test_the_commands_take_the_best_policy_and_a_runs_own_code(tmp_path, rlops, refusal):
    settings = {"action_masks": True, "normalize_rewards": True, "num_envs": 2, "unroll": 4}
    train(tmp_path, "ppo", own_stage, steps=24, eval_every=8, settings=settings)
    files = RunDirectory(tmp_path)
    newest = files.newest()
    files.save(newest._replace(state=newest.state | {"best_step": 8}))

    own = tmp_path, "--env", f"{__name__}:own_stage", "--episodes", 1
    assert json.loads(rlops("evaluate", *own, "--json"))["step"] == 24
    assert json.loads(rlops("evaluate", *own, "--json", "--best"))["step"] == 8
    assert "in 3 steps" in rlops("record", *own, "--best", "--out", tmp_path / "play.gif")
    rlops("inspect", *own)
    assert len(rows_of(tmp_path / "inspection/episode.csv")) == 3
    assert "--env module:function" in refusal("evaluate", tmp_path)
    blind = "--env", f"{__name__}:blind_stage", "--out", tmp_path / "play.gif"
    with pytest.warns(UserWarning, match="own_stage#.*, and now has .*blind_stage"):
        assert "a render_mode parameter" in refusal("record", tmp_path, *blind)
