"""The Linen module of a vision transformer, for the `vit` preset and for DINOv2's features."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from depthjax.architecture.transformer import Transformer

_EMBEDDING_INIT = nn.initializers.normal(0.02)


class VisionTransformer(nn.Module):
    """Maps (batch, height, width, channels) images to logits.

    Attributes:
        description: The sizes. The submodules are `embedding`, `block1` and onwards, `norm` and
            `head`.
    """

    description: Transformer

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch height width channels"], *, train: bool = False
    ) -> Float[Array, "batch classes"]:
        sizes = self.description
        tokens = Embedding(sizes, name="embedding")(images)
        for number, name in enumerate(sizes.on_branches, start=1):
            tokens = Block(sizes, is_last=number == sizes.depth, name=name)(tokens)
        features = nn.LayerNorm(name="norm")(tokens[:, 0])
        return features if sizes.classes is None else nn.Dense(sizes.classes, name="head")(features)


class Embedding(nn.Module):
    """Turns each patch into a token, puts the class token first, and adds the positions."""

    sizes: Transformer

    @nn.compact
    def __call__(self, images: Array) -> Float[Array, "batch tokens units"]:
        (rows, columns), side, units = self.sizes.grid, self.sizes.patch, self.sizes.units
        patches = images.reshape(len(images), rows, side, columns, side, -1).swapaxes(2, 3)
        tokens = _dense(units, "patches", patches.reshape(len(images), rows * columns, -1))
        # The class token is the same for every image, so it is stored as the first position.
        positions = self.param("positions", _EMBEDDING_INIT, (1 + rows * columns, units))
        return jnp.pad(tokens, ((0, 0), (1, 0), (0, 0))) + positions[None]


class Block(nn.Module):
    """Self-attention and then a perceptron, each on a residual branch that begins with a norm.

    Only the class token is read after the last block, so that block computes no other token.
    """

    sizes: Transformer
    is_last: bool = False

    @nn.compact
    def __call__(self, tokens: Float[Array, "batch tokens units"]) -> Array:
        units, heads, scale = self.sizes.units, self.sizes.heads, self.sizes.branch_scale
        kept = 1 if self.is_last else tokens.shape[1]

        def by_head(name: str, x: Array) -> Array:
            return _dense(units, name, x).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)

        normed = nn.LayerNorm(name="norm1")(tokens)
        queries = by_head("query", normed[:, :kept]) * (units // heads) ** -0.5
        weights = jax.nn.softmax(queries @ by_head("key", normed).mT)
        mixed = (weights @ by_head("value", normed)).swapaxes(1, 2).reshape(-1, kept, units)
        tokens = tokens[:, :kept] + scale * _dense(units, "attended", mixed)

        hidden = _dense(4 * units, "dense1", nn.LayerNorm(name="norm2")(tokens))
        # This is the exact GELU. JAX's own is written with `erfc`, which is slow on a CPU.
        hidden = 0.5 * hidden * (1 + jax.lax.erf(hidden * 0.5**0.5))
        return tokens + scale * _dense(units, "dense2", hidden)


def _dense(features: int, name: str, tokens: Array) -> Array:
    return nn.Dense(features, dot_general=_as_one_matrix, name=name)(tokens)


def _as_one_matrix(tokens: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    """Multiply all tokens as the rows of one matrix, whose gradient is twice as fast on a CPU."""
    return (jax.lax.collapse(tokens, 0, 2) @ kernel).reshape(*tokens.shape[:2], -1)
