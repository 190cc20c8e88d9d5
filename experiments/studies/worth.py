"""What the penalties and depth are worth in data, judged on the collected study."""

from collections.abc import Iterator

import pandas as pd
from evidence import FAILS, Claim, Study, Table, by_sign, means, power_of_depth

import depthjax


def _factor(title: str, row: pd.Series) -> Claim:
    if row.reason:
        return Claim(title, FAILS, f"No factor, since {row.reason}")
    found = f"{row.factor:.2f} ({row.low:.2f} to {row.high:.2f}) times the data"
    return Claim(title, by_sign(row.low - 1, row.high - 1), found)


def factors(study: Study) -> Iterator[Claim]:
    """Each factor is shared by all values of the other key."""
    losses = depthjax.compare_curves(study.rows, "case", "size", within=["depth"], baseline="C")
    for name, row in losses.factors.iloc[1:].iterrows():
        yield _factor(f"{name} needs less data than C", row)
    depths = depthjax.compare_curves(study.rows, "depth", "size", within=["case"])
    for depth, row in depths.factors.iloc[1:].iterrows():
        yield _factor(f"Depth {depth} needs less data than depth {depths.baseline}", row)
    yield power_of_depth("The data needed grows as depthᵖ with p = 4", depths.exponent)


def error_table(study: Study) -> Table:
    sizes = sorted(study.rows["size"].unique())
    return ["Loss", "Depth", *(f"{size:,} examples" for size in sizes)], [
        [case, str(depth), *(means(some, "test_error")[0] for _, some in rows.groupby("size"))]
        for (case, depth), rows in study.rows.groupby(["case", "depth"])
    ]
