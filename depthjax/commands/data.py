"""Describe what a data source holds, for a look before training on it."""

import itertools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import host
from depthjax.config import keys
from depthjax.config.schema import Data, Source
from depthjax.data.copies import find_copies
from depthjax.data.dataset import UNLABELLED, Dataset
from depthjax.data.sources import load
from depthjax.errors import InputError
from depthjax.experiment.features import feature_options
from depthjax.store import outputs

_COLUMNS, _ROWS = 10, 40


def reading_options(
    settings: Mapping[str, Any], also: Collection[str] = ()
) -> tuple[Data, dict[str, Any], list[str]]:
    """Return `--set` keys as a [data] table and as options of `load`, and a note on unused ones.

    `also` are further keys of [data] that the command uses.
    """
    flat = keys.flatten(settings)
    if others := [key for key in flat if not key.startswith("data.") or key == "data.source"]:
        raise InputError(f"--set {others[0]}: only options of the data apply, as in data.pad=2.")
    data = keys.validate(Data, keys.nest(flat).get("data", {}) | {"source": ""}, "data.")
    options = {key: getattr(data, key) for key in Source.model_fields if key != "source"}
    used = {*Source.model_fields, "features", "weights", "image_size", "grey", *also}
    unused = ", ".join(f"data.{key}" for key in sorted(data.model_fields_set - used))
    notes = [f"These concern training, and were not used: {unused}."] if unused else []
    return data, options | feature_options(data, Path()), notes


def describe(
    source: str, settings: Mapping[str, Any], labelled: bool = True, sheet: Path | None = None
) -> dict[str, Any]:
    """Return a source's classes, splits, columns and copies. `sheet` gets a contact sheet."""
    if sheet:
        outputs.check_file(sheet, "data")
    _, options, notes = reading_options(settings)
    dataset = load(source, labelled=labelled, **options)
    splits = {
        name: {
            "size": len(split),
            "counts": {c: (split.labels == i).sum() for i, c in enumerate(dataset.classes)},
            "unlabelled": (split.labels == UNLABELLED).sum(),
            "groups": None if split.groups is None else len(np.unique(split.groups)),
            "folds": None if split.folds is None else len(np.unique(split.folds)),
        }
        for name, split in dataset.splits.items()
    }
    if sheet:
        _contact_sheet(dataset, sheet)
    return {
        "source": source,
        "classes": dataset.classes,
        "inputs": dataset.kind,
        "shape": dataset.train.images.shape[1:],
        "dtype": str(dataset.train.images.dtype),
        "splits": splits,
        "columns": dataset.roles,
        **(copies := _copies(dataset)),
        "names": _names(dataset, [entry for entries in copies.values() for entry in entries]),
        "notes": [*notes, *dataset.notes],
        "sheet": sheet and str(sheet),
    }


def _copies(dataset: Dataset) -> dict[str, list[dict[str, Any]]]:
    """Return the exact and near copies between splits, and then within the training split."""
    found: dict[str, list] = {
        "overlaps": [],
        "near_overlaps": [],
        "repeats": [],
        "near_repeats": [],
    }
    splits = dataset.splits
    for earlier, later in (*itertools.combinations(splits, 2), ("train", "train")):
        split, kind = splits[later], "repeats" if earlier == later else "overlaps"
        copies = find_copies(split.images, None if earlier == later else splits[earlier].images)
        for key, mask in ((kind, copies.exact), (f"near_{kind}", copies.near)):
            if len(rows := np.flatnonzero(mask)):
                where = {"split": later, "also_in": earlier}
                found[key].append(where | {"count": len(rows), "examples": rows[:20]})
    return found


def _names(dataset: Dataset, copies: list[dict[str, Any]]) -> dict[str, dict[int, str]]:
    """Return the names of the listed copies, for each split that names its examples."""
    names: dict[str, dict[int, str]] = {}
    for found in copies:
        if (own := dataset.splits[found["split"]].names) is not None:
            names.setdefault(found["split"], {}).update({i: own[i] for i in found["examples"]})
    return names


def _contact_sheet(dataset: Dataset, path: Path) -> None:
    """Draw a row of random training images for each of the first classes."""
    from depthjax.report.figures import fonts, style

    images, labels = dataset.train.images, dataset.train.labels
    if dataset.kind != "images" or images.shape[3] not in (1, 3):
        raise InputError("--sheet needs grey or colour images.")
    classes = dataset.classes[:_ROWS] or ("no label",)
    labels = labels if dataset.classes else np.zeros_like(labels)
    order = np.random.RandomState(0).permutation(len(labels))
    low, high = (0, 255) if images.dtype == np.uint8 else (images.min(), images.max())
    with style.applied():
        figure = style.Figure(figsize=(8, 0.3 + 0.72 * len(classes)), layout="constrained")
        for label, axes in enumerate(figure.subplots(len(classes), squeeze=False)[:, 0]):
            strip = np.ones((images.shape[1], _COLUMNS, images.shape[2] + 1, images.shape[3]))
            for column, row in enumerate(order[labels[order] == label][:_COLUMNS]):
                strip[:, column, :-1] = (images[row] - low) / ((high - low) or 1)
            axes.imshow(strip.reshape(len(strip), -1, strip.shape[3]), "gray", vmin=0, vmax=1)
            axes.set_axis_off()
            axes.text(-0.01, 0.5, classes[label], ha="right", va="center", transform=axes.transAxes)
        outputs.write_file(path, style.render(figure, style.image_format(path)), "data")
    for notice in fonts.notices(figure):
        host.console.print(notice)
