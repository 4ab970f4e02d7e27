"""An environment whose every step can be told from a made-up one, for actors and vectors."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tally(gym.Env):
    """Shows its episode's random name, the time and the sum of its actions, and pays the action.

    At its `after`th step in all, the first copy to find the file `trigger` has the `fault`.
    """

    observation_space = spaces.Box(0, 2**24, (3,))
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, length=None, fault=None, after=0, trigger=None, masks=False):
        self.length, self.masks = length, masks
        self.fault, self.after, self.trigger = fault, after, trigger

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.integers(2**24), 0, 0], np.float32)
        return self.state.copy(), self._info()

    def step(self, action):
        assert not self.masks or self._info()["action_mask"][action - 1]
        self.after -= 1
        if self.after == 0 and (self.trigger is None or _taken(self.trigger)):
            {"exit": os._exit, "hang": time.sleep, "raise": _break}[self.fault](99)
        self.state += [0, 1, action]
        name, now, _ = self.state
        ends = now == (self.length or 2 + name % 5)
        return (
            self.state.copy(),
            float(action),
            ends and name % 2 == 0,
            ends and name % 2 == 1,
            self._info(),
        )

    def _info(self):
        return {"action_mask": np.int8(np.arange(3) != self.state[1] % 3)} if self.masks else {}


def _taken(path):
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True


def _break(_):
    raise ConnectionError("the simulator is down")


def assert_real(observation, action, reward, next_observation):
    """`action` counts from 0."""
    np.testing.assert_array_equal(reward, action + 1)
    change = np.stack([0 * reward, 0 * reward + 1, reward], -1)
    np.testing.assert_array_equal(next_observation - observation, change)


def assert_windows_are_real(steps):
    """Of undiscounted n-step windows: none holds two episodes, or lacks a step."""
    change = steps.next_observation - steps.observation
    np.testing.assert_array_equal(change[:, 0], 0)
    np.testing.assert_array_equal(change[:, 2], steps.reward)
