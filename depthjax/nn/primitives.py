"""The CPU kernels as JAX primitives, so that every transformation of JAX applies to them.

The kernels give a stage's values and gradients. Forward-mode and higher derivatives come from the
stage's definition in JAX, with only its convolution left to the kernels. Whether the kernels can
run is decided when a program is compiled, so a trace, and a run's id, never depend on it.

`_values` is a stage. Its JVP is `_tangents`, which is linear and whose transpose is `_gradients`.
A primitive takes and gives a fixed number of arrays, of which an empty one stands for None.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from depthjax import compilation
from depthjax.architecture.layers import LRN
from depthjax.nn import kernels
from depthjax.nn.convolution import LAYOUT, Convolution, convolve
from depthjax.nn.lowering import Lowering, default_lowering
from depthjax.nn.stage import Operands, Results, Stage, compute_in_jax, describe_call

_EMPTY = np.zeros(0, np.float32)
_LEAST_DENSE_WEIGHTS = 2**18
_OPERANDS, _RESULTS = len(Operands._fields), len(Results._fields)


def conv_general_dilated(lhs: Array, rhs: Array, *args: Any, **kwargs: Any) -> Array:
    """Convolve as `jax.lax.conv_general_dilated` does, by depthjax's kernels on a CPU.

    Pass it to Flax's `Conv`, in Linen or NNX. The kernels take two-dimensional convolutions in
    float32 and Flax's layout, without dilation or groups. Everything else is handed to `lax`.

    Args:
        lhs: The inputs.
        rhs: The kernel.
        args: The strides, the padding, and whatever else `lax` takes.
        kwargs: The same, by name.

    Returns:
        The convolution.

    Examples:
        >>> import flax.linen as nn
        >>> layer = nn.Conv(8, (3, 3), conv_general_dilated=conv_general_dilated)
        >>> layer.init_with_output(jax.random.key(0), jnp.ones((2, 5, 5, 3)))[0].shape
        (2, 5, 5, 8)
    """
    # Tracing lets `lax` check the arguments and bring them into one form.
    traced = jax.make_jaxpr(lambda *xs: lax.conv_general_dilated(*xs, *args, **kwargs))(lhs, rhs)
    given, types = traced.eqns[-1].params, (*traced.in_avals, *traced.out_avals)
    is_covered = (
        all(_suits_kernels(maps, 4) and maps.dtype == jnp.float32 for maps in types)
        and given["dimension_numbers"] == lax.conv_dimension_numbers(lhs.shape, rhs.shape, LAYOUT)
        and {*given["lhs_dilation"], *given["rhs_dilation"]} == {1}
        and given["feature_group_count"] == given["batch_group_count"] == 1
        and np.min(given["padding"]) >= 0
    )
    if not is_covered:
        return lax.conv_general_dilated(lhs, rhs, *args, **kwargs)
    how = Convolution(given["window_strides"], given["padding"], given["precision"])
    return _convolve(lhs, rhs, how, "kernels")


def compute(stage: Stage, operands: Operands, lowering: Lowering) -> Results:
    """Compute a stage in that lowering, or in JAX if the kernels do not cover it."""
    x, layer = operands.input, stage.layer
    if lowering != "kernels":
        return compute_in_jax(stage, operands, lowering, convolve)
    is_trivial = not (layer or stage.max_pool or stage.gives_moments) and operands.scale is None
    has_unusual_power = isinstance(layer, LRN) and layer.beta != 0.75
    if is_trivial or has_unusual_power or not _suits_kernels(jax.typeof(x), 4):
        return compute(stage, operands, "matmul" if default_lowering() == "kernels" else "native")
    if operands.shortcut is not None:  # the gradient then reads the activation from memory
        stage = replace(stage, keeps_activation=True)
    arrays = (jnp.asarray(array, jnp.float32) for array in _with_empties(operands))
    results = Results(*_with_nones(_values.bind(*arrays, stage=stage)))
    output, activation = jax.tree.map(lambda maps: maps.astype(x.dtype), results[:2])
    return results._replace(output=output, activation=activation)


def dense(x: Array, kernel: Array, lowering: Lowering) -> Array:
    """Return `x @ kernel`. XLA is as fast as the kernels on a matrix that fits in the cache."""
    types = jax.typeof(x), jax.typeof(kernel)
    is_covered = all(_suits_kernels(each, 2) and each.dtype == jnp.float32 for each in types)
    if lowering == "kernels" and is_covered and kernel.size >= _LEAST_DENSE_WEIGHTS:
        return _dense_form.bind(x, kernel, third=_OUTPUT)[0]
    return x @ kernel


def _suits_kernels(array: Any, axes: int) -> bool:
    is_sharded = array.manual_axis_type.varying or any(array.sharding.spec)
    return array.ndim == axes and array.size != 0 and array.dtype.itemsize <= 4 and not is_sharded


def _with_empties(arrays: Sequence[Any]) -> list[Any]:
    return [_EMPTY if array is None or type(array) is ad.Zero else array for array in arrays]


def _with_nones(arrays: Sequence[Any]) -> list[Any]:
    return [None if array.shape == _EMPTY.shape else array for array in arrays]


def _of_some(function: Callable[..., Any], arrays: Sequence[Any], **params: Any) -> Any:
    """Return `function` as a function of only some arrays, given as a dict by their positions."""
    return lambda some: function(*(some.get(i, array) for i, array in enumerate(arrays)), **params)


def _primitive(in_jax: Callable[..., list[Array]], handler: str | None = None) -> Primitive:
    """Make a primitive that `in_jax` defines, given arrays, a `lowering` and hashable options.

    `handler` names the function in kernels/handler.cc that computes it, if there is one.
    """
    primitive = Primitive(f"depthjax{in_jax.__name__}")
    primitive.multiple_results = True
    jitted = functools.cache(lambda **p: compilation.jit(functools.partial(primitive.bind, **p)))

    @primitive.def_impl
    def run_eagerly(*arrays: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return jitted(**params)(*arrays)

    @primitive.def_abstract_eval
    def result_types(*arrays: Any, **params: Any) -> Any:
        function = functools.partial(in_jax, lowering="native", **params)
        return jax.make_jaxpr(function)(*arrays).out_avals

    def lower(context: Any, *arrays: Any, **params: Any) -> Any:
        module = context.module_context
        is_here = list(module.platforms) == ["cpu"] and not module.lowering_parameters.for_export
        target = kernels.target() if is_here else None
        if target and handler:
            if handler == "RunStage":
                operands = Operands(*_with_nones(context.avals_in[:_OPERANDS]))
                params = describe_call(params["stage"], operands, is_backward="wanted" in params)
            return jax.ffi.ffi_lowering(f"{target}_{handler}")(context, *arrays, **params)
        lowering = "kernels" if target else "matmul" if is_here else "native"
        return mlir.lower_fun(in_jax)(context, *arrays, lowering=lowering, **params)

    def batch(_: Any, arrays: Any, axes: Any, **params: Any) -> Any:
        mapped = {i: jnp.moveaxis(arrays[i], a, 0) for i, a in enumerate(axes) if a is not None}
        if not mapped:
            results = primitive.bind(*arrays, **params)
        elif default_lowering() == "kernels" and in_jax is not _dense:  # XLA batches that well
            results = lax.map(_of_some(primitive.bind, arrays, **params), mapped)
        else:
            results = jax.vmap(_of_some(in_jax, arrays, lowering="native", **params))(mapped)
        return results, [0 if mapped else None] * len(results)

    def differentiate(arrays: Any, tangents: Any, **params: Any) -> Any:
        moving = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
        function = _of_some(in_jax, arrays, lowering="kernels", **params)
        return jax.jvp(function, ({i: arrays[i] for i in moving},), (moving,))

    mlir.register_lowering(primitive, lower)
    batching.fancy_primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = differentiate
    return primitive


def _stage(*operands: Array, stage: Stage, lowering: Lowering) -> list[Array]:
    results = compute_in_jax(stage, Operands(*_with_nones(operands)), lowering, _convolve)
    winners = jnp.zeros(results.output.shape if stage.max_pool else 0, jnp.int32)
    return _with_empties(results._replace(winners=winners))


def _stage_tangents(*arrays: Array, **params: Any) -> list[Array]:
    """Take the operands, the results and the operands' tangents to the results' tangents."""
    tangents = _with_nones(arrays[_OPERANDS + _RESULTS :])
    moving = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}
    function = _of_some(_stage, arrays[:_OPERANDS], **params)
    return jax.jvp(function, ({i: arrays[i] for i in moving},), (moving,))[1][:-1]


def _stage_gradients(*arrays: Array, wanted: tuple[int, ...], **params: Any) -> list[Array]:
    """Take the operands, the results and the results' gradients to the wanted operands'."""
    function = _of_some(_stage, arrays[:_OPERANDS], **params)
    _, pull_back = jax.vjp(lambda some: function(some)[:-1], {i: arrays[i] for i in wanted})
    (gradients,) = pull_back(list(arrays[_OPERANDS + _RESULTS :]))
    return [gradients.get(i, _EMPTY) for i in range(_OPERANDS)]


def _differentiate_values(operands: Any, tangents: Any, *, stage: Stage) -> Any:
    results = _values.bind(*operands, stage=stage)
    changes = _tangents.bind(*operands, *results, *_with_empties(tangents), stage=stage)
    return results, [*changes, ad.Zero(jax.typeof(results[-1]).to_tangent_aval())]


def _transpose_tangents(result_gradients: Any, *arrays: Any, stage: Stage) -> list[Any]:
    saved, tangents = arrays[: _OPERANDS + _RESULTS], arrays[_OPERANDS + _RESULTS :]
    wanted = tuple(i for i, tangent in enumerate(tangents) if ad.is_undefined_primal(tangent))
    given = map(ad.instantiate_zeros, result_gradients)
    gradients = _gradients.bind(*saved, *given, stage=stage, wanted=wanted)
    return [None] * len(saved) + _with_nones(gradients)


# A convolution and its two gradients are the three derivatives of one trilinear form, the sum of
# output·convolve(input, kernel). So one primitive that takes two of these arrays to the gradient of
# the third is closed under all differentiation. The same holds for a dense layer.
_INPUT, _KERNEL, _OUTPUT = range(3)


def _convolve(x: Array, kernel: Array, how: Convolution, lowering: Lowering) -> Array:
    if lowering != "kernels":
        return convolve(x, kernel, how, lowering)
    shapes = x.shape, kernel.shape
    return _convolution_form.bind(x, kernel, how=how, third=_OUTPUT, shapes=shapes)[0]


def _convolution(*two: Array, how: Convolution, third: int, shapes: Any, lowering: Lowering) -> Any:
    def function(x: Array, kernel: Array) -> Array:
        return compute(Stage(layer=how), Operands(x, kernel=kernel), lowering).output

    if third == _OUTPUT:
        return [function(*two)]
    _, pull_back = jax.vjp(
        lambda varied: function(*((varied, two[0]) if third == _INPUT else (two[0], varied))),
        jnp.zeros(shapes[third], jnp.float32),
    )
    return list(pull_back(two[1]))


def _dense(*two: Array, third: int, lowering: Lowering) -> list[Array]:
    return [jnp.einsum(("if,nf->ni", "ni,nf->if", "ni,if->nf")[third], *two)]


def _trilinear(primitive: Primitive) -> Primitive:
    """Give a primitive that takes two arrays of a trilinear form to the third its derivatives."""

    def differentiate(two: Any, tangents: Any, **params: Any) -> Any:
        bind = _of_some(primitive.bind, two, **params)
        parts = [bind({i: t})[0] for i, t in enumerate(tangents) if type(t) is not ad.Zero]
        return bind({}), [functools.reduce(jnp.add, parts)]

    def transpose(gradients: Any, *two: Any, third: int, **params: Any) -> list[Any]:
        three = [*two[:third], ad.instantiate_zeros(gradients[0]), *two[third:]]
        linear = [ad.is_undefined_primal(array) for array in three].index(True)
        (gradient,) = primitive.bind(*three[:linear], *three[linear + 1 :], third=linear, **params)
        return [gradient if ad.is_undefined_primal(array) else None for array in two]

    ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = differentiate, transpose
    return primitive


_values = _primitive(_stage, "RunStage")
_tangents = _primitive(_stage_tangents)
_gradients = _primitive(_stage_gradients, "RunStage")
_convolution_form = _trilinear(_primitive(_convolution))
_dense_form = _trilinear(_primitive(_dense, "RunDense"))
ad.primitive_jvps[_values] = _differentiate_values
ad.primitive_transposes[_tangents] = _transpose_tangents
