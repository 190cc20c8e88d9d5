"""What a reader should know before reading the tables."""

import shlex
from pathlib import Path
from typing import Any

from depthjax.analysis.cautions import Caution
from depthjax.analysis.intervals import FIXED_MODELS, LEAST_UNITS
from depthjax.results import gathering
from depthjax.results.table import Results

_ENDINGS = {"diverged": "diverged", "not_converged": "did not converge", "failed": "failed"}


def notices(results: Results, cells: list[dict[str, Any]]) -> list[str]:
    """Return the notices about some results, whose summary is `cells`."""
    manifest, records = results.manifest, results.records.values()
    found = [*dict.fromkeys(notice for record in records for notice in record.notices)]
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
        where = f" in {len(rough)} of {count} cells" if len(rough) < count else ""
        found.append(f"Too few {units}{where}: a useful interval takes at least {LEAST_UNITS}.")
    if any(tested.groups == [] for tested in results.runs.tested.dropna()):
        found.append(
            "The test examples come in groups, which these runs did not store, and so intervals "
            "may be missing. Run the config again to store them; nothing is retrained."
        )
    if manifest.imported and (results.runs.groupby("cell").run_id.nunique() == 1).any():
        found.append(FIXED_MODELS)
    found += manifest.imported.notices if manifest.imported else []
    found += [f"Skipped {skipped.cell}: {skipped.reason}" for skipped in manifest.skipped]
    found += _at_most([_caution(c) for c in cells if c["caution"]], 5, "errors are flagged too")
    return found + _left_out(results) + damage(results.reader.damaged)


def repeated_looks(differences: list[dict[str, Any]]) -> list[str]:
    """Return a notice if some intervals are wider because they are not a first look."""
    if all(row["look"] == 1 for row in differences):
        return []
    return [
        "Some differences have been reported on before with fewer runs, or are still training. "
        "Their intervals are wider, so that looking again does not add false verdicts."
    ]


def damage(messages: list[str]) -> list[str]:
    return _at_most(messages, 10, "files are damaged")


def _at_most(lines: list[str], count: int, rest: str) -> list[str]:
    more = len(lines) - count
    return [*lines[:count], f"{more} more {rest}."] if more > 1 else lines


def _caution(cell: dict[str, Any]) -> str:
    given = cell["caution"]
    some = f", in {given['runs']} of {cell['count']} runs" if given["runs"] < cell["count"] else ""
    caution = Caution(*(given[field] for field in Caution._fields))
    return f"{cell['cell']}, on {cell['test_set']}{some}. {caution}"


def _left_out(results: Results) -> list[str]:
    """Return a notice if the folder holds finished runs that the manifest does not list."""
    reader = results.reader
    others = set(reader.ids()) - set(results.manifest.run_ids)
    if not (count := len(gathering.finished(reader, others))):
        return []
    runs = "run in this folder is" if count == 1 else "runs in this folder are"
    path = reader.folders[0].path
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    command = f"depthjax report {shlex.quote(str(path))} --all"
    return [
        f"{count} finished {runs} not of this config, and so left out. To get all back: {command}"
    ]
