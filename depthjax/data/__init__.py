"""From files to arrays, and from arrays to the examples that each run trains and tests on."""

from depthjax.data.dataset import Dataset, Split
from depthjax.data.sources import load

__all__ = ["Dataset", "Split", "load"]
