"""Refuse settings that are each valid, but cannot be used together."""

from depthjax import limits
from depthjax.config import models
from depthjax.config.schema import Settings
from depthjax.errors import InputError


def check(settings: Settings) -> None:
    data, model, loss, train = settings.data, settings.model, settings.loss, settings.train
    if data.size is not None and data.beta is not None:
        raise InputError("Give data.size or data.beta, not both.")
    if data.beta is not None and model.depth is None:
        raise InputError("data.beta means beta·depth⁴ examples, so it needs a model with a depth.")
    if loss.args and loss.base is None:
        raise InputError("loss.args is passed to loss.base, which is not set.")
    if train.optimizer_args and not train.has_optimizer_function:
        raise InputError("train.optimizer_args needs a function as train.optimizer.")
    if train.schedule == "exponential" and (train.rate_factor or 0) > 1:
        raise InputError("train.rate_factor is over 1, so the rate would grow.")
    if loss.rademacher and not models.has_layers(model):
        raise InputError("loss.rademacher covers neither vit nor your own module.")
    if loss.label_smoothing and loss.base is not None:
        raise InputError("loss.label_smoothing applies to cross-entropy, not to your loss.base.")
    if data.weights and not data.features:
        raise InputError("data.weights is the folder of data.features, which is not set.")
    limits.at_most("The count of model.layers", len(model.layers or ()), limits.LAYERS)
