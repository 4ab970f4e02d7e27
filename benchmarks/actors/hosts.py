"""Trains over three hosts while an actor is killed every 20 seconds and one host is cut off.

sudo python -m benchmarks.actors.hosts

The hosts are network namespaces, so it needs Linux, root and iproute2. It fails unless DQN solves
CartPole, and every stored transition is one that an environment made.
"""

import contextlib
import json
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HOSTS = [f"rlops-{os.getpid()}-{i}" for i in range(3)]
HEAD = "10.77.0.1:6379"
KILL_EVERY, CUT_AFTER_KILLS = 20, 2

# Only the learner can import it, so Ray has to bring it to the other hosts.
SIMULATOR = """
import os, time, gymnasium, numpy

class Recorded(gymnasium.Wrapper):
    def __init__(self, directory):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.file = open(f"{directory}/{os.getpid()}.steps", "ab", buffering=0)

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        return self.last, info

    def step(self, action):
        time.sleep(0.002)
        result = self.env.step(action)
        self.file.write(numpy.float32([*self.last, action, *result[0], *result[1:3]]).tobytes())
        self.last = result[0]
        return result
"""
LEARNER = """
import sys
sys.path.append(sys.argv[1] + "/code")
from rlops import agents
agents.train(
    sys.argv[1] + "/run", agent="dqn", env="simulator:Recorded", eval_env="CartPole-v1", actors=4,
    env_options={"directory": sys.argv[1]}, ray_address=sys.argv[2], steps=102_400,
    settings={"replay_capacity": 10**6}, progress_bar=True)
"""
# As `ray start`, less the process that asks the clouds' metadata servers.
RAY_START = """
from unittest import mock
from ray.scripts.scripts import main
with mock.patch("ray._private.node.Node.start_api_server"):
    main()
"""


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def connect_hosts(stack: contextlib.ExitStack) -> None:
    """The first has a bridge, and the others a cable to it. None has a route to anywhere else."""
    for host in HOSTS:
        ip(f"netns add {host}")
        stack.callback(ip, f"netns delete {host}")
        ip(f"-n {host} link set lo up")
    ip(f"-n {HOSTS[0]} link add net type bridge")
    for i, host in enumerate(HOSTS):
        if i:
            ip(f"-n {HOSTS[0]} link add cable{i} type veth peer name net netns {host}")
            ip(f"-n {HOSTS[0]} link set cable{i} master net up")
        ip(f"-n {host} address add 10.77.0.{i + 1}/24 dev net")
        ip(f"-n {host} link set net up")


def start(host: int, code: str, words: str, stack: contextlib.ExitStack) -> subprocess.Popen:
    """Python on a host, in a group of processes that `stack` ends."""
    command = ["ip", "netns", "exec", HOSTS[host], sys.executable, "-c", code, *words.split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True)

    def end() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait()

    stack.callback(end)
    return process


def actors_on(host: int, directory: Path) -> list[int]:
    """The processes there that have made an environment."""
    found = subprocess.check_output(["ip", "netns", "pids", HOSTS[host]], text=True).split()
    return [int(pid) for pid in found if (directory / f"{pid}.steps").exists()]


def train_with_faults(directory: Path, stack: contextlib.ExitStack) -> int:
    """Gives the number of actors that were killed."""
    for i in range(3):
        role = "--head --port 6379 --include-dashboard false" if i == 0 else f"--address {HEAD}"
        words = f"start --block {role} --node-ip-address 10.77.0.{i + 1} --num-cpus {(0, 3, 3)[i]}"
        start(i, RAY_START, f"{words} --object-store-memory 200000000", stack)
        time.sleep(5)
    learner, kills = start(0, LEARNER, f"{directory} {HEAD}", stack), 0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if learner.wait(KILL_EVERY):
                sys.exit("The learner failed.")
            return kills
        reached = [1, 2] if kills < CUT_AFTER_KILLS else [1]
        if victims := [pid for host in reached for pid in actors_on(host, directory)]:
            os.kill(random.choice(victims), signal.SIGKILL)
            if (kills := kills + 1) == CUT_AFTER_KILLS:
                print(f"Cutting off a host with {len(actors_on(2, directory))} actors.", flush=True)
                ip(f"-n {HOSTS[0]} link set cable2 down")


def count_false_steps(directory: Path) -> tuple[int, int, int]:
    """The stored steps, those that no environment made, and those joined to another episode."""
    from rlops.agents.training.checkpoints import RunDirectory
    from rlops.replay import ReplayBuffer

    state = RunDirectory(directory / "run").newest().arrays["loop"]
    buffer = ReplayBuffer.from_state(state, json.loads(state["metadata"].item()))
    steps = buffer.get(buffer.keys())
    fields = steps.observation, steps.action, steps.next_observation, steps.reward, steps.terminated
    made = {
        row.tobytes()
        for path in directory.glob("*.steps")
        for row in np.fromfile(path, np.float32).reshape(-1, 11)
    }
    invented = sum(row.tobytes() not in made for row in np.float32(np.column_stack(fields)))
    goes_on = (np.diff(steps.keys) == buffer.num_envs) & ~(steps.terminated | steps.truncated)[:-1]
    jumps = (steps.next_observation[:-1] != steps.observation[1:]).any(1)
    return len(buffer), invented, int((goes_on & jumps).sum())


def main() -> int:
    os.environ |= dict(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    os.environ |= dict(RAY_USAGE_STATS_ENABLED="0", TF_NUM_INTRAOP_THREADS="1")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "code").mkdir()
        (directory / "code/simulator.py").write_text(SIMULATOR)
        with contextlib.ExitStack() as stack:
            connect_hosts(stack)
            kills = train_with_faults(directory, stack)
        score = json.loads((directory / "run/result.json").read_text())["mean_return"]
        stored, invented, joined = count_false_steps(directory)
    print(f"Return {score:.1f} after {kills} kills and the loss of a host.")
    print(f"Of {stored:,} stored steps, {invented} were never made and {joined} join two episodes.")
    return bool(score < 475 or kills <= CUT_AFTER_KILLS or invented or joined)


if __name__ == "__main__":
    sys.exit(main())
