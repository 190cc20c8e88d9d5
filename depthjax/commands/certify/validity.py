"""Deciding whether a run's examples are independent, and unused by its classifier.

A set supports no certificate if it may have influenced the classifier, or was never checked.
"""

from dataclasses import dataclass
from typing import NamedTuple

from depthjax.store.records import Audit, Overlap, Record, TestMetrics

# Up to this share of copies is discarded. With more, the copies that were missed would matter too.
_MAX_COPIES = 0.02
_GROUPED = "its examples come in groups, so they are not independent"
_INFERRED = {
    "size": "the images' size was chosen from all of them; set data.image_size",
    "colour": "the images' colour was chosen from all of them; set data.grey",
    "scale": "the images' scale was chosen from all of them; give bytes, or floats from 0 to 1",
    "classes": "it decided the list of classes, as the test set lacks some; set data.classes",
}
_RUN_AGAIN = "run its config again to check that"


class Validity(NamedTuple):
    """Whether a set of examples supports a certificate.

    Attributes:
        flaw: Why it does not, or None.
        discarded: How many copies must be left out of the count of examples.
        note: What a reader should know about a set that does.
    """

    flaw: str | None = None
    discarded: int = 0
    note: str | None = None


def of_imported(metrics: TestMetrics) -> Validity:
    """Check the test set of a model that was trained elsewhere, as far as that is possible."""
    if metrics.groups is not None:
        return Validity(_GROUPED)
    return Validity(note="it assumes that no test example was used to train or choose the model")


@dataclass(frozen=True)
class ValidityChecker:
    """Checks the sets of one run. `tuned` says whether its settings were chosen by tuning."""

    record: Record
    audit: Audit
    tuned: bool

    def test_set(self, key: str, metrics: TestMetrics) -> Validity:
        if not (overlap := self.audit.sets.get(key) or metrics.overlap):
            return Validity(f"it may hold copies of training examples; {_RUN_AGAIN}")
        return self._check(overlap, overlap.validation_copies if self._validation_use else 0)

    def validation_set(self) -> Validity:
        if use := self._validation_use:
            return Validity(use)
        if not (overlap := self.audit.sets.get("validation")):
            return Validity(f"it may hold copies of training examples; {_RUN_AGAIN}")
        return self._check(overlap)

    def training_set(self, *, has_prior: bool = False) -> Validity:
        """Check the training set. With a prior, scaling was fitted on the prior's examples only."""
        record, data = self.record, self.record.settings.data
        is_scaled = set(data.preprocess) - {"equalize"} and not has_prior
        fitted = record.preprocessor.encoding or is_scaled
        flaws = {
            _GROUPED: record.grouped,
            "its class shares were changed, so it is not a plain sample": data.changes_class_shares,
            "its labels were given noise, so they are not the true ones": data.label_noise,
            "its preprocessing was fitted on them": fitted,
        } | {_INFERRED[what]: True for what in record.inferred}
        if flaw := next((words for words, applies in flaws.items() if applies), None):
            return Validity(flaw)
        unchecked = Overlap(size=record.train_size, grouped=False, repeats=0, searched=False)
        validation, chosen_on = self.audit.sets.get("validation"), 0
        if validation and has_prior and record.settings.train.keep == "best":
            chosen_on = validation.copies + validation.near_copies + validation.shared_groups
        return self._check(self.audit.sets.get("train", unchecked), chosen_on)

    def share_a_distribution(self, *keys: str) -> bool:
        """Return whether all these sets are random parts of the source's training split."""
        overlaps = map(self.audit.sets.get, keys)
        return all(overlap and overlap.drawn_from_training for overlap in overlaps)

    @property
    def _validation_use(self) -> str | None:
        if self.record.settings.train.keep == "best":
            return "it served for choosing the best step"
        return "it served for tuning" if self.tuned else None

    def _check(self, overlap: Overlap, validation_copies: int = 0) -> Validity:
        if self.record.depends_on_batch:
            return Validity("the model's output for an example depends on the rest of its batch")
        if overlap.grouped:
            return Validity(_GROUPED)
        if overlap.shared_groups:
            return Validity(
                f"{overlap.shared_groups:,} of its examples share a group with training"
            )
        if overlap.copies:
            return Validity(f"{overlap.copies:,} of its examples are also training examples")
        if overlap.outdated:
            return Validity(
                f"it may lack rare classes, or hold mirrored or shifted copies; {_RUN_AGAIN}"
            )
        counts = {
            "are near copies of training examples": overlap.near_copies,
            "repeat another, exactly or nearly": overlap.repeats,
            "are also among the validation examples that were used": validation_copies,
        }
        found = " and ".join(f"{count:,} {words}" for words, count in counts.items() if count)
        if (discarded := sum(counts.values())) > max(_MAX_COPIES * overlap.size, 1):
            return Validity(f"of its {overlap.size:,} examples, {found}")
        notes = [f"{found}, and are paid for"] if discarded else []
        if not overlap.searched:
            notes.append("near copies were not looked for")
        return Validity(None, discarded, "; ".join(notes) or None)
