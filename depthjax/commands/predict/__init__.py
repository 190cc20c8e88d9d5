"""Labelling a source with a trained run, and estimating the error there without its labels."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from depthjax.analysis import calibration
from depthjax.analysis.calibration import Calibrated
from depthjax.commands.predict.selection import choose
from depthjax.config import keys
from depthjax.config.schema import Source
from depthjax.data.assemble import some
from depthjax.data.dataset import SPLIT_NAMES, UNLABELLED, Dataset, Split
from depthjax.data.sources import locate, short_name
from depthjax.errors import InputError, require
from depthjax.experiment.restore import Reloader
from depthjax.experiment.trained import Trained, loaded
from depthjax.measures import disagreement
from depthjax.store import files, outputs, tables
from depthjax.store.folder import RunFolder
from depthjax.training import evaluation

_MOST_SEEDS = 10
_FEW = 100  # examples, below which a share of them is rough


def predict(
    folder: str | os.PathLike[str],
    source: Any,
    *,
    run: str | None = None,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    settings: Mapping[str, Any] | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Write each example's class and calibrated probability to a CSV, and estimate the error.

    Args:
        folder: A run folder.
        source: Whatever `depthjax.data.load` takes, with or without labels.
        run: A run's id, or a prefix of it. By default it is the first seed of the setting with the
            least validation error.
        out: The CSV; by default predictions/NAME.csv in the run folder.
        split: "train", "validation", "test" or "all". By default a source's test split is
            labelled, or all of a source that has none.
        settings: How to read the source, if not as the run's own: `{"data.label": "kind"}`.
        trust_code: As for `load_run`, if the model is code that you have not run.

    Returns:
        What `depthjax predict --json` prints. `estimated_error` is an estimate and no bound, and
        `error` is there if the source has labels.

    Raises:
        InputError: If there is no such run, or the source does not fit it.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> found = depthjax.predict("runs/digits", "digits")
        >>> bool(found["error"] == results.test_error[0])
        True
    """
    store = RunFolder(folder, trust_code=trust_code)
    options, notes = _options(settings or {}), list[str]()
    choice, reloader = choose(store, run), Reloader(store)
    trained, located = loaded(reloader, choice.run), locate(source, Path())
    own = (choice.run.source or {}).get("source")
    target = None if out is None else outputs.check_file(out, "predict")
    dataset = trained.read(located, **options)
    notes += dataset.notes
    examples, part = _examples(dataset, split, notes)
    if part != "test" and own and _is_same(located, own):
        notes.append("The run was trained on this source, so all these figures are too low.")
    if options.get("label") and not dataset.classes:
        notes.append(f"The source has no labels in a column {options['label']!r}.")
    if len(examples) < _FEW:
        notes.append("With so few examples, any figure for their error is rough.")
    stored = trained.as_stored(examples.images)

    def logits_of(network: Trained) -> np.ndarray:
        return evaluation.logits(network.classifier, network.variables, network.scaling, stored)

    logits, fitted = logits_of(trained), _calibrated(trained, store, notes)
    votes = [logits.argmax(1)]
    for other in choice.others[: _MOST_SEEDS - 1]:
        try:
            votes.append(logits_of(loaded(reloader, other)).argmax(1))
        except InputError as error:
            notes.append(f"Left out the seed {other.seed}. {error}")
    if len(votes) < 2:
        notes.append("Disagreement needs two seeds. Train the config with seeds = 3.")
    estimates = {
        "thresholded_confidence": fitted and fitted.estimated_error(logits),
        "disagreement": float(disagreement(np.array(votes))) if len(votes) > 1 else None,
    }
    method = next((name for name, value in estimates.items() if value is not None), "")
    table = _table(examples, logits, trained.classes, fitted.temperature if fitted else 1.0)
    if target:
        outputs.write_file(target, tables.to_csv(table), "predict")
    else:
        target = store.path / (name := f"predictions/{short_name(source)}.csv")
        store.outputs.write({name: tables.to_csv(table)}, "predict")
    counts = table["class"].astype(str).value_counts()
    answer = {
        "run_id": choice.run.run_id,
        "chosen": choice.reason,
        "seeds": len(votes),
        "split": part,
        "examples": len(examples),
        "counts": {name: counts.get(name, 0) for name in trained.classes},
        "validation_size": choice.run.validation_size,
        "validation_error": choice.run.validation_error,
        "temperature": fitted and fitted.temperature,
        "calibration_error": fitted and fitted.calibration_error,
        "estimated_error": estimates.get(method),
        "estimated_by": method or None,
        "estimates": estimates,
        "kind": "estimate",
        **_truth(trained, dataset.classes, examples.labels, logits, notes),
        "notes": notes,
        "out": str(target),
    }
    return json.loads(files.to_json(answer))


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat, known = keys.flatten(settings), [key for key in Source.model_fields if key != "source"]
    if others := [key for key in flat if key not in [f"data.{name}" for name in known]]:
        raise InputError(
            f"--set {others[0]}: the run decides that. Of data, {some(known, 9)} apply."
        )
    given = keys.nest(flat).get("data", {})
    checked = dict(keys.validate(Source, given | {"source": ""}, "data."))
    return {key: None if checked[key] == [] else checked[key] for key in given}


def _is_same(source: Any, other: Any) -> bool:
    if not (isinstance(source, str | Path) and isinstance(other, str | Path)):
        return False
    try:
        return Path(source).samefile(other)
    except OSError:
        return source == other


def _examples(dataset: Dataset, wanted: str | None, notes: list[str]) -> tuple[Split, str]:
    """With a name for each: its own, or its place in its split."""
    splits, usual = dataset.splits, "test" if dataset.test else "all"
    part = SPLIT_NAMES.get(wanted.lower(), wanted.lower()) if wanted else usual
    require(part in (*splits, "all"), "--split", wanted, f"one of {some([*splits, 'all'])}")
    if not wanted and dataset.test:
        notes.append("Only the source's test split was labelled. For the rest, pass --split all.")
    chosen = splits if part == "all" else {part: splits[part]}
    named = [
        replace(split, names=np.char.add(f"{name}/" * (len(chosen) > 1), rows.astype(str)))
        if split.names is None
        else split
        for name, split in chosen.items()
        for rows in [np.arange(len(split))]
    ]
    if len(named) == 1:
        return named[0], part
    images, labels, names = (
        np.concatenate([getattr(split, key) for split in named])
        for key in ("images", "labels", "names")
    )
    return Split(images, labels, names=names), part


def _calibrated(trained: Trained, folder: RunFolder, notes: list[str]) -> Calibrated | None:
    """As it was stored with the run, or else from its validation examples, loaded again."""
    run, arrays = trained.stored, folder.runs.arrays(trained.stored)
    lacking = "The probabilities are not calibrated, and thresholded confidence is missing"
    if not run.validation_size:
        notes.append(f"{lacking}: the run had no validation part. Set data.validation = 0.2.")
        return None
    if "calibration" in arrays:
        fitted = Calibrated(*arrays["calibration"].tolist())
    else:
        try:
            validation = trained.data("validation")
        except InputError:
            source = run.settings.data.source
            notes.append(f"{lacking}: the validation examples in {source} have moved or changed.")
            return None
        fitted = calibration.calibrate(trained.logits(validation.images), validation.labels)
    if run.validation_error == 0:
        notes.append("No validation example was wrong, so the temperature could not be fitted.")
    elif run.validation_size < _FEW:
        notes.append(f"With {run.validation_size} validation examples, the calibration is rough.")
    return fitted


def _table(
    examples: Split, logits: np.ndarray, classes: tuple[str, ...], temperature: float
) -> pd.DataFrame:
    """An example whose logits are not finite gets no class."""
    # A class such as −1 is a number, and needs no guard against being taken for a formula.
    names = np.array([int(c) if re.fullmatch(r"-[1-9][0-9]*", c) else c for c in classes], object)
    sure = calibration.confidences(logits, temperature)
    chosen = pd.Series(np.where(np.isnan(sure), "", names[logits.argmax(1)]), dtype=object)
    return pd.DataFrame({"example": examples.names, "class": chosen, "probability": sure.round(6)})


def _truth(
    trained: Trained, own: tuple[str, ...], given: np.ndarray, logits: np.ndarray, notes: list[str]
) -> dict[str, Any]:
    """The error on the examples that have labels. A class that the run lacks is always wrong."""
    if not (has_label := given != UNLABELLED).any():
        return {}
    labels = np.array(trained.labels_of(own))[given[has_label]]
    wrong, is_new = ~calibration.are_right(logits[has_label], labels), labels < 0
    new = some([repr(own[label]) for label in np.unique(given[has_label][is_new])])
    if is_new.all():
        notes.append(f"The run knows none of the classes {new}, so they were not taken as labels.")
        return {}
    if is_new.any():
        notes.append(
            f"The run does not know the classes {new}. Their {is_new.sum():,} examples count as "
            f"errors; on the rest the error is {wrong[~is_new].mean():.1%}."
        )
    return {"error": wrong.mean(), "labelled": len(labels), "unknown": is_new.sum()}
