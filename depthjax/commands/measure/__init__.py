"""`depthjax measure`: compute complexity measures of finished runs, and write measures.csv."""

import os
from typing import Any

import pandas as pd
from rich import progress

from depthjax import host
from depthjax.commands.measure import compute
from depthjax.commands.measure.builtin import BUILT_IN, CHEAP
from depthjax.commands.measure.by_name import Asked, find_measures
from depthjax.commands.measure.context import MeasureContext
from depthjax.errors import InputError
from depthjax.report import complexity, notices
from depthjax.results import gathering
from depthjax.results.table import Results
from depthjax.store import readings, tables, trust
from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader

_FILE = "measures.csv"


def measure(
    folder: str | os.PathLike[str],
    measures: Asked = None,
    *,
    everything: bool = False,
    module: Any = None,
    source: Any = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Compute complexity measures of a folder's finished runs, for the report to rank and plot.

    A built-in measure is computed once for each run. Your own is computed each time you name it,
    since its code may have changed, and its last values are kept.

    Args:
        folder: The run folder. Its measures.csv gets all the measures taken so far.
        measures: A list of built-in names, or {name: function}, where the function takes what
            `load_run` returns and gives a number. By default, every built-in.
        everything: Whether to cover every run in the folder, not only the latest config's.
        module: As for `load_run`, if the model was passed as a callable.
        source: As for `load_run`, if the data was arrays or has moved.
        trust_code: As for `load_run`, if the model is code that you have not run.

    Returns:
        A row for each run, with its `run_id` and a column for each measure. A missing value is NaN,
        and its reason is printed.

    Raises:
        InputError: If no run has finished, or there is no such measure.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> own = {"layers": lambda run: len(run.variables["params"])}
        >>> depthjax.measure("runs/digits", own).layers.tolist()
        [3.0]
    """
    answer = measured(
        folder, measures, everything=everything, module=module, source=source, trust_code=trust_code
    )
    missing = [row for row in answer["missing_measures"] if row["name"] in answer["asked"]]
    for names, count, reason in complexity.missing_table(missing).rows:
        host.console.print(f"Missing for {count} runs: {names}. Reason: {reason}")
    return pd.DataFrame(answer["rows"])[["run_id", *answer["asked"]]]


def measured(
    path: str | os.PathLike[str],
    asked: Asked,
    *,
    everything: bool = False,
    module: Any = None,
    source: Any = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Compute the measures, and return what `depthjax measure --json` prints."""
    folder, wanted = RunFolder(path, trust_code=trust_code), find_measures(asked)
    manifest, warnings = gathering.manifest_of(reader := RunReader(folder), everything=everything)
    results = Results(reader, manifest)
    if not (context := MeasureContext(results, source, module)).runs:
        raise InputError(f"{folder.path} has no finished run to measure.")
    folder.outputs.check([_FILE], "measure")
    if module is None and wanted.keys() - CHEAP.keys():  # refuse unknown code before any work
        for _, record in context.runs.values():
            trust.import_folders(folder, record, context.reloader(folder).bases)
    # Delete the old values of a user's measure from every run, since its code may have changed.
    if own := dict.fromkeys(wanted.keys() - BUILT_IN.keys()):
        for run_id in folder.runs.ids():
            readings.update(folder, run_id, own)
    run_ids = progress.track(
        context.runs,
        "Measuring",
        console=host.console,
        transient=True,
        disable=not host.console.is_terminal,
    )
    columns = compute.columns({i: compute.of_run(context, i, wanted, folder) for i in run_ids})
    table = complexity.values(columns, list(context.runs)).reset_index()
    folder.outputs.write({_FILE: _as_csv(table)}, "measure")
    return {
        "out": str(folder.path),
        "table": str(folder.path / _FILE),
        "asked": list(wanted),
        "rows": table.to_dict("records"),
        **complexity.rank_measures(results, columns),
        "notices": notices.notices(results, []) + warnings,
    }


def _as_csv(table: pd.DataFrame) -> str:
    """Write the header as an ordinary row, so that a measure's name is escaped like any text."""
    rows = pd.DataFrame([list(table), *table.to_numpy(object).tolist()])
    return tables.to_csv(rows).partition("\n")[2]
