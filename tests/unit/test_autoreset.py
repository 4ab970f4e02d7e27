"""The rollouts in docs/episodes.md give the advantages of episodes played one at a time."""

import gymnasium as gym
import numpy as np
import pytest

from tests.docs.pages import ROOT, needs_docs, run_blocks
from tests.reference.returns import generalized_advantage_estimation

pytestmark = needs_docs

STEPS = 40


@pytest.fixture(scope="module")
def page():
    return run_blocks(ROOT / "docs/episodes.md")


def played_alone(page, seed, steps):
    """The advantages of the first steps of one plain environment, and how its episodes ended."""
    env, advantages, endings = gym.make("CartPole-v1", max_episode_steps=9), [], set()
    while len(advantages) < steps:
        seen, rewards, ended = [env.reset(seed=None if advantages else seed)[0]], [], False
        while not ended and len(advantages) + len(rewards) < steps:
            observation, reward, terminated, truncated, _ = env.step(int(page["policy"](seen[-1])))
            seen.append(observation), rewards.append([reward])
            ended = terminated or truncated
        endings.add((terminated, truncated))
        values = page["value"](np.array(seen, float))[:, None]
        if terminated:
            values[-1] = 0
        discounts = np.full((len(rewards), 1), page["GAMMA"])
        inputs = (np.array(rewards), discounts, values[:-1], values[1:], page["LAMBDA"])
        advantages += list(generalized_advantage_estimation(*inputs)[0][:, 0])
    return advantages, endings


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
def test_rollout(page, backend, mode):
    envs = page["make_envs"](gym.vector.AutoresetMode[mode])
    observations, _ = envs.reset(seed=3)
    if mode == "NEXT_STEP":
        advantages, mask, *_ = page["next_step_rollout"](
            envs, observations, np.zeros(4, bool), STEPS
        )
    else:
        advantages, _ = page["same_step_rollout"](envs, observations, STEPS)
        mask = np.ones((STEPS, 4), bool)
    endings = set()
    for b in range(4):
        expected, seen = played_alone(page, 3 + b, mask[:, b].sum())
        np.testing.assert_allclose(advantages.numpy()[mask[:, b], b], expected, atol=1e-4)
        endings |= seen
    assert {(True, False), (False, True), (True, True)} <= endings


def test_a_reset_at_the_start_of_a_rollout_is_masked(page):
    def masks(*lengths):
        envs = page["make_envs"](gym.vector.AutoresetMode.NEXT_STEP)
        carried = envs.reset(seed=3)[0], np.zeros(4, bool)
        for steps in lengths:
            _, mask, *carried = page["next_step_rollout"](envs, *carried, steps)
            yield mask

    first, second = masks(9, 9)
    assert not second[0].all()
    np.testing.assert_array_equal(np.concatenate([first, second]), next(masks(18)))
