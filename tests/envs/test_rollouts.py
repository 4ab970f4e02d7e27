"""Time limits, resets and final observations, and what the checker finds."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlops import envs


class Counter(envs.TensorEnv):
    """Adds the action to a count that starts at 0. It terminates at 5, and pays the count."""

    observation_space, action_space, max_steps = spaces.Box(0, 9, (1,)), spaces.Discrete(3), 4

    def reset(self, batch_size, seed):
        return {"count": tf.zeros([batch_size])}, tf.zeros([batch_size, 1])

    def step(self, state, action, seed):
        count = state["count"] + tf.cast(action, tf.float32)
        return {"count": count}, count[:, None], count, count >= 5


def one_and_two(observation, seed):
    return tf.constant([1, 2])


MODES = {"eager": lambda f: f, "graph": tf.function, "XLA": tf.function(jit_compile=True)}


@pytest.mark.parametrize("mode", MODES)
def test_episodes_end_and_start_again_across_two_rollouts(mode):
    play = MODES[mode](lambda carry: envs.rollout(Counter(), one_and_two, carry, 3, 0))
    carry, first = play(envs.start(Counter(), 2, 0))
    carry, second = play(carry)
    steps = envs.Transition(
        *(np.concatenate(x).T.squeeze().tolist() for x in zip(first, second, strict=True))
    )
    assert steps.observation == [[0, 1, 2, 3, 0, 1], [0, 2, 4, 0, 2, 4]]
    assert steps.next_observation == steps.reward == [[1, 2, 3, 4, 1, 2], [2, 4, 6, 2, 4, 6]]
    assert steps.terminated == [[0, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 1]]
    assert steps.truncated == [[0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0]]
    assert carry.time.numpy().tolist() == [2, 0]


def test_every_step_and_reset_has_a_seed_of_its_own_in_any_mode():
    class Noise(Counter):
        max_steps = 1

        def reset(self, batch_size, seed):
            return (), tf.cast(seed[None, :1] % 10**6, tf.float32)

        def step(self, state, action, seed):
            return (), tf.zeros([1, 1]), seed[:1] % 10**6, tf.constant([False])

    def draws(seed):
        carry = envs.start(Noise(), 1, 0)
        steps = envs.rollout(Noise(), lambda _, seed: seed[:1] % 10**6, carry, 5, seed)[1]
        return tf.stack(
            [steps.observation[:, 0, 0], steps.reward[:, 0], tf.cast(steps.action[:, 0], "float32")]
        )

    eager = draws(1)
    assert len(np.unique(eager)) == 15 and len(np.intersect1d(eager, draws(2))) == 1
    np.testing.assert_array_equal(tf.function(draws, jit_compile=True)(1), eager)


def test_a_gradient_passes_through_a_rollout():
    @tf.function(jit_compile=True)
    def slope(torque):
        with tf.GradientTape() as tape:
            tape.watch(torque)
            carry = envs.start(env := envs.Pendulum(g=0), 1, 0)
            speed = envs.rollout(env, lambda *_: torque, carry, 4, 0)[0].state[0, 1]
        return tape.gradient(speed, torque)

    np.testing.assert_allclose(slope(tf.constant([[0.5]])), [[4 * 0.05 * 3]], 1e-5)


def with_step(change):
    class Faulty(Counter):
        def step(self, state, action, seed):
            return change(*super().step(state, action, seed))

    return Faulty()


class SharesADraw(Counter):
    def reset(self, batch_size, seed):
        count = tf.fill([batch_size], tf.random.stateless_uniform([], seed))
        return {"count": count}, count[:, None]


class SharesNoise(Counter):
    def step(self, state, action, seed):
        state, observation, reward, terminated = super().step(state, action, seed)
        return state, observation, reward + tf.random.stateless_normal([], seed), terminated


STEPS_TAKEN = tf.Variable(0.0)
FAULTS = {
    r"reward must have shape \[13\]": with_step(lambda s, o, r, t: (s, o, r[:, None], t)),
    r"observation must have shape \[13, 1\]": with_step(lambda s, o, r, t: (s, r, r, t)),
    "terminated must be bool": with_step(lambda s, o, r, t: (s, o, r, r)),
    "set max_steps": with_step(lambda s, o, r, t: (s, o, r, t, t)),
    "structure that reset gives": with_step(lambda s, o, r, t: (r, o, r, t)),
    "is int32, but reset": with_step(lambda s, o, r, t: ({"count": tf.cast(r, "int32")}, o, r, t)),
    "must draw from its seed": with_step(lambda s, o, r, t: (s, o, tf.random.normal([13]), t)),
    "on its arguments alone": with_step(lambda s, o, r, t: (s, o, r + np.random.rand(), t)),
    "changes a variable": with_step(lambda s, o, r, t: (s, o, r + STEPS_TAKEN.assign_add(1), t)),
    "mixes the copies": with_step(lambda s, o, r, t: (s, o, r - tf.reduce_sum(o), t)),
    "not finite": with_step(lambda s, o, r, t: (s, o, 1 / r, t)),
    "outside of Box": with_step(lambda s, o, r, t: (s, o - 1, r, t)),
    "reset gives all copies the same draw": SharesADraw(),
    "step gives all copies the same draw": SharesNoise(),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_checker_names_a_fault(message):
    with pytest.raises(ValueError, match=message):
        envs.check(FAULTS[message])


def test_a_sound_environment_passes_and_a_policy_of_the_wrong_shape_does_not():
    envs.check(Counter())
    with pytest.raises(ValueError, match=r"action must have shape \[2\]"):
        envs.rollout(Counter(), lambda x, _: tf.cast(x, "int32"), envs.start(Counter(), 2, 0), 1, 0)
