"""`depthjax check`."""

from collections import Counter
from typing import Annotated

import typer
from typer import Option

from depthjax import host
from depthjax.cli.options import Json
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working


def check(
    seconds: Annotated[float, Option(min=0, max=3600, help="The most to spend on timing.")] = 60,
    as_json: Json = False,
) -> None:
    """Try a new machine: its devices, their accuracy and their speed."""
    with working():
        from depthjax.commands.check import check

        answer = check(seconds)
    show(answer, as_json, _print)
    if not answer["passed"]:
        raise typer.Exit(1)


def _print(answer: Answer) -> None:
    counts: Counter[str] = Counter(answer["devices"])
    devices = ", ".join(f"{count} × {kind}" for kind, count in counts.items())
    say(f"JAX {answer['jax']} sees {devices}. Cores: {answer['cores']}.")
    if "cpu" in answer["devices"] and host.gpus():
        say('There is an NVIDIA card that JAX does not use. Try: pip install -U "jax[cuda13]"')
    if not answer["compiler"]["passed"]:
        say("FAILED: this jaxlib gives a wrong sum of a matrix product. Install another version.")
    elif not answer["compiler"]["plain_jit_passed"]:
        say(
            "This jaxlib miscompiles some sums of matrix products. depthjax avoids that. For your",
            "own jax.jit, set XLA_FLAGS=--xla_cpu_experimental_ynn_fusion_type=-reduce",
        )
    say(f"One training step against float64. Runs here use the lowering {answer['lowering']}.")
    print_table(
        ["Lowering", "Precision", "Seeds", "Devices", "Difference", "Tolerance", "Result"],
        (
            [str(row[key]) for key in ("lowering", "precision", "seeds", "devices")]
            + [f"{row[key]:.1e}" for key in ("difference", "tolerance")]
            + ["ok" if row["passed"] else "FAILED"]
            for row in answer["comparisons"]
        ),
    )
    if answer["speeds"]:
        say("Training lenet, in batches of 64:")
        print_table(
            ["Seeds", "Seed-steps a second", "Seeds an hour, at 10,000 steps"],
            (
                [str(row["seeds"]), *(f"{row['seed_steps_a_second'] * f:,.0f}" for f in (1, 0.36))]
                for row in answer["speeds"]
            ),
        )
