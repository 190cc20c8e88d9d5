"""Statistics of plain arrays and DataFrames: no run folders, configs or Matplotlib."""

__all__: list[str] = []
