"""Choose among a cell's candidates by their scores on validation examples, and by nothing else."""

import math

import numpy as np

from depthjax.config.schema import Metric
from depthjax.experiment.job import Job
from depthjax.experiment.plan import Candidate, PlannedCell
from depthjax.store import weights
from depthjax.store.files import DamagedError
from depthjax.store.records import Record
from depthjax.store.runs import RunStore
from depthjax.training import evaluation


class Tuner:
    """Scores finished trials by `metric`. The lowest mean over a candidate's seeds wins."""

    def __init__(self, store: RunStore, metric: Metric) -> None:
        self.store, self.metric = store, metric
        self._scores: dict[str, float] = {}  # by run id, since computing one reads the arrays

    def winners(self, planned: PlannedCell) -> list[Job]:
        """Return the cell's final jobs, or none while a trial is unfinished."""
        best = self.best(planned)
        return [job for fold, winner in best.items() for job in winner.jobs if job.fold == fold]

    def best(self, planned: PlannedCell) -> dict[int | None, Candidate]:
        """Return the best candidate of each fold, or {} while a trial is unfinished.

        Each fold chooses for itself, since one fold's validation examples are another's test set.
        """
        candidates, best = planned.candidates, {}
        folds = dict.fromkeys(job.fold for job in candidates[0].jobs)
        if len(candidates) == 1:
            return dict.fromkeys(folds, candidates[0])
        for fold in folds:
            means = [
                np.mean([self._penalised_score(job) for job in tried.trials if job.fold == fold])
                for tried in candidates
            ]
            if np.isnan(means).any():
                return {}
            best[fold] = candidates[int(np.argmin(np.round(means, 12)))]  # ties go to the first
        return best

    def score(self, trial: Job) -> float | None:
        """Return the trial's score, or None if it is unfinished, has failed or has diverged."""
        record = self.store.record(trial.id)
        if record is None or record.validation_error is None:
            return None
        if self.metric == "error":
            return record.validation_error
        if trial.id not in self._scores:
            try:
                self._scores[trial.id] = self._compute_score(trial, record)
            except DamagedError:  # the trial will be trained again
                return None
        return self._scores[trial.id]

    def _penalised_score(self, trial: Job) -> float:
        """Return the score, or the worst possible if the trial diverged or failed, or else NaN."""
        if (score := self.score(trial)) is not None:
            return score
        record = self.store.record(trial.id)
        is_lost = record.validation_error is None if record else self.store.failure(trial.id)
        worst = math.inf if self.metric == "loss" else 1.0
        return worst if is_lost else math.nan

    def _compute_score(self, trial: Job, record: Record) -> float:
        arrays, validation = self.store.arrays(record), trial.splits.validation
        assert validation is not None
        if "validation_logits" in arrays:
            scores = evaluation.score(arrays["validation_logits"], validation.labels)
        else:
            model = trial.bundle.train_step.model
            scores = evaluation.scores(model, *weights.from_arrays(arrays), validation.examples)
        if self.metric == "loss":
            return scores.loss if math.isfinite(scores.loss) else math.inf
        labels = validation.labels
        return float(np.mean([scores.wrong[labels == label].mean() for label in np.unique(labels)]))
