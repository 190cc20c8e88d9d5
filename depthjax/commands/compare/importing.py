"""`depthjax compare`: store files of predictions as a run folder, and write its report."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depthjax.commands.compare import METRICS, reading
from depthjax.commands.compare.matching import Run, match
from depthjax.commands.report import report
from depthjax.errors import InputError, require
from depthjax.results import gathering
from depthjax.results.design import CASE, METHOD, Design
from depthjax.store import files, outputs, run_ids, tables
from depthjax.store.folder import RunFolder
from depthjax.store.records import Imported, Listing, Manifest

_OWNER = "compare"
_RESERVED = {*tables.COLUMNS, CASE, "error", "beta"}  # the columns of the table of results


def compare_files(
    paths: Sequence[Path],
    *,
    baseline: str | None = None,
    out: Path | None = None,
    metric: str = "error",
) -> dict[str, Any]:
    """Write the report on some files of predictions, and return what `report --json` prints."""
    require(metric in METRICS, "--metric", metric, " or ".join(METRICS))
    sources = reading.files_in(paths)
    name, config = sources[0].name.partition(".")[0], {"files": [str(f.resolve()) for f in sources]}
    folder = RunFolder(out) if out else _default_folder(name, config["files"][0])
    if folder.runs.ids():
        raise InputError(f"{folder.path} holds runs that depthjax trained. Choose another --out.")
    folder.outputs.check(["manifest.json"], _OWNER)
    folder.outputs.check(["results.csv"], outputs.TABLES)
    folder.outputs.check(["report.html"], outputs.REPORT)

    runs, classes, notices = match(reading.read(sources))
    varied = [key for key in runs[0].labels if len({run.labels[key] for run in runs}) > 1]
    cells: dict[gathering.Values, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.fold or 0, run.seed)):
        cells[tuple(run.labels[key] for key in varied)].append(run)
    order = gathering.in_order([*dict.fromkeys(tuple(map(r.labels.get, varied)) for r in runs)])
    keys = [f"factor.{key}" if key in _RESERVED else key for key in varied]
    listed = [
        (run, _listing(run, dict(zip(keys, values, strict=True)), cell))
        for cell, values in enumerate(order)
        for run in cells[values]
    ]
    manifest = Manifest(
        name=name if varied else str(runs[0].labels[METHOD]),
        config=config,
        varied=keys,
        swept=gathering.swept_keys(keys, {v: cells[v][0].labels[METHOD] for v in cells}),
        tuned=[],
        planned=len(runs),
        skipped=[],
        runs=[listing for _, listing in listed],
        trials=[],
        imported=Imported(
            classes=classes, is_balanced=metric != "error", baseline=baseline, notices=notices
        ),
    )
    if baseline is not None:
        Design(manifest).levels_named(baseline)  # a mistake must leave the folder as it was
    with folder.outputs.locked():
        # The copy under configs/ lets a later comparison know that these seeds were looked at.
        sealed = files.sealed(manifest, 1)
        kept = f"configs/compare-{files.checksum_of(sealed)[:8]}/manifest.json"
        for run, listing in listed:
            for test_set, key in listing.tests.items():
                folder.runs.write(listing.run_id, f"test-{key}", run.tests[test_set])
        folder.outputs.write({kept: sealed, "manifest.json": sealed}, _OWNER)
    return report([folder.path])


def _default_folder(name: str, first_file: str) -> RunFolder:
    """Return runs/NAME, unless that holds something other than a comparison of the same file."""
    folder = RunFolder(Path("runs", name))
    compared = [found.config["files"][0] for found in folder.manifests() if found.imported]
    if folder.path.exists() and first_file not in compared:
        return RunFolder(Path("runs", f"{name}-{files.checksum_of(first_file)[:6]}"))
    return folder


def _listing(run: Run, labels: dict[str, Any], cell: int) -> Listing:
    """List a run. Its id and its test sets' keys follow from their content, as trained runs' do."""
    keys = {
        name: run_ids.digest([name, run.examples[name], tested.class_sizes, tested.groups])
        for name, tested in run.tests.items()
    }
    own = next(iter(run.tests.values()))
    return Listing(
        run_id=run_ids.digest([run.labels, run.seed, run.fold, own.wrong, own.predictions]),
        labels=labels,
        seed=run.seed,
        fold=run.fold,
        train_size=None,
        pool="",
        tests=keys,
        cell=cell,
        choices=1,
    )
