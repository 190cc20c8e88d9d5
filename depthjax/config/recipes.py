"""The default training settings of each preset. A config's own keys override them."""

from typing import Any

_CAFFE = {"train.optimizer": "caffe_sgd"}
_CIFAR = _CAFFE | {
    "data.preprocess": ["center"],
    "model.scale": 255.0,
    "train.batch_size": 100,
    "train.learning_rate": 1e-3,
    "train.weight_decay": 0.004,
    "train.schedule": "step",
}

RECIPES: dict[str, dict[str, Any]] = {
    "lenet": _CAFFE
    | {
        "model.scale": 255 / 256,
        "train.steps": 10_000,
        "train.learning_rate": 0.01,
        "train.weight_decay": 5e-4,
        "train.schedule": "inverse",
    },
    "cifar10_quick": _CIFAR | {"train.steps": 5_000, "train.milestones": [4 / 5]},
    "cifar10_full": _CIFAR | {"train.steps": 70_000, "train.milestones": [60 / 70, 65 / 70]},
    "resnet": {
        "data.preprocess": ["center"],
        "data.augment": ["flip", "shift"],
        "train.optimizer": "sgd",
        "train.steps": 64_000,
        "train.batch_size": 128,
        "train.learning_rate": 0.1,
        "train.weight_decay": 1e-4,
        "train.schedule": "step",
        "train.milestones": [32 / 64, 48 / 64],
    },
    "vit": {
        "data.preprocess": ["standardize"],
        "train.optimizer": "adamw",
        "train.steps": 4_000,
        "train.learning_rate": 2e-3,
        "train.weight_decay": 0.05,
        "train.decay": "kernels",
        "train.schedule": "cosine",
        "train.warmup": 0.1,
    },
    "lcn": {
        "data.preprocess": ["equalize", "center"],
        "model.scale": 255 / 64,
        "train.batch_size": 32,
        "train.learning_rate": 3e-4,
    },
}
