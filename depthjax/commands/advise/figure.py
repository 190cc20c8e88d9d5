"""Draw the learning curves of `depthjax advise`."""

import numpy as np

from depthjax.commands.advise.answer import REACH, LearningCurve, Target
from depthjax.report.figures import style


def draw_advice(curves: dict[int | None, LearningCurve], target: Target) -> dict[str, bytes]:
    """Return the figure's files, by their names in the run folder."""
    quantity = "validation error − training error" if target.metric == "gap" else "validation error"
    with style.applied():
        title = "Dots are runs; bands are 90% intervals"
        figure, (axes,) = style.panel_grid([title], "training examples", f"{quantity} (%)")
        for index, (depth, curve) in enumerate(curves.items()):
            look = style.series_style(index)
            sizes = np.geomspace(curve.sizes[0], REACH * curve.sizes[-1], 400)
            middle, low, high = 100 * np.array(curve.predict(target.metric, sizes))
            label = f"depth {depth}" if depth else "prediction"
            axes.plot(sizes, middle, color=look["color"], label=label)
            axes.fill_between(sizes, low, high, color=look["color"], alpha=0.15, linewidth=0)
            axes.plot(curve.sizes, 100 * curve.values(target.metric), ls="", alpha=0.6, **look)
        axes.axhline(100 * target.value, color="black", linestyle="--", linewidth=1, label="target")
        style.log_scale(axes)
        axes.set_ylim(bottom=min(0, axes.dataLim.y0))
        style.legend(figure)
        return {f"figures/advice.{kind}": style.render(figure, kind) for kind in ("png", "pdf")}
