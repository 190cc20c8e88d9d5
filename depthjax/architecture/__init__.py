"""Describes a network without arrays. Its Flax module, shapes and bounds follow from that."""

from depthjax.architecture.counts import operation_count, parameter_count
from depthjax.architecture.layers import (
    LCN,
    LRN,
    Activation,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    FilterBank,
    GlobalPool,
    Pool,
    Residual,
)
from depthjax.architecture.presets import cifar10_full, cifar10_quick, lcn, lenet, mlp, resnet, vit
from depthjax.architecture.shapes import Architecture

__all__ = [
    "LCN",
    "LRN",
    "Activation",
    "Architecture",
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "FilterBank",
    "GlobalPool",
    "Pool",
    "Residual",
    "cifar10_full",
    "cifar10_quick",
    "lcn",
    "lenet",
    "mlp",
    "operation_count",
    "parameter_count",
    "resnet",
    "vit",
]
