"""`train`: starts or resumes a run in a directory, and leaves its policy and result there."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import tensorflow as tf

from rlops._core import storage
from rlops.agents.data.reading import Source
from rlops.agents.errors import RunError
from rlops.agents.policies.export import copy_export
from rlops.agents.training import checks, user_code
from rlops.agents.training.checkpoints import BEST_POLICY, POLICY, RESULT, Checkpoint, RunDirectory
from rlops.agents.training.config import Launch, RunConfig, checked_option
from rlops.agents.training.loading import restored, take_weights, trial_round
from rlops.agents.training.run import Run
from rlops.agents.training.starting import RESULT_VERSION, Start, new_start, resumed_start
from rlops.agents.training.trainer import FINAL_EVALUATION, Callback, Trainer, judge
from rlops.agents.training.user_code import AgentLike, EnvLike, NetworkLike, UserCode
from rlops.agents.training.workers import Workers

_NO_CHECKPOINT = -1

_log = logging.getLogger(__name__)


def train(
    directory: storage.PathLike,
    *,
    agent: AgentLike | None = None,
    env: EnvLike | None = None,
    network: NetworkLike | None = None,
    eval_env: EnvLike | None = None,
    data: "Source | None" = None,
    callbacks: Iterable[Callback] = (),
    progress_bar: bool = False,
    **options: object,
) -> Run:
    """Trains an agent, as `rlops train` does.

    A class or a function may also be named as `"module:name"`. No checkpoint holds code, so a
    resumed run needs those again.

    A `network` may compute in float32 or `mixed_bfloat16`. It is told its mode through `training`,
    or Sonnet's `is_training`. Gymnasium's `NormalizeObservation` and `NormalizeReward` are refused,
    because no checkpoint or export would hold their statistics.

    If the environment has no time limit and `eval_step_limit` is not given, an evaluation cuts its
    episodes off after 10,000 steps. `result.json` then has a `partial_return`, and its
    `mean_return` is null. That file also says what ended the run, and has `reproducible`, which is
    false for a run with actors. The logs give the speed as `steps_per_second`.

    Callbacks run after any checkpoint of their step. If one adds a column or changes a variable,
    that checkpoint is written again.

    Args:
      directory: gets the checkpoints, the logs, the last and best policies and `result.json`.
      agent: the name of a built-in agent, or an `Agent` subclass.
      env: a Gymnasium id, a `TensorEnv`, or a function that makes a new environment or a new
        Gymnasium `VectorEnv`.
      network: a function from an observation space to a new Keras model or Sonnet module, from
        `[B, ...]` observations to `[B, F]` features. The agent adds its heads.
      eval_env: as `env`, for the evaluations alone.
      data: logged steps for an off-policy agent: the path of a CSV or Parquet file or of a Minari
        data set, a dict of NumPy arrays by column, or a pandas data frame.
      callbacks: each is called as `f(run, row)` after every evaluation. A number that it puts
        into `row` becomes a column of the logs, and a true result stops the run.
      progress_bar: show the progress on standard error.
      **options: the flags of `rlops train --help`, as in `steps=10_000` or `resume=True`. `--set`
        is the dict `settings`, `--column` the dict `columns`, and `--env-option` the dict
        `env_options`. One that is None keeps its default, or on resuming its stored value.

    Raises:
      RunError: a choice is wrong, the directory is taken, or training diverged.
      OSError: the disk is full. The last checkpoint is untouched.
      KeyboardInterrupt: on Ctrl-C or SIGTERM, after a checkpoint.
    """
    if isinstance(data, str | os.PathLike):
        options["data"], data = data, None
    choices = {name: checked_option(name, x) for name, x in options.items() if x is not None}
    launch = Launch(**{x: choices.pop(x) for x in vars(Launch()) if x in choices})  # type: ignore[arg-type]
    if launch.resume and launch.overwrite:
        raise RunError("Pass --resume or --overwrite, not both.")
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, callbacks)):
        raise RunError(f"callbacks must be functions of (run, row); got {callbacks!r}.")
    workers, code = Workers(), user_code.resolve(agent, env, network, eval_env)
    files = RunDirectory(Path(directory, f"worker-{workers.index}") if workers.index else directory)
    # Every refusal that needs no checkpoint comes before the directory is touched.
    files.check_usable(resume=launch.resume, overwrite=launch.overwrite)
    is_new = not (launch.resume and files.steps())
    start = (
        new_start(choices | {"workers": workers.count}, code, data, launch.config)
        if is_new
        else None
    )

    with files.locked(), _one_line_errors():
        files.check_usable(resume=launch.resume, overwrite=launch.overwrite)
        checkpoint = files.newest() if launch.resume else None
        if checkpoint is not None:
            if (had := checkpoint.config.workers) != workers.count:
                raise RunError(f"Cannot resume with {workers.count} workers: the run had {had}.")
            start = resumed_start(checkpoint.config, choices, code, data, launch.renamed)
        assert start is not None
        if launch.ray_address and not start.config.actors:
            raise RunError("--ray-address needs --actors.")
        workers.connect()
        checkpoint = _common_checkpoint(workers, files, start.config, checkpoint)
        with _on_device(launch.device):
            with contextlib.ExitStack() as stack:
                trainer = _new_trainer(workers, files, start, checkpoint, stack, launch.ray_address)
                code = start.code
                del checkpoint, start  # They hold files open, and copies of variables and data.
                ended_by = trainer.train(progress_bar=progress_bar, callbacks=callbacks)
            return _finish(trainer, ended_by, code, files.path if workers.index == 0 else None)


def _common_checkpoint(
    workers: Workers, files: RunDirectory, config: RunConfig, checkpoint: Checkpoint | None
) -> Checkpoint | None:
    """The newest checkpoint that every worker has; a kill can fall between their writes."""
    # A function may be bound to its worker's own simulator, so its digest is left out.
    shared = re.sub(r'#[0-9a-f]{4}"', '"', json.dumps(config.as_json(), sort_keys=True))
    digest = zlib.crc32(shared.encode())
    if (workers.gather(digest) != digest).any():
        raise RunError("The workers were started with different options. Give all the same.")
    steps = workers.gather(checkpoint.step if checkpoint else _NO_CHECKPOINT)
    trained = steps.max() > 0
    while steps.min() != steps.max():
        checkpoint = files.newest(limit=int(steps.min()))
        steps = workers.gather(checkpoint.step if checkpoint else _NO_CHECKPOINT)
    if trained and checkpoint is None:
        raise RunError("The workers have no checkpoint of the same step to resume from.")
    return checkpoint


def _new_trainer(
    workers: Workers,
    files: RunDirectory,
    start: Start,
    checkpoint: Checkpoint | None,
    stack: contextlib.ExitStack,
    ray_address: str | None,
) -> Trainer:
    config, code, data, origin = start
    if checkpoint is None:
        if "agent" in config.own_parts:  # Without XLA, a bad value gets an error that names it.
            plain = dataclasses.replace(config, settings=config.settings | {"xla": False})
            trial_round(Run(plain, **code._asdict()), data)
        run = Run(config, **code._asdict())
        if origin is not None:
            take_weights(run, _origin_run(origin, start))
        checks.check_can_export(run)
    else:
        run, checkpoint = restored(checkpoint._replace(config=config), code, data, to_train=True)
    checks.check_can_train(run)
    run.agent.strategy = workers.strategy
    trainer = Trainer(run, files, workers, stack, data, ray_address)
    if checkpoint is None:
        trainer.replaces_run = bool(files.steps())
    else:
        trainer.load(checkpoint)
        files.set_aside_after(checkpoint.step)
    if not trainer.replaces_run:
        trainer.save()  # Also on resuming, so that a new budget outlives a kill.
    return trainer


def _origin_run(origin: Checkpoint, start: Start) -> Run:
    """The run to start from, in the new run's environment, which has the same spaces."""
    own = start.code.agent if "agent" in origin.config.own_parts else None
    taken = {x: getattr(start.config, x) for x in ("env", "env_options", "layout", "spaces")}
    origin = origin._replace(config=dataclasses.replace(origin.config, **taken))
    return restored(origin, start.code._replace(agent=own), start.data)[0]


def _finish(trainer: Trainer, ended_by: str, code: UserCode, directory: Path | None) -> Run:
    """Scores the last and best policies on new episodes. The chief exports them to `directory`."""
    run, config, checkpoint = trainer.run, trainer.run.config, trainer.checkpoint()
    seed = [config.seed, FINAL_EVALUATION, run.step]
    best, last = run, judge(run, seed)
    if checkpoint.state["best_step"] not in (None, run.step):
        best, _ = restored(checkpoint.at_best(), code)
    at_best = last if best is run else judge(best, seed)
    means = {config.sample: last.summary()["mean_return"], not config.sample: None}
    if run.policy.sampler is not None:
        other = judge(run, seed, sample=not config.sample)
        means[not config.sample] = other.summary()["mean_return"]

    run.result = {
        "version": RESULT_VERSION,
        "step": run.step,
        "seconds": round(trainer.seconds, 2),
        "ended_by": ended_by,
        "updated": bool(config.data_digest)
        or run.step - trainer.stride >= getattr(run.agent.settings, "warmup_steps", 0),
        **last.summary(),
        "greedy_return": means[False],
        "sampled_return": means[True],
        "best": {"step": best.step, **at_best.summary()},
        "reproducible": not config.actors,
        "backend": "native" if run.agent.native_ops else "graph",
        "native_ops": sorted(run.agent.native_ops),
        "config": config.as_json(),
    }
    if ended_by == "stop_at":
        message = "Stopped at step %d, with a return above %g. To go on, pass --stop-at never."
        _log.warning(message, run.step, config.stop_at)
    if not run.result["updated"]:
        _log.warning("No update was made: all the steps were within warmup_steps.")
    if directory is not None:
        run.policy.export(directory / POLICY)
        if best is run and (directory / POLICY).is_dir():
            copy_export(directory / POLICY, directory / BEST_POLICY)
        else:
            best.policy.export(directory / BEST_POLICY)
        with storage.atomic_file(directory / RESULT) as file:
            file.write(json.dumps(run.result, indent=2).encode() + b"\n")
    return run


def _on_device(device: str | None) -> contextlib.AbstractContextManager[object]:
    if device is None:
        return contextlib.nullcontext()
    names = [x.name.partition(":")[2].lower() for x in tf.config.get_visible_devices()]
    name = device if ":" in device else f"{device}:0"
    if name not in names:
        raise RunError(f"There is no device {device!r}. TensorFlow sees {', '.join(names)}.")
    return tf.device(name.upper())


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
