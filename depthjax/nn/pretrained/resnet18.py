"""timm's ResNet-18 (Wightman, Touvron and Jégou 2021; Apache-2.0)."""

from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Array

from depthjax.architecture import Activation, BatchNorm, Conv, Dense, GlobalPool, Pool, Residual
from depthjax.architecture.layers import Layer, fold_batch_norm
from depthjax.architecture.shapes import Architecture, Placed
from depthjax.nn.deferred import Deferred
from depthjax.nn.network import Weights, add_layer, run_layers
from depthjax.nn.pretrained.checkpoint import Checkpoint, Publication


def describe(height: int, width: int) -> Architecture:
    """Describe the ImageNet network of He and others (2016), with PyTorch's padding."""

    def normed(features: int, size: int, stride: int) -> tuple[Conv, BatchNorm]:
        return Conv(features, size, stride, size // 2, bias=False), BatchNorm()

    # Max pooling and ReLU commute. In this order, the pooling joins the convolution's stage.
    layers: list[Layer] = [*normed(64, 7, 2), Pool("max", 3, 2, 1, overhang=False), Activation()]
    for features in (64, 128, 256, 512):
        for stride in (1 if features == 64 else 2, 1):
            body = *normed(features, 3, stride), Activation(), *normed(features, 3, 1)
            layers += [Residual(body, "projection"), Activation()]
    return Architecture((*layers, GlobalPool(), Dense(1000)), (height, width, 3))


def convert(checkpoint: Checkpoint) -> dict[str, dict[str, np.ndarray]]:
    """Return each convolution's kernel and bias, with its batch norm folded in."""
    folded, pairs = {}, list(_timm_names())
    for placed, (conv, norm) in zip(describe(224, 224).weighted[:-1], pairs, strict=True):
        size, _, channels, outputs = placed.parameters["kernel"]
        kernel = checkpoint.read(f"{conv}.weight", outputs, channels, size, size)
        keys = "weight", "bias", "running_mean", "running_var"
        scale, shift, mean, var = (checkpoint.read(f"{norm}.{key}", outputs) for key in keys)
        kernel, bias = fold_batch_norm(
            kernel.transpose(2, 3, 1, 0), 0, scale, shift, mean, var, BatchNorm().epsilon
        )
        folded[placed.name] = {"kernel": kernel, "bias": bias}
    # A deeper network of the family has all of these, and more blocks between them.
    layers = {name for pair in pairs for name in pair}
    in_blocks = (name for name in checkpoint.tensors if name.startswith("layer"))
    if extra := [name for name in in_blocks if name.rpartition(".")[0] not in layers]:
        raise checkpoint.mismatch(f"it also has {min(extra)}")
    return folded


def features(weights: Mapping[str, Weights], images: Array) -> Array:
    """Return the pooled features of normalised images."""

    def step(placed: Placed, x: Deferred) -> Deferred:
        # Batch norms are folded into the convolutions, and the dense layer is for ImageNet.
        is_skipped = isinstance(placed.layer, BatchNorm | Dense)
        return x if is_skipped else add_layer(placed, weights.get(placed.name, {}), x)

    return run_layers(describe(*images.shape[1:3]), images, None, step)


def _timm_names() -> Iterator[tuple[str, str]]:
    """Yield timm's names for each convolution and its batch norm, in the order of execution."""
    yield "conv1", "bn1"
    for stage in range(1, 5):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            yield from ((f"{block}.conv{n}", f"{block}.bn{n}") for n in (1, 2))
            if stage > 1 and block.endswith("0"):
                yield f"{block}.downsample.0", f"{block}.downsample.1"


PUBLICATION = Publication(
    name="resnet18",
    title="ResNet-18",
    repository="timm/resnet18.a1_in1k",
    megabytes=47,
    first_tensor="conv1.weight",
    convert=convert,
    features=features,
    width=512,
    side=128,
    side_step=1,
    keeps_proportions=False,
    batch=64,  # large enough to repay transforming the kernels, which each call does anew
)
