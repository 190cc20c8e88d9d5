"""`depthjax certify`: upper bounds on each run's true error, by every method that applies."""

import os
from collections.abc import Iterator
from typing import Any

from depthjax import host
from depthjax.commands.certify.claims import Claim, Evidence, RunEvidence
from depthjax.errors import InputError, require
from depthjax.results.table import Results
from depthjax.store.folder import RunFolder

_MOST_REPORTED = 40  # cells whose certificates the report shows
_ASSUMPTIONS = (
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
    return certificates(Results(store, store.latest()), delta, run=run, tried=tried)


def certificates(
    results: Results,
    delta: float | None = None,
    *,
    run: str | None = None,
    tried: int = 1,
    most_in_full: int | None = None,
) -> dict[str, Any]:
    """Certify a config's runs. With more than `most_in_full`, the norm bounds are left out."""
    require(delta is None or 0 < delta < 1, "--delta", delta, "between 0 and 1")
    require(1 <= tried <= 10**12, "--tried", tried, "a count of at least 1")
    runs, reader = list(_evidence(results)), results.reader
    if not runs:
        problem = f"{reader.folders[0].path} has no finished run yet."
        raise InputError(" ".join([problem, *reader.damaged]))
    shown = [_named(results, runs, run)] if run else runs
    in_full = most_in_full is None or len(shown) <= most_in_full
    rows, headlines = [], []
    with host.in_float64():
        for found in shown:
            claims = found.claims
            if in_full and isinstance(found, RunEvidence):
                from depthjax.commands.certify.capacity import capacity_claims  # it needs Flax

                claims = claims + capacity_claims(found)
            rows += [claim.row(found.run_id, delta or found.delta, tried) for claim in claims]
            headlines.append(_least([found], delta, tried))
        best = _least(runs, delta, tried)
    notices = [_disagreement(shown), _unpaid(results) if tried == 1 else None, *reader.damaged]
    return {
        "runs": [{"run_id": found.run_id, "name": found.name} for found in shown],
        "rows": rows,
        "headlines": list(filter(None, headlines)),
        "best": best,
        "in_full": in_full,
        "tried": tried,
        "assumptions": list(_ASSUMPTIONS),
        "notices": list(filter(None, notices)),
    }


def for_report(results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the least certificate of each cell's first run or why it has none, and any notice.

    The runs are chosen without looking at their errors, so each row holds by itself.
    """
    first_of_cell: dict[int, Evidence] = {}
    for found in _evidence(results):
        first_of_cell.setdefault(found.listing.cell, found)
    runs = [first_of_cell[cell] for cell in sorted(first_of_cell)[:_MOST_REPORTED]]
    with host.in_float64():
        rows = [
            {"run": found.name}
            | (_least([found], None, 1) or found.claims[0].row(found.run_id, found.delta))
            for found in runs
        ]
    return rows, list(filter(None, [_disagreement(runs)]))


def _evidence(results: Results) -> Iterator[Evidence]:
    """Yield each finished run, with the tuning that chose it in any of the folder's configs.

    A run that was copied in without its config is left out, since its tuning is unknown.
    """
    tuning = results.reader.searches()
    for listing in results.manifest.runs:
        if results.manifest.imported:
            yield Evidence(results, listing)
        elif listing.run_id in results.records and listing.run_id in tuning:
            yield RunEvidence(results, listing, *tuning[listing.run_id])


def _named(results: Results, runs: list[Evidence], prefix: str) -> Evidence:
    """Return the one run whose id starts with `prefix`."""
    if len(matches := [found for found in runs if found.run_id.startswith(prefix)]) == 1:
        return matches[0]
    run_id = results.reader.folders[0].runs.find(prefix).run_id
    raise InputError(f"The run {run_id} is not one of the latest config's. Run its config again.")


def _least(runs: list[Evidence], delta: float | None, tried: int) -> dict[str, Any] | None:
    """Return the least certificate of these runs, with δ split among all the candidates."""
    candidates: list[tuple[Evidence, Claim]] = [
        (found, claim)
        for found in runs
        for claim in found.claims
        if claim.kind == "certificate" and claim.is_candidate
    ]
    if not candidates:
        return None
    # Whether a run diverges can depend on the examples, so a diverged run counts as a candidate.
    ways = (len(candidates) + sum(found.has_diverged for found in runs)) * tried
    delta = delta or min(found.delta for found, _ in candidates)
    rows = [claim.row(found.run_id, delta, ways) for found, claim in candidates]
    rows = [row | {"chosen_from": ways} for row in rows if row["kind"] == "certificate"]
    return min(rows, key=lambda row: row["log10"], default=None)


def _disagreement(runs: list[Evidence]) -> str | None:
    notices = (found.disagreement() for found in runs if isinstance(found, RunEvidence))
    return next(filter(None, notices), None)


def _unpaid(results: Results) -> str | None:
    """Return a notice if the folder holds runs of other configs, among which δ was not split."""
    listed = {listing.run_id for manifest in results.reader.manifests for listing in manifest.runs}
    others = listed - {listing.run_id for listing in results.manifest.runs}
    if not (count := len(others & set(results.reader.ids()))):
        return None
    return (
        f"The folder holds {count:,} runs of other configs, which are not paid for. If you "
        "chose this config over those, give their number with --tried."
    )
