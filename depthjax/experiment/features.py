"""How `data.features`, `image_size` and `grey` turn images into a network's examples."""

import os
from pathlib import Path
from typing import Any

from depthjax.config.schema import Data
from depthjax.data.extraction import Extractor

_USUAL_SIDE = 128


def feature_options(data: Data, *bases: Path) -> dict[str, Any]:
    """Those options for `data.load`. A folder of weights counts from the first base that has it."""
    if not data.features:
        return {"image_size": data.image_size, "grey": data.grey}
    from depthjax.nn import pretrained

    places = [base / Path(os.path.expandvars(data.weights or "")).expanduser() for base in bases]
    backbone = pretrained.load(
        next(filter(Path.exists, places), places[0]) if data.weights else data.features
    )
    return {
        "image_size": data.image_size or [_USUAL_SIDE] * 2,
        "grey": bool(data.grey),
        "through": Extractor(backbone.name, backbone),
    }


def feature_settings(features: str | os.PathLike[str] | None) -> dict[str, str]:
    """The config keys for `--features`, which is a network's name or a place of its weights."""
    if features is None:
        return {}
    path = Path(features).expanduser()
    if str(features).strip().lower() == "resnet18" or not path.exists():
        return {"data.features": os.fspath(features)}
    return {"data.features": "resnet18", "data.weights": str(path.absolute())}
