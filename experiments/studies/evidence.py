"""The collected studies as tables, and the rules that turn an interval into a verdict."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from depthjax.analysis.curves import Exponent
from depthjax.analysis.intervals import DIFFERENCE, ERROR, Estimate, Limits, Observed, estimate

HOME = Path(__file__).parent
HOLDS, FAILS, UNDECIDED = "holds", "does not hold", "undecided"


class Claim(NamedTuple):
    claim: str
    verdict: str
    evidence: str


Table = tuple[list[str], list[list[str]]]  # the header and the rows


class Study:
    """A collected study. The rows of `more` studies are added to its own."""

    def __init__(self, name: str, *more: str) -> None:
        self.name, self.home = name, HOME / name
        self.report: dict[str, Any] = json.loads((self.home / "report.json").read_bytes())
        runs = self.read("runs").set_index("run_id")
        runs["margin_error"] = runs.filter(like="margin_error").mean(axis=1)
        rows = self.read("results").join(runs, "run_id")
        own = rows.groupby("run_id").test_set.transform("first")
        rows = rows.assign(
            source=own,
            is_own=own == rows.test_set,
            balanced_gap=rows.balanced_test_error - rows.train_error,
        )
        self.rows = pd.concat([rows, *(Study(other).rows for other in more)], ignore_index=True)

    def read(self, table: str) -> pd.DataFrame:
        rows = pd.read_csv(self.home / f"{table}.csv", dtype={"run_id": str})
        return rows.rename(
            columns=lambda key: key.split(".")[-1] if key.endswith(_KEYS) else key
        ).drop(columns="data.source", errors="ignore")


_KEYS = (
    ".learning_rate",
    ".depth",
    ".size",
    ".penalty",
    ".weight",
    ".weight_decay",
    ".dropout",
    ".shortcuts",
    ".units",
    "_smoothing",
)


def by_unit(rows: pd.DataFrame, column: str) -> pd.Series:
    """One mean for each fold, or for each seed if there are no folds."""
    return rows.groupby("fold" if rows.fold.notna().all() else "seed")[column].mean()


def mean_of(values: pd.Series, limits: Limits = DIFFERENCE) -> Estimate:
    is_folded = values.index.name == "fold"
    return estimate(Observed(values.to_numpy(), values.index.to_numpy(), is_folded), limits)


def difference(one: pd.DataFrame, other: pd.DataFrame, column: str) -> Estimate:
    return mean_of(by_unit(one, column) - by_unit(other, column))


def points(found: Estimate, comparisons: int = 1, digits: int = 1) -> str:
    return spanned(found.mean, found.interval(comparisons), digits)


def spanned(mean: float, interval: Any, digits: int, scale: float = 100) -> str:
    low, high, mean = (f"{scale * x:z.{digits}f}".replace("-", "−") for x in (*interval, mean))
    return f"{mean} ({low} to {high})"


def negative(differences: dict[str, Estimate]) -> str:
    """The verdict on "each of these is below 0", with their intervals holding together."""
    count = len(differences)
    return joined({name: by_sign(*found.interval(count)) for name, found in differences.items()})


def by_sign(low: float, high: float) -> str:
    return HOLDS if high < 0 else FAILS if low > 0 else UNDECIDED


def joined(verdicts: dict[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, verdict in verdicts.items():
        names.setdefault(verdict, []).append(name)
    parts = [f"{verdict} for {', '.join(some)}" for verdict, some in names.items()]
    return next(iter(names)) if len(names) == 1 else "; ".join(parts)


def dip(where: str, rows: pd.DataFrame, key: str, name: str) -> Iterator[Claim]:
    """Judge the two claims that the test error first falls, and then rises, with `key`.

    The best middle value is set against both ends, so the intervals allow for every middle value.
    """
    at = dict(list(rows.groupby(key)))
    first, *middle, last = at
    best, count = min(middle, key=lambda value: at[value].test_error.mean()), 2 * len(middle)
    for end, change in ((first, "first falls"), (last, "then rises")):
        found = difference(at[best], at[end], "test_error")
        evidence = f"{name} {best:g} against {end:g}: {points(found, count, 2)}"
        yield Claim(f"{where}: the test error {change}", by_sign(*found.interval(count)), evidence)


def listed(found: dict[str, Estimate], digits: int = 1) -> str:
    return "; ".join(f"{name}: {points(d, len(found), digits)}" for name, d in found.items())


def below_zero(title: str, lead: str, found: dict[str, Estimate], digits: int = 1) -> Claim:
    """Judge a claim that holds if each of the differences is below 0."""
    return Claim(title, negative(found), f"{lead}{listed(found, digits)}")


def compared(title: str, comparison: dict[str, Any]) -> Claim:
    """Judge a row of the report's comparisons, whose interval counts the seeds and the test set."""
    found = spanned(comparison["difference"], comparison["interval"], 2)
    return Claim(title, by_sign(*comparison["interval"]), found)


def power_of_depth(title: str, exponent: Exponent) -> Claim:
    """Judge Kabkab's p = 4. It holds only if the interval is narrow enough to leave out 2."""
    power, low, high, reason = exponent
    verdict = FAILS if reason or not low <= 4 <= high else HOLDS if low > 2 else UNDECIDED
    found = f"No p, since {reason}" if reason else f"p = {spanned(power, (low, high), 1, scale=1)}"
    return Claim(title, verdict, found)


def means(rows: pd.DataFrame, *columns: str, digits: int = 1) -> list[str]:
    return [points(mean_of(by_unit(rows, column), ERROR), digits=digits) for column in columns]
