"""Show a result as sentences and tables, in a terminal and in a notebook."""

import html

import pandas as pd


class Displayed:
    """A result that is shown as its `_parts`. Users' names stay text in the HTML."""

    def _parts(self) -> list[str | pd.DataFrame]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(
            part if isinstance(part, str) else part.to_string(na_rep="–", index_names=False)
            for part in self._parts()
        )

    def _repr_html_(self) -> str:
        return "\n".join(
            f"<p>{html.escape(part)}</p>"
            if isinstance(part, str)
            else part.to_html(na_rep="–", index_names=False)
            for part in self._parts()
        )
