"""Equalise, centre and standardise examples. What is fitted sees the training subset alone."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from depthjax.data.dataset import blocks
from depthjax.errors import InputError


class Scaling(NamedTuple):
    """inputs = (pixels − offset)·factor, with uint8 pixels first divided by 255."""

    offset: np.ndarray
    factor: np.ndarray


def equalize(images: np.ndarray) -> np.ndarray:
    """Flatten the histogram of each image, over all its channels, so that it spans 0 to 255."""
    if images.dtype != np.uint8:
        if images.min() < 0 or images.max() > 1:
            raise InputError(
                "data.preprocess: equalize needs pixels, as uint8 or in [0, 1]. Leave it out of "
                "the list for other values."
            )
        images = np.rint(images * 255).astype(np.uint8)
    out = np.empty_like(images)
    for index, image in enumerate(images):
        below = np.bincount(image.ravel(), minlength=256).cumsum()
        darkest = below[image.min()]
        flat = darkest == image.size
        out[index] = (
            image if flat else np.rint((below - darkest) * 255 / (image.size - darkest))[image]
        )
    return out


def fit(images: np.ndarray, subset: np.ndarray, steps: Collection[str], scale: float) -> Scaling:
    """Return the scaling that subtracts the mean image, and divides by each channel's deviation."""
    offset, factor = np.zeros(images.shape[1:]), np.full(images.shape[1:], scale)
    if "center" in steps or "standardize" in steps:
        offset += sum(block.sum(0) for block in _blocks(images, subset)) / len(subset)
    if "standardize" in steps:
        squares = sum(((block - offset) ** 2).sum(0) for block in _blocks(images, subset))
        deviation = np.sqrt(np.mean(squares, axis=(0, 1)) / len(subset))
        factor /= np.where(deviation > 1e-12, deviation, 1)
    return Scaling(offset.astype(np.float32), factor.astype(np.float32))


def input_norms(images: np.ndarray, subset: np.ndarray, scaling: Scaling) -> dict[str, float]:
    """Return the norms of the examples-by-features matrix of inputs, which the bounds need."""
    squares, peak = np.zeros(images.shape[1:]), 0.0
    for block in _blocks(images, subset):
        block -= scaling.offset
        block *= scaling.factor
        squares += np.einsum("n...,n...->...", block, block)
        peak = max(peak, block.max(), -block.min())
    return {
        "peak": float(peak),
        "frobenius": float(np.sqrt(squares.sum())),
        "column": float(np.sqrt(squares.max())),
    }


def _blocks(images: np.ndarray, subset: np.ndarray) -> Iterator[np.ndarray]:
    for block in blocks(images, subset):
        yield block / 255 if block.dtype == np.uint8 else block.astype(np.float64)
