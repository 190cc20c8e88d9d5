"""Which figure tells what a shift costs: KL on pixels or on features, confidence, or disagreement.

    python experiments/shift/study.py [OUT]

It resumes from OUT, by default runs/shift, and writes results.csv beside itself. tables.py then
puts that into docs/shift.md.
"""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shifts

import depthjax
from depthjax import host
from depthjax.commands.divergence import KS, distinct
from depthjax.commands.predict import predict
from depthjax.config.schema import Data
from depthjax.data.dataset import as_floats
from depthjax.divergence import knn_kl
from depthjax.experiment.features import feature_options

FEATURES: dict[str, Any] = {"features": "resnet18", "image_size": 64}
RELU, POOL = {"type": "relu"}, {"type": "max_pool", "size": 2}
CONVOLUTIONS = [{"type": "conv", "features": count, "size": 3} for count in (12, 24)]
LAYERS = [layer for conv in CONVOLUTIONS for layer in (conv, RELU, POOL)]
# The most examples, of which a fifth validate; and the config.
MODELS: dict[str, tuple[int, dict[str, Any]]] = {
    "convolutional": (
        6000,
        {
            "model": {
                "name": "custom",
                "layers": [*LAYERS, {"type": "dense", "features": 64}, RELU],
            },
            "train": {"steps": 1200, "batch_size": 32, "learning_rate": 0.002},
        },
    ),
    "features": (1500, {"data": FEATURES, "model": {"name": "mlp", "depth": 1}}),
}


def trained(home: Path, model: str, source: str) -> Path:
    size, config = MODELS[model]
    data = {"source": home / f"{source}-{size}.npz", "validation": 0.2, "preprocess": "standardize"}
    tables = {
        "data": data | config.get("data", {}),
        "train": {"steps": 1200, "schedule": "cosine"} | config.get("train", {}),
    }
    depthjax.run(config | tables | {"seeds": 3}, out := home / model / source, report=False)
    return out


def divergence(home: Path, shift: shifts.Shift, options: dict[str, Any]) -> float:
    """The mean over both directions and k = 1 to 10, against as many of the source's examples."""
    paths = f"{shift.source}-{MODELS['features'][0]}.npz", f"{shift.target}-target.npz"
    a, b = (depthjax.data.load(home / path, **options).train.images for path in paths)
    a, b = map(as_floats, distinct(a[: len(b)], b)[:2])
    return float(np.mean([knn_kl(a, b, KS), knn_kl(b, a, KS)]))


def measure(home: Path) -> pd.DataFrame:
    shifts.write(home, [size for size, _ in MODELS.values()])
    through = feature_options(Data(source="", **FEATURES), home)
    folder, rows = functools.cache(functools.partial(trained, home)), []
    for shift in shifts.shifts():
        kl = {
            "pixel_kl": divergence(home, shift, {}),
            "feature_kl": divergence(home, shift, through),
        }
        for model in MODELS:
            found = predict(folder(model, shift.source), home / f"{shift.target}-target.npz")
            errors = {key: found[key] for key in ("validation_error", "error")}
            rows.append({"model": model} | shift._asdict() | errors | found["estimates"] | kl)
        print(f"{shift.source} to {shift.target}", flush=True)
    return pd.DataFrame(rows).round(4)


if __name__ == "__main__":
    host.keep_freed_memory()
    table = measure(Path(sys.argv[1] if sys.argv[1:] else "runs/shift").absolute())
    table.to_csv(Path(__file__).with_name("results.csv"), index=False)
