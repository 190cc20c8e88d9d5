"""A Flax module as pure functions of its variables, and the mistakes that tracing finds in it."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import errors as flax_errors
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from depthjax.errors import InputError, in_words
from depthjax.nn.network import Network
from depthjax.training import adapters

Variables = dict[str, Any]


def seed_key(seed: ArrayLike, stream: int) -> PRNGKeyArray:
    """Return a stream's key: 0 is for the weights, 1 the steps, 2 certificates, 3 the optimiser."""
    number, fold = jnp.asarray(seed)
    key = jax.random.key(number, impl="threefry2x32")
    return jax.random.fold_in(jax.random.fold_in(key, fold), stream)


def seed_of(number: int, fold: int | None = None) -> np.ndarray:
    """Return a seed and its fold as the one array that compiled functions take."""
    return np.array([number, fold or 0], np.uint32)


def filled_with_nan(variables: Variables) -> Variables:
    """Blank the variables of a diverged seed, whose values depend on when that was noticed."""

    def blank(leaf: np.ndarray) -> np.ndarray:
        return np.full_like(leaf, np.nan if jnp.issubdtype(leaf.dtype, jnp.inexact) else 0)

    return jax.tree.map(blank, variables)


def as_array(leaf: Any) -> Array:
    """Return an array that NumPy can stack and save. A random key becomes a raw key."""
    if not hasattr(leaf, "dtype"):
        return jnp.asarray(leaf)
    return jax.random.key_data(leaf) if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else leaf


def in_types_of(old: Any, new: Any) -> Any:
    """Undo the promotion of, say, a bfloat16 average, since a loop's state has fixed types."""

    def cast(old: Array, new: Any) -> Array:
        is_promoted = jnp.issubdtype(old.dtype, jnp.floating) and old.dtype != new.dtype
        return new.astype(old.dtype) if is_promoted else new

    return jax.tree.map(cast, old, jax.tree.map(as_array, new))


@dataclass(frozen=True, eq=False)
class Classifier:
    """A module that takes `train`, with the inputs and the precision that it is run on.

    Attributes:
        batch: The shape and type of the batches that it is evaluated on. They have one size, so
            that there is one compilation and an example's result does not depend on its batch.
        prepare: From stored examples, and whatever was fitted for them, to the module's inputs.
    """

    module: nn.Module
    batch: jax.ShapeDtypeStruct
    prepare: Callable[[Array, Any], Array] = lambda stored, fitted: stored
    precision: str = "float32"

    def init(self, seed: ArrayLike) -> Variables:
        """Draw the variables, leaving out the collections that the module only sows into."""
        drawn = self._draw(seed)
        if drawn.keys() - {"params", "batch_stats"}:
            return {name: tree for name, tree in drawn.items() if name not in self._sown}
        return drawn

    def forward(
        self, key: PRNGKeyArray, variables: Variables, inputs: Array
    ) -> tuple[Array, Variables]:
        """Return the logits in training mode, and the module's new statistics."""
        logits, changed = self._train(key, variables, inputs)
        changed = in_types_of({name: variables[name] for name in changed}, dict(changed))
        return _as_logits(logits), changed

    def logits(self, variables: Variables, fitted: Any, stored: Array) -> Array:
        """Return the logits of stored examples, in evaluation mode."""
        return self.evaluate(variables, self.prepare(stored, fitted))

    def evaluate(self, variables: Variables, inputs: Array) -> Array:
        """Return the logits of prepared inputs, in evaluation mode."""
        streams = {"params": jax.random.key(0, impl="threefry2x32")}
        with jax.default_matmul_precision(self.precision):
            return _as_logits(self._apply(variables, inputs, train=False, rngs=streams))

    def bind(self, variables: Variables) -> Any:
        """Return an NNX module or a bound Linen module with these variables, in evaluation mode."""
        module, variables = self.module, jax.tree.map(jnp.asarray, variables)
        if isinstance(module, adapters.FromNNX):
            from flax import nnx

            return module.build(nnx.Rngs(0), variables, train=False)
        if not isinstance(module, adapters.FromLinen | Network):  # it may require `train`
            module = adapters.FromLinen(lambda: self.module)
        return module.bind(variables, rngs={"params": jax.random.key(0)})

    def with_own_keys(self, variables: Variables) -> Variables:
        """Return the variables as users get them. Only an NNX module's keys change."""
        is_nnx = isinstance(self.module, adapters.FromNNX)
        return self.module.with_own_keys(variables) if is_nnx else variables

    def check(self) -> None:
        """Trace the module in evaluation mode, and raise an error if it cannot be trained."""
        if isinstance(self.module, adapters.FromNNX):
            self.module.check()
        params = jax.tree.leaves_with_path(self.shapes.get("params"))
        if not params:
            raise InputError("it has no parameters to train.")
        for path, leaf in params:
            if not jnp.issubdtype(leaf.dtype, jnp.inexact):
                raise InputError(
                    f"its parameter {jax.tree_util.keystr(path)} is {leaf.dtype}, which has no "
                    "gradient. Make it a variable of another kind."
                )
        (logits,), size = self.trace.out_avals, self.batch.shape[0]
        if logits.ndim != 2 or logits.shape[0] != size:
            raise InputError(
                f"it gives logits of shape {logits.shape} for inputs of shape {self.batch.shape}. "
                "It should give a row for each example, with a column for each class."
            )

    @property
    def classes(self) -> int:
        """The number of logits for each example."""
        return self.trace.out_avals[0].shape[1]

    @cached_property
    def shapes(self) -> Variables:
        """The shapes and types of the variables."""
        return jax.eval_shape(self.init, seed_of(0))

    @cached_property
    def trace(self) -> Any:
        """The jaxpr that evaluates a batch."""
        return jax.make_jaxpr(self.evaluate)(self.shapes, self.batch)

    @cached_property
    def _sown(self) -> set[str]:
        """The collections that a training step makes grow, or gives the shape of its batch."""
        before = jax.eval_shape(self._draw, seed_of(0))
        key = jax.eval_shape(lambda: seed_key(seed_of(0), 1))
        _, after = jax.eval_shape(self._train, key, before, self.batch)
        before, after = jax.tree.map(jnp.shape, (before, dict(after)))
        return {name for name in after if after[name] != before[name]}

    def _draw(self, seed: ArrayLike) -> Variables:
        example = jnp.zeros((1, *self.batch.shape[1:]), self.batch.dtype)
        drawn = self.module.init(seed_key(seed, 0), example, train=False)
        return jax.tree.map(as_array, dict(drawn))

    def _train(self, key: PRNGKeyArray, variables: Variables, inputs: Array) -> Any:
        # Flax draws from "params" for any stream that it was not given.
        streams = {"dropout": key, "params": jax.random.fold_in(key, 1)}
        mutable = [name for name in variables if name != "params"]
        return self._apply(variables, inputs, train=True, rngs=streams, mutable=mutable)

    def _apply(self, variables: Variables, inputs: Array, **options: Any) -> Any:
        if self.precision != "bfloat16":
            return self.module.apply(variables, inputs, **options)
        if isinstance(self.module, Network):  # it casts its own weights to its inputs' type
            return self.module.apply(variables, _in_bfloat16(inputs), **options)
        variables = variables | {"params": jax.tree.map(_in_bfloat16, variables["params"])}
        with adapters.layers_in_bfloat16():
            return self.module.apply(variables, _in_bfloat16(inputs), **options)


def _in_bfloat16(array: Array) -> Array:
    return array.astype(jnp.bfloat16) if jnp.issubdtype(array.dtype, jnp.floating) else array


def _as_logits(output: Any) -> Array:
    if not isinstance(output, jax.Array):
        raise InputError(
            f"it returns a {type(output).__name__}, but should return only the logits, as an array "
            "of shape (batch, classes). Wrap it in a module that picks them out."
        )
    return output.astype(jnp.float32)


_ADVICE = {
    jax.errors.JAXTypeError: "Use jax.numpy, not NumPy or `if`, on arrays and swept values.",
    flax_errors.ModifyScopeVariableError: "A module may change its variables only in training.",
    flax_errors.ScopeParamNotFoundError: "Every parameter must also exist in evaluation mode.",
    flax_errors.ScopeParamShapeError: "No parameter's shape may depend on the size of the batch.",
}


@contextlib.contextmanager
def tracing(name: str) -> Iterator[None]:
    """Turn an error in the user's code, which goes by `name`, into an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name} cannot be used: {error}") from error
    except Exception as error:
        parts = [f"{name} cannot be used: {in_words(error).rstrip('.')}."]
        parts += [advice for kind, advice in _ADVICE.items() if isinstance(error, kind)]
        if "__call__() missing" in str(error):
            parts.append("A module gets only the inputs and its mode. Give the rest defaults.")
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if not any(part in frame.filename for part in ("lib/python", "/depthjax/", "<string")):
                parts.append(f"See line {frame.lineno} of {frame.filename}.")
                break
        raise InputError(" ".join(parts)) from error
