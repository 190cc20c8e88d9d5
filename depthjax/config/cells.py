"""A cell is one combination of a config's varied values, with its validated settings."""

import json
import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from depthjax import limits
from depthjax.config import keys, models, rules
from depthjax.config.recipes import RECIPES
from depthjax.config.schema import Settings
from depthjax.config.search import Range
from depthjax.errors import InputError

Label = str | int | float | bool | None


@dataclass(frozen=True, eq=False)
class Cell:
    """`labels` holds the value of each varied key, or None where the key has no effect.

    The name of the cell's case stands for the keys in `implied`, so `name` leaves them out.
    """

    labels: dict[str, Label]
    settings: Settings
    implied: frozenset[str] = frozenset()
    ranges: dict[str, Range] = field(default_factory=dict)  # that a candidate was drawn from

    @property
    def name(self) -> str:
        return str(replace(self, labels=self.labels | dict.fromkeys(self.implied)))

    def changed(self, **tables: dict[str, Any]) -> "Cell":
        """Return this cell with other settings, as `Settings.changed` takes them."""
        return replace(self, settings=self.settings.changed(**tables))

    def __str__(self) -> str:
        return ", ".join(f"{k} = {v}" for k, v in self.labels.items() if v is not None)


def validate_settings(given: keys.Flat) -> Settings:
    """Validate one cell's keys. Those that are not given come from its preset's recipe."""
    for required in ("data.source", "model.name"):
        if required not in given:
            raise InputError(f"{required} is required.")
    if given.get("train.steps") is not None and given.get("train.epochs") is not None:
        raise InputError("Give train.steps or train.epochs, not both.")
    for key, value in given.items():
        limits.check_value(key, value)
    if isinstance(model := given["model.name"], str) and ":" not in model:
        model = model.strip().lower()
        given = RECIPES.get(model, {}) | given | {"model.name": model}
    settings = keys.validate(Settings, keys.nest(given))
    settings = settings.changed(model=models.missing_defaults(settings.model))
    rules.check(settings)
    return settings.changed(loss={"weight": 1.0}) if settings.loss.penalty == "none" else settings


def as_label(value: Any) -> Label:
    """Return a value as it is written in a column of results."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        return getattr(value, "__name__", "arrays" if type(value) in (tuple, dict) else "object")


def plain(value: Any) -> Any:
    """Convert settings to JSON values. Arrays and callables are replaced by their names."""
    if isinstance(value, dict):
        return {
            k: source_name(v) if k in ("source", "data.source") else plain(v)
            for k, v in value.items()
        }
    if isinstance(value, list | range):
        return [plain(item) for item in value]
    return as_label(value.item() if isinstance(value, np.generic) else value)


def source_name(source: Any) -> str:
    """Return the name of a source in results: its path or name as written, or "arrays"."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays"
