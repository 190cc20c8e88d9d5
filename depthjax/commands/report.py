"""Summing runs up: what `run` and `report` print, and the files that they leave."""

import contextlib
import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import depthjax
from depthjax import host
from depthjax.commands.certify import certificates
from depthjax.commands.measure import compute
from depthjax.commands.measure.context import MeasureContext
from depthjax.errors import InputError, StorageError
from depthjax.report import complexity, gathering, notices, tables
from depthjax.report.contrasts import Contrasts
from depthjax.report.results import Results
from depthjax.store import files, run_ids
from depthjax.store import tables as csv_tables
from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader
from depthjax.store.records import Manifest

Place = str | os.PathLike[str]
_MOST_CERTIFIED = 40  # cells


def summarise(folder: RunFolder, manifest: Manifest, *, write: bool) -> dict[str, Any]:
    """What a config's runs come to. With `write`, also report.html, its figures and its tables."""
    results = Results(folder, manifest)
    answer = _answer(results, folder, None)
    if not write:
        return answer
    with contextlib.suppress(OSError, ValueError):
        return answer | json.loads(_memo(folder, manifest).read_bytes())
    before = set(answer) - {"notices"}
    made = _page(results, answer, folder, examples=manifest.report.examples)
    folder.outputs.write(made, group="report")
    answer |= {"report": str(folder.path / "report.html"), "files": list(made)}
    is_settled = not (answer["unfinished"] or manifest.report.examples or manifest.report.style)
    if is_settled:  # the page then follows from the folder alone
        added = {key: value for key, value in answer.items() if key not in before}
        with contextlib.suppress(StorageError):
            files.write(_memo(folder, manifest), files.to_json(added))
    return answer


def _memo(folder: RunFolder, manifest: Manifest) -> Path:
    """Where the cache has what the page found, if no file has changed since it was drawn."""
    stamp = [depthjax.__version__, str(folder.path), files.sealed(manifest), folder.stamp()]
    return host.cache() / "reports" / f"{run_ids.digest(stamp)}.json"


def report(
    paths: Sequence[Place],
    *,
    everything: bool = False,
    baseline: str | None = None,
    out: Place | None = None,
    examples: bool | None = None,
) -> dict[str, Any]:
    """Write the tables and the page, for a folder's latest config or for all runs."""
    folders = [RunFolder(path) for path in dict.fromkeys(RunFolder(p).path for p in paths)]
    if len(folders) > 1 and out is None:
        raise InputError("A report on several folders needs --out DIR, to be written into.")
    reader, target = RunReader(*folders), folders[0] if out is None else RunFolder(out)
    if target.path.is_file():
        raise InputError(f"{target.path} is a file, but --out should be a folder.")
    if target.path not in [folder.path for folder in folders] and target.runs.ids():
        raise InputError(f"{target.path} holds other runs, and their report. Choose another --out.")
    target.outputs.check(["results.csv", "report.html"])
    manifest, warnings = gathering.manifest_of(reader, everything=everything or len(folders) > 1)
    results = Results(reader, manifest)
    answer = _answer(results, target, baseline)
    answer["notices"] += warnings
    sheets = csv_tables.render(reader, manifest)
    made = _page(
        results, answer, target, examples=manifest.report.examples if examples is None else examples
    )
    with target.outputs.locked():
        target.outputs.check([*sheets, *made])
        target.outputs.write(sheets, group="tables")
        target.outputs.write(made, group="report")
    return answer | {"report": str(target.path / "report.html"), "files": list(made)}


def _answer(results: Results, target: RunFolder, baseline: str | None) -> dict[str, Any]:
    reader, manifest = results.reader, results.manifest
    cells, contrasts = results.summary(), Contrasts(results, baseline)
    ids = [listing.run_id for listing in [*manifest.runs, *manifest.trials]]
    return {
        "out": str(target.path),
        "cells": cells,
        "comparisons": contrasts.comparisons(),
        "effects": contrasts.effects(),
        "shifts": contrasts.shifts(),
        "skipped": [skipped.model_dump() for skipped in manifest.skipped],
        "failed": {i: failure.message for i in ids if (failure := reader.failure(i))},
        "unfinished": results.unfinished,
        "rows": csv_tables.table(reader, manifest).to_dict("records"),
        "notices": notices.notices(results, cells),
    }


def _page(
    results: Results, answer: dict[str, Any], target: RunFolder, *, examples: bool
) -> dict[str, bytes | str]:
    """The page's files. What only the page finds out is added to `answer`."""
    from depthjax.commands.examples import example_sheets
    from depthjax.report import page  # Matplotlib is slow to import
    from depthjax.report.figures import scatter, sheets
    from depthjax.report.figures.traces import Traces
    from depthjax.report.figures.views import View, Views

    manifest, traces, settings = results.manifest, Traces(results), {}
    try:
        settings = manifest.report.style_settings(
            Path(manifest.base or results.reader.folders[0].path)
        )
    except InputError as error:
        answer["notices"].append(f"{error} The figures have the usual style.")
    if traces.lacking:
        answer["notices"].append(
            f"{len(traces.lacking)} of {len(traces.ids)} runs have no arrays.npz, so the margins "
            "and batch losses leave them out."
        )
    answer["notices"] += notices.damage(traces.damaged)
    columns = compute.for_report(MeasureContext(results.reader, manifest), target)
    answer |= complexity.judged(results, columns)
    answer["certificates"] = _certificates(results)
    every = [
        tables.grid(results),
        *tables.of_answer(answer),
        tables.certificates(answer["certificates"]),
        complexity.ranking_table(answer["complexity"]),
        complexity.missing_table(answer["missing_measures"]) if answer["complexity"] else None,
    ]
    views: Iterable[View] = itertools.chain(
        Views(results, traces), scatter.views(results, columns, answer["complexity"])
    )
    if examples:
        found, failures = example_sheets(results)
        answer["notices"] += failures
        every.append(sheets.mistakes(found))
        views = itertools.chain(views, sheets.views(found, manifest.report.width))
    shown = [table for table in every if table and table.rows]
    return page.render(results, answer["notices"], shown, views, settings)


def _certificates(results: Results) -> list[dict[str, Any]]:
    """The least certificate of each cell's first run, or why there is none.

    The runs are chosen without a look at their errors, so each row holds by itself. One that was
    copied in gets no row: only its config knows what tuning it has to pay for.
    """
    firsts = {x.cell: x for x in reversed(results.manifest.runs) if x.run_id in results.records}
    waiting = {x.run_id: x for _, x in sorted(firsts.items())[:_MOST_CERTIFIED]}
    order = list(waiting)
    found: dict[str, dict[str, Any]] = {}
    for folder in results.reader.folders:
        known = {x.run_id for manifest in folder.manifests() for x in manifest.runs}
        if runs := [waiting.pop(i) for i in list(waiting) if i in known and folder.runs.record(i)]:
            given = certificates(
                folder, results.manifest.model_copy(update={"runs": runs}), most_in_full=0
            )
            for row in [*given["headlines"], *given["rows"]]:
                found.setdefault(row["run_id"], row)
    names = {x.run_id: results.design.run_name(x) for x in firsts.values()}
    return [{"run": names[run_id]} | found[run_id] for run_id in order if run_id in found]
