packages: [minatar.]

# The network of Young and Tian, 2019.
every: {width: 128, depth: 1, discount: 0.99, normalize_observations: false, normalize_rewards: false}

# As for Atari, with a shorter warm-up and larger steps.
dqn: &q_learning {
  learning_rate: 2.5e-4, final_learning_rate_scale: 1, n_step: 1, target_period: 250,
  unroll: 4, updates: 8, batch_size: 32, warmup_steps: 5000, priority_exponent: 0, final_epsilon: 0.1 }
qrdqn: *q_learning
c51: {<<: *q_learning, v_min: 0, v_max: 50}
# With half the updates, in steps that are larger and fall.
rainbow: {
  learning_rate: 1.0e-3, adam_epsilon: 1.5e-4, max_gradient_norm: 0, target_period: 250, n_step: 5,
  num_envs: 16, unroll: 4, updates: 8, batch_size: 32, warmup_steps: 5000, v_min: 0, v_max: 20 }

# As for Atari, with more environments and larger steps.
ppo: {num_envs: 32, unroll: 128, epochs: 4, batch_size: 256, gae_lambda: 0.95, entropy_cost: 0.01}

# After `pqn_minatar.yaml` of Gallici et al., 2024, with one epoch, longer returns and less
# exploring: a random action often loses the game.
pqn: {epochs: 1, q_lambda: 0.85, exploration_fraction: 0.05, final_epsilon: 0.01}
