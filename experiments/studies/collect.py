"""Copy a finished study's small results here, beside this script. No weights come along.

    python experiments/studies/collect.py runs/sun_mnist

It writes the folder's CSV files as they are; runs.csv, with each run's margin errors and the
bounds' terms; report.json, with the intervals that need every example; and the main figures.
For a certificate's config, report.json also has what `depthjax certify --json` prints.
"""

import shutil
import sys
from pathlib import Path

import certificates
import numpy as np
import pandas as pd
import predictors

import depthjax
from depthjax import host
from depthjax.commands.measure.builtin import CHEAP
from depthjax.commands.report import report as write_report
from depthjax.results.table import Results
from depthjax.store import files
from depthjax.store.folder import RunFolder

GAMMAS = (0.1, 0.3, 0.5, 0.7, 0.9)
REPORT_KEYS = ("unfinished", "cells", "comparisons", "complexity", "curves")
FIGURES = {  # how the names of each kind of study's main figures begin
    "sun": ("error_by_depth", "error_by_weight", "tuning_validation", "margins"),
    "kabkab": ("gap_by", "gap_across.", "gap_across_by_beta", "transfer"),
    "resnet": ("error_by",),
    "quickstart": ("error_by_size", "effects"),
    "fair": ("differences", "tuning_validation_by_learning_rate"),
    "double": ("error_by",),
    "measures": ("measures", "bounds"),
    "vit": ("tuning_validation",),
    "worth": ("data_needed",),
    "certify": (),
}


def each_run(folder: RunFolder, results: Results) -> pd.DataFrame:
    titles = {name: f"log10 {m.title}" for name, m in CHEAP.items() if name.startswith("log10_")}
    terms = depthjax.measure(folder.path, list(titles)).rename(columns=titles)
    terms, rows = terms.dropna(axis=1, how="all"), []
    for run_id in terms.run_id:
        margins = folder.runs.arrays(results.records[run_id])["softmax_margins"]
        rows.append({f"margin_error {gamma}": np.mean(margins <= gamma) for gamma in GAMMAS})
    return pd.concat([terms.pop("run_id"), pd.DataFrame(rows), terms], axis=1)


def divergences(folder: RunFolder, results: Results) -> list[dict]:
    stored = folder.divergences().get("pairs", {})
    rows = results.runs.drop_duplicates(["source", "test_set"]).itertuples()
    keyed = {f"{row.pool}-{row.test_key}": row for row in rows}
    return [
        {"source": r.source, "test_set": r.test_set} | stored[k]
        for k, r in keyed.items()
        if k in stored
    ]


if __name__ == "__main__":
    folder = RunFolder(sys.argv[1])
    if folder.latest().name == "measures_cifar":
        depthjax.measure(folder.path, predictors.FORMULAS)
    report, results = write_report([folder.path]), Results(folder, folder.latest())
    home = Path(__file__).parent / results.manifest.name
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    wanted = () if home.name.endswith("_weights") else FIGURES[home.name.partition("_")[0]]
    figures = [path for path in folder.path.glob("figures/*.png") if path.name.startswith(wanted)]
    for path in [*folder.path.glob("*.csv"), *figures]:
        shutil.copy(path, home)
    each_run(folder, results).to_csv(home / "runs.csv", index=False, float_format="%.9g")
    records = results.records.values()
    kept = {key: report[key] for key in REPORT_KEYS}
    if tried := certificates.TRIED.get(home.name):
        kept["certified"] = depthjax.certify(folder.path, certificates.DELTA, tried=tried)
    at_once = min(results.manifest.config.get("compute.workers", host.cores()), len(records))
    minutes = sum(record.seconds for record in records) / 60 / at_once
    about = {"minutes": round(minutes), "divergences": divergences(folder, results)}
    (home / "report.json").write_text(files.to_json(about | kept, None) + "\n", encoding="utf-8")
