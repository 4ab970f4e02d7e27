packages: [ale_py.]

every: {
  atari_preprocessing: true, frame_stack: 4, clip_rewards: true, normalize_rewards: false,
  discount: 0.99, width: 512, depth: 1 }

# After `dqn_atari.py` of CleanRL (Huang et al., 2022), with a tenth of its replay capacity. There
# is an update for every 4 steps, and a copy to the target network for every 1,000.
dqn: { huber_delta: 1, <<: &q_learning {
  learning_rate: 1.0e-4, final_learning_rate_scale: 1, n_step: 1, target_period: 250,
  num_envs: 8, unroll: 4, updates: 8, batch_size: 32, replay_capacity: 100_000,
  warmup_steps: 80_000, priority_exponent: 0, final_epsilon: 0.01 } }
c51: {<<: *q_learning, v_min: -10, v_max: 10}
qrdqn: {<<: *q_learning, num_quantiles: 200}

# Table 1 of Hessel et al., 2018, with a tenth of its replay capacity.
rainbow: {
  <<: *q_learning, v_min: -10, v_max: 10, learning_rate: 6.25e-5, adam_epsilon: 1.5e-4, n_step: 3,
  priority_exponent: 0.5, target_period: 2000, warmup_steps: 20_000, final_epsilon: 0 }

# After table 5 of Schulman et al., 2017.
ppo: &ppo {
  learning_rate: 2.5e-4, gae_lambda: 0.95, clip_epsilon: 0.1, entropy_cost: 0.01,
  num_envs: 8, unroll: 128, epochs: 3, batch_size: 256 }
recurrent_ppo: *ppo
impala: {learning_rate: 6.0e-4, unroll: 20}
