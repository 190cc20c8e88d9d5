"""Join the profiles that `depthjax layers` stored to the table of results."""

from typing import Any

import pandas as pd

from depthjax.results.table import Results

READINGS = ["probe_error", "separation", "margin"]
COLUMNS = ["run_id", "layer", *READINGS, "test_set"]


def joined(results: Results) -> pd.DataFrame:
    """Return the rows of `results.runs` that have a profile, each repeated for every layer."""
    found = [
        (
            *(run.run_id, run.test_set, position, layer.name),
            (layer.balanced_errors if run.is_balanced else layer.errors)[run.test_set],
            *(layer.separation, layer.margin),
        )
        for run in results.runs.drop_duplicates(["run_id", "test_set"]).itertuples()
        if (profile := results.reader.layers(run.run_id))
        for position, layer in enumerate(profile.layers, start=1)
        if run.test_set in layer.errors
    ]
    table = pd.DataFrame(found, columns=["run_id", "test_set", "position", "layer", *READINGS])
    return table.astype(dict.fromkeys(READINGS, float)).merge(results.runs, sort=False)


def summary(results: Results, rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each cell's means over its runs, and the layer with the least error on each set."""
    cells = []
    for cell, part in rows.groupby("cell", sort=False):
        errors = part.pivot_table("probe_error", "layer", "test_set", sort=False)
        errors = errors.rename(columns=lambda name: results.design.value_name("data.source", name))
        means = part.groupby("layer", sort=False)[["separation", "margin"]].mean()
        layers = [
            {"layer": name, "probe_errors": errors.loc[name].to_dict(), **means.loc[name]}
            for name in means.index
        ]
        about = {"cell": results.design.cell_name(cell), "runs": part.run_id.nunique()}
        cells.append(about | {"layers": layers, "best": errors.idxmin().to_dict()})
    return cells
