"""A few numbers stored with a run, by which to tell whether code still does what it did."""

import jax
import numpy as np

from depthjax.data.inputs import InputSpec
from depthjax.data.preprocess import Scaling
from depthjax.training import evaluation
from depthjax.training.model import Classifier, Variables


def logits(
    model: Classifier, variables: Variables, scaling: Scaling, spec: InputSpec, count: int = 8
) -> np.ndarray:
    """Of seeded noise, since the user's examples may be private."""
    noise = np.random.RandomState(0).uniform(spec.low, spec.high, (count, *spec.shape))
    dtype = np.int32 if spec.kind == "tokens" else np.float32
    return evaluation.logits(model, variables, scaling, noise.astype(dtype))


def sizes(variables: Variables) -> np.ndarray:
    """A weighted sum for each array of parameters."""
    leaves = (np.ravel(leaf).astype(float) for leaf in jax.tree.leaves(variables["params"]))
    return np.array([leaf @ np.cos(np.arange(len(leaf))) for leaf in leaves])


def agree(found: np.ndarray, stored: np.ndarray, precision: str = "float32") -> bool:
    """To within what another device or version of JAX may change."""
    room = (1e-3 if precision == "float32" else 5e-2) * np.abs(np.nan_to_num(stored)).max(initial=0)
    return found.shape == stored.shape and np.allclose(
        found, stored, 0, room + 1e-6, equal_nan=True
    )
