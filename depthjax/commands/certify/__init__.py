"""`depthjax certify`: upper bounds on each run's true error, by every method that applies."""

import os
from collections.abc import Iterator
from typing import Any

from depthjax import host
from depthjax.commands.certify.capacity import capacity_claims
from depthjax.commands.certify.claims import Claim, RunEvidence
from depthjax.errors import InputError, require
from depthjax.results.design import Design
from depthjax.store.folder import RunFolder
from depthjax.store.records import Manifest

ASSUMPTIONS = (
    "the examples are independent draws from the distribution that matters, a stratified holdout "
    "or fold being taken for a plain sample",
    "the search found all copies; it can miss crops, rotations and other views of one thing, "
    "and looks for mirrored and shifted copies only if training makes them",
    "nothing outside this config was chosen by looking at these examples, unless --tried counts it",
)


def certify(
    folder: str | os.PathLike[str],
    delta: float | None = None,
    *,
    run: str | None = None,
    tried: int = 1,
) -> dict[str, Any]:
    """Bound the true error of the runs of a folder's latest config. It needs no data.

    Args:
        folder: The run folder.
        delta: The probability that a bound fails; by default 0.05, or a PAC-Bayes run's own.
        run: A run's id, or the start of one, to give only that run's rows.
        tried: How many configs, this one included, were tried on these examples. δ is split
            among them.

    Returns:
        What `depthjax certify --json` prints. Each of `rows` holds by itself. `headlines` has each
        run's least certificate for its test set's distribution, and `best` the least of all. Both
        split δ among the certificates that they choose from.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> best = depthjax.certify("runs/digits")["best"]
        >>> bool(results.test_error[0] < best["value"] < 0.15)
        True
    """
    store = RunFolder(folder)
    return certificates(store, store.latest(), delta, run=run, tried=tried)


def certificates(
    folder: RunFolder,
    manifest: Manifest,
    delta: float | None = None,
    *,
    run: str | None = None,
    tried: int = 1,
    most_in_full: int | None = None,
) -> dict[str, Any]:
    """Certify a config's runs. With more than `most_in_full`, the bounds on norms are left out."""
    require(delta is None or 0 < delta < 1, "--delta", delta, "between 0 and 1")
    require(1 <= tried <= 10**12, "--tried", tried, "a count of at least 1")
    runs, design = list(_evidence(folder, manifest)), Design(manifest)
    if not runs:
        raise InputError(
            " ".join([f"{folder.path} has no finished run yet.", *folder.runs.damaged])
        )
    wanted = run and folder.runs.find(run).run_id
    if not (shown := [found for found in runs if wanted in (None, found.record.run_id)]):
        raise InputError(
            f"The run {wanted} is not one of the latest config's. Run its config again."
        )
    in_full = most_in_full is None or len(shown) <= most_in_full
    rows, everything = [], []
    headlines: list[dict[str, Any]] = []
    with host.in_float64():
        for found in runs:
            run_id, risk, claims = (
                found.record.run_id,
                delta or found.default_delta,
                list(found.claims()),
            )
            choices = [(run_id, risk, c) for c in claims if c.kind == "certificate" and c.competes]
            everything += choices
            if wanted in (None, run_id):
                claims += capacity_claims(found) if in_full else []
                rows += [claim.row(run_id, risk, tried) for claim in claims]
                headlines += filter(None, [_least(choices, tried)])
        # Whether a run diverges can depend on the examples, so those that did are paid for too.
        best = _least(everything, tried, sum(found.record.status == "diverged" for found in runs))
    disagreement = next(filter(None, (found.disagreement() for found in shown)), None)
    notices = [disagreement, *_unpaid(folder, manifest, tried), *folder.runs.damaged]
    return {
        "runs": [{"run_id": r.record.run_id, "name": design.run_name(r.listing)} for r in shown],
        "rows": rows,
        "headlines": headlines,
        "best": best,
        "in_full": in_full,
        "tried": tried,
        "assumptions": list(ASSUMPTIONS),
        "notices": list(filter(None, notices)),
    }


def _evidence(folder: RunFolder, manifest: Manifest) -> Iterator[RunEvidence]:
    """Yield each finished run, with the tuning that chose it in any of the folder's configs."""
    tuned: dict[str, tuple[frozenset[str], int]] = {}
    for other in [manifest, *folder.manifests()]:
        for listing in other.runs:
            keys, choices = tuned.get(listing.run_id, (frozenset(), 1))
            tuned[listing.run_id] = keys | set(other.tuned), max(choices, listing.choices)
    for listing in manifest.runs:
        if record := folder.runs.record(listing.run_id):
            yield RunEvidence(folder.runs, listing, record, *tuned[listing.run_id])


def _least(
    choices: list[tuple[str, float, Claim]], tried: int, lost: int = 0
) -> dict[str, Any] | None:
    """Return the least of the claims, with δ split among them and the `lost` diverged runs."""
    delta, ways = min((risk for _, risk, _ in choices), default=0), (len(choices) + lost) * tried
    rows = [claim.row(run_id, delta, ways) for run_id, _, claim in choices]
    rows = [row | {"chosen_from": ways} for row in rows if row["kind"] == "certificate"]
    return min(rows, key=lambda row: row["log10"], default=None)


def _unpaid(folder: RunFolder, manifest: Manifest, tried: int) -> Iterator[str]:
    """Yield a notice if the folder holds other configs, among which δ was not split."""
    own = {listing.run_id for listing in manifest.runs}
    others = {listing.run_id for m in folder.manifests() for listing in m.runs} - own
    if tried == 1 and (count := len(others & set(folder.runs.ids()))):
        yield (
            f"The folder holds {count:,} runs of other configs, which are not paid for. If you "
            "chose this config over those, give their number with --tried."
        )
