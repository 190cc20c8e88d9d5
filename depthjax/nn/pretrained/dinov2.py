"""DINOv2-small (Oquab and others 2024; Apache-2.0), from its weights for `transformers`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depthjax.architecture.transformer import Transformer
from depthjax.nn.pretrained.checkpoint import Checkpoint, Publication
from depthjax.nn.transformer import VisionTransformer

DEPTH, UNITS, HEADS, PATCH = 12, 384, 6, 14
_GRID = 37  # the positions were trained for this many rows and columns of patches
_LINEAR_LAYERS = {
    "query": ("attention.attention.query", UNITS, UNITS),
    "key": ("attention.attention.key", UNITS, UNITS),
    "value": ("attention.attention.value", UNITS, UNITS),
    "attended": ("attention.output.dense", UNITS, UNITS),
    "dense1": ("mlp.fc1", UNITS, 4 * UNITS),
    "dense2": ("mlp.fc2", 4 * UNITS, UNITS),
}


def convert(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the parameters of `VisionTransformer`, with the positions at their trained size."""

    def norm(name: str) -> dict[str, np.ndarray]:
        scale, bias = (checkpoint.read(f"{name}.{key}", UNITS) for key in ("weight", "bias"))
        return {"scale": scale, "bias": bias}

    def linear(name: str, inputs: int, outputs: int) -> dict[str, np.ndarray]:
        kernel = checkpoint.read(f"{name}.weight", outputs, inputs).T
        return {"kernel": kernel, "bias": checkpoint.read(f"{name}.bias", outputs)}

    def block(prefix: str) -> dict[str, Any]:
        found = {ours: linear(prefix + name, *io) for ours, (name, *io) in _LINEAR_LAYERS.items()}
        for number, last in ((1, "attended"), (2, "dense2")):
            # Each branch's learnt scale is folded into its last layer.
            scale = checkpoint.read(f"{prefix}layer_scale{number}.lambda1", UNITS)
            found[last] = {key: array * scale for key, array in found[last].items()}
            found[f"norm{number}"] = norm(f"{prefix}norm{number}")
        return found

    projection = "embeddings.patch_embeddings.projection"
    kernel = checkpoint.read(f"{projection}.weight", UNITS, 3, PATCH, PATCH).transpose(2, 3, 1, 0)
    bias = checkpoint.read(f"{projection}.bias", UNITS)
    positions = checkpoint.read("embeddings.position_embeddings", 1, 1 + _GRID**2, UNITS)[0]
    positions[0] += checkpoint.read("embeddings.cls_token", 1, 1, UNITS)[0, 0]
    patches = {"kernel": kernel.reshape(-1, UNITS), "bias": bias}
    blocks = {f"block{index + 1}": block(f"encoder.layer.{index}.") for index in range(DEPTH)}
    ends = {"embedding": {"patches": patches, "positions": positions}, "norm": norm("layernorm")}
    return blocks | ends


def features(weights: dict[str, Any], images: Array) -> Array:
    """Return the class token of normalised images, after the last norm."""
    sizes = Transformer(images.shape[1:], None, DEPTH, UNITS, HEADS, PATCH)
    positions = weights["embedding"]["positions"]
    rows, columns = (_bicubic(_GRID, count) for count in sizes.grid)
    trained = positions[1:].reshape(_GRID, _GRID, UNITS)
    resized = jnp.einsum("ri,cj,iju->rcu", rows, columns, trained).reshape(-1, UNITS)
    embedding = weights["embedding"] | {"positions": jnp.vstack([positions[:1], resized])}
    variables = {"params": weights | {"embedding": embedding}}
    return jnp.asarray(VisionTransformer(sizes).apply(variables, images))


def _bicubic(old: int, new: int) -> np.ndarray:
    """Return the (new, old) matrix of PyTorch's bicubic resizing, without `align_corners`.

    Its cubic has a = −0.75 and repeats the edge. JAX's has a = −0.5, so it cannot be used.
    """
    a, centres = -0.75, (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    shares = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), shares)
    return matrix


PUBLICATION = Publication(
    name="dinov2",
    title="DINOv2-small",
    repository="facebook/dinov2-small",
    megabytes=88,
    first_tensor="embeddings.cls_token",
    convert=convert,
    features=features,
    width=UNITS,
    side=224,
    side_step=PATCH,
    keeps_proportions=True,
    batch=2,
)
