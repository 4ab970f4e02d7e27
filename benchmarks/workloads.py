"""The workloads and their seeded float32 inputs. NumPy only, since every contender imports it."""

import dataclasses
from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]
LAMBDA, KAPPA = 0.95, 1.0


def _steps(rng: np.random.Generator, *shape: int) -> Arrays:
    return {"rewards": rng.normal(size=shape), "discounts": 0.99 * (rng.random(shape) > 0.02)}


def _distributions(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1])


def _projection(rng: np.random.Generator, rows: int, atoms: int) -> Arrays:
    support, step = np.linspace(-10, 10, atoms), _steps(rng, rows, 1)
    moved = step["rewards"] + step["discounts"] * support
    return {"atoms": moved, "probs": _distributions(rng, rows, atoms), "support": support}


def _vtrace(rng: np.random.Generator, steps: int, batch: int) -> Arrays:
    log_rhos, values = rng.normal(size=(2, steps, batch))
    last = rng.normal(size=batch)
    return _steps(rng, steps, batch) | {"log_rhos": log_rhos, "values": values, "bootstrap": last}


def _gae(rng: np.random.Generator, steps: int, batch: int) -> Arrays:
    # The same values in both layouts, so that neither library pays for the other's.
    values = rng.normal(size=(steps + 1, batch))
    layouts = {"values": values[:-1], "next_values": values[1:], "all_values": values}
    return _steps(rng, steps, batch) | layouts


def _c51(rng: np.random.Generator, batch: int, actions: int, atoms: int) -> Arrays:
    logits, next_logits = rng.normal(size=(2, batch, actions, atoms))
    return _steps(rng, batch) | {
        "logits": logits,
        "next_logits": next_logits,
        "actions": rng.integers(actions, size=batch),
        "support": np.linspace(-10, 10, atoms),
    }


def _retrace(rng: np.random.Generator, steps: int, batch: int, actions: int) -> Arrays:
    q, next_q = rng.normal(size=(2, steps, batch, actions))
    taken = rng.integers(actions, size=(steps + 1, batch))
    return _steps(rng, steps, batch) | {
        "q": q,
        "next_q": next_q,
        "actions": taken[:-1],
        "next_actions": taken[1:],
        "policy": _distributions(rng, steps, batch, actions),
        "behaviour": rng.uniform(0.02, 0.2, (steps, batch)),
    }


def _quantile(rng: np.random.Generator, batch: int, count: int) -> Arrays:
    quantiles, targets = rng.normal(size=(2, batch, count))
    return {"quantiles": quantiles, "taus": (np.arange(count) + 0.5) / count, "targets": targets}


def _double_q(rng: np.random.Generator, batch: int, actions: int) -> Arrays:
    q, next_q, selector = rng.normal(size=(3, batch, actions))
    taken = rng.integers(actions, size=batch)
    return _steps(rng, batch) | {"q": q, "next_q": next_q, "selector": selector, "actions": taken}


def _sweep(rng: np.random.Generator, steps: int, actions: int) -> Arrays:
    q, taken = rng.normal(size=(steps + 1, 1, actions)), rng.integers(actions, size=(steps, 1))
    return _steps(rng, steps, 1) | {"q": q, "actions": taken}


_KINDS: dict[str, tuple[str, Callable[..., Arrays]]] = {
    "projection": ("projection", _projection),
    "vtrace": ("V-trace", _vtrace),
    "gae": ("GAE", _gae),
    "c51": ("C51 loss and gradient", _c51),
    "retrace": ("Retrace loss and gradient", _retrace),
    "quantile": ("quantile loss and gradient", _quantile),
    "double_q": ("double Q loss and gradient", _double_q),
    "sweep": ("backward Q sweep", _sweep),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """A computation at one size. `target` is the speed-up wanted over the fastest peer."""

    kind: str
    sizes: tuple[int, ...]
    target: float | None = None

    @property
    def title(self) -> str:
        return f"{_KINDS[self.kind][0]}, {' × '.join(map(str, self.sizes))}"

    def inputs(self) -> Arrays:
        arrays = _KINDS[self.kind][1](np.random.default_rng(0), *self.sizes)
        return {
            name: np.ascontiguousarray(x, np.int32 if x.dtype.kind == "i" else np.float32)
            for name, x in arrays.items()
        }


WORKLOADS = [
    Workload("projection", (256, 51), 10),
    Workload("projection", (4096, 51), 25),
    Workload("projection", (1024, 255), 80),
    Workload("vtrace", (100, 32), 1),
    Workload("vtrace", (128, 1024), 2),
    Workload("vtrace", (2048, 8), 2),
    Workload("gae", (128, 1024), 2),
    Workload("c51", (512, 18, 51), 4),
    Workload("retrace", (80, 64, 18), 2),
    Workload("quantile", (256, 200), 10),
    Workload("double_q", (4096, 18), 1.5),
]
