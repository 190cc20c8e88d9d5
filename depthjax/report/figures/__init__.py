"""The figures, drawn with Matplotlib."""

__all__: list[str] = []
