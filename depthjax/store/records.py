"""What a run folder stores, as types. A field with a default may be absent from older files."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from depthjax.config.cells import Label
from depthjax.config.presentation import Presentation
from depthjax.config.schema import STORED, Metric, Settings
from depthjax.config.search import Range
from depthjax.data.preprocessor import Preprocessor
from depthjax.store.migrations import FORMAT

Status = Literal["ok", "not_converged", "diverged"]
Role = Literal["run", "trial", "prior"]
SplitName = Literal["train", "validation", "test"]


class Stored(BaseModel):
    """Errors are fractions. What is not a number is stored, and read back, as None."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True)


class InputNorms(Stored):
    """Of the examples-by-features matrix of training inputs."""

    peak: float
    frobenius: float
    column: float


class Sampled(Stored):
    """What a PAC-Bayes certificate is computed from."""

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

    format: int = Field(FORMAT, exclude=True)  # in which it and its arrays were written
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
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    preprocessor: Preprocessor
    layers: list[dict[str, Any]] | None  # None for a user's own module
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
    notices: tuple[str, ...] = ()  # about its data, for the report
    inferred: tuple[str, ...] = ()  # what was decided from all its examples together
    source: dict[str, Any] | None = None  # how the data was loaded, with its full path
    config_folder: str | None = None  # within the run folder: its config, and the user's code
    depends_on_batch: bool = False  # whether an example's logits do, in evaluation mode
    kept_step: int | None = None  # with train.keep = "best"
    role: Role | None = None  # what it was first trained as, and in which case
    case: str | None = None
    equal_chance: bool = True  # the argument of `data.splits.hold_out` that made its splits
    pool: str | None = None  # stands for the examples that it could draw on
    tests: dict[str, str] = {}  # the test sets that it was planned with; its own is first


class Overlap(Stored):
    """What speaks against taking a set for independent, unused examples. Each is a count."""

    size: int
    grouped: bool  # whether some of its examples share a group
    repeats: int  # copies, exact or near, of an earlier example of its own
    searched: bool = True  # whether near copies were looked for, or only exact ones
    copies: int = 0  # of the examples that there were to train on
    near_copies: int = 0
    shared_groups: int = 0  # examples whose group is among those too
    validation_copies: int = 0  # exact or near, or of the same group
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

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        """Format 1 has no checksum, but it says everything twice."""
        counted = self.error is None or abs(self.error * self.size - len(self.wrong)) < 1e-6
        paired = len(self.wrong) == len(self.wrong_classes)
        inside = all(0 <= position < self.size for position in self.wrong)
        if not (counted and paired and inside and sum(self.class_sizes) == self.size):
            raise ValueError("its counts disagree")
        return self


class Audit(Stored):
    """For "train", "validation", and each test set's key."""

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


class Listing(Stored):
    """A run's place in a config."""

    run_id: str
    labels: dict[str, Label]
    seed: int
    fold: int | None
    train_size: int
    pool: str
    tests: dict[str, str]  # each test set's name and key; its own is first; none for `advise`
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
    code_folder: str | None
    varied: list[str]
    swept: list[str]  # the varied keys that vary independently; the rest move together, as cases
    tuned: list[str]  # by any case
    planned: int
    skipped: list[Skipped]
    runs: list[Listing]
    trials: list[Listing]
    metric: Metric = "error"  # what the trials were scored by, on validation examples
    base: str | None = None  # the folder that the config's paths count from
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
