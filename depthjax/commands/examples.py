"""Fetching the examples that a report shows on request. It needs the data, but runs no model."""

import numpy as np

from depthjax.errors import InputError
from depthjax.experiment.models import scaled
from depthjax.experiment.restore import Reloader
from depthjax.experiment.subsets import Subset
from depthjax.report.figures.sheets import ACROSS, Mistake, Sheet, Strip
from depthjax.report.results import Results, leading_cells
from depthjax.store import weights
from depthjax.store.records import Listing, Record, TestMetrics


def example_sheets(results: Results) -> tuple[list[Sheet], list[str]]:
    """One for each training set, from the first run of its leading cell; and what went wrong."""
    rows = results.runs[results.runs.error.notna()]
    listings = {listing.run_id: listing for listing in results.manifest.runs}
    found, failures = [], []
    for cell in leading_cells(rows).values():
        try:
            found.append(_sheet(results, listings[rows.run_id[rows.cell == cell].iloc[0]]))
        except InputError as error:
            failures.append(f"No examples are shown for {results.design.cell_name(cell)}. {error}")
    return found, failures


def _sheet(results: Results, listing: Listing) -> Sheet:
    record = results.records[listing.run_id]
    folder = results.reader.with_arrays(record.run_id) or results.reader.folders[0]
    _, scaling = weights.from_arrays(folder.runs.arrays(record))
    reloader = Reloader(folder)

    def strip(title: str, part: Subset, mistakes: list[Mistake]) -> Strip:
        inputs = np.asarray(scaled(part.device_data.stored[part.rows], scaling))
        return Strip(title, inputs, [record.classes[label] for label in part.labels], mistakes)

    train = reloader.part(record, "train")
    strips = [strip("Training examples", _sample(train), [])]
    if picked := record.pick_to_learn:
        places = {row: at for at, row in enumerate(train.rows.tolist())}
        last = np.array([places[row] for row in picked.rows[-ACROSS:]], int)
        strips.append(strip("The last that Pick-to-Learn picked", train[last], []))
    for name, key in listing.tests.items():
        if tested := results.reader.test(record.run_id, key):
            part = reloader.test_set(record, name, key)
            title = results.design.value_name("data.source", name)
            strips.append(strip(f"Test examples of {title}", _sample(part), []))
            if tested.wrong:
                strips.append(strip(f"Mistakes on {title}", *_mistakes(part, tested, record)))
    return Sheet(results.design.run_name(listing), strips)


def _sample(part: Subset) -> Subset:
    """The first example of each class, then the second, and so on."""
    order = np.argsort(part.labels, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(part.labels[order], part.labels[order])
    return part[order[np.argsort(ranks, kind="stable")[:ACROSS]]]


def _mistakes(part: Subset, tested: TestMetrics, record: Record) -> tuple[Subset, list[Mistake]]:
    confidences = tested.confidences or [None] * len(tested.wrong)
    order = sorted(range(len(tested.wrong)), key=lambda at: -(confidences[at] or 0))[:ACROSS]
    wrong, names = part[np.array(tested.wrong)[order]], part.device_data.split.names
    found = []
    for at, row, label in zip(order, wrong.rows, wrong.labels, strict=True):
        taken = tested.predictions[at] if tested.predictions else -1
        found.append(
            Mistake(
                f"row {row}" if names is None else str(names[row]),
                record.classes[label],
                record.classes[taken] if taken >= 0 else None,
                confidences[at],
            )
        )
    return wrong, found
