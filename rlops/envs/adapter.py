"""One copy of a `TensorEnv` behind Gymnasium's interface."""

import functools
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import tensorflow as tf

from rlops._core.interop.private_calls import direct_call
from rlops.envs.base import Nest, TensorEnv, array_spaces
from rlops.envs.rollouts import Carry, advance, start


def as_gymnasium(env: TensorEnv, render_mode: str | None = None) -> gym.Env:
    """One copy of `env` as a Gymnasium environment, with its time limit.

    `render_mode` may be `"rgb_array"` if `env` has a `render` method.

    >>> from rlops import envs
    >>> env = as_gymnasium(envs.MountainCar())
    >>> observation, info = env.reset(seed=0)
    >>> env.step(2)[1:4]
    (-1.0, False, False)
    """
    adapter = Adapter(env, render_mode)
    return adapter if env.max_steps is None else gym.wrappers.TimeLimit(adapter, int(env.max_steps))


def action_dtype(space: gym.Space) -> str:
    """The type in which a `TensorEnv` gets one array of an action from rlops."""
    return "float32" if space.dtype is not None and space.dtype.kind == "f" else "int32"


class Adapter(gym.Env):
    """It has no time limit of its own, so that `gymnasium.make` can set another."""

    def __init__(self, env: TensorEnv, render_mode: str | None = None) -> None:
        self._start = _Traced(lambda seed: start(env, 1, seed), np.zeros(2, np.int32))
        self.tensor_env, self.render_mode = env, render_mode
        self.observation_space, self.action_space = env.observation_space, env.action_space
        modes = [] if type(env).render is TensorEnv.render else ["rgb_array"]
        if render_mode not in (None, *modes):
            raise ValueError(
                f"{type(env).__name__} has the render modes {modes}, not {render_mode!r}."
            )
        self.metadata = {"render_modes": modes, "render_fps": env.render_fps}
        self._carry: Carry | None = None
        self._advance: _Traced | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Nest, dict[str, object]]:
        super().reset(seed=seed)
        if options:
            raise ValueError(f"The reset of a TensorEnv takes no options; got {options}.")
        self._carry = self._start(self._new_seed())
        return self._observation(), {}

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool, dict[str, object]]:
        if self._carry is None:
            raise gym.error.ResetNeeded("Call reset to begin an episode.")
        arguments = self._carry, _as_batch(action, self.action_space), self._new_seed()
        if self._advance is None:
            self._advance = _Traced(functools.partial(advance, self.tensor_env), *arguments)
        self._carry, step = self._advance(*arguments)
        return self._observation(), step.reward.item(), step.terminated.item(), False, {}

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        if self.render_mode is None or self._carry is None:
            return None
        return self.tensor_env.render(tf.nest.map_structure(lambda x: x[0], self._carry.state))

    def _new_seed(self) -> np.ndarray:
        return self.np_random.integers(2**31, size=2, dtype=np.int32)

    def _observation(self) -> Nest:
        assert self._carry is not None
        parts = array_spaces(self.observation_space)
        return tf.nest.map_structure(
            lambda s, x: x.astype(s.dtype)[0], parts, self._carry.observation
        )


def _as_batch(action: Nest, space: gym.Space) -> Nest:
    if isinstance(space, gym.spaces.Dict):
        return {key: _as_batch(action[key], part) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_as_batch(x, part) for x, part in zip(action, space, strict=True))
    array = np.asarray(action)
    # TensorFlow's ops would broadcast the one, and round or wrap the other.
    if array.shape != space.shape or (action_dtype(space) == "int32" and array not in space):
        raise ValueError(f"The action {action!r} is not in {space}.")
    return array.astype(action_dtype(space))[None]


class _Traced:
    """A function from nests of NumPy arrays to the same, with none of `tf.function`'s cost."""

    def __init__(self, body: Callable[..., Nest], *examples: Nest) -> None:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), examples)
        trace = tf.function(functools.partial(body), autograph=False).get_concrete_function(*specs)
        self._call, self._results = direct_call(trace, xla=False), trace.structured_outputs

    def __call__(self, *arguments: Nest) -> Nest:
        return tf.nest.pack_sequence_as(self._results, self._call(tf.nest.flatten(arguments)))
