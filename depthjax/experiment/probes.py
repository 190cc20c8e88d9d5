"""Fingerprints that a run stores, so that `load_run` can tell whether code has changed since."""

import jax
import numpy as np

from depthjax.data.inputs import InputSpec
from depthjax.data.preprocess import Scaling
from depthjax.training import evaluation
from depthjax.training.model import Classifier, Variables


def logits(
    model: Classifier, variables: Variables, scaling: Scaling, spec: InputSpec, count: int = 8
) -> np.ndarray:
    """Return the logits of seeded noise. The user's own examples may be private."""
    noise = np.random.RandomState(0).uniform(spec.low, spec.high, (count, *spec.shape))
    dtype = np.int32 if spec.kind == "tokens" else np.float32
    return evaluation.logits(model, variables, scaling, noise.astype(dtype))


def sizes(variables: Variables) -> np.ndarray:
    """Return a weighted sum of each array of parameters."""
    leaves = (np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(variables["params"]))
    return np.array([leaf @ np.cos(np.arange(len(leaf))) for leaf in leaves])


def agree(found: np.ndarray, stored: np.ndarray, precision: str = "float32") -> bool:
    """Return whether two fingerprints differ by no more than another device or JAX could cause."""
    share = 1e-3 if precision == "float32" else 5e-2
    atol = share * np.abs(np.nan_to_num(stored)).max(initial=0) + 1e-6
    return found.shape == stored.shape and np.allclose(found, stored, 0, atol, equal_nan=True)
