"""What a data source holds, for a look before training on it."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import host
from depthjax.data.copies import find_copies
from depthjax.data.dataset import UNLABELLED, Dataset
from depthjax.data.sources import load
from depthjax.errors import InputError
from depthjax.store import outputs

_COLUMNS, _ROWS = 10, 40


def describe(source: str, sheet: Path | None = None, **options: Any) -> dict[str, Any]:
    if sheet:
        outputs.check_file(sheet, "data")
    dataset = load(source, **options)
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
        "shape": dataset.train.images.shape[1:],
        "dtype": str(dataset.train.images.dtype),
        "splits": splits,
        "columns": dataset.roles,
        **(copies := _copies(dataset)),
        "names": _names(dataset, [entry for entries in copies.values() for entry in entries]),
        "notes": dataset.notes,
        "sheet": sheet and str(sheet),
    }


def _copies(dataset: Dataset) -> dict[str, list[dict[str, Any]]]:
    """Exact and near copies between splits, and then within the training split."""
    found: dict[str, list] = {
        key: [] for key in ("overlaps", "near_overlaps", "repeats", "near_repeats")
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
    """For each split that names its examples, the names of those that are listed as copies."""
    names: dict[str, dict[int, str]] = {}
    for found in copies:
        if (own := dataset.splits[found["split"]].names) is not None:
            names.setdefault(found["split"], {}).update({i: own[i] for i in found["examples"]})
    return names


def _contact_sheet(dataset: Dataset, path: Path) -> None:
    """A row of random training images for each of the first classes."""
    from depthjax.report.figures import fonts, style

    images, labels = dataset.train.images, dataset.train.labels
    if images.shape[1:3] == (1, 1) or images.shape[3] not in (1, 3):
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
