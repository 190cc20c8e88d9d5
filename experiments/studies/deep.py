"""The claims about ResNets and about width, judged on the collected studies."""

from collections.abc import Iterator

import pandas as pd
from evidence import (
    HOME,
    Claim,
    Study,
    Table,
    below_zero,
    compared,
    difference,
    means,
)

from depthjax.analysis.intervals import Estimate
from depthjax.config.loading import read_config

CONFIG = HOME.parents[1] / "configs" / "two_cores" / "resnet_cifar.toml"
NOISE = 0.2  # the share of wrong labels in the study of width


def depth(study: Study) -> Iterator[Claim]:
    at = dict(list(study.rows.groupby(["shortcuts", "depth"])))

    def both(one: tuple[bool, int], other: tuple[bool, int]) -> dict[str, Estimate]:
        names = {"training": "train_error", "test": "test_error"}
        return {name: difference(at[one], at[other], column) for name, column in names.items()}

    title = "He: without shortcuts, the deeper network errs more"
    yield below_zero(title, "Depth 20 − depth 56, in ", both((False, 20), (False, 56)))
    title = "He: shortcuts lower the deep network's error"
    yield below_zero(title, "With − without, at depth 56, in ", both((True, 56), (False, 56)))
    title = "He: with shortcuts, the deeper network errs less"
    yield below_zero(title, "Depth 56 − depth 20, in ", both((True, 56), (True, 20)))
    kinds = {"ResNets": True, "plain networks": False}
    gaps = {name: difference(at[has, 8], at[has, 56], "gap") for name, has in kinds.items()}
    yield below_zero("Sun, Kabkab: the gap grows with depth", "Depth 8 − depth 56, for ", gaps)


def depth_table(study: Study) -> Table:
    return ["Shortcuts", "Depth", "Tuned rate", "Training error", "Test error"], [
        [
            *("yes" if shortcuts else "no", str(layers), f"{rows.learning_rate.iloc[0]:g}"),
            *means(rows, "train_error", "test_error"),
        ]
        for (shortcuts, layers), rows in study.rows.groupby(["shortcuts", "depth"], sort=False)
    ]


def losses(study: Study) -> Iterator[Claim]:
    at, others = dict(list(study.rows.groupby("case", sort=False))), ("C1", "C2", "smoothing")
    for name, found in zip(others, study.report["comparisons"], strict=True):
        yield compared(f"{name} has a lower test error than C", found)
    for other, column, title in (
        ("smoothing", "test_error", "The penalties have a lower test error than smoothing"),
        ("C", "calibration_error", "The penalties are better calibrated than C"),
        ("smoothing", "calibration_error", "The penalties are better calibrated than smoothing"),
    ):
        found = {name: difference(at[name], at[other], column) for name in others[:2]}
        yield below_zero(title, "", found, 2)


def loss_table(study: Study) -> Table:
    def tuned(rows: pd.DataFrame) -> str:
        return "".join(
            f"{value:g}" for value in rows[["weight", "label_smoothing"]].iloc[0].dropna()
        )

    return ["Loss", "Tuned to", "Test error", "Calibration error"], [
        [name, tuned(rows) or "–", *means(rows, "test_error", "calibration_error", digits=2)]
        for name, rows in study.rows.groupby("case", sort=False)
    ]


def width(study: Study) -> Iterator[Claim]:
    """The turning points are chosen by training error, so the test errors are free to disagree."""
    at, fit = (
        dict(list(study.rows.groupby("units"))),
        study.rows.groupby("units").train_error.mean(),
    )
    least, most = min(at), max(at)
    signal, memorised = fit.index[fit >= NOISE].max(), fit.index[fit < 0.01].min()
    steps = {
        "first descent": (signal, least),
        "rise": (signal, memorised),
        "second descent": (most, memorised),
    }
    found = {name: difference(at[a], at[b], "test_error") for name, (a, b) in steps.items()}
    lead = "Test error at " + ", ".join(f"{a} − {b}" for a, b in steps.values()) + " units, the "
    yield below_zero("Under label noise, test error falls, rises and falls with width", lead, found)


def recipe_table(study: Study) -> Table:
    (run,) = study.rows.itertuples()
    passes = run.steps * read_config(CONFIG).written["train.batch_size"] / run.train_size
    errors = (f"{100 * error:.2f}" for error in (run.train_error, run.test_error))
    return ["Recipe", "Epochs", "Training error", "Test error"], [
        ["He and others", "164", "–", "8.75"],
        ["Ours, one run", f"{passes:.0f}", *errors],
    ]
