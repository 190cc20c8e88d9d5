"""The examples that a job uses, as rows of loaded splits."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from depthjax.data import preprocess
from depthjax.data.dataset import Split
from depthjax.data.encoding import OneHotRows
from depthjax.data.inputs import InputSpec
from depthjax.data.preprocessor import Preprocessor
from depthjax.store import run_ids
from depthjax.training.evaluation import Examples


class DeviceData:
    """A split, and its examples as they are stored for training: equalised, if that is asked."""

    def __init__(self, split: Split, equalized: bool) -> None:
        self.split = split
        self.stored = preprocess.equalize(split.images) if equalized else split.images
        self._last_fit: tuple[object, Any] = None, None

    @cached_property
    def on_device(self) -> jax.Array:
        return jax.device_put(self.stored)

    def fitted(
        self, rows: np.ndarray, steps: Collection[str], scale: float
    ) -> tuple[preprocess.Scaling, dict[str, float]]:
        """Return the scaling for these rows and the inputs' norms, reusing the last result."""
        in_order, (key, found) = np.sort(rows), self._last_fit
        if key != (wanted := (in_order.tobytes(), steps, scale)):
            scaling = preprocess.fit(self.stored, in_order, steps, scale)
            found = scaling, preprocess.input_norms(self.stored, in_order, scaling)
            self._last_fit = wanted, found
        return found

    def whole(self) -> "Subset":
        """Return the subset that holds every row."""
        return Subset(self, np.arange(len(self.split)))


@dataclass(frozen=True, eq=False)
class Subset:
    """Some rows of a split, without a copy of their images."""

    device_data: DeviceData
    rows: np.ndarray
    noisy_labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: slice | np.ndarray) -> "Subset":
        noisy = None if self.noisy_labels is None else self.noisy_labels[places]
        return Subset(self.device_data, self.rows[places], noisy)

    @property
    def labels(self) -> np.ndarray:
        if self.noisy_labels is not None:
            return self.noisy_labels
        return self.device_data.split.labels[self.rows]

    @property
    def groups(self) -> np.ndarray | None:
        groups = self.device_data.split.groups
        return None if groups is None else groups[self.rows]

    @property
    def is_grouped(self) -> bool:
        """Whether some examples share a group, and so are not independent."""
        return self.groups is not None and len(np.unique(self.groups)) < len(self)

    @property
    def examples(self) -> Examples:
        return Examples(self.device_data.on_device, self.rows, self.labels)

    @cached_property
    def key(self) -> str:
        """A hash of the split's content and of these rows."""
        rows = self.rows.astype("<i8").tobytes()
        return hashlib.sha256(self.device_data.split.digest.encode() + rows).hexdigest()[:16]

    def examples_on_host(self, *, as_codes: bool = False) -> np.ndarray:
        """Return a copy of the examples. `as_codes` gives each category as one number."""
        stored = self.device_data.stored
        return (stored.values if as_codes and isinstance(stored, OneHotRows) else stored)[self.rows]

    def copied(self) -> Split:
        """Return these rows as a split of their own."""
        return replace(self.device_data.split.take(self.rows), labels=self.labels)


@dataclass(frozen=True, eq=False)
class Splits:
    """One fold's training pool, validation set and test sets. Its own test set is the first."""

    classes: tuple[str, ...]
    preprocessor: Preprocessor
    pool: Subset
    validation: Subset | None
    tests: dict[str, Subset]
    source: dict[str, Any]  # the options that it was loaded with
    notices: tuple[str, ...] = ()  # for the report
    inferred: tuple[str, ...] = ()  # what was decided from all the images together

    @property
    def spec(self) -> InputSpec:
        return self.preprocessor.spec

    @property
    def test(self) -> Subset:
        return next(iter(self.tests.values()))

    @property
    def digest(self) -> str:
        """A hash of all that training sees."""
        validation = None if self.validation is None else self.validation.key
        return run_ids.digest([self.classes, self.pool.key, validation])
