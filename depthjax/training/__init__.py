"""Training any number of seeds, with no knowledge of run folders.

`step` trains one seed as pure functions, `sharding` compiles them for a batch of seeds, `loop`
drives that batch and its callbacks, and `trainer` runs the batches on threads.
"""

__all__: list[str] = []
