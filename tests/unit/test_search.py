"""Tree search against a plain Python search, and what a search must never do."""

import collections
import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rlops
from tests.backends import BACKENDS, needs_native
from tests.reference import search as oracles
from tests.search_models import POLICIES, recurrent_fn_of, root_of

B, A = 6, 5
GAME = oracles.Table.random(211, A, discounts=(-1, -1, 0.9, 0.9, 0.9, 0), illegal=0.35)
RNG = np.random.default_rng(1)
LOGITS, VALUE = RNG.normal(size=(B, A)), RNG.normal(size=B)
LEGAL = (RNG.random((B, A)) < 0.6) | np.eye(B, A, dtype=bool) | np.eye(B, A, -1, bool)
QUIET = POLICIES["muzero"][1]
each_policy = pytest.mark.parametrize("name", POLICIES)
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def traced(function, xla=False, specs=None):
    return tf.function(function, specs, autograph=False, jit_compile=xla)


def assert_found(found, expected):
    for field, x, y in zip(found._fields, found, expected, strict=False):
        assert_allclose(x, y, 1e-9, 1e-12, err_msg=field)


@pytest.mark.deep
@each_policy
@each_backend
@pytest.mark.parametrize(("max_depth", "xla"), [(None, False), (3, True)])
def test_two_players_with_masks_and_a_batch_of_unknown_size(name, backend, max_depth, xla):
    policy, quiet, row = POLICIES[name]

    def search(logits, value, legal):
        options = dict(legal_actions_mask=legal, max_depth=max_depth, **quiet)
        return policy(root_of(logits, value), recurrent_fn_of(GAME), 40, **options)

    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in (LOGITS, VALUE, LEGAL)]
    with rlops.backend(backend):
        found = traced(search, xla, specs)(LOGITS, VALUE, LEGAL)
    nodes = oracles.roots(LOGITS, VALUE, LEGAL)
    assert_found(found, oracles.search(row, nodes, GAME, 40, max_depth=max_depth))


@pytest.mark.parametrize(("considered", "count"), [(1, 5), (2, 7), (3, 20), (16, 3)])
def test_sequential_halving(considered, count):
    options = dict(max_num_considered_actions=considered)
    root, model = root_of(LOGITS, VALUE), recurrent_fn_of(GAME)
    found = rlops.gumbel_muzero_policy(root, model, count, gumbel_scale=0, **options)
    nodes = oracles.roots(LOGITS, VALUE)
    assert_found(found, oracles.search(oracles.gumbel_row, nodes, GAME, count, **options))


@pytest.mark.deep
@needs_native
@each_policy
def test_a_seed_gives_the_same_search_on_both_backends_and_under_xla(name):
    def search(seed):
        root = root_of(LOGITS, VALUE)
        return POLICIES[name][0](
            root, recurrent_fn_of(GAME), 12, legal_actions_mask=LEGAL, seed=seed
        )

    found = search(3)
    for backend, xla in ("graph", False), ("auto", True):
        with rlops.backend(backend):
            again = traced(search, xla)(tf.constant(3))
        for x, y in zip(*map(tf.nest.flatten, (found, again)), strict=True):
            assert_allclose(x, y, 1e-5, 1e-7)
    assert not np.array_equal(found.tree.embeddings, search(4).tree.embeddings)


@each_policy
def test_no_illegal_action_and_none_after_the_end_reaches_the_model(name):
    """Illegal actions pay best, and the noise is as strong as can be."""
    is_legal = GAME.logits > -np.inf
    model, asked = recurrent_fn_of(dataclasses.replace(GAME, reward=100.0 * ~is_legal)), []

    def recurrent_fn(action, embedding):
        state, depth = embedding["state"], embedding["deep"][0]
        asked.append((state.numpy(), action.numpy(), depth.numpy()[:, 0, 0]))
        step, state = model(action, state)
        return step, {"state": state, "deep": [depth + 1]}

    root = rlops.RootFnOutput(
        LOGITS, VALUE, {"state": np.arange(B, dtype=np.int32), "deep": (np.zeros([B, 1, 2]),)}
    )
    noise = dict(dirichlet_fraction=1) if name == "muzero" else dict(gumbel_scale=100)
    found = POLICIES[name][0](root, recurrent_fn, 60, legal_actions_mask=LEGAL, seed=0, **noise)
    state, action, depth = np.concatenate(asked, 1).astype(int)
    assert depth.max() > 2
    assert np.where(depth > 0, is_legal[state, action], LEGAL[state % B, action]).all()
    assert GAME.discount[state[depth > 0]].all()
    assert (
        LEGAL[np.arange(B), found.action].all() and not found.action_weights.numpy()[~LEGAL].any()
    )


@pytest.mark.parametrize("name", POLICIES)
def test_actions_are_drawn_as_documented(name):
    """With equal Q-values Gumbel's action follows the prior, and MuZero's the squared visits."""

    def flat(action, state):
        zeros = tf.zeros([4000])
        return rlops.RecurrentFnOutput(zeros, zeros, tf.zeros([4000, 3]), zeros), state

    prior = np.array([0.6, 0.3, 0.1])
    root = rlops.RootFnOutput(np.log(np.tile(prior, (4000, 1))), np.zeros(4000), ())
    options = dict(temperature=0.5, dirichlet_fraction=0) if name == "muzero" else {}
    found = POLICIES[name][0](root, flat, 10, seed=0, **options)
    squares = found.visit_counts[0].numpy() ** 2
    expected = squares / squares.sum() if name == "muzero" else prior
    assert_allclose(np.bincount(found.action, minlength=3) / 4000, expected, atol=0.025)


def spoilt(**changes):
    """Row 1 reaches state 32 in one step, and row 0 in two."""
    table = oracles.Table(np.zeros((99, 1)), np.ones(99), np.zeros((99, 1)), np.zeros(99))
    for field, value in changes.items():
        getattr(table, field)[1 if field == "reward" else 32] = value
    return table


@pytest.mark.deep
@each_policy
@pytest.mark.parametrize(
    ("table", "root", "message"),
    [
        (spoilt(reward=np.nan), {}, "recurrent_fn.reward must be finite"),
        (spoilt(discount=99), {}, r"recurrent_fn.discount must be in \[−1, 1\]"),
        (spoilt(value=np.inf), {}, "recurrent_fn.value must be finite"),
        (spoilt(logits=np.nan), {}, "recurrent_fn.prior_logits must be finite or −inf"),
        (spoilt(logits=-np.inf), {}, "recurrent_fn.prior_logits must allow an action unless"),
        (spoilt(), dict(logit=-np.inf), "root.prior_logits must allow at least one action"),
        (spoilt(), dict(legal=False), "legal_actions_mask must allow at least one action"),
    ],
)
def test_a_bad_value_is_an_error_or_under_xla_spoils_its_row(name, table, root, message):
    def search(logits, legal):
        start = root_of(logits, tf.zeros([2]))
        return POLICIES[name][0](start, recurrent_fn_of(table), 1, legal_actions_mask=legal, seed=0)

    given = (
        tf.constant([[0.0], [root.get("logit", 0)]]),
        tf.constant([[True], [root.get("legal", True)]]),
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"muzero_policy: {message}"):
        search(*given)
    if (name == "muzero") == bool(root) or "reward" in message:
        found = traced(search, xla=True)(*given)
        assert found.action[0] == 0 and found.action[1] < 0 and found.visit_counts[1, 0] < 0
        for x in found.value, found.action_weights, found.q_values:
            assert_array_equal(np.isnan(x).ravel(), [False, True])


def test_what_follows_the_end_of_a_game_may_be_anything():
    table = spoilt(discount=0, value=np.nan, logits=np.nan, reward=3)
    with rlops.strict():
        found = rlops.muzero_policy(root_of(np.zeros([2, 1]), [0, 0]), recurrent_fn_of(table), 3)
    assert_allclose(found.value, [6 / 4, 9 / 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda step, s: (step._replace(value=step.value[:, None]), s),
            r"recurrent_fn.value must have shape \[B\]",
        ),
        (lambda step, s: (step._replace(reward=0.0), s), "recurrent_fn.reward must have shape"),
        (
            lambda step, s: (step._replace(prior_logits=step.prior_logits[:, 1:]), s),
            "prior_logits must have shape",
        ),
        (lambda step, s: (step, s[:1]), "embedding of recurrent_fn must be like the root's"),
        (lambda step, s: (step, tf.cast(s, tf.int64)), "embedding of recurrent_fn must be like"),
        (lambda step, s: (step, {"state": s}), "embedding of recurrent_fn must be like"),
        (lambda step, s: step, r"must return \(RecurrentFnOutput, embedding\)"),
    ],
)
def test_a_model_of_the_wrong_shape_is_refused(change, message):
    model = recurrent_fn_of(GAME)
    with pytest.raises((ValueError, TypeError), match=message):
        rlops.muzero_policy(root_of(LOGITS, VALUE), lambda *x: change(*model(*x)), 2)


@pytest.mark.parametrize(
    "options",
    [
        dict(num_simulations=0),
        dict(num_simulations=1e9),
        dict(max_depth=0),
        dict(max_nodes=4),
        dict(temperature=-1),
    ],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ValueError, match=f"muzero_policy: {next(iter(options))} must"):
        rlops.muzero_policy(root_of(LOGITS, VALUE), None, **dict(num_simulations=4) | options)


# One player, who always has a move.
WALK = oracles.Table.random(211, A, seed=2)


def root_in(state):
    return rlops.RootFnOutput(tf.gather(WALK.logits, state), tf.gather(WALK.value, state), state)


@pytest.mark.deep
@each_backend
def test_a_kept_tree_is_searched_on(backend):
    model, state, tree = recurrent_fn_of(WALK), tf.range(B), None
    nodes = oracles.roots(WALK.logits[:B], WALK.value[:B])
    for move in range(3):
        with rlops.backend(backend):
            found = rlops.muzero_policy(root_in(state), model, 9, tree=tree, **QUIET)
        assert_found(found, oracles.search(oracles.muzero_row, nodes, WALK, 9))
        # Row 0 makes a move that may not have been tried, and row 1 starts a new episode.
        action = np.where(np.arange(B) == 0, np.argmin(found.visit_counts[0]), found.action)
        tree = rlops.subtree(found.tree, action, mask=np.arange(B) != 1)
        state = WALK.after(state, action.astype(np.int32))
        fresh = oracles.roots(WALK.logits[state], WALK.value[state])
        for b, node in enumerate(fresh):
            node.state = int(state[b])
            nodes[b] = node if b == 1 else nodes[b].children.get(action[b], node)
        assert found.tree.visits.shape[0] <= 10 + 9 * move
    assert np.sum(found.visit_counts[2:], 1).min() > 9


@pytest.mark.deep
@pytest.mark.parametrize("xla", [False, True])
def test_a_tree_of_fixed_size_goes_through_a_compiled_loop(xla):
    """Of the 14 nodes, 8 are new, so the 6 most visited of the old ones stay."""
    search = functools.partial(
        rlops.muzero_policy,
        recurrent_fn=recurrent_fn_of(WALK),
        num_simulations=8,
        max_nodes=14,
        **QUIET,
    )

    def play(state):
        def move(state, found):
            state = WALK.after(state, found.action)
            return state, search(root_in(state), tree=rlops.subtree(found.tree, found.action))

        return tf.while_loop(
            lambda *_: True, move, (state, search(root_in(state))), maximum_iterations=4
        )

    state, found = traced(play, xla)(tf.range(B))
    before = rlops.subtree(found.tree, found.action)
    state = WALK.after(state, found.action)
    after = rlops.muzero_policy(
        root_in(state), recurrent_fn_of(WALK), 1, tree=before, max_nodes=4, **QUIET
    ).tree
    assert found.tree.visits.shape == (14, B) and np.max(found.tree.visits[0]) > 9
    for tree in found.tree, before, after:
        node, row, action = np.nonzero(tree.children.numpy() >= 0)
        child, states = tree.children.numpy()[node, row, action], tree.embeddings.numpy()
        assert len(node) == np.count_nonzero(tree.visits[1:])
        assert_array_equal(tree.parents.numpy()[child, row], node)
        assert_array_equal(states[child, row], WALK.after(states[node, row], action))
        assert_array_equal(tree.rewards.numpy()[child, row], WALK.reward[states[node, row], action])
    # One simulation adds at most 1 to a node.
    added = after.visits[:3].numpy() - -np.sort(-before.visits.numpy(), 0)[:3]
    assert added.min() >= 0 and added.max() == 1


def pays_the_action(action, state):
    if tf.reduce_sum(state) > 99:  # For AutoGraph.
        action *= 0
    return rlops.RecurrentFnOutput(10 * action, [0.5], [[0.0, 0.0]], [0.0]), state


@pytest.mark.deep
def test_a_kept_tree_that_was_saved_or_does_not_hold(tmp_path):
    root, module = rlops.RootFnOutput([[0.0, 0.0]], [0.0], np.array([0])), tf.Module()
    search = functools.partial(rlops.muzero_policy, root, pays_the_action, **QUIET)
    module.search = tf.function(lambda: search(32).tree, [])
    tf.saved_model.save(module, tmp_path)
    tree = tf.saved_model.load(tmp_path).search()
    kept = rlops.subtree(tree, [1])
    assert np.sum(search(4, tree=kept).visit_counts) == kept.visits[0, 0] + 3 > 30
    afresh = [search(4, tree=x, legal_actions_mask=[[1, 0]])[:5] for x in (kept, None)]
    assert_found(rlops.SearchOutput(*afresh[0], None), afresh[1])
    spoilt = tf.function(lambda move: search(1, tree=rlops.subtree(tree, move)), jit_compile=True)
    assert spoilt(tf.constant([7])).action[0] < 0


@each_backend
def test_a_random_models_first_outcome_stands(backend):
    outcomes, states = iter([(1.0, 0.0), (5.0, 1.0), (5.0, 1.0)]), []

    def model(action, state):
        states.append(int(state[0]))
        reward, discount = next(outcomes)
        return rlops.RecurrentFnOutput([reward], [discount], [[0.0]], [0.0]), state + 1

    with rlops.backend(backend):
        found = rlops.muzero_policy(root_of([[0.0]], [0.0]), model, 3)
    assert states == [0, 0, 0] and found.q_values == 1


def test_the_fields_of_an_embedding_are_not_swapped():
    state = collections.namedtuple("State", "speed place")(tf.zeros([1]), tf.ones([1]))
    step = rlops.RecurrentFnOutput([0.0], [1.0], [[0.0]], [0.0])
    with pytest.raises(ValueError, match="must be like the root's"):
        rlops.muzero_policy(
            rlops.RootFnOutput([[0.0]], [0.0], state), lambda _, x: (step, x._asdict()), 1
        )


def test_subtree_refuses_a_bad_action_and_keeps_nothing_after_the_end():
    table = spoilt(discount=0)
    tree = rlops.muzero_policy(root_of(np.zeros([2, 1]), [0, 0]), recurrent_fn_of(table), 3).tree
    assert_array_equal(rlops.subtree(tree, [0, 0]).visits, [[3, 0], [2, 0], [0, 0], [0, 0]])
    assert not np.any(rlops.subtree(tree, [-1, 0], mask=[False, True]).visits)
    with pytest.raises(ValueError, match="subtree: action must"):
        rlops.subtree(tree, [0, 1])
