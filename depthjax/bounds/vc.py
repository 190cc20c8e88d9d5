"""Bounds on the VC dimension V of a two-class network."""

import contextlib
import math
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depthjax.architecture import counts
from depthjax.architecture.layers import Activation, Dense, Dropout, FilterBank
from depthjax.architecture.shapes import Architecture
from depthjax.bounds.affine import affine_layers
from depthjax.bounds.domain import NotApplicable, PerLayer, floats, layered, require_only, within

Method = Literal["index", "printed_index", "karpinski_macintyre", "bhlm", "lower"]

_FROM_UPPER_VC = {
    *("vc_karpinski_macintyre", "kabkab_vc", "supported_epsilon"),
    *("sample_size", "shift_sample_size", "shift_sample_size_printed"),
}


def log_vc_index(depth: ArrayLike, log_operations: ArrayLike, *, alpha: ArrayLike = 1.0) -> Array:
    """Kabkab's V ≤ α·(d·q)². The paper never gives α, so this is an index and not a bound.

    Args:
        depth: d, the number of convolutional stages.
        log_operations: The logarithm of q, from `architecture.operation_count`.
        alpha: The constant α.

    Returns:
        The logarithm of the index.

    Examples:
        >>> found = log_vc_index(3, math.log(1000))
        >>> print(f"{jnp.exp(found):.2g}")
        9e+06
    """
    depth, log_q, alpha = floats(depth, log_operations, alpha)
    return within(jnp.log(alpha) + 2 * (jnp.log(depth) + log_q), depth >= 1, log_q >= 0, alpha > 0)


def log_vc_karpinski_macintyre(
    log_parameters: ArrayLike, log_steps: ArrayLike, log_exponentials: ArrayLike
) -> Array:
    """V ≤ u² + 11u·(T + log₂ 9u) with u = t·(E + 1), for T arithmetic steps and E exponentials.

    Args:
        log_parameters: The logarithm of t, the number of parameters.
        log_steps: The logarithm of T.
        log_exponentials: The logarithm of E.

    Returns:
        The logarithm of the bound.

    Examples:
        >>> found = log_vc_karpinski_macintyre(math.log(100), math.log(1000), math.log(10))
        >>> print(f"{jnp.exp(found):.3g}")
        1.35e+07
    """
    log_t, log_steps, log_e = floats(log_parameters, log_steps, log_exponentials)
    log_u = log_t + jnp.logaddexp(log_e, 0)
    log_work = jnp.logaddexp(log_steps, jnp.log((math.log(9) + log_u) / math.log(2)))
    return within(log_u + jnp.logaddexp(log_u, math.log(11) + log_work), log_t >= 0, log_steps >= 0)


def log_vc_bhlm(parameters: PerLayer, units: PerLayer) -> Array:
    """Bartlett, Harvey, Liaw and Mehrabian's bound for ReLU networks, from each layer's counts.

    V ≤ L + S·log₂(4eR·log₂ 2eR), where S sums the cumulative parameters and R = Σ i·unitsᵢ.

    Args:
        parameters: Each layer's weights and biases.
        units: Each layer's units, the last being the one output.

    Returns:
        The logarithm of the bound.

    Examples:
        >>> found = log_vc_bhlm([1040, 17], [16, 1])
        >>> print(f"{jnp.exp(found):.3g}")
        2.17e+04
    """
    parameters, units = layered([parameters, units])
    depth = units.shape[-1]
    total = parameters.cumsum(-1).sum(-1)
    reach = 2 * math.e * (units * jnp.ones_like(units).cumsum(-1)).sum(-1)
    bound = depth + total * (jnp.log2(2 * reach) + jnp.log2(jnp.log2(reach)))
    return within(jnp.log(bound), units.sum(-1) > 2, ((units >= 1) & (parameters >= 1)).all(-1))


def vc_lower(inputs: ArrayLike, width: ArrayLike) -> Array:
    """V ≥ 2·inputs·⌊width/3⌋, for a ReLU network with biases whose first layer has that width.

    Args:
        inputs: The number of inputs.
        width: The units of the first hidden layer.

    Returns:
        The lower bound itself, not its logarithm.

    Examples:
        >>> found = vc_lower(64, 30)
        >>> print(f"{found:.0f}")
        1280
    """
    inputs, width = floats(inputs, width)
    return within(2 * inputs * (width // 3), inputs >= 1, width >= 1)


def log_network_vc(architecture: Architecture, method: Method) -> Array:
    """A VC bound or index for an `Architecture`. Raises `NotApplicable` if it is not covered.

    Args:
        architecture: The description of a network with two classes.
        method: Kabkab's index, with the real sides of the maps or as printed; one of the two upper
            bounds; or the lower bound.

    Returns:
        The logarithm of that figure.

    Examples:
        >>> from depthjax.architecture import lcn
        >>> f"{math.exp(log_network_vc(lcn((64, 64, 3), 2), 'index')):.2g}"
        '5.2e+18'
    """
    methods = {
        "index": lambda net: _index(net, "output"),
        "printed_index": lambda net: _index(net, "printed"),
        "karpinski_macintyre": _karpinski_macintyre,
        "bhlm": _bhlm,
        "lower": _lower,
    }
    if method not in methods:
        raise ValueError(f"method must be one of {', '.join(methods)}, not {method!r}")
    if architecture.classes != 2:
        raise NotApplicable(f"it is for two classes, not {architecture.classes}")
    return methods[method](architecture)


def log_best_vc(architecture: Architecture) -> tuple[Array, str]:
    """Return an explicit bound on log V if one covers the network, else the index, and its kind."""
    for method in ("bhlm", "karpinski_macintyre"):
        with contextlib.suppress(NotApplicable):
            return log_network_vc(architecture, method), "bound"
    if architecture.classes == 2 and not counts.stages(architecture):
        raise NotApplicable("no VC bound covers this network")
    return log_network_vc(architecture, "index"), "index"


def unchecked_note(quantity: str, architecture: Architecture) -> str | None:
    """Return a caveat if this row of `bounds` or `certify` uses Karpinski and Macintyre's bound."""
    if quantity not in _FROM_UPPER_VC:
        return None
    try:
        log_network_vc(architecture, "karpinski_macintyre")
    except NotApplicable:
        return None
    return "Karpinski and Macintyre's constants are recalled, not checked against a source"


def operations(architecture: Architecture, form: str = "output") -> list[int]:
    """Return the summands of the operation count q, or raise NotApplicable."""
    if not counts.stages(architecture):
        raise NotApplicable("it is for convolutional networks")
    try:
        return counts.operation_terms(architecture, form)
    except ValueError as error:
        raise NotApplicable(str(error)) from None


def _index(architecture: Architecture, form: str) -> Array:
    terms = operations(architecture, form)
    return log_vc_index(len(terms), math.log(sum(terms)))


def _karpinski_macintyre(architecture: Architecture) -> Array:
    banks = [stage.conv.layer for stage in counts.stages(architecture)]
    others = {layer.name for layer in architecture.layers if isinstance(layer, Activation)}
    if not banks or not all(isinstance(bank, FilterBank) for bank in banks) or others - {"relu"}:
        raise NotApplicable("its steps are counted for Kabkab's filter banks with ReLU")
    if any(getattr(layer, "form", None) == "root" for layer in architecture.layers):
        raise NotApplicable('it allows no square root, so it needs lcn_form = "printed"')
    require_only(architecture, "tanh", "gains", "ReLU", "max pooling", "printed LCN")
    found = counts.parameter_count, counts.step_count, counts.exponential_count
    return log_vc_karpinski_macintyre(*(math.log(count(architecture)) for count in found))


def _bhlm(architecture: Architecture) -> Array:
    """Count each layer's parameters and units. A second ReLU or max pool starts a new layer."""
    require_only(architecture, "ReLU", "max pooling", "batch norm", "shortcuts")
    layers = affine_layers(architecture)
    parameters: list[int] = []
    units: list[int] = []
    used: set[str] = set()
    for placed in architecture.placed:
        (kind,), inputs = placed.layer.traits.ingredients, math.prod(placed.input)
        if placed.name in layers:
            parameters.append(layers[placed.name].parameter_count)
            units.append(math.prod(placed.output))
            used = set()
        elif kind in ("average pooling", "shortcuts") and used:
            used = {"ReLU", "max pooling"}
        elif kind in ("ReLU", "max pooling") and units:
            if kind in used:
                parameters, units, used = [*parameters, 1], [*units, inputs], set()
            units[-1] = max(units[-1], inputs)
            if kind == "max pooling":
                units[-1] += math.prod(placed.output) * math.comb(placed.layer.traits.pool_cells, 2)
            used.add(kind)
    units[-1] = 1  # the two logits decide by their difference
    if sum(units) <= 2:
        raise NotApplicable("it needs more than two units")
    return log_vc_bhlm(parameters, units)


def _lower(architecture: Architecture) -> Array:
    layers = [layer for layer in architecture.layers if not isinstance(layer, Dropout)]
    start = next(index for index, layer in enumerate(layers) if isinstance(layer, Dense))
    first, *rest = head = layers[start:]
    dense = [layer for layer in head if isinstance(layer, Dense)]
    if rest[:1] != [Activation("relu")] or {*rest} - {*dense, Activation("relu")}:
        raise NotApplicable("it needs a dense hidden layer with ReLU")
    assert isinstance(first, Dense)
    if first.features < 3 or not all(layer.bias for layer in dense):
        raise NotApplicable("it needs biases and at least three hidden units")
    return jnp.log(vc_lower(1 if start else math.prod(architecture.input_shape), first.features))
