"""Frozen features from timm's ResNet-18 (Wightman, Touvron and Jégou 2021; Apache-2.0)."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from depthjax import compilation
from depthjax.architecture import Activation, BatchNorm, Conv, Dense, GlobalPool, Pool, Residual
from depthjax.architecture.layers import Layer, fold_batch_norm
from depthjax.architecture.shapes import Architecture, Placed
from depthjax.errors import InputError
from depthjax.nn.deferred import Deferred
from depthjax.nn.network import add_layer, run_layers

NAME, FEATURES = "resnet18", 512
_REPOSITORY, _FILE = "timm/resnet18.a1_in1k", "model.safetensors"
MEAN = np.array([[[[0.485, 0.456, 0.406]]]], np.float32)
DEVIATION = np.array([[[[0.229, 0.224, 0.225]]]], np.float32)
_BATCH = 64  # large enough to repay transforming the kernels, which each call does anew
_PATIENCE_SECONDS = 10

Folded = Mapping[str, Mapping[str, Array]]


@dataclass(frozen=True, eq=False)
class Backbone:
    """Maps images to pooled features. `name` changes with the weights, so it can key a cache."""

    name: str
    weights: Folded = field(repr=False)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Map (n, height, width, 1 or 3) bytes, or floats in [0, 1], to (n, 1, 1, 512) floats."""
        images = _checked(np.asarray(images))
        found = np.empty((len(images), 1, 1, FEATURES), np.float32)
        for start in range(0, len(images), _BATCH):
            part = images[start : start + _BATCH]
            # Padding to one shape saves compilations, and keeps an image's bits independent of n.
            batch = np.zeros((_BATCH, *images.shape[1:3], 3), np.float32)
            batch[: len(part)] = part / np.float32(255) if part.dtype == np.uint8 else part
            features = np.asarray(_features(self.weights, batch))
            found[start : start + _BATCH, 0, 0] = features[: len(part)]
        return found


def load(source: str | os.PathLike[str] = NAME) -> Backbone:
    """Load the weights named "resnet18", or those in a folder or file.

    "resnet18" is looked for in `$DEPTHJAX_DATA/resnet18`, then in Hugging Face's cache, and is
    otherwise downloaded.
    """
    import safetensors.numpy

    path = _locate(source)
    try:
        content = path.read_bytes()
        tensors = safetensors.numpy.load(content)
    except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
        advice = _how_to_fetch(path.parent)
        raise InputError(f"Cannot read the weights in {path} ({error}). {advice}") from None
    digest = hashlib.sha256(content).hexdigest()[:16]
    return Backbone(f"{NAME}-{digest}", jax.device_put(_fold(tensors, path)))


def resnet18(height: int, width: int) -> Architecture:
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


@compilation.jit
def _features(weights: Folded, images: Array) -> Array:
    def step(placed: Placed, x: Deferred) -> Deferred:
        # Batch norms are folded into the convolutions, and the dense layer is for ImageNet.
        is_skipped = isinstance(placed.layer, BatchNorm | Dense)
        return x if is_skipped else add_layer(placed, weights.get(placed.name, {}), x)

    with jax.default_matmul_precision("highest"):  # or a GPU's features would differ from a CPU's
        return run_layers(resnet18(*images.shape[1:3]), (images - MEAN) / DEVIATION, None, step)


def _checked(images: np.ndarray) -> np.ndarray:
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or min(images.shape[1:3]) < 2:
        raise InputError(
            f"{NAME} takes a batch of grey or RGB images, (n, height, width, 1 or 3), and these "
            f"have the shape {images.shape}."
        )
    if images.dtype != np.uint8 and not np.all((images >= 0) & (images <= 1)):
        raise InputError(
            f"{NAME} takes bytes, or floats from 0 to 1, and these {images.dtype} values run from "
            f"{images.min():g} to {images.max():g}."
        )
    return images


def _fold(tensors: Mapping[str, np.ndarray], path: Path) -> dict[str, dict[str, np.ndarray]]:
    """Return each convolution's kernel and bias, with its batch norm folded in."""

    def read(name: str, *shape: int) -> np.ndarray:
        if name not in tensors or tensors[name].shape != shape:
            raise InputError(f"{path} is not a ResNet-18: it has no {name} of shape {shape}.")
        return tensors[name].astype(np.float64)

    folded, pairs = {}, list(_timm_names())
    for placed, (conv, norm) in zip(resnet18(224, 224).weighted[:-1], pairs, strict=True):
        size, _, channels, features = placed.parameters["kernel"]
        kernel = read(f"{conv}.weight", features, channels, size, size).transpose(2, 3, 1, 0)
        keys = "weight", "bias", "running_mean", "running_var"
        scale, shift, mean, var = (read(f"{norm}.{key}", features) for key in keys)
        kernel, bias = fold_batch_norm(kernel, 0, scale, shift, mean, var, BatchNorm().epsilon)
        folded[placed.name] = {"kernel": kernel.astype("float32", "C"), "bias": np.float32(bias)}
    # A deeper network of the family has all of these, and more blocks between them.
    layers = {name for pair in pairs for name in pair}
    in_blocks = (name for name in tensors if name.startswith("layer"))
    if extra := [name for name in in_blocks if name.rpartition(".")[0] not in layers]:
        raise InputError(f"{path} is not a ResNet-18: it also has {min(extra)}.")
    return folded


def _timm_names() -> Iterator[tuple[str, str]]:
    """Yield timm's names for each convolution and its batch norm, in the order of execution."""
    yield "conv1", "bn1"
    for stage in range(1, 5):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            yield from ((f"{block}.conv{n}", f"{block}.bn{n}") for n in (1, 2))
            if stage > 1 and block.endswith("0"):
                yield f"{block}.downsample.0", f"{block}.downsample.1"


def _locate(source: str | os.PathLike[str]) -> Path:
    if not (isinstance(source, str) and source.strip().casefold() == NAME):
        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(
                f'The features {str(source)!r} are neither "{NAME}" nor a folder of its weights.'
            )
        return path / _FILE if path.is_dir() else path
    root = os.environ.get("DEPTHJAX_DATA")
    folder = Path(root).expanduser() / NAME if root else None
    if folder and (folder / _FILE).exists():
        return folder / _FILE

    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(_REPOSITORY, _FILE), str):
        return Path(cached)
    try:
        # This has a timeout, whereas the download keeps retrying a server that never answers.
        hub.get_hf_file_metadata(hub.hf_hub_url(_REPOSITORY, _FILE), timeout=_PATIENCE_SECONDS)
        return Path(hub.hf_hub_download(_REPOSITORY, _FILE))
    except Exception as error:  # its HTTP client, and so its errors, change between versions
        cause = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
        advice = _how_to_fetch(folder)
        raise InputError(f"Cannot download {NAME}'s weights ({cause}). {advice}") from None


def _how_to_fetch(folder: Path | None) -> str:
    where = folder or f"a folder DIR/{NAME}, and set DEPTHJAX_DATA=DIR"
    return f"Put {_FILE} (47 MB) from https://huggingface.co/{_REPOSITORY} in {where}."
