"""Frozen features from pretrained networks. Each network has a module with its `PUBLICATION`."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from depthjax import compilation
from depthjax.errors import InputError
from depthjax.nn.pretrained import dinov2, resnet18
from depthjax.nn.pretrained.checkpoint import FILE, Checkpoint, Publication, locate

NETWORKS = {network.name: network for network in (resnet18.PUBLICATION, dinov2.PUBLICATION)}

# Both networks were trained on images that were normalised by ImageNet's moments.
MEAN = np.array([[[[0.485, 0.456, 0.406]]]], np.float32)
DEVIATION = np.array([[[[0.229, 0.224, 0.225]]]], np.float32)


@dataclass(frozen=True, eq=False)
class Backbone:
    """Maps images to features. `name` changes with the weights, so it can key a cache."""

    network: Publication
    name: str
    weights: Any = field(repr=False)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Map (n, height, width, 1 or 3) bytes, or floats in [0, 1], to (n, 1, 1, width) floats."""
        images, count = self._checked(np.asarray(images)), self.network.batch
        found = np.empty((len(images), 1, 1, self.network.width), np.float32)
        for start in range(0, len(images), count):
            part = images[start : start + count]
            # Padding to one shape saves compilations, and keeps an image's bits independent of n.
            batch = np.zeros((count, *images.shape[1:3], 3), np.float32)
            batch[: len(part)] = part / np.float32(255) if part.dtype == np.uint8 else part
            features = np.asarray(_features(self.network, self.weights, batch))
            found[start : start + count, 0, 0] = features[: len(part)]
        return found

    def _checked(self, images: np.ndarray) -> np.ndarray:
        name, step = self.network.name, self.network.side_step
        if images.ndim != 4 or images.shape[-1] not in (1, 3) or min(images.shape[1:3]) < 2:
            raise InputError(
                f"{name} takes a batch of grey or RGB images, (n, height, width, 1 or 3), and "
                f"these have the shape {images.shape}."
            )
        if odd := [side for side in images.shape[1:3] if side % step]:
            raise InputError(
                f"{name} needs an image_size that is a multiple of {step}, such as "
                f"{step * max(1, round(odd[0] / step))}, not {odd[0]}."
            )
        if images.dtype != np.uint8 and not np.all((images >= 0) & (images <= 1)):
            raise InputError(
                f"{name} takes bytes, or floats from 0 to 1, and these {images.dtype} values run "
                f"from {images.min():g} to {images.max():g}."
            )
        return images


def load(name: str, weights: Path | None = None) -> Backbone:
    """Load one of the `NETWORKS`, from a folder or file of its `weights` or the usual places."""
    network = NETWORKS[name]
    checkpoint = Checkpoint(_file_in(weights) if weights else locate(network), network)
    arrays = jax.tree.map(lambda array: array.astype("float32", "C"), network.convert(checkpoint))
    return Backbone(network, f"{name}-{checkpoint.digest}", jax.device_put(arrays))


def name_of(weights: Path) -> str:
    """Return the name of the network whose weights are in this folder or file."""
    tensors = Checkpoint(_file_in(weights), resnet18.PUBLICATION).tensors
    for name, network in NETWORKS.items():
        if network.first_tensor in tensors:
            return name
    raise InputError(f"{weights} does not hold the weights of {' or '.join(NETWORKS)}.")


def _file_in(weights: Path) -> Path:
    return weights / FILE if weights.is_dir() else weights


@functools.partial(compilation.jit, static_argnums=0)
def _features(network: Publication, weights: Any, images: Array) -> Array:
    with jax.default_matmul_precision("highest"):  # or a GPU's features would differ from a CPU's
        return network.features(weights, (images - MEAN) / DEVIATION)
