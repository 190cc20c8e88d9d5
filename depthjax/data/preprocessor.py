"""Read any source as a run's training set was read. A run stores its `Preprocessor`."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from depthjax import host
from depthjax.architecture.base import by
from depthjax.data.assemble import some
from depthjax.data.dataset import ColumnSchema, Dataset, Split, columns_of, with_splits
from depthjax.data.encoding import Encoding, OneHotRows, fit_encoding
from depthjax.data.geometry import FULL_WINDOW, Window, check_memory, to_8_bits
from depthjax.data.inputs import InputSpec, as_images, conform, spec_of
from depthjax.data.spelling import header_key
from depthjax.errors import InputError


class Preprocessor(BaseModel, frozen=True):
    """What the training rows decided about a model's inputs.

    Load another source with `load_options`, and pass it to `apply`.

    Attributes:
        spec: The kind, shape and range of the examples that the model takes.
        table: How the training table was read, if the source was one.
        encoding: How that table's columns become features.
        inputs: The `inputs` option, if the user gave one.
        window: The 16-bit counts that span black to white.
        extractor: The name of the frozen features, with the digest of their weights.
    """

    spec: InputSpec
    table: ColumnSchema = ColumnSchema()
    encoding: Encoding | None = None
    inputs: str | None = None
    window: Window = FULL_WINDOW
    extractor: str | None = None

    @staticmethod
    def fit(dataset: Dataset, rows: np.ndarray, options: dict[str, Any]) -> "Preprocessor":
        """Fit on these rows of the training split. `options` are those that it was loaded with."""
        table, encoding = dataset.schema, None
        examples: Any = dataset.train.images[rows if len(rows) < len(dataset.train) else ...]
        if dataset.columns:
            encoding = fit_encoding(dataset.columns, examples)
            examples = encoding.apply(dataset.columns, examples)
            pairs = zip(dataset.columns, encoding.parts, strict=True)
            kept = (c._replace(categories=getattr(part, "categories", None)) for c, part in pairs)
            table = replace(table, columns=tuple(kept))
        return Preprocessor(
            spec=spec_of(examples, dataset.kind),
            table=table,
            encoding=encoding,
            inputs=options.get("inputs"),
            window=dataset.window,
            extractor=options["through"].name if options.get("through") else None,
        )

    @property
    def load_options(self) -> dict[str, Any]:
        """The options of `load` that read a source like the training set, but for features."""
        options: dict[str, Any] = {"like": self.table, "inputs": self.inputs, "window": self.window}
        if self.spec.is_image:
            options |= {"image_size": self.spec.geometry.size, "grey": self.spec.geometry.grey}
        return options

    def encode(self, dataset: Dataset) -> Dataset:
        """Return the data set with a table's columns as features. Other kinds stay as they are."""
        if not (encoding := self.encoding):
            return dataset
        splits = {
            name: replace(split, images=encoding.apply(dataset.schema.columns, split.images))
            for name, split in dataset.splits.items()
        }
        return with_splits(replace(dataset, kind="vectors"), splits)

    def apply(self, dataset: Dataset, origin: str) -> Dataset:
        """Return another source's examples as the model takes them, with notes on what changed."""
        if self.encoding:
            if not dataset.columns:
                names = some([column.name for column in self.table.columns], 10)
                raise InputError(f"{origin} is not a table like the training table ({names}).")
            rows = np.concatenate([split.images for split in dataset.splits.values()])
            unseen = tuple(self.encoding.unseen(dataset.columns, rows, origin))
            return replace(self.encode(dataset), notes=dataset.notes + unseen, notices=unseen)
        if any(column.kind != "number" for column in dataset.columns or ()):
            raise InputError(f"{origin} has categories or dates, but training was not on a table.")
        notes, found = list(dataset.notes), dataset.found_shape
        if self.spec.is_image and found and found != self.spec.shape:
            notes.append(f"{origin}: converted from {by(found)} to {by(self.spec.shape)}.")

        def conformed(split: Split) -> Split:
            examples, more = conform(split.images, self.spec, origin)
            notes.extend(more)
            return split if examples is split.images else replace(split, images=examples)

        splits = {name: conformed(split) for name, split in dataset.splits.items()}
        return with_splits(replace(dataset, notes=tuple(dict.fromkeys(notes))), splits)

    def apply_to_array(self, array: np.ndarray, origin: str) -> tuple[np.ndarray, list[str]]:
        """Return a batch as the model takes it, and notes. Rows from `load` are encoded first."""
        if not (encoding := self.encoding):
            return conform(array, self.spec, origin)
        if columns := columns_of(array):
            wanted = [(header_key(column.name), column.kind) for column in self.table.columns]
            found = [(header_key(column.name), column.kind) for column in columns]
            if found == wanted and array.shape[-1] == len(found):
                rows = array.reshape(-1, 1, 1, len(found))
                return encoding.apply(columns, rows)[:], encoding.unseen(columns, rows, origin)
        elif array.shape[1:] == self.spec.shape and not encoding.seems_unencoded(array):
            return as_images(array.astype(np.float32, copy=False), origin), []
        raise InputError(
            "A table's rows have to be encoded first, as the training table's were. Pass a "
            "DataFrame, or `read(table).train.images`."
        )

    def windowed(self, array: np.ndarray) -> np.ndarray:
        """Return 16-bit counts as the bytes that they would have become in training."""
        is_dim = array.dtype == np.uint16 and self.window != FULL_WINDOW
        return to_8_bits(array, self.window) if is_dim else array

    def has_shape_of_features(self, array: np.ndarray) -> bool:
        """Return whether an array holds frozen features, and not images to take them from."""
        width = self.spec.shape[2]
        if array.ndim == 2:  # a grey image may be just as wide as the features
            is_whole = array.dtype.kind != "f" or not (array % 1).any()
            may_be_pixels = array.min() >= 0 and (is_whole or array.max() <= 1)
            return array.shape[1] == width and not may_be_pixels
        return array.ndim == 1 or array.shape[-3:] == self.spec.shape


def densely(dataset: Dataset) -> Dataset:
    """Return the data set with its examples as plain arrays, with a feature for each category."""
    if not isinstance(examples := dataset.train.images, OneHotRows):
        return dataset
    count = sum(map(len, dataset.splits.values()))
    check_memory((count, *examples.shape[1:]), 4, host.memory() // 2)
    splits = {name: replace(s, images=np.asarray(s.images)) for name, s in dataset.splits.items()}
    return with_splits(dataset, splits)
