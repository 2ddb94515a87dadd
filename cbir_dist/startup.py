"""Start-up savings for the processes that this package owns: the command and local workers."""

import sys
from typing import Any


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def spare_pandas() -> None:
    """Arrow imports pandas (0.4 s) only to see if its first array comes from there. Say no once."""
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(_NoPandas)
