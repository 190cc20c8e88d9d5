"""Convert a trained model to and from a run's record and arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from depthjax.architecture.shapes import Architecture
from depthjax.bounds.domain import NotApplicable
from depthjax.config.models import from_tables
from depthjax.data.preprocess import Scaling
from depthjax.store.records import Record


def to_arrays(variables: Mapping[str, Any], scaling: Scaling) -> dict[str, np.ndarray]:
    """Return arrays under names such as "variables/params/conv1/kernel".

    Types that are not NumPy's numbers, such as bfloat16, are stored exactly as float32.
    """
    tree = {"variables": variables, "scaling": scaling._asdict()}
    return {
        _name(path): np.asarray(leaf, None if np.issubdtype(leaf.dtype, np.number) else np.float32)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(arrays: Mapping[str, np.ndarray], like: Any = None) -> tuple[Any, Scaling]:
    """Return the variables and the input scaling.

    A user's module needs `like`, the shapes of its variables, to get back its own types, names
    and metadata. Without it the variables are plain nested dicts, as a preset's are.
    """
    tree = traverse_util.unflatten_dict({name: arrays[name] for name in arrays if "/" in name}, "/")
    if like is not None:
        tree["variables"] = jax.tree.map_with_path(
            lambda path, shape: arrays[f"variables/{_name(path)}"].astype(shape.dtype), like
        )
    return tree["variables"], Scaling(**tree["scaling"])


def _name(path: Any) -> str:
    return "/".join(jax.tree_util.keystr((key,), simple=True).replace("/", "%2F") for key in path)


def described(record: Record) -> Architecture:
    """Return the run's architecture, or raise NotApplicable for vit or a user's module."""
    if not (found := architecture(record)):
        raise NotApplicable("it covers neither vit nor your own module")
    return found


def architecture(record: Record) -> Architecture | None:
    """Return the network that was trained, or None for vit or a user's own module."""
    return from_tables(record.layers, record.input_shape) if record.layers else None
