"""Environments in processes of their own give the same run, and fail with a clear error."""

import contextlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from gymnasium import spaces

from rlops import agents
from rlops.agents.environments.make import EnvMaker
from rlops.agents.environments.vector import open_envs
from tests.agents.fakes import Scripted, checkpoint_files, last_checkpoint, short_run
from tests.agents.test_masks import Strict
from tests.agents.test_structure import Rich

pytestmark = pytest.mark.usefixtures("no_export")


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("no licence")
        self.handle = lambda: None


class Fails(Scripted):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        if action == 1:
            self.fault(self)
        return *super().step(action)[:4], {"will not pickle": lambda: None}


def raise_unpicklable(env):
    raise Unpicklable


@contextlib.contextmanager
def environments(make, parallel=True, **settings):
    maker = EnvMaker(make, {}, agents.Settings(parallel_envs=parallel, **settings))
    with contextlib.closing(open_envs(maker, 3, 0)) as copies:
        yield agents.Environments(copies, np.random.default_rng(0))


@pytest.mark.deep
@pytest.mark.parametrize(
    "make, settings",
    [
        (lambda: Rich(spaces.Box(-1, 1, (2,))), {"structured_observations": True}),
        (lambda: Strict(spaces.Discrete(4)), {"action_masks": True}),
    ],
)
def test_steps_are_those_of_one_process(make, settings):
    played = []
    for parallel in False, True:
        with environments(make, parallel, **settings) as envs:
            steps = []
            for t in range(12):
                legal = agents.split_mask(envs.observation)[1]
                action = np.full((3, 2), t / 9) if legal is None else legal.argmax(1)
                steps.append(envs.step(action))
            assert any(step.terminated.any() or step.truncated.any() for step in steps)
            played.append((steps, envs.take_finished(), envs.state()))
    np.testing.assert_equal(*played)
    assert not multiprocessing.active_children()


@pytest.mark.deep
def test_a_run_may_resume_in_processes_and_ends_the_same(tmp_path):
    settings = {"memory_size": 2}
    run = short_run(tmp_path, "recurrent_ppo", "CartPole-v1", settings, eval_episodes=3)
    unbroken = last_checkpoint(tmp_path)
    checkpoint_files(tmp_path)[-1].unlink()
    resumed = agents.train(tmp_path, resume=True, settings={"parallel_envs": "TRUE"})
    assert resumed.agent.settings.parallel_envs
    np.testing.assert_equal(last_checkpoint(tmp_path), unbroken)
    assert resumed.result["returns"] == run.result["returns"]
    assert not multiprocessing.active_children()


@pytest.mark.deep
@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "environment 2 died of signal 9 .*memory"),
        (lambda _: os._exit(3), "environment 2 died with exit status 3"),
        (raise_unpicklable, "The environment raised Unpicklable: no licence"),
        (lambda env: env.script.update(later=[0.0]), r"an observation of shape \(1,\)"),
        (lambda env: env.script.update(reward=np.nan), "not finite"),
    ],
)
def test_a_failure_is_named_and_leaves_no_process(fault, message):
    with pytest.raises(agents.RunError, match=message), environments(lambda: Fails(fault)) as envs:
        envs.step(np.array([0, 0, 0]))
        envs.step(np.array([0, 0, 1]))
    assert not multiprocessing.active_children()


def test_ctrl_c_in_the_terminal_does_not_reach_them():
    with environments(Scripted):
        groups = {os.getpgid(child.pid) for child in multiprocessing.active_children()}
    assert len(groups) == 3 and os.getpgrp() not in groups


def test_they_outlast_a_schedulers_sigterm():
    with environments(Scripted) as envs:
        for child in multiprocessing.active_children():
            child.terminate()
        assert len(envs.step(np.array([0, 0, 0])).reward) == 3


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_a_hung_one_ends_with_its_trainer():
    ours, theirs = multiprocessing.Pipe()

    def hang(env):
        theirs.send(os.getpid())
        time.sleep(600)

    def trainer():
        with environments(lambda: Fails(hang)) as envs:
            envs.step(np.array([1, 0, 0]))

    process = multiprocessing.get_context("fork").Process(target=trainer)
    process.start()
    assert ours.poll(60)
    worker = ours.recv()
    process.terminate()
    deadline = time.monotonic() + 30
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    process.join()
    assert not is_running(worker)


class StartsAProcess(Scripted):
    def __init__(self):
        super().__init__()
        simulator = multiprocessing.Process(target=int)
        simulator.start()
        simulator.join()


def test_an_environment_may_start_a_process():
    with environments(StartsAProcess) as envs:
        assert envs.step(np.array([0, 0, 0])).reward.tolist() == [1, 1, 1]


@pytest.mark.parametrize("parallel", [False, True])
def test_a_constructor_that_raises_leaves_no_copy_open(tmp_path, parallel):
    class Licensed(Scripted):
        def __init__(self):
            super().__init__()
            for name in "ab":
                with contextlib.suppress(FileExistsError):
                    self.licence = tmp_path / name
                    self.licence.mkdir()
                    return
            raise OSError("no licence left")

        def close(self):
            self.licence.rmdir()

    with pytest.raises(agents.RunError, match="no licence left"), environments(Licensed, parallel):
        pass
    assert not list(tmp_path.iterdir()) and not multiprocessing.active_children()


class DrawsGlobally(Scripted):
    def __init__(self):
        super().__init__(length=3)
        self.layout = np.random.rand()

    def step(self, action):
        draws = [np.random.rand(), np.random.normal(), random.random(), self.layout, 0, 0]
        return np.float32(draws), *super().step(action)[1:]


def test_draws_from_the_global_generators_differ_by_copy_and_follow_the_seed():
    before, played = (np.random.get_state()[1].copy(), random.getstate()), []
    for parallel in False, False, True:
        with environments(DrawsGlobally, parallel) as envs:
            played.append([envs.step(np.zeros(3, int)).next_observation for _ in range(5)])
            state = {name: x.copy() for name, x in envs.state().items()}
            assert envs.load_state(state)
    np.testing.assert_array_equal(played[0], played[1])
    np.testing.assert_array_equal(played[0], played[2])
    assert len(np.unique(np.array(played[0])[..., :3])) == 5 * 3 * 3
    np.testing.assert_equal((np.random.get_state()[1], random.getstate()), before)


@pytest.mark.slow
@pytest.mark.parametrize("guard", ['__name__ == "__main__"', "True"])
def test_where_python_does_not_fork(tmp_path, guard):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing, gymnasium
from rlops import agents
multiprocessing.set_start_method("spawn", force=True)
if {guard}:
    settings = dict(parallel_envs=True, num_envs=2, xla=False)
    agents.train("run", agent="ppo", env=lambda: gymnasium.make("CartPole-v1"), steps=128,
                 eval_episodes=1, settings=settings)
""")
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    if guard == "True":
        assert "call train under `if __name__" in done.stderr
    else:
        assert (tmp_path / "run/result.json").exists(), done.stderr
