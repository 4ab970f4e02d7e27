"""Makes a `Run` from a checkpoint."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping

import keras
import numpy as np
import sonnet as snt
import tensorflow as tf

from rlops._core.storage import PathLike
from rlops.agents.data import LoggedSteps
from rlops.agents.errors import RunError
from rlops.agents.loops.base import NormalizingLoop
from rlops.agents.networks.optimizer import Optimizer, Schedule
from rlops.agents.networks.variables import settle, walk
from rlops.agents.state import require_unchanged, unsaved_state
from rlops.agents.training import migrations, user_code
from rlops.agents.training.checkpoints import Checkpoint, RunDirectory
from rlops.agents.training.run import Run
from rlops.agents.training.user_code import AgentLike, EnvLike, NetworkLike, UserCode


class _MismatchError(RunError):
    """A checkpoint's variables are not those of the agent."""


def trial_round(run: Run, data: LoggedSteps | None = None) -> None:
    """Acts and learns once, to find state that would be lost and to make any lazy variables."""
    agent, settings, rng = run.agent, run.agent.settings, np.random.default_rng(0)
    before = unsaved_state(agent)
    with contextlib.ExitStack() as stack:
        _, loop = run._open_loop([run.config.seed], rng, stack, data)
        for name in "normalize_observations", "normalize_rewards", "clip_rewards":
            if getattr(settings, name) and not isinstance(loop, NormalizingLoop):
                raise RunError(f"{type(agent).__name__} has its own loop, which lacks {name}.")
        # Not at step 0, where data is learned at length.
        loop.advance(max(getattr(settings, "warmup_steps", 0), 1 if data else 0), 0.0)
    require_unchanged(agent, before)


def restored(
    checkpoint: Checkpoint,
    code: UserCode,
    data: LoggedSteps | None = None,
    *,
    to_train: bool = False,
) -> tuple[Run, Checkpoint]:
    """A run at `checkpoint`, and that checkpoint with today's names for its variables."""
    kind = code.agent_class(checkpoint.config).settings_class
    for config in migrations.acted_configs(checkpoint.config, kind, checkpoint.version):
        run = Run(config, **code._asdict())
        try:
            by_key = _load(run, checkpoint.arrays["agent"], checkpoint.version, data, to_train)
            break
        except _MismatchError as error:
            mismatch = error
    else:
        raise mismatch
    run.agent.native_ops.update(checkpoint.state["native_ops"])
    run.step, run.history = checkpoint.step, checkpoint.state["history"]
    episodes = checkpoint.arrays["episodes"]
    run.episodes = list(zip(episodes["step"].tolist(), episodes["return"].tolist(), strict=True))

    names = {id(variable): name for name, variable in run.agent.variables.items()}
    best = checkpoint.arrays.get("best", {})
    best = {names[id(by_key[key])]: x for key, x in best.items() if key in by_key}
    return run, checkpoint._replace(config=config, arrays={**checkpoint.arrays, "best": best})


def _load(
    run: Run,
    arrays: Mapping[str, np.ndarray],
    version: int,
    data: LoggedSteps | None,
    to_train: bool,
) -> dict[str, tf.Variable]:
    """Assigns the agent's variables, and gives them by their keys in `arrays`."""

    def assign() -> dict[str, tf.Variable]:
        variables = run.agent.variables
        if version < migrations.NAMED:
            variables = migrations.positional_variables(vars(run.agent), arrays)
        _require_fit(arrays, variables, variables)
        for key, variable in variables.items():
            variable.assign(tf.cast(arrays[key], variable.dtype))
        settle(vars(run.agent))
        return variables

    variables = assign()
    if not to_train:  # An optimiser of Keras or Sonnet has no variables until its first step.
        idle = _prefixes(run, keras.Optimizer, snt.Optimizer)
        arrays = {k: x for k, x in arrays.items() if k in variables or not k.startswith(idle)}
    if "agent" in run.config.own_parts and len(arrays) > len(variables):
        trial_round(run, data)
        variables = assign()
    _require_fit(arrays, variables, arrays)
    return variables


def _prefixes(run: Run, *kinds: type) -> tuple[str, ...]:
    """What the names of the variables in the agent's objects of these kinds begin with."""
    paths = (pair for name, x in vars(run.agent).items() for pair in walk(x, name, set()))
    return tuple(f"{path}." for path, x in paths if isinstance(x, kinds))


def take_weights(run: Run, source: Run) -> None:
    """Gives `run` the networks and statistics of `source`. Optimisers and schedules start anew."""

    def lasting(run: Run) -> dict[str, tf.Variable]:
        passing = _prefixes(run, Optimizer, Schedule, keras.Optimizer, snt.Optimizer)
        return {k: v for k, v in run.agent.variables.items() if not k.startswith(passing)}

    own, theirs = lasting(run), {name: v.numpy() for name, v in lasting(source).items()}
    _require_fit(theirs, own, [*own, *theirs])
    for name, variable in own.items():
        variable.assign(theirs[name])
    settle(vars(run.agent))


def _require_fit(
    arrays: Mapping[str, np.ndarray], variables: Mapping[str, tf.Variable], keys: Iterable[str]
) -> None:
    for key in sorted(keys):
        saved, own = (tuple(x[key].shape) if key in x else "absent" for x in (arrays, variables))
        if saved != own:
            raise _MismatchError(
                "The checkpoint's networks do not fit this agent and environment: "
                f"{key} is {saved} there and {own} here."
            )


def load_run(
    directory: PathLike,
    *,
    step: int | None = None,
    best: bool = False,
    agent: AgentLike | None = None,
    env: EnvLike | None = None,
    network: NetworkLike | None = None,
    eval_env: EnvLike | None = None,
) -> Run:
    """The run in `directory` at its newest good checkpoint, or at that of `step`.

    Args:
      directory: as given to `train`.
      step: which checkpoint to read.
      best: go back to the best evaluation up to that checkpoint.
      agent: the `Agent` subclass, if the run had its own. No other code is imported.
      env: the function that makes the environment, or the `module:id`, if the run had one.
      network: the function that makes a network, if the run had one.
      eval_env: an environment of the same spaces for `evaluate`, in place of the run's own. For a
        run that had only data, `env` serves too.

    Raises:
      RunError: there is no such checkpoint, code is missing, or the environment cannot be made.
      StorageError: the checkpoint of `step` is damaged, or a newer rlops wrote it.
    """
    checkpoint = RunDirectory(directory).chosen(step)
    config = checkpoint.config
    code = user_code.resolve(agent, env, network, eval_env, own=config.own_parts)
    if not config.env:
        code = code._replace(env=None, eval_env=code.eval_env or code.env)
    config = user_code.matched(code, config, ["agent", "env", "network"])
    if (holdout := code.names().get("eval_env", config.eval_env)) != config.eval_env:
        config = dataclasses.replace(config, eval_env=holdout, eval_env_options={})
    checkpoint = checkpoint._replace(config=config)
    return restored(checkpoint.at_best() if best else checkpoint, code)[0]
