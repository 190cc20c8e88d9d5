"""`depthjax bounds`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from depthjax.cli.options import ConfigFile, Json, Set
from depthjax.cli.printing import magnitude, print_table, say
from depthjax.cli.process import Answer, show, working


def bounds(
    config: ConfigFile,
    epsilon: Annotated[float, Option(help="The true error that is wanted, ε.")] = 0.1,
    slack: Annotated[float, Option(help="The γ of Kabkab's Theorem 1.")] = 0.5,
    margin: Annotated[float, Option(help="The γ of Sun's margin bound.")] = 0.5,
    delta: Annotated[float, Option(help="The probability of failure, δ.")] = 0.05,
    tau: Annotated[float, Option(help="Twice the total variation of a shift, τ.")] = 0.02,
    l1_limit: Annotated[
        float | None, Option(help="Each unit's ℓ₁ limit. [default: train.l1_limit, or 10]")
    ] = None,
    size: Annotated[int | None, Option(help="Training examples. [default: the config's]")] = None,
    figure: Annotated[Path | None, Option(help="[default: runs/NAME/figures/theory.png]")] = None,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Tabulate both papers' bounds for each network of a config."""
    with working():
        from depthjax.commands.bounds import Options, tabulate
        from depthjax.config.loading import parse_overrides, read_config

        options = Options(epsilon, delta, tau, l1_limit, size, slack, margin)
        checked = read_config(config, parse_overrides(assignments or []))
        answer = tabulate(checked, options, figure)
    show(answer, as_json, _print_bounds)


def _print_bounds(answer: Answer) -> None:
    networks, options = answer["networks"], answer["options"]
    reasons: dict[str, None] = {}

    def entry(row: dict[str, Any]) -> str:
        if row["reason"]:
            reasons[f"{row['quantity']}: not applicable, as {row['reason']}."] = None
            return "not applicable"
        if row["note"]:
            reasons[f"{row['quantity']}: {row['note']}."] = None
        if row["kind"] == "count":
            return f"{row['value']:,}"
        return f"{magnitude(row)} {row['kind']}" + (", vacuous" if row["vacuous"] else "")

    rows = [
        [found[0]["quantity"], *map(entry, found)]
        for found in zip(*(network["rows"] for network in networks), strict=True)
    ]
    given = {"size": "examples", "l1_limit": "ℓ₁ limit", "peak": "largest input"}
    rows = [[name, *(f"{n[key]:,g}" for n in networks)] for key, name in given.items()] + rows
    print_table(["", *(network["name"] for network in networks)], rows)
    template = "ε = {epsilon}, slack γ = {slack}, margin γ = {margin}, δ = {delta}, τ = {tau}."
    say(template.format(**options), *reasons)
    say("An index has an unknown constant, so it only compares networks.")
    say(f"Wrote {answer['figure']}")
