"""Start-up savings for the processes that this package owns: the command and local workers.

Two libraries import a third only to see whether it is installed, and remember the answer.
Neither documents this, so tests/test_startup.py checks that each saving holds and does no harm.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


def spare_imports() -> None:
    import pyarrow as pa

    with _hidden("pandas"):  # Arrow looks for pandas when it makes its first array: 0.4 s
        pa.array([0])
    with _hidden("scipy.linalg"):  # Numba looks for BLAS, for its `convolve`: 0.2 s
        import_module("numba.np.arraymath")


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Later imports of the module, by code that does need it, work as usual."""

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: Any) -> None:
            if name == module:
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(Finder)
