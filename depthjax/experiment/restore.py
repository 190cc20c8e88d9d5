"""Rebuild a finished run's data and model, and check each against what the run stored."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from depthjax import host
from depthjax.config import models, user_code
from depthjax.config.schema import Data
from depthjax.errors import InputError, in_words
from depthjax.experiment import probes
from depthjax.experiment.classifiers import described_model, own_model, stored_variables, wrapped
from depthjax.experiment.datasets import DatasetCache
from depthjax.experiment.job import subset
from depthjax.experiment.subsets import Splits, Subset
from depthjax.nn.lowering import default_lowering
from depthjax.store import trust, weights
from depthjax.store.folder import RunFolder
from depthjax.store.records import Record
from depthjax.training import evaluation
from depthjax.training.methods import method_for
from depthjax.training.model import Classifier, tracing

_COMPARED = 64  # training examples whose margins are compared, if a run stored no probe


class Reloader:
    """Loads each data set once for all the runs of a folder. `source` replaces the stored one."""

    def __init__(self, folder: RunFolder, source: Any = None) -> None:
        self.folder, self._source = folder, source
        self._cache_for = functools.cache(lambda base: DatasetCache({}, base))
        self._models: dict[tuple, Classifier] = {}
        self._test_sets: dict[tuple[str, str], Subset] = {}

    def part(self, record: Record, split: str) -> Subset:
        """Return the "train", "validation" or "test" examples, as the run had them."""
        if split not in ("train", "validation", "test"):
            raise InputError(f'split is {split!r}, but should be "train", "validation" or "test".')
        splits = self._splits(record)
        if split == "train":
            return subset(splits, record.settings.data, record.seed, record.train_size)
        if split == "validation":
            if splits.validation is None:
                raise InputError(f"The run {record.run_id} had no validation examples.")
            return splits.validation
        known = {*record.tests.values(), *self.folder.runs.tests(record.run_id)}
        if known and splits.test.key not in known:
            raise InputError(f"The test examples have changed since the run {record.run_id}.")
        return splits.test

    def test_set(self, record: Record, name: str, key: str) -> Subset:
        """Return the run's own test set or a `test_on` set, if its digest is still `key`."""
        if (own := self.part(record, "test")).key == key:
            return own
        if (place := (key, record.digests["data"])) not in self._test_sets:
            self._test_sets[place] = self._other_test_set(record, name, key)
        return self._test_sets[place]

    def _other_test_set(self, record: Record, name: str, key: str) -> Subset:
        data, failure = self._data(record), "It has changed."
        data = data.model_copy(update={"test_on": [] if name == f"{data.source}:test" else [name]})
        for manifest in self.folder.manifests():
            for base in self.bases if any(key in x.tests.values() for x in manifest.runs) else ():
                try:
                    splits = DatasetCache(manifest.datasets, base).splits(data, record.fold, record)
                except InputError as error:
                    failure = str(error)
                    continue
                if found := next((p for p in splits.tests.values() if p.key == key), None):
                    return found
        raise InputError(f"Cannot give back the test set {name}. {failure}")

    def model(self, record: Record, arrays: Any, module: Any = None) -> Classifier:
        """Return the run's model. Users' code comes from the folder's copy, or the original."""
        train, name = method_for(record.settings).train, str(record.settings.model.name)
        if module is not None:
            model = wrapped(module, record.preprocessor.spec, train)
            self._verify(model, record, arrays, "The given module")
            return model
        if architecture := weights.architecture(record):
            return described_model(architecture, default_lowering(), train)
        if models.is_preset(table := record.settings.model):  # a transformer
            sizes = models.describe(table, record.preprocessor.spec.shape, len(record.classes))
            return described_model(sizes, default_lowering(), train)
        if ":" not in name:
            raise InputError(f"This run's model was the callable {name}; pass it as `module`.")
        failures = []
        for base in trust.import_folders(self.folder, record, self.bases):
            try:
                with user_code.importing_from(base):
                    model = self._imported(record, base)
                    self._verify(model, record, arrays, name)
                return model
            except InputError as error:
                failures.append(error)
        raise failures[0]

    def _imported(self, record: Record, base: Path) -> Classifier:
        settings, spec = record.settings, record.preprocessor.spec
        make = user_code.resolve(settings.model.name, base, "model.name")
        key = make, record.digests["model"], settings.train.batch_size, settings.train.precision
        if key not in self._models:  # runs that share a classifier share its compilation
            with tracing(str(settings.model.name)):
                self._models[key] = own_model(
                    make, settings, spec, len(record.classes), classes_first=record.classes_first
                )
        return self._models[key]

    def _verify(self, model: Classifier, record: Record, arrays: Any, name: str) -> None:
        """Raise an error unless the model gives the logits that were stored with the run."""
        try:
            examples = (
                None if "probe" in arrays else self.part(record, "train")[:_COMPARED].examples
            )
        except InputError as error:
            host.console.print(f"Could not check that {name} is as it was in training. {error}")
            return
        changed = f"{name} has changed since the run {record.run_id} was trained"
        try:
            variables, scaling = stored_variables(model, record, arrays)
            if examples is None:
                found = probes.logits(model, variables, scaling, record.preprocessor.spec)
            else:
                found = evaluation.scores(model, variables, scaling, examples).margins
        except Exception as error:
            raise InputError(f"{changed}: {in_words(error)}") from error
        stored = arrays["probe"] if examples is None else arrays["margins"][:_COMPARED]
        if not probes.agree(found, stored, model.precision):
            raise InputError(f"{changed}: it gives other logits. Restore it, or train again.")

    def _splits(self, record: Record) -> Splits:
        failures = []
        for data, base in self._places(record):
            try:
                splits = self._cache_for(base).splits(data, record.fold, record)
            except InputError as error:
                failures.append(str(error))
                continue
            if splits.digest == record.digests["data"]:
                return splits
            failures.insert(0, "What is there now differs from what it was trained on.")
        cause = failures[0] if failures else "It came as arrays, which are not stored."
        raise InputError(
            f"Cannot give back the data of the run {record.run_id}. {cause} Name its source with "
            "`load_run(..., source=...)`."
        )

    def _places(self, record: Record) -> Iterator[tuple[Data, Path]]:
        """Yield the places to try: where the source was, and where its written path now leads."""
        data = self._data(record)
        written = self._sources.get(data.source, {}).get("source", data.source)
        full_path = (record.source or {}).get("source", written)
        stored = [source for source in (full_path, written) if source != "arrays"]
        for source in stored if self._source is None else [self._source]:
            for base in self.bases:
                yield data.model_copy(update={"source": source}), base

    def _data(self, record: Record) -> Data:
        """Return the run's [data] table, with the options that it took from [datasets]."""
        data = record.settings.data
        given = data.model_dump(exclude_defaults=True)
        options = self._sources.get(data.source, {}) | given | (record.source or {})
        return data.model_copy(update=options | {"source": data.source})

    @functools.cached_property
    def bases(self) -> list[Path]:
        """The folders that the config's relative paths may count from, most likely first."""
        stored = [
            Path(base, within)
            for manifest in self.folder.manifests()
            if (base := manifest.base)
            for within in ("", manifest.data_folder or "")
        ]
        near = [self.folder.path, *self.folder.path.parents[:2]]
        return [*dict.fromkeys(filter(Path.is_dir, [*stored, Path.cwd(), *near]))]

    @functools.cached_property
    def _sources(self) -> dict[str, dict[str, Any]]:
        each = (manifest.datasets for manifest in reversed(self.folder.manifests()))
        return {name: dict(source) for found in each for name, source in found.items()}
