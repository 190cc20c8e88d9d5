"""Differences in error: between cells, of a key averaged over the others, and between test sets."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from depthjax.analysis.comparisons import UNFINISHED_LOOKS, difference, judge
from depthjax.results.design import Levels
from depthjax.results.table import Results, ended

Row = dict[str, Any]


class Pair(NamedTuple):
    """The runs of two cells on one test set, or of one cell on two. The second is the baseline."""

    one: pd.DataFrame
    other: pd.DataFrame

    @property
    def cells(self) -> tuple[int, int]:
        return self.one.cell.iloc[0], self.other.cell.iloc[0]

    @property
    def has_errors(self) -> bool:
        return all(side.error.count() for side in self)


class Contrasts:
    """The rows of the report's three tables of differences."""

    def __init__(self, results: Results, baseline: str | None = None) -> None:
        self.results, self.design = results, results.design
        self.chosen = {} if baseline is None else self.design.levels_named(baseline)
        self._rows: dict[int, dict[str, pd.DataFrame]] = {cell: {} for cell in self.design.labels}
        for (cell, test_set), rows in results.groups.items():
            self._rows[cell][test_set] = ended(rows)
        levels = self.design.first_levels() | self.chosen
        self._by_factor = {key: list(self._against({key: value})) for key, value in levels.items()}
        self._configs = [{x.run_id for x in found.runs} for found in results.reader.manifests]
        self._training = set(results.runs.cell[results.runs.status == "unfinished"])

    def comparisons(self) -> list[Row]:
        """Compare each cell with the baseline that is otherwise like it. All hold together."""
        every = (pair for pairs in self._by_factor.values() for pair in pairs)
        pairs = [p for p in (self._against(self.chosen) if self.chosen else every) if p.has_errors]
        rows = []
        for pair in sorted(pairs, key=lambda pair: pair.cells[::-1]):
            cell, against = map(self.design.cell_name, pair.cells)
            keys = self.design.differing(*pair.cells)
            lead = {"cell": cell, "against": against, "key": keys[0] if len(keys) == 1 else None}
            rows.append(lead | self._row([pair], len(pairs)))
        return rows

    def effects(self) -> list[Row]:
        """Compare each value of a key with its baseline, averaged over the other keys' values.

        A key on a test set is one question, so the intervals of its values hold together.
        """
        rows = []
        for key, pairs in self._by_factor.items():
            by_set: dict[str | None, dict[Hashable, list[Pair]]] = defaultdict(dict)
            for pair in pairs:
                is_own = pair.one.is_own.all() and pair.other.is_own.all()
                by_value = by_set[None if is_own else pair.one.test_set.iloc[0]]
                by_value.setdefault(self.design.factors[key][pair.cells[0]], []).append(pair)
            for by_value in by_set.values():
                for pool in by_value.values():
                    if len(pool) > 1 and any(pair.has_errors for pair in pool):
                        value, against = (self.design.level(key, cell) for cell in pool[0].cells)
                        lead = {"key": key, "value": value, "against": against}
                        rows.append(lead | self._row(pool, len(by_value)))
        return rows

    def shifts(self) -> list[Row]:
        """Compare each cell's error on another set with that on the test part of its own."""
        rows = []
        for cell, by_set in self._rows.items():
            sets = list(by_set.values())
            for other in sets[1:]:
                pair = Pair(other, sets[0][sets[0].run_id.isin(other.run_id)])
                if pair.has_errors:
                    lead = {"cell": self.design.cell_name(cell), "against": self._set(pair.other)}
                    rows.append(lead | self._row([pair], 1, same_runs=True))
        return rows

    def _against(self, levels: Levels) -> Iterator[Pair]:
        """Yield the pairs of cells, each cut down to the folds and test examples they share."""
        names = self.results.mistakes.names
        for cell, baseline in self.design.pairs(levels):
            for test_set, one in self._rows[cell].items():
                other = self._rows[baseline].get(test_set, one.iloc[:0])
                mine, theirs = (
                    [(row.fold, names.get(row.test_key, row.pool)) for row in side.itertuples()]
                    for side in (one, other)
                )
                if shared := set(mine) & set(theirs):
                    yield Pair(
                        one[[x in shared for x in mine]], other[[x in shared for x in theirs]]
                    )

    def _row(self, pool: list[Pair], comparisons: int, *, same_runs: bool = False) -> Row:
        """Return the mean of the pairs' differences, as one of `comparisons` that hold together."""
        observed = [(self.results.observed(p.one), self.results.observed(p.other)) for p in pool]
        diverged = [sum(pair[side].diverged for pair in observed) for side in (0, 1)]
        found = difference(observed)
        if same_runs:  # a diverged run is then missing from both sides, and favours neither
            found = found._replace(slack=(0, 0))
        is_training = any(cell in self._training for pair in pool for cell in pair.cells)
        look = 1 + self._earlier_looks(pool) + (UNFINISHED_LOOKS if is_training else 0)
        judgement = judge(found, comparisons, look=look)
        if is_training and judgement.remedy:
            judgement = judgement._replace(remedy="runs are unfinished", seeds_needed=None)
        matched = [errors for pair in pool for errors in _matched_errors(pair)]
        return judgement._asdict() | {
            "test_set": ", ".join(dict.fromkeys(self._set(pair.one) for pair in pool)),
            "pairs": len(matched),
            "lower_in": sum(one < other for one, other in matched),
            "diverged": diverged,
            "look": look,
            "difference": found.mean,
            "interval": found.interval(comparisons, look=look),
            "runs_only_interval": found.runs_only().interval(comparisons, look=look),
        }

    def _earlier_looks(self, pool: list[Pair]) -> int:
        """Count the different parts of these runs on which the folder's configs have reported."""
        sides = [(set(pair.one.run_id), set(pair.other.run_id)) for pair in pool]
        now = frozenset().union(*(one | other for one, other in sides))
        looks = {
            now & config
            for config in self._configs
            if any(len(one & config) > 1 and len(other & config) > 1 for one, other in sides)
        }
        return len(looks - {now})

    def _set(self, rows: pd.DataFrame) -> str:
        return self.design.value_name("data.source", rows.test_set.iloc[0])


def _matched_errors(pair: Pair) -> list[tuple[float, float]]:
    """Return the errors of the runs that share a seed and fold. A diverged run has the error 1."""
    one, other = (
        dict(zip(zip(side.seed, side.fold, strict=True), side.error.fillna(1), strict=True))
        for side in pair
    )
    return [(one[key], other[key]) for key in one if key in other]
