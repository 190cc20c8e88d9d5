"""What a seed may ask the loop to pause for. None of these changes a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from depthjax.training.evaluation import Examples
from depthjax.training.loop import Callback, SeedBatch, SeedState
from depthjax.training.model import Variables


@dataclass(frozen=True, eq=False)
class StopAtError(Callback):
    """Ends a member once its training error is below `error`."""

    error: float

    @classmethod
    def make(cls, group: SeedBatch, due: Mapping[SeedState, Any]) -> None:
        limits = {member: check.error for member, check in due.items()}
        for member, found in group.tallies({m: m.examples for m in due}, limits).items():
            is_below = found.error < limits[member]
            member.status = "ok" if is_below else member.status and "not_converged"


@dataclass(frozen=True, eq=False)
class KeepBest(Callback):
    """Remembers the variables with the least error on `examples`. A tie goes to the earlier."""

    examples: Examples

    @classmethod
    def make(cls, group: SeedBatch, due: Mapping[SeedState, Any]) -> None:
        found = group.tallies({member: check.examples for member, check in due.items()})
        better = [m for m in due if found[m].error < m.notes.get("best_error", np.inf)]
        group.snapshot(better)
        for member in better:
            leaves = jax.tree.leaves(member.variables)
            member.notes |= {f"best_{index}": leaf for index, leaf in enumerate(leaves)}
            member.notes["best_error"] = np.array(found[member].error)
            member.notes["best_step"] = np.array(member.taken)

    @staticmethod
    def kept(member: SeedState) -> tuple[Variables, int | None]:
        """The best variables and their step; or the last, if none were kept."""
        if "best_step" not in member.notes:
            return member.variables, None
        structure: Any = jax.tree.structure(member.variables)
        leaves = (member.notes[f"best_{index}"] for index in range(structure.num_leaves))
        return structure.unflatten(leaves), int(member.notes["best_step"])


@dataclass(frozen=True, eq=False)
class Watch(Callback):
    """Measures the error and the cross-entropy on each of `sets`."""

    sets: Mapping[str, Examples]

    @classmethod
    def make(cls, group: SeedBatch, due: Mapping[SeedState, Any]) -> None:
        together: dict[tuple[str, int], dict[SeedState, Examples]] = {}
        for member, check in due.items():
            for name, examples in check.sets.items():
                together.setdefault((name, id(examples.stored)), {})[member] = examples
        for (name, _), wanted in together.items():
            for member, found in group.tallies(wanted).items():
                before = member.notes.get(f"curve_{name}", np.zeros((0, 3)))
                point = member.taken, found.error, found.loss
                member.notes[f"curve_{name}"] = np.vstack([before, point])

    @staticmethod
    def curves(member: SeedState) -> dict[str, np.ndarray]:
        """For each set, rows of the step, the error and the loss."""
        notes = member.notes.items()
        return {name.removeprefix("curve_"): rows for name, rows in notes if name[:6] == "curve_"}
