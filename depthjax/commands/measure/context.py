"""Give measures access to a run. Its weights, code and data are loaded only when needed."""

import functools
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from depthjax import measures
from depthjax.architecture.shapes import Architecture
from depthjax.errors import InputError
from depthjax.experiment.restore import Reloader
from depthjax.experiment.subsets import Subset
from depthjax.experiment.trained import Trained, loaded
from depthjax.results.table import Results
from depthjax.store import weights
from depthjax.store.records import RIGHT, Listing, Record
from depthjax.training.model import Variables

_MOST_EXAMPLES = 4096  # the search for σ draws 2,560


class MeasureContext:
    """What a config's runs share: their data, their models and each other's predictions."""

    def __init__(self, results: Results, source: Any = None, module: Any = None) -> None:
        self.reader, self.module = results.reader, module
        self.reloader = functools.cache(lambda folder: Reloader(folder, source))
        self.lost_data: dict[str, str] = {}  # so that a failing download is tried once
        self.runs: dict[str, tuple[Listing, Record]] = {}
        self._alike: dict[tuple, list[str]] = {}
        self._predictions: dict[str, np.ndarray] = {}
        for listing in results.manifest.runs:
            if record := results.records.get(listing.run_id):
                self.runs[record.run_id] = listing, record
                if record.status != "diverged":
                    self._alike.setdefault(_place(listing), []).append(record.run_id)

    def peers(self, run_id: str) -> list[str]:
        """Return the runs that differ from this one in their seed alone."""
        return sorted({*self._alike.get(_place(self.runs[run_id][0]), ())} - {run_id})

    def predictions(self, run_ids: list[str]) -> list[np.ndarray]:
        """Return each run's predictions. They are cached until other runs' are asked for."""
        kept = self._predictions
        self._predictions = {
            i: kept[i] if i in kept else RunContext(self, i).predictions() for i in run_ids
        }
        return list(self._predictions.values())


def _place(listing: Listing) -> tuple:
    return listing.cell, listing.fold, next(iter(listing.tests.values()), None)


class RunContext:
    """One run, as its measures see it.

    A property raises `NotApplicable` if this kind of run has no such thing, and `InputError` if the
    files, code or data that it needs cannot be found.
    """

    def __init__(self, context: MeasureContext, run_id: str) -> None:
        self.context, (self.listing, self.record) = context, context.runs[run_id]
        self.size, self.shape = self.record.train_size, self.record.input_shape
        self._sigmas: dict[bool, float] = {}

    @cached_property
    def trained(self) -> Trained:
        return loaded(
            self._reloader, self.record, None if self.record.layers else self.context.module
        )

    @cached_property
    def architecture(self) -> Architecture:
        return weights.described(self.record)

    @cached_property
    def variables(self) -> Variables:
        """The trained variables. For a PAC-Bayes run, they are those of the mean network."""
        variables = weights.from_arrays(self._arrays)[0]
        if not self.record.pac_bayes:
            return variables
        return {"params": {k: v for k, v in variables["params"].items() if k != "log_std"}}

    @cached_property
    def variables_float64(self) -> Variables:
        return jax.tree.map(lambda a: a.astype(float) if a.dtype.kind == "f" else a, self.variables)

    @property
    def network(self) -> tuple[nn.Module, Variables]:
        """The first two arguments of each function in `depthjax.measures`."""
        return self.trained.module, self.variables

    @property
    def initial(self) -> Variables:
        with jax.enable_x64(False):
            return self.trained.initial_variables

    @cached_property
    def margins(self) -> np.ndarray:
        """The margins of all the training examples, in increasing order."""
        return np.sort(self._arrays["margins"].astype(float))

    @cached_property
    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """A random sample of the training inputs and their labels."""
        sample = self._part("train")[:_MOST_EXAMPLES].copied()
        return np.asarray(self.trained.inputs(sample.images)), sample.labels

    def sigma(self, aware: bool) -> float:
        if aware not in self._sigmas:
            given = *self.network, *self.examples
            self._sigmas[aware] = measures.tolerated_noise(*given, magnitude_aware=aware)
        return self._sigmas[aware]

    def predictions(self) -> np.ndarray:
        """Return the predictions on the run's test set, or else on its validation set.

        Stored predictions are used where there are any. A correct one is given as `RIGHT`.
        """
        key = next(iter(self.listing.tests.values()), "")
        tested = self.context.reader.test(self.record.run_id, key)
        if tested and tested.predictions is not None:
            return tested.predicted_classes()
        examples = self._part("test" if key else "validation").copied()
        found = self.trained.predict(examples.images)
        return np.where(found == examples.labels, RIGHT, found)

    def _part(self, split: str) -> Subset:
        lost, key = self.context.lost_data, f"{self.record.digests['data']} {split}"
        reloader = self._reloader
        if key not in lost:
            try:
                return reloader.part(self.record, split)
            except InputError as error:
                lost[key] = str(error).replace(f" {self.record.run_id}", "")
        raise InputError(lost[key])

    @cached_property
    def _reloader(self) -> Reloader:
        if not (folder := self.context.reader.with_arrays(self.record.run_id)):
            raise InputError("the run has no arrays.npz")
        return self.context.reloader(folder)

    @cached_property
    def _arrays(self) -> Any:
        return self._reloader.folder.runs.arrays(self.record)
