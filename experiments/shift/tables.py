"""Rewrite the tables of docs/shift.md from results.csv.

    python experiments/shift/tables.py

Each table stands between <!-- NAME --> and <!-- end -->.
"""

import re
from pathlib import Path

import pandas as pd

from depthjax.report.text_table import TextTable

HOME = Path(__file__).parent
ESTIMATES = {
    "thresholded_confidence": "Thresholded confidence",
    "disagreement": "Disagreement",
    "validation_error": "Assuming no shift",
}
DISTANCES = {"pixel_kl": "Pixel KL", "feature_kl": "Feature KL"}

Table = tuple[list[str], list[list[str]]]


def misses(results: pd.DataFrame) -> Table:
    """The mean distance from the true error, with the mean signed miss beside it."""
    shifted = results[results.family != "none"].assign(family="all shifts")
    rows = []
    for (model, family), cases in pd.concat([results, shifted]).groupby(["model", "family"]):
        off = 100 * cases[list(ESTIMATES)].sub(cases.error, axis=0)
        cells = [f"{off[key].abs().mean():.1f} ({off[key].mean():+.1f})" for key in ESTIMATES]
        rows.append([str(model), str(family), str(len(cases)), *cells])
    return ["Model", "Shift", "Cases", *ESTIMATES.values()], rows


def ranks(results: pd.DataFrame) -> Table:
    """Spearman's correlation with the cost. An estimate counts by its rise over no shift."""
    figures = ["error", *list(ESTIMATES)[:2]]
    own = results[results.family == "none"].set_index(["model", "source"])[figures]
    shifted = results[results.family != "none"].set_index(["model", "source"])
    shifted[figures] -= own.loc[shifted.index]
    names, rows = DISTANCES | {key: ESTIMATES[key] for key in figures[1:]}, []
    for model, every in shifted.groupby("model"):
        for family in ("all shifts", "corruptions", "faces"):
            cases = every if family == "all shifts" else every[every.family == family]
            found = cases[["error", *names]].corr("spearman").error
            rows.append([str(model), family, str(len(cases)), *(f"{found[k]:.2f}" for k in names)])
    return ["Model", "Shift", "Cases", *names.values()], rows


def every_case(results: pd.DataFrame) -> Table:
    rows = []
    for (source, target), cases in results.groupby(["source", "target"], sort=False):
        errors = 100 * cases[["error", "thresholded_confidence", "disagreement"]].to_numpy()
        distances = [f"{round(cases[key].iloc[0]):,}" for key in DISTANCES]
        rows.append([str(source), str(target), *distances, *(f"{e:.1f}" for e in errors.ravel())])
    columns = [f"{m}: {c}" for m in ("Conv.", "Features") for c in ("error", "conf.", "disagr.")]
    return ["Trained on", "Target", *DISTANCES.values(), *columns], rows


if __name__ == "__main__":
    measured, page = pd.read_csv(HOME / "results.csv"), HOME.parents[1] / "docs" / "shift.md"
    made = {}
    for make in (misses, ranks, every_case):
        header, body = make(measured)
        body = [[re.sub(r"-(?=\d+(\.|$))(?<!\w-)", "−", cell) for cell in row] for row in body]
        made[make.__name__] = TextTable("", "", "", header, body).markdown()
    text = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{made[found[1]]}<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.S,
    )
    page.write_text(text, encoding="utf-8")
