"""Film a saved run's policy, with its Q-values or action probabilities beside each frame."""

import argparse
import math
import os
from typing import TYPE_CHECKING

from rlops._core.storage import as_path
from rlops.agents.errors import RunError
from rlops.cli import options

if TYPE_CHECKING:
    import gymnasium

    from rlops.agents.training.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's options."""
    options.add_run_arguments(parser)
    options.add_episode_arguments(parser, episodes=1)
    add = parser.add_argument_group("the video").add_argument
    add("--out", type=as_path, required=True, metavar="FILE", help="a .gif or an .mp4")
    add("--fps", type=float, metavar="N", help="steps a second (default: the environment's)")
    add("--action-names", nargs="+", metavar="NAME", help="a label for each bar")
    add("--advantages", action="store_true", help="draw Q less its largest value, in place of Q")


def run(args: argparse.Namespace) -> int:
    """Writes the video, and prints each episode's return."""
    options.check_episode_arguments(args)
    if args.out.suffix.lower() not in (".gif", ".mp4"):
        raise RunError(f"--out must end in .gif or .mp4; got {args.out.name}.")
    # Otherwise pygame greets the user, and looks for a screen and a sound card.
    for name in "PYGAME_HIDE_SUPPORT_PROMPT", "SDL_AUDIODRIVER", "SDL_VIDEODRIVER":
        os.environ.setdefault(name, "dummy")

    import gymnasium

    from rlops.agents.environments.make import raw_action_space
    from rlops.agents.environments.spaces import ActionSpace, MixedActions
    from rlops.cli.policy_view import play_options, view_of_policy
    from rlops.inspection.video import bar_names, record_video

    trained = options.load_chosen_run(args)
    if args.advantages and not hasattr(trained.policy, "q_values"):
        raise RunError(f"--advantages needs a Q for each action; {trained.config.agent} has none.")
    with _env_that_draws(trained) as env:
        if isinstance(env.action_space, MixedActions):  # Each entry of the flat action is a bar.
            env.action_space = gymnasium.spaces.Box(-math.inf, math.inf, env.action_space.shape)
        raw = raw_action_space(env)
        usual = bar_names(raw if isinstance(raw, ActionSpace) else env.action_space)
        names = _action_names(args.action_names, env, len(usual)) or usual
        title = f"{trained.config.agent} on {trained.config.source}, after {trained.step:,} steps"
        try:
            recorded = record_video(
                env,
                view_of_policy(trained, args.seed),
                args.out,
                seeds=range(args.seed, args.seed + args.episodes),
                max_steps=options.step_limit(args, trained, env),
                fps=args.fps,
                action_names=names,
                advantages=args.advantages,
                title=title,
                **play_options(trained),
            )
        except gymnasium.error.DependencyNotInstalled as error:
            raise RunError(f"The environment cannot draw itself: {error}") from error
        except ValueError as error:
            raise RunError(str(error).removeprefix("record_video: ")) from error
    for number, (episode, _, _) in enumerate(recorded, 1):
        ending = "" if episode.terminated else ", cut off"
        steps, earned = len(episode.rewards), episode.rewards.sum()
        print(f"Episode {number}: return {earned:.6g} in {steps:,} steps{ending}")
    print(f"Saved {args.out}")
    return 0


def _env_that_draws(trained: "Run") -> "gymnasium.Env":
    with trained.make_env() as plain:
        if "rgb_array" not in [*plain.metadata.get("render_modes", ()), plain.render_mode]:
            raise RunError(
                f'{trained.config.env} draws no frames: "rgb_array" is not among the render_modes '
                "in its metadata. `rlops inspect` plots the values along an episode without them."
            )
    env = trained.make_env(render_mode="rgb_array")
    if env.render_mode != "rgb_array":
        env.close()
        raise RunError(
            f"{trained.config.env} makes an environment that does not draw. Give that function a "
            "render_mode parameter, and pass it on."
        )
    return env


def _action_names(typed: list[str] | None, env: "gymnasium.Env", count: int) -> list[str] | None:
    """The user's, or else the game's own, as Atari games have them."""
    if typed is None and hasattr(env.unwrapped, "get_action_meanings"):
        meanings = env.unwrapped.get_action_meanings()
        return meanings if len(meanings) == count else None
    return options.names("--action-names", typed, count)
