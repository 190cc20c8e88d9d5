"""Turn `data.features`, `image_size` and `grey` into the options with which images are loaded."""

import os
from pathlib import Path
from typing import Any

from depthjax.config.schema import Data
from depthjax.data.extraction import Extractor

_USUAL_SIDE = 128


def feature_options(data: Data, *bases: Path) -> dict[str, Any]:
    """Return the options for `data.load`. `data.weights` is looked for in each of `bases`."""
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
    """Return the config keys for `--features`, which is a network's name or its weights' path."""
    if features is None:
        return {}
    path = Path(features).expanduser()
    if str(features).strip().lower() == "resnet18" or not path.exists():
        return {"data.features": os.fspath(features)}
    return {"data.features": "resnet18", "data.weights": str(path.absolute())}
