"""Named sets of settings. `every` holds those of all agents, and the other keys add to them."""

from typing import TypeAlias

Values: TypeAlias = dict[str, float | str]
Preset: TypeAlias = dict[str, Values]

# After `dqn_atari.py` of CleanRL (Huang et al., 2022), with a tenth of its replay capacity.
_ATARI_Q: Values = {
    "learning_rate": 1e-4,
    "final_learning_rate_scale": 1,
    "replay_capacity": 100_000,
    "warmup_steps": 80_000,
    "batch_size": 32,
    "num_envs": 8,
    "unroll": 4,
    "updates": 8,  # One for every 4 steps.
    "target_period": 250,  # Updates, and so 1,000 steps.
    "final_epsilon": 0.01,
    "n_step": 1,
    "priority_exponent": 0,
}
# After table 5 of Schulman et al., 2017.
_ATARI_PPO: Values = {
    "learning_rate": 2.5e-4,
    "num_envs": 8,
    "unroll": 128,
    "epochs": 3,
    "batch_size": 256,
    "gae_lambda": 0.95,
    "clip_epsilon": 0.1,
    "entropy_cost": 0.01,
    "normalize_rewards": False,
}

_NORMALIZED: Values = {"normalize_observations": True, "normalize_rewards": True}
# The networks and normalisation of CleanRL's `ppo_continuous_action.py`.
_PPO_DETAILS: Values = _NORMALIZED | {
    "hidden_activation": "tanh",
    "orthogonal_init": True,
    "adam_epsilon": 1e-5,
    "discount": 0.99,
    "gae_lambda": 0.95,
}
# After the DQN of RL Baselines3 Zoo (Raffin, 2020) for MountainCar, with 3-step returns.
_CLASSIC_Q: Values = {
    "normalize_observations": True,
    "learning_rate": 2e-3,
    "width": 128,
    "replay_capacity": 10_000,
    "batch_size": 128,
    "num_envs": 1,
    "unroll": 16,
    "updates": 8,
    "target_period": 150,
    "exploration_fraction": 0.2,
    "n_step": 3,
    "priority_exponent": 0,
}
# After its DQN for LunarLander, with half the updates. Without the longer returns and the layer
# normalisation, some runs hover for ever and never find the reward for landing.
_BOX2D_Q: Values = {
    "learning_rate": 1e-3,
    "discount": 0.995,
    "width": 128,
    "layer_norm": True,
    "replay_capacity": 50_000,
    "batch_size": 128,
    "num_envs": 4,
    "unroll": 2,
    "updates": 4,
    "target_period": 125,
    "exploration_fraction": 0.12,
    "final_epsilon": 0.02,
    "n_step": 10,
    "priority_exponent": 0,
}
# After the Zoo's SAC for MuJoCo, which has the defaults of Stable-Baselines3.
_MUJOCO_OFF_POLICY: Values = {
    "learning_rate": 3e-4,
    "final_learning_rate_scale": 1,
    "max_gradient_norm": 0,
    "width": 256,
    "hidden_activation": "relu",
    "replay_capacity": 1_000_000,
    "warmup_steps": 10_000,
    "batch_size": 256,
    "num_envs": 1,
    "unroll": 8,
    "updates": 8,
    "tau": 0.005,
}
# After the Zoo's SAC for LunarLanderContinuous.
_BOX2D_OFF_POLICY: Values = _MUJOCO_OFF_POLICY | {
    "learning_rate": 7.3e-4,
    "final_learning_rate_scale": 0,
    "tau": 0.01,
}
# As for Atari, with a shorter warm-up and larger steps.
_MINATAR_Q: Values = _ATARI_Q | {
    "learning_rate": 2.5e-4,
    "warmup_steps": 5000,
    "final_epsilon": 0.1,
}

PRESETS: dict[str, Preset] = {
    "classic": {
        # The defaults of the other agents are made for these environments.
        **dict.fromkeys(["dqn", "c51", "qrdqn"], _CLASSIC_Q),
        # After the Zoo's PPO for Acrobot, with shorter rollouts and larger steps.
        "ppo": _PPO_DETAILS | {"num_envs": 16, "unroll": 64, "epochs": 4, "batch_size": 64},
    },
    "box2d": {
        **dict.fromkeys(["dqn", "qrdqn"], _BOX2D_Q),
        "c51": _BOX2D_Q | {"v_min": -150, "v_max": 150},
        "impala": _NORMALIZED,
        **dict.fromkeys(["ddpg", "td3", "sac"], _BOX2D_OFF_POLICY),
        # After the Zoo's PPO for LunarLander, with shorter rollouts and larger steps.
        "ppo": _PPO_DETAILS
        | {
            "learning_rate": 1e-3,
            "discount": 0.999,
            "gae_lambda": 0.98,
            "num_envs": 16,
            "unroll": 256,
            "epochs": 8,
            "batch_size": 256,
            "entropy_cost": 0.01,
            "final_entropy_scale": 0,
        },
    },
    "mujoco": {
        "impala": _NORMALIZED,
        **dict.fromkeys(["ddpg", "td3", "sac"], _MUJOCO_OFF_POLICY),
        # After the Zoo's PPO for Ant, with a narrower Gaussian, and its 2,048 steps shared by 8
        # environments.
        "ppo": _PPO_DETAILS
        | {
            "learning_rate": 3e-4,
            "num_envs": 8,
            "unroll": 256,
            "epochs": 10,
            "batch_size": 64,
            "initial_std": 0.6,
        },
    },
    "minatar": {
        # The network of Young and Tian, 2019.
        "every": {"small_images": True, "width": 128, "depth": 1, "discount": 0.99},
        **dict.fromkeys(["dqn", "qrdqn"], _MINATAR_Q),
        "c51": _MINATAR_Q | {"v_min": 0, "v_max": 50},
        # As for Atari, with more environments and larger steps.
        "ppo": _ATARI_PPO
        | {"learning_rate": 1e-3, "num_envs": 32, "epochs": 4, "clip_epsilon": 0.2},
        # After `pqn_minatar.yaml` of Gallici et al., 2024, with one epoch, longer returns and less
        # exploring: a random action often loses the game.
        "pqn": {
            "learning_rate": 1e-3,
            "num_envs": 32,
            "unroll": 32,
            "epochs": 1,
            "batch_size": 128,
            "q_lambda": 0.85,
            "exploration_fraction": 0.05,
            "final_epsilon": 0.01,
        },
    },
    "atari": {
        "every": {
            "atari_preprocessing": True,
            "frame_stack": 4,
            "clip_rewards": True,
            "discount": 0.99,
            "width": 512,
            "depth": 1,
        },
        "dqn": _ATARI_Q | {"huber_delta": 1},
        "c51": _ATARI_Q | {"v_min": -10, "v_max": 10},
        "qrdqn": _ATARI_Q | {"num_quantiles": 200},
        "ppo": _ATARI_PPO,
        "recurrent_ppo": _ATARI_PPO,
        "impala": {"learning_rate": 6e-4, "unroll": 20},
    },
}

# The packages whose environments each preset is for.
_PACKAGES = {
    "gymnasium.envs.classic_control.": "classic",
    "gymnasium.envs.box2d.": "box2d",
    "gymnasium.envs.mujoco.": "mujoco",
    "minatar.": "minatar",
    "ale_py.": "atari",
}


def preset_for(env_class: type) -> str | None:
    """The preset that is meant for environments of this class, if there is one."""
    module = env_class.__module__
    return next((name for start, name in _PACKAGES.items() if module.startswith(start)), None)
