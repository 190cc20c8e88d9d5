"""Build the report: the answer that `run` and `report` print, and the files that they write."""

import os
import shlex
from collections.abc import Sequence
from typing import Any

from depthjax.commands.certify import for_report as certificates_for_report
from depthjax.errors import InputError
from depthjax.report import complexity, fairness, notices
from depthjax.results import gathering
from depthjax.results.agreement import agreement_rows
from depthjax.results.contrasts import Contrasts
from depthjax.results.curves import curve_rows
from depthjax.results.table import Results
from depthjax.store import outputs
from depthjax.store import tables as csv_tables
from depthjax.store.folder import RunFolder
from depthjax.store.outputs import Contents
from depthjax.store.reader import RunReader
from depthjax.store.records import Manifest

Place = str | os.PathLike[str]
_ATTEMPTS = 3  # at drawing a report whose results keep changing
_ELSEWHERE = "report --out"  # the owner of a report outside a run folder


def summarise(folder: RunFolder, manifest: Manifest, *, write: bool) -> dict[str, Any]:
    """Return what `run` prints about a config's runs. With `write`, also write the report."""
    results = Results(folder, manifest)
    answer = _answer(results, folder, None)
    if not write:
        return answer
    page = _page(results, answer, folder, examples=manifest.report.examples)
    with folder.outputs.locked():
        if folder.latest().config != manifest.config:
            answer["notices"].append(
                "No report was written, since another config has been run in this folder meanwhile."
            )
            return answer
        folder.outputs.write(page, outputs.REPORT, replace_all=True)
    return answer | {"report": str(folder.path / "report.html"), "files": list(page)}


def report(
    paths: Sequence[Place],
    *,
    everything: bool = False,
    baseline: str | None = None,
    out: Place | None = None,
    examples: bool | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Write the tables and the page, for a folder's latest config or for all runs."""
    folders, target = _folders(paths, out, trust_code)
    everything = everything or len(folders) > 1

    def read() -> tuple[Results, dict[str, str], list[str]]:
        reader = RunReader(*folders)
        manifest, warnings = gathering.manifest_of(reader, everything=everything)
        return Results(reader, manifest), csv_tables.render(reader, manifest), warnings

    # Drawing is slow, and `run` may go on meanwhile. So the tables are read again under the lock.
    for attempts_left in reversed(range(_ATTEMPTS)):
        results, sheets, warnings = read()
        answer = _answer(results, target, baseline)
        answer["notices"] += warnings
        with_examples = results.manifest.report.examples if examples is None else examples
        page = _page(results, answer, target, examples=with_examples)
        with target.outputs.locked():
            now, current_sheets, _ = read()
            is_training = now.unfinished and now.manifest.config == results.manifest.config
            if current_sheets == sheets or is_training or not attempts_left:
                _write(target, current_sheets, page, in_place=target in folders)
                break
    return answer | {"report": str(target.path / "report.html"), "files": list(page)}


def analyse(
    folder: Place,
    *,
    baseline: str | None = None,
    everything: bool = False,
    trust_code: bool = False,
) -> tuple[Results, dict[str, Any]]:
    """Return a folder's results and what `report --json` prints about them. Write nothing."""
    (source,), _ = _folders([folder], None, trust_code)
    reader = RunReader(source)
    manifest, warnings = gathering.manifest_of(reader, everything=everything)
    results = Results(reader, manifest)
    answer = _answer(results, source, baseline)
    answer["notices"] += warnings
    return results, answer


def ranked_measures(
    results: Results, answer: dict[str, Any], target: RunFolder | None
) -> list[complexity.MeasureColumn]:
    """Return the runs' measures and add their ranking to `answer`. Store new ones in `target`."""
    measures = []
    if not results.manifest.imported:  # those have no weights, and must not need Flax
        from depthjax.commands.measure import compute

        measures = compute.for_report(results, target)
    answer |= complexity.rank_measures(results, measures)
    return measures


def _folders(
    paths: Sequence[Place], out: Place | None, trust_code: bool
) -> tuple[list[RunFolder], RunFolder]:
    """Return the folders to read and the one to write into, which may be among them."""
    folders = {f.path.resolve(): f for f in (RunFolder(p, trust_code=trust_code) for p in paths)}
    if file := next((path for path in paths if RunFolder(path).path.is_file()), None):
        raise InputError(
            f"{file} is a file, but `report` reads run folders. To analyse a file of predictions, "
            f"use: depthjax compare {shlex.quote(str(file))}"
        )
    if len(folders) > 1 and out is None:
        raise InputError("A report on several folders needs --out DIR, to be written into.")
    target = RunFolder(paths[0] if out is None else out)
    if target.path.resolve() in folders:
        return list(folders.values()), folders[target.path.resolve()]
    if target.runs.ids():
        raise InputError(f"{target.path} holds other runs, and their report. Choose another --out.")
    target.outputs.check(["results.csv", "report.html"], _ELSEWHERE)
    return list(folders.values()), target


def _write(target: RunFolder, sheets: Contents, page: Contents, *, in_place: bool) -> None:
    if in_place:
        target.outputs.check(page, outputs.REPORT)
        target.outputs.write(sheets, outputs.TABLES, replace_all=True)
        target.outputs.write(page, outputs.REPORT, replace_all=True)
    else:
        target.outputs.write({**sheets, **page}, _ELSEWHERE, replace_all=True)


def _answer(results: Results, target: RunFolder, baseline: str | None) -> dict[str, Any]:
    reader, manifest = results.reader, results.manifest
    if baseline is None and manifest.imported:
        baseline = manifest.imported.baseline
    cells, contrasts = results.summary(), Contrasts(results, baseline)
    differences = {
        "comparisons": contrasts.comparisons(),
        "effects": contrasts.effects(),
        "shifts": contrasts.shifts(),
    }
    looks = notices.repeated_looks([row for rows in differences.values() for row in rows])
    look = max((row["look"] for row in differences["comparisons"]), default=1)
    return {
        "out": str(target.path),
        "cells": cells,
        **differences,
        "agreement": agreement_rows(results),
        "curves": curve_rows(results, baseline, look),
        "skipped": [skipped.model_dump() for skipped in manifest.skipped],
        "failed": {i: failure.message for i in manifest.run_ids if (failure := reader.failure(i))},
        "unfinished": results.unfinished,
        "rows": csv_tables.table(reader, manifest).to_dict("records"),
        "notices": [*notices.notices(results, cells), *looks, *fairness.notices(results)],
    }


def _page(
    results: Results, answer: dict[str, Any], target: RunFolder, *, examples: bool
) -> dict[str, bytes | str]:
    """Return the report's files, and add the measures' ranking and certificates to `answer`."""
    from depthjax.report import page  # Matplotlib is slow to import

    measures = ranked_measures(results, answer, target)
    answer["certificates"], disagreements = certificates_for_report(results)
    answer["notices"] += disagreements
    if not examples or results.manifest.imported:
        return page.render(results, answer, measures)
    from depthjax.commands.examples import example_sheets

    sheets, failures = example_sheets(results)
    answer["notices"] += failures
    return page.render(results, answer, measures, sheets)
