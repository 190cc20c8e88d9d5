"""Where the two papers' own terms rank among the complexity measures.

Kabkab's index is for convolutions, and Sun's Betti bound for smooth activations. So for fully
connected ReLU networks their formulas enter as measures of our own.
"""

import math

from evidence import Study, Table

from depthjax import bounds
from depthjax.experiment.trained import Trained
from depthjax.report import complexity
from depthjax.report.result_tables import number


def inverse_beta(run: Trained) -> float:
    return run.stored.settings.model.depth**4 / run.stored.train_size


def vc_index(run: Trained) -> float:
    """A dense layer is a convolution of a 1×1 map, with an operation for each weight."""
    kernels = [layer["kernel"] for layer in run.variables["params"].values()]
    return (len(kernels) * sum(kernel.size for kernel in kernels)) ** 2 / run.stored.train_size


def log10_betti(run: Trained) -> float:
    model, inputs = run.stored.settings.model, math.prod(run.stored.input_shape)
    found = bounds.log_betti(model.units, model.depth, classes=len(run.classes), inputs=inputs)
    return float(found) / math.log(10)


FORMULAS = {
    "depth⁴ per example": inverse_beta,
    "VC index per example, for dense layers": vc_index,
    "log₁₀ Betti, as if for tanh": log10_betti,
}
PAPERS = dict(zip(FORMULAS, ("Kabkab", "Kabkab", "Sun"), strict=True)) | {
    "Rademacher, proved": "Sun",
    "Rademacher, printed": "Sun",
}


def ranking(study: Study) -> Table:
    ranked = [
        {key: math.nan if value is None else value for key, value in row.items()}
        for row in study.report["complexity"]
    ]
    table = complexity.ranking_table(ranked)
    rows = [[str(rank), *row] for rank, row in enumerate(table.rows, 1)]
    return ["Rank", *table.header], rows


def papers_terms(study: Study) -> Table:
    ranked, rows = study.report["complexity"], []
    for rank, row in enumerate(ranked, 1):
        if paper := PAPERS.get(row["measure"]):
            low, high = row["interval"]
            verdict = "with the gap" if low > 0 else "against it" if high < 0 else "undecided"
            score = f"{number(row['granulated'], 2)} ({number(low, 2)} to {number(high, 2)})"
            rows.append([paper, row["measure"], f"{rank} of {len(ranked)}", score, verdict])
    return ["Paper", "Term", "Rank", "Ψ", "Orders runs"], rows
