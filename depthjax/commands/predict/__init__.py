"""Label a source with a trained run, and estimate the error there without its labels."""

import contextlib
import hashlib
import itertools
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
from depthjax.commands.predict.estimates import FEW_EXAMPLES, estimate
from depthjax.commands.predict.labelling import Sample, mistakes
from depthjax.commands.predict.selection import choose
from depthjax.config import keys
from depthjax.config.schema import Source
from depthjax.data.assemble import some
from depthjax.data.dataset import SPLIT_NAMES, Dataset, Split
from depthjax.data.sources import locate, short_name
from depthjax.errors import InputError, require
from depthjax.experiment.restore import Reloader
from depthjax.experiment.trained import loaded
from depthjax.store import files, outputs, tables
from depthjax.store.folder import RunFolder

_MAX_SEEDS = 10  # that the estimates use
_MAX_LOGITS = 2_000_000  # of each seed; the estimates use a random part of a larger source
_SOURCES = "predictions/sources.json"  # the request that each default CSV answers


def predict(
    folder: str | os.PathLike[str],
    source: Any,
    *,
    run: str | None = None,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    sample: int | None = None,
    probabilities: bool = False,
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
        sample: How many random examples to label, for an exact interval. Those without a label are
            listed in a sheet beside the CSV. Fill it in, and make the same call again.
        probabilities: Whether the CSV gets a column for every class's probability.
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
    is_count = sample is None or (isinstance(sample, int | np.integer) and sample >= 1)
    require(is_count, "--sample", sample, "a whole number of at least 1")
    store = RunFolder(folder, trust_code=trust_code)
    options, notes = _options(settings or {}), list[str]()
    choice, reloader = choose(store, run), Reloader(store)
    trained, located = loaded(reloader, choice.run), locate(source, Path())
    target = None if out is None else outputs.check_file(out, "predict")
    dataset = trained.read(located, **options)
    notes += dataset.notes
    examples, part = _examples(dataset, split, notes)
    if part != "test" and _is_same(located, (choice.run.source or {}).get("source")):
        notes.append("The run was trained on this source, so all these figures are too low.")
    if options.get("label") and not dataset.classes:
        notes.append(f"The source has no labels in a column {options['label']!r}.")
    if len(examples) < FEW_EXAMPLES:
        notes.append("With so few examples, any figure for their error is rough.")

    seeds = [trained]
    for other in choice.others[: _MAX_SEEDS - 1]:
        try:
            seeds.append(loaded(reloader, other))
        except InputError as error:
            notes.append(f"Left out the seed {other.seed}. {error}")
    logits = trained.logits(examples.images)
    rows = np.random.RandomState(0).permutation(len(logits))[: _MAX_LOGITS // logits.shape[1]]
    of_others = [seed.logits(examples.images[rows]) for seed in seeds[1:]]
    estimates = estimate(seeds, np.stack([logits[rows], *of_others]), store.runs, notes)

    calibrated = calibration.probabilities(logits, estimates["temperature"] or 1.0)
    table = _table(examples, calibrated, trained.classes, probabilities)
    if target:
        outputs.write_file(target, tables.to_csv(table), "predict")
    else:
        request = {"source": _identity(located, examples, store), "split": split, "run": run}
        target = _write_to_folder(store, short_name(source), request, tables.to_csv(table))
    counts = table["class"].astype(str).value_counts()
    answer = estimates | {
        "run_id": choice.run.run_id,
        "chosen": choice.reason,
        "seeds": len(seeds),
        "split": part,
        "examples": len(examples),
        "counts": {name: counts.get(name, 0) for name in trained.classes},
        "validation_size": choice.run.validation_size,
        "validation_error": choice.run.validation_error,
        "kind": "estimate",
        "notes": notes,
        "out": str(target),
    }
    labels = np.array([*dataset.classes, ""])[examples.labels]  # an unlabelled example has −1
    errors, unknown = mistakes(trained, logits, labels, notes)
    if labelled := np.isfinite(errors).sum():
        answer |= {"error": np.nanmean(errors), "labelled": labelled, "unknown": unknown}
    if sample:
        drawn = Sample(examples, sample, target)
        by_sheets = mistakes(trained, logits[drawn.rows], drawn.labels(), notes)[0]
        answer["sample"] = drawn.summary(np.fmax(errors[drawn.rows], by_sheets))
    return json.loads(files.to_json(answer))


def _options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys under `data` as options of `load`. Any other key is refused."""
    flat, known = keys.flatten(settings), [key for key in Source.model_fields if key != "source"]
    if others := [key for key in flat if key not in [f"data.{name}" for name in known]]:
        raise InputError(
            f"--set {others[0]}: the run decides that. Of data, {some(known, 9)} apply."
        )
    given = keys.nest(flat).get("data", {})
    checked = dict(keys.validate(Source, given | {"source": ""}, "data."))
    return {key: None if checked[key] == [] else checked[key] for key in given}


def _is_same(source: Any, other: Any) -> bool:
    """Return whether two sources are the same file or the same named data set."""
    if not (isinstance(source, str | Path) and isinstance(other, str | Path)):
        return False
    try:
        return Path(source).samefile(other)
    except OSError:
        return source == other


def _examples(dataset: Dataset, wanted: str | None, notes: list[str]) -> tuple[Split, str]:
    """Return the examples to label, and their split's name. Unnamed ones get their index."""
    splits, usual = dataset.splits, "test" if dataset.test else "all"
    part = SPLIT_NAMES.get(wanted.lower(), wanted.lower()) if wanted else usual
    require(part in (*splits, "all"), "--split", wanted, f"one of {some([*splits, 'all'])}")
    if not wanted and dataset.test:
        notes.append("Only the source's test split was labelled. For the rest, pass --split all.")
    chosen = splits if part == "all" else {part: splits[part]}
    named = []
    for name, split in chosen.items():
        if split.names is None:
            prefix = f"{name}/" if len(chosen) > 1 else ""
            split = replace(split, names=np.char.add(prefix, np.arange(len(split)).astype(str)))
        named.append(split)
    if len(named) == 1:
        return named[0], part
    images, labels, names = (
        np.concatenate([getattr(split, key) for split in named])
        for key in ("images", "labels", "names")
    )
    return Split(images, labels, names=names), part


def _table(
    examples: Split, probabilities: np.ndarray, classes: tuple[str, ...], every_class: bool
) -> pd.DataFrame:
    """Return the CSV's rows. An example whose logits are not finite gets no class."""
    # A class such as −1 is a number, and needs no guard against being taken for a formula.
    names = np.array([int(c) if re.fullmatch(r"-[1-9][0-9]*", c) else c for c in classes], object)
    confidences = probabilities.max(1)
    chosen = np.where(np.isnan(confidences), "", names[probabilities.argmax(1)])
    columns = {"example": examples.names, "class": pd.Series(chosen, dtype=object)}
    columns["probability"] = confidences.round(6)
    if every_class:
        names = np.char.add("probability_", classes)
        columns |= dict(zip(names, probabilities.T.round(6), strict=True))
    return pd.DataFrame(columns)


def _identity(source: Any, examples: Split, folder: RunFolder) -> str:
    """Return a source's name, its path from the run folder, or a digest of what is in memory."""
    if isinstance(source, Path):
        with contextlib.suppress(ValueError):  # there is no relative path to another drive
            return os.path.relpath(source.resolve(), folder.path.resolve())
    if isinstance(source, str | Path):
        return str(source)
    return hashlib.sha256(np.ascontiguousarray(examples.images).data).hexdigest()[:16]


def _write_to_folder(folder: RunFolder, stem: str, request: dict[str, Any], csv: str) -> Path:
    """Write predictions/STEM.csv, or STEM-2.csv and so on if that answers another request."""
    with folder.outputs.locked():
        index = folder.path / _SOURCES
        requests = files.read_json(index)["files"] if index.exists() else {}
        # Some file systems do not tell upper from lower case.
        names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        name = next(name for name in names if requests.get(name.lower(), request) == request)
        listed = files.sealed({"files": requests | {name.lower(): request}}, 1)
        folder.outputs.write({_SOURCES: listed, f"predictions/{name}.csv": csv}, "predict")
    return folder.path / "predictions" / f"{name}.csv"
