"""A replay buffer that stores Q-values and carries rewards back through them."""

from __future__ import annotations  # Or help() spells out every ArrayLike.

from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

import rlops
from rlops._core.checking.scalars import check_fraction
from rlops._core.interop.private import hide_from_autograph
from rlops.replay import graphs
from rlops.replay.buffer import ReplayBuffer
from rlops.replay.fields import as_flags, check_actions, count_steps
from rlops.replay.interrupts import finish
from rlops.replay.nests import NestLike


class _CheckedFields(TypedDict):
    action: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, NestLike]


class QValueBuffer(ReplayBuffer):
    """A `ReplayBuffer` that also keeps the `[A]` Q-values behind each action.

    A batch's `extras` hold `q_values`, `old_q_values`, `estimation_error`, `life_lost` and
    `next_value`, the largest of `next_q_values` or NaN where none were given.

    >>> buffer = QValueBuffer(100)
    >>> buffer.add([0.0], 0, 0.0, [1.0], False, q_values=[0.0, 0.0])
    0
    >>> buffer.add([1.0], 1, 8.0, [2.0], True, q_values=[0.0, 0.0])
    1
    >>> buffer.update_all_q_values(discount=0.5).tolist()
    [4.0, 8.0]
    >>> buffer.q_values.tolist()
    [[4.0, 0.0], [0.0, 8.0]]
    """

    _KIND = "Q-value buffer"

    @property
    def q_values(self) -> np.ndarray:
        """A copy of the `[N, A]` values, in the order of `keys()`."""
        return self._column("q_values")

    @property
    def old_q_values(self) -> np.ndarray:
        """The `[N, A]` values as they were before the last sweep."""
        return self._column("old_q_values")

    @property
    def estimation_errors(self) -> np.ndarray:
        """The `[N]` absolute changes that the last sweep made."""
        return self._column("estimation_error")

    @hide_from_autograph
    def add(  # type: ignore[override]
        self,
        observation: NestLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: NestLike,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        *,
        q_values: ArrayLike,
        next_q_values: ArrayLike | None = None,
        life_lost: ArrayLike = False,
        extras: Mapping[str, NestLike] | None = None,
        env: int | None = None,
        priority: ArrayLike | None = None,
    ) -> int:
        """As `ReplayBuffer.add`, with these further arguments.

        Args:
          q_values: `[A]` at `observation`. Give an illegal action −inf.
          next_q_values: `[A]` at `next_observation`. Needed where a time limit ends the episode.
          life_lost: the game goes on, but no value flows back over this step. It is stored as
            `terminated`, so that sampled targets agree with the sweep.
        """
        graphs.refuse_if_traced("add", graphs.WRITE_CURE)
        fields = self._with_values(
            {}, action, terminated, truncated, q_values, next_q_values, life_lost, extras
        )
        return super().add(
            observation,
            reward=reward,
            next_observation=next_observation,
            env=env,
            priority=priority,
            **fields,
        )

    @hide_from_autograph
    def add_batch(  # type: ignore[override]
        self,
        observation: NestLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: NestLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        q_values: ArrayLike,
        next_q_values: ArrayLike | None = None,
        life_lost: ArrayLike | None = None,
        extras: Mapping[str, NestLike] | None = None,
        mask: ArrayLike | None = None,
        priorities: ArrayLike | None = None,
    ) -> np.ndarray:
        """As `add`, with a leading `[num_envs]` axis; see `ReplayBuffer.add_batch`."""
        graphs.refuse_if_traced("add_batch", graphs.WRITE_CURE)
        axes = {"num_envs": self.num_envs}
        fields = self._with_values(
            axes, action, terminated, truncated, q_values, next_q_values, life_lost, extras, mask
        )
        return super().add_batch(
            observation,
            reward=reward,
            next_observation=next_observation,
            mask=mask,
            priorities=priorities,
            **fields,
        )

    @hide_from_autograph
    def extend(  # type: ignore[override]
        self,
        observation: NestLike,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: NestLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None = None,
        *,
        q_values: ArrayLike,
        next_q_values: ArrayLike | None = None,
        life_lost: ArrayLike | None = None,
        extras: Mapping[str, NestLike] | None = None,
        env: int | None = None,
        priorities: ArrayLike | None = None,
    ) -> np.ndarray:
        """As `add`, with a leading `[T]` axis; see `ReplayBuffer.extend`.

        A step without `next_q_values` has a row of NaN there.
        """
        graphs.refuse_if_traced("extend", graphs.WRITE_CURE)
        axes = {"T": count_steps(reward)}
        fields = self._with_values(
            axes, action, terminated, truncated, q_values, next_q_values, life_lost, extras
        )
        return super().extend(
            observation,
            reward=reward,
            next_observation=next_observation,
            env=env,
            priorities=priorities,
            **fields,
        )

    @hide_from_autograph
    def update_all_q_values(self, *, discount: float = 0.99) -> np.ndarray:
        """Sweeps from each environment's newest transition back to its oldest.

        The taken action's value becomes `r + γ·max q[t+1]`, with `q[t+1]` already updated. At a
        termination or a lost life it becomes `r`. Where no successor is stored, as at a time
        limit and at the newest transition, `next_q_values` stand in; without them it stays.

        Returns:
          The `[N]` `estimation_errors`, ready for `update_priorities(keys(), errors)`.
        """
        graphs.refuse_if_traced("update_all_q_values", graphs.WRITE_CURE)
        discount = check_fraction("discount", discount)
        with self.lock:
            self._report_cuts()
            return self._sweep(discount) if len(self) else np.zeros(0, self._float)

    def _sweep(self, discount: float) -> np.ndarray:
        table, keys = self._table, self.keys()
        old, actions, rewards, terminated, next_values = (
            table.gather(name, keys)
            for name in ("q_values", "action", "reward", "terminated", "next_value")
        )
        # The environments lie end to end, so a cut at each one's newest step keeps them apart.
        cut = (table.stops_after(keys) & ~terminated) | ~self._ring.holds(keys + self.num_envs)
        stays = cut & ~terminated & np.isnan(next_values)
        rewards[stays] = old[stays, actions[stays]]
        swept, errors = rlops.backward_q_sweep(
            np.concatenate([old, np.zeros_like(old[:1])])[:, None],
            actions[:, None],
            rewards[:, None],
            np.where(terminated | stays, 0, discount).astype(self._float)[:, None],
            truncated=cut[:, None],
            next_values=next_values[:, None],
        )
        errors = np.array(errors)[:, 0]
        new = {
            "old_q_values": old,
            "q_values": np.asarray(swept)[:-1, 0],
            "estimation_error": errors,
        }
        finish(table.scatter, keys, new)
        return errors

    def _ended_episodes(self, keys: np.ndarray) -> np.ndarray:
        return super()._ended_episodes(keys) & ~self._table.gather("life_lost", keys)

    def _column(self, name: str) -> np.ndarray:
        graphs.refuse_if_traced(name, graphs.READ_CURE)
        with self.lock:
            self._check_not_empty()
            return self._table.gather(name, self.keys())

    def _with_values(
        self,
        axes: dict[str, int],
        action: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike | None,
        q_values: ArrayLike,
        next_q_values: ArrayLike | None,
        life_lost: ArrayLike | None,
        extras: Mapping[str, NestLike] | None,
        mask: ArrayLike | None = None,
    ) -> _CheckedFields:
        """The arguments for the base class, for these leading axes and their sizes."""
        rows = tuple(axes.values())

        def shaped(
            name: str, value: ArrayLike | None, shape: tuple[int, ...], missing: float
        ) -> np.ndarray:
            array = np.full(shape, missing) if value is None else np.asarray(value)
            if array.shape != shape:
                raise ValueError(f"{name} must have shape {list(shape)}; got {list(array.shape)}.")
            return as_flags(name, array) if isinstance(missing, bool) else array.astype(float)

        q_values = np.asarray(q_values, self._float)
        if q_values.shape[:-1] != rows or not q_values.ndim or not q_values.shape[-1]:
            raise ValueError(
                f"q_values must have shape [{', '.join([*axes, 'A'])}]; got {list(q_values.shape)}."
            )
        stored = shaped("mask", mask, rows, True)
        life_lost = shaped("life_lost", life_lost, rows, False)
        terminated = shaped("terminated", terminated, rows, False) | life_lost
        truncated = shaped("truncated", truncated, rows, False)
        next_value = shaped("next_q_values", next_q_values, q_values.shape, np.nan).max(axis=-1)
        if (stored & truncated & ~terminated & np.isnan(next_value)).any():
            raise ValueError(
                "A truncated step bootstraps, so it needs next_q_values without NaN: the Q-values "
                "of the episode's final observation."
            )
        own = {
            "q_values": q_values,
            "old_q_values": q_values,
            "estimation_error": np.zeros(rows, self._float),
            "life_lost": life_lost,
            "next_value": next_value.astype(self._float),
        }
        if taken := own.keys() & (extras or {}).keys():
            raise ValueError(f"QValueBuffer uses the extras {sorted(taken)}; choose other names.")
        if np.shape(action) == rows:
            action = np.where(stored, action, 0)
        return {
            "action": check_actions("action", action, rows, q_values.shape[-1]),
            "terminated": terminated,
            "truncated": truncated,
            "extras": {**own, **(extras or {})},
        }
