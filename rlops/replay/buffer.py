"""The replay buffer: transitions, n-step batches and sequences, uniform or prioritised."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rlops._core import storage
from rlops.replay.arguments import check_count, check_fraction
from rlops.replay.ring import Ring
from rlops.replay.sum_tree import SumTree

_FORMAT_VERSION = 1
_FIELDS = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
_COLUMN = "columns/"
_FLOAT32 = np.finfo(np.float32)

_Buffer = TypeVar("_Buffer", bound="ReplayBuffer")


class Transitions(NamedTuple):
    """`B` windows of `m ≤ n_step` steps. The target is `reward + discount·V(next_observation)`.

    Attributes:
      observation: `[B, ...]` at the first step.
      action: `[B, ...]` at the first step.
      reward: `[B]` discounted sum of the window's rewards.
      discount: `[B]` γᵐ, or 0 where the episode terminated. It is the losses' `pcont_t`.
      next_observation: `[B, ...]` what the last step led to.
      terminated: `[B]` of the last step.
      truncated: `[B]` of the last step.
      extras: by name, from the first step; those named `next_*` from the last.
      keys: `[B]` names the first step, for `update_priorities`.
      weights: `[B]` importance weights, the largest being 1; all 1 without priorities.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, np.ndarray]
    keys: np.ndarray
    weights: np.ndarray


class Sequences(NamedTuple):
    """`B` runs of `T` consecutive steps, time first. Every field is 0 where `mask` is false.

    `keys` and `weights` are `[B]` and belong to the first step; the rest are `[T, B, ...]`.
    `discount` is γ, or 0 where the episode terminated.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, np.ndarray]
    keys: np.ndarray
    weights: np.ndarray
    mask: np.ndarray


class ReplayBuffer:
    """A ring of transitions from one or several environments, with constant-time insertion.

    Observations, actions and extras keep the shape and type of the first ones added.

    Args:
      capacity: transitions held in all, rounded down to a multiple of `num_envs`.
      num_envs: how many environments write to it. Each keeps its own order in time.
      priority_exponent: α of Schaul et al., 2016: a transition is drawn in proportion to
        `(|priority| + priority_epsilon)^α`. At 0 sampling is uniform and no priorities are kept.
      priority_epsilon: keeps a transition with no error within reach.
      reward_dtype: the float type of rewards, discounts and weights.
      seed: makes sampling repeat.

    >>> buffer = ReplayBuffer(100)
    >>> buffer.add([0.0], 1, 1.0, [1.0], False)
    >>> buffer.add([1.0], 0, 4.0, [2.0], False)
    >>> batch = buffer.get(buffer.keys(), n_step=2, discount=0.5)
    >>> batch.reward.tolist(), batch.discount.tolist()
    ([3.0, 4.0], [0.25, 0.5])
    """

    _KIND = "replay buffer"

    def __init__(
        self,
        capacity: int,
        *,
        num_envs: int = 1,
        priority_exponent: float = 0.0,
        priority_epsilon: float = 1e-6,
        reward_dtype: DTypeLike = np.float32,
        seed: int | None = None,
    ) -> None:
        if check_count("capacity", capacity) < check_count("num_envs", num_envs):
            raise ValueError(f"capacity must be at least num_envs = {num_envs}; got {capacity}.")
        if not 0 < priority_epsilon < np.inf:
            raise ValueError(f"priority_epsilon must be above 0; got {priority_epsilon!r}.")
        self._float = np.dtype(reward_dtype)
        if self._float.kind != "f":
            raise ValueError(f"reward_dtype must be a float type; got {self._float}.")
        self._exponent = check_fraction("priority_exponent", priority_exponent)
        self._epsilon = float(priority_epsilon)
        self._rng = np.random.default_rng(seed)
        self._ring = Ring(int(capacity // num_envs), int(num_envs))
        self.clear()

    def __len__(self) -> int:
        return int(self._ring.sizes.sum())

    @property
    def capacity(self) -> int:
        """The most transitions that it holds."""
        return self._ring.capacity

    @property
    def num_envs(self) -> int:
        """How many environments write to it."""
        return self._ring.num_envs

    @property
    def nbytes(self) -> int:
        """Bytes reserved for transitions and priorities."""
        columns = sum(column.nbytes for column in self._ring.columns.values())
        return columns + (self._tree.nbytes if self._tree else 0)

    def clear(self) -> None:
        """Forgets every transition, and their shapes and types. Earlier keys become meaningless."""
        self._ring = Ring(self._ring.rows_per_env, self.num_envs)
        self._tree = SumTree(self.capacity) if self._exponent else None
        self._top_weight = 1.0

    def add(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        *,
        extras: Mapping[str, ArrayLike] | None = None,
        env: int | None = None,
    ) -> None:
        """Stores a copy of one transition, at the highest priority seen so far.

        Args:
          observation: where the step began.
          action: what was done there.
          reward: a scalar.
          next_observation: what the step led to; at an episode's end, its final observation.
          terminated: the episode ended, and nothing follows.
          truncated: a time limit cut the episode off, so targets still bootstrap.
          extras: further arrays by name, the same names every time.
          env: which environment it came from. Needed where `num_envs` is above 1.
        """
        if env is None and self.num_envs == 1:
            env = 0
        if env is None or env not in range(self.num_envs):
            raise ValueError(
                f"add: env must be from 0 to {self.num_envs - 1}; got {env}. add_batch stores a "
                "step of every environment at once."
            )
        fields = _named(
            extras, observation, action, reward, next_observation, terminated, truncated
        )
        self._append(np.array([int(env)]), {name: value[None] for name, value in fields.items()})

    def add_batch(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        extras: Mapping[str, ArrayLike] | None = None,
        mask: ArrayLike | None = None,
    ) -> None:
        """Stores one step of a vector environment: as `add`, with a leading `[num_envs]` axis.

        Rows where the `[num_envs]` `mask` is false are skipped. Use it for the step that a
        Gymnasium vector environment spends on a reset.
        """
        if truncated is None:
            truncated = np.zeros(self.num_envs, bool)
        rows = _named(extras, observation, action, reward, next_observation, terminated, truncated)
        for name, value in rows.items():
            if value.shape[:1] != (self.num_envs,):
                raise ValueError(
                    f"add_batch: {name} must have shape [num_envs, ...] with num_envs = "
                    f"{self.num_envs}; got {list(value.shape)}."
                )
        envs = np.arange(self.num_envs)
        if mask is not None:
            if np.shape(mask) != envs.shape:
                raise ValueError(
                    f"add_batch: mask must have shape [num_envs] = [{self.num_envs}]; got "
                    f"{list(np.shape(mask))}."
                )
            envs = np.flatnonzero(mask)
            rows = {name: value[envs] for name, value in rows.items()}
        self._append(envs, rows)

    def end_episodes(self) -> None:
        """Marks every unfinished episode as truncated. Call it when you reset in mid-episode."""
        if len(self):
            columns, slots = self._ring.columns, self._ring.newest_keys(1) % self.capacity
            columns["truncated"][slots] |= ~columns["terminated"][slots]

    def keys(self) -> np.ndarray:
        """The key of every stored transition: environment by environment, oldest to newest."""
        return self._ring.keys_at(np.arange(len(self)), self._ring.sizes)

    def get(self, keys: ArrayLike, *, discount: float = 0.99, n_step: int = 1) -> Transitions:
        """The windows that begin at the `[B]` `keys`, as in `sample`, with weights of 1."""
        self._check_not_empty()
        keys = _as_keys(keys)
        if not self._ring.holds(keys).all():
            raise ValueError("get: some keys were never stored, or have been overwritten.")
        return self._transitions(keys, np.ones(len(keys), self._float), discount, n_step)

    def sample(
        self,
        batch_size: int,
        *,
        discount: float = 0.99,
        n_step: int = 1,
        importance_exponent: float = 1.0,
        replace: bool = True,
    ) -> Transitions:
        """Draws `batch_size` windows of up to `n_step` steps.

        A window stops early at an episode's end and at its environment's newest transition; its
        `discount` says how far it went.

        Args:
          batch_size: how many.
          discount: γ.
          n_step: the most steps in a window.
          importance_exponent: β: weights are `P(i)^−β` over the batch's largest.
          replace: whether a transition may be drawn twice. Prioritised sampling needs it.
        """
        keys, weights = self._draw(batch_size, 1, importance_exponent, replace)
        return self._transitions(keys, weights, discount, n_step)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        discount: float = 0.99,
        importance_exponent: float = 1.0,
        pad: bool = False,
    ) -> Sequences:
        """Draws `batch_size` runs of consecutive steps, none of which crosses the write head.

        A sequence has the priority of its first step.

        Args:
          batch_size: how many.
          length: `T`.
          discount: γ.
          importance_exponent: as in `sample`.
          pad: if false, every sequence has `length` real steps and may run on into the next
            episode. If true, a sequence starts anywhere, stops at its episode's end or the newest
            transition, and is filled up with zeros.
        """
        length, discount = check_count("length", length), check_fraction("discount", discount)
        keys, weights = self._draw(batch_size, 1 if pad else length, importance_exponent, True)
        steps, mask = self._windows(keys, length)
        if not pad:
            mask[:] = True
        fields = {name: self._ring.gather(name, steps) for name in self._ring.columns}
        for value in fields.values():
            value[~mask] = 0
        discounts = np.where(mask & ~fields["terminated"], discount, 0).astype(self._float)
        core = {name: fields.pop(name) for name in _FIELDS}
        return Sequences(
            **core, discount=discounts, extras=fields, keys=keys, weights=weights, mask=mask
        )

    def update_priorities(self, keys: ArrayLike, priorities: ArrayLike) -> None:
        """Sets the priorities of `[B]` `keys`. Signs are dropped, so TD errors serve as they are.

        A transition that has been overwritten since it was drawn is skipped. Without a
        `priority_exponent` the call changes nothing.
        """
        keys, priorities = _as_keys(keys), np.asarray(priorities, np.float64)
        if priorities.shape != keys.shape:
            raise ValueError(
                f"update_priorities: priorities must have shape [B] = [{len(keys)}], with B taken "
                f"from keys; got {list(priorities.shape)}."
            )
        if not np.isfinite(priorities).all():
            raise ValueError("update_priorities: priorities must be finite; got NaN or infinity.")
        if self._tree is None:
            return
        held = self._ring.holds(keys)
        weights = (np.abs(priorities[held]) + self._epsilon) ** self._exponent
        weights = weights.clip(_FLOAT32.tiny, _FLOAT32.max)
        self._tree[keys[held] % self.capacity] = weights
        self._top_weight = float(weights.max(initial=self._top_weight))

    def save(self, path: storage.PathLike) -> None:
        """Writes everything to one file, atomically. A loaded buffer draws the same batches."""
        arrays, metadata = self.state()
        storage.save_arrays(
            path, arrays, kind=self._KIND, version=_FORMAT_VERSION, metadata=metadata
        )

    @classmethod
    def load(cls: type[_Buffer], path: storage.PathLike) -> _Buffer:
        """Reads what `save` wrote. A damaged or newer file raises `StorageError`."""
        stored = storage.load_arrays(path, kind=cls._KIND, version=_FORMAT_VERSION)
        try:
            return cls.from_state(stored.arrays, stored.metadata)
        except (KeyError, TypeError, ValueError) as error:
            raise storage.DamagedFileError(
                f"{path} is damaged: its contents do not make a {cls._KIND}: {error!r}"
            ) from error

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Read-only views of its arrays, and JSON metadata, to store in a file of your own."""
        used = slice(self._ring.slots_used)
        arrays = {_COLUMN + name: column[used] for name, column in self._ring.columns.items()}
        arrays["written"] = self._ring.written.view()
        if self._tree:
            arrays["weights"] = self._tree[used]
        for view in arrays.values():
            view.flags.writeable = False
        return arrays, {
            "options": self._options(),
            "top_weight": self._top_weight,
            "rng": self._rng.bit_generator.state,
        }

    @classmethod
    def from_state(
        cls: type[_Buffer], arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]
    ) -> _Buffer:
        """The buffer that gave this `state()`. It takes writeable arrays over without a copy."""
        buffer = cls(**metadata["options"])
        columns = {k.removeprefix(_COLUMN): v for k, v in arrays.items() if k.startswith(_COLUMN)}
        buffer._ring.restore(arrays["written"], columns)
        if len(buffer) and (missing := set(_FIELDS) - set(columns)):
            raise ValueError(f"the columns {sorted(missing)} are missing")
        if buffer._tree:
            buffer._tree[np.arange(buffer._ring.slots_used)] = arrays["weights"]
        buffer._top_weight = metadata["top_weight"]
        buffer._rng.bit_generator.state = metadata["rng"]
        return buffer

    def _options(self) -> dict[str, Any]:
        return {
            "capacity": self.capacity,
            "num_envs": self.num_envs,
            "priority_exponent": self._exponent,
            "priority_epsilon": self._epsilon,
            "reward_dtype": self._float.name,
        }

    def _append(self, envs: np.ndarray, rows: dict[str, np.ndarray]) -> None:
        # These types are fixed, since a first reward of 0 must not make the column an integer.
        for name, dtype in ("reward", self._float), ("terminated", bool), ("truncated", bool):
            if rows[name].ndim != 1 or rows[name].dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} must be one number a transition; got shape "
                    f"{list(rows[name].shape[1:])} and type {rows[name].dtype}."
                )
            rows[name] = rows[name].astype(dtype, copy=False)
        if rows["next_observation"].shape != rows["observation"].shape:
            raise ValueError(
                "next_observation must have the shape of observation, "
                f"{list(rows['observation'].shape[1:])}; got "
                f"{list(rows['next_observation'].shape[1:])}."
            )
        slots = self._ring.append(envs, rows)
        if self._tree:
            self._tree[slots] = self._top_weight

    def _check_not_empty(self) -> None:
        if not len(self):
            raise ValueError(f"The {self._KIND} is empty: add a transition first.")

    def _draw(
        self, batch_size: int, length: int, importance_exponent: float, replace: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keys at which `length` stored steps begin, and their importance weights."""
        check_count("batch_size", batch_size)
        check_fraction("importance_exponent", importance_exponent)
        self._check_not_empty()
        counts = np.maximum(self._ring.sizes - (length - 1), 0)
        total = int(counts.sum())
        if not total:
            raise ValueError(
                f"No environment has stored {length} steps; the most is {self._ring.sizes.max()}. "
                "Add more, or pass pad=True."
            )
        if not replace and self._tree:
            raise ValueError("replace=False needs uniform sampling: priority_exponent=0.")
        if not replace and batch_size > total:
            raise ValueError(f"Cannot draw {batch_size} of {total} transitions with replace=False.")
        if self._tree is None:
            ranks = self._rng.choice(total, batch_size, replace=replace)
            return self._ring.keys_at(ranks, counts), np.ones(batch_size, self._float)

        # One draw from each equal share of the total, shuffled so that any part of a batch is fair.
        fractions = (self._rng.permutation(batch_size) + self._rng.random(batch_size)) / batch_size
        if length == 1:
            slots = self._tree.find(fractions)
        else:
            slots = self._tree.find_outside(
                fractions, self._ring.newest_keys(length - 1) % self.capacity
            )
        shares = self._tree[slots].astype(np.float64)
        weights = (shares.min() / shares) ** importance_exponent
        return self._ring.keys_in(slots), weights.astype(self._float)

    def _windows(self, keys: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """`[length, B]` keys from `keys` on, and which of them are in the first one's episode."""
        ring = self._ring
        steps = keys + self.num_envs * np.arange(length)[:, None]
        inside = ring.holds(steps)
        ended = ring.gather("terminated", steps[:-1]) | ring.gather("truncated", steps[:-1])
        inside[1:] &= ~np.logical_or.accumulate(ended)
        return steps, inside

    def _transitions(
        self, keys: np.ndarray, weights: np.ndarray, discount: float, n_step: int
    ) -> Transitions:
        ring, discount = self._ring, check_fraction("discount", discount)
        steps, inside = self._windows(keys, check_count("n_step", n_step))
        lengths = inside.sum(axis=0)
        last = keys + (lengths - 1) * self.num_envs
        powers = discount ** np.arange(n_step + 1)
        scales = powers[:-1, None]
        rewards = np.where(inside & (scales > 0), ring.gather("reward", steps), 0)
        terminated = ring.gather("terminated", last)
        return Transitions(
            observation=ring.gather("observation", keys),
            action=ring.gather("action", keys),
            reward=(scales * rewards).sum(axis=0).astype(self._float),
            discount=np.where(terminated, 0, powers[lengths]).astype(self._float),
            next_observation=ring.gather("next_observation", last),
            terminated=terminated,
            truncated=ring.gather("truncated", last),
            extras={
                name: ring.gather(name, last if name.startswith("next_") else keys)
                for name in ring.columns
                if name not in _FIELDS
            },
            keys=keys,
            weights=weights,
        )


def _named(extras: Mapping[str, ArrayLike] | None, *fields: ArrayLike) -> dict[str, np.ndarray]:
    named = {name: np.asarray(value) for name, value in zip(_FIELDS, fields, strict=True)}
    for name, value in (extras or {}).items():
        if name in _FIELDS or not isinstance(name, str):
            raise ValueError(
                f"An extra's name must be a string other than {_FIELDS}; got {name!r}."
            )
        named[name] = np.asarray(value)
    return named


def _as_keys(keys: ArrayLike) -> np.ndarray:
    keys = np.asarray(keys)
    if keys.ndim != 1 or (keys.size and keys.dtype.kind not in "iu"):
        raise ValueError(
            f"keys must be integers of shape [B]; got {keys.dtype} of shape {list(keys.shape)}."
        )
    return keys.astype(np.int64)
