"""A comparison with rlax, written once and read in two environments.

rlax cannot be installed beside TensorFlow Probability, so it runs in another interpreter. Both
import the files in `rlax_entries/`, which must therefore take `rlops`, `tf`, `rlax`, `jax` and
`jnp` from here, and touch them only inside functions.
"""

import importlib
import pkgutil
import zlib

import numpy as np

from tests.conformance.samples import SIZES, size_of


class Lazy:
    """A module that is imported on first use, and remembers which of its names were used."""

    def __init__(self, module):
        self._module, self.used = module, set()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        self.used.add(name)
        return getattr(importlib.import_module(self._module), name)


rlops, tf, rlax, jax, jnp = map(Lazy, ("rlops", "tensorflow", "rlax", "jax", "jax.numpy"))


class Entry:
    """Two functions that must agree in value and in gradient.

    Args:
      names: the public names of rlax that `theirs` uses and so vouches for, separated by spaces.
      ours: takes the samples in order as float64, int64 and bool tensors, and returns a tensor or
        nested tuples of them.
      theirs: the same in JAX. It is compiled with `jax.jit` unless `jit` is false.
      variant: tells several entries for the same names apart.
      tolerance: relative to each result's largest entry. Say in a comment why it is raised.
      constants: samples by which rlops on purpose gives no gradient, though rlax does.
      sizes: overrides `SIZES`.
      **samples: a `Sample` for each argument.
    """

    def __init__(
        self,
        names,
        ours,
        theirs,
        /,
        variant="",
        tolerance=1e-9,
        constants=(),
        jit=True,
        sizes=None,
        **samples,
    ):
        self.names, self.ours, self.theirs = names.split(), ours, theirs
        self.id = self.names[0] + (f"-{variant}" if variant else "")
        self.tolerance, self.constants, self.jit = tolerance, constants, jit
        self.sizes, self.samples = SIZES | (sizes or {}), samples
        self.floats = [name for name, sample in samples.items() if sample.is_float]

    def draw(self, seed):
        rng = np.random.default_rng([zlib.crc32(self.id.encode()), seed])
        inputs = {}
        for name, sample in self.samples.items():
            shape = tuple(size_of(token, self.sizes) for token in sample.shape.split())
            inputs[name] = np.asarray(sample.draw(rng, shape, self.sizes))
        return inputs


def weights(position, shape):
    """Fixed weights on one result, so that the gradient of one sum covers all results."""
    return np.cos(np.arange(np.prod(shape, dtype=int)) + position).reshape(shape)


def rows(function, **options):
    """Batches a function of rlax over the first axis of every argument."""
    return jax.vmap(lambda *x: function(*x, **options))


def columns(function, **options):
    """Batches a function of rlax over the second axis of `[T, B, ...]` arguments."""
    return jax.vmap(lambda *x: function(*x, **options), 1, 1)


def modules():
    package = importlib.import_module(f"{__package__}.rlax_entries")
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def entries():
    found = [entry for module in modules() for entry in module.ENTRIES]
    by_id = {entry.id: entry for entry in found}
    assert len(by_id) == len(found), "two entries need a variant to tell them apart"
    return by_id
