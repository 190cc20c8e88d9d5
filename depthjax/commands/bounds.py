"""Both papers' bounds for each network of a config, before any training."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import bounds, host
from depthjax.architecture import counts
from depthjax.architecture.shapes import Architecture
from depthjax.bounds import rademacher, vc
from depthjax.bounds.domain import NotApplicable
from depthjax.bounds.vc import unchecked_note
from depthjax.config.loading import Config
from depthjax.data import preprocess
from depthjax.errors import InputError, require
from depthjax.experiment.job import Job
from depthjax.experiment.plan import resolve
from depthjax.store import outputs
from depthjax.store.folder import RunFolder

_DEFAULT_L1_LIMIT, _FIGURE = 10.0, "figures/theory.png"


@dataclass(frozen=True)
class Options:
    epsilon: float = 0.1
    delta: float = 0.05
    tau: float = 0.02
    l1_limit: float | None = None
    size: int | None = None
    slack: float = 0.5  # Theorem 1's γ
    margin: float = 0.5  # Sun's γ

    def __post_init__(self) -> None:
        require(0 < self.epsilon <= 1, "--epsilon", self.epsilon, "above 0 and at most 1")
        require(0 < self.slack <= 1, "--slack", self.slack, "above 0 and at most 1")
        require(0 < self.margin <= 1, "--margin", self.margin, "above 0 and at most 1")
        require(0 < self.delta < 1, "--delta", self.delta, "between 0 and 1")
        require(0 <= self.tau <= 2, "--tau", self.tau, "from 0 to 2")
        limit, size = self.l1_limit, self.size
        require(limit is None or 0 < limit < math.inf, "--l1-limit", limit, "positive")
        require(size is None or size >= 1, "--size", size, "at least 1")


def tabulate(config: Config, options: Options, figure: Path | None) -> dict[str, Any]:
    """Evaluate the bounds for each distinct network, at its largest training size."""
    if figure:
        outputs.check_file(figure, "bounds")
    largest: dict[Architecture, Job] = {}
    for job in (planned.first for planned in resolve(config).cells):
        architecture = job.bundle.architecture
        if architecture and job.size >= largest.get(architecture, job).size:
            largest[architecture] = job
    if not largest:
        raise InputError("model.name: the bounds cover neither vit nor your own module.")
    networks = [_NetworkBounds(job, options) for job in largest.values()]
    labels = [job.cell.labels for job in largest.values()]
    varied = [key for key in labels[0] if len({repr(found[key]) for found in labels}) > 1]
    varied = [key for key in varied if key.startswith("model.")] or varied
    names = [", ".join(f"{key} = {found[key]}" for key in varied) for found in labels]
    if len(set(names)) < len(names):
        names = [str(job.cell) for job in largest.values()]
    with host.in_float64():
        found = [
            network.table(name or str(network.job.settings.model.name))
            for network, name in zip(networks, names, strict=True)
        ]
    from depthjax.report.figures import theory

    folder = Path("runs", config.name)
    drawn = theory.draw_bounds(found, path := figure or folder / _FIGURE)
    if figure:
        outputs.write_file(figure, drawn, "bounds")
    else:
        RunFolder(folder).outputs.write({_FIGURE: drawn}, "bounds")
    return {"options": asdict(options), "networks": found, "figure": str(path)}


class _NetworkBounds:
    """The bounds of one network."""

    def __init__(self, job: Job, options: Options) -> None:
        data, subset = job.settings.data, job.subset
        assert job.bundle.architecture
        self.job, self.net, self.options = job, job.bundle.architecture, options
        self.size = options.size or job.size
        self.limit = options.l1_limit or job.settings.train.l1_limit or _DEFAULT_L1_LIMIT
        pixels = subset.device_data.stored
        scaling = preprocess.fit(pixels, subset.rows, data.preprocess, job.settings.model.scale)
        self.peak = preprocess.input_norms(pixels, subset.rows, scaling)["peak"]

    def table(self, name: str) -> dict[str, Any]:
        net, options, log_m = self.net, self.options, math.log(self.size)
        target = {"gamma": options.slack, "delta": options.delta, "epsilon": options.epsilon}
        kind = "index"
        with contextlib.suppress(NotApplicable):
            kind = vc.log_best_vc(net)[1]
        log_vc = functools.partial(bounds.log_network_vc, net)
        converse = functools.partial(bounds.converse_error, log_size=log_m)
        rows: list[tuple[str, str, Callable[[], Any]]] = [
            ("parameters", "count", lambda: counts.parameter_count(net)),
            ("operations", "count", lambda: sum(vc.operations(net))),
            ("operations_printed", "count", lambda: sum(vc.operations(net, "printed"))),
            ("vc_index", "index", lambda: log_vc("index")),
            ("vc_index_printed", "index", lambda: log_vc("printed_index")),
            ("vc_karpinski_macintyre", "bound", lambda: log_vc("karpinski_macintyre")),
            ("vc_bhlm", "bound", lambda: log_vc("bhlm")),
            ("vc_lower", "bound", lambda: log_vc("lower")),
            ("sample_size", kind, lambda: bounds.log_sample_size(self._vc(), **target)),
            ("shift_sample_size", kind, lambda: self._shifted("sharp")),
            ("shift_sample_size_printed", kind, lambda: self._shifted("printed")),
            ("supported_epsilon", kind, self._supported_epsilon),
            ("supported_depth", "index", self._supported_depth),
            ("converse_error", "bound", lambda: np.log(converse(log_vc("lower")))),
            ("rademacher", "bound", self._rademacher),
            ("rademacher_printed", "index", self._printed_rademacher),
            ("margin_bound", "bound", self._margin_bound),
            ("betti", "index", lambda: bounds.log_network_betti(net)),
        ]
        return {
            "name": name,
            "depth": len(counts.stages(net)) or len(net.weighted),
            "size": self.size,
            "l1_limit": self.limit,
            "peak": self.peak,
            "shapes": {placed.name: placed.output for placed in net.placed},
            "rows": [_row(*row) | {"note": unchecked_note(row[0], net)} for row in rows],
        }

    def _vc(self) -> Any:
        return vc.log_best_vc(self.net)[0]

    def _shifted(self, form: Any) -> Any:
        given = {key: getattr(self.options, key) for key in ("epsilon", "delta", "tau")}
        given["gamma"] = self.options.slack
        log_m = bounds.log_shift_sample_size(self._vc(), form=form, **given)
        if np.isnan(log_m):
            raise NotApplicable(f"it needs τ < {'2γε' if form == 'sharp' else 'γε'}")
        return log_m

    def _supported_epsilon(self) -> Any:
        given = {"gamma": self.options.slack, "delta": self.options.delta}
        return np.log(bounds.supported_epsilon(self._vc(), math.log(self.size), **given))

    def _supported_depth(self) -> int:
        bounds.log_network_vc(self.net, "index")  # raises if the rule does not apply
        logs = math.log(self.size), math.log(max(vc.operations(self.net)))
        return int(
            bounds.supported_depth(*logs, epsilon=self.options.epsilon, gamma=self.options.slack)
        )

    def _rademacher(self) -> Any:
        return rademacher.log_class_rademacher(self.net, self.limit, self.peak, self.size)

    def _printed_rademacher(self) -> Any:
        return rademacher.log_network_printed(self.net, self.limit, self.peak, self.size)

    def _margin_bound(self) -> Any:
        """Return the bound in its best case, in which every training margin exceeds γ."""
        given = {"gamma": self.options.margin, "delta": self.options.delta, "size": self.size}
        return bounds.log_margin_bound(0, self._rademacher(), classes=self.net.classes, **given)


def _row(quantity: str, kind: str, compute: Callable[[], Any]) -> dict[str, Any]:
    """Build a row from an exact integer or a logarithm. A huge value has only `log10`."""
    row = {"quantity": quantity, "kind": kind, "value": None, "log10": None, "vacuous": False}
    try:
        found = compute()
    except NotApplicable as error:
        return row | {"kind": "not_applicable", "reason": str(error)}
    if isinstance(found, int):
        return row | {"value": found, "log10": math.log10(found) if found else None, "reason": None}
    log = float(found)
    vacuous = quantity in ("supported_epsilon", "margin_bound") and log >= 0
    value = math.exp(log) if log < 709 else None
    if value and "sample_size" in quantity and value < 2**53:
        value = math.ceil(value)
    return row | {"value": value, "log10": log / math.log(10), "vacuous": vacuous, "reason": None}
