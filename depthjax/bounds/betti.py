"""Sun's bound on the Betti numbers of a network's decision regions."""

import math

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depthjax.architecture.layers import Activation, FilterBank
from depthjax.architecture.shapes import Architecture
from depthjax.bounds.affine import affine_layers
from depthjax.bounds.domain import NotApplicable, floats, require_only, within

# Each activation's Pfaffian complexity: the chain's degree, the polynomial's degree, chain length.
_COMPLEXITY = {"tanh": (2, 1, 1), "sigmoid": (2, 1, 1), "arctan": (3, 1, 2)}


def log_betti(
    hidden: ArrayLike,
    depth: ArrayLike,
    *,
    classes: ArrayLike,
    inputs: ArrayLike,
    activation: str = "tanh",
    constant: ArrayLike = 1.0,
) -> Array:
    """An upper bound on the sum of Betti numbers, for `hidden` units in `depth` weight layers.

    `constant` stands for the paper's O(·), so the result is an index. The activation is "tanh",
    "sigmoid" or "arctan", and `inputs` may not exceed `hidden` (twice that for arctan).

    Args:
        hidden: The total number of hidden units.
        depth: The number of weight layers, at least 2.
        classes: The number of classes, K.
        inputs: The number of inputs.
        activation: The activation of the hidden units.
        constant: The constant that the paper's O(·) hides.

    Returns:
        The logarithm of the index.

    Examples:
        >>> found = log_betti(384, 3, classes=10, inputs=256)
        >>> print(f"{found:.0f}")
        56620
    """
    if activation not in _COMPLEXITY:
        raise ValueError(f"activation must be one of {', '.join(_COMPLEXITY)}, not {activation!r}")
    alpha, beta, eta = _COMPLEXITY[activation]
    hidden, depth, classes, inputs, constant = floats(hidden, depth, classes, inputs, constant)
    chain = hidden * eta
    degree = (alpha + beta - 1 + alpha * beta) * (depth - 1) + alpha * beta
    return within(
        (inputs + 1) * jnp.log(classes - 1)
        + chain * (chain - 1) / 2 * math.log(2)
        + (inputs + chain) * jnp.log(constant * inputs * (degree + beta)),
        (inputs >= 1) & (inputs <= chain) & (depth >= 2) & (classes >= 2) & (constant > 0),
    )


def log_network_betti(architecture: Architecture) -> Array:
    """`log_betti` for a described network. Raises `NotApplicable` if it is not covered.

    Args:
        architecture: The network's description.

    Returns:
        The logarithm of the index.

    Examples:
        >>> from depthjax.architecture import mlp
        >>> found = log_network_betti(mlp((16, 16, 1), 10, activation="tanh"))
        >>> print(f"{found:.0f}")
        56620
    """
    require_only(architecture, "tanh", "sigmoid", "arctan", "gains", "batch norm")
    layers = [affine.placed for affine in affine_layers(architecture).values()]
    used = [name for name in _COMPLEXITY if name in architecture.ingredients]
    if not used or len(layers) < 2:
        raise NotApplicable("it needs a hidden layer with an activation")
    activations = sum(isinstance(layer, Activation | FilterBank) for layer in architecture.layers)
    if activations >= len(layers):
        raise NotApplicable("it allows one activation for each hidden layer")
    activation = max(used, key=_COMPLEXITY.__getitem__)
    hidden = sum(math.prod(placed.output) for placed in layers[:-1])
    inputs = math.prod(architecture.input_shape)
    if (least := math.ceil(inputs / _COMPLEXITY[activation][2])) > hidden:
        raise NotApplicable(f"{inputs:,} inputs need at least {least:,} hidden units")
    depth, classes = len(layers), architecture.classes
    return log_betti(hidden, depth, classes=classes, inputs=inputs, activation=activation)
