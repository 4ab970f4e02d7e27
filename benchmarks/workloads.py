"""The workloads and their seeded float32 inputs. NumPy only, since every contender imports it."""

import dataclasses
from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]
LAMBDA, KAPPA, WINDOW = 0.95, 1.0, 5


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
    return _steps(rng, steps, batch) | layouts | {"bootstrap": values[-1]}


def _windows(rng: np.random.Generator, steps: int, batch: int, n: int) -> Arrays:
    return _gae(rng, steps, batch) | {"n": np.array([n])}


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


def _action_values(rng: np.random.Generator, batch: int, actions: int) -> Arrays:
    q, next_q, selector = rng.normal(size=(3, batch, actions))
    taken, next_taken = rng.integers(actions, size=(2, batch))
    choices = {"actions": taken, "next_actions": next_taken, "selector": selector}
    return _steps(rng, batch) | {"q": q, "next_q": next_q} | choices


def _sweep(rng: np.random.Generator, steps: int, actions: int) -> Arrays:
    q, taken = rng.normal(size=(steps + 1, 1, actions)), rng.integers(actions, size=(steps, 1))
    return _steps(rng, steps, 1) | {"q": q, "actions": taken}


def _td(rng: np.random.Generator, batch: int) -> Arrays:
    values, following = rng.normal(size=(2, batch))
    return _steps(rng, batch) | {"values": values, "following": following}


def _policies(rng: np.random.Generator, *shape: int) -> Arrays:
    logits, old_logits = rng.standard_normal((2, *shape), np.float32)
    return {"logits": logits, "old_logits": old_logits}


def _actions_taken(rng: np.random.Generator, rows: int, actions: int) -> Arrays:
    logits = rng.standard_normal((rows // 16, 16, actions), np.float32)
    return {"logits": logits, "actions": rng.integers(actions, size=logits.shape[:2])}


def _ratios(rng: np.random.Generator, *shape: int) -> Arrays:
    new, old, ref = 0.2 * rng.normal(size=(3, *shape)) - 1
    weights = {"advantages": rng.normal(size=shape), "scores": rng.normal(size=shape[-1])}
    return {"new": new, "old": old, "ref": ref, "mask": rng.random(shape) > 0.2} | weights


def _gaussians(rng: np.random.Generator, *shape: int) -> Arrays:
    mean, log_std = 0.5 * rng.normal(size=(2, *shape))
    return {"mean": mean, "log_std": log_std, "seed": np.array([1, 2])}


def _histogram(rng: np.random.Generator, rows: int, bins: int) -> Arrays:
    places = {"support": np.linspace(-10, 10, bins), "edges": np.linspace(-10, 10, bins + 1)}
    return {"logits": rng.normal(size=(rows, bins)), "targets": rng.uniform(-9, 9, rows)} | places


def _linear(rng: np.random.Generator, tokens: int, vocabulary: int, width: int) -> Arrays:
    return {
        "hidden": rng.standard_normal((tokens, width), np.float32),
        "weights": rng.standard_normal((vocabulary, width), np.float32) / width**0.5,
        "tokens": rng.integers(vocabulary, size=tokens),
    }


_KINDS: dict[str, tuple[str, Callable[..., Arrays]]] = {
    "projection": ("projection", _projection),
    "vtrace": ("V-trace", _vtrace),
    "gae": ("GAE", _gae),
    "lambda_returns": ("λ-returns", _gae),
    "n_step": (f"{WINDOW}-step returns", _gae),
    "any_step": ("n-step returns", _windows),
    "td_lambda": ("TD(λ) loss", _gae),
    "c51": ("C51 loss", _c51),
    "retrace": ("Retrace loss", _retrace),
    "quantile": ("quantile loss", _quantile),
    "q_learning": ("Q-learning loss", _action_values),
    "double_q": ("double Q loss", _action_values),
    "sarsa": ("SARSA loss", _action_values),
    "sweep": ("backward Q sweep", _sweep),
    "td": ("TD loss", _td),
    "entropy": ("entropy", _policies),
    "kl": ("KL", _policies),
    "log_prob": ("log-probability", _actions_taken),
    "ppo": ("PPO loss", _ratios),
    "grpo": ("GRPO loss", _ratios),
    "normalise": ("normalised advantages", _ratios),
    "masked_mean": ("masked mean", _ratios),
    "squashed": ("squashed Gaussian", _gaussians),
    "two_hot": ("two-hot loss", _histogram),
    "hl_gauss": ("HL-Gauss loss", _histogram),
    "linear": ("linear log-probability", _linear),
}
_TYPES = {"i": np.int32, "b": np.bool_, "f": np.float32}


@dataclasses.dataclass(frozen=True)
class Workload:
    """A computation at one size."""

    kind: str
    sizes: tuple[int, ...]

    @property
    def title(self) -> str:
        return f"{_KINDS[self.kind][0]}, {' × '.join(map(str, self.sizes))}"

    def inputs(self) -> Arrays:
        arrays = _KINDS[self.kind][1](np.random.default_rng(0), *self.sizes)
        return {name: np.ascontiguousarray(x, _TYPES[x.dtype.kind]) for name, x in arrays.items()}


_SIZES = {
    "gae": [(32, 32), (128, 8), (2048, 8), (128, 1024)],
    "vtrace": [(100, 32), (2048, 8), (128, 1024)],
    "lambda_returns": [(32, 32), (2048, 8), (128, 1024)],
    "n_step": [(128, 8), (128, 1024)],
    "retrace": [(80, 64, 18), (2048, 8, 4)],
    "td_lambda": [(128, 8)],
    "td": [(256,), (65536,)],
    "q_learning": [(256, 6)],
    "double_q": [(32, 2), (256, 6), (4096, 18)],
    "sarsa": [(256, 6)],
    "projection": [(256, 51), (4096, 51), (1024, 255)],
    "c51": [(32, 2, 51), (512, 18, 51)],
    "quantile": [(256, 200)],
    "two_hot": [(4096, 101)],
    "hl_gauss": [(4096, 101)],
    "entropy": [(256, 2), (4096, 18), (512, 32000)],
    "kl": [(4096, 18), (512, 32000)],
    "log_prob": [(256, 2), (4096, 18), (512, 32000)],
    "squashed": [(256, 6), (4096, 17)],
    "ppo": [(256,), (65536,)],
    "grpo": [(32, 8), (1024, 64)],
    "normalise": [(256,), (65536,)],
    "masked_mean": [(256,), (65536,)],
    "linear": [(2048, 50257, 256)],
}
WORKLOADS = [Workload(kind, sizes) for kind, listed in _SIZES.items() for sizes in listed]
