"""Kabkab's claims, judged on the collected studies. Δ is balanced test error − training error.

The paper defines Δ once the training error is below 5%, so only such networks are judged.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from evidence import (
    Claim,
    Study,
    below_zero,
    by_unit,
    difference,
    listed,
    mean_of,
    negative,
    points,
    power_of_depth,
)

import depthjax
from depthjax.analysis.intervals import DIFFERENCE, ERROR, Estimate

GAP = "balanced_gap"
SETS = {"lfw": "LFW", "utkface": "UTKFace", "fairface": "FairFace"}


def converged(study: Study) -> pd.DataFrame:
    return study.rows[study.rows.status == "ok"]


def between(rows: pd.DataFrame, key: str, one: float, other: float) -> Estimate:
    """The difference in Δ over all sizes, from the pairs of runs that both converged."""
    pairs = rows[rows[key].isin((one, other))].groupby(["size", "fold"])
    rows = pairs.filter(lambda pair: len(pair) == 2)
    return difference(rows[rows[key] == one], rows[rows[key] == other], GAP)


def exponent(rows: pd.DataFrame, where: str) -> Claim:
    """Fit one p to the gaps of every pair of training and test set."""
    fit = depthjax.compare_curves(rows, "depth", "size", GAP, within=["source", "test_set"])
    title = f"{where}, the data needed grows as depthᵖ with p = 4 (Figure 5)"
    title, verdict, found = power_of_depth(title, fit.exponent)
    betas = rows["size"] / rows.depth**4
    if betas.groupby(rows.depth).max().min() < 10:
        verdict += ", though depth 5 stays below β = 10"
    return Claim(title, verdict, f"{found}, for β of {betas.min():.2g} to {betas.max():.0f}")


def faces(study: Study) -> Iterator[Claim]:
    rows = converged(study).replace({"source": SETS, "test_set": SETS})
    own = dict(list(rows[rows.is_own].groupby("source", sort=False)))
    least, most = rows["size"].agg(["min", "max"])

    falls = {
        s: difference(r[r["size"] == most], r[r["size"] == least], GAP) for s, r in own.items()
    }
    lead = f"Δ at {most:,} − Δ at {least}, on "
    yield below_zero("Δ falls as the training set grows (Figure 2)", lead, falls)

    deeper = {s: between(r, "depth", 3, 5) for s, r in own.items()}
    lead = "Δ at depth 3 − Δ at depth 5, over all sizes, on "
    yield below_zero("A deeper network has a larger Δ (Figure 2)", lead, deeper)

    lfw = own["LFW"][own["LFW"]["size"] == most]
    gaps = {f"depth {d}": mean_of(by_unit(lfw[lfw.depth == d], GAP)) for d in (3, 4)}
    verdict = negative({name: gap._replace(mean=gap.mean - 0.05) for name, gap in gaps.items()})
    title = "On LFW, Δ is at most 5 from about 1,500 examples on (Figure 2)"
    yield Claim(title, verdict, f"Δ at {most:,}, {listed(gaps)}")

    yield exponent(rows[~rows.is_own], "Tested on other face sets")
    yield exponent(rows[rows.is_own], "Tested on the same face set")


def transfer(study: Study) -> Iterator[Claim]:
    """Judge the claims that need networks trained on several sets."""
    rows = converged(study).replace({"source": SETS, "test_set": SETS})
    own, most = dict(list(rows[rows.is_own].groupby("source", sort=False))), rows["size"].max()
    last = rows[rows["size"] == most]

    easier = {s: difference(own["LFW"], own[s], GAP) for s in own if s != "LFW"}
    yield below_zero("LFW is the easier set (Figure 3)", "Δ of LFW − Δ of ", easier)

    costs = {
        s: difference(r[r.is_own], r[~r.is_own], GAP)
        for s, r in last.groupby("test_set", sort=False)
    }
    lead = f"Δ trained on the set itself − Δ trained on the others, at {most:,}, on "
    yield below_zero("Training on another set gives a larger Δ (Figure 4)", lead, costs)


def nearness(study: Study) -> Iterator[Claim]:
    """For each test set, compare the two other sets as sources. This needs three sets."""
    rows = converged(study).replace({"source": SETS, "test_set": SETS})
    last = rows[rows["size"] == rows["size"].max()]
    kl = {
        (SETS[d["source"]], SETS[d["test_set"]]): np.mean(d["forward"] + d["backward"])
        for d in study.report["divergences"]
    }
    nearer = {}
    for target, part in last[~last.is_own].groupby("test_set", sort=False):
        near, far = sorted(part.source.unique(), key=lambda source: kl[source, target])
        pair = " − ".join(f"{source} (KL {kl[source, target]:,.0f})" for source in (near, far))
        found = difference(part[part.source == near], part[part.source == far], GAP)
        nearer[f"{target} from {pair}"] = found
    yield below_zero("The set that is nearer in KL transfers better", "Δ on ", nearer)


def two_classes(study: Study) -> Iterator[Claim]:
    rows = converged(study)
    yield exponent(rows, "At all sizes")
    yield exponent(rows[rows["size"] >= 10 * rows.depth**4], "From β = 10 on")


def dropout(study: Study) -> Iterator[Claim]:
    found = {"LFW": between(converged(study), "dropout", 0.5, 0)}
    lead = "Δ with − Δ without, over all sizes, on "
    title = "Δ is larger without dropout"
    yield below_zero(title, lead, found)


def against_baseline(networks: Study, baseline: Study) -> list[list[str]]:
    def cells(rows: pd.DataFrame, source: str) -> list[str]:
        rows = rows[rows.is_own & (rows.source == source) & (rows["size"] == rows["size"].max())]
        columns = {"balanced_test_error": ERROR, GAP: DIFFERENCE}
        return [points(mean_of(by_unit(rows, name), limits)) for name, limits in columns.items()]

    shallow = networks.rows[networks.rows.depth == 3]
    return [
        [name, *cells(shallow, source), *cells(baseline.rows, source)]
        for source, name in SETS.items()
    ]
