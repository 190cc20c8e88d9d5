"""Folding batch norms into the layers before them.

Batch norm undoes any scaling of the kernel before it, so that kernel's own norm is meaningless.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from depthjax.architecture.layers import BatchNorm, FilterBank, Weighted, fold_batch_norm
from depthjax.architecture.shapes import Placed
from depthjax.bounds.domain import NotApplicable
from depthjax.measures.batching import StaticModule, Variables
from depthjax.nn.network import Network

Name = tuple[str, ...]
Named = dict[Name, Array]


class _Norm(NamedTuple):
    name: Name
    epsilon: float
    source: Name | None  # the linear layer that feeds this norm and nothing else
    multiplier: float = 1.0


def fold(net: StaticModule, variables: Variables) -> tuple[Named, Callable[[Named], Variables]]:
    """Return the folded parameters, and a function that turns such parameters into variables.

    A batch norm multiplies its source's kernel by s = scale/sqrt(var + ε), and keeps only a bias.
    A batch norm without a source also keeps s, as its scale.
    """
    leaves, structure = jax.tree.flatten_with_path(variables)
    boxed = jax.tree_util.GetAttrKey("value")
    arrays = {
        tuple(jax.tree_util.keystr((key,), simple=True) for key in path if key != boxed): leaf
        for path, leaf in leaves
    }
    weights = {name[1:]: array for name, array in arrays.items() if name[0] == "params"}
    tracked = {
        name[1:-1]
        for name in arrays
        if name[0] == "batch_stats" or (name[0] != "params" and name[-1] == "var")
    }
    norms = _norms(net, variables) if tracked else []
    if tracked != {norm.name for norm in norms}:
        raise NotApplicable(
            "it keeps batch statistics outside Linen's BatchNorm, so cannot be folded"
        )
    for name, epsilon, source, multiplier in norms:
        mean, var = (arrays["batch_stats", *name, key] for key in ("mean", "var"))
        if var.ndim != 1 or not (source or (*name, "scale") in weights):
            raise NotApplicable(f"its batch norm {'/'.join(name)} cannot be folded")
        scale, shift = weights.pop((*name, "scale"), 1), weights.get((*name, "bias"), 0)
        scaled = (*source, "kernel") if source else (*name, "scale")
        kernel = weights[scaled] if source else jnp.ones_like(var)
        bias = weights.pop((*source, "bias"), 0) if source else 0
        weights[scaled], weights[*name, "bias"] = fold_batch_norm(
            kernel, bias, multiplier * scale, multiplier * shift, mean, var, epsilon
        )

    def unfold(weights: Named) -> Variables:
        new = {("params", *name): array for name, array in weights.items()}
        for name, epsilon, source, multiplier in norms:
            bias = new["params", *name, "bias"] = weights[*name, "bias"] / multiplier
            one, zero = jnp.ones_like(bias), jnp.zeros_like(bias)
            new["batch_stats", *name, "var"] = one - epsilon
            new["batch_stats", *name, "mean"] = zero
            if ("params", *name, "bias") not in arrays:
                new["batch_stats", *name, "mean"] = -bias / weights.get((*name, "scale"), 1)
            new["params", *name, "scale"] = weights.get((*name, "scale"), one) / multiplier
            if source:
                new["params", *source, "bias"] = zero
        return jax.tree.unflatten(structure, [new.get(name, old) for name, old in arrays.items()])

    return weights, unfold


def kernels(net: StaticModule, variables: Variables) -> Array:
    """Return the vector w of all folded parameters that have several axes and are not biases."""
    weights = sorted(fold(net, variables)[0].items())
    found = [array.ravel() for name, array in weights if array.ndim > 1 and name[-1] != "bias"]
    if not found:
        raise NotApplicable("it has no kernels")
    return jnp.concatenate(found).astype(float)


def trace(net: StaticModule, variables: Variables, interceptor: Callable[..., Any]) -> Any:
    """Return the jaxpr of one example's logits, with each call of a submodule intercepted."""
    with nn.intercept_methods(interceptor):
        # The lambda is new on each call, since JAX caches traces and cannot see the interceptor.
        return jax.make_jaxpr(lambda *given: net.logits(*given))(
            variables, jnp.ones((1, *net.input_shape))
        )


def is_call(context: Any, *kinds: type) -> bool:
    return context.method_name == "__call__" and isinstance(context.module, kinds)


def _norms(net: StaticModule, variables: Variables) -> list[_Norm]:
    if isinstance(net.module, Network):
        return list(_norms_of_architecture(net.module.architecture.tree))
    norms = _norms_by_tracing(net, variables)
    sources = [norm.source for norm in norms if norm.source]
    is_shared = len(set(sources)) < len(sources) or len({n.name for n in norms}) < len(norms)
    if is_shared or not _feed_only_norms(net, variables, sources):
        raise NotApplicable(
            "a layer feeds both a batch norm and something else, so cannot be folded"
        )
    return norms


def _norms_of_architecture(path: tuple[Placed, ...]) -> Iterator[_Norm]:
    for before, placed in itertools.pairwise((*path[:1], *path)):
        yield from _norms_of_architecture(placed.body)
        yield from _norms_of_architecture(placed.shortcut)
        if isinstance(placed.layer, BatchNorm):
            is_linear = isinstance(before.layer, Weighted) and not isinstance(
                before.layer, FilterBank
            )
            source = (before.name,) if is_linear else None
            yield _Norm((placed.name,), placed.layer.epsilon, source, placed.layer.multiplier)


def _norms_by_tracing(net: StaticModule, variables: Variables) -> list[_Norm]:
    """Find a user's Linen batch norms, each with the layer whose output is its direct input."""
    outputs: list[tuple[Array, Name]] = []
    norms = []

    def watch(call: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        result, layer = call(*args, **kwargs), context.module
        if is_call(context, nn.Dense, nn.Conv, nn.ConvTranspose):
            outputs.append((result, layer.path))
        elif is_call(context, nn.BatchNorm):
            given = args[0] if args and layer.axis == -1 else None
            source = next((name for output, name in outputs if output is given), None)
            norms.append(_Norm(layer.path, layer.epsilon, source))
        return result

    trace(net, variables, watch)
    return list(dict.fromkeys(norms))


def _feed_only_norms(net: StaticModule, variables: Variables, sources: list[Name]) -> bool:
    """Return whether the outputs of the layers `sources` are used by batch norms alone.

    It replaces those outputs by shapes without values, so that any other use raises an error.
    """

    def replace_outputs(call: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        if is_call(context, nn.BatchNorm) and args:
            return jnp.zeros(args[0].shape, args[0].dtype)
        result = call(*args, **kwargs)
        if is_call(context, nn.Module) and context.module.path in sources:
            return jax.ShapeDtypeStruct(result.shape, result.dtype)
        return result

    try:
        trace(net, variables, replace_outputs)
    except (TypeError, ValueError, AttributeError):
        return False
    return True
