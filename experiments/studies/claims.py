"""Rewrite the generated tables of docs/claims.md and README.md from the collected studies.

    python experiments/studies/claims.py [--check]

Each table stands between <!-- NAME --> and <!-- end -->.
"""

import re
import sys

import deep
import fair
import kabkab
import predictors
import recipes
import sun
from evidence import HOME, Claim, Study

from depthjax.report.text_table import TextTable

JUDGES = {
    "sun": {
        "sun_mnist": sun.penalties,
        "sun_mnist_weights": sun.weights,
        "sun_cifar_penalties": sun.full_recipe,
        "sun_cifar": sun.penalties,
        "sun_depth": sun.depths,
        "sun_depth_fitted": sun.fitted_depths,
    },
    "kabkab": {
        "kabkab_faces": kabkab.faces,
        "kabkab_cifar": kabkab.two_classes,
        "kabkab_dropout": kabkab.dropout,
    },
    "fair": {"fair_losses": fair.against_cross_entropy},
    "suspects": {"kabkab_recipes": recipes.suspects},
    "deep": {
        "resnet_depth": deep.depth,
        "resnet_losses": deep.losses,
        "double_descent": deep.width,
    },
}
UNJUDGED = "sun_cifar_full", "sun_cifar_weights", "kabkab_baseline", "resnet_cifar"


def tables() -> dict[str, tuple[list[str], list[list[str]]]]:
    names = [*(name for judges in JUDGES.values() for name in judges), *UNJUDGED]
    studies = {name: Study(name) for name in names}
    found = {}
    for part, judges in JUDGES.items():
        claims = [list(claim) for name, judge in judges.items() for claim in judge(studies[name])]
        found[part] = [field.capitalize() for field in Claim._fields], claims
    measured = Study("measures_cifar")
    return found | {
        "studies": (
            ["Study", "Runs", "Not converged", "Diverged", "Minutes of training"],
            [[name, *account(studies[name])] for name in sorted(names)],
        ),
        "table 1": (
            ["Set", "Loss", "Paper (%)", "Ours (%)", "Our network", "λ", "Seeds"],
            [row for name in sun.NETWORKS for row in sun.table_one(studies[name])],
        ),
        "tuned": fair.tuned_table(studies["fair_losses"]),
        "weights": sun.weight_table(studies["sun_mnist_weights"]),
        "choice": sun.choice_table(studies["sun_cifar_weights"]),
        "fit": sun.fit_table(studies["sun_cifar_penalties"]),
        "depths": sun.depth_terms(studies["sun_depth"]),
        "fitted depths": sun.fitted_table(studies["sun_depth_fitted"]),
        "baseline": (
            ["Set", "Network's error", "Network's Δ", "Logistic error", "Logistic Δ"],
            kabkab.against_baseline(studies["kabkab_faces"], studies["kabkab_baseline"]),
        ),
        "recipes": recipes.table(studies["kabkab_recipes"]),
        "resnet recipe": deep.recipe_table(studies["resnet_cifar"]),
        "resnet depths": deep.depth_table(studies["resnet_depth"]),
        "resnet losses": deep.loss_table(studies["resnet_losses"]),
        "terms": predictors.papers_terms(measured),
        "ranking": predictors.ranking(measured),
    }


def account(study: Study) -> list[str]:
    runs = list(study.rows.status[study.rows.is_own])
    trials = list(study.read("tuning").status) if (study.home / "tuning.csv").exists() else []

    def counted(*statuses: str) -> str:
        final, tried = (sum(map(some.count, statuses)) for some in (runs, trials))
        return f"{final} + {tried} in tuning" if tried else str(final)

    counts = counted(*{*runs, *trials}), counted("not_converged"), counted("diverged")
    return [*counts, str(study.report["minutes"] or "under 1")]


if __name__ == "__main__":
    made = {name: TextTable(name, "", "", *table).markdown() for name, table in tables().items()}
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
