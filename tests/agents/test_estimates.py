"""Judging a policy from logged steps, against values that are known."""

import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlops.agents import RunError, train
from rlops.agents.data import read_data
from rlops.agents.training.estimates import estimate_value, estimators, fitted_q
from rlops.agents.training.estimates.ensemble import Ensemble
from rlops.agents.training.estimates.episodes import Episodes, UnsupportedError
from rlops.agents.training.estimates.estimators import judge
from rlops.agents.training.estimates.pairs import Pairs
from rlops.cli import main
from tests import small_mdp
from tests.agents.fakes import scripted, short_run

HORIZON = 5
LOGGED, TARGET = small_mdp.policy(0.5, 0.6, 0.4, 0.5), small_mdp.policy(0.7)


def table(mask, **columns):
    """`[T, B]` arrays as columns, with a row for each step that `mask` marks."""
    columns["episode"] = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)
    return {name: x.swapaxes(0, 1)[mask.T] for name, x in columns.items()}


def mdp_table(episodes, rng, logged=LOGGED, cut_share=0.0):
    """Episodes of the small MDP, of which `cut_share` are cut off early, at a random step."""
    log = small_mdp.play(logged, HORIZON, episodes, rng)
    limits = np.where(rng.random(episodes) < cut_share, rng.integers(1, HORIZON, episodes), HORIZON)
    return table(
        log.mask & (np.arange(HORIZON)[:, None] < limits),
        obs=np.eye(4)[log.state],
        next_obs=np.eye(4)[log.next_state],
        action=log.action,
        reward=log.reward,
        terminated=log.terminated,
        probability=logged[log.state, log.action],
    )


def episodes_of(columns, **options):
    return Episodes(read_data(columns), small_mdp.DISCOUNT, **options)


def as_function(probs):
    return lambda observations, seed: probs[observations.argmax(1)]


def fitted_value(episodes, policy):
    rng = np.random.default_rng(0)
    return fitted_q.fitted_q_evaluation(episodes, Pairs(episodes, policy, rng), rng).value


def steer(policy, episodes, rng, steps=8):
    """A point on a line, which an action moves and which pays for being near 0."""
    x, rows = rng.normal(size=(episodes, 1)), []
    for _ in range(steps):
        action = policy(x, 0)
        after = 0.8 * x + 0.5 * action + 0.1 * rng.normal(size=x.shape)
        rows.append((x, action, -(after[:, 0] ** 2), after))
        x = after
    names, columns = ("obs", "action", "reward", "next_obs"), map(np.array, zip(*rows, strict=True))
    return table(np.ones((steps, episodes), bool), **dict(zip(names, columns, strict=True)))


def steering_value(gain, columns, steps=8):
    """That of the action `-gain·x` from the logged starts, by the recurrence of x²'s mean."""
    square, total = np.mean(columns["obs"][::steps] ** 2), 0
    for t in range(steps):
        square = (0.8 - 0.5 * gain) ** 2 * square + 0.01
        total -= small_mdp.DISCOUNT**t * square
    return total


def noisy_steering(episodes):
    rng = np.random.default_rng(0)
    return steer(lambda x, _: rng.normal(-0.3 * x, 1.2), episodes, rng)


def lengths_table(lengths, terminates):
    time = np.arange(max(lengths))[:, None] + np.zeros(len(lengths))
    ends = (time == np.array(lengths) - 1) & terminates
    columns = dict(obs=time, next_obs=time + 1, action=0 * time, reward=1 + 0 * time)
    return table(time < lengths, terminated=ends, **columns)


@pytest.mark.parametrize(
    ("lengths", "terminates", "discount", "max_steps", "horizon"),
    [
        ([9, 9, 9, 2], False, 0.99, None, 9),  # The log's last episode is unfinished.
        ([9, 4, 4, 4], False, 0.99, None, 4),
        ([9, 4, 4, 4], True, 0.99, None, 9),
        ([90] + [3] * 200, True, 0.99, None, 3),
        ([9, 9], False, 0.99, 6, 6),
        ([9, 9], False, 0.99, 60, 9),
        ([30, 30], False, 0.5, None, 10),
        ([9, 9], False, 0.0, None, 1),
        ([1200], False, 1.0, 1100, 1000),
    ],
)
def test_the_horizon(lengths, terminates, discount, max_steps, horizon):
    steps = read_data(lengths_table(lengths, terminates))
    assert Episodes(steps, discount, max_steps).horizon == horizon


def test_a_cut_is_not_an_end():
    """Of four episodes that pay 1 a step, one terminates after a step and one is cut off there."""
    steps = read_data(lengths_table([1, 1, 3, 3], np.array([True, False, False, False])))
    value = estimators.logged_estimate(Episodes(steps, 1.0)).value
    assert value == pytest.approx(1 / 4 + 3 * 3 / 4)


@pytest.mark.slow
@pytest.mark.parametrize(("episodes", "cut_share"), [(500, 0.4), (300, 0.0), (100, 0.0)])
def test_the_intervals_that_are_given_cover(episodes, cut_share):
    rng, covers = np.random.default_rng(0), {}
    q = 0.8 * small_mdp.action_values(TARGET, HORIZON) + rng.normal(0, 0.3, (HORIZON, 4, 2))
    time = np.arange(HORIZON)[:, None]
    for _ in range(1000):
        log = episodes_of(mdp_table(episodes, rng, cut_share=cut_share))
        states, actions = log.states.argmax(1), log.steps.action
        q_at = q[time, states[log.state]]
        taken = np.take_along_axis(q_at, log.padded(actions).astype(int)[..., None], -1)[..., 0]
        model = fitted_q.FittedQ(0, taken, np.sum(TARGET[states[log.state]] * q_at, -1))
        log_probs = np.log(TARGET[states[: len(actions)], actions])
        found = estimators.weighted_estimates(log, log_probs, model)
        for name, estimate in (found | {"logged": estimators.logged_estimate(log)}).items():
            truth = small_mdp.value(LOGGED if name == "logged" else TARGET, HORIZON)
            if estimate.interval:
                covers.setdefault(name, []).append(
                    estimate.interval[0] < truth < estimate.interval[1]
                )
    print({k: (len(x), np.mean(x)) for k, x in covers.items()})
    assert len(covers) == (5 if episodes > 100 else 1)
    for name, covered in covers.items():
        assert len(covered) > 250, name
        assert 0.92 <= np.mean(covered) <= 0.98, name


def test_rare_rewards_get_no_interval():
    for clicks, reason in (0, "do not vary"), (2, "too skewed"):
        columns = lengths_table([1] * 200, True) | {"reward": 1.0 * (np.arange(200) < clicks)}
        estimate = estimators.logged_estimate(episodes_of(columns))
        assert (estimate.value, estimate.interval) == (pytest.approx(clicks / 200), None)
        assert reason in estimate.reason


def test_every_method_estimates_the_same_value():
    report = judge(
        episodes_of(mdp_table(4000, np.random.default_rng(0), cut_share=0.4)), as_function(TARGET)
    )
    assert (report.discount, report.horizon, report.episodes) == (0.9, HORIZON, 4000)
    logged, fitted, *weighted = report.estimates.values()
    assert logged.interval[0] < small_mdp.value(LOGGED, HORIZON) < logged.interval[1]
    truth = small_mdp.value(TARGET, HORIZON)
    assert (fitted.value, fitted.interval) == (pytest.approx(truth, rel=0.05), None)
    assert all(x.interval[0] < truth < x.interval[1] for x in weighted)
    sampling, _, doubly_robust, _ = (np.ptp(x.interval) for x in weighted)
    assert doubly_robust < 0.8 * sampling


@pytest.mark.deep
def test_five_discrete_policies_are_ranked():
    episodes = episodes_of(mdp_table(1000, np.random.default_rng(0)))
    policies = [small_mdp.policy(up) for up in (0, 0.3, 0.55, 0.8, 1)]
    values = [fitted_value(episodes, as_function(probs)) for probs in policies]
    truths = [small_mdp.value(probs, HORIZON) for probs in policies]
    assert np.argsort(values).tolist() == np.argsort(truths).tolist()
    np.testing.assert_allclose(values, truths, 0.1)


@pytest.mark.slow
def test_five_continuous_policies_are_ranked():
    columns, gains = noisy_steering(500), (-0.2, 0, 0.3, 0.7, 1.4)
    values = [fitted_value(episodes_of(columns), lambda x, _, k=k: -k * x) for k in gains]
    truths = [steering_value(gain, columns) for gain in gains]
    assert np.argsort(values).tolist() == np.argsort(truths).tolist()
    np.testing.assert_allclose(values, truths, 0.1, 0.1)


@pytest.mark.deep
def test_units_do_not_matter():
    columns = noisy_steering(100)
    value = fitted_value(episodes_of(columns, max_steps=3), lambda x, _: -x)
    other = columns | {name: 1e4 * (columns[name] + 5) for name in ("obs", "next_obs")}
    other |= {"action": 1e-3 * columns["action"], "reward": 1e-6 * (columns["reward"] + 100)}
    converted = fitted_value(episodes_of(other, max_steps=3), lambda x, _: -1e-3 * (x / 1e4 - 5))
    assert 1e6 * converted - 100 * (1 + 0.9 + 0.81) == pytest.approx(value, abs=0.01)


@pytest.mark.deep
def test_a_time_limit_that_is_logged_as_a_termination():
    """As a chance of ending at each step, it would take a quarter off the return."""
    columns = noisy_steering(500)
    columns |= {"reward": columns["reward"] + 50, "terminated": np.arange(4000) % 8 == 7}
    value = fitted_value(episodes_of(columns), lambda x, _: -0.3 * x)
    truth = steering_value(0.3, columns) + 50 * np.sum(0.9 ** np.arange(8))
    assert value == pytest.approx(truth, abs=0.25)


def reasons(report):
    return {name: x.reason for name, x in report.estimates.items() if x.value is None}


def test_too_few_episodes():
    report = judge(episodes_of(mdp_table(19, np.random.default_rng(0))), as_function(TARGET))
    assert list(reasons(report)) == list(report.estimates)[1:]
    assert all("too few episodes: 19" in reason for reason in reasons(report).values())


@pytest.mark.deep
def test_discrete_actions_that_the_log_does_not_cover():
    columns = mdp_table(500, np.random.default_rng(0), small_mdp.policy(0.5, 0.5, 0, 0.5))
    found = reasons(judge(episodes_of(columns), as_function(small_mdp.policy(1))))
    assert len(found) == 5
    assert all("does not cover" in reason for reason in found.values())


@pytest.mark.deep
def test_a_controller_without_noise_covers_only_its_like():
    columns = steer(lambda x, _: -0.3 * x, 200, np.random.default_rng(0))
    episodes = episodes_of(columns | {"probability": np.ones(1600)})
    assert "does not cover" in reasons(judge(episodes, lambda x, _: -x))["fitted_q"]
    report = judge(episodes, lambda x, _: -0.301 * x)
    assert report.estimates["fitted_q"].value == pytest.approx(steering_value(0.3, columns), 0.1)
    assert all("deterministic" in reason for reason in reasons(report).values())
    assert len(reasons(report)) == 4


@pytest.mark.parametrize(
    ("up", "factor", "reason"), [(1, 1, "effective sample size is"), (0.5, 0.8, "mean of")]
)
def test_weights_that_cannot_be_trusted(up, factor, reason):
    columns = mdp_table(500, np.random.default_rng(0))
    log_probs = np.where(columns["action"] == 1, np.log(up), np.log(1 - up) if up < 1 else -np.inf)
    episodes = episodes_of(columns | {"probability": factor * columns["probability"]})
    for estimate in estimators.weighted_estimates(episodes, log_probs, None).values():
        assert estimate.value is None
        assert reason in estimate.reason


@pytest.mark.parametrize(
    ("fits", "reason"),
    [([9] * 5, "left the range"), ([np.nan] * 5, "left the range"), ([1, 2, 2, 2, 3], "disagree")],
)
def test_fits_that_cannot_be_trusted(fits, reason):
    episodes = Episodes(read_data(lengths_table([2, 3], True)), 1.0)
    with pytest.raises(UnsupportedError, match=reason):
        fitted_q._agreed_value(np.array(fits), episodes, unit=1.0)
    assert fitted_q._agreed_value(np.full(5, 3.1), episodes, unit=1.0) == 3


def test_a_fit_that_diverges(monkeypatch):
    monkeypatch.setattr(Ensemble, "__call__", lambda _, inputs: np.full(inputs.shape[:-1], 1e9))
    with pytest.raises(UnsupportedError, match="diverged"):
        fitted_value(episodes_of(noisy_steering(50)), lambda x, _: -x)


class Lever(gym.Env):
    """One step. Its actions count from 5, and the log below pays each its own number."""

    observation_space, action_space = spaces.Box(-1, 1, (2, 1)), spaces.Discrete(3, start=5)

    def __init__(self, pay=1.0, masks=False):
        self.pay, self.info = pay, {"action_mask": np.ones(3, bool)} if masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((2, 1), np.float32), self.info

    def step(self, action):
        return np.zeros((2, 1), np.float32), self.pay, True, False, self.info


def lever_table(rows=1500):
    rng = np.random.default_rng(0)
    action, (x, y) = rng.integers(5, 8, rows), rng.uniform(-1, 1, (2, rows))
    columns = dict(episode=np.arange(rows), obs_x=x, obs_y=y, action=action, reward=action + x)
    return columns | dict(terminated=np.ones(rows, int), probability=np.full(rows, 1 / 3))


@pytest.fixture
def lever_run(tmp_path, no_export):
    return short_run(tmp_path / "run", "ppo", scripted(Lever))


@pytest.mark.deep
def test_the_command(lever_run, tmp_path, capsys):
    columns = lever_table()
    header = ",".join(columns).replace("reward", "gain")
    np.savetxt(
        tmp_path / "log.csv",
        np.transpose([*columns.values()]),
        "%.8g",
        ",",
        header=header,
        comments="",
    )
    command = ["evaluate", str(tmp_path / "run"), "--data", str(tmp_path / "log.csv")]
    command += ["--column", "reward=gain"]
    observations = np.stack([columns["obs_x"], columns["obs_y"]], 1)[..., None]
    capsys.readouterr()

    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["horizon"], result["discount"]) == (1, lever_run.discount)
    values = [x["value"] for x in result["estimates"].values()]
    greedy = np.mean(lever_run.policy.env_action(observations))
    assert values[0] == pytest.approx(columns["reward"].mean())
    np.testing.assert_allclose(
        np.take(values, [1, 4, 5]), greedy + columns["obs_x"].mean(), atol=0.02
    )

    assert main([*command, "--sample"]) == 0
    *_, heading, _, fitted, sampling, _, _, _ = capsys.readouterr().out.splitlines()
    assert heading == "Expected return of an episode's first step, at a discount of 0.98:"
    drawn = np.mean(
        lever_run.policy.action_probs(observations).numpy() @ [5, 6, 7] + columns["obs_x"]
    )
    assert float(fitted.split(": ")[1].split()[0]) == pytest.approx(drawn, abs=0.02)
    assert "(no interval, because" in fitted
    assert "(95% interval: " in sampling

    for wrong in ["--episodes", "5"], ["--env-option", "pay=2"]:
        assert main(command + wrong) == 1
        assert "--data plays no episodes" in capsys.readouterr().err
    assert main(command[:2] + command[4:]) == 1
    assert "Give the table with --data" in capsys.readouterr().err


@pytest.mark.deep
def test_a_holdout_environment(lever_run, tmp_path, capsys):
    capsys.readouterr()
    assert main(["evaluate", str(tmp_path / "run"), "--env-option", "pay=2.5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [2.5] * 20


def test_a_run_that_learned_from_a_table(tmp_path, no_export):
    """The holdout has its columns in another order, and lacks the first of the run's actions."""
    columns = lever_table()
    labels = np.array(["high", "low", "off"])[columns["action"] - 5]
    copied = columns | {"action": np.where(columns["obs_x"] > 0.9, "high", "off")}
    run = train(tmp_path, agent="bc", data=copied | {"reward": 0 * columns["obs_x"]}, steps=200)
    kept = (labels == "off") & (columns["obs_x"] < 0.5)
    holdout = {name: x[kept] for name, x in reversed((columns | {"action": labels}).items())}
    report = estimate_value(run, holdout | {"probability": np.ones(kept.sum())})
    values = [estimate.value for estimate in report.estimates.values()]
    np.testing.assert_allclose(values, holdout["reward"].mean(), atol=0.02)


@pytest.mark.deep
def test_a_table_that_does_not_fit_the_environment(lever_run):
    columns = lever_table(50)
    for changes, message in [
        ({"action": columns["action"] - 5}, "not among the run's actions: 5, 6, 7"),
        ({"obs_z": columns["obs_x"]}, r"observations of shape \[3\]"),
        ({"obs_y": 30 * columns["obs_y"]}, "Entry 1 of the observations"),
    ]:
        with pytest.raises(RunError, match=message):
            estimate_value(lever_run, columns | changes)


@pytest.mark.deep
@pytest.mark.parametrize(
    ("agent", "masks", "reason"),
    [("recurrent_ppo", False, "recurrent"), ("dqn", True, "legal actions")],
)
def test_a_policy_that_needs_more_than_a_row(tmp_path, no_export, agent, masks, reason):
    report = estimate_value(short_run(tmp_path, agent, scripted(Lever, masks=masks)), lever_table())
    assert report.estimates["logged"].interval
    assert len(reasons(report)) == 5
    assert all(reason in text for text in reasons(report).values())


@pytest.mark.deep
@pytest.mark.parametrize("sample", [pytest.param(False, marks=pytest.mark.slow), True])
def test_continuous_actions_of_an_environment(tmp_path, no_export, sample):
    both = dict(observations=spaces.Box(-1, 1, (2,)), actions=spaces.Box(10, 12, (1, 1)))
    run = short_run(tmp_path, "ppo", scripted(**both, length=1), {"initial_std": 0.3})
    action = np.random.default_rng(1).uniform(10, 12, 1500)
    columns = lever_table() | {"action": action, "reward": (action - 11) ** 2}
    observations = np.stack([columns["obs_x"], columns["obs_y"]], 1)
    truth = np.mean((run.policy.act(observations).action - 11) ** 2) + sample * 0.3**2
    report = estimate_value(run, columns, sample=sample)
    assert report.estimates["fitted_q"].value == pytest.approx(truth, abs=0.02)
