"""Rewrite the generated tables of docs/claims.md and README.md from the collected studies.

    python experiments/studies/claims.py [--check]

Each table stands between <!-- NAME --> and <!-- end -->.
"""

import re
import sys

import deep
import kabkab
import predictors
import sun
from evidence import HOME, Claim, Study, is_collected

from depthjax.report.tabular import Tabular

NETWORKS = {"sun_mnist": "lenet", "sun_cifar_full": "cifar10_full", "sun_cifar": "cifar10_quick"}
JUDGES = {
    "sun": {
        "sun_mnist": sun.penalties,
        "sun_cifar": sun.penalties,
        "sun_cifar_full": sun.full_network,
        "sun_depth": sun.depths,
        "sun_depth_fitted": sun.fitted_depths,
    },
    "kabkab": {
        "kabkab_faces": kabkab.faces,
        "kabkab_cifar": kabkab.two_classes,
        "kabkab_dropout": kabkab.dropout,
    },
    "deep": {
        "resnet_depth": deep.depth,
        "resnet_losses": deep.losses,
        "double_descent": deep.width,
    },
}


def tables() -> dict[str, tuple[list[str], list[list[str]]]]:
    names = [*JUDGES["sun"], *JUDGES["kabkab"], "kabkab_baseline", *JUDGES["deep"]]
    studies = {name: Study(name) for name in names if is_collected(name)}
    found = {}
    for paper, judges in JUDGES.items():
        claims = [
            c for name, judge in judges.items() if name in studies for c in judge(studies[name])
        ]
        found[paper] = [field.capitalize() for field in Claim._fields], list(map(list, claims))
    found["table 1"] = (
        ["Set", "Loss", "Paper (%)", "Ours (%)", "Our network", "λ", "Seeds"],
        [
            row
            for s, network in NETWORKS.items()
            if s in studies
            for row in sun.table_one(studies[s], network)
        ],
    )
    found["depths"] = (
        [
            "Set",
            "Depth",
            "Test error",
            "Least",
            "Gap",
            "Margin error",
            "log₁₀ Rademacher",
            "log₁₀ Betti",
        ],
        sun.depth_terms(studies["sun_depth"]) if "sun_depth" in studies else [],
    )
    pair = "kabkab_faces", "kabkab_baseline"
    found["baseline"] = (
        ["Set", "Network's error", "Network's Δ", "Logistic error", "Logistic Δ"],
        kabkab.against_baseline(*map(studies.get, pair)) if studies.keys() >= set(pair) else [],
    )
    found["fitted depths"] = sun.fitted_table(studies["sun_depth_fitted"])
    found["resnet depths"] = deep.depth_table(studies["resnet_depth"])
    found["resnet losses"] = deep.loss_table(studies["resnet_losses"])
    if is_collected("resnet_cifar"):
        found["resnet recipe"] = deep.recipe_table(Study("resnet_cifar"))
    measured = Study("measures_cifar")
    found["terms"] = predictors.papers_terms(measured)
    found["ranking"] = predictors.ranking(measured)
    found["studies"] = (
        ["Study", "Runs", "Not converged", "Diverged", "Minutes of training"],
        [
            [name, *(account(studies[name]) if name in studies else ["not run", "", "", ""])]
            for name in names
        ],
    )
    return found


def account(study: Study) -> list[str]:
    runs = list(study.rows.status[study.rows.is_own])
    trials = list(study.read("tuning").status) if (study.home / "tuning.csv").exists() else []

    def counted(*statuses: str) -> str:
        final, tried = (sum(map(some.count, statuses)) for some in (runs, trials))
        return f"{final} + {tried} in tuning" if tried else str(final)

    counts = counted(*{*runs, *trials}), counted("not_converged"), counted("diverged")
    return [*counts, str(study.report["minutes"] or "under 1")]


if __name__ == "__main__":
    made = {name: Tabular(name, "", "", *table).markdown() for name, table in tables().items()}
    for page in (HOME.parents[1] / name for name in ("docs/claims.md", "README.md")):
        old = page.read_text(encoding="utf-8")
        pattern = r"<!-- ([\w ]+) -->\n.*?<!-- end -->"
        new = re.sub(
            pattern, lambda m: f"<!-- {m[1]} -->\n{made[m[1]]}<!-- end -->", old, flags=re.S
        )
        if "--check" not in sys.argv:
            page.write_text(new, encoding="utf-8")
        elif new != old:
            sys.exit(f"{page} is out of date with the collected studies.")
