"""Measures that depend on the weights alone: the path norm, and the distance from the start."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.extend.core
import jax.numpy as jnp
from jaxtyping import Array, Float

from depthjax import compilation
from depthjax.architecture.layers import LRN
from depthjax.bounds.domain import NotApplicable, require_only
from depthjax.measures.batching import StaticModule, Variables, full_precision
from depthjax.measures.folding import fold, is_call, kernels, trace
from depthjax.nn.network import Network

# The JAX primitives that a ReLU network may contain.
_PRIMITIVES = {
    *("dot_general", "conv_general_dilated", "add", "add_any", "sub", "mul", "div", "max", "abs"),
    *("reduce_sum", "reduce_max", "reduce_window_sum", "reduce_window_max", "reduce_window"),
    *("reshape", "transpose", "squeeze", "broadcast_in_dim", "concatenate", "stack", "split"),
    *("pad", "slice", "dynamic_slice", "gather", "rev", "iota", "select_n", "copy"),
    *("convert_element_type", "stop_gradient", "optimization_barrier", "sharding_constraint"),
    *("depthjax_convolution", "depthjax_dense", "depthjax_stage"),
}


@full_precision()
def path_norm(
    module: nn.Module, variables: Variables, input_shape: Sequence[int]
) -> Float[Array, ""]:
    """The sum, over paths from an input or a bias to a logit, of their squared weights' product.

    It is the sum of the logits at an input of ones, with batch norms folded and every parameter
    squared. So max pooling counts only its heaviest path, and average pooling their mean. Scaling
    one layer up and the next down changes nothing. Divide by the squared `margin` to remove the
    scale of the logits. A very deep network may need `jax.enable_x64`.

    Args:
        module: A network of linear layers, ReLUs, pooling and shortcuts.
        variables: Its variables. The result is differentiable in them.
        input_shape: The shape of one input, without the batch.

    Returns:
        The squared ℓ₂ path norm.

    Raises:
        NotApplicable: If anything else, such as tanh or a normalisation, acts on the paths.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> net = Network(Architecture([Dense(2, bias=False)], (1, 1, 1)))
        >>> variables = {"params": {"dense1": {"kernel": jnp.array([[1.0, -2.0]])}}}
        >>> float(path_norm(net, variables, (1, 1, 1)))
        5.0
    """
    return _path_norm(StaticModule(module, tuple(input_shape)), variables)


def squared_distance(
    module: nn.Module, variables: Variables, initial: Variables, input_shape: Sequence[int]
) -> Float[Array, ""]:
    """How far training moved the kernels, with batch norms folded in both networks.

    Args:
        module: The network.
        variables: Its trained variables. The result is differentiable in them.
        initial: The variables that training started from.
        input_shape: The shape of one input, without the batch.

    Returns:
        ‖w − w⁰‖², over the kernels and not the biases.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> net = Network(Architecture([Dense(2)], (1, 1, 3)))
        >>> initial = net.init(jax.random.key(0), jnp.ones((1, 1, 1, 3)))
        >>> moved = jax.tree.map(lambda array: array + 1, initial)
        >>> round(float(squared_distance(net, moved, initial, (1, 1, 3))), 3)
        6.0
    """
    return _squared_distance(StaticModule(module, tuple(input_shape)), variables, initial)


@functools.partial(compilation.jit, static_argnums=0)
def _path_norm(net: StaticModule, variables: Variables) -> Array:
    weights, unfold = fold(net, variables)
    if isinstance(net.module, Network):
        require_only(net.module.architecture, "ReLU", "max pooling", "batch norm", "shortcuts")
    elif others := sorted(_unsupported_operations(net, variables)):
        raise NotApplicable(f"it is for ReLU networks, and this one has {' and '.join(others)}")
    squared = unfold({name: array**2 for name, array in weights.items()})
    return net.logits(squared, jnp.ones((1, *net.input_shape))).sum()


@functools.partial(compilation.jit, static_argnums=0)
def _squared_distance(net: StaticModule, variables: Variables, initial: Variables) -> Array:
    return jnp.sum((kernels(net, variables) - kernels(net, initial)) ** 2)


def _unsupported_operations(net: StaticModule, variables: Variables) -> set[str]:
    """Return the operations in a user's module that a ReLU network would not contain."""

    def skip_norms(call: Callable[..., Any], args: tuple, kwargs: dict, context: Any) -> Any:
        if is_call(context, nn.BatchNorm):
            return (*args, *kwargs.values())[0]
        return call(*args, **kwargs)

    jaxpr, found = trace(net, variables, skip_norms).jaxpr, set()
    # Only operations that depend on the input or on the weights count. This leaves out the
    # initialisers that an NNX model runs again on each call.
    from_input, from_any = {id(jaxpr.invars[-1])}, {id(v) for v in jaxpr.invars if _is_real(v)}
    for equation in jaxpr.eqns:
        name, varies = equation.primitive.name, [id(v) in from_input for v in equation.invars]
        if (name in ("mul", "dot_general") and all(varies)) or (name == "div" and varies[1]):
            found.add("a product or ratio of activations")
        if any(varies):
            from_input.update(map(id, equation.outvars))
        if any(id(v) in from_any for v in equation.invars):
            from_any.update(map(id, equation.outvars))
            found.update(_primitives(equation))
    return found - _PRIMITIVES


def _primitives(equation: jax.extend.core.JaxprEqn) -> Iterator[str]:
    """Yield the names of the floating-point primitives in an equation, nested ones included."""
    inner = list(jax.extend.core.jaxprs_in_params(equation.params))
    for part in inner:
        for each in part.eqns:
            yield from _primitives(each)
    if not inner and any(map(_is_real, equation.outvars)):
        yield equation.primitive.name
    if isinstance(getattr(equation.params.get("stage"), "layer", None), LRN):
        yield "LRN"  # the one step of a stage that a ReLU network lacks


def _is_real(variable: Any) -> bool:
    """Return whether a variable is a float. Random keys and counters lie on no path."""
    return jnp.issubdtype(variable.aval.dtype, jnp.inexact)
