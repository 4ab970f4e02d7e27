"""The usual preprocessing of Atari games, with episodes that follow their seed at little cost."""

import gymnasium as gym
import numpy as np

from rlops.agents.environments.wrappers import time_limit
from rlops.agents.errors import RunError

# 30 minutes of play: where the emulator itself cuts an episode off.
MOST_STEPS = 27_000
_NOOP = 0


def is_game(env_id: str) -> bool:
    """Whether the id is one of those that `register_games` adds."""
    return env_id.startswith("ALE/") or "NoFrameskip-v" in env_id


def register_games() -> None:
    """Makes ids such as `ALE/Pong-v5` known to Gymnasium."""
    try:
        import ale_py
        import cv2  # noqa: F401 (Gymnasium resizes frames with it)
    except ImportError as error:
        raise RunError(
            f"Atari games need {error.name}. Install rlops with its atari extra; in a checkout, "
            'pip install ".[atari]".'
        ) from error
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def options_for(env_id: str) -> dict[str, object]:
    """The preprocessing skips frames itself, and reads the screen only where it needs that."""
    spec = gym.registry.get(env_id)
    if spec and "ale_py" not in str(spec.entry_point):
        return {}  # It would refuse them, and hide the reason that `preprocess` gives.
    return {"frameskip": 1, "obs_type": "ram"}


def preprocess(env: gym.Env, name: str) -> gym.Env:
    """Up to 30 no-ops at the start, 4 frames a step with the last two pooled, and 84 × 84 greys."""
    if not hasattr(env.unwrapped, "ale"):
        raise RunError(f"atari_preprocessing needs an Atari game, and {name} is none.")
    has_noop = env.get_wrapper_attr("get_action_meanings")()[_NOOP] == "NOOP"
    try:
        env = gym.wrappers.AtariPreprocessing(_CheapSeeds(env), noop_max=30 * has_noop)
    except ValueError as error:
        raise RunError(f"Make {name} with frameskip=1 and discrete actions. {error}") from error
    return env if time_limit(env) else gym.wrappers.TimeLimit(env, MOST_STEPS)


class _CheapSeeds(gym.Wrapper):
    """Makes an episode depend on its seed alone, without seeding the emulator.

    The emulator takes a seed only by loading its game again, which costs as much as hundreds of
    steps. All that it would draw is whether an action sticks, so that is drawn here.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._ale = env.get_wrapper_attr("ale")
        # The preprocessing takes the size of the screen from this.
        self.observation_space = gym.spaces.Box(0, 255, self._ale.getScreenDims(), np.uint8)
        self._stickiness = self._ale.getFloat("repeat_action_probability")
        self._ale.setFloat("repeat_action_probability", 0.0)
        env.reset(seed=0)  # The emulator reads its options as it loads the game.
        self._start = self._ale.cloneState(include_rng=True)
        self._held_action: object = _NOOP

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        if seed is not None:
            self.unwrapped.np_random = np.random.default_rng(seed)
        self._ale.restoreState(self._start)
        self._held_action = _NOOP
        return self.env.reset(options=options)

    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        if self.unwrapped.np_random.random() >= self._stickiness:
            self._held_action = action
        observation, reward, terminated, truncated, info = self.env.step(self._held_action)
        return observation, float(reward), terminated, truncated, info
