"""Load a finished run from its folder, to predict with it, study it or export it."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from depthjax import host
from depthjax.data import extraction, labels, preprocess
from depthjax.data.dataset import Dataset, Split
from depthjax.data.geometry import Geometry
from depthjax.data.preprocessor import densely
from depthjax.data.sources import load, short_name
from depthjax.data.spelling import header_key
from depthjax.errors import InputError
from depthjax.experiment import probes, restore
from depthjax.experiment.classifiers import stored_variables
from depthjax.experiment.exporting import exported
from depthjax.experiment.features import feature_options
from depthjax.store import files
from depthjax.store.folder import RunFolder
from depthjax.store.records import Record
from depthjax.training import evaluation, sharding
from depthjax.training.methods import method_for
from depthjax.training.model import Classifier, Variables, seed_of
from depthjax.training.optimizers import limit_units


@dataclass(frozen=True, eq=False)
class Trained:
    """A trained network with its preprocessing.

    Attributes:
        variables: `module.apply(variables, inputs, train=False)` gives logits.
        stored: The run's settings, versions and measurements. `record` has them as a dict.
    """

    variables: Variables = field(repr=False)
    stored: Record = field(repr=False)
    classifier: Classifier = field(repr=False)
    scaling: preprocess.Scaling = field(repr=False)
    _initial_sizes: np.ndarray | None = field(repr=False)
    _no_examples: np.ndarray | None = field(repr=False)  # an empty array of the examples' type
    _reloader: restore.Reloader = field(repr=False)

    def __repr__(self) -> str:
        return f"Trained({self.stored.run_id!r})"

    @property
    def module(self) -> nn.Module:
        """The model as a Linen module, also if it was written with NNX."""
        return self.classifier.module

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class index."""
        return self.stored.classes

    @cached_property
    def record(self) -> dict[str, Any]:
        """The run's settings, versions and measurements, as its record file holds them."""
        return json.loads(files.sealed(self.stored))

    @cached_property
    def initial_variables(self) -> Variables:
        """The network's variables before its first step, drawn again from its seed."""
        run = self.stored
        limit = method_for(run.settings).train.l1_limit
        drawn = sharding.initial_variables(self.classifier, seed_of(run.seed, run.fold))
        variables = jax.device_get(drawn | {"params": limit_units(drawn["params"], limit)})
        expected = self._initial_sizes
        if expected is not None and not probes.agree(probes.sizes(variables), expected):
            raise InputError(
                f"The initial weights of the run {run.run_id} cannot be drawn again: its model's "
                f"code, or a library, has changed. It was trained with {run.versions}."
            )
        return self.classifier.with_own_keys(variables)

    def model(self) -> Any:
        """Return the model in evaluation mode: an NNX module if it was one, else a bound Linen one.

        It takes preprocessed examples: `run.model()(run.inputs(images))` gives their logits.
        """
        return self.classifier.bind(self.variables)

    def export(self) -> jax.export.Exported:
        """Return a function from examples to logits that needs only JAX, on a CPU, GPU or TPU.

        It takes a batch of any size, with the shape and type of `data("test").images`, and
        includes `data.preprocess`. Its `serialize()` gives bytes for `jax.export.deserialize`.
        """
        like = self.data("train").images if self._no_examples is None else self._no_examples
        example = jax.ShapeDtypeStruct(self.stored.input_shape, like.dtype)
        equalize = "equalize" in self.stored.settings.data.preprocess
        return exported(self.classifier, self.variables, self.scaling, example, equalize)

    def data(self, split: str) -> Split:
        """Load the "train", "validation" or "test" examples again, and check their digest.

        They are as `predict` takes them. Training examples are in the seed's order, and have the
        labels that were trained on, with any noise.
        """
        return self._reloader.part(self.stored, split).copied()

    def read(self, source: Any, **options: Any) -> Dataset:
        """Load another source, with or without labels, in the form that `predict` takes.

        It is read as the run's own was: with that label column, crop and padding, at that size,
        and through its features or its table's encoding. `options` of `data.load` replace those.
        Its labels are indices into its own `classes`.
        """
        own = {key: self._reading[key] for key in ("crop", "pad")} | self._loading
        dataset = load(source, labelled=False, **own | options)
        return densely(self.stored.preprocessor.apply(dataset, short_name(source)))

    def labels_of(self, classes: Sequence[str]) -> list[int]:
        """Return this run's index for each of another source's classes, or −1 if it has none."""
        return labels.indices(classes, self.classes, self._reading["classes"])

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Return the class index of each example. A table's rows may be given as a DataFrame."""
        return self.logits(images).argmax(-1)

    def logits(self, images: ArrayLike) -> np.ndarray:
        """Return the logits of each example, in evaluation mode."""
        stored = self.as_stored(images)
        return evaluation.logits(self.classifier, self.variables, self.scaling, stored)

    def inputs(self, images: ArrayLike) -> jax.Array:
        """Return what the module takes: examples of the training size and colour, preprocessed."""
        return self.classifier.prepare(jax.device_put(self.as_stored(images)), self.scaling)

    def as_stored(self, images: ArrayLike) -> np.ndarray:
        """Return examples in the form in which training stored its own, before `scaling`."""
        preprocessor, data = self.stored.preprocessor, self.stored.settings.data
        if preprocessor.table.columns and isinstance(images, pd.DataFrame):
            names = {header_key(column.name) for column in preprocessor.table.columns}
            table = self.read(images[[n for n in images if header_key(str(n)) in names]])
            array, notes = table.train.images, list(table.notices)
        else:
            array = preprocessor.windowed(np.asarray(images))
            if data.features and not preprocessor.has_shape_of_features(array):
                size, grey, by = (self._loading[key] for key in ("image_size", "grey", "through"))
                geometry = Geometry(None, 0, tuple(size), grey, by.keeps_proportions)
                array = extraction.of_batch(array, geometry, by)
            array, notes = preprocessor.apply_to_array(array, "images")
        for note in notes:
            host.console.print(note)
        return preprocess.equalize(array) if "equalize" in data.preprocess else array

    @cached_property
    def _reading(self) -> dict[str, Any]:
        """The options with which the run's own source was read."""
        return dict(self.stored.settings.data) | (self.stored.source or {})

    @cached_property
    def _loading(self) -> dict[str, Any]:
        """The options with which `depthjax.data.load` brings another source to this run's form."""
        run, options = self.stored, self.stored.preprocessor.load_options
        if run.settings.data.features:
            options |= feature_options(run.settings.data, *self._reloader.bases)
            if options["through"].name != run.preprocessor.extractor:
                raise InputError(f"The run {run.run_id} had other weights for its features.")
        return options


def load_run(
    folder: str | os.PathLike[str],
    run_id: str,
    *,
    module: Any = None,
    source: Any = None,
    trust_code: bool = False,
) -> Trained:
    """Load a finished run, to predict with it or to study it.

    A model named "module:function" is imported from the folder's copy of that code, if you have
    run the same code yourself. Code that no longer gives the stored logits is refused.

    Args:
        folder: The run folder.
        run_id: As results.csv lists it, or a prefix that no other run has.
        module: For a model that was passed as a callable: the Linen module, or a function from
            `nnx.Rngs` to the NNX module.
        source: For `data`, if the source was arrays or has moved.
        trust_code: Whether to import code that you have not run, such as a colleague's.

    Returns:
        The network, with `predict`, `logits`, `model`, `export`, `data`, `read`, `variables` and
        `initial_variables`.

    Raises:
        InputError: If there is no such run, or it diverged, or its files or code have changed.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> trained = depthjax.load_run("runs/digits", results.run_id[0])
        >>> trained.logits(trained.data("test").images).shape
        (355, 10)
    """
    store = RunFolder(folder, trust_code=trust_code)
    if not store.runs.path.is_dir():
        store.latest()
    return loaded(restore.Reloader(store, source), store.runs.find(str(run_id)), module)


def loaded(reloader: restore.Reloader, record: Record, module: Any = None) -> Trained:
    """Return the run of this record, with a reloader that other runs may share."""
    if record.status == "diverged":
        raise InputError(f"The run {record.run_id} diverged, so it has no weights to predict with.")
    arrays = reloader.folder.runs.arrays(record)
    model = reloader.model(record, arrays, module)
    variables, scaling = stored_variables(model, record, arrays)
    extras = arrays.get("initial_sizes"), arrays.get("no_examples")
    return Trained(model.with_own_keys(variables), record, model, scaling, *extras, reloader)
