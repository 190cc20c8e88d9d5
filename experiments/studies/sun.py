"""Sun's claims, judged on the collected studies."""

import itertools
from collections.abc import Iterator

import pandas as pd
from evidence import (
    FAILS,
    HOLDS,
    UNDECIDED,
    Claim,
    Study,
    below_zero,
    by_unit,
    difference,
    dip,
    means,
    points,
    spanned,
)
from scipy import stats

from depthjax.analysis.intervals import Estimate

LOSSES = {"none": "C", "margin": "C1", "pairwise": "C2"}
TABLE_1 = {
    "MNIST": {"none": (0.899, 0.038), "margin": (0.734, 0.046), "pairwise": (0.736, 0.041)},
    "CIFAR-10": {"none": (18.339, 0.336), "margin": (17.598, 0.274), "pairwise": (17.728, 0.283)},
}
PAPERS_RUNS = 10  # behind each figure of Table 1
SETS = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
NETWORKS = {
    "sun_mnist": "lenet",
    "sun_cifar_penalties": "cifar10_full",
    "sun_cifar": "cifar10_quick",
}


def table_one(study: Study) -> list[list[str]]:
    name, network, rows = SETS[study.rows.source.iloc[0]], NETWORKS[study.name], []
    for penalty, part in study.rows.groupby("penalty", sort=False):
        errors = 100 * part.test_error
        weight = "–" if penalty == "none" else f"{part.weight.iloc[0]:g}"
        paper = "{:.3f} ± {:.3f}".format(*TABLE_1[name][penalty])
        ours = f"{errors.mean():.3f} ± {errors.std():.3f}"
        rows.append([name, LOSSES[penalty], paper, ours, network, weight, str(len(part))])
    return rows


def against_plain(rows: pd.DataFrame, column: str) -> dict[str, Estimate]:
    plain = rows[rows.penalty == "none"]
    return {
        f"{LOSSES[penalty]} − C": difference(rows[rows.penalty == penalty], plain, column)
        for penalty in ("margin", "pairwise")
    }


def penalties(study: Study) -> Iterator[Claim]:
    name = SETS[study.rows.source.iloc[0]]
    where = f"{name}, {NETWORKS[study.name]}"
    for penalty, found in zip(("margin", "pairwise"), study.report["comparisons"], strict=True):
        claimed = (TABLE_1[name][penalty][0] - TABLE_1[name]["none"][0]) / 100
        low, high = found["interval"]
        verdict = HOLDS if high < 0 else FAILS if low > claimed else UNDECIDED
        if low > claimed:
            verdict += ", by less than claimed" if high < 0 else " at the size claimed"
        ours = spanned(found["difference"], found["interval"], 3)
        seeds = spanned(0, found["runs_only_interval"], 3).partition(" ")[2]
        title = f"Table 1, {where}: {LOSSES[penalty]} has a lower test error than C"
        paper = f"{100 * claimed:.3f}".replace("-", "−")
        yield Claim(title, paper, f"{ours}; over seeds alone {seeds}", verdict, study.name)

    title = f"Figure 3, {where}: the penalties lower the margin error"
    yield below_zero(title, "", against_plain(study.rows, "margin_error"), study, 3)


def by_weight(study: Study) -> dict[str, pd.DataFrame]:
    """Each penalty's runs, with C as its weight 0. `sun_mnist` has some, on the same seeds."""
    others = Study("sun_mnist").rows
    rows = pd.concat([others[others.seed.isin(study.rows.seed)], study.rows]).fillna({"weight": 0})
    return {LOSSES[p]: rows[rows.penalty.isin(("none", p))] for p in ("margin", "pairwise")}


def weights(study: Study) -> Iterator[Claim]:
    """Judge the weights at which no seed diverged, since a diverged run has no test error."""
    for name, rows in by_weight(study).items():
        stable = rows.groupby("weight").filter(lambda some: (some.status == "ok").all())
        verdict, ours = dip(stable, "weight")
        title = f"Figure 4, MNIST: {name}'s test error falls, then rises with λ"
        yield Claim(title, "a dip", f"λ = {ours}", verdict, study.name)


def weight_table(study: Study) -> tuple[list[str], list[list[str]]]:
    def entry(rows: pd.DataFrame) -> str:
        lost = (rows.status == "diverged").sum()
        if lost:
            return f"{lost} of {len(rows)} diverged"
        return means(rows, "test_error", digits=2)[0]

    curves = by_weight(study)
    return ["λ", *curves], [
        [f"{weight:g}", *(entry(rows[rows.weight == weight]) for rows in curves.values())]
        for weight in sorted(curves["C1"].weight.unique())
    ]


def choice_table(study: Study) -> tuple[list[str], list[list[str]]]:
    """No test errors, since λ is chosen here."""
    rows = study.rows
    least = rows.groupby("penalty").validation_error.transform("min")
    return ["Loss and λ", "Training error", "Validation error"], [
        [
            row.case + (", chosen" if is_least and row.penalty != "none" else ""),
            f"{100 * row.train_error:.2f}",
            f"{100 * row.validation_error:.2f}",
        ]
        for row, is_least in zip(rows.itertuples(), rows.validation_error == least, strict=True)
    ]


def full_recipe(study: Study) -> Iterator[Claim]:
    """Compare our baseline with the paper's by Welch's interval, and then judge the penalties."""
    errors = by_unit(study.rows[study.rows.penalty == "none"], "test_error")
    mean, deviation = TABLE_1["CIFAR-10"]["none"]
    # These numbers have the paper's count, mean and deviation, which is all that the test uses.
    papers = (mean + deviation * stats.zscore(range(PAPERS_RUNS), ddof=1)) / 100
    low, high = stats.ttest_ind(errors, papers, equal_var=False).confidence_interval()
    ours = f"Ours − the paper's: {spanned(errors.mean() - mean / 100, (low, high), 3)}"
    title = "Table 1, CIFAR-10: cifar10_full with C errs as much as the paper's baseline"
    yield Claim(title, "0", ours, UNDECIDED if low < 0 < high else FAILS, study.name)
    yield from penalties(study)


def fit_table(study: Study) -> tuple[list[str], list[list[str]]]:
    """Whether a penalty's gain is in the fit or in the gap."""
    rows = study.rows
    fit, gap = against_plain(rows, "train_error"), against_plain(rows, "gap")
    return ["Loss", "Training error", "Gap"], [
        ["C", *means(rows[rows.penalty == "none"], "train_error", "gap", digits=2)],
        *([name, *(points(d[name], comparisons=2, digits=2) for d in (fit, gap))] for name in fit),
    ]


def depths(study: Study) -> Iterator[Claim]:
    for source, rows in study.rows.groupby("source", sort=False):
        at = dict(list(rows.groupby("depth")))
        deeper = {
            f"{less}→{more}": difference(at[more], at[less], "margin_error")
            for less, more in itertools.pairwise(at)
        }
        title = f"Figure 1, {SETS[source]}: the margin error falls with depth"
        yield below_zero(title, "Change for ", deeper, study)

        verdict, ours = dip(rows, "depth")
        title = f"Figure 2, {SETS[source]}: test error falls, then rises with depth"
        yield Claim(title, "a dip", f"Depth {ours}", verdict, study.name)


def depth_terms(study: Study) -> tuple[list[str], list[list[str]]]:
    header = ["Set", "Depth", "Test error", "Least", "Gap", "Margin error"]
    return [*header, "log₁₀ Rademacher", "log₁₀ Betti"], [
        [
            SETS[source],
            str(depth),
            f"{100 * rows.test_error.mean():.2f}",
            f"{100 * rows.test_error.min():.2f}",
            f"{100 * rows.gap.mean():.2f}",
            f"{100 * rows.margin_error.mean():.2f}",
            f"{rows['log10 Rademacher, proved'].mean():.1f}",
            f"{rows['log10 Betti'].mean():,.0f}",
        ]
        for (source, depth), rows in study.rows.groupby(["source", "depth"], sort=False)
    ]


def fitted_depths(study: Study) -> Iterator[Claim]:
    """Among networks that all fit their training set, so that underfitting explains nothing."""
    for source, rows in study.rows[study.rows.status == "ok"].groupby("source", sort=False):
        at = dict(list(rows.groupby("depth")))
        most = max(at)
        rises = {f"{d} − {most}": difference(at[d], at[most], "test_error") for d in (3, 6)}
        title = f"Figure 2, {SETS[source]}, all fitted: test error rises with depth"
        yield below_zero(title, "Depth ", rises, study, 2)
        verdict, ours = dip(rows, "depth")
        title = f"Figure 2, {SETS[source]}, all fitted: it first falls"
        yield Claim(title, "a dip", f"Depth {ours}", verdict, study.name)


def fitted_table(study: Study) -> tuple[list[str], list[list[str]]]:
    return ["Set", "Depth", "Fitted", "Steps", "Training error", "Test error"], [
        [
            SETS[source],
            str(depth),
            f"{(rows.status == 'ok').sum()} of {len(rows)}",
            f"{rows.steps.mean():,.0f}",
            f"{100 * rows.train_error.mean():.2f}",
            *means(rows, "test_error", digits=2),
        ]
        for (source, depth), rows in study.rows.groupby(["source", "depth"], sort=False)
    ]
