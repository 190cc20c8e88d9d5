"""Why Kabkab's network loses to logistic regression, judged on the collected studies."""

from collections.abc import Iterator

import pandas as pd
from evidence import Claim, Study, Table, below_zero, difference, means
from kabkab import SETS

from depthjax.analysis.intervals import Estimate

ERROR = "balanced_test_error"
SUSPECTS = {
    "full width": "The paper's width lowers the network's error",
    "trained on": "Training on past 5% lowers it",
    "LeCun's initial weights": "LeCun's initial weights lower it",
}


def on_each_set(one: pd.DataFrame, other: pd.DataFrame) -> dict[str, Estimate]:
    return {
        SETS[source]: difference(rows, other[other.source == source], ERROR)
        for source, rows in one.groupby("source", sort=False)
    }


def suspects(study: Study) -> Iterator[Claim]:
    at = dict(list(study.rows.groupby("case")))
    for case, title in SUSPECTS.items():
        yield below_zero(title, "Change on ", on_each_set(at[case], at["network"]))
    for network, logistic in (
        ("network", "logistic"),
        ("full width", "logistic"),
        ("trained on", "logistic, trained on"),
    ):
        title = f"“{logistic}” errs less than “{network}”"
        yield below_zero(title, "On ", on_each_set(at[logistic], at[network]))


def table(study: Study) -> Table:
    return ["Case", "Steps", "Training error", *map(SETS.get, study.rows.source.unique())], [
        [
            case,
            f"{rows.steps.mean():,.0f}",
            f"{100 * rows.train_error.mean():.1f}",
            *(means(own, ERROR)[0] for _, own in rows.groupby("source", sort=False)),
        ]
        for case, rows in study.rows.groupby("case", sort=False)
    ]
