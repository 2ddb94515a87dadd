"""FAISS at its best. Its old OpenBLAS gives a CPU that it does not know a third of the speed."""

import os
from unittest.mock import patch

import numpy  # noqa: F401  (loaded first, so that its own OpenBLAS keeps its choice)
from llvmlite.binding import get_host_cpu_features

_FEATURES = get_host_cpu_features()
_WIDEST = {"OPENBLAS_CORETYPE": "SkylakeX" if _FEATURES.get("avx512bw") else "Haswell"}

with patch.dict(os.environ, _WIDEST if _FEATURES.get("avx2") else {}):
    import faiss

__all__ = ["faiss"]
