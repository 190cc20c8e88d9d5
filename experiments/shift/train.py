"""Train the study's models, and save their logits on every target for study.py.

    python experiments/shift/train.py [OUT]

It writes to OUT, by default runs/shift, and resumes from what is there.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import shifts

import depthjax
from depthjax import host
from depthjax.data.dataset import as_floats
from depthjax.divergence import knn_kl

RELU, POOL = {"type": "relu"}, {"type": "max_pool", "size": 2}
CONVOLUTIONS = [{"type": "conv", "features": count, "size": 3} for count in (12, 24)]
LAYERS = [layer for conv in CONVOLUTIONS for layer in (conv, RELU, POOL)]
# For each model: the most examples, of which a fifth validate, and its config keys.
MODELS: dict[str, tuple[int, dict[str, Any]]] = {
    "convolutional": (
        6000,
        {
            "model.name": "custom",
            "model.layers": [*LAYERS, {"type": "dense", "features": 64}, RELU],
            "train.batch_size": 32,
            "train.learning_rate": 0.002,
        },
    ),
    "features": (
        1500,
        {"data.features": "resnet18", "data.image_size": 64, "model.name": "mlp", "model.depth": 1},
    ),
}
RECIPE = {
    "seeds": 3,
    "data.validation": 0.2,
    "data.preprocess": "standardize",
    "train.steps": 1200,
    "train.schedule": "cosine",
}


def divergence(source: np.ndarray, target: np.ndarray) -> float:
    """Return the KL divergence, averaged over both directions and k = 1 to 10."""
    a, b = (as_floats(np.unique(inputs, axis=0)) for inputs in (source[: len(target)], target))
    neighbours = tuple(range(1, 11))
    return float(np.mean([knn_kl(a, b, neighbours), knn_kl(b, a, neighbours)]))


def outputs(home: Path, model: str, source: str) -> dict[str, Any]:
    """Train one model on one source, and return its logits and the KL between its inputs."""
    size, config = MODELS[model]
    path, folder = home / f"{source}-{size}.npz", home / model / source
    results = depthjax.run(RECIPE | config | {"data.source": path}, folder, report=False)
    seeds = [depthjax.load_run(folder, run_id) for run_id in results.run_id]
    validation, inputs = seeds[0].data("validation"), seeds[0].read(path).train.images
    found = {
        "validation logits": np.stack([seed.logits(validation.images) for seed in seeds]),
        "validation labels": validation.labels,
    }
    for name in [shift.target for shift in shifts.shifts() if shift.source == source]:
        target = home / f"{name}-target.npz"
        images = seeds[0].read(target).train.images
        found[f"{name} logits"] = np.stack([seed.logits(images) for seed in seeds])
        found[f"{name} labels"] = np.load(target)["labels"]
        found[f"{name} kl"] = divergence(inputs, images)
    return found


def main(home: Path) -> None:
    shifts.write(home, [size for size, _ in MODELS.values()])
    for model in MODELS:
        for source in shifts.SETS:
            if not (path := home / model / f"{source}.npz").exists():
                np.savez(path, **outputs(home, model, source))
                print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    host.keep_freed_memory()
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/shift").absolute())
