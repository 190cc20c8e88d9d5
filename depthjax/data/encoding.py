"""Turn a table's columns into a network's inputs. What is fitted sees the training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from pydantic import BaseModel

from depthjax.data.assemble import some
from depthjax.data.dataset import Column
from depthjax.data.spelling import positions

MOST_CATEGORIES = 100  # of a column; rarer ones count as unseen
_PERIODS = 365.2425, 7, 1  # a year, a week and a day


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OneHotRows:
    """Examples whose categories stay as codes until `[rows]` gives those rows' features.

    Feature i is the column `sources[i]` of `values` if `codes[i]` is negative, and otherwise
    whether that column equals `codes[i]`. Indexing works in NumPy and under `jit`.
    """

    values: Any
    sources: Any
    codes: Any
    dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Any:
        values = self.values[rows].take(self.sources, axis=-1)
        codes = self.codes.reshape((1,) * (values.ndim - 1) + (-1,))
        return values.__array_namespace__().where(codes < 0, values, values == codes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        features = np.empty(self.shape, dtype or self.dtype)
        for start in range(0, len(self), 256):  # indexing makes temporary copies
            features[start : start + 256] = self[start : start + 256]
        return features

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.values.shape[:-1], len(self.sources)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


class Numbers(BaseModel, frozen=True, extra="forbid"):
    """Standardised, with `fill` for gaps. If training had gaps, a second feature marks them.

    A date also gets the sine and cosine of its place in each of `periods`, which are in days.
    """

    name: str
    fill: float
    mean: float
    scale: float
    marks_gaps: bool
    periods: tuple[float, ...] = ()

    def encode(self, column: Column, values: np.ndarray) -> np.ndarray:
        gaps, most = np.isnan(values), np.finfo(np.float32).max
        filled = np.where(gaps, self.fill, values.astype(float))
        angles = 2 * np.pi * filled[:, None] / np.array(self.periods)
        scaled, marks = (filled - self.mean) / self.scale, [gaps] if self.marks_gaps else []
        return np.column_stack([scaled.clip(-most, most), *marks, np.sin(angles), np.cos(angles)])

    def unseen(self, column: Column, values: np.ndarray) -> str | None:
        if (self.marks_gaps and len(values) < 20) or not np.isnan(values).all():
            return None
        return f"the column {self.name!r} is empty, so every row gets training's median."


class Categories(BaseModel, frozen=True, extra="forbid"):
    """A feature for each category, where "" stands for a gap. An unseen one has none of them."""

    name: str
    categories: tuple[str, ...]

    def encode(self, column: Column, values: np.ndarray) -> np.ndarray:
        places = positions([*(column.categories or ()), ""], self.categories)
        return np.array(places)[category_codes(values), None]

    def unseen(self, column: Column, values: np.ndarray) -> str | None:
        is_new = self.encode(column, values)[:, 0] < 0
        has_rare = len(self.categories) >= MOST_CATEGORIES  # then unseen ones are usual
        if not (is_new.all() if has_rare else is_new.any()):
            return None
        names = np.array([*(column.categories or ()), "a gap"])[category_codes(values[is_new])]
        return (
            f"in {is_new.sum():,} of {len(values):,} rows, the column {self.name!r} has a category "
            f"that training lacked ({some([*np.unique(names)])}), which tells the model nothing. "
            f"Training had {some([*filter(None, self.categories)])}."
        )


class Encoding(BaseModel, frozen=True, extra="forbid"):
    """How each column of a training table becomes features."""

    parts: tuple[Numbers | Categories, ...]

    def apply(self, columns: Sequence[Column], examples: np.ndarray) -> Any:
        """Return a table's features, of shape (N, 1, 1, F), as an array or as `OneHotRows`."""
        blocks, sources, codes = list[np.ndarray](), list[int](), list[int]()
        for part, column, values in zip(self.parts, columns, examples[:, 0, 0].T, strict=True):
            start = sources[-1] + 1 if sources else 0
            blocks.append(part.encode(column, values).astype(np.float32))
            if isinstance(part, Categories):
                sources += [start] * len(part.categories)
                codes += range(len(part.categories))
            else:
                sources += range(start, start + blocks[-1].shape[1])
                codes += [-1] * blocks[-1].shape[1]
        values = np.concatenate(blocks, axis=1)[:, None, None]
        if max(codes) < 0:
            return values
        return OneHotRows(values, np.array(sources, np.int32), np.array(codes, np.float32))

    def seems_unencoded(self, examples: np.ndarray) -> bool:
        """Return whether rows fit the training table's own values far better than its features."""
        numbers = [part for part in self.parts if isinstance(part, Numbers)]
        if len(numbers) != examples.shape[-1] or len(numbers) != len(self.parts):
            return False
        mean, scale = np.array([(part.mean, part.scale) for part in numbers]).T
        values = examples[:, 0, 0].astype(float)
        # Each is the log of a density with heavy tails, so that one wild value does not decide.
        as_raw = -np.log1p(((values - mean) / scale) ** 2) - np.log(scale)
        return bool((as_raw + np.log1p(values**2)).sum(1).mean() > 3)

    def unseen(self, columns: Sequence[Column], examples: np.ndarray, origin: str) -> list[str]:
        """Return a notice for each column that is empty, or has categories that training lacked."""
        each = zip(self.parts, columns, examples[:, 0, 0].T, strict=True)
        found = (part.unseen(column, values) for part, column, values in each)
        return [f"{origin}: {notice}" for notice in found if notice]


def fit_encoding(columns: Sequence[Column], examples: np.ndarray) -> Encoding:
    """Return the encoding for a table's training rows."""
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import StandardScaler

    parts: dict[int, Numbers | Categories] = {}
    values = examples[:, 0, 0]
    if numeric := [index for index, column in enumerate(columns) if column.categories is None]:
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        scaler = StandardScaler().fit(imputer.fit_transform(values[:, numeric].astype(float)))
        fitted = zip(numeric, imputer.statistics_, scaler.mean_, scaler.scale_, strict=True)
        for index, fill, mean, scale in fitted:
            column, own = columns[index], values[:, index]
            periods = (_PERIODS if (own % 1 > 0).any() else _PERIODS[:2]) if column.is_date else ()
            parts[index] = Numbers(
                name=column.name,
                fill=fill,
                mean=mean,
                scale=scale,
                marks_gaps=bool(np.isnan(own).any()),
                periods=periods,
            )
    for index, column in enumerate(columns):
        if column.categories is not None:
            seen, counts = np.unique_counts(category_codes(values[:, index]))
            kept = np.sort(seen[np.argsort(counts, kind="stable")[-MOST_CATEGORIES:]])
            names = (*column.categories, "")
            parts[index] = Categories(name=column.name, categories=tuple(names[c] for c in kept))
    return Encoding(parts=tuple(parts[index] for index in sorted(parts)))


def category_codes(values: np.ndarray) -> np.ndarray:
    """Return a column's indices into its categories, with −1 for a gap."""
    return np.nan_to_num(values, nan=-1).astype(int)
