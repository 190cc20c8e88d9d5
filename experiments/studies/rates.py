"""Whether a transformer's best learning rate moves with its depth, judged on the tuning trials."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from evidence import (
    FAILS,
    HOLDS,
    UNDECIDED,
    Claim,
    Study,
    Table,
    below_zero,
    by_sign,
    difference,
    mean_of,
    means,
    spanned,
)

from depthjax.analysis.intervals import ANY, Estimate

NEAR = 2  # a rate stays put if it moves by less than this factor, which is the grid's step
REPORTED = -1.5  # the power of depth that has been reported for unscaled networks


def _lowest(trials: pd.DataFrame) -> float:
    """Return the best log rate, from a parabola through the best trial and its two neighbours."""
    trials = trials.dropna(subset="score").sort_values("learning_rate")
    x, y = np.log(trials.learning_rate.to_numpy()), np.log(trials.score.to_numpy())
    if (at := int(y.argmin())) in (0, len(y) - 1):
        return x[at]
    curvature, slope, _ = np.polyfit(x[at - 1 : at + 2], y[at - 1 : at + 2], 2)
    return -slope / (2 * curvature)


def _powers(study: Study) -> pd.DataFrame:
    """Fit the best rate as a power of depth. The result has a row for each seed."""
    best = study.read("tuning").groupby(["case", "seed", "depth"]).apply(_lowest).unstack()
    slopes = np.polyfit(np.log(best.columns.to_numpy(float)), best.T, 1)[0]
    return pd.Series(slopes, best.index).unstack("case")


def movement(study: Study) -> Iterator[Claim]:
    powers, (first, last) = _powers(study), study.rows.depth.agg(["min", "max"])
    unscaled, scaled = (mean_of(powers[case], ANY) for case in ("unscaled", "scaled"))
    gained = mean_of(powers.unscaled - powers.scaled, ANY)

    def shown(found: Estimate) -> str:
        return spanned(found.mean, found.interval(), 2, scale=1)

    low, high = unscaled.interval()
    yield Claim("Unscaled, the best rate falls", by_sign(low, high), f"p = {shown(unscaled)}")
    verdict = UNDECIDED if low <= REPORTED <= high else FAILS
    yield Claim("It falls with p = −1.5", verdict, "The same interval")
    title = "Scaled, the best rate falls less"
    yield Claim(title, by_sign(*gained.interval()), f"Unscaled p − scaled p: {shown(gained)}")

    low, high = (last / first) ** np.array(scaled.interval())
    is_near, is_far = low > 1 / NEAR and high < NEAR, high < 1 / NEAR or low > NEAR
    yield Claim(
        f"Scaled, it stays within a factor of {NEAR} from depth {first} to {last}",
        HOLDS if is_near else FAILS if is_far else UNDECIDED,
        f"p = {shown(scaled)}, which is a factor of {low:.2f} to {high:.2f}",
    )
    deepest = dict(list(study.rows[study.rows.depth == last].groupby("case")))
    found = {"scaled − unscaled": difference(deepest["scaled"], deepest["unscaled"], "test_error")}
    yield below_zero(f"At depth {last}, scaling lowers the test error", "Test error, ", found)


def trial_table(study: Study) -> Table:
    trials = study.read("tuning")
    errors = trials.pivot_table("validation_error", ["case", "depth"], "learning_rate")
    return ["Branches", "Depth", *map("{:g}".format, errors), "Tuned rate", "Test error"], [
        [
            *(case, str(depth), *(f"{100 * error:.1f}" for error in errors.loc[case, depth])),
            f"{rows.learning_rate.iloc[0]:g}",
            *means(rows, "test_error"),
        ]
        for (case, depth), rows in study.rows.groupby(["case", "depth"], sort=False)
    ]
