"""Check the arrays of labels and predictions that users give, and turn scores into classes."""

from typing import Any

import numpy as np
import pandas as pd

from depthjax.analysis.correctness import is_wrong
from depthjax.errors import InputError, in_words


def predicted_classes(predictions: Any, labels: np.ndarray, name: str) -> np.ndarray:
    """Return a method's predicted classes as an array of seeds by examples.

    Floats whose last two axes are examples and classes are scores. Where they tie or are not
    finite, the class is −1, which is never right. A seed without any finite score has diverged,
    and its row is NaN.

    Raises:
        InputError: If the predictions do not fit the labels. The message begins with `name`.
    """
    given, size = as_array(predictions, name), len(labels)
    if given.dtype.kind == "f" and given.ndim in (2, 3) and given.shape[-2] == size:
        return _largest(given.reshape(-1, *given.shape[-2:]), labels, name)
    if given.ndim > 2 or given.shape[-1:] != (size,) or not given.size:
        raise InputError(
            f"{name} has the shape {given.shape}, but there are {size:,} labels. Give classes of "
            f"shape (seeds, {size}), or floats of shape (seeds, {size}, classes). One model may "
            "leave out the first axis."
        )
    if given.dtype.kind == "f" and (np.nan_to_num(given) % 1).any():
        raise InputError(
            f"{name} holds fractions, but no axis of classes. For the probabilities p of class 1, "
            "give np.stack([1 - p, p], axis=-1)."
        )
    if (given.dtype.kind in "biuf") != (labels.dtype.kind in "biuf"):
        raise InputError(
            f"{name} holds classes such as {given.ravel().tolist()[0]!r}, but the labels are such "
            f"as {labels.tolist()[0]!r}. Give both as names, or both as numbers."
        )
    return np.atleast_2d(given)


def as_array(values: Any, name: str) -> np.ndarray:
    """Convert a list, a column or any framework's array to a NumPy array of numbers or objects."""
    try:
        found = np.asarray(values)
        if found.dtype.kind == "V":  # bfloat16
            return found.astype(np.float32)
        if found.dtype.kind == "O":
            found = np.where(pd.isna(found), np.nan, found)
            return found if any(isinstance(x, str) for x in found.flat) else found.astype(float)
        return found.astype(str).astype(object) if found.dtype.kind in "SU" else found
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not a rectangular array ({in_words(error)}).") from None


def per_example(values: Any, name: str, size: int | None = None) -> np.ndarray:
    """Return labels or groups as a vector, and refuse any that are missing."""
    found = as_array(values, name)
    found = found[:, 0] if found.shape[1:] == (1,) else found
    if found.ndim != 1 or not found.size or size not in (None, len(found)):
        wanted = "each example" if size is None else f"each of the {size:,} examples"
        raise InputError(f"{name} has the shape {found.shape}, but needs one value for {wanted}.")
    if (is_missing := pd.isna(found)).any():
        raise InputError(f"{name} has no value for the example {is_missing.argmax()}.")
    return found


def _largest(scores: np.ndarray, labels: np.ndarray, name: str) -> np.ndarray:
    classes = scores.shape[2]
    if classes < 2 or not scores.size or not np.isin(labels, np.arange(classes)).all():
        raise InputError(
            f"{name} has the shape {scores.shape[1:]} for each seed. As scores, it needs a column "
            "for each of two or more classes, and the labels must number those columns from 0."
        )
    found = scores.argmax(2).astype(float)
    for row, logits in zip(found, scores, strict=True):
        row[is_wrong(logits, row)] = -1 if np.isfinite(logits).any() else np.nan
    return found
