"""One on-policy and one off-policy agent learn CartPole, where random play scores about 22."""

import pytest

from rlops.agents import train
from tests.backends import BACKENDS

pytestmark = pytest.mark.deep


@pytest.mark.parametrize("agent, kernel", [("ppo", "RlopsGae"), ("c51", "RlopsCategoricalTarget")])
def test_learns_cartpole(tmp_path, agent, kernel):
    run = train(
        tmp_path, agent=agent, env="CartPole-v1", steps=40_000, eval_every=4096, stop_at=200
    )
    assert run.result["mean_return"] >= 150
    assert run.step < 40_000
    if "native" in BACKENDS:
        assert run.result["backend"] == "native"
        assert kernel in run.result["native_ops"]
