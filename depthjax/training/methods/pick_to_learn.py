"""Pick-to-Learn: training, round by round, only on examples that were picked for being wrong.

Its bound needs a rerun on any subset that holds the picks to end with the same weights. So the
order of picking follows from an example's content and the seed, never from its position, and
batches follow the order of the picks.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from depthjax.training.evaluation import Examples
from depthjax.training.loop import Callback, SeedBatch, SeedState


def in_picking_order(examples: Examples, contents: np.ndarray, seed: int) -> Examples:
    """`contents` has a hash of each example."""
    keys = [
        hashlib.sha256(f"{seed} {content} {label}".encode()).digest()
        for content, label in zip(contents.tolist(), examples.labels.tolist(), strict=True)
    ]
    return _some(examples, np.array(sorted(range(len(keys)), key=keys.__getitem__)))


@dataclass(frozen=True, eq=False)
class Picking(Callback):
    """After each round of `every` steps, adds the next `picks` errors, and restarts the optimiser.

    `offered` is in the order of picking. Its `first` examples, right or wrong, begin the picks.
    """

    offered: Examples
    first: int
    picks: int

    def begin(self, member: SeedState) -> None:
        """Point a new or a restored member at its picks."""
        member.notes.setdefault("picked", np.arange(min(self.first, len(self.offered.rows))))
        member.examples = _some(self.offered, member.notes["picked"])

    @classmethod
    def make(cls, group: SeedBatch, due: Mapping[SeedState, Any]) -> None:
        found = group.scores({member: check.offered for member, check in due.items()})
        for member, check in due.items():
            picked = member.notes["picked"]
            wrong = np.setdiff1d(np.flatnonzero(found[member].wrong), picked)
            before = member.notes.get("rounds", np.zeros((0, 2), int))
            member.notes["rounds"] = np.vstack([before, [len(picked), len(wrong)]])
            if not len(wrong):
                member.status = "ok"
            if not member.status:
                member.notes["picked"] = np.concatenate([picked, wrong[: check.picks]])
                check.begin(member)
        group.restart([member for member in due if not member.status])

    @staticmethod
    def rounds(member: SeedState) -> np.ndarray:
        """After each round, the picks so far and the errors among the other examples."""
        return member.notes["rounds"]


def _some(examples: Examples, places: np.ndarray) -> Examples:
    return Examples(examples.stored, examples.rows[places], examples.labels[places])
