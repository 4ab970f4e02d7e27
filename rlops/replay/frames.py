"""Stores each frame of one observation array once, however many rows show it."""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from rlops._core.storage import Metadata
from rlops.replay.native import StoredArray
from rlops.replay.restoring import SavedArray, restore_into
from rlops.replay.ring import Ring

# Up to this size, the two 4-byte links to a frame eat most of what sharing it would save.
TOO_SMALL_TO_SHARE = 16
# From this many environments on, comparing all at once beats a loop.
_VECTOR_ROWS = 8
# Long runs are compared this many bytes at a time, so that no temporary is as large as they are.
_BLOCK_BYTES = 1 << 22


class FrameStack(NamedTuple):
    """An observation holds `depth` frames along `axis`."""

    depth: int
    axis: int

    def fits(self, shape: tuple[int, ...]) -> bool:
        return -len(shape) <= self.axis < len(shape) and shape[self.axis] % self.depth == 0

    def is_worth_sharing(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        size = math.prod(shape) * dtype.itemsize
        return self.fits(shape) and size > self.depth * TOO_SMALL_TO_SHARE

    def refuse_another_axis(
        self, paths: Iterable[str], leaves: Mapping[str, np.ndarray], batch_axes: int
    ) -> None:
        """84 is a multiple of 4 too, so a wrong axis fits Atari's frames, and shares none."""
        stacks = [(path, leaves[path], leaves[f"next_{path}"]) for path in paths]
        stacks = [stack for stack in stacks if self.fits(stack[1].shape[batch_axes:])]
        if any(self._moves_on(old, new, batch_axes) for _, old, new in stacks):
            return
        for path, old, new in stacks:
            for axis in range(old.ndim - batch_axes):
                if self._replace(axis=axis)._moves_on(old, new, batch_axes):
                    raise ValueError(
                        f"The frames of {path} move on along axis {axis}, not along frame_axis="
                        f"{self.axis}, so each would be stored several times. Pass "
                        f"frame_axis={axis}."
                    )

    def _moves_on(self, old: np.ndarray, new: np.ndarray, batch_axes: int) -> bool:
        """Whether `new` begins with all frames of `old` but the first."""
        shape = old.shape[batch_axes:]
        if not self.is_worth_sharing(shape, old.dtype):
            return False
        axis = self.axis % len(shape) + batch_axes
        before, after = np.split(old, self.depth, axis), np.split(new, self.depth, axis)
        return np.array_equal(before[1:], after[:-1], equal_nan=True)


class SharedFrames:
    """An array of `observation` and its twin in `next_observation`, each `depth` frames deep.

    A row is `2 * depth` links to frames. The newest frame of its next observation goes into a ring.
    The others are those of the row before, if their bytes are the same. Where they are not, as
    after a reset, they go into an overflow that grows as needed.

    A row links to ring frames up to `depth` steps older than itself, so the frames and links keep
    that many more rows than the buffer. A row's place among them is its position.
    """

    def __init__(
        self, rows: Ring, shape: tuple[int, ...], dtype: np.dtype, depth: int, axis: int
    ) -> None:
        self._rows, self._shape, self._depth, self._axis = rows, shape, depth, axis
        self._step = rows.num_envs
        self._positions = rows.capacity + depth * rows.num_envs
        self._most_overflow = (2 * depth - 1) * (self._positions + 1)
        # In memory, a stack is `runs` times one run of each frame.
        runs = math.prod(shape[:axis])
        run = math.prod(shape[axis:]) // depth
        self._stack_shape = runs, depth, run
        self._ring = np.zeros((self._positions, runs, run), dtype)
        self._overflow = np.zeros((0, runs, run), dtype)
        self._overflow_used = 0
        self._free: list[int] = []
        self._links = np.zeros((self._positions, 2, depth), np.int32)
        # By environment, its newest key and the bytes of that row's next stack.
        self._newest: dict[int, tuple[int, bytes]] = {}
        # The bytes of a stack that an earlier stack shows too, one run further on.
        self._run_bytes = run * dtype.itemsize
        older = np.repeat(np.arange(depth) < depth - 1, self._run_bytes)
        self._older_bytes = np.tile(older, runs)[: -self._run_bytes]

    @property
    def nbytes(self) -> int:
        return self._ring.nbytes + self._overflow.nbytes + self._links.nbytes

    @property
    def overflow_room(self) -> int:
        """When this changes, the overflow has moved in memory."""
        return len(self._overflow)

    def write(self, key: int, observation: np.ndarray, next_observation: np.ndarray) -> bool:
        """Stores its environment's next row, `key`, and says whether that follows on."""
        position = key % self._positions
        stack = observation.reshape(self._stack_shape)
        next_stack = next_observation.reshape(self._stack_shape)
        links = self._links[position - self._step, 1].tolist()
        # Bytes tell 0.0 from −0.0, and let NaN equal itself.
        follows = key >= self._step and self._next_bytes(key - self._step) == stack.tobytes()
        if not follows:
            links = self._keep_in_overflow(stack)
        if self._depth == 1 or self._moves_on_by_a_frame(stack, next_stack):
            next_links = [*links[1:], position]
        else:
            next_links = [*self._keep_in_overflow(next_stack[:, :-1]), position]
        dropped = self._links[position].ravel().tolist()
        self._ring[position] = next_stack[:, -1]
        self._links[position] = links, next_links
        if self._depth > 1:
            self._newest[key % self._step] = key, next_stack.tobytes()
        if max(dropped) >= self._positions:
            self._release(dropped, position)
        return follows

    def write_many(
        self, keys: np.ndarray, observations: np.ndarray, next_observations: np.ndarray
    ) -> list[int]:
        """As `write`, for rows of different environments. Gives the keys that do not follow on."""
        regular = np.zeros(len(keys), bool)
        if self._depth == 1 and len(keys) >= _VECTOR_ROWS:
            positions = keys % self._positions
            before = (positions - self._step) % self._positions
            follows = same_bytes(self._ring[before], observations)
            frees_nothing = self._links[positions, 0, 0] < self._positions
            regular = follows & frees_nothing & (keys >= self._step)
            positions = positions[regular]
            self._ring[positions] = next_observations[regular].reshape(-1, *self._ring.shape[1:])
            self._links[positions, 0, 0], self._links[positions, 1, 0] = before[regular], positions
        return [
            keys.item(row)
            for row in (~regular).nonzero()[0].tolist()
            if not self.write(keys.item(row), observations[row], next_observations[row])
        ]

    def plan_run(
        self, keys: np.ndarray, observations: np.ndarray, next_observations: np.ndarray
    ) -> tuple[np.ndarray, Callable[[], None]]:
        """For one environment's next rows: whether each follows on, and the call that stores them.

        Nothing changes until that call, and it may be repeated.
        """
        first = keys.item(0)
        sides = [
            x.reshape(len(keys), *self._stack_shape) for x in (observations, next_observations)
        ]
        follows = np.append(
            first >= self._step and self._next_bytes(first - self._step) == sides[0][0].tobytes(),
            same_bytes(sides[1][:-1], sides[0][1:]),
        )
        links, fresh = self._links_of_run(keys, sides[0], sides[1], follows)
        kept = slice(-(self._positions // self._step), None)
        positions, links = keys[kept] % self._positions, links[kept]

        # Only the fresh frames that the kept rows show need places, the lowest free ones first.
        is_fresh = links < 0
        needed, ranks = np.unique(~links[is_fresh], return_inverse=True)
        free = np.union1d(np.array(self._free, np.int64), self._freed_by_run(positions, links))
        used = self._overflow_used + max(len(needed) - len(free), 0)
        places = np.append(free, np.arange(self._overflow_used, used))[: len(needed)]
        links[is_fresh] = self._positions + places[ranks]
        overflow, still_free = self._overflow_for(used), free[len(needed) :].tolist()
        row, side, frame = fresh[needed].T

        def write() -> None:
            for index, stacks in enumerate(sides):
                chosen = side == index
                overflow[places[chosen]] = stacks[row[chosen], :, frame[chosen]]
            self._overflow, self._overflow_used, self._free = overflow, used, still_free
            self._ring[positions] = sides[1][kept, :, -1]
            self._links[positions] = links

        return follows, write

    def read(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """`[2, ...]`: the observations of the keys `first`, and the next ones of `last`."""
        sides = (
            self._links[keys % self._positions, side] for side, keys in enumerate((first, last))
        )
        links = np.array(list(sides))
        frames = self._ring.take(links, axis=0, mode="clip")
        beyond = links >= self._positions
        frames[beyond] = self._overflow[links[beyond] - self._positions]
        if self._stack_shape[0] == 1:
            return frames.reshape(2, *first.shape, *self._shape)
        # Frame by frame, since NumPy is slow where its innermost loop is short.
        stacks = np.empty((2, *first.shape, *self._stack_shape), frames.dtype)
        for index in range(self._depth):
            stacks[..., index, :] = frames[..., index, :, :]
        return stacks.reshape(2, *first.shape, *self._shape)

    def as_stored_array(self) -> StoredArray:
        """What the native twin of `read` needs, for as long as `overflow_room` stays the same."""
        return StoredArray(self._shape, self._ring, links=self._links, overflow=self._overflow)

    def describe(self) -> Metadata:
        """The constructor's arguments, as JSON."""
        dtype = self._ring.dtype.str
        return {"shape": self._shape, "dtype": dtype, "depth": self._depth, "axis": self._axis}

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        """Views of what `restore` needs."""
        return {
            f"{prefix}ring": self._ring[: self._positions_used()],
            f"{prefix}links": self._links[: self._positions_used()],
            f"{prefix}overflow": self._overflow[: self._overflow_used],
        }

    def restore(self, prefix: str, arrays: Mapping[str, SavedArray]) -> None:
        """Takes `state()` back, once the rows' ring has been restored."""

        def restored(target: np.ndarray, name: str, rows: int) -> np.ndarray:
            return restore_into(target, prefix + name, arrays[prefix + name], rows)

        used, overflow_used = self._positions_used(), arrays[f"{prefix}overflow"].shape[0]
        self._ring = restored(self._ring, "ring", used)
        self._links = restored(self._links, "links", used)
        self._overflow = restored(self._new_overflow(overflow_used), "overflow", overflow_used)
        self._overflow_used = overflow_used
        links = self._links[:used]
        if used and not 0 <= links.min() <= links.max() < self._positions + overflow_used:
            raise ValueError(f"{prefix}links names frames that are not there")
        unused = np.ones(overflow_used, bool)
        unused[links[links >= self._positions] - self._positions] = False
        self._free = np.flatnonzero(unused).tolist()  # Sorted, and so a heap.

    def _positions_used(self) -> int:
        return min(int(self._rows.written.max()) * self._step, self._positions)

    def _next_bytes(self, key: int) -> bytes:
        """The next observation of an environment's newest row."""
        if self._depth == 1:
            return self._ring[key % self._positions].tobytes()
        remembered, stack = self._newest.get(key % self._step, (-1, b""))
        return stack if remembered == key else self.read(*np.full((2, 1), key))[1].tobytes()

    def _moves_on_by_a_frame(self, stack: np.ndarray, next_stack: np.ndarray) -> bool:
        # Comparing slices of the frame axis would be many times slower where that axis is last.
        old, new = stack.ravel().view(np.uint8), next_stack.ravel().view(np.uint8)
        differs = old[self._run_bytes :] != new[: -self._run_bytes]
        return not (differs & self._older_bytes).any()

    def _links_of_run(
        self, keys: np.ndarray, stacks: np.ndarray, next_stacks: np.ndarray, follows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The links that `write` would give consecutive rows, and their frames for the overflow.

        Those frames are `[frames, 3]`: a row, a side and a place in the stack. A link `~i` stands
        for the i-th of them.
        """
        depth = self._depth
        moves_on = same_bytes(stacks[:, :, 1:], next_stacks[:, :, :-1])
        is_fresh = np.zeros((len(keys), 2, depth), bool)
        is_fresh[~follows, 0], is_fresh[~moves_on, 1, :-1] = True, True
        for side, frames in enumerate((stacks, next_stacks)):
            for index in range(1, depth):  # A frame repeated as padding is kept once.
                rows = np.flatnonzero(is_fresh[:, side, index])
                repeats = same_bytes(frames[rows, :, index], frames[rows, :, index - 1])
                is_fresh[rows, side, index] = ~repeats
        links = -is_fresh.cumsum().reshape(is_fresh.shape)

        # Frames move towards the front of a stack, so each place follows from the one behind it.
        earlier = self._links[(keys.item(0) - self._step) % self._positions, 1]
        links[:, 1, -1] = keys % self._positions
        for index in reversed(range(depth)):
            led_to = np.append(earlier[index], links[:-1, 1, index])
            np.copyto(links[:, 0, index], led_to, where=follows)
            if index:
                np.copyto(links[:, 1, index - 1], links[:, 0, index], where=moves_on)
        return links, np.argwhere(is_fresh)

    def _freed_by_run(self, positions: np.ndarray, links: np.ndarray) -> np.ndarray:
        """The places in the overflow that no row uses once `positions` have these links."""
        dropped, shown = self._links[positions], links[links >= self._positions]
        if len(positions) < self._positions // self._step:
            shown = np.append(shown, self._links[(positions[-1] + self._step) % self._positions])
        return np.setdiff1d(dropped[dropped >= self._positions], shown) - self._positions

    def _keep_in_overflow(self, stack: np.ndarray) -> list[int]:
        """Links to the frames of `stack`. A frame repeated as padding is kept once."""
        links: list[int] = []
        for index in range(stack.shape[1]):
            frame = stack[:, index]
            if links and frame.tobytes() == stack[:, index - 1].tobytes():
                links.append(links[-1])
                continue
            place = self._take_overflow_place()
            self._overflow[place] = frame
            links.append(self._positions + place)
        return links

    def _take_overflow_place(self) -> int:
        # The lowest free place, so that a loaded buffer makes the choices that the saved one would.
        if self._free:
            return heapq.heappop(self._free)
        self._overflow = self._overflow_for(self._overflow_used + 1)
        self._overflow_used += 1
        return self._overflow_used - 1

    def _overflow_for(self, frames: int) -> np.ndarray:
        """The overflow, or a larger copy if it has no room for so many frames."""
        if frames <= len(self._overflow):
            return self._overflow
        larger = self._new_overflow(frames)
        larger[: len(self._overflow)] = self._overflow
        return larger

    def _new_overflow(self, frames: int) -> np.ndarray:
        room = min(1 << (frames - 1).bit_length(), self._most_overflow) if frames else 0
        return np.zeros((max(room, frames), *self._ring.shape[1:]), self._ring.dtype)

    def _release(self, dropped: list[int], position: int) -> None:
        """Frees the overflow that only the row once at `position` used."""
        # Only neighbours share. The earlier one can if an interrupt cut the last write short.
        later = self._links[(position + self._step) % self._positions, 0].tolist()
        earlier = self._links[position - self._step, 1].tolist()
        for link in set(dropped).difference(later, earlier):
            if link >= self._positions:
                heapq.heappush(self._free, link - self._positions)


def links_can_count(rows: Ring, depth: int) -> bool:
    """Whether 32-bit links reach every frame that so many rows could need."""
    return 2 * depth * (rows.capacity + depth * rows.num_envs + 1) < 2**31


def same_bytes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each row of `first` has the bytes of that row of `second`."""
    if not first.size:
        return np.ones(len(first), bool)
    if first.nbytes > _BLOCK_BYTES and len(first) > 1:
        half = len(first) // 2
        halves = same_bytes(first[:half], second[:half]), same_bytes(first[half:], second[half:])
        return np.concatenate(halves)
    same = first.ravel().view(np.uint8) == second.ravel().view(np.uint8)
    return same.reshape(len(first), -1).all(axis=1)
