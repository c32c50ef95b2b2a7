"""A benchmark suite for learning PDE inverse problems.

The names in `__init__.pyi` are imported on first use, so reading a dataset loads neither torch nor numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
