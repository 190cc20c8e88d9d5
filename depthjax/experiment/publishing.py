"""What a folder says of a config: the config itself, the user's code, its manifest and tables."""

import shlex
import threading
import time
from typing import Any

import tomli_w

from depthjax import host
from depthjax.config.cells import plain
from depthjax.experiment import tuning
from depthjax.experiment.job import Job
from depthjax.experiment.plan import Plan
from depthjax.experiment.runner import Executor
from depthjax.store import files, outputs, run_ids, tables, trust
from depthjax.store.folder import RunFolder
from depthjax.store.records import Listing, Manifest

# Checked before anything trains. The rest of a report's names are checked when it is written.
_TABLES = ("results.csv", "tuning.csv", "curves.csv")
_REPORT = ("report.html", "tables/results.md", "tables/results.tex", "figures/errors.png")


class Publisher:
    """All that it writes follows from the plan and the records, so any process may write it."""

    def __init__(self, plan: Plan, folder: RunFolder, *, report: bool, tested: bool = True) -> None:
        self.plan, self.folder, self.tested = plan, folder, tested
        self._will_report = report
        folder.check_format()
        folder.outputs.check(["manifest.json", "divergences.json"], outputs.CONFIG)
        folder.outputs.check(_TABLES, outputs.TABLES)
        folder.outputs.check(_REPORT if report else [], outputs.REPORT)
        config = plan.config
        trust.remember(config, plan.code)
        written = {"data_folder": None} | plain(config.written)
        text = tomli_w.dumps(_tables(written | {"data_folder": str(config.data_folder)}))
        code = {name: source.hex() for name, source in plan.code.items()}
        name = "".join(c if c.isalnum() or c in "-_" else "-" for c in config.name)
        self.home = f"configs/{name}-{run_ids.digest([text, code])[:8]}"
        self._kept: dict[str, bytes | str] = {f"{name}.toml": text, **plan.code}
        self._next, self._lock = 0.0, threading.Lock()
        self.executor = Executor(folder.runs, config.setup.compute, self.home, self._now_and_then)

    def publish(self) -> Manifest:
        """Write the manifest and the tables, and remove a report that no longer matches them."""
        manifest = self._write()
        if self.folder.outputs.remove_stale_report() and not self._will_report:
            host.console.print(
                "Removed the report, since the results have changed. To draw it again: "
                f"depthjax report {shlex.quote(str(self.folder.path))}"
            )
        return manifest

    def _write(self) -> Manifest:
        with self.folder.outputs.locked():
            manifest = self._manifest()
            kept = self._kept | {"manifest.json": (sealed := files.sealed(manifest, 1))}
            kept = {f"{self.home}/{name}": text for name, text in kept.items()}
            self.folder.outputs.write(kept | {"manifest.json": sealed}, outputs.CONFIG)
            sheets = tables.render(self.folder, manifest)
            self.folder.outputs.write(sheets, outputs.TABLES, replace_all=True)
        return manifest

    def _now_and_then(self) -> None:
        """Publishing takes at most a twentieth of the time."""
        if (started := time.monotonic()) >= self._next and self._lock.acquire(blocking=False):
            try:
                self._write()
                self._next = started + max(1, 20 * (time.monotonic() - started))
            finally:
                self._lock.release()

    def _manifest(self) -> Manifest:
        config, runs, trials = self.plan.config, [], []
        for index, planned in enumerate(self.plan.cells):
            place = index, len(planned.candidates)
            winners = tuning.winners(planned.candidates, self.folder.runs)
            runs += [self._listing(job, *place) for job in winners]
            trials += [self._listing(job, *place) for job in planned.trials]
        has_code = any(planned.first.bundle.code for planned in self.plan.cells)
        return Manifest(
            name=config.name,
            config=plain(config.written),
            code_folder=str(config.base) if has_code else None,
            varied=config.varied,
            swept=config.swept,
            tuned=config.tuned,
            planned=len(self.plan.jobs),
            skipped=self.plan.skipped,
            runs=runs,
            trials=trials,
            base=str(config.base),
            report=config.setup.report,
        )

    def _listing(self, job: Job, cell: int, choices: int) -> Listing:
        tests = job.splits.tests.items() if self.tested else ()
        return Listing(
            run_id=job.id,
            labels=dict.fromkeys([*self.plan.config.varied, *self.plan.config.tuned])
            | job.cell.labels,
            seed=job.seed,
            fold=job.fold,
            train_size=job.size,
            pool=job.splits.pool.key,
            tests={name: part.key for name, part in tests},
            cell=cell,
            choices=choices,
        )


def _tables(flat: dict[str, Any]) -> dict[str, Any]:
    """Dotted keys under their first words, as a config is usually written."""
    tables: dict[str, Any] = {}
    for key, value in _without_none(flat).items():
        top, _, rest = key.partition(".")
        if rest:
            tables.setdefault(top, {})[rest] = value
        else:
            tables[top] = value
    return tables


def _without_none(value: Any) -> Any:
    """TOML has no such value."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return ["None" if item is None else _without_none(item) for item in value]
    return value
