"""How seeds are spread over devices and threads.

The choice follows rules and never timings, because it changes a seed's last bits.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax

from depthjax import host
from depthjax.training.step import SeedArgs, TrainStep

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """The arrangement of a batch of seeds. On a CPU only `per_device` affects a seed's bits.

    Attributes:
        per_device: The width of the `vmap`; 1 is no `vmap` at all.
        devices: How many local devices share the seeds.
        chunk: The number of steps whose row numbers go to the devices at once.
        loops: Whether a compiled call takes many steps, or one.
        accelerated: Whether the devices work apart from the host. The host then stays one call
            ahead, never ends an evaluation early, and shrinks the `vmap` as seeds finish.
    """

    per_device: int = 1
    devices: int = 1
    chunk: int = 256
    loops: bool = True
    accelerated: bool = False

    @property
    def width(self) -> int:
        return self.per_device * self.devices

    @property
    def placement(self) -> "Layout":
        """The layout without its training-only fields, so that evaluations share a compilation."""
        return Layout(self.per_device, self.devices)

    def slot(self, index: int) -> int:
        """Return a seed's position. Neighbours tend to finish together, so they are spread out."""
        return index % self.devices * self.per_device + index // self.devices

    def split(self, seeds: list[T]) -> list[list[T]]:
        """Divide seeds into lists of at most `width`."""
        return [seeds[start : start + self.width] for start in range(0, len(seeds), self.width)]


def choose(train_step: TrainStep, seeds: int, fit: int, per_device: int | None = None) -> Layout:
    """Return the layout for this many seeds, of which `fit` fit on one device."""
    wide = for_accelerators(train_step, seeds, fit, per_device)
    if jax.default_backend() != "cpu":
        return wide
    # A thread for each seed beats `vmap` here, and XLA's convolution is slow inside a loop.
    width = per_device or 1
    loops = width > 1 or "conv_general_dilated" not in str(train_step.model.trace)
    return replace(wide, per_device=width, loops=loops, accelerated=False)


def for_accelerators(
    train_step: TrainStep, seeds: int, fit: int, per_device: int | None = None
) -> Layout:
    """Return the layout that trains the seeds in as few batches as fit, all of one width."""
    devices = min(jax.local_device_count(), seeds)
    rounds = math.ceil(seeds / (fit * devices))
    chunk = min(max(2, 2**20 // train_step.batch_size), Layout.chunk)
    width = per_device or math.ceil(seeds / (rounds * devices))
    return Layout(width, devices, chunk, accelerated=True)


def threads(groups_that_fit: int) -> int:
    """Return how many groups of seeds train at once."""
    if jax.default_backend() != "cpu" or jax.local_device_count() > 1:
        return 1
    return max(1, min(host.cores(), groups_that_fit))


def device_bytes() -> float:
    """Return how much of one device's memory training may use."""
    return 0.7 * ((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host.memory())


def bytes_per_seed(train_step: TrainStep, args: SeedArgs) -> int:
    """Estimate one seed's memory by tracing a step, which also raises if it cannot run."""

    def residuals(state: Any, stored: Any, labels: Any) -> Any:
        params = state.variables["params"]
        return jax.vjp(lambda p: train_step.loss(p, state, args, stored, labels)[0], params)[1]

    state = jax.eval_shape(train_step.init, args)
    kept = jax.eval_shape(residuals, state, *train_step.batch_shapes)
    # The state is on the device and on the host; gradients match the weights and the residuals.
    return 2 * _bytes(state) + _bytes(state.variables) + 2 * _bytes(kept)


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
