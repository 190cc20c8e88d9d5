"""The networks of Kabkab's and Sun's papers, a ResNet and a vision transformer."""

from dataclasses import replace
from typing import Literal

from depthjax.architecture.layers import (
    LCN,
    LRN,
    Activation,
    ActivationName,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    FilterBank,
    GlobalPool,
    Init,
    Layer,
    Pool,
    Residual,
)
from depthjax.architecture.shapes import MOST_LAYERS, Architecture, Shape
from depthjax.architecture.transformer import Transformer

RELU = Activation("relu")


def lcn(
    input_shape: Shape,
    classes: int,
    *,
    depth: int = 3,
    width: float = 1.0,
    dropout: float = 0.5,
    pooling: Literal["max", "average"] = "max",
    lcn_form: Literal["root", "printed"] = "root",
    init: Init = 0.01,
) -> Architecture:
    """Kabkab's network with `depth` convolutional layers, every size scaled by `width`.

    The paper gives no padding or pool strides, and without padding its depth 5 does not fit. Ours
    take a 64×64 input to 4×4 maps at every depth from 2, so the dense layers keep their size.

    Args:
        input_shape: An input's height, width and channels.
        classes: The number of logits.
        depth: The number of convolutional layers.
        width: Scales the channels and the dense layers.
        dropout: The rate after each of the two dense hidden layers.
        pooling: The kind of every pool.
        lcn_form: "root" takes the square root that the paper's formula, "printed", leaves out.
        init: `lecun`, `he`, Caffe's `xavier`, or the deviation of a normal.

    Returns:
        The description, from which `depthjax.nn.Network` makes a module.

    Examples:
        >>> from depthjax.architecture import parameter_count
        >>> parameter_count(lcn((64, 64, 1), 2, width=1 / 8))
        683626
    """
    if depth < 1 or width <= 0:
        raise ValueError(f"depth must be at least 1 and width positive, not {depth} and {width}")
    _check_depth(depth)

    def scaled(features: int) -> int:
        return max(1, round(features * width))

    halve, keep = Pool(pooling, 3, stride=2), Pool(pooling, 3, stride=1, padding=1)
    stages = [
        (FilterBank(scaled(96), 15, stride=3, init=init), halve, 7),
        (FilterBank(scaled(256), 5, padding=2, init=init), halve, 5),
        *[(FilterBank(scaled(384), 3, padding=1, init=init), keep, 5)] * (depth - 2),
    ]
    layers: list[Layer] = []
    for bank, pool, window in stages[:depth]:
        layers += [bank, RELU, pool, LCN(window, form=lcn_form)]
    layers += [Dense(scaled(4096), init=init), RELU, Dropout(dropout)] * 2
    return Architecture((*layers, Dense(classes, init=init)), input_shape)


def mlp(
    input_shape: Shape,
    classes: int,
    *,
    depth: int = 3,
    units: int = 384,
    layer_units: int | None = None,
    activation: ActivationName = "relu",
    dropout: float = 0.0,
    bias: bool = True,
    init: Init = "lecun",
) -> Architecture:
    """A perceptron whose hidden layers share `units` units. Depth 1 is logistic regression.

    Args:
        input_shape: An input's height, width and channels.
        classes: The number of logits.
        depth: The number of weight layers.
        units: The total of hidden units, shared evenly, so that deeper networks are narrower.
        layer_units: If given, every hidden layer has this many units, and `units` is not used.
        activation: The hidden units' activation function.
        dropout: The rate after each hidden layer.
        bias: Whether the layers have biases.
        init: `lecun`, `he`, Caffe's `xavier`, or the deviation of a normal.

    Returns:
        The description, from which `depthjax.nn.Network` makes a module.

    Examples:
        >>> [placed.output for placed in mlp((8, 8, 1), 10, depth=3, units=384).weighted]
        [(192,), (192,), (10,)]
    """
    _check_depth(depth)
    hidden = depth - 1
    units = units if layer_units is None else hidden * layer_units
    if not 0 <= hidden <= units:
        raise ValueError(f"{units} units cannot be shared among the {hidden} hidden layers")
    layers: list[Layer] = []
    for index in range(hidden):
        features = units // hidden + (index < units % hidden)
        layers += [Dense(features, bias=bias, init=init), Activation(activation)]
        layers += [Dropout(dropout)] if dropout else []
    return Architecture((*layers, Dense(classes, bias=bias, init=init)), input_shape)


def lenet(input_shape: Shape, classes: int) -> Architecture:
    """Caffe's LeNet, which has no activation after its convolutions.

    Args:
        input_shape: An input's height, width and channels.
        classes: The number of logits.

    Returns:
        The description, from which `depthjax.nn.Network` makes a module.

    Examples:
        >>> from depthjax.architecture import parameter_count
        >>> parameter_count(lenet((28, 28, 1), 10))
        431080
    """
    pool = Pool("max", 2)
    trunk = (_conv(20, "xavier", padding=0), pool, _conv(50, "xavier", padding=0), pool)
    head = (_dense(500, "xavier"), RELU, _dense(classes, "xavier"))
    return Architecture(trunk + head, input_shape)


def cifar10_quick(input_shape: Shape, classes: int) -> Architecture:
    """Caffe's cifar10_quick.

    Args:
        input_shape: An input's height, width and channels.
        classes: The number of logits.

    Returns:
        The description, from which `depthjax.nn.Network` makes a module.

    Examples:
        >>> from depthjax.architecture import parameter_count
        >>> parameter_count(cifar10_quick((32, 32, 3), 10))
        145578
    """
    layers = (
        *(_conv(32, 1e-4), Pool("max", 3, 2), RELU),
        *(_conv(32, 0.01), RELU, Pool("average", 3, 2)),
        *(_conv(64, 0.01), RELU, Pool("average", 3, 2)),
        *(_dense(64, 0.1), _dense(classes, 0.1)),
    )
    return Architecture(layers, input_shape)


def cifar10_full(input_shape: Shape, classes: int) -> Architecture:
    """Caffe's cifar10_full. Its test error suggests that this is what Sun calls AlexNet.

    Args:
        input_shape: An input's height, width and channels.
        classes: The number of logits.

    Returns:
        The description, from which `depthjax.nn.Network` makes a module.

    Examples:
        >>> from depthjax.architecture import parameter_count
        >>> parameter_count(cifar10_full((32, 32, 3), 10))
        89578
    """
    layers = (
        *(_conv(32, 1e-4), Pool("max", 3, 2), RELU, LRN()),
        *(_conv(32, 0.01), RELU, Pool("average", 3, 2), LRN()),
        *(replace(_conv(64, 0.01), bias_lr_mult=1.0), RELU, Pool("average", 3, 2)),
        replace(_dense(classes, 0.01), decay_mult=250.0, bias_decay_mult=0.0),
    )
    return Architecture(layers, input_shape)


def resnet(
    input_shape: Shape,
    classes: int,
    *,
    depth: int = 20,
    width: float = 1.0,
    shortcuts: bool = True,
    base_depth: int | None = None,
) -> Architecture:
    """He, Zhang, Ren and Sun's network for CIFAR-10.

    Args:
        input_shape: The images' height, width and channels.
        classes: The number of logits.
        depth: The number of weight layers, 6n + 2 for n blocks in each of three stages.
        width: Scales the stages' 16, 32 and 64 channels.
        shortcuts: False gives their plain network, which has the same weights.
        base_depth: If given, each residual branch is multiplied by base_depth/depth.

    Returns:
        The description, from which `depthjax.nn.Network` makes a module.

    Examples:
        >>> from depthjax.architecture import parameter_count
        >>> parameter_count(resnet((32, 32, 3), 10))
        269722
    """
    if depth < 8 or depth % 6 != 2:
        below = max(8, depth - (depth - 2) % 6)
        raise ValueError(f"depth must be 6n + 2, such as {below} or {below + 6}, not {depth}")
    if not width > 0:
        raise ValueError(f"width must be positive, not {width}")
    _check_depth(depth)

    def normalised(features: int, stride: int = 1, times: float = 1.0) -> tuple[Layer, Layer]:
        scaled = max(1, round(features * width))
        conv = Conv(scaled, 3, stride, padding=1, bias=False, init="he")
        return conv, BatchNorm(multiplier=times)

    scale = branch_scale(depth, base_depth) if shortcuts else 1.0
    layers: list[Layer] = [*normalised(16), RELU]
    for features, stride in ((16, 1), (32, 2), (64, 2)):
        for block in range(depth // 6):
            first = normalised(features, 1 if block else stride)
            body = (*first, RELU, *normalised(features, times=scale))
            layers += [Residual(body), RELU] if shortcuts else [*body, RELU]
    return Architecture((*layers, GlobalPool(), Dense(classes, init="he")), input_shape)


def vit(
    input_shape: Shape,
    classes: int,
    *,
    depth: int = 4,
    units: int = 64,
    heads: int = 4,
    patch: int = 4,
    base_depth: int | None = None,
) -> Transformer:
    """A small vision transformer.

    Args:
        input_shape: The images' height, width and channels.
        classes: The number of logits.
        depth: The number of blocks, each with attention and then a perceptron.
        units: The width of each token. The perceptrons are four times as wide.
        heads: The number of attention heads, which share the units.
        patch: The side of the square of pixels that becomes one token.
        base_depth: If given, each residual branch is multiplied by base_depth/depth.

    Returns:
        The description, from which `depthjax.nn.VisionTransformer` makes a module.

    Examples:
        >>> vit((32, 32, 3), 10, depth=8, base_depth=2).branch_scale
        0.25
    """
    _check_depth(depth)
    scale = branch_scale(depth, base_depth)
    return Transformer(tuple(input_shape), classes, depth, units, heads, patch, scale)


def branch_scale(depth: int, base_depth: int | None) -> float:
    """Return the factor on each residual branch (Dey and others 2025)."""
    return 1.0 if base_depth is None else base_depth / depth


def _check_depth(depth: int) -> None:
    most = MOST_LAYERS // 5  # no preset has more than five layers for each with a kernel
    if depth > most:
        raise ValueError(f"depth may be at most {most:,}, not {depth:,}")


def _conv(features: int, init: Init, padding: int = 2) -> Conv:
    return Conv(features, 5, padding=padding, init=init, bias_lr_mult=2.0)


def _dense(features: int, init: Init) -> Dense:
    return Dense(features, init=init, bias_lr_mult=2.0)
