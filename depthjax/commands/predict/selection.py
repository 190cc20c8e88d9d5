"""Which of a folder's runs to predict with. No test error is ever read."""

from collections import defaultdict
from typing import NamedTuple

from depthjax.data.assemble import some
from depthjax.errors import InputError
from depthjax.store.folder import RunFolder
from depthjax.store.records import Listing, Record


class Choice(NamedTuple):
    """A run, the others that differ from it only in their seed, and how it was chosen."""

    run: Record
    others: list[Record]
    reason: str


def choose(folder: RunFolder, prefix: str | None) -> Choice:
    """The run that was named, or else the first seed of the latest config's best setting.

    The best seed would owe part of its validation error to luck, and be calibrated too boldly.
    """
    if prefix is None:
        return _best(folder)
    if not folder.runs.path.is_dir():
        folder.latest()
    run = folder.runs.find(prefix)
    for manifest in folder.manifests():
        for listings in (manifest.runs, manifest.trials):
            if own := next((entry for entry in listings if entry.run_id == run.run_id), None):
                alike = [e for e in listings if _setting(e) == _setting(own) and e is not own]
                return Choice(run, _usable(folder, alike), "named")
    return Choice(run, [], "named")


def _best(folder: RunFolder) -> Choice:
    listed, groups = folder.latest().runs, defaultdict(list)
    for listing in listed:
        if listing.fold == listed[0].fold:
            groups[_setting(listing)].append(listing)
    found = [runs for listings in groups.values() if (runs := _usable(folder, listings))]
    if not found:
        causes = folder.runs.damaged or ["They diverged, failed or are unfinished."]
        raise InputError(f"{folder.path} has no run to predict with. {causes[0]}")
    tasks = {(runs[0].settings.data.source, runs[0].classes): runs[0] for runs in found}
    if len(tasks) > 1:
        choices = some([f"{run.run_id} ({source})" for (source, _), run in tasks.items()])
        raise InputError(f"The runs learnt from different data. Name one with --run: {choices}.")

    def error(runs: list[Record]) -> float:
        return sum(run.validation_error or 0.0 for run in runs) / len(runs)

    validated = [runs for runs in found if all(r.validation_error is not None for r in runs)]
    if len(found) == 1:
        runs, reason = found[0], "the first seed"
    elif validated:
        runs = min(validated, key=error)
        reason = f"the first seed of the best of {len(validated)} settings on validation"
    else:
        runs = max(found, key=lambda runs: runs[0].train_size)
        reason = (
            f"the first with the most examples, since no validation error tells the {len(found)} "
            "settings apart; --run names another"
        )
    return Choice(runs[0], runs[1:], reason)


def _setting(listing: Listing) -> tuple:
    return listing.cell, listing.fold, *listing.labels.values()


def _usable(folder: RunFolder, listings: list[Listing]) -> list[Record]:
    records = (folder.runs.record(listing.run_id) for listing in listings)
    return [record for record in records if record and record.status != "diverged"]
