"""What a reader should know before the tables."""

import shlex
from pathlib import Path
from typing import Any

from depthjax.analysis.intervals import LEAST_UNITS
from depthjax.report import gathering
from depthjax.report.cautions import Caution
from depthjax.report.results import Results

_ENDINGS = {"diverged": "diverged", "not_converged": "did not converge", "failed": "failed"}


def notices(results: Results, cells: list[dict[str, Any]]) -> list[str]:
    """`cells` is the outcome's summary."""
    manifest, found = results.manifest, []
    if results.unfinished:
        found.append(f"{results.unfinished} of {manifest.planned} runs are unfinished.")
    for noun, rows in (("runs", results.runs), ("tuning trials", results.trials)):
        statuses = rows.status[rows.is_own]
        for status, verb in _ENDINGS.items():
            if count := int((statuses == status).sum()):
                found.append(f"{count} of {len(statuses)} {noun} {verb}.")
    if results.is_validated:
        found.append("These runs have met no test set, so their validation errors are shown.")
    if rough := {cell["cell"] for cell in cells if cell["too_few_seeds"]}:
        count = len({cell["cell"] for cell in cells})
        units = "folds" if (results.runs.fold >= 0).all() else "seeds"
        where = f" in {len(rough)} of {count} cells" * (len(rough) < count)
        found.append(f"Too few {units}{where}: a useful interval takes at least {LEAST_UNITS}.")
    found += [f"Skipped {skipped.cell}: {skipped.reason}" for skipped in manifest.skipped]
    found += _at_most([_caution(c) for c in cells if c["caution"]], 5, "errors are flagged too")
    return found + _left_out(results) + damage(results.reader.damaged)


def damage(messages: list[str]) -> list[str]:
    return _at_most(messages, 10, "files are damaged")


def _at_most(lines: list[str], count: int, rest: str) -> list[str]:
    more = len(lines) - count
    return [*lines[:count], f"{more} more {rest}."] if more > 1 else lines


def _caution(cell: dict[str, Any]) -> str:
    given = cell["caution"]
    some = f", in {given['runs']} of {cell['count']} runs" * (given["runs"] < cell["count"])
    caution = Caution(*(given[field] for field in Caution._fields))
    return f"{cell['cell']}, on {cell['test_set']}{some}. {caution}"


def _left_out(results: Results) -> list[str]:
    reader, manifest = results.reader, results.manifest
    shown = {listing.run_id for listing in [*manifest.runs, *manifest.trials]}
    if not (others := [run_id for run_id in reader.ids() if run_id not in shown]):
        return []
    manifests = [found for folder in reader.folders for found in folder.manifests()]
    if not (count := len(gathering.finished(reader, manifests, others))):
        return []
    runs = (
        "1 finished run in this folder is"
        if count == 1
        else f"{count} finished runs in this folder are"
    )
    path = reader.folders[0].path
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    command = f"depthjax report {shlex.quote(str(path))} --all"
    return [f"{runs} not of this config, and so left out. To get all back: {command}"]
