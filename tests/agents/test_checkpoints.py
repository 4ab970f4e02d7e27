"""Nothing is lost to Ctrl-C, a kill, a full disk or a damaged file."""

import contextlib
import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from rlops._core import storage
from rlops.agents import RunError, load_run, train
from rlops.agents.training.checkpoints import RunDirectory
from tests.agents.fakes import SMALL_REPLAY, Faulty, checkpoint_files, last_checkpoint

pytestmark = pytest.mark.usefixtures("no_export")

FIXTURE = Path(__file__).parents[1] / "fixtures" / "run_v1"
OPTIONS = dict(
    agent="dqn", env="Faulty-v0", steps=480, eval_every=32, eval_episodes=1, settings=SMALL_REPLAY
)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("undisturbed")
    train(directory, **OPTIONS)
    return directory


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "copy")


@pytest.fixture
def plant(monkeypatch):
    def planted(fault, countdown):
        monkeypatch.setattr(Faulty, "fault", fault)
        monkeypatch.setattr(Faulty, "countdown", countdown)

    return planted


def assert_resumes_to(directory, undisturbed):
    train(directory, resume=True)
    np.testing.assert_equal(last_checkpoint(directory), last_checkpoint(undisturbed))
    with open(directory / "progress.csv") as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == list(range(32, 481, 32))
    assert not list(directory.rglob("*.partial"))


@pytest.mark.deep
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_saves_between_evaluations(tmp_path, undisturbed, plant, name):
    handler = signal.getsignal(signal.Signals[name])
    plant(name, 5)
    with pytest.raises(KeyboardInterrupt, match="Saved at step 16"):
        train(tmp_path, **OPTIONS)
    assert signal.getsignal(signal.Signals[name]) is handler
    assert load_run(tmp_path).step == 16
    if name == "SIGINT":
        assert_resumes_to(tmp_path, undisturbed)


def kill_training(directory, after_step, delay):
    """Starts or resumes the run in a new process, and kills it `delay` after it saves a step."""
    code = (
        "import json, sys, tests.agents.fakes; from rlops.agents import train; "
        "train(sys.argv[1], resume=True, **json.loads(sys.argv[2]))"
    )
    command = [sys.executable, "-c", code, directory, json.dumps(OPTIONS)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
        try:
            while process.poll() is None:
                if max(RunDirectory(directory).steps(), default=-1) >= after_step:
                    time.sleep(delay)
                    break
                time.sleep(0.002)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL


@pytest.mark.deep
def test_kill(tmp_path, undisturbed):
    kill_training(tmp_path, 64, 0)
    (tmp_path / "checkpoints" / ".step-0000000480.npz.0000.partial").write_bytes(b"PK")
    assert_resumes_to(tmp_path, undisturbed)


@pytest.mark.slow
def test_kills_at_many_moments(tmp_path, undisturbed):
    delays = np.random.default_rng(0).uniform(0, 0.03, 8)
    for step, delay in zip(range(0, 480, 64), delays, strict=True):
        kill_training(tmp_path, step, delay)
        assert load_run(tmp_path).step >= step
    assert_resumes_to(tmp_path, undisturbed)


@contextlib.contextmanager
def files_limited_to(size):
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.deep
def test_a_write_that_fails_part_way(tmp_path, undisturbed):
    # Checkpoints grow with the replay buffer, so the limit is met in the middle of the run.
    limit = checkpoint_files(undisturbed)[-1].stat().st_size * 2 // 3
    with files_limited_to(limit), pytest.raises(OSError, match="too large"):
        train(tmp_path, **OPTIONS)
    assert 0 < load_run(tmp_path).step < 480
    assert_resumes_to(tmp_path, undisturbed)


@pytest.mark.deep
def test_damaged_checkpoints_are_skipped_and_kept(copy, undisturbed, caplog):
    _, flipped, cut = checkpoint_files(copy)
    cut.write_bytes(cut.read_bytes()[:-100])
    data = bytearray(flipped.read_bytes())
    data[data.index(b"\x93NUMPY") + 130] ^= 1
    flipped.write_bytes(data)
    assert load_run(copy).step == 416
    assert caplog.text.count("Skipping a checkpoint") == 2
    assert_resumes_to(copy, undisturbed)
    assert flipped.with_suffix(".unused").read_bytes() == data


def test_no_good_checkpoint_never_starts_over(copy):
    for path in checkpoint_files(copy):
        path.write_bytes(b"")
    with pytest.raises(RunError, match=r"Every checkpoint .* is damaged"):
        train(copy, resume=True, **OPTIONS)


def test_a_newer_format_is_refused_not_skipped(copy):
    storage.save_arrays(checkpoint_files(copy)[-1], {}, kind="checkpoint", version=4)
    with pytest.raises(storage.NewerFormatError):
        train(copy, resume=True)


@pytest.mark.deep
def test_a_resume_that_fails_leaves_the_old_result(copy, plant):
    before = (copy / "result.json").read_bytes()
    plant("error", 1)
    with pytest.raises(ConnectionError):
        train(copy, resume=True, steps=512)
    assert (copy / "result.json").read_bytes() == before
    train(copy, resume=True, steps=512)
    assert json.loads((copy / "result.json").read_text())["step"] == 512


@pytest.mark.parametrize("name", ["step-500.npz", "step-0000000500.npz"])
def test_a_checkpoint_named_for_another_step_is_refused_and_kept(copy, name):
    checkpoint_files(copy)[0].rename(copy / "checkpoints" / name)
    before = checkpoint_files(copy)
    for use in (
        lambda: load_run(copy),
        lambda: load_run(copy, step=500),
        lambda: train(copy, resume=True),
    ):
        with pytest.raises(RunError, match=f"{name} holds step 416. Name it step-0000000416.npz"):
            use()
    assert checkpoint_files(copy) == before


@pytest.mark.deep
def test_a_name_without_its_zeros_loads_and_is_pruned(copy):
    renamed = checkpoint_files(copy)[-1].rename(copy / "checkpoints" / "step-480.npz")
    assert load_run(copy).step == 480
    train(copy, resume=True, steps=576)
    assert RunDirectory(copy).steps() == [512, 544, 576]
    assert not renamed.exists()


def test_a_broken_link_and_an_empty_archive_count_as_damaged(copy, caplog):
    (copy / "checkpoints" / "step-0000000600.npz").symlink_to("nowhere")
    storage.save_arrays(copy / "checkpoints/step-0000000500.npz", {}, kind="checkpoint", version=1)
    assert load_run(copy).step == 480
    assert caplog.text.count("Skipping a checkpoint") == 2


@pytest.mark.parametrize(
    ("name", "value"),
    [("replay_capacity", 9e15), ("batch_size", 1e9), ("n_step", 1e9), ("num_envs", 100_000)],
)
def test_too_large_a_size_does_not_cost_the_run_that_it_would_replace(copy, name, value):
    with pytest.raises(RunError, match=name):
        train(copy, overwrite=True, **OPTIONS | {"settings": SMALL_REPLAY | {name: value}})
    assert load_run(copy).step == 480


def test_the_old_run_goes_only_once_the_new_one_has_a_checkpoint(copy, plant):
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    plant("error", 20)
    with pytest.raises(ConnectionError):
        train(copy, overwrite=True, **OPTIONS)
    assert {path: path.read_bytes() for path in before} == before


def test_a_signal_in_the_last_round_is_as_in_any_other(tmp_path, plant):
    plant("SIGTERM", 5)
    with pytest.raises(KeyboardInterrupt, match="Saved at step 16"):
        train(tmp_path, **OPTIONS | {"steps": 16})
    assert train(tmp_path, resume=True).result["step"] == 16


def test_keys_are_names(undisturbed):
    layers = [f"hidden[0].{x}" for x in "bw"] + [f"output.{x}" for x in "bw"]
    owners = "network.{}", "target_network.{}", "optimizer.m[network.{}]", "optimizer.v[network.{}]"
    expected = {owner.format(layer) for owner in owners for layer in layers}
    names = last_checkpoint(undisturbed)["arrays"]["agent"].keys()
    assert {x for x in names if "normalization" not in x} - expected == {
        "optimizer.step",
        "updates_since_copy",
    }
    assert expected | {"normalization.returns.mean"} <= names


def test_choices_as_text_mean_the_same(copy):
    settings = {"width": "8", "replay_capacity": 1e5, "adapt_to_spaces": "TRUE"}
    run = train(copy, resume=True, agent="DQN", seed="0", steps=np.int64(480), settings=settings)
    assert run.config == load_run(copy).config


def test_nan_reaches_no_checkpoint(tmp_path, plant):
    plant("nan", 5)
    with pytest.raises(RunError, match="not finite"):
        train(tmp_path, **OPTIONS)
    assert load_run(tmp_path).step == 0


def test_divergence_is_reported(tmp_path):
    with pytest.raises(RunError, match="Training diverged"):
        train(tmp_path, **OPTIONS | {"settings": SMALL_REPLAY | {"learning_rate": 1e30}})


def test_a_run_is_replaced_only_when_asked(copy):
    before = {path: path.read_bytes() for path in checkpoint_files(copy)}
    with pytest.raises(RunError, match="already holds a run"):
        train(copy, **OPTIONS)
    with pytest.raises(RunError, match="Cannot make"):
        train(copy, overwrite=True, **OPTIONS | {"env": "Typo-v0"})
    assert {path: path.read_bytes() for path in checkpoint_files(copy)} == before

    (copy / "notes.txt").write_text("mine")
    train(copy, overwrite=True, **OPTIONS | {"steps": 16})
    assert RunDirectory(copy).steps() == [16]
    assert (copy / "notes.txt").read_text() == "mine"


def test_files_of_others_are_never_replaced(tmp_path):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(RunError, match=r"holds result\.json"):
        train(tmp_path, overwrite=True, **OPTIONS)
    assert (tmp_path / "result.json").read_text() == "mine"


def test_one_trainer_at_a_time(copy):
    with RunDirectory(copy).locked(), pytest.raises(RunError, match="Another process"):
        train(copy, resume=True)


@pytest.mark.parametrize(
    "change, name",
    [({"seed": 1}, "seed"), ({"agent": "c51"}, "agent"), ({"settings": {"width": 9}}, "width")],
)
def test_resuming_refuses_another_configuration(copy, change, name):
    with pytest.raises(RunError, match=f"Cannot resume (or load )?with {name}"):
        train(copy, resume=True, **change)


def test_load_run_by_step(undisturbed, tmp_path):
    assert load_run(undisturbed, step=448).history[-1]["step"] == 448
    with pytest.raises(RunError, match=r"it has \[416, 448, 480\]"):
        load_run(undisturbed, step=32)
    with pytest.raises(RunError, match="holds no run"):
        load_run(tmp_path)


def test_format_1_loads_and_resumes(tmp_path):
    directory = shutil.copytree(FIXTURE, tmp_path / "run")
    # With pickle off, NumPy alone reads the file; its weights give the expected values.
    with np.load(checkpoint_files(directory)[-1], allow_pickle=False) as file:
        b1, w1, b2, w2 = (file[f"agent/network/{i}"] for i in range(4))
    observation = np.float32([0.1, -0.2, 0.05, 0.3])
    expected = np.maximum(observation @ w1 + b1, 0) @ w2 + b2
    np.testing.assert_allclose(load_run(directory).policy.q_values(observation), expected, 1e-5)

    run = train(directory, resume=True, steps=96)
    assert [row["step"] for row in run.history] == [32, 64, 96]
