"""Choose which of a folder's runs to predict with. Test errors play no part in the choice."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from depthjax.analysis.comparisons import mean_counting_diverged
from depthjax.data.assemble import some
from depthjax.errors import InputError
from depthjax.store.folder import RunFolder
from depthjax.store.records import Record


class Choice(NamedTuple):
    """A run, the others that differ from it only in their seed, and how it was chosen."""

    run: Record
    others: list[Record]
    reason: str


def choose(folder: RunFolder, prefix: str | None) -> Choice:
    """Return the run whose id starts with `prefix`, or else the first seed of the best setting."""
    if not folder.runs.path.is_dir():
        folder.latest()  # raises if this is not a run folder
    run, reason = _best(folder) if prefix is None else (folder.runs.find(prefix), "named")
    others = [other for i in _other_seeds(folder, run.run_id) if (other := folder.runs.record(i))]
    if diverged := len(others) - len(_usable(others)):
        reason += f" ({diverged} of the setting's {len(others) + 1} seeds diverged)"
    return Choice(run, _usable(others), reason)


def _best(folder: RunFolder) -> tuple[Record, str]:
    """Return the best setting's first run. Its best run would owe part of its error to luck."""
    by_cell = defaultdict(list)
    for listing in folder.latest().runs:
        if record := folder.runs.record(listing.run_id):
            by_cell[listing.cell].append(record)
    if not (settings := [runs for runs in by_cell.values() if _usable(runs)]):
        causes = folder.runs.damaged or ["They diverged, failed or are unfinished."]
        raise InputError(f"{folder.path} has no run to predict with. {causes[0]}")
    tasks = {(run.settings.data.source, run.classes): run for run, *_ in map(_usable, settings)}
    if len(tasks) > 1:
        choices = some([f"{run.run_id} ({source})" for (source, _), run in tasks.items()])
        raise InputError(f"The runs learnt from different data. Name one with --run: {choices}.")

    if len(settings) == 1:
        best, reason = settings[0], "the first seed"
    elif validated := [runs for runs in settings if _usable(runs)[0].validation_size]:
        best = min(validated, key=_validation_error)
        reason = f"the first seed of the best of {len(validated)} settings on validation"
    else:
        best = max(settings, key=lambda runs: (len(_usable(runs)) / len(runs), runs[0].train_size))
        reason = (
            f"the first with the most examples, since no validation error tells the "
            f"{len(settings)} settings apart; --run names another"
        )
    return _usable(best)[0], reason


def _other_seeds(folder: RunFolder, run_id: str) -> list[str]:
    """Return the ids of the runs that differ from this one only in their seed."""
    for listings in (part for m in folder.manifests() for part in (m.runs, m.trials)):
        settings = [(run.run_id, (run.cell, run.fold, run.labels)) for run in listings]
        if own := next((setting for i, setting in settings if i == run_id), None):
            return [i for i, setting in settings if setting == own and i != run_id]
    return []


def _validation_error(runs: list[Record]) -> float:
    return mean_counting_diverged(np.array([run.validation_error for run in runs], float))


def _usable(runs: list[Record]) -> list[Record]:
    return [run for run in runs if run.status != "diverged"]
