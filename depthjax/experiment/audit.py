"""Counting the copies and shared groups among a job's sets. `certify` interprets the counts."""

import math
import threading

import numpy as np

from depthjax.data.copies import Copies, find_copies
from depthjax.experiment.job import Job
from depthjax.experiment.subsets import Subset
from depthjax.store.records import Audit, Overlap

# A larger training set is searched for near copies of itself only if it is to be certified on.
_MOST_SEARCHED = 10_000
_MOST_VALUES = 2**24


class Auditor:
    """Audits jobs, and searches each pair of sets only once, since most jobs share their sets."""

    def __init__(self) -> None:
        self._found: dict[tuple, Copies] = {}
        self._lock = threading.Lock()

    def audit(self, job: Job) -> Audit:
        """Count the overlaps of the job's training, validation and test sets."""
        validation = job.splits.validation
        sets = {"train": self._training_set(job)}
        if validation is not None:
            sets["validation"] = self._held_out_set(job, validation)
        for test in job.splits.tests.values():
            sets[test.key] = self._held_out_set(job, test, validation)
        return Audit(sets=sets)

    def _training_set(self, job: Job) -> Overlap:
        subset = job.subset[np.argsort(job.subset.rows)]
        searched = len(subset) <= _MOST_SEARCHED or job.method.certifies
        return Overlap(
            size=len(subset),
            grouped=subset.is_grouped,
            repeats=np.any(self._copies(job, subset, near=searched), 0).sum(),
            searched=searched,
            drawn_from_training=True,
        )

    def _held_out_set(self, job: Job, held: Subset, validation: Subset | None = None) -> Overlap:
        """Compare `held` with the whole training pool, which tuning trials and priors use too."""
        pool, in_validation = job.splits.pool, 0
        if validation is not None:
            shared = [*self._copies(job, held, validation), _shares_group(held, validation)]
            in_validation = np.any(shared, 0).sum()
        copies = self._copies(job, held, pool)
        is_given_fold = job.fold is not None and pool.device_data.split.folds is not None
        return Overlap(
            size=len(held),
            grouped=held.is_grouped,
            repeats=np.any(self._copies(job, held), 0).sum(),
            copies=copies.exact.sum(),
            near_copies=copies.near.sum(),
            shared_groups=_shares_group(held, pool).sum(),
            validation_copies=in_validation,
            drawn_from_training=held.device_data is pool.device_data and not is_given_fold,
        )

    def _copies(
        self, job: Job, subset: Subset, among: Subset | None = None, *, near: bool = True
    ) -> Copies:
        augment = tuple(job.settings.data.augment)
        key = subset.key, among.key if among else None, near, augment
        with self._lock:
            if key not in self._found:
                # A large table's categories are compared as codes, and not as one-hot features.
                is_large = math.prod(job.splits.pool.device_data.stored.shape) > _MOST_VALUES
                examples = subset.examples_on_host(as_codes=is_large)
                others = None if among is None else among.examples_on_host(as_codes=is_large)
                found = find_copies(examples, others, exact_only=not near, augment=augment)
                self._found[key] = found
            return self._found[key]


def _shares_group(subset: Subset, other: Subset) -> np.ndarray:
    if subset.groups is None or other.groups is None:
        return np.zeros(len(subset), bool)
    return np.isin(subset.groups, other.groups)
