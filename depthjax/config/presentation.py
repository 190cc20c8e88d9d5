"""The [report] table. It changes how results are shown, and never a result itself."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from depthjax.errors import InputError, suggest


class Presentation(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    width: float | None = Field(default=None, ge=2, le=50)  # of figures, in inches
    style: str | None = None
    names: dict[str, str] = {}
    examples: bool = False

    def style_file(self, base: Path) -> Path | None:
        """Return the file that `style` names, counted from `base`, if there is one."""
        path = base / Path(self.style or "").expanduser()
        return path if path.is_file() else None

    def style_settings(self, base: Path) -> dict[Any, Any]:
        """Return the rcParams of `style`, which is one of Matplotlib's styles or a file."""
        if self.style is None:
            return {}
        import matplotlib.style  # slow to import

        library: dict[str, Any] = {"default": {}, **matplotlib.style.library}
        if (name := self.style.strip()) in library or (name := name.lower()) in library:
            return dict(library[name])
        if not (path := self.style_file(base)):
            is_file = name.endswith(".mplstyle")
            hint = f"There is no {base / self.style}." if is_file else suggest(name, library)
            raise InputError(f"report.style is {self.style!r}, which is no style or file. {hint}")
        try:
            return dict(matplotlib.rc_params_from_file(path, True, use_default_template=False))
        except (OSError, ValueError) as error:
            raise InputError(f"report.style: cannot read {path}: {error}") from None
