"""The types of the JSON files in a run folder. `migrations` converts older files to them."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from depthjax.config.cells import Label
from depthjax.config.presentation import Presentation
from depthjax.config.schema import STORED, Metric, Settings, Source
from depthjax.config.search import Range
from depthjax.data.preprocessor import Preprocessor
from depthjax.store.migrations import FORMAT

Status = Literal["ok", "not_converged", "diverged"]
Role = Literal["run", "trial", "prior"]
SplitName = Literal["train", "validation", "test"]
RIGHT = -2  # stands for a correct prediction, since only the wrong ones are stored


class Stored(BaseModel):
    """The base of stored types. Errors are fractions, and NaN is stored and read back as None."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True)


class InputNorms(Stored):
    """Norms of the examples-by-features matrix of training inputs."""

    peak: float
    frobenius: float
    column: float


class Sampled(Stored):
    """The numbers that a PAC-Bayes certificate is computed from."""

    kl: float | None
    size: int
    draws: int
    errors: int
    prior_errors: int | None  # of the prior's mean; None if unknown


class Picked(Stored):
    """Pick-to-Learn's picks in order, as rows of the source, and the state after each round."""

    rows: list[int]
    picks: list[int]
    errors: list[int]  # among the examples that were not picked


class Record(Stored):
    """A finished run. It is written once, and never changed."""

    format: int = Field(FORMAT, exclude=True)  # the format that its files were written in
    run_id: str
    seed: int
    fold: int | None
    settings: Annotated[
        Settings, BeforeValidator(lambda given: Settings.model_validate(given, context=STORED))
    ]
    digests: dict[str, str]
    revision: int
    versions: dict[str, str]
    device: str
    lowering: str | None = None  # how its layers were computed
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    preprocessor: Preprocessor
    layers: list[dict[str, Any]] | None  # None for vit or a user's own module
    parameters: int
    grouped: bool
    status: Status
    steps: int
    train_size: int
    train_error: float | None
    validation_size: int | None
    validation_error: float | None
    inputs: InputNorms
    seconds: float
    sha256: str = ""  # of arrays.npz
    pac_bayes: Sampled | None = None
    pick_to_learn: Picked | None = None
    notices: tuple[str, ...] = ()  # notes about its data, for the report
    inferred: tuple[str, ...] = ()  # the loading choices that depended on all its examples
    source: dict[str, Any] | None = None  # how the data was loaded, with its full path
    config_folder: str | None = None  # the subfolder with its config and the user's code
    depends_on_batch: bool = False  # whether evaluation logits depend on the other examples
    kept_step: int | None = None  # the step of its weights, with train.keep = "best"
    role: Role | None = None  # the role that it was first trained in
    case: str | None = None  # the case that it was first trained in
    equal_chance: bool = True  # the argument of `data.splits.hold_out` that made its splits
    classes_first: bool = False  # whether its model's first argument always got the class count
    pool: str | None = None  # a digest of the examples that it could train on
    tests: dict[str, str] = {}  # the test sets that it was planned with; its own is first


class Overlap(Stored):
    """Counts of a set's examples that are not independent, or that training may have seen."""

    size: int
    grouped: bool  # whether some of its examples share a group
    repeats: int  # copies, exact or near, of an earlier example of its own
    searched: bool = True  # whether near copies were looked for, or only exact ones
    copies: int = 0  # exact copies of examples that were available for training
    near_copies: int = 0
    shared_groups: int = 0  # examples that share a group with those
    validation_copies: int = 0  # copies of validation examples, or members of their groups
    drawn_from_training: bool = False  # whether it was held out of the source's training split
    outdated: bool = False  # whether the audit lacks checks that a new one would make


class TestMetrics(Stored):
    """A run's errors on every example of one test set. A tie is an error, and so is a NaN."""

    size: int
    error: float | None
    balanced_error: float | None
    class_sizes: list[int]
    wrong: list[int]  # positions in the set
    wrong_classes: list[int]
    predictions: list[int] | None = None  # the class that each of those was taken for
    confidences: list[float | None] | None = None  # and with what probability
    loss: float | None = None  # cross-entropy
    calibration_error: float | None = None
    groups: list[int] | None = None  # if examples share groups: each one's; empty if not stored
    labels: list[int] | None = None  # each example's class, stored only with the groups
    name: str | None = None
    overlap: Overlap | None = None  # what is known about copies if the run has no audit

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        is_wrong: np.ndarray | None,
        predictions: np.ndarray | None,
        groups: np.ndarray | None,
        **fields: Any,
    ) -> Self:
        """Summarise each example's result. `is_wrong` is None for a run that diverged."""
        sizes = np.bincount(labels)
        fields |= {"size": len(labels), "class_sizes": sizes.tolist()}
        if groups is not None and len(np.unique(groups)) < len(groups):
            fields["groups"] = np.unique(groups, return_inverse=True)[1].tolist()
            fields["labels"] = labels.tolist()
        if is_wrong is None or predictions is None:
            return cls(error=None, balanced_error=None, wrong=[], wrong_classes=[], **fields)
        return cls(
            error=float(is_wrong.mean()),
            balanced_error=(np.bincount(labels, is_wrong)[sizes > 0] / sizes[sizes > 0]).mean(),
            wrong=np.flatnonzero(is_wrong).tolist(),
            wrong_classes=labels[is_wrong].tolist(),
            predictions=predictions[is_wrong].tolist(),
            **fields,
        )

    def predicted_classes(self) -> np.ndarray:
        """Return each example's predicted class, or `RIGHT`. That is enough to compare runs."""
        found = np.full(self.size, RIGHT)
        found[self.wrong] = self.predictions or self.wrong_classes
        return found


class Audit(Stored):
    """The overlaps of "train", "validation" and each test set, which goes by its key."""

    sets: dict[str, Overlap] = {}

    def covers(self, key: str) -> bool:
        """Return whether the set `key` has had every check."""
        return key in self.sets and not self.sets[key].outdated


class CurvePoint(Stored):
    step: int
    split: SplitName
    error: float | None
    loss: float | None


class Curves(Stored):
    """What `train.eval_every` measured."""

    points: list[CurvePoint] = []


class Failure(Stored):
    message: str
    traceback: str


class LayerReading(Stored):
    """What `depthjax layers` measured at one layer. The probe's errors are by test set."""

    name: str
    errors: dict[str, float]
    balanced_errors: dict[str, float]
    separation: float | None
    margin: float | None


class LayerProfile(Stored):
    basis: str  # a digest of the options and test sets, with which it would be the same again
    layers: list[LayerReading]


class Listing(Stored):
    """A run's place in a config."""

    run_id: str
    labels: dict[str, Label]
    seed: int
    fold: int | None
    train_size: int | None  # None for imported predictions
    pool: str
    tests: dict[str, str]  # keys by name, with the run's own test set first; empty for `advise`
    cell: int
    choices: int  # how many candidates [tune] chose among
    score: float | None = None  # a finished trial's, by the manifest's `metric`
    won: bool = False  # whether this trial's candidate is the best of its cell and fold
    ranges: dict[str, Range] = {}  # that this trial's values were drawn from


class Skipped(Stored):
    cell: str
    reason: str


class Imported(Stored):
    """How `compare` treats predictions that were made elsewhere, and so have no records."""

    classes: tuple[str, ...]
    is_balanced: bool  # whether the error to report is the balanced error
    baseline: str | None
    notices: list[str] = []


class Manifest(Stored):
    """A config and its runs."""

    name: str
    config: dict[str, Any]  # by dotted keys
    varied: list[str]
    swept: list[str]  # the varied keys that vary independently; the rest move together, as cases
    conditional: list[str] = []  # the swept keys whose label is None where they have no effect
    tuned: list[str]  # the keys that any case tunes
    planned: int
    skipped: list[Skipped]
    runs: list[Listing]
    trials: list[Listing]
    metric: Metric = "error"  # what the trials were scored by, on validation examples
    base: str | None = None  # the folder that the config's paths count from
    data_folder: str | None = None
    datasets: dict[str, Source] = {}
    report: Presentation = Presentation()
    imported: Imported | None = None

    @property
    def keys(self) -> list[str]:
        """The keys whose values differ between runs."""
        return list(dict.fromkeys([*self.varied, *self.tuned]))

    @property
    def run_ids(self) -> list[str]:
        """The ids of the runs and of the tuning trials."""
        return list(dict.fromkeys(listing.run_id for listing in [*self.runs, *self.trials]))
