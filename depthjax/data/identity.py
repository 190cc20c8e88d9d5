"""Identify examples, so that each keeps its side of a split when others are added."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from depthjax.data.copies import fingerprints
from depthjax.data.dataset import Column, Split
from depthjax.data.encoding import category_codes


def identities(split: Split, columns: Sequence[Column] | None, extracted: bool) -> np.ndarray:
    """Return each example's group, or else a hash of it. `extracted` means frozen features.

    Those differ in their last bits between machines, so their files' names stand for them. Copies
    of an image stay together. Equal vectors do not, since they are often different cases.
    """
    if split.groups is not None:
        return split.groups
    if extracted and split.names is not None:
        return split.names
    if extracted or split.images.shape[1:3] != (1, 1):
        return fingerprints(split.images)
    seen: Counter[int] = Counter()
    numbered = []
    for content in fingerprints(_by_name(split.images, columns or ())).tolist():
        seen[content] += 1
        numbered.append(f"{content} {seen[content]}")
    return np.array(numbered)


def _by_name(images: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Replace each category's code, which a new category would shift, by a hash of its name."""
    values = images.copy() if columns else images
    for index, column in enumerate(columns):
        if column.categories is not None:
            hashes = [zlib.crc32(name.casefold().encode()) >> 8 for name in column.categories]
            codes = category_codes(images[..., index])
            values[..., index] = np.array([*hashes, np.nan])[codes]
    return values
