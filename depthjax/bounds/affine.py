"""A network's affine layers in evaluation mode, with each batch norm folded into its layer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from depthjax.architecture.layers import BatchNorm, Conv, Dense, Weighted, fold_batch_norm
from depthjax.architecture.shapes import Architecture, Placed

Variables = Mapping[str, Any]


@dataclass(frozen=True)
class Affine:
    """A layer with a kernel, a batch norm by itself, or a layer and the batch norm after it."""

    weighted: Placed | None
    norm: Placed | None = None

    @property
    def placed(self) -> Placed:
        """The single convolution or dense layer that is equivalent."""
        if self.weighted:
            return self.weighted
        assert self.norm
        *sides, features = self.norm.output
        return replace(self.norm, layer=Conv(features, 1) if sides else Dense(features))

    @property
    def has_bias(self) -> bool:
        return self.norm is not None or "bias" in self.placed.parameters

    @property
    def parameter_count(self) -> int:
        features = self.placed.output[-1]
        kernel = np.prod(self.placed.parameters["kernel"]) if self.weighted else features
        return int(kernel) + features * self.has_bias

    def arrays(self, variables: Variables) -> tuple[Any, Any]:
        """Return the folded kernel and bias, as NumPy or JAX arrays according to `variables`."""
        shape = self.placed.parameters["kernel"]
        own = variables["params"][self.weighted.name] if self.weighted else {}
        kernel = own["kernel"] if own else np.eye(shape[-1]).reshape(shape)
        bias = own.get("bias", np.zeros(shape[-1]))
        if not self.norm:
            return kernel, bias
        assert isinstance(self.norm.layer, BatchNorm)
        norm, running = (variables[name][self.norm.name] for name in ("params", "batch_stats"))
        scale, shift = (self.norm.layer.multiplier * norm[name] for name in ("scale", "bias"))
        moments = running["mean"], running["var"]
        return fold_batch_norm(kernel, bias, scale, shift, *moments, self.norm.layer.epsilon)


def affine_layers(architecture: Architecture) -> dict[str, Affine]:
    """Return the affine layers in the order of execution, each under its first layer's name."""
    found: dict[str, Affine] = {}

    def step(placed: Placed, before: Placed | None) -> Placed | None:
        if isinstance(placed.layer, Weighted):
            found[placed.name] = Affine(placed)
            return placed if placed.layer.traits.ingredients == ("kernels",) else None
        if isinstance(placed.layer, BatchNorm):
            found[(before or placed).name] = Affine(before, placed)
        return None

    architecture.walk(None, step, join=lambda *_: None, fork=lambda _: None)
    return found
