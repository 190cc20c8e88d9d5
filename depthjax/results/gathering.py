"""Make a manifest for all the finished runs of some folders, from their records."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from depthjax.config.cells import Label, as_label
from depthjax.errors import InputError
from depthjax.results.design import CASE, WEIGHT
from depthjax.store.files import DamagedError
from depthjax.store.reader import RunReader
from depthjax.store.records import Listing, Manifest, Record

Labels = dict[str, Label]
Values = tuple[Label, ...]  # a cell's value of each varied key

_UNUSED = ("data.test_on", "train.eval_every")  # they change no result
_VERSIONS = ("data.version", "code.version")


def manifest_of(reader: RunReader, *, everything: bool) -> tuple[Manifest, list[str]]:
    """Return the latest config's manifest, or one for all runs, and any warnings.

    A folder without a usable manifest, such as one that runs were copied into, gives all its runs.
    """
    warnings = []
    for folder in reader.folders:
        try:
            latest = folder.latest()
        except DamagedError as error:
            if not folder.runs.ids():
                raise
            warnings.append(f"{error} So all of the folder's runs are shown.")
            everything = True
        except InputError:
            if not folder.runs.ids() or (folder.path / "manifest.json").exists():
                raise
            everything = True
        else:
            if latest.imported and len(reader.folders) > 1:
                raise InputError(f"{folder.path} is a comparison, which cannot join other folders.")
            everything = everything and not latest.imported
    return gather(reader) if everything else latest, warnings


def finished(reader: RunReader, ids: Iterable[str]) -> list[Record]:
    """Return the records of those of `ids` that are runs, rather than tuning trials or priors."""
    runs = {listing.run_id for manifest in reader.manifests for listing in manifest.runs}
    trials = {listing.run_id for manifest in reader.manifests for listing in manifest.trials}

    def is_run(record: Record) -> bool:
        if record.run_id in runs or record.run_id in trials:
            return record.run_id in runs
        return record.role == "run" if record.role else bool(reader.tests(record.run_id))

    return [record for record in map(reader.record, ids) if record and is_run(record)]


def gather(reader: RunReader) -> Manifest:
    """Return a manifest of all runs. Runs with the same settings, data and code form a cell."""
    manifests = reader.manifests
    listed: dict[str, list[Listing]] = defaultdict(list)
    for listing in (listing for manifest in manifests for listing in manifest.runs):
        listed[listing.run_id].append(listing)
    records = finished(reader, dict.fromkeys([*listed, *reader.ids()]))
    labels = _labels(records)
    tuned = _still_tuned(manifests, records, labels)
    varied = [key for key in _differing(list(labels.values())) if key not in tuned]
    cells: dict[Values, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.fold or 0, record.seed)):
        cells[tuple(map(labels[record.run_id].get, varied))].append(record)

    planned = [*(x.tests for each in listed.values() for x in each), *(r.tests for r in records)]
    names = {key: name for tests in reversed(planned) for name, key in tests.items()}
    runs, cases = [], {}
    for cell, values in enumerate(in_order(list(cells))):
        given = [x.labels.get(CASE) for record in cells[values] for x in listed[record.run_id]]
        cases[values] = next(filter(None, [*given, *(r.case for r in cells[values])]), None)
        for record in cells[values]:
            known = listed[record.run_id]
            found = {key: labels[record.run_id].get(key) for key in [*varied, *tuned]}
            runs.append(
                Listing(
                    **record.model_dump(include={"run_id", "seed", "fold", "train_size"}),
                    labels=found | {CASE: cases[values]},
                    pool=known[0].pool if known else record.pool or "",
                    tests=_tests(reader, record, known, names),
                    cell=cell,
                    choices=max((listing.choices for listing in known), default=1),
                )
            )
    first, hidden = next(iter(labels.values()), {}), {*varied, *tuned, *_VERSIONS}
    return Manifest(
        name=", ".join(dict.fromkeys(folder.path.name for folder in reader.folders)),
        config={key: v for key, v in first.items() if key not in hidden and v is not None},
        varied=[CASE, *varied] if any(cases.values()) else varied,
        swept=swept_keys(varied, cases),
        tuned=tuned,
        planned=len(listed),
        skipped=[],
        runs=runs,
        trials=list({x.run_id: x for x in _trials(manifests, runs, tuned)}.values()),
        **manifests[0].model_dump(include={"base", "report", "metric"}) if manifests else {},
    )


def swept_keys(varied: list[str], cases: Mapping[Values, Label]) -> list[str]:
    """Return each key in which alone two cells of one case differ.

    `cases` maps each cell's values of the `varied` keys to the name of its case.
    """

    def varies_alone(key: str) -> bool:
        free = (key, WEIGHT) if key == "loss.penalty" else (key,)
        alike: dict[Hashable, set[Label]] = defaultdict(set)
        for values, case in cases.items():
            rest = (v for other, v in zip(varied, values, strict=True) if other not in free)
            alike[case, *rest].add(values[varied.index(key)])
        return any(len(values) > 1 for values in alike.values())

    return list(filter(varies_alone, varied))


def _labels(records: list[Record]) -> dict[str, Labels]:
    """Return each run's settings by their dotted keys.

    Data that was moved keeps its first name. Data or code that changed under one name is told
    apart by a version number.
    """
    found: dict[str, Labels] = {}
    sources: dict[str, Label] = {}
    versions: dict[Hashable, list[Hashable]] = {}
    for record in records:
        labels, digests = dict(_flat(record.settings.model_dump())), dict(record.digests)
        labels["data.source"] = sources.setdefault(
            data := digests.pop("data"), labels["data.source"]
        )
        if record.settings.loss.penalty == "none":
            labels[WEIGHT] = None
        code = record.revision, *sorted(digests.items())
        for key, digest, table in zip(_VERSIONS, (data, code), ("data.", ""), strict=True):
            alike = [item for item in labels.items() if item[0].startswith(table)]
            if digest not in (seen := versions.setdefault((key, record.fold, *alike), [])):
                seen.append(digest)
            labels[key] = seen.index(digest) + 1
        found[record.run_id] = labels
    return found


def _flat(table: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Label]]:
    for name, value in table.items():
        if isinstance(value, dict) and name != "classes":
            yield from _flat(value, f"{above}{name}.")
        elif above + name not in _UNUSED:
            yield above + name, as_label(value)


def _differing(labels: list[Labels]) -> Iterator[str]:
    """Yield the keys whose values differ between runs."""
    for key in dict.fromkeys(key for found in labels for key in found):
        values = {found.get(key) for found in labels}
        if len(values - {None} if key == WEIGHT else values) > 1:
            yield key


def _still_tuned(
    manifests: list[Manifest], records: list[Record], labels: dict[str, Labels]
) -> list[str]:
    """Return the keys that were tuned in every run, or none if runs differ only in them."""
    chosen = {(key, x.run_id) for m in manifests for key in m.tuned for x in m.runs}
    tuned = [
        key
        for key in dict.fromkeys(k for m in manifests for k in m.tuned if k not in m.varied)
        if all((key, i) in chosen or found.get(key) is None for i, found in labels.items())
    ]
    places = {
        (r.seed, r.fold, *(item for item in labels[r.run_id].items() if item[0] not in tuned))
        for r in records
    }
    return tuned if len(places) == len(records) else []


def in_order(cells: list[Values]) -> list[Values]:
    """Sort the cells. Numbers ascend, and words keep the order in which the configs gave them."""
    columns = [list(dict.fromkeys(column)) for column in zip(*cells, strict=True)]

    def rank(value: Label, column: list[Label]) -> tuple[int, float]:
        if isinstance(value, str):
            return (0, 0) if value == "none" else (2, column.index(value))
        return (0, 0) if value is None else (1, value)

    return sorted(cells, key=lambda values: list(map(rank, values, columns)))


def _tests(
    reader: RunReader, record: Record, known: list[Listing], names: dict[str, str]
) -> dict[str, str]:
    """Return the name and key of each set that the run was tested on, its own first."""
    planned = [
        key for tests in [x.tests for x in known] or [record.tests] for key in tests.values()
    ]
    stored, source = reader.tests(record.run_id), str(record.settings.data.source)
    found: dict[str, str] = {}
    for key in dict.fromkeys([*planned, *sorted(stored, key=lambda k: names.get(k) != source)]):
        if key in stored or not found:
            name = names.get(key) or stored[key].name or (key if found else source)
            found[f"{name} ({key[:6]})" if name in found else name] = key
    return found


def _trials(manifests: list[Manifest], runs: list[Listing], tuned: list[str]) -> Iterator[Listing]:
    """Yield each config's trials, moved to the cell that their winner is now in."""
    placed = {listing.run_id: listing for listing in runs}
    for manifest in manifests:
        winners = {x.cell: placed[x.run_id] for x in manifest.runs if x.run_id in placed}
        for trial in manifest.trials if set(manifest.tuned) <= set(tuned) else ():
            if winner := winners.get(trial.cell):
                labels = winner.labels | {key: trial.labels.get(key) for key in manifest.tuned}
                yield trial.model_copy(update={"cell": winner.cell, "labels": labels})
