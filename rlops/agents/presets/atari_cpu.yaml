packages: [ale_py.]

# The network of Mnih et al., 2013.
every: {
  atari_preprocessing: true, frame_stack: 4, clip_rewards: true, normalize_rewards: false,
  discount: 0.99, light_convolutions: true, width: 256, depth: 1 }

# For runs of under a million steps: longer returns, priorities, larger steps and less exploring.
dqn: {
  layer_norm: true, learning_rate: 3.0e-4, final_learning_rate_scale: 0.3, adam_epsilon: 1.0e-5,
  max_gradient_norm: 0, huber_delta: 1, n_step: 5, target_period: 125, priority_exponent: 0.5,
  num_envs: 8, unroll: 4, updates: 8, batch_size: 32, replay_capacity: 100_000,
  warmup_steps: 10_000, exploration_fraction: 0.05, final_epsilon: 0.01 }
