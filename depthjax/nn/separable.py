"""The old place of `Lowering`, until its callers have moved."""

from depthjax.nn.lowering import Lowering

__all__ = ["Lowering"]
