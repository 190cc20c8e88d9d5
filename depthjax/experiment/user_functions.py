"""A function that a config names, with its numeric arguments traced wherever it allows that."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np


def numbers(args: Mapping[str, Any]) -> dict[str, np.float32]:
    """Return the arguments that are plain numbers, in the type in which they are traced."""
    return {
        name: np.float32(value)
        for name, value in args.items()
        if type(value) in (int, float) and abs(value) < 2**24  # float32 holds such integers exactly
    }


@dataclass(frozen=True)
class UserFunction:
    """A loss, or a function that builds an optimiser.

    Attributes:
        traced: The names of the `args` that each seed passes to the compiled step. The other
            arguments are compiled in.
    """

    function: Callable[..., Any]
    args: Mapping[str, Any]
    traced: tuple[str, ...] = ()

    @property
    def compiled_args(self) -> dict[str, Any]:
        """The arguments, with "traced" in place of each value that compiles nothing."""
        return dict(self.args) | dict.fromkeys(self.traced, "traced")

    def given(self, values: Mapping[str, Any]) -> Callable[..., Any]:
        """Return the function with its arguments filled in, the traced ones from `values`."""
        traced = {name: values[name] for name in self.traced}
        return functools.partial(self.function, **dict(self.args) | traced)

    def with_traced_numbers(self, use: Callable[[Callable[..., Any]], Any]) -> Self:
        """Find the numbers that can be traced, by tracing `use(function)` with each in turn.

        A number stays compiled in if the function needs its value, as for a shape or an `if`.
        """

        def is_traceable(name: str) -> bool:
            def with_value(value: Any) -> Any:
                return use(replace(self, traced=(name,)).given({name: value}))

            try:
                jaxpr = jax.make_jaxpr(with_value)(np.float32(0)).jaxpr
            except Exception:
                return False
            # After a test such as `isinstance(x, float)`, a traced number may be silently ignored.
            return any(used is jaxpr.invars[0] for step in jaxpr.eqns for used in step.invars)

        return replace(self, traced=tuple(filter(is_traceable, numbers(self.args))))
