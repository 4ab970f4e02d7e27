"""What rlops puts around an environment: checks of what it gives, and its own random state."""

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rlops.agents.environments.masks import MASK_KEY
from rlops.agents.errors import RunError

_PLAIN_NUMBERS = (float, int, np.bool_)


def time_limit(env: gym.Env) -> int | None:
    """The most steps in an episode, if the environment sets a limit."""
    if env.has_wrapper_attr("_max_episode_steps"):  # Only a registered one has a spec to say so.
        return env.get_wrapper_attr("_max_episode_steps")
    return env.spec.max_episode_steps if env.spec else None


def is_array(space: gym.Space) -> bool:
    """Whether its observations are one array with at least one axis."""
    return isinstance(space, spaces.Box) and bool(space.shape)


def old_api(name: str, fault: str) -> RunError:
    """The error for an environment that was written for Gym."""
    return RunError(f"{name} has the old Gym API: {fault}. Port it, or wrap it with Shimmy.")


class GlobalGenerators:
    """A state of `np.random` and of `random`, which is theirs only inside `with self.lent()`."""

    def __init__(self) -> None:
        self._numpy, self._python = np.random.MT19937(), random.Random().getstate()

    @contextlib.contextmanager
    def lent(self, seed: int | None = None) -> Iterator[None]:
        """Goes on from the last state, or starts anew from `seed`."""
        numpy, python = get_bit_generator(), random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        try:
            if seed is not None:
                np.random.seed(seed % 2**32)
                random.seed(int(seed))
            yield
        finally:
            self._python = random.getstate()
            set_bit_generator(numpy)
            random.setstate(python)


class OwnGenerators(gym.Wrapper):
    """Makes an episode follow its seed, even if it draws from `np.random` or from `random`."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._generators = GlobalGenerators()

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        with self._generators.lent(seed):
            return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, object]]:
        with self._generators.lent():
            return self.env.step(action)


def is_stock(env: gym.Env) -> bool:
    """Whether its steps run no code of the user's: it is one of Gymnasium's, made by its id."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, OwnGenerators) or not type(env).__module__.startswith(
            ("gymnasium.", "rlops.")
        ):
            return False
        env = env.env
    return type(env).__module__.startswith("gymnasium.envs.")


class Checked(gym.Wrapper):
    """Refuses what storing it would change in silence: by broadcasting, rounding or wrapping."""

    def __init__(self, env: gym.Env, env_id: str, *, refuse_masks: bool) -> None:
        super().__init__(env)
        self._refuse_masks = refuse_masks
        self.raw_action_space = env.action_space
        self._id, self._space = env_id, env.observation_space
        self._declared_type = self._space.dtype
        if is_array(self._space) and self._space.dtype != np.uint8:
            # It is stored as floats whatever it declares, so a fraction is not lost.
            self._space = spaces.Box(-np.inf, np.inf, self._space.shape)
        self._box_shape = self._space.shape if isinstance(self._space, spaces.Box) else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[object, dict[str, object]]:
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise old_api(self._id, "reset must return (observation, info)")
        return self._conform(result[0], self._space, "an observation"), result[1]

    def step(self, action: object) -> tuple[object, float, bool, bool, dict[str, object]]:
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except ValueError as error:  # Any wrapper beneath may be the first to unpack them.
            if "unpack (expected 5, got 4)" not in str(error):
                raise
            wanted = "step must return (observation, reward, terminated, truncated, info)"
            raise old_api(self._id, wanted) from error
        if self._refuse_masks and info and info.get(MASK_KEY) is not None:
            raise self._refusal("a mask", "on a step but not on a reset. Set action_masks")
        if not (  # The usual types are worth a short cut.
            type(observation) is np.ndarray
            and observation.shape == self._box_shape
            and observation.dtype == self._declared_type
        ):
            observation = self._conform(observation, self._space, "an observation")
        if type(reward) is float and type(terminated) is type(truncated) is bool:
            return observation, reward, terminated, truncated, info
        terminated = bool(self._one_number(terminated, "a terminated flag"))
        truncated = bool(self._one_number(truncated, "a truncated flag"))
        return observation, float(self._one_number(reward, "a reward")), terminated, truncated, info

    def _one_number(self, value: object, what: str) -> float | np.bool_:
        return value if isinstance(value, _PLAIN_NUMBERS) else self._numbers(value, (), what).item()

    def _conform(self, value: object, space: gym.Space, what: str) -> object:
        """`value` with exactly the structure and shapes of `space`."""
        if isinstance(space, spaces.Dict):
            if not isinstance(value, Mapping) or not all(key in value for key in space):
                raise self._refusal(what, f"without all of the keys {list(space)} that it declares")
            return {k: self._conform(value[k], space[k], f"{what}[{k!r}]") for k in space}
        if isinstance(space, spaces.Tuple):
            if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(space):
                raise self._refusal(what, f"without the {len(space)} parts that it declares")
            return tuple(self._conform(x, space[i], f"{what}[{i}]") for i, x in enumerate(value))
        if space.shape is None or space.dtype is None:  # Text, or a choice between spaces.
            return value

        array = self._numbers(value, space.shape, what)
        if array.dtype != space.dtype and space.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                typed = array.astype(space.dtype)
            if (changed := array[typed != array]).size:
                raise self._refusal(what, f"that holds {changed[0]}, but declares {space.dtype}")
            array = typed
        # One-hot encoding would take a negative index for one from the end.
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not space.contains(array):
            raise self._refusal(what, f"of {array.tolist()}, but declares {space}")
        return array[()] if isinstance(space, spaces.Discrete) else array

    def _numbers(self, value: object, shape: tuple[int, ...], what: str) -> np.ndarray:
        """`value` as an array of `shape`, from which it may differ only by axes of size 1."""
        try:
            array = np.asarray(value)
            if array.dtype.kind not in "biuf":
                array = np.vectorize(float, otypes=[float])(array)
        except (TypeError, ValueError):
            shown = " ".join(repr(value).split())[:80]
            raise self._refusal(what, f"that is not an array of numbers: {shown}") from None
        if array.shape == shape:
            return array
        if array.squeeze().shape != tuple(size for size in shape if size != 1):
            raise self._refusal(what, f"of shape {array.shape}, where {shape} is declared")
        return array.reshape(shape)

    def _refusal(self, what: str, fault: str) -> RunError:
        return RunError(f"The environment {self._id} gave {what} {fault}.")
