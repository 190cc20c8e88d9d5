"""Load each data set once, and divide it into the parts that jobs train and test on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from depthjax import host
from depthjax.config.cells import source_name
from depthjax.config.schema import Data, Source
from depthjax.data import labels
from depthjax.data.dataset import Dataset, Split, with_splits
from depthjax.data.extraction import Extractor
from depthjax.data.identity import identities
from depthjax.data.preprocessor import Preprocessor
from depthjax.data.sources import load, locate
from depthjax.data.splits import assign_folds, check_groups, hold_out, hold_out_by_content
from depthjax.errors import InputError, nearest
from depthjax.experiment.features import feature_options
from depthjax.experiment.subsets import DeviceData, Splits, Subset
from depthjax.store.records import Record

T = TypeVar("T")


class DatasetCache:
    """Keeps loaded data sets. `datasets` are sources by name, and paths count from `base`."""

    def __init__(
        self, datasets: Mapping[str, Source], base: Path, memory_gb: float | None = None
    ) -> None:
        self._datasets, self._base, self._memory_gb = datasets, base, memory_gb
        self._kept: dict[tuple, Any] = {}
        self._printed: set[str] = set()

    def dataset(self, data: Data) -> Dataset:
        """Return the set that `data` trains on."""
        return self._load(self._source(data) | self._geometry(data))

    def splits(self, data: Data, fold: int | None, run: Record | None = None) -> Splits:
        """Return one fold's splits. With a finished `run`, read and divide the data as it did."""
        options = self._source(data) | self._geometry(data)
        if run:
            options |= {"like": run.preprocessor.table, "window": run.preprocessor.window}
        dataset, as_run = self._load(options), run and (run.equal_chance, run.digests["data"])
        cuts = data.folds, data.holdout, data.hold_by, data.validation, fold
        key = "splits", id(dataset), *cuts, "equalize" in data.preprocess, as_run
        own = self._once(key, lambda: self._divide(dataset, data, fold, run))
        tests = {source_name(data.source) + suffix: part for suffix, part in own.tests.items()}
        notices = own.notices
        for source in data.test_on:
            name = source_name(source)
            name = f"arrays {len(tests)}" if name == "arrays" else name
            if name not in tests:
                tests[name], more = self._test_set(source, name, data, own)
                notices += more
        return replace(own, tests=tests, notices=notices)

    def _divide(self, dataset: Dataset, data: Data, fold: int | None, run: Record | None) -> Splits:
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
            rows, tested = _hold_out(dataset, rows, data, "holdout", run)
        if data.validation:
            rows, validated = _hold_out(dataset, rows, data, "validation", run)
        for held in (tested, validated):
            self._check_classes(dataset, rows, held)

        options = self._source(data) | self._geometry(data)
        preprocessor = run.preprocessor if run else Preprocessor.fit(dataset, rows, options)
        encoded = preprocessor.encode(dataset).splits
        stored = {name: self._device_data(split, data) for name, split in encoded.items()}
        tests = {} if tested is None else {"": Subset(stored["train"], tested)}
        if "test" in stored:
            tests[":test" if tests else ""] = stored["test"].whole()
        validation = stored["validation"].whole() if "validation" in stored else None
        # Unless the config or the test sets name every class, the training rows decide the list.
        shown = np.unique(np.concatenate([part.labels for part in tests.values()]))
        are_classes_given = options["classes"] or len(shown) == len(dataset.classes)
        return Splits(
            dataset.classes,
            preprocessor,
            Subset(stored["train"], rows),
            validation if validated is None else Subset(stored["train"], validated),
            tests,
            self._source(data),
            dataset.notices,
            dataset.inferred + (() if are_classes_given else ("classes",)),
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
            self._print(f"{found} never sees them, and they all count as errors.")

    def _test_set(
        self, source: Any, name: str, data: Data, own: Splits
    ) -> tuple[Subset, tuple[str, ...]]:
        """Return a `test_on` set, read like the training set, and the notices about it."""
        options = self._options(source, "data.test_on") | own.preprocessor.load_options
        dataset = self._load(options | (self._geometry(data) if data.features else {}))
        choice = None if options["classes"] else own.source["classes"]

        def matched() -> tuple[Subset, tuple[str, ...]]:
            tested = with_splits(dataset, {"train": dataset.test or dataset.train})
            found = own.preprocessor.apply(tested, name)
            self._print(*found.notes)
            split = labels.match(found, own.classes, choice, name)
            return self._device_data(split, data).whole(), found.notices

        like = own.classes, repr(own.preprocessor), repr(choice), "equalize" in data.preprocess
        return self._once(("test_on", id(dataset), *like), matched)

    def _device_data(self, split: Split, data: Data) -> DeviceData:
        equalized = "equalize" in data.preprocess
        return self._once(("device", split, equalized), lambda: DeviceData(split, equalized))

    def _source(self, data: Data) -> dict[str, Any]:
        """Return the training source's options. Keys under [data] override its [datasets] table."""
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
            is_object = key == "source" and not isinstance(value, str | Path)
            return id(value) if is_object else repr(value)

        key = ("dataset", *((name, identity(name, options[name])) for name in sorted(options)))
        dataset = self._once(key, lambda: load(**options, memory_gb=self._memory_gb))
        self._print(*dataset.notes)
        return dataset

    def _print(self, *notes: str) -> None:
        for note in notes:
            if note not in self._printed:
                self._printed.add(note)
                host.console.print(note)

    def _once(self, key: tuple, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


def _hold_out(
    dataset: Dataset, rows: np.ndarray, data: Data, key: str, run: Record | None
) -> tuple[np.ndarray, np.ndarray]:
    if data.hold_by == "class":
        equal_chance = run is None or run.equal_chance
        return hold_out(dataset.train, rows, getattr(data, key), equal_chance=equal_chance)
    known_by = identities(dataset.train, dataset.columns, bool(data.features))
    return hold_out_by_content(known_by, rows, getattr(data, key), key)
