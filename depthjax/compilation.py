"""`jax.jit`, with a workaround for the one jaxlib that compiles some CPU programs wrongly.

jaxlib 0.10.2, the newest for Python 3.11, can give wrong values when it fuses a matrix product
into a reduction (https://github.com/jax-ml/jax/issues/39103). `XLA_FLAGS` is read only once, when
JAX starts, and would also change the user's own programs. So each of our programs is compiled with
an option that leaves products and convolutions to YNNPACK, as by default, but not reductions.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jaxlib

NEEDS_WORKAROUND = jaxlib.__version__ == "0.10.2"

_WITHOUT_FUSED_REDUCTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}


def jit(
    function: Callable[..., Any], compiler_options: dict[str, Any] | None = None, **options: Any
) -> Callable[..., Any]:
    """Compile `function` as `jax.jit` does. The whole package uses this in its place."""
    if not NEEDS_WORKAROUND:
        return jax.jit(function, compiler_options=compiler_options, **options)
    from jax._src.core import trace_state_clean  # private, but only this one version gets here

    safe_options = _WITHOUT_FUSED_REDUCTIONS | (compiler_options or {})
    outermost = jax.jit(function, compiler_options=safe_options, **options)
    nested = jax.jit(function, **options)  # JAX refuses compiler options within a transformation

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (outermost if trace_state_clean() else nested)(*args, **kwargs)

    return call
