"""Hash users' models, losses and optimisers, for run ids.

A digest covers the operations and constants that JAX traces from the code, and training runs
nothing else of it. Every edit that affects a result therefore changes the digest, and a comment
does not.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from depthjax import host
from depthjax.training import optimizers
from depthjax.training.model import Classifier, seed_of


def of_model(model: Classifier) -> str:
    def everything(seed: Any, key: Any, variables: Any, inputs: Any, weights: Any) -> Any:
        def trained(params: Any) -> Any:
            logits, changed = model.forward(key, variables | {"params": params}, inputs)
            return (weights * logits).sum(), changed

        gradients = jax.value_and_grad(trained, has_aux=True)(variables["params"])
        return model.init(seed), gradients, model.evaluate(variables, inputs)

    key, (logits,) = jax.random.key(0, impl="threefry2x32"), model.trace.out_avals
    return _digest(everything, seed_of(0), key, model.shapes, model.batch, logits)


def of_loss(loss: Callable[[Any, Any], Any], logits: Any, labels: Any) -> str:
    def with_gradient(logits: Any, labels: Any, weights: Any) -> Any:
        return jax.value_and_grad(lambda z: (weights * loss(z, labels)).sum())(logits)

    return _digest(with_gradient, logits, labels, jax.ShapeDtypeStruct(labels.shape, np.float32))


def of_optimizer(rule: optax.GradientTransformation, params: Any) -> str:
    def both(iterate: Any, gradients: Any, state: Any) -> Any:
        first, loss = rule.init(iterate), np.float32(1)
        updated = optimizers.updates_of(rule, state, iterate, gradients, loss, optax.tree.norm)
        evaluated = optimizers.evaluation_params(state, iterate)
        return jax.tree.leaves((first, updated, None if evaluated is iterate else evaluated))

    iterate = optimizers.paired_for_lookahead(rule, params)
    return _digest(both, iterate, params, jax.eval_shape(rule.init, iterate))


def _digest(function: Callable[..., Any], *arguments: Any) -> str:
    trace, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)
    sha = hashlib.sha256(repr(jax.tree.structure(outputs)).encode())
    for word in _describe(trace):
        sha.update(word.encode() + b"\0")
    return sha.hexdigest()


def _describe(thing: Any) -> Iterator[str]:
    """Yield text that describes a trace or one of its parameters, the same in every process."""
    if hasattr(thing, "eqns"):
        yield from _describe(list(getattr(thing, "consts", ())))
        yield from _operations(getattr(thing, "jaxpr", thing))
    elif isinstance(thing, list | tuple):
        yield f"{len(thing)} items"
        for item in thing:
            yield from _describe(item)
    elif hasattr(thing, "__array__") and not isinstance(thing, type):
        is_key = jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(thing) if is_key else thing)
        yield f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
    elif isinstance(thing, set | frozenset):
        yield repr(sorted(map(repr, thing)))
    elif not (callable(thing) or hasattr(thing, "call_wrapped")):  # skip derivative rules
        yield re.sub(r" at 0x\w+", "", repr(thing))


def _operations(trace: Any) -> Iterator[str]:
    """Yield text for each operation of a jaxpr, with its variables numbered in order of use."""
    numbers: dict[Any, int] = {}

    def values(atoms: Any) -> Iterator[str]:
        for atom in atoms:
            yield str(atom.aval)
            if hasattr(atom, "val"):
                yield from _describe(atom.val)
            else:
                yield str(numbers.setdefault(atom, len(numbers)))

    yield from values([*trace.constvars, *trace.invars])
    for operation in trace.eqns:
        yield operation.primitive.name
        if operation.primitive.name in ("pure_callback", "io_callback"):
            host.console.print("Your code calls back into Python, so its runs are never reused.")
            yield uuid.uuid4().hex
        yield from values([*operation.invars, *operation.outvars])
        yield from _describe(sorted(item for item in operation.params.items() if item[0] != "name"))
    yield from values(trace.outvars)
