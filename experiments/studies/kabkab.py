"""Kabkab's claims, judged on the collected studies. Δ is balanced test error − training error.

The paper defines Δ once the training error is below 5%, so only such networks are judged.
"""

from collections.abc import Iterator

import numpy as np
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
    listed,
    mean_of,
    negative,
    points,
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


def exponent(rows: pd.DataFrame, where: str, study: Study) -> Claim:
    """Fit one p to the gaps of every pair of training and test set."""
    fit = depthjax.compare_curves(rows, "depth", "size", GAP, within=["source", "test_set"])
    power, low, high, reason = fit.exponent
    verdict = FAILS if reason or not low <= 4 <= high else HOLDS if low > 2 else UNDECIDED
    betas = rows["size"] / rows.depth**4
    if betas.groupby(rows.depth).max().min() < 10:
        verdict += ", though depth 5 stays below β = 10"
    reach = f"for β of {betas.min():.2g} to {betas.max():.0f}"
    found = f"no p, since {reason}" if reason else f"p = {power:z.1f} ({low:z.1f} to {high:z.1f})"
    ours = f"{found}, {reach}"
    title = f"Figure 5, {where}: depths fall on one curve in size/depthᵖ"
    return Claim(title, "p = 4, for β > 10", ours.replace("-", "−"), verdict, study.name)


def faces(study: Study) -> Iterator[Claim]:
    rows = converged(study).replace({"source": SETS, "test_set": SETS})
    own = dict(list(rows[rows.is_own].groupby("source", sort=False)))
    least, most = rows["size"].agg(["min", "max"])
    last = rows[rows["size"] == most]

    falls = {
        s: difference(r[r["size"] == most], r[r["size"] == least], GAP) for s, r in own.items()
    }
    lead = f"Δ at {most:,} − Δ at {least}, on "
    yield below_zero("Figure 2: Δ falls with size", lead, falls, study)

    deeper = {s: between(r, "depth", 3, 5) for s, r in own.items()}
    lead = "Δ at depth 3 − Δ at depth 5, over all sizes, on "
    yield below_zero("Figure 2: deeper needs more data", lead, deeper, study)

    lfw = own["LFW"][own["LFW"]["size"] == most]
    gaps = {f"depth {d}": mean_of(by_unit(lfw[lfw.depth == d], GAP)) for d in (3, 4)}
    verdict = negative({name: gap._replace(mean=gap.mean - 0.05) for name, gap in gaps.items()})
    title = "Figure 2: on LFW, Δ ≤ 5 from about 1,500 examples"
    yield Claim(title, "at most 5", f"Δ at {most:,}, {listed(gaps)}", verdict, study.name)

    easier = {s: difference(own["LFW"], own[s], GAP) for s in ("UTKFace", "FairFace")}
    title, paper = "Figure 3: LFW is the easier set", "below 0, against GROUPS"
    yield below_zero(title, "Δ of LFW − Δ of ", easier, study, paper=paper)

    costs = {
        s: difference(r[r.is_own], r[~r.is_own], GAP)
        for s, r in last.groupby("test_set", sort=False)
    }
    lead = f"Δ trained on the set itself − Δ trained on the others, at {most:,}, on "
    paper = "Δ below 20 takes 105 own examples, or 1,000 to 1,300 of others"
    yield below_zero("Figure 4: shift costs data", lead, costs, study, paper=paper)

    yield exponent(rows[~rows.is_own], "across the face sets", study)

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
    yield below_zero("The set that is nearer in KL transfers better", "Δ on ", nearer, study)


def two_classes(study: Study) -> Iterator[Claim]:
    rows = converged(study)
    yield exponent(rows, "CIFAR-10 at all sizes", study)
    yield exponent(rows[rows["size"] >= 10 * rows.depth**4], "CIFAR-10 from β = 10", study)


def dropout(study: Study) -> Iterator[Claim]:
    found = {"LFW": between(converged(study), "dropout", 0.5, 0)}
    lead = "Δ with − Δ without, over all sizes, on "
    title = "Δ is larger without dropout"
    yield below_zero(title, lead, found, study, paper="expected, not tested")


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
