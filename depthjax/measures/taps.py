"""Run a network so that each layer's output passes through a function, which may change it."""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from depthjax.architecture.layers import Residual, Weighted
from depthjax.architecture.shapes import Placed
from depthjax.measures.batching import Variables
from depthjax.nn.deferred import Deferred
from depthjax.nn.network import Network, add_layer, run_layers
from depthjax.training.adapters import FromNNX

Tap = Callable[[str, Array], Array]  # gets a layer's name and output, and returns the output


def tapped_logits(
    module: nn.Module, variables: Variables, inputs: Array, tap: Tap, only: Sequence[str] = ()
) -> Any:
    """Return the logits in evaluation mode, and call `tap` on each layer's output in order.

    In a preset, a layer is a convolution, a dense layer or a residual block, with the activation,
    pooling and normalisation that follow it. In another module, it is a submodule with parameters
    that the model calls itself, or through a `Sequential`. The patterns in `only`, such as
    "encoder/block*", choose layers by name, and reach submodules at any depth.
    """
    if isinstance(module, Network):
        return _of_network(module, variables, inputs, tap, only)
    calls = _Calls(tap, only, len(inputs))
    if isinstance(module, FromNNX):
        return _of_nnx(module, variables, inputs, calls)

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer, call = context.module, functools.partial(method, *args, **kwargs)
        if context.method_name != "__call__" or not layer.path or isinstance(layer, nn.Sequential):
            return call()
        return calls.through("/".join(layer.path), bool(layer.variables.get("params")), call)

    with nn.intercept_methods(intercept):
        return module.apply(variables, inputs, train=False, rngs={"params": jax.random.key(0)})


def _is_chosen(name: str, only: Sequence[str]) -> bool:
    """Return whether a pattern matches. As in a file's path, `*` does not match a slash."""
    return any(fnmatchcase(name, one) and name.count("/") == one.count("/") for one in only)


def _of_network(
    network: Network, variables: Variables, inputs: Array, tap: Tap, only: Sequence[str]
) -> Array:
    ends: dict[str, str] = {}  # from each layer's name to that of the last step that belongs to it
    for placed in network.architecture.tree:
        if isinstance(placed.layer, Weighted | Residual):
            ends[placed.name] = placed.name
        elif ends:
            ends[next(reversed(ends))] = placed.name
    names = {end: name for name, end in ends.items() if not only or _is_chosen(name, only)}

    def step(placed: Placed, x: Deferred) -> Deferred:
        found = (variables.get(kind, {}).get(placed.name, {}) for kind in ("params", "batch_stats"))
        return add_layer(placed, {key: one[key] for one in found for key in one}, x)

    def after(placed: Placed, x: Deferred) -> Deferred:
        return x.restart(tap(names[placed.name], x.array())) if placed.name in names else x

    return run_layers(network.architecture, inputs, network.lowering, step, after)


class _Calls:
    """Follows the calls of a module's submodules, and taps those that count as layers."""

    def __init__(self, tap: Tap, only: Sequence[str], batch_size: int) -> None:
        self._tap, self._only, self._batch_size = tap, only, batch_size
        self._open: list[str] = []  # the submodules that have been called and have not returned
        self._counts: Counter[str] = Counter()

    def through(self, name: str, has_params: bool, call: Callable[[], Any]) -> Any:
        if self._only:
            is_layer = _is_chosen(name, self._only) and name not in self._open
        else:
            is_layer = has_params and not self._open
        self._open.append(name)
        leaves, structure = jax.tree.flatten(output := call())
        self._open.pop()
        if not (is_layer and leaves and self._is_batch(leaves[0])):
            return output
        self._counts[name] += 1
        title = name if self._counts[name] == 1 else f"{name} (call {self._counts[name]})"
        return jax.tree.unflatten(structure, [self._tap(title, leaves[0]), *leaves[1:]])

    def _is_batch(self, leaf: Any) -> bool:
        """Return whether an output has real numbers for each example, unlike a position's."""
        shape = getattr(leaf, "shape", ())
        return shape[:1] == (self._batch_size,) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _of_nnx(module: FromNNX, variables: Variables, inputs: Array, calls: _Calls) -> Any:
    """NNX has no interceptors, so the `__call__` of each layer's class is replaced for a while."""
    from flax import nnx

    def wrapped(kind: Any, names: dict[int, str]) -> Callable[..., Any]:
        @functools.wraps(original := kind.__call__)
        def method(layer: Any, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(original, layer, *args, **kwargs)
            if id(layer) not in names:
                return call()
            has_params = bool(jax.tree.leaves(nnx.state(layer, nnx.Param)))
            return calls.through(names[id(layer)], has_params, call)

        return method

    def make(rngs: Any) -> Any:
        built, by_class = module.make(rngs), defaultdict[type, dict[int, str]](dict)
        for path, layer in nnx.iter_modules(built):
            if path and callable(layer) and not isinstance(layer, nnx.Sequential):
                by_class[type(layer)][id(layer)] = "/".join(map(str, path))
        for kind, names in by_class.items():
            patches.enter_context(mock.patch.object(kind, "__call__", wrapped(kind, names)))
        return built

    with contextlib.ExitStack() as patches:
        return module.clone(make=make).apply(variables, inputs, train=False)
