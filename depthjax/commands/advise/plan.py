"""What `advise` trains: a recipe that suits the model and the data, and the config it ends with."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from depthjax import host
from depthjax.config import keys, models
from depthjax.config.loading import Config, read_config
from depthjax.config.schema import Data
from depthjax.data.dataset import Dataset
from depthjax.data.geometry import Geometry
from depthjax.data.sources import locate, size_of_files
from depthjax.errors import InputError
from depthjax.experiment.datasets import DatasetCache
from depthjax.experiment.plan import dataset_cache_for

_WIDEST_IMAGE = 32
_LEAST_UNITS = 40  # examples or groups; a draw by content might hold out none of fewer
_DEPTHS = {"mlp": [2, 3, 5], "lcn": [3, 4, 5], "resnet": [8, 14, 20]}
_DEPTHS_ON_VECTORS = [1, 2, 3]
_SIDES = {"lcn": 64, "lenet": 28, "cifar10_quick": 32, "cifar10_full": 32}
_SMALL: dict[str, keys.Flat] = {
    "mlp": {"model.units": 256, "data.preprocess": ["standardize"]},
    "lcn": {"model.width": 0.125},
    "resnet": {"model.width": 0.25, "train.batch_size": 32},
}
_OWN = ("data.size", "data.beta", "data.folds", "model.depth", "cases", "sweep", "tune")


@dataclass(frozen=True, eq=False)
class LearningCurvePlan:
    """`recipe` is a config without a depth or a size, and the user's `fixed` keys come before it.

    A model that has no depth to vary has the one depth None.
    """

    recipe: keys.Flat
    fixed: keys.Flat
    depth_key: str
    depths: Sequence[int | None]
    library: DatasetCache
    data: Data

    def config(self, sizes: Sequence[int]) -> Config:
        cases = [{"data.size": size, "train.steps": steps_for(size)} for size in sizes]
        sweep = {f"sweep.{self.depth_key}": list(self.depths)} if self.depths[0] else {}
        return read_config(self.recipe | sweep | {"cases": cases}, self.fixed)

    def advised(self, depth: int | None, size: int) -> str | None:
        """The TOML that trains `depth` on all there is, for as long as suits `size` examples.

        It is None if the config holds arrays or callables.
        """
        chosen: keys.Flat = {"train.steps": steps_for(size)}
        chosen |= {self.depth_key: depth} if depth else {}
        height, width, channels = self.library.dataset(self.data).train.images.shape[1:]
        if (height, width) != (1, 1) and channels in (1, 3):  # or new images might change the old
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
    """One power law at every size. A change of regime would bend the curve that is fitted."""
    return math.ceil(32 * math.sqrt(size))


def plan_curves(given: keys.Flat, depths: Sequence[int], fixed: keys.Flat) -> LearningCurvePlan:
    """`given` names the source, the model and the seeds. The source is loaded here."""
    if swept := [key for key in fixed if key in _OWN or key.partition(".")[0] in _OWN]:
        raise InputError(f"--set {swept[0]}: advise sets that itself; see --max-size and --depths.")
    recipe = given | {"data.validation": 0.2, "data.hold_by": "content", "train.schedule": "cosine"}
    config = read_config(recipe, fixed)
    library, model = dataset_cache_for(config), config.cells[0].settings.model
    name = str(model.name) if models.is_preset(model) else ""
    recipe |= _SMALL.get(name, {})

    def data() -> Data:
        return read_config(recipe, fixed).cells[0].settings.data

    if name and name != "custom" and not (data().features or data().image_size):
        recipe |= _resizing(name, data(), config, library)
    dataset = library.dataset(data())
    groups = dataset.train.groups
    if len(dataset.train if groups is None else np.unique(groups)) < _LEAST_UNITS:
        recipe["data.hold_by"] = "class"
    usual = _DEPTHS.get(name, [])
    if name == "mlp" and dataset.train.images.shape[1:3] == (1, 1):
        recipe, usual = recipe | _on_vectors(dataset, data()), _DEPTHS_ON_VECTORS
    chosen: list[Any] = sorted(set(map(int, depths))) or usual or [None]
    return LearningCurvePlan(
        recipe, fixed, "model.depth" if name else "model.args.depth", chosen, library, data()
    )


def _resizing(name: str, data: Data, config: Config, library: DatasetCache) -> keys.Flat:
    """Image files are sized up without being decoded, since they may not fit in memory."""
    if name in _SIDES:
        return {"data.image_size": _SIDES[name]}
    sides = None
    if not (isinstance(data.source, str) and data.source in config.setup.datasets):
        options = data.model_dump(include={"label", "group", "drop", "read", "inputs"})
        sides = size_of_files(locate(data.source, config.data_folder), **options)
    if sides:
        box: Any = data.crop and tuple(data.crop)
        sides = Geometry(box if len(box or ()) == 4 else None, data.pad).size_of(*sides)
    found = sides or library.dataset(data).train.images.shape[1:3]
    if max(found) <= _WIDEST_IMAGE:
        return {}
    size = [max(1, round(side * _WIDEST_IMAGE / max(found))) for side in found]
    host.console.print(
        f"To save time, images are shrunk to {size[0]}×{size[1]} pixels. On photographs, "
        "--features resnet18 mostly needs far fewer examples."
    )
    return {"data.image_size": size}


def _on_vectors(dataset: Dataset, data: Data) -> keys.Flat:
    """Few inputs need large weights, which Adam's usual rate does not reach in these steps."""
    rate = float(np.clip(0.5 / dataset.train.images.shape[-1], 0.001, 0.01))
    recipe: keys.Flat = {"train.learning_rate": round(rate, 4)}
    if dataset.columns or data.features:  # standardising would magnify what is rarely non-zero
        recipe["data.preprocess"] = [] if dataset.columns else ["center"]
    return recipe
