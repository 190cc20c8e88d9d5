"""Small models in the styles of Flax's tutorials and examples, none written for depthjax."""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx


class LinenCNN(nn.Module):
    """As in Linen's MNIST tutorial: no mode, and no argument for the classes."""

    features: int = 8

    @nn.compact
    def __call__(self, x):
        x = nn.avg_pool(nn.relu(nn.Conv(self.features, (3, 3))(x)), (2, 2), strides=(2, 2))
        return nn.Dense(10)(x.reshape((x.shape[0], -1)))


class NnxCNN(nnx.Module):
    """As in NNX's MNIST tutorial: `train()` and `eval()` set the mode, and dropout takes `rngs`."""

    def __init__(self, *, rngs):
        self.conv = nnx.Conv(1, 8, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(8, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1)
        self.pool = functools.partial(nnx.avg_pool, window_shape=(2, 2), strides=(2, 2))
        self.linear = nnx.Linear(128, 10, rngs=rngs)

    def __call__(self, x, rngs=None):
        x = self.pool(nnx.relu(self.norm(self.dropout(self.conv(x), rngs=rngs))))
        return self.linear(x.reshape(x.shape[0], -1))


class Block(nn.Module):
    conv: Any
    norm: Any

    @nn.compact
    def __call__(self, x):
        y = self.conv(x.shape[-1], (3, 3))(x)
        return nn.relu(x + self.norm(scale_init=nn.initializers.zeros_init())(y))


class ResNet(nn.Module):
    """As in the ImageNet example: layers as partials, a `dtype`, and `num_classes` by name."""

    blocks: Sequence[Any]
    num_classes: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, x, train=True):
        conv = functools.partial(nn.Conv, use_bias=False, dtype=self.dtype)
        norm = functools.partial(
            nn.BatchNorm, use_running_average=not train, momentum=0.8, dtype=self.dtype
        )
        x = conv(8, (3, 3), (2, 2), name="conv_init")(x)
        for block in self.blocks:
            x = block(conv, norm)(x)
        return nn.Dense(self.num_classes, dtype=self.dtype)(x.reshape(len(x), -1))


ResNet4 = functools.partial(ResNet, blocks=[Block])


class TextClassifier(nn.Module):
    """As in the SST-2 example: an LSTM, and `deterministic` as an attribute or an argument."""

    output_size: int
    deterministic: bool | None = None

    def setup(self):
        self.embed = nn.Embed(8, 8)
        self.dropout = nn.Dropout(0.1)
        self.encoder = nn.RNN(nn.OptimizedLSTMCell(8))
        self.output = nn.Dense(self.output_size)

    def __call__(self, token_ids, deterministic=None):
        deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
        x = self.dropout(self.embed(token_ids), deterministic=deterministic)
        return self.output(self.encoder(x).mean(1))


class Attending(nnx.Module):
    """Attention, a list, a `Sequential` and a sown value, built in evaluation mode."""

    def __init__(self, classes, *, rngs):
        self.layers = nnx.List([nnx.Linear(8, 8, rngs=rngs)])
        self.attention = nnx.MultiHeadAttention(1, 8, dropout_rate=0.1, decode=False, rngs=rngs)
        self.head = nnx.Sequential(
            nnx.BatchNorm(64, momentum=0.8, rngs=rngs), nnx.Linear(64, classes, rngs=rngs)
        )
        self.seen = nnx.Intermediate(())
        self.eval()

    def __call__(self, images):
        rows = self.layers[0](images[..., 0])
        self.seen.set_value((rows,))
        return self.head((rows + self.attention(rows)).reshape(len(rows), -1))


class Unusual(nn.Module):
    """Slashes in names, bfloat16 weights, metadata, a counter, a key and a sown value."""

    classes: int

    @nn.compact
    def __call__(self, images, training):
        split = nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model"))
        x = images.reshape(len(images), -1)
        x = nn.SpectralNorm(nn.Dense(32))(x, update_stats=training)
        x = nn.Dense(32, param_dtype=jnp.bfloat16)(nn.relu(x))
        self.sow("losses", "activity", jnp.square(x).mean())
        self.variable("counters", "key", self.make_rng, "params")
        steps = self.variable("counters", "steps", lambda: 0)
        if training:
            steps.value += 1
        return nn.Dense(self.classes, kernel_init=split)(x)


class Tagger(nn.Module):
    """As in the sequence-tagging example: a transformer whose inputs are a keyword argument."""

    classes: int

    @nn.compact
    def __call__(self, *, inputs, train):
        x = nn.Embed(8, 8)(inputs.astype("int32"))
        attend = nn.MultiHeadDotProductAttention(2, dropout_rate=0.1, deterministic=not train)
        return nn.Dense(self.classes)((x + attend(nn.LayerNorm()(x))).mean(1))


def flat(x):
    return x.reshape(len(x), -1)


def linen_sequential(classes):
    layers = [flat, nn.Dense(32), nn.BatchNorm(momentum=0.8), nn.Dropout(0.1), nn.Dense(classes)]
    return nn.Sequential(layers)


class Constrained(nnx.Module):
    """Spectral norm, which writes to its weights, with partitioning and a constant array."""

    def __init__(self, outputs=1000, *, rngs):
        split = nnx.with_partitioning(nnx.initializers.lecun_normal(), (None, "model"))
        self.hidden = nnx.SpectralNorm(nnx.Linear(64, 32, rngs=rngs), rngs=rngs)
        self.gains = jnp.full((1, 32), 3.0)
        self.output = nnx.Linear(32, outputs, kernel_init=split, rngs=rngs)

    def __call__(self, x):
        return self.output(self.gains * self.hidden(flat(x)))


def nnx_sequential(classes, *, rngs):
    return nnx.Sequential(flat, nnx.Linear(64, classes, rngs=rngs))
