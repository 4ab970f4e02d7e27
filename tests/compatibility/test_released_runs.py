"""The releases' runs and exports open, act as they did, and resume as they would have."""

import dataclasses
import functools
import json
import shutil
from unittest import mock

import numpy as np
import pytest

from rlops import agents
from rlops.agents.policies.base import Policy
from rlops.agents.training import migrations
from rlops.agents.training.checkpoints import RunDirectory
from rlops.agents.training.user_code import UserCode, matched
from tests.compatibility.released import policies, runs
from tests.compatibility.released.answers import assert_as_released

EVERY_RUN = [(release, name) for release in runs.RUNS for name in runs.RUNS[release]]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(policies.ARCHIVE, directory)
    for release in runs.RUNS:
        shutil.unpack_archive(runs.archive_of(release), directory / release)
    return directory


@pytest.mark.deep
@pytest.mark.parametrize(("release", "name"), EVERY_RUN)
def test_a_run_acts_as_it_did(stored, release, name):
    for question, found in runs.as_stored(stored / release / name, release, name).items():
        assert_as_released(found, runs.directory_of(release), f"{name} {question}", rtol=1e-4)


@pytest.mark.deep
@pytest.mark.parametrize(("release", "name"), EVERY_RUN)
def test_a_run_goes_on_as_it_would_have(stored, release, name, tmp_path):
    """The next round depends on all of a checkpoint: settings, targets, moments, replay, seeds."""
    before = stored / release / name
    after = shutil.copytree(before, tmp_path / name)
    found = runs.resumed(after, release, name)
    assert_as_released(found, runs.directory_of(release), f"{name} resumed", rtol=1e-3, atol=1e-5)

    old, new = (json.loads((run / "result.json").read_text()) for run in (before, after))
    assert old.keys() <= new.keys()
    acted = {"adam_epsilon": 1e-8, "target_kl": 0} if name == "own_settings" else {}
    assert (old["config"]["settings"] | acted).items() <= new["config"]["settings"].items()
    assert old["config"].get("preset") == new["config"]["preset"]


@pytest.mark.parametrize("run", ["2fde209/impala", "22b354b/recurrent_ppo"])
def test_a_result_starts_a_run_with_its_settings(stored, run, tmp_path):
    old = json.loads((stored / run / "result.json").read_text())["config"]
    with mock.patch.object(Policy, "export"):
        new = agents.train(tmp_path, config=stored / run, steps=runs.ROUND).config
    assert old["settings"].items() <= new.settings.items()
    assert (new.agent, new.env_options) == (old["agent"], old["env_options"])


def test_the_best_of_an_old_run_outlives_a_resume_under_its_new_names(stored, tmp_path):
    for name, choices in runs.RUNS["2fde209"].items():
        if name in ("c51", "own_on_policy"):
            after, parts = (
                shutil.copytree(stored / "2fde209" / name, tmp_path / name),
                runs.own_parts(choices),
            )
            before = agents.load_run(after, best=True, **parts).agent.variables
            with mock.patch.object(Policy, "export"):
                agents.train(after, resume=True, **parts)
            assert RunDirectory(after).newest().version == 3
            found = agents.load_run(after, best=True, **parts).agent.variables
            np.testing.assert_equal(
                *({k: v.numpy() for k, v in x.items()} for x in (found, before))
            )


def test_the_variables_of_an_old_run_show_that_a_plain_layer_norm_acted(stored):
    @dataclasses.dataclass(frozen=True)
    class Plain(agents.PPOSettings):
        layer_norm: bool = True

    kind = type("TunedPPO", (agents.PPO,), {"settings_class": Plain})
    assert agents.load_run(stored / "2fde209/own_settings", agent=kind).agent.settings.layer_norm


def test_the_values_that_an_old_run_named_its_function_by_are_not_written_again():
    config = {"settings": {}, "own_parts": ["env"], "env": "mine:connect(token='hunter2')"}
    migrations.upgrade_metadata({"config": config, "step": 0, "state": {"history": []}}, 2)
    assert config["env"].startswith("mine:connect#") and "hunter2" not in str(config)

    def connect(token):
        pass

    stored, same, other = (
        agents.RunConfig(**config),
        *(UserCode(None, functools.partial(connect, token=x), None) for x in ("hunter2", "x")),
    )
    matched(same, stored, refuse_other_code=True)
    with pytest.raises(agents.RunError, match="pass --renamed"):
        matched(other, stored, refuse_other_code=True)


@pytest.mark.parametrize("kind", policies.CALLS)
def test_an_exported_policy_answers_as_it_did(stored, kind):
    found = policies.behaviour(agents.load_policy(stored / kind), kind)
    assert_as_released(found, policies.DIRECTORY, kind)


@pytest.mark.deep
@pytest.mark.parametrize("kind", ["QPolicy", "RecurrentQPolicy"])
def test_a_new_export_replaces_it_and_answers_the_same(stored, kind, tmp_path):
    directory = shutil.copytree(stored / kind, tmp_path / kind)
    policies.new_policy(kind).export(directory)
    found = policies.behaviour(agents.load_policy(directory), kind)
    assert_as_released(found, policies.DIRECTORY, kind)
