"""Every key of a config, with its type, range and default."""

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from depthjax import limits
from depthjax.config.presentation import Presentation
from depthjax.losses import BASES, PENALTIES


def _plain(value: Any) -> Any:
    """Convert NumPy's numbers, tuples and ranges to the types that TOML gives."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple | range) else value


def _whole(value: Any) -> Any:
    value = _plain(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else _plain(value)


def _seeds(value: Any) -> Any:
    value = _whole(value)
    if type(value) is int:
        return list(range(limits.seed_count(max(value, 0))))
    return value


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _sides(value: Any) -> Any:
    value = _whole(value)
    return [value, value] if type(value) is int else value


Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Listed = BeforeValidator(_listed)
Natural = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_plain)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_plain)]
Fraction = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_plain)]
Probability = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_plain)]
Seeds = Annotated[list[Natural], Field(min_length=1), BeforeValidator(_seeds)]
Metric = Literal["error", "balanced_error", "loss"]
Init = Annotated[Literal["lecun", "he", "xavier"], Lower] | NonNegative


class Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


class Source(Table):
    """A [datasets.NAME] table: where a set is, and how to read it."""

    source: Any
    label: str | None = None
    group: str | None = None
    drop: Annotated[list[str], Listed] = []
    columns: dict[str, Annotated[Literal["number", "category", "date"], Lower]] = {}
    read: dict[str, Any] = {}
    inputs: Annotated[Literal["images", "vectors", "table", "tokens"], Lower] | None = None
    classes: Annotated[list[str | int] | dict[str, list[str | int] | str | int] | None, Listed] = (
        None
    )
    max_per_group: Count | None = None
    max_examples: Count | dict[Literal["train", "validation", "test"], Count] | None = None
    crop: Annotated[list[Natural] | None, Listed] = None
    pad: Natural = 0


class Data(Source):
    test_on: Annotated[list[Any], Listed] = []
    size: Count | None = None
    beta: Positive | None = None
    validation: Fraction = 0.0
    holdout: Probability = 0.2
    folds: Annotated[Count, Field(ge=2)] | None = None
    hold_by: Annotated[Literal["class", "content"], Lower] = "class"
    balance: bool = False
    imbalance: Annotated[float, Field(ge=1), BeforeValidator(_plain)] = 1.0
    label_noise: Fraction = 0.0
    features: Annotated[Literal["resnet18", "dinov2"], Lower] | None = None
    weights: Annotated[str | None, BeforeValidator(_path)] = None
    image_size: Annotated[list[Count] | None, BeforeValidator(_sides)] = None
    grey: bool | None = None
    preprocess: Annotated[
        list[Annotated[Literal["equalize", "center", "standardize"], Lower]], Listed
    ] = []
    augment: Annotated[
        list[Annotated[Literal["flip", "shift", "affine", "cutout", "mixup"], Lower]], Listed
    ] = []

    @property
    def changes_class_shares(self) -> bool:
        """Whether training sees other class shares than the source's, as chosen by the config."""
        return self.balance or self.imbalance > 1

    @field_validator("preprocess", "augment")
    @classmethod
    def _unordered(cls, steps: list[str]) -> list[str]:
        return sorted(set(steps))


class Model(Table):
    """The [model] table. None stands for the preset's own default."""

    name: str | Callable[..., Any]
    scale: Positive = 1.0
    depth: Count | None = None
    width: Positive | None = None
    units: Count | None = None
    layer_units: Count | None = None
    heads: Count | None = None
    patch: Count | None = None
    base_depth: Count | None = None
    dropout: Fraction | None = None
    activation: Annotated[Literal["relu", "tanh", "sigmoid", "arctan"], Lower] | None = None
    bias: bool | None = None
    shortcuts: bool | None = None
    pooling: Annotated[Literal["max", "average"], Lower] | None = None
    lcn_form: Annotated[Literal["root", "printed"], Lower] | None = None
    init: Init | None = None
    layers: Annotated[list[dict[str, Any]] | None, Listed] = None
    args: dict[str, Any] | None = None


class Loss(Table):
    penalty: Annotated[Literal["none", *PENALTIES, "geometric"], Lower] = "none"  # type: ignore[valid-type]
    weight: NonNegative = 1.0
    distance: Positive = 1.0
    base: str | Callable[..., Any] | None = None
    args: dict[str, Any] = {}
    rademacher: NonNegative = 0.0
    label_smoothing: Fraction = 0.0

    @field_validator("base")
    @classmethod
    def _known(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str) or ":" in value or info.context == STORED:
            return value
        if value.strip().lower() not in BASES:
            raise ValueError(f"Input should be one of {str([*BASES])[1:-1]}, or module:function")
        return value.strip().lower()


class PacBayes(Table):
    prior_fraction: Fraction = 0.5
    prior_std: Positive = 0.01
    objective: Annotated[Literal["quad", "classic"], Lower] = "quad"
    steps: Count = 1000
    learning_rate: Positive = 1e-4
    min_probability: Probability = 1e-4
    delta: Probability = 0.025
    delta_mc: Probability = 0.01
    draws: Count = 150_000


class PickToLearn(Table):
    picks: Count = 32
    rounds: Count = 16
    first: Count | None = None


class Train(Table):
    steps: Count = 2000
    epochs: Positive | None = None
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    optimizer: Any = "adam"
    optimizer_args: dict[str, Any] = {}
    momentum: Fraction = 0.9
    weight_decay: NonNegative = 0.0
    decay: Annotated[Literal["all", "kernels"], Lower] = "all"
    schedule: Annotated[
        Literal["constant", "inverse", "step", "cosine", "linear", "exponential"], Lower
    ] = "constant"
    rate_factor: Positive | None = None
    power: Positive = 0.75
    milestones: Annotated[list[Positive], Listed] = [0.5, 0.75]
    warmup: Natural | Probability = 0
    stop_at_error: Probability | None = None
    check_every: Count | None = None
    eval_every: Count | None = None
    keep: Annotated[Literal["last", "best"], Lower] = "last"
    l1_limit: Positive | None = None
    precision: Annotated[Literal["float32", "tensorfloat32", "bfloat16"], Lower] = "float32"
    sam: NonNegative = 0.0
    pac_bayes: PacBayes | None = None
    pick_to_learn: PickToLearn | None = None

    @property
    def has_optimizer_function(self) -> bool:
        """Whether `optimizer` is the user's function, and not a name or an optax object."""
        return (
            ":" in self.optimizer if isinstance(self.optimizer, str) else callable(self.optimizer)
        )

    @field_validator("optimizer")
    @classmethod
    def _known(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and value.strip().lower() in OPTIMIZERS:
            return value.strip().lower()
        is_own = ":" in value if isinstance(value, str) else callable(value)
        # A record holds only the name of an optimiser that came from Python.
        if (
            is_own
            or (hasattr(value, "init") and hasattr(value, "update"))
            or info.context == STORED
        ):
            return value
        raise ValueError(f"Input should be one of {str(OPTIMIZERS)[1:-1]}, or module:function")


OPTIMIZERS = ("caffe_sgd", "sgd", "adam", "adamw")
STORED = "stored"  # the context in which a record's settings are read


class Settings(Table):
    """The tables that decide a run's result, and that a sweep may vary."""

    data: Data
    model: Model
    loss: Loss = Loss()
    train: Train = Train()

    def changed(self, **tables: dict[str, Any]) -> Self:
        """Return a copy with other values, which must be valid: `changed(data={"size": 10})`."""
        changes = {name: getattr(self, name).model_copy(update=new) for name, new in tables.items()}
        return self.model_copy(update=changes)


class Tune(Table):
    """The keys of [tune] that say how to search. Its other keys name the settings to tune."""

    trials: Count | None = None  # None tries every combination of the lists
    metric: Annotated[Metric, Lower] | None = None
    seeds: Count = 2
    validation: Probability = 0.1


class Cluster(Table):
    executor: Annotated[Literal["slurm", "local"], Lower] = "slurm"
    partition: str | None = None
    account: str | None = None
    minutes: Count = 24 * 60
    cpus: Count = 2
    gpus: Natural = 0
    memory_gb: Positive | None = None
    max_jobs: Count = 16
    setup: Annotated[list[str], Listed] = []
    sbatch: dict[str, str | int | bool] = {}


class Compute(Table):
    seeds_per_device: Count | None = None
    lowering: Annotated[Literal["kernels", "native", "matmul"], Lower] | None = None
    workers: Count | None = None
    memory_gb: Positive | None = None
    checkpoint_seconds: NonNegative = 60.0
    tensorboard: bool = False


class Setup(Table):
    """The tables that hold for the whole config."""

    seeds: Seeds = [0]
    data_folder: Annotated[str | None, BeforeValidator(_path)] = None
    datasets: dict[str, Source] = {}
    tune: Tune = Tune()
    cluster: Cluster | None = None
    compute: Compute = Compute()
    report: Presentation = Presentation()
