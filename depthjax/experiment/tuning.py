"""Choosing between a cell's candidates by validation error, and by nothing else."""

from collections.abc import Sequence

import numpy as np

from depthjax.experiment.job import Job
from depthjax.experiment.plan import Candidate
from depthjax.store.runs import RunStore


def winners(candidates: Sequence[Candidate], store: RunStore) -> list[Job]:
    """The final jobs, or none while a trial is missing.

    Each fold chooses for itself, since one fold's validation examples are another's test.
    """
    if len(candidates) == 1:
        return candidates[0].jobs
    jobs = []
    for fold in dict.fromkeys(job.fold for job in candidates[0].jobs):
        scores = [
            np.mean([_score(trial, store) for trial in candidate.trials if trial.fold == fold])
            for candidate in candidates
        ]
        if np.isnan(scores).any():
            return []
        best = candidates[int(np.argmin(np.round(scores, 12)))]  # ties go to the first listed
        jobs += [job for job in best.jobs if job.fold == fold]
    return jobs


def _score(trial: Job, store: RunStore) -> float:
    """Its validation error: 1 if it diverged or failed, and NaN if it is unfinished."""
    record = store.record(trial.id)
    if record is None:
        return 1.0 if store.failure(trial.id) else np.nan
    return 1.0 if record.validation_error is None else record.validation_error
