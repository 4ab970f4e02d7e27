"""An environment in TensorFlow ops, and PPO (Schulman et al., 2017) on it, as one XLA function.

A ball falls from a random column, and a paddle in the bottom row moves left or right to catch it.
"""

import keras
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import envs

SIZE = 9
ENVS, STEPS, ROLLOUTS, EPOCHS, MINIBATCHES = 32, 32, 40, 4, 4
GAMMA, LAMBDA = 0.99, 0.95


class Catch(envs.TensorEnv):
    """The state is three `[B]` integers: the ball's row and column, and the paddle's column."""

    observation_space = spaces.Box(0, 1, (3 * SIZE,))
    action_space = spaces.Discrete(3)

    def reset(self, batch_size: int, seed: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
        ball, paddle = tf.unstack(
            tf.random.stateless_uniform([2, batch_size], seed, 0, SIZE, "int32")
        )
        state = tf.zeros_like(ball), ball, paddle
        return state, self.observe(state)

    def step(
        self, state: tuple[tf.Tensor, ...], action: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tuple[tf.Tensor, ...], tf.Tensor, tf.Tensor, tf.Tensor]:
        row, ball, paddle = state
        row, paddle = row + 1, tf.clip_by_value(paddle + action - 1, 0, SIZE - 1)
        terminated = row == SIZE - 1
        reward = tf.cast(terminated & (paddle == ball), tf.float32)
        return (row, ball, paddle), self.observe((row, ball, paddle)), reward, terminated

    def observe(self, state: tuple[tf.Tensor, ...]) -> tf.Tensor:
        return tf.concat([tf.one_hot(x, SIZE) for x in state], axis=1)


def network(outputs: int) -> keras.Model:
    hidden = keras.layers.Dense(64, "relu")
    return keras.Sequential([keras.Input([3 * SIZE]), hidden, keras.layers.Dense(outputs)])


keras.utils.set_random_seed(0)
env, actor, critic = Catch(), network(3), network(1)
envs.check(env)
variables = actor.trainable_variables + critic.trainable_variables
optimizer = keras.optimizers.Adam(0.01)
optimizer.build(variables)


def policy(observation: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return rlops.categorical_sample(tf.nn.softmax(actor(observation)), seed=seed)


def flat(x: tf.Tensor) -> tf.Tensor:
    """`[T, B, ...]` to `[T·B, ...]`."""
    return tf.reshape(x, [STEPS * ENVS, *x.shape[2:]])


def values_of(observations: tf.Tensor) -> tf.Tensor:
    return tf.reshape(critic(flat(observations)), [STEPS, ENVS])


def update(*batch: tf.Tensor) -> None:
    observations, actions, old_log_probs, advantages, returns = batch
    with tf.GradientTape() as tape:
        logits = actor(observations)
        log_probs = rlops.log_probs_from_logits_and_actions(logits, actions)
        advantages = rlops.normalize_advantages(advantages)
        policy_loss, _ = rlops.ppo_policy_loss(log_probs, old_log_probs, advantages)
        value_loss = 0.5 * tf.square(critic(observations)[:, 0] - returns)
        loss = tf.reduce_mean(policy_loss + value_loss - 0.01 * rlops.categorical_entropy(logits))
    optimizer.apply(tape.gradient(loss, variables), variables)


def learn(steps: envs.Transition, seed: tf.Tensor) -> None:
    advantages, returns = rlops.generalized_advantage_estimation(
        rewards=steps.reward,
        pcontinues=tf.where(steps.terminated, 0.0, GAMMA),
        values=values_of(steps.observation),
        next_values=values_of(steps.next_observation),
        lambda_=LAMBDA,
        truncated=steps.truncated,
    )
    observations, actions = flat(steps.observation), flat(steps.action)
    log_probs = rlops.log_probs_from_logits_and_actions(actor(observations), actions)
    data = observations, actions, log_probs, flat(advantages), flat(returns)
    orders = tf.argsort(tf.random.stateless_uniform([EPOCHS, STEPS * ENVS], seed))
    for rows in tf.reshape(orders, [EPOCHS * MINIBATCHES, -1]):
        update(*[tf.gather(x, rows) for x in data])


@tf.function(jit_compile=True)
def train() -> tf.Tensor:
    """The whole run. Returns the share of the balls that each rollout caught."""
    carry, scores = envs.start(env, ENVS, seed=0), tf.TensorArray(tf.float32, ROLLOUTS)
    for i in tf.range(ROLLOUTS):
        carry, steps = envs.rollout(env, policy, carry, STEPS, seed=[1, i])
        learn(steps, seed=[2, i])
        scores = scores.write(i, rlops.masked_mean(steps.reward, steps.terminated))
    return scores.stack()


caught = train().numpy()
print(f"Caught {caught[0]:.0%} of the balls at first, and {caught[-1]:.0%} at last.")
assert caught[0] < 0.3 and caught[-1] > 0.9
