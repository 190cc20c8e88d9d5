"""Fit the constants of `depthjax.extrapolate`, and judge them on data sets that were left out.

    python experiments/extrapolation/calibrate.py CURVES.csv

The CSV has the columns dataset, learner, size and error_mean: the test error of scikit-learn's
learners, averaged over splits, at sizes that grow by √2. Ours are 732 curves on 136 data sets from
LCDB 1.0 (Mohr, Viering, Loog and van Rijn 2022; github.com/fmohr/lcdb, MIT licence, copyright 2021
Felix Mohr). It writes calibration.json, whose `calibration` belongs in
depthjax/analysis/extrapolation.py.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize, nnls

from depthjax.analysis import extrapolation as method
from depthjax.analysis.extrapolation import LEVELS, OFFSET, Calibration, Trend

FOLDS, DRAWS = 10, 12
LEAST_ERROR = 0.01  # below it a relative miss means little, so such cases are fitted, not judged


def windows(
    sizes: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, int]]:
    """The kind of each question put to a curve, the points that are shown, and the one asked."""
    for asked in range(len(sizes)):
        earlier = np.flatnonzero(sizes <= sizes[asked] / 3.95)
        for step, spacing in ((1, "√2"), (2, "2")):
            shown = earlier[sizes[earlier] >= sizes[earlier[-1:]].sum() / 32.5][::-step][::-1]
            if len(shown) >= 5:
                place = "the curve's end" if asked == len(sizes) - 1 else "an earlier point"
                yield f"4 times, to {place}, sizes growing by {spacing}", shown, asked
    for kind in ("any", "noisy") * DRAWS:
        last = random.integers(1, len(sizes) - 1)
        shown = np.arange(last, -1, -random.integers(1, 3))[: random.integers(2, 14)][::-1]
        if len(shown) >= (5 if kind == "noisy" else 2):  # fewer cannot show their noise
            yield kind, shown, random.integers(last + 1, min(last + 11, len(sizes)))


def questions(curves: pd.DataFrame) -> pd.DataFrame:
    random, rows = np.random.default_rng(0), []
    for (dataset, _), curve in curves.sort_values("size").groupby(["dataset", "learner"]):
        sizes, errors = curve["size"].to_numpy(float), curve.error_mean.to_numpy()
        # Versions and relatives, such as car:21 and car:991 or fri_c0 and fri_c1, stay together.
        family = re.split(r"[:_-]", dataset)[0].replace("openml", dataset)
        for kind, shown, asked in windows(sizes, random):
            seen = errors[shown]
            if kind == "noisy":  # LCDB averages many splits; a user's curve may be one seed's
                seen = np.minimum(seen * random.lognormal(0, random.uniform(0, 0.1), len(seen)), 1)
            end = method.trend(np.log(sizes[shown]), np.log(seen + OFFSET))
            rows.append(
                (family, kind, np.log(sizes[asked] / sizes[shown[-1]]), errors[asked], *end)
            )
    return pd.DataFrame(rows, columns=["family", "kind", "ahead", "truth", *Trend._fields])


def given(asked: pd.DataFrame) -> tuple[Trend, np.ndarray]:
    return Trend(*(asked[name].to_numpy() for name in Trend._fields)), asked.ahead.to_numpy()


def fit(asked: pd.DataFrame) -> Calibration:
    """Median regression for the change, Laplace's likelihood for the spread; no weight below 0."""
    end, ahead = given(asked)
    actual = np.log(asked.truth.to_numpy() + OFFSET) - end.last
    terms, roots = method.change_terms(end, ahead), np.ones(len(actual))
    for _ in range(25):
        change = nnls(terms * roots[:, None], actual * roots)[0]
        misses = actual - terms @ change
        roots = np.maximum(abs(misses), 1e-3) ** -0.5
    terms = method.spread_terms(end, ahead, terms @ change)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scale = terms @ weights
        ratio = abs(misses) / scale
        return np.mean(np.log(scale) + ratio), terms.T @ ((1 - ratio) / scale) / len(scale)

    count = terms.shape[1]
    spread = minimize(loss, np.full(count, 0.1), jac=True, bounds=[(1e-3, None)] * count).x
    scaled, upper = misses / (terms @ spread), (1 + np.array(LEVELS)) / 2
    found = change, spread, np.quantile(-scaled, upper), np.quantile(scaled, upper)
    return Calibration(*(tuple(values.round(3).tolist()) for values in found))


def cross_validated(asked: pd.DataFrame) -> pd.DataFrame:
    """Each question's answer, from constants that were fitted without its family of data sets."""
    fold, answered = pd.factorize(asked.family)[0] % FOLDS, []
    for left_out in range(FOLDS):
        fitted, part = fit(asked[fold != left_out]), asked[fold == left_out].copy()
        end, ahead = given(part)
        change, spread = method.forecast(end, ahead, fitted)
        for level in LEVELS:
            found = method.band(end.last + change, spread, level, fitted)
            part[f"covered at {level}"] = (found.low <= part.truth) & (part.truth <= found.high)
            if level == 0.9:
                part["width"] = (found.high - found.low) / part.truth
        part["miss"] = abs(found.error / part.truth - 1)
        part["miss of no change"] = abs((np.exp(end.last) - OFFSET) / part.truth - 1)
        answered.append(part[part.truth >= LEAST_ERROR])
    return pd.concat(answered)


def summary(answered: pd.DataFrame) -> pd.DataFrame:
    """Shares covered, and median widths at 90% and misses, both relative to the true error."""
    groups = dict(list(answered.groupby("kind")))
    anywhere = groups["any"]
    for least, most in ((1, 2.1), (2.1, 8.1), (8.1, 33)):
        chosen = np.exp(anywhere.ahead).between(least, most)
        groups[f"any, {least:.0f} to {min(most, 32):.0f} times"] = anywhere[chosen]
    groups["any, from 2 or 3 sizes"] = anywhere[anywhere["count"] <= 3]
    rows = {
        name: {"cases": len(part)}
        | dict(part.filter(like="covered").mean())
        | dict(part[["width", "miss", "miss of no change"]].median())
        for name, part in groups.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").round(3)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    everything = questions(pd.read_csv(sys.argv[1]))
    calibration, table = fit(everything), summary(cross_validated(everything))
    print(calibration, table.to_string(), sep="\n")
    results = {"calibration": calibration._asdict(), "cross_validated": table.to_dict("index")}
    text = json.dumps(results, indent=1, ensure_ascii=False)
    Path(__file__).with_name("calibration.json").write_text(f"{text}\n", encoding="utf-8")
