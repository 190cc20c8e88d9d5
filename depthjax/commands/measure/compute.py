"""Compute the measures that are not yet stored, one run at a time."""

import math
from collections.abc import Mapping

import jax
import numpy as np

from depthjax.bounds.domain import NotApplicable
from depthjax.commands.measure.builtin import BUILT_IN, CHEAP, REVISION, Measure
from depthjax.commands.measure.context import MeasureContext, RunContext
from depthjax.errors import InputError, StorageError, in_words
from depthjax.report.complexity import MeasureColumn
from depthjax.results.table import Results
from depthjax.store import readings, run_ids
from depthjax.store.folder import RunFolder
from depthjax.store.readings import Reading

_NOT_YET = Reading(reason="it is not measured yet; run “depthjax measure”")


def of_run(
    context: MeasureContext, run_id: str, wanted: Mapping[str, Measure], folder: RunFolder | None
) -> dict[str, Reading]:
    """Return all of a run's values. New ones are stored in `folder`, even after an interrupt."""
    known, new, run = _stored(context, run_id), {}, RunContext(context, run_id)
    missing = [name for name in wanted if name not in known or known[name].basis is None]
    try:
        # Measures that load other seeds go first, so that only one run is in memory at a time.
        for name in sorted(missing, key=lambda name: not wanted[name].needs_peers):
            new[name] = _reading(wanted[name], run, _basis(context, run_id, name))
    finally:
        if new and folder:
            readings.update(folder, run_id, new)
    return known | new


def for_report(results: Results, target: RunFolder | None) -> list[MeasureColumn]:
    """Return the cheap measures and all stored ones. Only the runs in `target` are written to."""
    context, found = MeasureContext(results), {}
    for run_id in context.runs:
        home = target if target and (target.runs.home(run_id) / "record.json").exists() else None
        try:
            found[run_id] = of_run(context, run_id, CHEAP, home)
        except StorageError:  # the folder is read-only or full
            found[run_id] = of_run(context, run_id, CHEAP, None)
    return columns(found)


def columns(found: Mapping[str, Mapping[str, Reading]]) -> list[MeasureColumn]:
    """Return a column for each measure that any of these runs has, the built-in ones first."""
    names = dict.fromkeys(name for some in found.values() for name in some)
    titles = {name: measure.title for name, measure in BUILT_IN.items() if name in names}
    titles |= {name: name for name in names if name not in titles}
    return [
        MeasureColumn(
            name, title, {run_id: some.get(name, _NOT_YET) for run_id, some in found.items()}
        )
        for name, title in titles.items()
    ]


def _stored(context: MeasureContext, run_id: str) -> dict[str, Reading]:
    return {
        name: reading
        for folder in reversed(context.reader.folders)
        for name, reading in readings.read(folder, run_id).items()
        if reading.basis in (None, _basis(context, run_id, name))
    }


def _basis(context: MeasureContext, run_id: str, name: str) -> str | None:
    """Return what a stored value depends on. If that changes, the value is computed again.

    It is None for a user's measure, since no digest can cover all that its code may read.
    """
    if name not in BUILT_IN:
        return None
    needs_peers = BUILT_IN[name].needs_peers
    return run_ids.digest([REVISION, context.peers(run_id)]) if needs_peers else str(REVISION)


def _reading(measure: Measure, run: RunContext, basis: str | None) -> Reading:
    if run.record.status == "diverged":
        return Reading(reason="the run diverged", basis=basis)
    try:
        with jax.default_matmul_precision("float32"):
            found = np.asarray(measure.formula(run))
    except NotApplicable as error:
        return Reading(reason=str(error), basis=basis)
    except InputError as error:
        return Reading(reason=str(error).replace(f" {run.record.run_id}", ""))
    except Exception as error:  # users' modules and measures may raise anything
        return Reading(reason=f"it raised {in_words(error)}")
    if found.size != 1:
        return Reading(reason=f"it gave an array of shape {found.shape}, not one number")
    if not isinstance(value := found.item(), int | float):
        return Reading(reason=f"it gave {type(value).__name__}, not a number")
    if not math.isfinite(value):
        return Reading(reason=f"it gave {value}", basis=basis)
    return Reading(value=value, basis=basis)
