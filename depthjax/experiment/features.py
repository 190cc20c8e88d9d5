"""Turn `data.features`, `image_size` and `grey` into the options with which images are loaded."""

import os
from pathlib import Path
from typing import Any

from depthjax.config.schema import Data
from depthjax.data.extraction import Extractor
from depthjax.nn import pretrained


def feature_options(data: Data, *bases: Path) -> dict[str, Any]:
    """Return the options for `data.load`. `data.weights` is looked for in each of `bases`."""
    if not data.features:
        return {"image_size": data.image_size, "grey": data.grey}
    places = [base / Path(os.path.expandvars(data.weights or "")).expanduser() for base in bases]
    weights = next(filter(Path.exists, places), places[0]) if data.weights else None
    backbone = pretrained.load(data.features, weights)
    return {
        "image_size": data.image_size or [backbone.network.side] * 2,
        "grey": bool(data.grey),
        "through": Extractor(backbone.name, backbone, backbone.network.keeps_proportions),
    }


def feature_settings(features: str | os.PathLike[str] | None) -> dict[str, str]:
    """Return the config keys for `--features`, which is a network's name or its weights' path."""
    if features is None:
        return {}
    path = Path(features).expanduser()
    if str(features).strip().lower() in pretrained.NETWORKS or not path.exists():
        return {"data.features": os.fspath(features)}
    return {"data.features": pretrained.name_of(path), "data.weights": str(path.absolute())}
