"""Compute a run's id, which is a hash of what determines its result and of nothing else."""

import json
from typing import Any

from depthjax.config import models
from depthjax.config.schema import Settings
from depthjax.store import files

REVISION = 1  # raise it when results change by more than rounding, so that none is reused

# The data's digest stands for how it was read, and the subset's size for `size` and `beta`.
_DATA_KEYS = {
    *("validation", "holdout", "folds", "balance", "imbalance"),
    *("preprocess", "augment", "label_noise"),
}
_NOT_TRAIN_KEYS = {"optimizer", "epochs", "eval_every"}  # epochs have become steps


def digest(value: Any) -> str:
    """Hash a JSON value. Python objects count as null, since `code_digests` covers them."""
    text = json.dumps(value, sort_keys=True, default=lambda _: None)
    return files.checksum_of(text)


def essentials(settings: Settings) -> dict[str, Any]:
    """Return the settings that differ from their defaults, so that a new key changes no id."""
    usual = models.defaults(settings.model) | {"scale": 1.0}
    train = settings.train.model_dump(exclude_defaults=True, exclude=_NOT_TRAIN_KEYS)
    if "rate_factor" in train:  # ids must never change, and were first hashed with this name
        train["gamma"] = train.pop("rate_factor")
    if settings.train.optimizer != "adam":
        train["optimizer"] = settings.train.optimizer
    return {
        "data": settings.data.model_dump(exclude_defaults=True, include=_DATA_KEYS),
        "model": {k: v for k, v in settings.model if v is not None and v != usual.get(k)},
        "loss": {
            k: v for k, v in settings.loss if v != type(settings.loss).model_fields[k].default
        },
        "train": train,
    }


def run_id(
    settings: Settings, digests: dict[str, str], size: int, seed: int, fold: int | None
) -> str:
    """Return a run's id. `digests` are those of its data and of the user's code."""
    return digest([REVISION, essentials(settings), digests, size, seed, fold])
