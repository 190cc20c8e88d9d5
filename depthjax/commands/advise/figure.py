"""The figure of `depthjax advise`."""

import numpy as np

from depthjax.commands.advise import answer as advice
from depthjax.report.figures import style


def draw_advice(
    measured: dict[int | None, advice.Measured], target: advice.Target
) -> dict[str, bytes]:
    """The figure's files, by their names in the run folder."""
    quantity = "validation error" + " − training error" * (target.metric == "gap")
    with style.applied():
        title = "Dots are runs; bands are 90% intervals"
        figure, (axes,) = style.panel_grid([title], "training examples", f"{quantity} (%)")
        for index, (depth, runs) in enumerate(measured.items()):
            if runs.is_sound:
                look = style.series_style(index)
                sizes = np.geomspace(runs.sizes[0], advice.REACH * runs.sizes[-1], 400)
                middle, low, high = 100 * np.array(runs.predict(target.metric, sizes))
                label = f"depth {depth}" if depth else "prediction"
                axes.plot(sizes, middle, color=look["color"], label=label)
                axes.fill_between(sizes, low, high, color=look["color"], alpha=0.15, linewidth=0)
                axes.plot(
                    runs.sizes, 100 * runs.values(target.metric), linestyle="", alpha=0.6, **look
                )
        axes.axhline(100 * target.value, color="black", linestyle="--", linewidth=1, label="target")
        style.log_scale(axes)
        axes.set_ylim(bottom=min(0, axes.dataLim.y0))
        style.legend(figure)
        return {f"figures/advice.{kind}": style.render(figure, kind) for kind in ("png", "pdf")}
