"""Counting what keeps a job's sets from being independent and unused. `certify` judges it."""

import threading

import numpy as np

from depthjax.data.copies import Copies, find_copies
from depthjax.experiment.job import Job
from depthjax.experiment.subsets import Subset
from depthjax.store.records import Audit, Overlap

# Searching a training set against itself is slow, and beyond this size is done only for the ways
# of training that exist to be certified.
_MOST_SEARCHED = 10_000


class Auditor:
    """Jobs share most of their sets, so it searches each pair once."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str | None], Copies] = {}
        self._lock = threading.Lock()

    def audit(self, job: Job) -> Audit:
        """A held-out set is compared with all that there was to train on, since trials and priors
        draw on that too."""
        pool, validation = job.splits.pool, job.splits.validation
        sets = {"train": self._training(job)}
        if validation is not None:
            sets["validation"] = self._held_out(validation, pool)
        for part in job.splits.tests.values():
            sets[part.key] = self._held_out(part, pool, validation)
        return Audit(sets=sets)

    def _training(self, job: Job) -> Overlap:
        part, train = job.subset[np.argsort(job.subset.rows)], job.settings.train
        searched = bool(len(part) <= _MOST_SEARCHED or train.pac_bayes or train.pick_to_learn)
        repeats = np.any(self._copies(part, near=searched), 0).sum()
        return Overlap(size=len(part), grouped=part.is_grouped, repeats=repeats, searched=searched)

    def _held_out(self, part: Subset, pool: Subset, validation: Subset | None = None) -> Overlap:
        copies, in_validation = self._copies(part, pool), 0
        if validation is not None:
            shared = [*self._copies(part, validation), _shares_group(part, validation)]
            in_validation = np.any(shared, 0).sum()
        return Overlap(
            size=len(part),
            grouped=part.is_grouped,
            repeats=np.any(self._copies(part), 0).sum(),
            copies=copies.exact.sum(),
            near_copies=copies.near.sum(),
            shared_groups=_shares_group(part, pool).sum(),
            validation_copies=in_validation,
        )

    def _copies(self, part: Subset, among: Subset | None = None, *, near: bool = True) -> Copies:
        key = part.key, among.key if among else None if near else "exact"
        with self._lock:
            if key not in self._found:
                images = part.device_data.stored[part.rows]
                others = None if among is None else among.device_data.stored[among.rows]
                self._found[key] = find_copies(images, others, exact_only=not near)
            return self._found[key]


def _shares_group(part: Subset, other: Subset) -> np.ndarray:
    if part.groups is None or other.groups is None:
        return np.zeros(len(part), bool)
    return np.isin(part.groups, other.groups)
