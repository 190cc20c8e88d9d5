"""The figure of `depthjax bounds`."""

from pathlib import Path
from typing import Any

import numpy as np

from depthjax.report.figures import style

_PANELS = {
    "VC dimension": ("vc_index", "vc_karpinski_macintyre", "vc_bhlm", "vc_lower"),
    "Examples that suffice": ("sample_size", "shift_sample_size", "shift_sample_size_printed"),
    "Rademacher average": ("rademacher", "rademacher_printed"),
    "Sum of Betti numbers": ("betti",),
    "Size of the network": ("parameters", "operations"),
}


def draw_bounds(networks: list[dict[str, Any]], path: Path) -> bytes:
    """Draw each bound against the depth, and return an image in the format of `path`."""
    rows = [{row["quantity"]: row for row in network["rows"]} for network in networks]
    known = {name for found in rows for name, row in found.items() if row["log10"] is not None}
    panels = {title: [n for n in names if n in known] for title, names in _PANELS.items()}
    panels = {title: names for title, names in panels.items() if names}
    depths = [network["depth"] for network in networks]
    by_depth = depths == sorted(set(depths))
    x, places = ("depth", depths) if by_depth else ("", list(range(len(networks))))
    with style.applied():
        figure, grid = style.panel_grid(list(panels), x, "log₁₀", share=False)
        for axes, names in zip(grid, panels.values(), strict=True):
            for index, name in enumerate(names):
                logs = np.array([found[name]["log10"] for found in rows], float)
                kind = next(r[name]["kind"] for r in rows if r[name]["log10"] is not None)
                label, line = f"{name.replace('_', ' ')} ({kind})", "--" if kind == "index" else "-"
                axes.plot(places, logs, linestyle=line, label=label, **style.series_style(index))
            labels = [str(n["depth"] if by_depth else n["name"]) for n in networks]
            axes.set_xticks(places, labels, rotation=0 if by_depth else 90)
            axes.ticklabel_format(axis="y", style="plain", useOffset=False)
            axes.legend(
                fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.22 if by_depth else 1)
            )
        return style.render(figure, style.image_format(path))
