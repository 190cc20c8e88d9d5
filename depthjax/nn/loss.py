"""The margin losses as a Linen module."""

from typing import Literal

import flax.linen as nn
from jaxtyping import ArrayLike

from depthjax import losses


class MarginLoss(nn.Module):
    """Cross-entropy plus a weighted margin penalty, per example. It has no variables.

    Attributes:
        penalty: "none" (C), "margin" (C1) or "pairwise" (C2).
        weight: The penalty's weight λ.

    Examples:
        >>> import jax.numpy as jnp
        >>> round(float(MarginLoss("margin", 1.0).apply({}, jnp.array([2.0, 1.0, 0.0]), 0)), 4)
        0.7434
    """

    penalty: Literal["none", "margin", "pairwise"] = "margin"
    weight: ArrayLike = 1.0

    def __call__(self, logits: losses.Scores, labels: losses.Labels) -> losses.PerExample:
        match self.penalty:
            case "none":
                return losses.cross_entropy(logits, labels)
            case "margin":
                return losses.margin_cross_entropy(logits, labels, weight=self.weight)
            case "pairwise":
                return losses.pairwise_margin_cross_entropy(logits, labels, weight=self.weight)
        raise ValueError(f"penalty must be 'none', 'margin' or 'pairwise', not {self.penalty!r}")
