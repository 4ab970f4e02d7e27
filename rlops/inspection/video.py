"""A video of a policy at play, with what it thinks beside each frame."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageOps

from rlops._core import storage
from rlops._core.checking.scalars import check_number
from rlops._core.types import TensorLike
from rlops.inspection.critic import Acts, advantages_of
from rlops.inspection.episodes import MAX_STEPS, AnyEpisode, record_episode
from rlops.inspection.plot import ADVANTAGE_LABEL, names_of_actions
from rlops.inspection.video_files import writer_for
from rlops.inspection.video_panel import Bars, Panel

_LEAST_HEIGHT, _MOST_HEIGHT, _MOST_WIDTH = 400, 720, 1280
_DEFAULT_FPS = 30


class RecordedEpisode(NamedTuple):
    """One episode of a video.

    Attributes:
      episode: as from `record_episode`.
      bars: `[T, A]` the numbers drawn at each step; NaN for an illegal action.
      values: `[T]` Q of the action taken, or the state's value.
    """

    episode: AnyEpisode
    bars: np.ndarray
    values: np.ndarray


def record_video(
    env: gymnasium.Env,
    policy: Acts,
    path: storage.PathLike,
    *,
    seeds: Sequence[int | None] = (None,),
    max_steps: int = MAX_STEPS,
    action_masks: bool = False,
    keep_tuples: bool = False,
    fps: float | None = None,
    action_names: Sequence[str] | None = None,
    advantages: bool = False,
    title: str = "",
) -> list[RecordedEpisode]:
    """Plays greedy episodes, and writes each frame with the policy's view of it.

    The bars are Q-values or action probabilities, or a continuous action's entries. An episode of
    `T` steps has `T + 1` frames: the one before each action, and the last.

    An illegal action has no bar. Of more than 18 actions, the one taken and the best others are
    shown. A GIF shows at most 50 frames a second, and skips frames to keep time above that.

    Args:
      env: made with `render_mode="rgb_array"`.
      policy: of `rlops.agents`, live or loaded from an export.
      path: a `.gif`, or an `.mp4`, which needs the `video` extra.
      seeds: one for each episode.
      max_steps: as in `record_episode`.
      action_masks: as in `record_episode`.
      keep_tuples: as in `record_episode`.
      fps: steps a second. The default is the environment's `render_fps`.
      action_names: a label for each bar.
      advantages: draw Q less its largest legal value, in place of Q.
      title: above the bars.
    """
    write = writer_for(storage.as_path(path))
    if env.render_mode != "rgb_array":
        raise ValueError(
            'record_video: env must be made with render_mode="rgb_array"; its mode is '
            f"{env.render_mode!r}."
        )
    if not len(seeds):
        raise ValueError("record_video: seeds is empty.")
    fps = (env.metadata.get("render_fps") or _DEFAULT_FPS) if fps is None else fps
    fps = check_number("fps", fps, float, 0.1, 1000)
    names = bar_names(env.action_space, action_names)

    film, recorded = _Film(), []
    for number, seed in enumerate(seeds, 1):
        watcher = _Watcher(env, policy)
        episode = record_episode(
            env,
            watcher,
            seed=seed,
            max_steps=max_steps,
            action_masks=action_masks,
            keep_tuples=keep_tuples,
        )
        watcher.take_picture()
        bars, value_label, values = _read_thoughts(watcher, episode, names, advantages)
        size = film.size = film.size or _fitted_size(watcher.pictures[0].size)
        panel = Panel(title, size[1], bars, value_label, values)
        prefix = f"episode {number}, " if len(seeds) > 1 else ""
        for step, status in enumerate(_statuses(episode)):
            film.shots.append(_Shot(watcher.pictures[step], panel, step, prefix + status))
        recorded.append(RecordedEpisode(episode, bars.lengths, values))
    write(storage.as_path(path), film, fps)
    return recorded


def bar_names(space: gymnasium.Space, given: Sequence[str] | None = None) -> list[str]:
    """A label for each action, each entry of a vector, or each choice of a `MultiDiscrete`."""
    if isinstance(space, spaces.Discrete) and given is None:
        return [f"action {space.start + choice}" for choice in range(space.n)]
    if not isinstance(space, spaces.MultiDiscrete):
        return names_of_actions(given, spaces.flatdim(space))
    parts = enumerate(zip(space.start.flat, space.nvec.flat, strict=True))
    own = [f"a{part} = {first + choice}" for part, (first, n) in parts for choice in range(n)]
    return own if given is None else names_of_actions(given, len(own))


class _Picture(NamedTuple):
    """A rendered frame. It waits, compressed, until the episode's end settles the panel's axes."""

    size: tuple[int, int]
    packed: bytes


class _Watcher:
    """Stands in for a policy, and notes the frame and the policy's numbers at each step."""

    def __init__(self, env: gymnasium.Env, policy: Acts) -> None:
        self.env, self.policy = env, policy
        self.initial_state = getattr(policy, "initial_state", None)
        self.pictures: list[_Picture] = []
        self.values: list[np.ndarray] = []
        self.probs: list[np.ndarray] = []
        self.learns_q = False

    def act(self, *arguments: TensorLike, **mask: TensorLike) -> TensorLike:
        self.take_picture()
        output = self.policy.act(*arguments, **mask)
        self.learns_q = hasattr(output, "q_values")
        self.values.append(np.asarray(output[1], float)[0])
        if action_probs := getattr(self.policy, "action_probs", None):
            self.probs.append(np.asarray(action_probs(*arguments, **mask), float).ravel())
        return output

    def take_picture(self) -> None:
        frame = np.asarray(self.env.render())
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise ValueError(
                "record_video: the environment's render() must give uint8 [H, W, 3]; got "
                f"{frame.dtype} {list(frame.shape)}."
            )
        size = frame.shape[1], frame.shape[0]
        self.pictures.append(_Picture(size, zlib.compress(frame[..., :3].tobytes(), 1)))


def _read_thoughts(
    watcher: _Watcher, episode: AnyEpisode, names: list[str], advantages: bool
) -> tuple[Bars, str, np.ndarray]:
    """The bars, and the label and `[T]` numbers of the curve beneath them."""
    space, values = watcher.env.action_space, np.array(watcher.values)
    if advantages and values.ndim != 2:
        raise ValueError("record_video: advantages need a policy with a Q-value for each action.")
    label = "Q(s, a)" if watcher.learns_q else "V(s)"
    actions = episode.actions.reshape(len(values), -1)
    if isinstance(space, spaces.Box):
        limits, every = _action_limits(space, actions), np.ones(actions.shape, bool)
        return Bars("action", names, actions, every, limits, from_zero=True), label, values

    taken = _one_hot(space, actions)
    masks = getattr(episode, "legal_actions_masks", None)
    legal = np.ones_like(taken) if masks is None or masks.shape[1] != len(names) else masks[:-1]
    if values.ndim == 2:
        lengths = advantages_of(values, legal) if advantages else np.where(legal, values, np.nan)
        about = ADVANTAGE_LABEL if advantages else label
        return Bars(about, names, lengths, taken, from_zero=advantages), "Q taken", values[taken]
    probs = np.where(legal, watcher.probs or taken, np.nan)
    return Bars("probability", names, probs, taken, (0, 1)), label, values


def _action_limits(space: spaces.Box, actions: np.ndarray) -> tuple[float, float]:
    """The box's bounds, unless the actions are so far inside them that no bar would show."""
    bounds = np.ravel([space.low, space.high]).astype(float)
    reach = [0, actions.min(), actions.max(), *bounds[abs(bounds) <= 20 * abs(actions).max()]]
    return (min(reach), max(reach)) if any(reach) else (-1, 1)


def _one_hot(space: gymnasium.Space, actions: np.ndarray) -> np.ndarray:
    """`[T, A]`, true at the bar of each choice made."""
    if isinstance(space, spaces.MultiBinary):
        return actions.astype(bool)
    sizes = space.nvec.flat if isinstance(space, spaces.MultiDiscrete) else [spaces.flatdim(space)]
    return np.concatenate([actions[:, [i]] == np.arange(n) for i, n in enumerate(sizes)], axis=1)


def _statuses(episode: AnyEpisode) -> list[str]:
    earned = np.cumsum([0, *episode.rewards])
    lines = [f"step {step}, return {so_far:.5g}" for step, so_far in enumerate(earned)]
    lines[-1] += ": terminated" if episode.terminated else ": cut off"
    return [line.replace("-", "−") for line in lines]


def _fitted_size(size: tuple[int, int]) -> tuple[int, int]:
    """The width and height of the picture in the video. Both are even, as H.264 needs."""
    width, height = size
    scale = min(np.ceil(_LEAST_HEIGHT / height), _MOST_HEIGHT / height, _MOST_WIDTH / width)
    fitted = width * scale, max(height * scale, _LEAST_HEIGHT)
    return 2 * int(np.ceil(fitted[0] / 2)), 2 * int(np.ceil(fitted[1] / 2))


class _Shot(NamedTuple):
    picture: _Picture
    panel: Panel
    step: int
    status: str


class _Film(Sequence[np.ndarray]):
    """The video's frames, each put together when it is asked for."""

    def __init__(self) -> None:
        self.shots: list[_Shot] = []
        self.size: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.shots)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        picture, panel, step, status = self.shots[index]
        image = Image.frombytes("RGB", picture.size, zlib.decompress(picture.packed))
        assert self.size is not None
        # Enlarged pixels stay sharp.
        enlarged = image.width < self.size[0]
        method = Image.Resampling.NEAREST if enlarged else Image.Resampling.BICUBIC
        image = ImageOps.pad(image, self.size, method, color="white")
        return np.concatenate([np.asarray(image), panel.draw(step, status)], axis=1)
