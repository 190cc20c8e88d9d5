"""Network depth, margins and generalization in JAX.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that the command
line starts quickly and using one part does not import the others.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
