"""Differences in error: between cells, of a key pooled over the others, and between test sets."""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from depthjax.analysis.intervals import DIFFERENCE, Estimate, combine
from depthjax.errors import InputError, suggest
from depthjax.report.design import WEIGHT, Design, short
from depthjax.report.results import Results

Levels = dict[str, Hashable]  # a value for each of some factors
TOO_SMALL = "the test set is too small"


class Paired(NamedTuple):
    """The runs of two cells, or of one on two test sets, that have a seed and fold in common."""

    one: pd.DataFrame
    other: pd.DataFrame

    @property
    def cells(self) -> tuple[int, int]:
        return self.one.cell.iloc[0], self.other.cell.iloc[0]

    @property
    def units(self) -> int:
        return (self.one.fold if self.one.fold.min() >= 0 else self.one.seed).nunique()


class Contrasts:
    """Each method gives a table's rows."""

    def __init__(self, results: Results, baseline: str | None = None) -> None:
        self.results, self.design = results, results.design
        self.chosen = {} if baseline is None else _named_levels(self.design, baseline)
        self.scored: dict[int, dict[str, pd.DataFrame]] = {c: {} for c in self.design.labels}
        for (cell, test_set), rows in results.groups.items():
            self.scored[cell][test_set] = rows[rows.error.notna()]
        first = {
            factor: next((v for v in values.values() if v is not None or factor != WEIGHT), None)
            for factor, values in self.design.factors.items()
        }
        self.by_factor = {f: self._against({f: v}) for f, v in (first | self.chosen).items()}

    def comparisons(self) -> list[dict[str, Any]]:
        """Each cell against the baseline that is otherwise like it. The intervals hold together."""
        every = [pair for pairs in self.by_factor.values() for pair in pairs]
        pairs = self._against(self.chosen) if self.chosen else every
        pairs.sort(key=lambda pair: pair.cells[::-1])
        names = [map(self.design.cell_name, pair.cells) for pair in pairs]
        leads = [dict(zip(("cell", "against"), both, strict=True)) for both in names]
        return [lead | self._row([p], len(pairs)) for lead, p in zip(leads, pairs, strict=True)]

    def effects(self) -> list[dict[str, Any]]:
        """Each value of a key against its baseline, averaged over the other keys' values.

        A key on a test set is one question, so the intervals of its values hold together.
        """
        rows = []
        for factor, pairs in self.by_factor.items():
            by_set: dict[str | None, dict[Hashable, list[Paired]]] = {}
            for pair in pairs:
                is_own = pair.one.is_own.all() and pair.other.is_own.all()
                by_value = by_set.setdefault(None if is_own else pair.one.test_set.iloc[0], {})
                by_value.setdefault(self.design.factors[factor][pair.cells[0]], []).append(pair)
            for by_value in by_set.values():
                for pool in by_value.values():
                    # A cell with one seed has no scatter to add, and would leave all without one.
                    if len(pool := [pair for pair in pool if pair.units > 1] or pool) > 1:
                        value, against = (self.design.level(factor, c) for c in pool[0].cells)
                        lead = {"key": factor, "value": value, "against": against}
                        rows.append(lead | self._row(pool, len(by_value)))
        return rows

    def shifts(self) -> list[dict[str, Any]]:
        """Each cell's error on another set, less that on the test part of its own."""
        rows = []
        for cell, sets in self.scored.items():
            own, *others = list(sets.values()) or [None]
            for pair in filter(None, (_paired(other, own, []) for other in others)):
                against = self._set_name(pair.other.test_set.iloc[0])
                lead = {"cell": self.design.cell_name(cell), "against": against}
                rows.append(lead | self._row([pair], 1))
        return rows

    def _against(self, levels: Levels) -> list[Paired]:
        found = (
            _paired(rows, self.scored[baseline][name], ["sample"])
            for cell, baseline in _cell_pairs(self.design, levels)
            for name, rows in self.scored[cell].items()
            if name in self.scored[baseline]
        )
        return list(filter(None, found))

    def _set_name(self, name: str) -> str:
        return self.design.value_name("data.source", name)

    def _row(self, pool: list[Paired], count: int) -> dict[str, Any]:
        """The mean of the differences, with one of `count` intervals that hold together."""
        terms = [
            (sign / len(pool), self.results.observed(part))
            for pair in pool
            for sign, part in zip((1, -1), pair, strict=True)
        ]
        found = combine(terms, DIFFERENCE)
        sets = dict.fromkeys(self._set_name(pair.one.test_set.iloc[0]) for pair in pool)
        lower = (pair.one.error.to_numpy() < pair.other.error.to_numpy() for pair in pool)
        return {
            "test_set": ", ".join(sets),
            "pairs": sum(len(pair.one) for pair in pool),
            "lower_in": int(sum(map(sum, lower))),
            "difference": found.mean,
            "interval": found.interval(count),
            "runs_only_interval": found.runs_only().interval(count),
        } | _verdict(found, count)


def _verdict(found: Estimate, count: int) -> dict[str, Any]:
    low, high = found.interval(count)
    if high < 0 or low > 0:
        return {"verdict": "lower" if high < 0 else "higher", "seeds_needed": None, "remedy": None}
    seeds = found.seeds_needed(count)
    if found.is_folded:
        remedy = "too few folds" if found.is_rough else "needs more data, not seeds"
    elif math.isnan(seeds):
        remedy = "too few seeds"
    elif math.isinf(seeds):
        remedy = TOO_SMALL if found.shared else "no difference"
    else:
        remedy = f"needs about {float(f'{seeds:.2g}'):,.0f} seeds"
    needed = int(seeds) if math.isfinite(seeds) else None
    return {"verdict": "undecided", "seeds_needed": needed, "remedy": remedy}


def _paired(one: pd.DataFrame, other: pd.DataFrame, also: Sequence[str]) -> Paired | None:
    mine, theirs = (
        {
            key: at
            for at, key in enumerate(zip(rows.seed, rows.fold, *map(rows.get, also), strict=True))
        }
        for rows in (one, other)
    )
    if not (shared := [key for key in mine if key in theirs]):
        return None
    if len(one) == len(other) and list(mine) == list(theirs):
        return Paired(one, other)
    return Paired(one.iloc[[mine[k] for k in shared]], other.iloc[[theirs[k] for k in shared]])


def _cell_pairs(design: Design, levels: Levels) -> Iterator[tuple[int, int]]:
    """Each cell, with each one that has `levels` and is otherwise like it."""
    factors = design.factors
    rest = [values for factor, values in factors.items() if factor not in (*levels, WEIGHT)]
    weights = {} if WEIGHT in levels else factors.get(WEIGHT, {})
    alike: dict[Hashable, list[int]] = {}
    for cell in design.labels:
        alike.setdefault(tuple(values[cell] for values in rest), []).append(cell)
    for cells in alike.values():
        baselines = [c for c in cells if all(factors[f][c] == v for f, v in levels.items())]
        for baseline in baselines:
            for cell in cells:
                pair = {weights.get(cell), weights.get(baseline)} - {None}
                if cell not in baselines and len(pair) < 2:
                    yield cell, baseline


def _named_levels(design: Design, name: str) -> Levels:
    """From a case's name, a value, KEY=VALUE, or several of those with commas between."""

    def plain(text: str) -> str:
        return re.sub(r"\s*([=,])\s*", r"\1", text.strip().casefold())

    known: dict[str, set[tuple[str, Hashable]]] = {}
    for factor, values in design.factors.items():
        keys = [factor] if factor in design.swept else design.in_cases
        for cell, value in values.items():
            words = [design.level(factor, cell), design.bare_level(factor, cell)]
            for key in keys:
                if (label := design.labels[cell][key]) is not None:
                    texts = {str(label), f"{label:g}" if type(label) is float else str(label)}
                    words += [f"{k}{t}" for t in texts for k in ("", f"{key}=", f"{short(key)}=")]
            for word in words:
                known.setdefault(plain(word), set()).add((factor, value))
    levels: Levels = {}
    whole = [cell for cell in design.labels if plain(design.cell_name(cell)) == plain(name)]
    if whole and design.factors:
        return {factor: values[whole[0]] for factor, values in design.factors.items()}
    for word in [plain(name)] if plain(name) in known else plain(name).split(","):
        if word not in known:
            choices = {design.level(f, c): None for f in design.factors for c in design.labels}
            hint = suggest(word, choices) if choices else "Nothing is varied."
            raise InputError(f"--baseline {name!r} names no case or value of these runs. {hint}")
        if len(known[word]) > 1:
            raise InputError(
                f"--baseline {name!r} could mean several things. Write KEY=VALUE, or a cell's "
                "whole name."
            )
        levels |= dict(known[word])
    return levels
