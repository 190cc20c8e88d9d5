"""Write a config, the user's code, its manifest and its tables into the run folder."""

import shlex
import threading
import time
from typing import Any

import tomli_w

from depthjax import host
from depthjax.config.cells import plain
from depthjax.experiment.job import Job
from depthjax.experiment.plan import Plan
from depthjax.experiment.runner import Executor
from depthjax.experiment.tuning import Tuner
from depthjax.store import files, outputs, run_ids, tables, trust
from depthjax.store.folder import RunFolder
from depthjax.store.records import Listing, Manifest

# Checked before anything trains. The rest of a report's names are checked when it is written.
_TABLES = ("results.csv", "tuning.csv", "curves.csv")
_REPORT = ("report.html", "tables/results.md", "tables/results.tex", "figures/errors.png")


class Publisher:
    """Its files follow from the plan and the records alone, so any process may write them."""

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
        self.tuner = Tuner(folder.runs, config.metric)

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
        """Write the tables during training, at intervals that cost at most 5% of the time."""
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
            best = self.tuner.best(planned)
            for fold, winner in best.items():
                runs += [self._listing(job, *place) for job in winner.jobs if job.fold == fold]
            for candidate in planned.candidates:
                for job in candidate.trials:
                    ranges = {
                        k: r for k, r in job.cell.ranges.items() if job.cell.labels[k] is not None
                    }
                    won, score = best.get(job.fold) is candidate, self.tuner.score(job)
                    trials.append(self._listing(job, *place, score=score, won=won, ranges=ranges))
        return Manifest(
            name=config.name,
            config=plain(config.written),
            varied=config.varied,
            swept=config.swept,
            conditional=config.conditional,
            tuned=config.tuned,
            planned=len(self.plan.jobs),
            skipped=self.plan.skipped,
            runs=runs,
            trials=trials,
            metric=config.metric,
            base=str(config.base),
            data_folder=config.setup.data_folder,
            datasets=plain(config.setup.model_dump(include={"datasets"}))["datasets"],
            report=config.setup.report,
        )

    def _listing(self, job: Job, cell: int, choices: int, **of_trial: Any) -> Listing:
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
            **of_trial,
        )


def _tables(flat: dict[str, Any]) -> dict[str, Any]:
    """Group dotted keys by their first word, as a config is usually written."""
    tables: dict[str, Any] = {}
    for key, value in _without_none(flat).items():
        top, _, rest = key.partition(".")
        if rest:
            tables.setdefault(top, {})[rest] = value
        else:
            tables[top] = value
    return tables


def _without_none(value: Any) -> Any:
    """Drop None, which TOML cannot express."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return ["None" if item is None else _without_none(item) for item in value]
    return value
