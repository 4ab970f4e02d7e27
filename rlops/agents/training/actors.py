"""Starts or joins Ray, and runs a copy of the agent in each of its actors."""

import contextlib
import functools
import logging
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import cast

import gymnasium as gym
import numpy as np
import ray
import tensorflow as tf

from rlops._core.interop import ray_session
from rlops._core.interop.graphs import writes_variables
from rlops._core.interop.variables import is_random_state
from rlops.agents.agent import OffPolicyAgent
from rlops.agents.environments.serial import Description
from rlops.agents.errors import RunError
from rlops.agents.loops.actors import Actors, Report, Request
from rlops.agents.loops.base import NormalizingLoop
from rlops.agents.networks.variables import settle
from rlops.agents.training.run import Run

_log = logging.getLogger(__name__)


def open_actors(
    run: Run, address: str | None, rng: np.random.Generator, stack: contextlib.ExitStack
) -> Actors:
    """The run's actors. `stack` ends them, and any Ray that was started or joined for them."""
    config = run.config
    given = config, run._code, gym.registry.get(config.env)
    try:
        recipe = ray.cloudpickle.dumps(given)
    except Exception as error:  # The user's own objects are pickled here, and may raise anything.
        raise RunError(
            f"The run's code cannot be sent to its actors: {error}. Open files and connections "
            "inside the function that makes the environment."
        ) from error
    _connect(address, config.actors, stack)
    has_masks = bool(run.agent.settings.action_masks)
    description = Description(run.observation_space, run._actions, False, has_masks)  # type: ignore[arg-type]
    start: Callable = functools.partial(ray.remote(num_cpus=1)(Actor).remote, recipe)
    observation = description.zeros(run.agent.settings.num_envs)
    actors = Actors(start, config.actors, observation, config.actor_timeout, rng)
    return stack.enter_context(contextlib.closing(actors))


def _connect(address: str | None, actors: int, stack: contextlib.ExitStack) -> None:
    if ray.is_initialized():
        if address is not None:
            raise RunError("This process has joined a Ray already. Leave ray_address out.")
    elif address in (None, "local"):  # Ray would start its own for that word, unguarded.
        ray_session.start_local(num_cpus=actors, log_to_driver=False)
        stack.callback(ray.shutdown, wait_for_processes=True)
    else:
        stack.callback(ray.shutdown)
        if modules := _own_modules():
            _log.warning("Sending the cluster these, less hidden files: %s", ", ".join(modules))
        try:
            ray_session.init(
                address,
                runtime_env={"py_modules": modules, "excludes": [".*"]},
                log_to_driver=False,
            )
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise RunError(f"Cannot join the Ray at {address}. {error}") from error
    if (cpus := ray.cluster_resources().get("CPU", 0)) < actors:
        _log.warning("Ray has %d CPUs for %d actors. The others wait for more.", cpus, actors)


def _own_modules() -> list[str]:
    """The files and packages that were imported from outside Python's own folders."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    found = set()
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "__mp_main__", "rlops"):
            continue
        spec = getattr(module, "__spec__", None)
        if spec is None or spec.name != name:
            continue
        places = spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])
        for path in map(Path, places):
            if path.exists() and not any(map(path.is_relative_to, installed)):
                found.add(str(path))
    return sorted(path for path in found if Path(path).is_dir() or path.endswith(".py"))


class Actor:
    """Plays rounds in a process of its own. It is set up in its first, under that one's timeout."""

    def __init__(self, recipe: bytes, seed: int) -> None:
        self._recipe, self._seed, self._rng = recipe, seed, np.random.default_rng(seed)
        self._changed: set[str] = set()
        self._stack = contextlib.ExitStack()

    def ready(self) -> None:
        """Returns once Ray has found a place for it."""

    def play(self, request: Request, weights: Mapping[str, np.ndarray]) -> Report:
        """One round with these values of the variables."""
        if is_new := not hasattr(self, "_agent"):
            self._set_up()
        for name in weights.keys() - self._changed:
            self._variables[name].assign(weights[name].copy())
        if is_new:
            settle(vars(self._agent))
        if request.kind == "random":
            played = self._collector.play_randomly(self._rng, self._agent.random_actions)
        elif request.kind == "rollout":
            played = self._collector.play_rollout(self._rng)
        else:
            played = self._collector.play(self._rng, *request.constants)
        # Such as the state of an exploring noise, which is the actor's own from then on.
        self._changed |= {
            name
            for name in (weights if self._explore_writes else ())
            if not np.array_equal(self._variables[name], weights[name], equal_nan=True)
        }
        return Report(played, self._envs.take_finished(), self._changed)

    def close(self) -> None:
        """Closes its environments."""
        self._stack.close()

    def _set_up(self) -> None:
        tf.config.set_visible_devices([], "GPU")
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        config, code, spec = ray.cloudpickle.loads(self._recipe)  # It may start TensorFlow.
        if spec is not None:  # The learner's script may have registered it.
            gym.registry.setdefault(spec.id, spec)
        # It has the run's seed, since an agent may keep first draws that are in no variable.
        run = Run(config, **code._asdict())
        self._envs = run._gym_environments([self._seed], self._rng, self._stack)
        loop = cast(NormalizingLoop, run.agent.make_loop(self._envs, self._rng))
        self._explore_writes = writes_variables(loop.explore_graph(self._envs.observation))
        self._collector, self._variables = loop._collector, run.agent.variables
        self._reseed(list(filter(is_random_state, self._variables.values())))
        self._agent = cast(OffPolicyAgent, run.agent)

    def _reseed(self, states: Sequence[tf.Variable]) -> None:
        tf.random.set_seed(int(self._rng.integers(2**31)))
        for state in states:
            state.assign(tf.cast(self._rng.integers(2**31, size=state.shape), state.dtype))
