"""Fetch the examples that a report shows on request. It needs the data, but runs no model."""

import numpy as np

from depthjax.errors import InputError
from depthjax.experiment.classifiers import scaled
from depthjax.experiment.restore import Reloader
from depthjax.experiment.subsets import Subset
from depthjax.report.figures.example_sheets import EXAMPLES_PER_ROW, ExampleRow, Mistake, Sheet
from depthjax.results.table import Results, leading_cells
from depthjax.store import weights
from depthjax.store.records import Listing, Record, TestMetrics


def example_sheets(results: Results) -> tuple[list[Sheet], list[str]]:
    """Return a sheet of one run for each training set, and a notice for each that failed."""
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

    def row(title: str, part: Subset, mistakes: list[Mistake]) -> ExampleRow:
        inputs = np.asarray(scaled(part.device_data.stored[part.rows], scaling))
        return ExampleRow(title, inputs, [record.classes[label] for label in part.labels], mistakes)

    train = reloader.part(record, "train")
    rows = [row("Training examples", _sample(train), [])]
    if picked := record.pick_to_learn:
        places = {index: at for at, index in enumerate(train.rows.tolist())}
        last = np.array([places[index] for index in picked.rows[-EXAMPLES_PER_ROW:]], int)
        rows.append(row("The last that Pick-to-Learn picked", train[last], []))
    for name, key in listing.tests.items():
        if tested := results.reader.test(record.run_id, key):
            part = reloader.test_set(record, name, key)
            title = results.design.value_name("data.source", name)
            rows.append(row(f"Test examples of {title}", _sample(part), []))
            if tested.wrong:
                rows.append(row(f"Mistakes on {title}", *_mistakes(part, tested, record)))
    return Sheet(results.design.run_name(listing), rows)


def _sample(part: Subset) -> Subset:
    """Return the first example of each class, then the second, and so on."""
    order = np.argsort(part.labels, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(part.labels[order], part.labels[order])
    return part[order[np.argsort(ranks, kind="stable")[:EXAMPLES_PER_ROW]]]


def _mistakes(part: Subset, tested: TestMetrics, record: Record) -> tuple[Subset, list[Mistake]]:
    """Return the most confident mistakes, and a description of each."""
    confidences = tested.confidences or [None] * len(tested.wrong)
    order = np.argsort([-(sure or 0) for sure in confidences], kind="stable")[:EXAMPLES_PER_ROW]
    wrong, names = part[np.array(tested.wrong)[order]], part.device_data.split.names
    found = []
    for at, row, label in zip(order, wrong.rows, wrong.labels, strict=True):
        taken = tested.predictions[at] if tested.predictions else -1
        name = f"row {row}" if names is None else str(names[row])
        predicted = record.classes[taken] if taken >= 0 else None
        found.append(Mistake(name, record.classes[label], predicted, confidences[at]))
    return wrong, found
