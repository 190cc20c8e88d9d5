"""Rewrite the tables of docs/shift.md from results.csv and development.csv.

    python experiments/shift/tables.py

Each table stands between <!-- NAME --> and <!-- end -->.
"""

import re
from pathlib import Path

import pandas as pd

from depthjax.report.text_table import TextTable

HOME = Path(__file__).parent
ESTIMATES = {
    "default": "Default",
    "one_seed": "Default, one seed",
    "reweighted_validation": "Reweighted",
    "optimal_transport": "Transport",
    "scaled_disagreement": "Disagreement",
    "thresholded_confidence": "Confidence",
    "validation_error": "No shift assumed",
}
RISES = {
    "default": "Default",
    "thresholded_confidence": "Confidence",
    "disagreement": "Disagreement",
}
DISTANCES = {"pixel_kl": "Pixel KL", "feature_kl": "Feature KL"}
OF_INPUTS = ["corruptions", "digits", "faces"]

Table = tuple[list[str], list[list[str]]]


def misses(results: pd.DataFrame, families: dict[str, list[str]]) -> Table:
    """Return each estimate's mean distance from the true error, with a row for each named set."""
    rows = []
    for name, members in families.items():
        cases = results[results.family.isin(members)]
        off = 100 * cases[list(ESTIMATES)].sub(cases.error, axis=0)
        rows.append([name, str(len(cases)), *(f"{miss:.1f}" for miss in off.abs().mean())])
    return ["What changes", "Cases", *ESTIMATES.values()], rows


def ranks(results: pd.DataFrame) -> Table:
    """Return Spearman's correlation with the rise in error. An estimate counts by its rise too."""
    figures, names, rows = ["error", *RISES], DISTANCES | RISES, []
    own = results[results.family == "none"].set_index(["model", "source"])[figures]
    shifted = results[results.family.isin(OF_INPUTS)].set_index(["model", "source"])
    shifted[figures] -= own.loc[shifted.index]
    for model, every in shifted.groupby("model"):
        for family in ("all", "corruptions", "faces"):
            cases = every if family == "all" else every[every.family == family]
            found = cases[["error", *names]].corr("spearman").error
            rows.append([str(model), family, str(len(cases)), *(f"{found[k]:.2f}" for k in names)])
    return ["Model", "Shifts", "Cases", *names.values()], rows


def every_case(results: pd.DataFrame) -> Table:
    """Return the true error and the default estimate of both models on each target."""
    rows = []
    for (source, target), cases in results.groupby(["source", "target"], sort=False):
        errors = 100 * cases[["error", "default"]].to_numpy()
        distances = [f"{round(cases[key].iloc[0]):,}" for key in DISTANCES]
        rows.append([str(source), str(target), *distances, *(f"{e:.1f}" for e in errors.ravel())])
    columns = [f"{m}: {c}" for m in ("Convolutional", "Features") for c in ("error", "estimate")]
    return ["Trained on", "Target", *DISTANCES.values(), *columns], rows


if __name__ == "__main__":
    measured, page = pd.read_csv(HOME / "results.csv"), HOME.parents[1] / "docs" / "shift.md"
    usual = {"Nothing": ["none"], "The class shares": ["class shares"]}
    of_study = {"The inputs": OF_INPUTS} | {f"… {name}": [name] for name in OF_INPUTS}
    of_study["Either"] = ["class shares", *OF_INPUTS]
    of_development = {"The inputs": ["inputs"], "Both at once": ["both"]}
    tables = {
        "misses": misses(measured, usual | of_study),
        "development": misses(pd.read_csv(HOME / "development.csv"), usual | of_development),
        "ranks": ranks(measured),
        "every_case": every_case(measured),
    }
    made = {}
    for name, (header, body) in tables.items():
        body = [[re.sub(r"^-", "−", cell) for cell in row] for row in body]
        made[name] = TextTable("", "", "", header, body).markdown()
    text = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{made[found[1]]}<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.S,
    )
    page.write_text(text, encoding="utf-8")
