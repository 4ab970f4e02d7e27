packages: [gymnasium.envs.mujoco.]

# After the SAC of RL Baselines3 Zoo (Raffin, 2020), which has the defaults of Stable-Baselines3.
td3: &continuous {
  normalize_observations: false, normalize_rewards: false, width: 256, hidden_activation: relu,
  learning_rate: 3.0e-4, final_learning_rate_scale: 1, max_gradient_norm: 0, tau: 0.005,
  num_envs: 1, unroll: 8, updates: 8, batch_size: 256, replay_capacity: 1_000_000,
  warmup_steps: 10_000 }
ddpg: *continuous
# With half the batch, standardised observations, longer returns, and larger steps that fall.
sac: {
  <<: *continuous, normalize_observations: true, learning_rate: 1.5e-3, final_learning_rate_scale: 0,
  discount: 0.995, n_step: 3, tau: 0.01, batch_size: 128, warmup_steps: 5000 }

# Bhatt et al., 2024, with critics an eighth as wide, half the batch, longer returns and a step
# size that falls.
crossq: {
  normalize_rewards: false, width: 256, critic_width: 256, learning_rate: 1.5e-3,
  discount: 0.995, n_step: 2, max_gradient_norm: 0, num_envs: 1, unroll: 8, updates: 8,
  batch_size: 128, replay_capacity: 1_000_000, warmup_steps: 5000 }

# CleanRL's `ppo_continuous_action.py`, with the sizes of the Zoo's PPO for Ant, a narrower
# Gaussian, and its 2,048 steps shared by 8 environments.
ppo: {
  scaling_rules: cleanrl, hidden_activation: tanh, orthogonal_init: true, adam_epsilon: 1.0e-5,
  learning_rate: 3.0e-4, discount: 0.99, gae_lambda: 0.95, initial_std: 0.6,
  num_envs: 8, unroll: 256, epochs: 10, batch_size: 64 }
