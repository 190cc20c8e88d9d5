"""The one place that decides whether some examples are independent, and unused by a classifier.

It fails closed: what may have shaped the classifier, or was never checked, is a flaw.
"""

from dataclasses import dataclass
from typing import NamedTuple

from depthjax.store.records import Audit, Overlap, Record, TestMetrics

# So large a share of copies is paid for. Beyond it, those that were not found would matter too.
_FEW = 0.02
_GROUPED = "its examples come in groups, so they are not independent"
_AGAIN = "running its config again checks that, without training"


class Validity(NamedTuple):
    """A `flaw` rules a certificate out. Else `spoilt` examples are left out of the count."""

    flaw: str | None = None
    spoilt: int = 0
    note: str | None = None


@dataclass(frozen=True)
class ValidityChecker:
    """For one run. `tuned` says whether validation examples chose among its candidates."""

    record: Record
    audit: Audit
    tuned: bool

    def test_set(self, key: str, tested: TestMetrics) -> Validity:
        if not (overlap := self.audit.sets.get(key)):  # all that format 1 knows
            overlap = Overlap(
                size=tested.size,
                grouped=tested.grouped,
                repeats=0,
                searched=False,
                copies=tested.seen,
            )
        return self._standing(overlap, overlap.validation_copies * bool(self._validation_use))

    def validation_set(self) -> Validity:
        if use := self._validation_use:
            return Validity(use)
        if not (overlap := self.audit.sets.get("validation")):
            return Validity(f"it may hold copies of training examples; {_AGAIN}")
        return self._standing(overlap)

    def training_set(self, *, has_prior: bool = False) -> Validity:
        """With a prior, whatever scales the inputs was fitted on the prior's own examples."""
        record, data = self.record, self.record.settings.data
        fitted = record.encoding or (set(data.preprocess) - {"equalize"} and not has_prior)
        flaws = {
            _GROUPED: record.grouped,
            "its classes were balanced, so it is not a plain sample": data.balance,
            "its labels were given noise, so they are not the true ones": data.label_noise,
            "its preprocessing was fitted on them": fitted,
        }
        if flaw := next((words for words, applies in flaws.items() if applies), None):
            return Validity(flaw)
        unchecked = Overlap(size=record.train_size, grouped=False, repeats=0, searched=False)
        validation, chosen_on = self.audit.sets.get("validation"), 0
        if validation and has_prior and record.settings.train.keep == "best":
            chosen_on = validation.copies + validation.near_copies + validation.shared_groups
        return self._standing(self.audit.sets.get("train", unchecked), chosen_on)

    @property
    def _validation_use(self) -> str | None:
        if self.record.settings.train.keep == "best":
            return "it served for choosing the best step"
        return "it served for tuning" if self.tuned else None

    def _standing(self, overlap: Overlap, validation_copies: int = 0) -> Validity:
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
        counts = {
            "are near copies of training examples": overlap.near_copies,
            "repeat another, exactly or nearly": overlap.repeats,
            "are also among the validation examples that were used": validation_copies,
        }
        found = " and ".join(f"{count:,} {words}" for words, count in counts.items() if count)
        if (spoilt := sum(counts.values())) > max(_FEW * overlap.size, 1):
            return Validity(f"of its {overlap.size:,} examples, {found}")
        notes = [f"{found}, and are paid for"] if spoilt else []
        notes += [] if overlap.searched else ["near copies were not looked for"]
        return Validity(None, spoilt, "; ".join(notes) or None)
