"""The one way that this package compiles a hot loop."""

import getpass
import os
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: F | None = None, /, **options: Any) -> F | Callable[[F], F]:
    """Compile with Numba: cached on disk, without the GIL, and with NumPy's division."""
    if function is None:
        return cast(Callable[[F], F], partial(kernel, **options))
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # both the installation and the home folder are read-only
        config: Any = numba.config
        usual, config.CACHE_DIR = config.CACHE_DIR, _private_cache_folder()
        try:
            compiled.enable_caching()
        finally:
            config.CACHE_DIR = usual
    return cast(F, compiled)


@cache
def _private_cache_folder() -> str:
    """Numba runs what it finds in its cache, so nobody else may be able to write there."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"cbir-dist-kernels-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid == user and not status.st_mode & 0o077:
        return str(folder)
    return tempfile.mkdtemp(prefix="cbir-dist-kernels-")
