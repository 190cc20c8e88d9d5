"""`depthjax layers`: profile each layer of finished runs, and write layers.csv."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from depthjax.data.caching import with_progress
from depthjax.errors import InputError, require
from depthjax.experiment.restore import Reloader
from depthjax.experiment.subsets import Subset
from depthjax.experiment.trained import loaded
from depthjax.measures import layer_profile
from depthjax.measures.batching import StaticModule
from depthjax.results import gathering, layer_profiles
from depthjax.results.table import Results
from depthjax.store import run_ids, tables
from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader
from depthjax.store.records import LayerProfile, LayerReading, Record
from depthjax.training.model import tracing

_FILE = "layers.csv"
_REVISION = 1  # raise it when the method changes, so that stored profiles are computed again


def layers(
    folder: str | os.PathLike[str],
    *,
    run: str | None = None,
    only: Sequence[str] | str = (),
    examples: int = 2000,
    module: Any = None,
    source: Any = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Profile the layers of a folder's finished runs, to see which of them do the work.

    Args:
        folder: The run folder. It gets layers.csv, and its next report draws the profiles.
        run: The id of one run, or its beginning. By default, every run of the latest config.
        only: Patterns for the names of the layers to profile, such as "encoder/block*".
        examples: The most examples to use, of the training set and of each test set.
        module: As for `load_run`, if the model was passed as a callable.
        source: As for `load_run`, if the data was arrays or has moved.
        trust_code: As for `load_run`, if the model is code that you have not run.

    Returns:
        A row for each run, test set and layer, in the network's order. `probe_error` is the test
        error of logistic regression on the layer's output. `separation` is the spread within the
        classes relative to that between them, and `margin` is the normalised geometric margin.
        Those two are of the training examples.

    Raises:
        InputError: If no run has finished, or its model or data cannot be loaded.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> depthjax.layers("runs/digits").layer.tolist()
        ['dense1', 'dense2', 'dense3']
    """
    store, only = (
        RunFolder(folder, trust_code=trust_code),
        (only,) if isinstance(only, str) else only,
    )
    return pd.DataFrame(profiled(store, run, only, examples, module, source)["rows"])


def profiled(
    folder: RunFolder,
    run_id: str | None,
    only: Sequence[str],
    examples: int,
    module: Any = None,
    source: Any = None,
) -> dict[str, Any]:
    """Compute the profiles that are not stored, and return what `depthjax layers --json` prints."""
    require(examples >= 20, "examples", examples, "at least 20")
    manifest, notices = gathering.manifest_of(reader := RunReader(folder), everything=False)
    results, reloader = Results(reader, manifest), Reloader(folder, source)
    rows = results.runs[results.runs.run_id.isin(results.records) & results.runs.error.notna()]
    if run_id is not None:
        rows = rows[rows.run_id == folder.runs.find(run_id).run_id]
    if rows.empty:
        raise InputError(f"The latest config in {folder.path} has no such finished run to profile.")
    folder.outputs.check([_FILE], "layers")
    runs = list(rows.groupby("run_id", sort=False))
    for identity, own in with_progress(runs, "Profiling layers", len(runs)):
        record, keys = results.records[identity], dict(zip(own.test_set, own.test_key, strict=True))
        basis = run_ids.digest([_REVISION, [*only], examples, keys])
        if not (stored := folder.runs.layers(identity)) or stored.basis != basis:
            found = _profile(reloader, record, keys, tuple(only), examples, module)
            folder.runs.write(identity, "layers", LayerProfile(basis=basis, layers=found))
    table = layer_profiles.joined(Results(RunReader(folder), manifest))
    folder.outputs.write({_FILE: tables.to_csv(table[layer_profiles.COLUMNS])}, "layers")
    table = table[table.run_id.isin(rows.run_id)]
    return {
        "out": str(folder.path),
        "table": str(folder.path / _FILE),
        "metric": results.error_name,
        "rows": table[layer_profiles.COLUMNS].to_dict("records"),
        "cells": layer_profiles.summary(results, table),
        "notices": notices,
    }


def _profile(
    reloader: Reloader,
    record: Record,
    test_keys: dict[str, str | None],
    only: tuple[str, ...],
    count: int,
    module: Any,
) -> list[LayerReading]:
    """Fit a probe at each layer on training examples, and score it on each of the test sets."""
    run = loaded(reloader, record, None if record.layers else module)

    def outputs(part: Subset) -> tuple[dict[str, layer_profile.LayerOutputs], np.ndarray]:
        sample = part[np.random.RandomState(0).permutation(len(part))[:count]].copied()
        inputs = np.asarray(run.inputs(sample.images))
        net = StaticModule(run.module, inputs.shape[1:])
        with tracing(str(record.settings.model.name)):
            found = layer_profile.layer_outputs(net, run.variables, inputs, sample.labels, only)
        return found, sample.labels

    trained, labels = outputs(reloader.part(record, "train"))
    if not trained:
        raise InputError(
            f"No layer is named {' or '.join(only)}. Leave that out to see the outermost names."
            if only
            else "The model has no submodule with parameters and an output for each example."
        )
    if len(set(labels)) < 2:
        raise InputError("A probe needs two classes, but the training examples have only one.")
    tested = {
        name: outputs(reloader.test_set(record, name, key) if key else reloader.part(record, name))
        for name, key in test_keys.items()
    }
    readings = []
    with threadpool_limits(1):  # more threads only slow such small matrices down
        for layer, (features, margin) in trained.items():
            probe, errors, balanced = layer_profile.fit_probe(features, labels), {}, {}
            for name, (found, truth) in tested.items():
                wrong = pd.Series(probe(found[layer].features) != truth)
                errors[name], balanced[name] = wrong.mean(), wrong.groupby(truth).mean().mean()
            separation = layer_profile.separation(features, labels)
            scores: Any = {"errors": errors, "balanced_errors": balanced, "separation": separation}
            readings.append(LayerReading(name=layer, margin=margin, **scores))
    return readings
