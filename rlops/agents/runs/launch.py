"""`train`: starts or resumes a run in a directory, and leaves its policy and result there."""

import contextlib
import dataclasses
import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from rlops._core import storage
from rlops.agents.errors import RunError
from rlops.agents.loops.agent import Agent
from rlops.agents.loops.boundary import make_env, warn_of_statistics
from rlops.agents.loops.workers import Workers
from rlops.agents.policies.export import copy_export
from rlops.agents.runs.checkpoints import BEST_POLICY, POLICY, RESULT, Checkpoint, RunDirectory
from rlops.agents.runs.config import AGENTS, RunConfig, agent_class, new_config, preset_settings
from rlops.agents.runs.parts import AgentLike, EnvLike, NetworkLike, Parts, check_match, resolve
from rlops.agents.runs.presets import preset_for
from rlops.agents.runs.rehearsal import rehearse
from rlops.agents.runs.run import Run, announce_import, at_best, restore
from rlops.agents.runs.trainer import FINAL_EVALUATION, Callback, Trainer

_RESULT_VERSION = 1
_NO_CHECKPOINT = -1

_log = logging.getLogger(__name__)


def train(
    directory: storage.PathLike,
    *,
    agent: AgentLike | None = None,
    env: EnvLike | None = None,
    network: NetworkLike | None = None,
    callbacks: Iterable[Callback] = (),
    preset: str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    settings: Mapping[str, float | str] | None = None,
    env_options: Mapping[str, object] | None = None,
    stop_at: float | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    eval_step_limit: int | None = None,
    keep: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress_bar: bool = False,
) -> Run:
    """Trains an agent, as `rlops train` does. With `resume`, None means "as before".

    A class or a function may also be named as `"module:name"`. No checkpoint holds code, so a
    resumed run needs those parts again.

    Args:
      directory: gets the checkpoints, the logs, the last and best policies and `result.json`.
      agent: dqn, c51, qrdqn, pqn, ppo, recurrent_ppo, impala, ddpg, td3, sac, or an `Agent`
        subclass.
      env: a Gymnasium id, or a function of no arguments that makes a new environment.
      network: a function from an observation space to a new Keras model or Sonnet module, which
        takes `[B, ...]` observations and gives `[B, F]` features. The agent adds its heads.
      callbacks: each is called as `f(run, row)` after every evaluation and its checkpoint. A true
        result stops the run.
      preset: a named set of settings: classic, box2d, mujoco, minatar or atari. `settings`
        overrule it.
      seed: 0 by default. On one CPU thread, the same seed gives the same run.
      steps: the most environment steps in all; the default is the agent's.
      settings: hyperparameters that differ from the agent's defaults.
      env_options: keyword arguments for `gymnasium.make`.
      stop_at: ends the run once an evaluation's mean return is two standard errors above this. The
        default is the environment's `reward_threshold`; `math.inf` never stops early.
      eval_every: steps between evaluations, each with a checkpoint; a twentieth of `steps`.
      eval_episodes: episodes in an evaluation; 20.
      eval_step_limit: steps after which evaluation cuts an episode off, with a warning. The default
        is the environment's time limit, or 10,000 where it has none.
      keep: how many checkpoints stay; 3.
      resume: go on from the newest good checkpoint, or start if there is none yet.
      overwrite: replace a run that is in `directory`.
      progress_bar: show one on standard error.

    Raises:
      RunError: a choice is wrong, the directory is taken, or training diverged.
      OSError: the disk is full. The last checkpoint is untouched.
      KeyboardInterrupt: on Ctrl-C or SIGTERM, after a checkpoint.
    """
    if resume and overwrite:
        raise RunError("Pass --resume or --overwrite, not both.")
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, callbacks)):
        raise RunError(f"callbacks must be functions of (run, row); got {callbacks!r}.")
    workers, parts = Workers(), resolve(agent, env, network)
    given = dict(
        preset=preset.strip().lower() if isinstance(preset, str) else preset,
        seed=seed,
        steps=steps,
        settings=settings,
        env_options=env_options,
        stop_at=stop_at,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        eval_step_limit=eval_step_limit,
        keep=keep,
        workers=workers.count,
    )
    choices = {name: value for name, value in given.items() if value is not None}
    own = Path(directory, f"worker-{workers.index}") if workers.index else directory
    files = RunDirectory(own)
    # Every refusal that needs no checkpoint comes before the directory is touched.
    files.check_usable(may_hold_run=resume or overwrite)
    config = None if resume and files.steps() else _checked_config(choices, parts, files)

    with files.locked(), _one_line_errors():
        files.check_usable(may_hold_run=resume or overwrite)
        checkpoint = files.newest(leave_replay_unread=True) if resume else None
        if checkpoint is not None:
            check_match(parts, checkpoint.config)
            config = checkpoint.config.resumed_with(choices, kind=_own_class(parts))
            if env is None:
                announce_import(directory, config)
        assert config is not None
        workers.connect()
        checkpoint = _common_checkpoint(workers, files, config, checkpoint)
        trainer = _new_trainer(workers, files, config, parts, checkpoint)
        with contextlib.closing(trainer):
            del checkpoint  # It holds its file open, and a copy of the variables.
            trainer.train(progress_bar=progress_bar, callbacks=callbacks)
        return _evaluate_and_export(trainer, parts, files, chief=workers.index == 0)


def _own_class(parts: Parts) -> type[Agent] | None:
    return parts.agent if isinstance(parts.agent, type) else None


def _checked_config(choices: Mapping[str, Any], parts: Parts, files: RunDirectory) -> RunConfig:
    """A new run's configuration, once the agent is known to fit the environment."""
    if parts.agent is None or parts.env is None:
        raise RunError(f"A new run in {files.path} needs --agent and --env.")
    config = new_config({**choices, **parts.names(), "own_parts": parts.own()}, _own_class(parts))
    kind = _own_class(parts) or agent_class(config.agent)
    settings = kind.settings_class.from_overrides(config.settings)
    if settings.action_masks and not kind.supports_masks:
        raise RunError(
            f"{config.agent} takes no action_masks. dqn, c51, qrdqn, pqn, impala and both PPOs do; "
            "an agent of your own says so with supports_masks = True."
        )
    if config.workers > 1 and not kind.supports_workers:
        raise RunError(f"TF_CONFIG names {config.workers} workers, but only ppo runs on several.")
    with contextlib.closing(make_env(parts.env, config.env_options, settings)) as env:
        warn_of_statistics(env)
        if callable(parts.env):
            with contextlib.closing(make_env(parts.env, config.env_options, settings)) as second:
                if second.unwrapped is env.unwrapped:
                    raise RunError(f"{config.env} must make a new environment at each call.")
        suited = preset_for(type(env.unwrapped))
        actions, threshold = env.action_space, env.spec.reward_threshold if env.spec else None
    if not kind.fits(actions):
        others = ", ".join(name for name in AGENTS if agent_class(name).fits(actions))
        raise RunError(
            f"{config.agent} needs {kind.actions_needed} actions, but {config.env} has "
            f"{' '.join(str(actions).split())}. "
            + (f"Agents that fit: {others}." if others else "No agent here fits.")
        )
    if config.preset is None and preset_settings(suited, kind):
        _log.warning("Hint: --preset %s has settings for environments like this one.", suited)
    if "stop_at" in choices or threshold is None:
        return config
    return dataclasses.replace(config, stop_at=float(threshold))


def _common_checkpoint(
    workers: Workers, files: RunDirectory, config: RunConfig, checkpoint: Checkpoint | None
) -> Checkpoint | None:
    """The newest checkpoint that every worker has; a kill can fall between their writes."""
    digest = zlib.crc32(json.dumps(dataclasses.asdict(config), sort_keys=True).encode())
    if (workers.gather(digest) != digest).any():
        raise RunError("The workers were started with different options. Give all the same.")
    steps = workers.gather(checkpoint.step if checkpoint else _NO_CHECKPOINT)
    trained = steps.max() > 0
    while steps.min() != steps.max():
        checkpoint = files.newest(limit=int(steps.min()), leave_replay_unread=True)
        steps = workers.gather(checkpoint.step if checkpoint else _NO_CHECKPOINT)
    if trained and checkpoint is None:
        raise RunError("The workers have no checkpoint of the same step to resume from.")
    return checkpoint


def _new_trainer(
    workers: Workers,
    files: RunDirectory,
    config: RunConfig,
    parts: Parts,
    checkpoint: Checkpoint | None,
) -> Trainer:
    if checkpoint is None and _own_class(parts):
        # Without XLA, so that a bad value or index gets an error that names it.
        plain = dataclasses.replace(config, settings=config.settings | {"xla": False})
        stand_in = Run(plain, **parts._asdict())
        rehearse(stand_in.agent, stand_in.make_env)
    run = Run(config, **parts._asdict())
    if workers.count > 1:
        run.agent.strategy = workers.strategy
    trainer = Trainer(run, files, workers)
    if checkpoint is None:
        files.clear()
    else:
        trainer.load(checkpoint)
        files.set_aside_after(checkpoint.step)
    # Also on resuming, so that a new budget outlives a kill.
    trainer.save()
    return trainer


def _evaluate_and_export(
    trainer: Trainer, parts: Parts, files: RunDirectory, *, chief: bool
) -> Run:
    """Judges the last and best policies on episodes that had no say in either, and exports them."""
    run, config, checkpoint = trainer.run, trainer.run.config, trainer.checkpoint()
    seed = [config.seed, FINAL_EVALUATION, run.step]
    best = run
    returns = best_returns = run.evaluate(config.eval_episodes, seed=seed)
    if checkpoint.state["best_step"] not in (None, run.step):
        best = restore(Run(config, **parts._asdict()), at_best(checkpoint))
        best_returns = best.evaluate(config.eval_episodes, seed=seed)
    run.result = {
        "version": _RESULT_VERSION,
        "step": run.step,
        "seconds": round(trainer.seconds, 2),
        "mean_return": float(returns.mean()),
        "returns": returns.tolist(),
        "best": {
            "step": best.step,
            "mean_return": float(best_returns.mean()),
            "returns": best_returns.tolist(),
        },
        "backend": "native" if run.agent.native_ops else "graph",
        "native_ops": sorted(run.agent.native_ops),
        "config": {**dataclasses.asdict(config), "own_parts": list(config.own_parts)},
    }
    if chief:
        run.policy.export(files.path / POLICY)
        if best is run and (files.path / POLICY).is_dir():
            copy_export(files.path / POLICY, files.path / BEST_POLICY)
        else:
            best.policy.export(files.path / BEST_POLICY)
        with storage.atomic_file(files.path / RESULT) as file:
            file.write(json.dumps(run.result, indent=2).encode() + b"\n")
    return run


@contextlib.contextmanager
def _one_line_errors() -> Iterator[None]:
    """Rewords the reports of a full disk, of too little memory and of a lost worker."""
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        reason = " ".join(error.message.split())
        raise RunError(f"Out of disk or memory. Free some, and --resume. {reason}") from error
    except MemoryError as error:
        raise RunError(
            f"Out of memory. Lower a size such as width, batch_size or replay_capacity. {error}"
        ) from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        raise RunError("A worker is lost. Start all of them again with --resume.") from error
