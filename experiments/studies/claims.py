"""Rewrite the generated tables of the README and the docs from the collected studies.

    python experiments/studies/claims.py [--check]

Each table stands between <!-- NAME --> and <!-- end -->.
"""

import functools
import re
import sys

import certificates
import deep
import fair
import kabkab
import predictors
import rates
import recipes
import sun
import worth
from evidence import HOME, Claim, Study, Table

from depthjax.report.text_table import TextTable

PAGES = "README.md", "docs/claims.md", "docs/certify.md"
FULL_WIDTH = "kabkab_full_lfw", "kabkab_full_utkface"
JUDGES = {  # for each table of verdicts, the functions that judge and the studies that each reads
    "penalties": [
        (sun.penalties, "sun_mnist"),
        (sun.full_recipe, "sun_cifar_penalties"),
        (sun.penalties, "sun_cifar"),
    ],
    "against tuned": [(sun.against_tuned, "sun_cifar_tuned")],
    "weight": [(sun.weights, "sun_mnist_weights")],
    "fair": [(fair.against_cross_entropy, "fair_losses")],
    "depth": [(sun.depths, "sun_depth")],
    "margin error": [(sun.margin_errors, "sun_depth")],
    "faces": [
        (kabkab.faces, "kabkab_faces"),
        (kabkab.transfer, "kabkab_faces"),
        (kabkab.nearness, "kabkab_faces"),
    ],
    "full width": [(kabkab.faces, *FULL_WIDTH), (kabkab.transfer, *FULL_WIDTH)],
    "two classes": [(kabkab.two_classes, "kabkab_cifar")],
    "dropout": [(kabkab.dropout, "kabkab_dropout")],
    "suspects": [(recipes.suspects, "kabkab_recipes")],
    "worth": [(worth.factors, "worth_in_data")],
    "rates": [(rates.movement, "vit_rates")],
    "shortcuts": [(deep.depth, "resnet_depth")],
    "resnet penalties": [(deep.losses, "resnet_losses")],
    "width": [(deep.width, "double_descent")],
}


def tables() -> dict[str, Table]:
    study = functools.cache(Study)
    header = [field.capitalize() for field in Claim._fields]
    verdicts = {
        part: (header, [list(claim) for judge, *read in judges for claim in judge(study(*read))])
        for part, judges in JUDGES.items()
    }
    collected = {path.parent.name for path in HOME.glob("*/report.json")}
    names = sorted(collected - {*certificates.TRIED, "quickstart"})
    return verdicts | {
        "studies": (
            ["Study", "Runs", "Not converged", "Diverged", "Minutes of training"],
            [[name, *account(study(name))] for name in names],
        ),
        "table 1": (
            ["Set", "Loss", "Paper (%)", "Ours (%)", "Our network", "λ", "Seeds"],
            [row for name in sun.NETWORKS for row in sun.table_one(study(name))],
        ),
        "tuned": fair.tuned_table(study("fair_losses")),
        "weights": sun.weight_table(study("sun_mnist_weights")),
        "choice": sun.choice_table(study("sun_cifar_weights")),
        "fit": sun.fit_table(study("sun_cifar_penalties")),
        "short recipe": sun.tuned_table(study("sun_cifar_tuned")),
        "short trials": sun.trial_table(study("sun_cifar_tuned")),
        "depths": sun.depth_table(study("sun_depth")),
        "baseline": (
            ["Set", "Network's error", "Network's Δ", "Logistic error", "Logistic Δ"],
            kabkab.against_baseline(study("kabkab_faces"), study("kabkab_baseline")),
        ),
        "recipes": recipes.table(study("kabkab_recipes")),
        "errors by size": worth.error_table(study("worth_in_data")),
        "trials": rates.trial_table(study("vit_rates")),
        "resnet recipe": deep.recipe_table(study("resnet_cifar")),
        "resnet depths": deep.depth_table(study("resnet_depth")),
        "resnet losses": deep.loss_table(study("resnet_losses")),
        "terms": predictors.papers_terms(study("measures_cifar")),
        "ranking": predictors.ranking(study("measures_cifar")),
        "pick to learn": certificates.table("pick_to_learn"),
        "pac bayes": certificates.table("pac_bayes"),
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
    for page in (HOME.parents[1] / name for name in PAGES):
        old = page.read_text(encoding="utf-8")
        pattern = r"<!-- ([\w ]+) -->\n.*?<!-- end -->"
        new = re.sub(
            pattern, lambda m: f"<!-- {m[1]} -->\n{made[m[1]]}<!-- end -->", old, flags=re.S
        )
        if "--check" not in sys.argv:
            page.write_text(new, encoding="utf-8")
        elif new != old:
            sys.exit(f"{page} is out of date with the collected studies.")
