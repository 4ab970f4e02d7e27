"""Small environments with known answers or planted faults, and helpers for comparing runs."""

import itertools
import os
import shutil
import signal
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

from rlops.agents import PPO, Environments, OffPolicyAgent, Run, Settings, train
from rlops.agents.environments import evaluation
from rlops.agents.environments.make import EnvMaker
from rlops.agents.environments.serial import SerialEnvs
from rlops.agents.policies.base import Policy
from rlops.agents.training.checkpoints import RunDirectory
from rlops.agents.training.config import agent_class, new_config

# Compiling would take far longer than these runs do. The tests that learn something use XLA.
SMALL = {"width": 8, "depth": 1, "num_envs": 2, "unroll": 8, "xla": False}
SMALL_REPLAY = SMALL | {"warmup_steps": 16, "updates": 2, "batch_size": 8}


class Probe(gym.Env):
    """Episodes of one step, from state 0 or 1, that tell truncation from termination.

    At best, state 0 pays 1 and is cut off in state 1; state 1 pays 4 and terminates in state 0.
    So at γ = 0.9 the values are 4.6 and 4. Taking the cut for an end gives 1 in place of 4.6, and
    bootstrapping from the next episode's start gives 5.09.
    """

    VALUES = (4.6, 4.0)
    BEST = (3, 1)
    observation_space = spaces.Discrete(2)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(0, 4, ()) if continuous else spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        reward = (1, 4)[self.state] - float(action - self.BEST[self.state]) ** 2
        return 1 - self.state, reward, self.state == 1, self.state == 0, {}


class Faulty(CartPoleEnv):
    """CartPole on which the `countdown`th step from now, of any copy, has the `fault`."""

    countdown, fault = -1, None

    def step(self, action):
        observation, reward, *rest = super().step(action)
        Faulty.countdown -= 1
        if Faulty.countdown == 0 and Faulty.fault == "nan":
            reward = np.nan
        elif Faulty.countdown == 0 and Faulty.fault == "error":
            raise ConnectionError("the simulator is down")
        elif Faulty.countdown == 0:
            os.kill(os.getpid(), signal.Signals[Faulty.fault])
        return observation, reward, *rest


class Shaped(gym.Env):
    """Random observations in the spaces called `kind`; it pays 1 a step and never ends."""

    def __init__(self, kind, seeded=True):
        self.seeded = seeded
        self.observation_space, self.action_space = {
            "image": (spaces.Box(0, 255, (40, 36, 3), np.uint8), spaces.Discrete(2)),
            "nested": (
                spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2,), np.float64)),
                spaces.Box(-1, 3, (2, 2), np.float64),
            ),
            "unbounded": (spaces.Box(-1, 1, (2,)), spaces.Box(-np.inf, np.inf, (2,))),
            "buttons": (spaces.Box(-1, 1, (2,)), spaces.MultiBinary(3)),
            "mixed": (spaces.Box(-1, 1, (2,)), spaces.Tuple([spaces.Discrete(2), spaces.Text(2)])),
            "text": (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2)),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed if self.seeded else None)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1.0, False, False, {}


class Scripted(gym.Env):
    """Gives `first` on a reset and `later` on a step, whatever it declares. It pays 1 a step."""

    def __init__(self, observations=None, actions=None, length=np.inf, **script):
        self.observation_space = observations or spaces.Box(-np.inf, np.inf, (6,))
        self.action_space, self.length = actions or spaces.Discrete(2), length
        usual = self.observation_space.sample()
        self.script = dict(first=usual, later=usual, reward=1.0, terminated=False) | script

    def reset(self, *, seed=None, options=None):
        self.received = []
        return self.script["first"], {}

    def step(self, action):
        self.received.append(action)
        later, reward, terminated = (self.script[k] for k in ("later", "reward", "terminated"))
        return later, reward, terminated, len(self.received) == self.length, {}


_numbers = itertools.count()


def scripted(kind=Scripted, **options):
    """Registers an environment with these options, and returns its id."""
    name = f"Scripted{next(_numbers)}-v0"
    gym.register(name, kind, kwargs=options, disable_env_checker=True)
    return name


gym.register("Probe-v0", Probe, disable_env_checker=True)
gym.register("Faulty-v0", Faulty, max_episode_steps=50)
gym.register("Shaped-v0", Shaped, max_episode_steps=5, disable_env_checker=True)


def make_env(source, options=(), settings=None):
    """By default with flat observations."""
    return EnvMaker(source, dict(options), settings or Settings(structured_observations=False))()


def new_run(agent, make, *, network=None, sample=False, **settings):
    """An untrained run in the environment that `make` gives."""
    choices = {"agent": agent, "env": "tests:make", "sample": sample}
    config = new_config(choices | {"settings": {"width": 8} | settings})
    return Run(config, env=make, network=network)


def serial(make, count, rng):
    return Environments(SerialEnvs(make, range(count), False), rng)


def evaluate(act, make, episodes, max_steps=None):
    envs = SerialEnvs(make, range(min(episodes, 4)), False)
    return evaluation.evaluate(lambda x, _: act(x), envs, range(episodes), max_steps)


def last_checkpoint(directory):
    """The newest checkpoint without its timings: all that two equal runs must share."""
    _, step, parts, state, _ = RunDirectory(directory).newest()
    arrays = {part: {k: np.asarray(x) for k, x in found.items()} for part, found in parts.items()}
    history = [{**row, "seconds": 0, "steps_per_second": 0} for row in state["history"]]
    return {"step": step, "arrays": arrays, "rng": state["rng"], "history": history}


def checkpoint_files(directory):
    return sorted((directory / "checkpoints").glob("step-*.npz"))


def assert_resumes_bit_for_bit(directory, **parts):
    """Drops the newest checkpoint of a copy, and holds the resumed run to the unbroken one."""
    copy = shutil.copytree(directory, directory.with_name(directory.name + "-resumed"))
    checkpoint_files(copy)[-1].unlink()
    with mock.patch.object(Policy, "export"):
        train(copy, resume=True, **parts)
    np.testing.assert_equal(last_checkpoint(copy), last_checkpoint(directory))


def short_run(directory, agent, env, settings=(), **options):
    """Three rounds of 16 steps, each with an evaluation."""
    kind = agent if isinstance(agent, type) else agent_class(agent)
    small = SMALL_REPLAY if issubclass(kind, OffPolicyAgent) else SMALL
    if issubclass(kind, PPO):
        small = small | {"epochs": 2, "batch_size": 8}
    options = dict(steps=48, eval_every=16, eval_episodes=2) | options
    return train(directory, agent=agent, env=env, settings=small | dict(settings), **options)
