"""Collects a network's layers into stages, so that each stage can be computed in one pass."""

from dataclasses import dataclass, field, replace
from typing import Any

from jaxtyping import Array

from depthjax.nn.lowering import Lowering
from depthjax.nn.primitives import compute
from depthjax.nn.stage import Operands, Results, Stage

# The steps of a stage, in its order.
NOTHING, AFFINE, SHORTCUT, RELU, LAYER, MAX_POOL = range(6)


@dataclass
class Deferred:
    """An array, with the steps that are yet to be applied to it."""

    operands: Operands
    lowering: Lowering
    stage: Stage = field(default_factory=Stage)
    last_step: int = NOTHING
    branched_from: "Deferred | None" = None  # the shortcut, which gets this stage's activation

    def restart(self, array: Array) -> "Deferred":
        """Return `array` with no steps, in the same lowering."""
        return Deferred(Operands(array), self.lowering)

    def then(self, step: int, arrays: dict[str, Any] | None = None, **fields: Any) -> "Deferred":
        """Add a step to the stage, or begin a new stage if the step comes too late for this one."""
        base = self if self.last_step < step else self.restart(self.array())
        operands, stage = base.operands._replace(**arrays or {}), replace(base.stage, **fields)
        return replace(base, operands=operands, stage=stage, last_step=step)

    def branch(self) -> "Deferred":
        """Prepare for use by both a residual block's body and its shortcut.

        If no layer is pending, the body's first stage also keeps its activation for the shortcut.
        """
        if NOTHING < self.last_step < LAYER:
            self.branched_from, self.last_step = self, RELU
        else:
            self.array()
        return self

    def array(self) -> Array:
        """Apply the steps, and return the result."""
        return self.results().output

    def results(self, *, moments: bool = False) -> Results:
        """Apply the steps, and remember their output for any later use."""
        origin = self.branched_from if self.last_step >= LAYER else None
        stage = replace(self.stage, keeps_activation=origin is not None, gives_moments=moments)
        results = compute(stage, self.operands, self.lowering)
        vars(self).update(vars(self.restart(results.output)))
        if origin:
            vars(origin).update(vars(self.restart(results.activation)))
        return results
