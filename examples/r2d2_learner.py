"""An R2D2 learner (Kapturowski et al., 2019) in a T-maze that only memory can solve.

The first observation of an episode says which way to turn at the end of a corridor. The right turn
pays `PRIZE` and the wrong one nothing. A turn in the corridor wastes a step, and time is limited.
"""

import keras
import numpy as np
import tensorflow as tf

import rlops
from rlops.replay import ReplayBuffer, Sequences

LEFT, RIGHT, FORWARD = range(3)
CORRIDOR, TIME_LIMIT, PRIZE = 2, 6, 10.0
ENVS, STEPS, FEATURES, UNITS = 32, 300, CORRIDOR + 2, 16
BATCH, LENGTH, BURN_IN, N_STEP, GAMMA = 64, 5, 2, 2, 0.7
TRANSFORM = rlops.SIGNED_HYPERBOLIC_PAIR

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)


class Mazes:
    """`ENVS` mazes, stepped together."""

    def __init__(self) -> None:
        self.goal = rng.integers(2, size=ENVS)
        self.position, self.time = np.zeros(ENVS, int), np.zeros(ENVS, int)

    def observe(self) -> np.ndarray:
        cue = np.where(self.time == 0, 2 * self.goal - 1, 0)
        return np.column_stack([np.eye(CORRIDOR + 1)[self.position], cue]).astype(np.float32)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rewards, `terminated` and `truncated`."""
        terminated = (self.position == CORRIDOR) & (action != FORWARD)
        self.position = np.minimum(self.position + (action == FORWARD), CORRIDOR)
        self.time += 1
        return PRIZE * (terminated & (action == self.goal)), terminated, self.time == TIME_LIMIT

    def reset(self, which: np.ndarray) -> None:
        self.goal[which] = rng.integers(2, size=which.sum())
        self.position[which] = self.time[which] = 0


def recurrent_network() -> keras.Model:
    """One step: from an observation and a state, to transformed Q-values and the next state."""
    observation, state = keras.Input([FEATURES]), keras.Input([UNITS])
    inputs = keras.layers.Concatenate()([observation, state])
    next_state = keras.layers.Dense(UNITS, "tanh")(inputs)
    return keras.Model([observation, state], [keras.layers.Dense(3)(next_state), next_state])


online, target = recurrent_network(), recurrent_network()
rlops.update_target_variables(target.variables, online.variables)
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, STEPS))
optimizer.build(online.trainable_variables)
counter = tf.Variable(0, dtype=tf.int64, trainable=False)


@tf.function
def act(observation: tf.Tensor, state: tf.Tensor, epsilon: tf.Tensor) -> tuple[tf.Tensor, ...]:
    q, state = online([observation, state])
    return rlops.categorical_sample(rlops.epsilon_greedy_probs(q, epsilon)), q, state


def unroll(net: keras.Model, inputs: tf.Tensor, state: tf.Tensor, burn_in: tf.Tensor) -> tf.Tensor:
    """Q-values `[T + 1, B, A]`. The first `burn_in` `[B]` steps only refresh the state."""
    rows = []
    for t, observation in enumerate(tf.unstack(inputs)):
        q, state = net([observation, state])
        state = tf.where(t < burn_in[:, None], tf.stop_gradient(state), state)
        rows.append(q)
    return tf.stack(rows)


@tf.function
def learn(batch: Sequences) -> tf.Tensor:
    """Takes one gradient step, and returns the sequences' new priorities."""
    inputs = tf.concat([batch.observation[:1], batch.next_observation], 0)
    state = batch.extras["state"][0]

    # At an episode's start the stored state is exact. A burn-in there would also keep the
    # episode's first steps, and so the cue, from ever being trained.
    burn_in = tf.where(batch.extras["first"][0], 0, BURN_IN)
    steps = tf.range(LENGTH)[:, None]
    trained = batch.mask & (steps >= burn_in)
    # The last real step ends every n-step window, be it a time limit or the newest transition.
    last = steps == tf.reduce_sum(tf.cast(batch.mask, tf.int32), 0) - 1

    target_q = unroll(target, inputs, state, burn_in)
    with tf.GradientTape() as tape:
        q = unroll(online, inputs, state, burn_in)
        losses, extra = rlops.transformed_n_step_q_learning(
            q_tm1=q[:-1],
            a_tm1=batch.action,
            target_q_t=target_q[1:],
            a_t=tf.argmax(q[1:], -1),  # Double Q-learning: the online network chooses.
            r_t=batch.reward,
            pcont_t=batch.discount,
            n=N_STEP,
            tx_pair=TRANSFORM,
            truncated=last,
        )
        loss = rlops.weighted_mean(rlops.masked_mean(losses, trained, axis=0), batch.weights)
    optimizer.apply(tape.gradient(loss, online.trainable_variables), online.trainable_variables)
    rlops.periodic_target_update(target.variables, online.variables, 10, counter=counter)

    errors = tf.where(trained, tf.abs(extra.td_error), 0.0)
    return 0.9 * tf.reduce_max(errors, 0) + 0.1 * rlops.masked_mean(errors, trained, axis=0)


# Act and learn in turn. As in R2D2, each actor explores at a rate of its own.
buffer = ReplayBuffer(4096, num_envs=ENVS, priority_exponent=0.9, seed=0)
epsilons = np.geomspace(0.8, 0.05, ENVS, dtype=np.float32)
mazes, state = Mazes(), np.zeros([ENVS, UNITS], np.float32)
for step in range(STEPS):
    observation = mazes.observe()
    extras = {"state": state, "first": mazes.time == 0}  # The state from before this observation.
    action, _, state = map(np.array, act(observation, state, epsilons))
    reward, terminated, truncated = mazes.step(action)
    buffer.add_batch(
        observation, action, reward, mazes.observe(), terminated, truncated, extras=extras
    )
    mazes.reset(terminated | truncated)
    state[terminated | truncated] = 0.0

    if step >= 20:
        batch = buffer.sample_sequences(
            BATCH, LENGTH, discount=GAMMA, importance_exponent=0.6, pad=True
        )
        buffer.update_priorities(batch.keys, learn(batch))

# The greedy policy walks straight to the prize, where one without memory would win half the time.
mazes, state, values = Mazes(), np.zeros([ENVS, UNITS], np.float32), []
for _ in range(CORRIDOR + 1):
    action, q, state = map(np.array, act(mazes.observe(), state, np.zeros_like(epsilons)))
    reward, _, _ = mazes.step(action)
    values.append(float(tf.reduce_mean(TRANSFORM.apply_inv(q.max(-1)))))
best = PRIZE * GAMMA**CORRIDOR
print(f"Won {np.mean(reward == PRIZE):.0%}. The start is valued at {values[0]:.1f} of {best:.1f}.")
assert np.all(reward == PRIZE)
assert abs(values[0] - best) < 0.2 * best  # Uncorrected n-step returns include some exploration.
