"""`rlops inspect` on saved runs of each kind of agent and space."""

import gymnasium
import matplotlib.image
import numpy as np
import pytest

from rlops import agents
from rlops.cli import main

pytestmark = pytest.mark.deep

EVERY_AGENT = {"episode", "returns"}


class Screen(gymnasium.Env):
    """Three frames, each brighter than the last."""

    observation_space = gymnasium.spaces.Box(0, 255, (6, 6), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros((6, 6), np.uint8), {}

    def step(self, action):
        self.time += 1
        return np.full((6, 6), self.time, np.uint8), 1.0, self.time == 3, False, {}


gymnasium.register("InspectionScreen-v0", Screen)


def saved_run(directory, agent, env):
    options = dict(steps=1, eval_episodes=1, settings={"width": 8}, progress_bar=False)
    return agents.train(directory, agent=agent, env=env, **options)


def table(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def inspect(directory, *options):
    return main(["inspect", str(directory), "--episodes", "1", *map(str, options)])


@pytest.mark.parametrize(
    ("agent", "env", "options", "names"),
    [
        ("c51", "CartPole-v1", ["--state-dims", 2], {"distributions", "q_grid_2"}),
        ("dqn", "FrozenLake-v1", [], {"q_grid"}),
        ("dqn", "InspectionScreen-v0", [], {"q_grid"}),
        ("ppo", "Pendulum-v1", [], set()),
    ],
)
def test_each_picture_comes_with_its_numbers(tmp_path, capsys, agent, env, options, names):
    saved_run(tmp_path, agent, env)
    assert inspect(tmp_path, *options) == 0
    written = sorted((tmp_path / "inspection").iterdir())
    assert {p.name for p in written} == {
        f"{n}.{s}" for n in names | EVERY_AGENT for s in ("png", "csv")
    }
    assert sorted(capsys.readouterr().out.split()[-len(written) :]) == list(map(str, written))
    for numbers, picture in zip(written[::2], written[1::2], strict=True):
        assert np.isfinite(table(numbers).tolist()).all()
        assert matplotlib.image.imread(picture).std() > 0.05


def test_the_regulator_is_held_against_its_exact_q(tmp_path, capsys):
    run = saved_run(tmp_path / "run", "ddpg", "rlops/Regulator-v0")
    assert inspect(tmp_path / "run", "--out", tmp_path / "plots") == 0
    rows = table(tmp_path / "plots" / "exact.csv")
    learned = run.policy.q(rows["state"][:, None], rows["action"][:, None])
    np.testing.assert_allclose(rows["q"], learned, atol=1e-5)
    leaving = rows[np.abs(rows["state"] + rows["action"]) > 2.5]
    reward = -(leaving["state"] ** 2) - 0.1 * leaving["action"] ** 2
    np.testing.assert_allclose(leaving["exact_q"], reward, atol=1e-5)

    for directory, options, message in [
        ("run", ["--state-dims", 1], "--state-dims must be from 0 to 0"),
        ("run", ["--action-dim", -1], "--action-dim must be from 0 to 0"),
        ("run", ["--episodes", 0], "--episodes must be a whole number from 1"),
        ("run", ["--step", 999], "no checkpoint of step 999"),
        ("plots", [], "holds no run"),
    ]:
        capsys.readouterr()
        assert inspect(tmp_path / directory, *options) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert message in line
