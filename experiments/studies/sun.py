"""Sun's claims, judged on the collected studies."""

from collections.abc import Iterator

import pandas as pd
from evidence import (
    FAILS,
    HOLDS,
    UNDECIDED,
    Claim,
    Study,
    Table,
    below_zero,
    by_unit,
    compared,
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
    for penalty, found in zip(("margin", "pairwise"), study.report["comparisons"], strict=True):
        claimed = (TABLE_1[name][penalty][0] - TABLE_1[name]["none"][0]) / 100
        low, high = found["interval"]
        verdict = HOLDS if high < 0 else FAILS if low > claimed else UNDECIDED
        if low > claimed:
            verdict += ", by less than claimed" if high < 0 else " at the size claimed"
        ours = spanned(found["difference"], found["interval"], 2)
        paper = f"{100 * claimed:.2f}".replace("-", "−")
        title = f"{NETWORKS[study.name]}: {LOSSES[penalty]} errs less than C (Table 1)"
        yield Claim(title, verdict, f"{LOSSES[penalty]} − C: {ours}. The paper has {paper}")

    title = f"{NETWORKS[study.name]}: the penalties lower the margin error (Figure 3)"
    yield below_zero(title, "", against_plain(study.rows, "margin_error"), 2)


def by_weight(study: Study) -> dict[str, pd.DataFrame]:
    """Each penalty's runs, with C as its weight 0. `sun_mnist` has some, on the same seeds."""
    others = Study("sun_mnist").rows
    rows = pd.concat([others[others.seed.isin(study.rows.seed)], study.rows]).fillna({"weight": 0})
    return {LOSSES[p]: rows[rows.penalty.isin(("none", p))] for p in ("margin", "pairwise")}


def weights(study: Study) -> Iterator[Claim]:
    """Judge the weights at which no seed diverged, since a diverged run has no test error."""
    for name, rows in by_weight(study).items():
        stable = rows.groupby("weight").filter(lambda some: (some.status == "ok").all())
        yield from dip(f"{name}, as λ grows", stable, "weight", "λ =")


def weight_table(study: Study) -> Table:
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


def choice_table(study: Study) -> Table:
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
    ours = f"Ours − the paper's: {spanned(errors.mean() - mean / 100, (low, high), 2)}"
    title = "cifar10_full: C errs as much as the paper's baseline"
    yield Claim(title, UNDECIDED if low < 0 < high else FAILS, ours)
    yield from penalties(study)


def fit_table(study: Study) -> Table:
    """Whether a penalty's gain is in the fit or in the gap."""
    rows = study.rows
    fit, gap = against_plain(rows, "train_error"), against_plain(rows, "gap")
    return ["Loss", "Training error", "Gap"], [
        ["C", *means(rows[rows.penalty == "none"], "train_error", "gap", digits=2)],
        *([name, *(points(d[name], comparisons=2, digits=2) for d in (fit, gap))] for name in fit),
    ]


def against_tuned(study: Study) -> Iterator[Claim]:
    """Check that the short recipe shows the gain, and then set the penalties against a tuned C."""
    untuned = study.rows[study.rows.case != "C, tuned"]
    title = "The penalties err less than the untuned C"
    yield below_zero(title, "", against_plain(untuned, "test_error"), 2)
    for row in study.report["comparisons"]:
        if row["cell"] != "C":
            yield compared(f"{row['cell']} errs less than the tuned C", row)


def tuned_table(study: Study) -> Table:
    return ["Loss", "Training error", "Test error"], [
        [case, *means(rows, "train_error", "test_error", digits=2)]
        for case, rows in study.rows.groupby("case", sort=False)
    ]


def trial_table(study: Study) -> Table:
    """The validation error of each trial of C, with a row for each learning rate."""
    trials = study.read("tuning").query("case == 'C, tuned'")
    errors = trials.pivot(index="learning_rate", columns="weight_decay", values="validation_error")
    return ["Learning rate", *(f"Decay {decay:g}" for decay in errors)], [
        [f"{rate:g}", *("diverged" if pd.isna(error) else f"{100 * error:.2f}" for error in row)]
        for rate, row in errors.iterrows()
    ]


def depths(study: Study) -> Iterator[Claim]:
    for case, rows in study.rows.groupby("case", sort=False):
        yield from dip(case, rows, "depth", "Depth")


def margin_errors(study: Study) -> Iterator[Claim]:
    for case, rows in study.rows.groupby("case", sort=False):
        at = dict(list(rows.groupby("depth")))
        first, middle, last = min(at), 6, max(at)
        changes = {
            f"{less} to {more}": difference(at[more], at[less], "margin_error")
            for less, more in ((first, middle), (middle, last))
        }
        title = f"{case}: the margin error falls (Figure 1)"
        yield below_zero(title, "The change from depth ", changes)


def depth_table(study: Study) -> Table:
    header = ["Networks", "Depth", "Tuned rate", "Training error", "Test error", "Gap"]
    return [*header, "log₁₀ Rademacher"], [
        [
            case if depth == study.rows.depth.min() else "",
            str(depth),
            f"{rows.learning_rate.iloc[0]:g}",
            f"{100 * rows.train_error.mean():.2f}",
            *means(rows, "test_error", digits=2),
            f"{100 * rows.gap.mean():.2f}",
            f"{rows['log10 Rademacher, proved'].mean():.1f}",
        ]
        for (case, depth), rows in study.rows.groupby(["case", "depth"], sort=False)
    ]
