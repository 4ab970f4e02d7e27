"""`rlops train` as a user meets it."""

import argparse
import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import rlops
from rlops.agents import load_run
from rlops.agents.training.config import AGENTS
from rlops.cli import main, train
from tests.agents.fakes import SMALL_REPLAY, Faulty, last_checkpoint, scripted

SHORT = "--steps 64 --eval-every 32 --eval-episodes 3 " + " ".join(
    f"--set {name}={value}" for name, value in SMALL_REPLAY.items()
)


@pytest.fixture(autouse=True)
def in_a_new_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Set here so that what the command sets is undone.
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "1")
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "1")


def command(text):
    return main(["train", *text.split()])


@pytest.mark.usefixtures("no_export")
def test_a_run_leaves_its_logs_pictures_and_result(tmp_path, capsys):
    with rlops.backend("graph"):
        assert command(f"--agent c51 --env CartPole-v1 {SHORT}") == 0
        out = tmp_path / "out" / "c51-CartPole-v1-0"
        assert command(f"--out {out} --resume --steps 96") == 0
    printed = capsys.readouterr()
    result = json.loads((out / "result.json").read_text())
    assert printed.out.splitlines()[-1] == (
        f"Greedy return: {np.mean(result['returns']):.5g} (mean of 3 fresh episodes)"
    )
    assert "\r" not in printed.err and printed.err.count("eval_return") == 3
    assert printed.err.splitlines()[-1].startswith("step 96 of 96, ")
    assert result["config"]["stop_at"] == 475
    for name in "learning_curve.png", "return_distribution.png":
        assert imread(out / name).std() > 0

    with open(out / "progress.csv") as file:
        rows = list(csv.DictReader(file))
    episodes = load_run(out).episodes
    assert int(rows[-1]["episodes"]) == len(episodes) > 0
    # CartPole pays 1 a step, and each of the two environments has had half of the steps.
    assert all(8 <= value <= step / 2 for step, value in episodes)
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert events.SummaryMetadata("loss").plugin_data.plugin_name == "scalars"
    assert [event.step for event in events.Tensors("loss")] == [32, 64, 96]
    np.testing.assert_allclose(
        [make_ndarray(event.tensor_proto) for event in events.Tensors("loss")],
        [float(row["loss"]) for row in rows],
    )


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_a_seed_repeats(tmp_path):
    for out, seed in ("a", 1), ("b", 1), ("c", 2):
        assert command(f"--agent dqn --env CartPole-v1 {SHORT} --seed {seed} --out {out}") == 0
    a, b, c = (last_checkpoint(tmp_path / out) for out in "abc")
    np.testing.assert_equal(a, b)
    assert a["history"] != c["history"]


def test_ctrl_c(capsys, monkeypatch):
    monkeypatch.setattr(Faulty, "fault", "SIGINT")
    monkeypatch.setattr(Faulty, "countdown", 1)
    assert command(f"--agent dqn --env Faulty-v0 {SHORT} --quiet") == 130
    assert capsys.readouterr().err == (
        "rlops train: Interrupted. Saved at step 16. Go on with --resume.\n"
    )


@pytest.mark.parametrize(
    "text, message",
    [
        ("--agent dqn --env CartPol-v1", "Did you mean: `CartPole`?"),
        ("--agent dqn --env Pendulum-v0", "Pendulum-v1"),
        ("--agent dqn --env no_such_module:Env-v0", "No module named 'no_such_module'"),
        ("--agent dqn --env CartPole-v1 --env-option size=3", "size"),
        ("--agent a3c --env CartPole-v1", "Choose from dqn, c51"),
        (
            "--agent c51 --env Pendulum-v1",
            "Agents that fit: ppo, impala, ddpg, td3, sac, crossq, recurrent_ppo.",
        ),
        ("--agent sac --env CartPole-v1", "has Discrete(2). Agents that fit: dqn, c51, qrdqn"),
        (
            "--agent td3 --env Shaped-v0 --env-option kind=unbounded",
            "fit: ppo, impala, recurrent_ppo.",
        ),
        ("--agent dqn --env Shaped-v0 --env-option kind=buttons", "fit: ppo, impala, recurrent"),
        ("--agent ppo --env Shaped-v0 --env-option kind=mixed", "No agent here fits."),
        ("--agent nowhere:Agent --env CartPole-v1", "No module named 'nowhere'"),
        ("--agent json:Agent --env CartPole-v1", "json has no Agent"),
        ("--agent json:loads --env CartPole-v1", "a subclass of rlops.agents.Agent"),
        ("--agent rlops.agents:OffPolicyAgent --env CartPole-v1", "must define explore, update"),
        ("--agent dqn --env builtins:dict", "or a VectorEnv; got dict"),
        ("--agent dqn --env CartPole-v1 --network tower", "written as module:function"),
        ("--agent dqn --env CartPole-v1 --network builtins:str", "must return a Keras model"),
        ("--agent dqn --env CartPole-v1 --preset atary", "Unknown preset 'atary'"),
        ("--agent dqn --env CartPole-v1 --preset atari", "atari"),
        ("--agent ppo --env CartPole-v1 --set num_envs=100000", "at most 65,536; got 100,000"),
        ("--agent ppo --env CartPole-v1 --set unroll=1e8", "num_envs × unroll must be"),
        ("--agent ppo --env CartPole-v1 --set learning_rate=0,001", "a finite number"),
        (
            "--agent ppo --env CartPole-v1 --device gpu:9",
            "no device 'gpu:9'. TensorFlow sees cpu:0",
        ),
        ("--agent dqn --env CartPole-v1 --sample", "needs a stochastic policy"),
        ("--agent dqn --env CartPole-v1 --steps 1,5", "steps must be a whole number"),
        ("--agent ppo --env Pendulum-v1 --set action_masks=true", "needs discrete actions"),
        ("--agent ppo --env CartPole-v1 --set action_masks=true", "gave no info"),
        ("--agent ppo --env Shaped-v0 --env-option kind=text", "no fixed size"),
        ("--agent dqn --env CartPole-v1 --set lr=1", "Unknown setting 'lr'"),
        ("--agent dqn --env CartPole-v1 --set discount=1.5", "from 0 to 1; got 1.5"),
        ("--agent dqn --env CartPole-v1 --set width=2.5", "a whole number"),
        ("--agent dqn --env CartPole-v1 --set learning_rate=nan", "a finite number"),
        ("--agent dqn --env CartPole-v1 --set replay_capacity=2", "at least num_envs"),
        ("--agent c51 --env CartPole-v1 --set v_min=2 --set v_max=1", "below v_max"),
        ("--agent dqn --env CartPole-v1 --steps 0", "steps must be"),
        ("--agent dqn --env CartPole-v1 --seed -1", "seed must be"),
        ("--agent dqn --env CartPole-v1 --keep 1", "keep must be"),
        ("--agent dqn --env CartPole-v1 --stop-at nan", "stop_at must be"),
        ("--agent dqn --env CartPole-v1 --threads 0", "--threads must be"),
        ("--agent dqn --env CartPole-v1 --resume --overwrite", "not both"),
        (
            "--agent dqn --env CartPole-v1 --set width=5000000000000",
            "width × width × depth must be",
        ),
        ("--agent dqn --env CartPole-v1 --set num_envs=5000000000000", "num_envs"),
        ("--agent dqn --env CartPole-v1 --set batch_size=1e20", "batch_size must be"),
        ("--agent c51 --env CartPole-v1 --set num_atoms=1e20", "num_atoms must be"),
        ("--agent dqn --env CartPole-v1 --set replay_capacity=9000000000000", "144,000 GB"),
        ("--agent sac --env Pendulum-v1 --set replay_capacity=1e30", "replay_capacity ="),
        ("--agent dqn --env CartPole-v1 --set adapt_to_spaces=maybe", "true or false"),
        ("--agent dqn --env CartPole-v1 --eval-step-limit 0", "eval_step_limit must be"),
        ("--agent dqn --env FrozenLake-v1 --env-option map_name=5x5", "map_name='5x5'. KeyError"),
        ("--agent dqn", "Give --agent and --env"),
        ("--out nowhere --resume", "needs --agent, and --env"),
        ("--list-settings", "needs --agent"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(tmp_path, capsys, text, message):
    assert command(text) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("rlops train: ") and message in line
    assert not list(tmp_path.iterdir())


def test_too_little_memory_gets_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rlops.agents.training.train.Run", lambda *_, **__: np.empty(2**58))
    assert command("--agent dqn --env CartPole-v1") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "Out of memory. Lower a size" in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((word, False) for word in ("FALSE", "False", "false", "fAlSe", " false ")),
        ("TRUE", True),
        ("None", None),
        ("NULL", None),
        ("none", "none"),
        ('"FALSE"', "FALSE"),
        ("8x8", "8x8"),
        ("", ""),
        ("3", 3),
        (".5", 0.5),
        ("[1, false]", [1, False]),
        ("['SF', False]", ["SF", False]),
        ("(1, 2)", (1, 2)),
        ("[open", "[open"),
    ],
)
def test_a_typed_value(text, value):
    parser = argparse.ArgumentParser()
    train.add_arguments(parser)
    args = parser.parse_args(["--env-option", f"a={text}", "--set", f"a={text}"])
    assert repr(args.env_options) == repr(args.settings) == repr([("a", value)])


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_numbers_as_people_type_them_and_small_returns_as_they_are(tmp_path, capsys):
    env = scripted(length=1, reward=0.0014)
    more = "--steps 100,000 --stop-at -1e3 --set replay_capacity=1,000 --device CPU --out run"
    assert command(f"--agent dqn --env {env} {SHORT} {more}") == 0
    config = load_run("run").config
    assert (config.steps, config.stop_at, config.settings["replay_capacity"]) == (
        10**5,
        -1000,
        1000,
    )
    assert "Greedy return: 0.0014 " in capsys.readouterr().out
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


MAZE = """
import gymnasium
gymnasium.register("Maze-v1", "gymnasium.envs.toy_text:FrozenLakeEnv", max_episode_steps=4)
"""


@pytest.mark.usefixtures("no_export")
@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_module_in_the_working_directory_is_found_but_no_checkpoint_imports_it(
    tmp_path, monkeypatch, capsys
):
    (tmp_path / "maze.py").write_text(MAZE)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    monkeypatch.setattr("rlops.cli.train_pictures.save_pictures", lambda *_: [])
    try:
        assert command(f"--agent dqn --env maze:Maze-v1 {SHORT} --steps 16 --out run") == 0
        assert sys.path[-1] == str(tmp_path)
        del sys.modules["maze"]
        for words in "train --out run --resume", "evaluate run":
            assert main(words.split()) == 1
            assert "pass env='maze:Maze-v1'" in capsys.readouterr().err
        assert "maze" not in sys.modules
        assert load_run("run", env="maze:Maze-v1").step == 16
    finally:
        sys.modules.pop("maze", None)


@pytest.mark.parametrize("agent", AGENTS)
def test_list_settings(capsys, agent):
    assert command(f"--agent {agent} --list-settings") == 0
    assert "Adam's step size" in capsys.readouterr().out


@pytest.mark.deep
def test_help_and_doctor_work_without_the_agents_extra():
    code = """
import contextlib, sys
sys.modules.update(dict.fromkeys(["filelock", "gymnasium", "matplotlib", "sonnet", "tqdm", "yaml"]))
from rlops.cli import main, train
with contextlib.suppress(SystemExit):
    main(["train", "--help"])
main(["doctor"])
sys.exit(main(["train", "--agent", "dqn", "--env", "CartPole-v1"]))
"""
    root = rlops.__path__[0] + "/.."
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root)
    assert done.returncode == 1
    assert all(f"  {name} " in done.stdout for name in AGENTS)
    assert "self-test" in done.stdout
    assert "Install rlops with its agents extra" in done.stderr.splitlines()[-1]
