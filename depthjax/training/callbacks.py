"""Early stopping, keeping the best weights, and learning curves. None of them changes a step."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from depthjax.training.evaluation import Examples
from depthjax.training.loop import Callback, SeedBatch, SeedState
from depthjax.training.model import Variables


@dataclass(eq=False)
class StopAtError(Callback):
    """Ends a seed's training once its training error is below `error`."""

    every: int
    error: float

    @classmethod
    def on_step(cls, batch: SeedBatch, due: Mapping[SeedState, Self]) -> None:
        limits = {seed: callback.error for seed, callback in due.items()}
        for seed, found in batch.metrics({seed: seed.examples for seed in due}, limits).items():
            if found.error < limits[seed]:
                seed.status = "ok"
            elif seed.status:
                seed.status = "not_converged"


class Best(NamedTuple):
    error: float = math.inf
    step: int | None = None
    leaves: list[np.ndarray] | None = None  # of the variables


@dataclass(eq=False)
class KeepBest(Callback):
    """Remembers the variables with the least error on `examples`. A tie goes to the earlier."""

    every: int
    examples: Examples
    state = Best()

    @classmethod
    def on_step(cls, batch: SeedBatch, due: Mapping[SeedState, Self]) -> None:
        found = batch.metrics({seed: callback.examples for seed, callback in due.items()})
        for seed, callback in due.items():
            if found[seed].error < callback.state.error:
                batch.fetch([seed])
                leaves = jax.tree.leaves(seed.variables)
                callback.state = Best(found[seed].error, seed.taken, leaves)


def kept_variables(seed: SeedState) -> tuple[Variables, int | None]:
    """Return the seed's best variables and their step, or its last and None if it kept none."""
    if not (best := seed.callback(KeepBest)) or best.state.leaves is None:
        return seed.variables, None
    structure: Any = jax.tree.structure(seed.variables)
    return structure.unflatten(best.state.leaves), best.state.step


class Measured(NamedTuple):
    points: list[dict[str, Any]]  # each with its step, split, error and loss


@dataclass(eq=False)
class Evaluate(Callback):
    """Measures the error and the cross-entropy on each of the named `splits`."""

    every: int
    splits: Mapping[str, Examples]
    state = Measured([])

    @classmethod
    def on_step(cls, batch: SeedBatch, due: Mapping[SeedState, Self]) -> None:
        by_array: dict[tuple[str, int], dict[SeedState, Examples]] = defaultdict(dict)
        for seed, callback in due.items():
            for split, examples in callback.splits.items():
                by_array[split, id(examples.stored)][seed] = examples
        for (split, _), wanted in by_array.items():
            for seed, found in batch.metrics(wanted).items():
                point = {"step": seed.taken, "split": split} | found._asdict()
                due[seed].state = Measured([*due[seed].state.points, point])


def curve_points(seed: SeedState) -> list[dict[str, Any]]:
    """Return what the seed's `Evaluate` callback has measured, if it has one."""
    return callback.state.points if (callback := seed.callback(Evaluate)) else []
