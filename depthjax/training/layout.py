"""How seeds are laid out over devices and threads. By rule, never by timing."""

import gc
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from depthjax import host
from depthjax.training.step import SeedArgs, TrainStep

T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """On a CPU a seed's bits depend on `per_device` and nothing else.

    Attributes:
        per_device: The width of the `vmap`; 1 is no `vmap` at all.
        devices: How many local devices share the group.
        chunk: The steps whose batches go to the devices at once.
        loops: Whether a compiled call takes many steps, or one.
        accelerated: Whether the devices work apart from the host. It then stays a call ahead,
            does not look into an evaluation, and narrows a group once half of it has finished.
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
    def seating(self) -> "Layout":
        """With only what a program that takes no steps depends on."""
        return Layout(self.per_device, self.devices)

    def slot(self, index: int) -> int:
        """Seeds are dealt out in turn, since neighbours tend to finish together."""
        return index % self.devices * self.per_device + index // self.devices


def lay_out(program: TrainStep, seeds: int, fit: int, per_device: int | None = None) -> Layout:
    """For so many seeds, of which `fit` fit on one device."""
    wide = for_accelerators(program, seeds, fit, per_device)
    if jax.default_backend() != "cpu":
        return wide
    # A thread for each seed beats `vmap` here, and XLA's convolution crawls inside a loop.
    width = per_device or 1
    loops = width > 1 or "conv_general_dilated" not in str(program.model.trace)
    return replace(wide, per_device=width, loops=loops, accelerated=False)


def for_accelerators(
    program: TrainStep, seeds: int, fit: int, per_device: int | None = None
) -> Layout:
    """As few groups as fit, of equal widths."""
    devices = min(jax.local_device_count(), seeds)
    rounds = math.ceil(seeds / (fit * devices))
    chunk = min(max(2, 2**20 // program.batch_size), Layout.chunk)
    width = per_device or math.ceil(seeds / (rounds * devices))
    return Layout(width, devices, chunk, accelerated=True)


class WidthLimits:
    """Remembers how wide each program's groups may be, once memory has run out."""

    def __init__(self) -> None:
        self._widest: dict[TrainStep, int] = {}

    def work_off(
        self,
        program: TrainStep,
        layout: Layout,
        waiting: Callable[[], list[T]],
        train: Callable[[Layout, list[T]], None],
    ) -> None:
        """Train groups of what is `waiting`, and halve their width whenever memory runs out."""
        while some := waiting():
            width = min(layout.per_device, self._widest.get(program, layout.per_device))
            try:
                train(replace(layout, per_device=width), some[: width * layout.devices])
                continue
            except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either
                if width == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                    raise
            self._widest[program] = math.ceil(width / 2)
            host.console.print(
                f"Memory ran out with {width} seeds on a device. "
                f"Going on with {self._widest[program]}."
            )
            gc.collect()  # the failed group's arrays


def threads(groups_that_fit: int) -> int:
    """How many groups train at once."""
    if jax.default_backend() != "cpu" or jax.local_device_count() > 1:
        return 1
    return max(1, min(host.cores(), groups_that_fit))


def device_bytes() -> float:
    """What training may take of one device."""
    return 0.7 * ((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or host.memory())


def bytes_per_seed(program: TrainStep, hyper: SeedArgs) -> int:
    """From tracing a step, which also finds whatever keeps it from running."""
    example = program.model.batch
    stored = jax.ShapeDtypeStruct((program.batch_size, *example.shape[1:]), example.dtype)
    labels = jax.ShapeDtypeStruct((program.batch_size,), jnp.int32)

    def residuals(state: Any, stored: Any, labels: Any) -> Any:
        params = state.variables["params"]
        return jax.vjp(lambda p: program.loss(p, state, hyper, stored, labels)[0], params)[1]

    state = jax.eval_shape(program.init, hyper)
    kept = jax.eval_shape(residuals, state, stored, labels)
    # The state is on the device and on the host; gradients match the weights and the residuals.
    return 2 * _bytes(state) + _bytes(state.variables) + 2 * _bytes(kept)


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
