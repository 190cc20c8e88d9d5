"""Give any Linen or NNX module one interface: `apply(variables, inputs, train=...)`."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import unfreeze
from jaxtyping import Array

from depthjax.errors import InputError

# The names by which Flax modules are told their mode, each with its value in training.
_FLAGS = dict.fromkeys(["train", "training", "is_training", "update_stats"], True)
_FLAGS |= dict.fromkeys(["deterministic", "use_running_average"], False)


def as_linen(module: Any) -> nn.Module:
    """Adapt a Linen module, or a function from `nnx.Rngs` to an NNX module."""
    if isinstance(module, nn.Module):
        takes_train = _flags_for(module.__call__, True) == {"train": True}
        is_ready = takes_train and "train" not in _fields(module) and not _inputs_keyword(module)
        return module if is_ready else FromLinen(lambda: module)
    from flax import nnx

    is_linen_class = inspect.isclass(module) and issubclass(module, nn.Module)
    if is_linen_class or isinstance(module, nnx.Module) or not callable(module):
        raise InputError(
            "module should be an instance of a Linen module, or a function that builds an NNX "
            "module for each seed, as in `lambda rngs: Net(rngs=rngs)`."
        )
    return FromNNX((lambda rngs: module(rngs=rngs)) if takes_rngs(module) else module)


def takes_rngs(function: Callable[..., Any]) -> bool:
    """Return whether a function or class takes `rngs`, as one that builds an NNX module does."""
    return "rngs" in parameters_of(function)


class FromLinen(nn.Module):
    """A Linen module that learns its mode in some other way than by a `train` argument.

    The variables are exactly the module's own.
    """

    make: Callable[[], nn.Module]  # as a field, the module would become a named submodule

    @nn.compact
    def __call__(self, inputs: Array, *, train: bool = False, **arguments: Any) -> Array:
        module = self.make()
        flags, fields = _flags_for(module.__call__, train), _FLAGS.keys() & _fields(module)
        if flags:  # Flax refuses a flag that is both an attribute and an argument
            attributes = dict.fromkeys(fields & flags.keys())
        else:
            attributes = {name: _FLAGS[name] == train for name in fields}
        module = module.copy(parent=self.scope, **attributes)
        with contextlib.nullcontext() if flags or fields else _layers_in_mode(train):
            return _call(module, inputs, flags | arguments)


class FromNNX(nn.Module):
    """An NNX module behind Linen's `init` and `apply`. Variables are named after its attributes.

    Flax's own bridge is not used, since it offers only the random streams that it knows of.
    """

    make: Callable[[Any], Any]  # from `nnx.Rngs` to the module
    dtype: Any = None  # for the layers that do not name their own

    @nn.compact
    def __call__(self, inputs: Array, *, train: bool = False) -> Array:
        from flax import nnx

        # Built anew for fresh random streams. Under `jit`, the unused new weights cost nothing.
        rngs = nnx.Rngs(self.make_rng("params") if self.has_rng("params") else jax.random.key(0))
        module = self.build(rngs, unfreeze(dict(self.variables)), train)
        before = _named(_collections(module))
        arguments = _flags_for(module.__call__, train)
        if takes_rngs(module.__call__):
            arguments["rngs"] = rngs
        logits = _call(module, inputs, arguments)
        after = _named(_collections(module))
        if len({jax.tree.structure(found["params"]) for found in (before, after)}) > 1:
            raise InputError("it creates parameters when it is called. Create them in __init__.")
        kept = before if self.is_initializing() else _with_keys_of(before, after)  # none sown
        for collection in filter(self.is_mutable_collection, kept):
            for name, value in kept[collection].items():
                self.put_variable(collection, name, value)
        return logits

    @nn.nowrap
    def with_own_keys(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Give list items their integer keys back, which `nnx.update` needs."""
        from flax import nnx

        own = jax.eval_shape(lambda: _collections(self._new(nnx.Rngs(0))))
        return {name: _with_keys_of(own[name], tree) for name, tree in variables.items()}

    @nn.nowrap
    def build(self, rngs: Any, variables: Mapping[str, Any], train: bool) -> Any:
        """Return the NNX module with these variables, in training or evaluation mode."""
        from flax import nnx

        module = self._new(rngs)
        for collection, tree in _collections(module).items():
            if collection in variables:
                given = _with_keys_of(tree, variables[collection])
                is_partial = len(jax.tree.leaves(given)) < len(jax.tree.leaves(tree))
                if is_partial and collection == "params":
                    raise InputError("The variables lack some of the module's parameters.")
                nnx.update(module, jax.tree.map(jnp.asarray, given))
        for _, layer in nnx.iter_modules(module):
            if hasattr(layer, "set_view"):
                layer.set_view(**_named_flags(layer.set_view, train))
            for name, value in list(vars(layer).items()):
                if name in _FLAGS and isinstance(value, bool):
                    setattr(layer, name, _FLAGS[name] == train)
                elif name in ("decode", "dtype") and value is None:
                    setattr(layer, name, False if name == "decode" else self.dtype)
        getattr(type(module), "train" if train else "eval")(module)
        return module

    @nn.nowrap
    def check(self) -> None:
        """Refuse a random array outside any variable, since it would be drawn anew at each step."""
        from flax import nnx

        def plain_arrays(key: Array) -> list[Array]:
            layers = (layer for _, layer in nnx.iter_modules(self._new(nnx.Rngs(key))))
            return [x for layer in layers for x in vars(layer).values() if isinstance(x, jax.Array)]

        keys = jax.random.split(jax.random.key(0))
        if jax.eval_shape(plain_arrays, keys[0]):
            try:
                jax.eval_shape(jax.vmap(plain_arrays, out_axes=None), keys)
            except ValueError:  # an output depends on the key
                raise InputError(
                    "it keeps a random array as a plain attribute. Wrap that in nnx.Variable, so "
                    "that it is stored with the weights."
                ) from None

    @nn.nowrap
    def _new(self, rngs: Any) -> Any:
        from flax import nnx

        with nnx.use_eager_sharding(False):  # seeds are sharded, and so a model's arrays are not
            module = self.make(rngs)
        if not isinstance(module, nnx.Module):
            raise InputError(f"a function of rngs must return an NNX module, not {module!r:.60}.")
        return module


def layers_in_bfloat16() -> contextlib.AbstractContextManager[None]:
    """Within this context, every layer whose `dtype` is left at its default uses bfloat16."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if (field := _fields(layer).get("dtype")) and layer.dtype is field.default:
            object.__setattr__(layer, "dtype", jnp.bfloat16)  # on `apply`'s own copy of the layer
        return method(*args, **kwargs)

    return nn.intercept_methods(intercept)


def _layers_in_mode(train: bool) -> contextlib.AbstractContextManager[None]:
    """Tell each layer its mode, for a module that cannot be told, such as `nn.Sequential`.

    In training, a flag that the module's author has set is left as it is.
    """

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name != "__call__":
            return method(*args, **kwargs)
        call = inspect.signature(layer.__call__).bind_partial(*args, **kwargs)
        for name, value in _named_flags(layer.__call__, train).items():
            attribute = getattr(layer, name) if name in _fields(layer) else None
            if not train or (attribute is None and call.arguments.get(name) is None):
                call.arguments[name] = value
                if attribute is not None:
                    object.__setattr__(layer, name, None)
        return method(*call.args, **call.kwargs)

    return nn.intercept_methods(intercept)


def _call(module: Any, inputs: Array, arguments: Mapping[str, Any]) -> Any:
    if name := _inputs_keyword(module):
        return module(**{name: inputs}, **arguments)
    return module(inputs, **arguments)


def _inputs_keyword(module: Any) -> str | None:
    """Return the name of the module's first argument, if it cannot be passed by position."""
    first = next(iter(parameters_of(module.__call__).values()))
    return first.name if first.kind is first.KEYWORD_ONLY else None


def _flags_for(call: Callable[..., Any], train: bool) -> dict[str, Any]:
    """Return the arguments that set the mode. Bare `**kwargs` get `train`, except in Flax's own."""
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters_of(call).values())
    is_users = not (call.__module__ or "").startswith("flax.")
    return _named_flags(call, train) or ({"train": train} if takes_any and is_users else {})


def _named_flags(function: Callable[..., Any], train: bool) -> dict[str, bool]:
    return {name: _FLAGS[name] == train for name in parameters_of(function) if name in _FLAGS}


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of a function or of a class's constructor, also through a partial."""
    given = function if isinstance(function, functools.partial) else functools.partial(function)
    if inspect.isclass(given.func):  # an NNX class hides its constructor's signature
        given = functools.partial(given.func.__init__, None, *given.args, **given.keywords)
    return inspect.signature(given).parameters


def _fields(module: nn.Module) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(module)}


def _collections(module: Any) -> dict[str, Any]:
    """Return an NNX module's variables as nested dicts, by Linen's collections."""
    from flax import nnx

    rest = nnx.Not(nnx.Any(nnx.Param, nnx.BatchStat, nnx.RngState, nnx.Intermediate))
    kinds = {"params": nnx.Param, "batch_stats": nnx.BatchStat, "state": rest}
    return {name: nnx.to_pure_dict(nnx.state(module, kind)) for name, kind in kinds.items()}


def _named(tree: Any) -> Any:
    """Turn every key into a string. NNX also has integers, for lists, and tuples."""
    return {str(k): _named(v) for k, v in tree.items()} if isinstance(tree, dict) else tree


def _with_keys_of(like: Any, named: Any) -> Any:
    """Return the values of `named`, whose keys may have become strings, under those of `like`.

    A key that `named` lacks is left out. NNX counts a plain array as state only outside `jit`.
    """
    if not isinstance(like, dict):
        return named
    by_name = {str(key): branch for key, branch in named.items()}
    return {key: _with_keys_of(like[key], by_name[str(key)]) for key in like if str(key) in by_name}
