"""Flax Linen modules, and the layers behind them. All images are channels-last."""

from depthjax.nn.loss import MarginLoss
from depthjax.nn.network import Network
from depthjax.nn.normalisation import local_contrast_norm
from depthjax.nn.primitives import conv_general_dilated
from depthjax.nn.transformer import VisionTransformer

__all__ = [
    "MarginLoss",
    "Network",
    "VisionTransformer",
    "conv_general_dilated",
    "local_contrast_norm",
]
