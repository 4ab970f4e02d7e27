"""Monte Carlo tree search over a model, for a batch of roots at once."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from rlops._core.checking.arguments import NON_NEGATIVE, POSITIVE, UNIT, Data, Mask, Real
from rlops._core.checking.checks import checked, current, require
from rlops._core.checking.reports import nan_unless
from rlops._core.checking.scalars import check_number
from rlops._core.checking.shapes import Sizes
from rlops._core.interop import private
from rlops._core.maths import random
from rlops._core.maths.logits import tempered_policy
from rlops._core.maths.random import Seed
from rlops._core.maths.selection import select
from rlops._core.primitives import trees
from rlops._core.types import TensorLike, TensorNest
from rlops.planning.trees import SearchTree, checked_tree, most_visited, with_room
from rlops.policy.exploration import add_dirichlet_noise

_MOST_NODES = 10**6
_NO_ACTION = "must allow at least one action in every row"


class RootFnOutput(NamedTuple):
    """Where a search starts.

    Attributes:
      prior_logits: `[B, A]`, with −inf for an illegal action.
      value: `[B]`, for the player to move.
      embedding: the model's state, a nest of `[B, ...]`.
    """

    prior_logits: TensorLike
    value: TensorLike
    embedding: TensorNest


class RecurrentFnOutput(NamedTuple):
    """What the model says of one action.

    A NaN or an infinity is a bad value, except for the −inf of an illegal action. After a discount
    of 0, the logits and the value may be anything.

    Attributes:
      reward: `[B]`, for the player who took it.
      discount: `[B]` in [−1, 1]. It is 0 where the game ends, and negative where the other player
        moves next.
      prior_logits: `[B, A]` of the next state, with −inf for an illegal action.
      value: `[B]` of the next state, for the player to move there.
    """

    reward: TensorLike
    discount: TensorLike
    prior_logits: TensorLike
    value: TensorLike


class SearchOutput(NamedTuple):
    """The action to take, the policy to learn from, and what the search found at its root."""

    action: tf.Tensor
    action_weights: tf.Tensor
    value: tf.Tensor
    q_values: tf.Tensor
    visit_counts: tf.Tensor
    tree: SearchTree


RecurrentFn: TypeAlias = Callable[[tf.Tensor, TensorNest], tuple[RecurrentFnOutput, TensorNest]]


@checked()
def muzero_policy(
    root: RootFnOutput,
    recurrent_fn: RecurrentFn,
    num_simulations: int,
    *,
    legal_actions_mask: TensorLike | None = None,
    max_depth: int | None = None,
    dirichlet_fraction: TensorLike = 0.25,
    dirichlet_alpha: TensorLike = 0.3,
    pb_c_init: TensorLike = 1.25,
    pb_c_base: TensorLike = 19652,
    temperature: TensorLike = 1.0,
    tree: SearchTree | None = None,
    max_nodes: int | None = None,
    seed: Seed = None,
    name: str | None = None,
) -> SearchOutput:
    r"""The search of AlphaZero and MuZero. Each simulation follows the actions that maximise

    $$\bar Q(a) + P(a) \frac{\sqrt{N}}{1 + N(a)}
    \Big(c_1 + \log \frac{N + c_2 + 1}{c_2}\Big)$$

    Schrittwieser et al., 2020, "Mastering Atari, Go, Chess and Shogi by Planning with a Learned
    Model". As in mctx, Q is scaled to [0, 1] by the range of a node's value and its actions', and
    is 0 for an action with no visit. A tie goes to the first action. No result has a gradient.

    Put the search in a `tf.function`, because an eager search copies the tree in each simulation. A
    seed gives the same search on both backends, unless rounding separates two actions that nearly
    tie.

    Args:
      root: a `RootFnOutput`.
      recurrent_fn: from int32 `[B]` actions and an embedding to a `RecurrentFnOutput` and the next
        embedding. It is called once a simulation, and only with legal actions.
      num_simulations: how many, as a Python number.
      legal_actions_mask: `[B, A]` actions that may be taken at the root.
      max_depth: the most actions in a simulation. Those of `tree` were cut off a move sooner.
      dirichlet_fraction: scalar share of noise in the root's prior; 0 for play without exploring.
      dirichlet_alpha: scalar concentration of that noise.
      pb_c_init: scalar c₁.
      pb_c_base: scalar c₂.
      temperature: scalar τ. The action is drawn in proportion to its visits to the power 1/τ, and
        at 0 it is the first of the most visited.
      tree: what `subtree` has kept of earlier searches. Its visits count in the results. A row
        starts afresh if it has visits to an action that is now illegal.
      max_nodes: the size of the tree that is returned, so that it can be carried through a compiled
        loop. The least visited nodes of `tree` give way. By default none is dropped.
      seed: an int or a `[2]` tensor, with which the search repeats; None for a new one each time.
      name: name scope.

    Returns:
      `action` `[B]`; `action_weights` `[B, A]`, each action's share of the visits; `value` `[B]`,
      the mean return of the simulations and the root's own value; `q_values` `[B, A]`, which are 0
      where `visit_counts` `[B, A]` is; and the `tree`.

    >>> root = RootFnOutput(prior_logits=[[0., 0.]], value=[0.], embedding=())
    >>> def pays_the_action(action, state):
    ...     return RecurrentFnOutput(action, [0.], [[0., 0.]], [0.]), state
    >>> muzero_policy(root, pays_the_action, 8, dirichlet_fraction=0).action_weights.numpy()
    array([[0.125, 0.875]], dtype=float32)
    """
    count, depth = _counts(num_simulations, max_depth)
    root, call = _checked_root(root, legal_actions_mask), current()
    fraction = call.check("dirichlet_fraction", dirichlet_fraction, Real("()", UNIT))
    alpha = call.check("dirichlet_alpha", dirichlet_alpha, Real("()", POSITIVE))
    c_init = call.check("pb_c_init", pb_c_init, Real("()", NON_NEGATIVE))
    c_base = call.check("pb_c_base", pb_c_base, Real("()", POSITIVE))
    temperature = call.check("temperature", temperature, Real("()", NON_NEGATIVE))
    noise_seed, action_seed = random.split(seed, 2)

    prior = _prior(root.prior_logits)
    if not call.is_python_number("dirichlet_fraction", 0):
        legal = prior > 0
        noisy = add_dirichlet_noise(
            prior, alpha, fraction, legal_actions_mask=legal, seed=noise_seed
        )
        prior = tf.stop_gradient(select(legal, noisy + _tiny(prior)))
    # Under XLA a bad option is NaN, which no comparison in a walk would pass on.
    root = root._replace(
        value=root.value + 0 * tf.stop_gradient(fraction + alpha + c_init + c_base)
    )
    if max_nodes is not None:
        max_nodes = check_number("muzero_policy: max_nodes", max_nodes, int, count + 1, _MOST_NODES)
    start = _start(root, prior, tree, max_nodes and max_nodes - count)

    def leaf(_: tf.Tensor, tree: SearchTree) -> tuple[tf.Tensor, tf.Tensor]:
        return trees.puct_leaf(*tree[:6], tf.constant(depth), c_init, c_base)

    found = _simulate(start, recurrent_fn, count, leaf)
    visits, q = trees.edges(*found[:4], found.children[0])
    weights = visits / tf.reduce_sum(visits, 1, keepdims=True)
    logits = tempered_policy(tf.math.log(weights), tf.where(temperature > 0, temperature, 1))
    drawn = random.categorical(tf.nn.softmax(logits), action_seed, "temperature")
    action = tf.where(temperature > 0, drawn, trees.best_legal(visits, prior))
    return _output(nan_unless(temperature >= 0, action), weights, q, visits, found)


@checked()
def gumbel_muzero_policy(
    root: RootFnOutput,
    recurrent_fn: RecurrentFn,
    num_simulations: int,
    *,
    legal_actions_mask: TensorLike | None = None,
    max_depth: int | None = None,
    max_num_considered_actions: int = 16,
    gumbel_scale: TensorLike = 1.0,
    seed: Seed = None,
    name: str | None = None,
) -> SearchOutput:
    r"""A search that improves on its prior even with fewer simulations than actions.

    $$\pi' = \operatorname{softmax}\big(\text{logits} + \sigma(Q)\big), \qquad
    \sigma(Q) = 0.1\, \big(50 + \max_a N(a)\big)\, \bar Q$$

    Danihelka et al., 2022, "Policy improvement by planning with Gumbel". The root draws actions
    without replacement, and halves their number in rounds. Below it, visits follow π′. An action
    with no visit has a mix of the node's value and the other Q-values, and Q is scaled to [0, 1].
    No result has a gradient.

    Args:
      root: a `RootFnOutput`.
      recurrent_fn: as in `muzero_policy`.
      num_simulations: how many, as a Python number.
      legal_actions_mask: `[B, A]` actions that may be taken at the root.
      max_depth: the most actions in a simulation.
      max_num_considered_actions: how many actions the root starts with.
      gumbel_scale: scalar size of the noise; 0 for play without exploring.
      seed: an int or a `[2]` tensor, with which the search repeats; None for a new one each time.
      name: name scope.

    Returns:
      `action` `[B]`, which won the halving; `action_weights` `[B, A]`, the policy π′; and
      `value` `[B]`, `q_values` `[B, A]`, `visit_counts` `[B, A]` and `tree` as in `muzero_policy`.

    >>> root = RootFnOutput(prior_logits=[[0., 0.]], value=[0.], embedding=())
    >>> def pays_the_action(action, state):
    ...     return RecurrentFnOutput(action, [0.], [[0., 0.]], [0.]), state
    >>> gumbel_muzero_policy(root, pays_the_action, 2, gumbel_scale=0).action.numpy()
    array([1], dtype=int32)
    """
    count, depth = _counts(num_simulations, max_depth)
    label = "gumbel_muzero_policy: max_num_considered_actions"
    most = check_number(label, max_num_considered_actions, int, 1, _MOST_NODES)
    root = _checked_root(root, legal_actions_mask)
    scale = tf.stop_gradient(
        current().check("gumbel_scale", gumbel_scale, Real("()", NON_NEGATIVE))
    )
    root, prior = root._replace(value=root.value + 0 * scale), _prior(root.prior_logits)
    scores = logits = root.prior_logits - tf.reduce_max(root.prior_logits, 1, keepdims=True)
    if not current().is_python_number("gumbel_scale", 0):
        # Drawn in float32, so that a seed means the same noise in every float type.
        uniform = random.uniform(tf.shape(logits), seed)
        gumbel = -tf.math.log(-tf.math.log(uniform + _tiny(uniform)))
        scores += scale * tf.cast(gumbel, logits.dtype)

    # From as many actions as simulations on, the schedule is the same: one visit each.
    most = min(most, count, logits.shape.as_list()[1] or most)
    considered = tf.minimum(tf.reduce_sum(tf.cast(prior > 0, tf.int32), 1), most)
    schedules = np.stack([_halving(max(m, 1), count) for m in range(most + 1)], 1)
    wanted = tf.gather(schedules, considered, axis=1)

    def leaf(simulation: tf.Tensor, tree: SearchTree) -> tuple[tf.Tensor, tf.Tensor]:
        due = tf.gather(wanted, simulation)
        return trees.gumbel_leaf(*tree[:6], tf.constant(depth), tree.raw_values, scores, due)

    found = _simulate(_start(root, prior), recurrent_fn, count, leaf)
    visits, q = trees.edges(*found[:4], found.children[0])
    bonus = trees.sigma(visits, q, prior, root.value)
    is_finalist = tf.equal(visits, tf.reduce_max(visits, 1, keepdims=True))
    action = trees.best_legal(select(is_finalist, scores + bonus, -np.inf), prior)
    return _output(action, tf.nn.softmax(logits + bonus), q, visits, found)


def _halving(actions: int, simulations: int) -> np.ndarray:
    """For each simulation of sequential halving, the visits that its action has had before it."""
    rounds, sweeps = max(math.ceil(math.log2(actions)), 1), list[int]()
    total = 0
    while total < simulations:
        each = max(simulations // (rounds * actions), 1)
        sweeps += [actions] * each
        total, actions = total + each * actions, min(actions, max(actions // 2, 2))
    return np.repeat(np.arange(len(sweeps), dtype=np.int32), sweeps)[:simulations]


def _counts(num_simulations: int, max_depth: int | None) -> tuple[int, int]:
    caller = current().function
    count = check_number(f"{caller}: num_simulations", num_simulations, int, 1, _MOST_NODES - 1)
    depth = _MOST_NODES if max_depth is None else max_depth
    return count, check_number(f"{caller}: max_depth", depth, int, 1, _MOST_NODES)


def _tiny(x: tf.Tensor) -> float:
    return float(np.finfo(x.dtype.as_numpy_dtype).tiny)


def _prior(logits: tf.Tensor) -> tf.Tensor:
    """Probabilities that are 0 only at −inf, however unlikely another action is."""
    return select(tf.not_equal(logits, -np.inf), tf.nn.softmax(logits) + _tiny(logits))


def _checked_root(root: RootFnOutput, legal: TensorLike | None) -> RootFnOutput:
    """With −inf for every illegal action. Where nothing can raise, a bad row has a value of NaN."""
    call = current()
    if not (isinstance(root, tuple) and len(root) == 3):
        raise TypeError(f"{call.function}: root must be a RootFnOutput; got {type(root).__name__}.")
    items = [
        ("root.prior_logits", root[0], Real("B A", marker=-np.inf)),
        ("root.value", root[1], Real("B")),
    ]
    logits, value = map(tf.stop_gradient, call.check_all(items))
    if root[2] is None:
        raise TypeError(f"{call.function}: root.embedding is None. For no state, pass ().")
    if logits.shape.as_list()[1] == 0:
        raise ValueError(f"{call.function}: root.prior_logits must have at least one action.")
    value = require(tf.math.is_finite(value), value, "root.value", "must be finite")
    if legal is not None:
        legal = call.check("legal_actions_mask", legal, Mask("B A"))
        value = require(tf.reduce_any(legal, 1), value, "legal_actions_mask", _NO_ACTION)
        logits = select(legal, logits, -np.inf)
    are_numbers, has_action = tf.reduce_all(logits < np.inf, 1), tf.reduce_any(logits > -np.inf, 1)
    value = require(are_numbers, value, "root.prior_logits", "must be finite or −inf")
    value = require(has_action, value, "root.prior_logits", _NO_ACTION)
    embedding = tf.nest.map_structure(
        lambda x: tf.stop_gradient(call.check("root.embedding", x, Data("B ..._"))), root[2]
    )
    return RootFnOutput(select(tf.math.is_finite(value)[:, None], logits), value, embedding)


def _start(
    root: RootFnOutput, prior: tf.Tensor, tree: SearchTree | None = None, size: int | None = None
) -> SearchTree:
    """A tree of `size` nodes with `root` first, and below it what `tree` has there."""
    zeros, no_links = tf.zeros_like(root.value), tf.zeros_like(prior, tf.int32) - 1
    visits = tf.zeros_like(root.value, tf.int32) + 1
    first = SearchTree(
        root.value, zeros, zeros, visits, prior, no_links, -visits, root.value, root.embedding
    )
    if tree is None:
        alone = tf.nest.map_structure(lambda x: x[None], first)
        return with_room(alone, size - 1) if size else alone

    tree = checked_tree(tree)
    _require_like(root.embedding, tf.nest.map_structure(lambda x: x[0], tree.embeddings), "tree")
    leaves = tf.nest.flatten(tree.embeddings)
    tree = tree._replace(embeddings=tf.nest.pack_sequence_as(root.embedding, leaves))
    # A spoilt row stays so. One whose visits went to an action that is now illegal starts afresh.
    value, nodes = root.value + 0 * tree.values[0], tree.visits.shape[0]
    holds = tf.reduce_all((prior > 0) | (tree.children[0] < 0), 1) & tf.math.is_finite(value)
    tree = tree._replace(visits=select(holds, tree.visits))
    if size is None and tf.executing_eagerly():  # Or it would grow with every move.
        size = int(np.count_nonzero(tree.visits, 0).max(initial=1))
    tree = most_visited(tree, min(size or nodes, nodes))
    first = first._replace(
        values=tf.where(tree.visits[0] > 0, tree.values[0], value),
        visits=tf.maximum(tree.visits[0], 1),
        children=tree.children[0],
    )
    tree = tf.nest.map_structure(lambda x, rest: tf.concat([x[None], rest[1:]], 0), first, tree)
    return with_room(tree, max((size or nodes) - nodes, 0))


def _simulate(
    start: SearchTree,
    recurrent_fn: RecurrentFn,
    count: int,
    leaf: Callable[[tf.Tensor, SearchTree], tuple[tf.Tensor, tf.Tensor]],
) -> SearchTree:
    """The tree after `count` simulations, each of which evaluates the edge that `leaf` names."""
    first_slot = start.visits.shape[0]
    recurrent_fn = private.convert_as_the_caller_would(recurrent_fn)

    def simulation(i: tf.Tensor, tree: SearchTree) -> tuple[tf.Tensor, SearchTree]:
        parent, action = leaf(i, tree)
        at = trees.places(parent)
        state = tf.nest.map_structure(lambda x: tf.gather_nd(x, at), tree.embeddings)
        step, state = _checked_step(recurrent_fn(action, state), state, start.priors[0])
        goes_on = tf.not_equal(step.discount, 0)  # What follows the end of a game may be anything.
        prior = select(goes_on[:, None], _prior(step.prior_logits))
        outcome = step.reward, step.discount, prior, select(goes_on, step.value)
        arrays = trees.expand_and_back_up(*tree[:-1], first_slot + i, parent, action, *outcome)
        store = functools.partial(_stored, first_slot + i)
        embeddings = tf.nest.map_structure(store, tree.embeddings, state)
        grown = SearchTree._make([*arrays, embeddings])
        tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), grown, tree)
        return i + 1, grown

    # One turn at a time, or a reader of the last tree could keep the next from reusing its memory.
    loop = (tf.constant(0), with_room(start, count))
    return tf.while_loop(lambda i, _: i < count, simulation, loop, parallel_iterations=1)[1]


def _stored(slot: tf.Tensor, nodes: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """`nodes`, with `new` at `slot`. TensorFlow refuses any index into an empty tensor."""
    index, rows = tf.reshape(slot, [1, 1]), new[None]
    if not new.shape.num_elements():
        count = tf.minimum(tf.size(new), 1)
        index, rows = index[:count], rows[:count]
    return tf.tensor_scatter_nd_update(nodes, index, rows)


def _checked_step(
    result: tuple[RecurrentFnOutput, TensorNest], state: TensorNest, prior: tf.Tensor
) -> tuple[RecurrentFnOutput, TensorNest]:
    """What `recurrent_fn` gave for `state`, as tensors of the right shapes."""
    caller = current().function
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], tuple)):
        raise TypeError(f"{caller}: recurrent_fn must return (RecurrentFnOutput, embedding).")
    sizes, fields = Sizes(caller), []
    sizes.check("root.prior_logits", "B A", prior)
    for name, x in RecurrentFnOutput(*result[0])._asdict().items():
        if x is None:
            raise TypeError(f"{caller}: recurrent_fn.{name} must be a tensor; got None.")
        x = tf.cast(tf.convert_to_tensor(x, dtype_hint=prior.dtype), prior.dtype)
        fields.append(sizes.check(f"recurrent_fn.{name}", "B A" if "logits" in name else "B", x))
    after = tf.nest.map_structure(tf.convert_to_tensor, result[1])
    _require_like(state, after, "recurrent_fn")
    after = tf.nest.pack_sequence_as(state, tf.nest.flatten(after))
    return tf.nest.map_structure(tf.stop_gradient, (RecurrentFnOutput(*fields), after))


def _outline(nest: TensorNest) -> object:
    """Its keys, in the order of its leaves. A list counts as a tuple, as Keras's cells need."""
    if isinstance(nest, Mapping):
        return {key: _outline(part) for key, part in nest.items()}
    return (
        (getattr(nest, "_fields", ()), *map(_outline, nest))
        if isinstance(nest, tuple | list)
        else None
    )


def _require_like(root: TensorNest, other: TensorNest, source: str) -> None:
    wanted, given = (tf.nest.map_structure(tf.TensorSpec.from_tensor, x) for x in (root, other))
    fits = map(tf.TensorSpec.is_compatible_with, tf.nest.flatten(wanted), tf.nest.flatten(given))
    if _outline(wanted) != _outline(given) or not all(fits):
        raise ValueError(
            f"{current().function}: the embedding of {source} must be like the root's, {wanted}; "
            f"got {given}."
        )


def _output(
    action: tf.Tensor, weights: tf.Tensor, q: tf.Tensor, visits: tf.Tensor, tree: SearchTree
) -> SearchOutput:
    """The results, provided that the model gave no bad value where one was used."""
    value, is_over = tree.values[0], tf.equal(tree.discounts, 0)
    mass = tf.reduce_sum(tree.priors, 2)
    rules = {
        ("reward", "be finite"): tf.math.is_finite(tree.rewards),
        ("discount", "be in [−1, 1]"): tf.abs(tree.discounts) <= 1,
        ("value", "be finite"): tf.math.is_finite(tree.raw_values),
        ("prior_logits", "be finite or −inf"): mass >= 0,
        ("prior_logits", "allow an action unless the discount is 0"): is_over | (mass > 0),
    }
    for (field, rule), holds in rules.items():
        value = require(tf.reduce_all(holds, 0), value, f"recurrent_fn.{field}", f"must {rule}")
    value = require(tf.math.is_finite(value), value, "recurrent_fn", "must give a finite return")
    is_sound = tf.math.is_finite(value)
    weights, q, visits = (
        nan_unless(is_sound[:, None], x) for x in (weights, q, tf.cast(visits, tf.int32))
    )
    found = SearchOutput(nan_unless(is_sound, action), weights, value, q, visits, tree)
    return tf.nest.map_structure(tf.stop_gradient, found)
