"""The stored transitions: a column for each array of each field, and observations' frames."""

import math
from collections.abc import Callable, Container, Mapping

import numpy as np

from rlops._core.storage import Metadata
from rlops.replay import native, nests
from rlops.replay.fields import FIELDS, FLAGS, SCALARS, Spec, conform
from rlops.replay.frames import (
    TOO_SMALL_TO_SHARE,
    FrameStack,
    SharedFrames,
    links_can_count,
    same_bytes,
)
from rlops.replay.nests import Nest, NestLike, Structure
from rlops.replay.restoring import SavedArray, restore_into
from rlops.replay.ring import Ring

COLUMNS, FRAMES, CUTS = "columns/", "frames/", "cuts"


class Table:
    """Keeps rows in the structure, shapes and types of the first one. It is not thread-safe.

    There is a cut after a row that ends no episode, and whose next observation is not the
    observation of the row after it. Observations are compared as bytes, so NaN equals itself.
    """

    def __init__(self, ring: Ring, reward_dtype: np.dtype, frame_stack: FrameStack | None) -> None:
        self.ring, self.reward_dtype, self._frame_stack = ring, reward_dtype, frame_stack
        self.structures: dict[str, Structure] = {}
        self._specs: dict[str, Spec] = {}
        self._columns: dict[str, np.ndarray] = {}
        # By the path in `observation`. Each holds that array of `next_observation` too.
        self._frames: dict[str, SharedFrames] = {}
        # The other paths in `observation`, each with the type in which to compare it.
        self._unshared: dict[str, np.dtype] = {}
        self._cuts = np.zeros(ring.capacity, bool)
        self.has_new_cuts = False
        # Made at the first read, and again once the overflow that it saw has moved.
        self._gather: native.Gather | None = None
        self._overflow_rooms: list[int] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_gather": None, "_overflow_rooms": None}

    @property
    def nbytes(self) -> int:
        columns = sum(column.nbytes for column in self._columns.values())
        return self._cuts.nbytes + columns + sum(frames.nbytes for frames in self._frames.values())

    def as_row(self, fields: Mapping[str, NestLike]) -> dict[str, np.ndarray]:
        """The arrays of a transition by path, for `write`. A refused one changes nothing."""
        structures = self.structures or self._structures_of(fields)
        leaves = _flatten(structures, fields)
        self._check(structures, leaves, batch_axes=0)
        return leaves

    def as_rows(self, envs: np.ndarray, fields: Mapping[str, NestLike]) -> dict[str, np.ndarray]:
        """As `as_row`, for the rows `envs` of `[num_envs, ...]` fields."""
        ring, structures = self.ring, self.structures or self._structures_of(fields)
        leaves = _flatten(structures, fields, ring.num_envs)
        _check_first_axis("add_batch", leaves, "num_envs", ring.num_envs)
        if len(envs) < ring.num_envs:
            leaves = {path: value[envs] for path, value in leaves.items()}
        self._check(structures, leaves, batch_axes=1)
        return leaves

    def as_run(self, count: int, fields: Mapping[str, NestLike]) -> dict[str, np.ndarray]:
        """As `as_row`, for `[count, ...]` fields of consecutive steps."""
        structures = self.structures or self._structures_of(fields)
        leaves = _flatten(structures, fields, count)
        _check_first_axis("extend", leaves, "T", count)
        if count:
            self._check(structures, leaves, batch_axes=1, first_step=slice(1))
        return leaves

    def as_extras(
        self, extras: Mapping[str, NestLike], shape: tuple[int, ...]
    ) -> dict[str, np.ndarray]:
        """Some of the extras, with these leading axes, as rows by path, for `scatter`."""
        leaves: dict[str, np.ndarray] = {}
        for name, value in extras.items():
            if name in FIELDS or name not in self.structures:
                stored = [name for name in self.structures if name not in FIELDS]
                raise ValueError(f"update_extras: {name!r} is not among the extras, {stored}.")
            self.structures[name].flatten(value, leaves)
        for path, value in leaves.items():
            spec = self._specs[path]
            if value.shape != shape + spec.shape:
                raise ValueError(
                    f"update_extras: {path} must have shape {[*shape, *spec.shape]}, with the axes "
                    f"of keys first; got {list(value.shape)}."
                )
            rows = conform(path, value, spec, len(shape))
            leaves[path] = rows.reshape(math.prod(shape), *spec.shape)
        return leaves

    def write(self, key: int, row: Mapping[str, np.ndarray], may_cut: bool) -> None:
        """Stores its environment's next row, `key`. To do that twice does no harm."""
        ring, follows = self.ring, True
        for path, frames in self._frames.items():
            follows &= frames.write(key, row[path], row[f"next_{path}"])
        if may_cut:
            before = key - ring.num_envs
            for path, dtype in self._unshared.items():
                led_to = self._columns[f"next_{path}"][before % ring.capacity]
                follows &= _as_type(led_to, dtype).tobytes() == _as_type(row[path], dtype).tobytes()
            if not follows and before >= 0 and not self.stops_after(before):
                self._cut_after(before)
        slot = key % ring.capacity
        for path, column in self._columns.items():
            column[slot] = row[path]
        self._cuts[slot] = False
        ring.written[key % ring.num_envs] = key // ring.num_envs + 1

    def write_many(self, keys: np.ndarray, rows: Mapping[str, np.ndarray], may_cut: bool) -> None:
        """As `write`, for rows of different environments."""
        ring, slots, jumps = self.ring, keys % self.ring.capacity, []
        for path, frames in self._frames.items():
            jumps += frames.write_many(keys, rows[path], rows[f"next_{path}"])
        if may_cut:
            for path, dtype in self._unshared.items():
                led_to = self._columns[f"next_{path}"].take(slots - ring.num_envs, axis=0)
                led_to, seen = _as_type(led_to, dtype), _as_type(rows[path], dtype)
                if led_to.tobytes() != seen.tobytes():
                    jumps += keys[~same_bytes(led_to, seen)].tolist()
            for key in jumps:
                if key >= ring.num_envs and not self.stops_after(key - ring.num_envs):
                    self._cut_after(key - ring.num_envs)
        for path, column in self._columns.items():
            column[slots] = rows[path]
        self._cuts[slots] = False
        ring.written[keys % ring.num_envs] = keys // ring.num_envs + 1

    def plan_run(
        self, keys: np.ndarray, rows: Mapping[str, np.ndarray], may_cut: bool
    ) -> Callable[[], None]:
        """The call that does what `write` would for each of one environment's next rows.

        Nothing changes until then. It only assigns what is worked out here, so it may be repeated.
        """
        ring, follows = self.ring, np.ones(len(keys), bool)
        before = keys.item(0) - ring.num_envs
        frame_writes = []
        for path, frames in self._frames.items():
            shared, write_frames = frames.plan_run(keys, rows[path], rows[f"next_{path}"])
            follows &= shared
            frame_writes.append(write_frames)
        for path, dtype in self._unshared.items():
            led_to = self.gather(f"next_{path}", np.array([before])), rows[f"next_{path}"][:-1]
            seen = _as_type(rows[path], dtype)
            follows[:1] &= same_bytes(_as_type(led_to[0], dtype), seen[:1])
            follows[1:] &= same_bytes(_as_type(led_to[1], dtype), seen[1:])
        jumps = ~follows & bool(may_cut)
        cuts_before = jumps[0] and before >= 0 and not self.stops_after(before)
        cuts = np.append(jumps[1:], False) & ~rows["terminated"] & ~rows["truncated"]
        kept = slice(-ring.rows_per_env, None)
        slots = keys[kept] % ring.capacity

        def write() -> None:
            if cuts_before:
                self._cut_after(before)
            for write_frames in frame_writes:
                write_frames()
            for path, column in self._columns.items():
                column[slots] = rows[path][kept]
            self._cuts[slots] = cuts[kept]
            self.has_new_cuts |= bool(cuts.any())
            ring.written[before % ring.num_envs] = keys[-1] // ring.num_envs + 1

        return write

    def shows(self, key: int, side: str, row: Mapping[str, np.ndarray]) -> bool:
        """Whether the observation of `row` is that of `key`, or with the side "next_" its next."""
        return all(
            np.array_equal(self.gather(side + path, np.array([key]))[0], row[path], equal_nan=True)
            for path in self.structures["observation"].paths()
        )

    def is_cut(self, keys: np.ndarray) -> np.ndarray:
        """Whether there is a cut after each row."""
        return self._cuts[keys % self.ring.capacity]

    def stops_after(self, keys: np.ndarray | int) -> np.ndarray:
        """Whether each row ends its episode, or has a cut after it."""
        slots, columns = keys % self.ring.capacity, self._columns
        return columns["terminated"][slots] | columns["truncated"][slots] | self._cuts[slots]

    def end_episodes(self, env: int | None = None) -> None:
        """Marks the newest row of `env`, or of each, as truncated, unless it terminated."""
        if self.ring.size:
            slots = self.ring.newest_keys(1) % self.ring.capacity
            slots = slots if env is None else slots[slots % self.ring.num_envs == env]
            self._columns["truncated"][slots] |= ~self._columns["terminated"][slots]

    def read(self, first: np.ndarray, last: np.ndarray) -> dict[str, Nest]:
        """Copies of every field: the flags and `next_*` at the keys `last`, the rest at `first`."""
        arrays = (self._native_gather() or self._gather_in_numpy)(first, last)
        leaves = dict(zip(self._columns, arrays, strict=False))
        for path in reversed(self._frames):
            both = arrays.pop()
            leaves[path], leaves["next_" + path] = both[0], both[1]
        if leaves.keys() == self.structures.keys():  # No field is a nest.
            return leaves
        return {name: structure.build(leaves) for name, structure in self.structures.items()}

    def gather(self, path: str, keys: np.ndarray) -> np.ndarray:
        """A copy of one array's rows."""
        if path in self._columns:
            return self._columns[path].take(keys % self.ring.capacity, axis=0)
        frames = self._frames[path.removeprefix("next_")]
        return frames.read(keys, keys)[int(path.startswith("next_"))]

    def scatter(self, keys: np.ndarray, rows: Mapping[str, np.ndarray]) -> None:
        """Overwrites rows of arrays, by path, that are no part of an observation."""
        for path, values in rows.items():
            self._columns[path][keys % self.ring.capacity] = values

    def state(self) -> tuple[dict[str, np.ndarray], Metadata]:
        """Views of the arrays that `restore` needs, and its JSON."""
        used = self.ring.slots_used
        arrays = {COLUMNS + path: column[:used] for path, column in self._columns.items()}
        for path, frames in self._frames.items():
            arrays |= frames.state(f"{FRAMES}{path}/")
        arrays[CUTS] = self._cuts[:used]
        arrays["written"] = self.ring.written.view()
        return arrays, {
            "fields": [[name, structure.describe()] for name, structure in self.structures.items()],
            "frames": {path: frames.describe() for path, frames in self._frames.items()},
        }

    def restore(self, arrays: Mapping[str, SavedArray], metadata: Metadata) -> None:
        """Takes `state()` back. Before format 3 there are no cuts; in 1 each column is a field."""
        ring = self.ring
        ring.written[:] = np.array(arrays["written"], np.int64).reshape(ring.num_envs)
        if ring.written.min() < 0:
            raise ValueError("written is negative")
        if metadata.get("version", 1) >= 3:
            self._cuts = restore_into(self._cuts, CUTS, arrays[CUTS], ring.slots_used)
            self.has_new_cuts = bool(self._cuts.any())
        saved = {k.removeprefix(COLUMNS): v for k, v in arrays.items() if k.startswith(COLUMNS)}
        for path, rows in saved.items():
            self._specs[path] = Spec(rows.shape[1:], rows.dtype)
            empty = np.zeros((ring.capacity, *rows.shape[1:]), rows.dtype)
            self._columns[path] = restore_into(empty, path, rows, ring.slots_used)
        for path, about in metadata.get("frames", {}).items():
            spec = Spec(tuple(about["shape"]), np.dtype(about["dtype"]))
            self._specs[path] = self._specs[f"next_{path}"] = spec
            self._frames[path] = SharedFrames(ring, *spec, about["depth"], about["axis"])
            self._frames[path].restore(f"{FRAMES}{path}/", arrays)
        fields = metadata.get("fields", [(name, None) for name in saved])
        self.structures = {name: nests.from_description(name, about) for name, about in fields}

        needed = {path for structure in self.structures.values() for path in structure.paths()}
        if ring.size:
            needed |= set(FIELDS) - set(self.structures)
        if odd := needed ^ set(self._specs):
            raise ValueError(f"the columns {sorted(odd)} are missing or belong to no field")
        if any(self._specs.get(path, spec) != spec for path, spec in self._scalar_specs().items()):
            raise ValueError("rewards or flags have the wrong shape or type")
        if self.structures:
            self._unshared = _unshared_types(self.structures, self._specs, self._frames)

    def _gather_in_numpy(self, first: np.ndarray, last: np.ndarray) -> list[np.ndarray]:
        early = first % self.ring.capacity
        late = early if last is first else last % self.ring.capacity
        columns = self._columns.items()
        rows = [column.take(late if _at_last(path) else early, axis=0) for path, column in columns]
        return rows + [frames.read(first, last) for frames in self._frames.values()]

    def _native_gather(self) -> native.Gather | None:
        rooms = [frames.overflow_room for frames in self._frames.values()]
        if rooms != self._overflow_rooms:
            columns = self._columns.items()
            arrays = [native.StoredArray(x.shape[1:], x, _at_last(path)) for path, x in columns]
            arrays += [frames.as_stored_array() for frames in self._frames.values()]
            self._gather = native.Gather(arrays) if native.is_chosen() else None
            self._overflow_rooms = rooms
        return self._gather

    def _cut_after(self, key: int) -> None:
        self.has_new_cuts = self._cuts[key % self.ring.capacity] = True

    def _structures_of(self, fields: Mapping[str, NestLike]) -> dict[str, Structure]:
        examples = {**fields, "next_observation": fields["observation"]}
        return {
            name: nests.Leaf(name) if name in SCALARS else nests.structure_of(name, value)
            for name, value in examples.items()
        }

    def _check(
        self,
        structures: dict[str, Structure],
        leaves: dict[str, np.ndarray],
        batch_axes: int,
        first_step: slice | tuple[()] = (),
    ) -> None:
        """Casts `leaves` to their stored types. The first ones to pass set those, for good."""
        specs = self._specs or self._specs_of(structures, leaves, batch_axes)
        for path, value in leaves.items():
            spec = specs[path]
            if value.dtype != spec.dtype or value.shape[batch_axes:] != spec.shape:
                leaves[path] = conform(path, value, spec, batch_axes)
        if not self._specs:
            if self._frame_stack:
                paths = structures["observation"].paths()
                first = {path: value[first_step] for path, value in leaves.items()}
                self._frame_stack.refuse_another_axis(paths, first, batch_axes)
            self._allocate(structures, specs)

    def _specs_of(
        self, structures: dict[str, Structure], leaves: dict[str, np.ndarray], batch_axes: int
    ) -> dict[str, Spec]:
        specs = {path: Spec(x.shape[batch_axes:], x.dtype) for path, x in leaves.items()}
        if len(specs) != sum(len(list(structure.paths())) for structure in structures.values()):
            raise ValueError("An extra's name is the path of another array; choose another.")
        for path in structures["observation"].paths():
            specs[f"next_{path}"] = Spec(specs[path].shape, specs[f"next_{path}"].dtype)
        specs |= self._scalar_specs()
        for path, value in leaves.items():
            conform(path, value, specs[path], batch_axes)
        return specs

    def _scalar_specs(self) -> dict[str, Spec]:
        # These types are fixed, since a first reward of 0 must not make the column an integer.
        flag = Spec((), np.dtype(bool))
        return {"reward": Spec((), self.reward_dtype), "terminated": flag, "truncated": flag}

    def _allocate(self, structures: dict[str, Structure], specs: dict[str, Spec]) -> None:
        observation = {path: specs[path] for path in structures["observation"].paths()}
        stack = self._frame_stack
        if stack and not any(stack.fits(spec.shape) for spec in observation.values()):
            shapes = ", ".join(f"{path} is {list(s.shape)}" for path, s in observation.items())
            raise ValueError(
                f"With frame_stack={stack.depth}, an observation must have a multiple of "
                f"{stack.depth} along frame_axis={stack.axis}; {shapes}."
            )
        frames = {}
        shareable = observation if links_can_count(self.ring, stack.depth if stack else 1) else {}
        for path, (shape, dtype) in shareable.items():
            size, next_dtype = math.prod(shape) * dtype.itemsize, specs[f"next_{path}"].dtype
            if stack and stack.is_worth_sharing(shape, dtype):
                if next_dtype != dtype:
                    raise ValueError(
                        f"With frame_stack, next_{path} must have the type of {path}, {dtype}; "
                        f"got {next_dtype}."
                    )
                axis = stack.axis % len(shape)
                frames[path] = SharedFrames(self.ring, shape, dtype, stack.depth, axis)
            elif size > TOO_SMALL_TO_SHARE and next_dtype == dtype:
                frames[path] = SharedFrames(self.ring, shape, dtype, 1, 0)
        columns = {
            path: np.zeros((self.ring.capacity, *shape), dtype)
            for path, (shape, dtype) in specs.items()
            if path.removeprefix("next_") not in frames
        }
        unshared = _unshared_types(structures, specs, frames)
        # In one call, which no interrupt can divide.
        vars(self).update(
            structures=structures,
            _specs=specs,
            _columns=columns,
            _frames=frames,
            _unshared=unshared,
        )


def _unshared_types(
    structures: Mapping[str, Structure], specs: Mapping[str, Spec], shared: Container[str]
) -> dict[str, np.dtype]:
    """For each array of an observation that is stored twice, the type that both copies round to."""
    types = {}
    for path in structures["observation"].paths():
        if path not in shared:
            both = specs[path].dtype, specs[f"next_{path}"].dtype
            floats = sorted(dtype for dtype in both if dtype.kind == "f")
            types[path] = np.result_type(*(floats[:1] or both)).newbyteorder("=")
    return types


def _as_type(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return array if array.dtype == dtype else array.astype(dtype)  # Faster than `copy=False`.


def _at_last(path: str) -> bool:
    """Whether a window gives this array from its last step."""
    return path in FLAGS or path.startswith("next_")


def _check_first_axis(caller: str, leaves: Mapping[str, np.ndarray], axis: str, size: int) -> None:
    for path, value in leaves.items():
        if value.shape[:1] != (size,):
            raise ValueError(
                f"{caller}: {path} must have shape [{axis}, ...] with {axis} = {size}; got "
                f"{list(value.shape)}."
            )


def _flatten(
    structures: Mapping[str, Structure], fields: Mapping[str, NestLike], num_envs: int = 0
) -> dict[str, np.ndarray]:
    if fields.keys() != structures.keys():
        raise ValueError(
            f"every transition must have the fields {sorted(structures)}; got {sorted(fields)}."
        )
    leaves: dict[str, np.ndarray] = {}
    for name, structure in structures.items():
        structure.flatten(fields[name], leaves, num_envs)
    return leaves
