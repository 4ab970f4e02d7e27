"""The manual's script, run as a user would: killed, resumed, and its export used without rlops."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from rlops.agents.training.checkpoints import RunDirectory
from tests.agents.fakes import last_checkpoint
from tests.docs.pages import FENCE, ROOT, needs_docs, run_blocks

pytestmark = needs_docs

PAGE = ROOT / "docs/own_agents.md"
# Each episode must end by the shortest walk.
PLAY = """
import sys
sys.modules["rlops"] = None
import gymnasium as gym, numpy as np, tensorflow as tf
{environment}
policy, env = tf.saved_model.load("out/corridor/policy"), Corridor()
for seed in range(30):
    observation, _ = env.reset(seed=seed)
    for _ in range(abs(env.me - env.goal).item()):
        action = policy.env_action(observation).numpy()
        assert env.action_space.contains(action)
        observation, _, arrived, _, _ = env.step(action)
    assert arrived
"""


@pytest.mark.slow
def test_the_script_is_killed_resumes_bit_for_bit_and_its_export_acts(tmp_path, monkeypatch):
    script = next(block[3] for block in FENCE.finditer(PAGE.read_text("utf-8")))
    unbroken, killed = tmp_path / "unbroken", tmp_path / "killed"
    for directory in unbroken, killed:
        directory.mkdir()
    (killed / "mine.py").write_text(script, "utf-8")
    monkeypatch.chdir(unbroken)
    run_blocks(PAGE)

    files = RunDirectory(killed / "out/corridor")
    with subprocess.Popen([sys.executable, "mine.py"], cwd=killed) as process:
        try:
            while process.poll() is None and max(files.steps(), default=0) < 5000:
                time.sleep(0.01)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and files.steps()[-1] < 8192
    subprocess.run([sys.executable, "mine.py"], cwd=killed, check=True)
    np.testing.assert_equal(last_checkpoint(files.path), last_checkpoint("out/corridor"))

    environment = script[script.index("class Corridor") : script.index("def network")]
    play = PLAY.format(environment=environment)
    subprocess.run([sys.executable, "-c", play], cwd=killed, check=True)
