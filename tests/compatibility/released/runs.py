"""A tiny run of each agent and kind of network, how it acts, and how it goes on when resumed."""

import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

from rlops import agents

from . import FIXTURES, imported_release
from .answers import save_answers
from .environments import board_env, boxes_env, nested_env, vector_env
from .own_networks import keras_network, network, sonnet_network


def _by_id(agent, observations, actions, settings, env="Stored-v0", **choices):
    options = dict(observations=observations, actions=actions)
    return dict(agent=agent, env=env, env_options=options, settings=settings, **choices)


def _log(action):
    """Four episodes, in numbers that are the same to the last bit on any machine."""
    row, observation = np.arange(24), np.arange(72).reshape(24, 3) * 7 % 11 / 4 - 1
    return dict(episode=row // 6, observation=observation, action=action(row), reward=row % 5 / 4)


_SMALL = dict(width=4, num_envs=2, unroll=8)
_ROLLOUTS = _SMALL | dict(learning_rate=0.01, final_learning_rate_scale=1)
_EPOCHS = _ROLLOUTS | dict(epochs=2, batch_size=12)
_REPLAY = _ROLLOUTS | dict(warmup_steps=16, updates=3, batch_size=8)
_Q = _REPLAY | dict(target_period=4)
_FRAMES = _Q | dict(warmup_steps=32, width=8, learning_rate=1e-4)
_NORMALIZED = dict(normalize_observations=True, normalize_rewards=True)
_EARLY_REPLAY = _SMALL | _NORMALIZED | dict(warmup_steps=8, updates=3, batch_size=8)
_MASKS = dict(action_masks=True)
_PRIORITIES = dict(priority_exponent=0.6, n_step=3)
# Compiling is most of the time that a resumed run takes, so only some keep the default.
_NO_XLA = dict(xla=False)
# Imported on use, since the earlier commits lack what it builds on.
_OWN = f"{__package__}.own_agents"

# By the commit that wrote them, each run's arguments to `train`.
RUNS = {
    # Checkpoints of format 1.
    "97a9178": {
        "dqn": _by_id("dqn", "nested", "three", _Q),
        "c51": _by_id(
            "c51", "channels_first", "shifted", _FRAMES | dict(num_atoms=5, width=2, depth=1)
        ),
        "qrdqn": _by_id("qrdqn", "flags", "three", _Q | dict(num_quantiles=4)),
        "ppo": _by_id("ppo", "vector", "narrow", _EPOCHS),
        "impala": _by_id("impala", "vector", "offset", _ROLLOUTS | dict(actor_lag=3)),
        "ddpg": _by_id("ddpg", "vector", "lopsided", _REPLAY),
        "td3": _by_id("td3", "vector", "offset", _REPLAY),
        "sac": _by_id("sac", "flags", "matrix", _REPLAY),
        "c51_vector": _by_id("c51", "vector", "three", _Q | dict(num_atoms=5, v_min=-4, v_max=4)),
        "dqn_convolutions": _by_id("dqn", "channels_last", "three", _FRAMES),
        "ppo_discrete": _by_id("ppo", "vector", "shifted", _EPOCHS),
    },
    # Format 2, from a commit between two releases that has no setting `xla`.
    "ea15cf0": {
        "masks": dict(agent="dqn", env=nested_env, settings=_EARLY_REPLAY | _MASKS),
        "memory": dict(
            agent="recurrent_ppo",
            env=nested_env,
            settings=_SMALL | _NORMALIZED | _MASKS | dict(memory_size=2, epochs=2),
        ),
        "keras": dict(
            agent="td3",
            env=vector_env,
            network=network,
            settings=_EARLY_REPLAY | dict(frame_stack=2),
        ),
    },
    # Format 2, with `result.json` and the exported policy.
    "2fde209": {
        "dqn": dict(agent="dqn", env=nested_env, settings=_Q | _NORMALIZED | _MASKS | _PRIORITIES),
        "c51": _by_id(
            "c51", "nested", "shifted", _Q | _NO_XLA | dict(num_atoms=5, v_min=-4, v_max=4)
        ),
        "qrdqn": _by_id(
            "qrdqn",
            "vector",
            "three",
            _Q | _NO_XLA | dict(num_quantiles=4, frame_stack=2),
            preset="box2d",
        ),
        "pqn": dict(agent="pqn", env=board_env, settings=_EPOCHS | _NO_XLA | dict(width=3)),
        "ppo": _by_id("ppo", "vector", "lopsided", _EPOCHS, preset="mujoco", seed=3),
        "recurrent_ppo": _by_id(
            "recurrent_ppo",
            "flags",
            "three",
            _ROLLOUTS | _NO_XLA | _MASKS | dict(memory_size=2, epochs=2),
            env="StoredMasked-v0",
        ),
        "impala": _by_id(
            "impala", "vector", "dials", _ROLLOUTS | _NO_XLA | dict(actor_lag=3, clip_rewards=True)
        ),
        "ddpg": _by_id("ddpg", "vector", "offset", _REPLAY | _NO_XLA | dict(save_replay=False)),
        "td3": dict(agent="td3", env=vector_env, settings=_REPLAY | _NO_XLA | dict(frame_stack=3)),
        "sac": _by_id("sac", "vector", "matrix", _REPLAY | _NORMALIZED | _PRIORITIES),
        "own_off_policy": dict(
            agent=f"{_OWN}:MyAgent",
            env=boxes_env,
            network=keras_network,
            settings=_REPLAY | dict(normalize_observations=True, discount=0.9),
        ),
        "own_on_policy": _by_id(
            f"{_OWN}:OneStepActorCritic",
            "vector",
            "three",
            _ROLLOUTS | _NO_XLA | dict(value_cost=0.25),
            network=sonnet_network,
        ),
        "own_settings": _by_id(f"{_OWN}:TunedPPO", "vector", "shifted", _EPOCHS | _NO_XLA),
    },
    # Format 3, whose keys are the names of attributes, and `result.json` of version 2. No run has a
    # function, since its digest differs between versions of Python.
    "22b354b": {
        "dqn": dict(agent="dqn", env="rlops/CartPole-v1", settings=_Q | _NO_XLA),
        "rainbow": _by_id("rainbow", "board", "three", _Q | _NO_XLA | dict(num_atoms=5)),
        "recurrent_ppo": _by_id(
            "recurrent_ppo",
            "nested",
            "three",
            _ROLLOUTS | _NO_XLA | dict(memory_size=2, epochs=2),
            env="StoredMasked-v0",
        ),
        "crossq": _by_id("crossq", "vector", "offset", _REPLAY | _NO_XLA | dict(critic_width=4)),
        "iql": _by_id(
            "iql",
            "vector",
            "lopsided",
            _REPLAY | _NO_XLA | dict(offline_updates=3),
            data=_log(lambda row: row[:, None] % [3, 4] / 4),
        ),
        "bc": dict(
            agent="bc",
            data=_log(lambda row: row % 2 - 4),
            eval_env="Stored-v0",
            eval_env_options=dict(observations="vector", actions="shifted"),
            settings=_REPLAY | _NO_XLA | dict(updates=16),
        ),
        "own_off_policy": _by_id(f"{_OWN}:MyAgent", "vector", "three", _REPLAY | _NO_XLA),
    },
}
ROUND = 16


def directory_of(release):
    return FIXTURES / release / "runs"


def archive_of(release):
    return directory_of(release) / "runs.tar.xz"


def own_parts(choices):
    return {k: part for k, part in choices.items() if callable(part) or str(part).startswith(_OWN)}


def _unit(run):
    """Values are in the rewards' units since format 3, and the stored answers in the agent's."""
    return float(run.agent.normalization.reward_scale()) / run.reward_scale


def _acts(policy, run):
    """What a policy or its export says of four observations, under their masks if they have any."""
    env = run.make_env()
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(4)), strict=True)
    arguments = [tf.nest.map_structure(lambda *parts: np.stack(parts), *observations)]
    mask = {}
    if "action_mask" in infos[0]:
        mask["legal_actions_mask"] = np.float32([info["action_mask"] for info in infos])
    if hasattr(policy, "initial_state"):
        arguments.append(policy.act(*arguments, policy.initial_state(4), **mask).state)
    found = policy.act(*arguments, **mask)._asdict()
    if hasattr(policy, "distribution"):
        found |= policy.distribution(*arguments)._asdict()
    if policy is not run.policy:
        return found | {"env_action": tf.nest.flatten(policy.env_action(*arguments, **mask))[0]}
    return {k: x / _unit(run) if "value" in k else x for k, x in found.items()}


# Times do not repeat, and the releases logged none of the others.
UNRECORDED = "seconds", "steps_per_second", "train_length", "eval_length", "explained_variance"


def behaviour(run):
    """How the policy acts, its returns, and the run's record."""
    found = _acts(run.policy, run)
    if run.config.settings.get("normalize_rewards"):
        found["reward_scale"] = run.reward_scale * _unit(run)
    found["returns"] = run.evaluate(2, seed=0)
    found["episodes"] = np.array(run.episodes)
    for row in run.history:
        found |= {
            f"{row['step']} {k}": np.float64(v) for k, v in row.items() if k not in UNRECORDED
        }
    return found


def as_stored(directory, release, name):
    """By question, the answers of the last policy, and of the best and the export where kept."""
    parts = own_parts(RUNS[release][name])
    run = agents.load_run(directory, **parts)
    found = {"loaded": behaviour(run)}
    if release != "97a9178":
        best = agents.load_run(directory, best=True, **parts)
        found["best"] = _acts(best.policy, best) | {"step": best.step}
    if (directory / "policy").exists():
        found["export"] = _acts(agents.load_policy(directory / "policy"), run)
    return found


def resumed(directory, release, name):
    """The run as the checkpoint of one further round has it."""
    parts = own_parts(RUNS[release][name])
    data = {k: x for k, x in RUNS[release][name].items() if k == "data"}
    step = int(max((directory / "checkpoints").iterdir()).stem.removeprefix("step-"))
    # An export takes longer than the round. The class that has the method moves between commits.
    exporter = next(kind for kind in agents.QPolicy.__mro__ if "export" in vars(kind))
    with mock.patch.object(exporter, "export"):
        agents.train(directory, resume=True, steps=step + ROUND, **parts, **data)
    run = agents.load_run(directory, **parts)
    if "value" in run.history[-1]:
        run.history[-1]["value"] /= _unit(run)
    return behaviour(run)


def _train(directory, choices):
    agents.train(directory, steps=4 * ROUND, eval_every=ROUND, eval_episodes=2, **choices)
    for older in sorted((directory / "checkpoints").iterdir())[:-1]:
        older.unlink()
    shutil.rmtree(directory / "best_policy")
    shutil.rmtree(directory / "tensorboard")  # Its files are named after the host.


def main():
    release = imported_release()
    runs, answers = RUNS[release], {}
    if not archive_of(release).exists():
        with tempfile.TemporaryDirectory() as scratch:
            for name, choices in runs.items():
                _train(Path(scratch, name), choices)
            shutil.make_archive(str(directory_of(release) / "runs"), "xztar", scratch)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(archive_of(release), scratch)
        for name in runs:
            run = Path(scratch, name), release, name
            found = as_stored(*run) | {"resumed": resumed(*run)}
            answers |= {f"{name} {question}": answer for question, answer in found.items()}
    save_answers(directory_of(release), answers)


if __name__ == "__main__":
    main()
