"""A reader for each format. `depthjax.data.sources` chooses among them."""
