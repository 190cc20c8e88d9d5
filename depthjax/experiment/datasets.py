"""Data sets, each loaded once, and their division into the parts that jobs use."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from depthjax import host
from depthjax.architecture.base import by
from depthjax.config.cells import source_name
from depthjax.config.schema import Data, Source
from depthjax.data import labels
from depthjax.data.dataset import Dataset, Split
from depthjax.data.encoding import fit_encoding
from depthjax.data.extraction import Extractor
from depthjax.data.form import conform, form_of
from depthjax.data.identity import identities
from depthjax.data.sources import load, locate
from depthjax.data.splits import assign_folds, check_groups, hold_out, hold_out_by_content
from depthjax.errors import InputError, nearest
from depthjax.experiment.features import feature_options
from depthjax.experiment.subsets import DeviceData, Splits, Subset

T = TypeVar("T")


class DatasetCache:
    """`datasets` are sources by name, and relative paths count from `base`."""

    def __init__(
        self, datasets: Mapping[str, Source], base: Path, memory_gb: float | None = None
    ) -> None:
        self._datasets, self._base, self._memory_gb = datasets, base, memory_gb
        self._kept: dict[tuple, Any] = {}

    def dataset(self, data: Data) -> Dataset:
        """The set that `data` trains on."""
        return self._load(self._source(data) | self._geometry(data))

    def splits(self, data: Data, fold: int | None, equal_chance: bool = True) -> Splits:
        dataset = self.dataset(data)
        cuts = (
            data.folds,
            data.holdout,
            data.hold_by,
            data.validation,
            "equalize" in data.preprocess,
            equal_chance,
        )
        own = self._once(
            ("parts", id(dataset), fold, *cuts), lambda: self._divide(data, fold, equal_chance)
        )
        name = source_name(data.source)
        tests = {name + suffix: part for suffix, part in own.tests.items()}
        for source in data.test_on:
            other = source_name(source)
            if other == "arrays":
                other = f"arrays {len(tests)}"
            if other not in tests:
                tests[other] = self._foreign(source, other, data, own)
        return replace(own, tests=tests)

    def _divide(self, data: Data, fold: int | None, equal_chance: bool) -> Splits:
        dataset = self.dataset(data)
        if len(dataset.classes) < 2:
            raise InputError(
                f"data.source has the one class {dataset.classes[0]!r}, but needs two."
            )
        check_groups(dataset)
        train, rows, tested, validated = dataset.train, np.arange(len(dataset.train)), None, None
        if count := data.folds:
            folds = self._once(("folds", train, count), lambda: assign_folds(train, count))
            rows, tested = rows[folds != fold], rows[folds == fold]
        elif dataset.test is None:
            rows, tested = _hold_out(dataset, rows, data, "holdout", equal_chance)
        if data.validation:
            rows, validated = _hold_out(dataset, rows, data, "validation", equal_chance)
        for held in (tested, validated):
            self._check_classes(dataset, rows, held)

        encoding, whole = None, dataset.splits
        if columns := dataset.columns:
            encoding = fit_encoding(columns, train.images[rows])
            whole = {
                n: replace(s, images=encoding.apply(columns, s.images)) for n, s in whole.items()
            }
        stocks = {name: self._stock(split, data) for name, split in whole.items()}
        tests = {} if tested is None else {"": Subset(stocks["train"], tested)}
        if "test" in stocks:
            tests[":test" if tests else ""] = stocks["test"].whole()
        validation = stocks["validation"].whole() if "validation" in stocks else None
        images, through = whole["train"].images, self._geometry(data).get("through")
        return Splits(
            dataset.classes,
            form_of(images if len(rows) == len(images) else images[rows]),
            Subset(stocks["train"], rows),
            validation if validated is None else Subset(stocks["train"], validated),
            tests,
            self._source(data),
            encoding,
            through and through.name,
        )

    def _check_classes(self, dataset: Dataset, pool: np.ndarray, held: np.ndarray | None) -> None:
        known = dataset.train.labels[pool]
        present = np.unique(known if held is None else dataset.train.labels[held])
        if len(unseen := np.setdiff1d(present, known)):
            names = ", ".join(repr(dataset.classes[label]) for label in unseen[:5])
            found = f"Every example of {len(unseen):,} classes is held out ({names}), so training"
            if len(unseen) == len(present):
                raise InputError(
                    f"{found} sees none of the classes that it is tested on. Check that `label` "
                    "names the classes, and not ids or the groups."
                )
            self._note(f"{found} never sees them, and they all count as errors.")

    def _foreign(self, source: Any, name: str, data: Data, own: Splits) -> Subset:
        """A further test set, brought to the training set's classes, form and columns."""
        options, geometry = self._options(source, "data.test_on"), own.form.geometry
        if own.encoding:
            options |= {"like": own.encoding.columns}
        elif data.features:
            options |= self._geometry(data)
        elif own.form.is_image:
            options |= {"image_size": geometry.size, "grey": geometry.grey}
        dataset = self._load(options)
        choice = data.classes or own.source["classes"]

        def matched() -> Subset:
            chosen = dataset
            if choice and not options["classes"]:
                chosen = labels.choose(dataset, labels.present(choice, dataset.classes, name))
            split = labels.match(chosen.test or chosen.train, chosen.classes, own.classes, name)
            images, found = split.images, dataset.found_shape
            if own.encoding:
                images = own.encoding.apply(dataset.columns or (), images, name)
            if not (own.encoding or data.features):
                images, notes = conform(images, own.form, name)
                if found and tuple(found) != own.form.shape:
                    notes.append(f"{name}: converted from {by(found)} to {by(own.form.shape)}.")
                self._note(*notes)
            same = images is split.images
            return self._stock(split if same else replace(split, images=images), data).whole()

        like = own.classes, own.form, id(own.encoding), "equalize" in data.preprocess
        return self._once(("foreign", id(dataset), repr(choice), *like), matched)

    def _stock(self, split: Split, data: Data) -> DeviceData:
        equalized = "equalize" in data.preprocess
        return self._once(("stock", split, equalized), lambda: DeviceData(split, equalized))

    def _source(self, data: Data) -> dict[str, Any]:
        options = self._options(data.source, "data.source")
        own = data.model_fields_set & options.keys() - {"source"}
        return options | {key: getattr(data, key) for key in own}

    def _geometry(self, data: Data) -> dict[str, Any]:
        key = "geometry", data.features, data.weights, repr(data.image_size), data.grey
        return self._once(key, lambda: feature_options(data, self._base))

    def _options(self, source: Any, key: str) -> dict[str, Any]:
        named = isinstance(source, str) and source in self._datasets
        options = dict(self._datasets[source] if named else Source(source=source))
        try:
            return options | {"source": locate(options["source"], self._base)}
        except InputError as error:
            if not named and (near := nearest(str(source), self._datasets)):
                raise InputError(
                    f"{key}: there is no set {source!r}. Did you mean {near!r}?"
                ) from None
            raise InputError(f"{f'datasets.{source}.source' if named else key}: {error}") from None

    def _load(self, options: dict[str, Any]) -> Dataset:
        def identity(key: str, value: Any) -> Any:
            if isinstance(value, Extractor):
                return value.name
            return (
                id(value) if key == "source" and not isinstance(value, str | Path) else repr(value)
            )

        key = ("dataset", *((name, identity(name, options[name])) for name in sorted(options)))
        dataset = self._once(key, lambda: load(**options, memory_gb=self._memory_gb))
        self._note(*dataset.notes)
        return dataset

    def _note(self, *notes: str) -> None:
        for note in notes:
            if self._kept.setdefault(("note", note), marker := object()) is marker:
                host.console.print(note)

    def _once(self, key: tuple, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


def _hold_out(
    dataset: Dataset, rows: np.ndarray, data: Data, key: str, equal_chance: bool
) -> tuple[np.ndarray, np.ndarray]:
    if data.hold_by == "class":
        return hold_out(dataset.train, rows, getattr(data, key), equal_chance=equal_chance)
    known_by = identities(dataset.train, dataset.columns, bool(data.features))
    return hold_out_by_content(known_by, rows, getattr(data, key), key)
