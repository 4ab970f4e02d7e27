"""The training runs that are timed, with the same hyperparameters in each library's words."""

from typing import NamedTuple


class Workload(NamedTuple):
    """`steps` is the length of one timed round, and `target` the wanted ratio to the faster peer.

    `threads` is the count, of 1 and 2, with which both TensorFlow and PyTorch are faster.
    """

    agent: str
    env: str
    steps: int
    target: float
    threads: int
    settings: dict[str, float | str]
    peer_arguments: dict[str, float]


def _ppo(
    env: str, steps: int, target: float, num_envs: int, unroll: int, batch_size: int, epochs: int
) -> Workload:
    shared = dict(learning_rate=3e-4, gae_lambda=0.95, batch_size=batch_size)
    ours = dict(num_envs=num_envs, unroll=unroll, epochs=epochs, discount=0.99, width=64)
    network = dict(hidden_activation="tanh", orthogonal_init=True, adam_epsilon=1e-5)
    theirs = dict(n_steps=unroll, n_epochs=epochs, gamma=0.99)
    return Workload("ppo", env, steps, target, 1, shared | ours | network, shared | theirs)


_DQN = dict(learning_rate=1e-3, batch_size=32)
_SAC = dict(learning_rate=3e-4, batch_size=256, tau=0.005)
_ONE_UPDATE = dict(num_envs=1, updates=1, n_step=1, priority_exponent=0, replay_capacity=100_000)
_PEERS_ONE_UPDATE = dict(gradient_steps=1, buffer_size=100_000)

WORKLOADS = {
    "PPO, CartPole": _ppo("CartPole-v1", 32_768, 3, 8, 128, 256, 4),
    "PPO, Hopper": _ppo("Hopper-v5", 4096, 2, 1, 2048, 64, 10),
    "DQN, CartPole": Workload(
        "dqn",
        "CartPole-v1",
        6000,
        2,
        1,
        _DQN | _ONE_UPDATE | dict(unroll=4, warmup_steps=1000, target_period=250, width=64),
        _DQN
        | _PEERS_ONE_UPDATE
        | dict(train_freq=4, learning_starts=1000, target_update_interval=1000),
    ),
    "SAC, Hopper": Workload(
        "sac",
        "Hopper-v5",
        400,
        1.2,
        2,
        _SAC
        | _ONE_UPDATE
        | dict(
            unroll=1, warmup_steps=256, width=256, hidden_activation="relu", max_gradient_norm=0
        ),
        _SAC | _PEERS_ONE_UPDATE | dict(train_freq=1, learning_starts=256),
    ),
}
