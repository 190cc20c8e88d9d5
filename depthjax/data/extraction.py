"""Stream images through a feature extractor, and keep only the features."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from depthjax import host
from depthjax.data.caching import cached, with_progress
from depthjax.data.geometry import Geometry, reshape
from depthjax.data.inputs import InputSpec, as_images, conform
from depthjax.errors import InputError

_BATCH = 64  # each is cached by itself, so an interrupted extraction goes on where it stopped


class Extractor(NamedTuple):
    """A function from uint8 images to a vector for each, and a name that changes when it does."""

    name: str
    function: Callable[[np.ndarray], Any]
    keeps_proportions: bool = False  # how its images are resized; see `Geometry`


def extract(
    contents: Sequence[object], pixels: Callable[[slice], np.ndarray], how: object, by: Extractor
) -> np.ndarray:
    """Return (N, 1, 1, features). `contents` and `how` identify the pixels in the cache."""
    announced = host.console.is_terminal or len(contents) <= 10 * _BATCH

    def features(rows: slice) -> np.ndarray:
        def make() -> np.ndarray:
            nonlocal announced
            if not announced:
                host.console.print(f"Extracting features: {len(contents):,} images")
                announced = True
            batch = pixels(rows)
            return np.asarray(by.function(batch), np.float32).reshape(len(batch), 1, 1, -1)

        return cached("features", (by.name, how, contents[rows]), make)

    batches = [slice(start, start + _BATCH) for start in range(0, len(contents), _BATCH)]
    return np.concatenate(
        [features(b) for b in with_progress(batches, "Extracting features", len(batches))]
    )


def of_batch(images: np.ndarray, geometry: Geometry, by: Extractor) -> np.ndarray:
    """Return the features of a user's array, which is one image or a batch of them."""
    is_one = images.ndim == 2 or (images.ndim == 3 and images.shape[-1] in (1, 3))
    return of_arrays(as_images(images[None] if is_one else images, "images"), geometry, by)


def of_arrays(images: np.ndarray, geometry: Geometry, by: Extractor) -> np.ndarray:
    """Return the features of an array of images, which are resized a few at a time."""
    if images.shape[1:3] == (1, 1) or images.shape[3] not in (1, 3):
        raise InputError(
            f"Features are taken from grey or colour images, not from examples of shape "
            f"{images.shape[1:]}."
        )
    if images.dtype != np.uint8:
        images = conform(images, InputSpec("images", images.shape[1:], 0, 1), "The source")[0]
    if images.dtype != np.uint8 and (images.min() < -0.5 or images.max() > 1.5):
        raise InputError(
            f"Features are taken from pixels, as bytes or from 0 to 1, but these run from "
            f"{images.min():.4g} to {images.max():.4g}."
        )

    def pixels(rows: slice) -> np.ndarray:
        batch = images[rows]
        if batch.dtype != np.uint8:
            batch = np.rint(batch.clip(0, 1) * 255).astype(np.uint8)
        return reshape(batch, geometry, host.memory())

    contents = [hashlib.sha256(image.tobytes()).hexdigest() for image in images]
    return extract(contents, pixels, (images.shape[1:], images.dtype.str, geometry), by)
