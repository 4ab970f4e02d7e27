"""The training runs that are timed, with the same hyperparameters in each library's words."""

from typing import NamedTuple


class Workload(NamedTuple):
    """`steps` is the length of one timed round, and `target` the wanted ratio to the faster peer.

    `threads` is the count, of 1 and 2, with which both TensorFlow and PyTorch are faster. The peer
    on an environment of rlops's is rejax, on gymnax's form of it.
    """

    agent: str
    env: str
    steps: int
    target: float
    threads: int
    settings: dict[str, float | str]
    peer_arguments: dict[str, object]

    @property
    def in_graph(self) -> bool:
        """Whether the environment is a `TensorEnv`."""
        return self.env.startswith("rlops/")


def _ppo(
    env: str, steps: int, target: float, num_envs: int, unroll: int, batch_size: int, epochs: int
) -> Workload:
    shared = dict(learning_rate=3e-4, gae_lambda=0.95, batch_size=batch_size)
    ours = dict(num_envs=num_envs, unroll=unroll, epochs=epochs, discount=0.99, width=64)
    network = dict(hidden_activation="tanh", orthogonal_init=True, adam_epsilon=1e-5)
    theirs = dict(n_steps=unroll, n_epochs=epochs, gamma=0.99)
    return Workload("ppo", env, steps, target, 1, shared | ours | network, shared | theirs)


def _in_graph(agent: str, env: str, steps: int, target: float, **settings: float | str) -> Workload:
    """rejax has two layers of 64. It clips gradients by value, and rlops by their norm."""
    settings = dict(width=64, depth=2, discount=0.99, hidden_activation="relu") | settings
    theirs = {name: settings[ours] for ours, name in _IN_REJAX.items() if ours in settings}
    theirs["agent_kwargs"] = {"activation": settings["hidden_activation"]}
    stride = int(settings["num_envs"]) * int(settings["unroll"])
    if "epochs" in settings:
        theirs |= dict(
            num_steps=settings["unroll"], num_minibatches=stride // settings["batch_size"]
        )
    else:
        theirs |= dict(batch_size=settings["batch_size"], polyak=1 - settings.get("tau", 1))
        theirs["target_update_freq"] = stride * settings.get("target_period", 1)
    threads = 2 if int(settings["batch_size"]) > 1000 else 1
    return Workload(agent, f"rlops/{env}", steps, target, threads, settings, theirs)


_IN_REJAX = {
    **{name: name for name in ("learning_rate", "num_envs", "gae_lambda", "exploration_fraction")},
    **dict(discount="gamma", max_gradient_norm="max_grad_norm", entropy_cost="ent_coef"),
    **dict(epochs="num_epochs", updates="num_epochs", q_lambda="td_lambda"),
    **dict(replay_capacity="buffer_size", warmup_steps="fill_buffer"),
}
_PPO_IN_GRAPH = dict(
    unroll=128,
    epochs=4,
    learning_rate=1e-3,
    gae_lambda=0.95,
    entropy_cost=0.01,
    max_gradient_norm=0.5,
    hidden_activation="tanh",
)
_PQN_IN_GRAPH = dict(
    num_envs=32, unroll=32, epochs=4, batch_size=128, q_lambda=0.9, exploration_fraction=0.2
)
# rejax draws a batch with a pass over its whole buffer, so a small one is in its favour.
_REPLAY_IN_GRAPH = dict(
    unroll=1, updates=1, n_step=1, priority_exponent=0, replay_capacity=10_000, warmup_steps=1000
)
_ADAM = dict(learning_rate=1e-3, max_gradient_norm=10)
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
        1.3,
        2,
        _SAC
        | _ONE_UPDATE
        | dict(
            unroll=1, warmup_steps=256, width=256, hidden_activation="relu", max_gradient_norm=0
        ),
        _SAC | _PEERS_ONE_UPDATE | dict(train_freq=1, learning_starts=256),
    ),
    "PPO, CartPole in the graph, 8 environments": _in_graph(
        "ppo", "CartPole-v1", 2**19, 1.5, **_PPO_IN_GRAPH, num_envs=8, batch_size=256
    ),
    "PPO, CartPole in the graph, 64 environments": _in_graph(
        "ppo", "CartPole-v1", 2**19, 1.5, **_PPO_IN_GRAPH, num_envs=64, batch_size=2048
    ),
    "DQN, CartPole in the graph": _in_graph(
        "dqn",
        "CartPole-v1",
        48_000,
        1.5,
        **_REPLAY_IN_GRAPH,
        **_ADAM,
        num_envs=8,
        batch_size=128,
        target_period=100,
    ),
    "PQN, CartPole in the graph": _in_graph(
        "pqn", "CartPole-v1", 2**19, 1.5, **_PQN_IN_GRAPH, **_ADAM
    ),
    "SAC, Pendulum in the graph": _in_graph(
        "sac",
        "Pendulum-v1",
        2000,
        1.2,
        **_REPLAY_IN_GRAPH,
        **_ADAM,
        num_envs=1,
        batch_size=256,
        tau=0.005,
    ),
}
