"""A cell: one combination of a sweep's values, with its checked settings."""

import json
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depthjax import limits
from depthjax.config import keys, models, rules
from depthjax.config.recipes import RECIPES
from depthjax.config.schema import Settings
from depthjax.errors import InputError

Label = str | int | float | bool | None


@dataclass(frozen=True, eq=False)
class Cell:
    """`labels` holds the value of each varied key, and `given` every key that was written.

    The name of its case stands for the keys in `implied`.
    """

    labels: dict[str, Label]
    given: keys.Flat
    settings: Settings
    implied: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return str(replace(self, labels=self.labels | dict.fromkeys(self.implied)))

    def changed(self, changes: keys.Flat, labelled: tuple[str, ...] = ()) -> "Cell":
        """This cell with other values, and with labels for the keys in `labelled` too."""
        given = keys.over(self.given, changes)
        changed = make_cell(given, [*self.labels, *labelled], self.labels.get("case"))
        return replace(changed, implied=self.implied)

    def __str__(self) -> str:
        return ", ".join(f"{k} = {v}" for k, v in self.labels.items() if v is not None)


def make_cell(given: keys.Flat, varied: list[str], name: Label = None) -> Cell:
    """Lay `given` over its preset's recipe, and check the result."""
    for required in ("data.source", "model.name"):
        if required not in given:
            raise InputError(f"{required} is required.")
    if given.get("train.steps") is not None and given.get("train.epochs") is not None:
        raise InputError("Give train.steps or train.epochs, not both.")
    for key, value in given.items():
        limits.check_value(key, value)
    flat = dict(given)
    if isinstance(model := flat["model.name"], str) and ":" not in model:
        flat["model.name"] = model = model.strip().lower()
        flat = RECIPES.get(model, {}) | flat
    settings = keys.validate(Settings, keys.nest(flat))
    settings = settings.model_copy(update={"model": models.with_defaults(settings.model)})
    rules.check(settings)
    labels = {
        key: name if key == "case" else as_label(keys.lookup(settings, key)) for key in varied
    }
    if settings.loss.penalty == "none":  # the weight then changes nothing
        loss = settings.loss.model_copy(update={"weight": 1.0})
        settings = settings.model_copy(update={"loss": loss})
        labels = {key: None if key == "loss.weight" else value for key, value in labels.items()}
    return Cell(labels, given, settings)


def as_label(value: Any) -> Label:
    """A value as it stands in a column of results."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError:
        return getattr(value, "__name__", "arrays" if type(value) in (tuple, dict) else "object")


def plain(value: Any) -> Any:
    """Settings as JSON. Arrays and callables from Python become their names."""
    if isinstance(value, dict):
        return {
            k: source_name(v) if k in ("source", "data.source") else plain(v)
            for k, v in value.items()
        }
    if isinstance(value, list | range):
        return [plain(item) for item in value]
    return as_label(value.item() if isinstance(value, np.generic) else value)


def source_name(source: Any) -> str:
    """How a source is named in results: as it was written."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "arrays"
