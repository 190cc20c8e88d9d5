"""Find the keys that cannot affect a run, given its other settings."""

from collections.abc import Iterator

from depthjax.config.schema import OPTIMIZERS, Settings

_SCHEDULE = ("learning_rate", "schedule", "rate_factor", "power", "milestones", "warmup")
_OPTIMIZER = ("momentum", "weight_decay", "decay")
# The keys of an mlp's hidden layers.
_HIDDEN = ("model.units", "model.layer_units", "model.activation", "model.dropout")

# These lose their effect at one end of another key's range. Their cells keep their labels there,
# so that each curve against the other key starts from that end.
AT_END_OF_RANGE = frozenset({"loss.penalty", *_HIDDEN})


def unused_keys(settings: Settings) -> dict[str, str]:
    """Return each key that has no effect, with the key whose value makes it so."""
    return {key: cause for cause, unused in _causes(settings) for key in unused}


def _causes(settings: Settings) -> Iterator[tuple[str, list[str]]]:
    data, model, loss, train = settings.data, settings.model, settings.loss, settings.train
    if data.folds:
        yield "data.folds", ["data.holdout"]
    if model.name == "mlp" and model.depth == 1:
        yield "model.depth", list(_HIDDEN)
    if model.layer_units:
        yield "model.layer_units", ["model.units"]
    if model.shortcuts is False:
        yield "model.shortcuts", ["model.base_depth"]
    if loss.penalty == "none":
        yield "loss.penalty", ["loss.weight"]
    if loss.weight == 0:
        yield "loss.weight", ["loss.penalty", "loss.distance"]
    if loss.penalty != "geometric":
        yield "loss.penalty", ["loss.distance"]
    if train.schedule not in ("inverse", "step", "exponential"):
        yield "train.schedule", ["train.rate_factor"]
    if train.schedule != "inverse":
        yield "train.schedule", ["train.power"]
    if train.schedule != "step":
        yield "train.schedule", ["train.milestones"]
    if not train.weight_decay:
        yield "train.weight_decay", ["train.decay"]
    if not train.stop_at_error and train.keep == "last":
        yield "train.stop_at_error", ["train.check_every"]
    if train.optimizer not in OPTIMIZERS:  # only a function is given the schedule
        own = _OPTIMIZER if train.has_optimizer_function else (*_OPTIMIZER, *_SCHEDULE)
        yield "train.optimizer", [f"train.{key}" for key in own]
    if train.pac_bayes and not train.pac_bayes.prior_fraction:  # these keys train the prior
        of_train = ("steps", "epochs", "optimizer", "l1_limit", *_OPTIMIZER, *_SCHEDULE)
        of_prior = [*(f"train.{key}" for key in of_train), *(f"loss.{key}" for key, _ in loss)]
        yield "train.pac_bayes.prior_fraction", [*of_prior, "data.augment"]
