"""Training methods other than plain gradient descent on a loss, one in each file."""

__all__: list[str] = []
