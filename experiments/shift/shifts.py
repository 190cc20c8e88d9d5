"""The sources and targets of the study, as .npz files. Every choice of examples is seeded."""

import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from depthjax.data import load
from depthjax.data.dataset import Split

TARGET = 500  # examples of each target
FACES = {"image_size": 32, "grey": True, "label": "gender"}
SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "MNIST": ("mnist", {"image_size": 16}),
    "USPS": ("$DEPTHJAX_DATA/usps/usps.npz", {}),
    "LFW": (
        "$DEPTHJAX_DATA/lfw/labels.csv",
        FACES | {"crop": [11, 14, 53, 56], "max_per_group": 1},
    ),
    "UTKFace": ("$DEPTHJAX_DATA/utkface/labels.csv", FACES),
    "FairFace": ("$DEPTHJAX_DATA/fairface/labels.csv", FACES),
    "CIFAR-10": ("cifar10", {}),
}
FAMILIES = {"digits": ["MNIST", "USPS"], "faces": ["LFW", "UTKFace", "FairFace"]}
# Each class's weight in a target, from its place between the first class (0) and the last (1).
SHARES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "falling shares": lambda place: 20.0**-place,
    "rising shares": lambda place: 20.0**place,
    "one main class": lambda place: np.where(np.arange(len(place)) == len(place) // 2, 4.0, 1 / 9),
}


class Shift(NamedTuple):
    family: str
    source: str
    target: str


def _jpeg(image: np.ndarray, quality: float) -> np.ndarray:
    Image.fromarray(image).save(buffer := io.BytesIO(), "JPEG", quality=int(quality))
    return np.asarray(Image.open(buffer))


# Each takes a batch of bytes, and one of its three strengths.
CORRUPTIONS: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], tuple[float, ...]]] = {
    "noise": (lambda x, s: x + np.random.RandomState(0).normal(0, s, x.shape), (5, 15, 40)),
    "blur": (lambda x, s: ndimage.gaussian_filter(x.astype(float), (0, s, s, 0)), (0.5, 1, 2)),
    "brightness": (lambda x, s: x + float(s), (20, 50, 100)),
    "JPEG": (lambda x, s: np.stack([_jpeg(image, s) for image in x]), (60, 25, 8)),
}


def shifts() -> Iterator[Shift]:
    yield from (Shift("none", name, name) for name in SETS)
    for family, names in FAMILIES.items():
        yield from (Shift(family, a, b) for a in names for b in names if a != b)
    for name, (_, strengths) in CORRUPTIONS.items():
        yield from (Shift("corruptions", "CIFAR-10", f"{name} {level}") for level in strengths)
    for name in SETS:
        kinds = list(SHARES)[:2] if name in FAMILIES["faces"] else SHARES
        yield from (Shift("class shares", name, f"{name}, {kind}") for kind in kinds)


def write(home: Path, sizes: list[int]) -> None:
    """Write each target as NAME-target.npz, and each source's training set as NAME-SIZE.npz."""
    home.mkdir(parents=True, exist_ok=True)
    for name in SETS:
        if not (home / f"{name}-target.npz").exists():
            train, held_out = _divided(name)
            test = held_out.take(np.arange(TARGET))
            for kind, weights in SHARES.items():
                drawn = _with_shares(held_out, weights)
                path = home / f"{name}, {kind}-target.npz"
                np.savez(path, images=drawn.images, labels=drawn.labels)
            for size in sizes:
                pool = {"x_train": train.images[:size], "y_train": train.labels[:size]}
                np.savez(
                    home / f"{name}-{size}.npz", **pool, x_test=test.images, y_test=test.labels
                )
            np.savez(home / f"{name}-target.npz", images=test.images, labels=test.labels)
    clean = np.load(home / "CIFAR-10-target.npz")
    for name, (corrupt, strengths) in CORRUPTIONS.items():
        for level in strengths:
            images = np.rint(corrupt(clean["images"], level)).clip(0, 255).astype(np.uint8)
            np.savez(home / f"{name} {level}-target.npz", images=images, labels=clean["labels"])


def _with_shares(examples: Split, weights: Callable[[np.ndarray], np.ndarray]) -> Split:
    """Return as many examples as have these class shares, up to TARGET. None is repeated."""
    available = np.bincount(examples.labels)
    shares = weights(np.linspace(0, 1, len(available)))
    shares /= shares.sum()
    counts = np.rint(shares * min(TARGET, (available / shares).min())).astype(int)
    rows = [np.flatnonzero(examples.labels == label)[:count] for label, count in enumerate(counts)]
    return examples.take(np.sort(np.concatenate(rows)))


def _divided(name: str) -> tuple[Split, Split]:
    """Return training and held-out examples. Faces are balanced, with one image of each person."""
    source, options = SETS[name]
    dataset, random = load(os.path.expandvars(source), **options), np.random.RandomState(0)
    train = dataset.train.take(random.permutation(len(dataset.train)))
    if dataset.test:
        return train, dataset.test.take(random.permutation(len(dataset.test)))
    rows = [np.flatnonzero(train.labels == label) for label in (0, 1)]
    in_turn = np.stack([some[: min(map(len, rows))] for some in rows], 1).ravel()
    return train.take(in_turn[TARGET:]), train.take(in_turn[:TARGET])
