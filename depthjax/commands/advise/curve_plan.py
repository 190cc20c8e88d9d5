"""Plan what `advise` trains, and write the config that it advises."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from depthjax import host
from depthjax.commands.advise.answer import MIN_SIZES
from depthjax.config import keys, models
from depthjax.config.loading import Config, read_config
from depthjax.config.schema import Data
from depthjax.data.dataset import Dataset
from depthjax.data.geometry import Geometry
from depthjax.data.sources import locate, size_of_files
from depthjax.errors import InputError
from depthjax.experiment.datasets import DatasetCache
from depthjax.experiment.job import subset
from depthjax.experiment.plan import dataset_cache_for

_WIDEST_IMAGE = 32
_MIN_TRAINING_SIZE = 20
_MIN_FOR_CONTENT_SPLIT = 40  # with fewer examples or groups, it might hold out none
_DEPTHS = {"mlp": [2, 3, 5], "lcn": [3, 4, 5], "resnet": [8, 14, 20], "vit": [1, 2, 4]}
_DEPTHS_ON_VECTORS = [1, 2, 3]
_IMAGE_SIDES = {"lcn": 64, "lenet": 28, "cifar10_quick": 32, "cifar10_full": 32, "vit": 32}
_SMALL_RECIPES: dict[str, keys.Flat] = {
    "mlp": {"model.units": 256, "data.preprocess": ["standardize"]},
    "lcn": {"model.width": 0.125},
    "resnet": {"model.width": 0.25, "train.batch_size": 32},
    "vit": {"model.units": 32, "model.patch": 8},
}
_SET_BY_ADVISE = {"data.size", "data.beta", "data.folds", "model.depth", "cases", "sweep", "tune"}


class Supply(NamedTuple):
    """How many examples there are, and how many of them can be trained on."""

    available: int
    trainable: int
    share: float  # of new examples, the share that would be trained on
    chance: float  # the error of guessing the commonest class
    min_size: int = _MIN_TRAINING_SIZE  # the smallest size worth training

    def more_for(self, size: float) -> float:
        """Return how many to collect, held-out parts included, so that `size` are trained on."""
        more = max(size - self.trainable, 0) / self.share
        return math.ceil(round(more, 6)) if math.isfinite(more) else more

    def to_collect(self, size: int | None, span: Sequence[float] | None) -> dict[str, Any]:
        return {
            "available": self.available,
            "trainable": self.trainable,
            "more_needed": size and self.more_for(size),
            "more_interval": span and [self.more_for(edge) for edge in span],
        }

    def why_too_few(self, max_size: int) -> str:
        needed = self.min_size * 2 ** (MIN_SIZES - 1)
        aim = f"to fit a curve through {MIN_SIZES} doubling sizes"
        if self.trainable >= needed:
            return f"--max-size is {max_size:,}, too few {aim}. That takes {needed:,}."
        more = self.more_for(needed) - (0 if self.trainable else self.available)
        return f"{self.available:,} examples are too few {aim}. That takes about {more:,} more."


@dataclass(frozen=True, eq=False)
class LearningCurvePlan:
    """The runs that `advise` trains: one recipe, at several depths and sizes.

    `recipe` is a config without a depth or a size, and the user's `fixed` keys override it.
    For a model that has no depth to vary, `depths` is [None].
    """

    recipe: keys.Flat
    fixed: keys.Flat
    depth_key: str
    depths: Sequence[int | None]
    cache: DatasetCache
    data: Data

    def supply(self) -> Supply:
        data, dataset = self.data, self.cache.dataset(self.data)
        available, min_size = len(dataset.train), max(_MIN_TRAINING_SIZE, 2 * len(dataset.classes))
        share = (1 if dataset.test else 1 - data.holdout) * (1 - data.validation)
        if available < min_size:
            return Supply(available, 0, share, 1.0, min_size)
        splits = self.cache.splits(data, None)
        if splits.validation is None:
            raise InputError("--set data.validation: advise needs a validation part.")
        trainable = len(subset(splits, data, seed=0))
        chance = 1 - np.bincount(splits.validation.labels).max() / len(splits.validation)
        return Supply(available, trainable, share * trainable / len(splits.pool), chance, min_size)

    def config(self, sizes: Sequence[int]) -> Config:
        """Return the sweep over the depths and these sizes."""
        cases = [{"data.size": size, "train.steps": steps_for(size)} for size in sizes]
        sweep = {f"sweep.{self.depth_key}": list(self.depths)} if self.depths[0] else {}
        return read_config(self.recipe | sweep | {"cases": cases}, self.fixed)

    def advised(self, depth: int | None, size: int) -> str | None:
        """Return TOML that trains `depth` on all the data, with steps that suit `size` examples.

        Return None if the config holds arrays or callables.
        """
        chosen: keys.Flat = {"train.steps": steps_for(size)}
        chosen |= {self.depth_key: depth} if depth else {}
        height, width, channels = self.cache.dataset(self.data).train.images.shape[1:]
        if (height, width) != (1, 1) and channels in (1, 3):  # so new images cannot change the size
            chosen |= {"data.image_size": [height, width], "data.grey": channels == 1}
        config = read_config(self.recipe | chosen, self.fixed)
        flat = config.written | {"data_folder": config.data_folder}
        if self.data.weights:
            flat["data.weights"] = config.data_folder / Path(self.data.weights).expanduser()
        try:
            named = json.loads(json.dumps(flat, default=os.fspath))
        except TypeError:
            return None
        tables = keys.nest({key: value for key, value in named.items() if value is not None})
        header = f"# From `depthjax advise`. Its steps suit about {size:,} training examples.\n\n"
        return header + tomli_w.dumps(tables)


def steps_for(size: int) -> int:
    """Return the training steps. They follow one power law, since a kink would bend the curve."""
    return math.ceil(32 * math.sqrt(size))


def plan_curves(given: keys.Flat, depths: Sequence[int], fixed: keys.Flat) -> LearningCurvePlan:
    """Load the source, and choose a recipe. `given` names the source, the model and the seeds."""
    if swept := [key for key in fixed if {key, key.partition(".")[0]} & _SET_BY_ADVISE]:
        raise InputError(f"--set {swept[0]}: advise sets that itself; see --max-size and --depths.")
    recipe = given | {"data.validation": 0.2, "data.hold_by": "content", "train.schedule": "cosine"}
    config = read_config(recipe, fixed)
    cache, model = dataset_cache_for(config), config.cells[0].settings.model
    name = str(model.name) if models.is_preset(model) else ""
    recipe |= _SMALL_RECIPES.get(name, {})

    def data() -> Data:
        return read_config(recipe, fixed).cells[0].settings.data

    if name and name != "custom" and not (data().features or data().image_size):
        recipe |= _resizing(name, data(), config, cache)
    dataset = cache.dataset(data())
    groups = dataset.train.groups
    if len(dataset.train if groups is None else np.unique(groups)) < _MIN_FOR_CONTENT_SPLIT:
        recipe["data.hold_by"] = "class"
    usual = _DEPTHS.get(name, [])
    if name == "mlp" and dataset.train.images.shape[1:3] == (1, 1):
        recipe, usual = recipe | _on_vectors(dataset, data()), _DEPTHS_ON_VECTORS
    chosen: list[Any] = sorted(set(map(int, depths))) or usual or [None]
    return LearningCurvePlan(
        recipe, fixed, "model.depth" if name else "model.args.depth", chosen, cache, data()
    )


def _resizing(name: str, data: Data, config: Config, cache: DatasetCache) -> keys.Flat:
    """Return the key that resizes the images. Files are not decoded, as they may not fit memory."""
    if name in _IMAGE_SIDES:
        return {"data.image_size": _IMAGE_SIDES[name]}
    sides = None
    if not (isinstance(data.source, str) and data.source in config.setup.datasets):
        options = data.model_dump(include={"label", "group", "drop", "read", "inputs"})
        sides = size_of_files(locate(data.source, config.data_folder), **options)
    if sides:
        box: Any = data.crop and tuple(data.crop)
        sides = Geometry(box if len(box or ()) == 4 else None, data.pad).size_of(*sides)
    found = sides or cache.dataset(data).train.images.shape[1:3]
    if max(found) <= _WIDEST_IMAGE:
        return {}
    size = [max(1, round(side * _WIDEST_IMAGE / max(found))) for side in found]
    host.console.print(
        f"To save time, images are shrunk to {size[0]}×{size[1]} pixels. On photographs, "
        "--features dinov2 or resnet18 mostly needs far fewer examples."
    )
    return {"data.image_size": size}


def _on_vectors(dataset: Dataset, data: Data) -> keys.Flat:
    """Return the recipe for vectors. Few inputs need large weights, and so a high learning rate."""
    rate = float(np.clip(0.5 / dataset.train.images.shape[-1], 0.001, 0.01))
    recipe: keys.Flat = {"train.learning_rate": round(rate, 4)}
    if dataset.columns or data.features:  # standardising would magnify what is rarely non-zero
        recipe["data.preprocess"] = [] if dataset.columns else ["center"]
    return recipe
