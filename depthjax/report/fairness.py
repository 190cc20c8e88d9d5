"""Notices about comparisons in which tuning may have favoured one side."""

import math
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from depthjax.config.search import Range
from depthjax.results.candidates import candidates
from depthjax.results.table import Results

_RATE = "train.learning_rate"
_EDGE = 0.1  # the share of a range that counts as its edge, at each end
_MOST_NAMES = 3


def notices(results: Results) -> list[str]:
    """Name winners at the edge of their range, unequal budgets, and a shared untuned rate."""
    if results.manifest.imported:
        return []
    return [*_winners_at_edges(results), *_unequal_budgets(results), *_shared_rate(results)]


def _winners_at_edges(results: Results) -> Iterator[str]:
    ranges = {trial.cell: trial.ranges for trial in results.manifest.trials}
    cells: dict[tuple[str, str], list[int]] = defaultdict(list)
    for cell, tried in candidates(results).groupby("cell"):
        for key in results.design.tuned[cell]:
            for edge in _edges(tried, key, ranges[cell].get(key)):
                cells[key, edge].append(cell)
    for (key, edge), some in cells.items():
        yield (
            f"The best {results.design.key_name(key)} is at the {edge} edge of the values tried "
            f"for {_names(results, some)}. A better value may lie beyond them."
        )


def _edges(tried: pd.DataFrame, key: str, drawn_from: Range | None) -> Iterator[str]:
    """Yield each edge at which a winner lies, unless a candidate away from it scored as well."""
    if not all(type(value) in (int, float) for value in tried[key]):
        return
    values = tried[key].astype(float)
    low, high = values.min(), values.max()
    if drawn_from:
        scale, start, end = drawn_from
        forth, back = (math.log, math.exp) if scale == "log" else (float, float)
        margin = _EDGE * (forth(end) - forth(start))
        low, high = max(low, back(forth(start) + margin)), min(high, back(forth(end) - margin))
    edges = {"lower": values <= low, "upper": values >= high}
    if (drawn_from.low if drawn_from else low) == 0:  # nothing lies below a weight or decay of 0
        del edges["lower"]
    for edge, is_at_edge in edges.items():
        scores = tried.score[tried.won & is_at_edge].round(9)
        if not scores.isin(tried.score[~is_at_edge].round(9)).all():
            yield edge


def _unequal_budgets(results: Results) -> Iterator[str]:
    budgets = {run.cell: run.choices for run in results.manifest.runs}
    if len(sizes := sorted(set(budgets.values()))) > 1:
        parts = (
            f"{n} for {_names(results, [c for c in budgets if budgets[c] == n])}" for n in sizes
        )
        yield (
            f"The tuning budgets are unequal. The number of candidates is {', but '.join(parts)}. "
            "More candidates favour a method, and tune.trials gives each the same number."
        )


def _shared_rate(results: Results) -> Iterator[str]:
    design = results.design
    labels = pd.DataFrame(
        [x for cell, x in design.labels.items() if _RATE not in design.tuned[cell]]
    )
    if _RATE in design.swept or labels.empty:
        return
    rates = labels.reindex(columns=[_RATE, "train.optimizer"]).to_numpy().tolist()
    shared = labels.map(str).groupby([str(rate) for rate in rates]).nunique().max() > 1
    kinds = {"depths": r"^model\..*depth$", "losses": r"^loss\."}
    if nouns := [noun for noun, keys in kinds.items() if shared.filter(regex=keys).any()]:
        yield (
            f"Different {' and '.join(nouns)} share one untuned learning rate, which may suit some "
            f'better than others. For a fair comparison, add "{_RATE}" to [tune].'
        )


def _names(results: Results, cells: list[int]) -> str:
    names = [f"“{results.design.cell_name(cell)}”" for cell in cells]
    if len(names) > _MOST_NAMES:
        names[_MOST_NAMES - 1 :] = [f"{len(names) - _MOST_NAMES + 1} other cells"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
