"""What a config varied, which of its cells can be compared, and what they are called."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

from depthjax.config.cells import Label
from depthjax.errors import InputError, suggest
from depthjax.store.records import Listing, Manifest

CASE, METHOD = "case", "method"  # the keys that name a config's cases, and imported predictions
WEIGHT = "loss.weight"  # a cell without a penalty has no weight, and is comparable with any
Levels = dict[str, Hashable]  # a value for each of some factors


class Design:
    """The cells of a manifest, and their factors.

    A factor is what varies independently: one swept key, or all the keys of [[cases]] together.

    Attributes:
        labels: Each cell's value of each varied key.
        tuned: The keys that each cell tunes.
        factors: Each factor's value in each cell.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self._names = manifest, manifest.report.names
        self.tuned = _tuned_keys(manifest)
        self.labels: dict[int, dict[str, Label]] = {
            listing.cell: {
                key: None if key in self.tuned[listing.cell] else listing.labels.get(key)
                for key in manifest.varied
            }
            for listing in sorted([*manifest.runs, *manifest.trials], key=lambda x: x.cell)
        }
        self.swept = manifest.swept
        self.conditional = {WEIGHT, *manifest.conditional}  # None is comparable with any value
        self.in_cases = [key for key in manifest.varied if key not in self.swept]
        factor_keys = {key: [key] for key in self.swept}
        if self.in_cases:
            factor_keys[self.in_cases[0] if len(self.in_cases) == 1 else CASE] = self.in_cases
        self.factors: dict[str, dict[int, Hashable]] = {
            factor: {
                cell: labels[keys[0]] if len(keys) == 1 else tuple(labels[key] for key in keys)
                for cell, labels in self.labels.items()
            }
            for factor, keys in factor_keys.items()
        }
        self._name_key = METHOD if METHOD in self.in_cases else CASE
        cases = {tuple(map(x.get, [self._name_key, *self.in_cases])) for x in self.labels.values()}
        self._uses: Counter[Label] = Counter(name for name, *_ in cases if name is not None)

    def first_levels(self) -> Levels:
        """Return the default baseline, which is the first value of each factor."""
        return {
            factor: next(
                (v for v in values.values() if v is not None or factor not in self.conditional),
                None,
            )
            for factor, values in self.factors.items()
        }

    def levels_named(self, name: str) -> Levels:
        """Return the baseline for a cell's name, or for names, values or KEY=VALUE with commas."""
        for cell in sorted(self.labels, key=lambda cell: self.cell_name(cell) != name):
            if self.factors and _plain(self.cell_name(cell)) == _plain(name):
                return {factor: values[cell] for factor, values in self.factors.items()}
        known: dict[str, set[tuple[str, Hashable]]] = defaultdict(set)
        for factor, values in self.factors.items():
            for cell, value in values.items():
                for word in self._spellings(factor, cell):
                    known[_plain(word)].add((factor, value))
        levels: Levels = {}
        for word in [_plain(name)] if _plain(name) in known else _plain(name).split(","):
            if word not in known:
                choices = {self.level(f, cell): None for f in self.factors for cell in self.labels}
                hint = suggest(word, choices) if choices else "Nothing is varied."
                raise InputError(
                    f"--baseline {name!r} names no case or value of these runs. {hint}"
                )
            if len(known[word]) > 1:
                raise InputError(
                    f"--baseline {name!r} could mean several things. Write KEY=VALUE, or a cell's "
                    "whole name."
                )
            levels |= dict(known[word])
        return levels

    def pairs(self, levels: Levels) -> Iterator[tuple[int, int]]:
        """Yield each cell with each baseline: a cell that has `levels` and is otherwise like it."""
        free = {*levels, *self.conditional}
        rest = [values for key, values in self.factors.items() if key not in free]
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for cell in self.labels:
            alike[tuple(values[cell] for values in rest)].append(cell)
        for cells in alike.values():
            baselines = [c for c in cells if all(self.factors[k][c] == levels[k] for k in levels)]
            for baseline, cell in itertools.product(baselines, cells):
                if cell not in baselines and set(self.differing(cell, baseline)) <= set(levels):
                    yield cell, baseline

    def differing(self, one: int, other: int) -> list[str]:
        """Return the factors in which two cells differ."""
        return [
            factor
            for factor, values in self.factors.items()
            if values[one] != values[other]
            and (factor not in self.conditional or None not in (values[one], values[other]))
        ]

    def cell_name(self, cell: int) -> str:
        return self._joined(cell, [*self._case_keys(cell), *self.swept]) or self.manifest.name

    def run_name(self, listing: Listing) -> str:
        fold = "" if listing.fold is None else f", fold {listing.fold}"
        return f"{self.cell_name(listing.cell)}, seed {listing.seed}{fold}"

    def level(self, factor: str, cell: int) -> str:
        """Return the cell's value of one factor, as in "depth = 3"."""
        keys = [factor] if factor in self.swept else self._case_keys(cell)
        return self._joined(cell, keys) or f"no {self.key_name(factor)}"

    def bare_level(self, factor: str, cell: int) -> str:
        """Return the cell's value of one factor, for under a heading that names the factor."""
        if factor not in self.swept and self._case_keys(cell) != [factor]:
            return self.level(factor, cell)
        value = self.labels[cell][factor]
        return "–" if value is None else self.value_name(factor, value)

    def setting(self, key: str, value: Label) -> str:
        """Return "key = value", or the name alone for a case, a method or a renamed value."""
        if key in (CASE, METHOD) or self._renamed(key, value):
            return self.value_name(key, value)
        return f"{self.key_name(key)} = {value}"

    def value_name(self, key: str, value: Label) -> str:
        return self._renamed(key, value) or str(value)

    def key_name(self, key: str) -> str:
        """Return a key without the name of its table, unless another key then reads the same."""
        is_clear = all(short(other) != short(key) for other in self.manifest.keys if other != key)
        return self._names.get(key) or (short(key) if is_clear else key)

    def _renamed(self, key: str, value: Label) -> str | None:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return self._names.get(f"{key}={text}") or self._names.get(text)

    def _case_keys(self, cell: int) -> list[str]:
        """Return the keys that name a cell's case: its name, unless another case has it too."""
        is_unique = self._uses[self.labels[cell].get(self._name_key)] == 1
        return [self._name_key] if is_unique else self.in_cases

    def _joined(self, cell: int, keys: Iterable[str]) -> str:
        labels = self.labels[cell]
        return ", ".join(self.setting(k, labels[k]) for k in keys if labels[k] is not None)

    def _spellings(self, factor: str, cell: int) -> Iterator[str]:
        yield from (self.level(factor, cell), self.bare_level(factor, cell))
        for key in [factor] if factor in self.swept else self.in_cases:
            if (label := self.labels[cell][key]) is not None:
                for text in (str(label), f"{label:g}" if type(label) is float else str(label)):
                    yield from (text, f"{key}={text}", f"{short(key)}={text}")


def short(key: str) -> str:
    """Return a key without the name of its table."""
    return {"model.name": "model", "loss.base": "loss"}.get(key, key.partition(".")[2] or key)


def _plain(text: str) -> str:
    return re.sub(r"\s*([=,])\s*", r"\1", text.strip().casefold())


def _tuned_keys(manifest: Manifest) -> dict[int, list[str]]:
    """Return the keys that each cell tunes. One case may tune a key that another sets."""
    tried: dict[int, dict[str, set[Label]]] = defaultdict(lambda: defaultdict(set))
    for listing in [*manifest.runs, *manifest.trials]:
        values = tried[listing.cell]
        for key in manifest.tuned:
            values[key] |= {listing.labels.get(key)} - {None}
    return {
        cell: [key for key, seen in values.items() if len(seen) > int(key in manifest.varied)]
        for cell, values in tried.items()
    }
