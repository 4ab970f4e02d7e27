"""The loops under XLA: what is compiled, what is left out, and that neither changes a result."""

import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import rlops
from rlops import agents
from rlops._core.interop import device, private
from rlops._core.native import xla as custom_calls
from rlops.agents._xla import compiling
from rlops.agents._xla.acting import ActingLoop
from rlops.agents.loops.seeds import draw_seed
from rlops.agents.loops.updates import run_updates, shuffled_rows
from tests.agents.fakes import SMALL, SMALL_REPLAY, Scripted, serial, short_run
from tests.backends import needs_native

X = np.float32([1, 2])
# In 2.16 XLA runs on a thread of its own, so each turn is a call.
CALLS_BACK = tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22)


def new_agent(kind=agents.DQN, **settings):
    observations, rng = spaces.Box(-1, 1, (6,)), np.random.default_rng(0)
    return kind(observations, spaces.Discrete(2), kind.settings_class(**settings), rng)


@pytest.fixture(scope="module")
def agent():
    return new_agent(width=2, depth=1)


@pytest.fixture
def calls(monkeypatch):
    """Whether XLA ran it, for each call into TensorFlow."""
    found, direct_call = [], compiling.direct_call

    def counted(trace, *, xla):
        call = direct_call(trace, xla=xla)
        return lambda arrays: (call(arrays), found.append(xla))[0]

    monkeypatch.setattr(compiling, "direct_call", counted)
    return found


def test_nests_go_in_and_out_and_each_shape_is_traced_once(agent, calls):
    traces = []

    def body(parts, scale):
        traces.append(private.inside_xla())
        return {"sum": parts["b"] + parts["a"], "none": None, "pair": (scale, scale * 2)}

    call = agent.compiled(body)
    for x in X, X + 1, X[:1]:
        found = call({"b": x, "a": 10 * x}, np.int32(3))
        np.testing.assert_equal(found, {"sum": 11 * x, "none": None, "pair": (3, 6)})
    assert (traces, calls) == ([True] * 2, [True] * 3)


def test_other_keys_types_and_gaps_are_traced_anew(agent):
    call = agent.compiled(lambda x: x.get("a", 0) * 2 if x.get("b") is None else -x["b"], xla=False)
    found = [call(x) for x in ({"a": 1}, {"b": 1}, {"a": 0.5}, {"b": None, "a": np.float64(3)})]
    assert found == [2, -1, 1, 6]
    assert [x.dtype for x in found] == [np.int32, np.int32, np.float32, np.float64]


def test_a_variable_keeps_the_value_that_an_argument_had():
    agent = new_agent(width=2, depth=1)
    agent.last = tf.Variable(X)
    call, memory = agent.compiled(agent.last.assign, xla=False), np.zeros(18, np.float32)
    for start in range(16):  # TensorFlow shares only what is aligned to 64 bytes.
        call(memory[start : start + 2])
        memory += 1
        assert agent.last.numpy().tolist() == [start] * 2


@pytest.mark.parametrize(
    "body, reason",
    [
        (lambda x: tf.numpy_function(np.negative, [x], tf.float32), "cannot compile it"),
        (lambda x: -x + 0 * tf.random.normal([2]), "random ops' seeds"),
        (lambda x: -tf.gather(x, tf.cast(x, tf.int32) - 1), "check of the indices"),
        (lambda x: -tf.debugging.check_numerics(x, "mine"), "assertions"),
    ],
)
def test_what_xla_cannot_run_as_written_runs_once_as_a_graph(body, reason, calls, caplog):
    agent = new_agent(width=2, depth=1)
    agent.count = tf.Variable(0.0)
    call = agent.compiled(lambda x: body(x) * agent.count.assign_add(1))
    with pytest.warns(UserWarning) if "seeds" in reason else np.errstate():
        np.testing.assert_array_equal([call(X), call(X)], [-X, -2 * X])
    assert calls == [False] * 2
    assert [reason in message for message in caplog.messages if "XLA" in message] == [True]
    if "indices" in reason:
        with pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
            call(X + 1)
    if reason == "assertions":
        with pytest.raises(tf.errors.InvalidArgumentError, match="mine"):
            call(X * np.nan)


def test_convolutions_strict_mode_and_the_setting_keep_xla_out(agent, calls, caplog):
    image = np.ones((1, 2, 2, 1), np.float32)
    assert agent.compiled(lambda x: tf.nn.conv2d(x, image.reshape(2, 2, 1, 1), 1, "VALID"))(image)
    new_agent(width=2, depth=1, xla="FALSE").compiled(tf.negative)(X)
    with rlops.strict(), pytest.raises(tf.errors.InvalidArgumentError, match="pcont_t"):
        agent.compiled(lambda x: rlops.td_learning(x, x, x, x).loss)(X)
    assert calls == [False] * 2 and "XLA" not in caplog.text


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_a_run_can_be_stepped_through_eagerly(tmp_path):
    seen = []

    class Watched(agents.PPO):
        def loss(self, batch):
            seen.append(batch.advantage.numpy())
            return super().loss(batch)

    tf.config.run_functions_eagerly(True)
    try:
        settings = {"xla": True, "target_kl": 1e-12, "epochs": 9}
        run = short_run(tmp_path, Watched, "CartPole-v1", settings, steps=16)
    finally:
        tf.config.run_functions_eagerly(False)
    assert 0 < run.agent.optimizer.step < 18 and np.isfinite([*seen]).all()


class Counter:
    """Turns that double a number and add 1 to it, the one in TensorFlow and the other outside."""

    def __init__(self, agent, on_turn=lambda: None):
        self.x, self.seen, self.on_turn = np.zeros((2, 3), np.uint8), [], on_turn
        self.turns = ActingLoop(
            self.body, lambda: ({"x": self.x},), self.respond, lambda: True, agent._inspect, bool
        )

    def body(self, given):
        return 2 * tf.cast(tf.transpose(given["x"]), tf.int64), given["x"][0, 0] > 2

    def respond(self, doubled, is_large):
        self.on_turn()
        self.seen.append((doubled, bool(is_large)))
        self.x = (doubled.T + np.arange(1, 7).reshape(2, 3)).astype(np.uint8)


@pytest.mark.parametrize("backend", [pytest.param("auto", marks=needs_native), "graph"])
def test_turns_give_what_a_python_loop_does(agent, calls, backend):
    counter = Counter(agent)
    with rlops.backend(backend):
        for count in 1, 3, 0, 2:
            counter.turns.play(count)
    steps = np.arange(1, 7).reshape(2, 3).T
    expected = [(2 * (2**t - 1) * steps % 512, t >= 2) for t in range(6)]
    np.testing.assert_equal(counter.seen, expected)
    assert all(calls)
    if CALLS_BACK:
        assert len(calls) == (3 if backend == "auto" else 6)


@needs_native
def test_turns_by_the_older_route(agent, calls, monkeypatch):
    monkeypatch.setattr(custom_calls, "route", lambda: custom_calls.PLAIN)
    counter = Counter(agent)
    with rlops.backend("auto"):
        counter.turns.play(4)
    assert [int(doubled[0, 0]) for doubled, _ in counter.seen] == [0, 2, 6, 14]
    assert len(calls) == 2 or not CALLS_BACK


@needs_native
def test_code_between_turns_computes_and_fails_as_anywhere_else(agent, calls):
    found, tiny = [], np.float32(1e-30)

    def on_turn():
        found.append((tiny * np.float32(1e-10) > 0, float(tf.add(1.0, len(found)))))
        if len(found) == 3:
            raise KeyboardInterrupt

    counter = Counter(agent, on_turn)
    with rlops.backend("auto"), pytest.raises(KeyboardInterrupt):
        counter.turns.play(9)
    assert found == [(True, 1), (True, 2), (True, 3)]
    assert len(calls) == 2 or not CALLS_BACK
    counter.turns.play(2)
    assert len(counter.seen) == 4


@needs_native
def test_turns_go_on_where_xla_calls_from_another_thread(agent, calls):
    counter = Counter(agent)
    with rlops.backend("auto"):
        counter.turns.play(1)
    counter.turns._exchange._swap = lambda _: None  # No thread is told to answer.
    counter.turns.play(3)
    assert [int(doubled[0, 0]) for doubled, _ in counter.seen] == [0, 2, 6, 14]
    assert len(calls) == 4


@pytest.mark.deep
@needs_native
@pytest.mark.parametrize("use, turns", [("none", 3), ("reads", 1), ("writes", 1), ("draws", 1)])
def test_xla_does_not_lock_a_variable_that_the_environment_may_want(use, turns, calls):
    class Mine(agents.OnPolicyAgent):
        def explore(self, observation, seed):
            uses[use]()
            return super().explore(observation, seed)

    agent, rng = new_agent(Mine, width=2, depth=1), np.random.default_rng(0)
    agent.knob, agent.module = tf.Variable(1.0), tf.Module()
    agent.module.count, agent.module.noise = tf.Variable(0), tf.random.Generator.from_seed(0)
    uses = {
        "none": agent.module.count.read_value,
        "reads": agent.knob.read_value,
        "writes": lambda: agent.module.count.assign_add(1),
        "draws": lambda: agent.module.noise.normal([]),
    }
    loop = agent.make_loop(serial(Scripted, 1, rng), rng)
    loop._collector._acting._respond = lambda *_: None
    with rlops.backend("auto"):
        loop._collector._rng, loop._collector._constants = rng, []
        loop._collector._acting.play(4)
    # A loop takes one call for its first step, one to copy its variables, and one for the rest.
    assert len(calls) == (3 if turns == 3 else 4) or not CALLS_BACK


def test_seeds_are_those_of_a_released_run():
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    for shape in (), (1,), (3,), ():
        assert ours.integers(2**31) == theirs.integers(2**31)  # As at the end of an episode.
        expected = theirs.integers(2**31, size=(*shape, 2), dtype=np.int32)
        np.testing.assert_array_equal(draw_seed(ours, *shape), expected, strict=True)


def test_every_row_comes_once_in_each_epoch():
    rows = shuffled_rows(5, 2, 3, np.random.default_rng(0))
    assert rows.shape == (9, 2) and len(np.unique(rows.reshape(3, 6), axis=0)) == 3
    assert np.sort(rows.reshape(3, 6)).tolist() == [[-1, 0, 1, 2, 3, 4]] * 3
    assert shuffled_rows(3, 64, 2, np.random.default_rng(0)).shape == (2, 3)


@pytest.mark.parametrize("xla", [False, True])
def test_updates_stop_after_the_first_that_says_so(agent, xla):
    def learn(rows, limit):
        return run_updates(lambda row: {"x": row[0]}, rows, until=lambda found: found["x"] > limit)

    call, rows = agent.compiled(learn, xla=xla), np.int32([[1], [5], [3], [11]])
    assert [call(rows, np.int32(limit))["x"] for limit in (0, 4, 99)] == [1, 3, 5]


@pytest.mark.deep
def test_ppo_learns_the_same_with_and_without_xla_and_stops_at_its_kl():
    rng, shape = np.random.default_rng(0), (8, 2)
    observations = rng.normal(size=(2, *shape, 6)).astype(np.float32)
    steps = agents.Transition(
        observations[0],
        rng.integers(2, size=shape),
        rng.normal(size=shape).astype(np.float32),
        observations[1],
        *rng.random((2, *shape)) < 0.2,
    )
    rollout = agents.Rollout(steps, np.full(shape, np.log(0.5), np.float32))
    schedules = dict(entropy_cost=0.4, final_entropy_scale=0, final_clip_scale=0.5)
    common = SMALL | schedules | dict(epochs=20, batch_size=12, learning_rate=0.01, target_kl=0.01)
    results = []
    for xla in False, True:
        agent = new_agent(agents.PPO, **common | {"xla": xla})
        metrics = agent.learn(rollout, 0.5, np.random.default_rng(1))
        results.append([*metrics.values(), *(x.numpy() for x in agent.variables.values())])
        assert 1 < agent.optimizer.step < 40
        np.testing.assert_allclose(
            [agent._clip_schedule.value, agent._entropy_schedule.value], [0.15, 0.2]
        )
    for plain, compiled in zip(*results, strict=True):
        np.testing.assert_allclose(plain, compiled, atol=1e-4)


def test_a_nan_value_under_xla_never_reaches_the_environment():
    agent, env = new_agent(**SMALL_REPLAY | {"xla": True}), Scripted()
    for variable in agent.network.variables:
        variable.assign(variable * np.nan)
    rng = np.random.default_rng(0)
    loop = agent.make_loop(serial(lambda: env, 1, rng), rng)
    with pytest.raises(agents.RunError, match=r"chose the actions \[-1\].* NaN"):
        loop.advance(99, 0.0)
    assert env.received == []


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_a_users_bad_index_is_named_before_xla_could_hide_it(tmp_path):
    class OffByTwo(agents.DQN):
        def loss(self, batch, next_q_values):
            values = tf.gather(self.network(batch.observation), batch.action + 2, batch_dims=1)
            return values, values

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not in \[|out of range"):
        short_run(tmp_path, OffByTwo, "CartPole-v1", {"xla": True})


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_an_environment_may_assign_a_variable_of_the_acting_network(tmp_path):
    biases = []

    class Meddles(Scripted):
        def step(self, action):
            for bias in biases:
                bias.assign([0, 99])
            return super().step(action)[0], float(action), False, True, {}

    def meddle(run, row):
        biases[:] = [run.agent.actor.network.output.b]

    settings = {"xla": True, "learning_rate": 0}
    run = short_run(tmp_path, "impala", Meddles, settings | {"actor_lag": 1}, callbacks=meddle)
    assert run.history[0]["train_return"] < 1 == run.history[-1]["train_return"]
    biases[:] = [run.agent.stale_actor.network.output.b]
    rng = np.random.default_rng(0)
    assert run.agent.make_loop(serial(Meddles, 2, rng), rng).advance(0, 0.0)


@pytest.mark.deep
@pytest.mark.usefixtures("no_export")
def test_an_embedding_names_a_rare_index_beyond_its_table(tmp_path):
    class Counts(Scripted):
        def step(self, action):
            return 5 * (len(self.received) == 12), *super().step(action)[1:]

    def network(space):
        return keras.Sequential([keras.Input((), dtype="int64"), keras.layers.Embedding(5, 4)])

    env = functools.partial(Counts, spaces.Discrete(6), first=0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"= 5 is not in \[0, 5\)"):
        short_run(tmp_path, "ppo", env, {"xla": True}, network=network, eval_episodes=0)


def test_with_a_gpu_in_sight_the_choice_follows_the_device_in_use(agent, calls, monkeypatch):
    monkeypatch.setattr(device, "_accelerators", lambda: frozenset({"GPU"}))
    image = np.ones((1, 2, 2, 1), np.float32)
    for scope in tf.device("CPU"), contextlib.nullcontext():
        with scope:
            agent.compiled(lambda x: tf.nn.conv2d(x, image.reshape(2, 2, 1, 1), 1, "VALID"))(image)
    assert calls == [False, True]
